"""Open a file or a pipe, decompress it, and decode it into lines."""

import bz2
import codecs
import contextlib
import functools
import gzip
import io
import itertools
import queue
import select
import shutil
import sys
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import webencodings

from kimcnn_tf.config import MAX_LINE, MAX_UNPACKED_BYTES
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import SAMPLE_ROWS

STDIN = Path("-")
FORMAT_BY_SUFFIX = {
    "csv": "csv",
    "tsv": "csv",
    "tab": "csv",
    "psv": "csv",
    "json": "jsonl",  # the content tells an array from JSON Lines
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "xlsx": "xlsx",
}
FORMAT_BY_MAGIC = {b"PAR1": "parquet", b"PK\3\4": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}
_GZIP_MAGIC = b"\x1f\x8b"
BLOCK_BYTES = 2**16
HEAD_SIZE = 2**20  # bytes or characters; the first lines end here, if not at `SAMPLE_ROWS`
_PAUSE_SECONDS = 0.25  # a pipe's writer that is silent for so long may be waiting for an answer

Item = TypeVar("Item")


def uncompressed_name(path: Path) -> str:
    """Return a file's name without the suffix of its compression."""
    if path.suffix.lower() in (".gz", ".bz2", ".zip"):
        return path.stem
    return path.name


class InputFile:
    """A file that can be read any number of times, or a pipe.

    A pipe's start is kept, to be sampled. The rest can be read once, unless `store` is called.

    Attributes:
        partition: The columns that the file's folders give to its rows.
    """

    def __init__(
        self, path: Path, encoding: str, partition: dict[str, str | None] | None = None
    ) -> None:
        self.path = path
        self.encoding = encoding
        self.partition = partition or {}
        self._pipe: io.FileIO | None = None
        self._pipe_start = b""
        self._copy: IO[bytes] | None = None
        if path == STDIN or not path.is_file():
            self._open_pipe()

    def __str__(self) -> str:
        return str(self.path)

    @property
    def is_pipe(self) -> bool:
        """Whether more may arrive, and can be read only once."""
        return self._pipe is not None

    @functools.cached_property
    def suffix(self) -> str:
        """The suffix that names the format, such as "csv" for "a.CSV.gz"."""
        name = uncompressed_name(self.path)
        if self.path.suffix.lower() == ".zip":
            with self.open() as member:
                name = str(member.name)
        return Path(name).suffix.lower().removeprefix(".")

    def start(self) -> bytes:
        """Return the first block of bytes, decompressed."""
        return next(self.byte_blocks(sampling=True), b"")

    def first_text(self) -> str:
        """Return the first block as text, in which to look for signs of a format."""
        return webencodings.decode(self.start(), named_encoding(self.encoding))[0]

    def is_utf8(self) -> bool:
        """Return whether the byte-order mark says UTF-8, or there is none and the user does."""
        return webencodings.decode(self.start(), named_encoding(self.encoding))[1].name == "utf-8"

    def store(self) -> None:
        """Copy a pipe to a temporary file, which can be read again."""
        if self._pipe:
            self._copy = tempfile.TemporaryFile()  # noqa: SIM115, as it lives as long as `self`
            self._copy.write(self._pipe_start)
            with self._pipe:
                shutil.copyfileobj(self._pipe, self._copy)
            self._pipe = None

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        """Open the bytes, and decompress them if they are gzip, bzip2 or zip."""
        self.store()
        with self._plain_errors(), contextlib.ExitStack() as stack:
            file = self._copy or stack.enter_context(self.path.open("rb"))
            file.seek(0)
            is_gzip = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
            file.seek(0)
            if is_gzip:
                yield gzip.GzipFile(fileobj=file)
            elif self.path.suffix.lower() == ".bz2":
                yield bz2.BZ2File(file)
            elif self.path.suffix.lower() == ".zip":
                yield self._only_member(file)
            else:
                yield file

    @contextlib.contextmanager
    def open_seekable(self) -> Iterator[Any]:
        """Open the bytes of a binary format, in a temporary copy if they are compressed."""
        with self.open() as file:
            if isinstance(file, io.BufferedReader | io.BufferedRandom):
                yield file
                return
            with tempfile.TemporaryFile() as copy:
                while block := file.read(BLOCK_BYTES):
                    copy.write(block)
                    self.check_unpacked_size(copy.tell())
                copy.seek(0)
                yield copy

    def check_unpacked_size(self, num_bytes: int) -> None:
        """Refuse an archive that must be unpacked whole, and is too large for that."""
        if num_bytes > MAX_UNPACKED_BYTES:
            raise KimCNNError(
                f"A workbook or other binary file may unpack to {MAX_UNPACKED_BYTES:,} "
                f"bytes; {self} has more. Save it as CSV or as plain Parquet."
            )

    def byte_blocks(self, sampling: bool = False) -> Iterator[bytes]:
        """Yield the bytes. If `sampling`, a pipe gives only the lines that it began with."""
        if not self._pipe:
            with self.open() as file:
                yield from iter(functools.partial(file.read, BLOCK_BYTES), b"")
        elif sampling:
            yield self._pipe_start[: self._pipe_start.rfind(b"\n") + 1]
        else:
            yield self._pipe_start
            with self._pipe:
                yield from iter(functools.partial(self._pipe.read, BLOCK_BYTES), b"")

    def text_blocks(self, sampling: bool = False) -> Iterator[str]:
        """Yield the decoded text in pieces. A byte-order mark outranks `encoding`."""
        decoder = webencodings.IncrementalDecoder(named_encoding(self.encoding), "strict")
        line = 1
        try:
            for number, block in enumerate(self.byte_blocks(sampling)):
                # The decoder would hold back a pipe's first line if it is shorter than a mark.
                text = decoder.decode(block, final=number == 0 and len(block) < 3)
                # UTF-16 without a byte-order mark is valid UTF-8, with a NUL beside each letter.
                if number == 0 and text.count("\0") > len(text) / 4:
                    raise UnicodeError
                line += text.count("\n")
                yield text
            yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise KimCNNError(
                f"{self}, line {line}, is not {self.encoding} text. Name the file's encoding, "
                "as in --encoding cp1252 or --encoding utf-16-le, or save it as UTF-8."
            ) from None

    def text(self, limit: int = MAX_LINE) -> str:
        """Return the whole text, and refuse one of over `limit` characters."""
        blocks = []
        size = 0
        for block in self.text_blocks():
            blocks.append(block)
            size += len(block)
            if size > limit:
                raise KimCNNError(
                    f"{self} is read whole, so the limit is {limit:,} characters; it has more. "
                    "Split it, or use CSV or JSON Lines."
                )
        return "".join(blocks)

    def lines(self, sampling: bool = False) -> Iterator[str]:
        """Return the lines, with their endings."""
        return itertools.chain.from_iterable(self._line_blocks(sampling))

    def _line_blocks(self, sampling: bool) -> Iterator[list[str]]:
        newline = None
        unfinished: list[str] = []  # the pieces of a line whose end has not come yet
        num_lines = 0
        for block in self.text_blocks(sampling):
            if newline is None and ("\n" in block or "\r" in block):
                newline = _newline_mode(block)
            unfinished.append(block)
            if sum(map(len, unfinished)) > MAX_LINE:
                raise KimCNNError(
                    f"{self}, line {num_lines + 1}: a line may have {MAX_LINE:,} characters; "
                    "this one has more. Shorten or split it."
                )
            if "\n" in block or (newline == "" and "\r" in block):
                lines = list(io.StringIO("".join(unfinished), newline=newline))
                unfinished = [] if lines[-1].endswith("\n") else [lines.pop()]
                num_lines += len(lines)
                yield lines
        yield list(io.StringIO("".join(unfinished), newline=newline or "\n"))

    def _open_pipe(self) -> None:
        """Read a pipe's first line, and then more until there is enough or its writer pauses."""
        if self.path == STDIN and sys.stdin is None:
            raise KimCNNError("Standard input is closed. Name a file, or pipe the texts in.")
        with self._plain_errors():
            if self.path == STDIN:
                pipe = io.FileIO(sys.stdin.fileno(), closefd=False)
            else:
                pipe = io.FileIO(self.path)
            self._pipe = pipe
            while len(self._pipe_start) < HEAD_SIZE and (block := pipe.read(BLOCK_BYTES)):
                self._pipe_start += block
                if self._is_plain_lines() and not select.select([pipe], [], [], _PAUSE_SECONDS)[0]:
                    return
            if len(self._pipe_start) < HEAD_SIZE or not self._is_plain_lines():
                self.store()

    def _is_plain_lines(self) -> bool:
        """Return whether a pipe has sent a whole line, and not the start of a binary format."""
        is_binary = self._pipe_start.startswith((_GZIP_MAGIC, b"BZh", *FORMAT_BY_MAGIC))
        return b"\n" in self._pipe_start and not is_binary and b"\0" not in self._pipe_start[:4]

    def _only_member(self, file: IO[bytes]) -> Any:
        """Open the one file in a zip archive. Hidden ones, such as macOS adds, do not count."""
        archive = zipfile.ZipFile(file)
        members = [member.filename for member in archive.infolist() if not member.is_dir()]
        names = [name for name in members if not Path(name).name.startswith(".")]
        if len(names) != 1:
            raise KimCNNError(
                f"A zip archive must hold one file; {self} has {len(names):,}: {names!r:.100}. "
                "Unpack it, and name the files that you mean."
            )
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # it has a password, or an unknown method
            raise KimCNNError(f"Cannot unzip {self} ({error}). Unpack it yourself.") from error

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            cause = getattr(error, "strerror", None) or error
            raise KimCNNError(
                f"Cannot read {self} ({cause}). Check the path and the file."
            ) from error


