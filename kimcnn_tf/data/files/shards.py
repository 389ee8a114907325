"""Find the shards of one table, as Spark and Hugging Face write them, and its folder columns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from kimcnn_tf.data.files.class_folders import list_folder
from kimcnn_tf.data.files.formats import FORMAT_BY_SUFFIX
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.lines import suffix
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.startup import require_pyarrow

if TYPE_CHECKING:
    import pyarrow.dataset

# Spark's part-00000, Hive's 000000_0 and Hugging Face's train-00000-of-00002.
_SHARD_NAME = re.compile(r"part-([mr]-)?\d{5}|\d{6}_0(\.gz)?$|(?P<split>.+)-\d{5}-of-\d{5}")
_SPLIT_NAME = re.compile(r"(split=)?(train|test|dev|val|valid|validation)(?![a-z=])")
_PARTITION_NAME = re.compile(r"([^=]+)=(.*)")
_MARKER_NAME = re.compile(r"_(SUCCESS|temporary|started_|committed_|(common_|spark_)?metadata)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_UNREAD_SUFFIXES = ("arrow", "avro", "orc", "deflate", "lz4", "snappy", "zst")


def is_shard(path: Path) -> bool:
    """Return whether a file is named as one of a table's shards."""
    return bool(_SHARD_NAME.match(path.name))


def partition_columns(path: Path) -> dict[str, str | None]:
    """Return the columns that the `key=value` folders directly above a file give to its rows."""
    columns: dict[str, str | None] = {}
    for folder in path.parents:
        match = _PARTITION_NAME.fullmatch(folder.name)
        if not match:
            break
        key, value = map(unquote, match.groups())
        columns[key] = None if value == _NULL_PARTITION else value
    return dict(reversed(columns.items()))


def walk(folder: Path, irregularities: Irregularities) -> Iterator[Path]:
    """Yield the files at any depth, in order of name, without hidden files and Spark's markers."""
    for path in list_folder(folder, irregularities):
        if path.name == "_delta_log":
            raise KimCNNError(
                f"{folder} is a Delta table, whose files may hold deleted rows. "
                "Export it as plain Parquet."
            )
        if _MARKER_NAME.match(path.name):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            yield from walk(path, irregularities)
        else:
            irregularities.add("broken links and special files skipped", path.name)


def list_shards(paths: Sequence[Path], irregularities: Irregularities) -> list[Path]:
    """Return the paths, with each folder of shards or of tables replaced by its files."""
    files = []
    for path in paths:
        shards = _folder_shards(path, irregularities) if path.is_dir() else []
        files += shards or [path]
    # Spark writes a file for a partition with no rows. One file stays, if all are empty.
    filled = [path for path in files if not (is_shard(path) and _is_empty(path))]
    return filled or files[:1]


def shard_dataset(paths: Sequence[Path]) -> pyarrow.dataset.Dataset | None:
    """Return Parquet files, or folders of them, as one data set, or None for any other input.

    The files keep the order of `list_shards`. The columns of `key=value` folders come last, and
    are strings, so that `zip=007` keeps its zeros.
    """
    irregularities = Irregularities()
    files = list_shards(paths, irregularities)
    if not all(path.is_file() and path.suffix.lower() == ".parquet" for path in files):
        return None
    source = ", ".join(map(str, paths))
    require_pyarrow(f"{source} is Parquet, which")
    import pyarrow.dataset
    import pyarrow.parquet

    irregularities.warn(source)
    is_lone_file = len(paths) == 1 and paths[0].is_file()
    keys = dict.fromkeys(key for path in files for key in partition_columns(path))
    try:
        schemas = [pyarrow.parquet.read_schema(path) for path in files]
        schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        names = [] if is_lone_file else [key for key in keys if key not in schema.names]
        partitions = pyarrow.schema([(name, pyarrow.string()) for name in names])
        return pyarrow.dataset.dataset(
            [str(path) for path in files],
            schema=pyarrow.unify_schemas([schema, partitions]),
            partitioning=pyarrow.dataset.partitioning(partitions, flavor="hive"),
        )
    except (pyarrow.ArrowException, OSError) as error:
        raise KimCNNError(
            f"{source} is not one Parquet table ({error}). Export it again."
        ) from error


def _is_empty(path: Path) -> bool:
    return path.is_file() and path.stat().st_size == 0


def _folder_shards(folder: Path, irregularities: Irregularities) -> list[Path]:
    """Return the files of the table that a folder holds, or none if it holds texts or classes."""
    files = list(walk(folder, Irregularities()))
    shards = [path for path in files if is_shard(path) or suffix(path) == "parquet"]
    homes = {_home(path, folder) for path in shards} or {folder}
    others = sorted(set(files) - set(shards))
    tables = [
        path for path in others if suffix(path) in FORMAT_BY_SUFFIX and _home(path, folder) in homes
    ]
    if tables != others and not any(map(is_shard, shards)):
        return []

    _refuse_splits(folder, shards + tables)
    if len(homes) > 1:
        raise KimCNNError(
            f"{folder} has shards in {len(homes)} folders, such as {min(homes)} and {max(homes)}, "
            "which may be classes or separate tables. Name the one that you mean, or give the "
            "folders names such as label=billing."
        )
    for path in shards:
        if suffix(path) in _UNREAD_SUFFIXES:
            raise KimCNNError(
                f"Shards must be Parquet, or text that is plain, gzip or bzip2; got {path}. "
                "Export the table as Parquet."
            )
    if tables and any(map(is_shard, shards)):
        raise KimCNNError(
            f"{folder} holds shards and also {tables[0].name}, which may or may not be part of "
            "their table. Move that file out, or name the files that you mean."
        )
    for path in sorted(set(others) - set(tables)):
        irregularities.add("files skipped that are not shards", path.name)
    return sorted(shards + tables)


def _home(path: Path, folder: Path) -> Path:
    """Return the nearest folder above a file that is not a `key=value` one, up to `folder`."""
    home = path.parent
    while home != folder and _PARTITION_NAME.fullmatch(home.name):
        home = home.parent
    return home


def _refuse_splits(folder: Path, files: Sequence[Path]) -> None:
    """Refuse a folder whose files or subfolders are named for more than one split."""
    splits = set()
    for path in files:
        shard_name = _SHARD_NAME.match(path.name)
        if shard_name and shard_name["split"] and path.parent == _home(path, folder):
            splits.add(shard_name["split"])
            continue
        matches = [_SPLIT_NAME.match(name.lower()) for name in path.relative_to(folder).parts]
        splits.update(match[0] for match in matches if match)
    if len(splits) > 1:
        raise KimCNNError(
            f"{folder} would be read as one table, but {sorted(splits)} look like splits. Name the "
            "files of one split, such as train-*."
        )
