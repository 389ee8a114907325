"""Choosing a model's words, and the vectors that they start from."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.analysis.record import VectorSummary
from kimcnn_tf.config import Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL, count_words, most_frequent
from kimcnn_tf.training.summary import summarize_vectors
from kimcnn_tf.training.transfer import aligned
from kimcnn_tf.vectors.matrix import embedding_matrix
from kimcnn_tf.vectors.request import VectorRequest
from kimcnn_tf.vectors.sources import CORPUS, Corpus, Pretrained, load_vectors

log = logger(__name__)

Vectors = str | Pretrained | None  # a --vectors value, what `preload` made of it, or the default


@dataclass(frozen=True)
class Words:
    seen: list[str]  # in the texts. Only these are in the network while it trains
    unseen: list[str]  # the parent's other words, and frequent pretrained ones
    unseen_rows: list[np.ndarray]  # of each channel; the second's may end early, as in `Weights`
    trained: int  # how many of the first words this run's texts or the parent's hold
    summary: VectorSummary


def choose_words(
    splits: Splits,
    backlog: Sequence[str],
    tokenizer: Tokenizer,
    settings: Settings,
    vectors: Vectors,
    parent: Model | None,
) -> tuple[Words, np.ndarray]:
    """With the matrix of the words that are seen."""
    counts = _count(splits, backlog, tokenizer, settings.vocabulary_covers_test)
    seen = [*SPECIAL, *most_frequent(counts, settings.max_words, settings.min_count)]
    if _is_unnamed(vectors, parent):
        if settings.mode != "rand":
            log.warning("New words start at random. To give them vectors, name --vectors again.")
        pretrained = None
    else:
        pretrained = _load(vectors, counts, splits, tokenizer, settings)

    taken = set(seen)
    inherited = [
        i for i, word in enumerate(parent.vocabulary if parent else ()) if word not in taken
    ]
    kept = [parent.vocabulary[i] for i in inherited] if parent else []
    room = max(settings.max_words + len(SPECIAL) - len(seen) - len(kept), 0)
    reserve = _reserve(pretrained, taken.union(kept), tokenizer)[:room]
    dimensions = parent.dimensions if parent else settings.dimensions
    matrix = embedding_matrix(seen + reserve, pretrained, dimensions, settings)
    if parent and matrix.shape[1] != parent.dimensions:
        raise KimCNNError(
            f"A continued model needs vectors of {parent.dimensions} dimensions; got "
            f"{matrix.shape[1]}. Pass the vectors that it was trained with."
        )

    if parent and pretrained:
        matrix = aligned(matrix, seen + reserve, pretrained.vectors, parent)

    rows = [matrix[len(seen) :].copy()]
    if settings.mode == "multichannel":
        # A channel that begins at random has no use for pretrained vectors.
        rows.append(np.zeros_like(rows[0]) if settings.random_second_channel else rows[0][:0])
    if parent:
        old = [c[[i for i in inherited if i < len(c)]] for c in parent.weights.channels]
        rows = [np.concatenate(pair) for pair in zip(old, rows, strict=True)]
    trained = len(seen) + (sum(i < parent.num_spelling_words for i in inherited) if parent else 0)
    summary = summarize_vectors(counts, pretrained)
    return Words(seen, kept + reserve, rows, trained, summary), matrix[: len(seen)]


def preload(
    splits: Splits,
    settings: Settings,
    source: Vectors,
    parent: Model | None = None,
    backlog: Sequence[str] = (),
) -> Vectors:
    """Vectors for many fits on these texts, read once. Each fit looks up only its own words."""
    if source == CORPUS or _is_unnamed(source, parent):
        return source
    tokenizer = Tokenizer.new(settings.tokenizer, settings.max_tokens)
    loaded = _load(source, _count(splits, backlog, tokenizer, True), splits, tokenizer, settings)
    is_learnt = loaded and loaded.source == CORPUS  # such vectors must not see a test fold
    return CORPUS if is_learnt else loaded


def _is_unnamed(vectors: Vectors, parent: Model | None) -> bool:
    """A folder is data, so the source that it records is never opened. Only the default is."""
    return vectors is None and parent is not None and not parent.default_vectors


def _load(
    vectors: Vectors,
    words: Collection[str],
    splits: Splits,
    tokenizer: Tokenizer,
    settings: Settings,
) -> Pretrained | None:
    if settings.mode == "rand":
        if vectors is not None:
            log.warning("Mode rand starts from random vectors; those named are not read.")
        return None
    if isinstance(vectors, Pretrained):
        return vectors
    wanted = VectorRequest(words, settings.reserve_words, settings.dimensions, tokenizer.spell)
    limits = settings.min_count, settings.max_words, settings.seed
    return load_vectors(
        vectors, wanted, Corpus(lambda: tokenizer.split(splits.train.texts), *limits)
    )


def _count(
    splits: Splits, backlog: Sequence[str], tokenizer: Tokenizer, with_test: bool
) -> Counter[str]:
    parts = [splits.train, splits.dev, splits.test if with_test else None]
    texts = itertools.chain[str | bytes](*(part.texts for part in parts if part), backlog)
    counts = count_words(texts, tokenizer)
    if not counts:
        raise KimCNNError(
            f"The {tokenizer.name} tokenizer finds no word in the training texts. "
            "Check the text column, or choose another --tokenizer."
        )
    return counts


def _reserve(pretrained: Pretrained | None, taken: set[str], tokenizer: Tokenizer) -> list[str]:
    """Frequent pretrained words, not yet taken, that the tokenizer can produce."""
    words = [word for word in pretrained.frequent if word not in taken] if pretrained else []
    return [w for w, tokens in zip(words, tokenizer.split(words), strict=True) if tokens == [w]]
