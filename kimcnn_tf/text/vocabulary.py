"""Encode texts as word ids."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.config import DEFAULT_TOKENIZER, MAX_TOKENS, PAD, TOKENIZERS, UNKNOWN
from kimcnn_tf.rules import integer, one_of, require
from kimcnn_tf.text import shapes
from kimcnn_tf.text.characters import CharacterTable
from kimcnn_tf.text.index import Index
from kimcnn_tf.text.limit import Limit
from kimcnn_tf.text.scan import Scanner
from kimcnn_tf.text.spelling import MAX_WORDS, Speller
from kimcnn_tf.text.texts import Text, chunks
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.utf8 import Utf8Texts

# The names of the ids PAD and UNKNOWN. No token holds a space, so no text can produce them.
SPECIAL_WORDS = ("<no word>", "<unknown word>")
_DIGIT = re.compile(r"\d")
_NO_LIMIT = Limit(max_tokens=2**56, keeps_end=False)


class Ids(NamedTuple):
    """The word ids of a batch of texts, without padding.

    Attributes:
        values: The int32 ids of all the texts, end to end.
        bounds: [texts + 1], int64. Text `i` is `values[bounds[i] : bounds[i + 1]]`.
    """

    values: np.ndarray
    bounds: np.ndarray


class Encoder:
    """Turns texts into word ids.

    A token that is not in the vocabulary is read as its shape if the vocabulary has that, or else
    as its spelling correction. With neither, it gets the id UNKNOWN.

    Args:
        tokenizer: Splits the texts into tokens.
        words: The vocabulary in the order of its ids, beginning with `SPECIAL_WORDS`.
        num_spelling_words: An unknown token may be corrected to one of this many first words.
            Only the default tokenizer corrects spelling.

    Attributes:
        index: Maps tokens' keys to word ids. It exists only with the default tokenizer.
        speller: The spelling corrector, or None if nothing is corrected.
        shape_ids: The result of `shapes.find_shape_ids` for the vocabulary.
    """

    def __init__(
        self, tokenizer: Tokenizer, words: Sequence[str], num_spelling_words: int = 0
    ) -> None:
        self.tokenizer = tokenizer
        self.words = words
        self.num_spelling_words = num_spelling_words
        self.speller: Speller | None = None
        self.shape_ids = shapes.find_shape_ids(words)
        if tokenizer.scanner:
            self._index_words(tokenizer.scanner, num_spelling_words)
        else:
            self._word_ids = {word: word_id for word_id, word in enumerate(words)}

    def as_json(self) -> dict[str, Any]:
        """Return all that decides the ids, as plain JSON values."""
        tokenizer = self.tokenizer
        arrays = tokenizer.characters.__getstate__() if tokenizer.characters else {}
        return {
            "words": list(self.words),
            "num_spelling_words": self.num_spelling_words,
            "tokenizer": tokenizer.name,
            "max_tokens": tokenizer.max_tokens,
            "keeps_end": tokenizer.keeps_end,
            "characters": {name: array.tolist() for name, array in arrays.items()},
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Encoder:
        """Check the result of `as_json`, and rebuild the encoder."""
        words = tuple(values["words"])
        require("tokenizer", values["tokenizer"], one_of(TOKENIZERS))
        require("max_tokens", values["max_tokens"], integer(1, MAX_TOKENS))
        require("num_spelling_words", values["num_spelling_words"], integer(0, len(words)))
        characters = None
        if values["tokenizer"] == DEFAULT_TOKENIZER:
            arrays = {name: np.array(each, np.int32) for name, each in values["characters"].items()}
            characters = CharacterTable(**arrays)
        tokenizer = Tokenizer(
            name=values["tokenizer"],
            max_tokens=values["max_tokens"],
            characters=characters,
            keeps_end=bool(values["keeps_end"]),
        )
        return cls(tokenizer, words, values["num_spelling_words"])

    def _index_words(self, scanner: Scanner, num_spelling_words: int) -> None:
        """Build `index` and `speller`, by scanning each word of the vocabulary as a text."""
        # Normalization can lengthen a word, so the limit on a text's bytes does not hold for it.
        tokens = scanner.scan(Utf8Texts.from_texts(self.words, _NO_LIMIT))
        # A text can produce only the words that are exactly one token, which no shape's word is.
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
        utf8 = Utf8Texts.from_texts(texts, self.tokenizer.limit)
        return self._encode_by_keys(scanner, utf8, correct)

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
        return self._encode_by_keys(scanner, texts.cut(self.tokenizer.limit), correct=True)

    def _encode_by_keys(self, scanner: Scanner, texts: Utf8Texts, correct: bool) -> Ids:
        """Encode with the default tokenizer, which makes no string for a token."""
        tokens = scanner.scan(texts).cut(self.tokenizer.limit)
        ids = self.index.find(tokens.keys)
        if self.shape_ids is not None:
            shapes.read_shapes(ids, tokens.codes, tokens.spans, scanner.kinds, self.shape_ids)
        if self.speller and correct:
            self.speller.correct(tokens, ids)
        return Ids(values=ids, bounds=tokens.bounds)

    def _encode_by_strings(self, texts: Sequence[Text]) -> Ids:
        """Encode with one of the tokenizers of `patterns.py`, which give strings and no keys."""
        rows = list(self.tokenizer.split(texts))
        tokens = list(itertools.chain.from_iterable(rows))
        ids = np.array([self._word_ids.get(token, UNKNOWN) for token in tokens], np.int32)
        if self.shape_ids is not None and UNKNOWN in ids:
            unknown = np.flatnonzero(ids == UNKNOWN)
            ids[unknown] = _shape_ids_by_patterns([tokens[i] for i in unknown], self.shape_ids)
        lengths = [len(row) for row in rows]
        return Ids(values=ids, bounds=np.cumsum([0] + lengths))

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


def _shape_ids_by_patterns(tokens: list[str], shape_ids: np.ndarray) -> np.ndarray:
    """Return the id of each token's shape, by TensorFlow's Unicode data as in the SavedModel."""
    from kimcnn_tf.text import patterns

    num_digits, num_letters = patterns.count_digits_and_letters(tokens)
    rows = np.minimum(num_digits.numpy(), shapes.MAX_DIGITS)
    columns = np.minimum(num_letters.numpy(), shapes.MAX_LETTERS)
    return shape_ids[rows, columns]
