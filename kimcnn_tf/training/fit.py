"""From labelled texts to a trained, calibrated model."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from kimcnn_tf.config import Settings
from kimcnn_tf.data.examples import Examples, Splits
from kimcnn_tf.data.labels import Label, is_multi_label
from kimcnn_tf.model.network import build_model
from kimcnn_tf.model.trained import Trained, get_weights, scale_output, set_weights
from kimcnn_tf.training.batches import Encoded
from kimcnn_tf.training.calibration import fit_temperature, fit_thresholds
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.devices import follow_chief
from kimcnn_tf.training.loop import Loop, OnEpoch, Schedule, best_epoch
from kimcnn_tf.training.prepare import Vectors, prepare
from kimcnn_tf.training.transfer import append_words, inherit

log = logging.getLogger(__name__)

MAX_REFIT_ROWS = 50_000  # above this, the dev rows add too little to be worth a second fit


@dataclass(frozen=True)
class Fit:
    trained: Trained
    dev: Examples
    before_refit: Trained  # has not trained on `dev`; `trained` itself if there was no refit


def fit(
    splits: Splits,
    settings: Settings,
    vectors: Vectors = None,
    *,
    parent: Trained | None = None,
    classes: Sequence[Label] = (),
    strategy: tf.distribute.Strategy | None = None,
    checkpoints: Checkpoints | None = None,
    on_epoch: OnEpoch | None = None,
) -> Fit:
    """Trains on `splits`, from the weights of `parent` if given. Test labels teach it nothing.

    `classes` get an output even if no training row has them.
    """
    strategy = strategy or tf.distribute.get_strategy()
    if is_multi_label(splits.train.labels):
        settings = replace(settings, multi_label=True)
    data, matrix = prepare(splits, settings, vectors, parent, classes)
    run = _applicable(settings, splits, data.dev)

    with strategy.scope():
        spec, words = asdict(settings.architecture), len(data.vocabulary)
        model = build_model(matrix[:words], len(data.classes), seed=settings.seed, **spec)
    matrix = matrix[words:].copy()  # the reserve; the model holds the rest
    if parent:
        set_weights(model, inherit(get_weights(model), data.vocabulary, data.classes, parent))
    task = _digest(repr(settings).encode(), data.train.ids.buffer, data.train_and_dev.targets)
    follow_chief(strategy, model, task)
    if checkpoints:
        checkpoints.open(_digest(task.encode(), *model.get_weights()))

    loop, schedule = Loop(model, run, strategy, checkpoints), Schedule.plan(data.train, settings)
    initial = loop.snapshot() if run.refit else []
    history = loop.run("epoch", data.train, data.dev, schedule, on_epoch)
    epochs = best_epoch(history, settings)
    if data.dev:
        log.info("Epoch %d is the best on the dev rows.", epochs)
    temperature, offsets, thresholds = _calibrate(loop, data.dev, settings.multi_label)
    record = {
        **data.record,
        "training": {"history": history, "best_epoch": epochs, "refit": run.refit},
    }

    def result() -> Trained:
        weights = get_weights(model)
        weights["scores/bias"] += offsets
        weights = scale_output(weights, 1 / temperature)
        weights = append_words(weights, matrix, settings.random_second_channel)
        vocabulary = data.vocabulary + data.reserve
        return Trained(weights, vocabulary, data.classes, settings, temperature, thresholds, record)

    first = result()
    if run.refit:
        loop.restore(initial)
        loop.run("refit", data.train_and_dev, None, replace(schedule, epochs=epochs))
    return Fit(result() if run.refit else first, data.dev_examples, first)


def _applicable(settings: Settings, splits: Splits, dev: Encoded) -> Settings:
    """The settings without the steps that this data has no use for."""
    given = splits.dev is not None
    refit = bool(dev) and not given and len(splits.train) <= MAX_REFIT_ROWS
    # Rows that we held out have training's mix of classes, and offsets would undo class weights.
    offsets = given and not settings.class_weight and not settings.multi_label
    return replace(
        settings,
        refit=settings.refit and refit,
        fit_class_offsets=settings.fit_class_offsets and offsets,
    )


def _calibrate(
    loop: Loop, dev: Encoded, multi_label: bool
) -> tuple[float, np.ndarray | float, list[float] | None]:
    """The temperature, the classes' offsets and their thresholds."""
    if not dev:
        return 1.0, 0.0, [0.5] * dev.classes if multi_label else None
    (logits, offsets), truth = loop.dev_logits(dev), dev.indicators()
    temperature, _ = fit_temperature(logits, truth, multi_label)
    return (
        temperature,
        offsets,
        fit_thresholds(logits / temperature, truth) if multi_label else None,
    )


def _digest(*buffers: Any) -> str:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:16]
