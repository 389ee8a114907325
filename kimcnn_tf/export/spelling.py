"""The corrections of `text/spelling.py` as an array program."""

import numpy as np

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.export.arrays import (
    KeyLookup,
    Tensor,
    arange,
    concat,
    full,
    scatter,
    segment_sum,
    take,
)
from kimcnn_tf.export.tokenizer import TokenTensors, factors_at
from kimcnn_tf.text.characters import UNSPACED
from kimcnn_tf.text.pieces import BLOCK_LETTERS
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

_NO_MATCH = 2**8 * ID_RANGE + UNKNOWN  # above every score, and it gives the id UNKNOWN


class ArraySpeller:
    """Corrects tokens as a `Speller` does.

    Args:
        words: The ids of the whole vocabulary.
        one_edit: False for the symmetric delete method.
    """

    def __init__(self, speller: Speller, words: KeyLookup, one_edit: bool) -> None:
        self._variants = KeyLookup(*speller.index.items(), default=UNKNOWN)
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
