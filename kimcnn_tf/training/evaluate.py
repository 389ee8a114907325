"""A model's predictions on rows that it has not seen, beside its teacher's and the baseline's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.scoring.decisions import Decisions, decide, given_labels
from kimcnn_tf.scoring.metrics import NO_LABELS, LabelPairs
from kimcnn_tf.scoring.record import BaselineSummary
from kimcnn_tf.teachers.distiller import PseudoLabels
from kimcnn_tf.text.texts import Text
from kimcnn_tf.training.baseline import run_baseline

# A teacher is slow, so it is scored on a sample of at most this many rows.
MAX_TEACHER_ROWS = 5000


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What a model predicted for some labelled rows.

    Attributes:
        decisions: The predictions, beside the true labels.
        out_of_scope: The labels of the texts that should get none.
        baseline: How TF-IDF was fitted. None if it was not asked for.
        baseline_labels: What TF-IDF gives the rows, if it was run.
        teacher_labels: What the teacher gives a sample of the rows, if there is one.
        teacher_rows: The positions of that sample's rows.
    """

    examples: Examples
    decisions: Decisions
    out_of_scope: LabelPairs
    baseline: BaselineSummary | None
    baseline_labels: LabelPairs
    teacher_labels: LabelPairs
    teacher_rows: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[Evaluation], examples: Examples) -> Evaluation:
        """Join the evaluations of several folds. `examples` are their rows, in the same order."""
        baseline = parts[0].baseline
        baseline_labels = LabelPairs.concatenate([part.baseline_labels for part in parts])
        for part in parts:
            if part.baseline and part.baseline.classifier is None:  # a score needs every fold
                baseline = part.baseline
                baseline_labels = NO_LABELS
        starts = np.cumsum([0] + [len(part.examples) for part in parts])
        teacher_rows = [
            part.teacher_rows + start for part, start in zip(parts, starts, strict=False)
        ]
        return cls(
            examples=examples,
            decisions=Decisions.concatenate([part.decisions for part in parts]),
            out_of_scope=LabelPairs.concatenate([part.out_of_scope for part in parts]),
            baseline=baseline,
            baseline_labels=baseline_labels,
            teacher_labels=LabelPairs.concatenate([part.teacher_labels for part in parts]),
            teacher_rows=np.concatenate(teacher_rows),
        )


def evaluate(
    predictor: Predictor,
    examples: Examples,
    *,
    out_of_scope: Sequence[Text] = (),
    teacher: PseudoLabels | None = None,
    baseline_rows: Sequence[Examples] = (),
) -> Evaluation:
    """Predict labelled rows with a model, and optionally with its teacher and the baseline.

    Args:
        teacher: The pseudo-labels that the model learnt from, whose teacher is then scored too.
        baseline_rows: The rows that the model trained on. The baseline is fitted on them.
    """
    decisions = decide(predictor, examples)
    baseline = None
    baseline_labels = NO_LABELS
    if baseline_rows:
        result = run_baseline(predictor.model, baseline_rows, examples)
        baseline = result.summary
        if result.y_pred is not None:
            baseline_labels = LabelPairs.of(result.y_pred)

    sample = np.zeros(0, int)
    teacher_labels = NO_LABELS
    if teacher:
        sample = np.random.default_rng(0).permutation(len(examples))[:MAX_TEACHER_ROWS]
        probabilities = teacher.predict_proba(examples.take(sample).strings)
        y_pred = Output.of(predictor.model.settings).labels(probabilities)
        teacher_labels = LabelPairs.of(y_pred)
    return Evaluation(
        examples=examples,
        decisions=decisions,
        out_of_scope=given_labels(predictor, out_of_scope),
        baseline=baseline,
        baseline_labels=baseline_labels,
        teacher_labels=teacher_labels,
        teacher_rows=sample,
    )
