"""Find where a table starts below any title, and whether its first row is a header."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kimcnn_tf.data.files.columns import LABEL_NAMES, TEXT_NAMES, column_key
from kimcnn_tf.data.files.sample import (
    Sample,
    are_codes,
    are_prose,
    are_repetitive,
    column_cells,
    have_letters,
)

MAX_TITLE_ROWS = 20  # a table must start within this many rows
_MAX_NAME_WORDS = 4  # a longer cell is a text, not a column's name
_MIN_CELLS_TO_REPEAT = 4  # in a shorter column, even classes need not repeat
_QUALTRICS_IMPORT_ID = re.compile(r"\{\W*ImportId")  # as in {"ImportId":"QID1"}
_FAMILIAR_NAMES = frozenset(TEXT_NAMES + LABEL_NAMES)


class TableStart(NamedTuple):
    """A table's first row."""

    row_index: int  # in the sample
    is_header: bool
    is_certain: bool = True  # if not, the user is told how the row was read
    num_extra_header_rows: int = 0  # below the header


def find_table_start(sample: Sample, requested_columns: Sequence[str]) -> TableStart:
    """Return the first row after any title, and whether it is a header.

    Args:
        sample: The file's first rows.
        requested_columns: The names or numbers that the user gave for the texts and labels.
    """
    qualtrics_start = _find_qualtrics_header(sample)
    if qualtrics_start:
        return qualtrics_start

    # A title fills one cell, and a row of the table two, unless the table has a single column.
    widths = sorted(len(_filled_keys(row)) for row in sample)
    upper_quartile_width = widths[len(widths) * 3 // 4]
    min_width = min(2, upper_quartile_width)
    has_several_columns = min_width > 1
    candidates = [
        index
        for index, row in enumerate(sample[:MAX_TITLE_ROWS])
        if len(_filled_keys(row)) >= min_width
    ]
    first = min(candidates, default=0)

    expected_names = {column_key(name) for name in requested_columns if not name.isdigit()}
    expected_names.add("text")
    for index in candidates:
        row = sample[index]
        below = sample[index + 1 :]
        if _has_familiar_names(row, below, expected_names, index == first, has_several_columns):
            return TableStart(row_index=index, is_header=True)

    row = sample[first]
    below = sample[first + 1 :]
    is_header = _is_header_by_contrast(row, below)
    if is_header is not None:
        return TableStart(row_index=first, is_header=is_header)
    return TableStart(row_index=first, is_header=not _has_a_text(row, below), is_certain=False)


def _find_qualtrics_header(sample: Sample) -> TableStart | None:
    """Return the header of a Qualtrics export, or None for any other table.

    Below the names it has a row of questions and, in a CSV file, a row of import ids.
    """
    filled = [index for index, row in enumerate(sample[:MAX_TITLE_ROWS]) if any(row)]
    for header, _, import_ids in zip(filled, filled[1:], filled[2:], strict=False):
        if any(_QUALTRICS_IMPORT_ID.match(cell) for cell in sample[import_ids]):
            num_extra = import_ids - header
            return TableStart(row_index=header, is_header=True, num_extra_header_rows=num_extra)
    for header, questions in itertools.pairwise(filled):
        if ("ResponseId", "Response ID") in zip(sample[header], sample[questions], strict=False):
            num_extra = questions - header
            return TableStart(row_index=header, is_header=True, num_extra_header_rows=num_extra)
    return None


def _has_familiar_names(
    row: Sequence[str],
    below: Sample,
    expected_names: set[str],
    is_first_row: bool,
    has_several_columns: bool,
) -> bool:
    """Return whether the row is a header by its names, which are usual or the `expected_names`."""
    familiar = (_FAMILIAR_NAMES | expected_names).intersection(_filled_keys(row))
    if len(familiar) > 1:
        return True

    # One familiar word may just be a class or a short text, so it must be an expected one.
    expected = [column for column, cell in enumerate(row) if column_key(cell) in expected_names]
    if not expected:
        return False
    if not has_several_columns:
        return is_first_row
    if is_first_row and not all(_recurs_below(row, below, column) for column in expected):
        return True
    return _could_be_names(row, below)


def _is_header_by_contrast(row: Sequence[str], below: Sample) -> bool | None:
    """Return whether the row is a header by how it differs from those below, or None if unclear.

    It is unclear when the row could also be a short text of a class that occurs only once.
    """
    names = _filled_keys(row)
    pandas_default_names = [str(number) for number in range(len(names))]
    if names == pandas_default_names:
        return len(names) > 1 or are_prose(column_cells(below, len(row) - 1))
    if not _could_be_names(row, below) or not all(have_letters([name]) for name in names):
        return False

    columns = _names_with_cells(row, below)
    has_familiar_name = not _FAMILIAR_NAMES.isdisjoint(names)
    has_familiar_name_over_prose = any(
        column_key(name) in _FAMILIAR_NAMES and are_prose(cells) for name, cells in columns
    )
    if len(columns) < 2 or has_familiar_name_over_prose:
        return has_familiar_name
    if any(_is_word_over_codes(name, cells) for name, cells in columns):
        return True

    class_columns = [(name, cells) for name, cells in columns if are_repetitive(cells)]
    if not class_columns and not has_familiar_name:
        return False
    for name, cells in class_columns:
        if all(_letter_case(cell) != _letter_case(name) for cell in cells):
            return True
    return None


def _has_a_text(row: Sequence[str], below: Sample) -> bool:
    """Return whether a cell of the row reads like the varied texts below it."""
    return any(
        not are_repetitive(cells) and _reads_like(cell, cells)
        for cell, cells in _names_with_cells(row, below)
    )


def _reads_like(cell: str, texts: list[str]) -> bool:
    """Return whether the cell ends as a sentence, or is a phrase with a word common in `texts`."""
    if cell.endswith((".", "?", "!")):
        return True
    texts_with_word = Counter(word for text in texts for word in set(text.casefold().split()))
    common_above = max(len(texts) / 10, 1)
    words = cell.casefold().split()
    return len(words) > 2 and any(texts_with_word[word] > common_above for word in words)


def _could_be_names(row: Sequence[str], below: Sample) -> bool:
    """Return whether the row's cells are all short, and none is a class of its column."""
    if any(len(name.split()) > _MAX_NAME_WORDS for name in _filled_keys(row)):
        return False
    return not any(_recurs_below(row, below, column) for column in range(len(row)))


def _recurs_below(row: Sequence[str], below: Sample, column: int) -> bool:
    """Return whether the row's cell is one of the few values that its column repeats."""
    other_rows = [other for other in below if other != row]  # joined files repeat their header
    cells = column_cells(other_rows, column)
    may_be_classes = are_repetitive(cells) or len(cells) < _MIN_CELLS_TO_REPEAT
    return may_be_classes and column_key(row[column]) in map(column_key, cells)


def _is_word_over_codes(name: str, cells: list[str]) -> bool:
    return not have_letters(cells) or (are_codes(cells) and not are_codes([name]))


def _names_with_cells(row: Sequence[str], below: Sample) -> list[tuple[str, list[str]]]:
    """Pair each of the row's cells with the cells below it, where both are filled."""
    pairs = [(name, column_cells(below, column)) for column, name in enumerate(row)]
    return [(name, cells) for name, cells in pairs if name and cells]


def _letter_case(cell: str) -> tuple[bool, bool, bool]:
    """Return whether the cell starts with a capital, is in capitals, and starts with a digit."""
    return cell[0].isupper(), cell.isupper(), cell[0].isdigit()


def _filled_keys(row: Sequence[str]) -> list[str]:
    return [column_key(cell) for cell in row if cell]
