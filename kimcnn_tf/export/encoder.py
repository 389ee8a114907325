"""The default tokenizer's `Encoder` as an array program, from code points to word ids."""

from kimcnn_tf.export.arrays import arange
from kimcnn_tf.export.tokenizer import ArrayTokenizer, CodePoints
from kimcnn_tf.export.words import WordFinder, Words
from kimcnn_tf.text.characters import CharacterTable
from kimcnn_tf.text.texts import Limit
from kimcnn_tf.text.vocabulary import Encoder


class ArrayEncoder:
    """Gives the same ids as an encoder, whose tokenizer has the character table `table`."""

    def __init__(self, encoder: Encoder, table: CharacterTable) -> None:
        self._tokenizer = ArrayTokenizer(table)
        self._word_finder = WordFinder(encoder)
        self._limit = encoder.tokenizer.limit

    def encode(self, code_points: CodePoints) -> Words:
        """Return the words of texts that were already cut to the limit's bytes."""
        tokens = self._tokenizer.split(code_points)
        words = self._word_finder.find(tokens, code_points.num_texts)
        return cut_words(words, self._limit)


def cut_words(words: Words, limit: Limit) -> Words:
    """Return the words that the limit keeps of each text."""
    text_starts = words.lengths.cumsum() - words.lengths
    positions = arange(words.ids.count()) - text_starts[words.texts]
    kept = limit.keeps(positions, words.lengths[words.texts]).nonzero()
    return Words(
        ids=words.ids[kept],
        texts=words.texts[kept],
        lengths=words.lengths.at_most(limit.max_tokens),
    )
