"""Counting words, and turning texts into their ids."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.index import Index
from kimcnn_tf.text.scan import Scanner
from kimcnn_tf.text.spelling import MAX_WORDS, Speller
from kimcnn_tf.text.texts import Text, chunks
from kimcnn_tf.text.tokenizer import Tokenizer

# The names of ids PAD and UNKNOWN. No token holds a space, so no text can spell them.
SPECIAL = ("<no word>", "<unknown word>")
_DIGIT = re.compile(r"\d")


class Ids(NamedTuple):
    """A batch packed end to end. Text i is `values[bounds[i] : bounds[i + 1]]`."""

    values: np.ndarray  # int32
    bounds: np.ndarray  # int64


def count_words(texts: Iterable[Text], tokenizer: Tokenizer) -> Counter[str]:
    return Counter(itertools.chain.from_iterable(tokenizer.split(texts)))


def most_frequent(counts: Counter[str], max_words: int, min_count: int) -> list[str]:
    frequent = (word for word, count in counts.items() if count >= min_count)
    return sorted(frequent, key=lambda word: (-counts[word], word))[:max_words]


class Encoder:
    """A tokenizer with a vocabulary. A misspelt word may become one of its first `spelt`."""

    def __init__(self, tokenizer: Tokenizer, words: Sequence[str], spelt: int = 0) -> None:
        self.tokenizer, self.words = tokenizer, words
        self.speller: Speller | None = None
        if tokenizer.characters:
            # Folding can lengthen a word, so the limit on a text does not hold for it.
            scanner = Scanner(tokenizer.characters, 2, 2**62)
            tokens = scanner.scan(words)
            ids = np.flatnonzero(np.diff(tokens.bounds) == 1)  # those that a text can produce
            self.index = Index(tokens.keys[tokens.bounds[ids]], ids)
            # One digit makes another number or code, not a slip.
            plain = [i for i in ids[ids < spelt].tolist() if not _DIGIT.search(words[i])]
            if plain := plain[:MAX_WORDS]:
                self.speller = Speller(tokens, tokens.bounds[plain], np.array(plain), scanner.kinds)
        else:
            self._ids = {word: i for i, word in enumerate(words)}

    def encode(self, texts: Sequence[Text], correct: bool = True) -> Ids:
        if scanner := self.tokenizer.scanner:
            tokens = scanner.scan(texts)
            ids = self.index.find(tokens.keys)
            if self.speller and correct:
                self.speller.correct(tokens, ids)
            return Ids(ids, tokens.bounds)
        rows = list(self.tokenizer.split(texts))
        values = [self._ids.get(word, UNKNOWN) for row in rows for word in row]
        return Ids(np.array(values, np.int32), np.cumsum([0, *map(len, rows)]))

    def rows(self, texts: Iterable[Text]) -> Iterator[np.ndarray]:
        """The ids of each text."""
        for values, bounds in map(self.encode, chunks(texts)):
            yield from np.split(values, bounds[1:-1])

    def padded(self, texts: Iterable[Text]) -> np.ndarray:
        """[texts, tokens], as the Keras model takes them."""
        rows = list(self.rows(texts))
        ids = np.zeros((len(rows), max([1, *map(len, rows)])), np.int32)
        for target, row in zip(ids, rows, strict=True):
            target[: len(row)] = row
        return ids
