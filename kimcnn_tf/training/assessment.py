"""Deciding which rows a new model is scored on, and scoring it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from kimcnn_tf.config import OFF, QUICK_FOLDS
from kimcnn_tf.data.splits import MIN_DEV_TEXTS, MIN_SCORED_TEXTS
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.record import FoldScores, Tuning
from kimcnn_tf.scoring.scores import Scores, score
from kimcnn_tf.text.texts import Text
from kimcnn_tf.training.cross_validation import calibrate_on_folds, cross_validate, train_folds
from kimcnn_tf.training.evaluate import Evaluation, evaluate
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.train import TrainingResult

log = logger(__name__)

# A model without any held-out rows is scored on a sample of this many of its training rows.
MAX_TRAINING_ROWS_SCORED = 2000


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """What to find out, beyond a score on the held-out rows.

    Attributes:
        num_folds: Cross-validate with this many folds, instead of scoring held-out rows.
        on_fold: Is called with each fold's scores, as soon as they are known.
        out_of_scope: Texts that no class should get, for choosing the abstention threshold.
        tuning: The search that chose the settings, for the record.
    """

    num_folds: int | None = None
    on_fold: Callable[[Scores], None] | None = None
    out_of_scope: Sequence[Text] = ()
    tuning: Tuning | None = None


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """How a model does on rows that it has not seen.

    Attributes:
        trained: The model, which is calibrated out of fold if it had too few dev rows.
        is_calibrated: Whether any labelled rows calibrated it, or its parent.
        predictor: The model that was scored, or the final one after a cross-validation.
        split: Which rows were scored: "test", "out-of-fold", "dev" or "train".
        evaluation: The predictions for them. It and `split` are None if no row has a label.
        out_of_fold: The predictions of a cross-validation, if there was one.
        folds: The scores of each fold that the user asked for.
    """

    trained: TrainingResult
    is_calibrated: bool
    predictor: Predictor
    split: str | None
    evaluation: Evaluation | None
    out_of_fold: Evaluation | None
    folds: list[FoldScores] = field(default_factory=list)


def assess(run: Run, trained: TrainingResult, options: EvaluationOptions) -> Assessment:
    """Score a model on its test rows, or else out of fold, or else on its dev rows."""
    inherits_calibration = run.parent and run.parent.temperature != 1 and run.splits.has_labels
    is_calibrated = bool(trained.splits.dev or inherits_calibration)
    out_of_fold = None
    if _needs_quick_folds(run, trained, options):
        trained, out_of_fold = _quick_folds(run, trained, options)
        is_calibrated |= not run.parent
    folds: list[FoldScores] = []
    if options.num_folds:
        out_of_fold, folds = _requested_folds(run, trained, options)

    # The final model may have seen the dev rows.
    scores_dev = not (trained.splits.test or out_of_fold)
    predictor = Predictor(trained.model_before_refit if scores_dev else trained.model)
    split, evaluation = _score(trained, predictor, out_of_fold)
    return Assessment(
        trained=trained,
        is_calibrated=is_calibrated,
        predictor=predictor,
        split=split,
        evaluation=evaluation,
        out_of_fold=out_of_fold,
        folds=folds,
    )


def _needs_quick_folds(run: Run, trained: TrainingResult, options: EvaluationOptions) -> bool:
    """Return whether too few dev rows were held out to calibrate the model, or to score it."""
    assert trained.splits.dev is not None
    if run.splits.dev or len(trained.splits.dev.distinct()) >= MIN_SCORED_TEXTS:
        return False
    if not trained.history:  # a user's script trained it, which we cannot repeat
        return False
    if run.parent and (run.splits.test or options.num_folds):  # it keeps its parent's calibration
        return False
    return run.splits.count_new_texts() >= MIN_DEV_TEXTS


def _quick_folds(
    run: Run, trained: TrainingResult, options: EvaluationOptions
) -> tuple[TrainingResult, Evaluation]:
    """Return the model calibrated out of fold, and the out-of-fold predictions."""
    log.info(
        "There are too few rows for a dev set that can be trusted, so cross-validation stands in "
        f"for it. That trains {QUICK_FOLDS} more models."
    )
    folds = list(train_folds(run, QUICK_FOLDS, like=trained))
    if not run.parent:
        trained, folds = calibrate_on_folds(trained, folds)
    evaluation = cross_validate(
        run, QUICK_FOLDS, folds, out_of_scope=options.out_of_scope, with_comparisons=True
    )
    return trained, evaluation


def _requested_folds(
    run: Run, trained: TrainingResult, options: EvaluationOptions
) -> tuple[Evaluation, list[FoldScores]]:
    """Return the out-of-fold predictions, and each fold's scores."""
    assert options.num_folds is not None
    fold_scores = []

    def record_fold(evaluation: Evaluation) -> None:
        scores = score(evaluation.decisions)
        fold_scores.append(
            FoldScores(
                count=scores.count,
                accuracy=None if scores.multi_label else scores.accuracy,
                micro_f1=scores.micro_f1,
                macro_f1=scores.macro_f1,
            )
        )
        if options.on_fold:
            options.on_fold(scores)

    # The folds' scores must be like the final model's if a threshold is chosen on them, or if they
    # have too few rows to calibrate themselves.
    is_small = len(trained.splits.dev or ()) < MIN_SCORED_TEXTS
    like = trained if is_small or run.settings.precision != OFF else None
    evaluation = cross_validate(
        run,
        options.num_folds,
        train_folds(run, options.num_folds, like),
        out_of_scope=options.out_of_scope,
        with_comparisons=True,
        on_fold=record_fold,
    )
    return evaluation, fold_scores


def _score(
    trained: TrainingResult, predictor: Predictor, out_of_fold: Evaluation | None
) -> tuple[str | None, Evaluation | None]:
    """Return the name of the best rows that there are to score, and the predictions for them."""
    splits = trained.splits
    teacher = trained.pseudo_labels
    trained_on = [splits.train] if splits.train else []  # without labels there is no baseline
    if splits.test:
        if trained.model.settings.refit and splits.dev:
            trained_on.append(splits.dev)
        return "test", evaluate(predictor, splits.test, teacher=teacher, baseline_rows=trained_on)
    if out_of_fold:
        return "out-of-fold", out_of_fold
    if splits.dev:
        return "dev", evaluate(predictor, splits.dev, teacher=teacher, baseline_rows=trained_on)
    if not splits.train:
        return None, None
    sample = np.random.default_rng(0).permutation(len(splits.train))[:MAX_TRAINING_ROWS_SCORED]
    return "train", evaluate(predictor, splits.train.take(sample))
