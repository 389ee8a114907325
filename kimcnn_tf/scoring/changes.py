"""Paired tests of how a score changes from one model to another, on the same texts."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from kimcnn_tf.scoring.metrics import Decisions, micro_f1

# The customary level: a difference with a p-value below this is not put down to chance.
SIGNIFICANCE = 0.05
# How often two equally good models should rule a drop out, on the number of rows that we ask for.
POWER = 0.9
ONE_SIDED_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE)


@dataclass(frozen=True, kw_only=True)
class Changes:
    """How two models differ on `count` texts.

    Attributes:
        fixed: The number of texts that only the new model gets right.
        broken: The number of texts that only the old model gets right.
    """

    count: int
    fixed: int
    broken: int

    @property
    def drop(self) -> float:
        """The points of accuracy that the new model lost. A gain is negative."""
        return 100 * (self.broken - self.fixed) / max(self.count, 1)

    @property
    def p_value(self) -> float:
        """The result of McNemar's exact, two-sided test."""
        num_changed = self.fixed + self.broken
        return min(2 * binomial_tail(num_changed, max(self.fixed, self.broken), 0.5), 1.0)

    @property
    def is_worse(self) -> bool:
        """Whether the new model is significantly worse."""
        return self.broken > self.fixed and self.p_value < SIGNIFICANCE

    def rules_out(self, points: float) -> bool:
        """Return whether a drop of so many points is ruled out, by Tango's (1998) score test."""
        if points >= 100 or not self.count:
            return bool(self.count)
        margin = points / 100
        # The likeliest share of broken texts, if the drop were exactly the margin.
        quadratic = 2 * self.count
        linear = -self.fixed - self.broken - (2 * self.count - self.fixed + self.broken) * margin
        constant = self.broken * margin * (1 + margin)
        root = math.sqrt(max(linear**2 - 4 * quadratic * constant, 0))
        share_broken = (root - linear) / (2 * quadratic)
        variance = self.count * (2 * share_broken - margin * (1 + margin))
        return self.fixed - self.broken + self.count * margin > ONE_SIDED_Z * math.sqrt(variance)

    def rows_needed(self, points: float) -> int:
        """Return about how many texts two equally good models need to rule out such a drop.

        Changes that cancel out are the noise in which a drop can hide, so two models that often
        disagree need more texts.
        """
        return _rows_needed(2 * min(self.fixed, self.broken) / max(self.count, 1), points)


@dataclass(frozen=True, kw_only=True)
class F1Change:
    """How an F1 score differs on `count` texts. Its methods mean what those of `Changes` do.

    Attributes:
        drop: The points that the new model lost. A gain is negative.
        variance: The jackknife's estimate of the variance of that difference, as a share, times
            the number of texts.
    """

    count: int
    drop: float
    variance: float

    @property
    def p_value(self) -> float:
        """The result of a two-sided z-test."""
        standard_error = math.sqrt(max(self.variance, 1 / self.count) / self.count)
        return 2 * NormalDist().cdf(-abs(self.drop / 100) / standard_error)

    @property
    def is_worse(self) -> bool:
        return self.drop > 0 and self.p_value < SIGNIFICANCE

    def rules_out(self, points: float) -> bool:
        margin = points / 100
        # A few texts on which the models agree have no variance, and yet prove nothing. This floor
        # is the variance that Tango's test gives them.
        variance = max(self.variance, margin * (1 - margin))
        return margin - self.drop / 100 > ONE_SIDED_Z * math.sqrt(variance / self.count)

    def rows_needed(self, points: float) -> int:
        return _rows_needed(self.variance, points)


def micro_f1_change(old: np.ndarray, new: np.ndarray) -> F1Change:
    """Return the change in micro-F1 between two results of `count_overlaps`."""

    def without_each_text(overlaps: np.ndarray) -> np.ndarray:
        num_right, num_labels = (overlaps.sum(axis=0) - overlaps).T
        return 2 * num_right / np.maximum(num_labels, 1)

    return _jackknife(
        micro_f1(old) - micro_f1(new), without_each_text(old) - without_each_text(new)
    )


def macro_f1_change(old: Decisions, new: Decisions, drop: float) -> F1Change:
    """Return the change in macro-F1, which has fallen by the share `drop`."""
    return _jackknife(drop, _macro_f1_shifts(old) - _macro_f1_shifts(new))


def _macro_f1_shifts(decisions: Decisions) -> np.ndarray:
    """Return how far the macro-F1 moves when each text is left out."""
    num_classes = len(decisions.classes)

    def cells(labels: np.ndarray) -> np.ndarray:
        if decisions.multi_label:
            return np.flatnonzero(labels)
        return np.arange(len(labels)) * num_classes + labels

    # A cell, which is a text and a class, occurs twice if the label is both true and given.
    both = np.append(cells(decisions.y_true), cells(decisions.y_pred))
    distinct, num_labels = np.unique(both, return_counts=True)
    rows, classes = np.divmod(distinct, num_classes)
    is_right = num_labels == 2
    class_right = np.bincount(classes, is_right)[classes]
    class_labels = np.bincount(classes, num_labels)[classes]
    without_cell = 2 * (class_right - is_right) / np.maximum(class_labels - num_labels, 1)
    shifts = without_cell - 2 * class_right / class_labels
    return np.bincount(rows, shifts, len(decisions.keys)) / max(len(np.unique(classes)), 1)


def _jackknife(drop: float, without_each_text: np.ndarray) -> F1Change:
    count = len(without_each_text)
    variance = count * (count - 1) * float(without_each_text.var())
    return F1Change(count=count, drop=100 * drop, variance=variance)


def _rows_needed(variance: float, points: float) -> int:
    margin = points / 100
    z = ONE_SIDED_Z + NormalDist().inv_cdf(POWER)
    return math.ceil(max(variance, margin) * (z / margin) ** 2)


def binomial_tail(count: int, at_least: int, chance: float) -> float:
    """Return the chance of so many successes or more. The light install has no SciPy for this."""
    terms = []
    for k in range(at_least, count + 1):
        log_ways = math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)
        terms.append(math.exp(log_ways + k * math.log(chance) + (count - k) * math.log1p(-chance)))
    return math.fsum(terms)
