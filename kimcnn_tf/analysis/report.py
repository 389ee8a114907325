"""One self-contained HTML page that says whether a model can be shipped."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import defaultdict
from typing import NamedTuple

import jinja2
import numpy as np

from kimcnn_tf.analysis import charts
from kimcnn_tf.analysis.abstention import PrecisionCoverageCurve
from kimcnn_tf.analysis.explain import INEXACT, explain
from kimcnn_tf.analysis.metrics import Decisions, interval, score
from kimcnn_tf.analysis.record import Record
from kimcnn_tf.config import AUTO
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.runtime.predictor import Predictor

PRECISIONS = (0.9, 0.95, 0.99)
MAX_MATRIX, CONFUSIONS, PHRASES, TOKENS_SHOWN = 8, 10, 4, 120
PHRASE_TEXTS, MAX_MISTAKES, COLOURED = 1000, 5000, 300

# Autoescaping keeps users' texts and labels from becoming markup.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kimcnn_tf.analysis", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format}


class Mistake(NamedTuple):
    truth: str
    chosen: str
    score: float
    line: int | None
    text: str
    tokens: list[tuple[str, float]]  # with their weights; only the surest mistakes have them


def render_report(
    predictor: Predictor, record: Record, examples: Examples, decisions: Decisions, split: str
) -> str:
    """`decisions` are about `examples`, which are the rows of `split`."""
    settings, scores, training = predictor.model.settings, score(decisions), record.training
    answers, hand_offs = PrecisionCoverageCurve(decisions, np.zeros(0)), {}
    for precision in PRECISIONS:
        with contextlib.suppress(KimCNNError):
            hand_offs[precision] = answers.for_precision(precision)
    used = {
        "learning_rate": settings.rate,
        "epochs": training.max_epochs,
        "patience": training.patience,
    }
    reliability, calibration_error = charts.reliability(decisions)
    classes = [(i, row) for i, row in enumerate(scores.per_class) if row.support]
    return _TEMPLATES.get_template("report.html.jinja").render(
        record=record,
        settings={k: used[k] if v == AUTO else v for k, v in dataclasses.asdict(settings).items()},
        split=split,
        rows=record.data.rows["train"] + training.refit * record.data.rows.get("dev", 0),
        scores=scores,
        interval=interval(int(decisions.exact_match.sum()), scores.count),
        hand_offs=hand_offs,
        coverage=charts.coverage(answers),
        reliability=reliability,
        calibration_error=calibration_error,
        curves=charts.learning(training.history),
        classes=sorted(classes, key=lambda item: (item[1].f1, -item[1].support)),
        phrases=_strongest_phrases(predictor, examples, decisions),
        confusions=scores.confusions(CONFUSIONS),
        matrix=scores.confusion_matrix if len(scores.per_class) <= MAX_MATRIX else None,
        wrong=int((~decisions.exact_match).sum()),
        mistakes=_mistakes(predictor, examples, decisions),
        caveat=INEXACT if settings.hidden_layer else None,
    )


def _strongest_phrases(
    predictor: Predictor, examples: Examples, decisions: Decisions
) -> dict[int, list[str]]:
    """For each class, the winning phrases of the texts that it claims most surely."""
    order = np.lexsort([-decisions.top_score, decisions.top_class])
    claimed = decisions.top_class[order]
    rank = np.arange(len(order)) - np.searchsorted(claimed, claimed)
    rows = order[rank < np.clip(PHRASE_TEXTS // len(decisions.classes), 1, 50)]
    classes = decisions.top_class[rows].tolist()
    strength: dict[int, dict[str, float]] = defaultdict(dict)
    for c, result in zip(
        classes, explain(predictor, examples.texts.take(rows), classes), strict=True
    ):
        for best in [phrase for phrase in result.phrases if phrase.phrase][:1]:
            if best.contribution > strength[c].get(best.phrase, 0):
                strength[c][best.phrase] = best.contribution
    return {
        c: sorted(found, key=found.__getitem__, reverse=True)[:PHRASES]
        for c, found in strength.items()
    }


def _mistakes(predictor: Predictor, examples: Examples, decisions: Decisions) -> list[Mistake]:
    """The most confident first."""

    def names(labels: Label | list[Label]) -> str:
        return (", ".join(map(str, labels)) or "none") if isinstance(labels, list) else str(labels)

    rows = np.flatnonzero(~decisions.exact_match)
    rows = rows[np.argsort(-decisions.top_score[rows], kind="stable")[:MAX_MISTAKES]]
    texts = examples.take(rows).strings
    results = explain(predictor, texts[:COLOURED], decisions.top_class[rows].tolist())
    return [
        Mistake(
            names(decisions.labels_of(decisions.y_true[i])),
            names(decisions.labels_of(decisions.y_pred[i])),
            float(decisions.top_score[i]),
            None if examples.lines is None else int(examples.lines[i]),
            text,
            list(zip(found.tokens, found.token_weights, strict=True))[:TOKENS_SHOWN]
            if (found := next(results, None))
            else [],
        )
        for i, text in zip(rows, texts, strict=True)
    ]
