"""From a task to a trained, calibrated model. A run, each fold and each trial call `train`."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.config import OFF
from kimcnn_tf.model.build import build_network, compile_by_settings
from kimcnn_tf.model.low_rank import small_model
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.weights import get_weights
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.calibration import MAX_TEMPERATURE, Calibration, shift_toward_rare_classes
from kimcnn_tf.scoring.record import Epoch, RunRecord
from kimcnn_tf.store.model import Model, Weights
from kimcnn_tf.store.tensors import rounded_for_storage
from kimcnn_tf.training.branch import MIN_CNN_WEIGHT, BranchChoice, choose_branch
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.embeddings import build_vocabulary
from kimcnn_tf.training.fitting import fit, free_optimizer, refit
from kimcnn_tf.training.linear_models import FittedBranch
from kimcnn_tf.training.preparation import TrainingData, start_record
from kimcnn_tf.training.rehearsal import with_rehearsal, without_rehearsed_texts
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.validation import Validator

# The share of the learning rate at which classes are added to filters that only made-up texts keep.
REHEARSAL_RATE = 1 / 3


@dataclass(frozen=True, kw_only=True)
class TrainedModel:
    """A model, with what its training found out.

    Attributes:
        task: The task as it was trained: with its dev rows, its soft rows and the settings used.
        model: The final model.
        before_refit: The model before it trained on the dev rows, if it did.
        branch_choice: Whether the model has the linear branch, and with which factors.
        calibration: What the dev rows chose.
        record: The description of the training, which is only shown and saved.
        is_fold: Whether it was trained only to predict its test rows.
    """

    task: Task
    model: Model
    before_refit: Model | None = None
    branch_choice: BranchChoice
    calibration: Calibration
    record: RunRecord
    is_fold: bool = False

    @functools.cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.model)

    @functools.cached_property
    def for_dev_rows(self) -> TrainedModel:
        """The model that has not trained on the dev rows, with no test rows to be scored on."""
        task = replace(self.task, splits=replace(self.task.splits, test=None))
        return replace(self, task=task, model=self.before_refit or self.model, before_refit=None)

    @property
    def history(self) -> list[Epoch]:
        """The scores of each epoch. There are none if a user's script trained the network."""
        return self.record.training.history if self.record.training else []

    @property
    def best_epoch(self) -> int:
        """The epoch that was kept, counted from 1."""
        assert self.record.training
        return self.record.training.best_epoch

    def changed(self, change: Callable[[Model], Model]) -> TrainedModel:
        """Return this with a function applied to the model, both before and after its refit."""
        before_refit = self.before_refit and change(self.before_refit)
        return replace(self, model=change(self.model), before_refit=before_refit)


def train(
    task: Task,
    *,
    strategy: tf.distribute.Strategy | None = None,
    checkpoints: Checkpoints | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    reference: BranchChoice | None = None,
) -> TrainedModel:
    """Train and calibrate a model.

    Args:
        strategy: The devices to train on. By default, the current strategy.
        checkpoints: Where training saves its state, and resumes from.
        callbacks: Keras callbacks, which see the epochs before the refit.
        reference: Another model's choice of the linear branch, to be followed. It gives a fold
            scores that are comparable with the final model's.
    """
    data, embeddings = prepare_data(task)
    settings = data.settings
    record = start_record(data)
    network = _build_network(data, embeddings, strategy or tf.distribute.get_strategy())
    del embeddings  # as large as a channel

    record = replace(record, training=fit(network, data, checkpoints, callbacks))
    if not settings.refit:
        free_optimizer(network)
    trained = add_branch_and_calibrate(data, get_weights(network), record, reference)
    if settings.refit:  # train briefly on the dev rows too, so that no label is wasted
        refit(network, data.refit_rows(trained.best_epoch, settings.seed), settings)
        free_optimizer(network)
        cnn = get_weights(network)
        branch = choose_branch(data, cnn, trained.branch_choice, with_dev=True).branch
        model = _assemble_model(data, cnn, branch, trained.calibration, trained_on_dev=True)
        trained = replace(trained, model=model, before_refit=trained.model)
    del network
    gc.collect()  # traced functions form cycles, which hold the network
    return trained


def prepare_data(task: Task) -> tuple[TrainingData, np.ndarray]:
    """Return a task's rows as ids and targets, and the embeddings that its network starts from."""
    task = task.with_dev()
    task = without_rehearsed_texts(task).with_pseudo_labels()
    task = with_rehearsal(task)
    vocabulary, embeddings = build_vocabulary(task)
    return TrainingData.encode(task, vocabulary), embeddings


