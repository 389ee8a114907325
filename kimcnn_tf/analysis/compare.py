"""Comparing a new model with an old one, on the same labelled texts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from kimcnn_tf.analysis.abstention import PrecisionCoverageCurve
from kimcnn_tf.analysis.metrics import Decisions, Scores, decide, score, warn_if_trained_on
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label, label_key, unseen_labels
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.rules import POINTS, PROBABILITY, require
from kimcnn_tf.runtime.predictor import Predictor

log = logger(__name__)

# The customary level: a difference with a p-value below this is not put down to chance.
SIGNIFICANCE = 0.05
# A fall in accuracy, in points, that any gate should be able to detect.
NOTABLE_DROP = 5
# The customary power: a test detects a drop if it finds it this often.
POWER = 0.8
# Enough fixed and broken texts to see a pattern, and few enough to read.
MAX_EXAMPLES = 20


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
    """What a new model must meet. One that labels no text fails every gate.

    Attributes:
        max_drop: The most points of accuracy that it may lose. If None, it may lose any amount that
            is not significant.
        min_coverage: The least share of the texts that it must label.
    """

    max_drop: float | None = None
    min_coverage: float | None = None

    def __post_init__(self) -> None:
        if self.max_drop is not None:
            require("max_drop", self.max_drop, POINTS)
        if self.min_coverage is not None:
            require("min_coverage", self.min_coverage, PROBABILITY)

    def failures(self, new: OverallScores, drop: float, worse: bool) -> list[str]:
        """Return a sentence for each rule that the new model breaks.

        Args:
            new: Its scores.
            drop: The points of accuracy that it lost.
            worse: Whether that loss is significant.
        """
        failures = []
        if self.max_drop is None:
            if worse:
                failures.append(f"Accuracy fell by {drop:.2f} points, which is significant.")
        elif drop > self.max_drop:
            failures.append(
                f"Accuracy fell by {drop:.2f} points, and the limit is {self.max_drop:g}."
            )
        if new.coverage == 0:
            failures.append(
                f"The new model answers nothing: no text reaches its threshold, {new.threshold:g}."
            )
        elif self.min_coverage is not None and new.coverage < self.min_coverage:
            failures.append(
                f"Coverage is {new.coverage:.2%}, and the minimum is {self.min_coverage:.2%}."
            )
        return failures


@dataclass(frozen=True)
class ChangedPrediction:
    """A text that only one of the two models gets right.

    Attributes:
        text: The text.
        label: Its true label, or labels.
        old: The old model's prediction.
        new: The new model's prediction.
    """

    text: str
    label: Label | list[Label]
    old: Label | list[Label]
    new: Label | list[Label]


@dataclass(frozen=True)
class ClassRegression:
    """A class whose F1 fell. `support` is the number of texts that truly have it."""

    label: Label
    old_f1: float
    new_f1: float
    support: int


@dataclass(frozen=True)
class Comparison:
    """How a new model differs from an old one. The fields are the keys of `compare --json`.

    Attributes:
        count: The number of texts.
        old: The old model's scores.
        new: The new model's scores.
        fixed: The number of texts that only the new model gets right.
        broken: The number of texts that only the old model gets right.
        p_value: The result of McNemar's test on those two numbers.
        worse: Whether the new model is significantly worse.
        drop: The points of accuracy that the new model lost. A gain is negative.
        passed: Whether the new model passes the gate.
        failures: Why it does not, in a sentence for each rule that it breaks.
        rows_needed: About how many texts it takes to detect a drop of 5 points.
        too_few_rows: Whether there are fewer than that.
        worse_classes: The classes whose F1 fell, the greatest fall first.
        new_classes: The classes that only the new model has.
        lost_classes: The classes that only the old model has.
        fixed_examples: The fixed texts on which the new model is most confident.
        broken_examples: The broken texts on which the new model is most confident.
    """

    count: int
    old: OverallScores
    new: OverallScores
    fixed: int
    broken: int
    p_value: float
    worse: bool
    drop: float
    passed: bool
    failures: list[str]
    rows_needed: int
    too_few_rows: bool
    worse_classes: list[ClassRegression]
    new_classes: list[Label]
    lost_classes: list[Label]
    fixed_examples: list[ChangedPrediction]
    broken_examples: list[ChangedPrediction]


def compare(old: Predictor, new: Predictor, examples: Examples, gate: Gate) -> Comparison:
    """Score two models on the same texts, and decide whether the new one passes the gate."""
    if old.model.settings.multi_label != new.model.settings.multi_label:
        raise KimCNNError(
            "A multi-label model cannot be compared with a single-label one. "
            "Evaluate each on its own."
        )
    warn_if_trained_on(old.model, examples, "The old model")
    warn_if_trained_on(new.model, examples, "The new model")
    old_decisions = decide(old, examples)
    new_decisions = decide(new, examples)
    old_scores = score(old_decisions)
    new_scores = score(new_decisions)

    is_fixed = new_decisions.exact_match & ~old_decisions.exact_match
    is_broken = old_decisions.exact_match & ~new_decisions.exact_match
    num_fixed = int(is_fixed.sum())
    num_broken = int(is_broken.sum())
    p_value = mcnemar(num_fixed, num_broken)
    worse = num_broken > num_fixed and p_value < SIGNIFICANCE
    drop = 100 * (num_broken - num_fixed) / len(examples)
    new_overall = _overall_scores(new, new_decisions, new_scores)
    failures = gate.failures(new_overall, drop, worse)
    num_needed = rows_needed(num_fixed, num_broken, len(examples))
    too_few_rows = len(examples) < num_needed
    if too_few_rows:
        log.warning(
            f"{len(examples):,} rows are too few to detect a drop of {NOTABLE_DROP} points in "
            f"accuracy. For these two models that takes about {num_needed:,}."
        )
    return Comparison(
        count=len(examples),
        old=_overall_scores(old, old_decisions, old_scores),
        new=new_overall,
        fixed=num_fixed,
        broken=num_broken,
        p_value=p_value,
        worse=worse,
        drop=drop,
        passed=not failures,
        failures=failures,
        rows_needed=num_needed,
        too_few_rows=too_few_rows,
        worse_classes=_class_regressions(old_scores, new_scores),
        new_classes=unseen_labels(new.model.classes, old.model.classes),
        lost_classes=unseen_labels(old.model.classes, new.model.classes),
        fixed_examples=_changed_predictions(examples, is_fixed, old_decisions, new_decisions),
        broken_examples=_changed_predictions(examples, is_broken, old_decisions, new_decisions),
    )


def mcnemar(fixed: int, broken: int) -> float:
    """Return the p-value of McNemar's exact, two-sided test.

    It is the chance that a fair coin splits the changed predictions at least as unevenly. The
    binomial terms are computed here, in logarithms, because the light install has no SciPy.
    """
    num_changed = fixed + broken
    log_scale = math.lgamma(num_changed + 1) - num_changed * math.log(2)
    tail = []
    for k in range(min(fixed, broken) + 1):
        log_factorials = math.lgamma(k + 1) + math.lgamma(num_changed - k + 1)
        tail.append(math.exp(log_scale - log_factorials))
    return min(2 * math.fsum(tail), 1.0)


def rows_needed(fixed: int, broken: int, count: int) -> int:
    """Return about how many texts McNemar's test needs to detect a drop of NOTABLE_DROP points.

    Changes that cancel out are the noise in which a drop can hide, so two models that often
    disagree need more texts. This is the normal approximation of the test's power.
    """
    drop = NOTABLE_DROP / 100
    share_changed = 2 * min(fixed, broken) / count + drop
    z = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2) + NormalDist().inv_cdf(POWER)
    return math.ceil(share_changed * (z / drop) ** 2)


def _overall_scores(predictor: Predictor, decisions: Decisions, scores: Scores) -> OverallScores:
    """Return a model's scores, with its precision and coverage under its own threshold."""
    threshold = predictor.model.abstain_threshold
    point = PrecisionCoverageCurve(decisions, outside=np.zeros(0)).at(threshold or 0.0)
    return OverallScores(
        accuracy=scores.accuracy,
        macro_f1=scores.macro_f1,
        threshold=threshold,
        precision=point.precision,
        coverage=point.coverage,
    )


def _class_regressions(old: Scores, new: Scores) -> list[ClassRegression]:
    """Return the classes whose F1 fell, the greatest fall first."""
    old_f1_by_label = {label_key(row.label): row.f1 for row in old.per_class}
    regressions = []
    for row in new.per_class:
        old_f1 = old_f1_by_label.get(label_key(row.label), 0)
        if row.f1 < old_f1:
            regressions.append(
                ClassRegression(label=row.label, old_f1=old_f1, new_f1=row.f1, support=row.support)
            )
    return sorted(regressions, key=lambda regression: regression.new_f1 - regression.old_f1)


def _changed_predictions(
    examples: Examples, mask: np.ndarray, old: Decisions, new: Decisions
) -> list[ChangedPrediction]:
    """Return the texts in `mask` on which the new model is most confident."""
    rows = new.most_confident(mask, MAX_EXAMPLES)
    return [
        ChangedPrediction(
            text=text,
            label=new.labels_of(new.y_true[row]),
            old=old.labels_of(old.y_pred[row]),
            new=new.labels_of(new.y_pred[row]),
        )
        for row, text in zip(rows, examples.take(rows).strings, strict=True)
    ]
