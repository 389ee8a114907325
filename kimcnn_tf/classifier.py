"""Raw text in, labels out, by scikit-learn's conventions."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kimcnn_tf.config import (
    CHOICES,
    DEFAULT_ENCODING,
    DEFAULT_RECIPE,
    NEIGHBORS,
    QUICK_FOLDS,
    SUGGESTIONS,
    Auto,
    Off,
)
from kimcnn_tf.data.arrays import (
    as_cells,
    as_class_names,
    as_examples,
    as_label_map,
    as_texts,
    as_training_splits,
    as_weights,
    in_callers_form,
    indicator_matrix,
    iter_texts,
)
from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.insight.explain import as_json, explain_labels, neighbors
from kimcnn_tf.insight.suggest import rare_classes, suggest
from kimcnn_tf.progress import (
    logger,
    plain_memory_errors,
    require_package,
    show_progress,
    start_tensorflow,
)
from kimcnn_tf.runtime.predictions import predictions
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.compare import compare
from kimcnn_tf.scoring.evaluation import evaluate
from kimcnn_tf.scoring.gate import Gate
from kimcnn_tf.scoring.metrics import decide, with_present_labels
from kimcnn_tf.store import folder, format1
from kimcnn_tf.store.model import Version
from kimcnn_tf.text.texts import TextRow, to_bytes

if TYPE_CHECKING:
    import keras
    import pyarrow as pa
    from sklearn.utils import Tags

    from kimcnn_tf.training.task import Task

log = logger(__name__)

StrPath = str | os.PathLike[str]


# The light install, which only uses saved models, has no scikit-learn and gets empty stand-ins.
if importlib.util.find_spec("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.exceptions import NotFittedError

    class Estimator(ClassifierMixin, BaseEstimator):
        """A scikit-learn classifier whose input is a list of strings."""

        def __sklearn_tags__(self) -> Tags:
            """Tell scikit-learn which inputs and labels this classifier takes."""
            tags = super().__sklearn_tags__()
            tags.input_tags.string = True
            tags.input_tags.two_d_array = False
            tags.classifier_tags.multi_label = True
            return tags

else:

    class Estimator:  # type: ignore[no-redef]
        """Stands in for scikit-learn's base classes."""

    class NotFittedError(ValueError, AttributeError):  # type: ignore[no-redef]
        """Stands in for scikit-learn's error, and has the same base classes."""


