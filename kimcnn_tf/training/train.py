"""From labelled texts to a trained, calibrated model.

The command, the classifier, the folds and the tuning all call `train`.
"""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from kimcnn_tf.analysis.record import Record, TrainingSummary
from kimcnn_tf.config import DEFAULT_VECTORS, OFF, Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.data.labels import Label, check_scorable, find_classes, is_multi_label
from kimcnn_tf.model.network import build_model
from kimcnn_tf.model.weights import get_weights, set_weights
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import Encoder
from kimcnn_tf.training.batches import Encoded
from kimcnn_tf.training.calibration import Calibration
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.devices import follow_chief
from kimcnn_tf.training.loop import Loop, OnEpoch, Schedule, best_epoch
from kimcnn_tf.training.summary import summarize_data
from kimcnn_tf.training.transfer import inherit
from kimcnn_tf.training.words import Vectors, choose_words

log = logging.getLogger(__name__)

MAX_REFIT_ROWS = 50_000  # above this, the dev rows add too little to be worth a second fit


@dataclass(frozen=True)
class Origin:
    """What a model learns from, besides its labelled texts."""

    vectors: Vectors = None
    parent: Model | None = None  # to be continued
    classes: Sequence[Label] = ()  # these get an output even if no training row has them


@dataclass(frozen=True)
class Outcome:
    model: Model
    record: Record
    splits: Splits  # with the dev rows that were held out
    before_refit: Model  # has not trained on the dev rows; `model` itself without a refit


def train(
    splits: Splits,
    settings: Settings,
    origin: Origin,
    *,
    strategy: tf.distribute.Strategy | None = None,
    checkpoints: Checkpoints | None = None,
    on_epoch: OnEpoch | None = None,
) -> Outcome:
    """The test labels teach it nothing."""
    strategy, parent = strategy or tf.distribute.get_strategy(), origin.parent
    multi_label = settings.multi_label or is_multi_label(splits.train.labels)
    settings = replace(settings, multi_label=multi_label)

    # The classes, and the rows that decide when to stop.
    classes = find_classes(splits.train.labels, parent.classes if parent else origin.classes)
    if splits.test:
        check_scorable(splits.test.labels, classes)  # now, not after the training
    dev_is_given = splits.dev is not None
    splits = splits.with_dev(classes, settings.seed)
    small = len(splits.train) + len(splits.dev or ()) <= MAX_REFIT_ROWS
    refit = settings.refit and bool(splits.dev) and not dev_is_given and small
    # Rows that we held out have training's mix of classes, and offsets would undo class weights.
    offsets = dev_is_given and settings.class_weight == OFF and not multi_label

    # The words and their vectors, and the texts as ids.
    tokenizer = Tokenizer.new(settings.tokenizer, settings.max_tokens)
    if parent:
        tokenizer = replace(tokenizer, characters=parent.characters)
    words = choose_words(splits, tokenizer, settings, origin.vectors, parent)
    rows = Encoded.of(
        [splits.train, splits.dev], Encoder(tokenizer, words.seen), classes, multi_label
    )
    fitted, dev = map(rows.take, np.split(np.arange(len(rows)), [len(splits.train)]))
    data_summary = summarize_data(splits, fitted, classes, tokenizer)

    # The network, the same on every machine.
    with strategy.scope():
        architecture = asdict(settings.architecture)
        network = build_model(words.matrix, len(classes), seed=settings.seed, **architecture)
    if parent:
        set_weights(network, inherit(get_weights(network), words.seen, classes, parent))
    task = _digest(repr(settings).encode(), rows.ids.buffer, rows.targets)
    follow_chief(strategy, network, task)
    if checkpoints:
        checkpoints.open(_digest(task.encode(), *network.get_weights()))

    # Train until the dev score stops improving, and calibrate on the dev rows.
    loop = Loop(network, settings, strategy, checkpoints, settings.fit_class_offsets and offsets)
    schedule = Schedule.plan(fitted, settings)
    initial = loop.snapshot() if refit else []
    history = loop.run("epoch", fitted, dev, schedule, on_epoch)
    epochs = best_epoch(history, settings)
    if dev:
        log.info("Epoch %d is the best on the dev rows.", epochs)
    calibration = loop.calibrate(dev) if dev else Calibration.neutral(len(classes), multi_label)

    def current_model() -> Model:
        weights = get_weights(network).with_scores(1 / calibration.temperature, calibration.offsets)
        return Model(
            vocabulary=(*words.seen, *words.unseen),
            classes=tuple(classes),
            settings=settings,
            weights=weights.with_words(words.unseen_rows),
            characters=tokenizer.characters,
            temperature=calibration.temperature,
            thresholds=calibration.thresholds,
            default_vectors=words.summary.source == DEFAULT_VECTORS,
        )

    # Train again for as long, with the dev rows too.
    model = before_refit = current_model()
    if refit:
        loop.restore(initial)
        loop.run("refit", rows, None, replace(schedule, epochs=epochs))
        model = current_model()

    record = Record(data_summary, words.summary, TrainingSummary(history, epochs, refit))
    return Outcome(model, record, splits, before_refit)


def _digest(*buffers: Any) -> str:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:16]
