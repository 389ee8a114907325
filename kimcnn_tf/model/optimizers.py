"""Optimizers whose step costs the same whatever the size of the vocabulary."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import LEARNING_RATES, Settings
from kimcnn_tf.store.tensors import aligned_empty

ADAM_BETA_1 = 0.9  # Keras's default decay of the mean gradient
ADAM_BETA_2 = 0.999  # Keras's default decay of the mean squared gradient


class OptimizerState(NamedTuple):
    """A variable, with the two moving averages that an optimizer keeps for it."""

    variable: tf.Variable
    first: tf.Variable  # of squared gradients in Adadelta, and of gradients in Adam
    second: tf.Variable  # of squared updates in Adadelta, and of squared gradients in Adam


@keras.saving.register_keras_serializable("kimcnn_tf")
class RowAdadelta(keras.optimizers.Optimizer):
    """Adadelta (Zeiler 2012) that visits only the embedding rows that have a gradient.

    A row without a gradient does not move, and its accumulators only decay by `rho`. So each row's
    last step is recorded, and the missed decay is applied when the row next appears. The weights
    equal dense Adadelta's. The defaults are Kim's; with those of Keras's Adadelta the model barely
    learns.

    Args:
        learning_rate: A number or a Keras schedule.
        rho: The decay of the accumulators at each step.
        epsilon: Added to both accumulators under the square root.
        **kwargs: Passed to `keras.optimizers.Optimizer`.
    """

    embedding_ratio = 1.0  # the rate of the embeddings, divided by that of the other weights

    def __init__(
        self,
        learning_rate: Any = LEARNING_RATES["adadelta"],
        rho: float = 0.95,
        epsilon: float = 1e-6,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.rho = rho
        self.epsilon = epsilon

    def build(self, variables: list[keras.Variable]) -> None:
        """Create two accumulators for each variable, and a step count for each embedding row."""
        if self.built:
            return
        super().build(variables)
        self._index_by_id = {id(variable.value): index for index, variable in enumerate(variables)}
        self._first, self._second = self.add_optimizer_variables(variables, ["first", "second"])
        self._steps_applied: list[keras.Variable | None] = []
        for index, variable in enumerate(variables):
            steps_applied = None
            if variable.name == "embeddings":
                steps_applied = self.add_variable(
                    variable.shape[:1], dtype="int64", name=f"steps_applied_{index}"
                )
            self._steps_applied.append(steps_applied)

    def update_step(self, gradient: Any, variable: tf.Variable, learning_rate: Any) -> None:
        """Update one variable: an embedding matrix row by row, and any other as a whole."""
        # Under tf.distribute, `variable` is one replica's copy of the variable that `build` saw.
        original = tf.distribute.get_strategy().extended.value_container(variable)
        index = self._index_by_id[id(original)]
        state = OptimizerState(
            variable=variable, first=self._first[index].value, second=self._second[index].value
        )
        rate = tf.cast(learning_rate, variable.dtype)
        steps_applied = self._steps_applied[index]
        if steps_applied is None:
            self._update_dense(tf.convert_to_tensor(gradient), state, rate)
        else:
            self._update_rows(gradient, state, steps_applied.value, rate * self.embedding_ratio)

    def _update_dense(self, gradient: tf.Tensor, state: OptimizerState, rate: tf.Tensor) -> None:
        """Apply one step of Adadelta to the whole variable."""
        tf.raw_ops.ResourceApplyAdadelta(
            var=state.variable.handle,
            accum=state.first.handle,
            accum_update=state.second.handle,
            lr=rate,
            rho=self.rho,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def _update_rows(
        self, gradient: Any, state: OptimizerState, steps_applied: tf.Variable, rate: tf.Tensor
    ) -> None:
        """Apply one step of Adadelta to the rows that have a gradient.

        `steps_applied` holds, for each row, the number of steps that its accumulators reflect.
        """
        step = tf.cast(self.iterations, tf.int64)

        def decay_since(last_steps: tf.Tensor) -> tf.Tensor:
            return tf.pow(self.rho, tf.cast(step - last_steps, rate.dtype))

        # XLA cannot call a compiled loop, and gains nothing from skipping rows.
        is_in_xla = tf.__internal__.get_enclosing_xla_context() is not None
        if is_in_xla or not isinstance(gradient, tf.IndexedSlices):
            missed_decay = decay_since(steps_applied)[:, None]
            for accumulator in (state.first, state.second):
                accumulator.assign(accumulator * missed_decay)
            # A subclass has another rule for its other weights.
            RowAdadelta._update_dense(self, tf.convert_to_tensor(gradient), state, rate)
            steps_applied.assign(tf.fill(tf.shape(steps_applied), step + 1))
            return

        rows, row_gradients = _sum_by_row(gradient)
        # One compiled pass over the rows, where TensorFlow's operations would make a dozen.
        arguments = [
            tf.gather(state.first, rows),
            tf.gather(state.second, rows),
            row_gradients,
            decay_since(tf.gather(steps_applied, rows)),
            tf.stack([rate, self.rho, 1 - self.rho, self.epsilon]),
        ]
        dtypes = [each.dtype for each in state]
        changes, first, second = tf.numpy_function(_step_rows, arguments, dtypes, stateful=False)
        state.variable.scatter_sub(tf.IndexedSlices(changes, rows))
        state.first.scatter_update(tf.IndexedSlices(first, rows))
        state.second.scatter_update(tf.IndexedSlices(second, rows))
        steps_applied.scatter_update(tf.IndexedSlices(tf.fill(tf.shape(rows), step + 1), rows))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rho": self.rho, "epsilon": self.epsilon}


@keras.saving.register_keras_serializable("kimcnn_tf")
class AdamWithRowAdadelta(RowAdadelta):
    """Keras's Adam for the filters and the dense layers, and Adadelta for the embeddings.

    Adam's momentum keeps moving a row after its last gradient, so Adam could not skip rows.

    Args:
        learning_rate: Adam's rate, as a number or a Keras schedule.
        embedding_ratio: Adadelta's rate divided by Adam's, so that a schedule changes both.
        **kwargs: Passed to `RowAdadelta`.
    """

    def __init__(self, learning_rate: Any, embedding_ratio: float, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        self.embedding_ratio = embedding_ratio

    def _update_dense(self, gradient: tf.Tensor, state: OptimizerState, rate: tf.Tensor) -> None:
        """Apply one step of Adam to the whole variable."""
        step = tf.cast(self.iterations + 1, rate.dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=state.variable.handle,
            m=state.first.handle,
            v=state.second.handle,
            beta1_power=ADAM_BETA_1**step,
            beta2_power=ADAM_BETA_2**step,
            lr=rate,
            beta1=ADAM_BETA_1,
            beta2=ADAM_BETA_2,
            epsilon=keras.config.epsilon(),
            grad=gradient,
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "embedding_ratio": self.embedding_ratio}


def make_optimizer(settings: Settings) -> keras.optimizers.Optimizer:
    """Return the optimizer that the settings name, at their learning rate."""
    rate = settings.rate
    if settings.optimizer == "adadelta":
        return RowAdadelta(rate)
    if settings.optimizer == "adam-adadelta":
        # The ratio is to Adam's usual rate, so another learning rate scales both optimizers.
        embedding_ratio = settings.embedding_rate / LEARNING_RATES["adam-adadelta"]
        return AdamWithRowAdadelta(rate, embedding_ratio)
    if settings.optimizer == "adagrad":
        # Keras starts the accumulator at 0.1, which would make this plain SGD at a tiny rate.
        return keras.optimizers.Adagrad(rate, initial_accumulator_value=0.0)
    return keras.optimizers.Adam(rate)


def _sum_by_row(gradient: tf.IndexedSlices) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the distinct rows that have a gradient, as int64, and each one's total gradient."""
    # The gradients of a repeated id must add up before they are squared.
    rows, segment_ids = tf.unique(gradient.indices)
    has_repeats = tf.size(rows) < tf.size(segment_ids)
    totals = tf.cond(
        has_repeats,
        lambda: tf.math.unsorted_segment_sum(gradient.values, segment_ids, tf.size(rows)),
        lambda: gradient.values,
    )
    return tf.cast(rows, tf.int64), totals


