"""A file or standard input as bytes, or as numbered lines of text."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from kimcnn_tf.errors import KimCNNError

STDIN = Path("-")
MAX_LINE = 50_000_000
Line = tuple[int, str]

_NOT_TEXT = re.compile("[\udc80-\udcff]")  # what surrogateescape makes of an undecodable byte


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        source = sys.stdin.fileno() if path == STDIN else path
        with open(source, "rb", closefd=path != STDIN) as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise KimCNNError(f"Cannot read {path} ({cause}). Check the path and the file.") from error


def read_lines(path: Path, encoding: str) -> Iterator[Line]:
    """Lines with their endings, which are \\n, \\r\\n or \\r and nothing else."""
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        "".encode(codec)
    except LookupError:
        raise KimCNNError(f"--encoding must be a name such as cp1252; got {encoding!r}.") from None

    number = 0
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, codec, errors="surrogateescape", newline="")
        try:
            while line := text.readline(MAX_LINE):
                if number == 0 and line.startswith(("PAR1\x15", "PK\x03\x04")):
                    raise KimCNNError(
                        f"Parquet and xlsx are read only from a file with that suffix; {path} "
                        "holds Parquet or a zip archive. Save it as NAME.parquet or NAME.xlsx."
                    )
                # UTF-16 without a byte-order mark is valid UTF-8, with a NUL beside each letter.
                if _NOT_TEXT.search(line) or (number == 0 and line.count("\0") > len(line) / 4):
                    raise UnicodeError
                number += 1
                if len(line) == MAX_LINE:
                    raise KimCNNError(
                        f"A line may hold {MAX_LINE:,} characters; line {number} of {path} has "
                        "more. Shorten it."
                    )
                yield number, line
        except UnicodeError:
            raise KimCNNError(
                f"{path}, line {number + 1}, is not {encoding} text. Name the file's encoding, "
                "as in --encoding cp1252 or --encoding utf-16, or save it as UTF-8."
            ) from None
