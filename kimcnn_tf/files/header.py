"""Find where a table starts below any title, and whether its first row is a header."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from kimcnn_tf.files.columns import are_prose, are_repetitive, have_letters
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.names import FAMILIAR_NAMES, TEXT_NAMES, column_key, column_keys

Sample = Sequence[Sequence[str]]  # a table's first rows that are not empty, as stripped strings

MAX_TITLE_ROWS = 20  # a table must start within this many rows
_MAX_NAME_WORDS = 4  # a longer cell is a text, not a column's name
_MAX_NAME_LENGTH = 40  # likewise, for scripts without spaces
_MIN_CELLS_TO_REPEAT = 4  # in a shorter column, even classes need not repeat
_MIN_CLASS_ROWS = 3  # a known name is a class only if this many other rows have it
_QUALTRICS_IMPORT_ID = re.compile(r"\{\W*ImportId")  # as in {"ImportId":"QID1"}


class TableStart(NamedTuple):
    """Where in the sample the header is, if there is one, and where the rows below it start."""

    header: int | None
    body: int
    doubt: str | None = None


def find_table_start(sample: Sample, options: FileOptions) -> TableStart:
    """Return the start of a table. Its first row is the header, unless it cannot be one."""
    if options.header is False:
        return TableStart(header=None, body=0)
    if qualtrics_start := _find_qualtrics_header(sample):
        return qualtrics_start
    requested = column_keys([*options.text_column, *options.label_column])
    requested = {key for key in requested if not key.isdecimal()}
    expected = requested | column_keys(options.usual_text_columns) | {"text", "id"}
    if _has_known_names(sample[0], sample[1:], expected):
        return TableStart(header=0, body=1)

    first = _count_titles(sample)
    is_narrow = len(sample[0]) < len(sample[len(sample) // 2])
    known = _find_known_header(sample, expected)
    if known:
        has_fewer_names = sum(map(bool, sample[0][1:])) < sum(map(bool, sample[known][1:]))
        if first or has_fewer_names or requested & column_keys(sample[known]):
            return TableStart(header=known, body=known + 1)
    if options.header:
        header = first if is_narrow else 0
        return TableStart(header=header, body=header + 1)

    row = sample[first]
    below = sample[first + 1 :]
    if _contrasts_with(row, below):
        return TableStart(header=first, body=first + 1)
    if _resembles(row, below):
        # What looks like a title in a full row may be an id whose text is empty.
        return TableStart(header=None, body=first if is_narrow else 0)
    if any(map(_is_sentence, row)):
        doubt = f"the row {list(row)!r:.200} is read as data. If it is the header, pass --header."
        return TableStart(header=None, body=first if is_narrow else 0, doubt=doubt)
    doubt = f"the row {list(row)!r:.200} is read as the header. If it is data, pass --no-header."
    is_familiar = not known and column_keys(row) <= FAMILIAR_NAMES
    return TableStart(header=first, body=first + 1, doubt=None if is_familiar else doubt)


def _find_qualtrics_header(sample: Sample) -> TableStart | None:
    """Return the start of a Qualtrics export, or None for any other table.

    Below the names it has a row of questions and, in a CSV file, a row of import ids.
    """
    for index, row in enumerate(sample[2:MAX_TITLE_ROWS]):
        if all(_QUALTRICS_IMPORT_ID.match(cell) for cell in row if cell):
            return TableStart(header=index, body=index + 3)
    for index, (names, questions) in enumerate(itertools.pairwise(sample[:MAX_TITLE_ROWS])):
        if ("ResponseId", "Response ID") in zip(names, questions, strict=False):
            return TableStart(header=index, body=index + 2)
    return None


def _count_titles(sample: Sample) -> int:
    """Return how many of the first rows fill one cell, where the table's rows fill more."""
    num_filled = sorted(sum(map(bool, row)) for row in sample)[len(sample) * 3 // 4]
    for index, row in enumerate(sample[:MAX_TITLE_ROWS]):
        is_header_with_index = num_filled == 2 and not row[0]  # as pandas writes ",review"
        if sum(map(bool, row)) > 1 or num_filled == 1 or is_header_with_index:
            return index
    return 0


def _find_known_header(sample: Sample, expected: set[str]) -> int | None:
    """Return the first later row that has known names, and nothing that a row of data has."""
    for index, row in enumerate(sample[1:MAX_TITLE_ROWS], start=1):
        below = sample[index + 1 :]
        if _has_known_names(row, below, expected) and not _resembles(row, below):
            return index
    return None


def _has_known_names(row: Sequence[str], below: Sample, expected: set[str]) -> bool:
    """Return whether a row has an expected name or two familiar ones, that are not classes."""
    keys = set()
    for column, cell in enumerate(row):
        if column_key(cell) in FAMILIAR_NAMES or column_key(cell) in expected:
            cells = _cells_below(row, below, column)
            if cells.count(cell) < _MIN_CLASS_ROWS or not are_repetitive(cells):
                keys.add(column_key(cell))
    return len(keys) > 1 or bool(keys & expected)


def _contrasts_with(row: Sequence[str], below: Sample) -> bool:
    """Return whether a row has pandas' names 0, 1, …, or a name that is unlike its column."""
    names = [cell for cell in row if cell]
    if names == [str(number) for number in range(len(names))]:
        return len(names) > 1 or have_letters(_cells_below(row, below, len(row) - 1))
    columns = [(cell, _cells_below(row, below, column)) for column, cell in enumerate(row)]
    if any(column_key(cell) in TEXT_NAMES and are_prose(cells) for cell, cells in columns):
        return True
    has_word_over_numbers = any(
        have_letters([cell]) and cells and not have_letters(cells) for cell, cells in columns
    )
    return has_word_over_numbers and not _resembles(row, below)


def _resembles(row: Sequence[str], below: Sample) -> bool:
    """Return whether a row has a class of its column, or a number or an id like those below it."""
    for column, cell in enumerate(row):
        cells = _cells_below(row, below, column)
        is_class = cell in cells and (are_repetitive(cells) or len(cells) < _MIN_CELLS_TO_REPEAT)
        is_number = bool(re.fullmatch(r"\W*\d[\d\W]*", cell)) and not have_letters(cells)
        if is_class or is_number or (_shape(cell) != cell and _shape(cell) in map(_shape, cells)):
            return True
    return False


def _is_sentence(cell: str) -> bool:
    is_long = len(cell) > _MAX_NAME_LENGTH or len(cell.split()) > _MAX_NAME_WORDS
    return is_long or bool(re.search(r", |[!?。！？]$|\w{4}\.$", cell))


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "#", cell)


def _cells_below(row: Sequence[str], below: Sample, column: int) -> list[str]:
    """Return a column's filled cells, but for copies of the row, which joined files have."""
    others = (other for other in below if column < len(other) and other != row)
    return [other[column] for other in others if other[column]]
