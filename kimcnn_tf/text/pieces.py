"""Split a token into the longest words of the vocabulary that fit, from left to right.

    "sohappy"  ->  "so", "happy"

A word that is used so is called a piece. It has the same id inside a token as on its own.
"""

import numpy as np

from kimcnn_tf.compiled import compiled_part
from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.index import POSITION_FACTORS, HashTable, find_id, may_have

MAX_PIECE_LETTERS = 16
# A longer token is split in blocks of this many letters. That bounds the steps of the exports,
# which have no loop.
BLOCK_LETTERS = 128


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
