"""Scoring a model on labelled texts.

In NumPy, since the light install has no scikit-learn. The tests compare every figure with its.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.data.examples import Examples, fingerprints
from kimcnn_tf.data.labels import Label, check_scorable, encode_labels
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model

log = logger(__name__)

SEEN_SHARE = 0.1  # short texts recur by chance


@dataclass(frozen=True)
class ClassScores:
    label: Label
    precision: float
    recall: float
    f1: float
    support: int


class Confusion(NamedTuple):
    truth: Label
    predicted: Label
    texts: int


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

    def confusions(self, count: int) -> list[Confusion]:
        """The commonest mistakes."""
        matrix, rows = np.array(self.confusion_matrix or [[0]]), self.per_class
        np.fill_diagonal(matrix, 0)
        cells = sorted(np.argwhere(matrix).tolist(), key=lambda cell: -matrix[*cell])[:count]
        return [Confusion(rows[i].label, rows[j].label, int(matrix[i, j])) for i, j in cells]


@dataclass(frozen=True)
class Decisions:
    """A model's answers beside the truth, for N texts."""

    classes: list[Label]  # the model's, and then the labels that it lacks
    unseen: list[Label]
    y_true: np.ndarray  # class numbers [N], or 0 and 1 [N, classes]
    y_pred: np.ndarray  # likewise
    top_class: np.ndarray  # [N]
    top_score: np.ndarray  # [N] of the likeliest class
    true_probability: (
        np.ndarray
    )  # [N] the truth's probability; if multi-label, its least likely cell's

    @property
    def exact_match(self) -> np.ndarray:
        """Whether each text is given exactly its label or labels."""
        return (self.y_pred == self.y_true).reshape(len(self.y_true), -1).all(axis=1)

    @property
    def top1_correct(self) -> np.ndarray:
        """Whether each text's likeliest class is its own, or one of its own."""
        if self.y_true.ndim == 1:
            return self.exact_match
        return self.y_true[np.arange(len(self.y_true)), self.top_class] == 1

    def labels_of(self, cell: np.ndarray) -> Label | list[Label]:
        """A row of `truth` or of `chosen`."""
        return [self.classes[i] for i in np.flatnonzero(cell)] if cell.ndim else self.classes[cell]

    @classmethod
    def concatenate(cls, parts: Sequence[Decisions]) -> Decisions:
        """Of models with the same classes."""
        columns = zip(*(list(vars(part).values())[2:] for part in parts), strict=True)
        return cls(parts[0].classes, parts[0].unseen, *map(np.concatenate, columns))


def decide(predictor: Predictor, examples: Examples) -> Decisions:
    model = predictor.model
    unseen = check_scorable(examples.labels, model.classes)
    classes = [*model.classes, *unseen]
    truths = encode_labels(examples.labels, classes, model.settings.multi_label)
    parts = []
    for batch in predictor.stream(examples.texts):
        truth, truths = np.split(truths, [len(batch)])
        chosen, padding = predictor.decide(batch), [(0, 0), (0, len(unseen))]
        batch = np.pad(batch, padding)
        if model.settings.multi_label:
            chosen, belief = np.pad(chosen, padding), np.where(truth, batch, 1 - batch).min(axis=1)
        else:
            belief = batch[np.arange(len(batch)), truth]
        best = batch.argmax(axis=1), batch.max(axis=1)
        parts.append(Decisions(classes, unseen, truth, chosen, *best, belief))
    return Decisions.concatenate(parts)


def evaluate(predictor: Predictor, examples: Examples) -> Scores:
    return score(decide(predictor, examples))


def score(decisions: Decisions) -> Scores:
    """Accuracy, F1 and each class's scores. A label that the model lacks counts as an error.

    The macro average runs over the classes that occur or are predicted, as scikit-learn's does.
    """
    chosen, truth, classes = decisions.y_pred, decisions.y_true, decisions.classes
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
        accuracy=float(decisions.exact_match.mean()),
        macro_f1=float(_ratio(f1.sum(), np.count_nonzero(predicted + support))),
        micro_f1=float(_ratio(2 * hits.sum(), predicted.sum() + support.sum())),
        per_class=list(map(ClassScores, classes, *(column.tolist() for column in columns))),
        confusion_matrix=None if matrix is None else matrix.tolist(),
        unseen_labels=decisions.unseen,
    )


def interval(successes: int, count: int, z: float = 1.96) -> tuple[float, float]:
    """Wilson's interval of a share, at 95% by default."""
    centre = successes + z * z / 2
    spread = z * (successes * (count - successes) / max(count, 1) + z * z / 4) ** 0.5
    return max(centre - spread, 0) / (count + z * z), min((centre + spread) / (count + z * z), 1)


def warn_if_trained_on(model: Model, examples: Examples, name: str = "The model") -> None:
    if model.trained_on is not None:
        seen = int(np.isin(fingerprints(examples.texts), model.trained_on).sum())
        if seen > SEEN_SHARE * len(examples):
            log.warning(
                f"{name} has trained on {seen:,} of these {len(examples):,} texts, so new texts "
                "will score lower."
            )


def _ratio(part: Any, whole: Any) -> np.ndarray:
    return part / np.maximum(whole, 1)
