"""Choosing the score below which a new model abstains."""

from collections.abc import Sequence
from dataclasses import dataclass

from kimcnn_tf.config import OFF, QUICK_FOLDS
from kimcnn_tf.errors import DivergedError, KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.abstention import OperatingPoint, PrecisionCoverageCurve
from kimcnn_tf.scoring.precision_bound import require_enough_rows
from kimcnn_tf.text.texts import Text
from kimcnn_tf.training.assessment import Assessment
from kimcnn_tf.training.cross_validation import cross_validate, train_folds
from kimcnn_tf.training.evaluate import Evaluation, evaluate
from kimcnn_tf.training.run import Run

log = logger(__name__)

# A threshold chosen on fewer dev texts would need a wide margin, which costs coverage.
MIN_DEV_TEXTS = 1000


@dataclass(frozen=True, kw_only=True)
class ThresholdChoice:
    """The threshold that a new model stores.

    Attributes:
        threshold: The score below which it abstains, or None if it never does.
        point: What the threshold gave on the rows that chose it, if rows did.
        rejects_out_of_scope: Whether texts of no class helped to choose it, now or for a parent.
        unsupported: Why the precision that was asked for cannot be had, if it cannot.
    """

    threshold: float | None = None
    point: OperatingPoint | None = None
    rejects_out_of_scope: bool = False
    unsupported: str | None = None


def check_precision(run: Run, out_of_scope: Sequence[Text]) -> None:
    """Refuse, before training, a precision that the number of texts alone rules out."""
    if run.settings.precision != OFF and not _may_keep_parents(run):
        _require_enough_texts(run, out_of_scope)


def choose_threshold(
    run: Run, assessment: Assessment, out_of_scope: Sequence[Text]
) -> ThresholdChoice:
    """Choose a threshold that should give `settings.precision` on new texts, or keep a parent's."""
    # Rows that lack some of the classes would choose a worse threshold than the parent's.
    lacks_classes = assessment.trained.has_rehearsed and _may_keep_parents(run)
    # Without texts of no class, a far lower threshold would seem to give the same precision.
    lacks_texts = run.parent is not None and run.parent.rejects_out_of_scope and not out_of_scope
    if run.settings.precision == OFF or lacks_classes or (lacks_texts and _may_keep_parents(run)):
        return _keep_parents(run)
    try:
        _require_enough_texts(run, out_of_scope)
        evaluation = _unseen_rows(run, assessment, out_of_scope)
        curve = PrecisionCoverageCurve(evaluation.decisions, evaluation.out_of_scope)
        point = curve.for_supported_precision(float(run.settings.precision))
    except DivergedError:
        raise
    except KimCNNError as error:
        if _may_keep_parents(run):
            log.warning("%s", error)
            return _keep_parents(run)
        return ThresholdChoice(unsupported=str(error))
    if lacks_texts and run.parent and point.threshold < (run.parent.abstain_threshold or 0):
        return _keep_parents(run)
    rejects = lacks_texts or bool(out_of_scope)
    return ThresholdChoice(threshold=point.threshold, point=point, rejects_out_of_scope=rejects)


def _may_keep_parents(run: Run) -> bool:
    """Return whether a parent's threshold may serve, since this run was asked for no precision."""
    has_threshold = run.parent is not None and run.parent.abstain_threshold is not None
    return has_threshold and run.precision_is_inherited


def _keep_parents(run: Run) -> ThresholdChoice:
    parent = run.parent
    if parent is None or parent.abstain_threshold is None:
        return ThresholdChoice()
    advice = "Check its precision with `kimcnn evaluate`."
    if parent.rejects_out_of_scope:
        advice = (
            "Texts of no class chose it. To choose it again, pass --out-of-scope and every class."
        )
    log.warning(f"Keeping the parent's threshold, {parent.abstain_threshold}. {advice}")
    return ThresholdChoice(
        threshold=parent.abstain_threshold, rejects_out_of_scope=parent.rejects_out_of_scope
    )


def _require_enough_texts(run: Run, out_of_scope: Sequence[Text]) -> None:
    num_dev = len(run.splits.dev.distinct()) if run.splits.dev else 0
    num_texts = max(run.splits.count_new_texts(), num_dev) + len(out_of_scope)
    require_enough_rows(num_texts, float(run.settings.precision))


def _unseen_rows(run: Run, assessment: Assessment, out_of_scope: Sequence[Text]) -> Evaluation:
    """Predict rows that the weights have not seen: dev rows if they are many, else out of fold."""
    trained = assessment.trained
    dev = trained.splits.dev
    if dev and len(dev.distinct()) >= min(MIN_DEV_TEXTS, run.splits.count_new_texts()):
        return evaluate(Predictor(trained.model_before_refit), dev, out_of_scope=out_of_scope)
    if assessment.out_of_fold:
        return assessment.out_of_fold
    log.info(
        f"There are fewer than {MIN_DEV_TEXTS:,} dev texts, so the threshold is chosen out of "
        f"fold. That trains {QUICK_FOLDS} more models."
    )
    folds = train_folds(run, QUICK_FOLDS, like=trained)
    return cross_validate(run, QUICK_FOLDS, folds, out_of_scope=out_of_scope)
