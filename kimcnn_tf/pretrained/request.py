"""What training asks of a source of word vectors, and what it gets."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np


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


@dataclass(frozen=True)
class Pretrained:
    """The word vectors that a source gave.

    Attributes:
        source: The source, as `--vectors` would name it.
        vectors: The vector of each requested or frequent word that the source has.
        frequent: The source's most frequent words, whether or not the data has them.
        listed: The words that the source itself lists, which are therefore public. A transformer
            also gives vectors to other words, and `corpus` lists none.
        revision: The revision of a transformer, or None for any other source.
    """

    source: str
    vectors: dict[str, np.ndarray]
    frequent: list[str]
    listed: Collection[str] = ()
    revision: str | None = None
