"""The graph as a Keras model whose `fit`, `evaluate` and `predict` take the fast path."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from kimcnn_tf.config import ACTIVATIONS, MODES, OFF, PAD, Architecture
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.fast import sentence_vectors
from kimcnn_tf.model.graph import HEAD, build_graph
from kimcnn_tf.model.optimizers import RowAdadelta
from kimcnn_tf.rules import one_of, require, whole


def build_model(
    embeddings: ArrayLike,
    num_classes: int = 2,
    mode: str = Architecture.mode,
    *,
    seed: int | None = None,
    **options: Any,
) -> KimCNN:
    """Kim's CNN, compiled with his Adadelta, from int32 ids `[B, T]` to probabilities.

    Args:
        embeddings: Word vectors `[words, dimensions]`. Row 0 belongs to the padding, which counts
            as zeros. Mode "rand" uses only the shape.
        num_classes: The number of outputs. Labels are integers from 0, or rows of 0 and 1 with
            `multi_label=True`.
        mode: "rand", "static", "non-static" or "multichannel".
        seed: Fixes the initial weights and the dropout.
        **options: `widths`, `maps`, `dropout`, `max_norm` and the others in docs/python.md.
    """
    for name in options:
        require("A keyword", name, one_of([f.name for f in dataclasses.fields(Architecture)]))
    architecture = _architecture({"mode": mode, **options})
    vectors = np.array(embeddings, dtype=np.float32)
    if vectors.ndim != 2 or not vectors.size:
        raise KimCNNError(f"embeddings must have shape [words, dimensions]; got {vectors.shape}.")
    if not np.isfinite(vectors).all():
        raise KimCNNError("embeddings must be finite; got NaN or infinity. Replace those rows.")
    require("num_classes", num_classes, whole(1 if architecture.multi_label else 2))

    words, dimensions = vectors.shape
    model = KimCNN(words, dimensions, int(num_classes), dataclasses.asdict(architecture), seed)
    vectors[PAD] = 0
    for layer in model.embeddings:
        random = mode == "rand" or (
            architecture.random_second_channel and layer is not model.embeddings[0]
        )
        if random:
            layer.embeddings.value[PAD].assign(vectors[PAD])
        else:
            layer.embeddings.assign(vectors)
    model.compile_default()
    return model


@keras.saving.register_keras_serializable("kimcnn_tf")
class KimCNN(keras.Model):
    """A functional model. Calling it runs the stock layers; its steps compute the same, faster."""

    def __init__(
        self,
        words: int,
        dimensions: int,
        classes: int,
        architecture: dict[str, Any],
        seed: int | None = None,
        name: str = "kim_cnn",
        **kwargs: Any,
    ) -> None:
        shape = _architecture(architecture)
        ids, probabilities = build_graph(words, dimensions, classes, shape, seed)
        super().__init__(inputs=ids, outputs=probabilities, name=name, **kwargs)
        self.architecture = shape
        self.seed = seed

    @property
    def embeddings(self) -> list[keras.layers.Embedding]:
        return [self.get_layer(name) for name in MODES[self.architecture.mode]]

    @property
    def convolutions(self) -> list[keras.layers.Conv2D]:
        widths = self.architecture.widths if self.architecture.encoder == "conv" else ()
        return [self.get_layer(f"conv_{width}") for width in widths]

    def compile_default(self) -> None:
        if self.architecture.multi_label:
            self.compile(RowAdadelta(), "binary_crossentropy", metrics=["binary_accuracy"])
        else:
            self.compile(RowAdadelta(), "sparse_categorical_crossentropy", metrics=["accuracy"])

    def compile(self, *args: Any, jit_compile: bool | str = "auto", **kwargs: Any) -> None:
        # On a GPU "auto" means XLA, which cannot compile shapes that depend on the words.
        super().compile(*args, jit_compile=jit_compile != "auto" and jit_compile, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras leaves this to any model that overrides `compile`.
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        ids, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            scores = self.forward(ids, training=True)
            loss = self._tracked_loss(ids, labels, scores, weights, training=True)
            loss = self.optimizer.scale_loss(loss)
        gradients = tape.gradient(loss, self.trainable_weights)
        if self.jit_compile or not isinstance(self.optimizer, RowAdadelta):
            # Given slices, Keras's optimizers square a repeated id's gradients one by one.
            gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        self.optimizer.apply(gradients, self.trainable_weights)
        return self.compute_metrics(ids, labels, scores, weights)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        ids, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        scores = self.forward(ids)
        self._tracked_loss(ids, labels, scores, weights, training=False)
        return self.compute_metrics(ids, labels, scores, weights)

    def predict_step(self, data: Any) -> tf.Tensor:
        return self.forward(keras.utils.unpack_x_y_sample_weight(data)[0])

    def forward(self, ids: Any, training: bool = False) -> tf.Tensor:
        """What calling the model gives, by the fast path wherever that is exact."""
        if not self._fast_path_is_exact():
            return self(ids, training=training)
        (ids,) = tf.nest.flatten(ids)  # Keras also takes [ids] and {"ids": ids}
        noise = None
        if training and self.architecture.embedding_dropout:
            noise = functools.partial(self.get_layer("embedding_dropout"), training=True)
        x = sentence_vectors(ids, self.embeddings, self.convolutions, self.architecture, noise)
        dropout, *dense = (layer for layer in self.layers if layer.name in HEAD)
        if training:
            x = _as_in_global_batch(dropout, x)
        for layer in dense:
            x = layer(x)
        return x

    def _fast_path_is_exact(self) -> bool:
        monotonic = [keras.activations.get(name) for name in ACTIVATIONS]
        return (
            self.architecture.encoder == "conv"
            and not self.jit_compile
            and all(conv.activation in monotonic for conv in self.convolutions)
            and all(
                layer.dtype_policy.name == "float32"
                and layer.activity_regularizer is None
                and not layer.lora_enabled
                for layer in self.embeddings + self.convolutions
            )
        )

    def _tracked_loss(
        self, ids: Any, labels: Any, scores: tf.Tensor, weights: Any, training: bool
    ) -> tf.Tensor:
        loss = self.compute_loss(ids, labels, scores, weights, training)
        (tracker,) = (metric for metric in self.metrics if metric.name == "loss")
        # Keras has divided the loss among the replicas.
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        tracker.update_state(loss * replicas, sample_weight=tf.shape(scores)[0])
        return loss

    def get_config(self) -> dict[str, Any]:
        return {
            "words": self.embeddings[0].input_dim,
            "dimensions": self.embeddings[0].output_dim,
            "classes": self.output_shape[-1],
            "architecture": dataclasses.asdict(self.architecture),
            "seed": self.seed,
            "name": self.name,
            "frozen_layers": [layer.name for layer in self.layers if not layer.trainable],
            "activations": [keras.activations.serialize(c.activation) for c in self.convolutions],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> KimCNN:
        config = dict(config)
        frozen, activations = config.pop("frozen_layers"), config.pop("activations")
        model = cls(**config)
        for conv, activation in zip(model.convolutions, activations, strict=True):
            conv.activation = keras.activations.get(activation)
        for layer in model.layers:
            layer.trainable = layer.name not in frozen
        return model


def _architecture(options: dict[str, Any]) -> Architecture:
    """`build_model` and older `.keras` files spell "no limit" as Keras does, with None."""
    if options.get("max_norm", OFF) is None:
        options = options | {"max_norm": OFF}
    return Architecture(**options)


def _as_in_global_batch(dropout: keras.layers.Dropout, x: tf.Tensor) -> tf.Tensor:
    """Dropout that gives each row the mask it would get if one device held the whole batch."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return dropout(x, training=True)
    sizes = context.all_gather(tf.shape(x)[:1], axis=0)
    before = tf.reduce_sum(sizes[: context.replica_id_in_sync_group])
    # The replicas share one seed, and a row's mask depends only on the row's place.
    return dropout(tf.pad(x, [[before, 0], [0, 0]]), training=True)[before:]
