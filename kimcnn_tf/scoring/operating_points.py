"""Thresholds, and what they give: for abstaining, or for one positive class.

A text gets a positive class when that class's probability reaches the threshold. A model that
abstains gives no label whose score is below it. There, a higher threshold raises the precision of
the labels that are given, and lowers the coverage, which is the share of texts that get one.
Out-of-scope texts belong to no class, so any label that they get is wrong. A multi-label model's
threshold applies to each of a text's labels.

The lowest threshold at which a sample reaches a precision is one at which the sample was lucky, so
new texts miss that precision about half the time. Here a threshold must beat the precision by a
margin: the lower end of Wilson's interval must reach it. Trying many thresholds gives luck many
chances, so the interval's width is not the usual one. It is found by simulating the whole search on
a model that is borderline at every threshold, which is the max-T method of multiple testing.
"""

import bisect
import contextlib
import functools
import math
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import PROBABILITY, KimCNNError, UnsupportedTargetError, require
from kimcnn_tf.scoring.metrics import (
    NO_LABELS,
    Counts,
    Decisions,
    LabelPairs,
    binomial_tail,
    share_interval,
    wilson_interval,
)

# How often a borderline model may pass. The promise is 1 run in 10, and the difference is room for
# the simulation's own error.
RISK = 0.08
# Enough to estimate that share to within a point, in a few hundredths of a second.
NUM_SIMULATIONS = 4000
# One threshold for each point of coverage. More would widen the margin, and gain little.
MAX_CANDIDATES = 100
# A class is named if its precision is surely below the one asked for, and by this much.
FAR_BELOW = 0.1
# It is also named if a threshold leaves it under this share of the recall that all classes have.
LOST_RECALL = 0.25
MAX_CLASSES_NAMED = 5
CROSS_FITTING_PARTS = 5


