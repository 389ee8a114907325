"""A hash table from words' keys to their ids, in arrays that compiled code can read."""

from __future__ import annotations

import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import PAD, UNKNOWN


class Index:
    def __init__(self, keys: np.ndarray, ids: np.ndarray) -> None:
        """Of equal keys, the first is kept."""
        # A key and its id share a cache line. At most half of the slots are taken.
        self._slots = np.full((2 << len(keys).bit_length(), 2), PAD, np.int64)
        _insert(self._slots, keys, ids)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """int32 ids, UNKNOWN for the keys that are absent."""
        return _find(self._slots, keys)

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        keys, ids = self._slots[self._slots[:, 1] != PAD].T
        return keys, ids.astype(np.int32)


@compiled
def _slot(slots: np.ndarray, key: int) -> int:
    """The slot that holds the key, or else the free one that would."""
    mask = len(slots) - 1
    slot = (key >> 32) & mask
    while slots[slot, 1] != PAD and slots[slot, 0] != key:
        slot = (slot + 1) & mask
    return slot


@compiled
def _insert(slots: np.ndarray, keys: np.ndarray, ids: np.ndarray) -> None:
    for i in range(len(keys)):
        slot = _slot(slots, keys[i])
        if slots[slot, 1] == PAD:
            slots[slot, 0], slots[slot, 1] = keys[i], ids[i]


@compiled
def _find(slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    ids = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        ids[i] = slots[_slot(slots, keys[i]), 1] or UNKNOWN
    return ids
