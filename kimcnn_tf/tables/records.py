"""Turn rows of Python values into Arrow batches that all have one schema."""

from __future__ import annotations

import datetime
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from kimcnn_tf.data.files.cells import Record
from kimcnn_tf.progress import progress_bar
from kimcnn_tf.tables.batches import BATCH_BYTES, TextBatch
from kimcnn_tf.tables.cells import JSON_TYPE, to_json
from kimcnn_tf.tables.texts import TEXT_TYPE
from kimcnn_tf.text.texts import to_bytes

_MAX_RECORDS = 2**14  # in a batch; as Python objects, rows take several times Arrow's memory
_EXACT_INTEGERS = range(-(2**53), 2**53)  # those that a float holds without rounding
_INT64_RANGE = range(-(2**63), 2**63)
_STRING_LIST = pa.list_(pa.string())
_TYPE_BY_CLASS = {
    type(None): pa.null(),
    str: pa.string(),
    bytes: pa.binary(),
    bool: pa.bool_(),
    float: pa.float64(),
    datetime.datetime: pa.timestamp("us"),
    datetime.date: pa.date32(),
    datetime.time: pa.time64("us"),
}


class TextRecord(NamedTuple):
    """One row: its value in each column, and its text, or None if that is missing."""

    values: Record
    text: str | None


def string_batches(records: Iterable[TextRecord], names: Sequence[str]) -> Iterator[TextBatch]:
    """Yield batches of rows that have these columns, and only strings in them."""
    schema = pa.schema([(name, pa.string()) for name in names])
    for chunk in _chunks(records):
        yield _to_batch(chunk, schema)


def typed_batches(records: Iterable[TextRecord]) -> Iterator[TextBatch]:
    """Yield batches with every column that any row has, each in a type that holds all its values.

    The last row may add a column or change a type, so the rows wait in a temporary file.
    """
    columns: dict[str, _Column] = {}
    num_chunks = 0
    with tempfile.TemporaryFile() as spool:
        with progress_bar("Reading", None, " rows") as bar:
            for chunk in _chunks(records):
                for record in chunk:
                    for name, value in record.values.items():
                        if name not in columns:
                            columns[name] = _Column()
                        columns[name].add(value)
                pickle.dump(chunk, spool)
                num_chunks += 1
                bar.update(len(chunk))
        schema = pa.schema([(to_bytes(name), column.type()) for name, column in columns.items()])
        spool.seek(0)
        for _ in range(num_chunks):
            yield _to_batch(pickle.load(spool), schema)


class _Column:
    """What the values of one column have been."""

    def __init__(self) -> None:
        self._types: set[pa.DataType] = set()
        self._has_long_integer = False

    def add(self, value: Any) -> None:
        """Note one value."""
        if type(value) is int and value in _INT64_RANGE:
            self._types.add(pa.int64())
            self._has_long_integer |= value not in _EXACT_INTEGERS
        elif type(value) is list and all(type(item) is str for item in value):
            self._types.add(_STRING_LIST)
        else:
            self._types.add(_TYPE_BY_CLASS.get(type(value), JSON_TYPE))

    def type(self) -> pa.DataType:
        """Return the type of all the values. Nested or mixed ones are kept as JSON."""
        types = self._types - {pa.null()}
        if not types:
            return pa.string()
        if len(types) == 1:
            return types.pop()
        if types == {pa.int64(), pa.float64()} and not self._has_long_integer:
            return pa.float64()
        return JSON_TYPE


def _chunks(records: Iterable[TextRecord]) -> Iterator[list[TextRecord]]:
    chunk = []
    size = 0
    for record in records:
        chunk.append(record)
        size += len(record.text or "")
        if len(chunk) == _MAX_RECORDS or size >= BATCH_BYTES:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk


def _to_batch(chunk: list[TextRecord], schema: pa.Schema) -> TextBatch:
    columns = [
        _to_array([record.values.get(field.name) for record in chunk], field.type)
        for field in schema
    ]
    texts = text_array(record.text for record in chunk)
    return TextBatch(columns=pa.RecordBatch.from_arrays(columns, schema=schema), texts=texts)


def text_array(texts: Iterable[str | None]) -> pa.Array:
    """Return the texts as `join_texts` would."""
    return pa.array([_encoded(text) for text in texts], TEXT_TYPE)


def _to_array(values: list[Any], column_type: pa.DataType) -> pa.Array:
    if column_type == JSON_TYPE:
        values = [None if value is None else to_json(value) for value in values]
    return pa.array([_encoded(value) for value in values], column_type)


def _encoded(value: Any) -> Any:
    """Return a value with its strings in UTF-8, since Arrow refuses a lone surrogate."""
    if isinstance(value, str):
        return to_bytes(value)
    if isinstance(value, list):
        return [to_bytes(item) for item in value]
    return value
