"""The convolution, the pooling and the input of the bag-of-words branch, as an array program.

A window's value is the sum, over its offsets, of `vector(word) · filter[offset]`. Given those
products for every word, convolving is only gathering and adding.

Shapes: B texts, W windows, F feature maps for each width.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kimcnn_tf.config import Architecture
from kimcnn_tf.export.arrays import Tensor, arange, full, rows_of_items, scatter, segment_sum
from kimcnn_tf.export.encoder import Words
from kimcnn_tf.runtime.scorer import MIN_NORM

_ID_LIMIT = 2**31  # above every word id


class Windows(NamedTuple):
    """Windows of one width, in the order of their texts."""

    starts: Tensor  # [W] each window's first position in the joined texts
    texts: Tensor  # [W] the text that each window belongs to


class JoinedTexts:
    """The texts of a batch end to end, with padding before, between and after them.

    Attributes:
        ids: The word id at each position, which is 0 for the padding.
    """

    def __init__(self, words: Words, architecture: Architecture) -> None:
        self._architecture = architecture
        self._lengths = words.lengths
        gap = architecture.right_padding(max(architecture.window_widths))
        num_words = words.ids.count()
        positions = arange(num_words) + (words.texts + 1) * gap
        num_positions = num_words + (words.lengths.count() + 1) * gap
        self.ids = segment_sum(words.ids, positions, num_positions)
        self._text_starts = (words.lengths + gap).cumsum() - words.lengths

    def windows(self, width: int) -> Windows:
        """Return the windows of this width that begin before their text ends."""
        stride = self._architecture.window_stride
        left_padding = self._architecture.left_padding(width)
        counts = (self._lengths + (left_padding + stride - 1)) // stride
        ends = counts.cumsum()
        texts = rows_of_items(ends)
        # A text's shift leads from the batch's evenly spaced windows to their own positions.
        shifts = self._text_starts - left_padding - (ends - counts) * stride
        return Windows(starts=arange(texts.count()) * stride + shifts[texts], texts=texts)

    def pool(
        self, windows: Windows, products: Tensor, first_rows: Tensor, slots: Sequence[int]
    ) -> Tensor:
        """Sum the products over each window, and pool each text's windows, [B, F].

        Args:
            windows: All the windows of one width, or some of them.
            products: [rows, F], the products of words with filters, and zeros for the padding.
            first_rows: The first row of `products` for the word at each position.
            slots: For each offset in a window, the distance from a word's first row to its own.
        """
        backend = products.backend
        terms = [
            products[first_rows[windows.starts + offset] + slot]
            for offset, slot in enumerate(slots)
        ]
        values = backend.apply("Sum", *terms)  # [W, F]
        num_texts = self._lengths.count()
        if self._architecture.encoder != "mean":
            # The 0 that a maximum begins at stands for the text's window of padding alone.
            return backend.pool(values, windows.texts, num_texts, "max")
        sums = backend.pool(values, windows.texts, num_texts, "add")
        return sums / self._lengths.at_least(1).to_float().column()


class BagOfWords(NamedTuple):
    """A sparse matrix of texts by words, with an entry for each distinct word of each text."""

    texts: Tensor
    ids: Tensor
    values: Tensor


def bag_of_words(words: Words, idf: Tensor) -> BagOfWords:
    """Return each text's TF-IDF vector at length 1, as `LinearBranch` defines it.

    Args:
        words: The texts' words.
        idf: The inverse document frequency of each word in the vocabulary.
    """
    # One number stands for each pair of a text and a word, so that the pairs can be counted.
    pairs, pair_of_word = (words.texts * _ID_LIMIT + words.ids).unique()
    counts = segment_sum(1, pair_of_word, pairs.count())
    texts = pairs // _ID_LIMIT
    ids = pairs % _ID_LIMIT

    tf_idf = (counts.to_float().log() + 1.0) * idf[ids]
    squared_norms = scatter(full(words.lengths.count(), 0.0), texts, tf_idf * tf_idf, "add")
    norms = squared_norms.at_least(MIN_NORM**2).sqrt()
    return BagOfWords(texts=texts, ids=ids, values=tf_idf / norms[texts])
