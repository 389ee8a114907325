"""Putting together what a run records about itself, and the lines that sum it up."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from kimcnn_tf import __version__
from kimcnn_tf.data.examples import content_hash
from kimcnn_tf.data.labels import listed
from kimcnn_tf.insight.profile import ClassOverview, measure_profile, summarize_classes
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.scoring.gate import micro_f1_change
from kimcnn_tf.scoring.operating_points import PrecisionRecallCurve
from kimcnn_tf.scoring.record import Provenance, RunRecord, TeacherSummary
from kimcnn_tf.scoring.scores import ClassScores, Scores, beats_chance, macro_f1, score
from kimcnn_tf.store.model import PositiveClass, TextProfile
from kimcnn_tf.teachers.distiller import PseudoLabels
from kimcnn_tf.text.texts import Text, to_bytes
from kimcnn_tf.training.held_out import OUT_OF_FOLD, HeldOut
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.train import TrainedModel

log = logger(__name__)

MAX_CLASSES_LISTED = 10
LEARNT_NOTHING = (
    "The model has learnt nothing that shows on the held-out texts: its predictions are no better "
    "than chance. Check the labels, or add more rows."
)


def complete_record(
    trained: TrainedModel,
    held_out: HeldOut | None,
    positive: PositiveClass | None,
    num_folds: int | None,
) -> RunRecord:
    """Add to training's record what the held-out rows showed, and where the data came from."""
    record = replace(trained.record, provenance=_provenance(trained.task))
    if trained.task.pseudo_labels:
        record = replace(record, teacher=_summarize_teacher(trained, held_out))
    if held_out is None:
        return record
    record = replace(record, split=held_out.split, scores=score(held_out.decisions))
    if held_out.split == "train":
        return record
    record = replace(record, split_method=_split_method(trained.task, held_out, num_folds))
    if positive:
        curve = PrecisionRecallCurve(held_out.decisions, positive.label)
        record = replace(record, positive=curve.measure(positive.threshold))
    if held_out.baseline:
        prefix = "First fold: " if held_out.split == OUT_OF_FOLD else ""
        log.info(prefix + held_out.baseline.description)
    if baseline := held_out.baseline_decisions:
        accuracy = baseline.by_class.micro_f1
        record = replace(record, baseline_accuracy=accuracy, baseline_macro_f1=macro_f1(baseline))
    is_better_than_chance = beats_chance(held_out.decisions)
    if trained.task.is_rehearsing and not is_better_than_chance:
        is_better_than_chance = None  # the rows lack classes that the model knows
    return replace(record, baseline=held_out.baseline, beats_chance=is_better_than_chance)


def _split_method(task: Task, held_out: HeldOut, num_folds: int | None) -> str:
    """Say how the scored rows were chosen."""
    splits = task.splits
    rows = held_out.examples
    is_given = not task.holds_out_dev if held_out.split == "dev" else splits.test is not None
    if is_given and not (held_out.split == "test" and splits.holds_out_test):
        return "given with the data"
    if rows.times is not None:
        return "the newest rows" if rows.groups is None else "those of the newest groups"
    if rows.groups is None:
        return "held out at random"
    num_groups = len(set(rows.groups))
    if task.start.parent:  # a model does not record its groups
        return f"those of {num_groups:,} groups that only the parent's other rows may have had"
    if num_groups == num_folds:
        return f"each of {num_groups:,} groups left out in turn"
    return f"those of {num_groups:,} groups that training had not seen"


def class_overview(trained: TrainedModel) -> list[ClassOverview]:
    """Return what each named class gets of the unlabelled texts, which shows a poor name."""
    task = trained.task
    has_names = task.distiller and task.distiller.class_names
    if not (has_names and task.pseudo_labels) or trained.model.thresholds:
        return []
    return summarize_classes(trained.predictor, task.pseudo_labels.texts)


def text_profile(trained: TrainedModel, held_out: HeldOut | None) -> TextProfile | None:
    """Return what the model's own texts look like, for `predict` to compare others with."""
    task = trained.task
    if task.is_rehearsing or (held_out and held_out.split == "train" and task.start.parent):
        return trained.model.profile  # the new rows are only a part of what the model is for
    if held_out and held_out.split != "train":
        texts: Sequence[Text] = held_out.examples.texts
        return measure_profile(trained.predictor, texts, held_out.decisions.top.scores)
    if task.pseudo_labels:
        texts = task.pseudo_labels.texts
        top_scores = trained.predictor.probabilities(texts).max(axis=1)
        return measure_profile(trained.predictor, texts, top_scores)
    return None


