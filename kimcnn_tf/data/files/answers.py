"""What a file's label cells mean: one label each, or several."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

from kimcnn_tf.data.files.lists import read_lists
from kimcnn_tf.data.files.table import Cell
from kimcnn_tf.data.labels import are_indicator_rows, label_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger

log = logger(__name__)

MIN_SHARE = 0.005  # fewer cells like "a,b" than this are slips, not a multi-label task
USUAL, UNUSUAL = (",;|", "#"), (*"/+&:^~，、；\n\t ", " and ")  # separators; any of ",;|" counts
Parts = dict[Cell, tuple[str, ...]]


class Answers(NamedTuple):
    of: dict[Cell, Cell | None]  # each distinct cell's label or labels; None if it is missing
    separator: str | None


def read_answers(
    cells: Counter[Cell], multi_label: bool | None, asked: str | None, source: str
) -> Answers:
    listed: Parts = {cell: cell for cell in cells if isinstance(cell, tuple)}
    if asked != "none":
        listed.update(read_lists([cell for cell in cells if isinstance(cell, str)], source).items())

    def split(separator: str | None) -> Parts:
        pattern = "[,;|]" if separator == USUAL[0] else re.escape(separator or "\0")
        pieces: dict[Cell, list[str]] = {
            c: re.split(pattern, c) for c in cells if isinstance(c, str) and c.strip() != "\\N"
        }
        return {c: _tidy(pieces.get(c, [])) for c in cells} | listed

    if asked is None:
        separator = next((s for s in USUAL if _is_evident(cells, split(s), listed)), None)
        separator = separator or (USUAL[0] if multi_label else None)
    else:
        separator = None if asked == "none" else asked
    parts = split(separator)
    if are_indicator_rows(list(parts.values())):
        raise KimCNNError(
            f"{source}: a list of labels must name the classes; got flags such as "
            f"{next(iter(cells))!r}. Replace each row of 0 and 1 with its classes' names."
        )
    several = next((cell for cell, labels in parts.items() if len(labels) > 1), None)
    if multi_label is None and (multi_label := several is not None):
        log.warning(
            f"{source}: rows such as {several!r} have several labels, so the task is multi-label. "
            "--no-multi-label makes each combination a class."
        )
    elif asked is None and several is None:
        _warn_of_lists(cells, {s: split(s) for s in (*USUAL, *UNUSUAL)}, source)
    if not multi_label:
        whole = {
            c: (c.strip(),) for c in cells if isinstance(c, str) and c not in listed and parts[c]
        }
        parts, separator = parts | whole, None
    spelt = _spellings({label for labels in parts.values() for label in labels})
    parts = {cell: tuple(spelt[label] for label in labels) for cell, labels in parts.items()}
    return Answers(
        {c: p if multi_label else ",".join(p) or None for c, p in parts.items()}, separator
    )


def _tidy(pieces: list[str]) -> tuple[str, ...]:
    return tuple(filter(None, (piece.strip().strip("'\"") for piece in pieces)))


def _is_evident(cells: Counter[Cell], parts: Parts, listed: Parts) -> bool:
    """The cell "billing, refund" is two labels only if those are also used apart."""
    several = [cell for cell, labels in parts.items() if len(labels) > 1 and cell not in listed]
    uses = Counter(
        key for keys in {frozenset(map(label_key, p)) for p in parts.values()} for key in keys
    )
    some_alone = any(len(p) == 1 and uses[label_key(p[0])] > 1 for p in parts.values())
    evident = [c for c in several if some_alone and all(uses[label_key(p)] > 1 for p in parts[c])]
    return sum(cells[c] for c in evident) >= MIN_SHARE * cells.total() and 2 * len(evident) > len(
        several
    )


def _warn_of_lists(cells: Counter[Cell], splits: dict[str, Parts], source: str) -> None:
    for separator, parts in splits.items():
        for cell, labels in parts.items():
            if len(labels) > 1 and (separator in USUAL or all(label in cells for label in labels)):
                flag = (
                    "--multi-label" if separator == USUAL[0] else f"--label-separator {separator!r}"
                )
                log.warning(f"{source}: {cell!r} is read as one class. {flag} would split it.")
                return


def _spellings(labels: set[str]) -> dict[str, str]:
    """1.0 becomes 1, and a decomposed label the composed one, where a file has both."""
    plain = {
        x: re.sub(r"^(0|-?[1-9]\d*)\.0+$", r"\1", unicodedata.normalize("NFC", x)) for x in labels
    }
    return plain if len(set(plain.values())) < len(labels) else {x: x for x in labels}
