"""The default tokenizer, as compiled loops. `characters.py` gives its rules.

One loop decodes and normalizes the UTF-8 bytes. A second cuts the code points into tokens, and
hashes them as it goes.
"""

from __future__ import annotations

import itertools
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.compiled import compiled, compiled_part
from kimcnn_tf.text.characters import (
    ALONE,
    ASCII_CODES,
    CODE_POINTS,
    DOT_ABOVE,
    LETTER,
    MARK,
    MAX_NORMALIZED_LENGTH,
    SMALL_I,
    SPACE,
    CharacterTable,
    decode_character,
)
from kimcnn_tf.text.index import POSITION_FACTORS, hash_code_points, scramble
from kimcnn_tf.text.texts import Limit

# Where a token starts and ends in `Tokens.codes`, and its key, which `index.py` defines.
TOKEN = np.dtype([("start", np.int64), ("end", np.int64), ("key", np.int64)])
_BYTE_VALUES = 256
_CAPITAL_A = ord("A")
_CAPITAL_Z = ord("Z")
_TO_LOWER_CASE = ord("a") - ord("A")
_POSITION_MASK = len(POSITION_FACTORS) - 1  # their number is a power of two
# What each ASCII character adds to a key at each position, [positions, characters].
_ASCII_TERMS = np.outer(POSITION_FACTORS, hash_code_points(np.arange(ASCII_CODES, dtype=np.int64)))

# What becomes of a token at an ASCII character, given the next one. The loop computes with
# these numbers: the low bit counts a token, and the other bits keep its key.
_NO_TOKEN = 0
_ENDS = 1
_CONTINUES = -2
_UNDECIDED = 2  # two characters cannot tell, as when they may begin a clitic


class Tokens(NamedTuple):
    """The tokens of a batch of texts.

    Attributes:
        codes: The normalized code points of all the texts, end to end.
        records: [tokens], a TOKEN for each.
        bounds: [texts + 1]. Text `i` has the tokens from `bounds[i]` up to `bounds[i + 1]`.
    """

    codes: np.ndarray
    records: np.ndarray
    bounds: np.ndarray

    def words(self) -> list[str]:
        """Return all the tokens as strings, with letters and marks composed again (NFC)."""
        normalized = self.codes.tobytes().decode("utf-32-le", "replace")
        spans = map(slice, self.records["start"].tolist(), self.records["end"].tolist())
        words = [normalized[span] for span in spans]
        if normalized.isascii():
            return words
        return [unicodedata.normalize("NFC", word) for word in words]

    def to_strings(self) -> list[list[str]]:
        """Return each text's `words`."""
        words = self.words()
        return [words[start:end] for start, end in itertools.pairwise(self.bounds)]


class Rules(NamedTuple):
    """A character table and a limit, in the form that compiled code reads.

    Attributes:
        kinds: The kind of every code point, as `characters.py` numbers them.
        form_numbers: The number of each code point's normalized form, from 1, or 0 if it has none.
        form_bounds: Form `n` is `form_codes[form_bounds[n - 1] : form_bounds[n]]`.
        form_codes: The code points of all the normalized forms, end to end.
        drops_dot_of_i: Whether an "i" loses a dot above.
        scrambles_marks: Whether a mark's hash is scrambled.
        clitics: The code points of each clitic, padded with zeros.
        may_start_clitic: By a code point's low byte. It spares most letters the search for one.
        steps: The result of `_ascii_steps`.
        max_tokens: The number of tokens to keep of each text.
        num_last: The number of those that come from a longer text's end.
    """

    kinds: np.ndarray
    form_numbers: np.ndarray
    form_bounds: np.ndarray
    form_codes: np.ndarray
    drops_dot_of_i: bool
    scrambles_marks: bool
    clitics: np.ndarray
    may_start_clitic: np.ndarray
    steps: np.ndarray
    max_tokens: int
    num_last: int


