"""The three kinds of teacher.

Each has `predict_proba(texts)`, which returns [num_texts, num_classes] probabilities whose columns
are in the order of the data's classes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kimcnn_tf.data.class_names import ClassNames
from kimcnn_tf.data.copies import sample_copies
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import LABELS_SHOWN, Label, RowLabels, encode_labels, label_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.teachers.heads import LabelHead, NamedHead
from kimcnn_tf.teachers.transformer import UNNAMED_CLASS_PREFIX, Transformer

MAX_HEAD_ROWS = 10_000  # labelled rows; a linear head gains little from more
MAX_PROBABILITY = 1.001  # leaves room for an estimator's rounding


class EncoderTeacher:
    """A pretrained sentence encoder, with a head that is fitted to the labels and class names."""

    def __init__(
        self,
        encoder: Transformer,
        classes: Sequence[Label],
        output: Output,
        class_names: ClassNames | None = None,
    ) -> None:
        self._encoder = encoder
        self._classes = classes
        self._head: LabelHead | NamedHead = LabelHead(output)
        self._name_rows: list[tuple[str, RowLabels]] = []
        if class_names and output is Output.SIGMOID:  # prototypes give each text one class
            phrases = zip(class_names.phrases(classes), classes, strict=True)
            self._name_rows = [(phrase, (label,)) for phrase, label in phrases]
        elif class_names:
            named = [label for label in classes if label != class_names.other]
            other = None if class_names.other is None else list(classes).index(class_names.other)
            self._head = NamedHead(encoder.outputs(class_names.phrases(named)), other)

    def fit_predict_proba(self, train: Examples, unlabelled: list[str]) -> np.ndarray:
        """Fit the head to both sets of texts, and return the unlabelled ones' probabilities."""
        train = train.take(sample_copies(train.keys))  # the head cross-validates
        shuffled = np.random.default_rng(0).permutation(len(train))
        train = train.take(shuffled[:MAX_HEAD_ROWS])
        labels = [*train.labels, *(label for _, label in self._name_rows)]
        texts = [*train.strings, *(name for name, _ in self._name_rows), *unlabelled]
        # The head takes a 0 or a 1 for each class, whether or not the task is multi-label.
        y_true = encode_labels(labels, self._classes, as_matrix=True).astype(np.float32)
        return self._head.fit_predict_proba(self._encoder.outputs(texts), y_true)

    def predict_proba(self, texts: Sequence[str]) -> np.ndarray:
        """Return the probabilities of texts that the head was not fitted to."""
        return self._head.predict_proba(self._encoder.outputs(texts))


class ClassifierTeacher:
    """A transformer that is already fine-tuned for the data's classes."""

    def __init__(self, classifier: Transformer, classes: Sequence[Label], output: Output) -> None:
        assert classifier.classes
        # LABEL_0, LABEL_1 and so on match data whose labels are 0, 1 and so on.
        names = classifier.classes
        if set(names) != set(classes):
            names = [name.removeprefix(UNNAMED_CLASS_PREFIX) for name in names]
        self._columns = _match_columns(names, classes)
        if classifier.output != output:
            which = "data" if output is Output.SIGMOID else "teacher"
            raise KimCNNError(
                f"A teacher and its data must both be multi-label, or neither; only the {which} "
                "is. Choose a sentence encoder as the teacher instead."
            )
        self._classifier = classifier

    def predict_proba(self, texts: Sequence[str]) -> np.ndarray:
        logits = self._classifier.outputs(texts)[:, self._columns]
        return self._classifier.output.probabilities(logits)


class EstimatorTeacher:
    """A fitted object that has `predict_proba` and `classes_`, such as a scikit-learn pipeline."""

    def __init__(self, estimator: Any, classes: Sequence[Label]) -> None:
        self._estimator = estimator
        self._is_multi_output = is_multi_output(estimator)
        self._columns = _match_columns(estimator_classes(estimator), classes)

    def predict_proba(self, texts: Sequence[str]) -> np.ndarray:
        """Return the estimator's probabilities, after checking their shape and range."""
        predicted = self._estimator.predict_proba(list(texts))
        if self._is_multi_output:
            predicted = self._probabilities_of_one(predicted)
        probabilities = np.asarray(predicted, np.float32)

        expected_shape = (len(texts), len(self._columns))
        in_range = (probabilities >= 0) & (probabilities <= MAX_PROBABILITY)
        if probabilities.shape != expected_shape or not in_range.all():
            raise KimCNNError(
                "A teacher's predict_proba must return numbers from 0 to 1, in the shape "
                f"{expected_shape}; got the shape {probabilities.shape}, starting with "
                f"{probabilities.ravel()[:3]}. Check the teacher."
            )
        return probabilities[:, self._columns]

    def _probabilities_of_one(self, outputs: list[np.ndarray]) -> np.ndarray:
        """Turn each output's [num_texts, num_values] into a column: the probability of a 1."""
        columns = []
        for probabilities, values in zip(outputs, self._estimator.classes_, strict=True):
            # An output that never saw a 1 has no column for it, and this product gives it zeros.
            is_one = np.asarray(values) == 1
            columns.append(probabilities @ is_one)
        return np.transpose(columns)


def is_multi_output(estimator: Any) -> bool:
    """Return whether an estimator's `classes_` lists the values, 0 and 1, of each output."""
    return isinstance(estimator.classes_, list) and np.ndim(estimator.classes_[0]) == 1


def estimator_classes(estimator: Any) -> list[Label]:
    """Return an estimator's classes. Each output of a multi-output one is a class to us."""
    if is_multi_output(estimator):
        return list(range(len(estimator.classes_)))
    return np.asarray(estimator.classes_, object).tolist()


def _match_columns(teacher_classes: Sequence[Label], classes: Sequence[Label]) -> list[int]:
    """Return the teacher's column for each of the data's classes, which must be the same set."""
    column_of = {label_key(name): column for column, name in enumerate(teacher_classes)}
    keys = [label_key(label) for label in classes]
    has_duplicates = len(column_of) != len(teacher_classes)
    if has_duplicates or set(column_of) != set(keys):
        raise KimCNNError(
            f"A teacher's classes must be the data's. The data has {_describe(classes)}, and the "
            f"teacher has {_describe(teacher_classes)}. Rename the labels, or choose a sentence "
            "encoder as the teacher."
        )
    return [column_of[key] for key in keys]


def _describe(classes: Sequence[Label]) -> str:
    """List the first few classes, and say how many are left out."""
    shown = str(list(classes[:LABELS_SHOWN]))
    if len(classes) > LABELS_SHOWN:
        return f"{shown} and {len(classes) - LABELS_SHOWN:,} more"
    return shown