@dataclass(eq=False, repr=False)
class TextClassifier(Estimator):
    """Kim's CNN as a scikit-learn classifier of raw texts.

    The arguments are the flags of `kimcnn train`. A setting that is None takes its value from the
    recipe, or from the model that `init_from` names.

    Args:
        mode: Which embeddings are frozen or trained: "rand", "static", "non-static" or
            "multichannel".
        recipe: The settings to start from: "default", or a published recipe such as "kim2014".
        vectors: The initial word vectors: a file, "hf:REPO", "gensim:NAME", or "corpus" to learn
            them from the texts. By default, the model hub's for the language of the texts.
        init_from: A saved model to continue training.
        map_labels: Renames or merges classes, in the labels and in `init_from`: a dict from old
            label to new, or a table with the columns `old` and `new`. None retires a class.
        teacher: What pseudo-labels the `unlabelled` texts of `fit`: "hf:REPO", "hf:FOLDER", or a
            fitted object with `predict_proba(texts)` and `classes_`.
        labeller: A costly model that labels a few of the `unlabelled` texts for the teacher: a
            zero-shot model as "hf:REPO", or a function from a list of texts to a list of labels, in
            which None is no answer.
        labeller_name: Stores that function's answers on disk, for any later run with this name.
            Change it whenever the function would answer otherwise.
        other: The name of a class for the texts that fit none of `fit`'s `classes`.
        positive: The class that matters. A text gets it when its probability reaches a threshold,
            which is chosen for `precision`, for `recall`, or else for the best F1.
        verbose: Whether `fit` shows its progress on standard error.
        widths: The filters' widths, in tokens.
        maps: The number of filters of each width.
        dropout: The share of features that are dropped before the output layer.
        max_norm: The limit on the norm of each class's output weights, or "off".
        tokenizer: How a text is split: "unicode", "words", "chars", "kim2014" or "kim2014-cased".
        max_tokens: Training reads this many tokens of a text, half from each end.
        max_words: The most words in the vocabulary.
        min_count: Store the texts' words that occur this often. "auto" stores those that the source
            of the vectors lists, or with "rand" and "corpus" those that three texts have.
        spelling: "on" reads an unknown word as a known one that is one typo away; or "off".
        learning_rate: The optimizer's rate, or "auto" for its usual one.
        batch_size: The number of texts in a step.
        epochs: The most epochs to train for, or "auto" to follow the size of the data.
        patience: Training stops after this many epochs without an improvement, or "auto".
        class_weight: "balanced" shifts the scores toward the rare classes; or "off".
        linear: Whether a linear model on the bag of words is added to the CNN: "on", "off", or
            "auto" to add it where it helps on the dev rows.
        teacher_budget: The most unlabelled texts that the teacher pseudo-labels.
        labeller_budget: The most texts that the labeller is asked about.
        precision: Choose a threshold below which `classify` abstains, so that this share of its
            other predictions is right; or "off". With `positive`, it is that class's precision.
        recall: The share of the positive class's texts to find; or "off".
        small: Whether to make a model of a few megabytes, with fewer maps, a low rank and int8.
        seed: Fixes the splits, the initial weights and the order of the batches.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        model_: A copy of the trained network, as a compiled Keras model.

    Example:
        >>> from kimcnn_tf import TextClassifier
        >>> texts = ["my parcel is late", "where is my parcel", "charged twice", "wrongly charged"]
        >>> labels = ["delivery", "delivery", "billing", "billing"]
        >>> classifier = TextClassifier(mode="rand", min_count=1, epochs=20).fit(texts, labels)
        >>> classifier.predict(["a lost parcel"]).tolist()
        ['delivery']
    """

    mode: str | None = None
    _: KW_ONLY
    recipe: str = DEFAULT_RECIPE
    vectors: StrPath | None = None
    init_from: StrPath | None = None
    map_labels: Mapping[Label, Label | None] | StrPath | None = None
    teacher: Any = None
    labeller: Any = None
    labeller_name: str | None = None
    other: Label | None = None
    positive: Label | None = None
    verbose: bool = False
    widths: Sequence[int] | None = None
    maps: int | None = None
    dropout: float | None = None
    max_norm: float | Off | None = None
    tokenizer: str | None = None
    max_tokens: int | None = None
    max_words: int | None = None
    min_count: int | Auto | None = None
    spelling: str | None = None
    learning_rate: float | Auto | None = None
    batch_size: int | None = None
    epochs: int | Auto | None = None
    patience: int | Auto | None = None
    class_weight: str | None = None
    linear: str | None = None
    teacher_budget: int | None = None
    labeller_budget: int | None = None
    precision: float | Off | None = None
    recall: float | Off | None = None
    small: bool | None = None
    seed: int | None = None

    def fit(
        self,
        texts: Any,
        labels: Any,
        dev: tuple[Any, Any] | None = None,
        *,
        classes: Any = None,
        unlabelled: Any = None,
        out_of_scope: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
    ) -> Self:
        """Train a new model.

        Args:
            texts: A list, array or column of strings.
            labels: A string or integer for each text. A list of labels for each text, or a matrix
                of 0 and 1, makes the task multi-label.
            dev: A pair of texts and labels that decides when to stop. By default, some of the rows
                are held out for that.
            classes: The names of all the classes, or a dict from each name to its description.
                The teacher learns from them, so `texts` and `labels` may be empty. They may also
                be empty if the teacher is a classifier.
            unlabelled: Texts for the teacher to pseudo-label. A generator is read once.
            out_of_scope: Texts that no class should get, to help `precision` find its threshold.
            sample_weight: Each text's weight in the loss.
            groups: Each text's customer, thread or other group. The scores are then measured on
                groups that training has not seen.
            times: Each text's date. The scores are then measured on the newest texts.
            callbacks: Keras callbacks. Their logs hold `loss`, `val_loss` and `val_accuracy`.

        Returns:
            This classifier, fitted.

        Raises:
            KimCNNError: For bad input, or if the rows do not support `precision`. If that shows
                only after training, the error's `classifier` is the model without a threshold.
        """
        with self._training_context():
            from kimcnn_tf.training.recording import LEARNT_NOTHING
            from kimcnn_tf.training.run import run_task

            task = self._make_task(
                texts, labels, dev, classes, unlabelled, sample_weight, groups, times
            )
            task = replace(task, out_of_scope=_out_of_scope_texts(out_of_scope) or ())
            self._warn_if_vectors_change(task)
            outcome = run_task(task, callbacks=callbacks or ())
            log.info("%s", "\n".join(outcome.headlines))
        if outcome.record.beats_chance is False and not self.verbose:
            log.warning(LEARNT_NOTHING)  # the headlines say so too, but they were not shown
        if outcome.divergence:
            log.warning("%s Lower learning_rate.", outcome.divergence)
        model = replace(outcome.version.model, matrix_labels=indicator_matrix(labels) is not None)
        version = replace(outcome.version, model=model)
        if outcome.unsupported_target:
            error = KimCNNError(
                f"{outcome.unsupported_target} The trained model, which has no threshold, is "
                "this error's `classifier`."
            )
            vars(error)["classifier"] = self._from_version(version)
            raise error
        return self._set_version(version)

    def predict(self, texts: Any) -> np.ndarray:
        """Predict the label of each text. This never abstains; `classify` does.

        Args:
            texts: A list, array or column of strings.

        Returns:
            For each text a label, a list of labels or a row of 0 and 1, as `fit` was given.
        """
        predictor = self._fitted_predictor()
        y_pred = predictor.decide(predictor.probabilities(as_texts(texts)))
        return in_callers_form(y_pred, self.classes_, predictor.model.matrix_labels)

    def predict_proba(self, texts: Any) -> np.ndarray:
        """Predict the calibrated probability of each class.

        Args:
            texts: A list, array or column of strings.

        Returns:
            An array `[texts, classes]`, whose columns are in the order of `classes_`.
        """
        return self._fitted_predictor().probabilities(as_texts(texts))

    def classify(
        self,
        texts: Any,
        top_k: int | None = None,
        threshold: float | None = None,
        scores: bool = False,
    ) -> list[dict[str, Any]]:
        """Predict each text's label with its score, and abstain where the score is too low.

        Args:
            texts: A list, array or column of strings.
            top_k: Also give this many likeliest classes with their scores, under `top`.
            threshold: Below this score the label is None or, with a positive class, another. By
                default, the model's own.
            scores: Also give every class's probability, under `scores`.

        Returns:
            For each text, the object that `kimcnn predict --json` prints: `label`, `score` and,
            if the model is multi-label, `labels`.
        """
        results = predictions(self._fitted_predictor(), as_texts(texts), top_k, threshold, scores)
        return [result.as_json() for result in results]

    def predict_table(
        self,
        table: Any,
        text_column: str | Sequence[str] | None = None,
        threshold: float | None = None,
        scores: bool = False,
    ) -> pa.Table:
        """Add the predictions to a table, as new columns. This needs pyarrow.

        Args:
            table: A pandas or polars DataFrame, an Arrow table or reader, a DuckDB relation, or
                any other table with Arrow's C stream interface. It is not changed.
            text_column: The name of the column of texts, or a list of the names of several, which
                are joined with line breaks. By default, the model's own columns, or else "text".
            threshold: As for `classify`.
            scores: Whether to add each class's probability, as `score_CLASS`.

        Returns:
            A `pyarrow.Table` with the same rows and columns, and then `predicted_label`,
            `predicted_score` and, if the model is multi-label, `predicted_labels`. Where a text is
            null, so are they. An input column with one of these names gets the prefix `input_`.
            Turn it back with `.to_pandas()`, `polars.from_arrow` or `duckdb.from_arrow`.
        """
        predictor = self._fitted_predictor()
        require_package("pyarrow", "predict_table")
        from kimcnn_tf.files.tables import predict_table

        return predict_table(predictor, table, text_column, threshold, scores)

    def explain(self, texts: Any) -> list[dict[str, Any]]:
        """Find the phrases behind each prediction.

        Args:
            texts: A list, array or column of strings.

        Returns:
            For each text, the object that `kimcnn explain --json` prints. Its `bias` and the
            contributions of its `phrases` add up to the `logit` of its `label`.
        """
        return [as_json(each) for each in explain_labels(self._fitted_predictor(), as_texts(texts))]

    def score(self, texts: Any, labels: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy, or if multi-label the exact match, as scikit-learn does.

        Args:
            texts: A list, array or column of strings.
            labels: Their true labels.
            sample_weight: Each text's weight in the mean.

        Returns:
            The share of texts that are right. A multi-label text needs all its labels right.
        """
        rows = self._labelled_rows(texts, labels, sample_weight)
        is_correct = decide(self._fitted_predictor(), rows).exact_match
        return float(np.average(is_correct, weights=rows.weights))

    def evaluate(
        self,
        texts: Any,
        labels: Any,
        *,
        precision: float | None = None,
        threshold: float | None = None,
        out_of_scope: Any = None,
        positive: Label | None = None,
        recall: float | None = None,
        by: Any = None,
    ) -> dict[str, Any]:
        """Measure the accuracy, each class's scores, and what abstaining would give.

        Args:
            texts: A list, array or column of strings.
            labels: Their true labels.
            precision: Find the threshold at which this share of the predictions for new texts
                should be right. The result's `threshold` is None if these texts support none.
            threshold: Report on this threshold instead of the model's own.
            out_of_scope: Texts for which any label is wrong.
            positive: The class that `precision`, `recall` and `threshold` are about, with the
                result under `positive`. By default the model's own, if it has one.
            recall: Find the threshold at which this share of that class's texts should get it.
            by: A value or a date for each text. The result's `by` then has the scores of each
                value, the worst first, or of each month.

        Returns:
            The object that `kimcnn evaluate --json` prints, with `accuracy`, `macro_f1` and
            `per_class`. If multi-label, `micro_f1` and `exact_match` stand in place of `accuracy`.
            Under a threshold it also has `precision`, `recall` and `coverage`.
        """
        rows = self._labelled_rows(texts, labels, groups=by)
        outside = _out_of_scope_texts(out_of_scope)
        predictor = self._fitted_predictor()
        evaluation = evaluate(predictor, rows, precision, threshold, outside, positive, recall)
        return evaluation.as_json()

    def compare(
        self,
        old: TextClassifier | StrPath,
        texts: Any,
        labels: Any,
        *,
        max_drop: float | None = None,
        min_coverage: float | None = None,
        metric: str | None = None,
        map_labels: Mapping[Label, Label | None] | StrPath | None = None,
    ) -> dict[str, Any]:
        """Decide whether this model may replace an older one.

        Args:
            old: The model in use, or its path.
            texts: A list, array or column of strings.
            labels: Their true labels.
            max_drop: Fail if the score falls by more than this many points. By default, fail if
                it falls significantly. The texts must also rule out a drop of 5 points, or of this
                many if that is more.
            min_coverage: Fail if this model labels a smaller share of the texts than this. By
                default, that is half of the old model's share.
            metric: The score to judge: "accuracy", "micro-f1" or "macro-f1". By default it is the
                accuracy, or micro-F1 if multi-label.
            map_labels: The map that this model was trained with. It confirms that classes with
                over a tenth of the rows are meant to be retired.

        Returns:
            The object that `kimcnn compare --json` prints, whose `passed` is the verdict.
        """
        label_map = None if map_labels is None else _read_label_map(map_labels)
        gate = Gate(max_drop, min_coverage, metric, label_map)
        new_predictor = self._fitted_predictor()
        if not isinstance(old, TextClassifier):
            old = self.load(old)
        examples = as_examples(texts, labels, new_predictor.model.classes)
        return asdict(compare(old._fitted_predictor(), new_predictor, examples, gate))

    def audit(self, texts: Any, labels: Any, folds: int = QUICK_FOLDS) -> list[dict[str, Any]]:
        """Find labels that are probably wrong, by cross-validation. This classifier is unchanged.

        Args:
            texts: A list, array or column of strings.
            labels: Their labels.
            folds: The number of models to train.

        Returns:
            The objects that `kimcnn audit --json` prints, the most doubtful first. Each `line` is
            a position in `texts`, counted from 1.
        """
        with self._training_context():
            from kimcnn_tf.training.held_out import audit

            return [asdict(issue) for issue in audit(self._make_task(texts, labels), folds)]

    def suggest(self, texts: Any, count: int = SUGGESTIONS) -> list[dict[str, Any]]:
        """Choose the unlabelled texts that are most worth labelling next.

        Args:
            texts: Any iterable of strings.
            count: How many to choose.

        Returns:
            The objects that `kimcnn suggest --json` prints. Each `line` is a position in `texts`,
            counted from 1.
        """
        numbered = enumerate(iter_texts(texts, "texts"), start=1)
        rows = (
            TextRow(line, to_bytes(text).decode(errors="replace"), {}) for line, text in numbered
        )
        chosen = suggest(self._fitted_predictor(), rows, count, rare_classes(self._version))
        return [asdict(each.suggestion) for each in chosen]

    def neighbors(self, word: str, top_k: int = NEIGHBORS) -> dict[str, list[tuple[str, float]]]:
        """Find the words whose vectors are nearest to a word's.

        Args:
            word: Any word that the model can read, whole or in pieces.
            top_k: How many to find.

        Returns:
            For each channel, "frozen" or "trained", the nearest words with their cosines.
        """
        return neighbors(self._fitted_predictor().model, word, top_k)

    def encode(self, texts: Any) -> np.ndarray:
        """Turn texts into the ids that `model_` takes.

        Args:
            texts: A list, array or column of strings.

        Returns:
            int32 ids `[texts, tokens]`, padded with 0 on the right.
        """
        return self._fitted_predictor().encoder.padded(as_texts(texts))

    def embed(self, texts: Any) -> np.ndarray:
        """Compute the sentence vectors that the export's `embed` signature gives.

        Args:
            texts: A list, array or column of strings.

        Returns:
            The pooled features `[texts, widths * maps]`, in float32.
        """
        return self._fitted_predictor().embed(as_texts(texts))

    def save(
        self,
        path: StrPath,
        quantize: bool | None = None,
        threshold: float | None = None,
        *,
        small: bool = False,
    ) -> Path:
        """Add the model to a TF Serving base path, as its next version.

        Args:
            path: The base path, which is made if need be.
            quantize: Whether to store the vectors and the filters in int8. By default, a model
                that is small or was loaded from a quantized folder stays in int8.
            threshold: Store this one, for abstaining or for the positive class; 0 for none.
            small: Whether to store it at a low rank and in int8. This classifier is unchanged.

        Returns:
            The new version's folder.
        """
        version = self._version_to_save(threshold, small)
        from kimcnn_tf.export.saved_model import save

        return save(version, Path(path), quantize)

    def export_onnx(
        self,
        path: StrPath,
        quantize: bool | None = None,
        threshold: float | None = None,
        *,
        small: bool = False,
    ) -> None:
        """Write the model as one ONNX file that takes raw UTF-8. This needs the `onnx` extra.

        Args:
            path: The file, which is replaced if it exists.
            quantize: Whether to store the vectors in int8. By default, if the model is quantized.
            threshold: The threshold to put in the metadata; 0 for none.
            small: Whether to store it at a low rank and in int8. This classifier is unchanged.
        """
        require_package("onnx", "An ONNX file")
        from kimcnn_tf.export.onnx_file import export_onnx

        export_onnx(self._version_to_save(threshold, small).model, Path(path), quantize)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Open a saved model.

        Args:
            path: A version's folder, or a base path, whose newest version is opened.

        Returns:
            A fitted classifier, whose arguments are the settings that the model was trained with.
        """
        return cls._from_version(folder.load(Path(path)))

    @property
    def model_(self) -> keras.Model:
        """A copy of the trained network, as a compiled Keras model.

        After training the copy further, assign it to `model_`. The classifier then predicts with
        its weights and saves them. It drops its report, and its threshold for abstaining, since
        they describe the old weights.
        """
        model = self._fitted_predictor().model
        if "_network" not in self.__dict__:
            start_tensorflow("A Keras model")
            from kimcnn_tf.model.weights import to_keras

            self._network = to_keras(model)
        return self._network

    @model_.setter
    def model_(self, network: keras.Model) -> None:
        model = self._fitted_predictor().model
        start_tensorflow("A Keras model")
        from kimcnn_tf.model.weights import with_network

        adopted = Version(model=with_network(model, network))
        if model.abstain_threshold is not None or model.positive:
            log.warning("The threshold was chosen for the old weights, so it is dropped.")
        self._set_version(adopted.with_threshold(0))
        self._network = network

    @model_.deleter
    def model_(self) -> None:
        self.__dict__.pop("_network", None)

    def _version_to_save(self, threshold: float | None, small: bool) -> Version:
        self._fitted_predictor()
        self._require_unchanged_network()
        start_tensorflow("Saving")
        from kimcnn_tf.model.low_rank import small_version

        version = self._version.with_threshold(threshold)
        return small_version(version) if small else version

    def _require_unchanged_network(self) -> None:
        """Refuse to store the old weights after the user has trained `model_` in place."""
        if "_network" not in self.__dict__:
            return
        from kimcnn_tf.model.weights import has_same_weights

        if not has_same_weights(self._version.model, self._network):
            raise KimCNNError(
                "`model_` is a copy, and its weights have changed, so they would not be saved. "
                "To keep them, first run `classifier.model_ = classifier.model_`. To drop them, "
                "first run `del classifier.model_`."
            )

    def __dir__(self) -> list[str]:
        """List the attributes without `model_`.

        scikit-learn's display in a notebook reads them all, and that one would import TensorFlow.
        """
        # Not through scikit-learn's own `__dir__`, which reads them all too.
        return [name for name in object.__dir__(self) if name != "model_"]

    @classmethod
    def _from_version(cls, version: Version) -> Self:
        """Return a fitted classifier whose arguments are the version's settings."""
        model = version.model
        map_labels = dict(model.label_map) or None
        classifier = cls(recipe=model.settings.recipe, map_labels=map_labels, **model.choices())
        classifier.positive = model.positive.label if model.positive else None
        return classifier._set_version(version)

    def _set_version(self, version: Version) -> Self:
        """Make `version` the fitted model."""
        del self.model_
        self._predictor = Predictor(version.model, version.table)
        self._version = replace(version, table=self._predictor.table)
        classes = version.model.classes
        # NumPy would turn the integers among strings into strings.
        has_mixed_types = len({isinstance(label, str) for label in classes}) > 1
        self.classes_ = np.array(classes, dtype=object if has_mixed_types else None)
        return self

    def _fitted_predictor(self) -> Predictor:
        if "_predictor" not in self.__dict__:
            raise NotFittedError("This TextClassifier is not fitted yet. Call `fit` or `load`.")
        return self._predictor

    def _labelled_rows(
        self, texts: Any, labels: Any, sample_weight: Any = None, groups: Any = None
    ) -> Examples:
        """Return rows to score the model on, with their present labels."""
        model = self._fitted_predictor().model
        rows = as_examples(texts, labels, model.classes)
        if sample_weight is not None:
            rows = replace(rows, weights=as_weights(sample_weight, len(rows)).astype(float))
        if groups is not None:
            rows = replace(rows, groups=as_cells(groups, "by", len(rows)))
        return with_present_labels(model, rows)

    @contextlib.contextmanager
    def _training_context(self) -> Iterator[None]:
        """Start TensorFlow, show progress if asked to, and explain running out of memory."""
        start_tensorflow()
        progress = show_progress() if self.verbose else contextlib.nullcontext()
        with progress, plain_memory_errors():
            yield

    def _make_task(
        self,
        texts: Any,
        labels: Any,
        dev: tuple[Any, Any] | None = None,
        class_names: Any = None,
        unlabelled: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
    ) -> Task:
        """Return the task of this classifier's arguments and of `fit`'s."""
        from kimcnn_tf.teachers.distiller import TeacherInputs
        from kimcnn_tf.training.task import make_task
        from kimcnn_tf.training.warm_start import Start

        parent = None if self.init_from is None else Path(self.init_from)
        start = Start.load(parent, self._label_map(labels))
        is_distilling = self.teacher is not None and unlabelled is not None
        splits, classes = as_training_splits(
            (texts, labels),
            dev,
            sample_weight,
            parent_classes=start.parent.classes if start.parent else None,
            may_be_empty=class_names is not None or is_distilling,
            has_class_names=class_names is not None,
            groups=groups,
            times=times,
        )
        teacher = TeacherInputs(
            unlabelled=None if unlabelled is None else iter_texts(unlabelled, "unlabelled"),
            teacher=self.teacher,
            class_names=None if class_names is None else as_class_names(class_names),
            other=self.other,
            labeller=self.labeller,
            labeller_name=self.labeller_name,
        )
        return make_task(
            splits,
            recipe=None if self.recipe == DEFAULT_RECIPE else self.recipe,
            choices={name: getattr(self, name) for name in CHOICES},
            vectors=None if self.vectors is None else os.fspath(self.vectors),
            start=start,
            teacher=teacher,
            classes=classes,
            positive=self.positive,
        )

    def _label_map(self, labels: Any) -> LabelMap:
        if self.map_labels is None:
            return LabelMap()
        if indicator_matrix(labels) is not None:
            raise KimCNNError(
                "map_labels needs labels by name; got a matrix. Merge or drop its columns instead."
            )
        return _read_label_map(self.map_labels)

    def _warn_if_vectors_change(self, task: Task) -> None:
        """Warn if a loaded model is about to be fitted again with other vectors than it had."""
        if "_version" not in self.__dict__ or self._version.model.default_source:
            return
        if self.vectors is None and not task.start.parent and task.settings.mode != "rand":
            log.warning("Training from the default vectors. To use this model's, set `vectors`.")

    def __sklearn_clone__(self) -> Self:
        """Return an unfitted copy that shares the teacher and the labeller, and copies neither."""
        shared = {"teacher": self.teacher, "labeller": self.labeller}
        without_them = object.__new__(type(self))
        without_them.__dict__ = self.__dict__ | dict.fromkeys(shared)
        return Estimator.__sklearn_clone__(without_them).set_params(**shared)

    def __getstate__(self) -> dict[str, Any]:
        """Return what is pickled, without the attributes that can be made again."""
        self._require_unchanged_network()
        derived = ("_network", "_predictor")
        state = {name: value for name, value in self.__dict__.items() if name not in derived}
        if callable(self.labeller) and "_version" in state:
            state["labeller"] = None  # its work is done, and it may hold a key or a connection
            state["labeller_name"] = None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle. An argument that an earlier release lacked keeps its default."""
        self.__dict__.update(state)
        if "_trained" in state:
            format1_model = self.__dict__.pop("_trained")
            self._set_version(format1.unpickle(vars(format1_model)))
        elif "_version" in state:
            self._set_version(self._version)


def _read_label_map(source: Mapping[Label, Label | None] | StrPath) -> LabelMap:
    if isinstance(source, Mapping):
        return as_label_map(source)
    from kimcnn_tf.files.class_list import read_label_map

    return read_label_map(Path(source), DEFAULT_ENCODING)


def _out_of_scope_texts(texts: Any) -> list[str | bytes] | None:
    return None if texts is None else as_texts(texts, "out_of_scope")
