"""From tokens to word ids as an array program: the look-up, the shapes and the spelling.

It gives the same ids as `text/index.py`, `text/shapes.py` and `text/spelling.py`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.export.arrays import (
    HashTable,
    Tensor,
    arange,
    concat,
    full,
    scatter,
    segment_sum,
    take,
)
from kimcnn_tf.export.tokenizer import Tokens
from kimcnn_tf.text import shapes
from kimcnn_tf.text.spelling import MAX_LETTERS, MIN_LETTERS
from kimcnn_tf.text.vocabulary import Encoder

_NO_MATCH = 2**31 - 1  # above every word id, so that a minimum prefers any real match


class Words(NamedTuple):
    """The words of a batch, end to end."""

    ids: Tensor  # [words]
    texts: Tensor  # [words] the text that each word belongs to, in ascending order
    lengths: Tensor  # [texts] the number of words in each text

    @classmethod
    def from_texts(cls, ids: Tensor, texts: Tensor, num_texts: Tensor) -> Words:
        """Return the words, given the id and the text of each."""
        return cls(ids=ids, texts=texts, lengths=segment_sum(1, texts, num_texts))


class WordFinder:
    """Finds the word ids of the default tokenizer's tokens, as an encoder does."""

    def __init__(self, encoder: Encoder) -> None:
        self._word_ids = HashTable(*encoder.index.items(), default=UNKNOWN)
        self._shape_ids = encoder.shape_ids
        self._variants: HashTable | None = None
        if encoder.speller:
            self._variants = HashTable(*encoder.speller.index.items(), default=_NO_MATCH)

    def find(self, tokens: Tokens, num_texts: Tensor) -> Words:
        """Return the words that the tokens are read as."""
        ids = tokens.keys.look_up(self._word_ids)
        if self._shape_ids is not None:
            num_digits, num_letters = _count_digits_and_letters(tokens)
            ids = read_shapes(ids, num_digits, num_letters, self._shape_ids)
        if self._variants:
            ids = _correct_spelling(ids, tokens, self._variants)
        return Words.from_texts(ids, tokens.texts, num_texts)


def read_shapes(
    ids: Tensor, num_digits: Tensor, num_letters: Tensor, shape_ids: np.ndarray
) -> Tensor:
    """Return the ids [tokens], with each UNKNOWN replaced by the id of its token's shape."""
    rows = num_digits.at_most(shapes.MAX_DIGITS)
    columns = num_letters.at_most(shapes.MAX_LETTERS)
    replacements = take(shape_ids.ravel(), rows * shape_ids.shape[1] + columns)
    return ids.equals(UNKNOWN).where(replacements, ids)


def _count_digits_and_letters(tokens: Tokens) -> tuple[Tensor, Tensor]:
    """Return the two counts of each token's shape, before they are capped."""

    def count_between(first: int, last: int) -> Tensor:
        characters = ((tokens.codes >= first) & (tokens.codes <= last)).nonzero()
        return segment_sum(1, tokens.owners[characters], tokens.keys.count())

    num_digits = count_between(shapes.FIRST_DIGIT, shapes.LAST_DIGIT)
    num_jamo = count_between(shapes.FIRST_JAMO, shapes.LAST_JAMO)
    return num_digits, tokens.lengths - num_digits - num_jamo


def _correct_spelling(ids: Tensor, tokens: Tokens, variants: HashTable) -> Tensor:
    """Return the ids [tokens], with each unknown token corrected to a word one typo away."""
    has_variants = (tokens.lengths >= MIN_LETTERS) & (tokens.lengths <= MAX_LETTERS)
    is_correctable = ids.equals(UNKNOWN) & has_variants

    # From here on, each tensor has an entry for each letter of the correctable tokens.
    letters = is_correctable[tokens.owners].nonzero()
    owners = tokens.owners[letters]
    hashes = tokens.hashes[letters]
    last_letters = (is_correctable.where(tokens.lengths, 0).cumsum() - 1)[owners]

    # Deleting a letter moves each later one a position to the left. So the key changes by the
    # sum of `changes` from that letter to the end of its token.
    next_hashes = (arange(letters.count()) < last_letters).where(hashes.shifted(1), 0)
    changes = (next_hashes - hashes) * tokens.factors[letters]
    running_sums = changes.cumsum()
    whole_keys = tokens.keys[owners]
    deletion_keys = whole_keys + running_sums[last_letters] - running_sums + changes

    # The lowest id is that of the most frequent word.
    matches = concat([whole_keys, deletion_keys]).look_up(variants)
    best_matches = scatter(full(ids.count(), _NO_MATCH), concat([owners, owners]), matches, "min")
    return (best_matches < _NO_MATCH).where(best_matches, ids)
