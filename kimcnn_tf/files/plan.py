"""Decide what some paths are: tables and their shards, documents, or the texts of each class."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.delimited import split_anywhere
from kimcnn_tf.files.layout import (
    FILE_COLUMN,
    LABEL_NAMES,
    TEXT_NAMES,
    FileOptions,
    Notes,
    column_keys,
)
from kimcnn_tf.files.mail import is_mail
from kimcnn_tf.files.opening import FORMAT_BY_SUFFIX, InputFile, uncompressed_name
from kimcnn_tf.files.sniffer import is_fasttext, unlabelled_mail_error

# Spark's part-00000, Hive's 000000_0 and Hugging Face's train-00000-of-00002.
_SHARD_NAME = re.compile(r"part-([mr]-)?\d{5}|\d{6}_0(\.gz)?$|(?P<split>.+)-\d{5}-of-\d{5}")
_SPLIT_NAME = re.compile(r"(split=)?(train|test|dev|val|valid|validation)(?![a-z=])")
_PARTITION_NAME = re.compile(r"([^=]+)=(.*)")
_MARKER_NAME = re.compile(r"_(SUCCESS|temporary|started_|committed_|(common_|spark_)?metadata)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_UNREAD_SUFFIXES = ("arrow", "avro", "orc", "deflate", "lz4", "snappy", "zst")
_IGNORED_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "readme", "readme.txt", "readme.md")
_HELD_OUT_NAMES = {"test", "dev", "val", "valid", "validation"}  # beside "train", these are splits

Kind = Literal["tables", "documents", "class folders", "class files"]


class Plan(NamedTuple):
    """The files to read, in order. The file of a class has that class in its `partition`."""

    name: str  # of all the paths, for messages
    kind: Kind
    files: list[InputFile]
    labelled: bool


def plan(paths: Sequence[Path], options: FileOptions, labelled: bool) -> Plan:
    """Return what the paths hold, and warn of the files that are passed over."""
    name = ", ".join(map(str, paths))
    notes = Notes()
    kind, files = _list_files(paths, options, labelled, notes)
    notes.warn(name)
    return Plan(name=name, kind=kind, files=files, labelled=labelled)


def _list_files(
    paths: Sequence[Path], options: FileOptions, labelled: bool, notes: Notes
) -> tuple[Kind, list[InputFile]]:
    if len(paths) == 1 and not paths[0].is_dir():
        return "tables", [InputFile(paths[0], options.encoding)]
    entries = [entry for path in paths for entry in _expand(path, options, labelled, notes)]
    # Spark writes a file for a partition with no rows. One file stays, if all are empty.
    entries = [path for path in entries if not _is_empty_shard(path)] or entries[:1]
    folders = [path for path in entries if path.is_dir()]
    if not labelled and len(folders) == len(entries):
        return "documents", _documents(folders, options.encoding, notes)

    files = [
        InputFile(path, options.encoding, _partition(path)) for path in entries if not path.is_dir()
    ]
    tables = [file for file in files if _is_table(file)]
    if labelled and not tables:
        if len(entries) == 1 and folders:
            entries = list(_list_folder(folders[0], notes))
            files = [InputFile(path, options.encoding) for path in entries if path.is_file()]
        _refuse_split_classes(entries)
        folders = [entry for entry in entries if entry.is_dir()]
        if not folders:
            return "class files", _class_files(files)
        for file in files:
            notes.add("files skipped outside the class folders", file.path.name)
        return "class folders", _class_folders(folders, options.encoding, notes)

    others = folders
    if labelled and not (options.format or options.delimiter or options.header is not None):
        others = folders + [file.path for file in files if file not in tables]
    if others:
        raise KimCNNError(
            f"Several paths must all be tables, or all be of another kind; {others[0]} is not "
            "plainly a table. If it is one, give it a header or a suffix such as .csv."
        )
    path, count = Counter(path.resolve() for path in entries).most_common(1)[0]
    if labelled and count > 1:  # its rows would be both trained and tested on
        raise KimCNNError(f"Each table may be named once; got {path} twice. Remove one.")
    if FILE_COLUMN in options.label_column:
        for file in files:
            file.partition[FILE_COLUMN] = Path(uncompressed_name(file.path)).stem
    return "tables", files


def shard_group(file: InputFile) -> tuple[Path, str] | None:
    """Return what the shards of one table share, or None for a file that is not named as one."""
    if not _SHARD_NAME.match(file.path.name):
        return None
    return _home(file.path), file.suffix


def _expand(path: Path, options: FileOptions, labelled: bool, notes: Notes) -> list[Path]:
    """Return the files of the table that a folder holds, or else the path itself."""
    if not path.is_dir():
        return [path]
    files = [InputFile(each, options.encoding) for each in _walk(path, Notes())]
    is_flat = all(_home(file.path, path) == path for file in files)
    is_one_table = is_flat and all(map(_is_table, files))
    is_nested_parquet = not is_one_table and all(file.suffix == "parquet" for file in files)
    if is_nested_parquet or any(map(shard_group, files)):
        return _check_shards(path, files, notes)
    if files and (is_one_table or (options.format and not labelled)):
        _refuse_splits(path, [file.path for file in files])
        return [file.path for file in files]
    return [path]


def _check_shards(folder: Path, files: list[InputFile], notes: Notes) -> list[Path]:
    """Return the shards among a folder's files, and refuse any that may not be one table."""
    shards = [file for file in files if shard_group(file)] or files
    paths = [file.path for file in shards]
    _refuse_splits(folder, paths)
    homes = {_home(path, folder) for path in paths}
    if len(homes) > 1:
        raise KimCNNError(
            f"{folder} has shards in {len(homes)} folders, such as {min(homes)} and {max(homes)}, "
            "which may be classes or separate tables. Name the one that you mean, or give the "
            "folders names such as label=billing."
        )
    if shards[0].suffix in _UNREAD_SUFFIXES:
        raise KimCNNError(
            f"Shards must be Parquet, or text that is plain, gzip or bzip2; got {shards[0]}. "
            "Export the table as Parquet."
        )
    for file in sorted(set(files) - set(shards), key=str):
        if file.suffix in FORMAT_BY_SUFFIX and _home(file.path, folder) in homes:
            raise KimCNNError(
                f"{folder} holds shards and also {file.path.name}, which may or may not be part of "
                "their table. Move that file out, or name the files that you mean."
            )
        notes.add("files skipped that are not shards", file.path.name)
    return paths


