"""From labelled texts to a trained, calibrated model.

The command, the classifier, cross-validation and tuning all call `train`.
"""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.analysis.record import Epoch, Record, TrainingSummary
from kimcnn_tf.config import OFF, Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.data.labels import check_scorable, is_multi_label
from kimcnn_tf.distillation.distiller import PseudoLabels
from kimcnn_tf.model.network import KimCNN, build_model
from kimcnn_tf.model.optimizers import make_optimizer
from kimcnn_tf.model.weights import get_weights, set_weights
from kimcnn_tf.progress import logger
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import Encoder
from kimcnn_tf.training.batches import BatchSampler
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.devices import copy_chief_weights
from kimcnn_tf.training.early_stopping import EarlyStopping
from kimcnn_tf.training.encoding import EncodedRows, EncodedSplits, encode_splits
from kimcnn_tf.training.linear_branch import BranchChoice, BranchTrainer, FittedBranch
from kimcnn_tf.training.loop import TrainingLoop
from kimcnn_tf.training.model_builder import ModelBuilder
from kimcnn_tf.training.sources import TrainingSources
from kimcnn_tf.training.summary import summarize_data
from kimcnn_tf.training.transfer import inherit_branch, inherit_calibration, inherit_weights
from kimcnn_tf.training.word_selection import build_vocabulary

log = logger(__name__)

# With more rows than this, the dev rows add too little to be worth a refit.
MAX_REFIT_ROWS = 50_000


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """A trained model, and what its evaluation needs to know about the run.

    Attributes:
        model: The final model. Its settings are those that were really used.
        model_before_refit: A model that has not trained on the dev rows. Without a refit it is
            `model` itself.
        splits: The data, with the dev rows that were held out.
        pseudo_labels: The teacher's labels, if there was one.
        history: The scores of each epoch.
        best_epoch: The epoch that was kept, counted from 1.
        branch_choice: Whether the model has the linear branch, and with which weights.
        record: The description of the run, which is only shown and saved.
    """

    model: Model
    model_before_refit: Model
    splits: Splits
    pseudo_labels: PseudoLabels | None
    history: list[Epoch]
    best_epoch: int
    branch_choice: BranchChoice
    record: Record


