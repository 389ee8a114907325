"""Hold labelled texts on disk, so that memory does not grow with them, and tell which are copies.

A score on a copy of a training text says nothing about new texts. So a text's copies stay on one
side of every split, and count once in an interval. Two texts are copies if they have one *key*.

A key leaves out ids, which may yet be what a label depends on. So a row is only ever dropped as a
copy of one that has its label too.
"""

from __future__ import annotations

import array
import errno
import functools
import hashlib
import json
import mmap
import re
import tempfile
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from kimcnn_tf.config import MAX_ROWS, MAX_STORED_DIGITS
from kimcnn_tf.data.labels import RowLabels, label_key, labels_of
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.text.characters import normalize
from kimcnn_tf.text.texts import Text, to_bytes

# A text with fewer bytes beside its ids is little but a number, so its digits tell it from others.
MIN_BYTES_BESIDE_IDS = 12
_DIGIT = re.compile(r"\d")
# A UUID, or a word whose digits and letters alternate, as in a hash or a booking code.
_CODE = re.compile(r"\b(?:[0-9a-f]{8}-[0-9a-f-]{27}|[a-z]*+\d++[a-z]++\d[a-z\d]*+)\b")
_ID_DIGITS = re.compile(r"\d{3,}")  # a shorter number is more likely an amount or a rating
# What a key keeps of the punctuation and the ids.
_MEANINGFUL = re.compile(
    r"""
    (?=[-:;=<+$%\#\d])   # spares most characters the other tests
    (?: [:;=]['-]?[()] | [:;]-?[dp/|](?![\w/]) | <3   # an emoticon
    | [+$%] | (?<=[a-z])\#(?!\w) | (?<![\w-])-(?=\d)   # as in "c++", "c#" and "-5"
    # A short number that is no part of a longer one, as in "1.5", "error 404" and "E404":
    | (?<![\d.\#])(?<!\d[-\ a-z])(?:\d{1,3}\.\d{1,3}|\d{3})(?!\w|[-.\ ]\d) )
    """,
    re.VERBOSE,
)
_LONG_NUMBER = re.compile(rf"\d{{{MAX_STORED_DIGITS + 1},}}")
_LABEL_BITS = 32  # the lower half of a fingerprint
ANY_LABEL = 0

_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)

RowLine = int | str  # where a row is: 12, or "second.csv:12"


class _WithoutSeparators(dict[int, int | None]):
    """A table for `str.translate` that drops spaces, punctuation and ASCII symbols."""

    def __missing__(self, code: int) -> int | None:
        character = chr(code)
        is_dropped = unicodedata.category(character)[0] in "ZPC"
        if character.isascii():
            is_dropped = not character.isalnum()
        self[code] = None if is_dropped else code
        return self[code]


_WITHOUT_SEPARATORS = _WithoutSeparators()


def text_key(text: bytes) -> bytes:
    """Return the text without its letter case, spacing, plain punctuation and ids."""
    normalized = normalize(text.decode(errors="replace"))
    return _without_ids(normalized) + "".join(_MEANINGFUL.findall(normalized)).encode()


def _without_ids(normalized: str) -> bytes:
    """Return a normalized text without its spacing, its punctuation and the digits of its ids."""
    joined = normalized.translate(_WITHOUT_SEPARATORS)
    if not joined:  # such as ":)"
        return "".join(normalized.split()).encode()
    if not _DIGIT.search(joined):
        return joined.encode()
    without_codes = _CODE.sub("", normalized).translate(_WITHOUT_SEPARATORS)
    without_ids = _ID_DIGITS.sub("", without_codes).encode()
    if len(without_ids) >= MIN_BYTES_BESIDE_IDS:
        return without_ids
    # A model stores hashes of keys, from which a whole phone number could be worked out.
    return _LONG_NUMBER.sub(lambda number: number[0][-MAX_STORED_DIGITS:], joined).encode()


def key_hashes(texts: Iterable[bytes]) -> np.ndarray:
    """Return an int64 hash of each text's key. Copies have equal hashes."""
    return _hashes(map(text_key, texts))


