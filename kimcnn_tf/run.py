"""A whole run: train a model, evaluate it, and save it as a version."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf import __version__
from kimcnn_tf.analysis.metrics import Scores, score
from kimcnn_tf.analysis.overview import ClassOverview, summarize_classes
from kimcnn_tf.analysis.record import FoldScores, Provenance, Record, TeacherSummary, Tuning
from kimcnn_tf.analysis.report import render_report, render_unscored_report
from kimcnn_tf.config import OFF
from kimcnn_tf.data.examples import content_hash
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.evaluation.chance import LEARNT_NOTHING, beats_chance
from kimcnn_tf.evaluation.cross_validation import cross_validate
from kimcnn_tf.evaluation.divergence import find_divergence, find_unscored_divergence
from kimcnn_tf.evaluation.evaluate import Evaluation, evaluate
from kimcnn_tf.evaluation.teacher import summarize_teacher
from kimcnn_tf.evaluation.threshold import choose_threshold
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.serving.save import save
from kimcnn_tf.store.model import Version
from kimcnn_tf.text.texts import Text, to_bytes
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.devices import is_chief, reporting_lost_workers
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.tensorboard import tensorboard_callback
from kimcnn_tf.training.train import TrainingResult, train

log = logger(__name__)

CHECKPOINT_FOLDER = ".checkpoints"
# A model without any held-out rows is scored on a sample of this many of its training rows.
MAX_TRAINING_ROWS_SCORED = 2000


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """What to find out, beyond a score on the held-out rows.

    Attributes:
        num_folds: Cross-validate with this many folds, instead of scoring held-out rows.
        on_fold: Is called with each fold's scores, as soon as they are known.
        out_of_scope: Texts that no class should get, for choosing the abstention threshold.
        tuning: The search that chose the settings, for the record.
    """

    num_folds: int | None = None
    on_fold: Callable[[Scores], None] | None = None
    out_of_scope: Sequence[Text] = ()
    tuning: Tuning | None = None


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """A trained and evaluated model.

    Attributes:
        version: The model with its record and its report, ready to be saved.
        record: The description of the run.
        split: Which rows were scored: "test", "out-of-fold", "dev" or "train".
        scores: The model's scores on those rows. Both are None if no row had a label.
        divergence: Why the model is of no use, if its training diverged.
        folder: The version's folder, once it is saved.
        overview: In a run from class names, what each class gets of the unlabelled texts.
    """

    version: Version
    record: Record
    split: str | None
    scores: Scores | None
    divergence: str | None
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
            lines.append("No text had a label, so nothing was measured. To score it, add --test.")
        elif self.split == "train":
            lines.append(
                "The accuracy is not known: there are too few rows to hold any out. "
                "To measure it, use --folds 5 or --test FILE."
            )
        else:
            lines.append(f"{self.split.capitalize()} {self.scores.headline}")
        if self.record.beats_chance is False:
            lines.append(LEARNT_NOTHING)
        if self.record.calibrated is False:
            lines.append("The scores are not calibrated. To calibrate them, add --dev.")
        teacher = self.record.teacher
        if teacher and teacher.rows:
            lines.append(
                f"Teacher {teacher.accuracy:.2%}, student {teacher.student_accuracy:.2%} "
                f"on the same {teacher.rows:,} texts"
            )
        if self.record.hand_off:
            lines.append(f"Stored {self.record.hand_off.headline}")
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
        options: How the model is evaluated.
        base: The TF Serving base path, which also holds the run's checkpoints.
        resume: Whether to go on from this run's last checkpoint.
        strategy: The devices to train on.
        tensorboard: A folder for the learning curves.
    """
    strategy = strategy or tf.distribute.get_strategy()
    checkpoints = Checkpoints(base / CHECKPOINT_FOLDER, resume, strategy)
    # Folds and trials would be run again, so there is no resuming them.
    can_resume = not (options.num_folds or options.tuning)
    try:
        with reporting_lost_workers(strategy):
            if not is_chief(strategy):
                train(run, strategy=strategy, checkpoints=checkpoints)
                return None
            result = train_and_evaluate(
                run,
                options,
                strategy=strategy,
                checkpoints=checkpoints if can_resume else None,
                callbacks=[tensorboard_callback(tensorboard)] if tensorboard else [],
            )
        if result.divergence:
            checkpoints.discard()
            raise KimCNNError(f"{result.divergence} No version was added. Lower --learning-rate.")
        folder = save(result.version, base, table=result.version.table)
    except KeyboardInterrupt:
        advice = "To go on, run `kimcnn train` as before, with --resume."
        raise KeyboardInterrupt(advice if checkpoints.exists else "") from None
    checkpoints.discard()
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
    _check_options(run, options)
    trained = train(
        run,
        strategy=strategy,
        checkpoints=checkpoints,
        callbacks=callbacks,
    )
    gc.collect()  # traced functions form cycles, which hold the network
    model = trained.model
    record = replace(trained.record, tuning=options.tuning, provenance=_provenance(run, trained))

    # Show what it makes of the class names. Without labels, no more can be said of it.
    overview: list[ClassOverview] = []
    if run.has_class_names and trained.pseudo_labels and not model.settings.multi_label:
        overview = summarize_classes(Predictor(model), trained.pseudo_labels.texts)
        shares = {str(each.label): each.share for each in overview}
        record = replace(record, class_shares=shares, calibrated=bool(trained.splits.dev))
    if not (trained.splits.has_labels or trained.splits.test):
        return _unscored_result(trained, record, overview)

    # Score it on rows that it has not seen. The final model has seen the dev rows.
    out_of_fold = None
    if options.num_folds:
        out_of_fold, fold_scores = _cross_validate(run, options, trained)
        record = replace(record, folds=fold_scores)
        predictor = Predictor(model)
        split = "out-of-fold"
        evaluation = out_of_fold
    else:
        predictor = Predictor(model if trained.splits.test else trained.model_before_refit)
        split, evaluation = _evaluate_held_out(trained, predictor)
    if evaluation.baseline:
        record = replace(record, baseline=evaluation.baseline)
        prefix = "First fold: " if out_of_fold else ""
        log.info(prefix + evaluation.baseline.description)
    if len(evaluation.baseline_correct):
        baseline_accuracy = float(evaluation.baseline_correct.mean())
        record = replace(record, baseline_accuracy=baseline_accuracy)
        log.info(f"TF-IDF scores {baseline_accuracy:.2%} on the {split} rows.")
    if split != "train":
        record = replace(record, beats_chance=beats_chance(evaluation.decisions))
    if trained.pseudo_labels:
        record = replace(record, teacher=summarize_teacher(trained.pseudo_labels, evaluation))

    # Choose the score below which it abstains, or keep its parent's.
    parent = run.parent
    if run.settings.precision != OFF:
        point = choose_threshold(
            trained,
            run,
            out_of_fold=out_of_fold,
            out_of_scope=options.out_of_scope,
        )
        if point:
            record = replace(record, hand_off=point)
            model = replace(model, abstain_threshold=point.threshold)
    elif parent and parent.abstain_threshold is not None:
        model = replace(model, abstain_threshold=parent.abstain_threshold)
        log.warning(
            f"Keeping the parent's threshold, {parent.abstain_threshold}. "
            "Check its precision with `kimcnn evaluate`."
        )

    scores = score(evaluation.decisions)
    saved_scores = {"split": split, **scores.as_json(with_matrix=False)}
    version = Version(
        model=model,
        record=record.as_json() | {"scores": saved_scores},
        report=render_report(
            predictor, record, evaluation.examples, evaluation.decisions, split, overview
        ),
        table=predictor.table if predictor.model is trained.model else None,
    )
    return RunResult(
        version=version,
        record=record,
        split=split,
        scores=scores,
        divergence=find_divergence(trained.history[-1].loss, evaluation),
        overview=overview,
    )


