"""Each file format, read into a table of text cells."""

from __future__ import annotations

import gzip
import io
import itertools
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from kimcnn_tf.data.arrivals import bursts
from kimcnn_tf.data.files.columns import TEXT_NAMES, column_key
from kimcnn_tf.data.files.delimited import SEPARATORS, read_delimited
from kimcnn_tf.data.files.lines import Line, open_bytes, read_lines, suffix
from kimcnn_tf.data.files.table import (
    SAMPLE_ROWS,
    Cell,
    Irregularities,
    Row,
    Table,
    cell_text,
    is_blank,
)
from kimcnn_tf.errors import KimCNNError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
TABLE_SUFFIXES = (*JSON_SUFFIXES, *DELIMITED_SUFFIXES, ".parquet", ".xlsx")
TABLE_ROWS = 20  # a sheet with fewer may be a cover or a note
PATIENCE = 0.25  # seconds that a pipe gets to fill the sample
NESTING = 3  # objects this deep become columns such as data.text
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)", re.IGNORECASE)


def read_table(
    path: Path, encoding: str, irregular: Irregularities, labelled: bool, text_column: str | None
) -> Table:
    """By the file's suffix, or else by its first lines.

    A file without labels that shows no sign of a format is one text on each line.
    """
    kind = suffix(path)
    if kind == ".parquet":
        return _parquet(path)
    if kind == ".xlsx":
        return Table(_spreadsheet(path, irregular))
    if kind in (".xls", ".ods", ".numbers", ".zip"):
        raise KimCNNError(f"{path} is in a format that is not read. Save it as .xlsx or .csv.")

    lines = read_lines(path, encoding)
    lines, sample_rows = (lines, SAMPLE_ROWS) if labelled or path.is_file() else _live(lines)
    start = list(itertools.islice(lines, min(20, sample_rows)))
    lines = itertools.chain(start, lines)
    head = [text.strip() for _, text in start if text.strip()] or [""]
    if kind in JSON_SUFFIXES or re.match(r'\{\s*"', head[0]):
        return _json_lines(lines, str(path), irregular, sample_rows)
    if kind not in DELIMITED_SUFFIXES and is_fasttext(head):
        return Table(_fasttext(lines, irregular), fixed=True)
    first = [column_key(cell) for cell in re.split(f"[{SEPARATORS}]", head[0])]
    has_header = len(first) > 1 and "text" in first and all(len(n.split()) < 3 for n in first)
    if kind in DELIMITED_SUFFIXES or labelled or text_column or has_header:
        names = {*TEXT_NAMES, column_key(text_column or "text")}
        named_alone = len(first) == 1 and first[0] in names
        prose = not names.intersection(first) and _is_prose_with_commas(head)
        one_column = not labelled and (named_alone or prose)
        return Table(
            read_delimited(lines, str(path), irregular, one_column, sample_rows),
            sample_rows=sample_rows,
        )
    return Table((Row(number, [text.rstrip("\r\n")]) for number, text in lines), fixed=True)


def _live(lines: Iterator[Line]) -> tuple[Iterator[Line], int]:
    """A pipe's lines, and how many can be sampled: one, if its writer is waiting for an answer."""
    ended: list[Line] = [(0, "")]
    arriving = bursts(
        itertools.chain(itertools.islice(lines, SAMPLE_ROWS), ended), SAMPLE_ROWS + 1, PATIENCE
    )
    first = next(arriving)
    rest = itertools.chain(first, itertools.chain.from_iterable(arriving))
    return itertools.chain((line for line in rest if line[0]), lines), 1 if first[-1][
        0
    ] else SAMPLE_ROWS


def is_fasttext(lines: Sequence[str]) -> bool:
    return 2 * sum(bool(_FASTTEXT_LABEL.search(line)) for line in lines) > len(lines)


