"""Encode texts as word ids."""

from __future__ import annotations

import functools
import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.compiled import Box, box, compiled, specialize
from kimcnn_tf.config import DEFAULT_TOKENIZER, MAX_TOKENS, PAD, TOKENIZERS, UNKNOWN
from kimcnn_tf.rules import integer, one_of, require
from kimcnn_tf.text.characters import CharacterTable
from kimcnn_tf.text.index import Index, find_ids
from kimcnn_tf.text.scan import Rules, Scanner, Tokens, scan
from kimcnn_tf.text.shapes import MAX_DIGITS, MAX_LETTERS, find_shape_ids, read_shape
from kimcnn_tf.text.spelling import MAX_WORDS, Speller, correct_spelling
from kimcnn_tf.text.texts import Limit, Text, chunks
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.utf8 import Utf8Texts

# The names of the ids PAD and UNKNOWN. No token holds a space, so no text can produce them.
SPECIAL_WORDS = ("<no word>", "<unknown word>")
_DIGIT = re.compile(r"\d")
_NO_LIMIT = Limit(max_tokens=2**56, keeps_end=False)
# Texts are encoded in groups of about this size, whose tokens stay in the processor's cache.
_GROUP_BYTES = 8192
_REUSED_TOKENS = 4096  # beside the work on a longer text, making its arrays costs nothing


class Ids(NamedTuple):
    """The word ids of a batch of texts, without padding. Both arrays are contiguous.

    Attributes:
        values: The int32 ids of all the texts, end to end. Only `encode_one` leaves spare ones.
        bounds: [texts + 1], int64. Text `i` is `values[bounds[i] : bounds[i + 1]]`.
    """

    values: np.ndarray
    bounds: np.ndarray


NO_IDS = Ids(values=np.empty(0, np.int32), bounds=np.zeros(1, np.int64))


class _OneText(threading.local):
    """Each thread's arrays for a single text. Making them takes longer than reading a short one."""

    def __init__(self) -> None:
        self.offsets = np.zeros(2, np.int64)
        self.ids = Ids(values=np.zeros(_REUSED_TOKENS, np.int32), bounds=np.zeros(2, np.int64))


_one_text = _OneText()


class _Lexicon(NamedTuple):
    """The arrays of an `Encoder` that compiled code reads. Those that it lacks are empty."""

    rules: Rules
    word_buckets: np.ndarray
    shape_ids: np.ndarray
    spelling_tables: tuple[np.ndarray, np.ndarray]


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
        self.shape_ids = find_shape_ids(words)
        if tokenizer.characters:
            self._index_words(Scanner(tokenizer.characters, _NO_LIMIT), num_spelling_words)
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
        # Normalization can lengthen a word, so the limit on a text does not hold for it.
        tokens = scan(*Utf8Texts.from_texts(self.words, _NO_LIMIT), scanner.rules)
        # A text can produce only the words that are exactly one token, which no shape's word is.
        word_ids = np.flatnonzero(np.diff(tokens.bounds) == 1)
        self.index = Index(keys=tokens.records["key"][tokens.bounds[word_ids]], ids=word_ids)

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
                kinds=scanner.rules.kinds,
            )

    def encode(self, texts: Sequence[Text], correct: bool = True) -> Ids:
        """Return the texts' word ids. With `correct=False`, misspelt words stay UNKNOWN."""
        if self.tokenizer.scanner is None:
            return self._encode_by_strings(texts)
        return self._encode_by_keys(Utf8Texts.from_texts(texts, self.tokenizer.limit), correct)

    def encode_one(self, text: Text) -> Ids:
        """Return one text's word ids, in arrays that the thread's next call overwrites."""
        if self.tokenizer.characters:
            data = np.frombuffer(self.tokenizer.limit.cut_bytes(text), np.uint8)
            offsets = _one_text.offsets
            offsets[1] = len(data)
            ids = _one_text.ids
            if self._encode_into(data, offsets, True, ids.values, ids.bounds) <= _REUSED_TOKENS:
                return ids
        return self.encode([text])

    def encode_utf8(self, data: np.ndarray, offsets: np.ndarray) -> Ids:
        """Return the word ids of texts that lie end to end in one buffer, as Arrow holds them.

        Args:
            data: The uint8 bytes of the texts, in UTF-8.
            offsets: [texts + 1], int64. Text `i` is `data[offsets[i] : offsets[i + 1]]`.
        """
        texts = Utf8Texts.from_buffers(data, offsets)
        if self.tokenizer.scanner is None:
            return self._encode_by_strings(texts.to_list())
        return self._encode_by_keys(texts.cut(self.tokenizer.limit), correct=True)

    def _encode_by_keys(self, texts: Utf8Texts, correct: bool) -> Ids:
        """Encode with the default tokenizer, which makes no string for a token."""
        data, offsets = texts
        bounds = np.empty(len(offsets), np.int64)
        values = np.empty(offsets[-1] - offsets[0], np.int32)
        num_tokens = self._encode_into(data, offsets, correct, values, bounds)
        if num_tokens > len(values):  # as with "½", which is two bytes and three tokens
            values = np.empty(num_tokens, np.int32)
            self._encode_into(data, offsets, correct, values, bounds)
        return Ids(values=values[:num_tokens].copy(), bounds=bounds)

    @functools.cached_property
    def _encode_into(self) -> Callable[..., int]:
        """`_encode`, compiled and given this encoder's lexicon as its first argument."""
        assert self.tokenizer.scanner
        no_spelling = (self.index.buckets[:0], np.empty(0, np.uint8))
        lexicon = _Lexicon(
            rules=self.tokenizer.scanner.rules,
            word_buckets=self.index.buckets,
            shape_ids=np.empty((0, 0), np.int32) if self.shape_ids is None else self.shape_ids,
            spelling_tables=self.speller.tables if self.speller else no_spelling,
        )
        no_texts = Utf8Texts.from_texts([], _NO_LIMIT)
        boxed = box(lexicon)
        return functools.partial(specialize(_encode, boxed, *no_texts, True, *NO_IDS), boxed)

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


