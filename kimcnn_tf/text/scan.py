"""The default tokenizer, as compiled loops. `characters.py` gives its rules.

One loop decodes and normalizes the UTF-8 bytes. A second cuts the code points into tokens, and
hashes them as it goes.
"""

from __future__ import annotations

import itertools
import unicodedata
from typing import Any, NamedTuple

import numba.extending
import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.text.characters import (
    CODE_POINTS,
    DOT_ABOVE,
    LETTER,
    MARK,
    MAX_NORMALIZED_LENGTH,
    SMALL_I,
    SPACE,
    CharacterTable,
)
from kimcnn_tf.text.keys import POSITION_FACTORS, hash_code_points
from kimcnn_tf.text.limit import Limit
from kimcnn_tf.text.utf8 import ASCII_CODES, Utf8Texts, decode_character

numba.extending.register_jitable(hash_code_points)

# The columns of `Tokens.spans`.
START = 0
END = 1
_BYTE_VALUES = 256
_NO_SHORTCUT = CODE_POINTS  # in place of the code point of a byte that must be decoded
_ASCII_HASHES = hash_code_points(np.arange(ASCII_CODES, dtype=np.int64))

# What becomes of a token at an ASCII character, given the next one. The loop computes with
# these numbers: the low bit counts a token, and the next bit keeps its key.
_NO_TOKEN = 0
_ENDS = 1
_CONTINUES = 2
_UNDECIDED = 3  # two characters cannot tell, as when they may begin a clitic


class Tokens(NamedTuple):
    """The tokens of a batch of texts.

    Attributes:
        codes: The normalized code points of all the texts, end to end.
        spans: [tokens, 2], each token's START and END in `codes`.
        keys: [tokens], each token's key, which `keys.py` defines.
        bounds: [texts + 1]. Text `i` has the tokens from `bounds[i]` up to `bounds[i + 1]`.
    """

    codes: np.ndarray
    spans: np.ndarray
    keys: np.ndarray
    bounds: np.ndarray

    def cut(self, limit: Limit) -> Tokens:
        """Return the tokens that the limit keeps of each text."""
        if len(self.keys) <= limit.max_tokens:
            return self
        lengths = np.diff(self.bounds)
        if lengths.max() <= limit.max_tokens:
            return self
        positions = np.arange(len(self.keys)) - np.repeat(self.bounds[:-1], lengths)
        kept = np.flatnonzero(limit.keeps(positions, np.repeat(lengths, lengths)))
        return Tokens(
            codes=self.codes,
            spans=self.spans[kept],
            keys=self.keys[kept],
            bounds=np.searchsorted(kept, self.bounds),
        )

    def to_strings(self) -> list[list[str]]:
        """Return each text's tokens as strings, with letters and marks composed again (NFC)."""
        normalized = self.codes.tobytes().decode("utf-32-le", "replace")
        words = [normalized[start:end] for start, end in self.spans.tolist()]
        if not normalized.isascii():
            words = [unicodedata.normalize("NFC", word) for word in words]
        return [words[start:end] for start, end in itertools.pairwise(self.bounds)]


class Scanner:
    """Splits texts into tokens by the rules of a character table.

    Args:
        table: The rules.

    Attributes:
        kinds: The kind of every code point: SPACE, LETTER, MARK or ALONE.
    """

    def __init__(self, table: CharacterTable) -> None:
        self.kinds = np.repeat(table.run_kinds.astype(np.uint8), table.run_lengths)
        # The number of each code point's normalized form, from 1, or 0 if it does not change.
        self._form_numbers = np.zeros(CODE_POINTS, np.uint16)
        self._form_numbers[table.changed] = np.arange(1, len(table.changed) + 1)
        # A loaded table is read-only, for which Numba would compile the loops a second time.
        self._form_bounds = table.bounds.copy()
        self._form_codes = table.normalized.copy()
        self._clitics = table.clitics.copy()
        self._drops_dot_of_i = table.drops_dot_of_i
        # A code point's low byte is enough to spare most letters the search for a clitic.
        self._may_start_clitic = np.isin(
            np.arange(_BYTE_VALUES), table.clitics[:, 0] % _BYTE_VALUES
        )
        self._byte_codes = _byte_codes(table, self._form_numbers)
        self._steps = _ascii_steps(self.kinds[:ASCII_CODES], table.clitics)

    def scan(self, texts: Utf8Texts) -> Tokens:
        """Normalize the texts, and find the span and the key of each token."""
        codes, text_bounds = _normalize(
            texts.data,
            texts.offsets,
            self._byte_codes,
            self._form_numbers,
            self._form_bounds,
            self._form_codes,
            self.kinds,
            self._drops_dot_of_i,
        )
        spans, keys, bounds = _find_tokens(
            codes,
            text_bounds,
            self.kinds,
            self._clitics,
            self._may_start_clitic,
            self._steps,
        )
        return Tokens(codes=codes, spans=spans, keys=keys, bounds=bounds)


