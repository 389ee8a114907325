"""Describe how a file is laid out: what the user said, what was decided, and the known names."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kimcnn_tf.config import DEFAULT_ENCODING
from kimcnn_tf.progress import logger

log = logger(__name__)

# A column called "text" or "label" settles the choice. The other names count only without a rival.
TEXT_NAMES = (
    "text texts sentence review message content body comment tweet utterance question document "
    "description phrase query title headline"
).split()
LABEL_NAMES = (
    "label labels class category target sentiment intent topic tag tags categories polarity "
    "emotion y"
).split()
FAMILIAR_NAMES = frozenset([*TEXT_NAMES, *LABEL_NAMES, "id"])
# The columns in which kimcnn writes a model's guesses. They are never taken for labels unasked.
PREDICTED_LABEL = "predicted_label"
PREDICTED_SCORE = "predicted_score"
PREDICTED_LABELS = "predicted_labels"
SUGGESTED_LABEL = "suggested_label"
DOUBT = "doubt"
CLASS_SCORE = "score_{}"  # the probability of one class
TEXT_COLUMNS = "text_columns"  # in a labelling sheet with several text columns, lists their names
PATH_COLUMN = "path"  # names the file of each text from a folder of documents
FILE_COLUMN = "file"  # as the label column of several tables, gives each its own name as its class
_MAX_KEY_LENGTH = 1000  # a cell that is compared with names may be a very long text

NO_DELIMITER = "\udfff"  # decoded text never holds a surrogate, so each row is one cell
GRID_FORMATS = ("csv", "xlsx")  # these have rows of cells, and may have a header
JSON_FORMATS = ("json", "jsonl")
MAX_TITLE_ROWS = 20  # a table must start within this many rows


def column_key(name: str) -> str:
    """Return a column's name without letter case, quotes, underscores or a byte-order mark."""
    words = name[:_MAX_KEY_LENGTH].strip('\ufeff" ').replace("_", " ").split()
    return " ".join(words).casefold()


def column_keys(names: Iterable[str]) -> set[str]:
    """Return the `column_key` of each name that has one."""
    return set(map(column_key, names)) - {""}


def has_predictions(names: Iterable[str]) -> bool:
    """Return whether a table has the column in which kimcnn writes a model's guess."""
    return column_key(PREDICTED_LABEL) in column_keys(names)


def is_guarded(names: Iterable[str]) -> bool:
    """Return whether kimcnn wrote a table, and so put an apostrophe before any formula."""
    return not column_keys([PREDICTED_LABEL, PREDICTED_LABELS, SUGGESTED_LABEL]).isdisjoint(
        column_keys(names)
    )


def is_labelling_sheet(names: Sequence[str]) -> bool:
    """Return whether a table has the columns that `suggest --out` writes."""
    keys = column_keys(names)
    has_texts = "text" in keys or column_key(TEXT_COLUMNS) in keys
    return has_predictions(names) and "label" in keys and has_texts


def distinct_names(names: Sequence[str]) -> list[str]:
    """Return the names, with "column_N" for each that is empty or repeats an earlier one."""
    taken = set(names)
    distinct: dict[str, None] = {}
    for number, name in enumerate(names, start=1):
        if not name or name in distinct:
            name = f"column_{number}"
            while name in taken:
                name += "_"
        distinct[name] = None
    return list(distinct)


def names_beside(
    names: Sequence[str], added: Iterable[str], key: Callable[[str], str] = column_key
) -> list[str]:
    """Return the input's names, with the prefix `input_` on each that an added column has.

    Two names count as the same if `key` gives the same for both.
    """
    added_keys = set(map(key, added))
    taken_keys = added_keys | set(map(key, names))
    renamed = []
    for name in names:
        if key(name) in added_keys:
            while key(name) in taken_keys:
                name = f"input_{name}"
            taken_keys.add(key(name))
        renamed.append(name)
    return renamed


@dataclass(frozen=True)
class FileOptions:
    """What the user said about a file, with a field for each flag. The rest is detected.

    Attributes:
        format: The file's format, such as "csv", "jsonl" or "lines".
        delimiter: One character, "tab" or "none".
        quoting: "double", "single", "backslash" or "none".
        header: Whether the table's first row names its columns.
        sheet: The name of a workbook's sheet, or its number from 1.
        text_column: Names, or numbers from 1, of the columns that are joined into the text.
        label_column: Names, or numbers from 1, of the columns that hold the labels.
        label_separator: What stands between the labels in one cell, or "none".
        group_column: The column of each row's group, for --group-by or --by.
        time_column: The column of its date, for --split-by.
        encoding: The name of the text encoding.
        usual_text_columns: The text columns of a model, or of another file. Without `text_column`,
            they are used if the file has them all.
        usual_label_columns: The same for `label_column`.
    """

    format: str | None = None
    delimiter: str | None = None
    quoting: str | None = None
    header: bool | None = None
    sheet: str | None = None
    text_column: Sequence[str] = ()
    label_column: Sequence[str] = ()
    label_separator: str | None = None
    group_column: str | None = None
    time_column: str | None = None
    encoding: str = DEFAULT_ENCODING
    usual_text_columns: Sequence[str] = ()
    usual_label_columns: Sequence[str] = ()


