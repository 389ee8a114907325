"""Parse a CSV file of a known dialect into rows, without losing any to a stray quote."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import deque
from collections.abc import Iterator

from kimcnn_tf.data.files.cells import SAMPLE_ROWS, Row
from kimcnn_tf.data.files.dialect import Dialect, csv
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.lines import Line
from kimcnn_tf.errors import KimCNNError

_MIN_WHOLE_ROW_SHARE = 0.9  # lines between two quotes may be rows if this many have a row's width
_MAX_ROW_LIKE_LINES = 10  # a quoted cell with more lines that look like rows is ambiguous
_MAX_ROW_LIKE_LINES_ONE_COLUMN = 100  # higher, since there any line looks like a row
# These two bound the memory that a quote without an end can take.
_LINES_TO_JUDGE_QUOTE = 10_000  # a quote is a stray one if it is still open after this many rows
_MAX_CELL_LINES = 100_000  # far more than any text to classify has


def read_csv(
    lines: Iterator[Line],
    dialect: Dialect,
    lenient: bool,
    source: str,
    irregularities: Irregularities,
) -> Iterator[Row]:
    """Yield each row's first line number and its cells.

    If `lenient`, a quote that is evidently part of a text is kept, and the lines that it would
    have swallowed are read again as rows. `source` names the file in messages.
    """
    lines_to_reread: deque[Line] = deque()
    row_lines: list[Line] = []  # what the reader has consumed for the current row
    known_cells: set[str] = set()  # of the first rows, and so likely to hold every class

    def feed() -> Iterator[str]:
        while line := (lines_to_reread.popleft() if lines_to_reread else next(lines, None)):
            row_lines.append(line)
            if len(row_lines) >= _LINES_TO_JUDGE_QUOTE:
                _check_open_quote(row_lines, dialect, lenient, source)
            _, text = line
            yield text

    reader = dialect.reader(feed())
    for row_index in itertools.count():
        row_lines.clear()
        try:
            cells = next(reader)
            has_stray_quote = False
        except StopIteration:
            return
        except csv.Error:
            has_stray_quote = True
        number, first_line = row_lines[0]

        spans_lines = len(row_lines) > 1
        if spans_lines and lenient and not has_stray_quote:
            has_stray_quote = _swallowed_rows(row_lines, cells, dialect, known_cells, source)
        if has_stray_quote:
            cells = _split_despite_quotes(number, first_line, dialect, lenient, source)
            irregularities.add("rows whose stray quote or carriage return was kept as text", number)
            lines_to_reread.extendleft(reversed(row_lines[1:]))
            reader = dialect.reader(feed())
        elif spans_lines:
            irregularities.add("rows with a quoted cell over several lines", number)
            cells = [cell.replace("\r\n", "\n") for cell in cells]

        if row_index < SAMPLE_ROWS:
            known_cells.update(cells)
        yield number, cells


def _check_open_quote(row_lines: list[Line], dialect: Dialect, lenient: bool, source: str) -> None:
    """Stop reading a quoted cell that has run over very many lines.

    Raises:
        csv.Error: If the lines are rows, so that the quote is a stray one.
        KimCNNError: If they are too many for a cell.
    """
    if lenient and len(row_lines) == _LINES_TO_JUDGE_QUOTE and _look_like_rows(row_lines, dialect):
        raise csv.Error
    if len(row_lines) > _MAX_CELL_LINES:
        number, _ = row_lines[0]
        raise KimCNNError(
            f"{source}, line {number}: a quoted cell may have at most {_MAX_CELL_LINES:,} lines; "
            "this one has more. Close its quote, or pass --quoting none."
        )


def _look_like_rows(row_lines: list[Line], dialect: Dialect) -> bool:
    """Return whether nearly every line that is not blank has a row's width."""
    widths = [text.count(dialect.delimiter) + 1 for _, text in row_lines if text.strip()]
    return widths.count(dialect.width) >= _MIN_WHOLE_ROW_SHARE * len(widths)


def _swallowed_rows(
    row_lines: list[Line], cells: list[str], dialect: Dialect, known_cells: set[str], source: str
) -> bool:
    """Return whether a quoted cell over several lines is really rows between two stray quotes.

    It is if nearly every line has a row's width, and some hold a value seen in other rows.
    """
    if not _look_like_rows(row_lines, dialect):
        return False

    num_rows = sum(1 for _, text in row_lines if text.strip())
    cell_boundary = f"[\r\n{re.escape(dialect.delimiter)}]"
    pieces = [piece for cell in cells if "\n" in cell for piece in re.split(cell_boundary, cell)]
    num_known = sum(piece in known_cells or piece in cells for piece in pieces if piece)
    is_plain_tsv = dialect.delimiter == "\t" and not any('"' in cell for cell in cells)
    if num_known >= num_rows / 4 or is_plain_tsv:
        return True

    max_lines = _MAX_ROW_LIKE_LINES if dialect.width > 1 else _MAX_ROW_LIKE_LINES_ONE_COLUMN
    if num_rows > max_lines:
        numbers = [number for number, _ in row_lines]
        raise KimCNNError(
            f"{source}: lines {numbers[0]} to {numbers[-1]} are either one quoted cell, or "
            "rows between stray quotes. Choose with --quoting double or --quoting none."
        )
    return False


def _split_despite_quotes(
    number: int, line: str, dialect: Dialect, lenient: bool, source: str
) -> list[str]:
    """Return the cells of a badly quoted line, if `lenient` and a reading gives a whole row."""
    if lenient and '\\"' not in line:
        readings = [line.rstrip("\r\n").split(dialect.delimiter)]
        if line.count('"') % 2 == 0:  # perhaps spaces after a closing quote, as people type them
            with contextlib.suppress(csv.Error):
                readings.extend(dialect.reader([line], strict=False))
        for cells in readings:
            if len(cells) == dialect.width:
                return cells
    raise KimCNNError(
        f"{source}, line {number}: a quoted cell must end with a quote before the next delimiter; "
        f"got {line.strip()[:60]!r}. Correct the line, or pass --quoting backslash or "
        "--quoting none."
    )
