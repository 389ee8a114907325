"""The scores that a run and `evaluate` show: of all texts, of each class, and of calibration."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.data.labels import Label
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.metrics import Decisions, LabelPairs, average_precisions

log = logger(__name__)

# The customary number of bins for the expected calibration error.
MAX_BINS = 10
# The accuracy of a smaller bin is mostly noise.
MIN_BIN_SIZE = 20

# Classes are uneven if the commonest has this many times the texts of the rarest.
UNEVEN_RATIO = 3

NUM_SHUFFLES = 400
# The model beats chance if at most this share of the shuffles do as well as it does.
MAX_SHARE_AS_GOOD = 0.025
# It has learnt nothing if more than this share do. In between, the rows cannot tell.
MIN_SHARE_AS_GOOD = 0.1
# More rows than this add time, and no more certainty than is needed here.
MAX_SHUFFLED_ROWS = 5000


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
    average_precision: float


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
        majority_accuracy: The `micro_f1` of always giving the commonest class.
    """

    count: int
    accuracy: float
    macro_f1: float
    micro_f1: float
    per_class: list[ClassScores]
    confusion_matrix: ConfusionMatrix | None
    unseen_labels: list[Label]
    accuracy_interval: tuple[float, float]
    majority_accuracy: float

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
        figures = [f"accuracy {self.accuracy:.2%}", f"macro-F1 {self.macro_f1:.4f}"]
        if self.leads_with_macro_f1:
            figures.reverse()
        return (
            f"{', '.join(figures)} on {self.count:,} texts "
            f"(95% interval of the accuracy: {low:.1%} to {high:.1%})"
        )

    @property
    def is_uneven(self) -> bool:
        """Whether some class is so rare that the accuracy hides how it fares."""
        supports = [row.support for row in self.per_class if row.support]
        return bool(supports) and max(supports) >= UNEVEN_RATIO * min(supports)

    @property
    def leads_with_macro_f1(self) -> bool:
        return self.is_uneven and not self.multi_label

    @property
    def remarks(self) -> list[str]:
        """The lines that put the headline in proportion."""
        commonest = max(self.per_class, key=lambda row: row.support)
        lines = [
            f"Always answering {commonest.label!r} has {self.name} {self.majority_accuracy:.2%}."
        ]
        if self.is_uneven:
            occurring = (row for row in self.per_class if row.support)
            worst = min(occurring, key=lambda row: (row.f1, -row.support))
            lines.append(
                f"The worst class is {worst.label!r}, with precision {worst.precision:.1%} and "
                f"recall {worst.recall:.1%} on its {worst.support:,} texts."
            )
        return lines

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
class Reliability:
    """How well the top scores match the accuracy, in bins of texts with similar scores.

    Attributes:
        bin_scores: The mean top score in each bin.
        bin_accuracies: The share of each bin's texts whose likeliest class is correct.
        calibration_error: The mean gap between the two: the expected calibration error.
        mean_score: The mean top score of all the texts.
        accuracy: The share of all the texts whose likeliest class is correct.
        is_off: Whether the mean score differs from that by more than chance would.
    """

    bin_scores: np.ndarray
    bin_accuracies: np.ndarray
    calibration_error: float
    mean_score: float
    accuracy: float
    is_off: bool


def measure_reliability(decisions: Decisions) -> Reliability:
    """Sort the texts by top score into bins of equal size, and compare score with accuracy."""
    scores = decisions.top.scores
    is_correct = decisions.top.is_in(decisions.true)
    num_bins = np.clip(len(scores) // MIN_BIN_SIZE, 1, MAX_BINS)
    bins = np.array_split(np.argsort(scores), num_bins)
    bin_scores = np.array([scores[rows].mean() for rows in bins], float)
    bin_accuracies = np.array([is_correct[rows].mean() for rows in bins])
    bin_sizes = [len(rows) for rows in bins]
    low, high = decisions.interval(is_correct)
    return Reliability(
        bin_scores=bin_scores,
        bin_accuracies=bin_accuracies,
        calibration_error=float(np.average(abs(bin_scores - bin_accuracies), weights=bin_sizes)),
        mean_score=float(scores.mean()),
        accuracy=float(is_correct.mean()),
        is_off=not low <= scores.mean() <= high,
    )


def score(decisions: Decisions) -> Scores:
    """Compute the accuracy, the F1 and each class's scores. An unseen label counts as an error."""
    if decisions.unseen:
        log.warning("Labels that the model never saw count as errors: %s", decisions.unseen[:10])
    counts = decisions.by_class
    columns = (
        counts.precision,
        counts.recall,
        counts.f1,
        counts.true,
        average_precisions(decisions),
    )
    rows = zip(decisions.classes, *(column.tolist() for column in columns), strict=True)
    confusion_matrix = None
    if not decisions.multi_label:
        confusion_matrix = ConfusionMatrix.count(
            decisions.true.classes, decisions.given.classes, len(decisions.classes)
        )
    return Scores(
        count=len(decisions),
        accuracy=float(decisions.exact_match.mean()),
        macro_f1=macro_f1(decisions),
        micro_f1=counts.micro_f1,
        per_class=[ClassScores(*row) for row in rows],
        confusion_matrix=confusion_matrix,
        unseen_labels=list(decisions.unseen),
        accuracy_interval=decisions.interval(decisions.exact_match),
        majority_accuracy=float(2 * counts.true.max() / (len(decisions) + len(decisions.true))),
    )


def macro_f1(decisions: Decisions) -> float:
    """Return the mean F1 of the classes that `Scores.macro_f1` describes."""
    counts = decisions.by_class
    return (counts if decisions.multi_label else counts[counts.true + counts.given > 0]).macro_f1


def beats_chance(decisions: Decisions) -> bool | None:
    """Return whether the predictions are right more often than if they were dealt out at random.

    This is a permutation test. Unlike a comparison with the commonest class, it credits a model
    that finds some of a rare class, and it gives no credit for always predicting a common one.

    Returns None if the rows cannot tell, as when they are all of one class.
    """
    decisions = decisions.distinct()
    decisions = decisions.take(
        np.random.default_rng(0).permutation(len(decisions))[:MAX_SHUFFLED_ROWS]
    )
    true = decisions.true
    share_as_good = _share_as_good(true, decisions.top)
    if (
        share_as_good > MAX_SHARE_AS_GOOD
    ):  # with one class, only the labels that are given say anything
        share_as_good = min(share_as_good, _share_as_good(true, decisions.given))
    if share_as_good <= MAX_SHARE_AS_GOOD:
        return True
    could_show = _share_as_good(true, true) <= MAX_SHARE_AS_GOOD
    return False if could_show and share_as_good > MIN_SHARE_AS_GOOD else None


def _share_as_good(true: LabelPairs, predicted: LabelPairs) -> float:
    """Return the share of random shuffles of the predictions that have as many hits as they do."""
    rng = np.random.default_rng(0)
    hits = predicted.is_in(true).sum()
    shuffles = (rng.permutation(true.num_rows)[predicted.rows] for _ in range(NUM_SHUFFLES))
    shuffled_hits = [replace(predicted, rows=rows).is_in(true).sum() for rows in shuffles]
    return float(np.mean(np.array(shuffled_hits) >= hits))
