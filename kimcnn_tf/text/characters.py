"""The default tokenizer's rules as a table of Unicode characters, and the decoding of UTF-8.

A model saves its table, and both `scan.py` and the exports only read it. So neither the locale nor
the version of Unicode changes a saved model's tokens. The rules are:

1. Each character is replaced by its normalized form, which is decomposed and has no letter case.
2. A mark, such as an accent, belongs to the character before it. If the table makes "İ" a plain
   "i", a dot above that belongs to an "i" is dropped, since that is "İ" decomposed.
3. A token is a clitic (such as "n't") that no letter follows, a character that stands alone, a
   run of letters, or a run of a script without spaces.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import string
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numba.extending
import numpy as np

from kimcnn_tf.compiled import read_only
from kimcnn_tf.text.texts import MAX_CHARACTER_BYTES, Limit, Text

# The kinds of character. Saved tables hold these numbers.
SPACE = 0  # separates tokens
LETTER = 1  # forms a token with the letters around it; digits count as letters
MARK = 2  # belongs to the character before it
ALONE = 3  # is a token by itself: punctuation and symbols
# Chinese, Japanese, Thai and the like, in a model that splits their runs into pieces. In any other
# model they stand alone.
UNSPACED = 4

CODE_POINTS = sys.maxunicode + 1
MAX_NORMALIZED_LENGTH = 18  # the most characters that one can become, which U+FDFA does
SMALL_I = ord("i")
DOT_ABOVE = 0x0307
# The vowels and final consonants of decomposed Hangul.
FIRST_JAMO = 0x1160
LAST_JAMO = 0x11FF
# The marks from Devanagari to Sinhala that normalization never puts in another order.
VOWEL_SIGNS = "".join(
    character
    for character in map(chr, range(0x0900, 0x0E00))
    if unicodedata.category(character).startswith("M") and not unicodedata.combining(character)
)
CLITICS = ("n't", "'s", "'ve", "'re", "'d", "'ll", "'m")

_LAST_ASCII = 0x7F
_MAX_CLITIC_LENGTH = max(map(len, CLITICS))
# By the first letter of Unicode's general category: separators, marks, punctuation and symbols.
_KINDS = {"Z": SPACE, "M": MARK, "P": ALONE, "S": ALONE}
_CONTROL_CATEGORY = "Cc"
_FORMAT_CATEGORY = "Cf"
_UNASSIGNED_CATEGORIES = ("Cn", "Co", "Cs")  # unassigned, for private use, and surrogates
_PLANES_IN_USE = (range(0x40000), range(0xE0000, 0xF0000))
# U+FFFD stands for invalid bytes. As a space, it does not matter how many a decoder makes.
_SPACES = "\ufffd\ufffe\uffff"
# Unicode's "default ignorable" characters that are not format characters: the grapheme joiner,
# Hangul's fillers, Khmer's inherent vowels, and the variation selectors.
_IGNORABLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
_DIGIT = re.compile(r"\d")  # of any script
_APOSTROPHES = str.maketrans("’‘", "''")
# "I" is the capital of "i" in English and of "ı" in Turkish, so all three must be one letter.
_DOTLESS_I = str.maketrans("ı", "i")
# Tatweel, which only stretches a word, then the vowel marks from fathatan to sukun, and the
# superscript alef. Hamza and madda (U+0653 to U+0655) stay, because they make other letters.
_OPTIONAL_IN_ARABIC = dict.fromkeys([0x0640, *range(0x064B, 0x0653), 0x0670])
# Persian and Arabic keyboards give different code points for yeh and for kaf, which look alike.
_YEH_AND_KAF = str.maketrans("\u06cc\u0649\u06a9", "\u064a\u064a\u0643")
_REPLACEMENTS = _APOSTROPHES | _DOTLESS_I | _OPTIONAL_IN_ARABIC
# `str.casefold` would make this mark a letter, and a token would then depend on the marks' order.
_IOTA_BELOW = "\u0345"
_EMOJI = slice(0x1F000, 0x1FB00)  # with room for those to come
_LONE_JAMO = range(0x3131, 0x3164)  # as they are typed outside a syllable, in "ㅋㅋ" or "ㅠㅠ"
# The first and last code points of the scripts that are written without spaces.
_UNSPACED_SCRIPTS = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x30FF),  # kana
    (0x31F0, 0x31FF),
    (0x3400, 0x9FFF),  # Han
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),  # Han
)

ASCII_CODES = 128  # the code points that take one byte
_REPLACEMENT = 0xFFFD  # stands for an invalid byte
_FIRST_SURROGATE = 0xD800
_LAST_SURROGATE = 0xDFFF


@dataclass(frozen=True, eq=False)
class CharacterTable:
    """Each character's kind and normalized form, as int32 arrays.

    Attributes:
        run_starts: The first code point of each run of characters that have the same kind.
        run_kinds: The kind of each run: SPACE, LETTER, MARK, ALONE or UNSPACED.
        changed: The code points that normalization changes. All others stay as they are.
        bounds: `changed[i]` becomes `normalized[bounds[i] : bounds[i + 1]]`.
        normalized: The code points of all the normalized forms, end to end.
        clitics: [clitics, 3], the code points of each clitic, padded with zeros.
    """

    run_starts: np.ndarray
    run_kinds: np.ndarray
    changed: np.ndarray
    bounds: np.ndarray
    normalized: np.ndarray
    clitics: np.ndarray

    def __post_init__(self) -> None:
        # The arrays may come from a file, and compiled code indexes by them without checks.
        is_valid = self._arrays_are_valid() and self._runs_are_valid() and self._forms_are_valid()
        if not (is_valid and self._only_lowers_ascii()):
            raise ValueError("its character table is inconsistent")

    def __getstate__(self) -> dict[str, Any]:
        """Return the arrays to pickle, without what is cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled table, whose fields may have the names of an earlier release."""
        renamed = {"folded": "normalized"}
        self.__dict__.update({renamed.get(name, name): value for name, value in state.items()})

    @property
    def run_lengths(self) -> np.ndarray:
        """The number of code points in each run."""
        return np.diff(self.run_starts, append=CODE_POINTS)

    @functools.cached_property
    def drops_dot_of_i(self) -> bool:
        """Whether an "i" loses a dot above. It does not in the tables of earlier releases."""
        forms = np.flatnonzero(self.changed == ord("İ"))
        return any(self._form(index) == "i" for index in forms.tolist())

    @functools.cached_property
    def scrambles_marks(self) -> bool:
        """Whether keys use `index.scramble`. They do since format 5, whose tables unify yeh."""
        return 0x06CC in self.changed

    def normalize(self, text: str) -> str:
        """Return the text as the scanner normalizes it with this table."""
        replaced = text.translate(self._forms_by_code_point)
        if self.drops_dot_of_i:
            return _drop_dots_of_i(replaced)
        return replaced

    def letters(self, text: str) -> list[str]:
        """Return the letters of a normalized text, each decomposed and with its marks."""
        return self._letter.findall(unicodedata.normalize("NFD", text))

    @functools.cached_property
    def _letter(self) -> re.Pattern[str]:
        is_mark = self.run_kinds == MARK
        runs = zip(self.run_starts[is_mark], self.run_lengths[is_mark], strict=True)
        marks = "".join(f"\\U{first:08x}-\\U{first + length - 1:08x}" for first, length in runs)
        return re.compile(f"[^ ][{marks}]*" if marks else "[^ ]")

    @functools.cached_property
    def _forms_by_code_point(self) -> dict[int, str]:
        return {code: self._form(index) for index, code in enumerate(self.changed.tolist())}

    def _form(self, index: int) -> str:
        """Return the normalized form of `changed[index]`."""
        return "".join(map(chr, self.normalized[self.bounds[index] : self.bounds[index + 1]]))

    def _arrays_are_valid(self) -> bool:
        """Check each array's type, rank and range, and that no clitic is empty."""
        vectors = [self.run_starts, self.run_kinds, self.changed, self.bounds, self.normalized]
        arrays = vectors + [self.clitics]
        return (
            all(array.dtype == np.int32 for array in arrays)
            and all(vector.ndim == 1 for vector in vectors)
            and self.clitics.ndim == 2
            and all(_all_below(array, CODE_POINTS) for array in arrays)
            and bool(self.clitics[:, 0].all())
        )

    def _runs_are_valid(self) -> bool:
        """Check that the runs give every code point a known kind."""
        return (
            self.run_starts[0] == 0
            and len(self.run_starts) == len(self.run_kinds)
            and _all_below(self.run_lengths, CODE_POINTS + 1)
            and _all_below(self.run_kinds, UNSPACED + 1)
        )

    def _forms_are_valid(self) -> bool:
        """Check that `bounds` cuts `normalized` into one form for each changed character."""
        return (
            len(self.bounds) == len(self.changed) + 1
            and len(self.bounds) < 2**16  # the scanner numbers the forms in uint16
            and self.bounds[0] == 0
            and self.bounds[-1] == len(self.normalized)
            and _all_below(np.diff(self.bounds), MAX_NORMALIZED_LENGTH + 1)
        )

    def _only_lowers_ascii(self) -> bool:
        """Check that normalization only lowers the case of ASCII, as `scan.py` assumes."""
        indices = np.flatnonzero(self.changed <= _LAST_ASCII).tolist()
        forms = {chr(self.changed[index]): self._form(index) for index in indices}
        return forms == {letter: letter.lower() for letter in string.ascii_uppercase}


