"""Raw text in, labels out, by scikit-learn's conventions."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kimcnn_tf.analysis import metrics
from kimcnn_tf.analysis.explain import explain
from kimcnn_tf.analysis.neighbors import neighbors
from kimcnn_tf.analysis.predictions import predictions
from kimcnn_tf.config import AUTO, CHOICES, DEFAULT_RECIPE, NEIGHBORS, OFF, Settings, resolve
from kimcnn_tf.data.arrays import as_examples, as_texts, indicator_matrix
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.estimator import Estimator, NotFittedError
from kimcnn_tf.progress import show_progress
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.store import folder, format1
from kimcnn_tf.store.model import Version

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)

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
        init_from: a saved model to continue, whose settings then replace the recipe's.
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
        self.verbose = verbose

    def fit(self, texts: Any, labels: Any, dev: tuple[Any, Any] | None = None) -> Self:
        """Trains a new model.

        Args:
            texts: a list, array or Series of strings.
            labels: a string or integer for each text. A list of labels for each text, or a matrix
                of 0 and 1, makes the task multi-label.
            dev: a pair of texts and labels that decides when to stop. By default, rows are held
                out for that.
        """
        start_tensorflow()
        from kimcnn_tf.training.assess import assess
        from kimcnn_tf.training.train import Origin, train
        from kimcnn_tf.training.transfer import continued_settings

        choices = {name: getattr(self, name) for name in CHOICES}
        parent = None if self.init_from is None else folder.load(Path(self.init_from)).model
        settings = (
            continued_settings(parent, **choices) if parent else resolve(self.recipe, **choices)
        )
        if dev is not None and len(dev) != 2:
            raise KimCNNError(f"dev must be a pair (texts, labels); got {len(dev)} items.")
        vectors = None if self.vectors is None else os.fspath(self.vectors)
        if vectors is None and not parent and self._had_other_vectors(settings):
            log.warning("Training from the default vectors. To use this model's, set `vectors`.")
        matrix = indicator_matrix(labels)
        columns = [] if matrix is None else list(range(matrix.shape[1]))
        rows = as_examples(texts, labels, parent.classes if parent else None)
        splits = Splits("texts", rows, None if dev is None else as_examples(*dev, columns or None))
        with show_progress() if self.verbose else contextlib.nullcontext():
            version = assess(train(splits, settings, Origin(vectors, parent, columns))).version
        model = replace(version.model, matrix_labels=bool(columns))
        return self._adopt(replace(version, model=model))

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
            threshold: below this score the label is None.
        """
        results = predictions(self._fitted(), as_texts(texts), top_k, threshold)
        return [result.as_json() for result in results]

    def score(self, texts: Any, labels: Any, sample_weight: Any = None) -> float:
        """Accuracy. A multi-label text is right only if all its labels are."""
        return float(np.average(self._decisions(texts, labels).correct, weights=sample_weight))

    def evaluate(self, texts: Any, labels: Any) -> dict[str, Any]:
        """What `kimcnn evaluate --json` prints."""
        return asdict(metrics.score(self._decisions(texts, labels)))

    def explain(self, texts: Any) -> list[dict[str, Any]]:
        """What `kimcnn explain --json` prints: the phrases behind each prediction."""
        return list(map(asdict, explain(self._fitted(), as_texts(texts))))

    def neighbors(self, word: str, top_k: int = NEIGHBORS) -> dict[str, list[tuple[str, float]]]:
        """The `top_k` words nearest to `word` in each channel, with their cosines."""
        return neighbors(self._fitted().model, word, top_k)

    def encode(self, texts: Any) -> np.ndarray:
        """The padded ids [texts, tokens] that `model_` takes."""
        return self._fitted().encoder.padded(as_texts(texts))

    def save(self, path: StrPath, quantize: bool = False) -> Path:
        """Adds a version to a TF Serving base path, and returns its folder.

        Args:
            path: the base path, which is made if need be.
            quantize: store the vectors and the filters in int8.
        """
        self._fitted()
        start_tensorflow("Saving")
        from kimcnn_tf.serving.save import save

        return save(self._version, Path(path), quantize)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Opens a version folder, or the newest version of a base path."""
        version = folder.load(Path(path))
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
        self.__dict__.update(
            vars(type(self)()) | state
        )  # an older pickle lacks the newer arguments
        if "_trained" in state:
            self._adopt(format1.unpickle(vars(self.__dict__.pop("_trained"))))
        elif "_version" in state:
            self._adopt(self._version)
