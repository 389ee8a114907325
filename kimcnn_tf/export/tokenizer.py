"""The default tokenizer as an array program, from code points to tokens.

It finds the same tokens as `text/scan.py`. Where that loops, this works on vectors that hold the
characters of a whole batch end to end.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kimcnn_tf.export.arrays import (
    Tensor,
    concat,
    enumerate_rows,
    is_inside_span,
    segment_sum,
    take,
)
from kimcnn_tf.text.characters import (
    ALONE,
    CODE_POINTS,
    DOT_ABOVE,
    LETTER,
    MARK,
    SMALL_I,
    SPACE,
    CharacterTable,
)
from kimcnn_tf.text.index import POSITION_FACTORS, hash_code_points, scramble

_PAGE = 256  # code points


class CodePoints(NamedTuple):
    """The decoded texts of a batch, end to end.

    A space comes before each text, which keeps a mark or a token from joining the previous one.
    """

    codes: Tensor  # [code points]
    texts: Tensor  # [code points] the text that each belongs to, in ascending order
    num_texts: Tensor


class Characters(NamedTuple):
    """The normalized characters of a batch. A mark has no entry of its own."""

    codes: Tensor
    hashes: Tensor  # each character's hash, plus those of its marks
    kinds: Tensor
    texts: Tensor  # the text that each character belongs to


class TokenTensors(NamedTuple):
    """Some tokens, and their characters without the spaces."""

    keys: Tensor  # [tokens] as `text/index.py` defines them
    lengths: Tensor  # [tokens] in characters
    kinds: Tensor  # [tokens] the kind of each token's first character
    texts: Tensor  # [tokens] the text that each token belongs to
    codes: Tensor  # [characters]
    hashes: Tensor  # [characters] each character's hash, plus those of its marks
    positions: Tensor  # [characters] each character's position in its token
    owners: Tensor  # [characters] the token that each character belongs to, in ascending order

    @property
    def num_following(self) -> Tensor:
        """The number of characters that follow each character in its token."""
        return self.lengths[self.owners] - self.positions - 1

    def select(self, indices: Tensor) -> TokenTensors:
        """Return the tokens at these indices."""
        lengths = self.lengths[indices]
        owners, positions = enumerate_rows(lengths)
        characters = (self.lengths.cumsum() - self.lengths)[indices][owners] + positions
        return TokenTensors(
            keys=self.keys[indices],
            lengths=lengths,
            kinds=self.kinds[indices],
            texts=self.texts[indices],
            codes=self.codes[characters],
            hashes=self.hashes[characters],
            positions=positions,
            owners=owners,
        )


def factors_at(positions: Tensor) -> Tensor:
    """Return the factor that a character has in a key at each of these positions."""
    return positions.backend.constant(POSITION_FACTORS)[positions % len(POSITION_FACTORS)]


class _PagedTable:
    """A number for each code point. Most pages of code points are alike, and are stored once."""

    def __init__(self, values: np.ndarray) -> None:
        numbers: dict[bytes, int] = {}
        pages = values.reshape(-1, _PAGE)
        page_numbers = [numbers.setdefault(page.tobytes(), len(numbers)) for page in pages]
        self._values = np.frombuffer(b"".join(numbers), values.dtype)
        self._page_starts = np.array(page_numbers) * _PAGE

    def __getitem__(self, codes: Tensor) -> Tensor:
        pages = codes // _PAGE
        return take(self._values, take(self._page_starts, pages) + (codes - pages * _PAGE))


class ArrayTokenizer:
    """Splits code points into tokens by the rules of a character table."""

    def __init__(self, table: CharacterTable) -> None:
        self._table = table
        self._kinds = _PagedTable(np.repeat(table.run_kinds, table.run_lengths))
        # Form 0 stands for a character that does not change, so its length is 1.
        forms = np.zeros(CODE_POINTS, np.int32)
        forms[table.changed] = np.arange(len(table.changed)) + 1
        self._forms = _PagedTable(forms)
        self._form_starts = np.append(0, table.bounds[:-1])
        self._form_lengths = np.diff(table.bounds, prepend=-1)

    def split(self, code_points: CodePoints) -> TokenTensors:
        """Return the tokens of the texts."""
        return _find_tokens(self._read_characters(code_points), self._table.clitics)

    def _normalize(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normalized code points, and the index in `codes` that each came from."""
        forms = self._forms[codes]
        sources, positions = enumerate_rows(take(self._form_lengths, forms))
        source_forms = forms[sources]
        table_indices = take(self._form_starts, source_forms) + positions
        replacements = take(self._table.normalized, table_indices)
        return source_forms.equals(0).where(codes[sources], replacements), sources

    def _read_characters(self, code_points: CodePoints) -> Characters:
        """Normalize the code points, and merge each mark into the character before it."""
        codes, sources = self._normalize(code_points.codes)
        kinds = self._kinds[codes]
        is_base = ~kinds.equals(MARK)  # a base is a character that marks can belong to
        bases = is_base.nonzero()
        base_indices = is_base.to_int().cumsum() - 1
        base_codes = codes[bases]
        hashes = hash_code_points(codes)
        if self._table.scrambles_marks:
            hashes = is_base.where(hashes, scramble(hashes))
        if self._table.drops_dot_of_i:
            is_dropped = codes.equals(DOT_ABOVE) & base_codes.equals(SMALL_I)[base_indices]
            hashes = is_dropped.where(0, hashes)
        return Characters(
            codes=base_codes,
            hashes=segment_sum(hashes, base_indices, bases.count()),
            kinds=kinds[bases],
            texts=code_points.texts[sources[bases]],
        )