class Scanner:
    """Holds the `rules` that `scan` takes. Released pickles name this class."""

    def __init__(self, table: CharacterTable, limit: Limit) -> None:
        kinds = np.repeat(table.run_kinds.astype(np.uint8), table.run_lengths)
        form_numbers = np.zeros(CODE_POINTS, np.uint16)
        form_numbers[table.changed] = np.arange(1, len(table.changed) + 1)
        # A loaded table is read-only, for which Numba would compile the loops a second time.
        self.rules = Rules(
            kinds=kinds,
            form_numbers=form_numbers,
            form_bounds=table.bounds.copy(),
            form_codes=table.normalized.copy(),
            drops_dot_of_i=table.drops_dot_of_i,
            scrambles_marks=table.scrambles_marks,
            clitics=table.clitics.copy(),
            may_start_clitic=np.isin(np.arange(_BYTE_VALUES), table.clitics[:, 0] % _BYTE_VALUES),
            steps=_ascii_steps(kinds[:ASCII_CODES], table.clitics),
            max_tokens=int(limit.max_tokens),
            num_last=int(limit.num_last),
        )


def _ascii_steps(kinds: np.ndarray, clitics: np.ndarray) -> np.ndarray:
    """Return the step for each pair of ASCII characters, at `first * ASCII_CODES + second`."""
    steps = np.full((ASCII_CODES, ASCII_CODES), _ENDS, np.int8)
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
    data: np.ndarray, offsets: np.ndarray, rules: Rules
) -> tuple[np.ndarray, np.ndarray]:
    """Decode and normalize the texts.

    Returns:
        The code points of all the texts, end to end, and the texts' bounds in them.
    """

    def lower(byte: int) -> int:
        return byte + _TO_LOWER_CASE * ((byte >= _CAPITAL_A) & (byte <= _CAPITAL_Z))

    num_texts = len(offsets) - 1
    room = offsets[num_texts] - offsets[0]
    for j in range(offsets[0], offsets[num_texts]):
        room += MAX_NORMALIZED_LENGTH * (data[np.uint64(j)] >= ASCII_CODES)
    codes = np.empty(room, np.uint32)
    bounds = np.empty(num_texts + 1, np.int64)
    bounds[0] = 0
    num_codes = 0
    for text in range(num_texts):
        i = offsets[text]
        end = offsets[text + 1]
        # Most texts are ASCII. This loop, which runs in vector registers, is all that they need.
        all_bits = 0
        for j in range(end - i):
            byte = data[np.uint64(i + j)]
            codes[np.uint64(num_codes + j)] = lower(byte)
            all_bits |= byte
        if all_bits < ASCII_CODES:
            num_codes += end - i
            bounds[text + 1] = num_codes
            continue

        base = 0  # the last character before `num_searched` that is not a mark
        num_searched = num_codes
        while i < end:
            byte = data[np.uint64(i)]
            if byte < ASCII_CODES:
                codes[np.uint64(num_codes)] = lower(byte)
                num_codes += 1
                i += 1
                continue
            code, length = decode_character(data, i, end)
            i += length
            if code == DOT_ABOVE and rules.drops_dot_of_i:
                for j in range(num_searched, num_codes):
                    if rules.kinds[codes[j]] != MARK:
                        base = codes[j]
                num_searched = num_codes
                if base == SMALL_I:
                    continue
            form = np.int64(rules.form_numbers[code])
            if form:
                for j in range(rules.form_bounds[form - 1], rules.form_bounds[form]):
                    codes[num_codes] = rules.form_codes[j]
                    num_codes += 1
            else:
                codes[num_codes] = code
                num_codes += 1
        bounds[text + 1] = num_codes
    return codes[:num_codes], bounds


