"""What training asks of a source of word vectors, and the reader of the usual files.

gensim's reader allocates the whole matrix, 3.6 GB for GoogleNews. This one keeps only the rows
that are requested, and refuses the damaged files that gensim accepts.

    word2vec text, fastText   a header "num_words dimensions", then a word and its numbers a line
    GloVe                     the same without the header
    word2vec binary           that header, then each word, a space and its float32 values
"""

import codecs
import itertools
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
import smart_open

from kimcnn_tf.errors import KimCNNError

Unparsed = TypeVar("Unparsed")
Rows = Iterator[tuple[str, bytes]]  # each word with its vector, which is not parsed yet

READ_BYTES = 1 << 20  # the most that is read at once, since a binary file may have no line break
BINARY_DTYPE = np.dtype("<f4")  # as the word2vec tool writes it


@dataclass(frozen=True)
class VectorRequest:
    """The words whose vectors are needed. A source keeps no others in memory.

    Attributes:
        words: The tokens that occur in the data.
        reserve: How many of the source's most frequent words to keep as well, so that the model
            knows words that it first meets after training.
        dimensions: The most dimensions of vectors that are computed here. A file keeps its own.
        spell: Writes a word of the source as the tokenizer would, such as in lower case.
    """

    words: Collection[str]
    reserve: int
    dimensions: int
    spell: Callable[[str], str]


@dataclass(frozen=True)
class Pretrained:
    """The word vectors that a source gave.

    Attributes:
        source: The source, as `--vectors` would name it.
        vectors: The vector of each requested or frequent word that the source has.
        frequent: The source's most frequent words, whether or not the data has them.
        listed: The words that the source itself lists, which are therefore public. A transformer
            also gives vectors to other words, and `corpus` lists none.
        revision: The revision of a transformer, or None for any other source.
    """

    source: str
    vectors: dict[str, np.ndarray]
    frequent: list[str]
    listed: Collection[str] = ()
    revision: str | None = None


def read_vectors(path: Path, request: VectorRequest) -> dict[str, np.ndarray]:
    """Return the vectors of the requested words and of the file's first words, in its order."""
    try:
        with smart_open.open(path, "rb") as file:
            vectors = _read(file, request)
    except (ValueError, EOFError, OSError, zlib.error) as error:
        raise KimCNNError(
            f"{path} cannot be read as word vectors: {error}. Use a complete word2vec, GloVe or "
            "fastText .vec file, whose name ends in .gz if it is compressed. For a KeyedVectors "
            "pickle that you trust, pass pickle:PATH."
        ) from error
    for word, vector in vectors.items():
        if not np.isfinite(vector).all():
            raise KimCNNError(
                f"Vectors must be finite, but that of {word!r} in {path} holds NaN or infinity. "
                "Remove that word from the file."
            )
    return vectors


def select_vectors(
    rows: Iterable[tuple[str, Unparsed]],
    parse: Callable[[Unparsed], np.ndarray],
    request: VectorRequest,
) -> dict[str, np.ndarray]:
    """Return the vectors of the requested words, and of the first `request.reserve` words.

    Several entries can spell the same token, such as "Good" and "good". The token takes the first
    entry that is spelt exactly like it, or else the first of the others.

    Args:
        rows: Each word with its unparsed vector, the most frequent words first.
        parse: Parses a vector. It is called only for the rows that are kept.
    """
    vectors: dict[str, np.ndarray] = {}
    matched_exactly: set[str] = set()
    for word, unparsed in rows:
        token = request.spell(word)
        if token in vectors:
            keep = word == token and token not in matched_exactly
        else:
            keep = token in request.words or len(vectors) < request.reserve
        if keep:
            vectors[token] = parse(unparsed)
            if word == token:
                matched_exactly.add(token)
    return vectors


