"""A whole run: train with checkpoints, score, and add a version to a base path."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from kimcnn_tf.config import Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.serving.save import save
from kimcnn_tf.store.versions import prepare
from kimcnn_tf.training.assess import Assessment, Checks, train_and_assess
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
    checks: Checks,
    base: Path,
    *,
    resume: bool = False,
    strategy: tf.distribute.Strategy | None = None,
    tensorboard: Path | None = None,
) -> Delivery | None:
    """None on every worker but the chief."""
    strategy = strategy or tf.distribute.get_strategy()
    # Folds and trials would be run again, so there is no resuming them.
    checkpoints = Checkpoints(base / CHECKPOINTS, resume, strategy)
    options = {
        "strategy": strategy,
        "checkpoints": None if checks.folds or checks.tuning else checkpoints,
    }
    try:
        with reporting_lost_workers(strategy):
            if not is_chief(strategy):
                train(splits, settings, origin, strategy=strategy, checkpoints=checkpoints)
                return None
            prepare(base)
            callbacks = [log_to(tensorboard)] if tensorboard else []
            assessment = train_and_assess(
                splits, settings, origin, checks, callbacks=callbacks, **options
            )
        if assessment.failure:
            checkpoints.discard()
            raise KimCNNError(f"{assessment.failure} No version was added. Lower --learning-rate.")
        folder = save(assessment.version, base)
    except KeyboardInterrupt:
        advice = "To go on, run `kimcnn train` as before, with --resume."
        raise KeyboardInterrupt(advice if checkpoints.exists else "") from None
    checkpoints.discard()
    return Delivery(folder, assessment)
