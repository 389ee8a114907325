"""The `Encoder` in stock TensorFlow ops, so that a SavedModel takes raw text.

It gives the same ids as `scan.py`, `shapes.py` and `spelling.py`. Where they loop, it works on flat
tensors that hold the characters of a whole batch end to end.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text import patterns, shapes
from kimcnn_tf.text.characters import (
    CODE_POINTS,
    DOT_ABOVE,
    LETTER,
    MARK,
    SMALL_I,
    SPACE,
    CharacterTable,
)
from kimcnn_tf.text.index import POSITION_FACTORS, hash_code_points
from kimcnn_tf.text.spelling import MAX_LETTERS, MIN_LETTERS
from kimcnn_tf.text.texts import Limit
from kimcnn_tf.text.vocabulary import Encoder

_NO_MATCH = 2**31 - 1  # above every word id, so that a minimum prefers any real match


class Characters(NamedTuple):
    """The normalized characters of a batch, with a space before each text.

    A mark has no entry of its own. Each attribute is [characters].

    Attributes:
        codes: Each character's code point.
        hashes: Each character's hash, plus those of its marks.
        kinds: Each character's kind.
        text_indices: The text that each character belongs to, in ascending order.
    """

    codes: tf.Tensor
    hashes: tf.Tensor
    kinds: tf.Tensor
    text_indices: tf.Tensor


class TokenCharacters(NamedTuple):
    """The characters of a batch's tokens, without the spaces. Each attribute is [characters].

    Attributes:
        codes: Each character's code point.
        hashes: Each character's hash, plus those of its marks.
        positions: Each character's position in its token.
        token_indices: The token that each character belongs to, in ascending order.
    """

    codes: tf.Tensor
    hashes: tf.Tensor
    positions: tf.Tensor
    token_indices: tf.Tensor


class GraphEncoder:
    """Turns a tensor of texts into word ids.

    Args:
        encoder: The encoder to reproduce.
        once: Marks a tensor to be computed once, when the model loads, and not in each request.
    """

    def __init__(self, encoder: Encoder, once: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self.tokenizer = encoder.tokenizer
        self._shape_ids = encoder.shape_ids
        self._spelling_ids: tf.lookup.StaticHashTable | None = None
        table = self.tokenizer.characters
        if table is None:
            self._word_ids = _lookup_table(list(encoder.words), tf.range(len(encoder.words)))
            return
        keys, ids = encoder.index.items()
        self._word_ids = _lookup_table(keys, ids)
        if encoder.speller:
            keys, ids = encoder.speller.index.items()
            self._spelling_ids = _lookup_table(keys, ids, default=_NO_MATCH)
        self._kinds = once(_kinds_by_code_point(table))
        self._form_numbers = once(_form_numbers_by_code_point(table))

    @property
    def tables(self) -> list[tf.lookup.StaticHashTable]:
        """The look-up tables, which whatever exports this encoder must initialize."""
        return [table for table in (self._word_ids, self._spelling_ids) if table]

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Return the word ids [texts, (tokens)] of a vector of strings."""
        texts = _cut_bytes(texts, self.tokenizer.limit)
        table = self.tokenizer.characters
        if table is None:
            ids = self._encode_by_strings(texts)
        else:
            ids = self._encode_by_keys(texts, table)
        return _cut_tokens(ids, self.tokenizer.limit)

    def _encode_by_strings(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Encode with one of the tokenizers of `patterns.py`."""
        tokens = patterns.tokenize(texts, self.tokenizer.name)
        ids = self._word_ids.lookup(tokens.values)
        if self._shape_ids is not None:
            num_digits, num_letters = patterns.count_digits_and_letters(tokens.values)
            ids = _read_shapes(ids, num_digits, num_letters, self._shape_ids)
        return tokens.with_values(ids)

    def _encode_by_keys(self, texts: tf.Tensor, table: CharacterTable) -> tf.RaggedTensor:
        """Encode with the default tokenizer."""
        characters = self._read_characters(texts, table)
        token_characters, token_texts = _find_tokens(characters, table.clitics)
        keys = _token_keys(token_characters, num_tokens=tf.size(token_texts))
        ids = self._word_ids.lookup(keys)
        if self._shape_ids is not None:
            num_digits, num_letters = _count_digits_and_letters(token_characters, tf.size(ids))
            ids = _read_shapes(ids, num_digits, num_letters, self._shape_ids)
        if self._spelling_ids:
            ids = _correct_spelling(ids, keys, token_characters, self._spelling_ids)
        return tf.RaggedTensor.from_value_rowids(
            values=ids, value_rowids=token_texts, nrows=tf.size(texts), validate=False
        )

    def _read_characters(self, texts: tf.Tensor, table: CharacterTable) -> Characters:
        """Decode and normalize the texts, and merge each mark into the character before it."""
        # The space keeps a token or a mark from joining the previous text.
        text_bounds, raw_codes = tf.raw_ops.UnicodeDecode(
            input=tf.strings.join([" ", texts]), input_encoding="UTF-8", Tsplits=tf.int32
        )
        raw_text_indices = segment_ids(text_bounds[1:])
        codes, raw_indices = self._normalize(raw_codes, table)

        kinds = tf.gather(self._kinds, codes)
        is_base = tf.not_equal(kinds, MARK)  # a base is a character that marks can belong to
        base_indices = tf.cumsum(tf.cast(is_base, tf.int32)) - 1
        bases = _indices_where(is_base)
        base_codes = tf.gather(codes, bases)
        hashes = hash_code_points(tf.cast(codes, tf.int64))
        if table.drops_dot_of_i:
            belongs_to_i = tf.gather(tf.equal(base_codes, SMALL_I), base_indices)
            is_dropped = tf.equal(codes, DOT_ABOVE) & belongs_to_i
            hashes = tf.where(is_dropped, tf.constant(0, tf.int64), hashes)
        return Characters(
            codes=base_codes,
            hashes=tf.math.unsorted_segment_sum(hashes, base_indices, tf.size(bases)),
            kinds=tf.gather(kinds, bases),
            text_indices=tf.gather(raw_text_indices, tf.gather(raw_indices, bases)),
        )

    def _normalize(self, codes: tf.Tensor, table: CharacterTable) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the normalized code points, and the index in `codes` that each came from."""
        form_numbers = tf.gather(self._form_numbers, codes)
        # Form 0 stands for a character that does not change, so its length is 1.
        form_starts = tf.gather(np.append(table.bounds[:1], table.bounds[:-1]), form_numbers)
        form_lengths = tf.gather(np.diff(table.bounds, prepend=np.int32(-1)), form_numbers)
        output_ends = tf.cumsum(form_lengths)
        sources = segment_ids(output_ends)

        # A form's shift leads from its position in the output to its position in the table.
        shifts = form_starts - output_ends + form_lengths
        table_indices = tf.range(tf.size(sources)) + tf.gather(shifts, sources)
        is_unchanged = tf.gather(tf.equal(form_numbers, 0), sources)
        originals = tf.gather(codes, sources)
        replacements = tf.gather(table.normalized, table_indices)
        return tf.where(is_unchanged, originals, replacements), sources


def segment_ids(ends: tf.Tensor) -> tf.Tensor:
    """Return the row of each item, for rows that are packed end to end.

    For example, rows that end at [2, 2, 5] give [0, 0, 2, 2, 2].
    """
    num_items = tf.reduce_sum(ends[-1:])  # 0 if there are no rows
    rows_ending_here = tf.scatter_nd(ends[:, None], tf.ones_like(ends), [num_items + 1])
    return tf.cumsum(rows_ending_here)[:-1]


def _kinds_by_code_point(table: CharacterTable) -> tf.Tensor:
    """Return the kind of every code point."""
    # `tf.repeat` would build a mask of [runs, longest run], which takes gigabytes.
    changes = np.diff(table.run_kinds, prepend=np.int32(0))
    return tf.cumsum(tf.scatter_nd(table.run_starts[:, None], changes, [CODE_POINTS]))


def _form_numbers_by_code_point(table: CharacterTable) -> tf.Tensor:
    """Return the number of every code point's normalized form, from 1, or 0 if it has none."""
    numbers = np.arange(1, len(table.changed) + 1, dtype=np.int32)
    return tf.scatter_nd(table.changed[:, None], numbers, [CODE_POINTS])


def _find_tokens(characters: Characters, clitics: np.ndarray) -> tuple[TokenCharacters, tf.Tensor]:
    """Group characters into tokens. Return their characters, and each token's text, [tokens]."""
    is_letter = tf.equal(characters.kinds, LETTER)
    starts_clitic, continues_clitic = _find_clitics(characters.hashes, is_letter, clitics)
    continues_word = is_letter & _shift_right(is_letter, 1) & ~starts_clitic
    continues_token = continues_clitic | continues_word

    non_spaces = _indices_where(tf.not_equal(characters.kinds, SPACE))
    starts_token = ~tf.gather(continues_token, non_spaces)
    token_indices = tf.cumsum(tf.cast(starts_token, tf.int32)) - 1
    token_starts = tf.gather(non_spaces, _indices_where(starts_token))
    token_characters = TokenCharacters(
        codes=tf.gather(characters.codes, non_spaces),
        hashes=tf.gather(characters.hashes, non_spaces),
        positions=non_spaces - tf.gather(token_starts, token_indices),
        token_indices=token_indices,
    )
    return token_characters, tf.gather(characters.text_indices, token_starts)


def _find_clitics(
    hashes: tf.Tensor, is_letter: tf.Tensor, clitics: np.ndarray
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return whether each character starts a clitic, and whether it continues one."""
    max_length = clitics.shape[1]
    clitic_lengths = np.count_nonzero(clitics, axis=1)
    clitic_hashes = hash_code_points(clitics.astype(np.int64))
    padding = [[0, max_length]]

    # Only a character that some clitic begins with is a candidate.
    initials = np.unique(clitic_hashes[:, 0])[:, None]
    candidates = tf.where(tf.reduce_any(tf.equal(hashes, initials), axis=0))  # [candidates, 1]
    windows = tf.gather(tf.pad(hashes, padding), candidates + np.arange(max_length))
    agrees = tf.equal(windows[:, None], clitic_hashes) | (clitics == 0)
    letter_follows = tf.gather(tf.pad(is_letter, padding), candidates + clitic_lengths)
    matches = tf.reduce_all(agrees, axis=2) & ~letter_follows  # [candidates, clitics]

    match_lengths = tf.reduce_max(tf.cast(matches, tf.int64) * clitic_lengths, axis=1)
    # [characters], the length of the clitic that starts at each, or 0.
    lengths = tf.scatter_nd(candidates, match_lengths, tf.shape(hashes, tf.int64))
    continuations = [_shift_right(lengths > offset, offset) for offset in range(1, max_length)]
    return lengths > 0, tf.reduce_any(continuations, axis=0)


def _token_keys(characters: TokenCharacters, num_tokens: tf.Tensor) -> tf.Tensor:
    """Return each token's key, as `index.py` defines it."""
    factors = tf.gather(POSITION_FACTORS, characters.positions % len(POSITION_FACTORS))
    terms = characters.hashes * factors
    return tf.math.unsorted_segment_sum(terms, characters.token_indices, num_tokens)


def _count_digits_and_letters(
    characters: TokenCharacters, num_tokens: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the two counts of each token's shape, before they are capped."""

    def count(flags: tf.Tensor) -> tf.Tensor:
        ones = tf.cast(flags, tf.int32)
        return tf.math.unsorted_segment_sum(ones, characters.token_indices, num_tokens)

    codes = characters.codes
    is_digit = (codes >= shapes.FIRST_DIGIT) & (codes <= shapes.LAST_DIGIT)
    is_jamo = (codes >= shapes.FIRST_JAMO) & (codes <= shapes.LAST_JAMO)
    return count(is_digit), count(~(is_digit | is_jamo))


def _read_shapes(
    ids: tf.Tensor, num_digits: tf.Tensor, num_letters: tf.Tensor, shape_ids: np.ndarray
) -> tf.Tensor:
    """Return the ids [tokens], with each UNKNOWN replaced by the id of its token's shape."""
    rows = tf.minimum(num_digits, shapes.MAX_DIGITS)
    columns = tf.minimum(num_letters, shapes.MAX_LETTERS)
    replacements = tf.gather(shape_ids.ravel(), rows * shape_ids.shape[1] + columns)
    return tf.where(tf.equal(ids, UNKNOWN), replacements, ids)


def _correct_spelling(
    ids: tf.Tensor,
    keys: tf.Tensor,
    characters: TokenCharacters,
    spelling_ids: tf.lookup.StaticHashTable,
) -> tf.Tensor:
    """Return the ids [tokens], with unknown tokens corrected as `spelling.py` corrects them."""
    num_tokens = tf.size(ids)
    ones = tf.ones_like(characters.token_indices)
    lengths = tf.math.unsorted_segment_sum(ones, characters.token_indices, num_tokens)
    is_correctable = tf.equal(ids, UNKNOWN) & (lengths >= MIN_LETTERS) & (lengths <= MAX_LETTERS)

    # From here on, each tensor has an entry for each letter of the correctable tokens.
    letters = _indices_where(tf.gather(is_correctable, characters.token_indices))
    hashes = tf.gather(characters.hashes, letters)
    positions = tf.gather(characters.positions, letters)
    token_indices = tf.gather(characters.token_indices, letters)
    num_following = tf.gather(lengths, token_indices) - 1 - tf.cast(positions, tf.int32)

    # Deleting a letter moves each later one a position to the left. So the key changes by the
    # sum of `changes` from that letter to the end of its token.
    next_hashes = tf.pad(hashes, [[0, 1]])[1:] * tf.cast(num_following > 0, tf.int64)
    changes = (next_hashes - hashes) * tf.gather(POSITION_FACTORS, positions)
    running_sums = tf.cumsum(changes)
    last_letters = tf.range(tf.size(num_following)) + num_following
    key_changes = tf.gather(running_sums, last_letters) - running_sums + changes
    whole_keys = tf.gather(keys, token_indices)
    deletion_keys = whole_keys + key_changes

    # The lowest id is that of the most frequent word.
    matches = tf.minimum(spelling_ids.lookup(whole_keys), spelling_ids.lookup(deletion_keys))
    best_matches = tf.math.unsorted_segment_min(matches, token_indices, num_tokens)
    return tf.where(best_matches < _NO_MATCH, best_matches, ids)


def _cut_bytes(texts: tf.Tensor, limit: Limit) -> tf.Tensor:
    """Cut each text as `Limit.cut_bytes` does."""
    starts = tf.strings.substr(texts, 0, limit.max_bytes)
    if not limit.keeps_end:
        return starts
    half = limit.max_bytes // 2
    lengths = tf.strings.length(texts)
    end_lengths = tf.minimum(lengths, half)
    ends = tf.strings.substr(texts, lengths - end_lengths, end_lengths)
    both_ends = tf.strings.join([tf.strings.substr(texts, 0, half), ends], separator=" ")
    return tf.where(lengths > limit.max_bytes, both_ends, starts)


def _cut_tokens(ids: tf.RaggedTensor, limit: Limit) -> tf.RaggedTensor:
    """Return the ids that the limit keeps of each text."""
    token_texts = ids.value_rowids()
    positions = tf.range(tf.size(token_texts)) - tf.gather(ids.row_starts(), token_texts)
    lengths = tf.gather(ids.row_lengths(), token_texts)
    kept = _indices_where(limit.keeps(positions, lengths))
    return tf.RaggedTensor.from_value_rowids(
        values=tf.gather(ids.values, kept),
        value_rowids=tf.gather(token_texts, kept),
        nrows=ids.nrows(),
        validate=False,
    )


def _indices_where(flags: tf.Tensor) -> tf.Tensor:
    return tf.where(flags)[:, 0]


def _shift_right(flags: tf.Tensor, distance: int) -> tf.Tensor:
    """Return, for each character, the flag of the one that is `distance` before it."""
    return tf.pad(flags, [[distance, 0]])[:-distance]


def _lookup_table(keys: Any, ids: Any, default: int = UNKNOWN) -> tf.lookup.StaticHashTable:
    if len(keys) == 0:  # TensorFlow refuses an empty table, and this entry changes no answer
        keys = np.zeros(1, np.int64)
        ids = np.full(1, default, np.int32)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ids), default)
