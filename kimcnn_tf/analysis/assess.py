"""Finishing a fit: its scores and its report."""

from __future__ import annotations

import gc
from dataclasses import replace

import numpy as np

from kimcnn_tf.analysis.metrics import evaluate
from kimcnn_tf.analysis.report import SAMPLE, render_report
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.model.trained import Trained
from kimcnn_tf.serving.predictor import Predictor
from kimcnn_tf.training.fit import Fit


def assess(result: Fit, splits: Splits) -> Trained:
    """The model with its scores, and a report on the test, or else dev or training, rows."""
    if splits.test:
        split, model, examples = "test", result.trained, splits.test
    elif result.dev:
        split, model, examples = "dev", result.before_refit, result.dev
    else:
        rows = np.random.default_rng(0).permutation(len(splits.train))[:SAMPLE]
        split, model, examples = "train", result.trained, splits.train.take(rows)
    gc.collect()  # traced functions form cycles, which hold the optimizer's tables
    predictor = Predictor(model)
    scores = evaluate(predictor, examples)
    kept = {key: value for key, value in scores.items() if key != "confusion_matrix"}
    return replace(
        result.trained,
        record={**result.trained.record, "scores": {"split": split, **kept}},
        report=render_report(predictor, examples, split, scores),
    )