def normalize(text: str, unify: bool = True) -> str:
    """Return the text decomposed (NFKD), without letter case, and without optional characters.

    Those are the invisible characters, and Arabic's tatweel and vowel marks. With `unify`, yeh and
    kaf get their Arabic forms, and digits their ASCII ones. This uses the running Python's Unicode
    data, and builds the table of a new model. A saved model uses its own table.
    """
    if text.isascii():
        return text.lower()
    pieces = unicodedata.normalize("NFKD", text).split(_IOTA_BELOW)
    caseless = _IOTA_BELOW.join(piece.casefold() for piece in pieces)
    decomposed = unicodedata.normalize("NFKD", caseless).translate(_REPLACEMENTS)
    # Unicode's format characters, such as joiners, are all unprintable.
    hidden = {
        each for each in itertools.filterfalse(str.isprintable, decomposed) if _is_format(each)
    }
    visible = _IGNORABLE.sub("", decomposed).translate(dict.fromkeys(map(ord, hidden)))
    if unify:
        visible = _DIGIT.sub(lambda digit: str(int(digit[0])), visible.translate(_YEH_AND_KAF))
    return _drop_dots_of_i(visible)


@functools.cache
def current_table(for_pieces: bool = False) -> CharacterTable:
    """Build the table for new models, from the running Python's Unicode data.

    Args:
        for_pieces: Whether the model splits tokens into pieces. A run of a script without spaces
            is then one token, and a Hangul syllable is one letter, so that no piece ends inside it.
            An Indic vowel sign is a letter of its own, since many endings begin with one.
    """
    kinds = _character_kinds(UNSPACED if for_pieces else ALONE)
    forms = _normalized_forms()
    if for_pieces:
        kinds[FIRST_JAMO : LAST_JAMO + 1] = MARK
        kinds[_code_points(VOWEL_SIGNS)] = LETTER
        # Normalized, these would be marks of the syllable before them.
        forms = {old: new for old, new in forms.items() if ord(old) not in _LONE_JAMO}
    run_starts = np.flatnonzero(np.diff(kinds, prepend=-1))
    form_lengths = [len(form) for form in forms.values()]
    padded_clitics = [clitic.ljust(_MAX_CLITIC_LENGTH, "\0") for clitic in CLITICS]
    return CharacterTable(
        run_starts=run_starts.astype(np.int32),
        run_kinds=kinds[run_starts].astype(np.int32),
        changed=_code_points("".join(forms.keys())),
        bounds=np.cumsum([0] + form_lengths, dtype=np.int32),
        normalized=_code_points("".join(forms.values())),
        clitics=np.stack([_code_points(clitic) for clitic in padded_clitics]),
    )


