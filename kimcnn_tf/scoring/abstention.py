"""Abstention: giving no label whose score is below a threshold.

A higher threshold raises the precision of the labels that are given, and lowers the coverage, which
is the share of texts that get one. Out-of-scope texts belong to no class, so any label that they
get is wrong. A multi-label model's threshold applies to each of a text's labels.

The lowest threshold at which a sample reaches a precision is one at which the sample was lucky, so
new texts miss that precision about half the time. Here a threshold must beat the precision by a
margin: the lower end of Wilson's interval must reach it. Trying many thresholds gives luck many
chances, so the interval's width is not the usual one. It is found by simulating the whole search on
a model that is borderline at every threshold, which is the max-T method of multiple testing.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.errors import PROBABILITY, UnsupportedTargetError, require
from kimcnn_tf.scoring.metrics import NO_LABELS, Decisions, LabelPairs, share_interval

# How often a borderline model may pass. The promise is 1 run in 10, and the difference is room for
# the simulation's own error.
RISK = 0.08
# Enough to estimate that share to within a point, in a few hundredths of a second.
NUM_SIMULATIONS = 4000
# One threshold for each point of coverage. More would widen the margin, and gain little.
MAX_CANDIDATES = 100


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
        self._is_correct = given.is_in(decisions.true)[order]
        self._keys = np.append(decisions.keys, np.arange(outside.num_rows))[self._rows]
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
        return OperatingPoint(
            threshold=threshold,
            precision=num_correct / num_accepted if num_accepted else None,
            coverage=float(self.coverages[num_accepted]),
            precision_interval=share_interval(
                self._is_correct[:num_accepted], self._keys[:num_accepted]
            ),
            coverage_interval=share_interval(is_answered[:num_in_scope], decisions.keys),
            out_of_scope=self._outside.num_rows,
            out_of_scope_answered=int(is_answered[num_in_scope:].sum()),
            recall=num_correct / max(len(decisions.true), 1),
            multi_label=decisions.multi_label,
        )

    def for_supported_precision(self, precision: float) -> OperatingPoint:
        """Return the operating point with the most coverage that should hold on new texts.

        At most 1 sample in 10 gives a threshold whose true precision is below `precision`. The
        copies of a text count once toward that.

        Raises:
            KimCNNError: If these texts support no threshold. It says how many would be needed.
        """
        distinct = PrecisionCoverageCurve(self._decisions.distinct(), self._outside)
        cuts = distinct._cuts()
        if not len(cuts):
            raise UnsupportedTargetError(
                "The model gives these texts no label. Train it on more rows."
            )
        num_accepted = most_supported(cuts, distinct.cumulative_correct[cuts], precision)
        return self.at(distinct._threshold_accepting(num_accepted))

    def _cuts(self) -> np.ndarray:
        """Return the numbers of labels that a threshold can accept, never splitting a tie."""
        return np.flatnonzero(np.diff(self.scores, append=-1)) + 1

    def _threshold_accepting(self, num_accepted: int) -> float:
        """Return the threshold that accepts this many of the most confident labels."""
        if num_accepted == len(self.scores):
            return 0.0
        # Go halfway between two scores, so that rounding moves no text across the threshold.
        lowest_accepted = self.scores[num_accepted - 1]
        highest_rejected = self.scores[num_accepted]
        return float(lowest_accepted + highest_rejected) / 2


def _with_interval(share: float, bounds: tuple[float, float]) -> str:
    low, high = bounds
    return f"{share:.1%} ({low:.1%} to {high:.1%})"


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
        f"{needed} rows are needed. Label more rows, or ask for a lower precision."
    )
