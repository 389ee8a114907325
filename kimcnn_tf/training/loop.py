"""The epochs: averaging the weights, scoring them on dev data, and stopping early."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from kimcnn_tf.analysis.record import Epoch
from kimcnn_tf.config import AUTO, OFF, Settings
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.optimizers import make_optimizer
from kimcnn_tf.training.batches import Encoded, epoch_batches, steps
from kimcnn_tf.training.calibration import (
    Calibration,
    fit_offsets,
    fit_temperature,
    fit_thresholds,
    to_logits,
)
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.devices import make_stepper

log = logging.getLogger(__name__)

History = list[Epoch]
OnEpoch = Callable[[int, Epoch], None]

# Learning is measured in steps, so epochs and patience follow from the size of the data.
STEP_BUDGET, EPOCH_RANGE = 20_000, (2, 100)
PATIENT_STEPS, PATIENCE_RANGE = 400, (1, 25)
ROUNDS, MAX_ROUND_STEPS = 6, 200  # between rounds we average, show progress and heed Ctrl-C


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int

    @classmethod
    def plan(cls, data: Encoded, settings: Settings) -> Schedule:
        per_epoch = steps(data, settings)
        epochs, patience = settings.epochs, settings.patience
        if epochs == AUTO:
            epochs = int(np.clip(math.ceil(STEP_BUDGET / per_epoch), *EPOCH_RANGE))
        if patience == AUTO:
            patience = int(np.clip(math.ceil(PATIENT_STEPS / per_epoch), *PATIENCE_RANGE))
        return cls(epochs, patience)


def best_epoch(history: History, settings: Settings) -> int:
    """Counted from 1. Without dev data it is the last."""
    if history[0].dev_loss is None:
        return len(history)
    losses, accuracies = np.array([(e.dev_loss, e.dev_accuracy) for e in history]).T
    by_loss = settings.monitor == "loss" or settings.multi_label
    return 1 + int(np.lexsort([losses] if by_loss else [losses, -accuracies])[0])


class Loop:
    """Trains one model. The embedding table is large, so it is copied as little as can be."""

    def __init__(
        self,
        model: KimCNN,
        settings: Settings,
        strategy: tf.distribute.Strategy,
        checkpoints: Checkpoints | None,
        with_offsets: bool,
    ) -> None:
        self.model, self.settings, self.checkpoints = model, settings, checkpoints
        self.with_offsets = with_offsets
        loss = keras.losses.CategoricalCrossentropy(label_smoothing=settings.label_smoothing)
        if settings.multi_label:  # unsmoothed: smoothing would outweigh a rare label's positives
            loss = keras.losses.BinaryCrossentropy()
        with strategy.scope():
            # Without metrics=[], Keras would keep those of the last `compile`.
            model.compile(make_optimizer(settings), loss, metrics=[])
            model.optimizer.build(model.trainable_weights)
        seeds = [v for v in model.variables if v.name == "seed_generator_state"]
        self._state = [*model.trainable_weights, *seeds, *model.optimizer.variables]
        self._take_steps = make_stepper(model, strategy)
        signature = [tf.TensorSpec([None, None], tf.int32)]
        self._predict = tf.function(model.forward, input_signature=signature, autograph=False)

    def snapshot(self) -> list[np.ndarray]:
        """The weights, the dropout's seed and the optimizer's state."""
        return _read(self._state)

    def restore(self, snapshot: Sequence[np.ndarray]) -> None:
        _write(self._state, snapshot)

    def run(
        self,
        phase: str,
        train: Encoded,
        dev: Encoded | None,
        schedule: Schedule,
        on_epoch: OnEpoch | None = None,
    ) -> History:
        """Leaves the best epoch's weights in the model."""
        weights = self.model.trainable_weights
        history, average, best = self._start(phase)
        while not self._finished(history, schedule):
            title = f"{phase} {len(history) + 1}/{schedule.epochs}"
            loss = self._epoch(train, len(history), average, title)
            with self._holding(average):
                if not all(np.isfinite(tf.reduce_sum(weight)) for weight in weights):
                    raise _diverged(len(history))
                history.append(Epoch(loss, *self._score(dev)) if dev else Epoch(loss))
                if best_epoch(history, self.settings) == len(history):
                    best.clear()
                    best += _read(weights)
            if self.checkpoints:
                arrays = {"state": self._state, "average": average, "best": best}
                self.checkpoints.save(phase, list(map(vars, history)), arrays)
            figures = (
                f"{name.replace('_', ' ')} {value:.4f}"
                for name, value in history[-1].figures.items()
            )
            log.info("%s  %s", title, "  ".join(figures))
            if on_epoch:
                on_epoch(len(history), history[-1])

        _write(weights, best)
        return history

    def calibrate(self, dev: Encoded) -> Calibration:
        (logits, offsets), truth = self._dev_logits(dev), dev.indicators()
        temperature, _ = fit_temperature(logits, truth, self.settings.multi_label)
        if self.settings.multi_label:
            return Calibration(
                temperature, offsets, (*fit_thresholds(logits / temperature, truth),)
            )
        return Calibration(temperature, offsets, None)

    def _dev_logits(self, data: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """The logits with each class's offset added, and those offsets."""
        scores = np.concatenate([self._predict(part.padded()) for part in data.in_order()])
        logits = to_logits(scores, self.settings.multi_label)
        offsets = np.zeros(data.classes, np.float32)
        if self.with_offsets:
            offsets = fit_offsets(logits, data.indicators())
        return logits + offsets, offsets

    def _start(self, phase: str) -> tuple[History, list[np.ndarray], list[np.ndarray]]:
        """The history, the averaged weights if any, and the best weights so far."""
        saved = self.checkpoints.load(phase) if self.checkpoints else None
        if saved is None:
            averaged = self.model.trainable_weights if self.settings.average_epochs != OFF else []
            return [], _read(averaged), []
        history, arrays = [Epoch(**epoch) for epoch in saved[0]], saved[1]
        self.restore(arrays["state"])
        log.info("Resuming after %s %d.", phase, len(history))
        return history, list(arrays.get("average", [])), list(arrays["best"])

    @contextlib.contextmanager
    def _holding(self, average: list[np.ndarray]) -> Iterator[None]:
        """Puts the averaged weights in the model for a while."""
        weights = self.model.trainable_weights if average else []
        current = _read(weights)
        _write(weights, average)
        yield
        _write(weights, current)

    def _finished(self, history: History, schedule: Schedule) -> bool:
        waited = len(history) - best_epoch(history, self.settings) if history else 0
        return len(history) >= schedule.epochs or waited >= schedule.patience

    def _epoch(self, data: Encoded, epoch: int, average: list[np.ndarray], title: str) -> float:
        """Trains for an epoch, moves `average` along in place, and returns the mean loss."""
        batches = iter(epoch_batches(data, self.settings, epoch))
        total = steps(data, self.settings)
        stride = min(math.ceil(total / ROUNDS), MAX_ROUND_STEPS)
        self.model.reset_metrics()
        hidden = None if log.isEnabledFor(logging.INFO) else True  # None: unless on a terminal
        with tqdm(desc=title, total=total, unit="step", leave=False, disable=hidden) as bar:
            for done in range(0, total, stride):
                count = min(stride, total - done)
                self._take_steps(batches, tf.constant(count))
                loss = self.model.get_metrics_result()["loss"]
                if not math.isfinite(loss):
                    raise _diverged(epoch)
                if self.settings.average_epochs != OFF:
                    span = self.settings.average_epochs * total
                    # Divided so that the initial weights have no part in the average.
                    so_far = epoch * total + done + count
                    share = math.expm1(-count / span) / math.expm1(-so_far / span)
                    for mean, now in zip(average, _read(self.model.trainable_weights), strict=True):
                        now -= mean
                        now *= share
                        mean += now
                bar.update(count)
        return float(loss)

    def _score(self, dev: Encoded) -> tuple[float, float]:
        """The loss and the accuracy."""
        (logits, _), truth = self._dev_logits(dev), dev.indicators()
        if self.settings.multi_label:
            right = ((logits > 0) == truth).all(axis=1)
        else:
            right = logits.argmax(axis=1) == dev.targets
        # The raw loss rises with overconfidence while accuracy still improves. The kept model
        # is calibrated, so its loss after calibration is the one to watch.
        _, loss = fit_temperature(logits, truth, self.settings.multi_label)
        return loss, float(right.mean())


def _read(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [variable.numpy() for variable in variables]


def _write(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _diverged(epoch: int) -> KimCNNError:
    return KimCNNError(
        f"Training diverged in epoch {epoch + 1}: the loss or a weight is NaN or infinite. "
        "No model was saved. Lower --learning-rate, or check the scale of the vectors."
    )
