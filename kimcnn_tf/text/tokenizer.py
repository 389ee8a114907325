"""From raw texts to tokens, by whichever tokenizer a model names."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kimcnn_tf.config import DEFAULT_TOKENIZER
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.text.characters import CharacterTable, current_table, normalize
from kimcnn_tf.text.scan import Scanner
from kimcnn_tf.text.texts import Text, chunks, cut

BYTES_PER_TOKEN = 20  # a text is cut to max_tokens times this before anything reads it


@dataclass(frozen=True)
class Tokenizer:
    name: str
    max_tokens: int
    characters: CharacterTable | None  # the default tokenizer's rules; the others are patterns

    @classmethod
    def new(cls, name: str, max_tokens: int) -> Tokenizer:
        return cls(name, max_tokens, current_table() if name == DEFAULT_TOKENIZER else None)

    @property
    def max_bytes(self) -> int:
        return self.max_tokens * BYTES_PER_TOKEN

    @functools.cached_property
    def scanner(self) -> Scanner | None:
        table = self.characters
        return Scanner(table, self.max_tokens, self.max_bytes) if table else None

    def split(self, texts: Iterable[Text]) -> Iterator[list[str]]:
        for chunk in chunks(texts):
            if self.scanner:
                yield from self.scanner.split(chunk)
            else:
                start_tensorflow(f"The {self.name} tokenizer")
                from kimcnn_tf.text import patterns

                short = [cut(text, self.max_bytes) for text in chunk]
                yield from patterns.split(short, self.name, self.max_tokens)

    def spell(self, word: str) -> str:
        """A word of a source of vectors, as a token would be spelt."""
        if self.characters:
            return unicodedata.normalize("NFC", normalize(word))
        return word if self.name.startswith("kim2014") else word.lower()
