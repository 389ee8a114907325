"""Score the rows of files in Arrow batches, and write them as CSV, JSON Lines or Parquet."""

import codecs
import contextlib
import datetime
import functools
import importlib.util
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files import parquet
from kimcnn_tf.files.cells import (
    BATCH_BYTES,
    MAX_BATCH_ROWS,
    Row,
    csv_lines,
    csv_texts,
    json_lines,
    to_json,
    to_text,
)
from kimcnn_tf.files.delimited import DELIMITERS
from kimcnn_tf.files.layout import (
    Dialect,
    FileOptions,
    Layout,
    Notes,
    distinct_names,
    is_guarded,
)
from kimcnn_tf.files.parquet import csv_cells, json_values, text_errors
from kimcnn_tf.files.plan import plan
from kimcnn_tf.files.sniffer import TOTAL_CONTEXT, count_totals
from kimcnn_tf.files.source import Source, log_layouts, open_sources
from kimcnn_tf.files.tables import (
    INT64_RANGE,
    TEXT_TYPE,
    holds_texts,
    join_texts,
    output_schema,
    prediction_columns,
)
from kimcnn_tf.progress import progress_bar
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.text.texts import to_bytes
from kimcnn_tf.writing import atomic_write

Columns = list[pa.Array]  # of one batch
_DICTIONARY_BYTES = 2**16  # of distinct values in a batch; ids and texts soon exceed it

_MAX_CELLS = 2**18  # in a batch; as Python objects, cells take several times Arrow's memory
_JSON_TYPE = pa.json_()  # of a column whose values are nested, or have several types
_EXACT_INTEGERS = range(-(2**53), 2**53)  # those that a float holds without rounding
_TYPE_BY_CLASS = {
    str: pa.string(),
    bool: pa.bool_(),
    float: pa.float64(),
    datetime.datetime: pa.timestamp("us"),
    datetime.time: pa.time64("us"),
}
_STRING_FORMATS = ("csv", "lines", "mail", "documents")


def predict_to_file(
    predictor: Predictor,
    paths: Sequence[Path],
    options: FileOptions,
    out: Path,
    threshold: float | None = None,
    guard: bool = True,
    overwrite: bool = False,
    with_scores: bool = False,
) -> int:
    """Write every input row with its predictions, and return the number of rows.

    Args:
        predictor: The model.
        paths: The input: a file, a folder, or several that make one table.
        options: What the user said about the input's layout.
        out: The file to write, whole or not at all. Its suffix is .csv, .jsonl or .parquet.
        threshold: One to use in place of the model's own.
        guard: Whether a CSV cell that a spreadsheet would run gets an apostrophe before it.
        overwrite: Whether `out` may exist.
        with_scores: Whether each class gets a column with its probability.
    """
    suffix = out.suffix.lower()
    sources = open_sources(plan(paths, options, labelled=False), options)
    log_layouts(sources)
    input_schema = table_schema(sources, suffix)
    schema = output_schema(input_schema, predictor.model, with_scores)
    batch_sizes = []

    def scored_batches() -> Iterator[Columns]:
        for source in sources:
            for columns, texts in text_batches_of(source, input_schema, suffix):
                yield columns + prediction_columns(predictor, texts, threshold, with_scores)
                batch_sizes.append(len(texts))

    batches = _counted(scored_batches())
    with contextlib.closing(batches), atomic_write(out, overwrite) as file:
        if suffix == ".parquet":
            _write_parquet(file, schema, batches)
        elif suffix == ".jsonl":
            _write_json_lines(file, schema.names, batches)
        else:
            # Without the mark that it wrote, Excel would not take the file for UTF-8.
            first = sources[0]
            if first.layout.dialect and first.files[0].start().startswith(codecs.BOM_UTF8):
                file.write(codecs.BOM_UTF8)
            _write_csv(file, schema.names, batches, guard)
    return sum(batch_sizes)


def _counted(batches: Iterable[Columns]) -> Generator[Columns, None, None]:
    """Yield the batches, and count their rows on a terminal. The light install lacks tqdm."""
    if not (sys.stderr.isatty() and importlib.util.find_spec("tqdm")):
        yield from batches
        return
    with progress_bar("Predicting", None, " rows") as bar:
        for columns in batches:
            yield columns
            bar.update(len(columns[0]))


