"""Tests of whether one model's score differs from another's, or from chance, on the same texts."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.decisions import Decisions
from kimcnn_tf.scoring.metrics import Counts, LabelPairs

log = logger(__name__)

# The customary level: a difference with a p-value below this is not put down to chance.
SIGNIFICANCE = 0.05
# How often two equally good models should rule a drop out, on the number of rows that we ask for.
POWER = 0.9
ONE_SIDED_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE)

NUM_SHUFFLES = 400
# The model beats chance if at most this share of the shuffles do as well as it does.
MAX_SHARE_AS_GOOD = 0.025
# It has learnt nothing if more than this share do. In between, the rows cannot tell.
MIN_SHARE_AS_GOOD = 0.1
# More rows than this add time, and no more certainty than is needed here.
MAX_SHUFFLED_ROWS = 5000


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
    return shifts / max(int(np.count_nonzero(counts.true)), 1)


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
