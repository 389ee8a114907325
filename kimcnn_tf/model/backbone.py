"""The network up to its pooled features, as a Keras model that can take the fast path."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import keras
import tensorflow as tf

from kimcnn_tf.config import ACTIVATIONS, MODES, OFF, Architecture
from kimcnn_tf.model.fast import sentence_vectors
from kimcnn_tf.model.graph import build_features

# The attributes that can be changed on a built layer, and on one of its weights.
_LAYER_ATTRIBUTES = (
    "trainable",
    "rate",
    "activation",
    "dtype_policy",
    "activity_regularizer",
    "kernel_regularizer",
    "bias_regularizer",
    "embeddings_regularizer",
    "kernel_constraint",
    "bias_constraint",
    "embeddings_constraint",
)
_WEIGHT_ATTRIBUTES = ("trainable", "regularizer", "constraint")


class Backbone(keras.Model):
    """What `KimEncoder` and `KimCNN` share: the layers from word ids to pooled features.

    Attributes:
        architecture: The checked settings of the network.
        fast_path: Set this to False, before `compile`, to compute everything by the stock layers.
    """

    architecture: Architecture
    seed: int | None
    fast_path = True

    @property
    def embeddings(self) -> list[keras.layers.Embedding]:
        """The embedding layer of each channel, with the frozen one first."""
        return [self.get_layer(name) for name in MODES[self.architecture.mode]]

    @property
    def convolutions(self) -> list[keras.layers.Conv2D]:
        """The convolution of each width. The "max" and "mean" encoders have none."""
        if self.architecture.encoder != "conv":
            return []
        return [self.get_layer(f"conv_{width}") for width in self.architecture.widths]

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, and what a user may have changed in the layers."""
        return {
            "words": self.embeddings[0].input_dim,
            "dimensions": self.embeddings[0].output_dim,
            "architecture": dataclasses.asdict(self.architecture),
            "seed": self.seed,
            "name": self.name,
            "trainable": self.trainable,
            "fast_path": self.fast_path,
            "layer_attributes": describe_layers(self),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Backbone:
        """Rebuild a model from the result of `get_config`."""
        arguments = dict(config)
        fast_path = arguments.pop("fast_path")
        layer_attributes = arguments.pop("layer_attributes")
        model = cls(**arguments)
        model.fast_path = fast_path
        restore_layers(model, layer_attributes)
        return model

    def _fast_features(self, ids: tf.Tensor, training: bool) -> tf.Tensor:
        """Return the pooled features [B, K * F] by the fast path."""
        embedding_dropout = None
        if training and self.architecture.embedding_dropout:
            dropout_layer = self.get_layer("embedding_dropout")
            embedding_dropout = functools.partial(dropout_layer, training=True)
        return sentence_vectors(
            ids, self._look_up, self.convolutions, self.architecture, embedding_dropout
        )

    def _look_up(self, word_ids: tf.Tensor) -> list[tf.Tensor]:
        """Return each channel's vectors for some words."""
        # Gathering from the variable itself spares a copy of the whole embedding matrix.
        return [tf.gather(layer.embeddings.value, word_ids) for layer in self.embeddings]

    def _fast_path_is_exact(self) -> bool:
        """Return whether the fast path honours the model as it is now, after any user's changes."""
        if self.architecture.encoder != "conv" or not self.fast_path:
            return False
        # The fast path pools before the activation, which is right only if that never decreases.
        monotonic = [keras.activations.get(name) for name in ACTIVATIONS]
        if any(conv.activation not in monotonic for conv in self.convolutions):
            return False
        return all(map(_is_plain, self._bypassed_layers()))

    def _bypassed_layers(self) -> list[keras.Layer]:
        """Return the layers that the fast path does not call."""
        return [layer for layer in self.layers if not isinstance(layer, keras.layers.InputLayer)]


@keras.saving.register_keras_serializable("kimcnn_tf")
class KimEncoder(Backbone):
    """Kim's CNN from word ids to pooled features, for use inside any Keras model.

    Called for training, it takes the fast path. Otherwise it runs the stock layers, which any
    export can hold. `build_encoder` is the usual way to make one.

    Args:
        words: The number of words in the vocabulary, with the padding.
        dimensions: The length of a word vector.
        architecture: `mode` and the keywords of `build_encoder`.
        seed: Fixes the initial weights and the dropout masks.
        trained_words: If given, the trained channel of "multichannel" has only this many first
            words, and reads the others from the frozen one. Keras's optimizers update every row at
            every step, so each row that training never meets would only cost time.
        **kwargs: Passed to `keras.Model`.
    """

    def __init__(
        self,
        words: int,
        dimensions: int,
        architecture: dict[str, Any],
        seed: int | None = None,
        trained_words: int | None = None,
        **kwargs: Any,
    ) -> None:
        checked = make_architecture(architecture)
        ids = keras.Input((None,), dtype="int32", name="ids")
        features = build_features(ids, words, dimensions, checked, seed, trained_words)
        super().__init__(inputs=ids, outputs=features, **kwargs)
        self.architecture = checked
        self.seed = seed
        self.trained_words = trained_words
        self.supports_jit = False  # or an outer model would choose XLA on a GPU

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> tf.Tensor:
        """Return the pooled features `[texts, widths * maps]`."""
        is_in_xla = tf.__internal__.get_enclosing_xla_context() is not None
        if training and not is_in_xla and self._fast_path_is_exact():
            (ids,) = tf.nest.flatten(inputs)
            return self._fast_features(ids, training=True)
        return super().call(inputs, training=training, mask=mask)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, and what a user may have changed in the layers."""
        return super().get_config() | {"trained_words": self.trained_words}

    def _look_up(self, word_ids: tf.Tensor) -> list[tf.Tensor]:
        channels = []
        for layer in self.embeddings:
            table = layer.embeddings.value
            if layer.trainable:
                # This makes the gradient dense. Given a sparse one, Keras's optimizers square those
                # of a repeated id one by one, instead of squaring their sum.
                table = table * 1.0
            rows = word_ids
            if layer.name == "trained" and self.trained_words:
                rows = tf.minimum(word_ids, self.trained_words - 1)
            channels.append(tf.gather(table, rows))
        if self.trained_words:
            frozen, trained = channels
            return [frozen, tf.where(word_ids[:, None] < self.trained_words, trained, frozen)]
        return channels


def make_architecture(options: dict[str, Any]) -> Architecture:
    """Check the options, and return them as an `Architecture`."""
    # `build_model` and older `.keras` files write "no limit" as Keras does, with None.
    if "max_norm" in options and options["max_norm"] is None:
        options = options | {"max_norm": OFF}
    return Architecture(**options)


def _is_plain(layer: keras.Layer) -> bool:
    """Return whether a layer computes in float32, and needs no call of its own."""
    return (
        layer.dtype_policy.name == "float32"
        and layer.activity_regularizer is None
        and not getattr(layer, "lora_enabled", False)
    )


def describe_layers(model: keras.Model) -> list[dict[str, Any]]:
    """Return a config of the changeable attributes of each layer, and of each of its weights.

    Our models rebuild their layers from a few settings, which know nothing of a user's changes.
    """
    return [
        {
            "attributes": _describe(layer, _LAYER_ATTRIBUTES),
            "lora": [layer.lora_rank, layer.lora_alpha] if _has_lora(layer) else None,
            "weights": [_describe(weight, _WEIGHT_ATTRIBUTES) for weight in layer.weights],
        }
        for layer in model.layers
    ]


def restore_layers(model: keras.Model, descriptions: list[dict[str, Any]]) -> None:
    """Give a newly built model's layers the attributes that `describe_layers` found."""
    for layer, description in zip(model.layers, descriptions, strict=True):
        _restore(layer, description["attributes"], _LAYER_ATTRIBUTES)
        if description["lora"]:
            layer.enable_lora(*description["lora"])
        for weight, attributes in zip(layer.weights, description["weights"], strict=True):
            _restore(weight, attributes, _WEIGHT_ATTRIBUTES)


def _has_lora(layer: keras.Layer) -> bool:
    return getattr(layer, "lora_enabled", False)


def _describe(owner: Any, names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: getattr(owner, name) for name in names if hasattr(owner, name)}
    if "activation" in values:
        values["activation"] = keras.activations.serialize(values["activation"])
    return keras.saving.serialize_keras_object(values)


def _restore(owner: Any, config: dict[str, Any], names: tuple[str, ...]) -> None:
    for name in filter(config.__contains__, names):
        value = keras.saving.deserialize_keras_object(config[name])
        if name == "activation":
            value = keras.activations.get(value)
        setattr(owner, name, value)
