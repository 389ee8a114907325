"""A run from start to end: train a model, evaluate it, and save it as a version."""

import gc
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import tensorflow as tf

from kimcnn_tf.config import OFF
from kimcnn_tf.data.copies import distinct_texts
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.export.save import save
from kimcnn_tf.insight.drift import measure_profile
from kimcnn_tf.insight.overview import ClassOverview, summarize_classes
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.gate import listed
from kimcnn_tf.scoring.record import RunRecord, TeacherSummary
from kimcnn_tf.scoring.report import render_report
from kimcnn_tf.scoring.scores import Scores, score
from kimcnn_tf.store.model import TextProfile, Version
from kimcnn_tf.training.assessment import Assessment, EvaluationOptions, assess
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.devices import is_chief, reporting_lost_workers
from kimcnn_tf.training.fitting import LearningCurves
from kimcnn_tf.training.recording import complete_record
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.sanity import LEARNT_NOTHING, find_divergence
from kimcnn_tf.training.threshold import check_precision, choose_threshold
from kimcnn_tf.training.train import TrainingResult, train

log = logger(__name__)

CHECKPOINT_FOLDER = ".checkpoints"
# A base path inside the user's, for a model that lacks the threshold that was asked for.
UNPUBLISHED_FOLDER = "unpublished"


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """A trained and evaluated model.

    Attributes:
        version: The model with its record and its report, ready to be saved.
        split: Which rows were scored: "test", "out-of-fold", "dev" or "train".
        scores: The model's scores on those rows. Both are None if no row had a label.
        divergence: Why the model is of no use, if its training diverged.
        unsupported_precision: Why it has no threshold, if a precision was asked for in vain.
        folder: The version's folder, once it is saved.
        overview: In a run from class names, what each class gets of the unlabelled texts.
    """

    version: Version
    record: RunRecord
    split: str | None
    scores: Scores | None
    divergence: str | None
    unsupported_precision: str | None
    folder: Path | None = None
    overview: Sequence[ClassOverview] = ()

    @property
    def headlines(self) -> list[str]:
        """The lines that sum the run up."""
        lines = []
        if self.overview:
            lines.append("Each class's share of the unlabelled texts, and its most typical ones:")
            lines += [line for each in self.overview for line in each.lines]
        if self.split is None or self.scores is None:
            lines.append(
                "No text had a label, so nothing was measured against one. For that, add --test."
            )
        elif self.split == "train":
            lines.append(
                f"The {self.scores.name} is not known: too few new texts could be held out. "
                "To measure it, use --test FILE."
            )
        else:
            lines.append(f"{self.split.capitalize()} {self.scores.headline}")
            lines += self._classes_covered(self.scores)
        if self.split == "test" and "test" in self.record.data.duplicates:
            num_copies = self.record.data.duplicates["test"]
            lines.append(f"That leaves out {num_copies:,} test rows whose texts training has.")
        if self.record.beats_chance is False:
            lines.append(LEARNT_NOTHING)
        if self.record.calibrated is False:
            lines.append("The scores are not calibrated. To calibrate them, add --dev.")
        if self.record.teacher:
            lines += _teacher_lines(self.record.teacher, self.scores)
        if self.record.hand_off:
            lines.append(f"Stored {self.record.hand_off.headline}")
        return lines

    def _classes_covered(self, scores: Scores) -> list[str]:
        """Return a line that names the classes that the scored rows have, unless they have all."""
        own = scores.per_class[: len(self.version.model.classes)]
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


def train_and_save(
    run: Run,
    options: EvaluationOptions,
    base: Path,
    *,
    resume: bool = False,
    strategy: tf.distribute.Strategy | None = None,
    tensorboard: Path | None = None,
) -> RunResult | None:
    """Train, evaluate and save a version. Workers other than the chief return None.

    Args:
        run: The data, the settings and the sources.
        base: The TF Serving base path, which also holds the run's checkpoints.
        resume: Whether to go on from this run's last checkpoint.
        tensorboard: A folder for the learning curves.
    """
    strategy = strategy or tf.distribute.get_strategy()
    checkpoints = Checkpoints(base / CHECKPOINT_FOLDER, resume)
    # Folds and trials would be run again, so there is no resuming them.
    can_resume = not (options.num_folds or options.tuning)
    try:
        with reporting_lost_workers(strategy):
            if not is_chief(strategy):
                _check_options(run, options)
                train(run, strategy=strategy, checkpoints=checkpoints)
                return None
            result = train_and_evaluate(
                run,
                options,
                strategy=strategy,
                checkpoints=checkpoints if can_resume else None,
                callbacks=[LearningCurves(tensorboard)] if tensorboard else [],
            )
        if result.divergence:
            checkpoints.discard()
            raise KimCNNError(f"{result.divergence} No version was added. Lower --learning-rate.")
        if result.unsupported_precision:
            base = base / UNPUBLISHED_FOLDER
        folder = save(result.version, base, table=result.version.table)
    except KeyboardInterrupt:
        advice = "To go on, run `kimcnn train` as before, with --resume."
        raise KeyboardInterrupt(advice if checkpoints.exists else "") from None
    checkpoints.discard()
    if result.unsupported_precision:
        export = ["kimcnn", "export", str(folder), "--out", str(base.parent)]
        raise KimCNNError(
            f"{result.unsupported_precision} No version was added. The trained model, which "
            f"answers every text, is in {folder}. To publish it anyway, run: {shlex.join(export)}"
        )
    return replace(result, folder=folder)


