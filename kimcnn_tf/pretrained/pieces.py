"""A transformer's own subword pieces as a model's vocabulary, and which default suits some texts.

The pieces are public, and between them they spell any word of the source's languages. Each is
normalized as a token is. Those that are then equal, such as " The", " the" and "the", become one
word, whose vector is the mean of their rows.
"""

import itertools
import random
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.config import (
    DEFAULT_TEACHER,
    DEFAULT_TOKENIZER,
    DEFAULT_VECTORS,
    MULTILINGUAL_TEACHER,
    MULTILINGUAL_VECTORS,
)
from kimcnn_tf.pretrained.downloads import Repository
from kimcnn_tf.pretrained.embedding_table import (
    TOKENIZER_FILE,
    SubwordTokenizer,
    cached,
    load_table,
    sum_pieces,
)
from kimcnn_tf.pretrained.vector_files import Pretrained
from kimcnn_tf.text.characters import CLITICS, MARK
from kimcnn_tf.text.scan import Tokens
from kimcnn_tf.text.texts import Text
from kimcnn_tf.text.tokenizer import Tokenizer

_EMOJI_BLOCKS = (
    range(0x231A, 0x231C),
    range(0x23E9, 0x23FB),
    range(0x2600, 0x27C0),
    range(0x2B50, 0x2B56),
    range(0x1F191, 0x1F19B),
    range(0x1F300, 0x1F650),
    range(0x1F680, 0x1F700),
    range(0x1F7E0, 0x1F7F1),
    range(0x1F90C, 0x1FA00),
    range(0x1FA70, 0x1FB00),
)
EMOJI = tuple(
    character
    for character in map(chr, itertools.chain(*_EMOJI_BLOCKS))
    if unicodedata.category(character) == "So" and unicodedata.is_normalized("NFKD", character)
)

# A piece's rank in its source counts this much beside its likeness to the texts.
RANK_WEIGHT = 0.5
PIECE_RANK_OFFSET = 1000
# The character model mixes trigrams, bigrams, single characters, and blocks of Unicode.
_NGRAM_WEIGHTS = {3: 0.5, 2: 0.3, 1: 0.15}
_BLOCK_WEIGHT = 0.05
_BLOCK_SIZE = 256
_CODE_BITS = 21
_MIN_PROBABILITY = 1e-12

# English corpora have 0.86 to 0.98, and other languages up to 0.67. In a mix, the two sources are
# equally good at about this share.
MIN_ENGLISH_SHARE = 0.8
SAMPLED_TEXTS = 2000
TOKENS_PER_TEXT = 100  # so that a few long texts do not outvote the others


class Pieces:
    """The pieces of one source.

    Args:
        source: hf:REPO, hf:REPO@REVISION or hf:FOLDER.
        tokenizer: The model's, which must be the default one.
        dimensions: The most dimensions of a vector.

    Attributes:
        listed: The pieces that are one token, in the source's order, which is roughly by frequency.
    """

    def __init__(self, source: str, tokenizer: Tokenizer, dimensions: int) -> None:
        repository = Repository.open(source)
        self.source = source
        self.revision = repository.revision
        self._tokenizer = tokenizer
        self._subwords = SubwordTokenizer(repository.file(TOKENIZER_FILE))
        self._table = load_table(repository, self._subwords, dimensions)
        texts = cached(repository, "pieces", self._subwords.piece_texts)
        # The scanner would drop a mark that starts a piece, and so make it another one.
        assert tokenizer.scanner
        is_mark = (tokenizer.scanner.rules.kinds == MARK).tobytes()
        tokens = tokenizer.scan_whole(["" if t and is_mark[ord(t[0])] else t for t in texts])
        rows = np.flatnonzero(np.diff(tokens.bounds) == 1)
        records = tokens.records[tokens.bounds[rows]]
        _, firsts, groups = np.unique(records["key"], return_index=True, return_inverse=True)
        self._scanned = tokens._replace(records=records[np.sort(firsts)])
        # The rows of a group of equal pieces are `_rows[_bounds[group] : _bounds[group + 1]]`.
        self._groups = dict(zip(self._scanned.words(), np.argsort(firsts).tolist(), strict=True))
        self._rows = rows[np.argsort(groups, kind="stable")].tolist()
        self._bounds = np.append(0, np.cumsum(np.bincount(groups))).tolist()
        self.listed = self._groups.keys()

    def likeliest(self, tokens: Iterable[str], count: int) -> list[str]:
        """Return the pieces that new texts with tokens like these will most need, by frequency.

        A multilingual source has far more pieces than one model should hold. ASCII's characters,
        the clitics and the emoji are added, since any text may have them.
        """
        words = list(self.listed)
        if len(words) > count:
            scanned = self._scanned
            log_probabilities = _log_probabilities(scanned, self._tokenizer.scan_whole([*tokens]))
            lengths = scanned.records["end"] - scanned.records["start"]
            ranks = np.arange(len(words)) + PIECE_RANK_OFFSET
            scores = log_probabilities / np.sqrt(lengths) - RANK_WEIGHT * np.log(ranks)
            words = [words[i] for i in np.sort(np.argsort(-scores, kind="stable")[:count])]
        characters = [each for each in string.printable if each in self.listed]
        return list(dict.fromkeys([*characters, *CLITICS, *words, *EMOJI]))

    def vectors_of(self, words: Iterable[str]) -> Pretrained:
        """Return the vectors of pieces, and of other words that the source can spell.

        The source knows an emoji that is no piece only as bytes, so its name stands in for it.
        """
        rows = {word: self._rows_of(word) for word in words if " " not in word}
        others = [word for word in rows if not rows[word]]
        spelt = self._subwords.split(map(_spelt_out, others))
        rows.update(zip(others, spelt, strict=True))
        rows = {word: ids for word, ids in rows.items() if ids}
        vectors = dict(zip(rows, sum_pieces(list(rows.values()), self._table), strict=True))
        return Pretrained(source=self.source, vectors=vectors, frequent=[], revision=self.revision)

    def _rows_of(self, word: str) -> list[int]:
        group = self._groups.get(word)
        return [] if group is None else self._rows[self._bounds[group] : self._bounds[group + 1]]


