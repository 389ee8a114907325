"""Scoring a model on labelled texts.

The metrics are written in NumPy because the light install has no scikit-learn. The tests check them
against scikit-learn's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.config import DEFAULT_CLASS_THRESHOLD
from kimcnn_tf.data.copies import effective_count, is_trained_on, sample_copies
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.label_map import LabelMap
from kimcnn_tf.data.labels import Label, check_scorable, encode_labels, is_multi_label
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.fingerprints import warn_of_missing
from kimcnn_tf.store.model import Model

log = logger(__name__)


# Short texts recur by chance, so a smaller overlap with the training data gets no warning.
MAX_TRAINING_OVERLAP = 0.1
# The customary number of bins for the expected calibration error.
MAX_BINS = 10
# The accuracy of a smaller bin is mostly noise.
MIN_BIN_SIZE = 20


@dataclass(frozen=True)
class ConfusionMatrix:
    """How many texts of each true class were predicted as each class.

    It is kept sparse, since with thousands of classes nearly all its cells are 0.

    Attributes:
        rows: For each true class, the count of each predicted class that has any, in their order.
    """

    rows: list[dict[int, int]]

    @classmethod
    def count(cls, y_true: np.ndarray, y_pred: np.ndarray, num_classes: int) -> ConfusionMatrix:
        """Count the pairs of a true and a predicted class number."""
        cells, counts = np.unique(
            y_true.astype(np.int64) * num_classes + y_pred, return_counts=True
        )
        rows: list[dict[int, int]] = [{} for _ in range(num_classes)]
        for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
            row, column = divmod(cell, num_classes)
            rows[row][column] = count
        return cls(rows=rows)

    def to_lists(self) -> list[list[int]]:
        """Return the whole matrix, with a row for each true class."""
        matrix = []
        for counts in self.rows:
            row = [0] * len(self.rows)
            for column, count in counts.items():
                row[column] = count
            matrix.append(row)
        return matrix

    def json_rows(self) -> Iterator[str]:
        """Yield the JSON of each row of `to_lists`, writing each run of zeros in one step."""
        for counts in self.rows:
            pieces = []
            next_column = 0
            for column, count in counts.items():
                pieces.append("0, " * (column - next_column) + f"{count}, ")
                next_column = column + 1
            pieces.append("0, " * (len(self.rows) - next_column))
            yield "[" + "".join(pieces).removesuffix(", ") + "]"


@dataclass(frozen=True)
class ClassScores:
    """The scores of one class. `support` is the number of texts that truly have it."""

    label: Label
    precision: float
    recall: float
    f1: float
    support: int


class Confusion(NamedTuple):
    """How many texts of one class were predicted as another."""

    true_label: Label
    predicted_label: Label
    num_texts: int


@dataclass(frozen=True)
class Scores:
    """A model's scores on labelled texts. The fields are the keys of `evaluate --json`.

    Attributes:
        accuracy: The share of texts that get their label. If multi-label, it is the share that get
            exactly their set of labels, which users see as `exact_match`.
        macro_f1: The mean F1, as in scikit-learn: of all the classes if multi-label, and otherwise
            of those that occur or are predicted.
        micro_f1: The F1 of all the labels together. With one label a text, it is the accuracy.
        per_class: The scores of the model's classes, and then of the unseen labels.
        confusion_matrix: The classes are in the order of `per_class`. It is None if multi-label.
        unseen_labels: The labels in the data that are not among the model's classes.
        accuracy_interval: The 95% confidence interval of the accuracy. Copies count once in it.
    """

    count: int
    accuracy: float
    macro_f1: float
    micro_f1: float
    per_class: list[ClassScores]
    confusion_matrix: ConfusionMatrix | None
    unseen_labels: list[Label]
    accuracy_interval: tuple[float, float]

    @property
    def multi_label(self) -> bool:
        """Whether the texts were scored on sets of labels."""
        return self.confusion_matrix is None

    @property
    def name(self) -> str:
        """What to call `micro_f1`, the score that leads."""
        return "micro-F1" if self.multi_label else "accuracy"

    @property
    def headline(self) -> str:
        """The main figures on one line."""
        low, high = self.accuracy_interval
        if self.multi_label:
            return (
                f"micro-F1 {self.micro_f1:.4f}, macro-F1 {self.macro_f1:.4f} on {self.count:,} "
                f"texts (exact match {self.accuracy:.2%}, 95% interval {low:.1%} to {high:.1%})"
            )
        return (
            f"accuracy {self.accuracy:.2%}, macro-F1 {self.macro_f1:.4f} on {self.count:,} texts "
            f"(95% interval of the accuracy: {low:.1%} to {high:.1%})"
        )

    def as_json(self, with_matrix: bool = True) -> dict[str, Any]:
        """Return the fields as plain JSON values, with or without the large confusion matrix."""
        fields = asdict(replace(self, confusion_matrix=None))
        if self.multi_label:
            fields["exact_match"] = fields.pop("accuracy")
            fields["exact_match_interval"] = fields.pop("accuracy_interval")
        if not with_matrix:
            del fields["confusion_matrix"]
        elif self.confusion_matrix:
            fields["confusion_matrix"] = self.confusion_matrix.to_lists()
        return fields

    def confusions(self, count: int) -> list[Confusion]:
        """Return up to `count` pairs of classes that are confused, the most frequent first."""
        if self.confusion_matrix is None:
            return []
        confusions = [
            Confusion(
                true_label=self.per_class[row].label,
                predicted_label=self.per_class[column].label,
                num_texts=num_texts,
            )
            for row, counts in enumerate(self.confusion_matrix.rows)
            for column, num_texts in counts.items()
            if row != column
        ]
        confusions.sort(key=lambda confusion: confusion.num_texts, reverse=True)
        return confusions[:count]


@dataclass(frozen=True)
class Decisions:
    """A model's predictions for N texts, beside their true labels.

    Attributes:
        classes: The model's classes, followed by `unseen`.
        unseen: The labels in the data that are not among the model's classes.
        y_true: Indices into `classes`, [N]. If multi-label, zeros and ones, [N, classes].
        y_pred: The predictions, in the same form.
        top_class: The index of each text's likeliest class, [N].
        top_score: The probability of that class, [N].
        label_scores: The result of `score_labels`, [N].
        true_probability: The probability given to the true label, [N]. If multi-label, the lowest
            probability given to the true yes or no of any class.
        keys: A hash of each text, which its copies share, [N].
    """

    classes: list[Label]
    unseen: list[Label]
    y_true: np.ndarray
    y_pred: np.ndarray
    top_class: np.ndarray
    top_score: np.ndarray
    label_scores: np.ndarray
    true_probability: np.ndarray
    keys: np.ndarray

    @property
    def multi_label(self) -> bool:
        """Whether a text can have several labels."""
        return self.y_true.ndim == 2

    @property
    def exact_match(self) -> np.ndarray:
        """Whether each text gets exactly its label, or its set of labels."""
        matches = self.y_pred == self.y_true
        if self.multi_label:
            return matches.all(axis=1)
        return matches

    @property
    def overlaps(self) -> np.ndarray:
        """The result of `count_overlaps` for these predictions."""
        return count_overlaps(self.y_true, self.y_pred)

    @property
    def top1_correct(self) -> np.ndarray:
        """Whether each text's likeliest class is its label, or one of its labels."""
        if self.multi_label:
            return self.y_true[np.arange(len(self.y_true)), self.top_class] == 1
        return self.exact_match

    def labels_of(self, cell: np.ndarray) -> Label | list[Label]:
        """Return the label, or the list of labels, that `y_true[i]` or `y_pred[i]` stands for."""
        if self.multi_label:
            return [self.classes[i] for i in np.flatnonzero(cell)]
        return self.classes[cell]

    def most_confident(self, mask: np.ndarray, count: int) -> np.ndarray:
        """Return the indices of up to `count` texts in `mask`, the highest top score first."""
        rows = np.flatnonzero(mask)
        order = np.argsort(-self.top_score[rows], kind="stable")
        return rows[order[:count]]

    def distinct(self) -> Decisions:
        """Return the decisions for one row of each different text."""
        rows = sample_copies(self.keys)
        return replace(self, **{name: getattr(self, name)[rows] for name in self._per_text})

    @classmethod
    def concatenate(cls, parts: Sequence[Decisions]) -> Decisions:
        """Join the decisions of several batches or folds, which must have the same classes."""
        names = parts[0]._per_text
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(classes=parts[0].classes, unseen=parts[0].unseen, **arrays)

    @property
    def _per_text(self) -> list[str]:
        """The names of the fields that have a row for each text."""
        return [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]


