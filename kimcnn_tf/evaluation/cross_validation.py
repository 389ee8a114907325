"""Predicting each training row with a model that was trained on the other folds."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from kimcnn_tf.data.examples import Splits
from kimcnn_tf.evaluation.evaluate import Evaluation, evaluate
from kimcnn_tf.progress import progress_bar, quiet
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.texts import Text
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.train import TrainingResult, train
from kimcnn_tf.training.word_selection import with_loaded_vectors


def cross_validate(
    run: Run,
    num_folds: int,
    *,
    out_of_scope: Sequence[Text] = (),
    scored_like: TrainingResult | None = None,
    with_comparisons: bool = False,
    on_fold: Callable[[Evaluation], None] | None = None,
) -> Evaluation:
    """Train a model for each stratified fold, and return the out-of-fold predictions.

    Args:
        run: What each model is trained from. Its training rows are divided into folds.
        num_folds: The number of folds.
        out_of_scope: Texts that no class should get. They are shared among the folds.
        scored_like: A model whose temperature and whose weights for the linear branch replace each
            fold's own, so that a threshold that is chosen on the folds' scores suits that model.
        with_comparisons: Whether the teacher and the TF-IDF baseline are scored too.
        on_fold: Is called with each fold's evaluation, as soon as that is known.
    """
    splits = run.splits
    fold_rows = splits.fold_rows(num_folds, run.settings.seed)
    run = with_loaded_vectors(run)
    run = replace(run, known_classes=run.find_classes())  # a fold may lack a rare class
    reference = scored_like.branch_choice if scored_like else None

    def evaluate_fold(fold: Splits, fold_out_of_scope: Sequence[Text]) -> Evaluation:
        assert fold.test is not None
        with quiet(), quiet("kimcnn_tf.data"):
            result = train(replace(run, splits=fold), reference=reference)
        model = result.model
        if scored_like:
            model = _with_temperature(model, scored_like.model.temperature)
        return evaluate(
            Predictor(model),
            fold.test,
            out_of_scope=fold_out_of_scope,
            teacher=result.pseudo_labels if with_comparisons else None,
            baseline_rows=[fold.train] if with_comparisons else [],
        )

    evaluations = []
    with progress_bar("Folds", num_folds, "fold") as bar:
        for number, fold in enumerate(splits.folds(num_folds, run.settings.seed)):
            evaluations.append(evaluate_fold(fold, out_of_scope[number::num_folds]))
            gc.collect()  # traced functions form cycles, which hold the network
            if on_fold:
                with bar.external_write_mode():
                    on_fold(evaluations[-1])
            bar.update()
    return Evaluation.concatenate(evaluations, splits.train.take(np.concatenate(fold_rows)))


def _with_temperature(model: Model, temperature: float) -> Model:
    """Return a model that makes the same decisions, with its scores at another temperature."""
    factor = model.temperature / temperature
    thresholds = model.thresholds
    if thresholds:
        thresholds = tuple(special.expit(special.logit(thresholds) * factor))
    weights = model.weights.with_scaled_logits(factor)
    return replace(model, weights=weights, temperature=temperature, thresholds=thresholds)
