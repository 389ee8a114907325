"""The network of Kim (2014), arXiv:1408.5882, in stock Keras layers.

This graph is the definition of the model. Every fast path is tested against it.

Shapes: B texts, T tokens, V words in the vocabulary, D embedding dimensions, C channels, K filter
widths, F feature maps for each width.
"""

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from kimcnn_tf.config import EMBEDDING_RANGE, MODES, OFF, PAD, Architecture

FILTER_RANGE = 0.01  # filters start uniform within this, as in the author's code
UNTRAINED = "untrained"  # the layer that holds a trained channel's other words, if any does


def build_graph(
    num_words: int,
    dimensions: int,
    num_classes: int,
    architecture: Architecture,
    seed: int | None,
    linear: bool,
    num_trained_words: int | None = None,
) -> tuple[KerasTensor, KerasTensor]:
    """Connect the layers, and return the graph's input and output.

    Args:
        num_words: The size of the vocabulary, with the padding.
        dimensions: The length of a word vector.
        seed: Fixes the initial weights and the dropout masks, unless it is None.
        linear: Whether a bag-of-words branch adds its logits to the CNN's.
        num_trained_words: As for `build_features`.

    Returns:
        The word ids [B, T] and the probabilities [B, num_classes].
    """
    ids = keras.Input((None,), dtype="int32", name="ids")  # [B, T]
    sentence = build_features(ids, num_words, dimensions, architecture, seed, num_trained_words)

    activation = architecture.output_activation
    if not linear:
        return ids, _classify(sentence, num_classes, activation, architecture, seed)
    cnn_logits = _classify(sentence, num_classes, "linear", architecture, seed)
    linear_logits = _score_bag_of_words(ids, _is_word(ids, sentence.dtype), num_words, num_classes)
    logits = layers.Add(name="logits")([cnn_logits, linear_logits])
    return ids, layers.Activation(activation, name="probabilities")(logits)


def build_features(
    ids: KerasTensor,
    num_words: int,
    dimensions: int,
    architecture: Architecture,
    seed: int | None,
    num_trained_words: int | None = None,
) -> KerasTensor:
    """Connect the layers from word ids [B, T] to the pooled features [B, K * F].

    With `num_trained_words`, only that many first words can be trained. Most of a vocabulary is
    pretrained words that no training text has, and an optimizer's time and memory follow its rows.
    """
    embedded = _embed(ids, num_words, dimensions, architecture, seed, num_trained_words)

    # Padding is a zero vector and gets no gradient, whatever the optimizer.
    is_word = _is_word(ids, embedded.dtype)
    embedded = embedded * ops.expand_dims(ops.expand_dims(is_word, -1), -1)
    if architecture.embedding_dropout:
        embedded = layers.Dropout(
            architecture.embedding_dropout,
            seed=_layer_seed(seed, "noise"),
            name="embedding_dropout",
        )(embedded)

    if architecture.encoder == "conv":
        branches = [
            _convolve_and_pool(embedded, width, architecture, seed) for width in architecture.widths
        ]
        sentence = _concatenate(branches, "sentence")  # [B, K * F]
    else:
        sentence = _pool_words(embedded, is_word, architecture.encoder)  # [B, D * C]
        if architecture.pooled_activation != "linear":
            sentence = layers.Activation(architecture.pooled_activation, name="pooled")(sentence)

    return sentence


def _is_word(ids: KerasTensor, dtype: str) -> KerasTensor:
    """Return 1 for each token and 0 for the padding, [B, T]."""
    return ops.cast(ops.not_equal(ids, PAD), dtype)


def _embed(
    ids: KerasTensor,
    num_words: int,
    dimensions: int,
    architecture: Architecture,
    seed: int | None,
    num_trained_words: int | None,
) -> KerasTensor:
    """Look the ids up in each channel's embedding, and stack the vectors as [B, T, D, C]."""

    def look_up(name: str, ids: KerasTensor, num_rows: int) -> KerasTensor:
        is_zero = name == architecture.zero_start or (
            name == UNTRAINED and architecture.mode != "rand"
        )
        limit = 0.0 if is_zero else EMBEDDING_RANGE
        embedding = layers.Embedding(
            num_rows,
            dimensions,
            embeddings_initializer=_uniform(limit, _layer_seed(seed, "embedding")),
            trainable=name == "trained",
            name=name,
        )
        return ops.expand_dims(embedding(ids), -1)  # [B, T, D, 1]

    channels = []
    for name in MODES[architecture.mode]:
        if name == "frozen" or not num_trained_words or num_trained_words == num_words:
            channels.append(look_up(name, ids, num_words))
            continue
        # The other words keep their first vectors, which the frozen channel may have already.
        is_trained = ops.expand_dims(ops.expand_dims(ids < num_trained_words, -1), -1)
        trained = look_up(name, ops.minimum(ids, num_trained_words - 1), num_trained_words)
        if architecture.channels_start_alike:
            untrained = channels[0]
        else:
            untrained = look_up(UNTRAINED, ids, num_words)
        channels.append(ops.where(is_trained, trained, untrained))
    return _concatenate(channels, "channels")


