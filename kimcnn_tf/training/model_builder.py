"""Wrapping the network's weights as a `Model`, which the runtime can score."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kimcnn_tf.analysis.calibration import Calibration
from kimcnn_tf.config import DEFAULT_CLASS_THRESHOLD, OFF, Settings
from kimcnn_tf.data.labels import Label
from kimcnn_tf.store.model import Model, Weights
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.training.encoding import EncodedRows
from kimcnn_tf.training.linear_branch import FittedBranch
from kimcnn_tf.training.validation import Validator
from kimcnn_tf.training.word_selection import TrainingVocabulary


@dataclass(frozen=True, kw_only=True)
class ModelBuilder:
    """The parts of a model that are fixed before training, and wait for its weights."""

    vocabulary: TrainingVocabulary
    classes: tuple[Label, ...]
    settings: Settings
    tokenizer: Tokenizer

    def validator(self, rows: EncodedRows, with_accuracy: bool = True) -> Validator | None:
        """Return a validator for these rows, or None if there are none."""
        if not rows:
            return None
        return Validator(rows, self._sliced_model, self.settings.fit_class_offsets, with_accuracy)

    def final_model(
        self,
        weights: Weights,
        branch: FittedBranch | None,
        calibration: Calibration,
        trained_on: np.ndarray | None,
    ) -> Model:
        """Return the calibrated model, with the words that training never saw added.

        Args:
            weights: The network's weights, whose embeddings hold the seen words.
            branch: The bag-of-words branch, if the model gets one.
            calibration: Is applied to the output layer and to the branch.
            trained_on: The fingerprints of the training texts, if they are all known.
        """
        vocabulary = self.vocabulary
        weights = weights.with_words(vocabulary.unseen_embeddings)
        offsets = calibration.offsets
        linear_bias = None
        if branch:
            weights = replace(weights, linear=branch.weights)
            offsets = offsets + branch.model.bias
            linear_bias = tuple(branch.model.bias.tolist())
        return Model(
            vocabulary=vocabulary.words,
            classes=self.classes,
            settings=self.settings,
            weights=weights.with_scaled_logits(1 / calibration.temperature, offsets),
            characters=self.tokenizer.characters,
            temperature=calibration.temperature,
            thresholds=calibration.thresholds,
            default_vectors=vocabulary.has_default_vectors,
            num_spelling_words=0 if self.settings.spelling == OFF else vocabulary.num_trained_words,
            trained_on=trained_on,
            linear_bias=linear_bias,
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
