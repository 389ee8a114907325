"""Raw text in, labels out, by scikit-learn's conventions."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kimcnn_tf.analysis import metrics
from kimcnn_tf.analysis.abstention import operating_point
from kimcnn_tf.analysis.compare import compare
from kimcnn_tf.analysis.explain import explain
from kimcnn_tf.analysis.neighbors import neighbors
from kimcnn_tf.analysis.predictions import predictions
from kimcnn_tf.analysis.suggest import suggest
from kimcnn_tf.config import (
    AUTO,
    CHOICES,
    DEFAULT_RECIPE,
    NEIGHBORS,
    OFF,
    QUICK_FOLDS,
    SUGGESTIONS,
    Settings,
    resolve,
)
from kimcnn_tf.data.arrays import as_examples, as_texts, as_weights, each_text, indicator_matrix
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.estimator import Estimator, NotFittedError
from kimcnn_tf.progress import logger, show_progress
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.startup import plain_memory_errors, start_tensorflow
from kimcnn_tf.store import folder, format1
from kimcnn_tf.store.model import Version

if TYPE_CHECKING:
    import keras

    from kimcnn_tf.training.train import Origin

log = logger(__name__)

StrPath = str | os.PathLike[str]


def _taking_every_choice(cls: Any) -> Any:
    """Spells `**choices` out, in the signature that scikit-learn reads and in the help."""
    signature = inspect.signature(cls.__init__)
    *own, _ = signature.parameters.values()
    names = [name for name in CHOICES if name not in signature.parameters]
    derived = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None) for n in names]
    cls.__init__.__signature__ = signature.replace(parameters=own + derived)
    lines = (f"    {name}: {c.help} ({c.rule.description})." for name, c in CHOICES.items())
    cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), *lines])
    return cls


@_taking_every_choice
class TextClassifier(Estimator):
    """Kim's CNN as a scikit-learn classifier of raw texts.

    Args:
        recipe: the named set of settings to start from.
        vectors: a file of word vectors, "hf:REPO", "gensim:NAME" or "corpus".
        init_from: a saved model to continue, whose recipe and settings then hold.
        teacher: labels `fit`'s unlabelled texts: "hf:REPO", "hf:FOLDER", or a fitted object with
            `predict_proba(texts)` and `classes_`.
        verbose: whether `fit` shows its progress on standard error.

    Settings, each of which takes the recipe's value unless you choose one:
    """

    def __init__(
        self,
        mode: str | None = None,
        *,
        recipe: str = DEFAULT_RECIPE,
        vectors: StrPath | None = None,
        init_from: StrPath | None = None,
        teacher: Any = None,
        verbose: bool = False,
        **choices: Any,
    ) -> None:
        if unknown := [name for name in choices if name not in CHOICES]:
            raise TypeError(f"TextClassifier got an unexpected keyword argument {unknown[0]!r}")
        self.__dict__.update(dict.fromkeys(CHOICES), **choices)
        self.mode = mode
        self.recipe = recipe
        self.vectors = vectors
        self.init_from = init_from
        self.teacher = teacher
        self.verbose = verbose

    def fit(
        self,
        texts: Any,
        labels: Any,
        dev: tuple[Any, Any] | None = None,
        *,
        unlabelled: Any = None,
        out_of_scope: Any = None,
        sample_weight: Any = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
    ) -> Self:
        """Trains a new model.

        Args:
            texts: a list, array or Series of strings.
            labels: a string or integer for each text. A list of labels for each text, or a matrix
                of 0 and 1, makes the task multi-label.
            dev: a pair of texts and labels that decides when to stop. By default, rows are held
                out for that.
            unlabelled: texts for the teacher to label. A generator is read once, and sampled.
            out_of_scope: texts that no class should get, to help `precision` find its threshold.
            sample_weight: each text's weight in the loss.
            callbacks: Keras callbacks. Their logs hold `loss`, `val_loss` and `val_accuracy`.
        """
        if dev is not None and len(dev) != 2:
            raise KimCNNError(f"dev must be a pair (texts, labels); got {len(dev)} items.")
        with self._training():
            from kimcnn_tf.training.assess import Checks, train_and_assess

            splits, settings, origin = self._task(texts, labels, unlabelled)
            if origin.vectors is None and not origin.parent and self._had_other_vectors(settings):
                log.warning(
                    "Training from the default vectors. To use this model's, set `vectors`."
                )
            if dev is not None:
                splits = replace(splits, dev=as_examples(*dev, origin.classes or None))
            if sample_weight is not None:
                weights = as_weights(sample_weight, len(splits.train))
                # A row of weight 0 must not be held out to judge the model, either.
                rows = replace(splits.train, weights=weights).take(np.flatnonzero(weights))
                splits = replace(splits, train=rows)
            checks = Checks(
                out_of_scope=() if out_of_scope is None else as_texts(out_of_scope, "out_of_scope")
            )
            result = train_and_assess(splits, settings, origin, checks, callbacks=callbacks or ())
            log.info("%s", "\n".join(result.headlines))
        if result.failure:
            log.warning("%s Lower learning_rate.", result.failure)
        model = replace(result.version.model, matrix_labels=bool(origin.classes))
        return self._adopt(replace(result.version, model=model))

    def audit(self, texts: Any, labels: Any, folds: int = QUICK_FOLDS) -> list[dict[str, Any]]:
        """What `kimcnn audit --json` prints, with `line` counted from 1. It fits no model here."""
        with self._training():
            from kimcnn_tf.experiments.audit import audit

            splits, settings, origin = self._task(texts, labels, None)
            return list(map(asdict, audit(splits, settings, origin, folds)))

    def predict(self, texts: Any) -> np.ndarray:
        """For each text a label, a list of labels or a row of 0 and 1, as `fit` was given."""
        predictor = self._fitted()
        chosen = predictor.decide(predictor.probabilities(as_texts(texts)))
        if chosen.ndim == 1:
            return self.classes_[chosen]
        if predictor.model.matrix_labels:
            return chosen.astype(int)
        return np.fromiter((self.classes_[row].tolist() for row in chosen), object, len(chosen))

    def predict_proba(self, texts: Any) -> np.ndarray:
        """Calibrated probabilities [texts, classes], in the order of `classes_`."""
        return self._fitted().probabilities(as_texts(texts))

    def classify(
        self, texts: Any, top_k: int | None = None, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """What `kimcnn predict --json` prints.

        Args:
            texts: a list, array or Series of strings.
            top_k: adds `top`, this many likeliest classes with their scores.
            threshold: below this score the label is None. By default, the model's own.
        """
        results = predictions(self._fitted(), as_texts(texts), top_k, threshold)
        return [result.as_json() for result in results]

    def score(self, texts: Any, labels: Any, sample_weight: Any = None) -> float:
        """Accuracy. A multi-label text is right only if all its labels are."""
        return float(np.average(self._decisions(texts, labels).exact_match, weights=sample_weight))

    def evaluate(
        self,
        texts: Any,
        labels: Any,
        *,
        precision: float | None = None,
        threshold: float | None = None,
        out_of_scope: Any = None,
    ) -> dict[str, Any]:
        """What `kimcnn evaluate --json` prints.

        Args:
            texts: a list, array or Series of strings.
            labels: their true labels.
            precision: find the lowest threshold at which this share of the answers is right.
            threshold: report on this one instead.
            out_of_scope: texts for which any answer is wrong.
        """
        decisions = self._decisions(texts, labels)
        outside = None if out_of_scope is None else as_texts(out_of_scope, "out_of_scope")
        found = operating_point(self._fitted(), decisions, precision, threshold, outside)
        return asdict(metrics.score(decisions)) | (asdict(found) if found else {})

    def compare(self, old: TextClassifier | StrPath, texts: Any, labels: Any) -> dict[str, Any]:
        """What `kimcnn compare --json` prints, with this model as the new one."""
        new, other = self._fitted(), old if isinstance(old, TextClassifier) else self.load(old)
        return asdict(compare(other._fitted(), new, as_examples(texts, labels, new.model.classes)))

    def suggest(self, texts: Any, count: int = SUGGESTIONS) -> list[dict[str, Any]]:
        """What `kimcnn suggest --json` prints, with `line` counted from 1."""
        rows = enumerate(each_text(texts, "texts"), 1)
        return list(map(asdict, suggest(self._fitted(), rows, count)))

    def explain(self, texts: Any) -> list[dict[str, Any]]:
        """What `kimcnn explain --json` prints: the phrases behind each prediction."""
        return list(map(asdict, explain(self._fitted(), as_texts(texts))))

    def neighbors(self, word: str, top_k: int = NEIGHBORS) -> dict[str, list[tuple[str, float]]]:
        """The `top_k` words nearest to `word` in each channel, with their cosines."""
        return neighbors(self._fitted().model, word, top_k)

    def encode(self, texts: Any) -> np.ndarray:
        """The padded ids [texts, tokens] that `model_` takes."""
        return self._fitted().encoder.padded(as_texts(texts))

    def save(self, path: StrPath, quantize: bool = False, threshold: float | None = None) -> Path:
        """Adds a version to a TF Serving base path, and returns its folder.

        Args:
            path: the base path, which is made if need be.
            quantize: store the vectors and the filters in int8.
            threshold: store this one, below which the model gives no answer; 0 for none.
        """
        self._fitted()
        start_tensorflow("Saving")
        from kimcnn_tf.serving.save import save

        return save(self._version.with_threshold(threshold), Path(path), quantize)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Opens a version folder, or the newest version of a base path."""
        return cls._of(folder.load(Path(path)))

    @classmethod
    def _of(cls, version: Version) -> Self:
        settings = version.model.settings
        choices = {name: getattr(settings, name) for name in CHOICES}
        usual = resolve(settings.recipe)
        for name, value in choices.items():
            if value in (AUTO, OFF) and value == getattr(usual, name):
                choices[name] = None
        return cls(recipe=settings.recipe, **choices)._adopt(version)

    @functools.cached_property
    def model_(self) -> keras.Model:
        """A copy of the trained network as a compiled Keras model. `predict` does not use it."""
        model = self._fitted().model
        start_tensorflow("A Keras model")
        from kimcnn_tf.model.weights import to_keras

        return to_keras(model)

    @contextlib.contextmanager
    def _training(self) -> Iterator[None]:
        start_tensorflow()
        with show_progress() if self.verbose else contextlib.nullcontext(), plain_memory_errors():
            yield

    def _task(self, texts: Any, labels: Any, unlabelled: Any) -> tuple[Splits, Settings, Origin]:
        from kimcnn_tf.distillation.distiller import Distiller
        from kimcnn_tf.training.train import Origin
        from kimcnn_tf.training.transfer import continued_settings, known_to

        choices = {name: getattr(self, name) for name in CHOICES}
        parent = None if self.init_from is None else folder.load(Path(self.init_from)).model
        if parent:
            recipe = None if self.recipe == DEFAULT_RECIPE else self.recipe
            settings = continued_settings(parent, recipe, **choices)
        else:
            settings = resolve(self.recipe, **choices)
        rows = as_examples(texts, labels, parent.classes if parent else None)
        matrix = indicator_matrix(labels)
        origin = Origin(
            None if self.vectors is None else os.fspath(self.vectors),
            parent,
            [] if matrix is None else list(range(matrix.shape[1])),
            Distiller.prepare(
                self.teacher,
                None if unlabelled is None else each_text(unlabelled, "unlabelled"),
                settings.teacher_budget,
            ),
        )
        return (
            Splits("texts", rows, seen_by_parent=known_to(parent) if parent else None),
            settings,
            origin,
        )

    def __sklearn_clone__(self) -> Self:
        """scikit-learn's own cloning would make a fitted teacher an unfitted one."""
        bare = object.__new__(type(self))
        bare.__dict__ = self.__dict__ | {"teacher": None}
        return Estimator.__sklearn_clone__(bare).set_params(teacher=self.teacher)

    def _fitted(self) -> Predictor:
        if "_predictor" not in self.__dict__:
            raise NotFittedError("This TextClassifier is not fitted yet. Call `fit` or `load`.")
        return self._predictor

    def _decisions(self, texts: Any, labels: Any) -> metrics.Decisions:
        predictor = self._fitted()
        return metrics.decide(predictor, as_examples(texts, labels, predictor.model.classes))

    def _had_other_vectors(self, settings: Settings) -> bool:
        is_fitted = "_version" in self.__dict__
        return is_fitted and settings.mode != "rand" and not self._version.model.default_vectors

    def _adopt(self, version: Version) -> Self:
        self.__dict__.pop("model_", None)
        self._predictor = Predictor(version.model, version.table)
        self._version = replace(version, table=self._predictor.table)
        classes = version.model.classes
        mixed = len({isinstance(label, str) for label in classes}) > 1
        self.classes_ = np.array(classes, dtype=object if mixed else None)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in self.__dict__.items() if k not in ("model_", "_predictor")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An older pickle lacks the newer arguments.
        self.__dict__.update(vars(type(self)()) | state)
        if "_trained" in state:
            self._adopt(format1.unpickle(vars(self.__dict__.pop("_trained"))))
        elif "_version" in state:
            self._adopt(self._version)
