"""Optimizers whose step costs the same whatever the size of the vocabulary."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import LEARNING_RATES, Settings
from kimcnn_tf.store.tensors import aligned_empty

ADAM_BETA_1 = 0.9  # Keras's default decay of the mean gradient
ADAM_BETA_2 = 0.999  # Keras's default decay of the mean squared gradient


class _Accumulators(NamedTuple):
    """The two moving averages that an optimizer keeps for one variable."""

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
        accumulators = _Accumulators(
            first=self._first[index].value, second=self._second[index].value
        )
        rate = tf.cast(learning_rate, variable.dtype)
        steps_applied = self._steps_applied[index]
        if steps_applied is None:
            self._update_dense(tf.convert_to_tensor(gradient), variable, accumulators, rate)
        else:
            self._update_rows(gradient, variable, accumulators, steps_applied.value, rate)

    def _update_dense(
        self,
        gradient: tf.Tensor,
        variable: tf.Variable,
        accumulators: _Accumulators,
        rate: tf.Tensor,
    ) -> None:
        """Update a variable that is not an embedding matrix."""
        self._apply_adadelta(gradient, variable, accumulators, rate)

    def _apply_adadelta(
        self,
        gradient: tf.Tensor,
        variable: tf.Variable,
        accumulators: _Accumulators,
        rate: tf.Tensor,
    ) -> None:
        """Apply one step of Adadelta to the whole variable."""
        tf.raw_ops.ResourceApplyAdadelta(
            var=variable.handle,
            accum=accumulators.first.handle,
            accum_update=accumulators.second.handle,
            lr=rate,
            rho=self.rho,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def _update_rows(
        self,
        gradient: tf.Tensor | tf.IndexedSlices,
        embeddings: tf.Variable,
        accumulators: _Accumulators,
        steps_applied: tf.Variable,
        rate: tf.Tensor,
    ) -> None:
        """Apply one step of Adadelta to the rows that have a gradient.

        `steps_applied` holds, for each row, the number of steps that its accumulators reflect.
        """
        step = tf.cast(self.iterations, tf.int64)

        def decay_since(last_steps: tf.Tensor) -> tf.Tensor:
            return tf.pow(self.rho, tf.cast(step - last_steps, embeddings.dtype))

        # XLA cannot call a compiled loop, and gains nothing from skipping rows.
        is_in_xla = tf.__internal__.get_enclosing_xla_context() is not None
        if is_in_xla or not isinstance(gradient, tf.IndexedSlices):
            missed_decay = decay_since(steps_applied)[:, None]
            for accumulator in accumulators:
                accumulator.assign(accumulator * missed_decay)
            self._apply_adadelta(tf.convert_to_tensor(gradient), embeddings, accumulators, rate)
            steps_applied.assign(tf.fill(tf.shape(steps_applied), step + 1))
            return

        rows, row_gradients = sum_by_row(gradient)
        # TensorFlow's own operations would make a dozen passes over the rows, instead of one.
        changes, squared_gradients, squared_updates = tf.numpy_function(
            functools.partial(adadelta_step, rho=self.rho, epsilon=self.epsilon),
            [
                row_gradients,
                tf.gather(accumulators.first, rows),
                tf.gather(accumulators.second, rows),
                decay_since(tf.gather(steps_applied, rows)),
                rate,
            ],
            [embeddings.dtype] * 3,
            stateful=False,
        )
        embeddings.scatter_sub(tf.IndexedSlices(changes, rows))
        accumulators.first.scatter_update(tf.IndexedSlices(squared_gradients, rows))
        accumulators.second.scatter_update(tf.IndexedSlices(squared_updates, rows))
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

    def _update_dense(
        self,
        gradient: tf.Tensor,
        variable: tf.Variable,
        accumulators: _Accumulators,
        rate: tf.Tensor,
    ) -> None:
        """Apply one step of Adam to the whole variable."""
        step = tf.cast(self.iterations + 1, variable.dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=accumulators.first.handle,
            v=accumulators.second.handle,
            beta1_power=ADAM_BETA_1**step,
            beta2_power=ADAM_BETA_2**step,
            lr=rate,
            beta1=ADAM_BETA_1,
            beta2=ADAM_BETA_2,
            epsilon=keras.config.epsilon(),
            grad=gradient,
        )

    def _update_rows(
        self,
        gradient: tf.Tensor | tf.IndexedSlices,
        embeddings: tf.Variable,
        accumulators: _Accumulators,
        steps_applied: tf.Variable,
        rate: tf.Tensor,
    ) -> None:
        """Apply Adadelta at the embeddings' own rate."""
        embedding_rate = rate * self.embedding_ratio
        super()._update_rows(gradient, embeddings, accumulators, steps_applied, embedding_rate)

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


def sum_by_row(gradient: tf.IndexedSlices) -> tuple[tf.Tensor, tf.Tensor]:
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


class AdadeltaStep(NamedTuple):
    """What to subtract from the rows, and their new accumulators. Each is [rows, dimensions]."""

    changes: np.ndarray
    squared_gradients: np.ndarray
    squared_updates: np.ndarray


def adadelta_step(
    gradients: np.ndarray,
    squared_gradients: np.ndarray,
    squared_updates: np.ndarray,
    missed_decay: np.ndarray,
    rate: float,
    *,
    rho: float,
    epsilon: float,
) -> AdadeltaStep:
    """Return the step for some rows, whose accumulators may have missed earlier steps.

    Args:
        gradients: The rows' gradients [rows, dimensions].
        squared_gradients: Their moving average of squared gradients.
        squared_updates: Their moving average of squared updates.
        missed_decay: For each row, `rho` to the power of the number of steps that it missed.
        rate: The learning rate.
        rho: The decay of the moving averages at each step.
        epsilon: Added to both averages under the square root.
    """
    step = AdadeltaStep(
        changes=aligned_empty(*gradients.shape, dtype=gradients.dtype),
        squared_gradients=aligned_empty(*gradients.shape, dtype=gradients.dtype),
        squared_updates=aligned_empty(*gradients.shape, dtype=gradients.dtype),
    )
    # A Python float would make the loop compute in 64 bits.
    number = gradients.dtype.type
    _fill_step(
        gradients=gradients,
        squared_gradients=squared_gradients,
        squared_updates=squared_updates,
        missed_decay=missed_decay,
        rate=number(rate),
        rho=number(rho),
        new_share=number(1 - rho),
        epsilon=number(epsilon),
        step=step,
    )
    return step


@compiled
def _fill_step(
    gradients: np.ndarray,
    squared_gradients: np.ndarray,
    squared_updates: np.ndarray,
    missed_decay: np.ndarray,
    rate: float,
    rho: float,
    new_share: float,
    epsilon: float,
    step: AdadeltaStep,
) -> None:
    """Write the arrays of `step`. `new_share` is `1 - rho`, and `adadelta_step` has the rest."""
    for row, decay in enumerate(missed_decay):
        for i in range(gradients.shape[1]):
            gradient = gradients[row, i]
            mean_gradient = (
                rho * decay * squared_gradients[row, i] + new_share * gradient * gradient
            )
            mean_update = decay * squared_updates[row, i]
            update = gradient * np.sqrt((mean_update + epsilon) / (mean_gradient + epsilon))
            step.changes[row, i] = rate * update
            step.squared_gradients[row, i] = mean_gradient
            step.squared_updates[row, i] = rho * mean_update + new_share * update * update