def train(
    splits: Splits,
    settings: Settings,
    sources: TrainingSources,
    *,
    strategy: tf.distribute.Strategy | None = None,
    checkpoints: Checkpoints | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    reference: BranchChoice | None = None,
) -> TrainingResult:
    """Train and calibrate a model.

    Args:
        splits: The data. If it has no dev rows, some training rows are held out as such. The test
            labels are only checked; nothing is learnt from them.
        settings: The network and how to train it.
        sources: The word vectors, and optionally a model to continue and a teacher.
        strategy: The devices to train on. By default, the current strategy.
        checkpoints: Where the run saves its state, and resumes from.
        callbacks: Keras callbacks, which see the epochs before the refit.
        reference: Another model's choice of the linear branch, to be followed. It gives a fold
            scores that are comparable with the final model's.
    """
    strategy = strategy or tf.distribute.get_strategy()
    parent = sources.parent

    # 1. Choose the classes, and hold out the dev rows.
    classes = sources.classes_for(splits)
    multi_label = settings.multi_label or is_multi_label(splits.train.labels)
    if splits.test:
        check_scorable(splits.test.labels, classes)  # now, not after the training
    dev_was_given = splits.dev is not None
    splits = splits.with_dev(classes, settings.seed)

    # 2. Let the teacher, if there is one, pseudo-label the unlabelled texts.
    pseudo_labels = None
    if sources.distiller:
        pseudo_labels = sources.distiller.pseudo_label(splits, classes, multi_label)
    is_student = pseudo_labels is not None
    settings = _effective_settings(
        settings,
        splits,
        multi_label=multi_label,
        dev_was_given=dev_was_given,
        is_student=is_student,
    )

    # 3. Build the vocabulary, and encode the texts as ids.
    tokenizer = _make_tokenizer(settings.tokenizer, settings.max_tokens, parent)
    vocabulary, embeddings = build_vocabulary(
        splits,
        tokenizer,
        settings,
        vectors=sources.vectors,
        parent=parent,
        unlabelled=pseudo_labels.texts if pseudo_labels else (),
    )
    encoder = Encoder(tokenizer, vocabulary.seen)
    data = encode_splits(splits, pseudo_labels, encoder, classes, multi_label)
    data_summary = summarize_data(splits, data, classes, tokenizer)
    builder = ModelBuilder(
        vocabulary=vocabulary, classes=tuple(classes), settings=settings, tokenizer=tokenizer
    )

    # 4. Build the network, and fit it until early stopping ends the run.
    network = _build_network(embeddings, len(classes), settings, strategy)
    del embeddings  # as large as a channel
    if parent:
        weights = inherit_weights(get_weights(network), vocabulary.seen, classes, parent)
        set_weights(network, weights)
        del weights
    loop = _start_loop(network, data, settings, strategy, checkpoints)
    sampler = _make_sampler(data.train, settings)
    validator = builder.validator(data.validation, with_accuracy=splits.has_labels)
    stopping = EarlyStopping.for_data(
        sampler.steps_per_epoch,
        epochs=settings.epochs,
        patience=settings.patience,
        monitor_loss=settings.monitor == "loss",
        has_validation=validator is not None,
        is_student=is_student,
    )
    history = loop.fit(sampler, validator, stopping, checkpoints, callbacks)
    best_epoch = stopping.best_epoch(history)
    _log_best_epoch(history, best_epoch)
    if len(data.validation) > len(data.dev):
        log.info("The dev figures include pseudo-labels that were held out of the training.")

    # 5. Fit the linear branch, and weigh it against the CNN on the validation rows.
    # A few new dev rows would do worse than a parent's weights and calibration.
    follows_parent = parent is not None and not (dev_was_given or data.dev_is_representative)
    branch_trainer = _make_branch_trainer(network, builder, parent)
    if branch_trainer is None or (reference and not reference.branch):
        choice = BranchChoice(branch=None, weights=None, summary=None)
    elif reference and reference.weights:
        choice = branch_trainer.choose_with_weights(data.train, reference.weights)
    elif follows_parent or reference:
        choice = branch_trainer.keep_inherited(data.train)
    elif validator:
        choice = branch_trainer.choose(data.train, data.validation, loop.best_logits(validator))
    else:
        choice = branch_trainer.choose_with_weights(data.train)

    # 6. Calibrate their sum on the dev rows.
    calibration = inherit_calibration(parent, classes, multi_label)
    calibrator = builder.validator(data.dev)
    if calibrator and not follows_parent:
        dev_logits = loop.best_logits(calibrator)
        if choice.branch:
            dev_logits += choice.branch.logits(data.dev)
        calibration = calibrator.calibrate(dev_logits)

    # 7. Refit: train briefly on the dev rows too, so that no label is wasted.
    def kept_model(branch: FittedBranch | None, trained_on_dev: bool) -> Model:
        trained_on = splits.fingerprints(trained_on_dev, parent.trained_on if parent else None)
        weights = get_weights(network, loop.best_weights)
        return builder.final_model(weights, branch, calibration, trained_on)

    if settings.refit:
        model_before_refit = kept_model(choice.branch, trained_on_dev=False)
        loop.refit(_make_sampler(data.refit_rows(best_epoch, settings.seed), settings))
        loop.free_optimizer()
        branch = branch_trainer.refit(data.rows, choice) if branch_trainer else None
        model = kept_model(branch, trained_on_dev=True)
    else:
        loop.free_optimizer()
        model = model_before_refit = kept_model(choice.branch, trained_on_dev=False)

    training_summary = TrainingSummary(
        history=history,
        best_epoch=best_epoch,
        refit=settings.refit,
        max_epochs=stopping.max_epochs,
        patience=stopping.patience,
    )
    return TrainingResult(
        model=model,
        model_before_refit=model_before_refit,
        splits=splits,
        pseudo_labels=pseudo_labels,
        history=history,
        best_epoch=best_epoch,
        branch_choice=choice,
        record=Record(
            data=data_summary,
            vectors=vocabulary.summary,
            training=training_summary,
            linear=choice.summary,
        ),
    )


