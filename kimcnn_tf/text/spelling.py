"""Read an unknown token as the word that it stretches or misspells.

A typo is one missing, extra, wrong or swapped letter. The index holds each word, and each word with
a blank in place of each letter. A token then finds its corrections by four kinds of key:

    "acount"    a blank is inserted     "ac_ount"
    "accpunt"   a letter is blanked     "acc_unt"
    "acccount"  a letter is deleted     "account"
    "accuont"   two are swapped         "account"

A rare word can be one typo away from a common one, as "cowards" is from "towards". So a correction
must be likelier than the token's own pieces. This is the noisy channel model: each reading has a
cost in bits, which is that of its words plus that of the typo.

A model from before format 5 uses Garbe's symmetric delete method instead, in which a token and a
word match if deleting at most one letter from each makes them equal.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kimcnn_tf.compiled import compiled, compiled_part
from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.index import (
    POSITION_FACTORS,
    HashTable,
    Index,
    find_id,
    hash_code_points,
    may_have,
)
from kimcnn_tf.text.scan import Rules, Tokens, hash_letters

MIN_LETTERS = 3  # a shorter token is one typo away from too many words
MAX_TYPO_LETTERS = 30  # bounds the number of a token's keys
MAX_SPELLING_WORDS = 30_000  # that can be corrections, which bounds the size of the index
# The lengths that a stretched run is tried at, inside a word and at its end: "yeees", "goood" and
# "sweeettt".
SHORTENINGS = ((1, 1), (2, 2), (2, 1))
BLANK = int(hash_code_points(np.array([ord(" ")]))[0])  # the hash of a letter that no token has

# The costs, in bits. A wrong or an extra letter could have been any of the alphabet's.
MISSING_OR_SWAPPED_COST = 12
WRONG_OR_EXTRA_COST = 18
UNKNOWN_COST = 64  # more than any correction's
PIECE_COST = 2  # added to the length in bits of a word's rank
RANK_OFFSET = 10
# A cost and a word id are compared as one number, `cost * ID_RANGE + id`.
ID_RANGE = 2**22


class SpellingTables(NamedTuple):
    """What compiled code reads of a `Speller`."""

    variants: HashTable
    costs: np.ndarray


class Speller:
    """Holds the words that typos are corrected to.

    Args:
        words: The scanned vocabulary.
        word_ids: The words that can be corrections. A lower id is a more frequent word.
        rules: Those that they were scanned by.
        one_edit: False for the symmetric delete method.

    Attributes:
        index: Maps the key of a word's variant to the most frequent word that has this variant.
        costs: The cost of each word. By Zipf's law, it follows from the word's rank.
    """

    def __init__(self, words: Tokens, word_ids: np.ndarray, rules: Rules, one_edit: bool) -> None:
        self.index = Index(*_variant_keys(words, word_ids, rules, one_edit))
        _, num_bits = np.frexp(np.arange(len(words.bounds) - 1) + RANK_OFFSET)
        self.costs = (num_bits + PIECE_COST).astype(np.uint8)
        self.costs[UNKNOWN] = UNKNOWN_COST

    @property
    def tables(self) -> SpellingTables:
        """The arrays that compiled code reads."""
        return SpellingTables(variants=self.index.table, costs=self.costs)


@compiled
def _variant_keys(
    words: Tokens, word_ids: np.ndarray, rules: Rules, one_edit: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys of the words and of their variants, and the word id of each key."""
    keys = np.empty(len(word_ids) * (MAX_TYPO_LETTERS + 1), np.int64)
    ids = np.empty_like(keys)
    num_keys = 0
    letters = np.empty(MAX_TYPO_LETTERS + 1, np.int64)
    for word_id in word_ids:
        word = words.records[words.bounds[word_id]]
        num_letters, _ = hash_letters(words.codes, word["start"], word["end"], rules, letters)
        if not MIN_LETTERS <= num_letters <= MAX_TYPO_LETTERS:
            continue
        ids[num_keys : num_keys + num_letters + 1] = word_id
        keys[num_keys + num_letters] = word["key"]
        deleted = word["key"]
        for i in range(num_letters - 1, -1, -1):
            deleted += _deletion_change(letters, num_letters, i)
            blanked = word["key"] + (BLANK - letters[i]) * POSITION_FACTORS[i]
            keys[num_keys + i] = blanked if one_edit else deleted
        num_keys += num_letters + 1
    return keys[:num_keys], ids[:num_keys]


