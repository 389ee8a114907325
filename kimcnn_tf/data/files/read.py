"""Reading a file's texts, with or without labels, strictly by its layout."""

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
from kimcnn_tf.data.files.answers import read_answers
from kimcnn_tf.data.files.classes import read_classes
from kimcnn_tf.data.files.columns import column_key
from kimcnn_tf.data.files.decide import LayoutSniffer
from kimcnn_tf.data.files.exports import Vote, by_majority
from kimcnn_tf.data.files.layout import FileOptions, Layout
from kimcnn_tf.data.files.lines import open_bytes
from kimcnn_tf.data.files.table import NESTED, Cell, Irregularities, Row, cell_text, flag, is_blank
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger, quiet

log = logger(__name__)


class TextRow(NamedTuple):
    line: int
    text: str
    others: dict[str, Any]  # the other columns, if they are kept


def read_rows(path: Path, options: FileOptions, keep_columns: bool = False) -> Iterator[TextRow]:
    """Each row's text, in order, in constant memory."""
    irregular = Irregularities()
    if path.is_dir():
        yield from (
            TextRow(n, text, {}) for n, text, _ in read_classes([path], options.encoding, irregular)
        )
        return
    with open_bytes(path) as file:
        layout, rows = LayoutSniffer(path, options, False, irregular).decide(file)
        if layout.format != "lines":
            log.info(f"{path}: {layout.describe()}")
        others: dict[str, int] = {}
        for i, name in enumerate(layout.names if keep_columns else ()):
            if i not in layout.text:
                others[name if name and name not in others else f"column_{i + 1}"] = i
        for line, text, cells in _texts(layout, rows, str(path), irregular):
            yield TextRow(line, text, {name: cells[i] for name, i in others.items()})
    irregular.show(str(path))


def read_beside(path: Path, options: FileOptions) -> Iterator[str]:
    """The texts of a file that may or may not be laid out as `options` say another is."""
    plain = FileOptions(encoding=options.encoding)
    named = replace(plain, text_column=[c for c in options.text_column if not c.isdecimal()])
    for attempt in (named, plain) if path.is_file() else ():
        with contextlib.suppress(KimCNNError), quiet("kimcnn_tf"):
            next(read_rows(path, attempt), None)
            options = attempt
            break
    return (row.text for row in read_rows(path, options))


def read_examples(
    paths: Sequence[Path], options: FileOptions, multi_label: bool | None = None
) -> Examples:
    """The rows that have a text and a label. With `multi_label` None, the labels decide."""
    irregular, source, lines = Irregularities(), ", ".join(map(str, paths)), array.array("q")

    def collect(rows: Iterator[tuple[int, str, Cell]]) -> Iterator[tuple[str, Cell]]:
        for line, text, label in rows:
            if text.strip():
                lines.append(line)
                yield text, label
            else:
                irregular.add("rows skipped for an empty text", line)

    layout = Layout("lines")
    if len(paths) > 1 or paths[0].is_dir():
        found = Examples.collect(collect(read_classes(paths, options.encoding, irregular)))
    elif options.format == "lines":
        raise KimCNNError(f"{source} must have labels, and --format lines has none. Drop it.")
    else:
        with open_bytes(paths[0]) as file:
            layout, rows = LayoutSniffer(paths[0], options, True, irregular).decide(file)
            found = Examples.collect(collect(_labelled(layout, rows, source, irregular)))
    cells: list[Any] = found.labels
    has_flags = layout.flags or (layout.export and layout.export.labels == "cats")
    if multi_label is None and has_flags and () in cells:
        multi_label = True  # a row of zeros has no label, and is not missing one
    answers = read_answers(Counter(cells), multi_label, options.label_separator, source)
    log.info(f"{source}: {layout.describe(answers.separator)}")
    labels = [answers.of[cell] for cell in cells]
    for row in (row for row, label in enumerate(labels) if not label):
        if labels[row] is None:
            irregular.add("rows skipped for an empty label", lines[row])
        elif not has_flags:
            irregular.add("empty label cells, read as no label applying", lines[row])
    irregular.show(source)
    if not any(labels):
        raise KimCNNError(f"{source} has no row with both a text and a label. Check the file.")
    kept = np.flatnonzero([label is not None for label in labels])
    given: list[Any] = [label for label in labels if label is not None]
    return Examples(found.texts.take(kept), given, np.asarray(lines)[kept])