def _effective_settings(
    settings: Settings, splits: Splits, *, multi_label: bool, dev_was_given: bool, is_student: bool
) -> Settings:
    """Return the settings that this run really uses: the recipe's, less those that do not apply.

    `config.DATA_DEPENDENT` lists the fields that change here.
    """
    num_rows = len(splits.train) + len(splits.dev or ())
    can_refit = bool(splits.dev) and not dev_was_given and num_rows <= MAX_REFIT_ROWS
    # Rows that we held out have training's mix of classes, and offsets would undo class weights.
    can_fit_offsets = dev_was_given and settings.class_weight == OFF and not multi_label
    # Pseudo-labels are soft already, and smoothing would outweigh a rare label's positives.
    can_smooth = not is_student and not multi_label
    return replace(
        settings,
        multi_label=multi_label,
        refit=settings.refit and can_refit,
        fit_class_offsets=settings.fit_class_offsets and can_fit_offsets,
        label_smoothing=settings.label_smoothing if can_smooth else 0.0,
        # An exact match of all labels is too rare an event to rank epochs by, and without
        # labels there is no accuracy.
        monitor="loss" if multi_label or not splits.has_labels else settings.monitor,
    )


def _make_tokenizer(name: str, max_tokens: int, parent: Model | None) -> Tokenizer:
    """Return a new tokenizer. A continued model keeps its parent's character table."""
    tokenizer = Tokenizer.new(name, max_tokens)
    if parent:
        return replace(tokenizer, characters=parent.characters)
    return tokenizer


def _build_network(
    embeddings: np.ndarray, num_classes: int, settings: Settings, strategy: tf.distribute.Strategy
) -> KimCNN:
    """Return the network, compiled for targets that have a column for each class."""
    loss = keras.losses.CategoricalCrossentropy(label_smoothing=settings.label_smoothing)
    if settings.multi_label:
        loss = keras.losses.BinaryCrossentropy()
    with strategy.scope():
        architecture = asdict(settings.architecture)
        network = build_model(embeddings, num_classes, seed=settings.seed, **architecture)
        # From this metric a callback learns that `val_accuracy` should rise.
        accuracy = keras.metrics.CategoricalAccuracy("accuracy")
        network.compile(make_optimizer(settings), loss, metrics=[accuracy])
    return network


def _start_loop(
    network: KimCNN,
    data: EncodedSplits,
    settings: Settings,
    strategy: tf.distribute.Strategy,
    checkpoints: Checkpoints | None,
) -> TrainingLoop:
    """Return a loop whose state is the same on every worker, and the checkpoint's if resuming."""
    task = _digest(repr(settings).encode(), data.rows.ids.buffer, data.labelled.targets)
    copy_chief_weights(strategy, network, task)
    loop = TrainingLoop(network, strategy, settings.average_epochs)
    if checkpoints:
        initial_weights = [zlib.crc32(weight.numpy()) for weight in network.weights]
        fingerprint = _digest(f"{task}{initial_weights}".encode(), data.rows.targets)
        snapshot = checkpoints.open(fingerprint)
        if snapshot:
            loop.resume(snapshot)
    return loop


def _make_branch_trainer(
    network: KimCNN, builder: ModelBuilder, parent: Model | None
) -> BranchTrainer | None:
    """Return what fits the linear branch, or None if that is switched off."""
    settings = builder.settings
    if settings.linear == OFF:
        return None
    words = builder.vocabulary.words
    vectors = None
    if settings.mode != "rand":
        seen_vectors = network.embeddings[0].embeddings.numpy()
        vectors = np.concatenate([seen_vectors, builder.vocabulary.unseen_embeddings[0]])
    return BranchTrainer(
        setting=settings.linear,
        num_words=len(words),
        vectors=vectors,
        balance_classes=settings.class_weight != OFF,
        seed=settings.seed,
        inherited=inherit_branch(words, builder.classes, parent) if parent else None,
    )


def _make_sampler(rows: EncodedRows, settings: Settings) -> BatchSampler:
    return BatchSampler(
        rows,
        batch_size=settings.batch_size,
        seed=settings.seed,
        word_dropout=settings.word_dropout,
        balance_classes=settings.class_weight != OFF,
    )


def _log_best_epoch(history: list[Epoch], best_epoch: int) -> None:
    figures = history[best_epoch - 1].figures
    scores = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in figures.items())
    log.info("Kept epoch %d of %d: %s", best_epoch, len(history), scores)


def _digest(*buffers: Any) -> str:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:16]
