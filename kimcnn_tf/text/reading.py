"""Turn scanned tokens into word ids. A token is read as the first of these that applies:

1. Itself, if it is in the vocabulary.
2. Its shape, if it has a digit and the vocabulary has that shape.
3. The word that it stretches or misspells (`spelling.py`).
4. Its pieces, if the model splits such a token (`index.py`).
5. The id UNKNOWN.

A shape is a word such as "<10 digits>". It counts a token's ASCII digits, and its other characters,
which it calls letters. No token holds a space, so no text can produce such a word.

Random ids are best read so. Numbers that recur, such as accounts and error codes, must be told
apart, so a model also lists the shapes whose tokens it splits into pieces.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.compiled import compiled, compiled_part, inlined
from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.characters import FIRST_JAMO, LAST_JAMO, MARK, UNSPACED, VOWEL_SIGNS
from kimcnn_tf.text.index import BLOCK_LETTERS, HashTable, find_ids, split_block
from kimcnn_tf.text.scan import Rules, Tokens, hash_letters
from kimcnn_tf.text.spelling import SpellingTables, correct_by_deletions, correct_typo, unstretch

# A higher count is read as these.
MAX_DIGITS = 20
MAX_SHAPE_LETTERS = 4
FIRST_DIGIT = ord("0")
LAST_DIGIT = ord("9")
SPLIT = -1  # in place of a shape's id, says that its tokens are split
# A vocabulary that may store no number spells one with these words, which stand for the digits.
DIGIT_WORDS = {
    str(digit): f"<digit {name}>"
    for digit, name in enumerate("zero one two three four five six seven eight nine".split())
}
DIGITS_BY_WORD = {word: digit for digit, word in DIGIT_WORDS.items()}
_DIGIT = re.compile("[0-9]")

# The ways in which a token is read.
AS_ITSELF = 0  # or as its shape
AS_CORRECTED = 1
AS_PIECES = 2
AS_UNSPACED = 3  # the pieces of a script without spaces, each of which counts as a word
AS_UNKNOWN = 4

# Long texts repeat their rare words, so a batch remembers how it read them. Each row of this cache
# has a token's key, its way, its number of ids, and those ids.
_KEY, _WAY, _COUNT, _IDS = range(4)
_CACHED_IDS = 5  # with these, a row fills one line of the processor's cache
_MAX_CACHE_ROWS = 4096
_BYTES_PER_CACHE_ROW = 128  # of text


def shape_of(token: str, for_pieces: bool = False) -> str | None:
    """Return the vocabulary word for a token's shape, or None if the token has no ASCII digit."""
    num_digits = len(_DIGIT.findall(token))
    if num_digits == 0:
        return None
    num_letters = sum(map(_is_counted, token)) - num_digits
    if for_pieces:
        num_letters += sum(each in VOWEL_SIGNS for each in unicodedata.normalize("NFD", token))
    return _shape_word(min(num_digits, MAX_DIGITS), min(num_letters, MAX_SHAPE_LETTERS))


def _is_counted(character: str) -> bool:
    """Leave out marks and jamo, so that a token has one shape whether it is composed or not."""
    is_mark = unicodedata.category(character).startswith("M")
    return not is_mark and not FIRST_JAMO <= ord(character) <= LAST_JAMO


def _shape_word(num_digits: int, num_letters: int) -> str:
    """Return the word for these counts. Saved vocabularies hold it, so it never changes."""
    digits = "1 digit" if num_digits == 1 else f"{num_digits} digits"
    if num_letters == 0:
        return f"<{digits}>"
    letters = "1 letter" if num_letters == 1 else f"{num_letters} letters"
    return f"<{digits}, {letters}>"


# Every shape's word, and its numbers of digits and of letters.
SHAPE_WORDS = {
    _shape_word(num_digits, num_letters): (num_digits, num_letters)
    for num_digits in range(1, MAX_DIGITS + 1)
    for num_letters in range(MAX_SHAPE_LETTERS + 1)
}


