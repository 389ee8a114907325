"""The default tokenizer's rules, as data.

A model saves its table, and both `scan.py` and `twin.py` only read it. So neither the locale nor
the version of Unicode changes a saved model's tokens. The rules:

1. Each character is replaced by its folded form: decomposed and without letter case.
2. A mark belongs to the character before it.
3. A token is a clitic that no letter follows, a character that stands alone, or a run of letters.
"""

from __future__ import annotations

import functools
import sys
import unicodedata
from dataclasses import dataclass

import numpy as np

SPACE, LETTER, MARK, ALONE = range(4)
CODE_POINTS = sys.maxunicode + 1
MAX_FOLDED = 18  # characters that one may become; U+FDFA does

_CLITICS = ("n't", "'s", "'ve", "'re", "'d", "'ll", "'m")
_KINDS = {"Z": SPACE, "M": MARK, "P": ALONE, "S": ALONE}  # by general category
# U+FFFD stands for invalid bytes. As a space, it does not matter how many a decoder makes.
_SPACES = "\u200b\ufeff\ufffd\ufffe\uffff"
_APOSTROPHES = str.maketrans("’‘", "''")
_IOTA_BELOW = "\u0345"  # case folding would make this mark a letter, and so depend on its place
_STAND_ALONE = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x30FF),  # kana
    (0x31F0, 0x31FF),
    (0x3400, 0x9FFF),  # Han
    (0xF900, 0xFAFF),
    (0x1F000, 0x1FAFF),  # emoji, with room for those to come
    (0x20000, 0x3FFFF),  # Han
)


@dataclass(frozen=True, eq=False)
class CharacterTable:
    """int32 arrays. Only the characters that folding changes are listed."""

    run_starts: np.ndarray  # the code points at which the kind changes
    run_kinds: np.ndarray
    changed: np.ndarray
    bounds: np.ndarray  # changed[i] becomes folded[bounds[i] : bounds[i + 1]]
    folded: np.ndarray
    clitics: np.ndarray  # [clitics, 3], each ended by zeros

    def __post_init__(self) -> None:
        # Compiled code indexes by these values without a check, and they come from a file.
        def within(values: np.ndarray, limit: int) -> bool:
            return bool(((values >= 0) & (values < limit)).all())

        if not (
            [(a.dtype, a.ndim) for a in vars(self).values()] == [("i4", 1)] * 5 + [("i4", 2)]
            and all(within(a, CODE_POINTS) for a in vars(self).values())
            and self.run_starts[0] == self.bounds[0] == 0
            and len(self.run_starts) == len(self.run_kinds)
            and within(self.run_lengths, CODE_POINTS + 1)
            and within(self.run_kinds, ALONE + 1)
            and len(self.changed) + 1 == len(self.bounds) < 2**16
            and within(np.diff(self.bounds), MAX_FOLDED + 1)
            and self.bounds[-1] == len(self.folded)
            and self.clitics[:, 0].all()
        ):
            raise ValueError("its character table is inconsistent")

    @property
    def run_lengths(self) -> np.ndarray:
        return np.diff(self.run_starts, append=CODE_POINTS)


def normalize(text: str) -> str:
    """Today's folding. It makes new tables, and matches the words of a source of vectors."""
    if text.isascii():
        return text.lower()
    parts = unicodedata.normalize("NFKD", text).split(_IOTA_BELOW)
    text = unicodedata.normalize("NFKD", _IOTA_BELOW.join(map(str.casefold, parts)))
    return "".join(c for c in text.translate(_APOSTROPHES) if not _is_invisible(c))


@functools.cache
def current_table() -> CharacterTable:
    """The table of new models, from this Python's Unicode data."""
    categories = np.array(list(map(unicodedata.category, map(chr, range(CODE_POINTS)))))
    kinds = np.full(CODE_POINTS, LETTER)
    for first, last in _STAND_ALONE:
        kinds[first : last + 1] = ALONE
    for initial, kind in _KINDS.items():
        kinds[categories.astype("U1") == initial] = kind
    kinds[categories == "Cc"] = kinds[list(map(ord, _SPACES))] = SPACE
    starts = np.flatnonzero(np.diff(kinds, prepend=-1))

    assigned = map(chr, np.flatnonzero(~np.isin(categories, ("Cn", "Co", "Cs"))))
    changes = {c: folded for c in assigned if (folded := normalize(c)) != c}
    arrays = (
        starts,
        kinds[starts],
        list(map(ord, changes)),
        np.cumsum([0, *map(len, changes.values())]),
        list(map(ord, "".join(changes.values()))),
        [list(map(ord, clitic.ljust(3, "\0"))) for clitic in _CLITICS],
    )
    return CharacterTable(*(np.array(values, np.int32) for values in arrays))


def _is_invisible(character: str) -> bool:
    """Soft hyphens, joiners, direction marks and variation selectors."""
    is_format = unicodedata.category(character) == "Cf" and character not in _SPACES
    return is_format or "\ufe00" <= character <= "\ufe0f"
