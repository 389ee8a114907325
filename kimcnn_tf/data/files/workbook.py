"""Read the rows of an Excel workbook as a person sees them."""

from __future__ import annotations

import itertools
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from xml.parsers import expat

from kimcnn_tf.data.files.cells import Row, is_blank
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.text.texts import without_surrogates

_MIN_TABLE_ROWS = 20  # a sheet with fewer may be a cover or a note
_READ_ERRORS = (zipfile.BadZipFile, expat.ExpatError, LookupError, ValueError, SyntaxError, OSError)


def read_xlsx(file: Any, source: str, irregularities: Irregularities) -> Iterator[Row]:
    """Yield the rows of the first visible sheet that is long enough, or else of the longest."""
    import openpyxl  # slow to import, and most files do not need it

    try:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sizes = {sheet: _count_first_rows(sheet) for sheet in book.worksheets}
        chosen = max(sizes, key=lambda sheet: (sheet.sheet_state == "visible", sizes[sheet]))
        for sheet, size in sizes.items():
            if size and sheet is not chosen:
                irregularities.add(
                    f"sheets skipped in favour of {chosen.title!r}", repr(sheet.title)
                )
        yield from _fill_merged_cells(_read_sheet(chosen), _merged_ranges(chosen))
    except _READ_ERRORS as error:
        raise KimCNNError(f"{source} is not an xlsx workbook. Save it as .xlsx or .csv.") from error


def _read_sheet(sheet: Any) -> Iterator[list[Any]]:
    """Yield each row's values, with an empty string for an error value such as #N/A."""
    from openpyxl.cell.cell import ERROR_CODES
    from openpyxl.utils.escape import unescape

    def clean(value: Any) -> Any:
        if value in ERROR_CODES:
            return ""
        if isinstance(value, str):
            return without_surrogates(unescape(value))
        return value

    sheet.reset_dimensions()  # some writers record a size that would cut rows off
    for values in sheet.values:
        yield [clean(value) for value in values]


def _count_first_rows(sheet: Any) -> int:
    filled = (cells for cells in _read_sheet(sheet) if not all(map(is_blank, cells)))
    return len(list(itertools.islice(filled, _MIN_TABLE_ROWS)))


def _merged_ranges(sheet: Any) -> dict[int, list[Any]]:
    """Return the sheet's merged cells as `CellRange`s, by the row in which they start."""
    from openpyxl.worksheet.cell_range import CellRange

    ranges_by_row = defaultdict(list)

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            merged = CellRange(attributes["ref"])
            ranges_by_row[merged.min_row].append(merged)

    # openpyxl lists them only if it holds the whole workbook in memory.
    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    with sheet._get_source() as xml:
        parser.ParseFile(xml)
    return ranges_by_row


def _fill_merged_cells(
    rows: Iterator[list[Any]], ranges_by_row: dict[int, list[Any]]
) -> Iterator[Row]:
    """Yield the numbered rows, with a merged cell's value in each filled row that it spans."""
    spans: list[tuple[Any, Any]] = []  # the ranges that began above, each with its value
    has_table_begun = False
    for number, cells in enumerate(rows, start=1):
        num_filled = sum(not is_blank(cell) for cell in cells)
        spans = [(merged, value) for merged, value in spans if merged.max_row >= number]
        if num_filled:
            for merged, value in spans:
                cells += [None] * (merged.min_col - len(cells))
                cells[merged.min_col - 1] = value

        starting = [each for each in ranges_by_row.get(number, ()) if each.min_col <= len(cells)]
        # In a header with groups of columns, the names that span its two rows are not data.
        has_groups = any(merged.max_col > merged.min_col for merged in starting)
        if has_table_begun or not has_groups:
            spans += [(merged, cells[merged.min_col - 1]) for merged in starting]
        has_table_begun = has_table_begun or num_filled > 1
        yield number, cells