def find_shape_ids(words: Sequence[str], split_shapes: Iterable[str]) -> np.ndarray:
    """Return the word id of each shape, [digits, letters].

    A shape that is split has SPLIT. One that the vocabulary lacks has UNKNOWN, and so has the row
    for no digits.
    """
    shape_ids = np.full((MAX_DIGITS + 1, MAX_SHAPE_LETTERS + 1), UNKNOWN, np.int32)
    for word_id, word in enumerate(words):
        if word in SHAPE_WORDS:
            shape_ids[SHAPE_WORDS[word]] = word_id
    for shape in split_shapes:
        shape_ids[SHAPE_WORDS[shape]] = SPLIT
    return shape_ids


@compiled_part
def count_shape(codes: np.ndarray, start: int, end: int, kinds: np.ndarray) -> tuple[int, int]:
    """Return the digits and the letters of a token's shape, given the kind of every code point."""
    num_digits = 0
    num_letters = 0
    for i in range(start, end):
        code = codes[np.uint64(i)]
        if FIRST_DIGIT <= code <= LAST_DIGIT:
            num_digits += 1
        elif kinds[code] != MARK and not FIRST_JAMO <= code <= LAST_JAMO:
            num_letters += 1
    return min(num_digits, MAX_DIGITS), min(num_letters, MAX_SHAPE_LETTERS)


@dataclass(frozen=True)
class Reading:
    """How a model reads a token that it lacks. The defaults are those of formats 1 to 4.

    Attributes:
        one_edit: Whether a correction is one edit away, or found by symmetric deletes.
        splits_words: Whether a token without a digit is split into pieces.
        split_shapes: The shapes of the tokens with a digit that are split into pieces.
        is_public: Whether the vocabulary takes no word from the texts that a source does not list.
    """

    one_edit: bool = False
    splits_words: bool = False
    split_shapes: tuple[str, ...] = ()
    is_public: bool = False

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Reading:
        """Check and restore the result of `dataclasses.asdict`."""
        reading = cls(**{**values, "split_shapes": tuple(values["split_shapes"])})
        flags = (reading.one_edit, reading.splits_words, reading.is_public)
        are_flags = all(isinstance(flag, bool) for flag in flags)
        if not (are_flags and SHAPE_WORDS.keys() >= set(reading.split_shapes)):
            raise ValueError("its way of reading words has a wrong type or value")
        return reading


class Lexicon(NamedTuple):
    """All that compiled code reads of an `Encoder`. Without spelling, `spelling.costs` is empty."""

    rules: Rules
    words: HashTable
    shape_ids: np.ndarray
    spelling: SpellingTables
    one_edit: bool
    splits_words: bool


class TokenIds(NamedTuple):
    """The word ids of some tokens, each of which has one or more.

    Attributes:
        values: The int32 ids of all the tokens, end to end.
        bounds: [tokens + 1]. Token `i` has `values[bounds[i] : bounds[i + 1]]`.
        ways: [tokens], how each was read, such as AS_PIECES.
    """

    values: np.ndarray
    bounds: np.ndarray
    ways: np.ndarray


