"""The rows that every format is read into, and their spelling as CSV and as JSON Lines.

All that the package prints or writes in those formats passes through here. It takes a batch of
rows as columns of strings, which Python or Arrow has spelled. Arrow's own writer is not used,
because the light install lacks it.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Cell = str | tuple[str, ...]  # a text or a label; a tuple where the format itself has lists
JsonObject = dict[str, Any]
# A line number, the values as the format types them, and their size in characters. It is a plain
# tuple because a named one would add a second to every million rows.
Row = tuple[int, Any, int]

SAMPLE_ROWS = 1000  # a layout is decided from this many
BATCH_BYTES = 2**22  # bytes or characters. It bounds the memory, and is a fair Parquet row group.
MAX_BATCH_ROWS = 2**16
NESTED = "{...}"  # stands for a value that is neither a text nor a label; compare with `is`
_WRAPPER_KEYS = ("choices", "labels", "value", "label", "name", "text")  # as in {"choices": ["a"]}
_YES = ("1", "true", "t", "yes", "y", "x")
_NO = ("0", "false", "f", "no", "n", "")

_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode

# A spreadsheet runs a cell that starts like this, unless it is just a signed number. Apostrophes
# before it match too, so that a text's own apostrophe is never mistaken for the guard.
_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
# A spreadsheet that splits at ";" does not see our quotes, so a cell starts for it at these too.
_INNER_FORMULA = re.compile(r"""([;\r\n])(?=['" \t]*[-=+@])""")
_INNER_GUARD = re.compile(r"""([;\r\n])'(?=['" \t]*[-=+@])""")
_SIGNED_NUMBER = re.compile(r"[+-][0-9.,]+([eE][+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')

Cells = Sequence[str | None]  # one column of a batch


@dataclass(frozen=True)
class Spelled:
    """A value of Parquet as Arrow writes it. Python has no type for some, such as nanoseconds."""

    text: str
    json: str


def to_cell(value: object) -> Cell:
    """Return a text or a label as a person would have typed it.

    A list becomes a tuple of strings, and a value with a deeper structure becomes `NESTED`.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return _dict_to_cell(value)
    if isinstance(value, list | tuple):
        items = [to_cell(item) for item in value if item is not None]
        if all(isinstance(item, str) and item is not NESTED for item in items):
            return tuple(map(str, items))
        return NESTED
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return to_text(value)


def _dict_to_cell(value: JsonObject) -> Cell:
    """Return the labels in an object such as {"a": 1, "b": 0} or {"choices": ["a"]}."""
    if not value:
        return ""
    if is_indicator_dict(value):
        return tuple(str(name) for name, applies in value.items() if applies)
    if "start" in value:  # it labels a span inside the text, not the text
        return NESTED
    return next((to_cell(value[key]) for key in _WRAPPER_KEYS if key in value), NESTED)


def is_indicator_dict(value: JsonObject) -> bool:
    """Return whether an object maps the name of each class to 0 or 1."""
    if "id" in value or not value.keys().isdisjoint(_WRAPPER_KEYS):
        return False
    return all(indicator in (0, 1, None) for indicator in value.values())


def parse_indicator(cell: str) -> bool | None:
    """Return whether a cell in a class's own column says yes, or None if it is not yes or no."""
    word = cell.strip().lower().removesuffix(".0")
    if word in _YES + _NO:
        return word in _YES
    return None


def to_text(value: object) -> str:
    """Return a value as a cell of CSV: empty for None or NaN, and JSON for a list or an object."""
    if isinstance(value, str):
        return value
    if isinstance(value, Spelled):
        return value.text
    if value is None or value != value:
        return ""
    if isinstance(value, list | dict | bool):
        return to_json(value)
    return str(value)


def to_json(value: object) -> str:
    """Return a value as JSON. A NaN or an infinity, which JSON lacks, becomes null."""
    if isinstance(value, Spelled):
        return value.json
    try:
        return _encode_json(value)
    except ValueError:
        lenient = json.dumps(value, default=str)
        return _encode_json(json.loads(lenient, parse_constant=lambda _: None))


def _guard_start(text: str) -> str:
    """Return the text, after an apostrophe if a spreadsheet would run it as a formula."""
    if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def _guard_inside(text: str) -> str:
    may_start_cell = ";" in text or "\n" in text or "\r" in text  # far quicker than the pattern
    return _INNER_FORMULA.sub(r"\1'", text) if may_start_cell else text


def remove_guard(cell: Any) -> Any:
    """Return a cell without the apostrophes that `csv_texts` added."""
    if not (isinstance(cell, str) and "'" in cell):
        return cell
    cell = _INNER_GUARD.sub(r"\1", cell)
    return cell[1:] if _guard_start(cell[1:]) == cell else cell


def csv_texts(cells: Cells, guard: bool = True, quote_all: bool = False) -> list[str]:
    """Return a column of texts as CSV spells them. Unless `quote_all`, only some need quotes."""
    # A search of the whole column spares most columns a pass over their cells.
    joined = "".join(filter(None, cells))
    if guard:
        cells = [_guard_start(cell) if cell and not cell[0].isalnum() else cell for cell in cells]
    if guard and any(mark in joined for mark in ";\r\n") and any(sign in joined for sign in "-=+@"):
        cells = [cell and _guard_inside(cell) for cell in cells]
    if '"' in joined:
        cells = [cell and cell.replace('"', '""') for cell in cells]
    if quote_all:
        return ["" if cell is None else f'"{cell}"' for cell in cells]
    return [f'"{cell}"' if cell and _NEEDS_QUOTES.search(cell) else cell or "" for cell in cells]


def csv_lines(columns: Sequence[Sequence[str]]) -> str:
    """Return a line for each row, given columns of numbers or from `csv_texts`."""
    return "\n".join([*map(",".join, zip(*columns, strict=True)), ""])


def json_lines(names: Sequence[str], columns: Sequence[Sequence[str]]) -> str:
    """Return an object on a line for each row, given each column's values as JSON."""
    members = (f"{to_json(name).replace('%', '%%')}: %s" for name in names)
    line = f"{{{', '.join(members)}}}\n"
    return "".join([line % values for values in zip(*columns, strict=True)])


def rows_as_csv(
    rows: Sequence[Mapping[str, Any]],
    names: Sequence[str],
    header: bool = True,
    clean: Callable[[str], str] = str,
) -> str:
    """Return these columns of some rows as CSV, with `clean` applied to the text of each cell."""
    columns = [[name] * header + [to_text(row.get(name)) for row in rows] for name in names]
    return csv_lines([csv_texts(list(map(clean, column))) for column in columns])


def row_as_json(row: Mapping[str, Any]) -> str:
    """Return one row as a line of JSON."""
    return json_lines(list(row), [[to_json(value)] for value in row.values()])
