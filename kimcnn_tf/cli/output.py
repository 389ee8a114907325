"""Printing users' text so that it stays text."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kimcnn_tf.progress import printable

TEXT_SHOWN = 100


@contextlib.contextmanager
def until_closed() -> Iterator[None]:
    """Ends the block quietly once the reader, such as `head`, has what it wanted."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def short(text: str) -> str:
    return text if len(text) <= TEXT_SHOWN else f"{text[:TEXT_SHOWN]}…"


def labels(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def cell(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def spreadsheet_cell(value: object) -> str:
    """With an apostrophe before anything that a spreadsheet would run as a formula."""
    text = cell(value)
    is_formula = re.match(r"\s*[=+\-@]|[\t\r]", text) and not re.fullmatch(r"[+-]?[\d.]+", text)
    return f"'{text}" if is_formula else text


def print_json(value: Any) -> None:
    print(json.dumps(value, default=str))


def print_csv(rows: Iterable[Mapping[str, Any]], header: Sequence[str] = ()) -> None:
    """The header is the first row's keys, unless it is given."""
    writer = csv.writer(sys.stdout)
    shown = printable if sys.stdout.isatty() else str  # a file keeps its line breaks

    def write(cells: Iterable[Any]) -> None:
        writer.writerow(shown(spreadsheet_cell(value)) for value in cells)

    if header:
        write(header)
    for row in rows:
        if not header:
            write(header := list(row))
        write(row.get(name) for name in header)


def print_records(kind: Any, records: Sequence[Any], as_json: bool, as_csv: bool) -> None:
    """Instances of the dataclass `kind`, which has a `text` and a `score`."""
    names = [field.name for field in dataclasses.fields(kind)]
    if as_json:
        for record in records:
            print_json(vars(record))
    elif as_csv:
        print_csv(({k: labels(v) for k, v in vars(r).items()} for r in records), names)
    else:
        names.sort(key="text".__eq__)  # the text last, being the widest
        rows = (vars(r) | {"score": f"{r.score:.3f}"} for r in records)
        print_table(
            [names, *([short(labels(row[k])) for k in names] for row in rows)], numbers=False
        )


def width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def padded(text: str, columns: int, right: bool = False) -> str:
    space = " " * (columns - width(text))
    return space + text if right else text + space


def print_table(rows: Sequence[Sequence[object]], numbers: bool = True) -> None:
    """With `numbers`, every column but the first is aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = (padded(cell, widths[i], numbers and i > 0) for i, cell in enumerate(row))
        print("  ".join(aligned).rstrip())