def headlines(record: RunRecord, overview: Sequence[ClassOverview], task: Task) -> list[str]:
    """Return the lines that sum a run up."""
    lines = []
    if overview:
        lines.append("Each class's share of the unlabelled texts, and its most typical ones:")
        lines += [line for each in overview for line in each.lines]
    scores = record.scores
    if scores is None:
        lines.append(
            "No text had a label, so nothing was measured against one. For that, add --test."
        )
    elif record.split == "train":
        lines.append(
            f"The {scores.name} is not known: too few new texts could be held out. "
            "To measure it, use --test FILE."
        )
    else:
        lines.append(f"{str(record.split).capitalize()} {scores.headline}, {record.split_method}")
        lines += scores.remarks + _baseline_lines(record, scores)
        lines += _classes_covered(scores.per_class[: len(task.classes)])
        lines += _split_lines(task)
    if record.split == "test" and "test" in record.data.duplicates:
        num_copies = record.data.duplicates["test"]
        lines.append(f"That leaves out {num_copies:,} test rows whose texts training has.")
    if record.beats_chance is False:
        lines.append(LEARNT_NOTHING)
    if record.calibrated is False:
        lines.append("The scores are not calibrated. To calibrate them, add --dev.")
    if record.teacher:
        lines += _teacher_lines(record.teacher, scores)
    if record.hand_off:
        lines.append(f"Stored {record.hand_off.headline}")
        if len(record.hand_off.by_class) <= MAX_CLASSES_LISTED:
            lines += [f"  {each}" for each in record.hand_off.by_class]
        lines += record.hand_off.shortfalls(float(task.settings.precision))
    if record.positive:
        lines += record.positive.lines
    return lines


def _baseline_lines(record: RunRecord, scores: Scores) -> list[str]:
    """Return a line with TF-IDF's score, on the figure that the headline leads with."""
    if record.baseline_accuracy is None:
        return []
    figure = f"{scores.name} {record.baseline_accuracy:.2%}"
    if scores.leads_with_macro_f1:
        figure = f"macro-F1 {record.baseline_macro_f1:.4f}"
    return [f"TF-IDF has {figure} on the same rows."]


def _split_lines(task: Task) -> list[str]:
    splits = task.splits
    if splits.is_separated and splits.test is None:
        return ["The saved model has learnt from those rows too."]
    column = splits.train.date_column
    if column and not splits.is_separated and (splits.holds_out_test or splits.test is None):
        return [
            f"Later texts often score less. To see that, pass --split-by {shlex.quote(column)}."
        ]
    return []


def _classes_covered(own: Sequence[ClassScores]) -> list[str]:
    """Return a line that names the classes that the scored rows have, unless they have all."""
    covered = [row.label for row in own if row.support]
    missing = [row.label for row in own if not row.support]
    if not missing:
        return []
    which = listed(covered) if len(covered) <= len(missing) else f"all but {listed(missing)}"
    return [f"These figures cover only {len(covered):,} of the {len(own):,} classes: {which}."]


def _teacher_lines(teacher: TeacherSummary, scores: Scores | None) -> list[str]:
    lines = []
    if teacher.labeller:
        labeller = teacher.labeller
        lines.append(
            f"{labeller.labelled:,} of {labeller.asked:,} texts were model-labelled by "
            f"{labeller.source}. {labeller.outside_classes:,} answers were no class, and left out."
        )
    if teacher.agreement is not None:
        lines.append(
            f"Agreement with the teacher {teacher.agreement:.2%} on "
            f"{teacher.agreement_texts:,} held-out texts"
        )
    if teacher.rows and scores:
        unit = f", in {scores.name}" if scores.multi_label else ""
        lines.append(
            f"Teacher {teacher.accuracy:.2%}, student {teacher.student_accuracy:.2%} "
            f"on the same {teacher.rows:,} texts{unit}"
        )
    return lines


def _provenance(task: Task) -> Provenance:
    """Return the date, the package's version, and what identifies the run's data."""
    parts = [part for part in (task.splits.train, task.splits.dev, task.splits.test) if part]
    labelled = (row for part in parts for row in zip(part.texts, part.labels, strict=True))
    unlabelled_hash = None
    if pseudo_labels := task.pseudo_labels:
        unlabelled_hash = content_hash((to_bytes(text), ()) for text in pseudo_labels.texts)
    descriptions = None
    if task.distiller and task.distiller.class_names:
        names = task.distiller.class_names.descriptions
        descriptions = {str(name): description for name, description in names.items()}
    return Provenance(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        package_version=__version__,
        data_sha256=content_hash(labelled) if parts else None,
        unlabelled_sha256=unlabelled_hash,
        class_descriptions=descriptions,
    )


def _summarize_teacher(trained: TrainedModel, held_out: HeldOut | None) -> TeacherSummary:
    """Return what the record says of the teacher, and warn if the teacher does harm.

    A student that equals its teacher has learnt well, which says nothing against the teacher. A
    teacher that a model of the labelled rows alone clearly beats has little to teach.
    """
    pseudo_labels = trained.task.pseudo_labels
    assert pseudo_labels
    summary = replace(
        pseudo_labels.summary,
        agreement=_agreement(pseudo_labels, trained.predictor),
        agreement_texts=len(pseudo_labels.held_out),
    )
    if held_out is None or not len(held_out.teacher_rows):
        return summary
    student = held_out.decisions.take(held_out.teacher_rows)
    teacher = replace(student, given=held_out.teacher_labels)
    accuracy = teacher.by_class.micro_f1
    summary = replace(
        summary, rows=len(teacher), accuracy=accuracy, student_accuracy=student.by_class.micro_f1
    )
    baseline = held_out.baseline_decisions
    baseline = baseline and baseline.take(held_out.teacher_rows)
    if not (baseline and micro_f1_change(baseline, teacher).is_worse):
        return summary
    log.warning(
        f"The teacher is clearly less accurate than TF-IDF on the labelled rows alone "
        f"({accuracy:.1%} against {baseline.by_class.micro_f1:.1%}). Train without it, or "
        "choose another."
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
