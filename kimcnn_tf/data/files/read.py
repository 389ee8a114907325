"""Read a file's texts, with or without their labels."""

from __future__ import annotations

import array
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.files.cells import Cell, is_blank
from kimcnn_tf.data.files.class_folders import read_classes
from kimcnn_tf.data.files.columns import PATH_COLUMN
from kimcnn_tf.data.files.documents import read_documents
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.label_cells import parse_label_cells
from kimcnn_tf.data.files.layout import FileOptions, Layout, LayoutLog
from kimcnn_tf.data.files.lines import open_bytes
from kimcnn_tf.data.files.rows import RowReader
from kimcnn_tf.data.files.sample import are_codes
from kimcnn_tf.data.files.shards import is_shard
from kimcnn_tf.data.files.sheets import is_labelling_sheet
from kimcnn_tf.data.files.tables import TableFile, find_tables, find_unlabelled_tables
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger, quiet
from kimcnn_tf.text.texts import without_surrogates

log = logger(__name__)

_EMPTY_LABEL = "rows skipped for an empty label"
_TRIAL_ROWS = 20  # enough to tell a column of ids from one of texts


class TextRow(NamedTuple):
    """One text of a file, with the line on which its row starts, or its number in a folder."""

    line: int
    text: str
    others: dict[str, Any]  # the other columns by name, if they are kept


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
    tables = find_unlabelled_tables(paths, options)
    if not tables:
        documents = read_documents(paths[0], options.encoding)
        for number, (document, text) in enumerate(documents, start=1):
            yield TextRow(line=number, text=text, others={PATH_COLUMN: str(document)})
    elif len(tables) == 1:
        yield from _read_table_rows(tables[0], keep_columns, LayoutLog())
    else:
        yield from _read_shard_rows(tables, keep_columns)


def _read_shard_rows(shards: Sequence[TableFile], keep_columns: bool) -> Iterator[TextRow]:
    """Yield the rows of all the shards, numbered throughout, and each with every kept column."""
    blanks: dict[str, Any] = {}
    if keep_columns:
        for shard in shards:
            layout = shard.layout(labelled=False)
            if layout != Layout(format=layout.format):  # an empty shard has no real columns
                blanks.update(dict.fromkeys(_other_columns(layout)))
    numbers = itertools.count(1)
    layout_log = LayoutLog()
    for shard in shards:
        for row in _read_table_rows(shard, keep_columns, layout_log):
            yield TextRow(line=next(numbers), text=row.text, others=blanks | row.others)


def _read_table_rows(
    table: TableFile, keep_columns: bool, layout_log: LayoutLog
) -> Iterator[TextRow]:
    """Yield the rows of one file, and add its layout to the log."""
    source = str(table.path)
    irregularities = Irregularities()
    with open_bytes(table.path) as file:
        layout, rows = table.sniffer(labelled=False, irregularities=irregularities).sniff(file)
        layout_log.add(table.path, layout)
        kept_columns = _other_columns(layout) if keep_columns else {}
        reader = RowReader(layout=layout, source=source, irregularities=irregularities)
        for line, text, cells in reader.texts(rows):
            others = {name: cells[column] for name, column in kept_columns.items()}
            yield TextRow(line=line, text=text, others=others)
    irregularities.warn(source)


def read_unlabelled(path: Path, options: FileOptions) -> Iterator[str]:
    """Return the texts of a second file, such as the unlabelled texts beside the training data.

    `options` describe the first file, and this one may be laid out differently.
    """
    if path.is_file() or path.is_dir():  # a pipe cannot be read twice
        options = _second_file_options(path, options)
    return (row.text for row in read_rows(path, options))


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
    source = ", ".join(map(str, paths))
    parts: list[_Part] = []
    unparsed = Examples.collect(_read_parts(paths, options, parts))
    label_cells: list[Any] = unparsed.labels

    if multi_label is None and any(part.has_row_of_zeros for part in parts):
        multi_label = True
    parsed = parse_label_cells(Counter(label_cells), multi_label, options.label_separator, source)
    labels: list[Any] = [parsed.by_cell[cell] for cell in label_cells]

    remaining_labels = iter(labels)
    descriptions = set()
    for part in parts:
        description = part.layout.describe(parsed.separator)
        is_one_of_shards = len(parts) > 1 and is_shard(Path(part.source))
        if not is_one_of_shards or (part.lines and description not in descriptions):
            log.info(f"{part.source}: {description}")
            descriptions.add(description)
        part.report(itertools.islice(remaining_labels, len(part.lines)))
        if len(parts) > 1 and not part.lines and not is_one_of_shards:
            log.warning(f"{part.source} has no row with both a text and a label, so it adds none.")
    if not any(labels):
        raise KimCNNError(
            f"{source} has no row with both a text and a label. Fill the label column, or check "
            "the file."
        )

    files = None
    if len(parts) > 1:
        names = np.array([without_surrogates(part.source) for part in parts], dtype=object)
        files = np.repeat(names, [len(part.lines) for part in parts])
    lines = np.concatenate([part.lines for part in parts])
    layout = parts[0].layout
    text_names = tuple(layout.column_names[column] for column in layout.text_columns)
    examples = Examples(
        texts=unparsed.texts,
        labels=labels,
        lines=lines,
        files=files,
        text_columns=text_names if all(text_names) else (),
    )
    return examples.take(np.flatnonzero([label is not None for label in labels]))


