"""Finding wrong labels. A model memorises its own rows, so each is judged by one that lacks it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from kimcnn_tf.analysis.metrics import score
from kimcnn_tf.config import Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.data.labels import Label
from kimcnn_tf.progress import logger
from kimcnn_tf.text.characters import normalize
from kimcnn_tf.training.exam import cross_validate
from kimcnn_tf.training.train import Origin

log = logger(__name__)

MAX_CONFLICTS = 20  # listed for one row


@dataclass(frozen=True)
class LabelIssue:
    line: int
    text: str
    label: Label | list[Label]
    suggested: Label | list[Label]
    score: float  # the doubt, from 0 to 1
    conflicts: list[int]  # lines that give the same text another label


def audit(splits: Splits, settings: Settings, origin: Origin, folds: int) -> list[LabelIssue]:
    """The rows that a model or another row contradicts, the most doubtful first."""
    examples = splits.train
    if examples.lines is None:
        examples = replace(examples, lines=np.arange(1, len(examples) + 1))
    exam = cross_validate(replace(splits, train=examples), settings, origin, folds)
    found, texts = exam.decisions, exam.examples.strings
    assert exam.examples.lines is not None
    lines = exam.examples.lines.tolist()
    log.info("Out of fold: %s", score(found).headline)

    keys = [hash(tuple(normalize(text).split())) for text in texts]
    labels: dict[int, dict[bytes, list[int]]] = defaultdict(dict)
    for key, truth, line in zip(keys, found.y_true, lines, strict=True):
        labels[key].setdefault(truth.tobytes(), []).append(line)

    # A text that fits no class is a lesser suspect than one that plainly fits another.
    doubts = (found.top_score if found.y_true.ndim == 1 else 1) - found.true_probability
    results = []
    for i, is_correct in enumerate(found.exact_match):
        groups = labels[keys[i]].items()
        others = [
            n for y, rows in groups if y != found.y_true[i].tobytes() for n in rows[:MAX_CONFLICTS]
        ]
        if others or not is_correct:
            answers = found.labels_of(found.y_true[i]), found.labels_of(found.y_pred[i])
            conflicts = sorted(others)[:MAX_CONFLICTS]
            results.append(LabelIssue(lines[i], texts[i], *answers, float(doubts[i]), conflicts))
    return sorted(results, key=lambda doubt: (-doubt.score, doubt.line))
