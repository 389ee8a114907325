"""Finishing a run: its scores and its report."""

from __future__ import annotations

import gc
from dataclasses import asdict, dataclass

import numpy as np

from kimcnn_tf.analysis.metrics import Scores, evaluate
from kimcnn_tf.analysis.report import SAMPLE, render_report
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Version
from kimcnn_tf.training.train import Outcome


@dataclass(frozen=True)
class Assessment:
    version: Version
    split: str
    scores: Scores


def assess(outcome: Outcome) -> Assessment:
    """Scores the test rows, or else the dev rows, or else a sample of the training rows."""
    splits = outcome.splits
    if splits.test:
        split, model, examples = "test", outcome.model, splits.test
    elif splits.dev:
        split, model, examples = "dev", outcome.before_refit, splits.dev
    else:
        rows = np.random.default_rng(0).permutation(len(splits.train))[:SAMPLE]
        split, model, examples = "train", outcome.model, splits.train.take(rows)
    gc.collect()  # traced functions form cycles, which hold the optimizer's tables
    predictor = Predictor(model)
    scores = evaluate(predictor, examples)
    report = render_report(predictor, outcome.record, examples, split, scores)
    kept = {key: value for key, value in asdict(scores).items() if key != "confusion_matrix"}
    record = outcome.record.as_json() | {"scores": {"split": split, **kept}}
    table = predictor.table if model is outcome.model else None
    return Assessment(Version(outcome.model, record, report, table), split, scores)
