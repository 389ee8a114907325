"""A run, from top to bottom. It is three values:

    Task           what to learn, and from what          task.py
    TrainedModel   the model that `train` makes of it    train.py
    HeldOut        its predictions for unseen rows       held_out.py

The scores, the threshold, the record and the report all follow from those. The caller saves the
resulting version.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import keras
import tensorflow as tf

from kimcnn_tf.config import OFF
from kimcnn_tf.data.examples import distinct_texts
from kimcnn_tf.data.splits import MIN_SCORED_TEXTS
from kimcnn_tf.errors import KimCNNError, UnsupportedTargetError
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.diagnosis import explain_confusions, find_pushes
from kimcnn_tf.scoring.record import FoldScores, RunRecord
from kimcnn_tf.scoring.report import render_report
from kimcnn_tf.scoring.scores import Scores
from kimcnn_tf.store.model import Version
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.held_out import (
    HeldOut,
    calibrate_on_folds,
    find_divergence,
    has_too_few_dev_rows,
    predict_held_out,
    train_folds,
)
from kimcnn_tf.training.recording import class_overview, complete_record, headlines, text_profile
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.threshold import (
    check_threshold,
    choose_threshold,
    with_positive_class,
    with_threshold,
)
from kimcnn_tf.training.train import TrainedModel, train

log = logger(__name__)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What a run gives its caller to save and to show.

    Attributes:
        version: The model with its record and its report.
        headlines: The lines that sum the run up.
        divergence: Why the model is of no use, if its training diverged.
        unsupported_target: Why it has no threshold, if one was asked for in vain.
    """

    version: Version
    record: RunRecord
    headlines: list[str]
    divergence: str | None
    unsupported_target: str | None


def run_task(
    task: Task,
    *,
    strategy: tf.distribute.Strategy | None = None,
    checkpoints: Checkpoints | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    on_fold: Callable[[Scores], None] | None = None,
) -> Outcome:
    """Train a model, and assess it. The keywords are those of `train` and of `assess`."""
    task = checked(task)
    trained = train(task, strategy=strategy, checkpoints=checkpoints, callbacks=callbacks)
    return assess(task, trained, on_fold)


def checked(task: Task) -> Task:
    """Refuse a task that could not be assessed, before any time goes into its training."""
    task = replace(task, out_of_scope=distinct_texts(task.out_of_scope))
    if task.splits.train.times is not None and (task.num_folds or task.splits.test):
        raise KimCNNError("--split-by goes with neither --folds nor --test. Drop one.")
    if task.splits.is_separated and not (task.num_folds or task.splits.test):
        task = replace(task, num_folds=task.splits.num_separated_folds)
    if task.num_folds:
        if task.splits.test is not None:
            raise KimCNNError(
                f"--folds is for data without a test split; {task.splits.name} has one. Drop it."
            )
        task.splits.fold_rows(task.num_folds, task.settings.seed)  # refuses too many folds
    check_threshold(task)
    return task


def assess(
    task: Task, trained: TrainedModel, on_fold: Callable[[Scores], None] | None = None
) -> Outcome:
    """Score a trained model, choose its threshold, and write its record and its report.

    Args:
        on_fold: Is called with the scores of each fold that the task asks for.
    """
    # 1. Cross-validate, if the dev rows are too few or if the user asked for it.
    out_of_fold = None
    if has_too_few_dev_rows(task, trained):
        trained, folds = calibrate_on_folds(task, trained)
        out_of_fold = predict_held_out(folds, with_peers=True)
        del folds
    if task.num_folds:
        trained, out_of_fold = _cross_validate(task, trained, task.num_folds, on_fold)

    # 2. Predict the best rows that there are: the test rows, those out of fold, or the dev rows.
    scored = trained if task.splits.test or out_of_fold else trained.for_dev_rows
    held_out = out_of_fold
    if task.splits.test or (task.splits.has_labels and not out_of_fold):
        held_out = predict_held_out([scored], with_peers=True)

    # 3. Choose the threshold, and let the held-out labels follow it.
    point = unsupported_target = row_thresholds = None
    model = trained.model
    try:
        if task.positive is None:
            point = choose_threshold(task, trained, out_of_fold)
            model = with_threshold(model, point)
        else:
            model, row_thresholds = with_positive_class(task, trained, out_of_fold, held_out)
    except UnsupportedTargetError as error:
        unsupported_target = str(error)
        model = model.with_threshold(0)
    model = replace(model, profile=text_profile(scored, held_out))
    if held_out:
        held_out = replace(held_out, decisions=held_out.decisions.decided_by(model, row_thresholds))

    # 4. Describe all that.
    overview = class_overview(scored)
    record = replace(
        complete_record(scored, held_out, model.positive, task.num_folds),
        hand_off=point,
        class_shares={str(each.label): each.share for each in overview} or None,
    )
    rows = (held_out.examples, held_out.decisions) if held_out else None
    confusions = []
    if held_out and rows:
        pushes = held_out.pushes or find_pushes(scored.predictor, *rows)
        confusions = explain_confusions(held_out.decisions, pushes)
    version = Version(
        model=model,
        record=record.as_json(),
        report=render_report(scored.predictor, record, overview, rows, confusions),
        table=scored.predictor.table if scored.model is trained.model else None,
    )
    return Outcome(
        version=version,
        record=record,
        headlines=headlines(record, overview, task),
        divergence=find_divergence(trained, held_out),
        unsupported_target=unsupported_target,
    )


def _cross_validate(
    task: Task, trained: TrainedModel, num_folds: int, on_fold: Callable[[Scores], None] | None
) -> tuple[TrainedModel, HeldOut]:
    """Return the model with each fold's scores in its record, and the folds' predictions."""
    fold_scores = []

    def record_fold(scores: Scores) -> None:
        fold_scores.append(FoldScores.of(scores))
        if on_fold:
            on_fold(scores)

    # The folds' scores must be like the final model's if a threshold is chosen on them, or if they
    # have too few rows to calibrate themselves.
    is_small = len(trained.task.splits.dev or ()) < MIN_SCORED_TEXTS
    has_threshold = task.settings.precision != OFF or task.positive is not None
    folds = train_folds(task, num_folds, like=trained if is_small or has_threshold else None)
    if num_folds == 1:
        log.info("Training a second model, without the rows that it is to be scored on.")
    # A positive class's labels follow a threshold that is not chosen yet, so no fold is scored.
    if num_folds == 1 or task.positive is not None:
        return trained, predict_held_out(folds, with_peers=True)
    out_of_fold = predict_held_out(folds, with_peers=True, on_fold=record_fold)
    if len(fold_scores) < 2:  # a parent knows all the groups but one
        return trained, out_of_fold
    return replace(trained, record=replace(trained.record, folds=fold_scores)), out_of_fold