def _documents(folders: list[Path], encoding: str, notes: Notes) -> list[InputFile]:
    files = [InputFile(path, encoding) for folder in folders for path in _walk(folder, notes)]
    for file in files:
        if file.suffix in FORMAT_BY_SUFFIX:
            raise KimCNNError(
                f"A folder must hold either documents or the shards of one table; the table {file} "
                "lies among other files or folders. Name that table, or move it out."
            )
    return files


def _refuse_split_classes(entries: list[Path]) -> None:
    names = {entry.name.lower().partition(".")[0] for entry in entries}
    if "train" in names and names & _HELD_OUT_NAMES:
        raise KimCNNError(
            f"These files or folders would be read as one data set, but {sorted(names)} look like "
            "splits. Pass them separately."
        )


def _class_folders(folders: list[Path], encoding: str, notes: Notes) -> list[InputFile]:
    texts = []
    for folder in folders:
        for path in _list_folder(folder, notes):
            if path.is_dir():
                raise KimCNNError(
                    f"A class folder holds one file for each text; {path} is a folder. "
                    f"If {folder} holds the classes, name it instead."
                )
            texts.append(InputFile(path, encoding, {"label": folder.name.removeprefix("label=")}))
    return texts


def _class_files(files: list[InputFile]) -> list[InputFile]:
    """Give each file a class: its stem, or its suffix in names like reviews.pos, reviews.neg."""
    names = [Path(uncompressed_name(file.path)) for file in files]
    share_stem = len(names) > 1 and len({name.stem for name in names}) == 1
    for file, name in zip(files, names, strict=True):
        if is_mail(file):
            raise unlabelled_mail_error(file)
        if _is_table(file):
            raise KimCNNError(
                f"A class's file holds one plain text on each line; {file} is a table. "
                "Keep tables and the files of classes in separate folders."
            )
        file.partition = {"label": name.suffix.removeprefix(".") if share_stem else name.stem}
    return files


def _is_table(file: InputFile) -> bool:
    """Return whether a file's name or its first line shows that it holds more than texts."""
    if shard_group(file) or file.suffix in FORMAT_BY_SUFFIX:
        return True
    first_line = file.first_text().partition("\n")[0]
    keys = column_keys(split_anywhere(first_line))
    has_header = not keys.isdisjoint(TEXT_NAMES) and not keys.isdisjoint(LABEL_NAMES)
    return has_header or is_fasttext([first_line]) or bool(re.match(r"__\w+__\S+ ", first_line))


def _is_empty_shard(path: Path) -> bool:
    return bool(_SHARD_NAME.match(path.name)) and path.is_file() and path.stat().st_size == 0


def _list_folder(folder: Path, notes: Notes) -> Iterator[Path]:
    """Yield a folder's files and folders in order of name, without those that hold no data.

    Of a Maildir, yield the mails that have been delivered.
    """
    paths = sorted(folder.iterdir())
    inner = [path for path in paths if not path.name.startswith(".") and path.is_dir()]
    if folder / "cur" in inner and {path.name for path in inner} <= {"cur", "new", "tmp"}:
        paths = [mail for path in inner if path.name != "tmp" for mail in sorted(path.iterdir())]
    for path in paths:
        if path.name == "_delta_log":
            raise KimCNNError(
                f"{folder} is a Delta table, whose files may hold deleted rows. "
                "Export it as plain Parquet."
            )
        is_loop = path.is_dir() and folder.resolve().is_relative_to(path.resolve())
        if path.name.startswith(".") or path.name.lower() in _IGNORED_NAMES:
            notes.add("hidden, system and README files skipped", path.name)
        elif is_loop or not (path.is_file() or path.is_dir()):
            notes.add("broken links and special files skipped", path.name)
        elif not _MARKER_NAME.match(path.name):
            yield path


def _walk(folder: Path, notes: Notes) -> Iterator[Path]:
    for path in _list_folder(folder, notes):
        if path.is_dir():
            yield from _walk(path, notes)
        else:
            yield path


def _partition(path: Path) -> dict[str, str | None]:
    """Return the columns of the `key=value` folders directly above a file. The nearest wins."""
    columns: dict[str, str | None] = {}
    for folder in path.parent.relative_to(_home(path)).parts:
        key, _, value = map(unquote, folder.partition("="))
        columns[key] = None if value == _NULL_PARTITION else value
    return columns


def _home(path: Path, top: Path | None = None) -> Path:
    """Return the nearest folder above a file that is not a `key=value` one, or else is `top`."""
    home = path.parent
    while home != top and _PARTITION_NAME.fullmatch(home.name):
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
