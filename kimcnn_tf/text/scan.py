"""The default tokenizer as compiled loops over code points. `characters.py` gives its rules."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numba.extending
import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.text.characters import CODE_POINTS, LETTER, MARK, SPACE, CharacterTable
from kimcnn_tf.text.keys import PLACES, scramble
from kimcnn_tf.text.texts import Text, cut

numba.extending.register_jitable(scramble)


class Tokens(NamedTuple):
    """A batch's tokens. Those of text i are `bounds[i]` to `bounds[i + 1]`."""

    codes: np.ndarray  # the folded characters
    spans: np.ndarray  # [tokens, 2] each token's start and end in `codes`
    keys: np.ndarray  # [tokens]
    bounds: np.ndarray


class Scanner:
    def __init__(self, table: CharacterTable, max_tokens: int, max_bytes: int) -> None:
        self.table, self.max_tokens, self.max_bytes = table, max_tokens, max_bytes
        self.kinds = np.repeat(table.run_kinds.astype(np.uint8), table.run_lengths)
        entries = np.zeros(CODE_POINTS, np.uint16)  # 0 for a character that stays as it is
        entries[table.changed] = np.arange(1, len(table.changed) + 1)
        self._folding = entries, table.bounds.copy(), table.folded.copy()
        self._clitics = table.clitics.copy()

    def scan(self, texts: Sequence[Text]) -> Tokens:
        codes, lengths = self._code_points(texts)
        codes, ends = _fold(codes, lengths, *self._folding)
        return Tokens(codes, *_split(codes, ends, self.kinds, self._clitics, self.max_tokens))

    def split(self, texts: Sequence[Text]) -> list[list[str]]:
        """Each text's tokens, composed again."""
        codes, spans, _, bounds = self.scan(texts)
        folded = codes.tobytes().decode("utf-32-le", "replace")
        words = [folded[start:end] for start, end in spans.tolist()]
        if not folded.isascii():
            words = [unicodedata.normalize("NFC", word) for word in words]
        return [words[start:end] for start, end in zip(bounds[:-1], bounds[1:], strict=True)]

    def _code_points(self, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        lengths = list(map(len, texts))
        is_short = 4 * max(lengths, default=0) <= self.max_bytes
        if not (is_short and set(map(type, texts)) <= {str, np.str_}):
            texts = [cut(text, self.max_bytes).decode(errors="replace") for text in texts]
            lengths = list(map(len, texts))
        joined = "".join(texts).encode("utf-32-le", "replace")  # type: ignore[arg-type]
        return np.frombuffer(joined, np.int32), np.array(lengths, np.int64)


@compiled
def _fold(
    codes: np.ndarray,
    lengths: np.ndarray,
    entries: np.ndarray,
    bounds: np.ndarray,
    folded: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The folded characters, and where each text ends in them."""
    size = 0
    for code in codes:
        entry = np.int64(entries[code])
        size += bounds[entry] - bounds[entry - 1] if entry else 1
    result, ends = np.empty(size, np.int32), np.empty_like(lengths)
    start = size = 0
    for text, length in enumerate(lengths):
        for code in codes[start : start + length]:
            entry = np.int64(entries[code])
            if entry:
                for i in range(bounds[entry - 1], bounds[entry]):
                    result[size] = folded[i]
                    size += 1
            else:
                result[size] = code
                size += 1
        start += length
        ends[text] = size
    return result, ends


@compiled
def _split(
    codes: np.ndarray, ends: np.ndarray, kinds: np.ndarray, clitics: np.ndarray, max_tokens: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The spans, keys and bounds of `Tokens`."""

    def clitic_end(start: int, end: int) -> int:
        """Where the clitic that starts here ends, or 0."""
        for row in range(len(clitics)):
            size = 0
            while size < clitics.shape[1] and clitics[row, size]:
                if start + size == end or codes[start + size] != clitics[row, size]:
                    break
                size += 1
            else:
                following = kinds[codes[start + size]] if start + size < end else SPACE
                if following != LETTER and following != MARK:
                    return start + size
        return 0

    may_start = np.zeros(256, np.bool_)  # spares most letters the search
    for row in range(len(clitics)):
        may_start[clitics[row, 0] & 255] = True
    spans, keys = np.empty((len(codes), 2), np.int64), np.empty(len(codes), np.int64)
    bounds = np.zeros(len(ends) + 1, np.int64)
    count = i = 0
    for text, end in enumerate(ends):
        while i < end and count - bounds[text] < max_tokens:
            start, kind = i, kinds[codes[i]]
            if kind in (SPACE, MARK):  # such a mark has nothing to belong to
                i += 1
                continue
            clitic = clitic_end(i, end) if may_start[codes[i] & 255] else 0
            key, place = scramble(np.int64(codes[i])) * PLACES[0], 0
            i += 1
            while i < (clitic or end):
                if kinds[codes[i]] != MARK:
                    if not clitic and (
                        kind != LETTER
                        or kinds[codes[i]] != LETTER
                        or (may_start[codes[i] & 255] and clitic_end(i, end))
                    ):
                        break
                    place += 1
                key += scramble(np.int64(codes[i])) * PLACES[place % len(PLACES)]
                i += 1
            spans[count, 0], spans[count, 1], keys[count] = start, i, key
            count += 1
        i, bounds[text + 1] = end, count
    return spans[:count], keys[:count], bounds