@functools.cache
def _categories() -> np.ndarray:
    """Return the general category of every code point. One for private use may be "Cn" too."""
    categories = np.full(CODE_POINTS, _UNASSIGNED_CATEGORIES[0])
    for codes in _PLANES_IN_USE:
        categories[codes.start : codes.stop] = list(map(unicodedata.category, map(chr, codes)))
    return categories


def _character_kinds(unspaced_kind: int) -> np.ndarray:
    """Return the kind of every code point, given that of the scripts without spaces."""
    categories = _categories()
    kinds = np.full(CODE_POINTS, LETTER)
    for first, last in _UNSPACED_SCRIPTS:
        kinds[first : last + 1] = unspaced_kind
    kinds[_EMOJI] = ALONE
    initials = categories.astype("U1")
    for initial, kind in _KINDS.items():
        kinds[initials == initial] = kind
    kinds[categories == _CONTROL_CATEGORY] = SPACE
    kinds[_code_points(_SPACES)] = SPACE
    return kinds


@functools.cache
def _normalized_forms() -> dict[str, str]:
    """Return the normalized form of each character that normalization changes."""
    assigned = np.flatnonzero(~np.isin(_categories(), _UNASSIGNED_CATEGORIES))
    # A null is never changed, and keeps the characters from acting on each other.
    characters = list(map(chr, assigned[1:].tolist()))
    forms = normalize("\0".join(characters)).split("\0")
    return {old: new for old, new in zip(characters, forms, strict=True) if old != new}


def _drop_dots_of_i(text: str) -> str:
    """Return a decomposed text without each dot above that belongs to an "i"."""
    if chr(DOT_ABOVE) not in text:
        return text
    first, *rests = text.split("i")
    for number, rest in enumerate(rests):
        marks = "".join(itertools.takewhile(_is_mark, rest))
        rests[number] = marks.replace(chr(DOT_ABOVE), "") + rest[len(marks) :]
    return "i".join([first, *rests])


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _is_format(character: str) -> bool:
    """Return whether this is a zero-width space, a soft hyphen, a joiner or the like."""
    return unicodedata.category(character) == _FORMAT_CATEGORY