def _write_parquet(file: IO[bytes], schema: pa.Schema, batches: Iterable[Columns]) -> None:
    """Write each batch as a row group."""
    try:
        with pyarrow.parquet.ParquetWriter(
            file, schema, dictionary_pagesize_limit=_DICTIONARY_BYTES
        ) as writer:
            for columns in batches:
                # Given the schema, Arrow casts each column whose shard has a narrower type.
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise KimCNNError(f"Writing Parquet failed ({error}). Choose another format.") from error


def _write_csv(file: IO[bytes], names: list[str], batches: Iterable[Columns], guard: bool) -> None:
    """Write a header and the rows. If `guard`, no name or cell can act as a formula."""

    def spell(column: pa.Array) -> list[str]:
        cells = csv_cells(column)
        if cells.type == pa.string():
            return csv_texts(_strings(cells), guard, quote_all=True)
        return _strings(cells.cast(pa.string()).fill_null(""))

    file.write(csv_lines([csv_texts([name], guard, quote_all=True) for name in names]).encode())
    for columns in batches:
        file.write(csv_lines(_spell(names, columns, spell)).encode())


def _write_json_lines(file: IO[bytes], names: list[str], batches: Iterable[Columns]) -> None:
    """Write an object for each row, with a key for every column."""
    for columns in batches:
        values = _spell(names, columns, lambda column: _strings(json_values(column)))
        file.write(json_lines(names, values).encode())


def _strings(column: pa.Array) -> list[Any]:
    """Return what `to_pylist` does, several times as fast."""
    return column.to_numpy(zero_copy_only=False).tolist()


def _spell(
    names: list[str], columns: Columns, spell: Callable[[pa.Array], list[str]]
) -> list[list[str]]:
    spelled = []
    for name, column in zip(names, columns, strict=True):
        with text_errors(name):
            spelled.append(spell(column))
    return spelled


class TextBatch(NamedTuple):
    """Some rows: an array for each column, and each row's text as `join_texts` returns it."""

    columns: list[pa.Array]
    texts: pa.Array


def table_schema(sources: Sequence[Source], suffix: str) -> pa.Schema:
    """Return every column that any source has, in a type that holds all its values.

    Args:
        suffix: That of the output. Only Parquet needs a pass over the rows to find their types.
    """
    if any(source.layout.format == "parquet" for source in sources):
        return _parquet_schema(sources)
    types: dict[str, set[pa.DataType]] = defaultdict(set)
    for source in sources:
        names = source.column_names()
        has_types = source.layout.format not in _STRING_FORMATS
        for name in names:
            types[name].update([] if has_types else [pa.string()])
        if has_types and suffix == ".parquet":
            for _, columns in _column_batches(source.rows(Notes()), len(names)):
                for name, values in zip(names, columns, strict=True):
                    types[name] |= _types_of(values)
    fields = [(name, _common_type(types[name])) for name in types]
    return pa.schema(fields or [("text", pa.string())])


def text_batches_of(source: Source, schema: pa.Schema, suffix: str) -> Iterator[TextBatch]:
    """Yield a source's rows with the columns of `schema`. Those that it lacks are null."""
    names = source.column_names()
    if source.layout.format == "parquet":
        batches = _parquet_batches(source)
    elif _starts_plainly(source):
        batches = _csv_batches(source)
    else:
        batches = _row_batches(source, [schema.field(name).type for name in names], suffix)
    for columns, texts in batches:
        by_name = dict(zip(names, columns, strict=True))
        columns = [by_name.get(each.name, pa.nulls(len(texts))) for each in schema]
        yield TextBatch(columns=columns, texts=texts)


