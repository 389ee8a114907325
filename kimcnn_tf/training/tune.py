"""Searching for settings on dev data, with Optuna."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from kimcnn_tf.config import LEARNING_RATES, Settings
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger, quiet
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.scoring.record import Epoch, Trial
from kimcnn_tf.training.embeddings import with_loaded_vectors
from kimcnn_tf.training.held_out import predict_held_out
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.train import train

log = logger(__name__)

WIDTH_SETS = ((1, 2, 3), (2, 3, 4), (3, 4, 5), (1, 2, 3, 4), (1, 3, 5), (1, 2, 3, 4, 5))
MAPS = (32, 64, 128, 256)
DROPOUTS = (0.1, 0.3, 0.5, 0.6, 0.7)
RATE_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)  # times the optimizer's default rate
RANDOM_TRIALS = 5  # before the sampler starts to follow the results
MAX_TRIALS = 1000


@dataclass(frozen=True, kw_only=True)
class TuningResult:
    """The outcome of a search.

    Attributes:
        best_values: The value of each tuned setting in the trial with the least dev loss.
    """

    best_values: dict[str, Any]
    trials: list[Trial]


def tune(
    task: Task,
    *,
    minutes: float,
    fixed: Collection[str],
) -> TuningResult:
    """Search for the widths, maps, dropout and learning rate with the least dev loss.

    Args:
        task: The first trial. Its test rows are not used.
        minutes: No trial begins after this long.
        fixed: The names of the settings that keep their values.
    """
    try:
        import optuna
    except ImportError:
        raise KimCNNError('Tuning needs Optuna. Install it: pip install "optuna>=5,<6"') from None

    start = replace(task.settings, learning_rate=task.settings.rate, refit=False)
    space = _search_space(start, fixed)
    task = with_loaded_vectors(task)
    trials: dict[Settings, Trial] = {}

    def values_at(positions: dict[str, int]) -> dict[str, Any]:
        return {name: space[name][position] for name, position in positions.items()}

    def objective(suggestion: optuna.Trial) -> float:
        # Optuna sees each value's position in a sorted list, so it knows which are neighbours.
        positions = {name: suggestion.suggest_int(name, 0, len(space[name]) - 1) for name in space}
        values = values_at(positions)
        candidate = replace(start, **values)
        if candidate not in trials:
            trial = _run_trial(replace(task, settings=candidate), values)
            trials[candidate] = trial
            log.info(f"Trial {len(trials)}: {trial} with {values}")
        return trials[candidate].dev_loss or 0.0

    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=start.seed)
    study = optuna.create_study(sampler=sampler)
    study.enqueue_trial({name: space[name].index(getattr(start, name)) for name in space})
    study.optimize(objective, n_trials=1)
    first_duration = study.trials[0].duration
    assert first_duration is not None
    seconds_left = 60 * minutes - first_duration.total_seconds()
    if space and seconds_left > 0:
        study.optimize(objective, n_trials=MAX_TRIALS - 1, timeout=seconds_left)
    return TuningResult(best_values=values_at(study.best_params), trials=list(trials.values()))


def _search_space(start: Settings, fixed: Collection[str]) -> dict[str, list[Any]]:
    """Return the sorted values to try for each setting, which include those of `start`."""
    default_rate = LEARNING_RATES[start.optimizer]
    candidates: dict[str, Any] = {
        "widths": WIDTH_SETS,
        "maps": MAPS,
        "dropout": DROPOUTS,
        "learning_rate": [default_rate * factor for factor in RATE_FACTORS],
    }
    return {
        name: sorted({*values, getattr(start, name)})
        for name, values in candidates.items()
        if name not in fixed
    }


def _run_trial(task: Task, values: dict[str, Any]) -> Trial:
    """Train one model, and return its scores on the dev rows."""
    with quiet():
        trained = train(task)
    if not trained.task.splits.dev:
        raise KimCNNError("Tuning needs dev rows; got none. Add rows, or pass --dev.")
    decisions = predict_held_out([trained.for_dev_rows]).decisions.distinct()
    probabilities, y_true = decisions.matrices()
    output = Output.of(task.settings)
    dev_loss = output.log_loss(output.logits(probabilities), output.smoothed(y_true, len(y_true)))
    loss = trained.history[trained.best_epoch - 1].loss
    return Trial(values=values, **Epoch.scored(loss, dev_loss, decisions.by_class, output).figures)
