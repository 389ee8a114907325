"""From labelled texts to a trained, calibrated model.

The command, the classifier, cross-validation and tuning all call `train`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.data.splits import Splits
from kimcnn_tf.model.build import build_network
from kimcnn_tf.model.low_rank import small_model
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.weights import get_weights, set_weights
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.calibration import MAX_TEMPERATURE, Calibration
from kimcnn_tf.scoring.record import Epoch, RunRecord
from kimcnn_tf.store.model import Model, Weights
from kimcnn_tf.teachers.distiller import PseudoLabels
from kimcnn_tf.training.branch import MIN_CNN_WEIGHT, BranchChoice, choose_branch
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.fitting import fit, free_optimizer, refit
from kimcnn_tf.training.linear_models import FittedBranch
from kimcnn_tf.training.preparation import TrainingData, prepare_data
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.summary import start_record
from kimcnn_tf.training.transfer import inherit_calibration, inherit_weights
from kimcnn_tf.training.validation import Validator

log = logger(__name__)

# The share of the learning rate at which classes are added to filters that only made-up texts keep.
REHEARSAL_RATE = 1 / 3


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """A trained model, and what its evaluation needs to know about the run.

    Attributes:
        model: The final model. Its settings are those that were really used.
        model_before_refit: A model that has not trained on the dev rows. Without a refit it is
            `model` itself.
        splits: The data, with the dev rows that were held out.
        pseudo_labels: The teacher's labels, if there was one.
        has_rehearsed: Whether made-up texts stood in for some of a parent's classes.
        branch_choice: Whether the model has the linear branch, and with which factors.
        calibration: What the dev rows chose.
        record: The description of the run, which is only shown and saved.
    """

    model: Model
    model_before_refit: Model
    splits: Splits
    pseudo_labels: PseudoLabels | None
    has_rehearsed: bool
    branch_choice: BranchChoice
    calibration: Calibration
    record: RunRecord

    @property
    def history(self) -> list[Epoch]:
        """The scores of each epoch. There are none if a user's script trained the network."""
        return self.record.training.history if self.record.training else []

    @property
    def best_epoch(self) -> int:
        """The epoch that was kept, counted from 1."""
        assert self.record.training
        return self.record.training.best_epoch


def train(
    run: Run,
    *,
    strategy: tf.distribute.Strategy | None = None,
    checkpoints: Checkpoints | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    reference: BranchChoice | None = None,
) -> TrainingResult:
    """Train and calibrate a model.

    Args:
        run: What to train on. If it has no dev rows, some training rows are held out as such.
        strategy: The devices to train on. By default, the current strategy.
        checkpoints: Where the run saves its state, and resumes from.
        callbacks: Keras callbacks, which see the epochs before the refit.
        reference: Another model's choice of the linear branch, to be followed. It gives a fold
            scores that are comparable with the final model's.
    """
    strategy = strategy or tf.distribute.get_strategy()
    data, embeddings = prepare_data(run)
    record = start_record(data)
    network = _build_network(data, embeddings, strategy)
    del embeddings  # as large as a channel

    training = fit(network, data, checkpoints, callbacks)
    if not data.settings.refit:
        free_optimizer(network)

    cnn = get_weights(network)
    result = finish(data, cnn, replace(record, training=training), reference)
    if not data.settings.refit:
        return result

    # Train briefly on the dev rows too, so that no label is wasted.
    rows = data.encoded.refit_rows(training.best_epoch, data.settings.seed)
    refit(network, rows, data.settings)
    free_optimizer(network)
    cnn = get_weights(network)
    branch = choose_branch(data, cnn, result.branch_choice, with_dev=True).branch
    refitted = _assemble_model(data, cnn, branch, result.calibration, trained_on_dev=True)
    return replace(result, model=refitted)


def finish(
    data: TrainingData, cnn: Weights, record: RunRecord, reference: BranchChoice | None = None
) -> TrainingResult:
    """Add the linear branch to a fitted network, which may be a script's, and calibrate the sum."""
    choice = choose_branch(data, cnn, reference)
    calibration = _calibrate(data, cnn, choice.branch)
    model = _assemble_model(data, cnn, choice.branch, calibration)
    return TrainingResult(
        model=model,
        model_before_refit=model,
        splits=data.splits,
        pseudo_labels=data.pseudo_labels,
        has_rehearsed=data.is_rehearsing,
        branch_choice=choice,
        calibration=calibration,
        record=replace(record, linear=choice.summary),
    )


def _build_network(
    data: TrainingData, embeddings: np.ndarray, strategy: tf.distribute.Strategy
) -> KimCNN:
    """Return the compiled network, with any parent's weights."""
    settings = data.settings
    if data.adds_classes_by_rehearsal:
        settings = replace(settings, learning_rate=REHEARSAL_RATE * settings.rate)
    with strategy.scope():
        trained_words = data.vocabulary.num_trained_words
        network = build_network(
            embeddings, len(data.classes), settings, settings.seed, trained_words
        )
    if data.parent:
        fresh = get_weights(network)
        inherited = inherit_weights(fresh, data.vocabulary.words, data.classes, data.parent)
        set_weights(network, inherited)
    return network


def _calibrate(data: TrainingData, cnn: Weights, branch: FittedBranch | None) -> Calibration:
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


def _assemble_model(
    data: TrainingData,
    cnn: Weights,
    branch: FittedBranch | None,
    calibration: Calibration,
    *,
    trained_on_dev: bool = False,
) -> Model:
    """Return the calibrated model.

    A small model is reduced here, so that every score and threshold is that of the saved weights.

    Args:
        cnn: The network's weights.
        branch: The bag-of-words branch, if the model gets one.
        calibration: Is applied to the output layer and to the branch.
        trained_on_dev: Whether the weights were refitted on the dev rows.
    """
    vocabulary = data.vocabulary
    weights = cnn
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
    inherited_label_columns = data.parent.label_columns if data.parent else ()
    inherited_texts = data.parent.trained_on if data.parent else None
    model = Model(
        vocabulary=words,
        classes=data.classes,
        settings=data.settings,
        weights=weights.with_scaled_logits(1 / calibration.temperature, offsets),
        characters=data.tokenizer.characters,
        temperature=calibration.temperature,
        thresholds=calibration.thresholds,
        default_source=vocabulary.default_source,
        reading=vocabulary.reading,
        num_spelling_words=num_spelling_words,
        trained_on=data.splits.fingerprints(trained_on_dev, inherited_texts),
        linear_bias=linear_bias,
        label_map=data.label_map.entries,
        text_columns=data.splits.train.text_columns or inherited_columns,
        label_columns=data.splits.train.label_columns or inherited_label_columns,
        other_class=data.other_class,
    )
    return small_model(model) if data.settings.small else model
