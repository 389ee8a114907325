"""Putting together what a run records about itself."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from kimcnn_tf import __version__
from kimcnn_tf.data.examples import content_hash
from kimcnn_tf.insight.overview import ClassOverview
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.abstention import OperatingPoint
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.scoring.changes import micro_f1_change
from kimcnn_tf.scoring.record import Provenance, RunRecord, TeacherSummary, Tuning
from kimcnn_tf.teachers.distiller import PseudoLabels
from kimcnn_tf.text.texts import to_bytes
from kimcnn_tf.training.assessment import Assessment
from kimcnn_tf.training.evaluate import Evaluation
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.sanity import beats_chance

log = logger(__name__)


def complete_record(
    run: Run,
    assessment: Assessment,
    *,
    hand_off: OperatingPoint | None,
    overview: Sequence[ClassOverview],
    tuning: Tuning | None,
) -> RunRecord:
    """Add to training's record what the evaluation found, and where the data came from."""
    evaluation = assessment.evaluation
    pseudo_labels = assessment.trained.pseudo_labels
    baseline_accuracy = None
    if evaluation and evaluation.baseline_labels.num_rows:
        baseline = replace(evaluation.decisions, given=evaluation.baseline_labels)
        baseline_accuracy = baseline.by_class.micro_f1
    is_better_than_chance = None
    if evaluation and assessment.split != "train":
        is_better_than_chance = beats_chance(evaluation.decisions)
    if assessment.trained.has_rehearsed and not is_better_than_chance:
        is_better_than_chance = None  # the rows lack classes that the model knows
    teacher = None
    if pseudo_labels:
        teacher = summarize_teacher(pseudo_labels, assessment.predictor, evaluation)
    return replace(
        assessment.trained.record,
        folds=assessment.folds or None,
        tuning=tuning,
        teacher=teacher,
        baseline=evaluation.baseline if evaluation else None,
        baseline_accuracy=baseline_accuracy,
        beats_chance=is_better_than_chance,
        hand_off=hand_off,
        provenance=_provenance(run, pseudo_labels),
        class_shares={str(each.label): each.share for each in overview} or None,
        calibrated=assessment.is_calibrated,
    )


def _provenance(run: Run, pseudo_labels: PseudoLabels | None) -> Provenance:
    """Return the date, the package's version, and what identifies the run's data."""
    parts = [part for part in (run.splits.train, run.splits.dev, run.splits.test) if part]
    labelled = (row for part in parts for row in zip(part.texts, part.labels, strict=True))
    unlabelled_hash = None
    if pseudo_labels:
        unlabelled_hash = content_hash((to_bytes(text), ()) for text in pseudo_labels.texts)
    descriptions = None
    if run.distiller and run.distiller.class_names:
        listed = run.distiller.class_names.descriptions
        descriptions = {str(name): description for name, description in listed.items()}
    return Provenance(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        package_version=__version__,
        data_sha256=content_hash(labelled) if parts else None,
        unlabelled_sha256=unlabelled_hash,
        class_descriptions=descriptions,
    )


def summarize_teacher(
    pseudo_labels: PseudoLabels, predictor: Predictor, evaluation: Evaluation | None
) -> TeacherSummary:
    """Return what the record says of the teacher, and warn if the teacher does harm.

    A student that equals its teacher has learnt well, which says nothing against the teacher. A
    teacher that a model of the labelled rows alone clearly beats has little to teach.
    """
    summary = replace(
        pseudo_labels.summary,
        agreement=_agreement(pseudo_labels, predictor),
        agreement_texts=len(pseudo_labels.held_out),
    )
    if evaluation is None or not evaluation.teacher_labels.num_rows:
        return summary
    student = evaluation.decisions.take(evaluation.teacher_rows)
    teacher = replace(student, given=evaluation.teacher_labels)
    summary = replace(
        summary,
        rows=len(teacher),
        accuracy=teacher.by_class.micro_f1,
        student_accuracy=student.by_class.micro_f1,
    )
    if not evaluation.baseline_labels.num_rows:
        return summary

    baseline = replace(student, given=evaluation.baseline_labels.take(evaluation.teacher_rows))
    if not micro_f1_change(baseline, teacher).is_worse:
        return summary
    log.warning(
        f"The teacher is clearly less accurate than TF-IDF on the labelled rows alone "
        f"({teacher.by_class.micro_f1:.1%} against {baseline.by_class.micro_f1:.1%}). Train "
        "without it, or choose another."
    )
    return replace(summary, worse_than_baseline=True)


def _agreement(pseudo_labels: PseudoLabels, student: Predictor) -> float | None:
    """Return the share of any held-out texts that get the same answer from both."""
    texts = pseudo_labels.held_out
    if not texts:
        return None
    teachers = Output.of(student.model.settings).labels(pseudo_labels.predict_proba(texts))
    agrees = student.decide(student.probabilities(texts)) == teachers
    return float(agrees.reshape(len(texts), -1).all(axis=1).mean())
