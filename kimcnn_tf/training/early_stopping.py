"""When training stops, and which epoch is kept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.config import AUTO, Settings
from kimcnn_tf.scoring.record import Epoch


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


class EarlyStopping:
    """The rule that ends training, with "auto" worked out from the size of the data.

    Attributes:
        max_epochs: Training never goes on for longer.
        patience: Training stops after this many epochs without an improvement.
        monitor_loss: Whether epochs are ranked by validation loss, rather than by accuracy.
        min_improvement: The share by which the loss must fall to count as an improvement.
    """

    def __init__(
        self, settings: Settings, steps_per_epoch: int, *, has_validation: bool, is_student: bool
    ) -> None:
        epochs = settings.epochs
        if epochs == AUTO:
            budget = TRAINING if has_validation else TRAINING_WITHOUT_VALIDATION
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

    def best_epoch(self, history: Sequence[Epoch]) -> int:
        """Return the epoch to keep, counted from 1. Without validation rows it is the last."""
        if history[0].dev_loss is None:
            return len(history)
        losses = np.array([epoch.dev_loss for epoch in history])
        if self.monitor_loss:
            return 1 + int(np.argsort(losses, kind="stable")[0])
        accuracies = np.array([epoch.dev_accuracy for epoch in history])
        # The highest accuracy wins, and the lower loss breaks a tie.
        return 1 + int(np.lexsort([losses, -accuracies])[0])

    def should_stop(self, history: Sequence[Epoch]) -> bool:
        """Return whether training is over after the epochs in `history`."""
        if len(history) >= self.max_epochs:
            return True
        if len(history) <= self.patience or history[0].dev_loss is None:
            return False
        best = self.best_epoch(history)
        earlier_best = self.best_epoch(history[: -self.patience])
        if best == earlier_best:
            return True
        loss = history[best - 1].dev_loss or 0.0
        earlier_loss = history[earlier_best - 1].dev_loss or 0.0
        return self.min_improvement > 0 and loss > earlier_loss * (1 - self.min_improvement)
