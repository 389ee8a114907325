"""Read Parquet into Arrow batches, and spell Arrow's values as text. This module needs pyarrow."""

import contextlib
import json
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import BATCH_BYTES, MAX_BATCH_ROWS, Row, Spelled, to_json
from kimcnn_tf.files.opening import InputFile

_MAX_STEP_ROWS = 1024  # decoded at once, since the next rows may be far longer than the last ones
_NO_CLASS_ID = -1  # what Hugging Face stores for a row without a label
_CONTROL_CODES = range(0x20)  # JSON allows none of them in a string


@contextlib.contextmanager
def open_parquet(file: InputFile) -> Iterator[pyarrow.parquet.ParquetFile]:
    """Open a file so that a row group of any size is read a page at a time."""
    try:
        with file.open_seekable() as content:
            # Spark's INT96 holds microseconds. As nanoseconds, they would wrap after the year 2262.
            metadata = pyarrow.parquet.read_metadata(content)
            is_from_pandas = b"pandas" in (metadata.metadata or {})
            yield pyarrow.parquet.ParquetFile(
                content,
                metadata=metadata,
                buffer_size=BATCH_BYTES // max(metadata.num_columns, 4),
                pre_buffer=False,
                coerce_int96_timestamp_unit="ns" if is_from_pandas else "us",
            )
    except pa.ArrowException as error:
        raise KimCNNError(f"{file} is not Parquet ({error}). Export it again.") from error


def read_batches(file: InputFile, names: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Yield the named columns, or all, in batches of about `BATCH_BYTES` bytes once decoded.

    The file records only encoded sizes, which repeated values make thousands of times smaller. So
    rows are decoded in small steps, each sized by the one before.
    """
    with open_parquet(file) as parquet:
        step = 1
        for group in range(parquet.num_row_groups):
            parts = []
            size = 0
            num_rows = 0
            for part in parquet.iter_batches(step, [group], names, use_threads=False):
                part_size = sum(map(_decoded_size, part.columns)) + 1
                step = min(4 * step, BATCH_BYTES * len(part) // part_size + 1, _MAX_STEP_ROWS)
                parquet.reader.set_batch_size(step)
                parts.append(part)
                size += part_size
                num_rows += len(part)
                if size >= BATCH_BYTES or num_rows >= MAX_BATCH_ROWS:
                    yield pa.concat_batches(parts)
                    parts = []
                    size = 0
                    num_rows = 0
            if num_rows:
                yield pa.concat_batches(parts)


def _decoded_size(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        with contextlib.suppress(pa.ArrowNotImplementedError):  # its values are not strings
            lengths = pc.binary_length(column.dictionary.cast(pa.large_binary()))
            return (pc.sum(lengths.take(column.indices)).as_py() or 0) + column.indices.nbytes
    return column.get_total_buffer_size()


def read_cells(
    file: InputFile, positions: Collection[int] | None, spell_others: bool
) -> Iterator[Row]:
    """Yield rows with Python values at `positions`, or everywhere, and class ids as their names.

    The other cells are `Spelled` if `spell_others`. Otherwise they are None, and are not read.
    """
    with open_parquet(file) as parquet:
        schema = parquet.schema_arrow
    class_names = _class_names(schema.metadata or {})
    wanted = sorted(range(len(schema)) if positions is None else positions)
    # A name selects columns by prefix, so only plain, distinct names can select exactly.
    can_select = len(set(schema.names)) == len(schema) and "." not in "".join(schema.names)
    read = wanted if can_select and wanted and not spell_others else list(range(len(schema)))
    names = [schema.names[position] for position in read] if can_select else None
    number = 1
    for batch in read_batches(file, names):
        columns: list[list[Any]] = [[None] * len(batch)] * len(schema)
        for position, name, column in zip(read, batch.schema.names, batch.columns, strict=True):
            if position in wanted:
                columns[position] = python_values(column, class_names.get(name))
            elif spell_others:
                with text_errors(name):
                    texts = csv_cells(column).cast(pa.string()).fill_null("").to_pylist()
                    columns[position] = list(map(Spelled, texts, json_values(column).to_pylist()))
        row_size = batch.get_total_buffer_size() // len(batch)
        for cells in zip(*columns, strict=True):
            yield number, cells, row_size
            number += 1


def python_values(column: pa.Array, class_names: list[str] | None = None) -> list[Any]:
    """Return a column's values, with dates and times as strings, since Python lacks some."""
    values = column.cast(_without_times(column.type)).to_pylist()
    if class_names:
        return [_name_classes(value, class_names) for value in values]
    return values


def _without_times(kind: pa.DataType) -> pa.DataType:
    """Return a type with a string for each date, time or duration in it."""
    if pa.types.is_temporal(kind):
        return pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_without_times(kind.key_type), _without_times(kind.item_type))
    if pa.types.is_nested(kind) and _without_times(kind.value_type) != kind.value_type:
        return pa.large_list(_without_times(kind.value_type))
    return kind


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Return the names of the classes in each column that Hugging Face marked as a `ClassLabel`."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"].items()
    except (LookupError, ValueError, TypeError, AttributeError):  # another program wrote the file
        return {}
    class_names = {}
    for column, feature in features:
        match feature:  # one label, or a list of labels in either of two spellings
            case (
                {"names": list(each)} | {"feature": {"names": list(each)}} | [{"names": list(each)}]
            ):
                class_names[column] = each
    return class_names


