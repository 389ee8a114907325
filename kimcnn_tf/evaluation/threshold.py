"""Choosing the score below which a new model abstains."""

from __future__ import annotations

from collections.abc import Sequence

from kimcnn_tf.analysis.abstention import OperatingPoint, PrecisionCoverageCurve
from kimcnn_tf.analysis.precision_bound import require_enough_rows
from kimcnn_tf.config import QUICK_FOLDS
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.evaluation.cross_validation import cross_validate
from kimcnn_tf.evaluation.evaluate import Evaluation, evaluate
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.text.texts import Text
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.train import TrainingResult

log = logger(__name__)

# A threshold chosen on fewer dev rows would need a wide margin, which costs coverage.
MIN_DEV_ROWS = 1000


def choose_threshold(
    result: TrainingResult,
    run: Run,
    *,
    out_of_fold: Evaluation | None,
    out_of_scope: Sequence[Text],
) -> OperatingPoint | None:
    """Return a threshold that should give `settings.precision` on new texts.

    It is chosen on rows that the weights have not seen, and never on test rows: on the dev rows if
    they are many, and otherwise by cross-validation.

    Args:
        result: The trained model.
        run: What it was trained from.
        out_of_fold: The predictions of a cross-validation, if the run has made one already.
        out_of_scope: Texts that no class should get.

    Returns:
        None, with a warning that says why, if the rows support no threshold.
    """
    precision = float(run.settings.precision)
    dev = result.splits.dev
    try:
        if dev and (len(dev) >= MIN_DEV_ROWS or not run.splits.train):
            predictor = Predictor(result.model_before_refit)
            evaluation = evaluate(predictor, dev, out_of_scope=out_of_scope)
        elif out_of_fold:
            evaluation = out_of_fold
        else:
            # Find this out before three more models are trained.
            require_enough_rows(len(run.splits.train) + len(out_of_scope), precision)
            log.info(
                f"There are fewer than {MIN_DEV_ROWS:,} dev rows, so the threshold is chosen out "
                f"of fold. That trains {QUICK_FOLDS} more models."
            )
            evaluation = cross_validate(
                run,
                QUICK_FOLDS,
                out_of_scope=out_of_scope,
                scored_like=result,
            )
        curve = PrecisionCoverageCurve(evaluation.decisions, evaluation.out_of_scope_scores)
        return curve.for_supported_precision(precision)
    except KimCNNError as error:  # the model is worth keeping all the same
        log.warning("%s\nThe model has no threshold, so it labels every text.", error)
        return None
