"""Whether a new model is worse than an old one, on the same labelled texts."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.analysis.metrics import decide, score, warn_if_trained_on
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label, label_key, unseen_labels
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.runtime.predictor import Predictor

SIGNIFICANCE = 0.05
EXAMPLES = 20


@dataclass(frozen=True)
class Overall:
    accuracy: float
    macro_f1: float


@dataclass(frozen=True)
class Change:
    text: str
    label: Label | list[Label]
    old: Label | list[Label]
    new: Label | list[Label]


@dataclass(frozen=True)
class Decline:
    label: Label
    old_f1: float
    new_f1: float
    support: int


@dataclass(frozen=True)
class Comparison:
    count: int
    old: Overall
    new: Overall
    fixed: int
    broken: int
    p_value: float
    worse: bool  # significantly
    worse_classes: list[Decline]  # the greatest fall first
    new_classes: list[Label]
    lost_classes: list[Label]
    fixed_examples: list[Change]  # the new model's surest first
    broken_examples: list[Change]


def compare(old: Predictor, new: Predictor, examples: Examples) -> Comparison:
    if old.model.settings.multi_label != new.model.settings.multi_label:
        raise KimCNNError(
            "Both models must be multi-label, or neither; only one is. Evaluate each on its own."
        )
    warn_if_trained_on(old.model, examples, "The old model")
    warn_if_trained_on(new.model, examples, "The new model")
    before, after = decide(old, examples), decide(new, examples)
    fixed, broken = after.exact_match & ~before.exact_match, before.exact_match & ~after.exact_match

    def changes(changed: np.ndarray) -> list[Change]:
        rows = np.flatnonzero(changed)
        rows = rows[np.argsort(-after.top_score[rows], kind="stable")[:EXAMPLES]]
        return [
            Change(
                text,
                after.labels_of(after.y_true[i]),
                *(d.labels_of(d.y_pred[i]) for d in (before, after)),
            )
            for i, text in zip(rows, examples.take(rows).strings, strict=True)
        ]

    scores = score(before), score(after)
    old_f1 = {label_key(row.label): row.f1 for row in scores[0].per_class}
    declines = [
        Decline(row.label, f1, row.f1, row.support)
        for row in scores[1].per_class
        if (f1 := old_f1.get(label_key(row.label), 0)) > row.f1
    ]
    wins, losses = int(fixed.sum()), int(broken.sum())
    p_value = mcnemar(wins, losses)
    return Comparison(
        count=len(examples),
        old=Overall(scores[0].accuracy, scores[0].macro_f1),
        new=Overall(scores[1].accuracy, scores[1].macro_f1),
        fixed=wins,
        broken=losses,
        p_value=p_value,
        worse=losses > wins and p_value < SIGNIFICANCE,
        worse_classes=sorted(declines, key=lambda row: row.new_f1 - row.old_f1),
        new_classes=unseen_labels(new.model.classes, old.model.classes),
        lost_classes=unseen_labels(old.model.classes, new.model.classes),
        fixed_examples=changes(fixed),
        broken_examples=changes(broken),
    )


def mcnemar(fixed: int, broken: int) -> float:
    """Exact and two-sided: the chance that a fair coin splits the changes as unevenly."""
    count = fixed + broken
    all_ways = math.lgamma(count + 1) - count * math.log(2)
    ways = (math.lgamma(k + 1) + math.lgamma(count - k + 1) for k in range(min(fixed, broken) + 1))
    return min(2 * math.fsum(math.exp(all_ways - each) for each in ways), 1.0)
