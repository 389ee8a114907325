"""The confusion matrix, kept sparse: with thousands of classes nearly all its cells are 0."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ConfusionMatrix:
    """How many texts of each true class were predicted as each class.

    Attributes:
        rows: For each true class, the count of each predicted class that has any, in their order.
    """

    rows: list[dict[int, int]]

    @classmethod
    def count(cls, y_true: np.ndarray, y_pred: np.ndarray, num_classes: int) -> ConfusionMatrix:
        """Count the pairs of a true and a predicted class number."""
        cells, counts = np.unique(
            y_true.astype(np.int64) * num_classes + y_pred, return_counts=True
        )
        rows: list[dict[int, int]] = [{} for _ in range(num_classes)]
        for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
            row, column = divmod(cell, num_classes)
            rows[row][column] = count
        return cls(rows=rows)

    def to_lists(self) -> list[list[int]]:
        """Return the whole matrix, with a row for each true class."""
        matrix = []
        for counts in self.rows:
            row = [0] * len(self.rows)
            for column, count in counts.items():
                row[column] = count
            matrix.append(row)
        return matrix

    def json_rows(self) -> Iterator[str]:
        """Yield the JSON of each row of `to_lists`, writing each run of zeros in one step."""
        for counts in self.rows:
            pieces = []
            next_column = 0
            for column, count in counts.items():
                pieces.append("0, " * (column - next_column) + f"{count}, ")
                next_column = column + 1
            pieces.append("0, " * (len(self.rows) - next_column))
            yield "[" + "".join(pieces).removesuffix(", ") + "]"
