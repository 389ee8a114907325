"""Split raw texts into tokens, with whichever tokenizer a model names."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kimcnn_tf.config import DEFAULT_TOKENIZER
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.text.characters import CharacterTable, current_table
from kimcnn_tf.text.scan import Scanner
from kimcnn_tf.text.texts import Text, chunks, cut

BYTES_PER_TOKEN = 20  # a text is cut to `max_tokens` times this before anything reads it


@dataclass(frozen=True)
class Tokenizer:
    """Splits texts into tokens.

    Attributes:
        name: One of `config.TOKENIZERS`.
        max_tokens: The number of tokens to keep from the start of each text.
        characters: The default tokenizer's rules. It is None for the other tokenizers, whose
            rules are in `patterns.py` and need TensorFlow.
    """

    name: str
    max_tokens: int
    characters: CharacterTable | None

    @classmethod
    def new(cls, name: str, max_tokens: int) -> Tokenizer:
        """Create the tokenizer of a new model. A saved model has its own: `Model.tokenizer`."""
        characters = current_table() if name == DEFAULT_TOKENIZER else None
        return cls(name=name, max_tokens=max_tokens, characters=characters)

    @property
    def max_bytes(self) -> int:
        """The number of UTF-8 bytes that are read from the start of each text."""
        return self.max_tokens * BYTES_PER_TOKEN

    @functools.cached_property
    def scanner(self) -> Scanner | None:
        """The compiled default tokenizer, or None for the other tokenizers."""
        if self.characters is None:
            return None
        return Scanner(self.characters, self.max_tokens, self.max_bytes)

    def split(self, texts: Iterable[Text]) -> Iterator[list[str]]:
        """Yield the tokens of each text."""
        for chunk in chunks(texts):
            if self.scanner:
                yield from self.scanner.split(chunk)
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

        beginnings = [cut(text, self.max_bytes) for text in texts]
        return patterns.split(beginnings, self.name, self.max_tokens)
