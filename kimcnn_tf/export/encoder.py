"""The default tokenizer's `Encoder` as an array program, from code points to word ids.

It follows the rules in `text/reading.py`. Only the distinct tokens that the vocabulary lacks are
corrected or split.

Splitting has no loop over a token. The longest piece is found at every character at once. Each
character then points to the one after its piece, and the pieces are those on the chain of pointers
from a block's first character.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.export.arrays import (
    KeyLookup,
    Tensor,
    arange,
    concat,
    enumerate_rows,
    full,
    scatter,
    segment_sum,
    take,
)
from kimcnn_tf.export.tokenizer import ArrayTokenizer, CodePoints, TokenTensors, factors_at
from kimcnn_tf.text import reading
from kimcnn_tf.text.characters import FIRST_JAMO, LAST_JAMO, UNSPACED, CharacterTable
from kimcnn_tf.text.index import BLOCK_LETTERS, MAX_PIECE_LETTERS, POSITION_FACTORS
from kimcnn_tf.text.spelling import (
    BLANK,
    ID_RANGE,
    MAX_TYPO_LETTERS,
    MIN_LETTERS,
    MISSING_OR_SWAPPED_COST,
    SHORTENINGS,
    WRONG_OR_EXTRA_COST,
    Speller,
)
from kimcnn_tf.text.texts import Limit
from kimcnn_tf.text.vocabulary import Encoder

_NO_MATCH = 2**8 * ID_RANGE + UNKNOWN  # above every score, and it gives the id UNKNOWN


def split_tokens(tokens: TokenTensors, is_split: Tensor, words: KeyLookup) -> tuple[Tensor, Tensor]:
    """Return the ids of the tokens' pieces, and the token that each belongs to.

    A token that is not to be split gets one id, which is UNKNOWN.
    """
    in_block = tokens.positions % BLOCK_LETTERS
    room = tokens.num_following.at_most(in_block * -1 + (BLOCK_LETTERS - 1)) + 1
    splits_here = is_split[tokens.owners]
    piece_ids, lengths = _longest_pieces(tokens.hashes, splits_here.where(room, 0), words)

    # A block's last piece points to itself. Each round doubles the steps that a pointer takes.
    characters = arange(lengths.count())
    pointers = (splits_here & (lengths < room)).where(characters + lengths, characters)
    is_start = splits_here.where(in_block, tokens.positions).equals(0).to_int()
    for _ in range((BLOCK_LETTERS - 1).bit_length()):
        is_start = scatter(is_start, pointers, is_start, "max")
        pointers = pointers[pointers]
    starts = (is_start > 0).nonzero()
    return piece_ids[starts], tokens.owners[starts]


def _longest_pieces(hashes: Tensor, room: Tensor, words: KeyLookup) -> tuple[Tensor, Tensor]:
    """Return the id and the length of the longest piece that fits in the room at each character.

    Where none does, that is UNKNOWN and 1.
    """
    padded = concat([hashes, np.zeros(MAX_PIECE_LETTERS, np.int64)])
    terms = (
        padded[offset : offset - MAX_PIECE_LETTERS] * POSITION_FACTORS[offset]
        for offset in range(MAX_PIECE_LETTERS)
    )
    keys = concat([each.row() for each in itertools.accumulate(terms)])  # [offsets, characters]
    offsets = np.arange(MAX_PIECE_LETTERS)[:, None]
    # Most pieces would not fit. They share the key 0, of no word, which stays in the cache.
    ids = (room > offsets).where(keys, 0).look_up(words)
    best = (ids > UNKNOWN).where(ids + offsets * ID_RANGE, UNKNOWN).max(axis=0)
    return best % ID_RANGE, best // ID_RANGE + 1


class ArraySpeller:
    """Corrects tokens as a `Speller` does.

    Args:
        words: The ids of the whole vocabulary.
        one_edit: False for the symmetric delete method.
    """

    def __init__(self, speller: Speller, words: KeyLookup, one_edit: bool) -> None:
        keys, ids = speller.index.items()
        self._variants = KeyLookup(keys, ids, default=UNKNOWN)
        self._costs = speller.costs
        self._words = words
        self._one_edit = one_edit

    def correct(
        self, tokens: TokenTensors, may_correct: Tensor, ids: Tensor, owners: Tensor
    ) -> Tensor:
        """Return each token's correction, or UNKNOWN.

        Args:
            may_correct: [tokens], whether a token is open to one.
            ids: What the tokens are read as without one, end to end.
            owners: The token that each of those belongs to.
        """
        is_word = may_correct & ~tokens.kinds.equals(UNSPACED)
        chosen = (is_word & (tokens.lengths <= BLOCK_LETTERS)).nonzero()
        words = tokens.select(chosen)
        if self._one_edit:
            own_costs = segment_sum(take(self._costs, ids), owners, tokens.keys.count())
            unstretched = self._unstretch(words)
            typos = self._correct_typos(words, own_costs[chosen])
            corrections = unstretched.equals(UNKNOWN).where(typos, unstretched)
        else:
            corrections = self._correct_by_deletions(words)
        return scatter(full(tokens.keys.count(), UNKNOWN), chosen, corrections, "max")

    def _unstretch(self, tokens: TokenTensors) -> Tensor:
        """Return the word that each token stretches, or UNKNOWN."""
        repeats = tokens.hashes.equals(tokens.hashes.shifted(-1)) & (tokens.positions > 0)
        is_third = repeats & repeats.shifted(-1, fill=False)  # or later, in a run of equal letters
        is_second = repeats & repeats.shifted(1, fill=False)  # or later, in a run that goes on
        is_final = _sums_to_end((~repeats).to_int(), tokens).equals(0)  # in the token's last run
        starts = (tokens.lengths.cumsum() - tokens.lengths)[tokens.owners]
        keys = []
        for inner_length, final_length in SHORTENINGS:
            to_one = is_final.where(final_length, inner_length).equals(1)
            is_dropped = is_third | (is_second & to_one)
            num_dropped = is_dropped.to_int().cumsum()
            positions = tokens.positions - (num_dropped - num_dropped[starts])
            terms = is_dropped.where(0, tokens.hashes * factors_at(positions))
            keys.append(segment_sum(terms, tokens.owners, tokens.keys.count()))
        ids = _side_by_side(keys).look_up(self._words)
        return _least(ids, ids) % ID_RANGE

    def _correct_typos(self, tokens: TokenTensors, max_costs: Tensor) -> Tensor:
        """Return each token's likeliest correction that costs less than its `max_costs`."""
        hashes = tokens.hashes
        keys = tokens.keys[tokens.owners]
        factors = factors_at(tokens.positions)
        factor_steps = factors_at(tokens.positions + 1) - factors
        # A blank before a letter moves it, and each later one, a position to the right.
        inserted = keys + factors * BLANK + _sums_to_end(hashes * factor_steps, tokens)
        appended = keys + (factors + factor_steps) * BLANK
        swapped = keys + (hashes - hashes.shifted(1)) * factor_steps
        at_next = (tokens.num_following > 0).where(swapped, appended)
        # A token's own key is that of no word, so it stands in where there is no variant.
        blanked = (tokens.positions > 0).where(keys - (hashes - BLANK) * factors, keys)
        variants = _side_by_side([inserted, at_next, blanked, _deletion_keys(tokens)])
        typo_costs = np.repeat([MISSING_OR_SWAPPED_COST, WRONG_OR_EXTRA_COST], 2)
        ids = variants.look_up(self._variants)
        scores = (take(self._costs, ids) + typo_costs) * ID_RANGE + ids
        best = _least_of_each_token(_least(scores, ids), tokens)
        return (best < max_costs * ID_RANGE).where(best % ID_RANGE, UNKNOWN)

    def _correct_by_deletions(self, tokens: TokenTensors) -> Tensor:
        """Return each token's most frequent correction by the symmetric delete method."""
        variants = _side_by_side([tokens.keys[tokens.owners], _deletion_keys(tokens)])
        ids = variants.look_up(self._variants)
        return _least_of_each_token(_least(ids, ids), tokens) % ID_RANGE


