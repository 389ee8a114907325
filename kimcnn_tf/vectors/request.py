"""What training asks of a source of word vectors."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class VectorRequest:
    """The words whose vectors are needed. A source keeps no others in memory.

    Attributes:
        words: The tokens that occur in the data.
        reserve: How many of the source's most frequent words to keep as well, so that the model
            knows words that it first meets after training.
        dimensions: The most dimensions of vectors that are computed here. A file keeps its own.
        spell: Writes a word of the source as the tokenizer would, such as in lower case.
    """

    words: Collection[str]
    reserve: int
    dimensions: int
    spell: Callable[[str], str]
