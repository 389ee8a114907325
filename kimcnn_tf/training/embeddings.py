"""A new model's words in the order of their ids, and the vectors that they start from.

A model is copied to servers and colleagues, and its vocabulary can be read by anyone who has it. So
by default it stores only what a public source lists, and single characters. Random vectors and
`corpus` have no such list, so there it stores the words that several texts share, but no number.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from unicodedata import normalize

import numpy as np

from kimcnn_tf.config import AUTO, DEFAULT_RECIPE, DEFAULT_SOURCES, MAX_STORED_DIGITS, OFF, Settings
from kimcnn_tf.data.examples import Examples, key_hashes
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.pretrained.downloads import PREFIX
from kimcnn_tf.pretrained.pieces import Pieces, is_word
from kimcnn_tf.pretrained.sources import (
    CORPUS,
    Corpus,
    load_vectors,
    suggesting_corpus,
)
from kimcnn_tf.pretrained.vector_files import Pretrained, VectorRequest
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.record import VectorSummary
from kimcnn_tf.store.tensors import rounded
from kimcnn_tf.text.reading import DIGIT_WORDS, MAX_SHAPE_LETTERS, SHAPE_WORDS, Reading, shape_of
from kimcnn_tf.text.texts import Text, chunks, to_bytes
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.warm_start import Start

log = logger(__name__)

MIN_TEXTS = 3  # a token recurs if this many different texts have it
# A shape is split if this share of its tokens recur. Splitting random ids costs a few points of
# accuracy, whereas recurring ones may be all that tells the classes apart.
MIN_RECURRING_SHARE = 0.2
MIN_ID_DIGITS = 4  # an id must recur more often than chance makes it
MAX_LETTER_LENGTH = 4  # code points, of a letter that is stored with its marks
_DIGIT = re.compile(r"\d")
_LONG_NUMBER = re.compile(rf"(?:\D*+\d){{{MAX_STORED_DIGITS + 1}}}")
_NAME_AND_NUMBER = re.compile(rf"\d*(\D{{{MAX_SHAPE_LETTERS},}})\d*")  # such as "greenbasket8305"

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


@dataclass(frozen=True, kw_only=True)
class WordSelector:
    """Decides which words of some texts a model stores.

    Attributes:
        settings: `min_count` and `max_words` decide.
        listed: The words that are known without these texts: the vectors' and a parent's.
        has_public_list: Whether `listed` is meant to cover the language.
        splits_words: Whether the model reads other words as pieces.
        start: The model that is continued, if any.
    """

    settings: Settings
    tokenizer: Tokenizer
    listed: Collection[str] = ()
    has_public_list: bool = False
    splits_words: bool = False
    start: Start = field(default_factory=Start)

    def choose_reading(self, counts: WordCounts) -> Reading:
        """Decide which shapes are split. A continued model keeps what its parent decided."""
        shapes = self._shapes_to_split(counts) if self.settings.allows_pieces else set()
        shapes = shapes.difference(self.start.words).union(self.start.reading.split_shapes)
        return Reading(
            one_edit=True,
            splits_words=self.splits_words,
            split_shapes=tuple(sorted(shapes)),
            is_public=self.has_public_list,
        )

    def select(self, counts: WordCounts, reading: Reading) -> list[str]:
        """Return the words, pieces and shapes that the texts are read as, the commonest first."""
        stored: Counter[str] = Counter()
        shapes: Counter[str] = Counter()
        others: Counter[str] = Counter()
        for token, count in counts.occurrences.items():
            if self._is_stored(token, counts):
                stored[token] = count
            elif (shape := self._shape_of(token)) and shape not in reading.split_shapes:
                shapes[shape] += count
            else:
                others[token] = count
        if others and (self.settings.allows_pieces or self.splits_words):
            stored.update(self._count_readings(others, _by_frequency(stored), reading))
        # A rarer shape would not be learnt, and would keep its random vector.
        stored.update({s: n for s, n in shapes.items() if n >= MIN_TEXTS or s in self.listed})
        return [self._name(word) for word in _by_frequency(stored)[: self.settings.max_words]]

    def _name(self, word: str) -> str:
        """Return a word as it is stored. A digit keeps the name that a parent has for it."""
        name = DIGIT_WORDS.get(word, word)
        is_hidden = self._hides_digits and word not in self.listed
        return name if is_hidden or name in self.listed else word

    def _shape_of(self, token: str) -> str | None:
        return shape_of(token, for_pieces=self.splits_words)

    @property
    def _hides_digits(self) -> bool:
        """Whether the ten digits are stored under names, as nothing else of a number is."""
        return self.settings.allows_pieces and not self.has_public_list

    def _is_stored(self, token: str, counts: WordCounts) -> bool:
        if is_long_number(token):
            return False
        if self.settings.min_count != AUTO:
            return counts.occurrences[token] >= self.settings.min_count or self._is_piece(token)
        if token in self.listed:
            return True
        if self.has_public_list:
            return len(token) == 1
        if _DIGIT.search(token):
            return len(token) == 1 and (self._hides_digits or self.settings.tokenizer == "chars")
        return len(token) == 1 or counts.texts[token] >= MIN_TEXTS

    def _is_piece(self, token: str) -> bool:
        return self.splits_words and token in self.listed

    def _shapes_to_split(self, counts: WordCounts) -> set[str]:
        """Return the shapes whose tokens say more than their shape does."""
        tokens_by_shape = defaultdict(list)
        name_counts: Counter[str] = Counter()
        for token, num_texts in counts.texts.items():
            name_counts[self._name_in(token)] += num_texts
            if not self._is_stored(token, counts) and (shape := self._shape_of(token)):
                tokens_by_shape[shape].append(token)

        shapes = set()
        for shape, (num_digits, num_letters) in SHAPE_WORDS.items():
            tokens = tokens_by_shape[shape]
            total = sum(counts.texts[token] for token in tokens)
            if total < MIN_TEXTS:  # with nothing to go by, a word with a short number is a word
                is_word = num_letters == MAX_SHAPE_LETTERS and num_digits <= MAX_STORED_DIGITS
                if is_word and self.splits_words:
                    shapes.add(shape)
                continue
            by_chance = total / 10**num_digits if num_digits >= MIN_ID_DIGITS else 0
            recurring = {t for t in tokens if counts.texts[t] >= MIN_TEXTS + 2 * by_chance}
            names = {token: self._name_in(token) for token in tokens}
            named = {
                token
                for token, name in names.items()
                if name != token and (name_counts[name] >= MIN_TEXTS or name in self.listed)
            }
            if len({names[token] for token in named}) > 1:  # the shape can stand for one name
                recurring |= named
            if sum(counts.texts[token] for token in recurring) >= MIN_RECURRING_SHARE * total:
                shapes.add(shape)
        return shapes

    def _name_in(self, token: str) -> str:
        """Return the name in a token that joins one to a number, if pieces can spell it."""
        match = _NAME_AND_NUMBER.fullmatch(token) if self.splits_words else None
        return match[1] if match else token

    def _count_readings(
        self, tokens: Counter[str], stored: list[str], reading: Reading
    ) -> Counter[str]:
        """Count the pieces of tokens that are not stored, and their corrections.

        Which of the two a token gets depends on the words' final order, so both are counted.
        """
        assert self.tokenizer.characters
        words = [*SPECIAL_WORDS, *stored, *self.start.spelling_words[len(SPECIAL_WORDS) :]]
        num_spelling_words = len(words) if self.settings.spelling != OFF else 0
        words += self.listed
        to_split = [t for t in tokens if self.splits_words or self._shape_of(t)]
        letters = set(self.tokenizer.characters.letters(" ".join(to_split)))
        words += sorted(
            normalize("NFC", each) for each in letters if len(each) <= MAX_LETTER_LENGTH
        )
        words[len(SPECIAL_WORDS) :] = [
            word for word in words if " " not in word and not is_long_number(word)
        ]
        counts: Counter[str] = Counter()
        for num_targets in {0, num_spelling_words}:
            counts |= _count_ids(Encoder(self.tokenizer, words, num_targets, reading), tokens)
        return counts


def _count_ids(encoder: Encoder, tokens: Counter[str]) -> Counter[str]:
    """Count the words that the encoder reads these tokens as."""
    totals = np.zeros(len(encoder.words))
    for chunk in chunks(tokens):
        ids = encoder.encode(chunk)
        weights = np.repeat([tokens[token] for token in chunk], np.diff(ids.bounds))
        np.add.at(totals, ids.values, weights)
    totals[: len(SPECIAL_WORDS)] = 0
    return Counter({encoder.words[i]: int(totals[i]) for i in np.flatnonzero(totals).tolist()})


def _by_frequency(counts: Counter[str]) -> list[str]:
    """Sort words. Ties are broken alphabetically, so the order of the texts does not matter."""
    return sorted(counts, key=lambda word: (-counts[word], word))


@dataclass(frozen=True, kw_only=True)
class TrainingVocabulary:
    """A model's words in the order of their ids, and what training needs to know of them.

    Attributes:
        tokenizer: Splits a text as training reads it, which cuts a long one.
        words: Those of the texts, then a parent's others, and then frequent pretrained ones.
        num_text_words: How many of them the texts have. Training reads no others.
        num_trained_words: How many have a trained vector, from this run or from its parent.
        num_spelling_words: A typo may be corrected to this many first words: those of this run's
            texts and of the parent's.
        num_training_words: How many come before those that only dev rows have.
        hidden: The words that the model has only because it is refitted on the dev rows.
        reading: How the model reads a token that it lacks.
        default_source: The source of the vectors, if it is one of the two defaults.
    """

    tokenizer: Tokenizer
    words: tuple[str, ...]
    num_text_words: int
    num_trained_words: int
    num_spelling_words: int
    num_training_words: int
    hidden: frozenset[str]
    reading: Reading
    summary: VectorSummary
    default_source: str | None

    @property
    def words_before_refit(self) -> tuple[str, ...]:
        """The words without the hidden ones. With these, a dev text is read as a new one is."""
        return tuple(HIDDEN_WORD if word in self.hidden else word for word in self.words)

    @property
    def num_spelling_words_before_refit(self) -> int:
        """`num_spelling_words`, without the words of the dev rows."""
        if self.num_training_words == self.num_text_words:
            return self.num_spelling_words
        return min(self.num_spelling_words, self.num_training_words)

    def training_encoder(self) -> Encoder:
        """Return an encoder that gives only the ids of the texts' words."""
        words = self.words[: self.num_text_words]
        num_spelling_words = min(self.num_spelling_words_before_refit, len(words))
        return Encoder(self.tokenizer, words, num_spelling_words, self.reading)

    def encoder_before_refit(self, settings: Settings) -> Encoder:
        """Return an encoder that reads a text as the model will before any refit."""
        whole_texts = Tokenizer.of(settings, self.tokenizer.characters)
        num_spelling_words = self.num_spelling_words_before_refit
        return Encoder(whole_texts, self.words_before_refit, num_spelling_words, self.reading)


