"""Paired tests of how a score changes from one model to another, on the same texts."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from kimcnn_tf.scoring.decisions import Decisions
from kimcnn_tf.scoring.metrics import Counts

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


def micro_f1_change(old: Decisions, new: Decisions) -> F1Change:
    """Return the change in micro-F1."""
    before, after = old.by_text, new.by_text
    without_each_text = (before.total - before).f1 - (after.total - after).f1
    return _jackknife(before.micro_f1 - after.micro_f1, without_each_text)


def macro_f1_change(old: Decisions, new: Decisions) -> F1Change:
    """Return the change in macro-F1 over the rows' classes, which are the same for any model."""
    before, after = (each.by_class[each.by_class.true > 0] for each in (old, new))
    shifts = _macro_f1_shifts(old) - _macro_f1_shifts(new)
    return _jackknife(before.macro_f1 - after.macro_f1, shifts)


def _macro_f1_shifts(decisions: Decisions) -> np.ndarray:
    """Return how far the macro-F1 moves when each text is left out."""
    true, given, counts = decisions.true, decisions.given, decisions.by_class
    is_found = true.is_in(given).astype(int)
    wrong = given.select(~given.is_in(true))
    ones = np.ones(len(wrong), int)
    shifts = np.zeros(len(decisions))
    for pairs, own_counts in [
        (true, Counts(true=np.ones_like(is_found), given=is_found, right=is_found)),
        (wrong, Counts(true=0 * ones, given=ones, right=0 * ones)),
    ]:
        of_class = counts[pairs.classes]
        shifts += np.bincount(pairs.rows, (of_class - own_counts).f1 - of_class.f1, len(shifts))
    return shifts / max(np.count_nonzero(counts.true), 1)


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
