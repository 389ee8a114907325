"""The rules that a new model must meet before it replaces an old one.

The new model has to earn its pass: the rows must rule out a large drop in its score, so that too
few rows fail. The other rules catch what an average hides, such as a collapsed class.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kimcnn_tf.config import METRICS
from kimcnn_tf.data.label_map import LabelMap
from kimcnn_tf.data.labels import Label, RowLabels, label_key, labels_of, listed
from kimcnn_tf.rules import POINTS, PROBABILITY, one_of, require
from kimcnn_tf.scoring.significance import (
    ONE_SIDED_Z,
    SIGNIFICANCE,
    Changes,
    F1Change,
    binomial_tail,
)

# The drop, in points, that the rows must rule out. A larger `max_drop` replaces it.
MARGIN = 5
# A class's recall, or the coverage, has collapsed if it falls below this share of what it was.
COLLAPSE = 0.5
# Retraining alone breaks some texts, and more in a hard class. A class is judged against at least
# this share.
MIN_CHANCE_OF_BREAKING = 0.15
# No score covers the rows of retired classes, so the user must confirm a larger share of them.
MAX_RETIRED_SHARE = 0.1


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
    """

    accuracy: float | None
    exact_match: float | None
    micro_f1: float
    macro_f1: float
    threshold: float | None
    precision: float | None
    coverage: float


@dataclass(frozen=True)
class Gate:
    """The limits that a user may set. Each method returns a sentence for each rule that is broken.

    Attributes:
        max_drop: The most points that the new model may lose on the rows. If None, it may lose
            any amount that is not significant.
        min_coverage: The least share of the texts that it must label. If None, that is half of the
            old model's share.
        metric: One of `METRICS`. If None, it is the accuracy, or micro-F1 if multi-label.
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
