"""Parse a CSV file with Arrow, for as long as the row reader would read it no differently."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kimcnn_tf.data.files.columns import column_key
from kimcnn_tf.data.files.dialect import Dialect
from kimcnn_tf.data.files.layout import Layout
from kimcnn_tf.data.files.sheets import has_predictions
from kimcnn_tf.tables.batches import BATCH_BYTES

_BLANK = r"^[\pZ\pC]*$"  # covers every character that Python takes for white space


class IrregularCSV(Exception):
    """Raised where a file has something that only the row reader reads rightly, or warns of."""


def read_regular_csv(
    file: Any, layout: Layout, names: Sequence[str], encoding: str
) -> Iterator[pa.RecordBatch]:
    """Yield the rows below the header, with every cell as a string.

    Args:
        file: The file from `open_bytes`, at its start.
        layout: What the sniffer has decided.
        names: A distinct name for each column.
        encoding: The name of the file's encoding.

    Raises:
        IrregularCSV: Before the first batch that has an irregular row. The earlier ones are right.
    """
    dialect = layout.dialect
    if dialect is None or not _may_be_regular(layout, dialect, encoding):
        raise IrregularCSV
    num_header_rows = 1 if layout.header_line else 0
    for block in _blocks(file):
        table = _parse(block, dialect, names).slice(num_header_rows)
        num_header_rows = 0
        if _has_empty_row(table) or _may_repeat_header(table, layout):
            raise IrregularCSV
        yield from table.to_batches()


def _may_be_regular(layout: Layout, dialect: Dialect, encoding: str) -> bool:
    """Return whether Arrow knows the dialect, and the table starts plainly in the first line."""
    has_plain_header = (
        layout.header_line == 1
        and not layout.num_extra_header_rows
        and bool(layout.column_names[-1])  # texts may spill into an unnamed column
        and not has_predictions(layout.column_names)  # its formula guards must be removed
    )
    return (
        codecs.lookup(encoding).name == "utf-8"
        and dialect.delimiter.isascii()
        and dialect.quoting in ("double", "none")
        and (has_plain_header or layout.header_line is None)
    )


def _blocks(file: Any) -> Iterator[bytes]:
    """Yield the file in blocks of whole lines, without a byte-order mark or last empty lines."""
    block = file.read(BATCH_BYTES).removeprefix(codecs.BOM_UTF8)
    while block:
        block += file.readline(BATCH_BYTES)
        following = file.read(BATCH_BYTES)
        if not following:
            block = block.rstrip(b"\r\n") + b"\n"
        if block.startswith(codecs.BOM_UTF8):  # as where files were joined; Arrow would drop it
            raise IrregularCSV
        yield block
        block = following


def _parse(block: bytes, dialect: Dialect, names: Sequence[str]) -> pa.Table:
    """Return a block's rows, if they are all well quoted, UTF-8, and as wide as the table."""
    # Arrow reads past a stray quote without a word, so the quoting is checked first.
    is_well_formed = pc.match_substring_regex(pa.scalar(block), _regular_lines(dialect))
    if not is_well_formed.as_py():
        raise IrregularCSV
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(block), use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char='"' if dialect.quoting == "double" else False,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise IrregularCSV from error


def _regular_lines(dialect: Dialect) -> str:
    """Return a pattern for lines whose cells neither start with a space nor span lines."""
    delimiter = f"\\x{ord(dialect.delimiter):02x}"
    rest = rf"[^{delimiter}\r\n]*"
    cell = rf"(?:[^ {delimiter}\r\n]{rest})?"
    if dialect.quoting == "double":
        cell = rf'(?:[^" {delimiter}\r\n]{rest}|"(?:[^"\r\n]|"")*")?'
    return rf"\A(?:{cell}(?:{delimiter}{cell})*\r?\n)*\z"


def _has_empty_row(table: pa.Table) -> bool:
    for column in range(table.num_columns):
        table = table.filter(pc.match_substring_regex(table.column(column), _BLANK))
    return table.num_rows > 0


def _may_repeat_header(table: pa.Table, layout: Layout) -> bool:
    """Return whether any row's text is the name of its column, in whatever spelling."""
    if not layout.header_line:
        return False
    column = layout.text_columns[0]
    # Only ASCII letters and digits are compared, since Arrow and Python fold the others unalike.
    words = re.findall("[a-z0-9]+", column_key(layout.column_names[column]))
    name = "[^a-z0-9]*".join(["^", *words, "$"])
    matches = pc.match_substring_regex(table.column(column), name, ignore_case=True)
    return bool(pc.any(matches).as_py())
