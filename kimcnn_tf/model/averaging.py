"""A moving average of the weights, which scores better than the weights of any one step."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.config import OFF, Off

# Rows that are copied at a time, since a copy of a whole embedding table is slow to allocate.
BLOCK_ROWS = 2048
# The average takes in the weights after each chunk of steps.
CHUNKS_PER_EPOCH = 5
MIN_CHUNK_STEPS = 8
MAX_CHUNK_STEPS = 100
# Stands in for the length of a data set's first epoch, if it does not know that.
ASSUMED_STEPS = 100


def chunk_steps(steps_per_epoch: int) -> int:
    """Return the number of steps between two updates of the average."""
    steps = math.ceil(steps_per_epoch / CHUNKS_PER_EPOCH)
    return min(max(steps, MIN_CHUNK_STEPS), MAX_CHUNK_STEPS)


class WeightAverage:
    """An exponential moving average of some variables.

    Args:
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

    def current_values(self) -> list[np.ndarray]:
        """Return a copy of each variable's values."""
        return [variable.numpy() for variable in self._variables]

    def take_changes(self, earlier_values: Sequence[np.ndarray]) -> None:
        """Overwrite the average wherever the variables differ from their earlier values."""
        values = zip(self.arrays, self.current_values(), earlier_values, strict=True)
        for array, current, earlier in values:
            np.copyto(array, current, where=current != earlier)

    def swap(self) -> None:
        """Exchange the average with the variables' values. A second call undoes the first."""
        for index, variable in enumerate(self._variables):
            current = variable.numpy()
            variable.assign(self.arrays[index])
            self.arrays[index] = current

    @property
    def is_finite(self) -> bool:
        """Whether no weight is NaN or infinite."""
        return all(np.isfinite(array.sum()) for array in self.arrays)


class AverageWeights(keras.callbacks.Callback):
    """Keeps a `WeightAverage` during `fit`, and puts it in the model between epochs and at the end.

    So the validation, the other callbacks and the trained model all have the average, while each
    epoch goes on from the last step's weights. A weight that another callback changes gets its new
    value in both, or the next exchange would undo the change.

    Args:
        span: As for `WeightAverage`.
        others: The other callbacks.

    Attributes:
        callbacks: The list to give to `fit`, in which the others run between two of ours.
    """

    def __init__(self, span: float, others: Sequence[keras.callbacks.Callback]) -> None:
        super().__init__()
        self._span = span
        self._has_others = bool(others)
        # Looking for changes copies the weights, which is too slow to do at each step for nothing.
        self._watches_steps = any(map(_may_change_weights_at_a_step, others))
        last = keras.callbacks.LambdaCallback(
            on_train_batch_begin=lambda batch, logs: self._keep_changes()
        )
        self.callbacks = [self, *others, last]

    def on_train_begin(self, logs: dict | None = None) -> None:
        self._average = WeightAverage(self.model.trainable_weights, self._span)
        self._steps_per_epoch = self.params.get("steps") or ASSUMED_STEPS
        self._total_epochs = 0.0
        self._is_in_model = False
        self._watched_values: list[np.ndarray] = []

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        if self._is_in_model:
            self._keep_changes()
            self._average.swap()
            self._watch()
        self._is_in_model = False
        self._steps = 0
        self._steps_averaged = 0

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self._steps = batch + 1
        if self._steps - self._steps_averaged >= chunk_steps(self._steps_per_epoch):
            self._update()
        if self._watches_steps:
            self._watch()

    def on_test_begin(self, logs: dict | None = None) -> None:
        self._put_in_model()

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        self._put_in_model()
        self._steps_per_epoch = self._steps or self._steps_per_epoch

    def _update(self) -> None:
        new_epochs = (self._steps - self._steps_averaged) / self._steps_per_epoch
        if new_epochs:
            self._total_epochs += new_epochs
            self._average.update(new_epochs, self._total_epochs)
            self._steps_averaged = self._steps

    def _put_in_model(self) -> None:
        if self._is_in_model:
            return
        self._keep_changes()
        self._update()
        if self._total_epochs:
            self._average.swap()
            self._is_in_model = True
            self._watch()

    def _watch(self) -> None:
        """Remember the weights, before the other callbacks run."""
        if self._has_others:
            self._watched_values = self._average.current_values()

    def _keep_changes(self) -> None:
        """Copy what has changed since `_watch` to the weights that are not in the model."""
        if self._watched_values:
            self._average.take_changes(self._watched_values)
            self._watched_values = []


def _may_change_weights_at_a_step(callback: keras.callbacks.Callback) -> bool:
    """Return whether a callback runs a user's code at each step. Keras's own only read there."""
    for name in ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end"):
        module = getattr(getattr(callback, name), "__module__", None) or ""
        if not module.startswith("keras."):
            return True
    return False
