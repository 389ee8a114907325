"""The splitting of `text/pieces.py` as an array program, which has no loop over a token.

The longest piece is found at every character at once. Each character then points to the one after
its piece, and the pieces are those on the chain of pointers from a block's first character.
"""

import numpy as np

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.export.arrays import KeyLookup, Tensor, arange, concat, scatter
from kimcnn_tf.export.tokenizer import TokenTensors
from kimcnn_tf.text.index import POSITION_FACTORS
from kimcnn_tf.text.pieces import BLOCK_LETTERS, MAX_PIECE_LETTERS
from kimcnn_tf.text.spelling import ID_RANGE


def split_tokens(tokens: TokenTensors, is_split: Tensor, words: KeyLookup) -> tuple[Tensor, Tensor]:
    """Return the ids of the tokens' pieces, and the token that each belongs to.

    A token that is not to be split gets one id, which is UNKNOWN.
    """
    in_block = tokens.positions % BLOCK_LETTERS
    room = tokens.num_following.at_most(in_block * -1 + (BLOCK_LETTERS - 1)) + 1
    splits_here = is_split[tokens.owners]
    piece_ids, lengths = _longest_pieces(tokens.hashes, splits_here.where(room, 0), words)

    # A block's last piece points to itself. Each round doubles the steps that a pointer takes.
    characters = arange(lengths.count())
    pointers = (splits_here & (lengths < room)).where(characters + lengths, characters)
    is_start = splits_here.where(in_block, tokens.positions).equals(0).to_int()
    for _ in range((BLOCK_LETTERS - 1).bit_length()):
        is_start = scatter(is_start, pointers, is_start, "max")
        pointers = pointers[pointers]
    starts = (is_start > 0).nonzero()
    return piece_ids[starts], tokens.owners[starts]


def _longest_pieces(hashes: Tensor, room: Tensor, words: KeyLookup) -> tuple[Tensor, Tensor]:
    """Return the id and the length of the longest piece that fits in the room at each character.

    Where none does, that is UNKNOWN and 1.
    """
    offsets = np.arange(MAX_PIECE_LETTERS)
    padded = concat([hashes, np.zeros(MAX_PIECE_LETTERS, np.int64)])
    windows = padded[arange(hashes.count()).column() + offsets]  # [characters, offsets]
    ids = (windows * POSITION_FACTORS[offsets]).cumsum(axis=1).look_up(words)
    fits = (room.column() > offsets) & (ids > UNKNOWN)
    best = fits.where(ids + offsets * ID_RANGE, UNKNOWN).max(axis=1)
    return best % ID_RANGE, best // ID_RANGE + 1
