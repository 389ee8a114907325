"""Write labelled rows back with all their columns: a model's mistakes, or an audited table.

The rows are read from their files again and wait on disk, so memory does not follow their size.
"""

import codecs
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.data.examples import Examples, RowLine, Spool
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import row_as_json, rows_as_csv
from kimcnn_tf.files.layout import DOUBT, SUGGESTED_LABEL, Notes, names_beside
from kimcnn_tf.files.source import RowNumbers, Source
from kimcnn_tf.text.texts import chunks, to_bytes, without_surrogates
from kimcnn_tf.writing import atomic_write


class Addition(NamedTuple):
    """The new cells of the example that has this `line_of` and this text."""

    line: RowLine
    text: bytes
    cells: Sequence[Any]


def write_rows(
    path: Path, examples: Examples, names: Sequence[str], rows: Iterable[Addition], overwrite: bool
) -> None:
    """Write these rows of the examples' files, in this order, with the added columns `names`."""
    added = {(row.line, hash(row.text)): (rank, row.cells) for rank, row in enumerate(rows)}
    own = _column_names(examples.sources)
    header = [*names_beside(own, names), *names]
    ranks = []

    def chosen_rows() -> Iterator[bytes]:
        for key, cells in _read_again(examples, own):
            if key in added:
                rank, new_cells = added.pop(key)
                ranks.append(rank)
                yield _spell([[*cells, *new_cells]], header, path)

    lines = Spool.write(chosen_rows())
    _write(path, header, lines.take(np.argsort(ranks)), overwrite)


def write_audited(
    path: Path, examples: Examples, doubtful: Iterable[Addition], overwrite: bool
) -> None:
    """Write every row of the examples' files in order, with a suggested label and a doubt."""
    added = {(row.line, hash(row.text)): row.cells for row in doubtful}
    names = [SUGGESTED_LABEL, DOUBT]
    own = _column_names(examples.sources)
    if set(names) <= set(own):  # an earlier audit's
        own = [name for name in own if name not in names]
    header = [*names_beside(own, names), *names]
    rows = ([*cells, *added.get(key, (None, None))] for key, cells in _read_again(examples, own))
    batches = chunks(rows, lambda cells: sum(len(cell) for cell in cells if isinstance(cell, str)))
    _write(path, header, Spool.write(_spell(each, header, path) for each in batches), overwrite)


def check_one_table(examples: Examples, path: Path) -> None:
    """Refuse files that could not be trained on again once they are written as one table."""
    layouts = [source.layout for source in examples.sources if source.layout.text_columns]
    used = {tuple(map(str, [*each.text_columns, *each.label_columns])) for each in layouts}
    columns = [column for each in layouts for column in (*each.text_columns, *each.label_columns)]
    is_nested = any(column.keys for column in columns) or any(
        map(_has_token_lists, examples.sources)
    )
    if path.suffix.lower() == ".csv" and is_nested:
        raise KimCNNError("CSV cannot hold nested texts or labels. Give --out a .jsonl file.")
    if len(used) > 1 or any(layout.is_flattened for layout in layouts):
        raise KimCNNError(
            "--out writes one plain table, so the data must be tables whose texts and labels have "
            "the same columns. Audit each file apart, or correct the labels in their own tool."
        )


def _has_token_lists(source: Source) -> bool:
    """Return whether the first text is a list of tokens."""
    return any(
        isinstance(cells[column.position], list)
        for _, cells, _ in itertools.islice(source.rows(Notes()), 1)
        for column in source.layout.text_columns
    )


def _column_names(sources: Sequence[Source]) -> list[str]:
    return list(dict.fromkeys(name for source in sources for name in source.column_names()))


def _read_again(
    examples: Examples, names: Sequence[str]
) -> Iterator[tuple[tuple[RowLine, int], list[Any]]]:
    """Yield each row's key and its cells. The files of classes share their line numbers."""
    for source in examples.sources:
        numbers = RowNumbers()
        own_names = source.column_names()
        prefix = without_surrogates(source.name)
        for line, cells, _ in source.rows(Notes(), numbers=numbers):
            place = numbers(line) if examples.files is None else f"{prefix}:{numbers(line)}"
            by_name = dict(zip(own_names, cells, strict=True))
            text = to_bytes(source.text(cells, line) or "")
            yield (place, hash(text)), list(map(by_name.get, names))


def _spell(rows: Sequence[Sequence[Any]], header: Sequence[str], path: Path) -> bytes:
    named: list[Mapping[str, Any]] = [dict(zip(header, cells, strict=True)) for cells in rows]
    if path.suffix.lower() == ".csv":
        return to_bytes(rows_as_csv(named, header, header=False))
    return to_bytes("".join(map(row_as_json, named)))


def _write(path: Path, header: Sequence[str], lines: Spool, overwrite: bool) -> None:
    with atomic_write(path, overwrite) as file:
        if path.suffix.lower() == ".csv":
            names = to_bytes(rows_as_csv([], header))
            # Without the mark, Excel does not take a file for UTF-8.
            is_ascii = all(line.isascii() for line in itertools.chain([names], lines))
            file.write(names if is_ascii else codecs.BOM_UTF8 + names)
        file.writelines(lines)
