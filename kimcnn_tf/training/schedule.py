"""How long to train, and which epoch to keep."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.analysis.record import Epoch
from kimcnn_tf.config import AUTO, Settings

# Learning is measured in steps, so epochs and patience follow from the size of the data.
STEP_BUDGET, EPOCH_RANGE = 20_000, (2, 100)
BLIND_STEPS, BLIND_EPOCHS = 400, (4, 100)  # without dev rows, which would say when to stop
PATIENT_STEPS, PATIENCE_RANGE = 100, (1, 25)
MIN_GAIN = 0.01  # of the dev loss; a smaller one does not renew an automatic patience


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int
    by_loss: bool
    min_gain: float

    @classmethod
    def plan(
        cls, steps: int, settings: Settings, with_dev: bool = True, taught: bool = False
    ) -> Schedule:
        """`steps` are those of one epoch."""

        def epochs_of(budget: int, limits: tuple[int, int]) -> int:
            return int(np.clip(math.ceil(budget / steps), *limits))

        epochs, patience = settings.epochs, settings.patience
        by_loss = settings.monitor == "loss" or settings.multi_label
        if epochs == AUTO:
            budget = (STEP_BUDGET, EPOCH_RANGE) if with_dev else (BLIND_STEPS, BLIND_EPOCHS)
            epochs = epochs_of(*budget)
        if patience != AUTO:
            return cls(epochs, patience, by_loss, 0)
        if not by_loss:  # accuracy wavers, and needs longer to show a trend
            return cls(epochs, epochs_of(4 * PATIENT_STEPS, PATIENCE_RANGE), by_loss, 0)
        if taught:  # a student gains for long, and its loss has the teacher's doubt as a floor
            return cls(epochs, epochs_of(4 * PATIENT_STEPS, PATIENCE_RANGE), by_loss, MIN_GAIN / 2)
        return cls(epochs, epochs_of(PATIENT_STEPS, PATIENCE_RANGE), by_loss, MIN_GAIN)

    def best_epoch(self, history: Sequence[Epoch]) -> int:
        """Counted from 1. Without dev data it is the last."""
        if history[0].dev_loss is None:
            return len(history)
        losses, accuracies = np.array([(e.dev_loss, e.dev_accuracy) for e in history]).T
        return 1 + int(np.lexsort([losses] if self.by_loss else [losses, -accuracies])[0])

    def is_over(self, history: Sequence[Epoch]) -> bool:
        if len(history) >= self.epochs:
            return True
        if len(history) <= self.patience or history[0].dev_loss is None:
            return False
        best, before = self.best_epoch(history), self.best_epoch(history[: -self.patience])
        now, then = (history[epoch - 1].dev_loss or 0 for epoch in (best, before))
        return best == before or (self.min_gain > 0 and now > then * (1 - self.min_gain))