def _find_tokens(characters: Characters, clitics: np.ndarray) -> TokenTensors:
    """Group the characters into tokens, and compute each token's key."""
    is_letter = characters.kinds.equals(LETTER)
    clitic_lengths = _find_clitics(characters.hashes, is_letter, clitics)
    has_same_kind = characters.kinds.equals(characters.kinds.shifted(-1, fill=SPACE))
    continues_word = has_same_kind & ~characters.kinds.equals(ALONE) & clitic_lengths.equals(0)
    continues_token = continues_word | is_inside_span(clitic_lengths, max_length=clitics.shape[1])

    non_spaces = (~characters.kinds.equals(SPACE)).nonzero()
    starts_token = ~continues_token[non_spaces]
    owners = starts_token.to_int().cumsum() - 1
    starts = non_spaces[starts_token.nonzero()]
    positions = non_spaces - starts[owners]
    hashes = characters.hashes[non_spaces]
    num_tokens = starts.count()
    return TokenTensors(
        keys=segment_sum(hashes * factors_at(positions), owners, num_tokens),
        lengths=segment_sum(1, owners, num_tokens),
        kinds=characters.kinds[starts],
        texts=characters.texts[starts],
        codes=characters.codes[non_spaces],
        hashes=hashes,
        positions=positions,
        owners=owners,
    )


def _find_clitics(hashes: Tensor, is_letter: Tensor, clitics: np.ndarray) -> Tensor:
    """Return the length of the clitic that starts at each character, or 0."""
    max_length = clitics.shape[1]
    clitic_lengths = np.count_nonzero(clitics, axis=1)
    clitic_hashes = hash_code_points(clitics.astype(np.int64))

    # Only a character that some clitic begins with is a candidate.
    initials = np.unique(clitic_hashes[:, 0])[:, None]
    candidates = (hashes.equals(initials).to_int().max(axis=0) > 0).nonzero()
    padded_hashes = concat([hashes, np.zeros(max_length, np.int64)])
    padded_is_letter = concat([is_letter, np.zeros(max_length, bool)])

    matches = ~padded_is_letter[candidates + clitic_lengths[:, None]]  # [clitics, candidates]
    for offset in range(max_length):
        agrees = padded_hashes[candidates + offset].equals(clitic_hashes[:, [offset]])
        matches &= agrees | (clitic_lengths[:, None] <= offset)
    longest = (matches.to_int() * clitic_lengths[:, None]).max(axis=0)
    return segment_sum(longest, candidates, hashes.count())