@compiled
def scan(data: np.ndarray, offsets: np.ndarray, rules: Rules) -> Tokens:
    """Normalize the texts in the two arrays of a `Utf8Texts`, and split them into tokens."""
    codes, text_bounds = _normalize(data, offsets, rules)
    kinds = rules.kinds
    clitics = rules.clitics
    may_start_clitic = rules.may_start_clitic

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

        # A clitic runs to its known end. Any other token takes its marks, and a run also
        # takes the characters of its kind that follow it, until a clitic begins.
        i = start + 1
        while i < (clitic_end or text_end):
            code = codes[i]
            hashed = hash_code_points(np.int64(code))
            if kinds[code] != MARK:
                if not clitic_end and (
                    first_kind == ALONE
                    or kinds[code] != first_kind
                    or (may_start_clitic[np.uint8(code)] and find_clitic_end(i, text_end))
                ):
                    break
                position += 1
            elif rules.scrambles_marks:
                hashed = scramble(hashed)
            factor = POSITION_FACTORS[np.uint64(position & _POSITION_MASK)]
            key += hashed * factor
            i += 1
        return i, key

    records = np.empty(len(codes), TOKEN)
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
                    codes, i, text_end, rules.steps, records, num_tokens
                )
            if kinds[codes[i]] in (SPACE, MARK):  # a mark here has no character to belong to
                i += 1
                continue
            end, key = read_token(i, text_end)
            token = records[num_tokens]
            token["start"] = i
            token["end"] = end
            token["key"] = key
            num_tokens += 1
            i = end

        # Of too many tokens, the last ones move up to follow the first.
        num_dropped = num_tokens - bounds[text] - rules.max_tokens
        if num_dropped > 0:
            num_tokens -= num_dropped
            for kept in range(num_tokens - rules.num_last, num_tokens):
                records[kept] = records[kept + num_dropped]
        bounds[text + 1] = num_tokens
    return Tokens(codes=codes, records=records[:num_tokens], bounds=bounds)


@compiled_part
def _read_ascii_tokens(
    codes: np.ndarray,
    i: int,
    text_end: int,
    steps: np.ndarray,
    records: np.ndarray,
    num_tokens: int,
) -> tuple[int, int]:
    """Append to `records` the tokens from `i` on that `steps` is enough to find.

    `codes[i]` must be ASCII. A processor cannot predict where a word ends, so this loop does not
    branch on that. It writes the unfinished token at every character, and moves to the next entry
    when the token ends.

    Returns:
        Where to go on reading, which is before `text_end`, and the new number of tokens.
    """
    position = 0
    key = 0
    code = np.int64(codes[i])
    for end in range(i + 1, text_end):
        next_code = np.int64(codes[np.uint64(end)])
        if next_code >= ASCII_CODES:
            return end - 1 - position, num_tokens
        step: Any = np.int64(steps[np.uint64(code * ASCII_CODES + next_code)])
        if step == _UNDECIDED:
            return end - 1 - position, num_tokens
        key += _ASCII_TERMS[np.uint64(position & _POSITION_MASK), np.uint64(code)]
        position += 1
        token = records[np.uint64(num_tokens)]
        token["start"] = end - position
        token["end"] = end
        token["key"] = key

        num_tokens += step & _ENDS
        kept = step >> 1  # a mask of all ones if the token continues, and otherwise of zeros
        key &= kept
        position &= kept
        code = next_code
    return text_end - 1 - position, num_tokens


@compiled_part
def hash_letters(
    codes: np.ndarray, start: int, end: int, rules: Rules, hashes: np.ndarray
) -> tuple[int, int]:
    """Fill `hashes` with the hash of each letter from `start` on, together with its marks.

    Returns:
        The number of letters, and where the next one starts. That is `end` if all had room.
    """
    num_letters = 0
    for i in range(start, end):
        code = codes[np.uint64(i)]
        hashed = hash_code_points(np.int64(code))
        if rules.kinds[code] == MARK:
            hashes[np.uint64(num_letters - 1)] += (
                scramble(hashed) if rules.scrambles_marks else hashed
            )
        elif num_letters == len(hashes):
            return num_letters, i
        else:
            hashes[np.uint64(num_letters)] = hashed
            num_letters += 1
    return num_letters, end
