"""Spell Arrow columns as the cells of a CSV file, or as JSON values."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

JSON_TYPE = pa.json_()  # of a column whose values are nested, or have several types

# The two patterns of `guard_formula`, with Python's \s and \d spelt out for Arrow.
_FORMULA_START = r"^'*([\pZ\t-\r\x1c-\x1f\x85]*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?[\p{Nd}.]+$"
_CONTROL_CODES = range(0x20)  # JSON allows none of them in a string


def to_json(value: Any) -> str:
    """Return a value as JSON. A NaN or an infinity, which JSON lacks, becomes null."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_as_string)
    except ValueError:
        lenient = json.dumps(value, default=_as_string)
        return to_json(json.loads(lenient, parse_constant=lambda _: None))


def csv_cells(column: pa.Array, guard: bool) -> pa.Array:
    """Return a column that Arrow can write as CSV. A nested value becomes JSON.

    Args:
        column: The values.
        guard: Whether to put an apostrophe before a text that a spreadsheet would run.
    """
    column = _plain(column)
    if _is_number(column.type):
        return column
    if column.type == JSON_TYPE:
        cells = pa.array(map(_without_quotes, column.to_pylist()), pa.string())
    elif _needs_python(column.type):
        cells = pa.array(map(_without_quotes, _json_by_row(column).to_pylist()), pa.string())
    else:
        cells = column.cast(pa.string())
    if not guard:
        return cells
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA_START), pc.match_substring_regex(cells, _NUMBER)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


def json_values(column: pa.Array) -> pa.Array:
    """Return each value of a column as JSON."""
    column = _plain(column)
    if column.type == JSON_TYPE:
        # Outside its strings, JSON from another program may have line breaks.
        values = pc.replace_substring_regex(column.storage, r"[\r\n]", " ")
    elif _needs_python(column.type):
        values = _json_by_row(column)
    elif pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        finite = pc.if_else(pc.is_finite(column), column.cast(pa.string()), None)
        values = pc.replace_substring_regex(finite, r"^(-?\d+)$", r"\1.0")
    elif _is_number(column.type) or pa.types.is_boolean(column.type):
        values = column.cast(pa.string())
    else:
        values = _json_strings(column.cast(pa.string()))
    return values.fill_null("null")


def _json_strings(strings: pa.Array) -> pa.Array:
    for character in '\\"':
        strings = pc.replace_substring(strings, character, f"\\{character}")
    if pc.any(pc.match_substring_regex(strings, r"[\x00-\x1f]")).as_py():
        for character in map(chr, _CONTROL_CODES):
            strings = pc.replace_substring(strings, character, json.dumps(character).strip('"'))
    return pc.binary_join_element_wise('"', strings, '"', "")


def _json_by_row(column: pa.Array) -> pa.Array:
    values = [None if value is None else to_json(value) for value in column.to_pylist()]
    return pa.array(values, pa.string())


def _without_quotes(value: str | None) -> str | None:
    """Return what a JSON string says, and any other JSON as it is."""
    if value and value.startswith('"'):
        return json.loads(value)
    return value


def _plain(column: pa.Array) -> pa.Array:
    """Return the column without dictionary encoding."""
    if pa.types.is_dictionary(column.type):
        return column.dictionary_decode()
    return column


def _is_number(column_type: pa.DataType) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(is_kind(column_type) for is_kind in kinds)


def _needs_python(column_type: pa.DataType) -> bool:
    """Return whether Arrow cannot spell this type, or would leave out its meaning or its unit."""
    is_extension = isinstance(column_type, pa.BaseExtensionType)
    return is_extension or pa.types.is_nested(column_type) or pa.types.is_duration(column_type)


def _as_string(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return str(value)
