"""Parse JSON Lines, a JSON array, or a data frame as pandas writes it, into records."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from kimcnn_tf.config import MAX_COLUMNS, MAX_JSON_FRAME, MAX_LINE, MAX_NESTING
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import JsonObject, Row
from kimcnn_tf.files.names import FAMILIAR_NAMES, column_keys, distinct_names
from kimcnn_tf.files.opening import BLOCK_BYTES, InputFile
from kimcnn_tf.text.texts import to_bytes

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_BEFORE_ITEM = re.compile(r"\s*[\[,]\s*")
_ARRAY_END = re.compile(r"\s*(\[\s*)?\]")
_TOO_DEEP = f"values may be nested {MAX_NESTING} levels deep; this one is deeper"
_decode = json.JSONDecoder().raw_decode


def is_one_value(file: InputFile) -> bool:
    """Return whether a file is one array or one object, and not JSON Lines."""
    has_line_ended = False
    is_empty = True
    for number, block in enumerate(file.text_blocks(sampling=True)):
        if number == 0 and re.match(r"\s*(\[|\{\s*[\r\n]|\{[^\r\n]*[\[{,]\s*[\r\n])", block):
            return True
        if re.search(r"\S" if has_line_ended else r"\}\s*[\r\n]\s*\S", block):
            return False
        has_line_ended = has_line_ended or "\n" in block.lstrip(" ")[-2:]
        is_empty = is_empty and not block.strip()
    return not (file.is_pipe or is_empty)


def read_json_lines(lines: Iterable[str], source: str) -> Iterator[Row]:
    """Yield the record on each line that is not blank."""
    for number, line in enumerate(lines, start=1):
        text = line.strip().removeprefix("\ufeff")  # joined files keep their byte-order marks
        if not text:
            continue
        try:
            value, end = _decode(text)
            if end < len(text):
                raise ValueError("more follows the object")
            record = _to_record(value, text)
        except (ValueError, RecursionError) as error:
            raise _json_error(f"{source}, line {number}", error) from None
        yield number, record, end


def read_json(file: InputFile) -> Iterator[Row]:
    """Yield the records of one array or data frame, numbered by their place and not by line."""
    is_array = next(file.text_blocks()).lstrip().startswith("[")
    items = _array_items(file.text_blocks()) if is_array else _frame_items(file)
    number = 1
    try:
        for value, text in items:
            yield number, _to_record(value, text), len(text)
            number += 1
    except KimCNNError:
        raise
    except (ValueError, RecursionError) as error:
        raise _json_error(f"{file}, record {number}", error) from None


def with_new_fields(records: Iterable[Row], sample: list[Row]) -> list[Row]:
    """Return the sample, and then each of the records that has a field that none before it has."""
    known = {path for _, record, _ in sample for path in _field_paths(record)}
    outer_keys = {path[0] for path in known}
    is_flat = len(outer_keys) == len(known)
    extended = list(sample)
    for row in records:
        record = row[1]
        has_new_key = not record.keys() <= outer_keys
        may_have_new_field = not is_flat and len(known) < MAX_COLUMNS
        if has_new_key or (may_have_new_field and not known.issuperset(_field_paths(record))):
            extended.append(row)
            outer_keys.update(record)
            known.update(_field_paths(record))
            if len(outer_keys) > MAX_COLUMNS:
                break
    return extended


def _field_paths(record: JsonObject) -> Iterator[tuple[str, ...]]:
    for key, value in record.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *path) for path in _field_paths(value))


def _array_items(blocks: Iterator[str]) -> Iterator[tuple[Any, str]]:
    """Yield each item of an array with its text, and hold little more than that item."""
    text = ""
    position = 0
    while not (end_match := _ARRAY_END.match(text, position)):
        try:
            before = _BEFORE_ITEM.match(text, position)
            if not before:
                raise ValueError("the array needs a comma or a closing bracket")
            value, position = _decode(text, before.end())
        except ValueError:  # the item is broken, or goes on in the next blocks
            rest = text[position:]
            if len(rest) > MAX_LINE:
                raise ValueError(f"an item must end within {MAX_LINE:,} characters") from None
            # Reading as much again keeps the time for a long item linear.
            more = "".join(itertools.islice(blocks, len(rest) // BLOCK_BYTES + 1))
            if not more:
                raise
            text = rest + more
            position = 0
            continue
        yield value, text[before.end() : position]
    if text[end_match.end() :].strip() or any(block.strip() for block in blocks):
        raise ValueError("more follows the array")


def _frame_items(file: InputFile) -> Iterator[tuple[Any, str]]:
    """Yield each row of an object from `DataFrame.to_json`, or else that one object."""
    value = json.loads(file.text(MAX_JSON_FRAME))
    match value:
        case {"schema": {"fields": _}, "data": list(rows)}:  # orient="table"
            pass
        case {"columns": list(names), "data": list(lists)} if _are_rows(lists, len(names)):
            names = distinct_names(list(map(str, names)))  # orient="split"
            rows = [dict(zip(names, cells, strict=True)) for cells in lists]
            rows = _with_index(value.get("index") or range(len(rows)), rows)
        case dict() if value and all(isinstance(inner, dict) for inner in value.values()):
            rows = _rows_of_nested_objects(value)
        case _:
            rows = [value]
    for row in rows:
        text = json.dumps(row)
        if len(text) > MAX_LINE:
            raise ValueError(f"an object may have {MAX_LINE:,} characters; this one has more")
        yield row, text


def _are_rows(lists: list[Any], width: int) -> bool:
    return all(isinstance(cells, list) and len(cells) == width for cells in lists)


def _rows_of_nested_objects(frame: dict[str, JsonObject]) -> list[JsonObject]:
    """Return the rows of pandas' orient="columns" or "index", or else the one nested record."""
    inner_keys = list(dict.fromkeys(key for inner in frame.values() for key in inner))
    if not inner_keys:  # a frame without rows
        return []
    if not "".join(inner_keys).isdecimal():
        have_same_keys = all(len(inner) == len(inner_keys) for inner in frame.values())
        has_inner_names = bool(column_keys(inner_keys) & FAMILIAR_NAMES)
        if "".join(frame).isdecimal() or (have_same_keys and has_inner_names and len(frame) > 1):
            return _with_index(frame, list(frame.values()))
        if has_inner_names or not have_same_keys:  # such as {"data": {"text": "..."}}
            return [frame]
    rows = [{name: column.get(key) for name, column in frame.items()} for key in inner_keys]
    return _with_index(inner_keys, rows)


