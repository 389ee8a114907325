"""The `Encoder` in stock TensorFlow operations, so that a SavedModel or a layer takes raw text."""

import numpy as np
import tensorflow as tf

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.export.arrays import KeyLookup, rows_of_items
from kimcnn_tf.export.encoder import ArrayEncoder, cut_words
from kimcnn_tf.export.tensorflow_arrays import TensorFlowBackend
from kimcnn_tf.export.tokenizer import CodePoints
from kimcnn_tf.export.words import Words, find_shapes
from kimcnn_tf.text import patterns
from kimcnn_tf.text.texts import Limit
from kimcnn_tf.text.vocabulary import Encoder


class GraphEncoder:
    """Turns a tensor of texts into the word ids that `encoder` gives.

    Attributes:
        backend: Holds the hash tables, each of which is made at its first use.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.tokenizer = encoder.tokenizer
        self.backend = TensorFlowBackend()
        self._shape_ids = encoder.shape_ids
        if self.tokenizer.characters:
            self._array_encoder = ArrayEncoder(encoder, self.tokenizer.characters)
        else:
            ids = np.arange(len(encoder.words), dtype=np.int32)
            self._word_ids = KeyLookup(list(encoder.words), ids, default=UNKNOWN)

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Return the int32 word ids [texts, (words)] of a vector of strings."""
        words = self.encode(texts)
        ids = tf.cast(words.ids.value, tf.int32)
        return tf.RaggedTensor.from_row_lengths(ids, words.lengths.value, validate=False)

    # No branch depends on a tensor, so AutoGraph would only slow the tracing down.
    @tf.autograph.experimental.do_not_convert
    def encode(self, texts: tf.Tensor) -> Words:
        """Return the words of a vector of strings."""
        texts = _cut_bytes(texts, self.tokenizer.limit)
        if self.tokenizer.characters:
            return self._array_encoder.encode(self._decode(texts))
        return self._encode_by_patterns(texts)

    def _decode(self, texts: tf.Tensor) -> CodePoints:
        """Return the texts' code points. Invalid UTF-8 becomes U+FFFD."""
        spaced = tf.strings.join([" ", texts])
        bounds, codes = tf.raw_ops.UnicodeDecode(input=spaced, input_encoding="UTF-8")
        ends = self.backend.wrap(bounds[1:])
        return CodePoints(
            codes=self.backend.wrap(codes), texts=rows_of_items(ends), num_texts=ends.count()
        )

    def _encode_by_patterns(self, texts: tf.Tensor) -> Words:
        """Encode with one of the tokenizers of `text/patterns.py`."""
        wrap = self.backend.wrap
        tokens = patterns.tokenize(texts, self.tokenizer.name)
        ids = wrap(tokens.values).look_up(self._word_ids)
        if (self._shape_ids != UNKNOWN).any():
            num_digits, num_letters = patterns.count_digits_and_letters(tokens.values)
            shape_ids = find_shapes(wrap(num_digits), wrap(num_letters), self._shape_ids)
            ids = ids.equals(UNKNOWN).where(shape_ids, ids)
        words = Words.from_texts(ids, wrap(tokens.value_rowids()), wrap(tokens.nrows()))
        return cut_words(words, self.tokenizer.limit)


def _cut_bytes(texts: tf.Tensor, limit: Limit) -> tf.Tensor:
    """Cut each text as `Limit.cut_bytes` does."""
    starts = tf.strings.substr(texts, 0, limit.max_bytes)
    if not limit.keeps_end:
        return starts
    half = limit.max_bytes // 2
    lengths = tf.strings.length(texts)
    end_lengths = tf.minimum(lengths, half)
    ends = tf.strings.substr(texts, lengths - end_lengths, end_lengths)
    both_ends = tf.strings.join([tf.strings.substr(texts, 0, half), ends], separator=" ")
    return tf.where(lengths > limit.max_bytes, both_ends, starts)
