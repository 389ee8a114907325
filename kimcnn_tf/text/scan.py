"""The default tokenizer, as compiled loops over code points. `characters.py` gives its rules."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numba.extending
import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.text.characters import CODE_POINTS, LETTER, MARK, SPACE, CharacterTable
from kimcnn_tf.text.keys import POSITION_FACTORS, hash_code_points
from kimcnn_tf.text.texts import Text, cut

numba.extending.register_jitable(hash_code_points)

# The columns of `Tokens.spans`.
START = 0
END = 1
_MAX_UTF8_BYTES = 4  # of one character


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


class Scanner:
    """Splits texts into tokens by the rules of a character table.

    Args:
        table: The rules.
        max_tokens: The number of tokens to keep from the start of each text.
        max_bytes: The number of UTF-8 bytes to read from the start of each text.

    Attributes:
        kinds: The kind of every code point: SPACE, LETTER, MARK or ALONE.
    """

    def __init__(self, table: CharacterTable, max_tokens: int, max_bytes: int) -> None:
        self.max_tokens = max_tokens
        self.max_bytes = max_bytes
        self.kinds = np.repeat(table.run_kinds.astype(np.uint8), table.run_lengths)
        # The number of each code point's normalized form, from 1, or 0 if it does not change.
        self._form_numbers = np.zeros(CODE_POINTS, np.uint16)
        self._form_numbers[table.changed] = np.arange(1, len(table.changed) + 1)
        # A loaded table is read-only, for which Numba would compile the loops a second time.
        self._form_bounds = table.bounds.copy()
        self._form_codes = table.normalized.copy()
        self._clitics = table.clitics.copy()

    def scan(self, texts: Sequence[Text]) -> Tokens:
        """Normalize the texts, and find the span and the key of each token."""
        raw_codes, text_lengths = self._to_code_points(texts)
        codes, text_ends = _normalize(
            raw_codes, text_lengths, self._form_numbers, self._form_bounds, self._form_codes
        )
        spans, keys, bounds = _find_tokens(
            codes, text_ends, self.kinds, self._clitics, self.max_tokens
        )
        return Tokens(codes=codes, spans=spans, keys=keys, bounds=bounds)

    def split(self, texts: Sequence[Text]) -> list[list[str]]:
        """Return each text's tokens as strings, with letters and marks composed again (NFC)."""
        tokens = self.scan(texts)
        normalized = tokens.codes.tobytes().decode("utf-32-le", "replace")
        words = [normalized[start:end] for start, end in tokens.spans.tolist()]
        if not normalized.isascii():
            words = [unicodedata.normalize("NFC", word) for word in words]
        return [words[start:end] for start, end in itertools.pairwise(tokens.bounds)]

    def _to_code_points(self, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        """Return the code points of the texts cut to `max_bytes`, and each text's length."""
        lengths = list(map(len, texts))
        # Short strings, which are the usual input, need neither cutting nor decoding.
        are_short = _MAX_UTF8_BYTES * max(lengths, default=0) <= self.max_bytes
        are_strings = set(map(type, texts)) <= {str, np.str_}
        if not (are_short and are_strings):
            texts = [cut(text, self.max_bytes).decode(errors="replace") for text in texts]
            lengths = list(map(len, texts))
        utf32 = "".join(texts).encode("utf-32-le", "replace")  # type: ignore[arg-type]
        return np.frombuffer(utf32, np.int32), np.array(lengths, np.int64)


@compiled
def _normalize(
    codes: np.ndarray,
    text_lengths: np.ndarray,
    form_numbers: np.ndarray,
    form_bounds: np.ndarray,
    form_codes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalized code points of all the texts, and where each text ends in them."""
    total_length = 0
    for code in codes:
        form = np.int64(form_numbers[code])
        if form:
            total_length += form_bounds[form] - form_bounds[form - 1]
        else:
            total_length += 1

    normalized = np.empty(total_length, np.int32)
    text_ends = np.empty_like(text_lengths)
    num_read = 0
    num_written = 0
    for text, length in enumerate(text_lengths):
        for code in codes[num_read : num_read + length]:
            form = np.int64(form_numbers[code])
            if form:
                for i in range(form_bounds[form - 1], form_bounds[form]):
                    normalized[num_written] = form_codes[i]
                    num_written += 1
            else:
                normalized[num_written] = code
                num_written += 1
        num_read += length
        text_ends[text] = num_written
    return normalized, text_ends


@compiled
def _find_tokens(
    codes: np.ndarray,
    text_ends: np.ndarray,
    kinds: np.ndarray,
    clitics: np.ndarray,
    max_tokens: int,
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

    # A code point's low byte is enough to spare most letters the search for a clitic.
    may_start_clitic = np.zeros(256, np.bool_)
    for clitic in range(len(clitics)):
        may_start_clitic[clitics[clitic, 0] & 255] = True

    spans = np.empty((len(codes), 2), np.int64)
    keys = np.empty(len(codes), np.int64)
    bounds = np.zeros(len(text_ends) + 1, np.int64)
    num_tokens = 0
    i = 0
    for text, text_end in enumerate(text_ends):
        while i < text_end and num_tokens - bounds[text] < max_tokens:
            first_kind = kinds[codes[i]]
            if first_kind in (SPACE, MARK):  # a mark here has no character to belong to
                i += 1
                continue

            # A token starts here.
            start = i
            clitic_end = find_clitic_end(i, text_end) if may_start_clitic[codes[i] & 255] else 0
            position = 0
            key = hash_code_points(np.int64(codes[i])) * POSITION_FACTORS[0]
            i += 1

            # A clitic runs to its known end. Any other token takes its marks, and a word also
            # takes the letters that follow it, until a clitic begins.
            while i < (clitic_end or text_end):
                if kinds[codes[i]] != MARK:
                    if not clitic_end and (
                        first_kind != LETTER
                        or kinds[codes[i]] != LETTER
                        or (may_start_clitic[codes[i] & 255] and find_clitic_end(i, text_end))
                    ):
                        break
                    position += 1
                factor = POSITION_FACTORS[position % len(POSITION_FACTORS)]
                key += hash_code_points(np.int64(codes[i])) * factor
                i += 1

            spans[num_tokens, START] = start
            spans[num_tokens, END] = i
            keys[num_tokens] = key
            num_tokens += 1
        i = text_end  # skip whatever is past `max_tokens`
        bounds[text + 1] = num_tokens
    return spans[:num_tokens], keys[:num_tokens], bounds