def _read(file: IO[bytes], request: VectorRequest) -> dict[str, np.ndarray]:
    """Tell the format from the first two lines, and read the requested vectors in it."""
    first_line = _next_line(file).removeprefix(codecs.BOM_UTF8)
    fields = first_line.split()
    has_header = len(fields) == 2 and all(field.isdigit() for field in fields)
    if not has_header:
        dimensions = _count_trailing_numbers(first_line)
        if dimensions < 2:
            raise ValueError(
                "its first line is neither a header (the numbers of words and of dimensions) nor "
                "a word followed by its vector"
            )
        return select_vectors(_text_rows(first_line, file, dimensions), _parse_text, request)

    num_words, dimensions = map(int, fields)
    first_row = _next_line(file)
    if _count_trailing_numbers(first_row) >= dimensions or _is_word_and_numbers(first_row):
        rows = _text_rows(first_row, file, dimensions)
        parse = _parse_text
    else:
        rows = _binary_rows(first_row, file, dimensions)
        parse = _parse_binary
    return select_vectors(_check_count(rows, num_words), parse, request)


def _next_line(file: IO[bytes]) -> bytes:
    """Return the next line that is not blank, or no bytes at the end of the file."""
    while True:
        line = file.readline(READ_BYTES)
        if not line or line.strip():
            return line


def _is_word_and_numbers(line: bytes) -> bool:
    """Return whether the line is one word and then only numbers, at least two of them."""
    num_numbers = _count_trailing_numbers(line)
    return num_numbers > 1 and num_numbers == len(line.split()) - 1


def _count_trailing_numbers(line: bytes) -> int:
    """Count the numbers that end the line. Its first field is the word, even if it is a number."""
    count = 0
    for field in reversed(line.split()[1:]):
        try:
            float(field)
        except ValueError:
            break
        count += 1
    return count


def _parse_text(vector: bytes) -> np.ndarray:
    return np.array(vector.split(), dtype=np.float32)


def _parse_binary(vector: bytes) -> np.ndarray:
    return np.frombuffer(vector, BINARY_DTYPE)


def _text_rows(first_row: bytes, file: IO[bytes], dimensions: int) -> Rows:
    """Yield the rows of a text file, whose `first_row` has been read already."""
    for row_number, line in enumerate(itertools.chain([first_row], file), start=1):
        fields = line.split()
        if not fields:
            continue
        if len(fields) == dimensions and line.startswith(b" "):
            fields.insert(0, b" ")  # this row's word is itself a space
        num_numbers = len(fields) - 1
        # Extra fields need not be a fault, since a few of GloVe's words hold spaces.
        too_many = num_numbers > dimensions and _is_word_and_numbers(line)
        if num_numbers < dimensions or too_many:
            raise ValueError(f"row {row_number} has {num_numbers} numbers, not {dimensions}")
        word = b" ".join(fields[:-dimensions])
        vector = b" ".join(fields[-dimensions:])
        yield word.decode(errors="replace"), vector


def _binary_rows(already_read: bytes, file: IO[bytes], dimensions: int) -> Rows:
    """Yield the rows of a binary file, which start with the bytes `already_read`."""
    vector_bytes = BINARY_DTYPE.itemsize * dimensions
    buffer = already_read
    while True:
        block = file.read(READ_BYTES)
        buffer += block
        row_start = 0
        while True:
            space = buffer.find(b" ", row_start)
            row_end = space + 1 + vector_bytes
            if space < 0 or row_end > len(buffer):
                break  # the rest of this row is in the next block
            word = buffer[row_start:space].lstrip(b"\n")  # some writers end a row with one
            yield word.decode(errors="replace"), buffer[space + 1 : row_end]
            row_start = row_end
        buffer = buffer[row_start:]
        if not block:
            break
    if buffer.strip():
        raise ValueError("it ends in the middle of a row")


def _check_count(rows: Rows, num_words: int) -> Rows:
    """Yield the rows, and then raise a `ValueError` unless there were `num_words` of them."""
    num_rows = 0
    for row in rows:
        num_rows += 1
        yield row
    if num_rows != num_words:
        raise ValueError(f"its header promises {num_words:,} words and it holds {num_rows:,}")