def _spelt_out(word: str) -> str:
    """Return a symbol's Unicode name, or any other word as it is."""
    if len(word) == 1 and unicodedata.category(word) == "So":
        return unicodedata.name(word).lower()
    return word


def _log_probabilities(pieces: Tokens, sample: Tokens) -> np.ndarray:
    """Return each piece's log probability under a character trigram model of the sample."""
    own = _ngrams(pieces)
    seen = _ngrams(sample)
    blocks = _count(own[1] // _BLOCK_SIZE, seen[1] // _BLOCK_SIZE) / max(len(seen[1]), 1)
    probabilities = _BLOCK_WEIGHT * blocks / _BLOCK_SIZE + _MIN_PROBABILITY
    for order, weight in _NGRAM_WEIGHTS.items():
        contexts = _count(own[order] >> _CODE_BITS, seen[order] >> _CODE_BITS)
        probabilities += weight * _count(own[order], seen[order]) / np.maximum(contexts, 1)
    sums = np.append(0, np.cumsum(np.log(probabilities)))
    return sums[pieces.records["end"]] - sums[pieces.records["start"]]


def _ngrams(tokens: Tokens) -> Mapping[int, np.ndarray]:
    """Return a number for the 1, 2 and 3 characters of its token that end at each character."""
    codes = tokens.codes.astype(np.int64)
    ngrams = {1: codes}
    for order in (2, 3):
        before = np.roll(ngrams[order - 1], 1)
        before[tokens.records["start"]] = 0
        ngrams[order] = before << _CODE_BITS | codes
    return ngrams


def _count(values: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return how often each of the values occurs in the sample."""
    distinct, counts = np.unique(np.append(sample, -1), return_counts=True)
    positions = np.searchsorted(distinct, values).clip(max=len(distinct) - 1)
    return np.where(distinct[positions] == values, counts[positions], 0)


@dataclass(frozen=True)
class Language:
    """What the choice between the defaults rests on.

    Attributes:
        english_share: The share of the texts' words that the English vectors have as one piece.
    """

    english_share: float

    @property
    def is_english(self) -> bool:
        """Whether the English defaults suit the texts."""
        return self.english_share >= MIN_ENGLISH_SHARE

    @property
    def vectors(self) -> str:
        """The default source of vectors."""
        return DEFAULT_VECTORS if self.is_english else MULTILINGUAL_VECTORS

    @property
    def teacher(self) -> str:
        """The default teacher."""
        return DEFAULT_TEACHER if self.is_english else MULTILINGUAL_TEACHER

    @property
    def reason(self) -> str:
        """A clause that tells the user why."""
        share = f"{self.english_share:.0%} of the texts' words are common in English"
        return f"since {share}" if self.is_english else f"since only {share}"


def detect_language(*collections: Sequence[Text]) -> Language:
    """Measure a sample of all these texts. This downloads the English vectors' tokenizer."""
    total = sum(map(len, collections))
    sample: list[Text] = []
    for texts in filter(len, collections):
        size = min(len(texts), SAMPLED_TEXTS * len(texts) // total)
        sample += (texts[row] for row in random.Random(0).sample(range(len(texts)), size))
    rows = Tokenizer.new(DEFAULT_TOKENIZER, TOKENS_PER_TEXT).split(sample)
    # Punctuation, emoji and ids are the same in every language.
    counts = Counter(token for tokens in rows for token in tokens if is_word(token))
    english = SubwordTokenizer(Repository.open(DEFAULT_VECTORS).file(TOKENIZER_FILE))
    splits = zip(counts, english.split_in_best_case(list(counts)), strict=True)
    num_english = sum(counts[word] for word, ids in splits if len(ids) == 1 and word.isascii())
    return Language(english_share=num_english / counts.total() if counts else 1.0)


def is_word(token: str) -> bool:
    """Return whether a token begins with a letter, and has no digit or apostrophe."""
    return token[0].isalpha() and not any(each.isdigit() or each == "'" for each in token)
