"""From labelled texts to what the network needs: classes, a vocabulary, ids and vectors."""

from __future__ import annotations

import itertools
import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kimcnn_tf.config import DEFAULT_VECTORS, Settings
from kimcnn_tf.data.examples import MIN_DEV_ROWS, Examples, Splits, hold_out
from kimcnn_tf.data.labels import Label, check_scorable, encode_labels, find_classes, unseen_labels
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.trained import Trained
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL, count_words, encode, most_frequent
from kimcnn_tf.training.batches import Encoded
from kimcnn_tf.training.summary import summarize_data, summarize_vectors
from kimcnn_tf.vectors.matrix import embedding_matrix
from kimcnn_tf.vectors.sources import CORPUS, Pretrained, load_vectors

log = logging.getLogger(__name__)

Vectors = str | Pretrained | None  # a --vectors value, what `preload` made of it, or the default


@dataclass(frozen=True)
class Prepared:
    classes: list[Label]
    vocabulary: list[str]
    reserve: list[str]  # pretrained words that join the vocabulary after training
    train: Encoded
    dev: Encoded
    train_and_dev: Encoded
    dev_examples: Examples
    record: dict[str, Any]


def prepare(
    splits: Splits,
    settings: Settings,
    vectors: Vectors,
    parent: Trained | None,
    known_classes: Sequence[Label],
) -> tuple[Prepared, np.ndarray]:
    """The data, and the embedding matrix of its vocabulary and then its reserve."""
    classes = find_classes(splits.train.labels, parent.classes if parent else known_classes)
    if splits.test:
        check_scorable(splits.test.labels, classes)  # now, not after the training
    splits = _with_dev(splits, classes, settings.seed)
    assert splits.dev is not None

    tokenizer = Tokenizer(settings.tokenizer, settings.max_tokens)
    counts = _count_words(splits, tokenizer, settings)
    words = most_frequent(counts, settings.max_words, settings.min_count)
    vocabulary = list(dict.fromkeys([*(parent.vocabulary if parent else SPECIAL), *words]))
    both = Encoded(
        Spool.write(ids.tobytes() for ids in encode(_texts(splits), tokenizer, vocabulary)),
        encode_labels(splits.train.labels + splits.dev.labels, classes, settings.multi_label),
        len(classes),
    )
    train, dev = map(both.take, np.split(np.arange(len(both)), [len(splits.train)]))
    record = {"data": summarize_data(splits, train, classes, tokenizer)}

    if parent and vectors is None and parent.record["vectors"]["source"] != DEFAULT_VECTORS:
        # A folder is data: the source that it records is never opened.
        log.warning("New words start at random. To give them vectors, name --vectors again.")
        table = next(v for name, v in parent.weights.items() if name.endswith("/embeddings"))
        pretrained, settings = None, replace(settings, dimensions=table.shape[1])
    else:
        pretrained = _load(vectors, set(words), splits, settings)
    record["vectors"] = summarize_vectors(counts, pretrained)
    reserve = _reserve_words(pretrained, vocabulary, tokenizer)[: settings.max_words - len(words)]
    matrix = embedding_matrix(vocabulary + reserve, pretrained, settings)
    return Prepared(classes, vocabulary, reserve, train, dev, both, splits.dev, record), matrix


def preload(splits: Splits, settings: Settings, spec: str | None) -> Vectors:
    """Vectors for many fits on these texts, read once. Each fit looks up only its own words."""
    if spec == CORPUS:
        return spec
    tokenizer = Tokenizer(settings.tokenizer, settings.max_tokens)
    loaded = _load(spec, count_words(_texts(splits, with_test=True), tokenizer), splits, settings)
    return (
        CORPUS if loaded and loaded.source == CORPUS else loaded
    )  # those must not see a test fold


def _load(
    vectors: Vectors, words: Collection[str], splits: Splits, settings: Settings
) -> Pretrained | None:
    if settings.mode == "rand":
        if vectors is not None:
            log.warning("Mode rand starts from random vectors; those named are not read.")
        return None
    if isinstance(vectors, Pretrained):
        return vectors
    tokenizer = Tokenizer(settings.tokenizer, settings.max_tokens)
    return load_vectors(vectors, words, settings, lambda: tokenizer.split(splits.train.texts))


def _with_dev(splits: Splits, classes: list[Label], seed: int) -> Splits:
    if splits.dev is None:
        train, dev = hold_out(splits.train, seed, MIN_DEV_ROWS)
        if not dev:
            log.warning("Too few rows to hold out dev data: no early stopping or calibration.")
        return replace(splits, train=train, dev=dev)
    if unseen := unseen_labels(splits.dev.labels, classes):
        raise KimCNNError(
            f"Every dev label must occur in the training data; {unseen[:5]} do not. "
            "Correct them, or move some of their rows to the training data."
        )
    return splits


def _texts(splits: Splits, with_test: bool = False) -> Iterator[bytes]:
    parts: list[Examples | None] = [splits.train, splits.dev, splits.test if with_test else None]
    return itertools.chain.from_iterable(part.texts for part in parts if part)


def _count_words(splits: Splits, tokenizer: Tokenizer, settings: Settings) -> Counter[str]:
    counts = count_words(_texts(splits, settings.vocabulary_covers_test), tokenizer)
    if not counts:
        raise KimCNNError(
            f"The {settings.tokenizer} tokenizer finds no word in the training texts. "
            "Check the text column, or choose another --tokenizer."
        )
    return counts


def _reserve_words(
    pretrained: Pretrained | None, vocabulary: list[str], tokenizer: Tokenizer
) -> list[str]:
    """Frequent pretrained words outside the vocabulary that the tokenizer can produce."""
    known = set(vocabulary)
    words = [word for word in pretrained.frequent if word not in known] if pretrained else []
    tokens = tokenizer.split(word.encode() for word in words)
    return [word for word, split in zip(words, tokens, strict=True) if split == [word]]
