"""A new model's words in the order of their ids, and the vectors that they start from.

A model is copied to servers and colleagues, and its vocabulary can be read by anyone who has it. So
it stores no long number, and by default no rare word, which may be someone's name or address.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kimcnn_tf.analysis.record import VectorSummary
from kimcnn_tf.config import (
    AUTO,
    DEFAULT_VECTORS,
    MAX_STORED_DIGITS,
    MULTILINGUAL_VECTORS,
    OFF,
    Settings,
)
from kimcnn_tf.data.copies import key_hashes
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.shapes import shape_of
from kimcnn_tf.text.texts import Text, to_bytes
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS
from kimcnn_tf.training.run import Run, VectorSource
from kimcnn_tf.training.transfer import align_with_parent
from kimcnn_tf.vectors.request import Pretrained, VectorRequest
from kimcnn_tf.vectors.sources import CORPUS, Corpus, embedding_matrix, load_vectors

log = logger(__name__)

# Under "auto", a word that no public source lists is stored if this many different texts have it.
MIN_TEXTS = 3
_LONG_NUMBER = re.compile(rf"(?:\D*+\d){{{MAX_STORED_DIGITS + 1}}}")


# Vectors that cover a smaller share of the tokens are probably of another language.
LOW_COVERAGE = 0.6
# If the words that are stored cover a smaller share, the texts are too few to learn words from.
LOW_STORED_SHARE = 0.7
HIDDEN_WORD = "<dev word>"  # no token holds a space, so no text can produce it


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


@dataclass(frozen=True, kw_only=True)
class TrainingVocabulary:
    """A model's words, divided into those that training can change and those that it cannot.

    Attributes:
        seen: The words of the texts. Only these are in the network while it trains.
        unseen: The parent's other words and frequent pretrained words, which join it afterwards.
        unseen_embeddings: Each channel's rows for the unseen words. The trained channel omits
            trailing rows that equal the frozen channel's.
        num_spelling_words: A typo may be corrected to this many first words: those of this run's
            texts and of the parent's.
        num_training_words: How many of the seen words come before those that only dev rows have.
        hidden: The words that the model has only because it is refitted on the dev rows.
        has_default_vectors: Whether the vectors came from the default source.
    """

    seen: list[str]
    unseen: list[str]
    unseen_embeddings: list[np.ndarray]
    num_spelling_words: int
    num_training_words: int
    hidden: frozenset[str]
    has_default_vectors: bool
    summary: VectorSummary

    @property
    def words(self) -> tuple[str, ...]:
        """All the words, in the order of their ids."""
        return (*self.seen, *self.unseen)

    @property
    def words_before_refit(self) -> tuple[str, ...]:
        """The same, without the hidden ones. With these, a dev text is read as a new one is."""
        return tuple(HIDDEN_WORD if word in self.hidden else word for word in self.words)

    @property
    def num_spelling_words_before_refit(self) -> int:
        """`num_spelling_words`, without the words of the dev rows."""
        if self.num_training_words == len(self.seen):
            return self.num_spelling_words
        return min(self.num_spelling_words, self.num_training_words)


def build_vocabulary(
    run: Run, tokenizer: Tokenizer, unlabelled: Sequence[str] = ()
) -> tuple[TrainingVocabulary, np.ndarray]:
    """Return the vocabulary, and the initial embeddings of the words that are seen in the data."""
    settings = run.settings
    parent_words = run.parent.vocabulary if run.parent else ()
    counts = _count_training_words(run, tokenizer, unlabelled)
    with_dev = counts
    if settings.refit and not settings.vocabulary_covers_dev:
        with_dev = counts + _count_words([run.splits.dev], (), tokenizer)
    texts = run.splits.train.texts or unlabelled
    pretrained = _load_pretrained(run, with_dev.occurrences, texts, tokenizer)

    listed = {*parent_words, *(pretrained.listed if pretrained else ())}
    training_words = [*SPECIAL_WORDS, *select_words(counts, listed, settings)]
    _warn_if_few_are_stored(counts, training_words, settings)
    seen = list(dict.fromkeys(training_words + select_words(with_dev, listed, settings)))
    seen = seen[: settings.max_words + len(SPECIAL_WORDS)]

    taken = set(seen)
    inherited_ids = [
        i for i, word in enumerate(parent_words) if word not in taken and not is_long_number(word)
    ]
    inherited = [parent_words[i] for i in inherited_ids]
    frequent = _frequent_words(pretrained, tokenizer)
    reserve = _reserve_words(frequent, {*seen, *inherited}, settings)
    without_dev = {*training_words, *parent_words}
    without_dev.update(_reserve_words(frequent, without_dev, settings))

    embeddings = _initial_embeddings(seen + reserve, pretrained, settings, run.parent)
    unseen_embeddings = _reserve_channels(embeddings[len(seen) :], settings)
    num_spelling_words = len(seen)
    if run.parent:
        unseen_embeddings = _after_inherited_rows(unseen_embeddings, run.parent, inherited_ids)
        num_spelling_words += sum(i < run.parent.num_spelling_words for i in inherited_ids)

    vocabulary = TrainingVocabulary(
        seen=seen,
        unseen=inherited + reserve,
        unseen_embeddings=unseen_embeddings,
        num_spelling_words=0 if settings.spelling == OFF else num_spelling_words,
        num_training_words=len(training_words),
        hidden=frozenset(seen) - without_dev,
        has_default_vectors=pretrained is not None and pretrained.source == DEFAULT_VECTORS,
        summary=_summarize_vectors(counts.occurrences, pretrained),
    )
    return vocabulary, embeddings[: len(seen)]


def with_loaded_vectors(run: Run) -> Run:
    """Read the vectors once for many fits on these texts. Each fit looks up only its own words."""
    # Vectors that are learnt from the texts must not see a test fold.
    if run.vectors == CORPUS or _source_is_unknown(run.vectors, run.parent):
        return run
    tokenizer = Tokenizer.new(run.settings.tokenizer, run.settings.max_tokens)
    unlabelled = run.distiller.backlog if run.distiller else ()
    counts = _count_words(
        [run.splits.train, run.splits.dev, run.splits.test], unlabelled, tokenizer
    )
    return replace(run, vectors=_load_pretrained(run, counts.occurrences, (), tokenizer))


def _source_is_unknown(vectors: VectorSource, parent: Model | None) -> bool:
    """Return whether a continued model's vectors came from a source that was not named again.

    A model folder is data, so the source that it records is never opened. Only the default is.
    """
    return vectors is None and parent is not None and not parent.default_vectors


def _count_words(
    parts: Iterable[Examples | None], unlabelled: Sequence[str], tokenizer: Tokenizer
) -> WordCounts:
    labelled = [part for part in parts if part]
    texts = itertools.chain[str | bytes](*(part.texts for part in labelled), unlabelled)
    keys = np.concatenate(
        [*(part.keys for part in labelled), key_hashes(map(to_bytes, unlabelled))]
    )
    return WordCounts.of(texts, keys.tolist(), tokenizer)


def _count_training_words(run: Run, tokenizer: Tokenizer, unlabelled: Sequence[str]) -> WordCounts:
    """Count the tokens that the recipe takes its words from before any refit."""
    parts = [
        run.splits.train,
        run.splits.dev if run.settings.vocabulary_covers_dev else None,
        run.splits.test if run.settings.vocabulary_covers_test else None,
    ]
    counts = _count_words(parts, unlabelled, tokenizer)
    if not counts.occurrences:
        raise KimCNNError(
            f"The {tokenizer.name} tokenizer finds no word in the training texts. "
            "Check the text column, or choose another --tokenizer."
        )
    return counts


def _warn_if_few_are_stored(counts: WordCounts, stored: Sequence[str], settings: Settings) -> None:
    words = {word: count for word, count in counts.occurrences.items() if word.isalpha()}
    num_stored = sum(words.get(word, 0) for word in stored)
    if settings.min_count == AUTO and num_stored < LOW_STORED_SHARE * sum(words.values()):
        log.warning(
            f"Only {num_stored / sum(words.values()):.0%} of the words in the texts are kept, "
            "because a rare word may be private. To keep them all, pass --min-count 1."
        )


def _load_pretrained(
    run: Run, words: Collection[str], texts: Iterable[str | bytes], tokenizer: Tokenizer
) -> Pretrained | None:
    """Return the pretrained vectors of these words, or None if the run has none."""
    settings = run.settings
    if settings.mode == "rand":
        if run.vectors is not None:
            log.warning("Mode rand starts from random vectors, so --vectors is not read.")
        return None
    if _source_is_unknown(run.vectors, run.parent):
        log.warning(
            "Words that are new to the model start from random vectors. To give them pretrained "
            "ones, pass the --vectors that the model was trained with."
        )
        return None
    if isinstance(run.vectors, Pretrained):
        return run.vectors
    request = VectorRequest(
        words=dict.fromkeys(word for word in words if not is_long_number(word)),
        reserve=settings.reserve_words,
        dimensions=settings.dimensions,
        spell=tokenizer.spell,
    )
    corpus = Corpus(
        sentences=lambda: tokenizer.split(texts),
        min_count=1 if settings.min_count == AUTO else settings.min_count,
        max_words=settings.max_words,
        seed=settings.seed,
    )
    return load_vectors(run.vectors, request, corpus)


def _frequent_words(pretrained: Pretrained | None, tokenizer: Tokenizer) -> list[str]:
    """Return the source's frequent words that the tokenizer can produce and a model may store."""
    if pretrained is None:
        return []
    tokenized = zip(pretrained.frequent, tokenizer.split(pretrained.frequent), strict=True)
    return [word for word, tokens in tokenized if tokens == [word] and not is_long_number(word)]


def _reserve_words(frequent: Sequence[str], taken: set[str], settings: Settings) -> list[str]:
    """Return as many frequent words, not yet taken, as `max_words` leaves room for."""
    room = max(settings.max_words + len(SPECIAL_WORDS) - len(taken), 0)
    return [word for word in frequent if word not in taken][:room]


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
    # Punctuation and ids are the same in every language.
    with_letters = Counter({w: count for w, count in counts.items() if _is_word(w)})
    counts = with_letters or counts
    # A transformer spells a word of any language out of pieces, which mean little outside its own.
    # The multilingual one does so in its own languages too.
    known = pretrained.listed
    if pretrained.source in (CORPUS, MULTILINGUAL_VECTORS):
        known = pretrained.vectors
    covered = [count for word, count in counts.items() if word in known]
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
            f"{whose} vectors cover only {token_coverage:.0%} of the tokens, so the texts "
            f"seem to be in another language. Try --vectors {other}"
        )
    return VectorSummary(
        source=pretrained.source,
        word_coverage=word_coverage,
        token_coverage=token_coverage,
        revision=pretrained.revision,
    )


def _is_word(token: str) -> bool:
    return any(map(str.isalpha, token)) and not any(map(str.isdigit, token))
