"""The array program in stock TensorFlow operations: the back end of `Tensor`, and the `Encoder`.

It runs eagerly or in a graph, so that a SavedModel or a Keras layer takes raw text.

The fast path and the SavedModel share two more operations. One is the products of word vectors and
filters, whose layout `runtime/table.py` gives. Training precomputes them for the words of one
batch, and the SavedModel for the whole vocabulary.

The other is the bag-of-words branch. The stock layers in `graph.py` count words in a dense matrix
of texts by vocabulary. A sparse product gives the same logits, in memory that follows the tokens.

Shapes: U words, D embedding dimensions, C channels, F feature maps for each width, S slots. A slot
is one offset within the filters of one width.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.export.arrays import (
    Backend,
    KeyLookup,
    Pooling,
    Reduction,
    Tensor,
    as_array,
    rows_of_items,
)
from kimcnn_tf.export.encoder import ArrayEncoder, Words, cut_words, find_shapes, replace_ids
from kimcnn_tf.export.layers import bag_of_words
from kimcnn_tf.export.tokenizer import CodePoints
from kimcnn_tf.runtime.table import slots
from kimcnn_tf.text import patterns
from kimcnn_tf.text.index import find_ids
from kimcnn_tf.text.texts import Limit, to_bytes
from kimcnn_tf.text.vocabulary import Encoder

# TensorFlow pads a table's keys to the longest as it reads them, so longer words are left out.
_MAX_SPAN_BYTES = 64
_OPERATORS: dict[str, Callable[..., tf.Tensor]] = {
    "Add": tf.add,
    "And": tf.logical_and,
    "CumSum": tf.cumsum,
    "Div": tf.divide,
    "Equal": tf.equal,
    "Gather": tf.gather,
    "Greater": tf.greater,
    "GreaterOrEqual": tf.greater_equal,
    "Less": tf.less,
    "LessOrEqual": tf.less_equal,
    "Log": tf.math.log,
    "MatMul": tf.matmul,
    "Max": tf.maximum,
    "Min": tf.minimum,
    "Mod": tf.math.floormod,
    "Mul": tf.multiply,
    "Not": tf.logical_not,
    "Or": tf.logical_or,
    "Range": tf.range,
    "Reshape": tf.reshape,
    "Sqrt": tf.sqrt,
    "Sub": tf.subtract,
    "Sum": lambda *terms: tf.add_n(terms),
    "Unsqueeze": tf.expand_dims,
    "Where": tf.where,
}
# `tf.tensor_scatter_nd_add` and its kind are several times as slow as these.
_SEGMENT_REDUCTIONS = {
    "add": tf.math.unsorted_segment_sum,
    "min": tf.math.unsorted_segment_min,
    "max": tf.math.unsorted_segment_max,
}
_POOLS = {
    "add": tf.math.segment_sum,
    "max": lambda values, rows: tf.maximum(tf.math.segment_max(values, rows), 0.0),
}


class TensorFlowBackend(Backend):
    """Applies each operation at once, in whichever graph is current.

    Attributes:
        tables: The hash tables that were looked up, which an export must initialize.
    """

    def __init__(self) -> None:
        self.tables: dict[KeyLookup, tf.lookup.StaticHashTable] = {}

    def wrap(self, value: tf.Tensor) -> Tensor:
        """Return one of TensorFlow's own tensors as a `Tensor`. An int32 becomes an int64."""
        if value.dtype == tf.int32:
            value = tf.cast(value, tf.int64)
        return Tensor(self, value)

    def constant(self, value: Any) -> Tensor:
        return Tensor(self, tf.constant(as_array(value)))

    def apply(self, name: str, *operands: Any) -> Tensor:
        values = [self.tensor(operand).value for operand in operands]
        return Tensor(self, _OPERATORS[name](*values))

    def floor_divide(self, x: Tensor, divisor: int) -> Tensor:
        if divisor.bit_count() == 1:  # a shift is several times as fast as a division
            return Tensor(self, tf.bitwise.right_shift(x.value, divisor.bit_length() - 1))
        return Tensor(self, x.value // divisor)

    def slice(self, x: Tensor, start: int, stop: int | None) -> Tensor:
        return Tensor(self, x.value[start:stop])

    def cast(self, x: Tensor, dtype: type) -> Tensor:
        return Tensor(self, tf.cast(x.value, dtype))

    def count(self, x: Tensor) -> Tensor:
        if x.value.shape.rank == 1:  # one operation instead of two
            return Tensor(self, tf.size(x.value, tf.int64))
        return Tensor(self, tf.shape(x.value, tf.int64)[0])

    def max(self, x: Tensor, axis: int) -> Tensor:
        return Tensor(self, tf.reduce_max(x.value, axis))

    def nonzero(self, x: Tensor) -> Tensor:
        return Tensor(self, tf.reshape(tf.where(x.value), [-1]))

    def unique(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values, inverse = tf.unique(x.value, tf.int64)
        return Tensor(self, values), Tensor(self, inverse)

    def look_up(self, keys: Tensor, table: KeyLookup) -> Tensor:
        if table not in self.tables:
            with tf.init_scope():  # outside any function or loop, so that all of them share it
                entries = tf.lookup.KeyValueTensorInitializer(table.keys, table.ids)
                self.tables[table] = tf.lookup.StaticHashTable(entries, table.default)
        return self.wrap(self.tables[table].lookup(keys.value))

    def concat(self, parts: Sequence[Any], axis: int) -> Tensor:
        return Tensor(self, tf.concat([self.tensor(part).value for part in parts], axis))

    def full(self, count: Tensor, value: int | float) -> Tensor:
        return Tensor(self, tf.fill([count.value], as_array(value)))

    def scatter(
        self, initial: Tensor, rows: Tensor, values: Tensor, reduction: Reduction
    ) -> Tensor:
        reduced = _SEGMENT_REDUCTIONS[reduction](values.value, rows.value, initial.count().value)
        return self.apply(reduction.capitalize(), initial, Tensor(self, reduced))

    def segment_sum(self, values: Tensor, rows: Tensor, num_rows: Tensor) -> Tensor:
        return Tensor(self, _SEGMENT_REDUCTIONS["add"](values.value, rows.value, num_rows.value))

    def pool(self, values: Tensor, rows: Tensor, num_rows: Tensor, reduction: Pooling) -> Tensor:
        pooled = Tensor(self, _POOLS[reduction](values.value, rows.value))
        num_missing = num_rows - pooled.count()  # it ends at the last row that has values
        return Tensor(self, tf.pad(pooled.value, [[0, num_missing.value], [0, 0]]))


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
            self._word_ids = _ids_of_spans(encoder)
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
        encode = self._encode_by_spans if self.tokenizer.characters else self._encode_by_patterns
        return cut_words(encode(texts), self.tokenizer.limit)

    def _encode_by_spans(self, texts: tf.Tensor) -> Words:
        """Encode with the default tokenizer, one span between spaces at a time.

        No token holds a space, so a span is read alike wherever it stands. Most spans are a word
        of the vocabulary. Only the distinct others go through the array program, which works on
        each character and so takes several times as long.
        """
        wrap = self.backend.wrap
        places, strings, _ = tf.raw_ops.StringSplit(input=tf.strings.lower(texts), delimiter=" ")
        spans = wrap(strings)
        own_ids = spans.look_up(self._word_ids)
        unknown = own_ids.equals(UNKNOWN).nonzero()
        distinct, span_numbers = spans[unknown].unique()
        others = self._array_encoder.encode_whole(self._decode(distinct.value))
        ids, owners = replace_ids(own_ids, unknown, span_numbers, others.ids, others.lengths)
        return Words.from_texts(ids, wrap(places[:, 0])[owners], wrap(texts).count())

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
        return Words.from_texts(ids, wrap(tokens.value_rowids()), wrap(tokens.nrows()))


def _ids_of_spans(encoder: Encoder) -> KeyLookup:
    """Return the id of each word of the vocabulary that, as a span of text, is one token."""
    spans = [span for span in map(to_bytes, encoder.words) if len(span) <= _MAX_SPAN_BYTES]
    tokens = encoder.tokenizer.scan_whole(spans)
    rows = np.flatnonzero(np.diff(tokens.bounds) == 1)
    ids = find_ids(encoder.index.table, tokens.records["key"][tokens.bounds[rows]])
    id_by_span = dict(zip((spans[row] for row in rows), ids.tolist(), strict=True))
    id_by_span[b""] = UNKNOWN  # no span is empty, but no table may be
    return KeyLookup(list(id_by_span), np.array([*id_by_span.values()], np.int32), default=UNKNOWN)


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


def unroll_filters(kernels: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Rearrange the Conv2D kernels [width, D, C, F] into one matrix [D, S * F] for each channel."""
    by_offset = [tf.unstack(kernel) for kernel in kernels]
    widths = [kernel.shape[0] for kernel in kernels]
    by_slot = [by_offset[width_index][offset] for width_index, offset in slots(widths)]
    side_by_side = tf.concat(by_slot, -1)  # [D, C, S * F]
    return tf.unstack(side_by_side, axis=1)


def word_filter_products(channels: Sequence[tf.Tensor], filters: Sequence[tf.Tensor]) -> tf.Tensor:
    """Return each word's product with each slot of each filter, summed over the channels.

    Args:
        channels: Each channel's word vectors [U, D].
        filters: Each channel's matrix [D, S * F] from `unroll_filters`.

    Returns:
        The products [U, S * F].
    """
    return tf.add_n([vectors @ matrix for vectors, matrix in zip(channels, filters, strict=True)])


def linear_logits(words: Words, idf: tf.Tensor, word_scores: tf.Tensor) -> tf.Tensor:
    """Return what the branch adds to the logits, [texts, classes].

    Args:
        words: The texts' words, in TensorFlow's back end.
        idf: Each word's inverse document frequency, [words].
        word_scores: Each word's score for each class, [words, classes].
    """
    bag = bag_of_words(words, Tensor(words.ids.backend, idf))
    matrix = tf.SparseTensor(
        indices=tf.stack([bag.texts.value, bag.ids.value], axis=1),
        values=bag.values.value,
        dense_shape=tf.stack([words.lengths.count().value, idf.shape[0]]),
    )
    return tf.sparse.sparse_dense_matmul(matrix, word_scores)
