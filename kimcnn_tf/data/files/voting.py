"""Settle the label of a text that several people labelled, by their majority."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kimcnn_tf.data.files.cells import Cell
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.labels import labels_of


class Vote(NamedTuple):
    """One annotator's label for one text."""

    line: int
    text: str
    label: Cell
    annotator: str
    accepts: bool = True  # False if the annotator said that the label does not apply


def resolve_votes(
    votes: Iterable[Vote], one_label_per_row: bool, irregularities: Irregularities
) -> Iterator[tuple[int, str, Cell]]:
    """Yield the line, the text and the winning label of each text. A tie leaves the text out.

    If `one_label_per_row`, each vote is for or against one label, and several labels may win.
    Otherwise each vote is a whole set of labels, and the commonest set wins.
    """
    votes_by_text: dict[str, list[Vote]] = defaultdict(list)
    for vote in votes:
        votes_by_text[vote.text].append(vote)

    for text, text_votes in votes_by_text.items():
        if not _needs_count(text_votes, one_label_per_row):
            yield from ((vote.line, text, vote.label) for vote in text_votes if vote.accepts)
            continue
        line = text_votes[0].line
        count_votes = _accepted_labels if one_label_per_row else _commonest_labels
        labels = count_votes(text_votes)
        if labels is None:
            irregularities.add("texts left out, as no label has a majority", line)
            continue
        irregularities.add("texts labelled several times, given the majority's label", line)
        if len(labels) == 1:
            yield line, text, labels[0]
        else:
            yield line, text, labels


def _needs_count(votes: list[Vote], one_label_per_row: bool) -> bool:
    """Return whether a text's rows must be merged. One annotator's duplicates stay as they are."""
    accepted_labels = {vote.label for vote in votes if vote.accepts}
    if not accepted_labels:
        return False
    annotators = {vote.annotator for vote in votes}
    return len(annotators) > 1 or (one_label_per_row and len(accepted_labels) > 1)


def _accepted_labels(votes: list[Vote]) -> tuple[str, ...] | None:
    """Return the labels that were accepted more often than rejected, or None if none was."""
    accepted = Counter(vote.label for vote in votes if vote.accepts)
    rejected = Counter(vote.label for vote in votes if not vote.accepts)
    winners = [str(label) for label in accepted if accepted[label] > rejected[label]]
    return tuple(sorted(winners)) or None


def _commonest_labels(votes: list[Vote]) -> tuple[str, ...] | None:
    """Return the set of labels with the most votes, or None on a tie."""
    counts = Counter(tuple(sorted(map(str, labels_of(vote.label)))) for vote in votes)
    top_count = max(counts.values())
    winners = [labels for labels, count in counts.items() if count == top_count]
    if len(winners) > 1:
        return None
    return winners[0]
