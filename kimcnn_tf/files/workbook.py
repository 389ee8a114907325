"""Read the rows of an Excel workbook as a person sees them. This module needs python-calamine."""

import contextlib
import datetime
import functools
import itertools
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import python_calamine

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import BATCH_BYTES, Row
from kimcnn_tf.files.opening import InputFile

_FILLED_CELL = re.compile(rb'r="([A-Z]{1,3})([0-9]{1,9})"[^<>/]*><[^/]')  # its column and row
_MAX_EMPTY_CELLS = 2**22  # in any sheet; each takes 32 bytes
_MAX_EMPTY_PER_FILLED = 20
_MAX_EXACT_INTEGER = 2**53  # a workbook has only floats, which hold every integer below this


def choose_sheet(file: InputFile, requested: str | None) -> str:
    """Return the name of the requested sheet, or else of the only visible one that has rows."""
    with _open_workbook(file, check_extent=True) as book:
        names = book.sheet_names
        if not names:
            raise KimCNNError(f"{file} is a workbook without a sheet. Save it again.")
        if requested in names:
            return str(requested)
        if requested and requested.isdecimal() and 1 <= int(requested) <= len(names):
            return names[int(requested) - 1]
        if requested:
            raise KimCNNError(
                f"--sheet must be the name or number of a sheet; got {requested!r}. "
                f"{file} has {names!r:.300}."
            )
        visible = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == python_calamine.SheetVisibleEnum.Visible
            and sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
        ]
        if len(visible) < 2:
            return (visible or names)[0]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in visible)
        heights = {sheet.name: sheet.height for sheet in sheets}
    with_rows = {name: height for name, height in heights.items() if height > 1}
    if len(with_rows) > 1:
        listed = ", ".join(f"{name!r} ({height:,} rows)" for name, height in with_rows.items())
        raise KimCNNError(f"{file} has rows in the sheets {listed}. Choose one with --sheet NAME.")
    return max(heights, key=heights.__getitem__)


def read_sheet(file: InputFile, name: str) -> Iterator[Row]:
    """Yield a sheet's rows. An empty cell and an error such as #N/A are None."""
    with _open_workbook(file) as book:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    if not sheet.start:
        return
    _, first_column = sheet.start
    ranges_by_row = defaultdict(list)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        ranges_by_row[top].append((left, right, bottom))

    spans: dict[int, tuple[int, Any]] = {}  # the last row and the value of a column's merged cell
    has_table_begun = False
    for index, values in enumerate(_sheet_rows(sheet, file)):
        cells = [None] * first_column + list(map(_plain_value, values))
        num_filled = len(cells) - cells.count(None)
        for column, (bottom, value) in spans.items():
            if num_filled and index <= bottom:
                cells[column] = value
        starting = [each for each in ranges_by_row.get(index, ()) if each[0] < len(cells)]
        # In a header with groups of columns, the names that span its two rows are not data.
        if has_table_begun or all(left == right for left, right, _ in starting):
            spans |= {left: (bottom, cells[left]) for left, _, bottom in starting}
        has_table_begun = has_table_begun or num_filled > 1
        yield index + 1, cells, sum(len(str(cell)) for cell in cells if cell is not None)


def _sheet_rows(sheet: python_calamine.CalamineSheet, file: InputFile) -> Iterator[list[Any]]:
    rows = sheet.iter_rows()
    for line in itertools.count(1):
        try:
            yield next(rows)
        except StopIteration:
            return
        except (OverflowError, ValueError) as error:
            raise KimCNNError(
                f"{file}, row {line}, has a number that is too large for the date or duration "
                f"that it is formatted as ({error}). Format that cell as a number."
            ) from None


def _plain_value(value: Any) -> Any:
    """Return a whole number as an integer, and a date as a time, so that a column has one type."""
    if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
        return int(value)
    if type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    return None if value == "" else value


def _refuse_far_cell(sheet: IO[bytes], file: InputFile) -> None:
    """Refuse a sheet that is nearly all empty. calamine holds every cell up to the farthest."""
    num_cells = last_row = 0
    columns: set[bytes] = set()
    while block := sheet.read(BATCH_BYTES):
        cells = _FILLED_CELL.findall(block)
        num_cells += len(cells)
        columns.update(column for column, _ in cells)
        last_row = int(cells[-1][1]) if cells else last_row
    last_column = max(columns, key=lambda name: (len(name), name), default=b"")
    width = functools.reduce(lambda total, letter: 26 * total + letter - 64, last_column, 0)
    if width * last_row > _MAX_EMPTY_CELLS + _MAX_EMPTY_PER_FILLED * num_cells:
        raise KimCNNError(
            f"A sheet's cells must lie near each other; {file} has one with {num_cells:,} that "
            f"reach row {last_row:,} and column {last_column.decode()}. Press Ctrl+End to find "
            "the stray cell and delete it, or save the table as CSV."
        )


@contextlib.contextmanager
def _open_workbook(
    file: InputFile, check_extent: bool = False
) -> Iterator[python_calamine.CalamineWorkbook]:
    with file.open_seekable() as content:
        try:
            archive = zipfile.ZipFile(content)
            file.check_unpacked_size(sum(each.file_size for each in archive.filelist))
            for name in archive.namelist():
                if check_extent and "worksheets/" in name:
                    _refuse_far_cell(archive.open(name), file)
            content.seek(0)
            with python_calamine.load_workbook(content) as book:
                yield book
        except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
            raise KimCNNError(
                f"{file} is not an xlsx workbook ({error}). Save it as .xlsx or .csv."
            ) from error
