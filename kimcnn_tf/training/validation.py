"""Score weights on held-out rows, and stop training when those scores no longer improve.

The runtime does the scoring, so the network goes on undisturbed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.config import AUTO, PAD, UNKNOWN, Settings
from kimcnn_tf.errors import DivergedError
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.weights import get_weights
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.calibration import (
    Calibration,
    Output,
    fit_offsets,
    fit_temperature,
    fit_thresholds,
)
from kimcnn_tf.scoring.metrics import Counts, LabelPairs
from kimcnn_tf.scoring.record import Epoch
from kimcnn_tf.store.model import Model, Weights, default_thresholds
from kimcnn_tf.text.vocabulary import Ids
from kimcnn_tf.training.preparation import TrainingData
from kimcnn_tf.training.rows import EncodedRows


class Validator:
    """Scores and calibrates a network's weights on some held-out rows.

    It gives the runtime only the words of those rows, which keeps each epoch's scoring cheap,
    whatever the size of the vocabulary.

    Args:
        data: The run's words, classes and settings.
    """

    def __init__(self, rows: EncodedRows, data: TrainingData) -> None:
        self._targets = rows.targets
        self._true = LabelPairs.of(rows.hard_labels)
        self._output = rows.output
        self._data = data
        ids = rows.packed_ids()
        self._word_ids = np.union1d([PAD, UNKNOWN], ids.values)
        self._words = tuple(data.vocabulary.words[i] for i in self._word_ids)
        sliced_ids = np.searchsorted(self._word_ids, ids.values).astype(np.int32)
        self._ids = Ids(values=sliced_ids, bounds=ids.bounds)

    def logits(self, weights: Weights) -> np.ndarray:
        """Return the uncalibrated logits `[rows, classes]` of a network's weights."""
        ids = self._word_ids
        channels = tuple(channel[ids[ids < len(channel)]] for channel in weights.channels)
        return self._sliced_logits(replace(weights, channels=channels))

    def score(self, network: KimCNN, training_loss: float) -> Epoch:
        """Return the scores that the network would have once calibrated.

        The raw loss rises with overconfidence while accuracy still improves. The model that is
        kept gets calibrated, so its loss after calibration is the one to watch.
        """
        logits = self._sliced_logits(get_weights(network, self._word_ids))
        logits += self._class_offsets(logits)
        _, loss = fit_temperature(logits, self._targets, self._output)
        if not self._data.task.splits.has_labels:  # agreement with a teacher is no accuracy
            return Epoch(loss=training_loss, dev_loss=loss)
        return Epoch.scored(training_loss, loss, self.count(logits), self._output)

    def count(self, logits: np.ndarray) -> Counts:
        """Count each class's labels, if these logits decide."""
        y_pred = logits > 0 if self._output is Output.SIGMOID else logits.argmax(axis=1)
        return Counts.by_class(self._true, LabelPairs.of(y_pred), logits.shape[1])

    def calibrate(self, logits: np.ndarray, max_temperature: float) -> Calibration:
        """Fit the class offsets, the temperature and, if multi-label, each class's threshold.

        `logits` is overwritten, since a copy may take hundreds of megabytes.
        """
        offsets = self._class_offsets(logits)
        logits += offsets
        temperature, _ = fit_temperature(
            logits, self._targets, self._output, max_temperature=max_temperature
        )
        thresholds = None
        if self._output is Output.SIGMOID:
            logits /= temperature
            thresholds = tuple(fit_thresholds(logits, self._targets))
        return Calibration(temperature=temperature, offsets=offsets, thresholds=thresholds)

    def _sliced_logits(self, weights: Weights) -> np.ndarray:
        """Return the logits of weights whose embeddings hold the rows `self._word_ids`."""
        data = self._data
        model = Model(
            vocabulary=self._words,
            classes=tuple(data.task.classes),
            settings=data.settings,
            weights=weights,
            characters=data.vocabulary.tokenizer.characters,
            thresholds=default_thresholds(data.settings, len(data.task.classes)),
        )
        return Predictor(model).logits(self._ids)

    def _class_offsets(self, logits: np.ndarray) -> np.ndarray:
        if self._data.settings.fit_class_offsets:
            return fit_offsets(logits, self._targets)
        return np.zeros(logits.shape[1], np.float32)


@dataclass(frozen=True, kw_only=True)
class StepBudget:
    """A number of steps, to be spent in whole epochs.

    Learning is measured in steps, so small data gets more epochs and more patience.
    """

    steps: int
    min_epochs: int
    max_epochs: int

    def epochs(self, steps_per_epoch: int) -> int:
        """Return the number of epochs that takes about these steps."""
        epochs = math.ceil(self.steps / steps_per_epoch)
        return min(max(epochs, self.min_epochs), self.max_epochs)


