"""Choose the words that a model stores, and the tokens that it splits into pieces.

A model is copied to servers and colleagues, and its vocabulary can be read by anyone who has it. So
by default it stores only what a public source lists, and single characters. Random vectors and
`corpus` have no such list, so there it stores the words that several texts share, but no number.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from unicodedata import normalize

import numpy as np

from kimcnn_tf.config import AUTO, MAX_STORED_DIGITS, OFF, Settings
from kimcnn_tf.text.reading import DIGIT_WORDS, MAX_SHAPE_LETTERS, SHAPE_WORDS, Reading, shape_of
from kimcnn_tf.text.texts import Text, chunks
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder
from kimcnn_tf.training.warm_start import Start

MIN_TEXTS = 3  # a token recurs if this many different texts have it
# A shape is split if this share of its tokens recur. Splitting random ids costs a few points of
# accuracy, whereas recurring ones may be all that tells the classes apart.
MIN_RECURRING_SHARE = 0.2
MIN_ID_DIGITS = 4  # an id must recur more often than chance makes it
MAX_LETTER_LENGTH = 4  # code points, of a letter that is stored with its marks
_DIGIT = re.compile(r"\d")
_LONG_NUMBER = re.compile(rf"(?:\D*+\d){{{MAX_STORED_DIGITS + 1}}}")
_NAME_AND_NUMBER = re.compile(rf"\d*(\D{{{MAX_SHAPE_LETTERS},}})\d*")  # such as "greenbasket8305"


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