def _parquet_schema(sources: Sequence[Source]) -> pa.Schema:
    schemas = []
    for source in sources:
        if source.layout.format != "parquet":
            raise KimCNNError(
                f"For --out, all the files must be Parquet or none; {source.name} is not. "
                "Convert it, or score it apart."
            )
        with parquet.open_parquet(source.files[0]) as file:
            own = file.schema_arrow
            intervals = [each.path for each in file.schema if each.converted_type == "INTERVAL"]
        if intervals:
            raise KimCNNError(
                f"Arrow cannot write Parquet's INTERVAL, which {source.name} has in {intervals}. "
                "Cast such columns to strings or numbers."
            )
        fields = list(map(pa.Field.with_name, own, distinct_names(own.names)))
        fields += [pa.field(name, pa.string()) for name in source.partition]
        schemas.append(pa.schema(fields, own.metadata))
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise KimCNNError(
            f"The files beside {sources[0].name} are not one Parquet table ({error}). "
            "Export it again, or score them apart."
        ) from error
    everywhere = set(schema.names).intersection(*(each.names for each in schemas))
    fields = [each if each.name in everywhere else each.with_nullable(True) for each in schema]
    return pa.schema(fields, schema.metadata)


def _parquet_batches(source: Source) -> Iterator[TextBatch]:
    """Yield the file's own arrays. Only texts that are not plain strings pass through Python."""
    text_columns = source.layout.text_columns
    first_line = 1
    for batch in parquet.read_batches(source.files[0]):
        added = [pa.scalar(value, pa.string()) for value in source.partition.values()]
        columns = batch.columns + [pa.repeat(value, len(batch)) for value in added]
        parts = {column.position: columns[column.position] for column in text_columns}
        if all(holds_texts(part.type) for part in parts.values()):
            texts = join_texts([columns[column.position] for column in text_columns])
        else:
            values = zip(*map(parquet.python_values, parts.values()), strict=True)
            rows: list[Any] = [dict(zip(parts, row, strict=True)) for row in values]
            lines = range(first_line, first_line + len(rows))
            texts = _to_array(list(map(source.text, rows, lines)), TEXT_TYPE)
        first_line += len(batch)
        yield TextBatch(columns=columns, texts=texts)


def _starts_plainly(source: Source) -> bool:
    """Return whether a source is standard CSV in UTF-8, whose cells are its columns as they are."""
    layout = source.layout
    return (
        layout.dialect in [Dialect(delimiter=each, quoting="double") for each in DELIMITERS]
        and source.files[0].is_utf8()
        and (layout.header_line, layout.first_line) in [(1, 2), (None, 1)]
        and bool(layout.text_columns)
        and not (layout.num_overflow_columns or source.partition or is_guarded(layout.names))
    )


def _csv_batches(source: Source) -> Iterator[TextBatch]:
    """Yield what `_row_batches` does. Arrow parses the rows, up to a block that is not plain."""
    layout = source.layout
    num_header_rows = layout.first_line - 1
    num_rows = 0
    with source.files[0].open() as file:
        start = file.read(BATCH_BYTES).removeprefix(codecs.BOM_UTF8)
        while block := start + file.readline(BATCH_BYTES):
            start = file.read(BATCH_BYTES)
            if len(start) < BATCH_BYTES:  # the last block is whole, so that any totals show in it
                block = (block + start).removesuffix(b"\n") + b"\n"
                start = b""
            columns = _parse_plain(block, layout, num_header_rows) or []
            last_rows = zip(*(each[-TOTAL_CONTEXT:].to_pylist() for each in columns), strict=True)
            if not columns or (
                not start and count_totals(list(last_rows), num_rows + len(columns[0]))
            ):
                yield from _row_batches(source, [pa.string()] * len(layout.names), ".csv", num_rows)
                return
            texts = join_texts([columns[each.position] for each in layout.text_columns])
            yield TextBatch(columns=columns, texts=texts)
            num_header_rows = 0
            num_rows += len(texts)


