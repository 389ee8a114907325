"""Parse JSON Lines, a JSON array, or a data frame as pandas writes it, into records."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kimcnn_tf.data.files.cells import NumberedRecord, Record
from kimcnn_tf.data.files.lines import MAX_LINE, Line
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.text.texts import to_bytes

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def is_one_value(first_lines: Sequence[str]) -> bool:
    """Return whether these stripped lines begin one array or data frame, and not JSON Lines."""
    first_line = first_lines[0]
    if first_line.startswith("[") or first_line == "{":
        return True
    try:
        return len(first_lines) == 1 and _frame_rows(json.loads(first_line)) is not None
    except (ValueError, RecursionError):  # `read_json_lines` reports it
        return False


def read_json_lines(lines: Iterator[Line], source: str) -> Iterator[NumberedRecord]:
    """Yield the record on each line that is not blank."""
    for number, line in lines:
        if not line.strip():
            continue
        try:
            record = _to_record(_parse(line))
        except (ValueError, TypeError, RecursionError) as error:
            raise _json_error(source, number, error) from None
        yield number, record


def read_json(lines: Iterator[Line], source: str) -> Iterator[NumberedRecord]:
    """Yield the records of one array or data frame, numbered by their place and not by line."""
    content = io.StringIO()
    for _, line in lines:
        content.write(line)
        if content.tell() > MAX_LINE:
            raise KimCNNError(
                f"{source} has over {MAX_LINE:,} characters, the limit for a JSON array. "
                "Use JSON Lines, with one object on each line."
            )
    try:
        value = _parse(content.getvalue())
    except (ValueError, RecursionError) as error:
        raise _json_error(source, getattr(error, "lineno", 1), error) from None
    items = value if isinstance(value, list) else _frame_rows(value)
    if items is None:
        raise _json_error(source, 1, "got one object over several lines")
    for number, item in enumerate(items, start=1):
        try:
            record = _to_record(item)
        except TypeError as error:
            raise _json_error(source, number, error) from None
        yield number, record


def _parse(text: str) -> Any:
    """Return the value of JSON text, with "?" for each lone surrogate in any key or string."""
    value = json.loads(text)
    if _ESCAPED_SURROGATE.search(text):
        return json.loads(to_bytes(json.dumps(value, ensure_ascii=False)))
    return value


def _frame_rows(value: Any) -> list[Any] | None:
    """Return the rows of an object from `DataFrame.to_json`, or None for any other value."""
    match value:
        case {"schema": {"fields": _}, "data": list(rows)}:  # orient="table"
            return rows
        case {"columns": list(names), "data": list(rows)}:  # orient="split"
            if all(isinstance(row, list) and len(row) == len(names) for row in rows):
                return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case dict() if value and all(isinstance(inner, dict) for inner in value.values()):
            return _rows_of_nested_objects(value)
    return None


def _rows_of_nested_objects(frame: dict[str, Record]) -> list[Record] | None:
    """Return the rows of pandas' orient="columns" or "index", or None for one nested record."""
    inner_keys = dict.fromkeys(key for inner in frame.values() for key in inner)
    if not inner_keys:
        return None
    if not _are_row_numbers(inner_keys):
        if _are_row_numbers(frame):
            return list(frame.values())
        # Rows may have names, but {"data": {"text": "..."}} is one record.
        have_same_keys = all(len(inner) == len(inner_keys) for inner in frame.values())
        if not have_same_keys or len(frame) == 1 or len(inner_keys) == 1:
            return None
    return [{name: column.get(key) for name, column in frame.items()} for key in inner_keys]


def _are_row_numbers(keys: Iterable[str]) -> bool:
    return all(key.isdecimal() for key in keys)


def _to_record(value: Any) -> Record:
    """Return a JSON object, or a string as the field "text". Raise TypeError for other values."""
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        raise TypeError(f"got {value!r:.40}")
    return value


def _json_error(source: str, line: int, error: Exception | str) -> KimCNNError:
    cause = getattr(error, "msg", error)
    return KimCNNError(
        f"{source}, line {line}: JSON must be an array of objects, or one whole object on each "
        f"line ({cause}). pandas writes that with orient='records'."
    )
