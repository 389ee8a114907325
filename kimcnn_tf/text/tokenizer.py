"""Split raw texts into tokens, with whichever tokenizer a model names."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kimcnn_tf.config import DEFAULT_TOKENIZER, MAX_TOKENS, Settings
from kimcnn_tf.progress import start_tensorflow
from kimcnn_tf.text.characters import ALONE, UNSPACED, CharacterTable, Utf8Texts, current_table
from kimcnn_tf.text.scan import Scanner, Tokens, scan
from kimcnn_tf.text.texts import NO_LIMIT, Limit, Text, chunks


@dataclass(frozen=True)
class Tokenizer:
    """Splits texts into tokens.

    Attributes:
        name: One of `config.TOKENIZERS`.
        max_tokens: The number of tokens to keep of each text.
        characters: The default tokenizer's rules. It is None for the other tokenizers, whose
            rules are in `patterns.py` and need TensorFlow.
        keeps_end: Whether a longer text keeps its start and its end, and not its start alone.
    """

    name: str
    max_tokens: int
    characters: CharacterTable | None
    keeps_end: bool = False

    @classmethod
    def new(cls, name: str, max_tokens: int, for_pieces: bool = False) -> Tokenizer:
        """Create the tokenizer that trains a new model. `current_table` explains `for_pieces`."""
        characters = current_table(for_pieces) if name == DEFAULT_TOKENIZER else None
        return cls(name=name, max_tokens=max_tokens, characters=characters, keeps_end=True)

    @classmethod
    def of(cls, settings: Settings, characters: CharacterTable | None) -> Tokenizer:
        """Create the tokenizer that a model with these settings and characters predicts with."""
        return cls(
            name=settings.tokenizer,
            max_tokens=MAX_TOKENS if settings.whole_texts else settings.max_tokens,
            characters=characters,
            keeps_end=settings.whole_texts,
        )

    @functools.cached_property
    def limit(self) -> Limit:
        """The part of a long text that is read."""
        return Limit(max_tokens=self.max_tokens, keeps_end=self.keeps_end)

    @functools.cached_property
    def scanner(self) -> Scanner | None:
        """The default tokenizer's rules for compiled code, or None for the other tokenizers."""
        if self.characters is None:
            return None
        return Scanner(self.characters, self.limit)

    @functools.cached_property
    def without_runs(self) -> Tokenizer:
        """This tokenizer, but with a token for each character of a script without spaces."""
        if self.characters is None:
            return self
        kinds = self.characters.run_kinds
        characters = replace(self.characters, run_kinds=np.where(kinds == UNSPACED, ALONE, kinds))
        return replace(self, characters=characters)

    def split(self, texts: Iterable[Text]) -> Iterator[list[str]]:
        """Yield the tokens of each text."""
        for chunk in chunks(texts):
            if self.scanner:
                tokens = scan(*Utf8Texts.from_texts(chunk, self.limit), self.scanner.rules)
                yield from tokens.to_strings()
            else:
                yield from self._split_with_patterns(chunk)

    def scan_whole(self, words: Sequence[Text]) -> Tokens:
        """Scan each word as a text. Normalization can lengthen one, so no limit applies."""
        assert self.scanner
        rules = self.scanner.rules._replace(max_tokens=NO_LIMIT.max_tokens)
        return scan(*Utf8Texts.from_texts(words, NO_LIMIT), rules)

    def spell(self, word: str) -> str:
        """Normalize a word of the pretrained vectors as tokens are, so that the two can match."""
        if self.characters:
            if word.isascii():  # every table only lower-cases these, and this is faster
                return word.lower()
            return unicodedata.normalize("NFC", self.characters.normalize(word))
        if self.name.startswith("kim2014"):  # the paper looks words up exactly as they are written
            return word
        return word.lower()

    def _split_with_patterns(self, texts: list[Text]) -> list[list[str]]:
        start_tensorflow(f'The tokenizer "{self.name}"')
        from kimcnn_tf.text import patterns

        return patterns.split(texts, self.name, self.limit)
