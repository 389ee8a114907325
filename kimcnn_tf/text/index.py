"""A hash table from words' keys to their ids, in an array that compiled code can read."""

from __future__ import annotations

from typing import Any

import numba.extending
import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import PAD, UNKNOWN
from kimcnn_tf.prefetch import prefetch

# The two columns of a bucket. Side by side, a key and its id share a cache line.
_KEY = 0
_ID = 1
_EMPTY = PAD  # 0, which no token has as its id, so it marks a free bucket
_PREFETCH_KEYS = 32  # a bucket is requested from memory this many keys before its use


class Index:
    """Finds word ids by their keys, with open addressing and linear probing.

    Args:
        keys: The words' int64 keys. Of equal keys, the first is kept.
        ids: The id of each key.
    """

    def __init__(self, keys: np.ndarray, ids: np.ndarray) -> None:
        # A power of two, and over twice the number of keys, so that searches stay short.
        num_buckets = 2 << len(keys).bit_length()
        self._buckets = np.full((num_buckets, 2), _EMPTY, np.int64)
        _insert(self._buckets, keys, ids)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Return the int32 id of each key, or UNKNOWN for a key that is absent."""
        return _find(self._buckets, keys)

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all the keys, and their int32 ids."""
        used = self._buckets[self._buckets[:, _ID] != _EMPTY]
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
def _find(buckets: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the int32 id of each key, or UNKNOWN for a key that is absent."""
    ids = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        later_key = keys[min(i + _PREFETCH_KEYS, len(keys) - 1)]
        address = buckets.ctypes.data + _first_bucket(buckets, later_key) * buckets.strides[0]
        prefetch(address)  # type: ignore[call-arg]
        word_id = buckets[_probe(buckets, keys[i]), _ID]
        ids[i] = UNKNOWN if word_id == _EMPTY else word_id
    return ids
