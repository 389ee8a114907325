"""Counting words, and turning them into ids."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.tokenizer import Tokenizer

# The names of ids PAD and UNKNOWN. No token holds a space, so no text can spell them.
SPECIAL = ("<no word>", "<unknown word>")


def count_words(texts: Iterable[bytes], tokenizer: Tokenizer) -> Counter[str]:
    counts: Counter[bytes] = Counter()
    for chunk in tokenizer.chunks(texts):
        counts.update(tokenizer(chunk).values.numpy())
    return Counter({word.decode(): count for word, count in counts.items()})


def most_frequent(counts: Counter[str], max_words: int, min_count: int) -> list[str]:
    frequent = (word for word, count in counts.items() if count >= min_count)
    return sorted(frequent, key=lambda word: (-counts[word], word))[:max_words]


def lookup_table(vocabulary: Sequence[str]) -> tf.lookup.StaticHashTable:
    pairs = tf.lookup.KeyValueTensorInitializer(list(vocabulary), tf.range(len(vocabulary)))
    return tf.lookup.StaticHashTable(pairs, UNKNOWN)


def encode(
    texts: Iterable[bytes], tokenizer: Tokenizer, vocabulary: Sequence[str]
) -> Iterator[np.ndarray]:
    """The int32 ids of each text."""
    table = lookup_table(vocabulary)
    for chunk in tokenizer.chunks(texts):
        tokens = tokenizer(chunk)
        yield from np.split(table.lookup(tokens.values).numpy(), tokens.row_splits.numpy()[1:-1])
