"""Finding out with which settings a script's own `fit` runs."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from kimcnn_tf.config import LEARNING_RATES, OFF, Off, Settings
from kimcnn_tf.model.optimizers import make_optimizer
from kimcnn_tf.rules import POSITIVE

_KERAS_BATCH_SIZE = 32  # of arrays, if `fit` is given none
_MONITORS = {"val_loss": "loss", "val_accuracy": "accuracy"}
_PLAIN_LOSSES = (
    keras.losses.sparse_categorical_crossentropy,
    keras.losses.categorical_crossentropy,
    keras.losses.binary_crossentropy,
)


@dataclass(frozen=True)
class FitSettings:
    """The fields of `Settings` that a script decides.

    None means that the value is not known, that it changed during training, or that `Settings`
    cannot express it. `epochs` counts those that ran.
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
    config = optimizer.get_config()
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
        loss = keras.losses.get(loss)
    if isinstance(loss, keras.losses.CategoricalCrossentropy | keras.losses.BinaryCrossentropy):
        return float(loss.get_config()["label_smoothing"])
    if isinstance(loss, keras.losses.SparseCategoricalCrossentropy) or loss in _PLAIN_LOSSES:
        return 0.0
    return None
