"""What every file format is read into."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kimcnn_tf.progress import logger

log = logger(__name__)

Cell = str | tuple[str, ...]  # a tuple where the format itself has lists
Row = tuple[int, Sequence[Any]]  # a line number, and values as the format types them
SAMPLE_ROWS = 1000  # a layout is decided from this many
NESTED = "{…}"  # this very object stands for a value that is neither a text nor a label
_YES, _NO = ("1", "true", "t", "yes", "y", "x"), ("0", "false", "f", "no", "n", "")
WRAPPERS = ("choices", "labels", "value", "label", "name", "text")  # as in {"choices": ["a"]}


@dataclass
class Irregularities:
    """Counts the rows that were skipped or are unusual, by reason."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, place: int | str) -> None:
        self.counts[reason] += 1
        self.first.setdefault(reason, f"line {place}" if isinstance(place, int) else place)

    def show(self, source: str) -> None:
        for reason, count in self.counts.items():
            log.warning(f"{source}: {reason}: {count:,} (first: {self.first[reason]})")


def cell_text(value: object) -> Cell:
    """A typed value of JSON, Parquet or a spreadsheet, as its writer would have typed it."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and value:
        if are_flags(value):
            return tuple(str(name) for name, flag in value.items() if flag)
        inner = [value[key] for key in WRAPPERS if key in value and "start" not in value]
        return cell_text(inner[0]) if inner else NESTED  # a start marks a span inside the text
    if isinstance(value, list | tuple):
        items = [cell_text(item) for item in value if item is not None]
        is_flat = all(isinstance(item, str) and item is not NESTED for item in items)
        return tuple(map(str, items)) if is_flat else NESTED
    if value is None or value == {} or value != value:  # pandas writes a missing value as NaN
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return str(value).lower() if isinstance(value, bool) else str(value)


def are_flags(value: object) -> bool:
    """Whether this is a 0 or 1 for each class, by its name."""
    is_named = isinstance(value, dict) and not value.keys() & {"id", *WRAPPERS}
    return isinstance(value, dict) and is_named and all(v in (0, 1, None) for v in value.values())


def is_blank(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or value != value


def flag(cell: str) -> bool | None:
    """What a cell says in a class's own column, if it is a yes or a no."""
    word = cell.strip().lower().removesuffix(".0")
    return word in _YES if word in _YES + _NO else None
