"""From raw texts to probabilities, in stock TensorFlow operations.

A text becomes word ids. Each id selects a row of the precomputed table, which holds the word's
products with all the filters (`runtime/table.py` gives the layout). Those are summed over each
window and max-pooled into a sentence vector, which the dense layers turn into logits. A
bag-of-words branch, if the model has one, scores the same ids and adds to those logits.

Shapes: B texts, V words in the vocabulary, D embedding dimensions, K filter widths, F feature maps
for each width, S slots (the sum of the widths).
"""

import math
import uuid
from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from kimcnn_tf.config import MODES, PAD, Architecture
from kimcnn_tf.export.arrays import Tensor
from kimcnn_tf.export.encoder import Words
from kimcnn_tf.export.layers import JoinedTexts, Windows
from kimcnn_tf.export.tensorflow_arrays import (
    GraphEncoder,
    linear_logits,
    unroll_filters,
    word_filter_products,
)
from kimcnn_tf.runtime.table import BLOCK, slots, table_shape
from kimcnn_tf.store.model import IDF, WORD_SCORES, Model
from kimcnn_tf.store.tensors import CHANGES, SCALE_SUFFIX, TensorLocation

v1 = tf.compat.v1

CHUNK_BYTES = 16_000  # a request is computed in chunks of about this much text, to bound its memory
PARALLEL_CHUNKS = 4  # chunks in progress at once, so that a large request uses several cores
BYTES_PER_TEXT = 8  # added to each text's size, because even an empty text takes memory
MAX_OUTPUT_BYTES = 100_000_000  # a request whose answer would be larger is refused
BYTES_PER_CLASS = 40  # in an answer: about a name and a score
BYTES_PER_FEATURE = 4  # in an answer: a float32

# The windows of one width that are computed at once, which bounds the memory for a long text.
BLOCK_WINDOWS = 8192


class WeightsFile:
    """Builds the operations that decode arrays from the weights file.

    Args:
        content: The file's bytes, as a scalar string tensor.
        places: Where each array lies in those bytes, by the array's name.
    """

    def __init__(self, content: tf.Tensor, places: dict[str, TensorLocation]) -> None:
        self.content = content
        self.places = places

    def read(self, name: str) -> tf.Tensor:
        """Return a whole array, in float32."""
        shape = self.places[name].shape
        array = self.read_rows(name, first_row=tf.constant(0), num_rows=shape[0])
        return tf.reshape(array, shape)

    def read_rows(self, name: str, first_row: tf.Tensor, num_rows: int) -> tf.Tensor:
        """Return `num_rows` rows of an array in float32, or fewer if the array ends sooner."""
        place = self.places[name]
        row_shape = place.shape[1:]
        row_bytes = place.dtype.itemsize * math.prod(row_shape)
        start = tf.minimum(place.start + row_bytes * tf.cast(first_row, tf.int64), place.end)
        length = tf.minimum(place.end - start, row_bytes * num_rows)
        raw = tf.strings.substr(self.content, start, length)
        numbers = tf.io.decode_raw(raw, tf.as_dtype(place.dtype))
        rows = tf.cast(tf.reshape(numbers, [-1, *row_shape]), tf.float32)
        is_quantized = name + SCALE_SUFFIX in self.places
        if is_quantized:
            return rows * self.read_rows(name + SCALE_SUFFIX, first_row, num_rows)
        return rows

    def zeros_after_read(self, shape: Sequence[int]) -> tf.Tensor:
        """Return float32 zeros whose shape depends on the file read.

        TensorFlow would turn plain zeros into a constant, and keep that in memory for good.
        """
        zero = tf.strings.length(tf.strings.substr(self.content, 0, 0))
        return tf.zeros(zero + shape)


def compute_on_load(value: tf.Tensor) -> tf.Tensor:
    """Return a tensor equal to `value`, computed once when the model loads and then kept."""
    # Models in one process must not share a variable's name.
    name = f"loaded_{uuid.uuid4().hex}"
    variable = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=name)
    assign = tf.raw_ops.AssignVariableOp(resource=variable, value=value)
    # A loader runs this collection, which is how it fills lookup tables too.
    v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, assign)
    kept = tf.raw_ops.ReadVariableOp(resource=variable, dtype=value.dtype)
    return tf.ensure_shape(kept, value.shape)


class TextFeatures(NamedTuple):
    """All that the output layers need to know of a request's texts."""

    vectors: tf.Tensor  # [B, K * F] the sentence vectors, after bias and activation
    linear_logits: tf.Tensor  # [B, num_classes] from the bag-of-words branch, or [B, 0] without one