def _parse_plain(block: bytes, layout: Layout, num_header_rows: int) -> list[pa.Array] | None:
    """Return a block's columns, if each line is a full row that `Source.rows` would not look at."""
    assert layout.dialect
    delimiter = layout.dialect.delimiter
    # Arrow reads past a stray quote and drops a byte-order mark, so both are looked for first.
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{delimiter}\r\n]*)'
    plain_lines = rf"\A(?:{cell}(?:[{delimiter}]{cell})+\r?\n)+\z"
    is_plain = pc.match_substring_regex(pa.scalar(block), plain_lines).as_py()
    if not is_plain or block.startswith(codecs.BOM_UTF8):
        return None
    names = list(map(str, range(len(layout.names))))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(block), use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:  # a row of another width, or bytes that are not UTF-8
        return None
    columns = [column.combine_chunks() for column in table.slice(num_header_rows).columns]
    row_sizes = functools.reduce(pc.add, map(pc.binary_length, columns))
    may_repeat_header = layout.header_line and pc.index(columns[-1], layout.names[-1]).as_py() >= 0
    return None if may_repeat_header or not pc.min(row_sizes).as_py() else columns


def _row_batches(
    source: Source, types: list[pa.DataType], suffix: str, first_row: int = 0
) -> Iterator[TextBatch]:
    """Yield the rows in arrays. For a text format, each value is spelled as it would be printed."""
    notes = Notes()
    remaining = itertools.islice(source.rows(notes), first_row, None)
    for lines, value_lists in _column_batches(remaining, len(types)):
        columns = []
        for values, kind in zip(value_lists, types, strict=True):
            if suffix != ".parquet":
                kind = _text_type(values, suffix)
            columns.append(_to_array(values, kind))
        rows = zip(*value_lists, strict=True)
        texts = _to_array(list(map(source.text, rows, lines)), TEXT_TYPE)
        yield TextBatch(columns=columns, texts=texts)
    notes.warn(source.name)


def _column_batches(rows: Iterator[Row], width: int) -> Iterator[tuple[list[int], list[list[Any]]]]:
    """Yield the line numbers and the columns of each batch.

    The cells wait in one flat list. A list for each row would keep the garbage collector busy.
    """
    max_rows = min(MAX_BATCH_ROWS, _MAX_CELLS // max(width, 1))
    while True:
        lines = []
        all_cells: list[Any] = []
        total_size = 0
        for line, cells, size in itertools.islice(rows, max_rows):
            lines.append(line)
            all_cells += cells
            total_size += size
            if total_size >= BATCH_BYTES:
                break
        if not lines:
            return
        yield lines, [all_cells[position::width] for position in range(width)]


def _types_of(values: Sequence[Any]) -> set[pa.DataType]:
    """Return the types of some values. An integer that a float can hold counts as int32."""
    classes = set(map(type, values)) - {type(None)}
    types = {_TYPE_BY_CLASS.get(each, _JSON_TYPE) for each in classes - {int, list}}
    if int in classes:
        integers = [value for value in values if type(value) is int]
        largest = max(max(integers), -min(integers) - 1)
        is_exact = largest in _EXACT_INTEGERS
        types.add(pa.int32() if is_exact else pa.int64() if largest in INT64_RANGE else _JSON_TYPE)
    if list in classes:
        items = (item for value in values if type(value) is list for item in value)
        types.add(pa.list_(pa.string()) if all(type(item) is str for item in items) else _JSON_TYPE)
    return types


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """Return the type that holds values of all these. Nested or mixed ones are kept as JSON."""
    if types and types <= {pa.int32(), pa.int64()}:
        return pa.int64()
    if types == {pa.int32(), pa.float64()}:
        return pa.float64()
    if len(types) > 1:
        return _JSON_TYPE
    return next(iter(types), pa.string())


def _text_type(values: Sequence[Any], suffix: str) -> pa.DataType:
    """Return the type in which CSV or JSON Lines get the same cells as printed output does."""
    kind = _common_type(_types_of(values))
    if kind in (pa.string(), pa.int64(), pa.bool_()):
        return kind
    return pa.large_string() if suffix == ".csv" else _JSON_TYPE


def _to_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if kind in (_JSON_TYPE, pa.large_string()):
        spell = to_json if kind == _JSON_TYPE else to_text
        values = [None if value is None else spell(value) for value in values]
    try:
        return pa.array(values, kind)
    except UnicodeError:  # the name of a file or a folder may not be Unicode
        return pa.array([value and to_bytes(value) for value in values], kind)
