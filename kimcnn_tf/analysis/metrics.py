"""Scoring a model on labelled texts.

In NumPy, since the light install has no scikit-learn. The tests compare every figure with its.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label, check_scorable, encode_labels
from kimcnn_tf.runtime.predictor import Predictor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassScores:
    label: Label
    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class Scores:
    count: int
    accuracy: float
    macro_f1: float
    micro_f1: float
    per_class: list[ClassScores]
    confusion_matrix: list[list[int]] | None  # true classes down; none if multi-label
    unseen_labels: list[Label]

    @property
    def headline(self) -> str:
        return f"accuracy {self.accuracy:.2%}, macro-F1 {self.macro_f1:.4f} on {self.count:,} texts"


@dataclass(frozen=True)
class Decisions:
    """A model's answers beside the truth: class numbers [N], or 0 and 1 [N, classes]."""

    chosen: np.ndarray
    truth: np.ndarray
    classes: list[Label]  # the model's, and then the labels that it lacks
    unseen: list[Label]

    @property
    def correct(self) -> np.ndarray:
        """Whether each text is given exactly its label or labels."""
        return (self.chosen == self.truth).reshape(len(self.truth), -1).all(axis=1)


def decide(predictor: Predictor, examples: Examples) -> Decisions:
    model = predictor.model
    unseen = check_scorable(examples.labels, model.classes)
    classes = [*model.classes, *unseen]
    truth = encode_labels(examples.labels, classes, model.settings.multi_label)
    chosen = np.concatenate([predictor.decide(part) for part in predictor.stream(examples.texts)])
    if model.settings.multi_label:
        chosen = np.pad(chosen, [(0, 0), (0, len(unseen))])
    return Decisions(chosen, truth, classes, unseen)


def evaluate(predictor: Predictor, examples: Examples) -> Scores:
    return score(decide(predictor, examples))


def score(decisions: Decisions) -> Scores:
    """Accuracy, F1 and each class's scores. A label that the model lacks counts as an error.

    The macro average runs over the classes that occur or are predicted, as scikit-learn's does.
    """
    chosen, truth, classes = decisions.chosen, decisions.truth, decisions.classes
    if decisions.unseen:
        log.warning("Labels that the model never saw count as errors: %s", decisions.unseen[:10])
    matrix = None
    if truth.ndim == 2:
        hits, predicted, support = (a.sum(axis=0) for a in (chosen & truth, chosen, truth))
    else:
        matrix = np.zeros((len(classes), len(classes)), int)
        np.add.at(matrix, (truth, chosen), 1)
        hits, predicted, support = matrix.diagonal(), matrix.sum(axis=0), matrix.sum(axis=1)

    f1 = _ratio(2 * hits, predicted + support)
    columns = _ratio(hits, predicted), _ratio(hits, support), f1, support
    return Scores(
        count=len(truth),
        accuracy=float(decisions.correct.mean()),
        macro_f1=float(_ratio(f1.sum(), np.count_nonzero(predicted + support))),
        micro_f1=float(_ratio(2 * hits.sum(), predicted.sum() + support.sum())),
        per_class=list(map(ClassScores, classes, *(column.tolist() for column in columns))),
        confusion_matrix=None if matrix is None else matrix.tolist(),
        unseen_labels=decisions.unseen,
    )


def _ratio(part: Any, whole: Any) -> np.ndarray:
    return part / np.maximum(whole, 1)
