"""Choosing a model's words, and the vectors that they start from."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kimcnn_tf.analysis.record import VectorSummary
from kimcnn_tf.config import DEFAULT_VECTORS, MULTILINGUAL_VECTORS, Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, count_words, most_frequent
from kimcnn_tf.training.run import Run, VectorSource
from kimcnn_tf.training.transfer import align_with_parent
from kimcnn_tf.vectors.matrix import embedding_matrix
from kimcnn_tf.vectors.request import VectorRequest
from kimcnn_tf.vectors.sources import CORPUS, Corpus, Pretrained, load_vectors

log = logger(__name__)

# Vectors that cover a smaller share of the tokens are probably of another language.
LOW_COVERAGE = 0.7


@dataclass(frozen=True, kw_only=True)
class TrainingVocabulary:
    """A model's words, divided into those that training can change and those that it cannot.

    Attributes:
        seen: The words of the texts. Only these are in the network while it trains.
        unseen: The parent's other words and frequent pretrained words, which join it afterwards.
        unseen_embeddings: Each channel's rows for the unseen words. The trained channel omits
            trailing rows that equal the frozen channel's.
        num_trained_words: How many of the first words are in this run's texts or the parent's.
        has_default_vectors: Whether the vectors came from the default source.
        summary: What the run records about its vectors.
    """

    seen: list[str]
    unseen: list[str]
    unseen_embeddings: list[np.ndarray]
    num_trained_words: int
    has_default_vectors: bool
    summary: VectorSummary

    @property
    def words(self) -> tuple[str, ...]:
        """All the words, in the order of their ids."""
        return (*self.seen, *self.unseen)


def build_vocabulary(
    run: Run, tokenizer: Tokenizer, unlabelled: Sequence[str] = ()
) -> tuple[TrainingVocabulary, np.ndarray]:
    """Return the vocabulary, and the initial embeddings of the words that are seen in the data."""
    splits, settings, vectors, parent = run.splits, run.settings, run.vectors, run.parent
    counts = _count_words(splits, unlabelled, tokenizer, settings.vocabulary_covers_test)
    seen = [*SPECIAL_WORDS, *most_frequent(counts, settings.max_words, settings.min_count)]
    pretrained = None
    if not _source_is_unknown(vectors, parent):
        pretrained = _load_pretrained(
            vectors, counts, splits.train.texts or unlabelled, tokenizer, settings
        )
    elif settings.mode != "rand":
        log.warning(
            "Words that are new to the model start from random vectors. To give them pretrained "
            "ones, pass the --vectors that the model was trained with."
        )

    parent_words = parent.vocabulary if parent else ()
    seen_words = set(seen)
    inherited_ids = [i for i, word in enumerate(parent_words) if word not in seen_words]
    inherited = [parent_words[i] for i in inherited_ids]
    room = max(settings.max_words + len(SPECIAL_WORDS) - len(seen) - len(inherited), 0)
    reserve = _reserve_words(pretrained, seen_words.union(inherited), tokenizer)[:room]

    embeddings = _initial_embeddings(seen + reserve, pretrained, settings, parent)
    unseen_embeddings = _reserve_channels(embeddings[len(seen) :], settings)
    num_trained_words = len(seen)
    if parent:
        unseen_embeddings = _after_inherited_rows(unseen_embeddings, parent, inherited_ids)
        num_trained_words += sum(i < parent.num_spelling_words for i in inherited_ids)

    vocabulary = TrainingVocabulary(
        seen=seen,
        unseen=inherited + reserve,
        unseen_embeddings=unseen_embeddings,
        num_trained_words=num_trained_words,
        has_default_vectors=pretrained is not None and pretrained.source == DEFAULT_VECTORS,
        summary=_summarize_vectors(counts, pretrained),
    )
    return vocabulary, embeddings[: len(seen)]


def with_loaded_vectors(run: Run) -> Run:
    """Read the vectors once for many fits on these texts. Each fit looks up only its own words."""
    # Vectors that are learnt from the texts must not see a test fold.
    if run.vectors == CORPUS or _source_is_unknown(run.vectors, run.parent):
        return run
    tokenizer = Tokenizer.new(run.settings.tokenizer, run.settings.max_tokens)
    unlabelled = run.distiller.backlog if run.distiller else ()
    counts = _count_words(run.splits, unlabelled, tokenizer, with_test=True)
    return replace(run, vectors=_load_pretrained(run.vectors, counts, (), tokenizer, run.settings))


def _source_is_unknown(vectors: VectorSource, parent: Model | None) -> bool:
    """Return whether a continued model's vectors came from a source that was not named again.

    A model folder is data, so the source that it records is never opened. Only the default is.
    """
    return vectors is None and parent is not None and not parent.default_vectors


def _count_words(
    splits: Splits, unlabelled: Sequence[str], tokenizer: Tokenizer, with_test: bool
) -> Counter[str]:
    parts = [splits.train, splits.dev]
    if with_test:
        parts.append(splits.test)
    labelled = itertools.chain.from_iterable(part.texts for part in parts if part)
    counts = count_words(itertools.chain[str | bytes](labelled, unlabelled), tokenizer)
    if not counts:
        raise KimCNNError(
            f"The {tokenizer.name} tokenizer finds no word in the training texts. "
            "Check the text column, or choose another --tokenizer."
        )
    return counts


def _load_pretrained(
    vectors: VectorSource,
    words: Collection[str],
    texts: Iterable[str | bytes],
    tokenizer: Tokenizer,
    settings: Settings,
) -> Pretrained | None:
    """Return the pretrained vectors of these words, or None if the mode uses none."""
    if settings.mode == "rand":
        if vectors is not None:
            log.warning("Mode rand starts from random vectors, so --vectors is not read.")
        return None
    if isinstance(vectors, Pretrained):
        return vectors
    request = VectorRequest(
        words=words,
        reserve=settings.reserve_words,
        dimensions=settings.dimensions,
        spell=tokenizer.spell,
    )
    corpus = Corpus(
        sentences=lambda: tokenizer.split(texts),
        min_count=settings.min_count,
        max_words=settings.max_words,
        seed=settings.seed,
    )
    return load_vectors(vectors, request, corpus)


def _reserve_words(
    pretrained: Pretrained | None, taken: set[str], tokenizer: Tokenizer
) -> list[str]:
    """Return the frequent pretrained words, not yet taken, that the tokenizer can produce."""
    if pretrained is None:
        return []
    words = [word for word in pretrained.frequent if word not in taken]
    tokenized = zip(words, tokenizer.split(words), strict=True)
    return [word for word, tokens in tokenized if tokens == [word]]


def _initial_embeddings(
    words: list[str], pretrained: Pretrained | None, settings: Settings, parent: Model | None
) -> np.ndarray:
    """Return a vector for each word. A continued model's are in its parent's space."""
    if parent is None:
        return embedding_matrix(words, pretrained, settings.dimensions, settings)
    embeddings = embedding_matrix(words, pretrained, parent.dimensions, settings)
    if embeddings.shape[1] != parent.dimensions:
        raise KimCNNError(
            f"A continued model needs vectors of {parent.dimensions} dimensions; got "
            f"{embeddings.shape[1]}. Pass the vectors that it was trained with."
        )
    if pretrained is None:
        return embeddings
    return align_with_parent(embeddings, words, pretrained.vectors, parent)


def _reserve_channels(embeddings: np.ndarray, settings: Settings) -> list[np.ndarray]:
    """Return each channel's rows for the reserve words, whose vectors are `embeddings`."""
    first = embeddings.copy()  # a view would keep the seen words' rows alive too
    if settings.mode != "multichannel":
        return [first]
    if settings.random_second_channel:
        # A channel that begins at random has no use for pretrained vectors.
        return [first, np.zeros_like(first)]
    return [first, first[:0]]  # rows that equal the frozen channel's are omitted


