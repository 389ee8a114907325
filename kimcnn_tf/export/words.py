"""From tokens to word ids as an array program, by the rules in `text/reading.py`.

Only the distinct tokens that the vocabulary lacks go through the later steps.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.export.arrays import (
    KeyLookup,
    Tensor,
    arange,
    concat,
    enumerate_rows,
    full,
    scatter,
    segment_sum,
)
from kimcnn_tf.export.pieces import split_tokens
from kimcnn_tf.export.spelling import ArraySpeller
from kimcnn_tf.export.tokenizer import TokenTensors
from kimcnn_tf.text import shapes
from kimcnn_tf.text.characters import FIRST_JAMO, LAST_JAMO
from kimcnn_tf.text.vocabulary import Encoder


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
        self._word_ids = KeyLookup(*encoder.index.items(), default=UNKNOWN)
        self._shape_ids = encoder.shape_ids
        self._reading = encoder.reading
        self._speller = None
        if encoder.speller:
            self._speller = ArraySpeller(encoder.speller, self._word_ids, self._reading.one_edit)

    def find(self, tokens: TokenTensors, num_texts: Tensor) -> Words:
        """Return the words that the tokens are read as."""
        own_ids = tokens.keys.look_up(self._word_ids)
        unknown = own_ids.equals(UNKNOWN).nonzero()
        keys, key_numbers = tokens.keys[unknown].unique()
        examples = scatter(full(keys.count(), 0), key_numbers, unknown, "max")
        other_ids, counts = self._read_unknown(tokens.select(examples))

        # Each token takes a range of these ids.
        all_ids = concat([own_ids, other_ids])
        other_starts = counts.cumsum() - counts + own_ids.count()
        starts = scatter(arange(own_ids.count()), unknown, other_starts[key_numbers], "max")
        lengths = scatter(full(own_ids.count(), 1), unknown, counts[key_numbers], "max")
        owners, positions = enumerate_rows(lengths)
        ids = all_ids[starts[owners] + positions]
        return Words.from_texts(ids, tokens.texts[owners], num_texts)

    def _read_unknown(self, tokens: TokenTensors) -> tuple[Tensor, Tensor]:
        """Return the ids of tokens that the vocabulary lacks, end to end, and each one's count."""
        num_digits, num_letters = _count_digits_and_letters(tokens)
        shape_ids = find_shapes(num_digits, num_letters, self._shape_ids)
        has_digit = num_digits > 0
        if self._reading.splits_words:
            shape_ids = has_digit.where(shape_ids, shapes.SPLIT)

        # The pieces come first, since a correction is weighed against them.
        ids = shape_ids
        owners = arange(ids.count())
        if self._reading.splits_words or self._reading.split_shapes:
            is_split = shape_ids.equals(shapes.SPLIT)
            piece_ids, owners = split_tokens(tokens, is_split, self._word_ids)
            ids = is_split[owners].where(piece_ids, shape_ids[owners])
        if self._speller:
            may_correct = ~has_digit if self._reading.one_edit else shape_ids.equals(UNKNOWN)
            corrections = self._speller.correct(tokens, may_correct, ids, owners)[owners]
            is_first = ~owners.equals(owners.shifted(-1, fill=-1))
            is_uncorrected = corrections.equals(UNKNOWN)
            kept = (is_first | is_uncorrected).nonzero()
            ids = is_uncorrected.where(ids, corrections)[kept]
            owners = owners[kept]
        return ids, segment_sum(1, owners, tokens.keys.count())


def find_shapes(num_digits: Tensor, num_letters: Tensor, shape_ids: np.ndarray) -> Tensor:
    """Return each token's entry in the table of `shapes.find_shape_ids`."""
    rows = num_digits.at_most(shapes.MAX_DIGITS)
    columns = num_letters.at_most(shapes.MAX_LETTERS)
    table = rows.backend.constant(shape_ids.ravel()).to_int()
    return table[rows * shape_ids.shape[1] + columns]


def _count_digits_and_letters(tokens: TokenTensors) -> tuple[Tensor, Tensor]:
    """Return the two counts of each token's shape, before they are capped."""

    def count_between(first: int, last: int) -> Tensor:
        characters = ((tokens.codes >= first) & (tokens.codes <= last)).nonzero()
        return segment_sum(1, tokens.owners[characters], tokens.keys.count())

    num_digits = count_between(shapes.FIRST_DIGIT, shapes.LAST_DIGIT)
    num_jamo = count_between(FIRST_JAMO, LAST_JAMO)
    return num_digits, tokens.lengths - num_digits - num_jamo
