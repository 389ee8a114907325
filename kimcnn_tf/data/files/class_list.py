"""Read the small files that are about classes: the list of --classes, and --map-labels."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from kimcnn_tf.config import MAX_CLASSES
from kimcnn_tf.data.class_names import ClassNames
from kimcnn_tf.data.files.cells import to_cell
from kimcnn_tf.data.files.columns import LABEL_NAMES, column_key
from kimcnn_tf.data.files.dialect import DELIMITERS
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.layout import FileOptions
from kimcnn_tf.data.files.lines import open_bytes
from kimcnn_tf.data.files.sniffer import LayoutSniffer
from kimcnn_tf.data.label_map import LabelMap
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger

log = logger(__name__)

NAME_HEADERS = (*LABEL_NAMES, "classes", "intents", "name", "class name")  # the first one wins
DESCRIPTION_HEADER = "description"
# Alone on the first line, only these are a header. A class may well be called "sentiment".
LONE_HEADERS = ("label", "labels", "class", "classes", "class name")
CODE_FENCE = "```"  # comes along when a list is pasted from a chat or a wiki
MAX_ROWS = 2 * MAX_CLASSES  # leaves room for a header and for empty rows


def read_class_names(path: Path, encoding: str) -> ClassNames:
    """Return the classes that a file lists."""
    irregularities = Irregularities()
    rows = _read_cells(path, FileOptions(encoding=encoding, header=False), irregularities)
    if all(len(row) == 1 for row in rows) and any(_is_header_line(row[0]) for row in rows):
        # A table that was not recognised as one, since its suffix is .txt or the like.
        as_table = FileOptions(encoding=encoding, header=False, format="csv")
        rows = _read_cells(path, as_table, irregularities)

    header_index = next((index for index, row in enumerate(rows) if _is_header(row)), None)
    if header_index is None:
        pairs = _names_alone(rows, path)
    else:
        pairs = _described_names(rows[header_index], rows[header_index + 1 :], path)
    class_names = ClassNames.collect(pairs)
    num_described = sum(map(bool, class_names.descriptions.values()))
    log.info(f"{path}: {len(pairs):,} classes, {num_described:,} of them with a description")
    return class_names


def read_label_map(path: Path, encoding: str) -> LabelMap:
    """Return the map in a table with the columns `old` and `new`."""
    rows = _read_cells(path, FileOptions(encoding=encoding, header=False), Irregularities())
    keys = [[column_key(cell) for cell in row] for row in rows]
    header = next((row for row in keys if "old" in row and "new" in row), None)
    if header is None:
        raise KimCNNError(
            f"{path} must be a table with the columns old and new; got {rows[:1]!r:.80}. Add that "
            "header, and save it with a suffix such as .csv."
        )
    entries = []
    for row, row_keys in list(zip(rows, keys, strict=True))[keys.index(header) :]:
        cells = dict(zip(header, row, strict=False))
        if row_keys == header:
            continue
        # A row that merely ends early must not retire its class.
        if not cells.get("old") or "new" not in cells or any(row[len(header) :]):
            raise KimCNNError(
                f"Each row of {path} needs an old label, and a cell for the new one; got "
                f"{row!r:.80}. To retire a class, leave that cell empty."
            )
        entries.append((cells["old"], cells["new"] or None))
    return LabelMap.of(entries)


def _read_cells(
    path: Path, options: FileOptions, irregularities: Irregularities
) -> list[list[str]]:
    """Return the rows that are not empty. The names of a format's own fields are the first."""
    sniffer = LayoutSniffer(
        path=path, options=options, labelled=False, irregularities=irregularities
    )
    with open_bytes(path) as file:
        layout, numbered = sniffer.sniff_table(file)
        rows = [values for _, values in itertools.islice(numbered, MAX_ROWS + 1)]
    if len(rows) > MAX_ROWS:
        raise KimCNNError(
            f"The limit is {MAX_CLASSES:,} classes; {path} has over {MAX_ROWS:,} rows. "
            "Pass the list of classes to --classes, and the texts to --unlabelled."
        )
    is_list_of_strings = list(layout.column_names) == ["text"]
    if not is_list_of_strings:
        rows.insert(0, layout.column_names)
    cells = [[_to_text(value) for value in row] for row in rows]
    return [row for row in cells if any(row) and not row[0].startswith(CODE_FENCE)]


def _to_text(value: object) -> str:
    return str(to_cell(value)).replace("\N{NO-BREAK SPACE}", " ").strip()


def _is_header(row: list[str]) -> bool:
    keys = {column_key(cell) for cell in row if cell}
    return len(keys) > 1 and not keys.isdisjoint(NAME_HEADERS) and DESCRIPTION_HEADER in keys


def _is_header_line(line: str) -> bool:
    return _is_header(re.split(f"[{DELIMITERS}]", line))


def _names_alone(rows: list[list[str]], path: Path) -> list[tuple[str, str]]:
    """Return each row's only cell as a name without a description."""
    names = []
    for row in rows:
        cells = [part for cell in row for part in cell.split("\t") if part]
        if len(cells) > 1:
            raise KimCNNError(
                f"{path} must have one name on each line, or a header with the columns label and "
                f"description; got the row {cells!r:.80}. Add that header or, if this is one "
                "name, save the list as a .txt file."
            )
        names.append(cells[0])
    if names and column_key(names[0]) == DESCRIPTION_HEADER:
        raise KimCNNError(f"{path} has descriptions, but no names. Add a column called label.")
    if names and column_key(names[0]) in LONE_HEADERS:
        del names[0]
    return [(name, "") for name in names]


def _described_names(header: list[str], rows: list[list[str]], path: Path) -> list[tuple[str, str]]:
    """Return the name and the description in each row of a table."""
    keys = [column_key(cell) for cell in header]
    name_header = next(name for name in NAME_HEADERS if name in keys)
    pairs = []
    for row in rows:
        if row == header:  # as where two files were joined
            continue
        cells = dict(zip(keys, row, strict=False))
        if not cells.get(name_header):
            raise KimCNNError(
                f"Every row of {path} needs a {name_header}; got {row!r:.80}. Name the class."
            )
        if any(row[len(header) :]):
            raise KimCNNError(
                f"The rows of {path} must have {len(header)} cells, as its header has; got "
                f"{row!r:.80}. Put double quotes around a cell that holds the delimiter."
            )
        pairs.append((cells[name_header], cells.get(DESCRIPTION_HEADER, "")))
    return pairs
