"""Predict rows that a model has not seen, and find the labels among them that are probably wrong.

`predict_held_out` serves the scores, the calibration of small data, the threshold, the audit and
tuning. They differ only in the models that they give it.

A model memorises its own rows, so each row is predicted by a model that did not train on it.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from kimcnn_tf.config import QUICK_FOLDS
from kimcnn_tf.data.examples import Examples, RowLine, sample_copies
from kimcnn_tf.data.labels import Label
from kimcnn_tf.data.splits import MIN_DEV_TEXTS, MIN_SCORED_TEXTS
from kimcnn_tf.errors import DivergedError
from kimcnn_tf.progress import logger, progress_bar, quiet
from kimcnn_tf.scoring.calibration import Output, fit_temperature, fit_thresholds
from kimcnn_tf.scoring.diagnosis import Push, find_pushes
from kimcnn_tf.scoring.metrics import (
    NO_LABELS,
    Decisions,
    LabelPairs,
    decide,
    given_labels,
    wilson_interval,
)
from kimcnn_tf.scoring.record import BaselineSummary
from kimcnn_tf.scoring.scores import Scores, score
from kimcnn_tf.store.model import Model
from kimcnn_tf.store.tensors import rounded_for_storage
from kimcnn_tf.text.characters import normalize
from kimcnn_tf.training.embeddings import with_loaded_vectors
from kimcnn_tf.training.linear_models import run_baseline
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.train import TrainedModel, train

log = logger(__name__)

OUT_OF_FOLD = "out-of-fold"
# A model without any held-out rows is scored on a sample of this many of its training rows.
MAX_TRAINING_ROWS_SCORED = 2000
# A teacher is slow, so it is scored on a sample of at most this many rows.
MAX_TEACHER_ROWS = 5000
# A training loss of this many times that of guessing means that the run diverged.
DIVERGED_LOSS_RATIO = 10
# A diverged model is kept only if it beats the commonest class by this many standard errors.
MAJORITY_Z = 3

# A row is listed if another label is at least five times as likely as its own.
MIN_DOUBT = 0.8
MAX_CONFLICTS_LISTED = 20


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """What one model, or a model for each fold, predicts for labelled rows.

    Attributes:
        split: Which rows those are: "test", "out-of-fold", "dev" or, for lack of others, "train".
        decisions: The predictions, beside the true labels.
        out_of_scope: The labels given to the task's texts that should get none.
        baseline: How TF-IDF was fitted, in the first fold. None if it was not asked for.
        baseline_labels: What TF-IDF gives the rows, if it was run.
        teacher_rows: The positions of a sample of the rows, if there is a teacher to score.
        teacher_labels: What it gives those.
        pushes: What misled a fold's model, which the final model cannot explain.
    """

    split: str
    examples: Examples
    decisions: Decisions
    out_of_scope: LabelPairs
    baseline: BaselineSummary | None = None
    baseline_labels: LabelPairs = NO_LABELS
    teacher_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    teacher_labels: LabelPairs = NO_LABELS
    pushes: Sequence[Push] = ()

    @property
    def baseline_decisions(self) -> Decisions | None:
        """The decisions with TF-IDF's labels in place of the model's, if it labelled every row."""
        is_whole = self.baseline_labels.num_rows == len(self.decisions)
        return replace(self.decisions, given=self.baseline_labels) if is_whole else None


def predict_held_out(
    models: Iterable[TrainedModel],
    with_peers: bool = False,
    on_fold: Callable[[Scores], None] | None = None,
) -> HeldOut:
    """Predict each model's test rows, or else its dev rows, and join the results.

    Args:
        models: One model, or the result of `train_folds`.
        with_peers: Whether the TF-IDF baseline and any teacher predict the rows too.
        on_fold: Is called with each model's scores, as soon as they are known.
    """
    parts = []
    for trained in models:
        part = _predict(trained)
        parts.append(_with_peers(part, trained) if with_peers and part.split != "train" else part)
        if on_fold:
            on_fold(score(replace(part.decisions, groups=None)))  # a fold may be one group
    if len(parts) == 1:
        return parts[0]
    starts = itertools.accumulate((len(part.examples) for part in parts), initial=0)
    skipped = [part.baseline for part in parts if not part.baseline_labels.num_rows]
    return HeldOut(
        split=OUT_OF_FOLD,
        examples=Examples.concatenate([part.examples for part in parts]),
        decisions=Decisions.concatenate([part.decisions for part in parts]),
        out_of_scope=LabelPairs.concatenate([part.out_of_scope for part in parts]),
        baseline=skipped[0] if skipped else parts[0].baseline,
        baseline_labels=LabelPairs.concatenate([part.baseline_labels for part in parts]),
        teacher_rows=np.concatenate([part.teacher_rows + next(starts) for part in parts]),
        teacher_labels=LabelPairs.concatenate([part.teacher_labels for part in parts]),
        pushes=[push for part in parts for push in part.pushes],
    )


def _predict(trained: TrainedModel) -> HeldOut:
    splits = trained.task.splits
    if splits.test:
        split, examples = "test", splits.test
    elif splits.dev:
        assert trained.before_refit is None, "the model has trained on its dev rows"
        split, examples = "dev", splits.dev
    else:
        sample = np.random.default_rng(0).permutation(len(splits.train))[:MAX_TRAINING_ROWS_SCORED]
        split, examples = "train", splits.train.take(sample)
    return HeldOut(
        split=split,
        examples=examples,
        decisions=decide(trained.predictor, examples),
        out_of_scope=given_labels(trained.predictor, trained.task.out_of_scope),
    )


def _with_peers(part: HeldOut, trained: TrainedModel) -> HeldOut:
    """Add the predictions of TF-IDF, fitted on the model's own rows, and those of its teacher."""
    task = trained.task
    rows = task.splits.train
    if task.splits.dev and task.settings.refit and part.split != "dev":
        rows = Examples.concatenate([rows, task.splits.dev])
    if trained.is_fold:
        pushes = find_pushes(trained.predictor, part.examples, part.decisions)
        part = replace(part, pushes=list(pushes))
    if rows:
        summary, labels = run_baseline(trained.model, rows, part.examples)
        part = replace(part, baseline=summary, baseline_labels=labels)
    if task.pseudo_labels:
        sample = np.random.default_rng(0).permutation(len(part.examples))[:MAX_TEACHER_ROWS]
        probabilities = task.pseudo_labels.predict_proba(part.examples.take(sample).strings)
        labels = LabelPairs.of(Output.of(task.settings).labels(probabilities))
        part = replace(part, teacher_rows=sample, teacher_labels=labels)
    return part


