"""Streaming word2vec (binary or text), GloVe and fastText .vec files.

gensim's reader allocates the whole matrix, 3.6 GB for GoogleNews. This one keeps the rows asked
for, and refuses the damaged files that gensim accepts.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
import smart_open

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.vectors.request import VectorRequest

Row = TypeVar("Row")
BLOCK = 1 << 20
_FORMATS = (
    "Use a whole word2vec, GloVe or fastText .vec file; a compressed one must end in .gz. "
    "For a KeyedVectors pickle that you trust, pass pickle:PATH."
)


def read_vectors(path: Path, wanted: VectorRequest) -> dict[str, np.ndarray]:
    """The vectors of the wanted words and of the file's first ones, in its order."""
    try:
        with smart_open.open(path, "rb") as file:
            rows, parse = _rows(file)
            vectors = select(rows, parse, wanted)
    except (ValueError, EOFError, OSError, zlib.error) as error:
        raise KimCNNError(f"{path} cannot be read as word vectors: {error}. {_FORMATS}") from error
    for word, vector in vectors.items():
        if not np.isfinite(vector).all():
            raise KimCNNError(f"Vectors must be finite; {word!r} in {path} is not. Remove it.")
    return vectors


def select(
    rows: Iterable[tuple[str, Row]], parse: Callable[[Row], np.ndarray], wanted: VectorRequest
) -> dict[str, np.ndarray]:
    """A word listed only in other spellings, as with capitals, takes its first such entry."""
    vectors: dict[str, np.ndarray] = {}
    exact = set()
    for word, row in rows:
        key = wanted.spell(word)
        if key in vectors:
            keep = word == key and key not in exact
        else:
            keep = key in wanted.words or len(vectors) < wanted.reserve
        if keep:
            vectors[key] = parse(row)
            if word == key:
                exact.add(key)
    return vectors


def _rows(file: IO[bytes]) -> tuple[Iterator[tuple[str, bytes]], Callable[[bytes], np.ndarray]]:
    first = _next_line(file).removeprefix(b"\xef\xbb\xbf")
    fields = first.split()
    if len(fields) == 2 and all(field.isdigit() for field in fields):
        count, dimensions = map(int, fields)
        first = _next_line(file)
        if _count_numbers(first) < dimensions and not _is_text(first):
            rows = _binary_rows(first, file, dimensions)
            return _counted(rows, count), lambda row: np.frombuffer(row, "<f4")
        return _counted(_text_rows(first, file, dimensions), count), _parse_numbers
    dimensions = _count_numbers(first)
    if dimensions < 2:
        raise ValueError("its first line is neither two counts nor a word with its numbers")
    return _text_rows(first, file, dimensions), _parse_numbers


def _next_line(file: IO[bytes]) -> bytes:
    return next((line for line in iter(lambda: file.readline(BLOCK), b"") if line.strip()), b"")


def _is_text(line: bytes) -> bool:
    """Whether the line is one word and then only numbers, however many."""
    numbers = _count_numbers(line)
    return numbers > 1 and numbers == len(line.split()) - 1


def _count_numbers(line: bytes) -> int:
    """How many numbers end the line, after at least one field for the word."""
    count = 0
    for field in reversed(line.split()[1:]):
        try:
            float(field)
        except ValueError:
            break
        count += 1
    return count


def _parse_numbers(row: bytes) -> np.ndarray:
    return np.array(row.split(), dtype=np.float32)


def _text_rows(first: bytes, file: IO[bytes], dimensions: int) -> Iterator[tuple[str, bytes]]:
    for number, line in enumerate(itertools.chain([first], file), 1):
        fields = line.split()
        if not fields:
            continue
        if len(fields) == dimensions and line.startswith(b" "):
            fields.insert(0, b" ")  # the vector of a blank
        if len(fields) <= dimensions or (len(fields) > dimensions + 1 and _is_text(line)):
            raise ValueError(f"row {number} has {len(fields) - 1} numbers, not {dimensions}")
        word = b" ".join(fields[:-dimensions])  # a few of GloVe's words hold spaces
        yield word.decode(errors="replace"), b" ".join(fields[-dimensions:])


def _binary_rows(start: bytes, file: IO[bytes], dimensions: int) -> Iterator[tuple[str, bytes]]:
    size, buffer = 4 * dimensions, start
    for block in itertools.chain(iter(lambda: file.read(BLOCK), b""), [b""]):
        buffer, place = buffer + block, 0
        while 0 <= (space := buffer.find(b" ", place)) < len(buffer) - size:
            word = buffer[place:space].lstrip(b"\n")
            place = space + 1 + size
            yield word.decode(errors="replace"), buffer[space + 1 : place]
        buffer = buffer[place:]
    if buffer.strip():
        raise ValueError("it ends in the middle of a row")


def _counted(rows: Iterator[tuple[str, bytes]], count: int) -> Iterator[tuple[str, bytes]]:
    found = 0
    for row in rows:
        found += 1
        yield row
    if found != count:
        raise ValueError(f"its header promises {count:,} words and it holds {found:,}")
