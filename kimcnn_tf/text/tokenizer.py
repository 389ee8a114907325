"""Split raw texts into tokens, with whichever tokenizer a model names."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kimcnn_tf.config import DEFAULT_TOKENIZER, MAX_TOKENS, Settings
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.text.characters import CharacterTable, current_table
from kimcnn_tf.text.scan import Scanner, scan
from kimcnn_tf.text.texts import Limit, Text, chunks
from kimcnn_tf.text.utf8 import Utf8Texts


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
    def new(cls, name: str, max_tokens: int) -> Tokenizer:
        """Create the tokenizer that trains a new model."""
        characters = current_table() if name == DEFAULT_TOKENIZER else None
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

    def split(self, texts: Iterable[Text]) -> Iterator[list[str]]:
        """Yield the tokens of each text."""
        for chunk in chunks(texts):
            if self.scanner:
                tokens = scan(*Utf8Texts.from_texts(chunk, self.limit), self.scanner.rules)
                yield from tokens.to_strings()
            else:
                yield from self._split_with_patterns(chunk)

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
