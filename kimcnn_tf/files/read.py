"""Read the texts of files, with or without their labels."""

from __future__ import annotations

import array
import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kimcnn_tf.config import MAX_ROWS
from kimcnn_tf.data.dates import parse_times
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files import json_records
from kimcnn_tf.files.cells import Cell, parse_indicator, to_text
from kimcnn_tf.files.columns import sampled
from kimcnn_tf.files.delimited import DELIMITERS
from kimcnn_tf.files.label_cells import parse_label_cells
from kimcnn_tf.files.layout import (
    PATH_COLUMN,
    Column,
    FileOptions,
    Layout,
    Notes,
    column_key,
    is_labelling_sheet,
)
from kimcnn_tf.files.plan import plan, shard_group
from kimcnn_tf.files.source import RowNumbers, Source, log_layouts, open_sources
from kimcnn_tf.progress import logger
from kimcnn_tf.text.texts import TextRow, without_surrogates

log = logger(__name__)

_EMPTY_LABEL = "rows skipped for an empty label"


def read_rows(
    path: Path | Sequence[Path], options: FileOptions, keep_columns: bool = False
) -> Iterator[TextRow]:
    """Yield each row's text, in order and in constant memory. Empty texts are included.

    Args:
        path: A file, a list or folder of shards, a folder of documents, or "-" for standard
            input. A document's row always has its "path" among `TextRow.others`.
        options: What the user said about the file's layout.
        keep_columns: Whether to fill `TextRow.others` with a table's other columns.
    """
    paths = [path] if isinstance(path, Path) else path
    sources = open_sources(plan(paths, options, labelled=False), options, may_stream=True)
    yield from _text_rows(sources, keep_columns)


def read_unlabelled(path: Path, options: FileOptions) -> Iterator[str]:
    """Return the texts of a second file, such as the unlabelled texts beside the training data.

    `options` describe the first file. They apply to this one only if it is refused without them.
    """
    own_options = FileOptions(
        encoding=options.encoding,
        usual_text_columns=options.text_column or options.usual_text_columns,
    )
    planned = plan([path], own_options, labelled=False)
    delimiter = options.delimiter or ""
    if planned.files and len(delimiter) == 1 and delimiter not in DELIMITERS:  # never detected
        first_line = planned.files[0].first_text().partition("\n")[0]
        if delimiter in first_line:
            own_options = replace(own_options, delimiter=delimiter, header=options.header)
    try:
        sources = open_sources(planned, own_options)
    except KimCNNError:
        sources = open_sources(planned, replace(options, label_column=()))
    return (row.text for row in _text_rows(sources, keep_columns=False))


def _text_rows(sources: Sequence[Source], keep_columns: bool) -> Iterator[TextRow]:
    """Yield the rows of the sources. Several are numbered throughout, and share their columns."""
    log_layouts(sources)
    kept = [_kept_columns(source, keep_columns) for source in sources]
    blanks = dict.fromkeys(name for columns in kept for name in columns)
    numbers = itertools.count(1)
    for source, columns in zip(sources, kept, strict=True):
        notes = Notes()
        names = _text_names(source.layout)
        for line, cells, _ in source.rows(notes, keep_columns):
            others = {}
            if blanks:
                others = blanks | {name: cells[position] for name, position in columns.items()}
            number = next(numbers) if len(sources) > 1 else line
            row = TextRow(line=number, text=source.text(cells, line) or "", others=others)
            if len(names) > 1:
                parts = zip(names, source.text_parts(cells, line), strict=True)
                row = row._replace(parts=tuple(parts))
            yield row
        notes.warn(source.name)


def _kept_columns(source: Source, keep_columns: bool) -> dict[str, int]:
    """Return the position of each column beside the text, by name."""
    if not keep_columns:
        return {PATH_COLUMN: 0} if source.layout.format == "documents" else {}
    texts = {column.position for column in source.layout.text_columns if not column.keys}
    names = source.column_names()
    return {name: position for position, name in enumerate(names) if position not in texts}


