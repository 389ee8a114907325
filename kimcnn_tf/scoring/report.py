"""The report: one self-contained HTML page that helps to decide whether to ship a model.

Its line charts are points in a unit square, which the template draws in SVG.
"""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from kimcnn_tf.config import AUTO
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.insight.explain import HIDDEN_LAYER_CAVEAT, explain
from kimcnn_tf.insight.profile import ClassOverview
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.diagnosis import ExplainedConfusion, Slice
from kimcnn_tf.scoring.evaluation import Evaluation
from kimcnn_tf.scoring.metrics import Decisions
from kimcnn_tf.scoring.operating_points import (
    OperatingPoint,
    PrecisionCoverageCurve,
    PrecisionRecallCurve,
)
from kimcnn_tf.scoring.record import DataSummary, Epoch, RunRecord, TrainingSummary, VectorSummary
from kimcnn_tf.scoring.scores import Reliability, Scores, measure_reliability
from kimcnn_tf.store.model import Model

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

# The precisions that are commonly asked for. The page gives a threshold for each.
TARGET_PRECISIONS = (0.9, 0.95, 0.99)

# These limits keep the page readable.
MAX_MATRIX_CLASSES = 8
MAX_CONFUSIONS = 10
MAX_PHRASES_PER_CLASS = 4
MAX_TOKENS_SHOWN = 120

# These keep it small and quick to make, however large the test set is.
MAX_PHRASE_TEXTS = 1000
MAX_PHRASE_TEXTS_PER_CLASS = 50
MAX_MISTAKES = 5000
MAX_EXPLAINED_MISTAKES = 300

# Autoescaping keeps users' texts and labels from becoming markup.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kimcnn_tf.scoring", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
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


def precision_recall_chart(curve: PrecisionRecallCurve) -> Chart:
    """Plot one class's precision against its recall."""
    catches = np.unique(np.ceil(np.linspace(0, curve.num_positives, CURVE_POINTS + 1)[1:]))
    num_accepted = np.searchsorted(curve.cumulative_correct, catches)
    line = Line(name="precision", x=catches / curve.num_positives, y=catches / num_accepted)
    return Chart(x_title="recall", x_axis=Axis(0, 1), y_axis=Axis(0, 1), lines=[line])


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
    curves = []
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
            curves.append(Chart(x_title="epoch", x_axis=x_axis, y_axis=y_axis, lines=lines))
    return curves


def _percent_axis(lowest_value: float, start_by: float) -> Axis:
    """Return an axis up to 100%, from the tenth below `lowest_value` or `start_by` if lower."""
    tenth_below = np.floor(10 * lowest_value) / 10
    return Axis(low=min(tenth_below, start_by), high=1)


_TEMPLATES.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format}


@dataclass(frozen=True)
class Mistake:
    """A text that the model gets wrong, as the page shows it.

    Attributes:
        true_label: Its label, or its list of labels.
        predicted_label: The prediction, in the same form.
        score: The probability of that prediction, or of the likeliest class.
        line: The number of the text's row in its file, if it came from one.
        tokens: (token, weight) pairs for colouring. Only the most confident mistakes have them.
    """

    true_label: Label | list[Label]
    predicted_label: Label | list[Label]
    score: float
    line: int | str | None
    text: str
    tokens: list[tuple[str, float]]


def render_report(
    predictor: Predictor,
    record: RunRecord,
    overview: Sequence[ClassOverview],
    scored: tuple[Examples, Decisions] | None,
    explained: Sequence[ExplainedConfusion] = (),
    slices: Mapping[str, Slice] | None = None,
) -> str:
    """Return the report's HTML.

    Args:
        predictor: The model, which explains the predictions.
        overview: In a run from class names, what each class gets of the unlabelled texts.
        scored: The scored texts and the predictions for them, or None if no text had a label.
        explained: The phrases behind their commonest confusions.
        slices: Their scores by the values of a column.
    """
    training = record.training
    num_training_rows = record.data.rows.get("train", 0)
    if training and training.refit:
        num_training_rows += record.data.rows.get("dev", 0)
    positive_chart = None
    if scored and record.positive:
        curve = PrecisionRecallCurve(scored[1], record.positive.label)
        positive_chart = precision_recall_chart(curve) if curve.num_positives else None
    return _TEMPLATES.get_template("report.html.jinja").render(
        _findings(predictor, *scored, record.scores)
        if scored and record.scores
        else {"scores": None},
        record=record,
        explained=explained,
        slices=list((slices or {}).items()),
        positive_chart=positive_chart,
        settings=_resolved_settings(predictor.model, training),
        mode=predictor.model.trained_mode or predictor.model.settings.mode,
        split=record.split,
        overview=overview,
        num_training_rows=num_training_rows,
        learning_curves=learning_curves(training.history) if training else [],
    )


