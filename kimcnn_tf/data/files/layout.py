"""How a file is laid out: what the user said of it, and what was decided."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kimcnn_tf.config import DEFAULT_ENCODING
from kimcnn_tf.data.files.delimited import NO_DELIMITER, Dialect
from kimcnn_tf.data.files.exports import Export


@dataclass(frozen=True)
class FileOptions:
    format: str | None = None
    delimiter: str | None = None
    quoting: str | None = None
    header: bool | None = None
    text_column: Sequence[str] = ()
    label_column: Sequence[str] = ()
    label_separator: str | None = None
    encoding: str = DEFAULT_ENCODING


@dataclass(frozen=True)
class Layout:
    format: str
    dialect: Dialect | None = None
    header: int | None = None  # its line
    names: Sequence[str] = ("", "")  # of each column; blank where it has none
    text: Sequence[int] = (0,)
    labels: Sequence[int] = ()
    flags: bool = False  # the labels are a 0 or 1 for each class
    export: Export | None = None
    verdict: int | None = None  # the column that says which rows count
    annotator: int | None = None

    def describe(self, separator: str | None = None) -> str:
        def named(columns: Sequence[int]) -> str:
            return " + ".join(repr(self.names[i] or i + 1) for i in columns)

        parts = [f"{self.export.tool} {self.format}" if self.export else self.format]
        if self.dialect:
            mark = repr(self.dialect.delimiter).replace(repr(NO_DELIMITER), "none")
            parts += [f"delimiter {mark}", f"quoting {self.dialect.quoting}"]
        if self.format in ("csv", "xlsx"):
            parts.append(f"header in line {self.header}" if self.header else "no header")
        if self.format not in ("lines", "fasttext"):
            parts.append(f"texts from column {named(self.text)}")
            parts += [f"labels from column {named(self.labels)}"] if self.labels else []
        parts += [f"split at {separator!r}"] if separator else []
        parts += [] if self.verdict is None else [f"rows by column {named([self.verdict])}"]
        return ", ".join(parts)
