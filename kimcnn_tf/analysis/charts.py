"""The report's line charts, as points in a unit square."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kimcnn_tf.analysis.abstention import PrecisionCoverageCurve
from kimcnn_tf.analysis.metrics import Decisions
from kimcnn_tf.analysis.record import Epoch

BINS, POINTS = 10, 50
PERCENT = "{:.0%}"
Span = tuple[float, float, str]  # an axis's ends, and the format of its numbers


@dataclass(frozen=True)
class Chart:
    x_title: str
    x_ticks: list[str]  # evenly spaced, from end to end
    y_ticks: list[str]
    lines: dict[str, list[tuple[float, float]]]

    @classmethod
    def of(
        cls, x_title: str, x: Span, y: Span, lines: Mapping[str, tuple[ArrayLike, ArrayLike]]
    ) -> Chart:
        def scaled(values: ArrayLike, span: Span) -> list[float]:
            return ((np.asarray(values) - span[0]) / (span[1] - span[0] or 1)).round(3).tolist()

        ticks = [[form.format(v) for v in np.linspace(low, high, 3)] for low, high, form in (x, y)]
        points = {
            name: list(zip(scaled(xs, x), scaled(ys, y), strict=True))
            for name, (xs, ys) in lines.items()
        }
        return cls(x_title, ticks[0], ticks[1], points)


def coverage(answers: PrecisionCoverageCurve) -> Chart:
    counts = np.unique(np.ceil(np.linspace(0, answers.count, POINTS + 1)[1:]).astype(int))
    precisions = answers.right[counts] / counts
    y = min(np.floor(10 * precisions.min()) / 10, 0.9), 1, PERCENT
    lines = {"precision": (counts / answers.count, precisions)}
    return Chart.of("share of texts answered", (0, 1, PERCENT), y, lines)


def reliability(decisions: Decisions) -> tuple[Chart, float]:
    """With the expected calibration error, over bins of equal size."""
    bins = np.array_split(
        np.argsort(decisions.top_score), np.clip(len(decisions.top_score) // 20, 1, BINS)
    )
    right = decisions.top1_correct
    scores, shares = np.array([(decisions.top_score[b].mean(), right[b].mean()) for b in bins]).T
    low = min(np.floor(10 * min(scores.min(), shares.min())) / 10, 0.8)
    lines = {"share right": (scores, shares), "ideal": ([low, 1], [low, 1])}
    chart = Chart.of("the model's score", (low, 1, PERCENT), (low, 1, PERCENT), lines)
    return chart, float(np.average(abs(scores - shares), weights=list(map(len, bins))))


def learning(history: Sequence[Epoch]) -> list[Chart]:
    found, epochs = [], np.arange(1, len(history) + 1)
    for keys, form in (("dev_loss", "loss"), "{:.2f}"), (("dev_accuracy",), "{:.1%}"):
        series = {k: [e.figures[k] for e in history] for k in keys if k in history[0].figures}
        if series:
            y = min(map(min, series.values())), max(map(max, series.values())), form
            names = {k: "training loss" if k == "loss" else k.replace("_", " ") for k in series}
            lines = {names[key]: (epochs, values) for key, values in series.items()}
            found.append(Chart.of("epoch", (1, len(history), "{:g}"), y, lines))
    return found