def _deletion_keys(tokens: TokenTensors) -> Tensor:
    """Return the key of each letter's token without it. Each later letter moves to the left."""
    next_hashes = (tokens.num_following > 0).where(tokens.hashes.shifted(1), 0)
    changes = (next_hashes - tokens.hashes) * factors_at(tokens.positions)
    return tokens.keys[tokens.owners] + _sums_to_end(changes, tokens)


def _sums_to_end(values: Tensor, tokens: TokenTensors) -> Tensor:
    """Return the sum of the values from each letter to the end of its token."""
    running_sums = values.cumsum()
    return running_sums[arange(values.count()) + tokens.num_following] - running_sums + values


def _side_by_side(vectors: list[Tensor]) -> Tensor:
    return concat([vector.column() for vector in vectors], axis=1)


def _least(scores: Tensor, ids: Tensor) -> Tensor:
    """Return each row's least score among those whose id is that of a word."""
    return (ids.equals(UNKNOWN).where(_NO_MATCH, scores) * -1).max(axis=1) * -1


def _least_of_each_token(scores: Tensor, tokens: TokenTensors) -> Tensor:
    """Return each token's least score, given one for each letter, if its length allows typos."""
    best = scatter(full(tokens.keys.count(), _NO_MATCH), tokens.owners, scores, "min")
    has_typos = (tokens.lengths >= MIN_LETTERS) & (tokens.lengths <= MAX_TYPO_LETTERS)
    return has_typos.where(best, _NO_MATCH)


