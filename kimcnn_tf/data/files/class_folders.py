"""Read data that is kept as a folder for each class, or as a file for each class."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from kimcnn_tf.data.files.formats import FORMAT_BY_SUFFIX, is_fasttext
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.lines import (
    open_bytes,
    read_document,
    read_lines,
    suffix,
    uncompressed_name,
)
from kimcnn_tf.data.files.mail import MAIL_SUFFIX
from kimcnn_tf.errors import KimCNNError

_IGNORED_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "readme", "readme.txt", "readme.md")
_HELD_OUT_NAMES = {"test", "dev", "val", "valid", "validation"}  # beside "train", these are splits


def read_classes(
    paths: Sequence[Path], encoding: str, irregularities: Irregularities
) -> Iterator[tuple[int, str, str]]:
    """Yield the number, the text and the class of each example.

    A class's folder has a file for each text, and the texts are numbered through all the folders.
    A class's file has a text on each line, and the number is that of the line.

    Args:
        paths: A folder or a file for each class, or the one folder that holds those.
    """
    entries = list(paths)
    if len(paths) == 1:
        entries = list(list_folder(paths[0], irregularities))
    refuse_splits(entries)
    if any(entry.is_dir() for entry in entries):
        yield from _read_folders(entries, encoding, irregularities)
    else:
        yield from _read_files(entries, encoding, irregularities)


def refuse_splits(entries: list[Path]) -> None:
    """Refuse names such as train.txt and test.txt, which are splits and not classes."""
    names = {entry.name.lower().partition(".")[0] for entry in entries}
    if "train" in names and names & _HELD_OUT_NAMES:
        raise KimCNNError(
            f"These files or folders would be read as one data set, but {sorted(names)} look like "
            "splits. Pass them separately."
        )


def unlabelled_mail_error(path: Path) -> KimCNNError:
    """Return the error for an e-mail that should have a label, but is in no class's folder."""
    return KimCNNError(
        f"An e-mail takes its label from its folder; {path} is in no class's folder. Make a "
        "folder for each class, and name the folder that holds them."
    )


def _read_folders(
    entries: list[Path], encoding: str, irregularities: Irregularities
) -> Iterator[tuple[int, str, str]]:
    """Yield each file of each class's folder as one text."""
    numbers = itertools.count(1)
    for entry in entries:
        if not entry.is_dir():
            irregularities.add("files skipped outside the class folders", entry.name)
            continue
        for path in list_folder(entry, irregularities):
            if path.is_dir():
                raise KimCNNError(
                    f"A class folder holds one file for each text; {path} is a folder. "
                    f"If {entry} holds the classes, name it instead."
                )
            text = read_document(path, encoding)
            yield next(numbers), text.strip(), entry.name.removeprefix("label=")


def _read_files(
    paths: list[Path], encoding: str, irregularities: Irregularities
) -> Iterator[tuple[int, str, str]]:
    """Yield each line of each class's file as one text."""
    for path, class_name in zip(paths, _class_names(paths), strict=True):
        if suffix(path) == MAIL_SUFFIX:
            raise unlabelled_mail_error(path)
        irregularities.add("files read with a text on each line", path.name)
        with open_bytes(path) as file:
            for number, line in read_lines(file, path, encoding):
                if number == 1 and (suffix(path) in FORMAT_BY_SUFFIX or is_fasttext([line])):
                    raise KimCNNError(
                        f"A class's file holds one plain text on each line; {path} is a "
                        "table. Keep tables and the files of classes in separate folders."
                    )
                yield number, line.strip(), class_name


def _class_names(paths: list[Path]) -> list[str]:
    """Return each file's class: its stem, or its suffix in names like reviews.pos, reviews.neg."""
    names = [Path(uncompressed_name(path)) for path in paths]
    stems = [name.stem for name in names]
    if len(stems) > 1 and len(set(stems)) == 1:
        return [name.suffix.removeprefix(".") for name in names]
    return stems


def list_folder(folder: Path, irregularities: Irregularities) -> Iterator[Path]:
    """Yield a folder's entries in order of name, without hidden, system and README files."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _IGNORED_NAMES:
            irregularities.add("hidden, system and README files skipped", path.name)
        else:
            yield path
