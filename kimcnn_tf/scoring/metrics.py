"""The form in which labels are scored, and the counts that every score comes from.

Labels are (row, class) pairs, so the same code scores one label for each text, several, or none.
The metrics are written in NumPy because the light install has no scikit-learn. The tests check them
against scikit-learn's.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kimcnn_tf.data.copies import effective_count


@dataclass(frozen=True)
class LabelPairs:
    """The labels of `num_rows` texts, in the order of the texts and then of the classes.

    Attributes:
        rows: The text that has each label.
        classes: The label's class number.
        scores: The probability that a model gives it, or 1 if no model was asked.
    """

    rows: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    num_rows: int

    @classmethod
    def of(cls, labels: np.ndarray, probabilities: np.ndarray | None = None) -> LabelPairs:
        """Convert class numbers [texts], or a matrix [texts, classes] of yes and no."""
        rows, classes = labels.nonzero() if labels.ndim == 2 else (np.arange(len(labels)), labels)
        scores = np.ones(len(rows)) if probabilities is None else probabilities[rows, classes]
        return cls(rows.astype(np.int32), classes.astype(np.int32), scores, len(labels))

    @classmethod
    def concatenate(cls, parts: Sequence[LabelPairs]) -> LabelPairs:
        """Join the labels of several batches of texts."""
        starts = [0, *itertools.accumulate(part.num_rows for part in parts)]
        parts = parts or [NO_LABELS]
        return cls(
            rows=np.concatenate([part.rows + at for part, at in zip(parts, starts, strict=False)]),
            classes=np.concatenate([part.classes for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            num_rows=starts[-1],
        )

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, pairs: np.ndarray) -> LabelPairs:
        """Return the pairs that a mask or some indices select, for the same texts."""
        return LabelPairs(self.rows[pairs], self.classes[pairs], self.scores[pairs], self.num_rows)

    def take(self, rows: np.ndarray) -> LabelPairs:
        """Return the labels of these different texts, which are numbered anew."""
        new_numbers = np.full(self.num_rows, -1, np.int32)
        new_numbers[rows] = np.arange(len(rows))
        moved = replace(self, rows=new_numbers[self.rows], num_rows=len(rows))
        kept = np.flatnonzero(moved.rows >= 0)
        return moved.select(kept[np.argsort(moved.rows[kept], kind="stable")])

    def of_row(self, row: int) -> np.ndarray:
        """Return the classes of one text."""
        start, end = np.searchsorted(self.rows, np.array([row, row + 1], self.rows.dtype))
        return self.classes[start:end]

    def is_in(self, other: LabelPairs) -> np.ndarray:
        """Return whether the other labels have each of these pairs."""
        own, theirs = (each.rows.astype(np.int64) << 32 | each.classes for each in (self, other))
        return np.append(theirs, -1)[np.searchsorted(theirs, own)] == own


NO_LABELS = LabelPairs.of(np.zeros(0, int))


@dataclass(frozen=True)
class Counts:
    """For each class or each text, how many labels are true, are given, and are both."""

    true: np.ndarray
    given: np.ndarray
    right: np.ndarray

    @classmethod
    def by_class(cls, true: LabelPairs, given: LabelPairs, num_classes: int) -> Counts:
        """Count the labels of each class."""
        classes = (true.classes, given.classes, given.classes[given.is_in(true)])
        return cls(*(np.bincount(each, minlength=num_classes) for each in classes))

    @classmethod
    def by_text(cls, true: LabelPairs, given: LabelPairs) -> Counts:
        """Count the labels of each text."""
        rows = (true.rows, given.rows, given.rows[given.is_in(true)])
        return cls(*(np.bincount(each, minlength=true.num_rows) for each in rows))

    def __getitem__(self, which: np.ndarray) -> Counts:
        return Counts(self.true[which], self.given[which], self.right[which])

    def __sub__(self, other: Counts) -> Counts:
        return Counts(self.true - other.true, self.given - other.given, self.right - other.right)

    @property
    def total(self) -> Counts:
        """The counts summed along their last axis."""
        return Counts(self.true.sum(axis=-1), self.given.sum(axis=-1), self.right.sum(axis=-1))

    @property
    def precision(self) -> np.ndarray:
        return _ratio(self.right, self.given)

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.right, self.true)

    @property
    def f1(self) -> np.ndarray:
        return _ratio(2 * self.right, self.true + self.given)

    @property
    def micro_f1(self) -> float:
        """The F1 of all the labels together. With one label a text, it is the accuracy."""
        return float(self.total.f1)

    @property
    def macro_f1(self) -> float:
        """The mean F1 of these classes."""
        return float(_ratio(self.f1.sum(), len(self.true)))


def share_interval(is_success: np.ndarray, keys: np.ndarray) -> tuple[float, float]:
    """Return the 95% interval of the share of successes among rows, counting copies once."""
    count = effective_count(keys)
    return wilson_interval(count * float(_ratio(is_success.sum(), len(keys))), count)


def wilson_interval(successes: float, count: float, z: float = 1.96) -> tuple[float, float]:
    """Return the low and high ends of Wilson's confidence interval for a proportion.

    Args:
        z: The half-width in standard deviations. The default gives a 95% interval.
    """
    z_squared = z * z
    variance = successes * (count - successes) / max(count, 1)
    centre = successes + z_squared / 2
    spread = z * (variance + z_squared / 4) ** 0.5
    low = max(centre - spread, 0) / (count + z_squared)
    high = min((centre + spread) / (count + z_squared), 1)
    return low, high


def _ratio(numerator: Any, denominator: Any) -> np.ndarray:
    """Divide by a count, with 0 / 0 taken as 0."""
    return numerator / np.maximum(denominator, 1)
