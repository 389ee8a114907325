"""Take the texts from the columns of an Arrow batch."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from kimcnn_tf.errors import KimCNNError

# Whatever a column's type, its texts are scored as this one: bytes with 64-bit offsets.
TEXT_TYPE = pa.large_binary()
_STRING_TYPES = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
    pa.null(),  # what a column without any value is given
)
_MAX_NAMES_SHOWN = 30  # keeps the error about a wide table readable


def holds_texts(column_type: pa.DataType) -> bool:
    """Return whether a column of this type holds strings or bytes, in any of Arrow's layouts."""
    if pa.types.is_dictionary(column_type):
        column_type = column_type.value_type
    return column_type in _STRING_TYPES


def check_text_columns(schema: pa.Schema, text_columns: Sequence[str]) -> None:
    """Refuse text columns unless each names exactly one column of strings."""
    if not text_columns:
        raise KimCNNError("text_column must name a column; got an empty list.")
    for name in text_columns:
        if schema.names.count(name) != 1:
            raise KimCNNError(
                f"text_column must be the name of one column; got {name!r:.60}. "
                f"The table's columns are {schema.names[:_MAX_NAMES_SHOWN]}."
            )
        column_type = schema.field(name).type
        if not holds_texts(column_type):
            raise KimCNNError(
                f"The column {name!r:.60} must hold strings; got {column_type}. "
                "Choose another text_column, or cast this one."
            )


def join_texts(columns: Sequence[pa.Array]) -> pa.Array:
    """Return each row's text, with a line for each filled column. It is null if all of them are."""
    return functools.reduce(_join_pair, map(_as_bytes, columns))


def _as_bytes(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        # Arrow cannot take from string views, which are what polars's categories are.
        return column.dictionary.cast(TEXT_TYPE).take(column.indices)
    return column.cast(TEXT_TYPE)


def _join_pair(first: pa.Array, second: pa.Array) -> pa.Array:
    empty = pa.scalar(b"", TEXT_TYPE)
    line_break = pa.scalar(b"\n", TEXT_TYPE)
    are_both_filled = pc.and_(pc.not_equal(first, empty), pc.not_equal(second, empty))
    separators = pc.if_else(are_both_filled, line_break, empty)
    joined = pc.binary_join_element_wise(first, second, separators)  # null if either one is
    return pc.coalesce(joined, first, second)


def choose_text_columns(
    requested: str | Sequence[str] | None, own: Sequence[str], available: Sequence[str]
) -> list[str]:
    """Return the columns that a caller named, or else a model's own if the table has any."""
    if requested is None:
        return list(own) if set(own) & set(available) else ["text"]
    if isinstance(requested, list | tuple):
        return list(map(str, requested))
    return [str(requested)]
