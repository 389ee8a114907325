"""The 64-bit hash of a word, called its key, and the hash table that finds a key's word id.

    key = sum(hash_code_points(character) * POSITION_FACTORS[position])     # modulo 2**64

The runtime and the exports all look a word up by this key. A mark shares the position of its
letter, so the order of the marks on one letter does not matter. That order is the only thing in
which composed and decomposed spellings still differ once they are normalized.
"""

from __future__ import annotations

import hashlib
from typing import Any

import numba.extending
import numpy as np

from kimcnn_tf.compiled import compiled, prefetch
from kimcnn_tf.config import PAD, UNKNOWN

_NUM_POSITIONS = 256  # a longer word uses the factors again from the start
# Fixed pseudo-random int64 numbers. They are odd, so that multiplying by one loses no bits.
_RANDOM_BYTES = hashlib.shake_128(b"kimcnn").digest(8 * (_NUM_POSITIONS + 2))
_ODD_NUMBERS = np.frombuffer(_RANDOM_BYTES, "<i8") | 1

POSITION_FACTORS = _ODD_NUMBERS[:_NUM_POSITIONS]
_FIRST_MULTIPLIER = int(_ODD_NUMBERS[_NUM_POSITIONS])
_SECOND_MULTIPLIER = int(_ODD_NUMBERS[_NUM_POSITIONS + 1])

# The two columns of a bucket. Side by side, a key and its id share a cache line.
_KEY = 0
_ID = 1
_EMPTY = PAD  # 0, which no token has as its id, so it marks a free bucket
_PREFETCH_KEYS = 32  # a bucket is requested from memory this many keys before its use


@numba.extending.register_jitable
def hash_code_points(codes: Any) -> Any:
    """Hash int64 code points identically in NumPy, in Numba and in TensorFlow."""
    mixed = codes * _FIRST_MULTIPLIER
    high_bits = mixed // 2**29  # a right shift, in an operator that all three have
    return (mixed + high_bits) * _SECOND_MULTIPLIER


class Index:
    """Finds word ids by their keys, with open addressing and linear probing.

    Args:
        keys: The words' int64 keys. Of equal keys, the first is kept.
        ids: The id of each key.

    Attributes:
        buckets: The table, which `find_ids` searches.
    """

    def __init__(self, keys: np.ndarray, ids: np.ndarray) -> None:
        # A power of two, and over twice the number of keys, so that searches stay short.
        num_buckets = 2 << len(keys).bit_length()
        self.buckets = np.full((num_buckets, 2), _EMPTY, np.int64)
        _insert(self.buckets, keys, ids)

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all the keys, and their int32 ids."""
        used = self.buckets[self.buckets[:, _ID] != _EMPTY]
        return used[:, _KEY], used[:, _ID].astype(np.int32)


@numba.extending.register_jitable
def _first_bucket(buckets: np.ndarray, key: int) -> int:
    """Return the bucket at which the search for a key begins."""
    return (key >> 32) & (len(buckets) - 1)  # the high bits of a key are the better mixed


@numba.extending.register_jitable
def _probe(buckets: np.ndarray, key: int) -> int:
    """Return the bucket that holds the key, or else the free one in which it belongs."""
    # Unsigned indices spare Numba its check for negative ones.
    mask = np.uint64(len(buckets) - 1)
    bucket: Any = np.uint64(_first_bucket(buckets, key))
    while buckets[bucket, _ID] != _EMPTY and buckets[bucket, _KEY] != key:
        bucket = (bucket + np.uint64(1)) & mask
    return bucket


@compiled
def _insert(buckets: np.ndarray, keys: np.ndarray, ids: np.ndarray) -> None:
    for i in range(len(keys)):
        bucket = _probe(buckets, keys[i])
        if buckets[bucket, _ID] == _EMPTY:
            buckets[bucket, _KEY] = keys[i]
            buckets[bucket, _ID] = ids[i]


@compiled
def find_ids(buckets: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the int32 id of each key, or UNKNOWN for a key that is absent."""
    ids = np.empty(len(keys), np.int32)
    for i in range(len(keys) + _PREFETCH_KEYS):
        if i < len(keys):
            address = buckets.ctypes.data + _first_bucket(buckets, keys[i]) * buckets.strides[0]
            prefetch(address)  # type: ignore[call-arg]
        if i >= _PREFETCH_KEYS:
            token = np.uint64(i - _PREFETCH_KEYS)
            word_id = buckets[_probe(buckets, keys[token]), _ID]
            ids[token] = UNKNOWN if word_id == _EMPTY else word_id
    return ids
