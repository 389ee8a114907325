"""Tell several tables from a file for each class, and decide which options suit each table."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kimcnn_tf.data.files.cells import SAMPLE_ROWS
from kimcnn_tf.data.files.class_folders import list_folder, refuse_splits
from kimcnn_tf.data.files.columns import LABEL_NAMES, TEXT_NAMES, column_key
from kimcnn_tf.data.files.dialect import DELIMITERS, NO_DELIMITER, parse_delimiter, sniff_dialect
from kimcnn_tf.data.files.formats import FORMAT_BY_SUFFIX, is_fasttext
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.layout import FileOptions, Layout
from kimcnn_tf.data.files.lines import open_bytes, read_lines, suffix
from kimcnn_tf.data.files.shards import is_shard, list_shards, partition_columns, walk
from kimcnn_tf.data.files.sheets import is_labelling_sheet
from kimcnn_tf.data.files.sniffer import LayoutSniffer
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import quiet


class TableFile(NamedTuple):
    """A table or a shard, the options to read it with, and the columns of its folders."""

    path: Path
    options: FileOptions
    partition: dict[str, str | None]

    def sniffer(self, labelled: bool, irregularities: Irregularities) -> LayoutSniffer:
        """Return the sniffer that decides this file's layout."""
        return LayoutSniffer(
            path=self.path,
            options=self.options,
            labelled=labelled,
            irregularities=irregularities,
            partition=self.partition,
        )

    def layout(self, labelled: bool) -> Layout:
        """Return the file's layout, and log nothing."""
        with quiet("kimcnn_tf"), open_bytes(self.path) as file:
            layout, _ = self.sniffer(labelled, Irregularities()).sniff(file)
        return layout


def find_tables(paths: Sequence[Path], options: FileOptions) -> list[TableFile]:
    """Return the tables that `--data` names, or none if it names a file or folder for each class.

    Args:
        paths: Files or folders. A folder may hold the shards of one table.
        options: What the user said about the layout.
    """
    if len(paths) == 1 and not paths[0].is_dir():
        return [TableFile(path=paths[0], options=options, partition={})]
    paths = _expand_folders(paths)
    if len(paths) == 1 and paths[0].is_dir():
        paths = _list_tables(paths[0], options.encoding)
    if not any(_is_table(path, options.encoding) for path in paths):
        return []

    _refuse_repeats(paths)
    names = {path: _column_names(path, options) for path in paths}
    all_names = [name for table_names in names.values() for name in table_names]
    tables = []
    for path in paths:
        _require_table(path, names[path], options)
        table_options = _sheet_options(path, options)
        if table_options is None:
            table_options = replace(
                options,
                text_column=_columns_for(options.text_column, "text", names[path], all_names),
                label_column=_columns_for(options.label_column, "label", names[path], all_names),
            )
        partition = partition_columns(path)
        tables.append(TableFile(path=path, options=table_options, partition=partition))
    return _share_layouts(tables, labelled=True)


def find_unlabelled_tables(paths: Sequence[Path], options: FileOptions) -> list[TableFile]:
    """Return the files whose rows are the texts, or none if `paths` is one folder of documents."""
    if len(paths) == 1 and not paths[0].is_dir():
        return [TableFile(path=paths[0], options=options, partition={})]
    paths = _expand_folders(paths)
    if len(paths) == 1 and paths[0].is_dir():
        if options.format:
            paths = list(walk(paths[0], Irregularities()))
        else:
            paths = _list_tables(paths[0], options.encoding)
    tables = [
        TableFile(path=path, options=options, partition=partition_columns(path)) for path in paths
    ]
    return _share_layouts(tables, labelled=False)


def _expand_folders(paths: Sequence[Path]) -> list[Path]:
    """Return what `list_shards` does, and warn of the files that it skips."""
    irregularities = Irregularities()
    files = list_shards(paths, irregularities)
    irregularities.warn(", ".join(map(str, paths)))
    return files


def _list_tables(folder: Path, encoding: str) -> list[Path]:
    """Return the folder's files if their first lines show them all to be tables, or else none."""
    files = list(list_folder(folder, Irregularities()))
    try:
        if not all(_is_table(path, encoding) for path in files):
            return []
    except KimCNNError:  # the reader of documents or classes reports the file
        return []
    refuse_splits(files)
    return files


def _share_layouts(tables: Sequence[TableFile], labelled: bool) -> list[TableFile]:
    """Give the shards of each table one layout, since a small shard alone could be misjudged."""
    groups: dict[tuple[Path, str], list[TableFile]] = {}
    for table in tables:
        if is_shard(table.path):
            home = table.path.parents[len(table.partition)]
            groups.setdefault((home, suffix(table.path)), []).append(table)
    shared = {}
    for shards in groups.values():
        largest = max(shards, key=lambda shard: shard.path.stat().st_size)
        options = _shared_options(shards[0], largest, labelled)
        for shard in shards:
            quoting = options.quoting or _small_shard_quoting(shard.path, largest.path, options)
            shared[shard.path] = shard._replace(options=replace(options, quoting=quoting))
    return [shared.get(table.path, table) for table in tables]


