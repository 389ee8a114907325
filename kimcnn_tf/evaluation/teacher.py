"""Comparing a teacher with its student, and with the TF-IDF baseline."""

from __future__ import annotations

from dataclasses import replace

from kimcnn_tf.analysis.changes import micro_f1_change
from kimcnn_tf.analysis.metrics import micro_f1
from kimcnn_tf.analysis.record import TeacherSummary
from kimcnn_tf.config import DEFAULT_CLASS_THRESHOLD
from kimcnn_tf.distillation.distiller import PseudoLabels
from kimcnn_tf.evaluation.evaluate import Evaluation
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor

log = logger(__name__)


def summarize_teacher(
    pseudo_labels: PseudoLabels, predictor: Predictor, evaluation: Evaluation | None
) -> TeacherSummary:
    """Return what the record says of the teacher, and warn if the teacher does harm.

    A student that equals its teacher has learnt well, which says nothing against the teacher. A
    teacher that a model of the labelled rows alone clearly beats has little to teach.
    """
    summary = TeacherSummary(
        source=pseudo_labels.teacher,
        revision=pseudo_labels.revision,
        texts=len(pseudo_labels.texts),
        labeller=pseudo_labels.labeller,
        agreement=_agreement(pseudo_labels, predictor),
        agreement_texts=len(pseudo_labels.held_out),
    )
    if evaluation is None or not len(evaluation.teacher_overlaps):
        return summary
    teacher = evaluation.teacher_overlaps
    student = evaluation.decisions.overlaps[evaluation.teacher_rows]
    summary = replace(
        summary,
        rows=len(teacher),
        accuracy=micro_f1(teacher),
        student_accuracy=micro_f1(student),
    )
    if not len(evaluation.baseline_overlaps):
        return summary

    baseline = evaluation.baseline_overlaps[evaluation.teacher_rows]
    if not micro_f1_change(baseline, teacher).is_worse:
        return summary
    log.warning(
        f"The teacher is clearly less accurate than TF-IDF on the labelled rows alone "
        f"({micro_f1(teacher):.1%} against {micro_f1(baseline):.1%}). Train without it, or "
        "choose another."
    )
    return replace(summary, worse_than_baseline=True)


def _agreement(pseudo_labels: PseudoLabels, student: Predictor) -> float | None:
    """Return the share of any held-out texts that get the same answer from both."""
    texts = pseudo_labels.held_out
    if not texts:
        return None
    teachers = pseudo_labels.predict_proba(texts)
    students = student.decide(student.probabilities(texts))
    if students.ndim == 1:
        return float((students == teachers.argmax(axis=1)).mean())
    return float((students == (teachers >= DEFAULT_CLASS_THRESHOLD)).all(axis=1).mean())
