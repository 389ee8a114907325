"""Scoring a model on labelled texts."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import check_scorable, encode_labels
from kimcnn_tf.serving.predictor import Predictor

log = logging.getLogger(__name__)


def evaluate(predictor: Predictor, examples: Examples) -> dict[str, Any]:
    """Accuracy, F1 and each class's scores. A label that the model lacks counts as an error.

    The macro average runs over the classes that occur or are predicted, as scikit-learn's does.
    """
    trained = predictor.trained
    unseen = check_scorable(examples.labels, trained.classes)
    if unseen:
        log.warning("Labels that the model never saw count as errors: %s", unseen[:10])

    classes = trained.classes + unseen
    truth = encode_labels(examples.labels, classes, trained.settings.multi_label)
    chosen = _decisions(predictor, examples, len(classes))
    matrix = None
    if trained.settings.multi_label:
        hits, predicted, support = (a.sum(axis=0) for a in (chosen & truth, chosen, truth))
    else:
        matrix = np.zeros((len(classes), len(classes)), int)
        np.add.at(matrix, (truth, chosen), 1)
        hits, predicted, support = matrix.diagonal(), matrix.sum(axis=0), matrix.sum(axis=1)

    f1 = _ratio(2 * hits, predicted + support)
    columns = _ratio(hits, predicted), _ratio(hits, support), f1, support
    rows = zip(classes, *(column.tolist() for column in columns), strict=True)
    names = "label", "precision", "recall", "f1", "support"
    return {
        "count": len(examples),
        "accuracy": float(_agree(chosen, truth).mean()),
        "macro_f1": float(_ratio(f1.sum(), np.count_nonzero(predicted + support))),
        "micro_f1": float(_ratio(2 * hits.sum(), predicted.sum() + support.sum())),
        "per_class": [dict(zip(names, row, strict=True)) for row in rows],
        "confusion_matrix": None if matrix is None else matrix.tolist(),
        "unseen_labels": unseen,
    }


def correct(predictor: Predictor, examples: Examples) -> np.ndarray:
    """Whether each text is given exactly its label or labels."""
    trained = predictor.trained
    classes = trained.classes + check_scorable(examples.labels, trained.classes)
    truth = encode_labels(examples.labels, classes, trained.settings.multi_label)
    return _agree(_decisions(predictor, examples, len(classes)), truth)


def _decisions(predictor: Predictor, examples: Examples, classes: int) -> np.ndarray:
    chosen = np.concatenate([predictor.decide(part) for part in predictor.stream(examples.texts)])
    return chosen if chosen.ndim == 1 else np.pad(chosen, [(0, 0), (0, classes - chosen.shape[1])])


def _agree(chosen: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return (chosen == truth).reshape(len(truth), -1).all(axis=1)


def _ratio(part: Any, whole: Any) -> np.ndarray:
    return part / np.maximum(whole, 1)
