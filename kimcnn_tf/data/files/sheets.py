"""The conventions of the tables that kimcnn writes for a person to label, and then reads back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from kimcnn_tf.data.files.cells import Row
from kimcnn_tf.data.files.columns import PREDICTED_LABEL, column_key

# A spreadsheet runs a cell that starts like this, unless it is just a signed number. Apostrophes
# before it match too, so that a text's own apostrophe is never mistaken for the guard.
_FORMULA_START = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[+-]?[\d.]+")


def has_predictions(column_names: Iterable[str]) -> bool:
    """Return whether a table has the column in which kimcnn writes a model's guess."""
    return column_key(PREDICTED_LABEL) in map(column_key, column_names)


def is_labelling_sheet(column_names: Iterable[str]) -> bool:
    """Return whether a table has the columns that `suggest --out` writes."""
    keys = set(map(column_key, column_names))
    return has_predictions(keys) and {"text", "label"} <= keys


def guard_formula(text: str) -> str:
    """Return the text, after an apostrophe if a spreadsheet would run it as a formula."""
    if _FORMULA_START.match(text) and not _NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def remove_guards(rows: Iterator[Row]) -> Iterator[Row]:
    """Yield the rows without the apostrophes that `guard_formula` added."""
    for line, cells in rows:
        yield line, [_remove_guard(cell) for cell in cells]


def _remove_guard(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith("'") and guard_formula(cell[1:]) == cell:
        return cell[1:]
    return cell