def _hashes(keys: Iterable[bytes]) -> np.ndarray:
    digests = (hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return np.fromiter(digests, "S8").view("<i8")


def label_hashes(labels: Sequence[RowLabels]) -> np.ndarray:
    """Return an odd 32-bit hash of each row's set of labels."""
    hashes = {}
    for row in set(labels):
        names = "\n".join(sorted(map(label_key, labels_of(row))))
        hashes[row] = zlib.crc32(to_bytes(names)) | 1
    return np.array([hashes[row] for row in labels], np.int64)


def distinct_texts(texts: Iterable[Text]) -> list[Text]:
    """Return one of each text's copies."""
    return list({text_key(to_bytes(text)): text for text in texts}.values())


def first_copies(keys: np.ndarray) -> np.ndarray:
    """Return the index of each distinct text's first row, in ascending order."""
    _, firsts = np.unique(keys, return_index=True)
    return np.sort(firsts)


def sample_copies(keys: np.ndarray) -> np.ndarray:
    """Return the index of one row of each distinct text, in ascending order.

    The row is drawn at random. Where copies disagree, the first would follow the file's order,
    which is often that of the labels.
    """
    order = np.random.default_rng(0).permutation(len(keys))
    return np.sort(order[first_copies(keys[order])])


def effective_count(keys: np.ndarray) -> float:
    """Return how many independent rows would give a mean as precise as these rows do.

    This is Kish's effective sample size. If all texts have equally many copies, it is the number of
    distinct texts.
    """
    _, counts = np.unique(keys, return_counts=True)
    return len(keys) ** 2 / max(int(counts @ counts), 1)


def fingerprints(keys: np.ndarray, labels: np.ndarray | int = ANY_LABEL) -> np.ndarray:
    """Return what a model stores of each row: 32 bits of its key's hash, then its label's hash."""
    return keys.astype(np.int64) << _LABEL_BITS | labels


def is_trained_on(
    stored: np.ndarray | None, texts: Sequence[bytes], labels: np.ndarray | None = None
) -> np.ndarray:
    """Return which texts, or copies of them, are among a model's sorted fingerprints.

    Args:
        labels: [texts, names], the `label_hashes` that each row may be known by, or ANY_LABEL. If
            they are given, a copy with another label does not count.
    """
    if stored is None or not len(stored):
        return np.zeros(len(texts), bool)
    keys = key_hashes(texts)
    first_matches = stored.take(np.searchsorted(stored, fingerprints(keys)), mode="clip")
    is_seen = (first_matches ^ fingerprints(keys)) >> _LABEL_BITS == 0
    if labels is not None:
        has_label = (labels == ANY_LABEL) | _is_among(fingerprints(keys[:, None], labels), stored)
        is_seen &= has_label.any(axis=1)
    if (stored & 1).all():  # a label's hash is odd
        return is_seen
    # Earlier formats had other keys, and no labels. A model that continues one keeps those.
    decoded = (text.decode(errors="replace") for text in texts)
    format_4 = _hashes(_without_ids(normalize(text, unify=False)) for text in decoded)
    checksums = (zlib.crc32(b" ".join(text.lower().split())) for text in texts)
    for old_keys in (format_4, np.fromiter(checksums, np.int64)):
        is_seen |= _is_among(fingerprints(old_keys), stored)
    return is_seen


def _is_among(codes: np.ndarray, sorted_codes: np.ndarray) -> np.ndarray:
    """Search by bisection. `np.isin` would sort a model's millions of codes at every call."""
    positions = np.searchsorted(sorted_codes, codes)
    return sorted_codes.take(positions, mode="clip") == codes


@dataclass(frozen=True)
class Spool(Sequence[bytes]):
    """Rows of bytes in a nameless temporary file, which vanishes with the process.

    Row `i` is `buffer[starts[i]:ends[i]]`.
    """

    buffer: mmap.mmap
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def write(cls, rows: Iterable[bytes]) -> Spool:
        """Write the rows to a new temporary file, and map it into memory."""
        bounds = array.array("q", [0])
        try:
            with tempfile.TemporaryFile() as file:
                for row in rows:
                    num_bytes = file.write(row)
                    bounds.append(bounds[-1] + num_bytes)
                file.write(b"\0")  # an empty file cannot be mapped
                file.flush()
                buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            if error.errno not in _DISK_FULL_ERRORS:
                raise
            raise KimCNNError(
                f"Writing a temporary file in {tempfile.gettempdir()} failed ({error.strerror}). "
                "Free some space, or set TMPDIR to another folder."
            ) from error
        offsets = np.asarray(bounds)
        return cls(buffer=buffer, starts=offsets[:-1], ends=offsets[1:])

    def take(self, rows: np.ndarray) -> Spool:
        """Return the rows at these indices, as a view of the same file."""
        return Spool(buffer=self.buffer, starts=self.starts[rows], ends=self.ends[rows])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> bytes:  # type: ignore[override]
        return self.buffer[self.starts[row] : self.ends[row]]

    def __iter__(self) -> Iterator[bytes]:
        return (self.buffer[start:end] for start, end in zip(self.starts, self.ends, strict=True))


@dataclass(frozen=True)
class Examples:
    """Texts with their labels.

    Attributes:
        texts: The texts as UTF-8, kept on disk.
        labels: Each row's label, or its tuple of labels in multi-label data.
        lines: Each row's number as a spreadsheet shows it, if the rows came from a file.
        weights: Each row's weight in the loss, if the caller gave weights.
        files: The name of each row's file, if the rows came from several tables.
        text_columns: The names of the columns that the texts were joined from, if they had names.
        label_columns: The same for the labels.
        date_column: The name of a column of dates, if their table has one.
        groups: Each row's group, such as its customer, as a string.
        times: Each row's time, as a number.
        sources: The opened files, from which `files/write_back.py` reads them again.
    """

    texts: Spool
    labels: list[RowLabels]
    lines: np.ndarray | None = None
    weights: np.ndarray | None = None
    files: np.ndarray | None = None
    text_columns: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()
    date_column: str | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    sources: Sequence[Any] = ()

    @classmethod
    def collect(cls, pairs: Iterable[tuple[str | bytes, RowLabels]]) -> Examples:
        """Build examples from (text, label) pairs, writing each text to disk as it arrives."""
        labels: list[RowLabels] = []
        interned: dict[Any, RowLabels] = {}  # one object for each distinct label saves memory

        def texts() -> Iterator[bytes]:
            for text, label in pairs:
                if len(labels) == MAX_ROWS:
                    raise KimCNNError(
                        f"The limit is {MAX_ROWS:,} rows; got more. Use a sample of the data."
                    )
                labels.append(interned.setdefault(label, label))
                yield to_bytes(text)

        return cls(texts=Spool.write(texts()), labels=labels)

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        """Join examples that were all taken from the same ones."""
        first = parts[0]
        starts = np.concatenate([part.texts.starts for part in parts])
        ends = np.concatenate([part.texts.ends for part in parts])
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in first._arrays
        }
        labels = [label for part in parts for label in part.labels]
        texts = replace(first.texts, starts=starts, ends=ends)
        return replace(first, texts=texts, labels=labels, **arrays)

    @property
    def _arrays(self) -> list[str]:
        """The names of the optional fields that have a value for each row."""
        return [each.name for each in fields(self) if isinstance(vars(self)[each.name], np.ndarray)]

    def take(self, rows: np.ndarray) -> Examples:
        """Return the examples at these row indices, without copying their texts."""
        arrays = {name: getattr(self, name)[rows] for name in self._arrays}
        labels = [self.labels[row] for row in rows]
        taken = replace(self, texts=self.texts.take(rows), labels=labels, **arrays)
        if "keys" in vars(self):  # computing them again would take a pass over the texts
            vars(taken)["keys"] = self.keys[rows]
        return taken

    @functools.cached_property
    def keys(self) -> np.ndarray:
        """A hash of each text, which its copies share."""
        return key_hashes(self.texts)

    @property
    def group_keys(self) -> np.ndarray | None:
        """A hash of each row's group, if the rows have groups."""
        return None if self.groups is None else _hashes(map(to_bytes, self.groups))

    @property
    def labelled_keys(self) -> np.ndarray:
        """A hash of each row, which those copies of its text share that have its labels."""
        return self.keys ^ label_hashes(self.labels)

    def distinct(self) -> Examples:
        """Return one row of each different text, for each label that it has."""
        return self.take(sample_copies(self.labelled_keys))

    def line_of(self, row: int) -> RowLine:
        """Return a row's number, which among several tables has the form "second.csv:12"."""
        assert self.lines is not None
        if self.files is None:
            return int(self.lines[row])
        return f"{self.files[row]}:{self.lines[row]}"

    @property
    def strings(self) -> list[str]:
        """Return all the texts, decoded and in memory."""
        return [text.decode(errors="replace") for text in self.texts]

    def __len__(self) -> int:
        return len(self.labels)


def content_hash(rows: Iterable[tuple[bytes, RowLabels]]) -> str:
    """Return a SHA-256 hash of (text, labels) pairs that does not depend on their order."""
    total = 0  # a sum, unlike a sort, needs no memory
    for text, labels in rows:
        names = sorted(map(str, labels_of(labels)))
        digest = hashlib.sha256(json.dumps(names).encode() + text).digest()
        total += int.from_bytes(digest)
    return hashlib.sha256(str(total).encode()).hexdigest()
