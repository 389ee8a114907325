"""Write tables as CSV and JSON Lines, so that no cell acts as a formula in a spreadsheet.

All that the package prints or writes in those formats passes through here. It takes a batch of
rows as columns of strings, which Python or Arrow has spelled. Arrow's own writer is not used,
because the light install lacks it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kimcnn_tf.files.cells import to_json, to_text

# A spreadsheet runs a cell that starts like this, unless it is just a signed number. Apostrophes
# before it match too, so that a text's own apostrophe is never mistaken for the guard.
_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
_SIGNED_NUMBER = re.compile(r"[+-][0-9.,]+([eE][+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')

Cells = Sequence[str | None]  # one column of a batch


def guard_formula(text: str) -> str:
    """Return the text, after an apostrophe if a spreadsheet would run it as a formula."""
    if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def remove_guard(cell: Any) -> Any:
    """Return a cell without the apostrophe that `guard_formula` added."""
    if isinstance(cell, str) and cell.startswith("'") and guard_formula(cell[1:]) == cell:
        return cell[1:]
    return cell


def csv_texts(cells: Cells, guard: bool = True, quote_all: bool = False) -> list[str]:
    """Return a column of texts as CSV spells them. Unless `quote_all`, only some need quotes."""
    if guard:  # the first test spares nearly every cell the others
        cells = [guard_formula(cell) if cell and not cell[0].isalnum() else cell for cell in cells]
    spelled = []
    for cell in cells:
        if cell is not None and (quote_all or _NEEDS_QUOTES.search(cell)):
            cell = '"' + cell.replace('"', '""') + '"'
        spelled.append(cell or "")
    return spelled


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
