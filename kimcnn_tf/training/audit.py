"""Finding labels that are probably wrong.

A model memorises its own rows, so each row is predicted by a model that did not train on it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kimcnn_tf.data.examples import RowLine
from kimcnn_tf.data.labels import Label
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.decisions import Decisions
from kimcnn_tf.scoring.metrics import LabelPairs
from kimcnn_tf.scoring.scores import score
from kimcnn_tf.text.characters import normalize
from kimcnn_tf.training.held_out import predict_held_out, train_folds
from kimcnn_tf.training.task import Task

log = logger(__name__)

# A row is listed if another label is at least five times as likely as its own.
MIN_DOUBT = 0.8
MAX_CONFLICTS_LISTED = 20


@dataclass(frozen=True, kw_only=True)
class LabelIssue:
    """A row whose label is in doubt. The field names are the keys of `audit --json`.

    Attributes:
        line: The row's line in its file, which among several tables is as in "second.csv:12".
        label: The label or labels that the row has.
        suggested: What the out-of-fold model predicts instead.
        score: How doubtful the label is, from 0 to 1.
        conflicts: The lines that give the same text another label.
    """

    line: RowLine
    text: str
    label: Label | list[Label]
    suggested: Label | list[Label]
    score: float
    conflicts: list[RowLine]


def audit(task: Task, num_folds: int) -> list[LabelIssue]:
    """Return the training rows that a model or another row clearly contradicts.

    The most doubtful come first.
    """
    splits = task.splits
    if splits.train.lines is None:
        numbered = replace(splits.train, lines=np.arange(1, len(splits.train) + 1))
        splits = replace(splits, train=numbered)
    held_out = predict_held_out(train_folds(replace(task, splits=splits), num_folds))
    decisions = held_out.decisions
    log.info("Out of fold: %s", score(decisions).headline)

    lines = [held_out.examples.line_of(row) for row in range(len(held_out.examples))]
    texts = held_out.examples.strings
    conflicts = _find_conflicts(texts, decisions.true, lines)
    doubts = _doubt_scores(decisions)
    issues = [
        LabelIssue(
            line=lines[row],
            text=texts[row],
            label=decisions.names(decisions.true, row),
            suggested=decisions.names(decisions.given, row),
            score=float(doubts[row]),
            conflicts=conflicts[row],
        )
        for row, is_correct in enumerate(decisions.exact_match)
        if conflicts[row] or (not is_correct and doubts[row] >= MIN_DOUBT)
    ]
    return sorted(issues, key=lambda issue: (-issue.score, issue.line))


def _doubt_scores(decisions: Decisions) -> np.ndarray:
    """Return how doubtful each row's label is: 1 less its probability over its best rival's.

    The ratio tells a wrong label from a hard text. On a hard text the model errs too, but it
    still gives the right label a good part of the probability.
    """
    true, rivals = decisions.true, decisions.rivals
    if not decisions.multi_label:
        return 1 - true.scores / decisions.top.scores
    # Each class is a yes or a no, whose rival is the other answer. The least likely one counts.
    lowest = np.ones(len(decisions), np.float32)
    np.minimum.at(lowest, true.rows, true.scores)
    np.minimum.at(lowest, rivals.rows, 1 - rivals.scores)
    return 1 - lowest / np.maximum(1 - lowest, lowest)


def _find_conflicts(
    texts: Sequence[str], true: LabelPairs, lines: Sequence[RowLine]
) -> list[list[RowLine]]:
    """Return, for each row, the lines that give its text another label."""
    text_keys = [hash(tuple(normalize(text).split())) for text in texts]
    label_keys = [true.of_row(row).tobytes() for row in range(len(texts))]
    lines_by_text: dict[int, dict[bytes, list[RowLine]]] = defaultdict(dict)
    for text_key, label_key, line in zip(text_keys, label_keys, lines, strict=True):
        lines_by_text[text_key].setdefault(label_key, []).append(line)

    conflicts = []
    for text_key, label_key in zip(text_keys, label_keys, strict=True):
        other_lines = []
        for other_label, its_lines in lines_by_text[text_key].items():
            if other_label != label_key:
                other_lines += its_lines[:MAX_CONFLICTS_LISTED]
        conflicts.append(sorted(other_lines)[:MAX_CONFLICTS_LISTED])
    return conflicts