class TextGraph:
    """Builds the serving operations of one model in the current TensorFlow graph.

    Attributes:
        table: The precomputed products [V, S * F], filled when the SavedModel loads.
        num_features: The length of a sentence vector.
        max_texts: The most texts that one request may hold.
    """

    def __init__(self, model: Model, weights_file: WeightsFile) -> None:
        self.model = model
        self.architecture = model.settings
        self.encoder = GraphEncoder(model.encoder())
        self.table = self._precompute_table(weights_file)
        if model.weights.linear:
            self._idf = compute_on_load(weights_file.read(IDF))
            self._word_scores = compute_on_load(weights_file.read(WORD_SCORES))
        self.num_features = len(model.weights.head[0].kernel)
        output_bytes_per_text = max(
            BYTES_PER_FEATURE * self.num_features, BYTES_PER_CLASS * len(model.classes)
        )
        self.max_texts = MAX_OUTPUT_BYTES // output_bytes_per_text

    def features(self, texts: tf.Tensor) -> TextFeatures:
        """Return the sentence vectors and the bag-of-words branch's logits of the strings [B]."""
        with tf.control_dependencies([self._assert_request_size(texts)]):
            # The tokenizer reads no more of a text than `max_bytes`.
            text_bytes = tf.minimum(
                tf.strings.length(texts), self.encoder.tokenizer.limit.max_bytes
            )
        pooled, branch_logits = self._compute_in_chunks(texts, _chunk_bounds(text_bytes))
        filters = self.model.weights.filters
        if filters:
            pooled += tf.concat([layer.bias for layer in filters], 0)
        activation = keras.activations.get(self.architecture.feature_activation)
        return TextFeatures(vectors=activation(pooled), linear_logits=branch_logits)

    def probabilities(self, features: TextFeatures) -> tf.Tensor:
        """Apply the dense layers, add the branch, and return the probabilities [B, num_classes]."""
        vectors = features.vectors
        head = self.model.weights.head
        for hidden_layer in head[:-1]:
            vectors = tf.nn.relu(vectors @ hidden_layer.kernel + hidden_layer.bias)
        output_layer = head[-1]
        logits = vectors @ output_layer.kernel + output_layer.bias
        if self.model.weights.linear:
            logits += features.linear_logits
        return getattr(tf.nn, self.architecture.output_activation)(logits)

    def _assert_request_size(self, texts: tf.Tensor) -> tf.Operation:
        """Return an operation that fails if the request has too many texts."""
        num_texts = tf.size(texts)
        message = (
            f"A request may hold {self.max_texts:,} texts at most. Split this one into smaller "
            "requests. Its number of texts is:"
        )
        return tf.raw_ops.Assert(
            condition=num_texts <= self.max_texts, data=[tf.constant(message), num_texts]
        )

    def _compute_in_chunks(
        self, texts: tf.Tensor, bounds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the pooled values and the branch's logits, computed a chunk of texts at a time."""
        num_chunks = tf.size(bounds) - 1

        def compute_chunk(
            index: tf.Tensor, pooled: tf.TensorArray, logits: tf.TensorArray
        ) -> tuple:
            words = self.encoder.encode(texts[bounds[index] : bounds[index + 1]])
            pooled = pooled.write(index, convolve_and_pool(words, self.table, self.architecture))
            logits = logits.write(index, self._linear_logits(words))
            return index + 1, pooled, logits

        def results(num_columns: int) -> tf.TensorArray:
            shape = [None, num_columns]
            return tf.TensorArray(tf.float32, num_chunks, infer_shape=False, element_shape=shape)

        num_logits = len(self.model.classes) if self.model.weights.linear else 0
        _, pooled, logits = tf.while_loop(
            cond=lambda index, *_: index < num_chunks,
            body=compute_chunk,
            loop_vars=(0, results(self.num_features), results(num_logits)),
            parallel_iterations=PARALLEL_CHUNKS,
        )
        return pooled.concat(), logits.concat()

    def _linear_logits(self, words: Words) -> tf.Tensor:
        """Return the bag-of-words branch's logits [B, num_classes], or [B, 0] without a branch."""
        if self.model.weights.linear:
            return linear_logits(words, self._idf, self._word_scores)
        return tf.zeros([tf.size(words.lengths.value), 0])

    def _precompute_table(self, weights_file: WeightsFile) -> tf.Tensor:
        """Return the table [V, S * F], which is filled when the SavedModel loads.

        It is filled a block of words at a time, so that loading needs little more memory than the
        table itself.
        """
        num_words, num_columns = table_shape(self.model)
        filters = None
        if self.model.weights.filters:
            widths = self.architecture.widths
            kernels = [weights_file.read(f"conv_{width}/kernel") for width in widths]
            filters = unroll_filters(kernels)

        def fill_block(index: tf.Tensor, table: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            first_id = index * BLOCK
            channels = self._read_channels(weights_file, first_id)
            if filters is not None:
                products = word_filter_products(channels, filters)
            else:  # the baselines pool the word vectors themselves
                products = tf.reshape(tf.stack(channels, -1), [-1, num_columns])
            word_ids = tf.range(tf.shape(channels[0])[0]) + first_id
            is_word = tf.cast(tf.not_equal(word_ids, PAD), tf.float32)
            rows = products * is_word[:, None]
            # The table is a tensor, because a variable that was changed in part is copied whole
            # at every read.
            return index + 1, tf.tensor_scatter_nd_update(table, word_ids[:, None], rows)

        shape = [num_words, num_columns]
        num_blocks = math.ceil(num_words / BLOCK)
        _, table = tf.while_loop(
            cond=lambda index, _: index < num_blocks,
            body=fill_block,
            loop_vars=(0, weights_file.zeros_after_read(shape)),
            parallel_iterations=1,
        )
        return compute_on_load(tf.ensure_shape(table, shape))

    def _read_channels(self, weights_file: WeightsFile, first_id: tf.Tensor) -> list[tf.Tensor]:
        """Return each channel's vectors for the block of words that starts at `first_id`."""
        first_name, *other_names = (f"{name}/embeddings" for name in MODES[self.architecture.mode])
        first = weights_file.read_rows(first_name, first_id, BLOCK)
        if not other_names:
            return [first]
        # The trained channel omits trailing rows that equal the frozen channel's.
        has_changes = CHANGES in weights_file.places
        trained = weights_file.read_rows(
            CHANGES if has_changes else other_names[0], first_id, BLOCK
        )
        count = tf.shape(trained)[0]
        if has_changes:
            trained += first[:count]
        return [first, tf.concat([trained, first[count:]], 0)]


def _chunk_bounds(text_bytes: tf.Tensor) -> tf.Tensor:
    """Group consecutive texts into chunks of about `CHUNK_BYTES`, given each text's size.

    Returns:
        The index of each chunk's first text, followed by the number of texts.
    """
    costs = tf.cast(text_bytes + BYTES_PER_TEXT, tf.int64)
    total = tf.reduce_sum(costs)
    # Each chunk has a fixed cost, so the chunks are equal, and none is a small remainder.
    num_chunks = (total + CHUNK_BYTES // 2) // CHUNK_BYTES
    chunk_of_text = tf.cumsum(costs, exclusive=True) * num_chunks // total
    texts_per_chunk = tf.unique_with_counts(chunk_of_text).count
    return tf.pad(tf.cumsum(texts_per_chunk), [[1, 0]])


def convolve_and_pool(words: Words, table: tf.Tensor, architecture: Architecture) -> tf.Tensor:
    """Apply every filter to the texts, and pool its values over each text's windows.

    Args:
        words: The texts' words.
        table: The precomputed products [V, S * F].

    Returns:
        The pooled values [B, K * F], before the bias.
    """
    backend = words.ids.backend
    widths = architecture.window_widths
    slot_order = slots(widths)
    num_slots = len(slot_order)
    num_maps = table.shape[1] // num_slots
    # [V * S, F]: a word's products for one slot are in row `word_id * S + slot`.
    products = Tensor(backend, table).reshape([-1, num_maps])
    joined = JoinedTexts(words, architecture)
    first_rows = joined.ids * num_slots
    windows = [joined.windows(width) for width in widths]

    def pool_block(width_index: int, block: slice) -> tf.Tensor:
        """Return [B, F] for a block of one width's windows, with 0 for a text that has none."""
        in_block = Windows(*(Tensor(backend, each.value[block]) for each in windows[width_index]))
        offsets = range(widths[width_index])
        own_slots = [slot_order.index((width_index, offset)) for offset in offsets]
        return joined.pool(in_block, products, first_rows, own_slots).value

    combine = tf.add if architecture.encoder == "mean" else tf.maximum

    def add_block(first_window: tf.Tensor, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        block = slice(first_window, first_window + BLOCK_WINDOWS)
        block_pooled = tf.concat([pool_block(i, block) for i in range(len(widths))], 1)
        return block.stop, combine(pooled, block_pooled)

    num_features = len(widths) * num_maps
    num_windows = tf.reduce_max([tf.size(of_width.starts.value) for of_width in windows])
    _, pooled = tf.while_loop(
        cond=lambda first_window, _: first_window < num_windows,
        body=add_block,
        loop_vars=(0, tf.zeros([tf.size(words.lengths.value), num_features])),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, num_features])),
        parallel_iterations=1,
    )
    return pooled
