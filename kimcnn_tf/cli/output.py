"""Printing users' text so that it stays text."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    """Without the characters that would move the cursor or command the terminal."""
    return _CONTROL.sub(" ", str(value))


def spreadsheet_cell(value: object) -> str:
    """With an apostrophe before anything that a spreadsheet would run as a formula."""
    text = str(value)
    is_formula = re.match(r"\s*[=+\-@]|[\t\r]", text) and not re.fullmatch(r"[+-]?[\d.]+", text)
    return f"'{text}" if is_formula else text


def print_json(value: Any) -> None:
    print(json.dumps(value))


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
