"""The report's line charts, as points in a unit square. The template draws them in SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kimcnn_tf.scoring.abstention import PrecisionCoverageCurve
from kimcnn_tf.scoring.record import Epoch
from kimcnn_tf.scoring.scores import Reliability

# Enough points for the precision curve to look smooth.
CURVE_POINTS = 50
# The template has room for a tick at each end of an axis, and one in the middle.
NUM_TICKS = 3
# For each chart of the epochs, the format of its ticks, and what it calls each figure of `Epoch`.
_EPOCH_CHARTS = (
    ("{:.2f}", {"dev_loss": "dev loss", "loss": "training loss"}),
    ("{:.1%}", {"dev_accuracy": "dev accuracy"}),
    ("{:.1%}", {"dev_micro_f1": "dev micro-F1", "dev_macro_f1": "dev macro-F1"}),
)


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
    """Plot the share of right answers against their score, beside perfect calibration."""
    lowest = min(reliability.bin_scores.min(), reliability.bin_accuracies.min())
    axis = _percent_axis(lowest, start_by=0.8)
    diagonal = [axis.low, axis.high]
    return Chart(
        x_title="the model's score",
        x_axis=axis,
        y_axis=axis,
        lines=[
            Line(name="share right", x=reliability.bin_scores, y=reliability.bin_accuracies),
            Line(name="perfect calibration", x=diagonal, y=diagonal),
        ],
    )


def learning_curves(history: Sequence[Epoch]) -> list[Chart]:
    """Plot the losses by epoch, and the dev accuracy or F1 if there was a dev set."""
    epochs = np.arange(1, len(history) + 1)
    charts = []
    for tick_format, names in _EPOCH_CHARTS:
        lines = [
            Line(name=name, x=epochs, y=[epoch.figures[figure] for epoch in history])
            for figure, name in names.items()
            if figure in history[0].figures
        ]
        if lines:
            values = np.array([line.y for line in lines])
            x_axis = Axis(low=1, high=len(history), tick_format="{:g}")
            y_axis = Axis(low=values.min(), high=values.max(), tick_format=tick_format)
            charts.append(Chart(x_title="epoch", x_axis=x_axis, y_axis=y_axis, lines=lines))
    return charts


def _percent_axis(lowest_value: float, start_by: float) -> Axis:
    """Return an axis up to 100%, from the tenth below `lowest_value` or `start_by` if lower."""
    tenth_below = np.floor(10 * lowest_value) / 10
    return Axis(low=min(tenth_below, start_by), high=1)