class Dialect(NamedTuple):
    """How a CSV file separates and quotes its cells."""

    delimiter: str
    quoting: str  # "double", "single", "backslash" or "none"
    skips_spaces: bool = False  # between a delimiter and a quote, as in `1, "a text"`
    escapes_bare_cells: bool = False  # whether a backslash escapes outside quotes too


class Column(NamedTuple):
    """A column of a table, or a field inside one, such as "data.text"."""

    name: str  # empty if it has none
    position: int  # of its cell in a row
    keys: tuple[str, ...] = ()  # lead from that cell to the field

    def value(self, cells: Sequence[Any]) -> Any:
        """Return the column's value in a row, or None if the row lacks the field."""
        value = cells[self.position]
        for key in self.keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def __str__(self) -> str:
        return repr(self.name or self.position + 1)


@dataclass(frozen=True)
class Layout:
    """All that is needed to read a file's rows.

    Attributes:
        format: One of `config.FORMATS` but "tsv", or "mail", or the kind of a `Plan` of folders.
        names: The name of each of the file's own columns, or "" if it has none.
        header_line: The line number of the header, if there is one.
        first_line: The line at which the rows start, below any titles and headers.
        num_overflow_columns: How many of the last columns are unnamed and mostly empty. A text
            with an unquoted delimiter spills into such columns.
        group_column: The column that `FileOptions` names so.
        time_column: Likewise.
        date_column: The first unused column that holds dates.
        has_guessed_labels: Whether only its values, and no name, chose the label column.
        has_indicator_columns: Whether each label column is a class, and holds 0 or 1.
        tool: The labelling tool that wrote the file, if one did.
        is_flattened: Whether each annotation inside a record of that tool is read as a row.
        status_column: The column in which that tool marks a row as wrong or cancelled.
        annotator_column: The column in which that tool names who labelled a row.
        doubts: What the user should be warned of.
    """

    format: str
    names: Sequence[str] = ()
    dialect: Dialect | None = None
    sheet: str | None = None
    header_line: int | None = None
    first_line: int = 1
    num_overflow_columns: int = 0
    text_columns: Sequence[Column] = ()
    label_columns: Sequence[Column] = ()
    group_column: Column | None = None
    time_column: Column | None = None
    date_column: Column | None = None
    has_guessed_labels: bool = False
    has_indicator_columns: bool = False
    tool: str | None = None
    is_flattened: bool = False
    status_column: Column | None = None
    annotator_column: Column | None = None
    doubts: tuple[str, ...] = ()

    @property
    def is_table(self) -> bool:
        """Whether the file has columns of its own, unlike plain lines or documents."""
        return self.format in (*GRID_FORMATS, *JSON_FORMATS, "parquet")

    def describe(self, label_separator: str | None = None) -> str:
        """Return one line that tells the user how the file is read."""
        if self.format == "documents":
            return "one text in each file. For one on each line, pass --format lines."
        if self.format == "class files":
            return "a file for each class, with a text on each line"
        parts = [f"{self.tool} {self.format}" if self.tool else self.format]
        if self.dialect:
            delimiter = self.dialect.delimiter
            parts.append(f"delimiter {'none' if delimiter == NO_DELIMITER else repr(delimiter)}")
            parts.append(f"quoting {self.dialect.quoting}")
        if self.sheet:
            parts.append(f"sheet {self.sheet!r}")
        if self.format in GRID_FORMATS:
            parts.append(f"header in line {self.header_line}" if self.header_line else "no header")
        for content, columns in (("texts", self.text_columns), ("labels", self.label_columns)):
            if columns and self.is_table:
                parts.append(f"{content} from column {' + '.join(map(str, columns))}")
        if label_separator:
            parts.append(f"split at {label_separator!r}")
        if self.status_column:
            parts.append(f"rows kept or left out by column {self.status_column}")
        return ", ".join(parts)


@dataclass
class Notes:
    """Counts what was skipped or is unusual, so that each reason gets one warning."""

    counts: Counter[str] = field(default_factory=Counter)
    first_places: dict[str, int | str] = field(default_factory=dict)

    def add(self, reason: str, place: int | str) -> None:
        """Count one occurrence. `place` is a line number, or the name of a file."""
        self.counts[reason] += 1
        self.first_places.setdefault(reason, place)

    def warn(self, source: str) -> None:
        """Log one warning for each reason, about the file named `source`."""
        for reason, count in self.counts.items():
            place = self.first_places[reason]
            if isinstance(place, int):
                place = f"line {place}"
            log.warning(f"{source}: {reason}: {count:,} (first: {place})")
