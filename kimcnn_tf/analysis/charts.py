"""The report's line charts, as points in a unit square. The template draws them in SVG."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kimcnn_tf.analysis.abstention import PrecisionCoverageCurve
from kimcnn_tf.analysis.metrics import Reliability
from kimcnn_tf.analysis.record import Epoch

# Enough points for the precision curve to look smooth.
CURVE_POINTS = 50
# The template has room for a tick at each end of an axis, and one in the middle.
NUM_TICKS = 3


@dataclass(frozen=True)
class Axis:
    """The range of an axis, and the `str.format` pattern of its ticks."""

    low: float
    high: float
    tick_format: str = "{:.0%}"

    def ticks(self) -> list[str]:
        """Return evenly spaced tick labels, from one end to the other."""
        values = np.linspace(self.low, self.high, NUM_TICKS)
        return [self.tick_format.format(value) for value in values]

    def scale(self, values: ArrayLike) -> list[float]:
        """Return the position of each value, from 0 at the low end to 1 at the high end."""
        length = (self.high - self.low) or 1
        positions = (np.asarray(values) - self.low) / length
        return positions.round(3).tolist()


@dataclass(frozen=True)
class Line:
    """A named series of points, in the units of the data."""

    name: str
    x: ArrayLike
    y: ArrayLike


@dataclass(frozen=True)
class Chart:
    """Lines that share their axes."""

    x_title: str
    x_axis: Axis
    y_axis: Axis
    lines: list[Line]

    def points(self, line: Line) -> list[tuple[float, float]]:
        """Return a line's (x, y) points in the unit square."""
        return list(zip(self.x_axis.scale(line.x), self.y_axis.scale(line.y), strict=True))


def precision_coverage_chart(curve: PrecisionCoverageCurve) -> Chart:
    """Plot the precision against the share of texts that get a label."""
    steps = np.linspace(0, len(curve.scores), CURVE_POINTS + 1)[1:]
    num_accepted = np.unique(np.ceil(steps).astype(int))
    precisions = curve.cumulative_correct[num_accepted] / np.maximum(num_accepted, 1)
    return Chart(
        x_title="coverage",
        x_axis=Axis(low=0, high=1),
        y_axis=_percent_axis(precisions.min(), start_by=0.9),
        lines=[Line(name="precision", x=curve.coverages[num_accepted], y=precisions)],
    )


def reliability_diagram(reliability: Reliability) -> Chart:
    """Plot the accuracy against the model's score, beside the diagonal of perfect calibration."""
    lowest = min(reliability.bin_scores.min(), reliability.bin_accuracies.min())
    axis = _percent_axis(lowest, start_by=0.8)
    diagonal = [axis.low, axis.high]
    return Chart(
        x_title="the model's score",
        x_axis=axis,
        y_axis=axis,
        lines=[
            Line(name="accuracy", x=reliability.bin_scores, y=reliability.bin_accuracies),
            Line(name="perfect calibration", x=diagonal, y=diagonal),
        ],
    )


def learning_curves(history: Sequence[Epoch]) -> list[Chart]:
    """Plot the losses by epoch, and the dev accuracy if there was a dev set."""
    train_losses = [epoch.loss for epoch in history]
    dev_losses = [epoch.dev_loss for epoch in history if epoch.dev_loss is not None]
    accuracies = [epoch.dev_accuracy for epoch in history if epoch.dev_accuracy is not None]
    charts = [_by_epoch({"dev loss": dev_losses, "training loss": train_losses}, "{:.2f}")]
    if accuracies:
        charts.append(_by_epoch({"dev accuracy": accuracies}, "{:.1%}"))
    f1_scores = {
        "dev micro-F1": [each.dev_micro_f1 for each in history if each.dev_micro_f1 is not None],
        "dev macro-F1": [each.dev_macro_f1 for each in history if each.dev_macro_f1 is not None],
    }
    if any(f1_scores.values()):
        charts.append(_by_epoch(f1_scores, "{:.1%}"))
    return charts


def _by_epoch(series: Mapping[str, list[float]], tick_format: str) -> Chart:
    """Plot series that have a value for each epoch. An empty series is left out."""
    lines = []
    all_values: list[float] = []
    for name, values in series.items():
        if values:
            lines.append(Line(name=name, x=np.arange(1, len(values) + 1), y=values))
            all_values += values
    num_epochs = max(len(values) for values in series.values())
    return Chart(
        x_title="epoch",
        x_axis=Axis(low=1, high=num_epochs, tick_format="{:g}"),
        y_axis=Axis(low=min(all_values), high=max(all_values), tick_format=tick_format),
        lines=lines,
    )


def _percent_axis(lowest_value: float, start_by: float) -> Axis:
    """Return an axis up to 100%, from the tenth below `lowest_value` or `start_by` if lower."""
    tenth_below = np.floor(10 * lowest_value) / 10
    return Axis(low=min(tenth_below, start_by), high=1)