def first_lines(lines: Iterator[str]) -> list[str]:
    """Return as many lines as it takes to judge a format or a dialect."""
    head = []
    size = 0
    for line in itertools.islice(lines, SAMPLE_ROWS):
        head.append(line)
        size += len(line)
        if size > HEAD_SIZE:
            break
    return head


def named_encoding(name: str) -> webencodings.Encoding:
    """Return the encoding that Python knows by this name, and refuse any other name."""
    try:
        "".encode(name)  # fails on a codec that is not for text, such as "hex"
    except (LookupError, ValueError):
        raise KimCNNError(f"--encoding must be a name such as cp1252; got {name!r}.") from None
    return webencodings.Encoding(codecs.lookup(name).name, codecs.lookup(name))


def _newline_mode(text: str) -> str:
    """Return `StringIO`'s `newline`. A lone CR is text, unless such CRs prevail or end the text."""
    num_lone_cr = text.count("\r") - text.count("\r\n")
    first_line = text.partition("\n")[0].rstrip("\r")
    are_prevailing = num_lone_cr > text.count("\n") or text.endswith("\r")
    return "" if "\r" in first_line and are_prevailing else "\n"


def batches_as_they_arrive(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield the items in lists of up to `size`, as they arrive.

    A thread reads the items, so that none waits for later ones. An error
    in reading is raised after the items that came before it.
    """
    arrived: queue.Queue[Any] = queue.Queue(size)

    def read() -> None:
        try:
            for item in items:
                arrived.put(item)
            arrived.put(StopIteration())
        except BaseException as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    burst: list[Item] = []
    while not isinstance(item := arrived.get(), BaseException):
        burst.append(item)
        if len(burst) == size or arrived.empty():
            yield burst
            burst = []
    if burst:
        yield burst
    if not isinstance(item, StopIteration):
        raise item
