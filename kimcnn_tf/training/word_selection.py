"""Choosing which tokens of the texts a model stores as its words.

A model is copied to servers and colleagues, and its vocabulary can be read by anyone who has it. So
it stores no long number, and by default no rare word, which may be someone's name or address.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from kimcnn_tf.config import AUTO, MAX_STORED_DIGITS, Settings
from kimcnn_tf.text.shapes import shape_of
from kimcnn_tf.text.texts import Text
from kimcnn_tf.text.tokenizer import Tokenizer

# Under "auto", a word that no public source lists is stored if this many different texts have it.
MIN_TEXTS = 3
_LONG_NUMBER = re.compile(rf"(?:\D*+\d){{{MAX_STORED_DIGITS + 1}}}")


@dataclass(frozen=True)
class WordCounts:
    """How common each token of some texts is.

    Attributes:
        occurrences: How often it occurs.
        texts: How many different texts have it.
    """

    occurrences: Counter[str] = field(default_factory=Counter)
    texts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, texts: Iterable[Text], keys: Iterable[int], tokenizer: Tokenizer) -> WordCounts:
        """Count the tokens of texts, given the key that each shares with its copies."""
        counts = cls()
        seen_keys = set()
        for tokens, key in zip(tokenizer.split(texts), keys, strict=True):
            counts.occurrences.update(tokens)
            if key not in seen_keys:
                seen_keys.add(key)
                counts.texts.update(set(tokens))
        return counts

    def __add__(self, other: WordCounts) -> WordCounts:
        return WordCounts(self.occurrences + other.occurrences, self.texts + other.texts)


def is_long_number(token: str) -> bool:
    """Return whether a token has so many digits that it is never stored."""
    return len(token) > MAX_STORED_DIGITS and _LONG_NUMBER.match(token) is not None


def select_words(counts: WordCounts, listed: Container[str], settings: Settings) -> list[str]:
    """Return the words to store, the most frequent first, with the shapes of the other numbers.

    Args:
        counts: The tokens of the texts.
        listed: The words that are known without these texts: the vectors' and a parent's.
        settings: `min_count` and `max_words` decide.
    """

    def is_stored(token: str) -> bool:
        if is_long_number(token):
            return False
        if settings.min_count != AUTO:
            return counts.occurrences[token] >= settings.min_count
        return len(token) == 1 or token in listed or counts.texts[token] >= MIN_TEXTS

    stored: Counter[str] = Counter()
    shapes: Counter[str] = Counter()
    for token, count in counts.occurrences.items():
        if is_stored(token):
            stored[token] = count
        elif shape := shape_of(token):
            shapes[shape] += count
    # A rarer shape would not be learnt, and would keep its random vector.
    stored.update({shape: n for shape, n in shapes.items() if n >= MIN_TEXTS or shape in listed})
    # Ties are broken alphabetically, so the order of the texts does not matter.
    return sorted(stored, key=lambda word: (-stored[word], word))[: settings.max_words]
