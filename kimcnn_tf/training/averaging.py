"""A moving average of the weights, which scores better than the weights of any one step."""

from __future__ import annotations

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.config import OFF, Off

# Rows that are copied at a time, since a copy of a whole embedding table is slow to allocate.
BLOCK_ROWS = 2048


class WeightAverage:
    """An exponential moving average of some variables.

    Args:
        variables: The variables to follow.
        span: The average's time constant in epochs, or "off" to keep the latest values.

    Attributes:
        arrays: The average of each variable.
    """

    def __init__(self, variables: Sequence[keras.Variable], span: float | Off) -> None:
        self._variables = variables
        self._span = span
        self.arrays = [np.zeros(variable.shape, np.float32) for variable in variables]

    def update(self, new_epochs: float, total_epochs: float) -> None:
        """Take in the current values, `new_epochs` after the last update."""
        share = 1.0
        if self._span != OFF:
            # The divisor keeps the zeros that the average starts from out of it.
            share = math.expm1(-new_epochs / self._span) / math.expm1(-total_epochs / self._span)
        for average, variable in zip(self.arrays, self._variables, strict=True):
            for start in range(0, len(average), BLOCK_ROWS):
                block = average[start : start + BLOCK_ROWS]
                current = tf.gather(variable.value, tf.range(start, start + len(block)))
                change = np.asarray(current) - block
                change *= share
                block += change

    @property
    def is_finite(self) -> bool:
        """Whether no weight is NaN or infinite."""
        return all(np.isfinite(array.sum()) for array in self.arrays)