def _byte_codes(table: CharacterTable, form_numbers: np.ndarray) -> np.ndarray:
    """Return the normalized code point of each byte that is a character and stays one."""
    codes = np.full(_BYTE_VALUES, _NO_SHORTCUT, np.uint32)
    for byte, form in enumerate(form_numbers[:ASCII_CODES].tolist()):
        if form == 0:
            codes[byte] = byte
        elif table.bounds[form] - table.bounds[form - 1] == 1:
            codes[byte] = table.normalized[table.bounds[form - 1]]
    return codes


def _ascii_steps(kinds: np.ndarray, clitics: np.ndarray) -> np.ndarray:
    """Return the step for each pair of ASCII characters, at `first * ASCII_CODES + second`."""
    steps = np.full((ASCII_CODES, ASCII_CODES), _ENDS, np.uint8)
    steps[kinds == SPACE] = _NO_TOKEN
    steps[np.outer(kinds == LETTER, kinds == LETTER)] = _CONTINUES
    steps[kinds == MARK] = _UNDECIDED
    steps[:, kinds == MARK] = _UNDECIDED
    for clitic in clitics.tolist():
        opening = tuple(itertools.takewhile(bool, clitic[:2]))
        if max(opening) < ASCII_CODES:
            steps[opening] = _UNDECIDED  # a whole row, if the clitic is one character
    return steps.ravel()


# The loops below index by unsigned numbers, for which Numba omits its test for a negative index.


