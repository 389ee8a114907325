"""Recognise and parse every format but CSV: fastText, JSON, Parquet and Excel."""

from __future__ import annotations

import io
import itertools
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from kimcnn_tf.data.files.cells import SAMPLE_ROWS, NumberedRecord, Record, Row, is_blank
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.lines import MAX_LINE, Line
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.startup import require_pyarrow

FORMAT_BY_SUFFIX = {
    "csv": "csv",
    "tsv": "csv",
    "tab": "csv",
    "psv": "csv",
    "json": "jsonl",  # the content tells an array from JSON Lines
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "xlsx": "xlsx",
}
MAGIC_BYTES = 4  # a binary format is recognised by this many bytes at its start
BINARY_FORMAT_BY_MAGIC = {
    b"PAR1": "parquet",
    b"PK\3\4": "xlsx",
    b"\xd0\xcf\x11\xe0": "xlsx",  # really .xls, which `read_xlsx` refuses with advice
}
_PARQUET_BUFFER = 2**20  # bytes; without a buffer, whole row groups are read at once
_MIN_TABLE_ROWS = 20  # a sheet with fewer may be a cover or a note
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)", re.IGNORECASE)
_LEADING_FASTTEXT_LABEL = re.compile(r"^__label__[^\s,;|]+ ")


def is_fasttext(lines: Sequence[str], named_as_table: bool = False) -> bool:
    """Return whether most lines have a `__label__`.

    In a file that is `named_as_table`, it must start the line, and no delimiter may follow it.
    """
    pattern = _LEADING_FASTTEXT_LABEL if named_as_table else _FASTTEXT_LABEL
    num_labelled = sum(1 for line in lines if pattern.search(line))
    return num_labelled > len(lines) / 2


def read_fasttext(lines: Iterator[Line]) -> Iterator[Row]:
    """Yield rows of two cells: the text, and the list of its labels."""
    for number, line in lines:
        text = _FASTTEXT_LABEL.sub("", line).strip()
        labels = _FASTTEXT_LABEL.findall(line)
        yield number, [text, labels or ""]


def read_json_lines(lines: Iterator[Line], source: str) -> Iterator[NumberedRecord]:
    """Yield the record on each line that is not blank."""
    for number, line in lines:
        if not line.strip():
            continue
        try:
            record = _to_record(json.loads(line))
        except (ValueError, TypeError, RecursionError) as error:
            raise _json_error(source, number, error) from None
        yield number, record


def read_json_array(lines: Iterator[Line], source: str) -> Iterator[NumberedRecord]:
    """Yield the records of one JSON array, numbered by their place in it and not by line."""
    content = io.StringIO()
    for _, line in lines:
        content.write(line)
        if content.tell() > MAX_LINE:
            raise KimCNNError(
                f"{source} has over {MAX_LINE:,} characters, the limit for a JSON array. "
                "Use JSON Lines, with one object on each line."
            )
    try:
        items = json.loads(content.getvalue())
    except (ValueError, RecursionError) as error:
        raise _json_error(source, getattr(error, "lineno", 1), error) from None
    for number, item in enumerate(items, start=1):
        try:
            record = _to_record(item)
        except TypeError as error:
            raise _json_error(source, number, error) from None
        yield number, record


def _to_record(value: Any) -> Record:
    """Return a JSON object, or a string as the field "text". Raise TypeError for other values."""
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        raise TypeError(f"got {value!r:.40}")
    return value


def _json_error(source: str, line: int, error: Exception) -> KimCNNError:
    cause = getattr(error, "msg", error)
    return KimCNNError(
        f"{source}, line {line}: JSON must be an array of objects, or one whole object on each "
        f"line ({cause}). pandas writes that with orient='records'."
    )


def read_parquet(file: Any, source: str) -> Iterator[NumberedRecord]:
    """Yield a Parquet file's records, holding one batch of them at a time."""
    require_pyarrow(f"{source} is Parquet, which")
    import pyarrow.parquet  # slow to import, and most files do not need it

    try:
        parquet = pyarrow.parquet.ParquetFile(file, buffer_size=_PARQUET_BUFFER, pre_buffer=False)
        batches = parquet.iter_batches(SAMPLE_ROWS)
        records = (record for batch in batches for record in batch.to_pylist())
        yield from enumerate(records, start=1)
    except pyarrow.ArrowException as error:
        raise KimCNNError(f"{source} is not Parquet ({error}). Export it again.") from error


def read_xlsx(file: Any, source: str, irregularities: Irregularities) -> Iterator[Row]:
    """Yield the rows of the first visible sheet that is long enough, or else of the longest."""
    import openpyxl  # slow to import, and most files do not need it
    from openpyxl.cell.cell import ERROR_CODES
    from openpyxl.utils.escape import unescape

    def clean(value: Any) -> Any:
        if value in ERROR_CODES:  # such as #N/A
            return ""
        if isinstance(value, str):
            return unescape(value)
        return value

    def read_sheet(sheet: Any) -> Iterator[list[Any]]:
        sheet.reset_dimensions()  # some writers record a size that would cut rows off
        for values in sheet.values:
            yield [clean(value) for value in values]

    def count_first_rows(sheet: Any) -> int:
        filled = (cells for cells in read_sheet(sheet) if not all(map(is_blank, cells)))
        return len(list(itertools.islice(filled, _MIN_TABLE_ROWS)))

    try:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sizes = {sheet: count_first_rows(sheet) for sheet in book.worksheets}
        chosen = max(sizes, key=lambda sheet: (sheet.sheet_state == "visible", sizes[sheet]))
        for sheet, size in sizes.items():
            if size and sheet is not chosen:
                irregularities.add(
                    f"sheets skipped in favour of {chosen.title!r}", repr(sheet.title)
                )
        yield from enumerate(read_sheet(chosen), start=1)
    except (zipfile.BadZipFile, LookupError, ValueError, SyntaxError, OSError) as error:
        raise KimCNNError(f"{source} is not an xlsx workbook. Save it as .xlsx or .csv.") from error
