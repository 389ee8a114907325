"""Parse JSON into records, and read the annotations, statuses and votes of labelling tools."""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from kimcnn_tf.config import MAX_COLUMNS, MAX_JSON_FRAME, MAX_LINE, MAX_NESTING
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import SAMPLE_ROWS, Cell, JsonObject, Row
from kimcnn_tf.files.layout import (
    FAMILIAR_NAMES,
    JSON_FORMATS,
    LABEL_NAMES,
    TEXT_NAMES,
    Column,
    Layout,
    Notes,
    column_key,
    column_keys,
    distinct_names,
)
from kimcnn_tf.files.opening import BLOCK_BYTES, InputFile
from kimcnn_tf.text.texts import to_bytes

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_BEFORE_ITEM = re.compile(r"\s*[\[,]\s*")
_ARRAY_END = re.compile(r"\s*(\[\s*)?\]")
_TOO_DEEP = f"values may be nested {MAX_NESTING} levels deep; this one is deeper"
_TOO_LONG = f"an object must end within {MAX_LINE:,} characters"
_SAMPLED_PAGES = 5
# The usual names of the rows in an API's answer, beside which a "message" is only its status.
_LIST_NAMES = ("data", "items", "records", "results", "rows", "values")
_decode = json.JSONDecoder().raw_decode

# The names of the tools' own columns, as `column_key` spells them.
_ANNOTATOR_COLUMNS = ("annotator", "annotator id", "session id")
_RECORD_KEEPING_COLUMNS = ("id", "annotation id", "status", "lead time", "created at", "updated at")
# The columns that say whether a row counts, each with the values by which it does not.
DROPPED_STATUSES = {
    "answer": ("reject", "ignore"),
    "was cancelled": ("true", "1"),
}
TOOL_COLUMNS = (*_ANNOTATOR_COLUMNS, *_RECORD_KEEPING_COLUMNS, *DROPPED_STATUSES)
TASK_FIELDS = ("data", "fields")  # these hold the text, in Label Studio and in Argilla
RESPONSES_FIELD = "responses"  # flattening puts the labels here, apart from the task's own fields
_PRODIGY_ANSWERS = {"accept", "reject", "ignore"}


def is_one_value(file: InputFile, says_lines: bool) -> bool:
    """Return whether a file is one document. `says_lines` decides for one object on one line."""
    has_line_ended = False
    is_empty = True
    for number, block in enumerate(file.text_blocks(sampling=True)):
        if number == 0 and re.match(r"\s*(\[|\{\s*[\r\n]|\{[^\r\n]*[\[{,]\s*[\r\n])", block):
            return True
        if re.search(r"\S" if has_line_ended else r"\}\s*[\r\n]\s*\S", block):
            return False
        has_line_ended = has_line_ended or "\n" in block.lstrip(" ")[-2:]
        is_empty = is_empty and not block.strip()
    return not (file.is_pipe or is_empty or says_lines)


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
    """Yield the records of one document, numbered by their place and not by line."""
    is_array = next(file.text_blocks()).lstrip().startswith("[")
    items = _unpaged(_array_items(file.text_blocks())) if is_array else _object_items(file)
    number = 1
    try:
        for value, text in items:
            if len(text) > MAX_LINE:
                raise ValueError(_TOO_LONG)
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
                raise ValueError(_TOO_LONG) from None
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


def _unpaged(items: Iterator[tuple[Any, str]]) -> Iterator[tuple[Any, str]]:
    """Yield an array's items or, if they are only pages around some records, theirs."""
    first_items = []
    for item in itertools.islice(items, _SAMPLED_PAGES):
        first_items.append(item)
        if _is_record(item[0]):
            break
    paths = []
    if first_items and not _is_record(first_items[-1][0]):
        tables = _tables(first_items[0][0], path=".")
        paths = [path for path, rows in tables if _has_texts(path, rows, records_only=True)]
    for item in itertools.chain(first_items, items):
        if len(paths) == 1:
            yield from _with_text(dict(_tables(item[0], path=".")).get(paths[0], [item[0]]))
        else:
            yield item


