"""Read the small files that are about classes: the list of --classes, and --map-labels."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from kimcnn_tf.config import MAX_CLASSES
from kimcnn_tf.data.classes import ClassNames, LabelMap
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import to_cell
from kimcnn_tf.files.delimited import split_anywhere
from kimcnn_tf.files.label_cells import check_class_name
from kimcnn_tf.files.layout import LABEL_NAMES, FileOptions, column_key, column_keys
from kimcnn_tf.files.opening import InputFile
from kimcnn_tf.files.sniffer import raw_rows, sniff
from kimcnn_tf.progress import logger

log = logger(__name__)

NAME_HEADERS = (*LABEL_NAMES, "classes", "intents", "name", "class name")  # the first one wins
DESCRIPTION_HEADER = "description"
# Alone on the first line, these are a header. A class may well be called "sentiment" or "target".
_LONE_HEADER = (
    r"((class|label|category|intent|topic|queue) )?names?"
    r"|labels?|class(es)?|categor(y|ies)|intents?|topics?|tags?|queues?|.*:"
)
_COMMENT = r"#+(\s|$)|//|```|[-=]{3,}$"  # or a code fence or a rule, from a chat or a wiki
_BULLET = r"([-*+•–]|\d+[.)])\s+"
_MAX_ROWS = 2 * MAX_CLASSES  # leaves room for a header and for empty rows


def read_class_names(path: Path, encoding: str) -> ClassNames:
    """Return the classes that a file lists."""
    rows = _read_cells(path, encoding)
    if any(map(_is_header, rows)):
        pairs = _described_names(_below_header(rows, _is_header, path), path)
    else:
        pairs = [(name, "") for name in _names_alone(rows, path)]
    for name, _ in pairs:
        check_class_name(name, str(path))
    class_names = ClassNames.collect(pairs)
    num_described = sum(map(bool, class_names.descriptions.values()))
    log.info(f"{path}: {len(pairs):,} classes, {num_described:,} of them with a description")
    return class_names


def read_label_map(path: Path, encoding: str) -> LabelMap:
    """Return the map in a table with the columns `old` and `new`."""
    rows = _read_cells(path, encoding, known_names=["old", "new"])
    if not any(map(_is_map_header, rows)):
        raise KimCNNError(
            f"{path} must be a table with the columns old and new; got {rows[:1]!r:.80}. Add that "
            "header, and save it with a suffix such as .csv."
        )
    entries = []
    for cells in _below_header(rows, _is_map_header, path):
        # A row that merely ends early must not retire its class.
        if not cells.get("old") or "new" not in cells:
            raise KimCNNError(
                f"Each row of {path} needs an old label, and a cell for the new one; got "
                f"{cells!r:.80}. To retire a class, leave that cell empty."
            )
        entries.append((cells["old"], cells["new"] or None))
    return LabelMap.of(entries)


def _read_cells(path: Path, encoding: str, known_names: Sequence[str] = ()) -> list[list[str]]:
    """Return the rows that are not empty. The names of a format's own fields are the first."""
    file = InputFile(path, encoding)
    file.store()
    # A header makes a file a table, whatever its suffix.
    lines = file.first_text().splitlines()
    has_header = any(_is_header(split_anywhere(line)) for line in lines if '":' not in line)
    file_format = "csv" if has_header else None
    options = FileOptions(header=False, format=file_format, usual_text_columns=known_names)
    layout = sniff(file, options, labelled=False).layout
    rows = [row for _, row, _ in itertools.islice(raw_rows(file, layout), _MAX_ROWS + 1)]
    if len(rows) > _MAX_ROWS:
        raise KimCNNError(
            f"The limit is {MAX_CLASSES:,} classes; {path} has over {_MAX_ROWS:,} rows. "
            "Pass the list of classes to --classes, and the texts to --unlabelled."
        )
    names = list(layout.names)
    if layout.format == "json" and len(rows) == 1 and _maps_names_to_descriptions(rows[0]):
        names = ["label", DESCRIPTION_HEADER]
        rows = list(rows[0].items())
    rows = [list(map(row.get, names)) if isinstance(row, dict) else row for row in rows]
    if any(names) and names != ["text"]:
        rows.insert(0, names)
    cells = [[str(to_cell(value)).replace("\xa0", " ").strip() for value in row] for row in rows]
    return [row for row in cells if any(row)]


def _maps_names_to_descriptions(record: dict[str, object]) -> bool:
    are_strings = all(isinstance(value, str | None) for value in record.values())
    return are_strings and column_keys(record).isdisjoint([DESCRIPTION_HEADER, "old", "text"])


def _is_header(row: list[str]) -> bool:
    keys = column_keys(row)
    return DESCRIPTION_HEADER in keys and not keys.isdisjoint(NAME_HEADERS)


def _is_map_header(row: list[str]) -> bool:
    return {"old", "new"} <= column_keys(row)


def _below_header(
    rows: list[list[str]], is_header: Callable[[list[str]], bool], path: Path
) -> Iterator[dict[str, str]]:
    """Yield each row's cells by `column_key`, without titles, comments and repeated headers."""
    header, *body = itertools.dropwhile(lambda row: not is_header(row), rows)
    for row in body:
        if any(row[len(header) :]):
            raise KimCNNError(
                f"The rows of {path} must have {len(header)} cells, as its header has; got "
                f"{row!r:.80}. Put double quotes around a cell that holds the delimiter."
            )
        is_comment = re.match(_COMMENT, row[0]) and not any(row[1:])
        if not (is_comment or is_header(row)):
            yield dict(zip(map(column_key, header), row, strict=False))


def _names_alone(rows: list[list[str]], path: Path) -> list[str]:
    """Return each row's only cell, without comments, a header or bullets."""
    names = []
    for row in rows:
        cells = [cell for cell in row if cell]
        if re.match(_COMMENT, cells[0]):
            continue
        if len(cells) > 1 or "\t" in cells[0]:
            raise KimCNNError(
                f"{path} must have one name on each line, or be a table with the columns label "
                f"and description; got {row!r:.80}. Add that header."
            )
        names.append(cells[0])
    if names and column_key(names[0]) == DESCRIPTION_HEADER:
        raise KimCNNError(f"{path} has descriptions, but no names. Add a column called label.")
    if names and re.fullmatch(_LONE_HEADER, column_key(names[0])):
        log.warning(
            f"{path}: {names.pop(0)!r} is read as a header. If it is a class, move it down."
        )
    for mark in (_BULLET, "#"):
        marked = [name for name in names if re.match(mark, name)]
        if 0 < len(marked) < len(names):
            plain = next(name for name in names if name not in marked)
            raise KimCNNError(
                f"{path} has lines such as {marked[0]!r:.60} and {plain!r:.60}, so one may be a "
                "heading or a comment. List only the classes, or use a table with the columns "
                "label and description."
            )
    return [re.sub(f"^{_BULLET}", "", name) for name in names]


def _described_names(rows: Iterable[dict[str, str]], path: Path) -> list[tuple[str, str]]:
    """Return the name and the description in each row of a table."""
    pairs = []
    for cells in rows:
        name = next((cells[key] for key in NAME_HEADERS if key in cells), "")
        if not name:
            raise KimCNNError(f"Every row of {path} needs a label; got {cells!r:.80}. Add one.")
        pairs.append((name, cells.get(DESCRIPTION_HEADER, "")))
    return pairs