def read_examples(
    paths: Sequence[Path], options: FileOptions, multi_label: bool | None = None
) -> Examples:
    """Return the rows that have a text and a label, and warn of those that are skipped.

    Args:
        paths: One or more tables, one folder of shards or of classes, or a file or folder for
            each class.
        options: What the user said about the files' layout.
        multi_label: Whether a text may have several labels, or None to let the labels decide.
    """
    planned = plan(paths, options, labelled=True)
    name = planned.name
    sources = open_sources(planned, options)
    _check_num_rows(sources, name)
    parts = [_Part(source=source) for source in sources]
    unparsed = Examples.collect(itertools.chain.from_iterable(part.read() for part in parts))
    label_cells: list[Any] = unparsed.labels

    if multi_label is None and any(part.has_row_of_zeros for part in parts):
        multi_label = True
    parsed = parse_label_cells(Counter(label_cells), multi_label, options.label_separator, name)
    labels: list[Any] = [parsed.by_cell[cell] for cell in label_cells]
    log_layouts(sources, parsed.separator)
    _warn_of_skipped_rows(parts, iter(labels))
    if not any(labels):
        raise KimCNNError(
            f"{name} has no row with both a text and a label. Fill the label column, or check "
            "the file."
        )

    files = None
    if len(parts) > 1:
        names = np.array([without_surrogates(source.name) for source in sources], dtype=object)
        files = np.repeat(names, [len(part.lines) for part in parts])
    layouts = [part.source.layout for part in parts if part.lines]
    examples = Examples(
        texts=unparsed.texts,
        labels=labels,
        lines=np.concatenate([part.row_numbers() for part in parts]),
        files=files,
        text_columns=_model_text_columns(layouts, options),
        label_columns=_model_label_columns(layouts),
        date_column=next((each.date_column.name for each in layouts if each.date_column), None),
        sources=sources,
    )
    if options.group_column:
        groups = [cell for part in parts for cell in part.cells(part.source.layout.group_column)]
        examples = replace(examples, groups=np.array(groups, object))
    if options.time_column:
        dates = [cell for part in parts for cell in part.cells(part.source.layout.time_column)]
        dates = ["" if label is None else date for date, label in zip(dates, labels, strict=True)]
        examples = replace(examples, times=parse_times(dates, f"column {options.time_column!r}"))
    return examples.take(np.flatnonzero([label is not None for label in labels]))


def _text_names(layout: Layout) -> tuple[str, ...]:
    """Return the names of a table's text columns, or none unless each has one."""
    names = tuple(column.name for column in layout.text_columns)
    return names if layout.is_table and all(names) else ()


def _model_label_columns(layouts: Sequence[Layout]) -> tuple[str, ...]:
    """Return the names of the label columns of the user's own first table, if they have names."""
    tables = [each for each in layouts if each.is_table and not is_labelling_sheet(each.names)]
    names = [column.name for column in tables[0].label_columns] if tables else []
    return tuple(names) if all(name and not name.isdecimal() for name in names) else ()


def _model_text_columns(layouts: Sequence[Layout], options: FileOptions) -> tuple[str, ...]:
    """Return the text columns that a model of these tables is to read.

    A labelling sheet may call them otherwise than the user's own files do, so it decides last.
    """
    for layout in layouts:
        if not is_labelling_sheet(layout.names):
            return _text_names(layout)
    if options.usual_text_columns and not options.text_column:
        return tuple(options.usual_text_columns)
    return _text_names(layouts[0])


def _check_num_rows(sources: Sequence[Source], name: str) -> None:
    """Refuse too many rows at once, by a count that is far quicker than reading them."""
    num_rows = 0
    for source in sources:
        layout = source.layout
        if layout.format == "parquet":
            from kimcnn_tf.files.parquet import open_parquet

            with open_parquet(source.files[0]) as parquet:
                num_rows += parquet.metadata.num_rows
        elif layout.format in ("csv", "jsonl", "fasttext", "class files"):
            has_quoting = layout.dialect is not None and layout.dialect.quoting != "none"
            num_rows -= layout.first_line - 1
            for file in source.files:
                num_rows += _count_lines(file.byte_blocks(), has_quoting)
    if num_rows > MAX_ROWS:
        raise KimCNNError(f"The limit is {MAX_ROWS:,} rows; {name} has more. Use a sample of them.")


def _count_lines(blocks: Iterable[bytes], has_quoting: bool) -> int:
    """Return how many lines end outside quotes, and stop counting at twice the limit."""
    count = 0
    num_quotes = 0
    for block in blocks:
        pieces = block.split(b'"') if has_quoting else [block]
        count += b"".join(pieces[num_quotes % 2 :: 2]).count(b"\n")
        num_quotes += len(pieces) - 1
        if count > 2 * MAX_ROWS:
            break
    return count