def build_vocabulary(task: Task) -> tuple[TrainingVocabulary, np.ndarray]:
    """Return the vocabulary, and its initial embeddings. A parent's words have none yet."""
    settings = task.settings
    tokenizer = task.tokenizer
    start = task.start
    unlabelled = task.soft_rows.texts if task.soft_rows else []
    counts = _count_training_words(task, tokenizer, unlabelled)
    with_dev = counts
    if settings.refit and not settings.vocabulary_covers_dev:
        with_dev = counts + _count_words([task.splits.dev], (), tokenizer)
    texts = task.splits.train.texts or unlabelled
    source = _open_source(task, with_dev.occurrences, texts, tokenizer)

    public = source.listed if source else ()
    selector = WordSelector(
        settings=settings,
        tokenizer=tokenizer,
        listed=dict.fromkeys([*start.words, *public]),
        has_public_list=bool(public) or start.reading.is_public,
        splits_words=task.splits_words,
        start=start,
    )
    reading = selector.choose_reading(counts)
    training_words = [*SPECIAL_WORDS, *selector.select(counts, reading)]
    if not reading.splits_words:
        _warn_if_few_are_stored(counts, training_words, settings)
    dev_words = [] if with_dev is counts else selector.select(with_dev, reading)
    seen = list(dict.fromkeys(training_words + dev_words))
    seen = seen[: settings.max_words + len(SPECIAL_WORDS)]

    taken = set(seen)
    inherited = [word for word in start.words if word not in taken and not is_long_number(word)]
    frequent = _frequent_words(source, counts, settings, tokenizer)
    reserve = _reserve_words(frequent, {*seen, *inherited}, settings)
    without_dev = {*training_words, *start.words}
    without_dev.update(_reserve_words(frequent, without_dev, settings))

    pretrained = source.vectors_of(seen + reserve) if isinstance(source, Pieces) else source
    embeddings = start.embeddings(seen + reserve, pretrained, settings)
    if pretrained and settings.recipe == DEFAULT_RECIPE:
        embeddings = rounded(embeddings)  # now, so that training allows for what is stored
    if inherited:
        embeddings = np.insert(embeddings, [len(seen)] * len(inherited), 0, axis=0)
    num_spelling_words = len(seen) + len(set(start.spelling_words).intersection(inherited))
    num_trained_words = len(seen)
    if settings.channels_start_alike:  # the parent's other words have no layer of their own
        num_trained_words += len(set(start.trained_words).intersection(inherited))

    vocabulary = TrainingVocabulary(
        tokenizer=tokenizer,
        words=(*seen, *inherited, *reserve),
        num_text_words=len(seen),
        num_trained_words=num_trained_words,
        num_spelling_words=0 if settings.spelling == OFF else num_spelling_words,
        num_training_words=len(training_words),
        hidden=frozenset(seen) - without_dev,
        reading=reading,
        summary=_summarize_vectors(counts.occurrences, source),
        default_source=next((s for s in DEFAULT_SOURCES if source and s == source.source), None),
    )
    return vocabulary, embeddings


