"""Texts as UTF-8 bytes that lie end to end in one buffer, which is how Arrow holds them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numba.extending
import numpy as np

from kimcnn_tf.compiled import read_only
from kimcnn_tf.text.characters import CODE_POINTS
from kimcnn_tf.text.texts import MAX_CHARACTER_BYTES, Limit, Text

ASCII_CODES = 128  # the code points that take one byte
_REPLACEMENT = 0xFFFD  # stands for an invalid byte
_FIRST_SURROGATE = 0xD800
_LAST_SURROGATE = 0xDFFF


class Utf8Texts(NamedTuple):
    """A batch of texts. Make one with `from_texts` or `from_buffers`.

    Those always give the same types of array, so that Numba compiles each loop only once.

    Attributes:
        data: The uint8 bytes, read-only. They need not be valid UTF-8.
        offsets: [texts + 1], int64. Text `i` is `data[offsets[i] : offsets[i + 1]]`.
    """

    data: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_texts(cls, texts: Sequence[Text], limit: Limit) -> Utf8Texts:
        """Encode texts, cut each to the limit's bytes, and join them."""
        data, lengths = _join(texts, limit)
        offsets = np.fromiter(itertools.accumulate(lengths, initial=0), np.int64, len(texts) + 1)
        return cls(data=np.frombuffer(data, np.uint8), offsets=offsets)

    @classmethod
    def from_buffers(cls, data: np.ndarray, offsets: np.ndarray) -> Utf8Texts:
        """Check a caller's arrays, which compiled code will trust, without copying the bytes."""
        if data.dtype != np.uint8 or data.ndim != 1:
            raise ValueError(f"The data must be a uint8 vector, not {data.dtype} {data.shape}.")
        offsets = offsets.astype(np.int64)
        is_vector = offsets.ndim == 1 and len(offsets) > 0
        if not is_vector or offsets[0] < 0 or offsets[-1] > len(data):
            raise ValueError(f"The offsets must be a vector of positions from 0 to {len(data)}.")
        if (offsets[1:] < offsets[:-1]).any():
            raise ValueError("The offsets must not decrease.")
        return cls(data=read_only(data, np.uint8), offsets=offsets)

    def cut(self, limit: Limit) -> Utf8Texts:
        """Return the texts cut to the limit's bytes. They are copied only if one is too long."""
        if np.diff(self.offsets).max(initial=0) <= limit.max_bytes:
            return self
        return Utf8Texts.from_texts(self.to_list(), limit)

    def to_list(self) -> list[bytes]:
        """Return the bytes of each text."""
        spans = itertools.pairwise(self.offsets.tolist())
        return [self.data[start:end].tobytes() for start, end in spans]


def _join(texts: Sequence[Any], limit: Limit) -> tuple[bytes, Iterable[int]]:
    """Return the texts in UTF-8, each cut to the limit's bytes, and each one's length."""
    lengths = list(map(len, texts))
    encoded = None
    if max(lengths, default=0) * MAX_CHARACTER_BYTES <= limit.max_bytes:
        # Short strings are the usual input, and need no call of a Python function each.
        with contextlib.suppress(TypeError, UnicodeEncodeError):  # bytes, or a lone surrogate
            if all(map(str.isascii, texts)):
                return "".join(texts).encode(), lengths
            encoded = list(map(str.encode, texts))
    encoded = encoded or [limit.cut_bytes(text) for text in texts]
    return b"".join(encoded), map(len, encoded)


@numba.extending.register_jitable(forceinline=True)
def decode_character(data: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """Return the code point at `start` and its number of bytes, reading nothing from `end` on.

    A byte that begins no valid character gives U+FFFD.
    """
    lead: Any = np.int64(data[start])
    if lead < ASCII_CODES:
        return lead, 1
    # The lead byte is 110xxxxx, 1110xxxx or 11110xxx, and each later byte is 10xxxxxx.
    if lead >> 5 == 0b110:
        length = 2
        smallest = 0x80  # a smaller code point must be written in fewer bytes
    elif lead >> 4 == 0b1110:
        length = 3
        smallest = 0x800
    elif lead >> 3 == 0b11110:
        length = 4
        smallest = 0x10000
    else:
        return _REPLACEMENT, 1
    if start + length > end:
        return _REPLACEMENT, 1

    code = lead & (0x7F >> length)
    for i in range(start + 1, start + length):
        if data[i] >> 6 != 0b10:
            return _REPLACEMENT, 1
        code = code << 6 | data[i] & 0b111111
    if not smallest <= code < CODE_POINTS or _FIRST_SURROGATE <= code <= _LAST_SURROGATE:
        return _REPLACEMENT, 1
    return code, length
