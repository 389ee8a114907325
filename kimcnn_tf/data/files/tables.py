"""Tell several tables from a file for each class, and decide which options suit each table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kimcnn_tf.data.files.class_folders import list_folder, refuse_splits
from kimcnn_tf.data.files.columns import column_key
from kimcnn_tf.data.files.dialect import DELIMITERS
from kimcnn_tf.data.files.formats import FORMAT_BY_SUFFIX, is_fasttext
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.layout import FileOptions
from kimcnn_tf.data.files.lines import open_bytes, read_lines, suffix
from kimcnn_tf.data.files.sheets import is_labelling_sheet
from kimcnn_tf.data.files.sniffer import LayoutSniffer
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import quiet


class TableFile(NamedTuple):
    """A labelled table, and the options to read it with."""

    path: Path
    options: FileOptions


def find_tables(paths: Sequence[Path], options: FileOptions) -> list[TableFile]:
    """Return the tables that `--data` names, or none if it names a file or folder for each class.

    Args:
        paths: Files or folders. A single folder may hold the shards of one table.
        options: What the user said about the layout.
    """
    if len(paths) == 1:
        if not paths[0].is_dir():
            return [TableFile(path=paths[0], options=options)]
        paths = _list_shards(paths[0], options.encoding)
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
        tables.append(TableFile(path=path, options=table_options))
    return tables


def _list_shards(folder: Path, encoding: str) -> list[Path]:
    """Return the folder's files if they are all tables, and otherwise none."""
    entries = list_folder(folder, Irregularities())
    shards = [path for path in entries if path.name != "_SUCCESS"]  # Spark's marker
    if not all(_is_table(path, encoding) for path in shards):
        return []
    refuse_splits(shards)
    return shards


def _is_table(path: Path, encoding: str) -> bool:
    """Return whether a file's suffix or its first line shows that it holds more than texts."""
    if path.is_dir():
        return False
    if suffix(path) in FORMAT_BY_SUFFIX:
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
