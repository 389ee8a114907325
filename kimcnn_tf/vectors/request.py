"""What is asked of a source of vectors."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class VectorRequest:
    words: Collection[str]
    reserve: int  # how many of the source's most frequent words to add
    dimensions: int  # at most, where the vectors are made and not read
    spell: Callable[[str], str]  # a word of the source, as a token
