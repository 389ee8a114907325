"""The callbacks that `KimCNN.fit` adds: one averages the weights, and one notes the settings.

A moving average of the weights scores better than the weights of any one step.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.config import LEARNING_RATES, OFF, Off, Settings
from kimcnn_tf.errors import POSITIVE
from kimcnn_tf.model.optimizers import make_optimizer

# Rows that are copied at a time, since a copy of a whole embedding table is slow to allocate.
BLOCK_ROWS = 2048
# The average takes in the weights after each chunk of steps, which is a number of executions.
CHUNKS_PER_EPOCH = 5
STEPS_PER_EXECUTION = 8
MAX_CHUNK_EXECUTIONS = 12
# Stands in for the length of a data set's first epoch, if it does not know that.
ASSUMED_STEPS = 100
_OURS = "kimcnn_tf."

_KERAS_BATCH_SIZE = 32  # of arrays, if `fit` is given none
_MONITORS = {"val_loss": "loss", "val_accuracy": "accuracy"}
_PLAIN_LOSSES = (
    keras.losses.sparse_categorical_crossentropy,
    keras.losses.categorical_crossentropy,
    keras.losses.binary_crossentropy,
)


def chunk_steps(steps_per_epoch: int) -> int:
    """Return the number of steps between two updates of the average."""
    executions = math.ceil(steps_per_epoch / CHUNKS_PER_EPOCH / STEPS_PER_EXECUTION)
    return STEPS_PER_EXECUTION * min(executions, MAX_CHUNK_EXECUTIONS)


class AverageWeights(keras.callbacks.Callback):
    """Keeps an exponential moving average of the weights during `fit`.

    It puts the average in the model between epochs and at the end. So the validation, the other
    callbacks and the trained model all have the average, while each epoch goes on from the last
    step's weights. A weight that another callback changes gets its new value in both, or the next
    exchange would undo the change.

    Args:
        span: The average's time constant in epochs, or "off" for no average.
        steps_per_epoch: The length of an epoch, if `fit` may be given less than a whole one.

    Attributes:
        arrays: The average of each trainable weight, or its last value while the model has that.
        clock: The optimizer's step at the last update, and the epochs that the average covers.
    """

    def __init__(self, span: float | Off, steps_per_epoch: int | None = None) -> None:
        super().__init__()
        self._span = span
        self._steps_per_epoch = steps_per_epoch
        self.arrays: list[np.ndarray] = []
        self.clock = np.zeros(2)
        self._is_in_model = False
        self._watched_values: list[np.ndarray] = []

    def around(self, others: Sequence[keras.callbacks.Callback]) -> list[keras.callbacks.Callback]:
        """Return the list to give to `fit`, in which the others run between two of ours."""
        if self._span == OFF:
            return list(others)
        # Looking for changes copies the weights, which is too slow to do for nothing.
        self._watches_epochs = not all(type(each).__module__.startswith(_OURS) for each in others)
        self._watches_steps = any(map(runs_users_code_at_each_step, others))
        last = keras.callbacks.LambdaCallback(
            on_train_batch_begin=lambda batch, logs: self._keep_changes()
        )
        return [self, *others, last]

    def on_train_begin(self, logs: dict | None = None) -> None:
        self._steps_per_epoch = self._steps_per_epoch or self.params.get("steps")

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._first_step = self._step()
        if not self.arrays:
            self.arrays = [
                np.zeros(each.shape, np.float32) for each in self.model.trainable_weights
            ]
            self.clock[0] = self._first_step
        if self._is_in_model:
            self._keep_changes()
            self._swap()

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        if self._step() - self.clock[0] >= chunk_steps(self._steps_per_epoch or ASSUMED_STEPS):
            self._update()
        if self._watches_steps:
            self._watched_values = self._current_values()

    def on_test_begin(self, logs: dict | None = None) -> None:
        self._put_in_model()

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        self._put_in_model()
        self._steps_per_epoch = self._steps_per_epoch or self._step() - self._first_step

    def _step(self) -> int:
        return int(self.model.optimizer.iterations.numpy())

    def _current_values(self) -> list[np.ndarray]:
        return [weight.numpy() for weight in self.model.trainable_weights]

    def _update(self) -> None:
        """Take in the current weights."""
        last_step, total_epochs = self.clock
        new_epochs = (self._step() - last_step) / (self._steps_per_epoch or ASSUMED_STEPS)
        if not new_epochs:
            return
        total_epochs += new_epochs
        self.clock[:] = self._step(), total_epochs
        # The divisor keeps the zeros that the average starts from out of it.
        span = float(self._span)
        share = math.expm1(-new_epochs / span) / math.expm1(-total_epochs / span)
        for average, weight in zip(self.arrays, self.model.trainable_weights, strict=True):
            for start in range(0, len(average), BLOCK_ROWS):
                block = average[start : start + BLOCK_ROWS]
                current = tf.gather(weight.value, tf.range(start, start + len(block)))
                change = np.asarray(current) - block
                change *= share
                block += change

    def _put_in_model(self) -> None:
        if self._is_in_model or not self.arrays:
            return
        self._keep_changes()
        self._update()
        if self.clock[1]:
            self._swap()

    def _swap(self) -> None:
        """Exchange `arrays` with the model's weights, before the other callbacks run."""
        for index, weight in enumerate(self.model.trainable_weights):
            current = weight.numpy()
            weight.assign(self.arrays[index])
            self.arrays[index] = current
        self._is_in_model = not self._is_in_model
        if self._watches_epochs:
            self._watched_values = self._current_values()

    def _keep_changes(self) -> None:
        """Copy to `arrays` whatever the other callbacks have changed in the model."""
        if self._watched_values:
            values = zip(self.arrays, self._current_values(), self._watched_values, strict=True)
            for array, current, earlier in values:
                np.copyto(array, current, where=current != earlier)
            self._watched_values = []