class Words(NamedTuple):
    """The words of a batch, end to end."""

    ids: Tensor  # [words]
    texts: Tensor  # [words] the text that each word belongs to, in ascending order
    lengths: Tensor  # [texts] the number of words in each text

    @classmethod
    def from_texts(cls, ids: Tensor, texts: Tensor, num_texts: Tensor) -> Words:
        """Return the words, given the id and the text of each."""
        return cls(ids=ids, texts=texts, lengths=segment_sum(1, texts, num_texts))


class WordFinder:
    """Finds the word ids of the default tokenizer's tokens, as an encoder does."""

    def __init__(self, encoder: Encoder) -> None:
        self._word_ids = KeyLookup(*encoder.index.items(), default=UNKNOWN)
        self._shape_ids = encoder.shape_ids
        self._reading = encoder.reading
        self._speller = None
        if encoder.speller:
            self._speller = ArraySpeller(encoder.speller, self._word_ids, self._reading.one_edit)

    def find(self, tokens: TokenTensors, num_texts: Tensor) -> Words:
        """Return the words that the tokens are read as."""
        own_ids = tokens.keys.look_up(self._word_ids)
        unknown = own_ids.equals(UNKNOWN).nonzero()
        keys, key_numbers = tokens.keys[unknown].unique()
        examples = scatter(full(keys.count(), 0), key_numbers, unknown, "max")
        other_ids, counts = self._read_unknown(tokens.select(examples))
        ids, owners = replace_ids(own_ids, unknown, key_numbers, other_ids, counts)
        return Words.from_texts(ids, tokens.texts[owners], num_texts)

    def _read_unknown(self, tokens: TokenTensors) -> tuple[Tensor, Tensor]:
        """Return the ids of tokens that the vocabulary lacks, end to end, and each one's count."""
        num_digits, num_letters = _count_digits_and_letters(tokens)
        shape_ids = find_shapes(num_digits, num_letters, self._shape_ids)
        has_digit = num_digits > 0
        if self._reading.splits_words:
            shape_ids = has_digit.where(shape_ids, reading.SPLIT)

        # The pieces come first, since a correction is weighed against them.
        ids = shape_ids
        owners = arange(ids.count())
        if self._reading.splits_words or self._reading.split_shapes:
            is_split = shape_ids.equals(reading.SPLIT)
            piece_ids, owners = split_tokens(tokens, is_split, self._word_ids)
            ids = is_split[owners].where(piece_ids, shape_ids[owners])
        if self._speller:
            may_correct = ~has_digit if self._reading.one_edit else shape_ids.equals(UNKNOWN)
            corrections = self._speller.correct(tokens, may_correct, ids, owners)[owners]
            is_first = ~owners.equals(owners.shifted(-1, fill=-1))
            is_uncorrected = corrections.equals(UNKNOWN)
            kept = (is_first | is_uncorrected).nonzero()
            ids = is_uncorrected.where(ids, corrections)[kept]
            owners = owners[kept]
        return ids, segment_sum(1, owners, tokens.keys.count())


