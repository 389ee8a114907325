"""Data kept as a folder for each class, or as a file for each class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from kimcnn_tf.data.files.formats import SUFFIXES, is_fasttext
from kimcnn_tf.data.files.lines import open_bytes, read_lines, suffix
from kimcnn_tf.data.files.table import Irregularities
from kimcnn_tf.errors import KimCNNError

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "readme", "readme.txt", "readme.md")


def read_classes(
    paths: Sequence[Path], encoding: str, irregular: Irregularities
) -> Iterator[tuple[int, str, str]]:
    """Each line, text and class. `paths` are the classes, or the one folder that holds them."""
    entries = list(_entries(paths[0], irregular) if len(paths) == 1 else paths)
    names = {path.name.lower().partition(".")[0] for path in entries}
    if "train" in names and names & {"test", "dev", "val", "valid", "validation"}:
        raise KimCNNError(
            f"Several files or folders are read as one class each; got the splits {sorted(names)}. "
            "Pass them apart, to --data, --dev and --test."
        )
    plain = [Path(path.name.removesuffix(".gz")) for path in entries]
    by_suffix = len(plain) > 1 and len({name.stem for name in plain}) == 1  # as in reviews.pos
    has_folders, count = any(path.is_dir() for path in entries), 0
    for entry, name in zip(entries, plain, strict=True):
        if entry.is_dir():
            for path in _entries(entry, irregular):
                if path.is_dir():
                    raise KimCNNError(
                        f"A class folder holds one file for each text; {path} is a folder. "
                        f"If {entry} holds the classes, name it instead."
                    )
                with open_bytes(path) as file:
                    text = "".join(line for _, line in read_lines(file, path, encoding))
                yield (count := count + 1), text.strip(), entry.name
        elif has_folders:
            irregular.add("files skipped outside the class folders", entry.name)
        else:
            irregular.add("files read with a text on each line", entry.name)
            with open_bytes(entry) as file:
                for number, line in read_lines(file, entry, encoding):
                    if number == 1 and (suffix(entry) in SUFFIXES or is_fasttext([line])):
                        raise KimCNNError(
                            f"A class's file holds one plain text on each line; {entry} is a "
                            "table. Name one table alone, or join the tables into one."
                        )
                    yield number, line.strip(), name.suffix[1:] if by_suffix else name.stem


def _entries(folder: Path, irregular: Irregularities) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _CLUTTER:
            irregular.add("hidden, system and README files skipped", path.name)
        else:
            yield path
