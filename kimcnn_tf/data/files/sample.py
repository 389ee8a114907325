"""Describe the columns in a sample of a table's rows: as prose, as classes or as codes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kimcnn_tf.data.files.cells import Row, to_cell

Sample = Sequence[Sequence[str]]  # a table's first rows, as stripped strings

_LETTER = r"[^\W\d_]"
_CODE = r"(?=.*\d)[!-~]+|[\d\W]+"  # one ASCII word with a digit in it, or no letters at all
_PHRASE = rf"{_LETTER}\W* \W*{_LETTER}|[\u0e00-\uffff]"  # two words, or a script without spaces
_MIN_CODE_SHARE = 0.8  # a column of codes may have a few cells such as "n/a"
_MAX_CLASS_NAME_LENGTH = 25  # cells that are longer on average are texts, even if they repeat


def to_sample(rows: Sequence[Row]) -> list[list[str]]:
    """Return the rows' values as stripped strings, with each list joined by commas."""
    return [[_to_string(value) for value in values] for _, values in rows]


def _to_string(value: object) -> str:
    cell = to_cell(value)
    if isinstance(cell, str):
        return cell.strip()
    return ",".join(cell)


def column_cells(sample: Sample, column: int) -> list[str]:
    """Return a column's cells, without the empty ones."""
    return [row[column] for row in sample if column < len(row) and row[column]]


def are_repetitive(cells: list[str]) -> bool:
    """Return whether each value occurs at least twice on average, as classes do."""
    num_distinct = len({cell.casefold() for cell in cells})
    return 0 < num_distinct <= len(cells) / 2


def have_letters(cells: list[str]) -> bool:
    """Return whether any of the cells has a letter."""
    return any(re.search(_LETTER, cell) for cell in cells)


def are_codes(cells: list[str]) -> bool:
    """Return whether nearly all the cells are numbers, dates or ids."""
    num_codes = sum(1 for cell in cells if re.fullmatch(_CODE, cell))
    return num_codes >= _MIN_CODE_SHARE * len(cells)


def are_prose(cells: list[str]) -> bool:
    """Return whether many cells have several words and, unlike class names, vary or are long."""
    num_phrases = sum(1 for cell in cells if re.search(_PHRASE, cell))
    are_long = sum(map(len, cells)) > _MAX_CLASS_NAME_LENGTH * len(cells)
    return num_phrases > len(cells) / 3 and (are_long or not are_repetitive(cells))