@dataclass
class _Part:
    """Reads the examples of one source.

    Attributes:
        lines: The line number of each row that was kept.
        has_row_of_zeros: Whether a row says of every class that it does not apply.
    """

    source: Source
    notes: Notes = field(default_factory=Notes)
    lines: array.array[int] = field(default_factory=lambda: array.array("q"))
    has_row_of_zeros: bool = False
    numbers: RowNumbers = field(default_factory=RowNumbers)

    @property
    def has_indicators(self) -> bool:
        """Whether each class has its own 0 or 1, so that a row of zeros is not missing a label."""
        return self.source.layout.has_indicator_columns or self.source.layout.tool == "spaCy"

    def read(self) -> Iterator[tuple[str, Cell]]:
        """Yield the text and the label cell of each usable row, and note its line."""
        source = self.source
        layout = source.layout
        examples: Iterator[tuple[int, str | None, Cell]]
        if layout.status_column or layout.annotator_column:
            label_keys = [column_key(column.name) for column in layout.label_columns]
            one_label_per_row = layout.tool == "Prodigy" and label_keys == ["label"]
            examples = json_records.resolve_votes(self._votes(), one_label_per_row, self.notes)
        else:
            examples = (
                (line, source.text(cells, line), self._label(cells, line))
                for line, cells, _ in source.rows(
                    self.notes, keep_columns=False, numbers=self.numbers
                )
            )
        # In a sheet an empty cell awaits its label, even if the task is multi-label.
        is_sheet = is_labelling_sheet(layout.names)
        for line, text, label in examples:
            if not text or text.isspace():
                self.notes.add("rows skipped for an empty text", line)
            elif is_sheet and isinstance(label, str) and not label.strip():
                self.notes.add(_EMPTY_LABEL, line)
            else:
                if label == () and self.has_indicators:
                    self.has_row_of_zeros = True
                self.lines.append(line)
                yield text, label

    def row_numbers(self) -> np.ndarray:
        """Return a spreadsheet's number for each row that was kept."""
        if not self.lines or self.numbers(max(self.lines)) == max(self.lines):
            return np.asarray(self.lines)
        return np.fromiter(map(self.numbers, self.lines), np.int64)

    def cells(self, column: Column | None) -> list[str]:
        """Return another column's cell in each row that was kept. This reads the file again."""
        if column is None and self.lines:
            raise KimCNNError(
                f"--group-by, --split-by and --by need a table's column; {self.source.name} has "
                "only texts and labels. Put them in a table, such as a CSV file."
            )
        rows = self.source.rows(Notes(), keep_columns=False) if column else ()
        by_line = {
            line: sys.intern(sampled(column.value(cells))) for line, cells, _ in rows if column
        }
        return [by_line[line] for line in self.lines]

    def _label(self, cells: Sequence[Any], line: int) -> Cell:
        """Return the row's label cell. Several label columns give a tuple of labels."""
        source = self.source
        columns = source.layout.label_columns
        if len(columns) == 1:
            return source.cell(cells, columns[0], line)
        values = {column: str(source.cell(cells, column, line)).strip() for column in columns}
        if not source.layout.has_indicator_columns:
            return tuple(filter(None, values.values()))
        invalid = [value for value in values.values() if parse_indicator(value) is None]
        if invalid:
            raise KimCNNError(
                f"{source.name}, line {line}: a class's column must hold 0 or 1; got {invalid}. "
                "Correct the row, or check --label-column."
            )
        applying = [column for column, value in values.items() if parse_indicator(value)]
        return tuple(column.name or str(column.position + 1) for column in applying)

    def _votes(self) -> Iterator[json_records.Vote]:
        """Yield an export's rows as votes. A row that is cancelled or has no label is none."""
        source = self.source
        status_column = source.layout.status_column
        annotator_column = source.layout.annotator_column
        status_name = status_column.name if status_column else ""
        dropped_statuses = json_records.DROPPED_STATUSES.get(column_key(status_name), ())
        for line, cells, _ in source.rows(self.notes, keep_columns=False, numbers=self.numbers):
            status = to_text(status_column.value(cells)).strip().lower() if status_column else ""
            label = self._label(cells, line)
            # If the user takes Prodigy's statuses as the labels, "reject" is a class.
            is_dropped = status in dropped_statuses and not status == label == "reject"
            if is_dropped:
                self.notes.add(f"rows left out for {status_name} = {status}", line)
            elif label == "":
                self.notes.add("rows left out because nobody labelled them", line)
            if label != "" and (status == "reject" or not is_dropped):
                yield json_records.Vote(
                    line=line,
                    text=source.text(cells, line) or "",
                    label=label,
                    annotator=to_text(annotator_column.value(cells)) if annotator_column else "",
                    accepts=not is_dropped,
                )


def _warn_of_skipped_rows(parts: list[_Part], labels: Iterator[Cell | None]) -> None:
    for part in parts:
        source = part.source
        for line, label in zip(part.lines, labels, strict=False):
            if label is None:
                part.notes.add(_EMPTY_LABEL, line)
            elif not label and not part.has_indicators:
                part.notes.add("rows with an empty label cell, read as having no class", line)
        part.notes.warn(source.name)
        if len(parts) > 1 and not part.lines and not shard_group(source.files[0]):
            log.warning(f"{source.name} has no row with both a text and a label, so it adds none.")
