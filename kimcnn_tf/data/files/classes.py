"""Data kept as a folder for each class, or as a file for each class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from kimcnn_tf.data.files.formats import TABLE_SUFFIXES, is_fasttext
from kimcnn_tf.data.files.lines import read_lines, suffix
from kimcnn_tf.data.files.table import Irregularities, Row, Table
from kimcnn_tf.errors import KimCNNError

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "readme", "readme.txt", "readme.md")


def read_classes(paths: Sequence[Path], encoding: str, irregular: Irregularities) -> Table:
    """`paths` are the classes, or the one folder that holds them."""
    entries = _entries(paths[0], irregular) if len(paths) == 1 else list(paths)
    names = {path.name.lower().partition(".")[0] for path in entries}
    if "train" in names and names & {"test", "dev", "val", "valid", "validation"}:
        raise KimCNNError(
            f"Several files or folders are read as one class each; got the splits {sorted(names)}. "
            "Pass them apart, to --data, --dev and --test."
        )
    folders = [path for path in entries if path.is_dir()]
    if not folders:
        return Table(_file_for_each_class(entries, encoding, irregular), fixed=True)
    for path in entries:
        if not path.is_dir():
            irregular.add("files skipped outside the class folders", path.name)
    return Table(_folder_for_each_class(folders, encoding, irregular), fixed=True)


def _entries(folder: Path, irregular: Irregularities) -> list[Path]:
    entries = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _CLUTTER:
            irregular.add("hidden, system and README files skipped", path.name)
        else:
            entries.append(path)
    return entries


def _folder_for_each_class(
    folders: list[Path], encoding: str, irregular: Irregularities
) -> Iterator[Row]:
    number = 0
    for folder in folders:
        for path in _entries(folder, irregular):
            if path.is_dir():
                raise KimCNNError(
                    f"A class folder holds one file for each text; {path} is a folder. "
                    f"If {folder} holds the classes, name it instead."
                )
            number += 1
            text = "".join(line for _, line in read_lines(path, encoding))
            yield Row(number, [text.strip(), folder.name])


def _file_for_each_class(
    files: list[Path], encoding: str, irregular: Irregularities
) -> Iterator[Row]:
    if tables := [path for path in files if suffix(path) in TABLE_SUFFIXES]:
        raise KimCNNError(
            f"A class's file holds one plain text on each line; {tables[0]} is a table. "
            "Name one table alone, or join the tables into one."
        )
    plain = [Path(path.name.removesuffix(".gz")) for path in files]
    # pos.txt and neg.txt, or reviews.pos and reviews.neg.
    by_suffix = len(plain) > 1 and len({path.stem for path in plain}) == 1
    for path, name in zip(files, plain, strict=True):
        irregular.add("files read with a text on each line", path.name)
        for number, line in read_lines(path, encoding):
            if number == 1 and is_fasttext([line]):
                raise KimCNNError(
                    f"A class's file holds plain texts; {path} has fastText labels. Name it alone."
                )
            if line.strip():
                yield Row(number, [line.strip(), name.suffix[1:] if by_suffix else name.stem])
            else:
                irregular.add("empty rows skipped", f"{path.name}, line {number}")
