"""Putting together what a run records about itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from kimcnn_tf import __version__
from kimcnn_tf.analysis.abstention import OperatingPoint
from kimcnn_tf.analysis.metrics import micro_f1
from kimcnn_tf.analysis.overview import ClassOverview
from kimcnn_tf.analysis.record import Provenance, Record, Tuning
from kimcnn_tf.data.examples import content_hash
from kimcnn_tf.distillation.distiller import PseudoLabels
from kimcnn_tf.evaluation.assessment import Assessment
from kimcnn_tf.evaluation.chance import beats_chance
from kimcnn_tf.evaluation.teacher import summarize_teacher
from kimcnn_tf.text.texts import to_bytes
from kimcnn_tf.training.run import Run


def complete_record(
    run: Run,
    assessment: Assessment,
    *,
    hand_off: OperatingPoint | None,
    overview: Sequence[ClassOverview],
    tuning: Tuning | None,
) -> Record:
    """Add to training's record what the evaluation found, and where the data came from."""
    evaluation = assessment.evaluation
    pseudo_labels = assessment.trained.pseudo_labels
    baseline_accuracy = None
    if evaluation and len(evaluation.baseline_overlaps):
        baseline_accuracy = micro_f1(evaluation.baseline_overlaps)
    is_better_than_chance = None
    if evaluation and assessment.split != "train":
        is_better_than_chance = beats_chance(evaluation.decisions)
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