def _is_record(value: Any) -> bool:
    """Return whether an array's item has a text or a label of its own, which a page has not."""
    if not isinstance(value, dict):
        return True
    has_familiar_key = not column_keys(value).isdisjoint([*TEXT_NAMES, *LABEL_NAMES])
    return has_familiar_key or any(map(_is_phrase, value.values()))


def _with_text(rows: list[Any]) -> Iterator[tuple[Any, str]]:
    """Pair each row with its JSON, in whose escapes `_to_record` finds lone surrogates."""
    return (({} if row is None else row, json.dumps(row)) for row in rows)


def _object_items(file: InputFile) -> Iterator[tuple[Any, str]]:
    """Yield the rows of the one table in an object, each with its text, or else that object."""
    document = json.loads(file.text(MAX_JSON_FRAME))
    tables = dict(_tables(document, path=""))
    filled = {path: rows for path, rows in tables.items() if rows}
    if len(filled) > 1:
        raise KimCNNError(
            f"JSON must hold one list of records or texts; {file} has {list(filled)!r:.200}. Save "
            "the one that you mean by itself, or put [ and ] around an object that is one record."
        )
    if not filled and isinstance(document, dict):
        for name in _LIST_NAMES:
            match document.get(name):
                case [list(), list(), *_]:
                    raise KimCNNError(
                        f"JSON's rows must be objects or texts; {file} has lists in {name!r}. "
                        "Save them as CSV."
                    )
    yield from _with_text(next(iter((filled or tables).values()), [document]))


def _tables(value: Any, path: str) -> Iterator[tuple[str, list[Any]]]:
    """Yield the path and the rows of each list of records or texts, and of each set of columns."""
    match value:
        case list() if set(map(type, value)) - {type(None)} in ({dict}, {str}, set()):
            yield path, value
        case {"schema": {"fields": _}, "data": list(rows)}:  # pandas' orient="table"
            yield path, rows
        case {"columns": list(names), "data": list(lists)} if _are_rows(lists, len(names)):
            names = distinct_names(list(map(str, names)))  # orient="split"
            rows = [dict(zip(names, cells, strict=True)) for cells in lists]
            index = value.get("index")
            yield path, _with_index(index if isinstance(index, list) else range(len(rows)), rows)
        case dict() if not path and (frame := _rows_of_frame(value)) is not None:
            yield path, frame
        case dict() if not (nesting_tool(value) or _is_phrase(value.get("text"))):
            # Beside a text of its own, such as a "body", an object's lists may only describe it.
            own = column_keys(key for key, inner in value.items() if isinstance(inner, str))
            for table in _inner_tables(value, path):
                if own.isdisjoint(TEXT_NAMES) or _has_texts(*table):
                    yield table


def _inner_tables(value: JsonObject, path: str) -> Iterator[tuple[str, list[Any]]]:
    columns = {key: inner for key, inner in value.items() if isinstance(inner, list)}
    cells = list(itertools.zip_longest(*columns.values()))
    have_records = any(isinstance(cell, dict) for row in cells[:1] for cell in row)
    has_own_text = any(isinstance(value.get(name), str) for name in TEXT_NAMES)
    are_columns = len(columns) > 1 and _are_rows(columns.values(), len(cells)) and not have_records
    if are_columns and (not has_own_text or column_keys(columns).intersection(TEXT_NAMES)):
        yield path or ".", [dict(zip(columns, row, strict=True)) for row in cells]
        return
    for key, inner in value.items():
        yield from _tables(inner, f"{path}.{key}")


def _has_texts(path: str, rows: list[Any], records_only: bool = False) -> bool:
    """Return whether a list seems to hold texts, by its name, its fields' names or its values."""
    name = column_key(path.rpartition(".")[2])
    if name in LABEL_NAMES:
        return False
    if name in _LIST_NAMES and rows and not records_only:
        return True
    records = [row for row in rows[:SAMPLE_ROWS] if isinstance(row, dict)]
    if records or records_only:
        names = column_keys(key for record in records for key in record)
        values = (each for record in records for each in record.values())
        return not names.isdisjoint(TEXT_NAMES) or any(map(_is_phrase, values))
    return name.removesuffix("s") in TEXT_NAMES or any(map(_is_phrase, rows))