def runs_users_code_at_each_step(callback: keras.callbacks.Callback) -> bool:
    """Return whether a callback has a user's batch hook. Keras's and ours only read there."""
    hooks = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
    modules = (getattr(getattr(callback, name), "__module__", None) or "" for name in hooks)
    return not all(module.startswith(("keras.", _OURS)) for module in modules)


@dataclass(frozen=True)
class FitSettings:
    """The fields of `Settings` that a script decides.

    None means that the value is not known, that it changed during training, or that `Settings`
    cannot express it. `epochs` counts those that ran.

    Attributes:
        optimizer: None if no recipe has it, as with SGD, or Adam with clipping.
        learning_rate: None then too, or if a schedule or a callback changed it between epochs.
        label_smoothing: None if the loss is not a cross-entropy.
        batch_size: None if a data set made the batches.
        class_weight: None if `fit` was given class weights.
        patience: None without an `EarlyStopping`, as is `monitor`.
    """

    optimizer: str | None = None
    learning_rate: float | None = None
    embedding_rate: float | None = None
    label_smoothing: float | None = None
    word_dropout: float | None = None
    average_epochs: float | Off | None = None
    batch_size: int | None = None
    class_weight: str | None = None
    patience: int | None = None
    monitor: str | None = None
    epochs: int | None = None

    def shared_with(self, other: FitSettings) -> FitSettings:
        """Return the values on which the two agree."""
        theirs = asdict(other)
        shared = {name: value for name, value in asdict(self).items() if value == theirs[name]}
        if "optimizer" not in shared:  # a rate means nothing without its optimizer
            shared |= {"learning_rate": None, "embedding_rate": None}
        return FitSettings(**shared)


class RecordSettings(keras.callbacks.Callback):
    """Keeps a `KimCNN`'s `fit_settings` true of all the epochs that it has trained for.

    Args:
        arguments: Those that `fit` was given, by name.
        callbacks: The script's own callbacks.
    """

    def __init__(self, arguments: Mapping[str, Any], callbacks: list[Any]) -> None:
        super().__init__()
        self._given = FitSettings(
            batch_size=_batch_size(arguments),
            class_weight=None if arguments.get("class_weight") else OFF,
        )
        stoppers = [each for each in callbacks if isinstance(each, keras.callbacks.EarlyStopping)]
        if len(stoppers) == 1:
            monitor = _MONITORS.get(stoppers[0].monitor)
            self._given = replace(self._given, patience=int(stoppers[0].patience), monitor=monitor)

    def on_train_begin(self, logs: dict | None = None) -> None:
        self._at_start = self._current()

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        settings = self._current().shared_with(self._at_start)
        earlier = self.model.fit_settings
        epochs = 1
        if earlier:
            settings = settings.shared_with(earlier)
            epochs += earlier.epochs
        self.model.fit_settings = replace(settings, epochs=epochs)

    def _current(self) -> FitSettings:
        model = self.model
        optimizer = _optimizer_settings(model.optimizer)
        return replace(
            self._given,
            optimizer=optimizer.optimizer,
            learning_rate=optimizer.learning_rate,
            embedding_rate=optimizer.embedding_rate,
            label_smoothing=_label_smoothing(model.loss),
            word_dropout=model.word_dropout,
            average_epochs=model.average_epochs,
        )


def _batch_size(arguments: Mapping[str, Any]) -> int | None:
    """Return the size of the batches that Keras cuts from arrays. A data set makes its own."""
    if not all(hasattr(each, "shape") for each in tf.nest.flatten(arguments["x"])):
        return None
    if arguments["batch_size"]:
        return int(arguments["batch_size"])
    return None if arguments.get("steps_per_epoch") else _KERAS_BATCH_SIZE


def _optimizer_settings(optimizer: keras.Optimizer) -> FitSettings:
    """Return the name and the rates from which `make_optimizer` would make this optimizer."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # mixed_float16 wraps it
    try:
        config = optimizer.get_config()
    except NotImplementedError:  # a schedule needs no config in order to train
        return FitSettings()
    rate = config["learning_rate"]
    ratio = config.get("embedding_ratio")
    for name in LEARNING_RATES:
        if _our_options(name) == (type(optimizer), _options(config)):
            return FitSettings(
                optimizer=name,
                learning_rate=_rounded(rate) if POSITIVE.holds(rate) else None,  # or a schedule
                embedding_rate=ratio and _rounded(ratio * LEARNING_RATES[name]),
            )
    return FitSettings()


@functools.cache
def _our_options(name: str) -> tuple[type, dict[str, Any]]:
    optimizer = make_optimizer(Settings(optimizer=name))
    return type(optimizer), _options(optimizer.get_config())


def _options(config: dict[str, Any]) -> dict[str, Any]:
    """Return an optimizer's config without its name and its rates."""
    left_out = ("name", "learning_rate", "embedding_ratio")
    return {key: value for key, value in config.items() if key not in left_out}


def _rounded(rate: float) -> float:
    """Return a rate as it was typed, before Keras stored it in float32."""
    return float(f"{rate:.6g}")


def _label_smoothing(loss: Any) -> float | None:
    """Return the smoothing of a cross-entropy, and None for any other loss."""
    if isinstance(loss, str):
        try:
            loss = keras.losses.get(loss)
        except ValueError:  # a name such as "crossentropy", which only `compile` knows
            return None
    if isinstance(loss, keras.losses.CategoricalCrossentropy | keras.losses.BinaryCrossentropy):
        return float(loss.get_config()["label_smoothing"])
    if isinstance(loss, keras.losses.SparseCategoricalCrossentropy) or loss in _PLAIN_LOSSES:
        return 0.0
    return None