def _texts(
    layout: Layout, rows: Iterator[Row], source: str, irregular: Irregularities
) -> Iterator[tuple[int, str, Sequence[Any]]]:
    width, keys = len(layout.names), list(map(column_key, layout.names))
    named = [i for i, key in enumerate(keys) if key or not layout.header]
    last = max([*named, *layout.text, *layout.labels])
    # Joined files repeat their header. In a lone column, it could as well be a text.
    header = keys if layout.header and width > 1 else None
    for line, cells in rows:
        if len(cells) > last + 1 and not all(map(is_blank, cells[last + 1 :])):
            if last not in layout.text or not all(map(is_blank, cells[width:])):
                raise KimCNNError(
                    f"{source}, line {line}: every row must have {last + 1} cells; this one has "
                    f"{len(cells)}. Remove the extra one, or quote a text that holds the delimiter."
                )
            irregular.add("rows that spill into unnamed columns, which are not read", line)
        cells = cells if len(cells) >= width else [*cells, *[""] * (width - len(cells))]
        if len(layout.text) > 1 or not isinstance(text := cells[layout.text[0]], str):
            parts = (_cell(layout, cells, i, source, line) for i in layout.text)
            text = "\n".join(p if isinstance(p, str) else " ".join(p) for p in parts if p)
        is_like = header and header[last] == column_key(str(cells[last])[:100])
        if is_like and header == [column_key(str(cell or "")) for cell in cells[:width]]:
            irregular.add("repeated headers skipped", line)
        else:
            yield line, text, cells


def _labelled(
    layout: Layout, rows: Iterator[Row], source: str, irregular: Irregularities
) -> Iterator[tuple[int, str, Cell]]:
    export, texts = layout.export, _texts(layout, rows, source, irregular)
    if not (export and export.left_out):
        return ((line, text, _label(layout, cells, source, line)) for line, text, cells in texts)

    def votes() -> Iterator[Vote]:
        for line, text, cells in texts:
            verdict, who = (
                "" if i is None else str(cells[i]) for i in (layout.verdict, layout.annotator)
            )
            verdict, label = verdict.strip().lower(), _label(layout, cells, source, line)
            if verdict in export.left_out and not (verdict == label == "reject"):
                irregular.add(
                    f"rows left out for {layout.names[layout.verdict or 0]} = {verdict}", line
                )
                if verdict == "reject" and export.one_label_a_row:
                    yield Vote(line, text, label, who, agrees=False)
            elif label == "":
                irregular.add("rows left out as unanswered", line)
            else:
                yield Vote(line, text, label, who)

    return by_majority(
        votes(), export.one_label_a_row and layout.verdict not in layout.labels, irregular
    )


def _label(layout: Layout, cells: Sequence[Any], source: str, line: int) -> Cell:
    if len(layout.labels) == 1:
        return _cell(layout, cells, layout.labels[0], source, line)
    values = {i: str(_cell(layout, cells, i, source, line)).strip() for i in layout.labels}
    if not layout.flags:
        return tuple(filter(None, values.values()))
    if wrong := [value for value in values.values() if flag(value) is None]:
        raise KimCNNError(f"{source}, line {line}: a class's column holds 0 or 1; got {wrong}.")
    return tuple(layout.names[i] or str(i + 1) for i, value in values.items() if flag(value))


def _cell(layout: Layout, cells: Sequence[Any], i: int, source: str, line: int) -> Cell:
    if (cell := cell_text(cells[i])) is NESTED:
        raise KimCNNError(
            f"{source}, line {line}: texts and labels must be plain values or lists of them; "
            f"column {layout.names[i]!r} holds nested ones. Choose another, or flatten this one."
        )
    return cell
