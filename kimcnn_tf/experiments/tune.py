"""Searching for settings on dev data, with Optuna."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kimcnn_tf.analysis.record import Trial
from kimcnn_tf.config import LEARNING_RATES, Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger, quiet
from kimcnn_tf.training.train import Origin, train
from kimcnn_tf.training.words import preload

log = logger(__name__)

WIDTHS = ((1, 2, 3), (2, 3, 4), (3, 4, 5), (1, 2, 3, 4), (1, 3, 5), (1, 2, 3, 4, 5))
MAPS = (50, 100, 150, 200)
DROPOUTS = (0.1, 0.3, 0.5, 0.6, 0.7)
MAX_TRIALS = 1000
RATE_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)  # times the optimizer's default rate


def tune(
    splits: Splits, start: Settings, origin: Origin, minutes: float, fixed: set[str]
) -> tuple[dict[str, Any], list[Trial]]:
    """The values with the least dev loss, and every trial. The first trial is `start` itself.

    The settings named in `fixed` keep their values. No trial begins after `minutes`.
    """
    try:
        import optuna
    except ImportError:
        raise KimCNNError('Tuning needs Optuna. Install it: pip install "optuna>=5,<6"') from None

    rate = LEARNING_RATES[start.optimizer]
    start = replace(start, learning_rate=start.rate, refit=False)
    space: dict[str, Any] = {
        "widths": WIDTHS,
        "maps": MAPS,
        "dropout": DROPOUTS,
        "learning_rate": [rate * factor for factor in RATE_FACTORS],
    }
    # Optuna sees each value's place in its sorted list, so it knows which values are neighbours.
    space = {k: sorted({*v, getattr(start, k)}) for k, v in space.items() if k not in fixed}
    origin = replace(origin, vectors=preload(splits, start, origin.vectors))
    trials: dict[Settings, Trial] = {}

    def objective(trial: optuna.Trial) -> float:
        values = {k: v[trial.suggest_int(k, 0, len(v) - 1)] for k, v in space.items()}
        settings = replace(start, **values)
        if settings not in trials:
            with quiet():
                outcome = train(splits, settings, origin)
            if not outcome.splits.dev:
                raise KimCNNError("Tuning needs dev rows; got none. Add rows, or pass --dev.")
            training = outcome.record.training
            trials[settings] = best = Trial(
                values, **training.history[training.best_epoch - 1].figures
            )
            log.info(
                f"Trial {len(trials)}: dev loss {best.dev_loss:.4f}, "
                f"dev accuracy {best.dev_accuracy:.4f} with {values}"
            )
        return trials[settings].dev_loss

    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=5, seed=start.seed)
    )
    study.enqueue_trial(
        {name: values.index(getattr(start, name)) for name, values in space.items()}
    )
    study.optimize(objective, n_trials=1)
    spent = study.trials[0].duration
    if space and spent and (left := 60 * minutes - spent.total_seconds()) > 0:
        study.optimize(objective, n_trials=MAX_TRIALS - 1, timeout=left)
    return min(trials.values(), key=lambda trial: trial.dev_loss).values, list(trials.values())