def _is_phrase(value: object) -> bool:
    return isinstance(value, str) and (" " in value or not value.isascii())


def _are_rows(lists: Iterable[Any], width: int) -> bool:
    return all(isinstance(cells, list) and len(cells) == width for cells in lists)


def _rows_of_frame(frame: JsonObject) -> list[JsonObject] | None:
    """Return the rows of pandas' orient="columns" or "index", or None for any other object."""
    if not (frame and all(isinstance(inner, dict) for inner in frame.values())):
        return None
    inner_keys = list(dict.fromkeys(key for inner in frame.values() for key in inner))
    if inner_keys and not "".join(inner_keys).isdecimal():
        are_plain = [
            not isinstance(v, list | dict) for each in frame.values() for v in each.values()
        ]
        is_even = len(are_plain) == len(frame) * len(inner_keys)
        is_frame = is_even and (any(are_plain) if len(frame) > 1 else all(are_plain))
        has_inner_names = bool(column_keys(inner_keys) & FAMILIAR_NAMES)
        if "".join(frame).isdecimal() or (is_frame and has_inner_names and len(frame) > 1):
            return _with_index(frame, list(frame.values()))
        if has_inner_names or not is_frame:  # such as {"data": {"text": "..."}}
            return None
    rows = [{name: column.get(key) for name, column in frame.items()} for key in inner_keys]
    return _with_index(inner_keys, rows)


def _with_index(index: Iterable[Any], rows: list[JsonObject]) -> list[JsonObject]:
    """Return the rows with a data frame's index as their first field, unless it just counts."""
    keys = list(index)
    if not rows or list(map(str, keys)) == list(map(str, range(len(rows)))):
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
        f"{place}: JSON must hold a list of objects or texts, or one whole object on each line "
        f"({getattr(error, 'msg', error)}). pandas writes that with orient='records'."
    )


def _flatten_label_studio(task: JsonObject) -> Iterator[JsonObject]:
    """Yield a record for each annotation of a task, or one without labels if it has none."""
    for annotation in task["annotations"] or [{"result": []}]:
        responses = {}
        for result in annotation["result"]:
            value = result.get("value", {})
            taxonomy_paths = ["/".join(path) for path in value.get("taxonomy", ())]
            labels = value.get("choices") or value.get("rating") or taxonomy_paths
            if labels:
                responses[result["from_name"]] = {"choices": labels}
        reviews = annotation.get("reviews") or [{}]
        is_rejected = reviews[-1].get("accepted") is False
        is_rejected |= annotation.get("last_action") == "rejected"
        yield {
            **task["data"],
            "annotator": str(annotation.get("completed_by")),
            "was_cancelled": bool(annotation.get("was_cancelled")) or is_rejected,
            RESPONSES_FIELD: responses,
        }


def _flatten_argilla(record: JsonObject) -> Iterator[JsonObject]:
    """Yield a record for each user who responded, or one without labels if none did."""
    responses_by_user: dict[str, JsonObject] = defaultdict(dict)
    for question, responses in record["responses"].items():
        for response in responses or ():
            if response.get("status") not in ("discarded", "draft"):
                responses_by_user[response["user_id"]][question] = {"choices": response["value"]}
    for user, responses in (responses_by_user or {"": {}}).items():
        yield {
            **record["fields"],
            "annotator": user,
            "was_cancelled": record.get("status") == "discarded",
            RESPONSES_FIELD: responses,
        }


def nesting_tool(record: JsonObject) -> str | None:
    """Return the tool that wrote a record, if it has a task with its annotations inside."""
    match record:
        case {"data": dict(), "annotations": _}:
            return "Label Studio"
        case {"fields": dict(), "responses": _}:
            return "Argilla"
    return None


def flatten(records: Iterable[Row], tool: str, source: str) -> Iterator[Row]:
    """Yield a record for each annotation in the export of a `nesting_tool`."""
    annotations_of = _flatten_argilla if tool == "Argilla" else _flatten_label_studio
    for number, record, size in records:
        try:
            yield from ((number, annotation, size) for annotation in annotations_of(record))
        except (LookupError, TypeError, AttributeError) as error:
            raise KimCNNError(
                f"{source}, record {number}, is damaged ({error!r}). "
                "Remove it, or export the file again."
            ) from None