@compiled
def _encode(
    boxed: Box,
    data: np.ndarray,
    offsets: np.ndarray,
    correct: bool,
    values: np.ndarray,
    bounds: np.ndarray,
) -> int:
    """Scan texts, look their tokens up, read the unknown ones, and fill the arrays of an `Ids`.

    Returns:
        The number of tokens. If `values` is shorter than that, it is left incomplete.
    """
    lexicon: _Lexicon = boxed.value
    num_texts = len(offsets) - 1
    bounds[0] = 0
    first = 0
    while first < num_texts:
        end = first + 1
        while end < num_texts and offsets[end + 1] - offsets[first] <= _GROUP_BYTES:
            end += 1
        tokens = scan(data, offsets[first : end + 1], lexicon.rules)
        ids = find_ids(lexicon.word_buckets, tokens.records["key"])
        _read_unknown(ids, tokens, lexicon, correct)

        start = bounds[first]
        for token in range(min(len(ids), len(values) - start)):
            values[np.uint64(start + token)] = ids[token]
        for text in range(first, end):
            bounds[text + 1] = start + tokens.bounds[text + 1 - first]
        first = end
    return bounds[num_texts]


@compiled
def _read_unknown(ids: np.ndarray, tokens: Tokens, lexicon: _Lexicon, correct: bool) -> None:
    """Replace each UNKNOWN in `ids` by its token's shape, or else by its correction."""
    kinds = lexicon.rules.kinds
    unknown = np.empty(len(ids), np.int64)
    num_unknown = 0
    for token in range(len(ids)):
        if ids[token] == UNKNOWN:
            if len(lexicon.shape_ids):
                codes = tokens.codes[tokens.records[token]["start"] : tokens.records[token]["end"]]
                ids[token] = read_shape(codes, kinds, lexicon.shape_ids)
            unknown[num_unknown] = token
            num_unknown += ids[token] == UNKNOWN
    if correct and num_unknown and len(lexicon.spelling_tables[0]):
        correct_spelling(ids, tokens, unknown[:num_unknown], kinds, lexicon.spelling_tables)


def _shape_ids_by_patterns(tokens: list[str], shape_ids: np.ndarray) -> np.ndarray:
    """Return the id of each token's shape, by TensorFlow's Unicode data as in the SavedModel."""
    from kimcnn_tf.text import patterns

    num_digits, num_letters = patterns.count_digits_and_letters(tokens)
    rows = np.minimum(num_digits.numpy(), MAX_DIGITS)
    columns = np.minimum(num_letters.numpy(), MAX_LETTERS)
    return shape_ids[rows, columns]