@compiled_part
def _deletion_change(letters: np.ndarray, num_letters: int, i: int) -> int:
    """Return what turns the key without letter `i + 1` into the key without letter `i`."""
    following = letters[np.uint64(i + 1)] if i + 1 < num_letters else 0
    return (following - letters[np.uint64(i)]) * POSITION_FACTORS[np.uint64(i)]


@compiled_part
def unstretch(letters: np.ndarray, num_letters: int, words: HashTable) -> int:
    """Return the word that a token stretches, or UNKNOWN.

    Each run of three or more equal letters is shortened in each of the SHORTENINGS, and the most
    frequent of the resulting words is taken.
    """
    is_stretched = False
    for i in range(num_letters - 2):
        is_stretched |= (letters[i] == letters[i + 1]) & (letters[i] == letters[i + 2])
    if not is_stretched:
        return UNKNOWN
    best = UNKNOWN
    for inner_length, final_length in SHORTENINGS:
        key = 0
        length = 0
        start = 0
        while start < num_letters:
            end = start + 1
            while end < num_letters and letters[end] == letters[start]:
                end += 1
            shortened = inner_length if end < num_letters else final_length
            for _ in range(shortened if end - start > 2 else end - start):
                key += letters[start] * POSITION_FACTORS[length]
                length += 1
            start = end
        best = _more_frequent(best, find_id(words, key))
    return best


@compiled_part
def correct_typo(
    letters: np.ndarray, num_letters: int, key: int, max_cost: int, tables: SpellingTables
) -> int:
    """Return the likeliest correction of a token that costs less than `max_cost`, or UNKNOWN."""
    if not MIN_LETTERS <= num_letters <= MAX_TYPO_LETTERS:
        return UNKNOWN

    def score(variant: int, typo_cost: int) -> int:
        word_id = UNKNOWN
        if may_have(tables.variants, variant):
            word_id = find_id(tables.variants, variant)
        if word_id == UNKNOWN:
            return max_cost * ID_RANGE
        return (tables.costs[word_id] + typo_cost) * ID_RANGE + word_id

    # From the last letter to the first, each key differs little from the one before.
    inserted = key + BLANK * POSITION_FACTORS[num_letters]
    deleted = key
    best = score(inserted, MISSING_OR_SWAPPED_COST)
    for i in range(num_letters - 1, -1, -1):
        letter = letters[np.uint64(i)]
        factor = POSITION_FACTORS[np.uint64(i)]
        factor_step = POSITION_FACTORS[np.uint64(i + 1)] - factor
        inserted += (letter - BLANK) * factor_step
        best = min(best, score(inserted, MISSING_OR_SWAPPED_COST))
        deleted += _deletion_change(letters, num_letters, i)
        best = min(best, score(deleted, WRONG_OR_EXTRA_COST))
        if i + 1 < num_letters:
            swapped = key + (letter - letters[np.uint64(i + 1)]) * factor_step
            best = min(best, score(swapped, MISSING_OR_SWAPPED_COST))
        if i > 0:  # with another first letter, it is seldom a typo and often another word
            best = min(best, score(key + (BLANK - letter) * factor, WRONG_OR_EXTRA_COST))
    return best % ID_RANGE if best < max_cost * ID_RANGE else UNKNOWN


@compiled_part
def correct_by_deletions(
    letters: np.ndarray, num_letters: int, key: int, variants: HashTable
) -> int:
    """Return a token's most frequent correction by the symmetric delete method, or UNKNOWN."""
    if not MIN_LETTERS <= num_letters <= MAX_TYPO_LETTERS:
        return UNKNOWN
    best = find_id(variants, key)
    for i in range(num_letters - 1, -1, -1):
        key += _deletion_change(letters, num_letters, i)
        if may_have(variants, key):
            best = _more_frequent(best, find_id(variants, key))
    return best


@compiled_part
def _more_frequent(first_id: int, second_id: int) -> int:
    """Return the lower of two word ids, either of which may be UNKNOWN."""
    if first_id == UNKNOWN or second_id == UNKNOWN:
        return max(first_id, second_id)
    return min(first_id, second_id)