@dataclass
class _Part:
    """What reading has found out about one table, or about all the files of classes.

    Attributes:
        source: The name for messages.
        lines: The line number of each row that was kept.
        has_row_of_zeros: Whether a row says of every class that it does not apply.
    """

    source: str
    layout: Layout
    irregularities: Irregularities
    lines: array.array[int] = field(default_factory=lambda: array.array("q"))
    has_row_of_zeros: bool = False

    @property
    def has_indicators(self) -> bool:
        """Whether each class has its own 0 or 1, so that a row of zeros is not missing a label."""
        export = self.layout.export
        is_spacy = export is not None and export.label_column == "cats"
        return self.layout.has_indicator_columns or is_spacy

    def keep(self, rows: Iterator[tuple[int, str, Cell]]) -> Iterator[tuple[str, Cell]]:
        """Yield the text and the label cell of each usable row, and note its line."""
        # In a sheet an empty cell awaits its label, even if the task is multi-label.
        is_sheet = is_labelling_sheet(self.layout.column_names)
        for line, text, label_cell in rows:
            if not text.strip():
                self.irregularities.add("rows skipped for an empty text", line)
            elif is_sheet and is_blank(label_cell):
                self.irregularities.add(_EMPTY_LABEL, line)
            else:
                if label_cell == () and self.has_indicators:
                    self.has_row_of_zeros = True
                self.lines.append(line)
                yield text, label_cell

    def report(self, labels: Iterable[Cell | None]) -> None:
        """Warn of what was skipped or is unusual, given the parsed labels of the kept rows."""
        for line, label in zip(self.lines, labels, strict=True):
            if label is None:
                self.irregularities.add(_EMPTY_LABEL, line)
            elif not label and not self.has_indicators:
                reason = "rows with an empty label cell, read as having no class"
                self.irregularities.add(reason, line)
        self.irregularities.warn(self.source)


def _read_parts(
    paths: Sequence[Path], options: FileOptions, parts: list[_Part]
) -> Iterator[tuple[str, Cell]]:
    """Yield each row's text and label cell, and append to `parts` as each file is opened."""
    tables = find_tables(paths, options)
    if not tables:
        source = ", ".join(map(str, paths))
        part = _Part(source=source, layout=Layout(format="lines"), irregularities=Irregularities())
        parts.append(part)
        yield from part.keep(read_classes(paths, options.encoding, part.irregularities))

    for table in tables:
        source = str(table.path)
        if table.options.format == "lines" and not table.partition:
            raise KimCNNError(
                f"{source} must have labels, and --format lines has none. Leave out that flag."
            )
        irregularities = Irregularities()
        sniffer = table.sniffer(labelled=True, irregularities=irregularities)
        with open_bytes(table.path) as file:
            layout, rows = sniffer.sniff(file)
            part = _Part(source=source, layout=layout, irregularities=irregularities)
            parts.append(part)
            reader = RowReader(layout=layout, source=source, irregularities=irregularities)
            yield from part.keep(reader.labelled_texts(rows))


def _other_columns(layout: Layout) -> dict[str, int]:
    """Return the columns beside the text, by name. One without a unique name gets "column_N"."""
    columns: dict[str, int] = {}
    for column, name in enumerate(layout.column_names):
        if column in layout.text_columns:
            continue
        if not name or name in columns:
            name = f"column_{column + 1}"
        columns[name] = column
    return columns


def _second_file_options(path: Path, options: FileOptions) -> FileOptions:
    """Return as much of the first file's options as suits a second file."""
    encoding_only = FileOptions(
        encoding=options.encoding, usual_text_columns=options.usual_text_columns
    )
    columns_only = replace(encoding_only, text_column=options.text_column)
    without_labels = replace(options, label_column=())
    names = [name for name in options.text_column if not name.isdecimal()]
    if len(names) < len(options.text_column):
        # A number would fit almost any file, so it must choose texts from among several columns.
        for candidate in (columns_only, without_labels):
            rows = _first_rows(path, candidate) or []
            texts = [row.text for row in rows if row.text]
            has_choice = len(options.text_column) > 1 or any(row.others for row in rows)
            if has_choice and not are_codes(texts):
                return candidate
    for candidate in (replace(encoding_only, text_column=names), encoding_only):
        if _first_rows(path, candidate) is not None:
            return candidate
    return without_labels


def _first_rows(path: Path, options: FileOptions) -> list[TextRow] | None:
    """Return a file's first rows, or None if these options read none. Log nothing."""
    rows: list[TextRow] = []
    try:
        with quiet("kimcnn_tf"):
            rows.extend(itertools.islice(read_rows(path, options, keep_columns=True), _TRIAL_ROWS))
    except KimCNNError:  # a bad row further down is reported when the file is read
        return rows or None
    return rows
