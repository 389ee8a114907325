"""Texts, with or without labels, from a file of any supported format."""

from __future__ import annotations

import array
import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kimcnn_tf.config import DEFAULT_ENCODING
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.files.answers import read_answers
from kimcnn_tf.data.files.classes import read_classes
from kimcnn_tf.data.files.columns import Columns, column_key, find_start, is_mostly_empty
from kimcnn_tf.data.files.formats import read_table
from kimcnn_tf.data.files.table import NESTED, Cell, Irregularities, Row, Table, is_blank
from kimcnn_tf.data.labels import RowLabels
from kimcnn_tf.errors import KimCNNError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileOptions:
    text_column: str | None = None
    label_column: str | None = None
    encoding: str = DEFAULT_ENCODING


def read_texts(path: Path, options: FileOptions) -> Iterator[str]:
    """The text of each row, in order, in constant memory."""
    irregular = Irregularities()
    yield from (text for _, text, _ in _cells([path], options, irregular, labelled=False))
    irregular.show(str(path))


def read_examples(
    paths: Sequence[Path], options: FileOptions, multi_label: bool | None = None
) -> Examples:
    """The rows that have a text and a label. With `multi_label` None, the labels decide."""
    irregular, source = Irregularities(), _name(paths)

    first_line: dict[RowLabels, int] = {}

    def pairs() -> Iterator[tuple[str, RowLabels]]:
        for line, text, label in _cells(paths, options, irregular, labelled=True):
            if text.strip():
                first_line.setdefault(label, line)
                yield text, label
            else:
                irregular.add("rows skipped for an empty text", line)

    rows = Examples.collect(pairs())
    answers = read_answers(Counter(rows.labels), multi_label, source)
    kept, labels = array.array("q"), []
    for row, cell in enumerate(rows.labels):
        if (answer := answers[cell]) is None:
            irregular.add("rows skipped for an empty label", first_line[cell])
        else:
            if answer == () and isinstance(cell, str) and is_blank(cell):
                irregular.add("empty label cells, read as no label applying", first_line[cell])
            kept.append(row)
            labels.append(answer)
    irregular.show(source)
    if not any(labels):
        raise KimCNNError(f"{source} has no row with both a text and a label. Check the file.")
    return Examples(rows.texts.take(np.asarray(kept)), labels)


def _name(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths))


def _cells(
    paths: Sequence[Path], options: FileOptions, irregular: Irregularities, labelled: bool
) -> Iterator[tuple[int, str, Cell]]:
    """Each row's line number, text and label."""
    if len(paths) > 1 or paths[0].is_dir():
        table = read_classes(paths, options.encoding, irregular)
    else:
        table = read_table(paths[0], options.encoding, irregular, labelled, options.text_column)
    if table.fixed:
        yield from ((line, str(cells[0]), cells[-1]) for line, cells in table.rows)
        return

    source = _name(paths)
    names, rows = _body(table, options, irregular, labelled)
    sample = list(itertools.islice(rows, table.sample_rows))
    if not sample:
        return
    columns = Columns(source, names, sample)
    text, label = _choose(columns, options, labelled)
    width = columns.count
    # Joined files repeat their header. In a lone column, it could as well be a text.
    header = list(map(column_key, names)) if table.names is None and width > 1 else []
    for line, cells in itertools.chain(sample, rows):
        if not all(map(is_blank, cells[width:])):
            raise KimCNNError(
                f"{source}, line {line}: every row must have {width} cells; this one has "
                f"{len(cells)}. Remove the extra cell, or quote a text that holds the separator."
            )
        cells = cells + [""] * (width - len(cells))
        if header and len(cells[text]) < 100 and list(map(column_key, cells[:width])) == header:
            irregular.add("repeated headers skipped", line)
        else:
            content = cells[text]
            if content is NESTED or (labelled and cells[label] is NESTED):
                raise KimCNNError(
                    f"{source}, line {line}: texts and labels must be plain values or lists of "
                    f"them; column {columns.describe(text if content is NESTED else label)} holds "
                    "nested ones. Choose another column, or flatten this one."
                )
            if not labelled and is_blank(content):
                irregular.add("rows whose text is empty", line)
            yield line, content if isinstance(content, str) else " ".join(content), cells[label]


def _body(
    table: Table, options: FileOptions, irregular: Irregularities, labelled: bool
) -> tuple[list[str], Iterator[Row]]:
    """The names of the columns, if they have any, and the rows below them."""

    def filled() -> Iterator[Row]:
        blanks: list[int] = []
        started = False
        for row in table.rows:
            if not (table.names or row.cells == [""]) and all(map(is_blank, row.cells)):
                blanks.append(row.line)
                continue
            for line in blanks:
                # Inside a single column to predict, a blank row is an empty text.
                if started and not labelled and len(row.cells) == 1:
                    yield Row(line, [""])
                else:
                    irregular.add("empty rows skipped", line)
            blanks, started = [], True
            yield row
        for line in blanks:
            irregular.add("empty rows skipped", line)

    rows = filled()
    if table.names is not None or not (sample := list(itertools.islice(rows, table.sample_rows))):
        return table.names or [], rows
    asked = [name for name in (options.text_column, options.label_column) if name]
    start, has_header = find_start(sample, asked)
    if not labelled and not has_header:
        start = 0  # what looks like a title may be a row whose text is empty
    for row in sample[:start]:
        irregular.add("title rows skipped", row.line)
    names = list(map(str, sample[start].cells)) if has_header else []
    # A separator that ends the header makes no column, and must not hide a row that has shifted.
    while names and is_blank(names[-1]) and is_mostly_empty(sample[start + 1 :], len(names) - 1):
        names.pop()
    return names, itertools.chain(sample[start + has_header :], rows)


def _choose(columns: Columns, options: FileOptions, labelled: bool) -> tuple[int, int]:
    asked = options.label_column
    label = None if asked is None else columns.named(asked, "--label-column")
    text = columns.text(options.text_column, columns.evident_label() if label is None else label)
    if text == label:
        raise KimCNNError(f"Texts and labels need a column each; got {asked!r} for both.")
    found = f"texts from column {columns.describe(text)}"
    if labelled:
        label = columns.label(text) if label is None else label
        found += f", labels from column {columns.describe(label)}"
    log.info("%s: %s%s", columns.source, found, "" if columns.names else " (no header)")
    return text, label or 0