def _name_classes(value: Any, names: list[str]) -> Any:
    """Return the name for a class id or for each in a list, and None for a missing label."""
    if isinstance(value, list):
        return [_name_classes(item, names) for item in value]
    if value == _NO_CLASS_ID:
        return None
    if isinstance(value, int) and 0 <= value < len(names):
        return names[value]
    return value


@contextlib.contextmanager
def text_errors(name: str) -> Iterator[None]:
    """Refuse the column that the block spells, if it has no form as text."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise KimCNNError(
            f"CSV and JSON hold only text; the column {name!r:.60} cannot be written so ({error}). "
            "Write a .parquet file with `predict --out` instead."
        ) from error


def csv_cells(column: pa.Array) -> pa.Array:
    """Return a column as numbers or as strings. A nested value becomes JSON."""
    column = _plain(column)
    if _is_number(column.type):
        return column
    if pa.types.is_nested(column.type):
        return pc.if_else(column.is_valid(), json_values(column), None)
    cells = column.cast(pa.string())
    if pa.types.is_duration(column.type):
        return pc.binary_join_element_wise(cells, column.type.unit, " ")
    if pa.types.is_timestamp(column.type) or pa.types.is_date32(column.type):
        # DuckDB stores infinity as the largest integer.
        ticks = column.view(f"int{column.type.bit_width}")
        infinity = 2 ** (column.type.bit_width - 1) - 1
        cells = pc.if_else(pc.equal(ticks, infinity), "infinity", cells)
        cells = pc.if_else(pc.equal(ticks, -infinity), "-infinity", cells)
    return cells


def json_values(column: pa.Array) -> pa.Array:
    """Return each value of a column as JSON. A map becomes a list of keys and values."""
    is_json = isinstance(column.type, pa.JsonType)
    column = _plain(column)
    if is_json:  # outside its strings, JSON from another program may have line breaks
        values = pc.replace_substring_regex(column.cast(pa.string()), r"[\r\n]", " ")
    elif pa.types.is_struct(column.type):
        members = _json_objects(
            [field.name for field in column.type], list(map(json_values, column.flatten()))
        )
        values = pc.if_else(column.is_valid(), members, None)
    elif pa.types.is_nested(column.type):
        lists = column.cast(pa.large_list(column.type.field(0).type))
        items = json_values(lists.values)
        joined = pc.binary_join(pa.LargeListArray.from_arrays(lists.offsets, items), ", ")
        values = pc.if_else(
            column.is_valid(), pc.binary_join_element_wise("[", joined, "]", ""), None
        )
    elif pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        finite = pc.if_else(pc.is_finite(column), column.cast(pa.string()), None)
        values = pc.replace_substring_regex(finite, r"^(-?\d+)$", r"\1.0")
    elif _is_number(column.type) or pa.types.is_boolean(column.type):
        values = column.cast(pa.string())
    else:
        values = _json_strings(csv_cells(column))
    return values.fill_null("null")


def _json_objects(names: list[str], columns: list[pa.Array]) -> pa.Array:
    """Return an object for each row, given each column as `json_values` spells it."""
    pieces: list[Any] = []
    for name, values in zip(names, columns, strict=True):
        pieces += [f"{', ' if pieces else '{'}{to_json(name)}: ", values]
    return pc.binary_join_element_wise(*pieces, "}", "")


def _json_strings(strings: pa.Array) -> pa.Array:
    for character in '\\"':
        strings = pc.replace_substring(strings, character, f"\\{character}")
    if pc.any(pc.match_substring_regex(strings, r"[\x00-\x1f]")).as_py():
        for character in map(chr, _CONTROL_CODES):
            strings = pc.replace_substring(strings, character, json.dumps(character).strip('"'))
    return pc.binary_join_element_wise('"', strings, '"', "")


def _plain(column: pa.Array) -> pa.Array:
    """Return a column without dictionary encoding or an extension type."""
    if pa.types.is_dictionary(column.type):
        # Arrow cannot take from string views, which are what polars's categories are.
        is_view = pa.types.is_string_view(column.type.value_type)
        values = column.dictionary.cast(pa.string()) if is_view else column.dictionary
        return values.take(column.indices)
    if isinstance(column.type, pa.UuidType):
        return pa.array([uuid and str(uuid) for uuid in column.to_pylist()], pa.string())
    if isinstance(column.type, pa.BaseExtensionType):
        return column.storage
    return column


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
