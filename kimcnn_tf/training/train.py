"""From labelled texts to a trained, calibrated model.

The command, the classifier, the folds and the tuning all call `train`.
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

from kimcnn_tf.analysis.record import Record, TrainingSummary
from kimcnn_tf.config import DEFAULT_VECTORS, OFF, Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.data.labels import Label, check_scorable, find_classes, is_multi_label
from kimcnn_tf.distillation.distiller import Distiller, PseudoLabels
from kimcnn_tf.model.network import build_model
from kimcnn_tf.model.weights import get_weights, set_weights
from kimcnn_tf.progress import logger
from kimcnn_tf.store.model import Model, Weights
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import Encoder
from kimcnn_tf.training.batches import Plan
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.devices import follow_chief
from kimcnn_tf.training.judge import Judge
from kimcnn_tf.training.loop import Loop
from kimcnn_tf.training.rows import Rows
from kimcnn_tf.training.schedule import Schedule
from kimcnn_tf.training.summary import summarize_data
from kimcnn_tf.training.transfer import inherit, kept_calibration
from kimcnn_tf.training.words import Vectors, choose_words

log = logger(__name__)

MAX_REFIT_ROWS = 50_000  # above this, the dev rows add too little to be worth a last fit


@dataclass(frozen=True)
class Origin:
    """What a model learns from, besides its labelled texts."""

    vectors: Vectors = None
    parent: Model | None = None  # to be continued
    classes: Sequence[Label] = ()  # these get an output even if no training row has them
    teaching: Distiller | None = None

    def classes_for(self, splits: Splits) -> list[Label]:
        known = self.classes or (self.parent.classes if self.parent else ())
        return find_classes(splits.train.labels, known)


@dataclass(frozen=True)
class Outcome:
    model: Model
    record: Record
    splits: Splits  # with the dev rows that were held out
    before_refit: Model  # has not trained on the dev rows; `model` itself without a last fit
    lesson: PseudoLabels | None


def train(
    splits: Splits,
    settings: Settings,
    origin: Origin,
    *,
    strategy: tf.distribute.Strategy | None = None,
    checkpoints: Checkpoints | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> Outcome:
    """The test labels teach it nothing."""
    strategy, parent = strategy or tf.distribute.get_strategy(), origin.parent
    multi_label = settings.multi_label or is_multi_label(splits.train.labels)
    settings = replace(settings, multi_label=multi_label)

    # The classes, and the rows that decide when to stop.
    classes = origin.classes_for(splits)
    if splits.test:
        check_scorable(splits.test.labels, classes)  # now, not after the training
    dev_is_given = splits.dev is not None
    splits = splits.with_dev(classes, settings.seed)
    small = len(splits.train) + len(splits.dev or ()) <= MAX_REFIT_ROWS
    refit = settings.refit and bool(splits.dev) and not dev_is_given and small
    # Rows that we held out have training's mix of classes, and offsets would undo class weights.
    offsets = dev_is_given and settings.class_weight == OFF and not multi_label
    offsets &= settings.fit_class_offsets

    # The teacher's answers, the words and their vectors, and the texts as ids.
    lesson = origin.teaching.pseudo_label(splits, classes, multi_label) if origin.teaching else None
    tokenizer = Tokenizer.new(settings.tokenizer, settings.max_tokens)
    if parent:
        tokenizer = replace(tokenizer, characters=parent.characters)
    backlog = lesson.texts if lesson else []
    words, matrix = choose_words(splits, backlog, tokenizer, settings, origin.vectors, parent)
    rows = Rows.of(splits, lesson, Encoder(tokenizer, words.seen), classes, multi_label)
    data_summary = summarize_data(splits, rows.labelled, classes, tokenizer)

    # The network, the same on every machine.
    with strategy.scope():
        architecture = asdict(settings.architecture)
        network = build_model(matrix, len(classes), seed=settings.seed, **architecture)
    del matrix  # as large as a channel
    if parent:
        set_weights(network, inherit(get_weights(network), words.seen, classes, parent))
    task = _digest(repr(settings).encode(), rows.all.ids.buffer, rows.labelled.targets)
    follow_chief(strategy, network, task)
    # A teacher's answers are soft already.
    loop = Loop(network, replace(settings, label_smoothing=0.0) if lesson else settings, strategy)
    if checkpoints:
        start = [zlib.crc32(weight.numpy()) for weight in network.weights]
        if saved := checkpoints.open(_digest(f"{task}{start}".encode(), rows.all.targets)):
            loop.resume(*saved)

    def model_of(weights: Weights, ids: np.ndarray) -> Model:
        vocabulary = tuple(words.seen[i] for i in ids)
        thresholds = (0.5,) * len(classes) if multi_label else None
        parts = vocabulary, tuple(classes), settings, weights, tokenizer.characters
        return Model(*parts, thresholds=thresholds)

    # Train until the dev loss stops falling.
    plan = Plan(rows.fitted, settings)
    judge = Judge(rows.watched, model_of, offsets) if rows.watched else None
    schedule = Schedule.plan(plan.steps, settings, with_dev=judge is not None, taught=bool(lesson))
    history = loop.run(plan, judge, schedule, checkpoints, callbacks)
    epochs = schedule.best_epoch(history)
    kept = ", ".join(
        f"{k.replace('_', ' ')} {v:.4f}" for k, v in history[epochs - 1].figures.items()
    )
    log.info("Kept epoch %d of %d: %s", epochs, len(history), kept)

    # Calibrate on the dev rows. A few new ones would do worse than the parent's calibration.
    calibration = kept_calibration(parent, classes, multi_label)
    if rows.dev and (not parent or dev_is_given or rows.dev_is_typical):
        judge = Judge(rows.dev, model_of, offsets)
        calibration = judge.calibrate(get_weights(network, loop.best, judge.words))

    def current_model(with_dev: bool) -> Model:
        weights = get_weights(network, loop.best)
        weights = weights.with_scores(1 / calibration.temperature, calibration.offsets)
        return Model(
            vocabulary=(*words.seen, *words.unseen),
            classes=tuple(classes),
            settings=settings,
            weights=weights.with_words(words.unseen_rows),
            characters=tokenizer.characters,
            temperature=calibration.temperature,
            thresholds=calibration.thresholds,
            default_vectors=words.summary.source == DEFAULT_VECTORS,
            num_spelling_words=0 if settings.spelling == OFF else words.trained,
            trained_on=splits.fingerprints(with_dev, parent.trained_on if parent else None),
        )

    # A short last fit brings the dev rows in.
    if not refit:
        loop.release()
    model = before_refit = current_model(with_dev=False)
    if refit:
        loop.refit(Plan(rows.for_refit(epochs, settings.seed), settings))
        loop.release()
        model = current_model(with_dev=True)

    training = TrainingSummary(history, epochs, refit, schedule.epochs, schedule.patience)
    record = Record(data_summary, words.summary, training)
    return Outcome(model, record, splits, before_refit, lesson)


def _digest(*buffers: Any) -> str:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:16]