def _shared_options(first: TableFile, largest: TableFile, labelled: bool) -> FileOptions:
    """Return options that read every shard as the largest one is read."""
    layout = largest.layout(labelled)
    options = largest.options
    if layout.format in ("lines", "fasttext"):
        return replace(options, format=layout.format)
    if layout.export or (labelled and not layout.label_columns):  # the latter has no rows
        return options

    def names(columns: Sequence[int]) -> list[str]:
        return [layout.column_names[column] or str(column + 1) for column in columns]

    options = replace(
        options, text_column=names(layout.text_columns), label_column=names(layout.label_columns)
    )
    if not layout.dialect:
        return options
    if options.header is None and not layout.header_line:
        _refuse_lone_header(first, labelled)
    delimiter = layout.dialect.delimiter
    return replace(
        options,
        format="csv",
        delimiter="none" if delimiter == NO_DELIMITER else delimiter,
        header=bool(layout.header_line),
    )


def _small_shard_quoting(path: Path, largest: Path, options: FileOptions) -> str | None:
    """Return the quoting that the largest shard's rows settle, or None to let a shard decide."""
    delimiter = parse_delimiter(options.delimiter)
    if not delimiter or path == largest:
        return None
    lines = _first_lines(path, options.encoding)
    if len(lines) == SAMPLE_ROWS or not any('"' in line for line in lines):
        return None
    lines += _first_lines(largest, options.encoding)
    return sniff_dialect(lines, delimiter, None).quoting


def _first_lines(path: Path, encoding: str) -> list[str]:
    with open_bytes(path) as file:
        return [line for _, line in itertools.islice(read_lines(file, path, encoding), SAMPLE_ROWS)]


def _refuse_lone_header(first: TableFile, labelled: bool) -> None:
    """Refuse a header in the first shard, when another has none: it would be read as a row."""
    with quiet("kimcnn_tf"), open_bytes(first.path) as file:
        layout, _ = first.sniffer(labelled, Irregularities()).sniff_table(file)
    if not set(map(column_key, layout.column_names)).isdisjoint(TEXT_NAMES + LABEL_NAMES):
        raise KimCNNError(
            f"Either all shards have a header or none does; {first.path} has one, and a later "
            "shard has not. Join the shards into one file."
        )


def _is_table(path: Path, encoding: str) -> bool:
    """Return whether a file's name or its first line shows that it holds more than texts."""
    if path.is_dir():
        return False
    if is_shard(path) or suffix(path) in FORMAT_BY_SUFFIX:
        return True
    if not path.is_file():  # a pipe cannot be read twice
        return False
    with open_bytes(path) as file:
        _, first_line = next(read_lines(file, path, encoding), (1, ""))
    keys = {column_key(cell) for cell in re.split(f"[{DELIMITERS}]", first_line.strip())}
    return is_fasttext([first_line]) or {"text", "label"} <= keys


def _refuse_repeats(paths: Sequence[Path]) -> None:
    """Refuse a table that is named twice, since its rows would be both trained and tested on."""
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            raise KimCNNError(f"Each table may be named once; got {path} twice. Remove one.")
        seen.add(path.resolve())


def _require_table(path: Path, names: Sequence[str], options: FileOptions) -> None:
    """Refuse what may be one class's file or folder, in a list that also has tables."""
    is_declared = options.format or options.delimiter or options.header is not None
    has_header = any(names)
    if path.is_dir() or (
        path.is_file() and not (is_declared or has_header or _is_table(path, options.encoding))
    ):
        raise KimCNNError(
            f"Several files must all be tables, or all hold one class each; {path} is not plainly "
            "a table. If it is one, give it a header or a suffix such as .csv."
        )


def _sheet_options(path: Path, options: FileOptions) -> FileOptions | None:
    """Return the options for a file from `suggest --out`, or None for any other table.

    The user's flags describe their own tables. A sheet is as kimcnn wrote it, unless a
    spreadsheet has saved it again in the user's encoding.
    """
    for candidate in (FileOptions(), FileOptions(encoding=options.encoding)):
        if is_labelling_sheet(_column_names(path, candidate)):
            return replace(candidate, label_separator=options.label_separator)
    return None


def _columns_for(
    requested: Sequence[str], usual_name: str, names: Sequence[str], all_names: Sequence[str]
) -> Sequence[str]:
    """Return the requested columns, or the usual one if the request is meant for another table."""
    keys = set(map(column_key, names))
    requested_keys = set(map(column_key, requested))
    is_for_another = keys.isdisjoint(requested_keys) and requested_keys <= set(
        map(column_key, all_names)
    )
    if requested and is_for_another and usual_name in keys:
        return [usual_name]
    return requested


def _column_names(path: Path, options: FileOptions) -> Sequence[str]:
    """Return a file's column names, or none if it is unreadable, which reading it will report."""
    if not path.is_file():
        return []
    sniffer = LayoutSniffer(
        path=path, options=options, labelled=True, irregularities=Irregularities()
    )
    try:
        with quiet("kimcnn_tf"), open_bytes(path) as file:
            layout, _ = sniffer.sniff_table(file)
    except KimCNNError:
        return []
    return layout.column_names