def with_loaded_vectors(task: Task) -> Task:
    """Read the vectors once for many fits on these texts. Each fit looks up only its own words."""
    # Vectors that are learnt from the texts must not see a test fold.
    if task.vectors in (CORPUS, None):
        return task
    tokenizer = task.tokenizer
    unlabelled = task.distiller.backlog if task.distiller else ()
    counts = _count_words(
        [task.splits.train, task.splits.dev, task.splits.test], unlabelled, tokenizer
    )
    return replace(task, vectors=_open_source(task, counts.occurrences, (), tokenizer))


def _count_words(
    parts: Iterable[Examples | None], unlabelled: Sequence[str], tokenizer: Tokenizer
) -> WordCounts:
    labelled = [part for part in parts if part]
    texts = itertools.chain[str | bytes](*(part.texts for part in labelled), unlabelled)
    keys = np.concatenate(
        [*(part.keys for part in labelled), key_hashes(map(to_bytes, unlabelled))]
    )
    return WordCounts.of(texts, keys.tolist(), tokenizer)


def _count_training_words(
    task: Task, tokenizer: Tokenizer, unlabelled: Sequence[str]
) -> WordCounts:
    """Count the tokens that the recipe takes its words from before any refit."""
    parts = [
        task.splits.train,
        task.splits.dev if task.settings.vocabulary_covers_dev else None,
        task.splits.test if task.settings.vocabulary_covers_test else None,
    ]
    counts = _count_words(parts, unlabelled, tokenizer)
    if not counts.occurrences:
        raise KimCNNError(
            f"The {tokenizer.name} tokenizer finds no word in the training texts. "
            "Check the text column, or choose another --tokenizer."
        )
    return counts


