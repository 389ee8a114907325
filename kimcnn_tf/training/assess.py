"""Training a model and finding out how good it is: its scores, its threshold and its report."""

from __future__ import annotations

import gc
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from kimcnn_tf.analysis.abstention import OperatingPoint, PrecisionCoverageCurve
from kimcnn_tf.analysis.metrics import Scores, interval, score
from kimcnn_tf.analysis.record import FoldScores, Record, TeacherSummary, Tuning
from kimcnn_tf.analysis.report import render_report
from kimcnn_tf.config import OFF, QUICK_FOLDS, Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.distillation.distiller import PseudoLabels
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Version
from kimcnn_tf.text.texts import Text
from kimcnn_tf.training.exam import Exam, cross_validate
from kimcnn_tf.training.train import Origin, Outcome, train

log = logger(__name__)

TRUSTED_ROWS = 1000  # a threshold chosen on fewer dev rows would miss its precision by points
TRAINING_ROWS_SCORED = 2000
BLOWN_UP = 10  # times the loss of guessing


@dataclass(frozen=True)
class Checks:
    """What to find out, beyond a score on the held-out rows."""

    folds: int | None = None
    on_fold: Callable[[Scores], None] | None = None
    out_of_scope: Sequence[Text] = ()
    tuning: Tuning | None = None  # only recorded


@dataclass(frozen=True)
class Assessment:
    version: Version
    record: Record
    split: str
    scores: Scores
    failure: str | None  # why the model is of no use

    @property
    def headlines(self) -> list[str]:
        lines, record = [f"{self.split.capitalize()} {self.scores.headline}"], self.record
        if (teacher := record.teacher) and teacher.rows:
            lines.append(
                f"Teacher {teacher.accuracy:.2%}, student {teacher.student_accuracy:.2%} "
                f"on the same {teacher.rows:,} texts"
            )
        if record.hand_off:
            lines.append(f"Stored {record.hand_off.headline}")
        return lines


def train_and_assess(
    splits: Splits, settings: Settings, origin: Origin, checks: Checks, **options: Any
) -> Assessment:
    """`options` are those of `train`."""
    if checks.out_of_scope and settings.precision == OFF:
        raise KimCNNError("Out-of-scope texts help to choose a threshold. Give a precision too.")
    if checks.folds and splits.test is not None:
        raise KimCNNError(
            f"--folds is for data without a test split; {splits.name} has one. Drop it."
        )
    folds: list[FoldScores] = []

    def note(exam: Exam) -> None:
        scores = score(exam.decisions)
        folds.append(FoldScores(scores.count, scores.accuracy, scores.macro_f1))
        if checks.on_fold:
            checks.on_fold(scores)

    if checks.folds:
        splits.fold_rows(checks.folds, settings.seed)  # refuses a bad number before the training
    outcome = train(splits, settings, origin, **options)
    gc.collect()  # traced functions form cycles, which hold the network
    model, lesson, crossed = outcome.model, outcome.lesson, None
    if checks.folds:
        scale = None if settings.precision == OFF else model.temperature
        crossed = cross_validate(
            splits, settings, origin, checks.folds, checks.out_of_scope, note, scale
        )
    predictor = Predictor(model if crossed or splits.test else outcome.before_refit)
    split, exam = ("out-of-fold", crossed) if crossed else _held_out(outcome, predictor)
    record = replace(outcome.record, folds=folds or None, tuning=checks.tuning)
    if len(exam.baseline):
        record = replace(record, baseline_accuracy=float(exam.baseline.mean()))
        log.info("TF-IDF scores %.2f%% on the %s rows.", 100 * exam.baseline.mean(), split)
    if lesson:
        record = replace(record, teacher=_teacher(lesson, exam))
    if settings.precision != OFF:
        chosen = _hand_off(outcome, splits, origin, crossed, checks.out_of_scope)
        record, model = (
            replace(record, hand_off=chosen),
            replace(model, abstain_threshold=chosen.threshold if chosen else None),
        )
    elif origin.parent and origin.parent.abstain_threshold is not None:
        model = replace(model, abstain_threshold=origin.parent.abstain_threshold)
        log.warning(
            f"Keeping the parent's threshold, {model.abstain_threshold}. Check it with evaluate."
        )

    scores = score(exam.decisions)
    report = render_report(predictor, record, exam.examples, exam.decisions, split)
    kept = {key: value for key, value in asdict(scores).items() if key != "confusion_matrix"}
    table = predictor.table if predictor.model is outcome.model else None
    version = Version(model, record.as_json() | {"scores": {"split": split, **kept}}, report, table)
    return Assessment(version, record, split, scores, _failure(record, exam))


def _held_out(outcome: Outcome, predictor: Predictor) -> tuple[str, Exam]:
    """The test rows, or else the dev rows, or else a sample of the training rows."""
    splits = outcome.splits
    if splits.test:
        used = [splits.train, splits.dev if outcome.record.training.refit else None]
        return "test", Exam.sit(predictor, splits.test, (), outcome.lesson, [p for p in used if p])
    if splits.dev:
        return "dev", Exam.sit(predictor, splits.dev, (), outcome.lesson, [splits.train])
    rows = np.random.default_rng(0).permutation(len(splits.train))[:TRAINING_ROWS_SCORED]
    return "train", Exam.sit(predictor, splits.train.take(rows))


def _teacher(lesson: PseudoLabels, exam: Exam) -> TeacherSummary:
    summary = TeacherSummary(lesson.teacher, lesson.revision, len(lesson.texts))
    if not len(exam.pairs):
        return summary
    teacher, student = exam.pairs.mean(axis=0).tolist()
    if teacher <= student:
        log.warning(
            f"The teacher is no better than its student here ({teacher:.1%} against "
            f"{student:.1%}). Compare with a run without it, or choose a stronger one."
        )
    return replace(summary, rows=len(exam.pairs), accuracy=teacher, student_accuracy=student)


def _hand_off(
    outcome: Outcome,
    splits: Splits,
    origin: Origin,
    exam: Exam | None,
    out_of_scope: Sequence[Text],
) -> OperatingPoint | None:
    """Chosen on rows that the weights have not seen, and never on test rows."""
    dev, settings = outcome.splits.dev, outcome.model.settings
    try:
        if dev and len(dev) >= TRUSTED_ROWS:
            exam = Exam.sit(Predictor(outcome.before_refit), dev, out_of_scope)
        elif exam is None:
            log.info(f"Under {TRUSTED_ROWS:,} dev rows: choosing the threshold out of fold.")
            exam = cross_validate(
                splits,
                settings,
                origin,
                QUICK_FOLDS,
                out_of_scope,
                temperature=outcome.model.temperature,
            )
        return PrecisionCoverageCurve(exam.decisions, exam.outside).for_precision(
            float(settings.precision)
        )
    except KimCNNError as error:  # the model is worth keeping all the same
        log.warning("%s\nThe model has no threshold, so it answers every text.", error)
        return None


def _failure(record: Record, exam: Exam) -> str | None:
    loss, correct = record.training.history[-1].loss, exam.decisions.exact_match
    guess = max(Counter(exam.examples.labels).values()) / len(correct)
    if loss < BLOWN_UP * math.log(max(len(exam.decisions.classes), 2)):
        return None
    if interval(int(correct.sum()), len(correct), z=3)[0] > guess:
        log.warning(f"The training loss blew up to {loss:.3g}. Lower the learning rate.")
        return None
    return (
        f"The training loss blew up to {loss:.3g}, and the accuracy of {correct.mean():.1%} is not "
        f"clearly above guessing the commonest class ({guess:.1%})."
    )
