"""Choose the words that a model stores, and the tokens that it splits into pieces.

A model is copied to servers and colleagues, and its vocabulary can be read by anyone who has it. So
by default it stores only what a public source lists, and single characters. Random vectors and
`corpus` have no such list, so there it stores the words that several texts share, but no number.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from kimcnn_tf.config import AUTO, DEFAULT_TOKENIZER, MAX_STORED_DIGITS, Settings
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.reading import Reading
from kimcnn_tf.text.shapes import DIGIT_WORDS, MAX_LETTERS, SHAPE_WORDS, shape_of
from kimcnn_tf.text.texts import Text, chunks
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder

MIN_TEXTS = 3  # a token recurs if this many different texts have it
# A shape is split if this share of its tokens recur. Splitting random ids costs a few points of
# accuracy, whereas recurring ones may be all that tells the classes apart.
MIN_RECURRING_SHARE = 0.2
MAX_MARKS = 3  # of a character that is stored
_DIGIT = re.compile(r"\d")
_LONG_NUMBER = re.compile(rf"(?:\D*+\d){{{MAX_STORED_DIGITS + 1}}}")
_NAME_AND_NUMBER = re.compile(rf"\d*(\D{{{MAX_LETTERS},}})\d*")  # such as "greenbasket8305"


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
    """

    settings: Settings
    tokenizer: Tokenizer
    listed: Collection[str] = ()
    has_public_list: bool = False
    splits_words: bool = False

    def choose_reading(self, counts: WordCounts, parent: Model | None = None) -> Reading:
        """Decide which shapes are split. A continued model keeps what its parent decided."""
        can_split = self.settings.tokenizer == DEFAULT_TOKENIZER and self.settings.min_count == AUTO
        shapes = self._shapes_to_split(counts) if can_split else set()
        if parent:
            shapes = shapes.difference(parent.vocabulary).union(parent.reading.split_shapes)
        return Reading(
            one_edit=True, splits_words=self.splits_words, split_shapes=tuple(sorted(shapes))
        )

    def select(self, counts: WordCounts, reading: Reading) -> list[str]:
        """Return the words, pieces and shapes that the texts are read as, the commonest first."""
        stored: Counter[str] = Counter()
        shapes: Counter[str] = Counter()
        to_split: Counter[str] = Counter()
        for token, count in counts.occurrences.items():
            if self._is_stored(token, counts):
                stored[token] = count
            elif (shape := shape_of(token)) and shape not in reading.split_shapes:
                shapes[shape] += count
            elif shape or reading.splits_words:
                to_split[token] = count
        stored.update(self._count_pieces(to_split, stored, reading))
        # A rarer shape would not be learnt, and would keep its random vector.
        stored.update({s: n for s, n in shapes.items() if n >= MIN_TEXTS or s in self.listed})
        # Ties are broken alphabetically, so the order of the texts does not matter.
        words = sorted(stored, key=lambda word: (-stored[word], word))[: self.settings.max_words]
        if self._hides_digits:
            return [word if word in self.listed else DIGIT_WORDS.get(word, word) for word in words]
        return words

    @property
    def _hides_digits(self) -> bool:
        """Whether the ten digits are stored under names, as nothing else of a number is."""
        is_default = self.settings.tokenizer == DEFAULT_TOKENIZER
        return is_default and self.settings.min_count == AUTO and not self.has_public_list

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
            if not self._is_stored(token, counts) and (shape := shape_of(token)):
                tokens_by_shape[shape].append(token)

        def recurs(name: str) -> bool:
            return name_counts[name] >= MIN_TEXTS or name in self.listed

        shapes = set()
        for shape, (num_digits, num_letters) in SHAPE_WORDS.items():
            tokens = tokens_by_shape[shape]
            total = sum(counts.texts[token] for token in tokens)
            recurring = [token for token in tokens if recurs(self._name_in(token))]
            if total < MIN_TEXTS:  # with nothing to go by, a word with a short number is a word
                is_word = num_letters == MAX_LETTERS and num_digits <= MAX_STORED_DIGITS
                is_split = is_word and self.splits_words
            else:  # if just one token recurs, its shape stands for it
                num_recurring = sum(counts.texts[token] for token in recurring)
                are_several = len(set(map(self._name_in, recurring))) > 1
                is_split = are_several and num_recurring >= MIN_RECURRING_SHARE * total
            if is_split:
                shapes.add(shape)
        return shapes

    def _name_in(self, token: str) -> str:
        """Return the name in a token that joins one to a number, if pieces can spell it."""
        match = _NAME_AND_NUMBER.fullmatch(token) if self.splits_words else None
        return match[1] if match else token

    def _count_pieces(
        self, tokens: Counter[str], stored: Iterable[str], reading: Reading
    ) -> Counter[str]:
        """Split tokens as the model will, and count the pieces."""
        if not tokens:
            return Counter()
        public = (word for word in self.listed if " " not in word and not is_long_number(word))
        words = [*SPECIAL_WORDS, *_characters(tokens), *stored, *public]
        encoder = Encoder(self.tokenizer, words, reading=reading)
        totals = np.zeros(len(words))
        for chunk in chunks(tokens):
            ids = encoder.encode(chunk)
            weights = np.repeat([tokens[token] for token in chunk], np.diff(ids.bounds))
            np.add.at(totals, ids.values, weights)
        totals[: len(SPECIAL_WORDS)] = 0
        return Counter({words[i]: int(totals[i]) for i in np.flatnonzero(totals)})


def _characters(tokens: Iterable[str]) -> list[str]:
    """Return the distinct characters of some tokens, each with its marks."""
    joined = " ".join(tokens)
    marks = "".join(each for each in set(joined) if unicodedata.category(each).startswith("M"))
    pattern = rf"\S[{marks}]{{0,{MAX_MARKS}}}" if marks else r"\S"
    return sorted(set(re.findall(pattern, joined)))