def add_branch_and_calibrate(
    data: TrainingData, cnn: Weights, record: RunRecord, reference: BranchChoice | None = None
) -> TrainedModel:
    """Add the linear branch to a fitted network, which may be a script's, and calibrate the sum."""
    choice = choose_branch(data, cnn, reference)
    calibration = _calibrate(data, cnn, choice.branch)
    splits = data.task.splits
    is_calibrated = bool(splits.dev or (calibration.temperature != 1 and splits.has_labels))
    return TrainedModel(
        task=data.task,
        model=_assemble_model(data, cnn, choice.branch, calibration),
        branch_choice=choice,
        calibration=calibration,
        record=replace(record, linear=choice.summary, calibrated=is_calibrated),
    )


def _build_network(
    data: TrainingData, embeddings: np.ndarray, strategy: tf.distribute.Strategy
) -> KimCNN:
    """Return the compiled network, with any parent's weights."""
    settings = data.settings
    if data.adds_classes_by_rehearsal:
        settings = replace(settings, learning_rate=REHEARSAL_RATE * settings.rate)
    classes = data.task.classes
    trained_words = data.vocabulary.num_trained_words
    with strategy.scope():
        network = build_network(embeddings, len(classes), settings, settings.seed, trained_words)
        compile_by_settings(network, settings)
    data.task.start.set_weights(network, data.vocabulary.words, classes)
    return network


def _calibrate(data: TrainingData, cnn: Weights, branch: FittedBranch | None) -> Calibration:
    """Fit a calibration to the dev rows, or keep the parent's if they are too few."""
    dev = data.dev
    if not dev or data.follows_parent:
        return data.task.start.calibration(data.settings, data.task.classes)
    validator = Validator(dev, data)
    logits = validator.logits(cnn)
    max_temperature = MAX_TEMPERATURE
    if branch:
        logits += branch.logits(dev)
        max_temperature /= MIN_CNN_WEIGHT  # the blend was divided by the CNN's weight
    return validator.calibrate(logits, max_temperature)


def _class_shift(data: TrainingData) -> np.ndarray:
    """Return what `class_weight` adds to each logit. Made-up rows do not show a class's share."""
    parent = data.task.start.renamed
    if not (data.task.is_rehearsing and parent and parent.class_shift):
        return shift_toward_rare_classes(data.train.class_counts)
    inherited = dict(zip(parent.classes, parent.logit_shift, strict=True))
    return np.array([inherited.get(label, 0) for label in data.task.classes], np.float32)


def _assemble_model(
    data: TrainingData,
    cnn: Weights,
    branch: FittedBranch | None,
    calibration: Calibration,
    trained_on_dev: bool = False,
) -> Model:
    """Return the model of a network and any branch, with the calibration applied to both.

    A small model is reduced here, so that every score and threshold is that of the saved weights.
    """
    task = data.task
    vocabulary = data.vocabulary
    weights = replace(cnn, linear=branch.weights) if branch else cnn
    offsets = calibration.offsets + (branch.model.bias if branch else 0)
    class_shift = None
    if task.settings.class_weight != OFF and not calibration.thresholds:
        class_shift = calibration.temperature * _class_shift(data)
        offsets = offsets + class_shift
    words, num_spelling_words = vocabulary.words, vocabulary.num_spelling_words
    if not trained_on_dev:
        words = vocabulary.words_before_refit
        num_spelling_words = vocabulary.num_spelling_words_before_refit
    model = Model(
        vocabulary=words,
        classes=tuple(task.classes),
        settings=task.settings,
        weights=rounded_for_storage(
            weights.with_scaled_logits(1 / calibration.temperature, offsets)
        ),
        characters=vocabulary.tokenizer.characters,
        temperature=calibration.temperature,
        thresholds=calibration.thresholds,
        default_source=vocabulary.default_source,
        reading=vocabulary.reading,
        num_spelling_words=num_spelling_words,
        trained_on=task.splits.fingerprints(trained_on_dev),
        linear_bias=tuple(branch.model.bias.tolist()) if branch else None,
        class_shift=None if class_shift is None else tuple(class_shift.tolist()),
        text_columns=task.splits.train.text_columns,
        label_columns=task.splits.train.label_columns,
        other_class=task.other_class if task.other_class in task.classes else None,
    )
    model = task.start.completed(model)
    return small_model(model) if task.settings.small else model
