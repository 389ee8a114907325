"""Scoring weights on the dev rows. The runtime does it, so the network goes on undisturbed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kimcnn_tf.analysis.calibration import Calibration, fit_offsets, fit_temperature, fit_thresholds
from kimcnn_tf.config import PAD, UNKNOWN
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model, Weights
from kimcnn_tf.text.vocabulary import Ids
from kimcnn_tf.training.batches import Encoded


class Judge:
    """Its methods take weights whose channels hold only the rows `words`.

    `model_of` makes a model of such weights and those rows' numbers.
    """

    def __init__(
        self, dev: Encoded, model_of: Callable[[Weights, np.ndarray], Model], with_offsets: bool
    ) -> None:
        self.dev, self.truth = dev, dev.indicators()
        self.model_of, self.with_offsets = model_of, with_offsets
        ids = np.frombuffer(b"".join(dev.ids), np.int32)
        self.words = np.union1d([PAD, UNKNOWN], ids)
        places = np.searchsorted(self.words, ids).astype(np.int32)
        self._ids = Ids(places, np.append(0, np.cumsum(dev.lengths)))

    def score(self, weights: Weights) -> tuple[float, float]:
        """The loss and the accuracy."""
        logits, _ = self._logits(weights)
        if self.dev.multi_label:
            right = ((logits > 0) == self.truth).all(axis=1)
        else:
            right = logits.argmax(axis=1) == self.truth.argmax(axis=1)
        # The raw loss rises with overconfidence while accuracy still improves. The kept model
        # is calibrated, so its loss after calibration is the one to watch.
        return fit_temperature(logits, self.truth, self.dev.multi_label)[1], float(right.mean())

    def calibrate(self, weights: Weights) -> Calibration:
        logits, offsets = self._logits(weights)
        temperature, _ = fit_temperature(logits, self.truth, self.dev.multi_label)
        if not self.dev.multi_label:
            return Calibration(temperature, offsets, None)
        return Calibration(
            temperature, offsets, (*fit_thresholds(logits / temperature, self.truth),)
        )

    def _logits(self, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """The logits with each class's offset added, and those offsets."""
        predictor = Predictor(self.model_of(weights, self.words))
        logits = predictor.head.logits(predictor.features(self._ids))
        offsets = np.zeros(self.dev.classes, np.float32)
        if self.with_offsets:
            offsets = fit_offsets(logits, self.truth)
        return logits + offsets, offsets