def _unscored_result(
    trained: TrainingResult, record: Record, overview: Sequence[ClassOverview]
) -> RunResult:
    """Return the result of a run from class names that has no labelled row to be scored on."""
    assert trained.pseudo_labels
    model = trained.model
    teacher = TeacherSummary(
        source=trained.pseudo_labels.teacher,
        revision=trained.pseudo_labels.revision,
        texts=len(trained.pseudo_labels.texts),
    )
    record = replace(record, teacher=teacher)
    report = render_unscored_report(model.settings, record, overview)
    return RunResult(
        version=Version(model=model, record=record.as_json(), report=report),
        record=record,
        split=None,
        scores=None,
        divergence=find_unscored_divergence(trained.history[-1].loss, len(model.classes)),
        overview=overview,
    )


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


def _provenance(run: Run, trained: TrainingResult) -> Provenance:
    """Return the date, the package's version, and what identifies the run's data."""
    parts = [part for part in (run.splits.train, run.splits.dev, run.splits.test) if part]
    labelled = (row for part in parts for row in zip(part.texts, part.labels, strict=True))
    unlabelled_hash = None
    if trained.pseudo_labels:
        unlabelled_hash = content_hash((to_bytes(text), ()) for text in trained.pseudo_labels.texts)
    descriptions = None
    distiller = run.distiller
    if distiller and distiller.class_names:
        listed = distiller.class_names.descriptions
        descriptions = {str(name): description for name, description in listed.items()}
    return Provenance(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        package_version=__version__,
        data_sha256=content_hash(labelled) if parts else None,
        unlabelled_sha256=unlabelled_hash,
        class_descriptions=descriptions,
    )


def _cross_validate(
    run: Run, options: EvaluationOptions, trained: TrainingResult
) -> tuple[Evaluation, list[FoldScores]]:
    """Return the out-of-fold predictions, and each fold's scores."""
    assert options.num_folds is not None
    fold_scores = []

    def record_fold(evaluation: Evaluation) -> None:
        scores = score(evaluation.decisions)
        fold_scores.append(
            FoldScores(count=scores.count, accuracy=scores.accuracy, macro_f1=scores.macro_f1)
        )
        if options.on_fold:
            options.on_fold(scores)

    evaluation = cross_validate(
        run,
        options.num_folds,
        out_of_scope=options.out_of_scope,
        # A threshold that is chosen on the folds' scores must suit the final model's.
        scored_like=None if run.settings.precision == OFF else trained,
        with_comparisons=True,
        on_fold=record_fold,
    )
    return evaluation, fold_scores


def _evaluate_held_out(trained: TrainingResult, predictor: Predictor) -> tuple[str, Evaluation]:
    """Score the test rows, or else the dev rows, or else a sample of the training rows.

    Returns:
        The name of the split that was scored, and the predictions on it.
    """
    splits = trained.splits
    teacher = trained.pseudo_labels
    trained_on = [splits.train] if splits.train else []  # without labels there is no baseline
    if splits.test:
        if trained.model.settings.refit and splits.dev:
            trained_on.append(splits.dev)
        return "test", evaluate(predictor, splits.test, teacher=teacher, baseline_rows=trained_on)
    if splits.dev:
        return "dev", evaluate(predictor, splits.dev, teacher=teacher, baseline_rows=trained_on)
    sample = np.random.default_rng(0).permutation(len(splits.train))[:MAX_TRAINING_ROWS_SCORED]
    return "train", evaluate(predictor, splits.train.take(sample))