@dataclass(frozen=True)
class ClassAtThreshold:
    """What one class with `support` texts gets when the model abstains below a threshold."""

    label: Label
    precision: float | None  # None if the class is never given
    recall: float
    given: int
    support: int

    def __str__(self) -> str:
        precision = "never given" if self.precision is None else f"precision {self.precision:.1%}"
        return f"{self.label}: {precision}, recall {self.recall:.1%}"


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold, and what it gives on a set of texts.

    Attributes:
        threshold: The model gives no label whose score is below this.
        precision: The share of the labels given that are correct, or None if it always abstains.
        coverage: The share of the in-scope texts that get a label.
        precision_interval: The 95% confidence interval of the precision.
        coverage_interval: The 95% confidence interval of the coverage.
        out_of_scope: The number of out-of-scope texts.
        out_of_scope_answered: How many of those got a label.
        recall: The share of the true labels that are given.
        multi_label: Whether the texts were scored on sets of labels.
        by_class: The figures of each class.
    """

    threshold: float
    precision: float | None
    coverage: float
    precision_interval: tuple[float, float]
    coverage_interval: tuple[float, float]
    out_of_scope: int
    out_of_scope_answered: int
    recall: float
    multi_label: bool
    by_class: list[ClassAtThreshold]

    @property
    def headline(self) -> str:
        """The figures on one line, for the console and the report."""
        parts = [f"threshold {self.threshold:.4f}"]
        if self.precision is not None:
            parts.append(f"precision {_with_interval(self.precision, self.precision_interval)}")
        if self.multi_label:
            parts.append(f"recall {self.recall:.1%}")
        parts.append(f"coverage {_with_interval(self.coverage, self.coverage_interval)}")
        if self.out_of_scope:
            parts.append(
                f"{self.out_of_scope_answered:,} of {self.out_of_scope:,} "
                "out-of-scope texts answered"
            )
        return ", ".join(parts)

    def shortfalls(self, precision: float) -> list[str]:
        """Return a sentence for each of a few classes that the overall figures misrepresent."""
        lines = []
        for each in self.by_class:
            own = each.precision or 0
            _, highest = wilson_interval(own * each.given, each.given)
            _, highest_recall = wilson_interval(each.recall * each.support, each.support)
            if each.given and own < precision - FAR_BELOW and highest < precision:
                lines.append(f"The class {each.label!r} has a precision of only {own:.1%} there.")
            elif each.support and highest_recall < LOST_RECALL * self.recall:
                lines.append(
                    f"The class {each.label!r} has a recall of only {each.recall:.1%} there."
                )
        if lines and not self.multi_label:
            return [*lines[:MAX_CLASSES_NAMED], "To set a threshold for one class, use --positive."]
        return lines[:MAX_CLASSES_NAMED]


@dataclass(frozen=True, kw_only=True)
class PositivePoint:
    """A positive class's threshold, and what it gives. The fields are keys of `evaluate --json`.

    Attributes:
        precision: The share of the texts that get the class that truly have it, if any gets it.
        recall: The share of the class's texts that get it.
        catches: In 1,000 texts, how many rightly get the class.
        false_alarms: How many wrongly get it.
        misses: How many have it, and do not get it.
    """

    label: Label
    threshold: float
    precision: float | None
    recall: float
    precision_interval: tuple[float, float]
    recall_interval: tuple[float, float]
    catches: float
    false_alarms: float
    misses: float

    @property
    def lines(self) -> list[str]:
        """The figures, for the console and the report."""
        precision = "unknown"
        if self.precision is not None:
            precision = _with_interval(self.precision, self.precision_interval)
        return [
            f"Positive class {self.label!r} from threshold {self.threshold:.4f}: precision "
            f"{precision}, recall {_with_interval(self.recall, self.recall_interval)}",
            f"In 1,000 texts that is {self.catches:.1f} catches, {self.false_alarms:.1f} false "
            f"alarms and {self.misses:.1f} misses.",
        ]


class PrecisionRecallCurve:
    """One class's precision and recall at every threshold.

    Attributes:
        scores: Every text's probability of the class, from highest to lowest.
        cumulative_correct: Item k is how many of the first k texts truly have it.
    """

    def __init__(self, decisions: Decisions, label: Label) -> None:
        self._decisions = decisions
        self._label = label
        scores, is_true = decisions.of_class(decisions.classes.index(label))
        self._rows = np.argsort(-scores, kind="stable")
        self._is_true = is_true[self._rows]
        self.scores = scores[self._rows]
        self.cumulative_correct = np.append(0, np.cumsum(self._is_true))
        self.num_positives = int(is_true.sum())

    def measure(self, threshold: float) -> PositivePoint:
        """Return the figures of the labels that the decisions have, which follow this threshold."""
        number = self._decisions.classes.index(self._label)
        is_given = self._decisions.given.classes[self._rows] == number
        num_given = int(is_given.sum())
        num_caught = int(self._is_true[is_given].sum())
        per_thousand = 1000 / len(self.scores)
        interval = self._decisions.interval
        return PositivePoint(
            label=self._label,
            threshold=threshold,
            precision=num_caught / num_given if num_given else None,
            recall=num_caught / max(self.num_positives, 1),
            precision_interval=interval(self._is_true[is_given], self._rows[is_given]),
            recall_interval=interval(is_given[self._is_true], self._rows[self._is_true]),
            catches=num_caught * per_thousand,
            false_alarms=(num_given - num_caught) * per_thousand,
            misses=(self.num_positives - num_caught) * per_thousand,
        )

    def choose_threshold(self, precision: float | None, recall: float | None) -> float:
        """Return a threshold that should give new texts a precision or a recall, or the best F1.

        At most 1 sample in 10 gives a threshold that truly misses its precision or its recall.

        Raises:
            UnsupportedTargetError: If these texts support no such threshold.
        """
        rows = self._decisions.independent() if precision or recall else self._decisions.distinct()
        curve = PrecisionRecallCurve(rows, self._label)
        if not curve.num_positives:
            raise UnsupportedTargetError(
                f"A threshold for {self._label!r} is chosen on held-out texts of that class; got "
                "none. Label more of them."
            )
        cuts = _cuts(curve.scores)
        num_correct = curve.cumulative_correct[cuts]
        if recall:
            num_accepted = cuts[np.searchsorted(num_correct, curve._catches_needed(recall))]
        elif precision:
            num_accepted = curve._most_supported(cuts, precision)
        else:
            counts = Counts(true=np.array(curve.num_positives), given=cuts, right=num_correct)
            num_accepted = cuts[counts.f1.argmax()]
        return curve._threshold_flagging(num_accepted)

    def lowered_for_recall(self, threshold: float, recall: float) -> float:
        """Return the threshold, or a lower one if these texts clearly miss the recall under it."""
        num_caught = int(self._is_true[self.scores >= threshold].sum())
        if binomial_tail(self.num_positives, num_caught + 1, recall) < 1 - RISK:
            return threshold
        try:
            return min(threshold, self.choose_threshold(None, recall))
        except UnsupportedTargetError:  # too few for a margin, so the best is to catch them all
            lowest = self.scores[self._is_true].min()
            return self._threshold_flagging(int(np.count_nonzero(self.scores >= lowest)))

    def cross_fitted_thresholds(
        self, precision: float | None, recall: float | None, fallback: float
    ) -> np.ndarray:
        """Return for each text a threshold that the other texts choose, if they support one.

        Scores under these hold on new texts, whereas a threshold flatters the rows that chose it.
        """
        parts = self._decisions.keys % CROSS_FITTING_PARTS
        thresholds = np.full(len(parts), fallback)
        for part in range(CROSS_FITTING_PARTS):
            others = PrecisionRecallCurve(
                self._decisions.take(np.flatnonzero(parts != part)), self._label
            )
            with contextlib.suppress(UnsupportedTargetError):
                thresholds[parts == part] = others.choose_threshold(precision, recall)
        return thresholds

    def _threshold_flagging(self, num_texts: int) -> float:
        """Return the threshold that this many texts reach. It is never 0, which would mean none."""
        return max(_threshold_accepting(self.scores, num_texts), math.ulp(0))

    def _most_supported(self, cuts: np.ndarray, precision: float) -> int:
        # No more texts than this can have that precision, so no candidate is spent on them.
        most = max(self.num_positives / precision, _min_rows(min(precision, 0.999)))
        cuts = cuts[: np.searchsorted(cuts, most) + 1]
        try:
            return most_supported(cuts, self.cumulative_correct[cuts], precision)
        except UnsupportedTargetError:
            raise UnsupportedTargetError(
                f"These rows, with {self.num_positives:,} texts of {self._label!r}, do not support "
                f"a precision of {precision:.1%} for it. Ask for less, or label more of its texts."
            ) from None

    def _catches_needed(self, recall: float) -> int:
        """Return the fewest catches that a threshold with a lower true recall would hardly make.

        The recall only grows as the threshold falls, so one exact test covers all thresholds.
        """
        count = self.num_positives
        if recall == 1 or count < _min_rows(recall):
            needed = "no number is enough" if recall == 1 else f"{_min_rows(recall):,} are needed"
            raise UnsupportedTargetError(
                f"{count:,} texts of {self._label!r} are too few to support a recall of "
                f"{recall:.1%}: {needed}. Ask for less, or label more of its texts."
            )
        return bisect.bisect_left(
            range(count), True, key=lambda catches: binomial_tail(count, catches, recall) <= RISK
        )


class PrecisionCoverageCurve:
    """The precision and the coverage at every threshold.

    Args:
        decisions: The model's predictions for the in-scope texts.
        outside: The labels that it gives to out-of-scope texts.

    Attributes:
        scores: The score of every label given, in scope or not, from highest to lowest.
        cumulative_correct: Item k is how many of the k most confident labels are correct.
        coverages: Item k is the share of the in-scope texts that have one of those k.
    """

    def __init__(self, decisions: Decisions, outside: LabelPairs = NO_LABELS) -> None:
        self._decisions = decisions
        self._outside = outside
        num_in_scope = len(decisions)
        given = LabelPairs.concatenate([decisions.given, outside])
        order = np.argsort(-given.scores, kind="stable")
        self.scores = given.scores[order].astype(float)
        self._rows = given.rows[order]
        self._classes = given.classes[order]
        self._is_correct = given.is_in(decisions.true)[order]
        self._keys = np.append(decisions.keys, np.arange(outside.num_rows))[self._rows]
        self._groups = None
        if decisions.groups is not None:
            self._groups = np.append(decisions.groups, np.arange(outside.num_rows))[self._rows]
        self.cumulative_correct = np.append(0, np.cumsum(self._is_correct))
        answered, first_labels = np.unique(self._rows, return_index=True)
        covers_a_text = np.bincount(first_labels[answered < num_in_scope], minlength=len(order))
        self.coverages = np.append(0, np.cumsum(covers_a_text)) / num_in_scope

    def at(self, threshold: float) -> OperatingPoint:
        """Return the operating point of a given threshold."""
        require("threshold", threshold, PROBABILITY)
        decisions = self._decisions
        num_in_scope = len(decisions)
        num_accepted = int(np.count_nonzero(self.scores >= threshold))
        num_correct = int(self.cumulative_correct[num_accepted])
        is_answered = np.zeros(num_in_scope + self._outside.num_rows, bool)
        is_answered[self._rows[:num_accepted]] = True
        groups = None if self._groups is None else self._groups[:num_accepted]
        return OperatingPoint(
            threshold=threshold,
            precision=num_correct / num_accepted if num_accepted else None,
            coverage=float(self.coverages[num_accepted]),
            precision_interval=share_interval(
                self._is_correct[:num_accepted], self._keys[:num_accepted], groups
            ),
            coverage_interval=decisions.interval(is_answered[:num_in_scope]),
            out_of_scope=self._outside.num_rows,
            out_of_scope_answered=int(is_answered[num_in_scope:].sum()),
            recall=num_correct / max(len(decisions.true), 1),
            multi_label=decisions.multi_label,
            by_class=self._by_class(num_accepted),
        )

    def for_supported_precision(self, precision: float) -> OperatingPoint:
        """Return the operating point with the most coverage that should hold on new texts.

        At most 1 sample in 10 gives a threshold whose true precision is below `precision`. The
        copies of a text count once toward that.

        Raises:
            KimCNNError: If these texts support no threshold. It says how many would be needed.
        """
        distinct = PrecisionCoverageCurve(self._decisions.independent(), self._outside)
        cuts = _cuts(distinct.scores)
        if not len(cuts):
            raise UnsupportedTargetError(
                "The model gives these texts no label. Train it on more rows."
            )
        num_accepted = most_supported(cuts, distinct.cumulative_correct[cuts], precision)
        return self.at(_threshold_accepting(distinct.scores, num_accepted))

    def _by_class(self, num_accepted: int) -> list[ClassAtThreshold]:
        labels = self._decisions.classes
        classes = self._classes[:num_accepted]
        counts = Counts(
            true=self._decisions.by_class.true,
            given=np.bincount(classes, minlength=len(labels)),
            right=np.bincount(classes[self._is_correct[:num_accepted]], minlength=len(labels)),
        )
        precisions = np.where(counts.given, counts.precision, None)  # type: ignore[call-overload]
        columns = (precisions, counts.recall, counts.given, counts.true)
        rows = zip(labels, *(column.tolist() for column in columns), strict=True)
        return [ClassAtThreshold(*row) for row in rows]


def _cuts(scores: np.ndarray) -> np.ndarray:
    """Return the numbers of falling scores that a threshold can accept, never splitting a tie."""
    return np.flatnonzero(np.diff(scores, append=-1)) + 1


def _threshold_accepting(scores: np.ndarray, num_accepted: int) -> float:
    """Return the threshold that accepts this many of the falling scores."""
    if num_accepted == len(scores):
        return 0.0
    # Go halfway between two scores, so that rounding moves no text across the threshold.
    return float(scores[num_accepted - 1] + scores[num_accepted]) / 2


def _with_interval(share: float, bounds: tuple[float, float]) -> str:
    low, high = bounds
    return f"{share:.1%} ({low:.1%} to {high:.1%})"


def check_target(
    positive: Label | None, precision: object, recall: object, threshold: object = None
) -> None:
    """Refuse several ways to find one threshold, and a recall that is not about a class."""
    if sum(each is not None for each in (precision, recall, threshold)) > 1:
        raise KimCNNError(
            "Give a precision, a recall or a threshold, not both: a target chooses the threshold."
        )
    if recall is not None and positive is None:
        raise KimCNNError("A recall is that of one class. Name it with --positive CLASS.")


def require_enough_rows(num_rows: int, precision: float) -> None:
    """Refuse so few rows that they could not support a precision even if all were right."""
    if precision == 1:
        raise UnsupportedTargetError(
            "No number of rows can support a precision of 100%. Ask for less, such as 0.99."
        )
    if num_rows < _min_rows(precision):
        raise _too_few_rows(num_rows, precision, f"at least {_min_rows(precision):,}")


def most_supported(num_accepted: np.ndarray, num_correct: np.ndarray, precision: float) -> int:
    """Return the most rows that can be accepted with confidence in a precision.

    Args:
        num_accepted: For each possible threshold, how many rows reach it. The numbers rise, and the
            last is that of all the rows.
        num_correct: For each threshold, how many of those rows are predicted correctly.
        precision: The precision that new texts should get.

    Raises:
        UnsupportedTargetError: If the rows support no threshold. It says how many would be needed.
    """
    num_rows = int(num_accepted[-1])
    require_enough_rows(num_rows, precision)
    if num_correct[-1] == num_rows:  # `_min_rows` is the exact test of this case
        return num_rows

    # The candidates depend on the scores alone. A look at the labels would be one more search.
    sizes = np.linspace(_min_rows(precision), num_rows, MAX_CANDIDATES)
    candidates = np.unique(np.searchsorted(num_accepted, sizes))
    num_accepted = num_accepted[candidates]
    z_scores = _z_scores(num_correct[candidates], num_accepted, precision)
    critical_z = _critical_z(tuple(num_accepted.tolist()), precision)
    if z_scores.max() > critical_z:
        return int(num_accepted[z_scores > critical_z].max())
    if z_scores.max() <= 0:
        raise UnsupportedTargetError(
            f"These {num_rows:,} rows do not support a precision of {precision:.1%}. That needs at "
            f"least {_min_rows(precision):,} rows above a threshold, and the model falls short of "
            "it on every such set. Label more rows, ask for a lower precision, or look for wrong "
            "labels with `kimcnn audit`."
        )
    # At the same precision, a z-score grows with the square root of the number of rows.
    num_needed = math.floor(num_rows * (critical_z / z_scores.max()) ** 2) + 1
    raise _too_few_rows(num_rows, precision, f"roughly {_round_up(num_needed):,} or more")


def _min_rows(precision: float) -> int:
    """Return the length of a run of correct predictions that is too long to put down to luck."""
    return math.ceil(math.log(RISK) / math.log(precision))


def _z_scores(num_correct: np.ndarray, num_accepted: np.ndarray, precision: float) -> np.ndarray:
    """Return by how many standard deviations each count exceeds what the precision would give."""
    expected = num_accepted * precision
    return (num_correct - expected) / np.sqrt(expected * (1 - precision))


@functools.lru_cache(maxsize=16)
def _critical_z(num_accepted: tuple[int, ...], precision: float) -> float:
    """Return the z-score that a borderline model's best threshold exceeds with a chance of RISK."""
    rng = np.random.default_rng(0)  # the same rows always give the same threshold
    num_added = np.diff(num_accepted, prepend=0)
    added_correct = rng.binomial(num_added, precision, size=(NUM_SIMULATIONS, len(num_added)))
    z_scores = _z_scores(added_correct.cumsum(axis=1), np.array(num_accepted), precision)
    return float(np.quantile(z_scores.max(axis=1), 1 - RISK, method="higher"))


def _round_up(number: int) -> int:
    """Round up to two significant digits, which is all that an estimate deserves."""
    unit = 10 ** max(len(str(number)) - 2, 0)
    return math.ceil(number / unit) * unit


def _too_few_rows(num_rows: int, precision: float, needed: str) -> UnsupportedTargetError:
    return UnsupportedTargetError(
        f"{num_rows:,} rows are too few to support a precision of {precision:.1%} on new texts: "
        f"{needed} rows are needed. Label more rows, or ask for a lower precision. Copies count "
        "once, and the rows of a group for less."
    )