def _after_inherited_rows(
    channels: list[np.ndarray], parent: Model, inherited_ids: list[int]
) -> list[np.ndarray]:
    """Put the parent's rows for the inherited words in front of each channel."""
    joined = []
    for parent_channel, channel in zip(parent.weights.channels, channels, strict=True):
        stored_ids = [i for i in inherited_ids if i < len(parent_channel)]
        joined.append(np.concatenate([parent_channel[stored_ids], channel]))
    return joined


def _summarize_vectors(counts: Counter[str], pretrained: Pretrained | None) -> VectorSummary:
    """Log how many of the words have a pretrained vector, and return that for the record."""
    if pretrained is None:
        log.info("Vectors: random, for %s words", f"{len(counts):,}")
        return VectorSummary()
    # Any source covers punctuation, which would hide a language that it lacks.
    with_letters = Counter({w: count for w, count in counts.items() if any(map(str.isalpha, w))})
    counts = with_letters or counts
    covered = [count for word, count in counts.items() if word in pretrained.vectors]
    word_coverage = len(covered) / len(counts)
    token_coverage = sum(covered) / counts.total()
    log.info(
        f"Vectors: {pretrained.source}; coverage {word_coverage:.1%} of {len(counts):,} words, "
        f"{token_coverage:.1%} of tokens"
    )
    if token_coverage < LOW_COVERAGE:
        whose = "The default English" if pretrained.source == DEFAULT_VECTORS else "These"
        other = CORPUS if pretrained.source == MULTILINGUAL_VECTORS else MULTILINGUAL_VECTORS
        log.warning(
            f"{whose} vectors cover only {token_coverage:.0%} of the tokens. "
            f"For other languages, try --vectors {other}"
        )
    return VectorSummary(
        source=pretrained.source,
        word_coverage=word_coverage,
        token_coverage=token_coverage,
        revision=pretrained.revision,
    )