@compiled
def _normalize(
    data: np.ndarray,
    offsets: np.ndarray,
    byte_codes: np.ndarray,
    form_numbers: np.ndarray,
    form_bounds: np.ndarray,
    form_codes: np.ndarray,
    kinds: np.ndarray,
    drops_dot_of_i: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Decode and normalize the texts.

    Returns:
        The code points of all the texts, end to end, and the texts' bounds in them.
    """
    num_texts = len(offsets) - 1
    num_bytes = 0
    longest = 0
    for text in range(num_texts):
        length = offsets[text + 1] - offsets[text]
        num_bytes += length
        longest = max(longest, length)
    room_for_a_text = longest * MAX_NORMALIZED_LENGTH

    codes = np.empty(num_bytes + room_for_a_text, np.uint32)
    bounds = np.empty(num_texts + 1, np.int64)
    bounds[0] = 0
    num_codes = 0
    for text in range(num_texts):
        if num_codes + room_for_a_text > len(codes):
            larger = np.empty(2 * len(codes), np.uint32)
            for i in range(num_codes):
                larger[i] = codes[i]
            codes = larger

        base = 0  # the last character before `num_searched` that is not a mark
        num_searched = num_codes
        i = offsets[text]
        end = offsets[text + 1]
        while i < end:
            shortcut = byte_codes[data[np.uint64(i)]]
            if shortcut != _NO_SHORTCUT:
                codes[np.uint64(num_codes)] = shortcut
                num_codes += 1
                i += 1
                continue
            code, length = decode_character(data, i, end)
            i += length
            if code == DOT_ABOVE and drops_dot_of_i:
                for j in range(num_searched, num_codes):
                    if kinds[codes[j]] != MARK:
                        base = codes[j]
                num_searched = num_codes
                if base == SMALL_I:
                    continue
            form = np.int64(form_numbers[code])
            if form:
                for j in range(form_bounds[form - 1], form_bounds[form]):
                    codes[num_codes] = form_codes[j]
                    num_codes += 1
            else:
                codes[num_codes] = code
                num_codes += 1
        bounds[text + 1] = num_codes
    return codes[:num_codes], bounds


@compiled
def _find_tokens(
    codes: np.ndarray,
    text_bounds: np.ndarray,
    kinds: np.ndarray,
    clitics: np.ndarray,
    may_start_clitic: np.ndarray,
    steps: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split normalized code points into tokens. Return the spans, keys and bounds of `Tokens`."""

    def find_clitic_end(start: int, text_end: int) -> int:
        """Return the end of the clitic that begins at `start`, or 0 if none does."""
        for clitic in range(len(clitics)):
            length = 0
            while length < clitics.shape[1] and clitics[clitic, length]:
                if start + length == text_end or codes[start + length] != clitics[clitic, length]:
                    break
                length += 1
            else:  # the whole clitic matched
                end = start + length
                next_kind = kinds[codes[end]] if end < text_end else SPACE
                if next_kind != LETTER and next_kind != MARK:
                    return end
        return 0

    def read_token(start: int, text_end: int) -> tuple[int, int]:
        """Return the end and the key of the token that begins at `start`."""
        first_kind = kinds[codes[start]]
        clitic_end = 0
        if may_start_clitic[np.uint8(codes[start])]:
            clitic_end = find_clitic_end(start, text_end)
        position = 0
        key = hash_code_points(np.int64(codes[start])) * POSITION_FACTORS[0]

        # A clitic runs to its known end. Any other token takes its marks, and a word also
        # takes the letters that follow it, until a clitic begins.
        i = start + 1
        while i < (clitic_end or text_end):
            code = codes[i]
            if kinds[code] != MARK:
                if not clitic_end and (
                    first_kind != LETTER
                    or kinds[code] != LETTER
                    or (may_start_clitic[np.uint8(code)] and find_clitic_end(i, text_end))
                ):
                    break
                position += 1
            factor = POSITION_FACTORS[position % len(POSITION_FACTORS)]
            key += hash_code_points(np.int64(code)) * factor
            i += 1
        return i, key

    spans = np.empty((len(codes), 2), np.int64)
    keys = np.empty(len(codes), np.int64)
    bounds = np.empty(len(text_bounds), np.int64)
    bounds[0] = 0
    # A plain 0 would make Numba compile `_read_ascii_tokens` twice.
    num_tokens: Any = np.int64(0)
    for text in range(len(text_bounds) - 1):
        i = text_bounds[text]
        text_end = text_bounds[text + 1]
        while i < text_end:
            if i + 1 < text_end and codes[i] | codes[i + 1] < ASCII_CODES:
                i, num_tokens = _read_ascii_tokens(
                    codes, i, text_end, steps, spans, keys, num_tokens
                )
            if kinds[codes[i]] in (SPACE, MARK):  # a mark here has no character to belong to
                i += 1
                continue
            end, key = read_token(i, text_end)
            spans[num_tokens, START] = i
            spans[num_tokens, END] = end
            keys[num_tokens] = key
            num_tokens += 1
            i = end
        bounds[text + 1] = num_tokens
    return spans[:num_tokens], keys[:num_tokens], bounds


@numba.extending.register_jitable
def _read_ascii_tokens(
    codes: np.ndarray,
    i: int,
    text_end: int,
    steps: np.ndarray,
    spans: np.ndarray,
    keys: np.ndarray,
    num_tokens: int,
) -> tuple[int, int]:
    """Append to `spans` and `keys` the tokens from `i` on that `steps` is enough to find.

    A processor cannot predict where a word ends, so this loop does not branch on that. It writes
    the unfinished token at every character, and moves to the next entry when the token ends.

    Returns:
        Where to go on reading, which is before `text_end`, and the new number of tokens.
    """
    position = 0
    key = 0
    while i + 1 < text_end:
        code = codes[np.uint64(i)]
        next_code = codes[np.uint64(i + 1)]
        if code | next_code >= ASCII_CODES:
            break
        step: Any = np.int64(steps[np.uint64(code * ASCII_CODES + next_code)])
        if step == _UNDECIDED:
            break
        key += _ASCII_HASHES[code] * POSITION_FACTORS[position % len(POSITION_FACTORS)]
        token = np.uint64(num_tokens)
        spans[token, START] = i - position
        spans[token, END] = i + 1
        keys[token] = key

        num_tokens += step & _ENDS
        kept = -(step >> 1)  # a mask of all ones if the token continues, and otherwise of zeros
        key &= kept
        position = (position + 1) & kept
        i += 1
    return i - position, num_tokens