@dataclass(frozen=True)
class Reliability:
    """How well the top scores match the accuracy, in bins of texts with similar scores.

    Attributes:
        bin_scores: The mean top score in each bin.
        bin_accuracies: The share of each bin's texts whose likeliest class is correct.
        calibration_error: The mean gap between the two: the expected calibration error.
        mean_score: The mean top score of all the texts.
        accuracy: The share of all the texts whose likeliest class is correct.
    """

    bin_scores: np.ndarray
    bin_accuracies: np.ndarray
    calibration_error: float
    mean_score: float
    accuracy: float


def decide(
    predictor: Predictor, examples: Examples, label_map: LabelMap | None = None
) -> Decisions:
    """Predict labelled texts. Only one batch's probabilities are in memory at a time.

    Args:
        label_map: Gives the model's classes the names that the labels have, if it is older.
    """
    gives_sets = predictor.model.settings.multi_label
    multi_label = gives_sets or is_multi_label(examples.labels)
    known, groups = _mapped_classes(predictor.model, label_map)
    unseen = check_scorable(examples.labels, known)
    classes = [*known, *unseen]
    targets = encode_labels(examples.labels, classes, multi_label)
    # An unseen label gets a column of zeros: the model never predicts it.
    unseen_columns = [(0, 0), (0, len(unseen))]
    batches = []
    rows = slice(0, 0)
    for probabilities in predictor.stream(examples.texts):
        rows = slice(rows.stop, rows.stop + len(probabilities))
        y_true = targets[rows]
        y_pred = predictor.decide(probabilities)
        if groups:
            probabilities = _merge_columns(probabilities, groups)
            y_pred = _merge_columns(y_pred, groups) if gives_sets else probabilities.argmax(axis=1)
        label_scores = score_labels(probabilities, y_pred)
        if multi_label and not gives_sets:
            y_pred = y_pred[:, None] == np.arange(len(known))
        probabilities = np.pad(probabilities, unseen_columns)
        if multi_label:
            y_pred = np.pad(y_pred, unseen_columns)
            true_probability = np.where(y_true, probabilities, 1 - probabilities).min(axis=1)
        else:
            true_probability = probabilities[np.arange(len(y_true)), y_true]
        batches.append(
            Decisions(
                classes=classes,
                unseen=unseen,
                y_true=y_true,
                y_pred=y_pred,
                top_class=probabilities.argmax(axis=1),
                top_score=probabilities.max(axis=1),
                label_scores=label_scores,
                true_probability=true_probability,
                keys=examples.keys[rows],
            )
        )
    return Decisions.concatenate(batches)


