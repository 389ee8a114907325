"""Reading an unknown word as the commonest training word that is one slip away.

Two words are that close if they agree once a letter is dropped from either or both (Garbe's
symmetric delete). That covers a missing, extra, wrong or swapped letter.
"""

from __future__ import annotations

import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.characters import MARK
from kimcnn_tf.text.index import Index
from kimcnn_tf.text.keys import PLACES, scramble
from kimcnn_tf.text.scan import Tokens

MIN_LETTERS, MAX_LETTERS = 3, 30  # of an unknown word
MAX_WORDS = 30_000  # that it may be read as


class Speller:
    def __init__(
        self, words: Tokens, chosen: np.ndarray, ids: np.ndarray, kinds: np.ndarray
    ) -> None:
        """The `chosen` tokens are the words with these `ids`, commonest first."""
        self._kinds = kinds
        keys, owners = _variants(words.codes, words.spans, words.keys, chosen, kinds)
        self.index = Index(keys, ids[owners])

    def correct(self, tokens: Tokens, ids: np.ndarray) -> None:
        """Changes the unknown `ids` in place."""
        unknown = (ids == UNKNOWN).nonzero()[0]
        if len(unknown):
            keys, owners = _variants(tokens.codes, tokens.spans, tokens.keys, unknown, self._kinds)
            _keep_commonest(ids, unknown[owners], self.index.find(keys))


@compiled
def _variants(
    codes: np.ndarray, spans: np.ndarray, keys: np.ndarray, chosen: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The chosen tokens' keys, whole and without each letter, and their places in `chosen`."""
    variants = np.empty(len(chosen) * (MAX_LETTERS + 1), np.int64)
    owners, letters, count = np.empty_like(variants), np.zeros(MAX_LETTERS + 1, np.int64), 0
    for owner, token in enumerate(chosen):
        size = 0
        for code in codes[spans[token, 0] : spans[token, 1]]:
            if kinds[code] != MARK:
                size += 1
                if size > MAX_LETTERS:
                    break
                letters[size] = 0
            letters[size] += scramble(np.int64(code))
        if MIN_LETTERS <= size <= MAX_LETTERS:
            # Moving the gap one place to the left shifts one letter into it.
            key = keys[token]
            variants[count], owners[count : count + size + 1] = key, owner
            following = 0
            for place in range(size - 1, -1, -1):
                key += (following - letters[place + 1]) * PLACES[place]
                following = letters[place + 1]
                variants[count + size - place] = key
            count += size + 1
    return variants[:count], owners[:count]


@compiled
def _keep_commonest(ids: np.ndarray, tokens: np.ndarray, found: np.ndarray) -> None:
    for i, token in enumerate(tokens):
        if found[i] != UNKNOWN and (ids[token] == UNKNOWN or found[i] < ids[token]):
            ids[token] = found[i]
