"""Keras's own Adam for an embedding matrix, at a cost that follows the words seen so far.

Adam's momentum moves a row at every step after its first gradient. But a row that has never had one
has no momentum, and most of a vocabulary is pretrained words that no training text has.
"""

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.compiled import compiled
from kimcnn_tf.model.optimizers import OptimizerState, step_rows, sum_by_row

# With any of these, an update depends on more than a row's own gradients.
_OTHER_OPTIONS = (
    "amsgrad",
    "weight_decay",
    "clipnorm",
    "global_clipnorm",
    "clipvalue",
    "use_ema",
    "loss_scale_factor",
    "gradient_accumulation_steps",
)


class RowAdam:
    """Takes the step of a `keras.optimizers.Adam` for one embedding matrix, in Adam's own state.

    Args:
        optimizer: The user's optimizer, which updates all the other weights itself.
    """

    def __init__(self, optimizer: keras.optimizers.Adam, embeddings: keras.Variable) -> None:
        self.embeddings = embeddings
        self._optimizer = optimizer
        self._is_seen = tf.Variable(tf.zeros(embeddings.shape[:1], tf.bool), trainable=False)
        self._next_step = tf.Variable(-1, dtype=tf.int64, trainable=False)

    def is_exact_for(self, optimizer: keras.Optimizer, gradient: object) -> bool:
        """Return whether `update` gives the weights that this built optimizer would."""
        return (
            optimizer is self._optimizer
            and isinstance(gradient, tf.IndexedSlices)
            and not any(getattr(optimizer, name) for name in _OTHER_OPTIONS)
            and self.embeddings.constraint is None
            and len(self._moments()) == 2
        )

    def update(self, gradient: tf.IndexedSlices) -> None:
        """Update the rows that have ever had a gradient. Call this before the optimizer's step."""
        optimizer = self._optimizer
        momentum, velocity = self._moments()
        step = tf.cast(optimizer.iterations, tf.int64)
        new_rows, new_gradients = sum_by_row(gradient)

        # After a file or a backup is loaded, only the optimizer's state knows the rows.
        is_seen = tf.cond(
            tf.equal(step, self._next_step),
            lambda: tf.identity(self._is_seen),
            lambda: tf.reduce_any(tf.not_equal(momentum, 0) | tf.not_equal(velocity, 0), axis=1),
        )
        is_seen = tf.tensor_scatter_nd_update(
            is_seen, new_rows[:, None], tf.ones_like(new_rows, tf.bool)
        )
        self._is_seen.assign(is_seen)
        self._next_step.assign(step + 1)

        rows = tf.where(is_seen)[:, 0]
        count = tf.cast(step + 1, tf.float32)
        correction = tf.sqrt(1 - optimizer.beta_2**count) / (1 - optimizer.beta_1**count)
        rate = tf.cast(optimizer.learning_rate, tf.float32) * correction
        numbers = tf.stack([rate, 1 - optimizer.beta_1, 1 - optimizer.beta_2, optimizer.epsilon])
        state = OptimizerState(variable=self.embeddings.value, first=momentum, second=velocity)
        positions = tf.searchsorted(rows, new_rows)
        step_rows(_adam_step, state, rows, [positions, new_gradients, numbers])

    def _moments(self) -> list[tf.Variable]:
        """Return Adam's two averages for the matrix, which Keras names after it."""
        prefix = self.embeddings.path.replace("/", "_")
        by_name = {variable.name: variable.value for variable in self._optimizer.variables}
        names = [f"{prefix}_momentum", f"{prefix}_velocity"]
        return [by_name[name] for name in names if name in by_name]


@compiled
def _adam_step(
    momentum: np.ndarray,
    velocity: np.ndarray,
    positions: np.ndarray,
    gradients: np.ndarray,
    numbers: np.ndarray,
    results: tuple[np.ndarray, ...],
) -> None:
    """Apply Adam for `step_rows`. Only the rows at `positions` have `gradients`."""
    rate, momentum_share, velocity_share, epsilon = numbers
    changes, new_momentum, new_velocity = results
    gradient_of_row = np.full(len(momentum), -1)
    gradient_of_row[positions] = np.arange(len(gradients))
    zeros = np.zeros(momentum.shape[1], momentum.dtype)
    for row, index in enumerate(gradient_of_row):
        row_gradients = zeros if index < 0 else gradients[index]
        for i in range(momentum.shape[1]):
            gradient = row_gradients[i]
            mean = momentum[row, i] + (gradient - momentum[row, i]) * momentum_share
            mean_square = (
                velocity[row, i] + (gradient * gradient - velocity[row, i]) * velocity_share
            )
            changes[row, i] = mean * rate / (np.sqrt(mean_square) + epsilon)
            new_momentum[row, i] = mean
            new_velocity[row, i] = mean_square
