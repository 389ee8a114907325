"""Choosing a new model's threshold: that of its positive class, or that for abstaining."""

from dataclasses import replace

import numpy as np

from kimcnn_tf.config import OFF, QUICK_FOLDS
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.operating_points import (
    OperatingPoint,
    PrecisionCoverageCurve,
    PrecisionRecallCurve,
    check_target,
    require_enough_rows,
)
from kimcnn_tf.store.model import Model, PositiveClass
from kimcnn_tf.training.held_out import OUT_OF_FOLD, HeldOut, predict_held_out, train_folds
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.train import TrainedModel

log = logger(__name__)

# A threshold chosen on fewer dev texts would need a wide margin, which costs coverage.
MIN_THRESHOLD_TEXTS = 1000
MIN_THRESHOLD_POSITIVES = 200  # likewise, of a positive class's texts among them


def check_threshold(task: Task) -> None:
    """Refuse, before training, a target that makes no sense or that too few texts rule out."""
    check_target(task.positive, *_targets(task))
    if task.positive is not None:
        if task.out_of_scope or (task.asks_for_threshold and not task.splits.has_labels):
            raise KimCNNError(
                "A positive class's threshold is chosen on labelled rows alone. Pass some, and "
                "give any out-of-scope texts a class."
            )
        if task.asks_for_threshold and task.start.parent and not task.splits.dev:
            task.splits.fold_rows(QUICK_FOLDS, task.settings.seed)  # refuses too few new texts
    elif task.settings.precision == OFF:
        if task.out_of_scope:
            raise KimCNNError(
                "Out-of-scope texts help to choose a threshold. Give a precision too."
            )
    elif not task.splits.has_labels:
        raise KimCNNError(
            "A threshold for a precision is chosen on labelled rows; got none. Pass some with "
            "--dev FILE or fit(dev=...), or leave the precision out."
        )
    elif task.asks_for_threshold or not (task.start.parent and task.start.parent.abstain_threshold):
        _require_enough_texts(task)


def with_positive_class(
    task: Task, trained: TrainedModel, out_of_fold: HeldOut | None, scored: HeldOut | None
) -> tuple[Model, np.ndarray | None]:
    """Return the model with a threshold for the task's positive class, or with its parent's.

    If the `scored` rows chose it, also return the thresholds by which to score each of them.
    """
    if trained.model.abstain_threshold is not None:
        log.warning("A model with a positive class never abstains, unlike this one's parent.")
    model = replace(trained.model, abstain_threshold=None, rejects_out_of_scope=False)
    may_keep = model.positive is not None and not task.asks_for_threshold
    is_fixed = model.positive is not None and model.positive.is_fixed
    # Rows that lack some of the classes would choose a worse threshold than the parent's.
    lacks_rows = trained.task.is_rehearsing or not task.splits.has_labels
    if not (may_keep and (is_fixed or lacks_rows)):
        try:
            assert task.positive is not None
            unseen = _predict_unseen_rows(task, trained, out_of_fold)
            curve = PrecisionRecallCurve(unseen.decisions, task.positive)
            threshold = curve.choose_threshold(*_targets(task))
            row_thresholds = None
            if unseen is scored or (scored and unseen.split == scored.split == "dev"):
                row_thresholds = curve.cross_fitted_thresholds(*_targets(task), threshold)
            elif unseen.split == OUT_OF_FOLD:
                threshold = _checked_on_dev_rows(threshold, task, trained)
            return replace(model, positive=PositiveClass(task.positive, threshold)), row_thresholds
        except KimCNNError as error:
            if not may_keep:
                raise
            log.warning("%s", error)
    log.warning(f"Keeping the parent's threshold for {task.positive!r}. Check it with `evaluate`.")
    return model, None


