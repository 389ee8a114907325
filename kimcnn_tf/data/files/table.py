"""What every file format is read into."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

log = logging.getLogger(__name__)

Cell = str | tuple[str, ...]  # a tuple where the format itself has lists
SAMPLE_ROWS = 1000  # a table's layout is worked out from this many
NESTED = "{…}"  # this very object stands for a value that is neither a text nor a label


class Row(NamedTuple):
    line: int
    cells: list[Cell]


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
            log.warning("%s: %s: %s (first: %s)", source, reason, f"{count:,}", self.first[reason])


@dataclass
class Table:
    rows: Iterator[Row]
    names: list[str] | None = None  # None: the rows may start with a title and a header
    fixed: bool = False  # the cells are known to be a text and then, if there is one, its label
    sample_rows: int = SAMPLE_ROWS


def cell_text(value: object) -> Cell:
    """A typed value of JSON, Parquet or a spreadsheet, as its writer would have typed it."""
    items = value if isinstance(value, list | tuple) else ()
    if isinstance(value, dict) or any(isinstance(item, dict | list | tuple) for item in items):
        return NESTED
    if isinstance(value, list | tuple):
        return tuple(str(cell_text(item)) for item in value if item is not None)
    if value is None or value != value:  # pandas writes a missing value as NaN
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_blank(cell: Cell) -> bool:
    return isinstance(cell, str) and not cell.strip()
