"""Encode texts as word ids, and find the words that those ids stand for, as people see them.

A token stays whole although the model reads its pieces. In a script without spaces a token is a
whole clause, so there each piece counts as a word.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.compiled import Box, box, compiled, specialize
from kimcnn_tf.config import DEFAULT_TOKENIZER, MAX_TOKENS, PAD, TOKENIZERS, UNKNOWN
from kimcnn_tf.errors import integer, one_of, require
from kimcnn_tf.text.characters import CharacterTable, Utf8Texts
from kimcnn_tf.text.index import Index
from kimcnn_tf.text.reading import (
    AS_CORRECTED,
    AS_ITSELF,
    AS_PIECES,
    AS_UNKNOWN,
    AS_UNSPACED,
    DIGITS_BY_WORD,
    MAX_DIGITS,
    MAX_SHAPE_LETTERS,
    Lexicon,
    Reading,
    TokenIds,
    find_shape_ids,
    new_cache,
    read_tokens,
)
from kimcnn_tf.text.scan import Tokens, scan
from kimcnn_tf.text.spelling import MAX_SPELLING_WORDS, Speller, SpellingTables
from kimcnn_tf.text.texts import NO_LIMIT, Text, chunks
from kimcnn_tf.text.tokenizer import Tokenizer

# The names of the ids PAD and UNKNOWN. No token holds a space, so no text can produce them.
SPECIAL_WORDS = ("<no word>", "<unknown word>")
_DIGIT = re.compile(r"\d")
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


class ReadTexts(NamedTuple):
    """The ids of each token of a batch, before the limit on a text's ids cuts any.

    Attributes:
        tokens: Returns all the tokens as strings.
        bounds: [texts + 1]. Text `i` has the tokens from `bounds[i]` up to `bounds[i + 1]`.
    """

    tokens: Callable[[], list[str]]
    bounds: np.ndarray
    ids: TokenIds


class Encoder:
    """Turns texts into word ids, by the rules in `reading.py`.

    Args:
        tokenizer: Splits the texts into tokens.
        words: The vocabulary in the order of its ids, beginning with `SPECIAL_WORDS`.
        num_spelling_words: A typo may be corrected to one of this many first words.
        reading: How a token is read that is not among the words. Only the default tokenizer
            corrects or splits one.

    Attributes:
        index: Maps tokens' keys to word ids. It exists only with the default tokenizer.
        speller: The spelling corrector, or None if nothing is corrected.
        shape_ids: The result of `reading.find_shape_ids` for the vocabulary.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        words: Sequence[str],
        num_spelling_words: int = 0,
        reading: Reading = Reading(),  # noqa: B008  (it is frozen)
    ) -> None:
        self.tokenizer = tokenizer
        self.words = words
        self.num_spelling_words = num_spelling_words
        self.reading = reading
        self.speller: Speller | None = None
        self.shape_ids = find_shape_ids(words, reading.split_shapes)
        if tokenizer.characters:
            self._index_words()
        else:
            self._word_ids = {word: word_id for word_id, word in enumerate(words)}

    def as_json(self) -> dict[str, Any]:
        """Return all that decides the ids, as plain JSON values."""
        tokenizer = self.tokenizer
        arrays = tokenizer.characters.__getstate__() if tokenizer.characters else {}
        return {
            "words": list(self.words),
            "num_spelling_words": self.num_spelling_words,
            "reading": dataclasses.asdict(self.reading),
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
        reading = Reading.from_json(values["reading"]) if "reading" in values else Reading()
        return cls(tokenizer, words, values["num_spelling_words"], reading)

    def _index_words(self) -> None:
        """Build `index` and `speller`, by scanning each word of the vocabulary as a text."""
        words = list(map(DIGITS_BY_WORD.get, self.words, self.words))
        tokens = self.tokenizer.scan_whole(words)
        # A text can produce only the words that are exactly one token, which no shape's word is.
        word_ids = np.flatnonzero(np.diff(tokens.bounds) == 1)
        self.index = Index(keys=tokens.records["key"][tokens.bounds[word_ids]], ids=word_ids)

        # A changed digit makes another number or code, and is not a typo to correct.
        candidates = word_ids[word_ids < self.num_spelling_words].tolist()
        without_digits = [
            i for i in candidates if words[i].isalpha() or not _DIGIT.search(words[i])
        ]
        spelling_ids = np.array(without_digits[:MAX_SPELLING_WORDS])
        if len(spelling_ids):
            assert self.tokenizer.scanner
            rules = self.tokenizer.scanner.rules
            self.speller = Speller(tokens, spelling_ids, rules, self.reading.one_edit)

    def encode(self, texts: Sequence[Text]) -> Ids:
        """Return the texts' word ids."""
        if self.tokenizer.scanner is None:
            read = self.read(texts)
            return Ids(values=read.ids.values, bounds=read.bounds)
        return self._encode_by_keys(Utf8Texts.from_texts(texts, self.tokenizer.limit))

    def read(self, texts: Sequence[Text]) -> ReadTexts:
        """Return the texts' tokens, each with its ids and the way in which it was read."""
        if self.tokenizer.scanner is None:
            return self._read_strings(texts)
        utf8 = Utf8Texts.from_texts(texts, self.tokenizer.limit)
        tokens, ids = _scan_and_read(self._lexicon, *utf8)
        return ReadTexts(tokens=tokens.words, bounds=tokens.bounds, ids=ids)

    def encode_one(self, text: Text) -> Ids:
        """Return one text's word ids, in arrays that the thread's next call overwrites."""
        if self.tokenizer.characters:
            data = np.frombuffer(self.tokenizer.limit.cut_bytes(text), np.uint8)
            offsets = _one_text.offsets
            offsets[1] = len(data)
            ids = _one_text.ids
            if self._encode_into(data, offsets, ids.values, ids.bounds) <= _REUSED_TOKENS:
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
            return self.encode(texts.to_list())
        return self._encode_by_keys(texts.cut(self.tokenizer.limit))

    def _encode_by_keys(self, texts: Utf8Texts) -> Ids:
        """Encode with the default tokenizer, which makes no string for a token."""
        data, offsets = texts
        bounds = np.empty(len(offsets), np.int64)
        values = np.empty(offsets[-1] - offsets[0], np.int32)
        num_tokens = self._encode_into(data, offsets, values, bounds)
        if num_tokens > len(values):  # as with "½", which is two bytes and three tokens
            values = np.empty(num_tokens, np.int32)
            self._encode_into(data, offsets, values, bounds)
        return Ids(values=values[:num_tokens].copy(), bounds=bounds)

    @functools.cached_property
    def _lexicon(self) -> Box:
        assert self.tokenizer.scanner
        no_spelling = SpellingTables(variants=self.index.table, costs=np.empty(0, np.uint8))
        lexicon = Lexicon(
            rules=self.tokenizer.scanner.rules,
            words=self.index.table,
            shape_ids=self.shape_ids,
            spelling=self.speller.tables if self.speller else no_spelling,
            one_edit=self.reading.one_edit,
            splits_words=self.reading.splits_words,
        )
        return box(lexicon)

    @functools.cached_property
    def _encode_into(self) -> Callable[..., int]:
        """`_encode`, compiled and given this encoder's lexicon as its first argument."""
        no_texts = Utf8Texts.from_texts([], NO_LIMIT)
        encode = specialize(_encode, self._lexicon, *no_texts, *NO_IDS)
        return functools.partial(encode, self._lexicon)

    def _read_strings(self, texts: Sequence[Text]) -> ReadTexts:
        """Read with one of the tokenizers of `patterns.py`, which give strings and no keys."""
        rows = list(self.tokenizer.split(texts))
        tokens = list(itertools.chain.from_iterable(rows))
        values = np.array([self._word_ids.get(token, UNKNOWN) for token in tokens], np.int32)
        unknown = np.flatnonzero(values == UNKNOWN)
        if len(unknown) and (self.shape_ids != UNKNOWN).any():
            values[unknown] = _shape_ids_by_patterns([tokens[i] for i in unknown], self.shape_ids)
        ways = np.where(values == UNKNOWN, AS_UNKNOWN, AS_ITSELF)
        return ReadTexts(
            tokens=lambda: tokens,
            bounds=np.cumsum([0] + [len(row) for row in rows]),
            ids=TokenIds(values=values, bounds=np.arange(len(tokens) + 1), ways=ways),
        )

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
def _scan_and_read(boxed: Box, data: np.ndarray, offsets: np.ndarray) -> tuple[Tokens, TokenIds]:
    lexicon: Lexicon = boxed.value
    tokens = scan(data, offsets, lexicon.rules)
    return tokens, read_tokens(tokens, lexicon, new_cache(len(data)))


@compiled
def _encode(
    boxed: Box, data: np.ndarray, offsets: np.ndarray, values: np.ndarray, bounds: np.ndarray
) -> int:
    """Scan texts, read their tokens, and fill the arrays of an `Ids`.

    Returns:
        The number of ids. If `values` is shorter than that, it is left incomplete.
    """
    lexicon: Lexicon = boxed.value
    rules = lexicon.rules
    num_texts = len(offsets) - 1
    cache = new_cache(offsets[num_texts] - offsets[0])
    bounds[0] = 0
    first = 0
    while first < num_texts:
        end = first + 1
        while end < num_texts and offsets[end + 1] - offsets[first] <= _GROUP_BYTES:
            end += 1
        tokens = scan(data, offsets[first : end + 1], rules)
        ids = read_tokens(tokens, lexicon, cache)

        for text in range(first, end):
            source = ids.bounds[tokens.bounds[text - first]]
            num_ids = ids.bounds[tokens.bounds[text + 1 - first]] - source
            # The scanner has kept to the limit, but pieces can exceed it again.
            num_kept = min(num_ids, rules.max_tokens)
            target = bounds[text]
            bounds[text + 1] = target + num_kept
            if target + num_kept > len(values):
                continue
            for i in range(num_kept):
                values[np.uint64(target + i)] = ids.values[np.uint64(source + i)]
            if num_kept < num_ids:
                for i in range(1, rules.num_last + 1):
                    values[target + num_kept - i] = ids.values[source + num_ids - i]
        first = end
    return bounds[num_texts]


def _shape_ids_by_patterns(tokens: list[str], shape_ids: np.ndarray) -> np.ndarray:
    """Return the id of each token's shape, by TensorFlow's Unicode data as in the SavedModel."""
    from kimcnn_tf.text import patterns

    num_digits, num_letters = patterns.count_digits_and_letters(tokens)
    rows = np.minimum(num_digits.numpy(), MAX_DIGITS)
    columns = np.minimum(num_letters.numpy(), MAX_SHAPE_LETTERS)
    return shape_ids[rows, columns]


@dataclass
class TextWords:
    """How one text was read. `insight.explain.Explanation` describes the last three fields.

    Attributes:
        tokens: The text's words.
        token_of_id: For each of the text's ids, the position of its word.
    """

    tokens: list[str] = field(default_factory=list)
    token_of_id: list[int] = field(default_factory=list)
    corrected: dict[str, str] = field(default_factory=dict)
    pieces: dict[str, list[str]] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)


