"""Abstention: giving no label whose score is below a threshold.

A higher threshold raises the precision of the labels that are given, and lowers the coverage, which
is the share of texts that get one. Out-of-scope texts belong to no class, so any label that they
get is wrong. A multi-label model's threshold applies to each of a text's labels.
"""

from dataclasses import dataclass

import numpy as np

from kimcnn_tf.errors import UnsupportedTargetError
from kimcnn_tf.rules import PROBABILITY, require
from kimcnn_tf.scoring.decisions import Decisions
from kimcnn_tf.scoring.metrics import NO_LABELS, LabelPairs, share_interval
from kimcnn_tf.scoring.precision_bound import most_supported


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold, and what it gives on a set of texts.

    Attributes:
        threshold: The model gives no label whose score is below this.
        precision: The share of the labels given that are correct, or None if it always abstains.
        coverage: The share of the in-scope texts that get a label.
        precision_interval: The 95% confidence interval of the precision.
        coverage_interval: The 95% confidence interval of the coverage.
        out_of_scope: The number of out-of-scope texts.
        out_of_scope_answered: How many of those got a label.
        recall: The share of the true labels that are given.
        multi_label: Whether the texts were scored on sets of labels.
    """

    threshold: float
    precision: float | None
    coverage: float
    precision_interval: tuple[float, float]
    coverage_interval: tuple[float, float]
    out_of_scope: int
    out_of_scope_answered: int
    recall: float
    multi_label: bool

    @property
    def headline(self) -> str:
        """The figures on one line, for the console and the report."""
        parts = [f"threshold {self.threshold:.4f}"]
        if self.precision is not None:
            parts.append(f"precision {_with_interval(self.precision, self.precision_interval)}")
        if self.multi_label:
            parts.append(f"recall {self.recall:.1%}")
        parts.append(f"coverage {_with_interval(self.coverage, self.coverage_interval)}")
        if self.out_of_scope:
            parts.append(
                f"{self.out_of_scope_answered:,} of {self.out_of_scope:,} "
                "out-of-scope texts answered"
            )
        return ", ".join(parts)


class PrecisionCoverageCurve:
    """The precision and the coverage at every threshold.

    Args:
        decisions: The model's predictions for the in-scope texts.
        outside: The labels that it gives to out-of-scope texts.

    Attributes:
        scores: The score of every label given, in scope or not, from highest to lowest.
        cumulative_correct: Item k is how many of the k most confident labels are correct.
        coverages: Item k is the share of the in-scope texts that have one of those k.
    """

    def __init__(self, decisions: Decisions, outside: LabelPairs = NO_LABELS) -> None:
        self._decisions = decisions
        self._outside = outside
        num_in_scope = len(decisions)
        given = LabelPairs.concatenate([decisions.given, outside])
        order = np.argsort(-given.scores, kind="stable")
        self.scores = given.scores[order].astype(float)
        self._rows = given.rows[order]
        self._is_correct = given.is_in(decisions.true)[order]
        self._keys = np.append(decisions.keys, np.arange(outside.num_rows))[self._rows]
        self.cumulative_correct = np.append(0, np.cumsum(self._is_correct))
        answered, first_labels = np.unique(self._rows, return_index=True)
        covers_a_text = np.bincount(first_labels[answered < num_in_scope], minlength=len(order))
        self.coverages = np.append(0, np.cumsum(covers_a_text)) / num_in_scope

    def at(self, threshold: float) -> OperatingPoint:
        """Return the operating point of a given threshold."""
        require("threshold", threshold, PROBABILITY)
        decisions = self._decisions
        num_in_scope = len(decisions)
        num_accepted = int(np.count_nonzero(self.scores >= threshold))
        num_correct = int(self.cumulative_correct[num_accepted])
        is_answered = np.zeros(num_in_scope + self._outside.num_rows, bool)
        is_answered[self._rows[:num_accepted]] = True
        return OperatingPoint(
            threshold=threshold,
            precision=num_correct / num_accepted if num_accepted else None,
            coverage=float(self.coverages[num_accepted]),
            precision_interval=share_interval(
                self._is_correct[:num_accepted], self._keys[:num_accepted]
            ),
            coverage_interval=share_interval(is_answered[:num_in_scope], decisions.keys),
            out_of_scope=self._outside.num_rows,
            out_of_scope_answered=int(is_answered[num_in_scope:].sum()),
            recall=num_correct / max(len(decisions.true), 1),
            multi_label=decisions.multi_label,
        )

    def for_supported_precision(self, precision: float) -> OperatingPoint:
        """Return the operating point with the most coverage that should hold on new texts.

        At most 1 sample in 10 gives a threshold whose true precision is below `precision`. The
        copies of a text count once toward that.

        Raises:
            KimCNNError: If these texts support no threshold. It says how many would be needed.
        """
        distinct = PrecisionCoverageCurve(self._decisions.distinct(), self._outside)
        cuts = distinct._cuts()
        if not len(cuts):
            raise UnsupportedTargetError(
                "The model gives these texts no label. Train it on more rows."
            )
        num_accepted = most_supported(cuts, distinct.cumulative_correct[cuts], precision)
        return self.at(distinct._threshold_accepting(num_accepted))

    def _cuts(self) -> np.ndarray:
        """Return the numbers of labels that a threshold can accept, never splitting a tie."""
        return np.flatnonzero(np.diff(self.scores, append=-1)) + 1

    def _threshold_accepting(self, num_accepted: int) -> float:
        """Return the threshold that accepts this many of the most confident labels."""
        if num_accepted == len(self.scores):
            return 0.0
        # Go halfway between two scores, so that rounding moves no text across the threshold.
        lowest_accepted = self.scores[num_accepted - 1]
        highest_rejected = self.scores[num_accepted]
        return float(lowest_accepted + highest_rejected) / 2


def _with_interval(share: float, bounds: tuple[float, float]) -> str:
    low, high = bounds
    return f"{share:.1%} ({low:.1%} to {high:.1%})"