@compiled
def new_cache(num_bytes: int) -> np.ndarray:
    """Return an empty cache for reading this much text. Its number of rows is a power of two."""
    num_rows = 1
    while num_rows < min(num_bytes // _BYTES_PER_CACHE_ROW, _MAX_CACHE_ROWS):
        num_rows *= 2
    return np.zeros((num_rows, _IDS + _CACHED_IDS), np.int64)


@inlined
def read_tokens(tokens: Tokens, lexicon: Lexicon, cache: np.ndarray) -> TokenIds:
    """Return the word ids of scanned texts."""
    own_ids = find_ids(lexicon.words, tokens.records["key"])
    ids = TokenIds(
        values=np.empty(len(tokens.codes), np.int32),  # a piece has at least one character
        bounds=np.empty(len(own_ids) + 1, np.int64),
        ways=np.zeros(len(own_ids), np.uint8),
    )
    _fill_ids(tokens, own_ids, lexicon, cache, np.empty(BLOCK_LETTERS, np.int64), ids)
    return TokenIds(values=ids.values[: ids.bounds[-1]], bounds=ids.bounds, ways=ids.ways)


@compiled_part
def _fill_ids(
    tokens: Tokens,
    own_ids: np.ndarray,
    lexicon: Lexicon,
    cache: np.ndarray,
    letters: np.ndarray,
    ids: TokenIds,
) -> None:
    """Write each token's own id, or the ids that it is read as."""
    values, bounds, ways = ids
    bounds[0] = 0
    end: Any = np.int64(0)
    for token in range(len(own_ids)):
        first = end
        values[np.uint64(first)] = own_ids[token]
        end = first + 1
        if own_ids[token] == UNKNOWN:
            key = tokens.records[token]["key"]
            row = cache[(key >> 32) & (len(cache) - 1)]
            if row[_KEY] == key and row[_COUNT]:
                end = first + row[_COUNT]
                ways[token] = row[_WAY]
                for i in range(row[_COUNT]):
                    values[first + i] = row[_IDS + i]
            else:
                end, ways[token] = _read_unknown(tokens, token, lexicon, letters, values, first)
                if end - first <= _CACHED_IDS:
                    row[_KEY] = key
                    row[_WAY] = ways[token]
                    row[_COUNT] = end - first
                    for i in range(end - first):
                        row[_IDS + i] = values[first + i]
        bounds[token + 1] = end


@compiled_part
def _read_unknown(
    tokens: Tokens, token: int, lexicon: Lexicon, letters: np.ndarray, ids: np.ndarray, first: int
) -> tuple[int, int]:
    """Write the ids of a token that the vocabulary lacks, from `ids[first]` on.

    Args:
        letters: Room for the hashes of a block of letters.

    Returns:
        Where its ids end, and the way in which it was read.
    """
    kinds = lexicon.rules.kinds
    start = tokens.records[token]["start"]
    end = tokens.records[token]["end"]
    num_digits, num_others = count_shape(tokens.codes, start, end, kinds)
    shape_id = lexicon.shape_ids[num_digits, num_others]
    if shape_id > UNKNOWN:
        ids[first] = shape_id
        return first + 1, AS_ITSELF

    # The pieces come first, since a correction is weighed against them.
    is_split = shape_id == SPLIT if num_digits else lexicon.splits_words
    is_unspaced = kinds[tokens.codes[start]] == UNSPACED
    num_letters, block_end = hash_letters(tokens.codes, start, end, lexicon.rules, letters)
    is_one_block = block_end == end
    last = first + 1
    way = AS_UNKNOWN
    if is_split:
        way = AS_UNSPACED if is_unspaced else AS_PIECES
        last = split_block(letters, num_letters, lexicon.words, ids, first)
        while block_end < end:
            num_letters, block_end = hash_letters(
                tokens.codes, block_end, end, lexicon.rules, letters
            )
            last = split_block(letters, num_letters, lexicon.words, ids, last)

    spelling = lexicon.spelling
    key = tokens.records[token]["key"]
    word_id = UNKNOWN
    if len(spelling.costs) and is_one_block and not is_unspaced:
        if not lexicon.one_edit:
            word_id = correct_by_deletions(letters, num_letters, key, spelling.variants)
        elif not num_digits:
            word_id = unstretch(letters, num_letters, lexicon.words)
            if word_id == UNKNOWN:
                cost = 0
                for i in range(first, last):
                    cost += spelling.costs[ids[i]]
                word_id = correct_typo(letters, num_letters, key, cost, spelling)
    if word_id == UNKNOWN:
        return last, way
    ids[first] = word_id
    return first + 1, AS_CORRECTED