def _convolve_and_pool(
    embedded: KerasTensor, width: int, architecture: Architecture, seed: int | None
) -> KerasTensor:
    """Apply the filters of one width, and return each one's maximum over the text, [B, F]."""
    token_padding = (architecture.left_padding(width), architecture.right_padding(width))
    padded = layers.ZeroPadding2D((token_padding, (0, 0)), name=f"pad_{width}")(embedded)
    dimensions = embedded.shape[2]
    feature_maps = layers.Conv2D(
        architecture.maps,
        kernel_size=(width, dimensions),
        strides=(architecture.stride, 1),
        activation=architecture.activation,
        kernel_initializer=_uniform(FILTER_RANGE, _layer_seed(seed, f"conv_{width}")),
        name=f"conv_{width}",
    )(padded)  # [B, windows, 1, F]
    return layers.GlobalMaxPooling2D(name=f"max_{width}")(feature_maps)


def _pool_words(embedded: KerasTensor, is_word: KerasTensor, encoder: str) -> KerasTensor:
    """Return the maximum or the mean of the word vectors, for the baselines without filters."""
    _, _, dimensions, num_channels = embedded.shape
    vectors = layers.Reshape((-1, dimensions * num_channels), name="words")(embedded)
    if encoder == "max":
        # Every text gets some padding, so that its maximum does not depend on the batch.
        padded = layers.ZeroPadding1D((0, 1))(vectors)
        return layers.GlobalMaxPooling1D(name="sentence")(padded)
    total = ops.sum(vectors, axis=1)
    lengths = ops.sum(is_word, axis=1, keepdims=True)
    return total / ops.maximum(lengths, 1)


def _score_bag_of_words(
    ids: KerasTensor, is_word: KerasTensor, num_words: int, num_classes: int
) -> KerasTensor:
    """Return a linear model's logits [B, num_classes] for the texts' TF-IDF vectors.

    This branch is fitted apart from the CNN, so its weights are frozen. They start at zero.
    """
    count_words = layers.CategoryEncoding(num_words, output_mode="count", name="word_counts")
    counts = count_words(ids, count_weights=is_word)  # [B, V]
    # This is 1 + log(count) for a word that occurs, and 0 for any other.
    damped_counts = ops.minimum(counts, 1.0) + ops.log(ops.maximum(counts, 1.0))
    tf_idf = layers.EinsumDense(
        "bv,v->bv", output_shape=num_words, kernel_initializer="zeros", trainable=False, name="idf"
    )(damped_counts)
    bag_of_words = layers.UnitNormalization(name="bag_of_words")(tf_idf)
    return layers.Dense(
        num_classes, use_bias=False, kernel_initializer="zeros", trainable=False, name="word_scores"
    )(bag_of_words)


def _classify(
    sentence: KerasTensor,
    num_classes: int,
    activation: str,
    architecture: Architecture,
    seed: int | None,
) -> KerasTensor:
    """Apply dropout, the hidden layer if there is one, and the output layer with `activation`."""
    features = layers.Dropout(
        architecture.dropout, seed=_layer_seed(seed, "dropout"), name="dropout"
    )(sentence)
    if architecture.hidden_layer:
        features = layers.Dense(
            units=max(features.shape[-1] // 2, 1),
            activation="relu",
            kernel_initializer=keras.initializers.GlorotUniform(_layer_seed(seed, "hidden")),
            name="hidden",
        )(features)

    if architecture.zero_start == "scores":
        initializer = keras.initializers.Zeros()
    else:
        initializer = keras.initializers.GlorotUniform(_layer_seed(seed, "scores"))
    constraint = None
    if architecture.max_norm != OFF:
        constraint = keras.constraints.MaxNorm(architecture.max_norm, axis=0)
    return layers.Dense(
        units=num_classes,
        activation=activation,
        kernel_initializer=initializer,
        kernel_constraint=constraint,
        name="scores",
    )(features)


def _concatenate(tensors: list[KerasTensor], name: str) -> KerasTensor:
    """Join the tensors along their last axis. A single tensor needs no layer."""
    if len(tensors) == 1:
        return tensors[0]
    return layers.Concatenate(name=name)(tensors)


def _uniform(limit: float, seed: int | None) -> keras.Initializer:
    return keras.initializers.RandomUniform(-limit, limit, seed=seed)


def _layer_seed(seed: int | None, name: str) -> int | None:
    """Derive a layer's seed from a name, so that the layer starts the same in every mode."""
    if seed is None:
        return None
    generator = np.random.default_rng([seed, *name.encode()])
    return int(generator.integers(2**30))
