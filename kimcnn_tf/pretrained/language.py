"""Tell from some texts whether the English or the multilingual defaults suit them."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kimcnn_tf.config import (
    DEFAULT_TEACHER,
    DEFAULT_TOKENIZER,
    DEFAULT_VECTORS,
    MULTILINGUAL_TEACHER,
    MULTILINGUAL_VECTORS,
)
from kimcnn_tf.pretrained.embedding_table import TOKENIZER_FILE, SubwordTokenizer
from kimcnn_tf.pretrained.hub import Repository
from kimcnn_tf.text.texts import Text
from kimcnn_tf.text.tokenizer import Tokenizer

# English corpora have 0.86 to 0.98, and other languages up to 0.67. In a mix, the two sources are
# equally good at about this share.
MIN_ENGLISH_SHARE = 0.8
SAMPLED_TEXTS = 2000
TOKENS_PER_TEXT = 100  # so that a few long texts do not outvote the others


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
