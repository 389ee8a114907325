"""The rules that a new model must meet before it replaces an old one.

The new model has to earn its pass: the rows must rule out a large drop in accuracy, so that too few
rows fail. The other rules catch what an average hides, such as one class that has collapsed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from kimcnn_tf.data.labels import Label
from kimcnn_tf.rules import POINTS, PROBABILITY, require

# The customary level: a difference with a p-value below this is not put down to chance.
SIGNIFICANCE = 0.05
# The drop in accuracy, in points, that the rows must rule out. A larger `max_drop` replaces it.
MARGIN = 5
# How often two equally good models should pass on the number of rows that we ask for.
POWER = 0.9
# A class's recall, or the coverage, has collapsed if it falls below this share of what it was.
COLLAPSE = 0.5
# Retraining alone breaks some texts, and more in a hard class. A class is judged against at least
# this share.
MIN_CHANCE_OF_BREAKING = 0.15
CLASSES_SHOWN = 5  # in a message, which must stay short
_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE)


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
        return min(2 * _binomial_tail(num_changed, max(self.fixed, self.broken), 0.5), 1.0)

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
        return self.fixed - self.broken + self.count * margin > _Z * math.sqrt(variance)

    def rows_needed(self, points: float) -> int:
        """Return about how many texts two equally good models need to rule out such a drop.

        Changes that cancel out are the noise in which a drop can hide, so two models that often
        disagree need more texts.
        """
        margin = points / 100
        share_changed = max(2 * min(self.fixed, self.broken) / max(self.count, 1), margin)
        z = _Z + NormalDist().inv_cdf(POWER)
        return math.ceil(share_changed * (z / margin) ** 2)


@dataclass(frozen=True, kw_only=True)
class ClassHits:
    """How many of a class's `support` texts each model finds."""

    label: Label
    support: int
    old: int
    new: int


@dataclass(frozen=True)
class OverallScores:
    """One model's scores over all classes.

    Attributes:
        accuracy: The share of texts that are right, whether or not the model abstains on them.
        macro_f1: The mean F1 of the classes, also without abstaining.
        threshold: The stored score below which the model abstains, if it has one.
        precision: The share of the labels given that are correct, or None if it gives none.
        coverage: The share of the texts that get a label.
    """

    accuracy: float
    macro_f1: float
    threshold: float | None
    precision: float | None
    coverage: float


@dataclass(frozen=True)
class Gate:
    """The limits that a user may set. Each method returns a sentence for each rule that is broken.

    Attributes:
        max_drop: The most points of accuracy that the new model may lose on the rows. If None, it
            may lose any amount that is not significant.
        min_coverage: The least share of the texts that it must label. If None, that is half of the
            old model's share.
    """

    max_drop: float | None = None
    min_coverage: float | None = None

    def __post_init__(self) -> None:
        if self.max_drop is not None:
            require("max_drop", self.max_drop, POINTS)
        if self.min_coverage is not None:
            require("min_coverage", self.min_coverage, PROBABILITY)

    @property
    def margin(self) -> float:
        """The drop, in points, that the rows must rule out."""
        return max(self.max_drop or 0, MARGIN)

    def judge_accuracy(self, changes: Changes) -> list[str]:
        """Judge the drop on these rows, and the drop that they leave possible."""
        failures = []
        fell = f"Accuracy fell by {changes.drop:.2f} points"
        if self.max_drop is None and changes.is_worse:
            failures.append(f"{fell}, which is significant.")
        if self.max_drop is not None and changes.drop > self.max_drop:
            failures.append(f"{fell}, and the limit is {self.max_drop:g}.")
        if changes.rules_out(self.margin):
            return failures

        drop = f"a drop of {self.margin:g} points"
        num_needed = changes.rows_needed(self.margin)
        if changes.count < num_needed:
            failures.append(
                f"{changes.count:,} new texts are too few to rule out {drop}. For two equally good "
                f"models that differ as these do, about {num_needed:,} are needed."
            )
        elif not failures:
            failures.append(f"{fell}, and these texts do not rule out {drop}.")
        return failures

    def judge_classes(self, hits: Sequence[ClassHits], changes: Changes) -> list[str]:
        """Judge each class's recall, allowing for chance in so many classes."""
        # Chance fixes as many texts as it breaks, whereas a fault only breaks them.
        chance = max(changes.fixed / max(sum(each.old for each in hits), 1), MIN_CHANCE_OF_BREAKING)
        collapsed = [
            f"{each.label} ({each.old / each.support:.0%} to {each.new / each.support:.0%})"
            for each in hits
            if each.new < COLLAPSE * each.old
            and _binomial_tail(each.old, each.old - each.new, min(chance, COLLAPSE))
            < SIGNIFICANCE / len(hits)
        ]
        return [f"Recall has collapsed in {listed(collapsed)}."] if collapsed else []

    def judge_abstention(self, old: OverallScores, new: OverallScores, count: int) -> list[str]:
        """Judge the coverage and the precision on `count` texts, under the stored thresholds."""
        if new.precision is None:
            return [
                f"The new model answers nothing: no text reaches its threshold, {new.threshold:g}."
            ]
        failures = []
        if self.min_coverage is None and new.coverage < COLLAPSE * old.coverage:
            failures.append(
                f"Coverage fell from {old.coverage:.2%} to {new.coverage:.2%}. To allow that, set "
                "--min-coverage."
            )
        if self.min_coverage is not None and new.coverage < self.min_coverage:
            failures.append(
                f"Coverage is {new.coverage:.2%}, and the minimum is {self.min_coverage:.2%}."
            )
        if old.precision is None or (old.threshold is None and new.threshold is None):
            return failures

        fall = old.precision - new.precision
        fell = f"precision falls from {old.precision:.2%} to {new.precision:.2%}"
        variance = old.precision * (1 - old.precision) / (old.coverage * count)
        variance += new.precision * (1 - new.precision) / (new.coverage * count)
        if new.threshold is None and fall > 0:
            failures.append(
                f"The new model has no threshold, so {fell}. Give it one with `train --precision` "
                "or `export --threshold`."
            )
        elif 100 * fall > self.margin and fall > _Z * math.sqrt(variance):
            failures.append(f"Under the stored thresholds, {fell}.")
        return failures


def listed(classes: Sequence[object]) -> str:
    """Return the first few of some classes, and the number of the others."""
    shown = ", ".join(map(str, classes[:CLASSES_SHOWN]))
    if len(classes) > CLASSES_SHOWN:
        return f"{shown} and {len(classes) - CLASSES_SHOWN:,} more"
    return shown


def _binomial_tail(count: int, at_least: int, chance: float) -> float:
    """Return the chance of so many successes or more. The light install has no SciPy for this."""
    terms = []
    for k in range(at_least, count + 1):
        log_ways = math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)
        terms.append(math.exp(log_ways + k * math.log(chance) + (count - k) * math.log1p(-chance)))
    return math.fsum(terms)
