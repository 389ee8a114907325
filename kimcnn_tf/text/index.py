"""The 64-bit hash of a word, called its key, and the hash table that finds words and pieces by it.

    key = sum(hash_code_points(character) * POSITION_FACTORS[position])     # modulo 2**64

The runtime and the exports all look a word up by this key. A mark shares the position of its
letter, so the order of the marks on one letter does not matter. That order is the only thing in
which composed and decomposed spellings still differ once they are normalized.

A token is split into the longest words that fit, from left to right: "sohappy" is "so" and "happy".
A word that is used so is called a piece. It has the same id inside a token as on its own.
"""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

import numba.extending
import numpy as np

from kimcnn_tf.compiled import compiled, compiled_part, prefetch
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
# The bits that a key sets in the Bloom filter. Looking them up is faster than shifting each.
_FILTER_BITS = np.frombuffer(hashlib.shake_128(b"filter").digest(4 * 2048), np.uint8) % 32
_FILTER_MASKS = np.bitwise_or.reduce(np.uint32(1) << _FILTER_BITS.reshape(4, -1))

MAX_PIECE_LETTERS = 16
# A longer token is split in blocks of this many letters. That bounds the steps of the exports,
# which have no loop.
BLOCK_LETTERS = 128


@numba.extending.register_jitable
def hash_code_points(codes: Any) -> Any:
    """Hash int64 code points identically in NumPy, in Numba and in TensorFlow."""
    mixed = codes * _FIRST_MULTIPLIER
    high_bits = mixed // 2**29  # a right shift, in an operator that all three have
    return (mixed + high_bits) * _SECOND_MULTIPLIER


@numba.extending.register_jitable
def scramble(hashes: Any) -> Any:
    """Hash the hashes of marks again, since they are added to their letter's.

    `hash_code_points` is nearly linear. Without this, two letters whose code points have the same
    sum, such as the syllables 늦 and 틀, would often have one key.
    """
    return hashes * hashes * hashes + hashes


class HashTable(NamedTuple):
    """The arrays of an `Index`, which compiled code reads.

    Attributes:
        buckets: [buckets, 2], each a key and its id.
        bloom_filter: Up to four bits for each key, in one uint32. It rules out most absent keys
            from the processor's cache, in which the buckets do not fit.
    """

    buckets: np.ndarray
    bloom_filter: np.ndarray


class Index:
    """Finds word ids by their keys, with open addressing and linear probing.

    Args:
        keys: The words' int64 keys. Of equal keys, the first is kept.
        ids: The id of each key.
    """

    def __init__(self, keys: np.ndarray, ids: np.ndarray) -> None:
        # A power of two, and over twice the number of keys, so that searches stay short.
        num_buckets = 2 << len(keys).bit_length()
        self.table = HashTable(
            buckets=np.full((num_buckets, 2), _EMPTY, np.int64),
            bloom_filter=np.zeros(max(num_buckets // 4, 1), np.uint32),
        )
        _insert(self.table, keys, ids)

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all the keys, and their int32 ids."""
        buckets = self.table.buckets
        used = buckets[buckets[:, _ID] != _EMPTY]
        return used[:, _KEY], used[:, _ID].astype(np.int32)


@compiled_part
def _first_bucket(buckets: np.ndarray, key: int) -> int:
    """Return the bucket at which the search for a key begins."""
    return (key >> 32) & (len(buckets) - 1)  # the high bits of a key are the better mixed


@compiled_part
def _probe(buckets: np.ndarray, key: int) -> int:
    """Return the bucket that holds the key, or else the free one in which it belongs."""
    # Unsigned indices spare Numba its check for negative ones.
    mask = np.uint64(len(buckets) - 1)
    bucket: Any = np.uint64(_first_bucket(buckets, key))
    while buckets[bucket, _ID] != _EMPTY and buckets[bucket, _KEY] != key:
        bucket = (bucket + np.uint64(1)) & mask
    return bucket


@compiled_part
def _filter_bits(table: HashTable, key: int) -> tuple[Any, int]:
    """Return the filter's word for a key, and the key's bits in that word."""
    word = np.uint64((key >> 32) & (len(table.bloom_filter) - 1))
    return word, _FILTER_MASKS[np.uint64((key >> 21) & (len(_FILTER_MASKS) - 1))]


@compiled
def _insert(table: HashTable, keys: np.ndarray, ids: np.ndarray) -> None:
    buckets = table.buckets
    for i in range(len(keys)):
        word, bits = _filter_bits(table, keys[i])
        table.bloom_filter[word] |= bits
        bucket = _probe(buckets, keys[i])
        if buckets[bucket, _ID] == _EMPTY:
            buckets[bucket, _KEY] = keys[i]
            buckets[bucket, _ID] = ids[i]


@compiled_part
def may_have(table: HashTable, key: int) -> bool:
    """Return whether the filter allows that the table has this key."""
    word, bits = _filter_bits(table, key)
    return table.bloom_filter[word] & bits == bits


@compiled_part
def find_id(table: HashTable, key: int) -> int:
    """Return the id of one key, or UNKNOWN if it is absent."""
    word_id = table.buckets[_probe(table.buckets, key), _ID]
    return UNKNOWN if word_id == _EMPTY else word_id


@compiled
def find_ids(table: HashTable, keys: np.ndarray) -> np.ndarray:
    """Return the int32 id of each of many keys, or UNKNOWN for a key that is absent."""
    buckets = table.buckets
    ids = np.empty(len(keys), np.int32)
    for i in range(len(keys) + _PREFETCH_KEYS):
        if i < len(keys):
            address = buckets.ctypes.data + _first_bucket(buckets, keys[i]) * buckets.strides[0]
            prefetch(address)  # type: ignore[call-arg]
        if i >= _PREFETCH_KEYS:
            token = np.uint64(i - _PREFETCH_KEYS)
            ids[token] = find_id(table, keys[token])
    return ids


@compiled_part
def split_block(
    letters: np.ndarray, num_letters: int, words: HashTable, ids: np.ndarray, num_ids: int
) -> int:
    """Append the ids of a block's pieces to `ids`. A letter that starts no piece gives UNKNOWN.

    Args:
        letters: The hash of each of the block's letters.

    Returns:
        The new number of ids.
    """
    start = 0
    while start < num_letters:
        length = min(MAX_PIECE_LETTERS, num_letters - start)
        key = 0
        for position in range(length):
            key += letters[np.uint64(start + position)] * POSITION_FACTORS[np.uint64(position)]
        piece_id = UNKNOWN
        while length:
            if may_have(words, key):
                piece_id = find_id(words, key)
                if piece_id != UNKNOWN:
                    break
            length -= 1
            key -= letters[np.uint64(start + length)] * POSITION_FACTORS[np.uint64(length)]
        ids[np.uint64(num_ids)] = piece_id
        num_ids += 1
        start += max(length, 1)
    return num_ids
