"""An embedding matrix that remembers which vocabulary it belongs to."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np


class WordVectors(np.ndarray):
    """The array of `Vocabulary.embeddings`. A result of another shape forgets the attributes.

    Attributes:
        digest: Identifies the words, so that a model is never used with another vocabulary's ids.
        num_text_words: How many of the first words the texts have. Training seldom meets others.
    """

    digest: str | None = None
    num_text_words: int | None = None

    @classmethod
    def of(
        cls, vectors: np.ndarray, words: Sequence[str], num_text_words: int | None
    ) -> WordVectors:
        """Return a view of a vocabulary's vectors."""
        view = vectors.view(cls)
        view.digest = words_digest(words)
        view.num_text_words = num_text_words
        return view

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, WordVectors) and source.shape == self.shape:
            self.digest = source.digest
            self.num_text_words = source.num_text_words

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array.shape != self.shape:  # such as a mean, which should be a plain number
            return np.asarray(array)[()]
        return super().__array_wrap__(array, context, return_scalar)


def words_digest(words: Sequence[str]) -> str:
    """Return a hash of the words in the order of their ids."""
    return hashlib.sha256(json.dumps(list(words)).encode()).hexdigest()[:16]
