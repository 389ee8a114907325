"""Open what a plan lists as sources of rows, and read them strictly by their layouts."""

import array
import bisect
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.files.cells import NESTED, Cell, Row, remove_guard, to_cell, to_text
from kimcnn_tf.files.columns import choose_columns, sampled
from kimcnn_tf.files.layout import (
    FAMILIAR_NAMES,
    FILE_COLUMN,
    GRID_FORMATS,
    JSON_FORMATS,
    NO_DELIMITER,
    PATH_COLUMN,
    Column,
    FileOptions,
    Layout,
    Notes,
    column_key,
    column_keys,
    distinct_names,
    is_guarded,
    is_labelling_sheet,
)
from kimcnn_tf.files.mail import is_mail, read_mail
from kimcnn_tf.files.opening import InputFile
from kimcnn_tf.files.plan import Plan, shard_group
from kimcnn_tf.files.sniffer import TOTAL_CONTEXT, Sniffed, count_totals, raw_rows, sniff
from kimcnn_tf.progress import logger

log = logger(__name__)


class RowNumbers:
    """Turns line numbers into those of a spreadsheet, where a cell of several lines is one row."""

    def __init__(self) -> None:
        self._starts = array.array("q")

    def counting(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Yield all of a file's rows, and note the line on which each starts."""
        for row in rows:
            self._starts.append(row[0])
            yield row

    def __call__(self, line: int) -> int:
        """Return the number of the row that starts on a line that has been read."""
        return bisect.bisect_right(self._starts, line) or line


@dataclass(frozen=True)
class Source:
    """One table, or all the files of a folder of documents or of classes.

    Attributes:
        may_overflow: Whether the user chose the text columns, and so has ruled out that a text
            goes on in unnamed ones.
    """

    name: str
    files: Sequence[InputFile]
    layout: Layout
    labelled: bool
    may_overflow: bool = False

    @property
    def partition(self) -> dict[str, str | None]:
        """The columns that a table's folders add to its own."""
        return _added_columns(self.files[0], self.layout) if self.files else {}

    @property
    def may_have_totals(self) -> bool:
        """Whether the last rows may sum up the others. A pipe's rows cannot wait for its end."""
        file = self.files[0]
        return len(self.layout.names) > 1 and not (file.is_pipe or shard_group(file))

    def column_names(self) -> list[str]:
        """Return a distinct name for each cell of a row."""
        names = [*self.layout.names, *self.partition]
        if len(self.layout.text_columns) == 1 and not any(self.layout.names):
            names[self.layout.text_columns[0].position] = "text"
        return distinct_names(names)

    def rows(
        self, notes: Notes, keep_columns: bool = True, numbers: RowNumbers | None = None
    ) -> Iterator[Row]:
        """Return the rows, each with a cell for every column.

        Unless `keep_columns`, a cell that holds neither a text nor a label may be None.
        `numbers` learns where each row of a CSV file starts.
        """
        layout = self.layout
        if layout.format in ("documents", "class folders", "class files"):
            return self._folder_rows(notes)
        if layout.format == "parquet":
            rows = self._parquet_rows(keep_columns)
        else:
            rows = raw_rows(self.files[0], layout)
        if numbers and layout.dialect:
            rows = numbers.counting(rows)
        if layout.format in GRID_FORMATS:
            rows = self._grid_rows(rows, notes)
            if self.may_have_totals:
                rows = itertools.chain.from_iterable(_without_totals(rows, notes))
            if is_guarded(layout.names):
                rows = ((line, list(map(remove_guard, cells)), size) for line, cells, size in rows)
        elif layout.format in JSON_FORMATS:
            rows = self._record_rows(rows, notes)
        if not layout.text_columns and (row := next(rows, None)):
            raise KimCNNError(
                f"{self.name}, line {row[0]}: the rows before this are empty, so no column could "
                "be chosen. Remove them, or pass --text-column."
            )
        if added := list(self.partition.values()):
            rows = ((line, [*cells, *added], size) for line, cells, size in rows)
        return rows

    def text(self, cells: Sequence[Any], line: int) -> str | None:
        """Return a row's text, with a line for each filled text column, or None if all are null."""
        columns = self.layout.text_columns
        if len(columns) == 1 and isinstance(text := cells[columns[0].position], str):
            return text
        is_null = all(column.value(cells) is None for column in columns)
        if is_null and self.layout.format != "xlsx":
            return None
        return "\n".join(filter(None, self.text_parts(cells, line)))

    def text_parts(self, cells: Sequence[Any], line: int) -> list[str]:
        """Return the text in each of a row's text columns."""
        parts = [self.cell(cells, column, line) for column in self.layout.text_columns]
        return [part if isinstance(part, str) else " ".join(part) for part in parts]

    def cell(self, cells: Sequence[Any], column: Column, line: int) -> Cell:
        """Return one value as a string or a tuple of strings, and refuse a nested one."""
        cell = to_cell(column.value(cells))
        if cell is NESTED:
            raise KimCNNError(
                f"{self.name}, line {line}: texts and labels must be plain values or lists of "
                f"them; column {column} holds nested ones. Choose another, or flatten this one."
            )
        return cell

    def _grid_rows(self, rows: Iterator[Row], notes: Notes) -> Iterator[Row]:
        """Yield the rows of CSV or of a sheet, without titles, headers and empty rows."""
        layout = self.layout
        width = len(layout.names)
        for row in rows:
            line, _, size = row
            if line >= layout.first_line:
                rows = itertools.chain([row], rows)
                break
            if size and line != layout.header_line:
                is_title = line < (layout.header_line or layout.first_line)
                notes.add("title rows skipped" if is_title else "extra header rows skipped", line)
        if width == 1 and not self.labelled:
            rows = _with_empty_texts(rows)

        # Joined files repeat their header. In a lone column, it could as well be a text.
        last_name = layout.names[-1] if layout.header_line and width > 1 else object()
        header_keys = list(map(column_key, layout.names))
        plain_width = -1 if layout.num_overflow_columns else width
        # A sheet has no delimiter at which a text could spill, so what lies beside it is a note.
        used = [column.position + 1 for column in (*layout.text_columns, *layout.label_columns)]
        num_named = max([width - layout.num_overflow_columns, *used])
        for row in rows:
            line, cells, size = row
            if len(cells) == plain_width and size and cells[-1] != last_name:
                yield row  # nearly every row, so nothing else is checked
                continue
            if layout.sheet and any(map(sampled, cells[num_named:])):
                notes.add("notes skipped beside the table", line)
                cells = cells[:num_named]
            if _is_empty(cells, width):
                notes.add("empty rows skipped", line)
            elif width > 1 and [column_key(to_text(cell)) for cell in cells] == header_keys:
                notes.add("repeated headers skipped", line)
            else:
                yield line, self._fit(cells, line, notes), size

    def _fit(self, cells: list[Any], line: int, notes: Notes) -> list[Any]:
        """Return a row at the table's width, and refuse one whose text may have been cut."""
        width = len(self.layout.names)
        num_named = width - self.layout.num_overflow_columns
        extra = [
            position
            for position in range(num_named, len(cells))
            if to_text(cells[position]).strip()
        ]
        if extra and (extra[-1] >= width or not self.may_overflow):
            advice = "Remove the extra one, or quote a text that holds the delimiter."
            if extra[-1] < width:
                advice += " To say which columns hold the text, pass --text-column for each."
            raise KimCNNError(
                f"{self.name}, line {line}: every row must have {num_named} cells; this one has "
                f"{extra[-1] + 1}. {advice}"
            )
        if {*extra} - {column.position for column in self.layout.text_columns}:
            notes.add("rows with cells in unnamed columns, which are no part of the text", line)
        if len(cells) < num_named:
            notes.add("rows with too few cells, which a line break may have split", line)
        return cells[:width] + [""] * (width - len(cells))

    def _record_rows(self, records: Iterator[Row], notes: Notes) -> Iterator[Row]:
        """Yield the values of each JSON object, in the order of the columns."""
        names = self.layout.names
        known = set(names)
        is_pipe = self.files[0].is_pipe
        for line, record, size in records:
            cells = list(map(record.get, names))
            if is_pipe and not record.keys() <= known:
                if self.text(cells, line) is None:
                    raise KimCNNError(
                        f"{self.name}, line {line}, has no text, and has the new fields "
                        f"{sorted(record.keys() - known)!r:.100}. A pipe's columns are those of "
                        "its first rows. Save it as a file, and name that."
                    )
                notes.add(
                    "rows with a field that the pipe's first rows lack, left out of them", line
                )
            yield line, cells, size

    def _parquet_rows(self, keep_columns: bool) -> Iterator[Row]:
        from kimcnn_tf.files import parquet

        layout = self.layout
        used = [*layout.text_columns, *layout.label_columns]
        used += filter(None, [layout.status_column, layout.annotator_column])
        used += filter(None, [layout.group_column, layout.time_column])
        positions = {column.position for column in used if column.position < len(layout.names)}
        return parquet.read_cells(self.files[0], positions, spell_others=keep_columns)

    def _folder_rows(self, notes: Notes) -> Iterator[Row]:
        """Yield the path and the text of each document, or each text with its class."""
        if self.layout.format == "class files":
            for file in self.files:
                for number, line in enumerate(file.lines(), start=1):
                    yield number, [line.strip(), file.partition["label"], str(file)], len(line)
            return
        number = 0
        cause = "It has no files. Check the path."
        for file in self.files:
            try:
                text = read_mail(file) if is_mail(file) else file.text()
            except KimCNNError as error:
                if self.labelled or isinstance(error, UnavailableError):
                    raise
                cause = str(error)
                notes.add(f"files skipped that cannot be read as {file.encoding} text", str(file))
                continue
            number += 1
            cells: list[Any] = [str(file), text]
            if self.labelled:
                cells = [text.strip(), file.partition["label"], str(file)]
            yield number, cells, len(text)
        if not number and not self.labelled:
            raise KimCNNError(f"{self.name} has no document to read. {cause}")


def _is_empty(cells: Sequence[Any], width: int) -> bool:
    """Return whether a row of a table is a blank line, or has nothing but delimiters."""
    if width == 1:
        return not cells
    text = "".join(map(to_text, cells))
    return not (text if len(cells) == width else text.strip())


def _without_totals(rows: Iterator[Row], notes: Notes) -> Iterator[list[Row]]:
    """Yield the rows in blocks, and hold the last ones back, since they may be totals."""
    last: list[Row] = []
    num_rows = 0
    while block := list(itertools.islice(rows, TOTAL_CONTEXT)):
        num_rows += len(block)
        last += block
        yield last[:-TOTAL_CONTEXT]
        del last[:-TOTAL_CONTEXT]
    end = len(last) - count_totals([cells for _, cells, _ in last], num_rows)
    for line, _, _ in last[end:]:
        notes.add("totals skipped below the table", line)
    yield last[:end]


def _with_empty_texts(rows: Iterator[Row]) -> Iterator[Row]:
    """Give an empty text to each empty line before the last text, so that the results line up."""
    next_line = None
    for row in rows:
        line, cells, _ = row
        if not cells:
            next_line = next_line or line
            continue
        for empty_line in range(next_line or line, line):
            yield empty_line, [""], 0
        next_line = None
        yield row


def open_sources(planned: Plan, options: FileOptions, may_stream: bool = False) -> list[Source]:
    """Return a source for each table of a plan, or one for all its other files. Log nothing.

    Unless `may_stream`, a pipe is first copied to a temporary file, so that it can be read again.
    """
    name = planned.name
    labelled = planned.labelled
    if not may_stream:
        for file in planned.files:
            file.store()
    if planned.kind != "tables":
        names = ["text", "label", PATH_COLUMN] if labelled else [PATH_COLUMN, "text"]
        layout = _fixed_columns(Layout(format=planned.kind, names=names), labelled)
        return [Source(name=name, files=planned.files, layout=layout, labelled=labelled)]

    layouts: dict[InputFile, Layout] = {}
    largest_shards: dict[tuple[Path, str], InputFile] = {}
    are_several = labelled and len(planned.files) > 1
    # A small shard alone could be misjudged, so the largest goes first and the others follow it.
    for file in sorted(planned.files, key=_shard_size, reverse=True):
        group = shard_group(file)
        largest = largest_shards.setdefault(group, file) if group else file
        if largest is not file:
            layouts[file] = _shard_layout(file, largest, layouts[largest], options, labelled)
        elif are_several:
            layouts[file] = _one_of_several(file, options)
        else:
            layouts[file] = _choose(file, sniff(file, options, labelled), options, labelled)
    if are_several:
        _check_requested_columns(list(layouts.values()), options, name)
        _refuse_guessed_labels([layouts[file] for file in layouts if not shard_group(file)], name)
    return [
        Source(
            name=str(file),
            files=[file],
            layout=layouts[file],
            labelled=labelled,
            may_overflow=bool(options.text_column),
        )
        for file in planned.files
    ]


def log_layouts(sources: Sequence[Source], label_separator: str | None = None) -> None:
    """Tell how the files are read, with one line for all that are read alike."""
    described = set()
    text_names = set()
    for source in sources:
        layout = source.layout
        description = layout.describe(label_separator)
        if description not in described and layout.format not in ("lines", "mail"):
            log.info(f"{source.name}: {description}")
            described.add(description)
        for doubt in layout.doubts:
            log.warning(f"{source.name}: {doubt}")
        if layout.text_columns and not source.labelled:
            text_names.add(" + ".join(map(str, layout.text_columns)))
    if len(text_names) > 1:
        log.warning(
            f"The files have their texts in different columns: {', '.join(sorted(text_names))}. "
            "To require one column, pass --text-column."
        )


def _shard_size(file: InputFile) -> int:
    return file.path.stat().st_size if shard_group(file) else 0


def _added_columns(file: InputFile, layout: Layout) -> dict[str, str | None]:
    return {key: value for key, value in file.partition.items() if key not in layout.names}


def _fixed_columns(layout: Layout, labelled: bool) -> Layout:
    """Return the layout of a format that names its own columns "text" and "label"."""
    columns = {name: Column(name=name, position=index) for index, name in enumerate(layout.names)}
    label_columns = [columns["label"]] if labelled else []
    return replace(layout, text_columns=[columns["text"]], label_columns=label_columns)


def _choose(file: InputFile, sniffed: Sniffed, options: FileOptions, labelled: bool) -> Layout:
    """Return a file's layout with its columns of texts and labels, which folders may give."""
    layout = sniffed.layout
    added = _added_columns(file, layout)
    if not layout.names:
        return layout
    if layout.format == "fasttext" or not (layout.is_table or labelled):
        return _fixed_columns(layout, labelled)
    rows = [[*cells, *added.values()] for cells in sniffed.rows]
    try:
        return choose_columns(layout, [*layout.names, *added], rows, options, labelled, str(file))
    except KimCNNError:
        if rows or options.text_column:
            raise
        return layout  # a table without rows needs no texts


def _one_of_several(file: InputFile, options: FileOptions) -> Layout:
    """Return the layout of a labelled table, when the flags may be meant for those beside it."""
    sheet_options = FileOptions(
        usual_text_columns=["text"],
        label_column=["label"],
        group_column=options.group_column,
        time_column=options.time_column,
    )
    if is_labelling_sheet(re.findall(r"\w+", file.first_text().partition("\n")[0])):
        options = sheet_options
    sniffed = sniff(file, options, labelled=True)
    if is_labelling_sheet(sniffed.layout.names):
        return _choose(file, sniffed, sheet_options, labelled=True)
    keys = column_keys([*sniffed.layout.names, *file.partition])

    def for_this_table(requested: Sequence[str], usual_name: str) -> Sequence[str]:
        outer_keys = column_keys(name.partition(".")[0] for name in requested)
        is_for_another = keys.isdisjoint(outer_keys | column_keys(requested))
        is_named = bool(requested) and not any(name.isdecimal() for name in requested)
        if is_named and is_for_another and usual_name in keys:
            return [usual_name]
        return requested

    options = replace(
        options,
        text_column=for_this_table(options.text_column, "text"),
        label_column=for_this_table(options.label_column, "label"),
    )
    return _choose(file, sniffed, options, labelled=True)


def _check_requested_columns(layouts: list[Layout], options: FileOptions, name: str) -> None:
    """Refuse a column's name that none of several tables has."""
    used = [column for each in layouts for column in (*each.text_columns, *each.label_columns)]
    keys = column_keys(part for column in used for part in (column.name, *column.keys))
    for requested in (*options.text_column, *options.label_column):
        if used and not requested.isdecimal() and column_key(requested) not in keys:
            raise KimCNNError(f"A column's name must be in one of {name}; got {requested!r}.")


def _refuse_guessed_labels(layouts: list[Layout], name: str) -> None:
    """Refuse tables in which only repeating values suggest the labels. Each may be one class."""
    guessed = [each.label_columns[0] for each in layouts if each.has_guessed_labels]
    if len(guessed) > 1:
        raise KimCNNError(
            f"The tables of {name} have no column that is named like labels. If column "
            f"{guessed[0]} holds them, pass it to --label-column. If each file is a class, pass "
            f"--label-column {FILE_COLUMN}."
        )


def _shard_layout(
    file: InputFile, largest: InputFile, like: Layout, options: FileOptions, labelled: bool
) -> Layout:
    """Return the layout of a shard that is read as the largest one is."""

    def names(columns: Sequence[Column]) -> list[str]:
        return [column.name or str(column.position + 1) for column in columns]

    shared = replace(options, format=like.format)
    if like.is_table and like.text_columns:
        shared = replace(
            shared, text_column=names(like.text_columns), label_column=names(like.label_columns)
        )
    if like.dialect:
        delimiter = like.dialect.delimiter
        has_backslashes = like.dialect.quoting == "backslash"
        shared = replace(
            shared,
            delimiter="none" if delimiter == NO_DELIMITER else delimiter,
            quoting="backslash" if has_backslashes else options.quoting,
            header=bool(like.header_line),
        )
    sniffed = sniff(file, shared, labelled)
    if like.header_line:
        is_unlike = column_keys(sniffed.layout.names).isdisjoint(column_keys(like.names))
    else:
        first_keys = column_keys(to_text(cell) for row in sniffed.rows[:1] for cell in row)
        is_unlike = options.header is None and len(first_keys) > 1 and first_keys <= FAMILIAR_NAMES
    if like.dialect and sniffed.layout.names and is_unlike:
        raise KimCNNError(
            f"Either all shards have a header or none does; {file} starts unlike {largest}. "
            "Join the shards into one file."
        )
    return _choose(file, sniffed, shared, labelled)
