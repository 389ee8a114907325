"""Define the rows that every format is read into, and turn their typed values into text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

Cell = str | tuple[str, ...]  # a tuple where the format itself has lists
Row = tuple[int, Sequence[Any]]  # a line number, and values as the format types them
Record = dict[str, Any]  # a row whose values have names, as in JSON and Parquet
NumberedRecord = tuple[int, Record]

SAMPLE_ROWS = 1000  # a layout is decided from this many
NESTED = "{…}"  # stands for a value that is neither a text nor a label; compare with `is`
WRAPPER_KEYS = ("choices", "labels", "value", "label", "name", "text")  # as in {"choices": ["a"]}
_YES = ("1", "true", "t", "yes", "y", "x")
_NO = ("0", "false", "f", "no", "n", "")


def to_cell(value: object) -> Cell:
    """Return a value of JSON, Parquet or a spreadsheet as a person would have typed it.

    A list becomes a tuple of strings, and a value with a deeper structure becomes `NESTED`.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return _dict_to_cell(value)
    if isinstance(value, list | tuple):
        items = [to_cell(item) for item in value if item is not None]
        if all(isinstance(item, str) and item is not NESTED for item in items):
            return tuple(map(str, items))
        return NESTED
    if is_blank(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def _dict_to_cell(value: Record) -> Cell:
    """Return the labels in an object such as {"a": 1, "b": 0} or {"choices": ["a"]}."""
    if not value:
        return ""
    if is_indicator_dict(value):
        return tuple(str(name) for name, applies in value.items() if applies)
    if "start" in value:  # it labels a span inside the text, not the text
        return NESTED
    for key in WRAPPER_KEYS:
        if key in value:
            return to_cell(value[key])
    return NESTED


def is_indicator_dict(value: Record) -> bool:
    """Return whether an object maps the name of each class to 0 or 1."""
    if "id" in value or not value.keys().isdisjoint(WRAPPER_KEYS):
        return False
    return all(indicator in (0, 1, None) for indicator in value.values())


def is_blank(value: object) -> bool:
    """Return whether a value is white space, None, or the NaN that pandas writes for a gap."""
    if isinstance(value, str):
        return not value.strip()
    is_nan = value != value
    return value is None or is_nan


def parse_indicator(cell: str) -> bool | None:
    """Return whether a cell in a class's own column says yes, or None if it is not yes or no."""
    word = cell.strip().lower().removesuffix(".0")
    if word in _YES:
        return True
    if word in _NO:
        return False
    return None
