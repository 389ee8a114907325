"""Scoring weights on held-out rows. The runtime does it, so the network goes on undisturbed."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kimcnn_tf.analysis.calibration import Calibration, fit_offsets, fit_temperature, fit_thresholds
from kimcnn_tf.config import PAD, UNKNOWN
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model, Weights
from kimcnn_tf.text.vocabulary import Ids
from kimcnn_tf.training.encoding import EncodedRows

# Makes a model of some weights, and of the ids of the words that their embeddings hold.
ModelFactory = Callable[[Weights, np.ndarray], Model]


class ValidationScores(NamedTuple):
    loss: float
    accuracy: float | None


class Validator:
    """Scores and calibrates weights on some held-out rows.

    Only the words of those rows matter, so pass weights whose embeddings are sliced to the ids in
    `self.word_ids`. That keeps each epoch's scoring cheap, whatever the size of the vocabulary.

    Args:
        rows: The held-out rows.
        make_model: Wraps such weights as a model, for the runtime.
        fit_class_offsets: Whether each class's logit is shifted to suit the rows' mix of classes.
        with_accuracy: Whether to give an accuracy. Agreement with a teacher alone is none.
    """

    def __init__(
        self,
        rows: EncodedRows,
        make_model: ModelFactory,
        fit_class_offsets: bool,
        with_accuracy: bool = True,
    ) -> None:
        self._targets = rows.targets
        self._multi_label = rows.multi_label
        self._make_model = make_model
        self._fit_class_offsets = fit_class_offsets
        self._with_accuracy = with_accuracy
        ids = rows.packed_ids()
        self.word_ids = np.union1d([PAD, UNKNOWN], ids.values)
        sliced_ids = np.searchsorted(self.word_ids, ids.values).astype(np.int32)
        self._ids = Ids(values=sliced_ids, bounds=ids.bounds)

    def logits(self, weights: Weights) -> np.ndarray:
        """Return the uncalibrated logits `[rows, classes]`."""
        predictor = Predictor(self._make_model(weights, self.word_ids))
        return predictor.logits(self._ids)

    def score(self, weights: Weights) -> ValidationScores:
        """Return the loss and the accuracy that these weights would have once calibrated.

        The raw loss rises with overconfidence while accuracy still improves. The model that is
        kept gets calibrated, so its loss after calibration is the one to watch.
        """
        logits = self.logits(weights)
        logits += self._class_offsets(logits)
        _, loss = fit_temperature(logits, self._targets, self._multi_label)
        if not self._with_accuracy:
            return ValidationScores(loss=loss, accuracy=None)
        if self._multi_label:
            is_correct = ((logits > 0) == self._targets).all(axis=1)
        elif self._targets.ndim == 2:  # soft targets
            is_correct = logits.argmax(axis=1) == self._targets.argmax(axis=1)
        else:
            is_correct = logits.argmax(axis=1) == self._targets
        return ValidationScores(loss=loss, accuracy=float(is_correct.mean()))

    def calibrate(self, logits: np.ndarray) -> Calibration:
        """Fit the class offsets, the temperature and, if multi-label, each class's threshold.

        `logits` is overwritten, since a copy may take hundreds of megabytes.
        """
        offsets = self._class_offsets(logits)
        logits += offsets
        temperature, _ = fit_temperature(logits, self._targets, self._multi_label)
        thresholds = None
        if self._multi_label:
            logits /= temperature
            thresholds = tuple(fit_thresholds(logits, self._targets))
        return Calibration(temperature=temperature, offsets=offsets, thresholds=thresholds)

    def _class_offsets(self, logits: np.ndarray) -> np.ndarray:
        if self._fit_class_offsets:
            return fit_offsets(logits, self._targets)
        return np.zeros(logits.shape[1], np.float32)