TRAINING = StepBudget(steps=20_000, min_epochs=2, max_epochs=100)
# Without validation rows nothing says when to stop, so the whole budget is spent.
TRAINING_WITHOUT_VALIDATION = StepBudget(steps=400, min_epochs=4, max_epochs=100)
SHORT_PATIENCE = StepBudget(steps=100, min_epochs=1, max_epochs=25)
LONG_PATIENCE = StepBudget(steps=400, min_epochs=1, max_epochs=25)
# An automatic patience is renewed only if the validation loss falls by this share.
MIN_IMPROVEMENT = 0.01


class EarlyStopping(keras.callbacks.Callback):
    """Ends training, with "auto" worked out from the size of the data, and restores the best epoch.

    It adds the scores to each epoch's logs, for the callbacks after it.

    Args:
        validator: Scores the network, if there are rows for that.

    Attributes:
        history: The scores of each finished epoch.
        best_weights: The trainable weights of the best epoch so far, while training goes on.
        max_epochs: Training never goes on for longer.
        patience: Training stops after this many epochs without an improvement.
        monitor_loss: Whether epochs are ranked by validation loss, rather than by accuracy.
        min_improvement: The share by which the loss must fall to count as an improvement.
    """

    def __init__(
        self,
        settings: Settings,
        steps_per_epoch: int,
        validator: Validator | None,
        is_student: bool,
    ) -> None:
        super().__init__()
        self._validator = validator
        self.history: list[Epoch] = []
        self.best_weights: list[np.ndarray] = []
        epochs = settings.epochs
        if epochs == AUTO:
            budget = TRAINING if validator else TRAINING_WITHOUT_VALIDATION
            epochs = budget.epochs(steps_per_epoch)
        self.max_epochs = epochs
        self.monitor_loss = settings.monitor == "loss"
        self.min_improvement = 0.0
        if settings.patience != AUTO:
            self.patience = settings.patience
        elif not self.monitor_loss:
            # Accuracy wavers, and needs longer to show a trend.
            self.patience = LONG_PATIENCE.epochs(steps_per_epoch)
        elif is_student:
            # A student gains for long, and the teacher's entropy is a floor under its loss.
            self.patience = LONG_PATIENCE.epochs(steps_per_epoch)
            self.min_improvement = MIN_IMPROVEMENT / 2
        else:
            self.patience = SHORT_PATIENCE.epochs(steps_per_epoch)
            self.min_improvement = MIN_IMPROVEMENT

    @property
    def best_epoch(self) -> int:
        """The epoch to keep, counted from 1. Without validation rows it is the last."""
        return self._best_of(self.history)

    @property
    def is_over(self) -> bool:
        """Whether training should stop after the epochs in `history`."""
        history = self.history
        if len(history) >= self.max_epochs:
            return True
        if len(history) <= self.patience or not self._validator:
            return False
        earlier_best = self._best_of(history[: -self.patience])
        if self.best_epoch == earlier_best:
            return True
        loss = history[self.best_epoch - 1].dev_loss or 0.0
        earlier_loss = history[earlier_best - 1].dev_loss or 0.0
        return self.min_improvement > 0 and loss > earlier_loss * (1 - self.min_improvement)

    def on_train_batch_end(self, batch: int, logs: dict) -> None:
        self._require_finite(logs["loss"])

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        weights = self.model.trainable_weights
        self._require_finite(sum(float(tf.reduce_sum(weight.value)) for weight in weights))
        scores = Epoch(loss=logs["loss"])
        if self._validator:
            scores = self._validator.score(self.model, scores.loss)
        self.history.append(scores)
        logs |= {name.replace("dev_", "val_"): value for name, value in scores.figures.items()}
        self.model.stop_training |= self.is_over
        if self.best_epoch == len(self.history):
            self.best_weights = []  # freed before the copies are made
            if self._validator and not self.model.stop_training:
                self.best_weights = [weight.numpy() for weight in weights]

    def on_train_end(self, logs: dict | None = None) -> None:
        if self.model.stop_training and self.best_epoch < len(self.history):
            for weight, best in zip(self.model.trainable_weights, self.best_weights, strict=True):
                weight.assign(best)

    def _best_of(self, history: Sequence[Epoch]) -> int:
        if not self._validator:
            return len(history)
        losses = np.array([epoch.dev_loss for epoch in history])
        if self.monitor_loss:
            return 1 + int(np.argsort(losses, kind="stable")[0])
        accuracies = np.array([epoch.dev_accuracy for epoch in history])
        # The highest accuracy wins, and the lower loss breaks a tie.
        return 1 + int(np.lexsort([losses, -accuracies])[0])

    def _require_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise DivergedError(
                f"Training diverged in epoch {len(self.history) + 1}: the loss or a weight is NaN "
                "or infinite. No model was saved. Lower --learning-rate, or check the scale of the "
                "vectors."
            )
