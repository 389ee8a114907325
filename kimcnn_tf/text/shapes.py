"""Read a number or an id that the vocabulary lacks as its shape, such as "<10 digits>".

A shape counts a token's ASCII digits, and its other characters, which it calls letters. A model
reads a shape only if its vocabulary has that shape's word. No token holds a space, so no text can
produce such a word.

Random ids are best read so. Numbers that recur, such as accounts and error codes, must be told
apart, so a model also lists the shapes whose tokens it splits into pieces.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from kimcnn_tf.compiled import compiled_part
from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.characters import FIRST_JAMO, LAST_JAMO, MARK, VOWEL_SIGNS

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