def is_response(column: Column) -> bool:
    """Return whether a column of a flattened export holds the annotators' labels."""
    return column.name.partition(".")[0] == RESPONSES_FIELD


def identify_tool(layout: Layout, cells: Mapping[Column, list[str]]) -> Layout:
    """Return the layout with the tool that has these columns, and the columns that it fixes."""
    columns = {column_key(column.name): column for column in cells}
    is_json = layout.format in JSON_FORMATS
    # A column called "answer" that holds other words just answers a question.
    answers = [cell.lower() for cell in cells[columns["answer"]]] if "answer" in columns else []
    is_prodigy = sum(answer in _PRODIGY_ANSWERS for answer in answers) > len(answers) / 2
    studio_signs = {"lead time", "was cancelled", "id" if is_json else "annotation id"}
    has_cats = is_json and "cats" in columns and not layout.is_flattened

    label_column = columns["cats"] if has_cats else None
    if is_prodigy and not layout.is_flattened:
        tool = "Prodigy"
        label_column = columns.get("accept", label_column)
    elif "annotator" in columns and studio_signs & columns.keys():
        tool = layout.tool or "Label Studio"
    elif has_cats or {"label", "comments", "id"} <= columns.keys():
        tool = "spaCy" if has_cats else "doccano"
    else:
        return layout
    layout = replace(layout, tool=tool, label_columns=[label_column] if label_column else [])
    if tool in ("spaCy", "doccano"):  # their exports have no votes
        return layout
    return replace(
        layout,
        status_column=columns.get("answer" if tool == "Prodigy" else "was cancelled"),
        annotator_column=next(filter(None, map(columns.get, _ANNOTATOR_COLUMNS)), None),
    )


class Vote(NamedTuple):
    """One annotator's label for one text."""

    line: int
    text: str
    label: Cell
    annotator: str
    accepts: bool  # False if the annotator said that the label does not apply


def resolve_votes(
    votes: Iterable[Vote], one_label_per_row: bool, notes: Notes
) -> Iterator[tuple[int, str, Cell]]:
    """Yield the line, the text and the winning label of each text. A tie leaves the text out.

    If `one_label_per_row`, each vote is for or against one label, and several labels may win.
    Otherwise each vote is a whole set of labels, and the commonest set wins.
    """
    votes_by_text: dict[str, list[Vote]] = defaultdict(list)
    for vote in votes:
        votes_by_text[vote.text].append(vote)

    for text, text_votes in votes_by_text.items():
        accepted = [vote for vote in text_votes if vote.accepts]
        accepted_labels = {vote.label for vote in accepted}
        is_disputed = any(not vote.accepts and vote.label in accepted_labels for vote in text_votes)
        is_split = one_label_per_row and len(accepted_labels) > 1
        # One annotator's duplicates stay as they are.
        if not (is_disputed or is_split or len({vote.annotator for vote in accepted}) > 1):
            yield from ((vote.line, text, vote.label) for vote in accepted)
            continue
        line = text_votes[0].line
        labels = _accepted_labels(text_votes) if one_label_per_row else _commonest_labels(accepted)
        if labels is None:
            notes.add("texts left out, as no label has a majority", line)
        else:
            notes.add("texts labelled several times, given the majority's label", line)
            yield line, text, labels[0] if len(labels) == 1 else labels


def _accepted_labels(votes: list[Vote]) -> tuple[str, ...] | None:
    """Return the labels that were accepted more often than rejected, or None if none was."""
    accepted = Counter(vote.label for vote in votes if vote.accepts)
    rejected = Counter(vote.label for vote in votes if not vote.accepts)
    return tuple(sorted(map(str, accepted - rejected))) or None


def _commonest_labels(votes: list[Vote]) -> tuple[str, ...] | None:
    """Return the set of labels with the most votes, or None on a tie."""
    label_sets = [(vote.label,) if isinstance(vote.label, str) else vote.label for vote in votes]
    (winner, count), *others = Counter(tuple(sorted(each)) for each in label_sets).most_common(2)
    return None if others and others[0][1] == count else winner
