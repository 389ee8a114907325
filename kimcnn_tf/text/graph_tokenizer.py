"""An `Encoder` in stock TensorFlow ops, for the SavedModel.

B texts, N characters without their marks, T tokens.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text import patterns
from kimcnn_tf.text.characters import CODE_POINTS, LETTER, MARK, SPACE, CharacterTable
from kimcnn_tf.text.keys import PLACES, scramble
from kimcnn_tf.text.spelling import MAX_LETTERS, MIN_LETTERS
from kimcnn_tf.text.vocabulary import Encoder

Once = Callable[[tf.Tensor], tf.Tensor]  # has a tensor worked out as the model loads
_NONE = 2**31 - 1  # above every id


class Characters(NamedTuple):
    """All the texts in a row, each after a space."""

    values: tf.Tensor  # [N] scrambled, with the marks added
    kinds: tf.Tensor  # [N]
    text: tf.Tensor  # [N] ascending


class GraphEncoder:
    def __init__(self, encoder: Encoder, once: Once) -> None:
        self.tokenizer = encoder.tokenizer
        if table := self.tokenizer.characters:
            self.ids = _lookup_table(*encoder.index.items())
            self.spellings = encoder.speller and _lookup_table(
                *encoder.speller.index.items(), _NONE
            )
            # Not tf.repeat, which makes a mask of every run by the longest: gigabytes.
            steps = np.diff(table.run_kinds, prepend=np.int32(0))
            steps = tf.scatter_nd(table.run_starts[:, None], steps, [CODE_POINTS])
            self.kinds = once(tf.cumsum(steps))
            entries = np.arange(1, len(table.changed) + 1, dtype=np.int32)
            self.entries = once(tf.scatter_nd(table.changed[:, None], entries, [CODE_POINTS]))
        else:
            self.ids = _lookup_table(list(encoder.words), tf.range(len(encoder.words)))

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        texts = tf.strings.substr(texts, 0, self.tokenizer.max_bytes)
        if table := self.tokenizer.characters:
            return self._ids(self._fold(texts, table), table.clitics, tf.size(texts))
        tokens = patterns.tokens(texts, self.tokenizer.name, self.tokenizer.max_tokens)
        return tokens.with_values(self.ids.lookup(tokens.values))

    def _fold(self, texts: tf.Tensor, table: CharacterTable) -> Characters:
        splits, codes = tf.raw_ops.UnicodeDecode(
            input=tf.strings.join([" ", texts]), input_encoding="UTF-8", Tsplits=tf.int32
        )
        entry = tf.gather(self.entries, codes)
        firsts = tf.gather(np.append(table.bounds[:1], table.bounds[:-1]), entry)
        sizes = tf.gather(np.diff(table.bounds, prepend=np.int32(-1)), entry)
        ends = tf.cumsum(sizes)
        source = owners(ends)  # of each folded character
        place = tf.range(tf.size(source)) + tf.gather(firsts - ends + sizes, source)
        stays = tf.gather(tf.equal(entry, 0), source)
        codes = tf.where(stays, tf.gather(codes, source), tf.gather(table.folded, place))

        kinds = tf.gather(self.kinds, codes)
        is_base = tf.not_equal(kinds, MARK)
        base = tf.cumsum(tf.cast(is_base, tf.int32)) - 1
        bases = tf.where(is_base)[:, 0]
        return Characters(
            _sums(scramble(tf.cast(codes, tf.int64)), base, tf.size(bases)),
            tf.gather(kinds, bases),
            tf.gather(owners(splits[1:]), tf.gather(source, bases)),
        )

    def _ids(self, chars: Characters, clitics: np.ndarray, texts: tf.Tensor) -> tf.RaggedTensor:
        is_letter = tf.equal(chars.kinds, LETTER)
        opens, inside = _find_clitics(chars.values, is_letter, clitics)
        continues = inside | (is_letter & _shifted(is_letter, -1) & ~opens)
        kept = tf.where(tf.not_equal(chars.kinds, SPACE))[:, 0]
        is_first = ~tf.gather(continues, kept)
        token = tf.cumsum(tf.cast(is_first, tf.int32)) - 1
        firsts = tf.gather(kept, tf.where(is_first)[:, 0])  # [T]
        values, place = tf.gather(chars.values, kept), kept - tf.gather(firsts, token)
        keys = _sums(values * tf.gather(PLACES, place % len(PLACES)), token, tf.size(firsts))
        ids = self.ids.lookup(keys)
        if self.spellings:
            ids = self._corrected(ids, keys, values, place, token)

        text = tf.gather(chars.text, firsts)
        rank = tf.range(tf.size(text)) - tf.gather(tf.searchsorted(text, tf.range(texts)), text)
        early = tf.where(rank < self.tokenizer.max_tokens)[:, 0]
        return tf.RaggedTensor.from_value_rowids(
            tf.gather(ids, early), tf.gather(text, early), nrows=texts, validate=False
        )

    def _corrected(
        self, ids: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, place: tf.Tensor, token: tf.Tensor
    ) -> tf.Tensor:
        """As `spelling.py` does it. The last three describe each character."""
        assert self.spellings
        size = _sums(tf.ones_like(token), token, tf.size(ids))
        doubtful = tf.equal(ids, UNKNOWN) & (size >= MIN_LETTERS) & (size <= MAX_LETTERS)
        chosen = tf.where(tf.gather(doubtful, token))[:, 0]
        values, place, token = (tf.gather(each, chosen) for each in (values, place, token))
        last = tf.gather(size, token) - 1 - tf.cast(place, tf.int32)  # places to the token's end
        following = tf.pad(values, [[0, 1]])[1:] * tf.cast(last > 0, tf.int64)
        steps = (following - values) * tf.gather(PLACES, place)
        totals = tf.cumsum(steps)
        moved = tf.gather(totals, tf.range(tf.size(last)) + last) - totals + steps
        whole = tf.gather(keys, token)
        found = tf.minimum(self.spellings.lookup(whole), self.spellings.lookup(whole + moved))
        best = tf.math.unsorted_segment_min(found, token, tf.size(ids))
        return tf.where(best < _NONE, best, ids)


def owners(ends: tf.Tensor) -> tf.Tensor:
    """For rows packed end to end, the row of each item."""
    total = tf.reduce_sum(ends[-1:])
    return tf.cumsum(tf.scatter_nd(ends[:, None], tf.ones_like(ends), [total + 1]))[:-1]


def _find_clitics(
    values: tf.Tensor, is_letter: tf.Tensor, clitics: np.ndarray
) -> tuple[tf.Tensor, tf.Tensor]:
    """[N] each: whether a character is the first of a clitic, and whether it is a later one."""
    width, scrambled = clitics.shape[1], scramble(clitics.astype(np.int64))
    firsts = np.unique(scrambled[:, 0])[:, None]
    start = tf.where(tf.reduce_any(tf.equal(values, firsts), 0))  # [candidates, 1]
    seen = tf.gather(tf.pad(values, [[0, width]]), start + np.arange(width))
    sizes = np.count_nonzero(clitics, axis=1)
    matches = tf.reduce_all(tf.equal(seen[:, None], scrambled) | (clitics == 0), 2)
    matches &= ~tf.gather(tf.pad(is_letter, [[0, width]]), start + sizes)
    size = tf.reduce_max(tf.cast(matches, tf.int64) * sizes, 1)
    size = tf.scatter_nd(start, size, tf.shape(values, tf.int64))  # [N], at a clitic's start
    later = [_shifted(size > offset, -offset) for offset in range(1, width)]
    return size > 0, tf.reduce_any(later, 0)


def _shifted(flags: tf.Tensor, offset: int) -> tf.Tensor:
    """Each character's flag from `-offset` places before it."""
    return tf.pad(flags, [[-offset, 0]])[:offset]


def _sums(values: tf.Tensor, groups: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(values, groups, count)


def _lookup_table(keys: object, ids: object, absent: int = UNKNOWN) -> tf.lookup.StaticHashTable:
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ids), absent)
