"""Read a file's texts, with or without their labels. Other packages call only this module."""

from __future__ import annotations

import array
import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.files.cells import Cell
from kimcnn_tf.data.files.class_folders import read_classes
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.label_cells import parse_label_cells
from kimcnn_tf.data.files.layout import FileOptions, Layout
from kimcnn_tf.data.files.lines import open_bytes
from kimcnn_tf.data.files.rows import RowReader
from kimcnn_tf.data.files.sniffer import LayoutSniffer
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger, quiet

log = logger(__name__)


class TextRow(NamedTuple):
    """One text of a file, with the line on which its row starts."""

    line: int
    text: str
    others: dict[str, Any]  # the other columns by name, if they are kept


def read_rows(path: Path, options: FileOptions, keep_columns: bool = False) -> Iterator[TextRow]:
    """Yield each row's text, in order and in constant memory. Empty texts are included.

    Args:
        path: A file, a folder of classes, or "-" for standard input.
        options: What the user said about the file's layout.
        keep_columns: Whether to fill `TextRow.others`.
    """
    irregularities = Irregularities()
    if path.is_dir():
        for line, text, _ in read_classes([path], options.encoding, irregularities):
            yield TextRow(line=line, text=text, others={})
        return

    sniffer = LayoutSniffer(
        path=path, options=options, labelled=False, irregularities=irregularities
    )
    with open_bytes(path) as file:
        layout, rows = sniffer.sniff(file)
        if layout.format != "lines":
            log.info(f"{path}: {layout.describe()}")
        kept_columns = _other_columns(layout) if keep_columns else {}
        reader = RowReader(layout=layout, source=str(path), irregularities=irregularities)
        for line, text, cells in reader.texts(rows):
            others = {name: cells[column] for name, column in kept_columns.items()}
            yield TextRow(line=line, text=text, others=others)
    irregularities.warn(str(path))


def read_unlabelled(path: Path, options: FileOptions) -> Iterator[str]:
    """Return the texts of a second file, such as the unlabelled texts beside the training data.

    `options` describe the first file, and this one may be laid out differently. So it is tried
    with only the names of the text columns, then with only the encoding, and last with `options`.
    """
    if path.is_file():  # a pipe cannot be read twice
        encoding_only = FileOptions(encoding=options.encoding)
        column_names = [name for name in options.text_column if not name.isdecimal()]
        names_only = replace(encoding_only, text_column=column_names)
        if _can_read(path, names_only):
            options = names_only
        elif _can_read(path, encoding_only):
            options = encoding_only
    return (row.text for row in read_rows(path, options))


def read_examples(
    paths: Sequence[Path], options: FileOptions, multi_label: bool | None = None
) -> Examples:
    """Return the rows that have a text and a label, and warn of those that are skipped.

    Args:
        paths: One table, one folder of classes, or a file or folder for each class.
        options: What the user said about the file's layout.
        multi_label: Whether a text may have several labels, or None to let the labels decide.
    """
    source = ", ".join(map(str, paths))
    irregularities = Irregularities()
    with _open_labelled(paths, options, irregularities) as (layout, rows):
        unparsed, lines = _collect_texts(rows, irregularities)
    label_cells: list[Any] = unparsed.labels

    # Where each class has its own 0 or 1, a row of zeros has no label, and is not missing one.
    is_spacy = layout.export is not None and layout.export.label_column == "cats"
    has_indicators = layout.has_indicator_columns or is_spacy
    if multi_label is None and has_indicators and () in label_cells:
        multi_label = True
    parsed = parse_label_cells(Counter(label_cells), multi_label, options.label_separator, source)
    log.info(f"{source}: {layout.describe(parsed.separator)}")

    labels: list[Any] = [parsed.by_cell[cell] for cell in label_cells]
    for line, label in zip(lines, labels, strict=True):
        if label is None:
            irregularities.add("rows skipped for an empty label", line)
        elif not label and not has_indicators:
            irregularities.add("rows with an empty label cell, read as having no class", line)
    irregularities.warn(source)
    if not any(labels):
        raise KimCNNError(f"{source} has no row with both a text and a label. Check the file.")

    labelled_rows = np.flatnonzero([label is not None for label in labels])
    return Examples(
        texts=unparsed.texts.take(labelled_rows),
        labels=[label for label in labels if label is not None],
        lines=np.asarray(lines)[labelled_rows],
    )


@contextlib.contextmanager
def _open_labelled(
    paths: Sequence[Path], options: FileOptions, irregularities: Irregularities
) -> Iterator[tuple[Layout, Iterator[tuple[int, str, Cell]]]]:
    """Open labelled data, and give its layout and each row's line number, text and label cell."""
    path = paths[0]
    if len(paths) > 1 or path.is_dir():
        yield Layout(format="lines"), read_classes(paths, options.encoding, irregularities)
        return
    if options.format == "lines":
        raise KimCNNError(
            f"{path} must have labels, and --format lines has none. Leave out that flag."
        )
    sniffer = LayoutSniffer(
        path=path, options=options, labelled=True, irregularities=irregularities
    )
    with open_bytes(path) as file:
        layout, rows = sniffer.sniff(file)
        reader = RowReader(layout=layout, source=str(path), irregularities=irregularities)
        yield layout, reader.labelled_texts(rows)


def _collect_texts(
    rows: Iterator[tuple[int, str, Cell]], irregularities: Irregularities
) -> tuple[Examples, Sequence[int]]:
    """Return the rows that have a text, with their label cells unparsed, and their line numbers."""
    lines = array.array("q")

    def pairs() -> Iterator[tuple[str, Cell]]:
        for line, text, label_cell in rows:
            if text.strip():
                lines.append(line)
                yield text, label_cell
            else:
                irregularities.add("rows skipped for an empty text", line)

    return Examples.collect(pairs()), lines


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


def _can_read(path: Path, options: FileOptions) -> bool:
    """Return whether the file's first row can be read with these options, and log nothing."""
    try:
        with quiet("kimcnn_tf"):
            next(read_rows(path, options), None)
    except KimCNNError:
        return False
    return True
