"""Texts, with or without labels, from a file of any supported format."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kimcnn_tf.config import DEFAULT_ENCODING
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.files.classes import read_classes
from kimcnn_tf.data.files.columns import Columns, column_key, find_start
from kimcnn_tf.data.files.formats import read_table
from kimcnn_tf.data.files.table import SAMPLE_ROWS, Cell, Notes, Row, Table, is_blank
from kimcnn_tf.data.labels import Answer, label_key
from kimcnn_tf.errors import KimCNNError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileOptions:
    text_column: str | None = None
    label_column: str | None = None
    encoding: str = DEFAULT_ENCODING


def read_texts(path: Path, options: FileOptions) -> Iterator[str]:
    """The text of each row, in order, in constant memory."""
    notes = Notes()
    yield from (text for _, text, _ in _cells([path], options, notes, labelled=False))
    notes.show(str(path))


def read_examples(
    paths: Sequence[Path], options: FileOptions, multi_label: bool | None = None
) -> Examples:
    """The rows that have a text and a label. With `multi_label` None, the labels decide."""
    notes, source = Notes(), _name(paths)

    def pairs() -> Iterator[tuple[str, Answer]]:
        for line, text, label in _cells(paths, options, notes, labelled=True):
            if not text.strip():
                notes.add("rows skipped for an empty text", line)
            elif is_blank(label) and not multi_label:
                notes.add("rows skipped for an empty label", line)
            else:
                yield text, label

    examples = Examples.collect(pairs())
    notes.show(source)
    if not examples:
        raise KimCNNError(f"{source} has no row with both a text and a label. Check the file.")
    answers = _answers(list(dict.fromkeys(examples.labels)), multi_label, source)
    return Examples(examples.texts, [answers[label] for label in examples.labels])


def _name(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths))


def _cells(
    paths: Sequence[Path], options: FileOptions, notes: Notes, labelled: bool
) -> Iterator[tuple[int, str, Cell]]:
    """Each row's line number, text and label."""
    if len(paths) > 1 or paths[0].is_dir():
        table = read_classes(paths, options.encoding, notes)
    else:
        expect_columns = labelled or options.text_column is not None
        table = read_table(paths[0], options.encoding, notes, expect_columns)
    if table.fixed:
        yield from ((line, str(cells[0]), cells[-1]) for line, cells in table.rows)
        return

    source = _name(paths)
    names, rows = _body(table, options, notes)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    if not sample:
        return
    columns = Columns(source, names, sample)
    text, label = _choose(columns, options, labelled)
    width, header = columns.count, list(map(column_key, names))
    for line, cells in itertools.chain(sample, rows):
        if not all(map(is_blank, cells[width:])):
            raise KimCNNError(
                f"{source}, line {line}: every row must have {width} cells; this one has "
                f"{len(cells)}. Put quotes around a text that holds the separator."
            )
        cells = cells + [""] * (width - len(cells))
        if header and len(cells[text]) < 100 and list(map(column_key, cells[:width])) == header:
            notes.add("repeated headers skipped", line)
        else:
            content = cells[text]
            yield line, content if isinstance(content, str) else " ".join(content), cells[label]


def _body(table: Table, options: FileOptions, notes: Notes) -> tuple[list[str], Iterator[Row]]:
    """The names of the columns, if they have any, and the rows below them."""

    def filled() -> Iterator[Row]:
        for row in table.rows:
            # A record, or a lone "" in a file of one column, is a row although it is empty.
            if table.names or row.cells == [""] or not all(map(is_blank, row.cells)):
                yield row
            else:
                notes.add("empty rows skipped", row.line)

    rows = filled()
    if table.names is not None or not (sample := list(itertools.islice(rows, SAMPLE_ROWS))):
        return table.names or [], rows
    asked = [name for name in (options.text_column, options.label_column) if name]
    start, has_header = find_start(sample, asked)
    for row in sample[:start]:
        notes.add("title rows skipped", row.line)
    names = list(map(str, sample[start].cells)) if has_header else []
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


def _answers(cells: list[Answer], multi_label: bool | None, source: str) -> dict[Answer, Answer]:
    """What each distinct label cell means: one label, or a tuple of them."""
    parts = {cell: cell if isinstance(cell, tuple) else _split(str(cell)) for cell in cells}
    if multi_label is None:
        alone = {label_key(labels[0]) for labels in parts.values() if len(labels) == 1}
        several = [cell for cell, labels in parts.items() if len(labels) > 1]
        # "billing, refund" is two labels only if those are also used on their own.
        evident = [
            cell
            for cell in several
            if isinstance(cell, tuple)
            or str(cell).startswith("[")
            or alone.issuperset(map(label_key, parts[cell]))
        ]
        multi_label = 2 * len(evident) > len(several)
        if multi_label:
            log.warning(
                "%s: rows such as %r have several labels, so the task is multi-label. "
                "--no-multi-label makes each combination a class.",
                source,
                evident[0],
            )
    if multi_label:
        return dict(parts)
    return {cell: ",".join(map(str, cell)) if isinstance(cell, tuple) else cell for cell in cells}


def _split(cell: str) -> tuple[str, ...]:
    """`a,b`, `a; b`, `a|b`, or a list as pandas prints it."""
    cell = cell.strip()
    if cell.startswith("[") and cell.endswith("]"):
        cell = re.sub(r"""['"]\s+['"]""", ",", cell[1:-1])
    return tuple(filter(None, (part.strip().strip("'\"") for part in re.split("[,;|]", cell))))