def train_folds(
    task: Task, num_folds: int, like: TrainedModel | None = None
) -> Iterator[TrainedModel]:
    """Yield a model for each stratified fold of the training rows, with that fold as its test rows.

    Args:
        like: A model whose temperature and whose factors for the linear branch replace each fold's
            own, so that what is chosen on the folds' scores suits that model.
    """
    task = with_loaded_vectors(task)
    with progress_bar("Folds", num_folds, "fold") as bar:
        for number, splits in enumerate(task.splits.folds(num_folds, task.settings.seed)):
            own = replace(task, splits=splits, out_of_scope=task.out_of_scope[number::num_folds])
            with quiet(), quiet("kimcnn_tf.data"):
                fold = train(own, reference=like.branch_choice if like else None)
            # The model from before the refit is large, and of no use here.
            fold = replace(fold, before_refit=None, is_fold=True)
            if _has_blown_up(fold) and (divergence := find_divergence(fold, _predict(fold))):
                raise DivergedError(
                    f"A fold of the cross-validation diverged. {divergence} Lower --learning-rate."
                )
            if like:
                fold = replace(fold, model=_with_temperature(fold.model, like.model.temperature))
            bar.clear()  # the caller may print the fold's scores
            yield fold
            bar.update()


def has_too_few_dev_rows(task: Task, trained: TrainedModel) -> bool:
    """Return whether folds must stand in for the dev rows, to calibrate a model or to score it."""
    dev = trained.task.splits.dev
    if task.splits.dev or (dev and len(dev.distinct()) >= MIN_SCORED_TEXTS):
        return False
    if not trained.history:  # a user's script trained it, which we cannot repeat
        return False
    if task.start.parent and (task.splits.test or task.num_folds):  # it keeps that calibration
        return False
    return task.splits.count_new_texts() >= MIN_DEV_TEXTS


def calibrate_on_folds(
    task: Task, trained: TrainedModel
) -> tuple[TrainedModel, list[TrainedModel]]:
    """Train a few folds, and return the model and the folds, calibrated on their predictions."""
    log.info(
        "There are too few rows for a dev set that can be trusted, so cross-validation stands in "
        f"for it. That trains {QUICK_FOLDS} more models."
    )
    folds = list(train_folds(task, QUICK_FOLDS, like=trained))
    if task.start.parent:
        return trained, folds
    held_out = predict_held_out(folds)
    distinct = held_out.decisions.take(sample_copies(held_out.examples.labelled_keys))
    probabilities, y_true = distinct.matrices()
    output = Output.of(task.settings)
    logits = output.logits(probabilities) - trained.model.logit_shift
    correction, _ = fit_temperature(logits, y_true, output)
    thresholds = trained.model.thresholds and tuple(fit_thresholds(logits / correction, y_true))

    def calibrated(model: Model) -> Model:
        rescaled = _with_temperature(model, trained.model.temperature * correction)
        return replace(rescaled, thresholds=thresholds)

    final = replace(trained, record=replace(trained.record, calibrated=True))
    return final.changed(calibrated), [fold.changed(calibrated) for fold in folds]