def _checked_on_dev_rows(threshold: float, task: Task, trained: TrainedModel) -> float:
    """Lower the folds' threshold for a recall, if the model's own scores are clearly lower."""
    _, recall = _targets(task)
    if not (recall and task.positive is not None and trained.task.splits.dev):
        return threshold
    on_dev = predict_held_out([trained.for_dev_rows]).decisions.distinct()
    lowered = PrecisionRecallCurve(on_dev, task.positive).lowered_for_recall(threshold, recall)
    if lowered < threshold:
        log.info("The folds' threshold misses the recall on the dev rows, so it is lowered.")
    return lowered


def _targets(task: Task) -> tuple[float | None, float | None]:
    """Return the precision and the recall that are asked for."""
    precision, recall = task.settings.precision, task.settings.recall
    return None if precision == OFF else precision, None if recall == OFF else recall


def choose_threshold(
    task: Task, trained: TrainedModel, out_of_fold: HeldOut | None
) -> OperatingPoint | None:
    """Return a threshold that should give `settings.precision` on new texts.

    Returns:
        None if the model keeps what it has, which is its parent's threshold or none.
    """
    model = trained.model
    may_keep = model.abstain_threshold is not None and not task.asks_for_threshold
    # Without texts of no class, a far lower threshold would seem to give the same precision.
    lacks_texts = model.rejects_out_of_scope and not task.out_of_scope
    # Rows that lack some of the classes would choose a worse threshold than the parent's.
    if task.settings.precision == OFF or (may_keep and (lacks_texts or trained.task.is_rehearsing)):
        return None
    try:
        _require_enough_texts(task)
        held_out = _predict_unseen_rows(task, trained, out_of_fold)
        curve = PrecisionCoverageCurve(held_out.decisions, held_out.out_of_scope)
        point = curve.for_supported_precision(float(task.settings.precision))
    except KimCNNError as error:
        if not may_keep:
            raise
        log.warning("%s", error)
        return None
    is_too_low = lacks_texts and point.threshold < (model.abstain_threshold or 0)
    return None if is_too_low else point


def with_threshold(model: Model, point: OperatingPoint | None) -> Model:
    """Return the model with the result of `choose_threshold`."""
    if point:
        rejects = model.rejects_out_of_scope or point.out_of_scope > 0
        return replace(model, abstain_threshold=point.threshold, rejects_out_of_scope=rejects)
    if model.abstain_threshold is not None:
        advice = "Check its precision with `kimcnn evaluate`."
        if model.rejects_out_of_scope:
            advice = (
                "Texts of no class chose it. To choose it again, pass --out-of-scope and every "
                "class."
            )
        log.warning(f"Keeping the parent's threshold, {model.abstain_threshold}. {advice}")
    return model


def _require_enough_texts(task: Task) -> None:
    num_dev = len(task.splits.dev.distinct()) if task.splits.dev else 0
    num_texts = max(task.splits.count_new_texts(), num_dev) + len(task.out_of_scope)
    require_enough_rows(num_texts, float(task.settings.precision))


def _predict_unseen_rows(task: Task, trained: TrainedModel, out_of_fold: HeldOut | None) -> HeldOut:
    """Predict the dev rows if they are many, and otherwise every row out of fold."""
    dev = trained.task.splits.dev
    if out_of_fold and task.splits.is_separated:  # they are more like new texts than any dev rows
        return out_of_fold
    num_new_texts = task.splits.count_new_texts()
    if dev and (num_dev := len(dev.distinct())) >= min(MIN_THRESHOLD_TEXTS, num_new_texts):
        on_dev = predict_held_out([trained.for_dev_rows])
        if task.positive is None or num_dev >= num_new_texts:
            return on_dev
        if (
            on_dev.decisions.by_class.true[task.classes.index(task.positive)]
            >= MIN_THRESHOLD_POSITIVES
        ):
            return on_dev
    if out_of_fold:
        return out_of_fold
    log.info(
        "The dev texts are too few for a threshold, so it is chosen out of fold. That trains "
        f"{QUICK_FOLDS} more models."
    )
    return predict_held_out(train_folds(task, QUICK_FOLDS, like=trained))
