"""One self-contained HTML page about a run."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from typing import Any

import jinja2
import numpy as np

from kimcnn_tf.analysis.explain import INEXACT, explain
from kimcnn_tf.analysis.metrics import Scores
from kimcnn_tf.analysis.record import Record
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import encode_labels, members
from kimcnn_tf.runtime.predictor import Predictor

SAMPLE = 2000  # rows searched for phrases and mistakes
MAX_CLASSES_SHOWN = 30
TEXTS_PER_CLASS, PHRASES, MISTAKES, TOKENS_SHOWN = 100, 6, 12, 120
WIDTH, HEIGHT = 400, 160  # of a chart's plot area

# Autoescaping keeps users' texts and labels from becoming markup.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kimcnn_tf.analysis", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_report(
    predictor: Predictor, record: Record, examples: Examples, split: str, scores: Scores
) -> str:
    """`scores` are those of `examples`, which are the rows of `split`."""
    settings = predictor.model.settings
    sample = examples.take(np.random.default_rng(0).permutation(len(examples))[:SAMPLE])
    probabilities = predictor.probabilities(list(sample.texts))
    support = np.array([row.support for row in scores.per_class])
    shown = np.sort(np.argsort(-support, kind="stable")[:MAX_CLASSES_SHOWN])
    matrix = scores.confusion_matrix
    history = [epoch.figures for epoch in record.training.history]
    return _TEMPLATES.get_template("report.html.jinja").render(
        record=record,
        settings=dataclasses.asdict(settings),
        split=split,
        scores=scores,
        charts=[
            c for keys in (("loss", "dev_loss"), ("dev_accuracy",)) if (c := _chart(history, keys))
        ],
        classes=[scores.per_class[i] for i in shown],
        phrases=_strongest_phrases(predictor, sample, probabilities, shown),
        matrix=matrix and [[matrix[i][j] for j in shown] for i in shown],
        mistakes=_mistakes(predictor, sample, probabilities),
        caveat=INEXACT if settings.hidden_layer else None,
        width=WIDTH,
        height=HEIGHT,
    )


def _chart(history: list[dict[str, float]], keys: tuple[str, ...]) -> dict[str, Any] | None:
    series = {key: [epoch[key] for epoch in history] for key in keys if key in history[0]}
    if not series:
        return None
    low, high = min(map(min, series.values())), max(map(max, series.values()))
    xs = np.linspace(0, WIDTH, len(history)).round(1).tolist()
    lines = {
        key: [
            (x, round(HEIGHT * (high - y) / (high - low or 1), 1))
            for x, y in zip(xs, ys, strict=True)
        ]
        for key, ys in series.items()
    }
    return {"lines": lines, "low": low, "high": high, "xs": xs}


def _strongest_phrases(
    predictor: Predictor, sample: Examples, probabilities: np.ndarray, shown: np.ndarray
) -> list[list[str]]:
    """For each class shown, the winning phrase of each text that it claims, strongest first."""
    known = [c for c in shown.tolist() if c < probabilities.shape[1]]
    count = int(np.clip(len(sample) // len(shown), 1, TEXTS_PER_CLASS))
    rows = np.argsort(-probabilities[:, known], axis=0)[:count].T.ravel()
    classes = np.repeat(known, count).tolist()
    strength: dict[int, dict[str, float]] = defaultdict(dict)
    for c, result in zip(
        classes, explain(predictor, sample.texts.take(rows), classes), strict=True
    ):
        for best in [phrase for phrase in result.phrases if phrase.phrase][:1]:
            if best.contribution > strength[c].get(best.phrase, 0):
                strength[c][best.phrase] = best.contribution
    return [sorted(strength[c], key=strength[c].__getitem__, reverse=True)[:PHRASES] for c in shown]


def _mistakes(
    predictor: Predictor, sample: Examples, probabilities: np.ndarray
) -> list[dict[str, Any]]:
    """The texts whose likeliest class is not theirs, the most confident first."""
    truth = encode_labels(sample.labels, predictor.model.classes, multi_label=True)
    wrong = np.flatnonzero(truth[np.arange(len(sample)), probabilities.argmax(axis=1)] == 0)
    worst = sample.take(wrong[np.argsort(-probabilities[wrong].max(axis=1))][:MISTAKES])
    return [
        {
            "truth": members(answer),
            "label": result.label,
            "score": result.score,
            "tokens": list(zip(result.tokens[:TOKENS_SHOWN], result.token_weights, strict=False)),
            "cut": len(result.tokens) > TOKENS_SHOWN,
        }
        for answer, result in zip(worst.labels, explain(predictor, worst.texts), strict=True)
    ]
