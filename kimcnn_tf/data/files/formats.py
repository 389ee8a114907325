"""Each format but CSV, read into rows."""

from __future__ import annotations

import io
import itertools
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from kimcnn_tf.data.files.columns import column_key
from kimcnn_tf.data.files.exports import Record, Records
from kimcnn_tf.data.files.lines import MAX_LINE, Line
from kimcnn_tf.data.files.table import (
    SAMPLE_ROWS,
    WRAPPERS,
    Irregularities,
    Row,
    are_flags,
    is_blank,
)
from kimcnn_tf.errors import KimCNNError

SUFFIXES = {"csv": "csv", "tsv": "csv", "tab": "csv", "psv": "csv", "parquet": "parquet"}
SUFFIXES |= {"json": "jsonl", "jsonl": "jsonl", "ndjson": "jsonl", "xlsx": "xlsx"}
TABLE_ROWS = 20  # a sheet with fewer may be a cover or a note
_LABEL = re.compile(r"(?<!\S)__label__(\S+)", re.IGNORECASE)


def is_fasttext(lines: Sequence[str], named_csv: bool = False) -> bool:
    label = re.compile(r"^__label__[^\s,;|]+ ") if named_csv else _LABEL
    return 2 * sum(bool(label.search(line)) for line in lines) > len(lines)


def fasttext(lines: Iterator[Line]) -> Iterator[Row]:
    return ((n, [_LABEL.sub("", text).strip(), _LABEL.findall(text) or ""]) for n, text in lines)


def json_records(lines: Iterator[Line], is_array: bool, source: str) -> Records:
    """An array's items are numbered in place of its lines."""
    number = 0
    try:
        if is_array:
            whole = io.StringIO()
            if any(whole.write(text) and whole.tell() > MAX_LINE for _, text in lines):
                raise KimCNNError(f"{source} has over {MAX_LINE:,} characters. Use JSON Lines.")
        for number, value in enumerate(json.loads(whole.getvalue()), 1) if is_array else lines:
            if is_array or value.strip():
                record = value if is_array else json.loads(value)
                yield number, {"text": record} if isinstance(record, str) else {**record}
    except KimCNNError:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        line, cause = number or getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise KimCNNError(
            f"{source}, line {line}: JSON must be an array of objects, or one whole object on each "
            f"line ({cause}). pandas writes that with orient='records'."
        ) from None


def parquet(file: Any, source: str) -> Records:
    import pyarrow.parquet  # here and below: slow to import, and most files need neither

    try:
        batches = pyarrow.parquet.ParquetFile(file).iter_batches(SAMPLE_ROWS)
        yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)
    except pyarrow.ArrowException as error:
        raise KimCNNError(f"{source} is not Parquet ({error}). Write it again.") from error


def as_table(
    records: Records, sample_rows: int, asked: Sequence[str]
) -> tuple[list[str], Iterator[Row]]:
    """The sample's fields are the columns. Inner ones have names such as data.text."""
    sample, paths = list(itertools.islice(records, sample_rows)), dict[str, tuple[str, ...]]()

    def discover(objects: list[Record], path: tuple[str, ...]) -> None:
        for name in {column_key(name): name for each in objects for name in each}.values():
            values = [v for each in objects if (v := _field(each, name)) is not None]
            dotted = ".".join((*path, name))
            is_object = all(isinstance(v, dict) for v in values) and len(path) < 3
            is_answer = all(are_flags(v) or WRAPPERS[0] in v for v in values if is_object)
            if is_object and (not is_answer or any(a.startswith(f"{dotted}.") for a in asked)):
                discover(values, (*path, name))
            else:
                paths[dotted] = (*path, name)

    discover([record for _, record in sample], ())
    rows = itertools.chain(sample, records)
    return list(paths), (
        (n, [_field(record, *path) for path in paths.values()]) for n, record in rows
    )


def _field(value: Any, *path: str) -> Any:
    for name in path:
        if isinstance(value, dict):
            keys = (
                [name] if name in value else (k for k in value if column_key(k) == column_key(name))
            )
            value = value.get(next(iter(keys), None))
    return value


def spreadsheet(file: Any, source: str, irregular: Irregularities) -> Iterator[Row]:
    """The first visible sheet with a table's worth of rows, or else the longest."""
    import openpyxl
    from openpyxl.cell.cell import ERROR_CODES
    from openpyxl.utils.escape import unescape

    def cells(values: Sequence[Any]) -> list[Any]:
        return [
            "" if v in ERROR_CODES else unescape(v) if isinstance(v, str) else v for v in values
        ]

    def size(sheet: Any) -> int:
        sheet.reset_dimensions()  # some writers record a size that would cut rows off
        filled = (values for values in sheet.values if not all(map(is_blank, cells(values))))
        return len(list(itertools.islice(filled, TABLE_ROWS)))

    try:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sizes = {sheet: size(sheet) for sheet in book.worksheets}
        chosen = max(sizes, key=lambda sheet: (sheet.sheet_state == "visible", sizes[sheet]))
        for sheet in (sheet for sheet in sizes if sizes[sheet] and sheet is not chosen):
            irregular.add(f"sheets skipped beside {chosen.title!r}", repr(sheet.title))
        yield from enumerate(map(cells, chosen.values), 1)
    except (zipfile.BadZipFile, LookupError, ValueError, SyntaxError, OSError) as error:
        raise KimCNNError(f"{source} is not an xlsx workbook. Save it as .xlsx or .csv.") from error