def _warn_if_few_are_stored(counts: WordCounts, stored: Sequence[str], settings: Settings) -> None:
    words = {word: count for word, count in counts.occurrences.items() if is_word(word)}
    num_stored = sum(words.get(word, 0) for word in stored)
    if settings.min_count == AUTO and num_stored < LOW_STORED_SHARE * sum(words.values()):
        log.warning(
            f"Only {num_stored / sum(words.values()):.0%} of the words in the texts are kept, "
            "because a rare word may be private. To keep them all, pass --min-count 1."
        )


def _open_source(
    task: Task, words: Collection[str], texts: Iterable[str | bytes], tokenizer: Tokenizer
) -> Pieces | Pretrained | None:
    """Return a transformer's pieces, the vectors of these words, or None if the run has neither."""
    settings = task.settings
    if settings.mode == "rand":
        if task.vectors is not None:
            log.warning("Mode rand starts from random vectors, so --vectors is not read.")
        return None
    if task.vectors is None:
        log.warning(
            "Words that are new to the model get no pretrained vectors. To give them some, pass "
            "the --vectors that the model was trained with."
        )
        return None
    if not isinstance(task.vectors, str):
        return task.vectors
    if task.splits_words and task.vectors.startswith(PREFIX):
        with suggesting_corpus():
            return Pieces(task.vectors, tokenizer, settings.dimensions)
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
    return load_vectors(task.vectors, request, corpus)


def _frequent_words(
    source: Pieces | Pretrained | None, counts: WordCounts, settings: Settings, tokenizer: Tokenizer
) -> list[str]:
    """Return the source's frequent words that the tokenizer can produce and a model may store."""
    if source is None:
        return []
    if isinstance(source, Pieces):
        words = source.likeliest(counts.occurrences, settings.reserve_words)
    else:
        tokenized = zip(source.frequent, tokenizer.split(source.frequent), strict=True)
        words = [word for word, tokens in tokenized if tokens == [word]]
    return [word for word in words if not is_long_number(word)]


def _reserve_words(frequent: Sequence[str], taken: set[str], settings: Settings) -> list[str]:
    """Return as many frequent words, not yet taken, as `max_words` leaves room for."""
    room = max(settings.max_words + len(SPECIAL_WORDS) - len(taken), 0)
    return [word for word in frequent if word not in taken][:room]


def _summarize_vectors(counts: Counter[str], source: Pieces | Pretrained | None) -> VectorSummary:
    """Log how many of the words the source has whole, and return that for the record."""
    if source is None:
        log.info("Vectors: random, for %s words", f"{len(counts):,}")
        return VectorSummary()
    counts = Counter({word: count for word, count in counts.items() if is_word(word)}) or counts
    known = source.listed if isinstance(source, Pieces) else source.listed or source.vectors
    covered = [count for word, count in counts.items() if word in known]
    summary = VectorSummary(
        source=source.source,
        word_coverage=len(covered) / len(counts),
        token_coverage=sum(covered) / counts.total(),
        revision=source.revision,
    )
    others = "; the others are read as pieces" if isinstance(source, Pieces) else ""
    log.info(
        f"Vectors: {source.source} has {summary.word_coverage:.1%} of {len(counts):,} words, "
        f"{summary.token_coverage:.1%} of tokens{others}"
    )
    return summary
