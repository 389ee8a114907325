"""Scoring a saved model on labelled rows, for `kimcnn evaluate` and `TextClassifier.evaluate`."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from kimcnn_tf.data.examples import Examples, distinct_texts
from kimcnn_tf.errors import PRECISION, KimCNNError, UnsupportedTargetError, require
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.abstention import OperatingPoint, PrecisionCoverageCurve
from kimcnn_tf.scoring.metrics import decide, given_labels
from kimcnn_tf.scoring.scores import Scores, score
from kimcnn_tf.text.texts import Text


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A model's scores on some rows, and what a threshold gives there.

    Attributes:
        point: The threshold that was given or stored, or the one that should reach a target
            precision on new texts.
        has_target: Whether there was a target precision.
        unsupported_reason: Why the rows support no threshold for it, if they do not.
    """

    scores: Scores
    point: OperatingPoint | None = None
    has_target: bool = False
    unsupported_reason: str | None = None

    def as_json(self, with_matrix: bool = True) -> dict[str, Any]:
        """Return the object that `evaluate --json` prints."""
        result = self.scores.as_json(with_matrix)
        if self.unsupported_reason:
            result |= dict.fromkeys(["threshold", "precision", "coverage", "supported"])
            result["unsupported_reason"] = self.unsupported_reason
        if self.point:
            result |= asdict(self.point)
        if self.point and self.has_target:
            result["supported"] = asdict(self.point)
        return result


def evaluate(
    predictor: Predictor,
    examples: Examples,
    precision: float | None = None,
    threshold: float | None = None,
    out_of_scope: Iterable[Text] | None = None,
) -> Evaluation:
    """Score a model, and measure abstention for a precision, a threshold or the model's own.

    Args:
        examples: Rows with their present labels.
        out_of_scope: Texts that belong to no class.
    """
    if precision is not None and threshold is not None:
        raise KimCNNError(
            "Give a precision or a threshold, not both: the precision chooses the threshold."
        )
    if threshold is None:
        threshold = predictor.model.abstain_threshold
    decisions = decide(predictor, examples)
    evaluation = Evaluation(scores=score(decisions), has_target=precision is not None)
    if precision is not None:
        require("precision", precision, PRECISION)
        outside = given_labels(predictor, distinct_texts(out_of_scope or ()))  # copies count once
        try:
            point = PrecisionCoverageCurve(decisions, outside).for_supported_precision(precision)
        except UnsupportedTargetError as error:
            return replace(evaluation, unsupported_reason=str(error))
        return replace(evaluation, point=point)
    if threshold is not None:
        curve = PrecisionCoverageCurve(decisions, given_labels(predictor, out_of_scope or ()))
        return replace(evaluation, point=curve.at(threshold))
    if out_of_scope is not None:
        raise KimCNNError(
            "Out-of-scope texts are used to test a threshold, and this model has none. "
            "Give a precision or a threshold too."
        )
    return evaluation
