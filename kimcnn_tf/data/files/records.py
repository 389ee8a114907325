"""Flatten the records of JSON or Parquet into a table, with a column for each field."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from kimcnn_tf.data.files.cells import NumberedRecord, Record, Row, is_indicator_dict
from kimcnn_tf.data.files.columns import column_key
from kimcnn_tf.data.streaming import peek

FieldPath = tuple[str, ...]  # the keys that lead to a field, outermost first
_MAX_DEPTH = 4  # keys in a path; anything deeper stays one nested value


def records_to_table(
    records: Iterator[NumberedRecord], sample_size: int, requested_columns: Sequence[str]
) -> tuple[list[str], Iterator[Row]]:
    """Return the column names and the rows. An inner field gets a name such as "data.text".

    Args:
        records: The file's records.
        sample_size: The fields of this many records become the columns.
        requested_columns: The names that the user gave for the texts and labels.
    """
    sample, records = peek(records, sample_size)
    objects = [record for _, record in sample]
    paths = {".".join(path): path for path in _field_paths(objects, (), requested_columns)}
    rows = (
        (number, [_get_field(record, path) for path in paths.values()])
        for number, record in records
    )
    return list(paths), rows


def _field_paths(
    objects: list[Record], parent: FieldPath, requested_columns: Sequence[str]
) -> Iterator[FieldPath]:
    """Yield the path of each column within `objects`, which are the values at `parent`."""
    name_by_key = {column_key(name): name for fields in objects for name in fields}
    for name in name_by_key.values():
        path = (*parent, name)
        values = [_get_field(fields, (name,)) for fields in objects]
        values = [value for value in values if value is not None]
        if _has_inner_columns(values, path, requested_columns):
            yield from _field_paths(values, path, requested_columns)
        else:
            yield path


def _has_inner_columns(values: list[Any], path: FieldPath, requested: Sequence[str]) -> bool:
    """Return whether a field's values are objects whose own fields should be the columns.

    Objects that hold a row's labels stay whole, unless the user asked for a field inside them.
    """
    if len(path) >= _MAX_DEPTH or not all(isinstance(value, dict) for value in values):
        return False
    hold_labels = all(is_indicator_dict(value) or "choices" in value for value in values)
    prefix = ".".join(path) + "."
    return not hold_labels or any(name.startswith(prefix) for name in requested)


def _get_field(value: Any, path: FieldPath) -> Any:
    """Return the value at `path`, or None. Keys match in any spelling that `column_key` equates."""
    for name in path:
        if not isinstance(value, dict):
            break
        if name in value:
            value = value[name]
        else:
            matches = (inner for key, inner in value.items() if column_key(key) == column_key(name))
            value = next(matches, None)
    return value
