"""The rules that a new model must meet before it replaces an old one, and their paired tests.

The new model has to earn its pass: the rows must rule out a large drop in its score, so that too
few rows fail. The other rules catch what an average hides, such as a collapsed class.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from kimcnn_tf.config import METRICS
from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.data.labels import Label, RowLabels, label_key, labels_of, listed
from kimcnn_tf.errors import POINTS, PROBABILITY, one_of, require
from kimcnn_tf.scoring.metrics import Counts, Decisions, binomial_tail
from kimcnn_tf.scoring.operating_points import PositivePoint

# The drop, in points, that the rows must rule out. A larger `max_drop` replaces it.
MARGIN = 5
# A class's recall, or the coverage, has collapsed if it falls below this share of what it was.
COLLAPSE = 0.5
# Retraining alone breaks some texts, and more in a hard class. A class is judged against at least
# this share.
MIN_CHANCE_OF_BREAKING = 0.15
# No score covers the rows of retired classes, so the user must confirm a larger share of them.
MAX_RETIRED_SHARE = 0.1

# The customary level: a difference with a p-value below this is not put down to chance.
SIGNIFICANCE = 0.05
# How often two equally good models should rule a drop out, on the number of rows that we ask for.
POWER = 0.9
ONE_SIDED_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE)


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
            It is None if multi-label.
        exact_match: In its place, the share of texts that get exactly their set of labels.
        micro_f1: The F1 of all the labels together, also without abstaining.
        macro_f1: The mean F1 of the classes, likewise.
        threshold: The stored score below which the model abstains, if it ever does.
        precision: The share of the labels given that are correct, or None if it gives none.
        coverage: The share of the texts that get a label.
        positive: What the model's positive class gets, if it has one.
    """

    accuracy: float | None
    exact_match: float | None
    micro_f1: float
    macro_f1: float
    threshold: float | None
    precision: float | None
    coverage: float
    positive: PositivePoint | None = None


@dataclass(frozen=True)
class Gate:
    """The limits that a user may set. Each method returns a sentence for each rule that is broken.

    Attributes:
        max_drop: The most points that the new model may lose on the rows. If None, it may lose
            any amount that is not significant.
        min_coverage: The least share of the texts that it must label. If None, that is half of the
            old model's share.
        metric: One of `METRICS`. If None, it is the F1 of either model's positive class, or else
            the accuracy, or micro-F1 if multi-label.
        label_map: The changes of classes that the user means the new model to make, if any.
    """

    max_drop: float | None = None
    min_coverage: float | None = None
    metric: str | None = None
    label_map: LabelMap | None = None

    def __post_init__(self) -> None:
        if self.max_drop is not None:
            require("max_drop", self.max_drop, POINTS)
        if self.min_coverage is not None:
            require("min_coverage", self.min_coverage, PROBABILITY)
        if self.metric is not None:
            require("metric", self.metric, one_of(METRICS))

    @property
    def margin(self) -> float:
        """The drop, in points, that the rows must rule out."""
        return max(self.max_drop or 0, MARGIN)

    def judge_score(self, changes: Changes | F1Change, name: str) -> list[str]:
        """Judge the drop on these rows, and the drop that they leave possible."""
        failures = []
        fell = f"{name} fell by {changes.drop:.2f} points"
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
            and binomial_tail(each.old, each.old - each.new, min(chance, COLLAPSE))
            < SIGNIFICANCE / len(hits)
        ]
        return [f"Recall has collapsed in {listed(collapsed)}."] if collapsed else []

    def judge_map(
        self, own_map: LabelMap, old_classes: Sequence[Label], rows: Sequence[RowLabels]
    ) -> list[str]:
        """Judge what the new model's map does to the old one's classes, given the rows' labels."""
        if self.label_map is not None:
            differing = own_map.differences(self.label_map, old_classes)
            if not differing:
                return []
            return [f"The new model's map differs from the given one in {listed(differing)}."]
        retired = own_map.retired(old_classes)
        keys = set(map(label_key, retired))
        num_rows = sum(not keys.isdisjoint(map(label_key, labels_of(row))) for row in rows)
        if num_rows <= MAX_RETIRED_SHARE * len(rows):
            return []
        return [
            f"The new model retires {listed(retired)}, which {num_rows / len(rows):.0%} of the "
            "rows have. If that is meant, give `compare` the same --map-labels."
        ]

    def judge_abstention(
        self, old: OverallScores, new: OverallScores, count: int, rejects_out_of_scope: bool = False
    ) -> list[str]:
        """Judge the coverage and the precision on `count` texts, under the stored thresholds.

        Args:
            rejects_out_of_scope: Whether the old threshold is there for texts of no class.
        """
        if new.precision is None:
            reason = f"its threshold, {new.threshold:g}" if new.threshold else "a class's threshold"
            return [f"The new model answers nothing: no text reaches {reason}."]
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
        if rejects_out_of_scope and old.threshold and new.threshold is None:
            return [
                *failures,
                "The new model has no threshold, so it answers the texts of no class that the old "
                "one refuses. Give it one with `train --out-of-scope` or `export --threshold`.",
            ]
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
        elif 100 * fall > self.margin and fall > ONE_SIDED_Z * math.sqrt(variance):
            failures.append(f"Under the stored thresholds, {fell}.")
        return failures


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


def class_f1_change(old: Decisions, new: Decisions, label: Label) -> Changes | F1Change:
    """Return the change in one class's F1, on the texts that have it or that are given it."""

    def of_class(decisions: Decisions) -> Decisions:
        is_own = np.array([label_key(each) == label_key(label) for each in decisions.classes])
        true, given = (
            each.select(is_own[each.classes]) for each in (decisions.true, decisions.given)
        )
        return replace(decisions, true=true, given=given)

    old, new = of_class(old), of_class(new)
    rows = np.unique(np.concatenate([old.true.rows, old.given.rows, new.given.rows]))
    if not len(old.true):
        return Changes(count=0, fixed=0, broken=0)
    return micro_f1_change(old.take(rows), new.take(rows))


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
