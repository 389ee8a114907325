"""Correct an unknown token to the most frequent training word that is one typo away.

This is Garbe's symmetric delete method. A word's *variants* are the word itself, and the word
without each of its letters in turn. Two words are one typo apart if they share a variant, which
covers a missing, extra, wrong or swapped letter.
"""

from __future__ import annotations

from typing import Any

import numba.extending
import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.characters import MARK
from kimcnn_tf.text.index import POSITION_FACTORS, Index, find_ids, hash_code_points
from kimcnn_tf.text.scan import Tokens

MIN_LETTERS = 3  # a shorter token is one typo away from too many words
MAX_LETTERS = 30  # bounds the number of a token's variants
MAX_WORDS = 30_000  # the most words that can be corrections, which bounds the size of the index
_FILTER_BYTES = 2**19  # fits a processor's cache, and MAX_WORDS words set about one bit in 15


class Speller:
    """Corrects unknown tokens to words of the vocabulary.

    Args:
        words: The scanned vocabulary.
        token_indices: The tokens of `words` that can be corrections, most frequent first.
        word_ids: The word id of each of those tokens. A lower id is a more frequent word.
        kinds: The kind of every code point.

    Attributes:
        index: Maps a variant's key to the most frequent word that has this variant.
        tables: What `correct_spelling` reads: the index's buckets, and a filter of its keys.
    """

    def __init__(
        self, words: Tokens, token_indices: np.ndarray, word_ids: np.ndarray, kinds: np.ndarray
    ) -> None:
        keys, sources = _variant_keys(words, token_indices, kinds)
        self.index = Index(keys, word_ids[sources])
        # Most variants of unknown tokens are not in the index. A Bloom filter with one hash says
        # so from the processor's cache, in which the index does not fit.
        bloom_filter = np.zeros(_FILTER_BYTES, np.uint8)
        byte_indices, bits = _filter_position(keys)
        np.bitwise_or.at(bloom_filter, byte_indices, 1 << bits.astype(np.uint8))
        self.tables = (self.index.buckets, bloom_filter)


@compiled
def correct_spelling(
    ids: np.ndarray, tokens: Tokens, unknown: np.ndarray, kinds: np.ndarray, tables: tuple
) -> None:
    """Give each token that `unknown` lists the lowest id among its corrections, if it has one."""
    buckets, bloom_filter = tables
    keys, sources = _variant_keys(tokens, unknown, kinds)
    # This loop does not branch on the filter's bit, so its reads from memory overlap.
    num_kept = np.uint64(0)
    for i in range(len(keys)):
        byte_index, bit = _filter_position(keys[i])
        keys[num_kept] = keys[i]
        sources[num_kept] = sources[i]
        num_kept += np.uint64((bloom_filter[byte_index] >> bit) & 1)
    for i, match in enumerate(find_ids(buckets, keys[:num_kept])):
        token = unknown[sources[i]]
        if match != UNKNOWN and (ids[token] == UNKNOWN or match < ids[token]):
            ids[token] = match


@numba.extending.register_jitable
def _filter_position(keys: Any) -> tuple[Any, Any]:
    """Return the filter's byte, and the bit in it, for a key or for each of an array of keys."""
    return (keys >> 35) & (_FILTER_BYTES - 1), (keys >> 32) & 7


@compiled
def _variant_keys(
    tokens: Tokens, token_indices: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the keys of some tokens' variants. A token that is too short or too long has none.

    Args:
        tokens: The scanned texts.
        token_indices: The tokens whose variants are wanted.
        kinds: The kind of every code point.

    Returns:
        The key of each variant, and its source: the position of its token in `token_indices`.
    """
    variants = np.empty(len(token_indices) * (MAX_LETTERS + 1), np.int64)
    sources = np.empty_like(variants)
    num_variants = 0
    letter_hashes = np.zeros(MAX_LETTERS + 3, np.int64)  # the first letter is at index 1
    for source, token_index in enumerate(token_indices):
        token = tokens.records[token_index]
        # Hash each letter together with its marks.
        num_letters = 0
        for i in range(token["start"], token["end"]):
            code = tokens.codes[np.uint64(i)]
            if kinds[code] != MARK:
                num_letters += 1
                if num_letters > MAX_LETTERS:
                    break
                letter_hashes[num_letters] = 0
            letter_hashes[num_letters] += hash_code_points(np.int64(code))
        if not MIN_LETTERS <= num_letters <= MAX_LETTERS:
            continue

        # Delete nothing, and then each letter from the last to the first. Each variant differs
        # from the one before at one position, where the next letter replaces the deleted one.
        key = token["key"]
        letter_hashes[num_letters + 1 : num_letters + 3] = 0
        for position in range(num_letters, -1, -1):
            change = letter_hashes[position + 2] - letter_hashes[position + 1]
            key += change * POSITION_FACTORS[position]
            variants[num_variants] = key
            sources[num_variants] = source
            num_variants += 1
    return variants[:num_variants], sources[:num_variants]
