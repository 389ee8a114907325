"""The score below which a text goes to a person."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.analysis.metrics import Decisions, interval
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.rules import PRECISION, PROBABILITY, require
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.text.texts import Text


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    precision: float | None  # the share of answers that are right; None without any answer
    coverage: float  # the share of in-scope texts that are answered
    precision_interval: tuple[float, float]
    coverage_interval: tuple[float, float]
    out_of_scope: int
    out_of_scope_answered: int

    @property
    def headline(self) -> str:
        parts = [f"threshold {self.threshold:.4f}"]
        for name in ("precision", "coverage"):
            if (value := getattr(self, name)) is not None:
                low, high = getattr(self, f"{name}_interval")
                parts.append(f"{name} {value:.1%} ({low:.1%} to {high:.1%})")
        if self.out_of_scope:
            answered = self.out_of_scope_answered
            parts.append(f"{answered:,} of {self.out_of_scope:,} out-of-scope texts answered")
        return ", ".join(parts)


def top_scores(predictor: Predictor, texts: Iterable[Text]) -> np.ndarray:
    return np.concatenate([[], *(batch.max(axis=1) for batch in predictor.stream(texts))])


class PrecisionCoverageCurve:
    """Every text's answer, the surest first. `outside` are the scores of out-of-scope texts."""

    def __init__(self, decisions: Decisions, outside: np.ndarray) -> None:
        scores = np.concatenate([decisions.top_score, outside], dtype=float)
        order = np.argsort(-scores, kind="stable")
        self.scores, self.count = scores[order], len(decisions.top_score)
        # Running totals, which start from no answer.
        self.right = np.append(0, np.pad(decisions.top1_correct, (0, len(outside)))[order].cumsum())
        self.inside = np.append(0, np.cumsum(order < self.count))

    def at(self, threshold: float) -> OperatingPoint:
        require("threshold", threshold, PROBABILITY)
        answers = int(np.count_nonzero(self.scores >= threshold))
        right, inside = int(self.right[answers]), int(self.inside[answers])
        return OperatingPoint(
            threshold,
            right / answers if answers else None,
            inside / self.count,
            interval(right, answers),
            interval(inside, self.count),
            len(self.scores) - self.count,
            answers - inside,
        )

    def for_precision(self, precision: float) -> OperatingPoint:
        """The lowest threshold with this precision."""
        require("precision", precision, PRECISION)
        # Equal scores are answered together.
        counts = np.flatnonzero(np.diff(self.scores, append=-1)) + 1
        precisions = self.right[counts] / counts
        if precisions.max() < precision:
            raise KimCNNError(
                f"No threshold reaches a precision of {precision:.1%}; the best is "
                f"{precisions.max():.1%}. Ask for less, or check the labels with `kimcnn audit`."
            )
        answers = counts[precisions >= precision][-1]
        # Halfway to the next score, so that rounding moves no text across it.
        return self.at(
            float(self.scores[answers - 1 : answers + 1].mean()) * (answers < len(self.scores))
        )


def operating_point(
    predictor: Predictor,
    decisions: Decisions,
    precision: float | None,
    threshold: float | None,
    out_of_scope: Iterable[Text] | None,
) -> OperatingPoint | None:
    """For the precision, the threshold, or else the model's own threshold if it has one."""
    if precision is not None and threshold is not None:
        raise KimCNNError("A precision chooses the threshold; got both. Give one of them.")
    threshold = predictor.model.abstain_threshold if threshold is None else threshold
    if precision is None and threshold is None:
        if out_of_scope is not None:
            raise KimCNNError(
                "Out-of-scope texts test a threshold, and this model has none. "
                "Give a precision or a threshold too."
            )
        return None
    answers = PrecisionCoverageCurve(decisions, top_scores(predictor, out_of_scope or ()))
    return answers.at(threshold or 0.0) if precision is None else answers.for_precision(precision)
