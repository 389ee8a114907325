"""Tell which texts are copies of each other.

A score on a copy of a training text says nothing about new texts. So a text's copies stay on one
side of every split, and count once in an interval. Two texts are copies if they have one *key*.
"""

import hashlib
import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from kimcnn_tf.config import MAX_STORED_DIGITS
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.text.characters import normalize
from kimcnn_tf.text.texts import Text, to_bytes

# A text with fewer bytes beside its ids is little but a number, so its digits tell it from others.
MIN_BYTES_BESIDE_IDS = 12
_DIGIT = re.compile(r"\d")
# A UUID, or a word whose digits and letters alternate, as in a hash or a booking code.
_CODE = re.compile(r"\b(?:[0-9a-f]{8}-[0-9a-f-]{27}|[a-z]*+\d++[a-z]++\d[a-z\d]*+)\b")
_ID_DIGITS = re.compile(r"\d{3,}")  # a shorter number is more likely an amount or a rating
_LONG_NUMBER = re.compile(rf"\d{{{MAX_STORED_DIGITS + 1},}}")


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
    """Return the text without its letter case, spacing, punctuation and the digits of its ids."""
    normalized = normalize(text.decode(errors="replace"))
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
    digests = (hashlib.blake2b(text_key(text), digest_size=8).digest() for text in texts)
    return np.fromiter(digests, "S8").view("<i8")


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


def fingerprints(keys: np.ndarray) -> np.ndarray:
    """Return the 32 bits of each key's hash that a model stores."""
    return keys.astype(np.int32)


def is_trained_on(stored: np.ndarray | None, texts: Spool | Sequence[bytes]) -> np.ndarray:
    """Return which texts, or copies of them, are among a model's sorted fingerprints."""
    if stored is None or not len(stored):
        return np.zeros(len(texts), bool)
    # Formats 2 and 3 stored these, and a model that continues such a one keeps them.
    checksums = (zlib.crc32(b" ".join(text.lower().split())) for text in texts)
    old_fingerprints = np.fromiter(checksums, np.uint32).view(np.int32)
    return _is_among(fingerprints(key_hashes(texts)), stored) | _is_among(old_fingerprints, stored)


def _is_among(codes: np.ndarray, sorted_codes: np.ndarray) -> np.ndarray:
    """Search by bisection. `np.isin` would sort a model's millions of codes at every call."""
    positions = np.searchsorted(sorted_codes, codes)
    return sorted_codes.take(positions, mode="clip") == codes