def words_of(encoder: Encoder, texts: Sequence[Text]) -> Iterator[TextWords]:
    """Yield the words of each text."""
    read = encoder.read(texts)
    tokens = read.tokens()
    ids = read.ids.values.tolist()
    bounds = read.ids.bounds.tolist()
    ways = read.ids.ways.tolist()
    limit = encoder.tokenizer.limit
    for first, end in itertools.pairwise(read.bounds.tolist()):
        words = TextWords()
        for i in range(first, end):
            _add_token(words, tokens[i], ids[bounds[i] : bounds[i + 1]], ways[i], encoder)
        words.unknown = list(dict.fromkeys(words.unknown))
        num_ids = len(words.token_of_id)
        if num_ids > limit.max_tokens:
            is_kept = limit.keeps(np.arange(num_ids), num_ids)
            kept, positions = np.unique(np.array(words.token_of_id)[is_kept], return_inverse=True)
            words.tokens = [words.tokens[i] for i in kept]
            words.token_of_id = positions.tolist()
        yield words


def count_words(encoder: Encoder, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
    """Return each text's number of words, and how many of them the vocabulary lacks whole."""
    read = encoder.read(texts)
    ids = read.ids
    is_unspaced = ids.ways == AS_UNSPACED
    num_words = np.where(is_unspaced, np.diff(ids.bounds), 1)
    is_lacking = np.isin(ids.ways, (AS_PIECES, AS_UNKNOWN))
    num_lacking = np.where(is_unspaced, _sums(ids.values == UNKNOWN, ids.bounds), is_lacking)
    return _sums(num_words, read.bounds), _sums(num_lacking, read.bounds)


def _sums(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the sum of the values between each two bounds."""
    return np.diff(np.append(0, np.cumsum(values))[bounds])


def _add_token(words: TextWords, token: str, ids: list[int], way: int, encoder: Encoder) -> None:
    """Append a token to a text's words, given its ids and the way in which it was read."""
    if way == AS_UNSPACED:
        for piece, word_id in zip(_cut(token, ids, encoder), ids, strict=True):
            _add_token(words, piece, [word_id], AS_PIECES, encoder)
        return
    words.token_of_id += [len(words.tokens)] * len(ids)
    words.tokens.append(token)
    if way == AS_CORRECTED:
        words.corrected[token] = encoder.words[ids[0]]
    elif max(ids) == UNKNOWN:
        words.unknown.append(token)
    elif len(ids) > 1:
        words.pieces[token] = _cut(token, ids, encoder)


def _cut(token: str, ids: list[int], encoder: Encoder) -> list[str]:
    """Return the part of a token that each of its ids stands for."""
    table = encoder.tokenizer.characters
    assert table
    letters = table.letters(token)
    pieces = (encoder.words[i] for i in ids)
    # The unknown word and a digit's name, which hold a space, stand for one letter.
    lengths = (1 if " " in piece else len(table.letters(piece)) for piece in pieces)
    spans = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [unicodedata.normalize("NFC", "".join(letters[start:end])) for start, end in spans]
