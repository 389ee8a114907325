"""Predicting each training row with a model that was trained on the other folds."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import encode_labels
from kimcnn_tf.errors import DivergedError
from kimcnn_tf.progress import progress_bar, quiet
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.calibration import Output, fit_temperature, fit_thresholds
from kimcnn_tf.store.model import Model
from kimcnn_tf.teachers.distiller import PseudoLabels
from kimcnn_tf.text.texts import Text
from kimcnn_tf.training.embeddings import with_loaded_vectors
from kimcnn_tf.training.evaluate import Evaluation, evaluate
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.sanity import find_divergence, has_blown_up
from kimcnn_tf.training.train import TrainingResult, train


@dataclass(frozen=True, kw_only=True)
class Fold:
    """A model, with the rows that it trained on and those that were held out of it.

    Attributes:
        pseudo_labels: What a teacher added to the training rows, if there was one.
    """

    model: Model
    train: Examples
    held_out: Examples
    pseudo_labels: PseudoLabels | None


def train_folds(run: Run, num_folds: int, like: TrainingResult | None = None) -> Iterator[Fold]:
    """Yield a model for each stratified fold of a run's training rows.

    Args:
        like: A model whose temperature and whose factors for the linear branch replace each fold's
            own, so that what is chosen on the folds' scores suits that model.
    """
    run = with_loaded_vectors(run)
    run = replace(run, known_classes=run.find_classes())  # a fold may lack a rare class
    reference = like.branch_choice if like else None
    with progress_bar("Folds", num_folds, "fold") as bar:
        for splits in run.splits.folds(num_folds, run.settings.seed):
            assert splits.test is not None
            with quiet(), quiet("kimcnn_tf.data"):
                result = train(replace(run, splits=splits), reference=reference)
            gc.collect()  # traced functions form cycles, which hold the network
            model = result.model
            _require_no_divergence(result, splits.test)
            if like:
                model = _with_temperature(model, like.model.temperature)
            bar.clear()  # the caller may print the fold's scores
            yield Fold(
                model=model,
                train=splits.train,
                held_out=splits.test,
                pseudo_labels=result.pseudo_labels,
            )
            bar.update()


def _require_no_divergence(fold: TrainingResult, held_out: Examples) -> None:
    """Refuse a fold whose scores would only show that its training failed."""
    num_classes = len(fold.model.classes)
    if not has_blown_up(fold.history, num_classes):
        return
    evaluation = evaluate(Predictor(fold.model), held_out)
    if divergence := find_divergence(fold.history, num_classes, evaluation):
        raise DivergedError(
            f"A fold of the cross-validation diverged. {divergence} Lower --learning-rate."
        )


def cross_validate(
    run: Run,
    num_folds: int,
    folds: Iterable[Fold] | None = None,
    *,
    out_of_scope: Sequence[Text] = (),
    with_comparisons: bool = False,
    on_fold: Callable[[Evaluation], None] | None = None,
) -> Evaluation:
    """Return the out-of-fold predictions for a run's training rows.

    Args:
        folds: The result of `train_folds`, if not that with its defaults.
        out_of_scope: Texts that no class should get. They are shared among the folds.
        with_comparisons: Whether the teacher and the TF-IDF baseline are scored too.
        on_fold: Is called with each fold's evaluation, as soon as that is known.
    """
    rows = np.concatenate(run.splits.fold_rows(num_folds, run.settings.seed))
    evaluations = []
    for number, fold in enumerate(folds or train_folds(run, num_folds)):
        evaluation = evaluate(
            Predictor(fold.model),
            fold.held_out,
            out_of_scope=out_of_scope[number::num_folds],
            teacher=fold.pseudo_labels if with_comparisons else None,
            baseline_rows=[fold.train] if with_comparisons else [],
        )
        evaluations.append(evaluation)
        if on_fold:
            on_fold(evaluation)
    return Evaluation.concatenate(evaluations, run.splits.train.take(rows))


def calibrate_on_folds(
    trained: TrainingResult, folds: Sequence[Fold]
) -> tuple[TrainingResult, list[Fold]]:
    """Fit a calibration to the folds' held-out rows, and give it to the model and to the folds."""
    model = trained.model
    multi_label = model.settings.multi_label
    logits_by_fold = []
    labels = []
    for fold in folds:
        rows = fold.held_out.distinct()
        predictor = Predictor(fold.model)
        logits_by_fold.append(predictor.logits(predictor.encoder.encode(list(rows.texts))))
        labels += rows.labels
    logits = np.concatenate(logits_by_fold)
    targets = encode_labels(labels, model.classes, multi_label)

    correction, _ = fit_temperature(logits, targets, Output.of(model.settings))
    thresholds = tuple(fit_thresholds(logits / correction, targets)) if multi_label else None

    def calibrated(other: Model) -> Model:
        rescaled = _with_temperature(other, model.temperature * correction)
        return replace(rescaled, thresholds=thresholds)

    trained = replace(
        trained, model=calibrated(model), model_before_refit=calibrated(trained.model_before_refit)
    )
    return trained, [replace(fold, model=calibrated(fold.model)) for fold in folds]


def _with_temperature(model: Model, temperature: float) -> Model:
    """Return a model that makes the same decisions, with its scores at another temperature."""
    factor = model.temperature / temperature
    thresholds = model.thresholds
    if thresholds:
        thresholds = tuple(special.expit(special.logit(thresholds) * factor))
    weights = model.weights.with_scaled_logits(factor)
    return replace(model, weights=weights, temperature=temperature, thresholds=thresholds)