def _step_rows(*arguments: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return what to subtract from some rows, and their two new accumulators."""
    first, second, gradients, missed_decay, numbers = arguments
    results = tuple(aligned_empty(*first.shape, dtype=first.dtype) for _ in range(3))
    _adadelta_step(first, second, gradients, missed_decay, numbers, results)
    return results


@compiled
def _adadelta_step(
    squared_gradients: np.ndarray,
    squared_updates: np.ndarray,
    gradients: np.ndarray,
    missed_decay: np.ndarray,
    numbers: np.ndarray,
    results: tuple[np.ndarray, ...],
) -> None:
    """Apply Adadelta to each row. `missed_decay` is `rho ** steps` since a row's last step."""
    rate, rho, new_share, epsilon = numbers
    changes, new_squared_gradients, new_squared_updates = results
    for row, decay in enumerate(missed_decay):
        for i in range(gradients.shape[1]):
            gradient = gradients[row, i]
            mean_gradient = (
                rho * decay * squared_gradients[row, i] + new_share * gradient * gradient
            )
            mean_update = decay * squared_updates[row, i]
            update = gradient * np.sqrt((mean_update + epsilon) / (mean_gradient + epsilon))
            changes[row, i] = rate * update
            new_squared_gradients[row, i] = mean_gradient
            new_squared_updates[row, i] = rho * mean_update + new_share * update * update