def score_labels(probabilities: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Return the probability of each text's label or, if multi-label, an array of them."""
    if y_pred.ndim == 1:
        return probabilities.max(axis=1)
    rows = (row[is_given] for row, is_given in zip(probabilities, y_pred, strict=True))
    return np.fromiter(rows, object, count=len(y_pred))


def round_probabilities(probabilities: np.ndarray, multi_label: bool) -> np.ndarray:
    """Return each row's likeliest class or, if multi-label, whether it has each class."""
    if multi_label:
        return probabilities >= DEFAULT_CLASS_THRESHOLD
    return probabilities.argmax(axis=1)


def count_overlaps(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Return [N, 2]: how many labels of a text are right, and how many are true plus given."""
    if y_true.ndim == 1:
        return np.column_stack([y_true == y_pred, np.full(len(y_true), 2)])
    if y_pred.ndim == 1:
        y_pred = y_pred[:, None] == np.arange(y_true.shape[1])
    y_pred = np.pad(y_pred, [(0, 0), (0, y_true.shape[1] - y_pred.shape[1])])  # unseen labels
    sizes = y_true.sum(axis=1, dtype=int) + y_pred.sum(axis=1, dtype=int)
    return np.column_stack([(y_true & y_pred).sum(axis=1, dtype=int), sizes])


def micro_f1(overlaps: np.ndarray) -> float:
    """Return the micro-F1 of `count_overlaps`' rows. With one label a text, it is the accuracy."""
    num_right, num_labels = overlaps.sum(axis=0)
    return float(_ratio(2 * num_right, num_labels))


def _mapped_classes(
    model: Model, label_map: LabelMap | None
) -> tuple[list[Label], list[list[int]]]:
    """Return a model's classes by their present names, and any outputs that each is merged from."""
    if not label_map:
        return list(model.classes), []
    classes = label_map.classes(model.classes)
    groups = label_map.groups(model.classes)
    if not model.settings.multi_label:  # a text can still get a retired class, which is wrong
        retired = [i for i, label in enumerate(model.classes) if label_map(label) is None]
        classes += [model.classes[i] for i in retired]
        groups += [[i] for i in retired]
    return classes, groups


def _merge_columns(values: np.ndarray, groups: list[list[int]]) -> np.ndarray:
    return np.stack([values[:, group].max(axis=1) for group in groups], axis=1)


def score(decisions: Decisions) -> Scores:
    """Compute the accuracy, the F1 and each class's scores. An unseen label counts as an error."""
    if decisions.unseen:
        log.warning("Labels that the model never saw count as errors: %s", decisions.unseen[:10])
    num_classes = len(decisions.classes)
    if decisions.multi_label:
        confusion_matrix = None
        true_positives = (decisions.y_pred & decisions.y_true).sum(axis=0)
        num_predicted = decisions.y_pred.sum(axis=0)
        support = decisions.y_true.sum(axis=0)
    else:
        confusion_matrix = ConfusionMatrix.count(decisions.y_true, decisions.y_pred, num_classes)
        true_positives = np.bincount(decisions.y_true[decisions.exact_match], minlength=num_classes)
        num_predicted = np.bincount(decisions.y_pred, minlength=num_classes)
        support = np.bincount(decisions.y_true, minlength=num_classes)

    precision = _ratio(true_positives, num_predicted)
    recall = _ratio(true_positives, support)
    f1 = _ratio(2 * true_positives, num_predicted + support)
    per_class = [
        ClassScores(
            label=label,
            precision=float(precision[i]),
            recall=float(recall[i]),
            f1=float(f1[i]),
            support=int(support[i]),
        )
        for i, label in enumerate(decisions.classes)
    ]
    num_averaged = int(np.count_nonzero(num_predicted + support))
    if decisions.multi_label:
        num_averaged = num_classes
    return Scores(
        count=len(decisions.y_true),
        accuracy=float(decisions.exact_match.mean()),
        macro_f1=float(_ratio(f1.sum(), num_averaged)),
        micro_f1=micro_f1(decisions.overlaps),
        per_class=per_class,
        confusion_matrix=confusion_matrix,
        unseen_labels=decisions.unseen,
        accuracy_interval=share_interval(decisions.exact_match, decisions.keys),
    )


def measure_reliability(decisions: Decisions) -> Reliability:
    """Sort the texts by top score into bins of equal size, and compare score with accuracy."""
    scores = decisions.top_score
    is_correct = decisions.top1_correct
    num_bins = np.clip(len(scores) // MIN_BIN_SIZE, 1, MAX_BINS)
    bins = np.array_split(np.argsort(scores), num_bins)
    bin_scores = np.array([scores[rows].mean() for rows in bins], float)
    bin_accuracies = np.array([is_correct[rows].mean() for rows in bins])
    bin_sizes = [len(rows) for rows in bins]
    return Reliability(
        bin_scores=bin_scores,
        bin_accuracies=bin_accuracies,
        calibration_error=float(np.average(abs(bin_scores - bin_accuracies), weights=bin_sizes)),
        mean_score=float(scores.mean()),
        accuracy=float(is_correct.mean()),
    )


def share_interval(is_success: np.ndarray, keys: np.ndarray) -> tuple[float, float]:
    """Return the 95% interval of the share of successes among rows, counting copies once."""
    count = effective_count(keys)
    return wilson_interval(count * float(_ratio(is_success.sum(), len(keys))), count)


def wilson_interval(successes: float, count: float, z: float = 1.96) -> tuple[float, float]:
    """Return the low and high ends of Wilson's confidence interval for a proportion.

    Args:
        z: The half-width in standard deviations. The default gives a 95% interval.
    """
    z_squared = z * z
    variance = successes * (count - successes) / max(count, 1)
    centre = successes + z_squared / 2
    spread = z * (variance + z_squared / 4) ** 0.5
    low = max(centre - spread, 0) / (count + z_squared)
    high = min((centre + spread) / (count + z_squared), 1)
    return low, high


def with_present_labels(model: Model, examples: Examples) -> Examples:
    """Return labelled rows as a model's map of labels reads them."""
    mapped = LabelMap(model.label_map).apply(examples)
    if not mapped:
        raise KimCNNError("Every row has a class that the model has retired. Pass other rows.")
    return mapped


def warn_if_trained_on(model: Model, examples: Examples) -> None:
    """Warn if many of the texts were in the model's training data, or if that is unknown."""
    if model.trained_on is None:
        warn_of_missing("the scores are too high if these rows have any")
    num_seen = int(is_trained_on(model.trained_on, examples.texts).sum())
    if num_seen > MAX_TRAINING_OVERLAP * len(examples):
        log.warning(
            f"The model has trained on {num_seen:,} of these {len(examples):,} texts, so expect "
            "lower accuracy on new texts."
        )


def _ratio(numerator: Any, denominator: Any) -> np.ndarray:
    """Divide by a count, with 0 / 0 taken as 0."""
    return numerator / np.maximum(denominator, 1)
