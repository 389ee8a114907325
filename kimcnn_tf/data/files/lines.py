"""Open a file or standard input as bytes, and decode it into numbered lines or one text."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import gzip
import io
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kimcnn_tf.data.files.mail import MAIL_SUFFIX, read_mail
from kimcnn_tf.errors import KimCNNError

Line = tuple[int, str]  # its number from 1, and its text with the line ending

STDIN = Path("-")
MAX_LINE = 200_000_000  # characters; also the limit of a JSON array, which is read whole
_BUFFER_BYTES = 2**16  # the line ending is decided from this much of the file
_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_ERRORS = (zipfile.BadZipFile, RuntimeError)  # the latter for a password or an unknown method


def suffix(path: Path) -> str:
    """Return the suffix that names a file's format, such as "csv" for "a.CSV.gz"."""
    name = uncompressed_name(path)
    if _is_zip(path):
        # `open_bytes` reports an archive that cannot be read.
        with (
            contextlib.suppress(*_ZIP_ERRORS, OSError, KimCNNError),
            zipfile.ZipFile(path) as archive,
        ):
            name = _only_member(archive, path)
    return Path(name).suffix.lower().removeprefix(".")


def uncompressed_name(path: Path) -> str:
    """Return a file's name without the suffix of its compression."""
    if path.suffix.lower() in (".gz", ".bz2", ".zip"):
        return path.stem
    return path.name


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file, or standard input for "-", and decompress it if it is gzip, bzip2 or zip."""
    try:
        is_stdin = path == STDIN
        raw = io.FileIO(sys.stdin.fileno() if is_stdin else path, closefd=not is_stdin)
        with io.BufferedReader(raw, _BUFFER_BYTES) as file:
            if file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
                yield gzip.GzipFile(fileobj=file)
            elif path.suffix.lower() == ".bz2":
                yield bz2.BZ2File(file)
            elif _is_zip(path):
                yield _open_member(file, path)
            else:
                yield file
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise KimCNNError(f"Cannot read {path} ({cause}). Check the path and the file.") from error


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _open_member(file: Any, path: Path) -> Any:
    """Open the one file in a zip archive."""
    try:
        archive = zipfile.ZipFile(file)
        if "xl/workbook.xml" in archive.namelist():  # the archive is itself a workbook
            file.seek(0)
            return file
        member: Any = archive.open(_only_member(archive, path))
    except _ZIP_ERRORS as error:
        raise KimCNNError(f"Cannot unzip {path} ({error}). Unpack it yourself.") from error
    return io.BufferedReader(member, _BUFFER_BYTES)


def _only_member(archive: zipfile.ZipFile, path: Path) -> str:
    """Return the name of an archive's file. Hidden ones, such as macOS adds, do not count."""
    files = [member.filename for member in archive.infolist() if not member.is_dir()]
    names = [name for name in files if not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise KimCNNError(
            f"A zip archive must hold one file; {path} has {len(names):,}: {names!r:.100}. "
            "Unpack it, and name the files that you mean."
        )
    return names[0]


def read_document(path: Path, encoding: str) -> str:
    """Return a whole file as one text, which for an e-mail is its subject and its body."""
    with open_bytes(path) as file:
        if suffix(path) == MAIL_SUFFIX:
            return read_mail(file, _codec(encoding))
        return "".join(line for _, line in read_lines(file, path, encoding))


def read_lines(file: Any, path: Path, encoding: str) -> Iterator[Line]:
    """Yield the numbered lines of a file from `open_bytes`, with their endings."""
    codec = _codec(encoding)
    newline = _newline_mode(file.peek(_BUFFER_BYTES))
    # Bad bytes are escaped here and refused below, so that the error can name their line.
    text = io.TextIOWrapper(file, codec, errors="surrogateescape", newline=newline)
    number = 1
    try:
        while line := text.readline(MAX_LINE):
            line.encode()  # fails on an escaped byte
            # UTF-16 without a byte-order mark is valid UTF-8, with a NUL beside each letter.
            if number == 1 and line.count("\0") > len(line) / 4:
                raise UnicodeError
            if len(line) == MAX_LINE:
                raise KimCNNError(
                    f"{path}, line {number}: over {MAX_LINE:,} characters, which is the limit. "
                    "Shorten or split the line."
                )
            yield number, line
            number += 1
    except UnicodeError:
        raise KimCNNError(
            f"{path}, line {number}, is not {encoding} text. Name the file's encoding, "
            "as in --encoding cp1252 or --encoding utf-16, or save it as UTF-8."
        ) from None


def _codec(encoding: str) -> str:
    """Return the codec for `--encoding`. For UTF-8, it is one that skips a byte-order mark."""
    try:
        if codecs.lookup(encoding).name == "utf-8":
            return "utf-8-sig"
        "".encode(encoding)  # fails on a codec that is not for text, such as "hex"
    except LookupError:
        raise KimCNNError(f"--encoding must be a name such as cp1252; got {encoding!r}.") from None
    return encoding


def _newline_mode(head: bytes) -> str:
    """Return `TextIOWrapper`'s `newline` for a file that starts with these bytes.

    Among lines that end in LF, a lone CR is part of a text. It ends a line only in a file
    where CRs prevail.
    """
    num_cr = head.count(b"\r")
    num_lf = head.count(b"\n")
    max_cr_per_lf = 1 if head.endswith(b"\r") else 3
    has_only_cr = num_cr > 0 and num_lf == 0
    if has_only_cr or num_cr > num_lf * max_cr_per_lf + 1:
        return ""  # any ending ends a line
    return "\n"
