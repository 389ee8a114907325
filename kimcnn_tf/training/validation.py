"""Scoring weights on held-out rows. The runtime does it, so the network goes on undisturbed."""

from dataclasses import replace

import numpy as np

from kimcnn_tf.config import PAD, UNKNOWN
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
