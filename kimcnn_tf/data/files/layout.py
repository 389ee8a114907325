"""Describe how a file is laid out: what the user said of it, and what was then decided."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kimcnn_tf.config import DEFAULT_ENCODING
from kimcnn_tf.data.files.dialect import NO_DELIMITER, Dialect
from kimcnn_tf.data.files.exports import Export
from kimcnn_tf.progress import logger

log = logger(__name__)


@dataclass(frozen=True)
class FileOptions:
    """What the user said about a file, with a field for each flag. The rest is detected.

    Attributes:
        format: The file's format, such as "csv", "jsonl" or "lines".
        delimiter: One character, "tab" or "none".
        quoting: "double", "single", "backslash" or "none".
        header: Whether the table's first row names its columns.
        text_column: Names, or numbers from 1, of the columns that are joined into the text.
        label_column: Names, or numbers from 1, of the columns that hold the labels.
        label_separator: What stands between the labels in one cell, or "none".
        encoding: The name of the text encoding.
        usual_text_columns: The names of a model's own text columns. Without `text_column`, they are
            used if the file has them all.
    """

    format: str | None = None
    delimiter: str | None = None
    quoting: str | None = None
    header: bool | None = None
    text_column: Sequence[str] = ()
    label_column: Sequence[str] = ()
    label_separator: str | None = None
    encoding: str = DEFAULT_ENCODING
    usual_text_columns: Sequence[str] = ()


@dataclass(frozen=True)
class Layout:
    """All that is needed to read a file's rows. Columns are indices from 0.

    Attributes:
        format: "csv", "xlsx", "parquet", "json", "jsonl", "fasttext" or "lines".
        dialect: The delimiter and quoting of a CSV file.
        header_line: The line number of the header, if there is one.
        num_extra_header_rows: How many rows below the header describe the columns further.
        column_names: Each column's name, or "" if it has none.
        text_columns: The columns that are joined into the text.
        label_columns: The columns that hold the labels.
        has_indicator_columns: Whether each label column is a class, and holds 0 or 1.
        export: The labelling tool that wrote the file, if one did.
        status_column: The column in which that tool marks a row as accepted or rejected.
        annotator_column: The column in which that tool names who labelled a row.
    """

    format: str
    dialect: Dialect | None = None
    header_line: int | None = None
    num_extra_header_rows: int = 0
    column_names: Sequence[str] = ("", "")
    text_columns: Sequence[int] = (0,)
    label_columns: Sequence[int] = ()
    has_indicator_columns: bool = False
    export: Export | None = None
    status_column: int | None = None
    annotator_column: int | None = None

    def describe(self, label_separator: str | None = None) -> str:
        """Return one line that tells the user how the file is read."""
        parts = [f"{self.export.tool} {self.format}" if self.export else self.format]
        if self.dialect:
            delimiter = self.dialect.delimiter
            parts.append(
                "delimiter none" if delimiter == NO_DELIMITER else f"delimiter {delimiter!r}"
            )
            parts.append(f"quoting {self.dialect.quoting}")
        if self.format in ("csv", "xlsx"):
            parts.append(f"header in line {self.header_line}" if self.header_line else "no header")
        if self.format not in ("lines", "fasttext"):
            parts.append(f"texts from column {self._names(self.text_columns)}")
            if self.label_columns:
                parts.append(f"labels from column {self._names(self.label_columns)}")
        if label_separator:
            parts.append(f"split at {label_separator!r}")
        if self.status_column is not None:
            parts.append(f"rows kept or left out by column {self._names([self.status_column])}")
        return ", ".join(parts)

    def _names(self, columns: Sequence[int]) -> str:
        return " + ".join(repr(self.column_names[column] or column + 1) for column in columns)


class LayoutLog:
    """Tells the user how the files of one unlabelled table are read, without a line for each."""

    def __init__(self) -> None:
        self._is_first_file = True
        self._seen_text_columns: list[list[str]] = []

    def add(self, path: Path, layout: Layout) -> None:
        """Log the first file's layout, and warn of a later file with other text columns."""
        if self._is_first_file and layout.format != "lines":
            log.info(f"{path}: {layout.describe()}")
        self._is_first_file = False
        if layout == Layout(format=layout.format):  # an empty file, or plain lines, has no columns
            return
        text_columns = [layout.column_names[column] for column in layout.text_columns]
        if text_columns in self._seen_text_columns:
            return
        if self._seen_text_columns:
            log.warning(
                f"{path} has its texts in another column than the files before it: "
                f"{layout.describe()}. To require one column, pass --text-column."
            )
        self._seen_text_columns.append(text_columns)
