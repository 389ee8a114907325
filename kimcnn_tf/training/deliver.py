"""A whole run: train with checkpoints, score, and add a version to a base path."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import tensorflow as tf

from kimcnn_tf.analysis.record import FoldScores, Tuning
from kimcnn_tf.config import Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.serving.save import save
from kimcnn_tf.store.versions import prepare
from kimcnn_tf.training.assess import Assessment, assess
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.devices import is_chief, reporting_lost_workers
from kimcnn_tf.training.tensorboard import log_to
from kimcnn_tf.training.train import Origin, train

CHECKPOINTS = ".checkpoints"


@dataclass(frozen=True)
class Delivery:
    folder: Path
    assessment: Assessment


def deliver(
    splits: Splits,
    settings: Settings,
    origin: Origin,
    base: Path,
    *,
    resume: bool = False,
    strategy: tf.distribute.Strategy | None = None,
    tensorboard: Path | None = None,
    folds: list[FoldScores] | None = None,
    tuning: Tuning | None = None,
) -> Delivery | None:
    """None on every worker but the chief. `folds` and `tuning` are only recorded."""
    strategy = strategy or tf.distribute.get_strategy()
    if chief := is_chief(strategy):
        prepare(base)
    checkpoints = Checkpoints(base / CHECKPOINTS, resume, strategy)
    on_epoch = log_to(tensorboard) if tensorboard and chief else None
    try:
        with reporting_lost_workers(strategy):
            outcome = train(
                splits,
                settings,
                origin,
                strategy=strategy,
                checkpoints=checkpoints,
                on_epoch=on_epoch,
            )
        if not chief:
            return None
        record = replace(outcome.record, folds=folds, tuning=tuning)
        assessment = assess(replace(outcome, record=record))
        folder = save(assessment.version, base)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("To go on, run `kimcnn train` as before, with --resume.") from None
    checkpoints.discard()
    return Delivery(folder, assessment)
