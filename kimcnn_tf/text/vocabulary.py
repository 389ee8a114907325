"""Count the words of texts, and encode texts as word ids."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kimcnn_tf.config import PAD, UNKNOWN
from kimcnn_tf.text.characters import CharacterTable
from kimcnn_tf.text.index import Index
from kimcnn_tf.text.scan import Scanner
from kimcnn_tf.text.spelling import MAX_WORDS, Speller
from kimcnn_tf.text.texts import Text, chunks
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.utf8 import Utf8Texts

# The names of the ids PAD and UNKNOWN. No token holds a space, so no text can produce them.
SPECIAL_WORDS = ("<no word>", "<unknown word>")
_DIGIT = re.compile(r"\d")
_NO_BYTE_LIMIT = 2**62


class Ids(NamedTuple):
    """The word ids of a batch of texts, without padding.

    Attributes:
        values: The int32 ids of all the texts, end to end.
        bounds: [texts + 1], int64. Text `i` is `values[bounds[i] : bounds[i + 1]]`.
    """

    values: np.ndarray
    bounds: np.ndarray


def count_words(texts: Iterable[Text], tokenizer: Tokenizer) -> Counter[str]:
    """Count how often each token occurs in the texts."""
    return Counter(itertools.chain.from_iterable(tokenizer.split(texts)))


def most_frequent(counts: Counter[str], max_words: int, min_count: int) -> list[str]:
    """Return up to `max_words` words that occur at least `min_count` times, most frequent first.

    Ties are broken alphabetically, so the order of the texts does not matter.
    """
    frequent = (word for word, count in counts.items() if count >= min_count)
    return sorted(frequent, key=lambda word: (-counts[word], word))[:max_words]


class Encoder:
    """Turns texts into word ids. A token that is not in the vocabulary gets the id UNKNOWN.

    Args:
        tokenizer: Splits the texts into tokens.
        words: The vocabulary in the order of its ids, beginning with `SPECIAL_WORDS`.
        num_spelling_words: An unknown token may be corrected to one of this many first words.
            Only the default tokenizer corrects spelling.

    Attributes:
        index: Maps tokens' keys to word ids. It exists only with the default tokenizer.
        speller: The spelling corrector, or None if nothing is corrected.
    """

    def __init__(
        self, tokenizer: Tokenizer, words: Sequence[str], num_spelling_words: int = 0
    ) -> None:
        self.tokenizer = tokenizer
        self.words = words
        self.speller: Speller | None = None
        if tokenizer.characters:
            self._index_words(tokenizer.characters, num_spelling_words)
        else:
            self._word_ids = {word: word_id for word_id, word in enumerate(words)}

    def _index_words(self, characters: CharacterTable, num_spelling_words: int) -> None:
        """Build `index` and `speller`, by scanning each word of the vocabulary as a text."""
        # Two tokens are enough to show that a word is not one token. Normalization can lengthen
        # a word, so the limit on a text's bytes does not hold for it.
        scanner = Scanner(characters, max_tokens=2, max_bytes=_NO_BYTE_LIMIT)
        tokens = scanner.scan(Utf8Texts.from_texts(self.words, _NO_BYTE_LIMIT))
        # A text can produce only the words that are exactly one token.
        word_ids = np.flatnonzero(np.diff(tokens.bounds) == 1)
        self.index = Index(keys=tokens.keys[tokens.bounds[word_ids]], ids=word_ids)

        # A changed digit makes another number or code, and is not a typo to correct.
        words = self.words
        candidates = word_ids[word_ids < num_spelling_words].tolist()
        without_digits = [
            i for i in candidates if words[i].isalpha() or not _DIGIT.search(words[i])
        ]
        spelling_ids = np.array(without_digits[:MAX_WORDS])
        if len(spelling_ids):
            self.speller = Speller(
                words=tokens,
                token_indices=tokens.bounds[spelling_ids],
                word_ids=spelling_ids,
                kinds=scanner.kinds,
            )

    def encode(self, texts: Sequence[Text], correct: bool = True) -> Ids:
        """Return the texts' word ids. With `correct=False`, misspelt words stay UNKNOWN."""
        scanner = self.tokenizer.scanner
        if scanner is None:
            return self._encode_by_strings(texts)
        return self._encode_by_keys(
            scanner, Utf8Texts.from_texts(texts, scanner.max_bytes), correct
        )

    def encode_utf8(self, data: np.ndarray, offsets: np.ndarray) -> Ids:
        """Return the word ids of texts that lie end to end in one buffer, as Arrow holds them.

        Args:
            data: The uint8 bytes of the texts, in UTF-8.
            offsets: [texts + 1], int64. Text `i` is `data[offsets[i] : offsets[i + 1]]`.
        """
        texts = Utf8Texts.from_buffers(data, offsets)
        scanner = self.tokenizer.scanner
        if scanner is None:
            return self._encode_by_strings(texts.to_list())
        return self._encode_by_keys(scanner, texts, correct=True)

    def _encode_by_keys(self, scanner: Scanner, texts: Utf8Texts, correct: bool) -> Ids:
        """Encode with the default tokenizer, which makes no string for a token."""
        tokens = scanner.scan(texts)
        ids = self.index.find(tokens.keys)
        if self.speller and correct:
            self.speller.correct(tokens, ids)
        return Ids(values=ids, bounds=tokens.bounds)

    def _encode_by_strings(self, texts: Sequence[Text]) -> Ids:
        """Encode with one of the tokenizers of `patterns.py`, which give strings and no keys."""
        rows = list(self.tokenizer.split(texts))
        ids = [self._word_ids.get(token, UNKNOWN) for row in rows for token in row]
        lengths = [len(row) for row in rows]
        return Ids(values=np.array(ids, np.int32), bounds=np.cumsum([0] + lengths))

    def rows(self, texts: Iterable[Text]) -> Iterator[np.ndarray]:
        """Yield the word ids of each text, encoding one chunk of texts at a time."""
        for chunk in chunks(texts):
            ids = self.encode(chunk)
            yield from np.split(ids.values, ids.bounds[1:-1])

    def padded(self, texts: Iterable[Text]) -> np.ndarray:
        """Return the word ids as the Keras model takes them: [texts, tokens], padded with PAD."""
        rows = list(self.rows(texts))
        longest = max(map(len, rows), default=0)
        ids = np.full((len(rows), max(longest, 1)), PAD, np.int32)
        for text, row in enumerate(rows):
            ids[text, : len(row)] = row
        return ids