def find_divergence(trained: TrainedModel, held_out: HeldOut | None) -> str | None:
    """Return why a model whose loss blew up is of no use, or None if it can be kept."""
    if not _has_blown_up(trained):
        return None
    blew_up = f"The training loss blew up to {trained.history[-1].loss:.3g}"
    if held_out is None:  # no labelled row can speak for it
        return f"{blew_up}."
    is_correct = held_out.decisions.exact_match
    majority_share = max(Counter(held_out.examples.labels).values()) / len(is_correct)
    lowest_accuracy, _ = wilson_interval(int(is_correct.sum()), len(is_correct), z=MAJORITY_Z)
    if lowest_accuracy > majority_share:
        log.warning(f"{blew_up}. Lower the learning rate.")
        return None
    return (
        f"{blew_up}, and the share of right answers, {is_correct.mean():.1%}, is not clearly above "
        f"guessing the commonest class ({majority_share:.1%})."
    )


def _has_blown_up(trained: TrainedModel) -> bool:
    """Return whether the last training loss is far above that of guessing."""
    guessing = math.log(max(len(trained.model.classes), 2))
    return bool(trained.history) and trained.history[-1].loss >= DIVERGED_LOSS_RATIO * guessing


def _with_temperature(model: Model, temperature: float) -> Model:
    """Return the model with its scores at another temperature, and with the same class shift."""
    factor = model.temperature / temperature
    thresholds = model.thresholds
    if thresholds:
        thresholds = tuple(special.expit(special.logit(thresholds) * factor))
    shift = model.logit_shift
    weights = model.weights.with_scaled_logits(factor, offsets=shift / factor - shift)
    return replace(
        model,
        weights=rounded_for_storage(weights),
        temperature=temperature,
        thresholds=thresholds,
        class_shift=model.class_shift and tuple((shift * temperature).tolist()),
    )


@dataclass(frozen=True, kw_only=True)
class LabelIssue:
    """A row whose label is in doubt. The field names are the keys of `audit --json`.

    Attributes:
        line: The row's number in a spreadsheet. Among several tables it is as in "second.csv:12".
        label: The label or labels that the row has.
        suggested: What the out-of-fold model predicts instead.
        score: How doubtful the label is, from 0 to 1.
        conflicts: The rows that give the same text another label.
    """

    line: RowLine
    text: str
    label: Label | list[Label]
    suggested: Label | list[Label]
    score: float
    conflicts: list[RowLine]


def audit(task: Task, num_folds: int) -> list[LabelIssue]:
    """Return the training rows that a model or another row clearly contradicts.

    The most doubtful come first.
    """
    splits = task.splits
    if splits.train.lines is None:
        numbered = replace(splits.train, lines=np.arange(1, len(splits.train) + 1))
        splits = replace(splits, train=numbered)
    held_out = predict_held_out(train_folds(replace(task, splits=splits), num_folds))
    decisions = held_out.decisions
    log.info("Out of fold: %s", score(decisions).headline)

    lines = [held_out.examples.line_of(row) for row in range(len(held_out.examples))]
    texts = held_out.examples.strings
    conflicts = _find_conflicts(texts, decisions.true, lines)
    doubts = _doubt_scores(decisions)
    issues = [
        LabelIssue(
            line=lines[row],
            text=texts[row],
            label=decisions.names(decisions.true, row),
            suggested=decisions.names(decisions.given, row),
            score=float(doubts[row]),
            conflicts=conflicts[row],
        )
        for row, is_correct in enumerate(decisions.exact_match)
        if conflicts[row] or (not is_correct and doubts[row] >= MIN_DOUBT)
    ]
    return sorted(issues, key=lambda issue: (-issue.score, issue.line))


def _doubt_scores(decisions: Decisions) -> np.ndarray:
    """Return how doubtful each row's label is: 1 less its probability over its best rival's.

    The ratio tells a wrong label from a hard text. On a hard text the model errs too, but it
    still gives the right label a good part of the probability.
    """
    true, rivals = decisions.true, decisions.rivals
    if not decisions.multi_label:
        return 1 - true.scores / decisions.top.scores
    # Each class is a yes or a no, whose rival is the other answer. The least likely one counts.
    lowest = np.ones(len(decisions), np.float32)
    np.minimum.at(lowest, true.rows, true.scores)
    np.minimum.at(lowest, rivals.rows, 1 - rivals.scores)
    return 1 - lowest / np.maximum(1 - lowest, lowest)


def _find_conflicts(
    texts: Sequence[str], true: LabelPairs, lines: Sequence[RowLine]
) -> list[list[RowLine]]:
    """Return, for each row, the lines that give its text another label."""
    text_keys = [hash(tuple(normalize(text).split())) for text in texts]
    label_keys = [true.of_row(row).tobytes() for row in range(len(texts))]
    lines_by_text: dict[int, dict[bytes, list[RowLine]]] = defaultdict(dict)
    for text_key, label_key, line in zip(text_keys, label_keys, lines, strict=True):
        lines_by_text[text_key].setdefault(label_key, []).append(line)

    conflicts = []
    for text_key, label_key in zip(text_keys, label_keys, strict=True):
        other_lines = []
        for other_label, its_lines in lines_by_text[text_key].items():
            if other_label != label_key:
                other_lines += its_lines[:MAX_CONFLICTS_LISTED]
        conflicts.append(sorted(other_lines)[:MAX_CONFLICTS_LISTED])
    return conflicts
