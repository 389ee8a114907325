"""The network up to its pooled features, as a Keras model that can take the fast path."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.config import ACTIVATIONS, MODES, OFF, PAD, Architecture
from kimcnn_tf.model.fast import sentence_vectors
from kimcnn_tf.model.graph import UNTRAINED, build_features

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


class _Config(dict):
    """A model's config that knows the model, until it is serialized.

    Keras clones a model inside another by `from_config(get_config())`. The clone needs the word
    vectors, which are too large to be in the config.
    """

    original: Backbone


class Backbone(keras.Model):
    """What `KimEncoder` and `KimCNN` share: the layers from word ids to pooled features.

    The constructor has exactly the arguments of a functional model's, since `clone_model` keeps
    the class only then. So each subclass builds its graph in a class method, `create`.

    Attributes:
        architecture: The checked settings of the network.
        fast_path: Set this to False, before `compile`, to compute everything by the stock layers.
        trained_words: How many of the first words can be trained, or None for all of them.
        initial_vectors: The word vectors that a clone starts from. If None, it takes the first
            channel's.
    """

    architecture: Architecture
    seed: int | None
    trained_words: int | None
    fast_path = True
    initial_vectors: np.ndarray | None = None
    _CLONED_ATTRIBUTES: tuple[str, ...] = ("architecture", "seed", "trained_words", "fast_path")

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Make a plain Keras model of a clone with other layers, which the fast path would skip."""
        original = getattr(args[1], "_cloned_from", None) if len(args) > 1 else None
        if original is not None:
            plain = keras.Model(*args, **kwargs)
            if _describe_graph(plain) != _describe_graph(original):
                return plain
        return super().__new__(cls)

    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(inputs=inputs, outputs=outputs, name=name, **kwargs)
        original = vars(outputs).pop("_cloned_from", None)
        if original is not None:
            for attribute in self._CLONED_ATTRIBUTES:
                setattr(self, attribute, getattr(original, attribute))
            restore_layers(self, describe_layers(original))
            self._start_like(original)

    def _run_through_graph(self, *args: Any, **kwargs: Any) -> Any:
        """Run the layers, and mark a symbolic output with this model.

        `clone_model` calls this, and gives the constructor nothing of the original but the result.
        """
        outputs = super()._run_through_graph(*args, **kwargs)
        if isinstance(outputs, keras.KerasTensor):
            outputs._cloned_from = self
        return outputs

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

    @property
    def untrained(self) -> keras.layers.Embedding | None:
        """The layer from which the trained channel takes the words that it lacks, if any."""
        return next((layer for layer in self.layers if layer.name == UNTRAINED), None)

    @property
    def num_words(self) -> int:
        """The size of the vocabulary, with the padding."""
        return (self.untrained or self.embeddings[0]).input_dim

    def word_vectors(self, word_ids: tf.Tensor) -> list[tf.Tensor]:
        """Return each channel's vectors for some words."""
        layers = self.embeddings
        tables = [self._table(layer) for layer in layers]
        num_trained = layers[-1].input_dim
        if num_trained == self.num_words:
            return [tf.gather(table, word_ids) for table in tables]
        frozen = [tf.gather(table, word_ids) for table in tables[:-1]]
        trained = tf.gather(tables[-1], tf.minimum(word_ids, num_trained - 1))
        others = tf.gather(self._table(self.untrained), word_ids) if self.untrained else frozen[0]
        return [*frozen, tf.where(word_ids[:, None] < num_trained, trained, others)]

    def start_from(self, vectors: np.ndarray) -> None:
        """Start each channel from the vectors, unless it stays random. Padding is always zero."""
        architecture = self.architecture
        for position, layer in enumerate(filter(None, [*self.embeddings, self.untrained])):
            table = _variable_of(layer)
            is_second_channel = position > 0 and architecture.mode == "multichannel"
            stays_random = is_second_channel and architecture.random_second_channel
            if architecture.mode != "rand" and not stays_random:
                table.assign(vectors[: layer.input_dim])
            zeros = tf.zeros([1, layer.output_dim], table.dtype)
            table.value.scatter_update(tf.IndexedSlices(zeros, tf.constant([PAD])))

    def _start_like(self, original: Backbone) -> None:
        """Give a clone the word vectors that its original started from."""
        if any(layer in original.embeddings for layer in self.embeddings):
            return  # a `clone_function` shared the layer, and so its weights
        self.initial_vectors = original.initial_vectors
        vectors = original.initial_vectors
        if vectors is None:
            vectors = original.word_vectors(tf.range(original.num_words))[0].numpy()
        self.start_from(vectors)

    def get_config(self) -> dict[str, Any]:
        """Return the arguments of `create`, and what a user may have changed in the layers."""
        config = _Config(
            words=self.num_words,
            dimensions=self.embeddings[0].output_dim,
            architecture=dataclasses.asdict(self.architecture),
            seed=self.seed,
            trained_words=self.trained_words,
            name=self.name,
            trainable=self.trainable,
            fast_path=self.fast_path,
            layer_attributes=describe_layers(self),
        )
        config.original = self
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Backbone:
        """Rebuild a model from the result of `get_config`."""
        arguments = dict(config)
        fast_path = arguments.pop("fast_path")
        layer_attributes = arguments.pop("layer_attributes")
        model = cls.create(**arguments)
        model.fast_path = fast_path
        restore_layers(model, layer_attributes)
        if isinstance(config, _Config):
            model._start_like(config.original)
        return model

    def _fast_features(self, ids: tf.Tensor, training: bool) -> tf.Tensor:
        """Return the pooled features [B, K * F] by the fast path."""
        embedding_dropout = None
        if training and self.architecture.embedding_dropout:
            dropout_layer = self.get_layer("embedding_dropout")
            embedding_dropout = functools.partial(dropout_layer, training=True)
        return sentence_vectors(
            ids, self.word_vectors, self.convolutions, self.architecture, embedding_dropout
        )

    def _table(self, layer: keras.layers.Embedding) -> tf.Tensor:
        """Return a layer's variable itself, since gathering from that spares a copy of it."""
        return _variable_of(layer).value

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
    """

    _CLONED_ATTRIBUTES = (*Backbone._CLONED_ATTRIBUTES, "supports_jit")

    @classmethod
    def create(
        cls,
        words: int,
        dimensions: int,
        architecture: dict[str, Any],
        seed: int | None = None,
        trained_words: int | None = None,
        **kwargs: Any,
    ) -> Self:
        """Build an encoder with random weights.

        Args:
            words: The number of words in the vocabulary, with the padding.
            dimensions: The length of a word vector.
            architecture: `mode` and the keywords of `build_encoder`.
            seed: Fixes the initial weights and the dropout masks.
            trained_words: How many of the first words can be trained, or None for all of them.
            **kwargs: Passed to `keras.Model`.
        """
        checked = make_architecture(architecture)
        ids = keras.Input((None,), dtype="int32", name="ids")
        features = build_features(ids, words, dimensions, checked, seed, trained_words)
        encoder = cls(ids, features, **kwargs)
        encoder.architecture = checked
        encoder.seed = seed
        encoder.trained_words = trained_words
        encoder.supports_jit = False  # or an outer model would choose XLA on a GPU
        return encoder

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> tf.Tensor:
        """Return the pooled features `[texts, widths * maps]`."""
        is_in_xla = tf.__internal__.get_enclosing_xla_context() is not None
        if training and not is_in_xla and self._fast_path_is_exact():
            (ids,) = tf.nest.flatten(inputs)
            return self._fast_features(ids, training=True)
        return super().call(inputs, training=training, mask=mask)

    def _table(self, layer: keras.layers.Embedding) -> tf.Tensor:
        # The product makes the gradient dense. Given a sparse one, Keras's optimizers square those
        # of a repeated id one by one, instead of squaring their sum.
        return super()._table(layer) * 1.0 if layer.trainable else super()._table(layer)


def make_architecture(options: dict[str, Any]) -> Architecture:
    """Check the options, and return them as an `Architecture`."""
    # `build_model` and older `.keras` files write "no limit" as Keras does, with None.
    if "max_norm" in options and options["max_norm"] is None:
        options = options | {"max_norm": OFF}
    return Architecture(**options)


def _variable_of(layer: keras.layers.Embedding) -> keras.Variable:
    """Return a layer's table. Under LoRA, `layer.embeddings` is a sum and not the variable."""
    return next(weight for weight in layer.weights if weight.name == "embeddings")


def _is_plain(layer: keras.Layer) -> bool:
    """Return whether a layer computes in float32, and needs no call of its own."""
    return (
        layer.dtype_policy.name == "float32"
        and layer.activity_regularizer is None
        and not getattr(layer, "lora_enabled", False)
    )


def _describe_graph(model: keras.Model) -> list[tuple[type, Any]]:
    """Return the class of each operation after the input, with its config if it is a layer."""
    return [
        (type(operation), operation.get_config() if isinstance(operation, keras.Layer) else None)
        for operation in model.operations
        if not isinstance(operation, keras.layers.InputLayer)
    ]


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
        if description["lora"] and not _has_lora(layer):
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