def train_and_evaluate(
    run: Run,
    options: EvaluationOptions,
    *,
    strategy: tf.distribute.Strategy | None = None,
    checkpoints: Checkpoints | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> RunResult:
    """Train a model, score it, choose its abstention threshold and write its report.

    The keyword arguments are those of `training.train.train`.
    """
    options = replace(options, out_of_scope=distinct_texts(options.out_of_scope))
    _check_options(run, options)
    trained = train(run, strategy=strategy, checkpoints=checkpoints, callbacks=callbacks)
    gc.collect()  # traced functions form cycles, which hold the network
    return evaluate_trained(run, trained, options)


def evaluate_trained(run: Run, trained: TrainingResult, options: EvaluationOptions) -> RunResult:
    """Score a trained model, choose its abstention threshold and write its record and report."""
    assessment = assess(run, trained, options)
    threshold = choose_threshold(run, assessment, options.out_of_scope)
    overview = _class_overview(run, assessment)
    record = complete_record(
        run, assessment, hand_off=threshold.point, overview=overview, tuning=options.tuning
    )
    _log_baseline(record, assessment.split)

    evaluation = assessment.evaluation
    scores = score(evaluation.decisions) if evaluation else None
    scored = (evaluation.examples, evaluation.decisions) if evaluation else None
    saved_record = record.as_json()
    if scores:
        saved_record["scores"] = {"split": assessment.split, **scores.as_json(with_matrix=False)}
    model = assessment.trained.model
    version = Version(
        model=replace(
            model,
            abstain_threshold=threshold.threshold,
            rejects_out_of_scope=threshold.rejects_out_of_scope,
            profile=_profile(run, assessment),
        ),
        record=saved_record,
        report=render_report(assessment.predictor, record, overview, assessment.split, scored),
        table=assessment.predictor.table if assessment.predictor.model is model else None,
    )
    return RunResult(
        version=version.with_threshold(0) if threshold.unsupported else version,
        record=record,
        split=assessment.split,
        scores=scores,
        divergence=find_divergence(trained.history, len(model.classes), evaluation),
        unsupported_precision=threshold.unsupported,
        overview=overview,
    )


def _class_overview(run: Run, assessment: Assessment) -> list[ClassOverview]:
    """Return what each named class gets of the unlabelled texts, which shows a poor name."""
    trained = assessment.trained
    if not (run.has_class_names and trained.pseudo_labels) or trained.model.settings.multi_label:
        return []
    return summarize_classes(assessment.predictor, trained.pseudo_labels.texts)


def _profile(run: Run, assessment: Assessment) -> TextProfile | None:
    """Return what the model's own texts look like, for `predict` to compare others with."""
    trained = assessment.trained
    evaluation = assessment.evaluation
    predictor = assessment.predictor
    if run.parent and (trained.has_rehearsed or assessment.split == "train"):
        return run.parent.profile  # the new rows are only a part of what the model is for
    if evaluation and assessment.split != "train":
        return measure_profile(
            predictor, evaluation.examples.texts, evaluation.decisions.top.scores
        )
    if trained.pseudo_labels:
        texts = trained.pseudo_labels.texts
        return measure_profile(predictor, texts, predictor.probabilities(texts).max(axis=1))
    return None


def _log_baseline(record: RunRecord, split: str | None) -> None:
    if record.baseline:
        prefix = "First fold: " if split == "out-of-fold" else ""
        log.info(prefix + record.baseline.description)
    if record.baseline_accuracy is not None:
        log.info(f"TF-IDF scores {record.baseline_accuracy:.2%} on the {split} rows.")


def _check_options(run: Run, options: EvaluationOptions) -> None:
    """Refuse, before any training, options that do not suit the run."""
    if options.out_of_scope and run.settings.precision == OFF:
        raise KimCNNError("Out-of-scope texts help to choose a threshold. Give a precision too.")
    if options.num_folds:
        if run.splits.test is not None:
            raise KimCNNError(
                f"--folds is for data without a test split; {run.splits.name} has one. Drop it."
            )
        run.splits.fold_rows(options.num_folds, run.settings.seed)  # refuses too many folds
    check_precision(run, options.out_of_scope)