def _is_prose_with_commas(lines: Sequence[str]) -> bool:
    """The lines have uneven numbers of commas, each before a space, and no other separator."""
    uneven = len({line.count(",") for line in lines}) > 1
    return uneven and not any(
        re.search(r",(?! )|[\t;|]", line) for line in lines[-len(lines) // 2 :]
    )


def _fasttext(lines: Iterator[Line], irregular: Irregularities) -> Iterator[Row]:
    for number, line in lines:
        if line.strip():
            labels = tuple(_FASTTEXT_LABEL.findall(line))
            yield Row(number, [_FASTTEXT_LABEL.sub("", line).strip(), labels or ""])
        else:
            irregular.add("empty rows skipped", number)


def _json_lines(
    lines: Iterator[Line], source: str, irregular: Irregularities, sample_rows: int
) -> Table:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in lines:
            if not line.strip():
                irregular.add("empty rows skipped", number)
                continue
            try:
                value = json.loads(line, parse_int=str, parse_float=_without_point_zero)
            except (ValueError, RecursionError):
                value = None
            if not isinstance(value, dict):
                raise KimCNNError(
                    f"{source}, line {number}: JSON Lines holds one whole object on each line; got "
                    f"{line.strip()[:60]!r}. Mend the line; `jq -c '.[]'` converts a JSON array."
                )
            yield number, dict(_flatten(value))

    records = objects()
    sample = list(itertools.islice(records, sample_rows))
    names = list({column_key(name): name for _, record in sample for name in record}.values())
    keys = [column_key(name) for name in names]

    def cells(record: dict[str, Any]) -> list[Cell]:
        by_key = {column_key(name): value for name, value in record.items()}
        pairs = zip(names, keys, strict=True)
        return [cell_text(record.get(name, by_key.get(key))) for name, key in pairs]

    return Table(
        (Row(n, cells(record)) for n, record in itertools.chain(sample, records)),
        names,
        sample_rows=sample_rows,
    )


def _without_point_zero(number: str) -> str:
    return number.removesuffix(".0")


def _flatten(record: dict[str, Any], depth: int = NESTING) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and depth:
            yield from ((f"{name}.{inner}", item) for inner, item in _flatten(value, depth - 1))
        else:
            yield name, value


def _seekable(file: IO[bytes]) -> IO[bytes]:
    return io.BytesIO(file.read()) if isinstance(file, gzip.GzipFile) else file


def _parquet(path: Path) -> Table:
    import pyarrow.parquet  # here and below: slow to import, and most files need neither

    def flat(table: Any) -> Any:
        for _ in range(NESTING):
            table = table.flatten()
        return table

    def batches() -> Iterator[Any]:
        with open_bytes(path) as file:
            try:
                reader = pyarrow.parquet.ParquetFile(_seekable(file))
                yield flat(reader.schema_arrow.empty_table()).column_names
                for batch in reader.iter_batches(SAMPLE_ROWS):
                    columns = flat(pyarrow.table(batch)).columns
                    yield zip(*(column.to_pylist() for column in columns), strict=True)
            except pyarrow.ArrowException as error:
                raise KimCNNError(f"{path} is not Parquet ({error}). Write it again.") from error

    stream = batches()
    names = next(stream)
    rows = enumerate(itertools.chain.from_iterable(stream), 1)
    return Table((Row(number, list(map(cell_text, values))) for number, values in rows), names)


def _spreadsheet(path: Path, irregular: Irregularities) -> Iterator[Row]:
    """The first visible sheet with a table's worth of rows, or else the longest."""
    import openpyxl
    from openpyxl.cell.cell import ERROR_CODES
    from openpyxl.utils.escape import unescape

    def cells(values: Sequence[Any]) -> list[Cell]:
        values = [None if value in ERROR_CODES else value for value in values]  # such as #N/A
        return [unescape(v) if isinstance(v, str) else cell_text(v) for v in values]

    def size(sheet: Any) -> int:
        filled = (values for values in sheet.values if not all(map(is_blank, cells(values))))
        return len(list(itertools.islice(filled, TABLE_ROWS)))

    with open_bytes(path) as file:
        try:
            book = openpyxl.load_workbook(_seekable(file), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some writers record a size that would cut rows off
            sizes = {sheet: size(sheet) for sheet in book.worksheets}
            chosen = max(sizes, key=lambda sheet: (sheet.sheet_state == "visible", sizes[sheet]))
            for sheet in book.worksheets:
                if sizes[sheet] and sheet is not chosen:
                    irregular.add(f"sheets skipped beside {chosen.title!r}", repr(sheet.title))
            yield from (Row(number, cells(row)) for number, row in enumerate(chosen.values, 1))
        except (zipfile.BadZipFile, LookupError, ValueError, SyntaxError) as error:  # bad XML too
            raise KimCNNError(f"{path} is not an xlsx workbook. Save it again.") from error
