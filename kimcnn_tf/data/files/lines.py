"""A file or standard input as bytes, or as numbered lines of text."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kimcnn_tf.errors import KimCNNError

STDIN = Path("-")
MAX_LINE = 200_000_000  # characters; also the limit of a JSON array, which is read whole
Line = tuple[int, str]


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    try:
        source = sys.stdin.fileno() if path == STDIN else path
        with io.BufferedReader(io.FileIO(source, closefd=path != STDIN), 2**16) as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise KimCNNError(f"Cannot read {path} ({cause}). Check the path and the file.") from error


def read_lines(file: Any, path: Path, encoding: str) -> Iterator[Line]:
    """Lines with their endings. Among lines that end in LF, a lone CR is part of a text."""
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        "".encode(codec)
    except LookupError:
        raise KimCNNError(f"--encoding must be a name such as cp1252; got {encoding!r}.") from None
    head, number = file.peek(2**16), 0
    ends_in_cr = head.count(b"\r") > head.count(b"\n") * (1 if head.endswith(b"\r") else 3) + 1
    newline = "" if ends_in_cr or (b"\r" in head and b"\n" not in head) else "\n"
    text = io.TextIOWrapper(file, codec, errors="surrogateescape", newline=newline)
    try:
        while line := text.readline(MAX_LINE):
            line.encode()  # fails on what surrogateescape makes of an undecodable byte
            # UTF-16 without a byte-order mark is valid UTF-8, with a NUL beside each letter.
            if number == 0 and line.count("\0") > len(line) / 4:
                raise UnicodeError
            number += 1
            if len(line) == MAX_LINE:
                raise KimCNNError(f"{path}, line {number}: over {MAX_LINE:,} characters. Cut it.")
            yield number, line
    except UnicodeError:
        raise KimCNNError(
            f"{path}, line {number + 1}, is not {encoding} text. Name the file's encoding, "
            "as in --encoding cp1252 or --encoding utf-16, or save it as UTF-8."
        ) from None
