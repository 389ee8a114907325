"""Optimizers whose step costs the same whatever the size of the vocabulary."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from kimcnn_tf.config import LEARNING_RATES, Settings


@keras.saving.register_keras_serializable("kimcnn_tf")
class RowAdadelta(keras.optimizers.Optimizer):
    """Adadelta (Zeiler 2012) that visits only the embedding rows that have a gradient.

    A row without one does not move, and its accumulators only decay by `rho`. So the row's last
    step is recorded, and the decay is made up when it next appears. The weights equal dense
    Adadelta's. The defaults are Kim's; those of Keras's Adadelta barely learn.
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
        if self.built:
            return
        super().build(variables)
        self._places = {id(variable.value): index for index, variable in enumerate(variables)}
        self._first, self._second = self.add_optimizer_variables(variables, ["first", "second"])
        self._steps_applied = [
            self.add_variable(v.shape[:1], dtype="int64", name=f"steps_applied_{index}")
            if v.name == "embeddings"
            else None
            for index, v in enumerate(variables)
        ]

    def update_step(self, gradient: Any, variable: tf.Variable, learning_rate: Any) -> None:
        # Under tf.distribute, `variable` is one replica's copy.
        whole = tf.distribute.get_strategy().extended.value_container(variable)
        index = self._places[id(whole)]
        slots = self._first[index].value, self._second[index].value
        rate = tf.cast(learning_rate, variable.dtype)
        if (applied := self._steps_applied[index]) is None:
            self._update_dense(tf.convert_to_tensor(gradient), variable, slots, rate)
        else:
            self._update_rows(gradient, variable, slots, applied.value, rate)

    def _update_dense(
        self, gradient: tf.Tensor, variable: tf.Variable, slots: tuple, rate: tf.Tensor
    ) -> None:
        tf.raw_ops.ResourceApplyAdadelta(
            var=variable.handle,
            accum=slots[0].handle,
            accum_update=slots[1].handle,
            lr=rate,
            rho=self.rho,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def _update_rows(
        self, gradient: Any, table: tf.Variable, slots: tuple, applied: tf.Variable, rate: tf.Tensor
    ) -> None:
        if isinstance(gradient, tf.IndexedSlices):
            # A repeated id's gradients add up before they are squared.
            rows, place = tf.unique(gradient.indices)
            values = tf.cond(
                tf.size(rows) < tf.size(place),
                lambda: tf.math.unsorted_segment_sum(gradient.values, place, tf.size(rows)),
                lambda: gradient.values,
            )
        else:
            rows, values = tf.range(table.shape[0]), gradient

        step, rows = tf.cast(self.iterations, tf.int64), tf.cast(rows, tf.int64)
        missed = tf.cast(step - tf.gather(applied, rows), table.dtype)
        decay = tf.pow(self.rho, missed)[:, None]
        # Not ResourceSparseApplyAdadelta, which takes each square root twice and on one core.
        squares = self.rho * decay * tf.gather(slots[0], rows) + (1 - self.rho) * tf.square(values)
        moves = decay * tf.gather(slots[1], rows)
        move = values * tf.sqrt((moves + self.epsilon) / (squares + self.epsilon))
        moves = self.rho * moves + (1 - self.rho) * tf.square(move)

        table.scatter_sub(tf.IndexedSlices(rate * move, rows))
        slots[0].scatter_update(tf.IndexedSlices(squares, rows))
        slots[1].scatter_update(tf.IndexedSlices(moves, rows))
        applied.scatter_update(tf.IndexedSlices(tf.fill(tf.shape(rows), step + 1), rows))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rho": self.rho, "epsilon": self.epsilon}


@keras.saving.register_keras_serializable("kimcnn_tf")
class AdamWithRowAdadelta(RowAdadelta):
    """Keras's Adam on the filters and the head, and Adadelta on the embeddings.

    Adam's momentum keeps moving a row after its last gradient, so it could not skip rows.
    `embedding_ratio` is Adadelta's rate over Adam's: a schedule then changes both.
    """

    def __init__(self, learning_rate: Any, embedding_ratio: float, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        self.embedding_ratio = embedding_ratio

    def _update_dense(
        self, gradient: tf.Tensor, variable: tf.Variable, slots: tuple, rate: tf.Tensor
    ) -> None:
        beta1, beta2, step = 0.9, 0.999, tf.cast(self.iterations + 1, variable.dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=slots[0].handle,
            v=slots[1].handle,
            beta1_power=beta1**step,
            beta2_power=beta2**step,
            lr=rate,
            beta1=beta1,
            beta2=beta2,
            epsilon=keras.config.epsilon(),
            grad=gradient,
        )

    def _update_rows(
        self, gradient: Any, table: tf.Variable, slots: tuple, applied: tf.Variable, rate: tf.Tensor
    ) -> None:
        super()._update_rows(gradient, table, slots, applied, rate * self.embedding_ratio)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "embedding_ratio": self.embedding_ratio}


def make_optimizer(settings: Settings) -> keras.optimizers.Optimizer:
    rate = settings.rate
    if settings.optimizer == "adadelta":
        return RowAdadelta(rate)
    if settings.optimizer == "adam-adadelta":
        return AdamWithRowAdadelta(rate, settings.embedding_rate / LEARNING_RATES["adam-adadelta"])
    if settings.optimizer == "adagrad":
        # Keras starts the sum at 0.1, which would make this plain SGD at a tiny rate.
        return keras.optimizers.Adagrad(rate, initial_accumulator_value=0.0)
    return keras.optimizers.Adam(rate)