def replace_ids(
    ids: Tensor, replaced: Tensor, choices: Tensor, runs: Tensor, run_lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Put a run of ids, which may be empty, in the place of some of the ids.

    Args:
        replaced: The indices of the ids to replace.
        choices: The number of the run that takes each one's place.
        runs: The ids of all the runs, end to end.

    Returns:
        The new ids, and the index in `ids` that each came from.
    """
    run_starts = run_lengths.cumsum() - run_lengths + ids.count()
    starts = scatter(arange(ids.count()), replaced, run_starts[choices], "max")
    lengths = scatter(full(ids.count(), 1), replaced, run_lengths[choices] - 1, "add")
    owners, positions = enumerate_rows(lengths)
    return concat([ids, runs])[starts[owners] + positions], owners


def find_shapes(num_digits: Tensor, num_letters: Tensor, shape_ids: np.ndarray) -> Tensor:
    """Return each token's entry in the table of `reading.find_shape_ids`."""
    rows = num_digits.at_most(reading.MAX_DIGITS)
    columns = num_letters.at_most(reading.MAX_SHAPE_LETTERS)
    table = rows.backend.constant(shape_ids.ravel()).to_int()
    return table[rows * shape_ids.shape[1] + columns]


def _count_digits_and_letters(tokens: TokenTensors) -> tuple[Tensor, Tensor]:
    """Return the two counts of each token's shape, before they are capped."""

    def count_between(first: int, last: int) -> Tensor:
        characters = ((tokens.codes >= first) & (tokens.codes <= last)).nonzero()
        return segment_sum(1, tokens.owners[characters], tokens.keys.count())

    num_digits = count_between(reading.FIRST_DIGIT, reading.LAST_DIGIT)
    num_jamo = count_between(FIRST_JAMO, LAST_JAMO)
    return num_digits, tokens.lengths - num_digits - num_jamo


class ArrayEncoder:
    """Gives the same ids as an encoder, whose tokenizer has the character table `table`."""

    def __init__(self, encoder: Encoder, table: CharacterTable) -> None:
        self._tokenizer = ArrayTokenizer(table)
        self._word_finder = WordFinder(encoder)
        self._limit = encoder.tokenizer.limit

    def encode(self, code_points: CodePoints) -> Words:
        """Return the words of texts that were already cut to the limit's bytes."""
        return cut_words(self.encode_whole(code_points), self._limit)

    def encode_whole(self, code_points: CodePoints) -> Words:
        """Return all the words of the texts, whatever the limit on their number."""
        return self._word_finder.find(self._tokenizer.split(code_points), code_points.num_texts)


def cut_words(words: Words, limit: Limit) -> Words:
    """Return the words that the limit keeps of each text."""
    text_starts = words.lengths.cumsum() - words.lengths
    positions = arange(words.ids.count()) - text_starts[words.texts]
    kept = limit.keeps(positions, words.lengths[words.texts]).nonzero()
    return Words(
        ids=words.ids[kept],
        texts=words.texts[kept],
        lengths=words.lengths.at_most(limit.max_tokens),
    )