def render_evaluation(
    predictor: Predictor,
    name: str,
    examples: Examples,
    evaluation: Evaluation,
    explained: Sequence[ExplainedConfusion],
) -> str:
    """Return the report of a saved model on the labelled rows that are called `name`."""
    data = DataSummary(
        name=name, rows={}, class_counts={}, median_tokens=0, texts_cut=0, duplicates={}
    )
    record = RunRecord(
        data=data,
        vectors=VectorSummary(),
        split="labelled",
        scores=evaluation.scores,
        hand_off=evaluation.point,
        positive=evaluation.positive,
    )
    scored = (examples, evaluation.decisions)
    return render_report(predictor, record, (), scored, explained, evaluation.slices)


def _findings(
    predictor: Predictor, examples: Examples, decisions: Decisions, scores: Scores
) -> dict[str, Any]:
    """Return what the page says about the scored texts."""
    curve = PrecisionCoverageCurve(decisions)
    reliability = measure_reliability(decisions)
    return {
        "scores": scores,
        "operating_points": _operating_points(curve),
        "precision_coverage_chart": precision_coverage_chart(curve),
        "reliability": reliability,
        "reliability_diagram": reliability_diagram(reliability),
        "class_ids": _classes_worst_first(scores),
        "phrases": _strongest_phrases(predictor, examples, decisions),
        "hidden_layer_caveat": HIDDEN_LAYER_CAVEAT,
        "confusions": scores.confusions(MAX_CONFUSIONS),
        "show_matrix": len(scores.per_class) <= MAX_MATRIX_CLASSES,
        "num_mistakes": int((~decisions.exact_match).sum()),
        "mistakes": _mistakes(predictor, examples, decisions),
    }


def _resolved_settings(model: Model, training: TrainingSummary | None) -> dict[str, Any]:
    """Return the settings by name, with each "auto" replaced by the value that training used."""
    values = {name: value for name, value in model.known_settings().items() if value is not None}
    if training is None:  # a user's script trained the model
        return values
    used = {
        "learning_rate": model.settings.rate,
        "epochs": training.max_epochs,
        "patience": training.patience,
    }
    for name, value in used.items():
        if values[name] == AUTO:
            values[name] = value
    return values


def _operating_points(curve: PrecisionCoverageCurve) -> dict[float, OperatingPoint]:
    """Return an operating point for each target precision that the texts support."""
    points = {}
    for precision in TARGET_PRECISIONS:
        with contextlib.suppress(KimCNNError):
            points[precision] = curve.for_supported_precision(precision)
    return points


def _classes_worst_first(scores: Scores) -> list[int]:
    """Return the indices of the classes that occur, by rising F1 and then by falling support."""
    per_class = scores.per_class
    class_ids = [i for i, row in enumerate(per_class) if row.support]
    return sorted(class_ids, key=lambda i: (per_class[i].f1, -per_class[i].support))


def _strongest_phrases(
    predictor: Predictor, examples: Examples, decisions: Decisions
) -> dict[int, list[str]]:
    """Return, by class index, the phrases that add most to its most confident predictions."""
    num_classes = len(decisions.classes)
    texts_per_class = int(np.clip(MAX_PHRASE_TEXTS // num_classes, 1, MAX_PHRASE_TEXTS_PER_CLASS))
    rows = np.concatenate(
        [
            decisions.most_confident(decisions.answers.classes == class_id, texts_per_class)
            for class_id in range(num_classes)
        ]
    )
    class_ids = decisions.answers.classes[rows].tolist()
    explanations = explain(predictor, examples.texts.take(rows), class_ids)

    contributions: dict[int, dict[str, float]] = defaultdict(dict)
    for class_id, explanation in zip(class_ids, explanations, strict=True):
        best = next((phrase for phrase in explanation.phrases if phrase.phrase), None)
        if best and best.contribution > contributions[class_id].get(best.phrase, 0):
            contributions[class_id][best.phrase] = best.contribution

    strongest = {}
    for class_id, by_phrase in contributions.items():
        ranked = sorted(by_phrase, key=by_phrase.__getitem__, reverse=True)
        strongest[class_id] = ranked[:MAX_PHRASES_PER_CLASS]
    return strongest


def _mistakes(predictor: Predictor, examples: Examples, decisions: Decisions) -> list[Mistake]:
    """Return the texts that the model gets wrong, the most confident first."""
    rows = decisions.most_confident(~decisions.exact_match, MAX_MISTAKES)
    texts = examples.take(rows).strings
    class_ids = decisions.answers.classes[rows].tolist()
    explanations = explain(predictor, texts[:MAX_EXPLAINED_MISTAKES], class_ids)
    mistakes = []
    for row, text in zip(rows, texts, strict=True):
        tokens = []
        explanation = next(explanations, None)
        if explanation is not None:
            tokens = list(zip(explanation.tokens, explanation.token_weights, strict=True))
        mistakes.append(
            Mistake(
                true_label=decisions.names(decisions.true, row),
                predicted_label=decisions.names(decisions.given, row),
                score=float(decisions.answers.scores[row]),
                line=None if examples.lines is None else examples.line_of(row),
                text=text,
                tokens=tokens[:MAX_TOKENS_SHOWN],
            )
        )
    return mistakes