def _code_points(text: str) -> np.ndarray:
    return np.array([ord(character) for character in text], np.int32)


def _all_below(values: np.ndarray, limit: int) -> bool:
    """Return whether every value is at least 0 and less than `limit`."""
    return bool(((values >= 0) & (values < limit)).all())


class Utf8Texts(NamedTuple):
    """A batch of texts. Make one with `from_texts` or `from_buffers`.

    Those always give the same types of array, so that Numba compiles each loop only once.

    Attributes:
        data: The uint8 bytes, read-only. They need not be valid UTF-8.
        offsets: [texts + 1], int64. Text `i` is `data[offsets[i] : offsets[i + 1]]`.
    """

    data: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_texts(cls, texts: Sequence[Text], limit: Limit) -> Utf8Texts:
        """Encode texts, cut each to the limit's bytes, and join them."""
        data, lengths = _join(texts, limit)
        offsets = np.fromiter(itertools.accumulate(lengths, initial=0), np.int64, len(texts) + 1)
        return cls(data=np.frombuffer(data, np.uint8), offsets=offsets)

    @classmethod
    def from_buffers(cls, data: np.ndarray, offsets: np.ndarray) -> Utf8Texts:
        """Check a caller's arrays, which compiled code will trust, without copying the bytes."""
        if data.dtype != np.uint8 or data.ndim != 1:
            raise ValueError(f"The data must be a uint8 vector, not {data.dtype} {data.shape}.")
        offsets = offsets.astype(np.int64)
        is_vector = offsets.ndim == 1 and len(offsets) > 0
        if not is_vector or offsets[0] < 0 or offsets[-1] > len(data):
            raise ValueError(f"The offsets must be a vector of positions from 0 to {len(data)}.")
        if (offsets[1:] < offsets[:-1]).any():
            raise ValueError("The offsets must not decrease.")
        return cls(data=read_only(data, np.uint8), offsets=offsets)

    def cut(self, limit: Limit) -> Utf8Texts:
        """Return the texts cut to the limit's bytes. They are copied only if one is too long."""
        if np.diff(self.offsets).max(initial=0) <= limit.max_bytes:
            return self
        return Utf8Texts.from_texts(self.to_list(), limit)

    def to_list(self) -> list[bytes]:
        """Return the bytes of each text."""
        spans = itertools.pairwise(self.offsets.tolist())
        return [self.data[start:end].tobytes() for start, end in spans]


def _join(texts: Sequence[Any], limit: Limit) -> tuple[bytes, Iterable[int]]:
    """Return the texts in UTF-8, each cut to the limit's bytes, and each one's length."""
    lengths = list(map(len, texts))
    encoded = None
    if max(lengths, default=0) * MAX_CHARACTER_BYTES <= limit.max_bytes:
        # Short strings are the usual input, and need no call of a Python function each.
        with contextlib.suppress(TypeError, UnicodeEncodeError):  # bytes, or a lone surrogate
            if all(map(str.isascii, texts)):
                return "".join(texts).encode(), lengths
            encoded = list(map(str.encode, texts))
    encoded = encoded or [limit.cut_bytes(text) for text in texts]
    return b"".join(encoded), map(len, encoded)


@numba.extending.register_jitable(forceinline=True)
def decode_character(data: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """Return the code point at `start` and its number of bytes, reading nothing from `end` on.

    A byte that begins no valid character gives U+FFFD.
    """
    lead: Any = np.int64(data[start])
    if lead < ASCII_CODES:
        return lead, 1
    # The lead byte is 110xxxxx, 1110xxxx or 11110xxx, and each later byte is 10xxxxxx.
    if lead >> 5 == 0b110:
        length = 2
        smallest = 0x80  # a smaller code point must be written in fewer bytes
    elif lead >> 4 == 0b1110:
        length = 3
        smallest = 0x800
    elif lead >> 3 == 0b11110:
        length = 4
        smallest = 0x10000
    else:
        return _REPLACEMENT, 1
    if start + length > end:
        return _REPLACEMENT, 1

    code = lead & (0x7F >> length)
    for i in range(start + 1, start + length):
        if data[i] >> 6 != 0b10:
            return _REPLACEMENT, 1
        code = code << 6 | data[i] & 0b111111
    if not smallest <= code < CODE_POINTS or _FIRST_SURROGATE <= code <= _LAST_SURROGATE:
        return _REPLACEMENT, 1
    return code, length
