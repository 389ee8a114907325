"""Read a number or an id that the vocabulary lacks as its shape, such as "<10 digits>".

A shape counts a token's ASCII digits, and its other characters, which it calls letters. A model
reads a shape only if its vocabulary has that shape's word. No token holds a space, so no text can
produce such a word.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.characters import MARK

# A higher count is read as these.
MAX_DIGITS = 20
MAX_LETTERS = 4
FIRST_DIGIT = ord("0")
LAST_DIGIT = ord("9")
# The vowels and final consonants of decomposed Hangul. Like marks they are not counted, so that a
# token has the same shape whether it is composed or not.
FIRST_JAMO = 0x1160
LAST_JAMO = 0x11FF
_DIGIT = re.compile("[0-9]")


def shape_of(token: str) -> str | None:
    """Return the vocabulary word for a token's shape, or None if the token has no ASCII digit."""
    num_digits = len(_DIGIT.findall(token))
    if num_digits == 0:
        return None
    num_letters = sum(map(_is_counted, token)) - num_digits
    return _shape_word(min(num_digits, MAX_DIGITS), min(num_letters, MAX_LETTERS))


def _is_counted(character: str) -> bool:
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
    for num_letters in range(MAX_LETTERS + 1)
}


def find_shape_ids(words: Sequence[str]) -> np.ndarray | None:
    """Return the word id of each shape, [digits, letters], or None if the vocabulary has none.

    A shape that the vocabulary lacks has the id UNKNOWN, and so has the row for no digits.
    """
    if SHAPE_WORDS.keys().isdisjoint(words):
        return None
    shape_ids = np.full((MAX_DIGITS + 1, MAX_LETTERS + 1), UNKNOWN, np.int32)
    for word_id, word in enumerate(words):
        if word in SHAPE_WORDS:
            shape_ids[SHAPE_WORDS[word]] = word_id
    return shape_ids


@compiled
def read_shape(codes: np.ndarray, kinds: np.ndarray, shape_ids: np.ndarray) -> int:
    """Return the id of a token's shape, given its code points and the kind of every code point."""
    num_digits = 0
    num_letters = 0
    for code in codes:
        if FIRST_DIGIT <= code <= LAST_DIGIT:
            num_digits += 1
        elif kinds[code] != MARK and not FIRST_JAMO <= code <= LAST_JAMO:
            num_letters += 1
    return shape_ids[min(num_digits, MAX_DIGITS), min(num_letters, MAX_LETTERS)]
