"""The network of Kim (2014), arXiv:1408.5882, in stock Keras layers.

This graph is the definition of the model. Every fast path is tested against it.

B texts, T tokens, D dimensions, C channels, F maps for each width.
"""

from __future__ import annotations

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from kimcnn_tf.config import EMBEDDING_RANGE, MODES, OFF, PAD, Architecture

FILTER_RANGE = 0.01  # as in the author's code
HEAD = ("dropout", "hidden", "scores")  # the layers after the sentence vector, in order


def build_graph(
    words: int, dimensions: int, classes: int, architecture: Architecture, seed: int | None
) -> tuple[KerasTensor, KerasTensor]:
    """The ids that go in and the probabilities that come out."""
    seeds = _Seeds(seed)
    ids = keras.Input((None,), dtype="int32", name="ids")  # [B, T]

    channels = []
    for name in MODES[architecture.mode]:
        limit = 0.0 if name == architecture.zero_start else EMBEDDING_RANGE
        embedding = layers.Embedding(
            words,
            dimensions,
            embeddings_initializer=_uniform(limit, seeds.of("embedding")),
            trainable=name == "trained",
            name=name,
        )
        channels.append(ops.expand_dims(embedding(ids), -1))  # [B, T, D, 1]
    image = _concatenate(channels, "channels")  # [B, T, D, C]

    # Padding is a zero vector and gets no gradient, whatever the optimizer.
    is_word = ops.cast(ops.not_equal(ids, PAD), image.dtype)
    image = image * ops.expand_dims(ops.expand_dims(is_word, -1), -1)
    if architecture.embedding_dropout:
        rate = architecture.embedding_dropout
        image = layers.Dropout(rate, seed=seeds.of("noise"), name="embedding_dropout")(image)

    if architecture.encoder == "conv":
        branches = [_branch(image, width, architecture, seeds) for width in architecture.widths]
        x = _concatenate(branches, "sentence")  # [B, F * widths]
    else:
        x = _pool_words(image, is_word, architecture.encoder)  # [B, D * C]
        if architecture.pooled_activation != "linear":
            x = layers.Activation(architecture.pooled_activation, name="pooled")(x)

    x = layers.Dropout(architecture.dropout, seed=seeds.of("dropout"), name="dropout")(x)
    if architecture.hidden_layer:
        initializer = keras.initializers.GlorotUniform(seeds.of("hidden"))
        units = max(x.shape[-1] // 2, 1)
        x = layers.Dense(units, "relu", kernel_initializer=initializer, name="hidden")(x)
    norm, start = architecture.max_norm, keras.initializers.GlorotUniform(seeds.of("scores"))
    probabilities = layers.Dense(
        classes,
        "sigmoid" if architecture.multi_label else "softmax",
        kernel_initializer="zeros" if architecture.zero_start == "scores" else start,
        kernel_constraint=keras.constraints.MaxNorm(norm, axis=0) if norm != OFF else None,
        name="scores",
    )(x)
    return ids, probabilities


def _branch(
    image: KerasTensor, width: int, architecture: Architecture, seeds: _Seeds
) -> KerasTensor:
    padding = (architecture.left_padding(width), architecture.right_padding(width)), (0, 0)
    x = layers.ZeroPadding2D(padding, name=f"pad_{width}")(image)
    x = layers.Conv2D(
        architecture.maps,
        (width, image.shape[2]),
        strides=(architecture.stride, 1),
        activation=architecture.activation,
        kernel_initializer=_uniform(FILTER_RANGE, seeds.of(f"conv_{width}")),
        name=f"conv_{width}",
    )(x)  # [B, windows, 1, F]
    return layers.GlobalMaxPooling2D(name=f"max_{width}")(x)  # [B, F]


def _pool_words(image: KerasTensor, is_word: KerasTensor, encoder: str) -> KerasTensor:
    """The baselines without a convolution."""
    x = layers.Reshape((-1, image.shape[2] * image.shape[3]), name="words")(image)
    if encoder == "max":
        return layers.GlobalMaxPooling1D(name="sentence")(layers.ZeroPadding1D((0, 1))(x))
    return ops.sum(x, axis=1) / ops.maximum(ops.sum(is_word, axis=1, keepdims=True), 1)


def _concatenate(parts: list[KerasTensor], name: str) -> KerasTensor:
    return layers.Concatenate(name=name)(parts) if len(parts) > 1 else parts[0]


def _uniform(limit: float, seed: int | None) -> keras.Initializer:
    return keras.initializers.RandomUniform(-limit, limit, seed=seed)


class _Seeds:
    """A seed for each part by name, so that a part starts the same in every mode."""

    def __init__(self, seed: int | None) -> None:
        self.seed = seed

    def of(self, part: str) -> int | None:
        if self.seed is None:
            return None
        return int(np.random.default_rng([self.seed, *part.encode()]).integers(2**30))
