"""Printing: tables, CSV and JSON that keep users' text as text, and streams that nobody reads."""

import contextlib
import dataclasses
import json
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TextIO

from kimcnn_tf.files.cells import row_as_json, rows_as_csv, to_text
from kimcnn_tf.files.layout import PATH_COLUMN, names_beside
from kimcnn_tf.progress import printable

# A table shows about one line's worth of each text.
MAX_TEXT_LENGTH = 100
COLUMN_GAP = "  "


@contextlib.contextmanager
def ignore_broken_pipe() -> Iterator[None]:
    """End the block quietly if a reader such as `head` closes standard output."""
    try:
        try:
            yield
        finally:  # even after --help, which exits
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more at exit, which would fail again.
        discard_writes(sys.stdout.fileno())


def shorten(text: str) -> str:
    """Cut a long text, and mark the cut with an ellipsis."""
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    return f"{text[:MAX_TEXT_LENGTH]}…"


def join_labels(value: Any) -> str:
    """Return a list's items joined by commas, and any other value as a string."""
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return str(value)


def table_cell(column: str, value: Any) -> str:
    """Return a value for a printed table. A path stays whole, since its end names the file."""
    cell = to_text(value)
    return cell if column == PATH_COLUMN else shorten(cell)


def with_input_columns(
    columns: Mapping[str, Any], result: Mapping[str, Any], key: Callable[[str], str] = str
) -> dict[str, Any]:
    """Put the input's columns before a result. One whose name is taken gets the prefix `input_`.

    Two names count as the same if `key` gives the same for both.
    """
    if not columns:
        return dict(result)
    names = names_beside(list(columns), result, key)
    return dict(zip(names, columns.values(), strict=True)) | dict(result)


def print_json_row(columns: Mapping[str, Any], result: Mapping[str, Any]) -> None:
    """Print the input's columns and then a result as JSON. Like `print_json`, print only ASCII."""
    if not columns:
        print_json(result)
        return
    line = row_as_json(with_input_columns(columns, result)).rstrip()
    print(re.sub(r"[^ -~]+", lambda match: json.dumps(match[0]).strip('"'), line))


def print_json(value: Any) -> None:
    """Print a value as JSON, on one line."""
    print(json.dumps(value, default=str))


def print_csv(batches: Iterable[Sequence[Mapping[str, Any]]], names: Sequence[str] = ()) -> None:
    """Print batches of rows as CSV. Without `names`, the columns are the keys of the first row."""
    # A file keeps its line breaks and other control characters.
    clean = printable if sys.stdout.isatty() else str
    for number, rows in enumerate(batches):
        names = names or list(rows[0])
        sys.stdout.write(rows_as_csv(rows, names, header=number == 0, clean=clean))


def print_records(
    kind: Any,
    records: Sequence[Any],
    as_json: bool,
    as_csv: bool,
    input_columns: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Print dataclass instances, one on each line, as a table unless JSON or CSV is asked for.

    Args:
        kind: The dataclass. Its fields are the columns, and must include `text`.
        records: Its instances.
        as_json: Whether to print JSON Lines.
        as_csv: Whether to print CSV.
        input_columns: For each record, the columns of the input to print before its own.
    """
    pairs = list(zip(input_columns or [{}] * len(records), records, strict=True))
    if as_json:
        for others, record in pairs:
            print_json_row(others, vars(record))
        return

    rows = []
    for others, record in pairs:
        own = {name: join_labels(value) for name, value in vars(record).items()}
        rows.append(with_input_columns(others, own))
    columns = [field.name for field in dataclasses.fields(kind)]
    if rows:
        columns = list(rows[0])
    if as_csv:
        print_csv([rows], columns)
        return

    # The text is the widest column, so it goes last.
    columns.remove("text")
    columns.append("text")
    table = [columns]
    for cells, record in zip(rows, records, strict=True):
        for name, value in vars(record).items():
            if isinstance(value, float):
                cells[name] = f"{value:.3f}"
        table.append([table_cell(name, cells[name]) for name in columns])
    print_table(table, align_right=False)


def print_table(rows: Sequence[Sequence[object]], align_right: bool = True) -> None:
    """Print rows in aligned columns. `align_right` applies to every column but the first."""
    table = [[printable(value) for value in row] for row in rows]
    widths = [max(map(display_width, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = [pad(cell, widths[i], align_right and i > 0) for i, cell in enumerate(row)]
        print(COLUMN_GAP.join(cells).rstrip())


def display_width(text: str) -> int:
    """Return the terminal columns that a text fills. A wide East Asian character fills two."""
    num_wide = sum(unicodedata.east_asian_width(character) in ("W", "F") for character in text)
    return len(text) + num_wide


def pad(text: str, width: int, align_right: bool = False) -> str:
    """Add spaces to a text until it fills `width` terminal columns."""
    spaces = " " * (width - display_width(text))
    if align_right:
        return spaces + text
    return text + spaces


def discard_writes(descriptor: int) -> None:
    """Send all that is written to a file descriptor from now on to the null device."""
    null_device = os.open(os.devnull, os.O_WRONLY)
    if null_device != descriptor:  # a closed descriptor may be the one that was just given out
        os.dup2(null_device, descriptor)
        os.close(null_device)


def open_missing_streams() -> None:
    """Give the null device to a process that was started without an output stream, as by `>&-`."""
    for descriptor, name in enumerate(("stdout", "stderr"), start=1):
        if getattr(sys, name) is None:
            discard_writes(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w", errors="replace", closefd=False))


@contextlib.contextmanager
def surviving_broken_pipe(name: Literal["stdout", "stderr"]) -> Iterator[None]:
    """Run the block to its end even if a reader such as `head` closes this stream of `sys`."""
    original = getattr(sys, name)
    tolerant = _TolerantStream(original)
    setattr(sys, name, tolerant)
    try:
        yield
    finally:
        setattr(sys, name, original)
        tolerant.flush()


class _TolerantStream:
    """A text stream that discards what is written to it once its pipe is broken."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except BrokenPipeError:
            discard_writes(self._stream.fileno())
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            discard_writes(self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
