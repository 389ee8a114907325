"""Wrapping the network's weights as a `Model`, which the runtime can score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kimcnn_tf.analysis.calibration import Calibration
from kimcnn_tf.config import DEFAULT_CLASS_THRESHOLD, OFF, Settings
from kimcnn_tf.data.labels import Label
from kimcnn_tf.store.model import Model, Weights
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.training.encoding import EncodedRows
from kimcnn_tf.training.validation import Validator
from kimcnn_tf.training.vocabulary import TrainingVocabulary


@dataclass(frozen=True, kw_only=True)
class ModelBuilder:
    """The parts of a model that are fixed before training, and wait for its weights."""

    vocabulary: TrainingVocabulary
    classes: tuple[Label, ...]
    settings: Settings
    tokenizer: Tokenizer

    def validator(self, rows: EncodedRows) -> Validator | None:
        """Return a validator for these rows, or None if there are none."""
        if not rows:
            return None
        return Validator(rows, self._sliced_model, self.settings.fit_class_offsets)

    def final_model(
        self, weights: Weights, calibration: Calibration, trained_on: np.ndarray | None
    ) -> Model:
        """Return the calibrated model, with the words that training never saw added.

        Args:
            weights: The network's weights, whose embeddings hold the seen words.
            calibration: Is applied to the output layer.
            trained_on: The fingerprints of the training texts, if they are all known.
        """
        vocabulary = self.vocabulary
        calibrated = weights.with_scaled_logits(1 / calibration.temperature, calibration.offsets)
        return Model(
            vocabulary=vocabulary.words,
            classes=self.classes,
            settings=self.settings,
            weights=calibrated.with_words(vocabulary.unseen_embeddings),
            characters=self.tokenizer.characters,
            temperature=calibration.temperature,
            thresholds=calibration.thresholds,
            default_vectors=vocabulary.has_default_vectors,
            num_spelling_words=0 if self.settings.spelling == OFF else vocabulary.num_trained_words,
            trained_on=trained_on,
        )

    def _sliced_model(self, weights: Weights, word_ids: np.ndarray) -> Model:
        """Return an uncalibrated model that has only the words with these ids."""
        thresholds = None
        if self.settings.multi_label:
            thresholds = (DEFAULT_CLASS_THRESHOLD,) * len(self.classes)
        return Model(
            vocabulary=tuple(self.vocabulary.seen[i] for i in word_ids),
            classes=self.classes,
            settings=self.settings,
            weights=weights,
            characters=self.tokenizer.characters,
            thresholds=thresholds,
        )