def _with_index(index: Iterable[Any], rows: list[JsonObject]) -> list[JsonObject]:
    """Return the rows with a data frame's index as their first field, unless it just counts."""
    keys = list(index)
    if list(map(str, keys)) == list(map(str, range(len(rows)))):
        return rows
    name = "index"
    while name in rows[0]:
        name += "_"
    return [{name: key} | row for key, row in zip(keys, rows, strict=True)]


def _to_record(value: Any, text: str) -> JsonObject:
    """Return an object, or a string as the field "text". Each lone surrogate becomes "?"."""
    if len(text) > 2 * MAX_NESTING and text.count("[") + text.count("{") > MAX_NESTING:
        _check_nesting(value)
    if "\\u" in text and _ESCAPED_SURROGATE.search(text):
        value = json.loads(to_bytes(json.dumps(value, ensure_ascii=False)))
    if isinstance(value, dict):
        return value
    if isinstance(value, str):
        return {"text": value}
    raise ValueError(f"got {value!r:.40}")


def _check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(MAX_NESTING):
        containers = [each.values() if isinstance(each, dict) else each for each in level]
        level = [item for each in containers for item in each if isinstance(item, list | dict)]
        if not level:
            return
    raise RecursionError


def _json_error(place: str, error: Exception) -> KimCNNError:
    if isinstance(error, RecursionError):
        return KimCNNError(f"{place}: {_TOO_DEEP}. Flatten it.")
    return KimCNNError(
        f"{place}: JSON must be an array of objects, or one whole object on each line "
        f"({getattr(error, 'msg', error)}). pandas writes that with orient='records'."
    )
