"""From a fitted network's weights to a calibrated `Model`."""

from __future__ import annotations

from dataclasses import replace

from kimcnn_tf.analysis.calibration import MAX_TEMPERATURE, Calibration
from kimcnn_tf.model.low_rank import small_model
from kimcnn_tf.store.model import Model, Weights
from kimcnn_tf.training.linear.blending import MIN_CNN_WEIGHT
from kimcnn_tf.training.linear.models import FittedBranch
from kimcnn_tf.training.preparation import TrainingData
from kimcnn_tf.training.transfer import inherit_calibration
from kimcnn_tf.training.validation import Validator


def calibrate(data: TrainingData, cnn: Weights, branch: FittedBranch | None) -> Calibration:
    """Fit a calibration to the dev rows, or keep the parent's if they are too few."""
    dev = data.encoded.dev
    if not dev or data.follows_parent:
        return inherit_calibration(data.parent, data.classes, data.settings.multi_label)
    validator = Validator(dev, data)
    logits = validator.logits(cnn)
    max_temperature = MAX_TEMPERATURE
    if branch:
        logits += branch.logits(dev)
        max_temperature /= MIN_CNN_WEIGHT  # the blend was divided by the CNN's weight
    return validator.calibrate(logits, max_temperature)


def assemble_model(
    data: TrainingData,
    cnn: Weights,
    branch: FittedBranch | None,
    calibration: Calibration,
    *,
    trained_on_dev: bool = False,
) -> Model:
    """Return the calibrated model, with the words that training never saw added.

    A small model is reduced here, so that every score and threshold is that of the saved weights.

    Args:
        data: What the network was trained on.
        cnn: The network's weights, whose embeddings hold the seen words.
        branch: The bag-of-words branch, if the model gets one.
        calibration: Is applied to the output layer and to the branch.
        trained_on_dev: Whether the weights were refitted on the dev rows.
    """
    vocabulary = data.vocabulary
    weights = cnn.with_words(vocabulary.unseen_embeddings)
    offsets = calibration.offsets
    linear_bias = None
    if branch:
        weights = replace(weights, linear=branch.weights)
        offsets = offsets + branch.model.bias
        linear_bias = tuple(branch.model.bias.tolist())
    words = vocabulary.words_before_refit
    num_spelling_words = vocabulary.num_spelling_words_before_refit
    if trained_on_dev:
        words = vocabulary.words
        num_spelling_words = vocabulary.num_spelling_words
    inherited_columns = data.parent.text_columns if data.parent else ()
    inherited_texts = data.parent.trained_on if data.parent else None
    model = Model(
        vocabulary=words,
        classes=data.classes,
        settings=data.settings,
        weights=weights.with_scaled_logits(1 / calibration.temperature, offsets),
        characters=data.tokenizer.characters,
        temperature=calibration.temperature,
        thresholds=calibration.thresholds,
        default_vectors=vocabulary.has_default_vectors,
        num_spelling_words=num_spelling_words,
        trained_on=data.splits.fingerprints(trained_on_dev, inherited_texts),
        linear_bias=linear_bias,
        label_map=data.label_map.entries,
        text_columns=data.splits.train.text_columns or inherited_columns,
    )
    return small_model(model) if data.settings.small else model
