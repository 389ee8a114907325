"""Comparing a new model with an old one, on the same labelled texts."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.analysis.metrics import Decisions, Scores, decide, score, warn_if_trained_on
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label, label_key, unseen_labels
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.runtime.predictor import Predictor

# The customary level: a difference with a p-value below this is not put down to chance.
SIGNIFICANCE = 0.05
# Enough fixed and broken texts to see a pattern, and few enough to read.
MAX_EXAMPLES = 20


@dataclass(frozen=True)
class OverallScores:
    """One model's scores over all classes."""

    accuracy: float
    macro_f1: float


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
    worse_classes: list[ClassRegression]
    new_classes: list[Label]
    lost_classes: list[Label]
    fixed_examples: list[ChangedPrediction]
    broken_examples: list[ChangedPrediction]


def compare(old: Predictor, new: Predictor, examples: Examples) -> Comparison:
    """Score two models on the same texts, and test whether the new one is worse."""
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
    return Comparison(
        count=len(examples),
        old=OverallScores(accuracy=old_scores.accuracy, macro_f1=old_scores.macro_f1),
        new=OverallScores(accuracy=new_scores.accuracy, macro_f1=new_scores.macro_f1),
        fixed=num_fixed,
        broken=num_broken,
        p_value=p_value,
        worse=num_broken > num_fixed and p_value < SIGNIFICANCE,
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
