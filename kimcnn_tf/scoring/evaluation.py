"""Scoring a saved model on labelled rows, for `kimcnn evaluate` and `TextClassifier.evaluate`."""

import functools
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from kimcnn_tf.data.examples import Examples, distinct_texts
from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import PRECISION, KimCNNError, UnsupportedTargetError, require
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.diagnosis import Slice, score_slices
from kimcnn_tf.scoring.metrics import Decisions, decide, given_labels
from kimcnn_tf.scoring.operating_points import (
    OperatingPoint,
    PositivePoint,
    PrecisionCoverageCurve,
    PrecisionRecallCurve,
    check_target,
)
from kimcnn_tf.scoring.scores import Scores, score
from kimcnn_tf.store.model import find_positive
from kimcnn_tf.text.texts import Text


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A model's scores on some rows, and what a threshold gives there.

    Attributes:
        point: The threshold for abstaining that was given or stored, or the one that should reach
            a target precision on new texts.
        positive: The same for a positive class, whose threshold the scores then follow.
        is_chosen: Whether these rows chose that threshold.
        unsupported_reason: Why they support none, if they do not.
        values: Each row's value in a column, by which the scores are to be given.
    """

    decisions: Decisions
    point: OperatingPoint | None = None
    positive: PositivePoint | None = None
    is_chosen: bool = False
    unsupported_reason: str | None = None
    values: np.ndarray | None = None

    @functools.cached_property
    def slices(self) -> dict[str, Slice]:
        """The scores for each of the values, or for each month."""
        return {} if self.values is None else score_slices(self.decisions, self.values.tolist())

    @functools.cached_property
    def scores(self) -> Scores:
        return score(self.decisions)

    def as_json(self, with_matrix: bool = True) -> dict[str, Any]:
        """Return the object that `evaluate --json` prints."""
        result = self.scores.as_json(with_matrix)
        if self.unsupported_reason:
            result |= dict.fromkeys(["threshold", "precision", "coverage", "supported", "positive"])
            result["unsupported_reason"] = self.unsupported_reason
        if self.point:
            result |= asdict(self.point)
        if self.point and self.is_chosen:
            result["supported"] = asdict(self.point)
        if self.positive:
            result["positive"] = asdict(self.positive)
        if self.slices:
            result["by"] = {value: asdict(own) for value, own in self.slices.items()}
        return result


def evaluate(
    predictor: Predictor,
    examples: Examples,
    precision: float | None = None,
    threshold: float | None = None,
    out_of_scope: Iterable[Text] | None = None,
    positive: Label | None = None,
    recall: float | None = None,
) -> Evaluation:
    """Score a model under a threshold: its own, a given one, or the one for a target.

    Args:
        examples: Rows with their present labels. If they have groups, each gets its own scores.
        out_of_scope: Texts that belong to no class.
        positive: The class that the threshold is for. By default the model's own, if it has one.
    """
    model = predictor.model
    own = model.positive.label if model.positive else None
    positive = own if positive is None else find_positive(model.classes, positive, model.settings)
    check_target(positive, precision, recall, threshold)
    for name, target in {"precision": precision, "recall": recall}.items():
        if target is not None:
            require(name, target, PRECISION)
    is_chosen = bool(precision or recall) or (positive != own and threshold is None)
    if not is_chosen:
        model = model.with_threshold(threshold, positive)
    abstains_below = model.abstain_threshold if threshold is None else threshold
    abstains = positive is None and (precision or abstains_below is not None)
    if out_of_scope is not None and not abstains:
        raise KimCNNError(
            "Out-of-scope texts are used to test a threshold for abstaining, and there is none. "
            "Give a precision or a threshold too, and no positive class."
        )

    decisions = decide(predictor, replace(examples, groups=None))
    evaluation = Evaluation(decisions=decisions, values=examples.groups, is_chosen=is_chosen)
    try:
        if positive is not None:
            if is_chosen:
                curve = PrecisionRecallCurve(decisions, positive)
                model = model.with_threshold(curve.choose_threshold(precision, recall), positive)
            decisions = decisions.decided_by(model)
            curve = PrecisionRecallCurve(decisions, positive)
            point = curve.measure(model.positive.threshold) if model.positive else None
            return replace(evaluation, decisions=decisions, positive=point)
        if precision:
            distinct = distinct_texts(out_of_scope or ())  # copies count once
            coverage = PrecisionCoverageCurve(decisions, given_labels(predictor, distinct))
            return replace(evaluation, point=coverage.for_supported_precision(precision))
    except UnsupportedTargetError as error:
        return replace(evaluation, unsupported_reason=str(error))
    if abstains_below is None:
        return evaluation
    outside = given_labels(predictor, out_of_scope or ())
    return replace(evaluation, point=PrecisionCoverageCurve(decisions, outside).at(abstains_below))
