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
from kimcnn_tf.model.graph import build_graph
from kimcnn_tf.model.linear import linear_logits
from kimcnn_tf.model.optimizers import RowAdadelta
from kimcnn_tf.rules import integer, one_of, require


def build_model(
    embeddings: ArrayLike,
    num_classes: int = 2,
    mode: str = Architecture.mode,
    *,
    seed: int | None = None,
    **options: Any,
) -> KimCNN:
    """Build Kim's (2014) CNN from word vectors, compiled and ready for `fit`.

    The defaults are the paper's. To train on raw texts instead of ids, use `TextClassifier`.

    Args:
        embeddings: The word vectors, of shape `[num_words, dimensions]`. Row 0 belongs to the
            padding, and counts as zeros.
        num_classes: The number of outputs. Labels are integers from 0 to `num_classes - 1`.
        mode: How the vectors are used. "static" keeps them frozen, "non-static" trains them, and
            "multichannel" has one frozen and one trained copy. "rand" uses only their shape, and
            trains random vectors.
        seed: Fixes the initial weights and the dropout masks.
        **options: Any of the keywords below.

    Keyword Args:
        widths: The widths of the filters, in tokens. The default is `(3, 4, 5)`.
        maps: The number of filters (feature maps) of each width. The default is 100.
        activation: The filters' activation: "relu" (the default), "tanh", "sigmoid", "elu" or
            "linear".
        padding: "full" (the default) puts `width - 1` zero vectors before a text, and "half" puts
            `width // 2`.
        stride: The step from one window to the next, in tokens. The default is 1.
        dropout: The share of the pooled features that training drops. The default is 0.5.
        embedding_dropout: The share of the word vectors' numbers that training drops. The default
            is 0.
        max_norm: The limit on the L2 norm of each class's output weights, or None or "off" for no
            limit. The default is 3.
        hidden_layer: If True, a ReLU layer with half as many units as there are features comes
            before the output layer.
        multi_label: If True, the outputs are sigmoids, the loss is binary cross-entropy, and each
            text's label is a row of 0 and 1.
        encoder: "conv" (the default) is the CNN. "max" and "mean" are baselines that pool the word
            vectors without filters.
        pooled_activation: The activation after "max" or "mean" pooling. The default is "linear".
        random_second_channel: If True, the trained channel of "multichannel" starts at random.
        zero_start: "scores" starts the output layer at zero, and "trained" does so for a trained
            channel that would start at random. The default is "off".

    Returns:
        A `KimCNN`, which is a functional Keras model from int32 ids `[texts, tokens]`, padded on
        the right with 0, to probabilities `[texts, num_classes]`. It is compiled with Kim's
        Adadelta, a cross-entropy loss and accuracy.

    Raises:
        KimCNNError: If a keyword is unknown or a value is not allowed.

    Example:
        >>> import numpy as np
        >>> from kimcnn_tf import build_model
        >>> embeddings = np.random.default_rng(0).normal(size=(10, 8))
        >>> model = build_model(embeddings, num_classes=2, widths=(2, 3), maps=4, seed=0)
        >>> ids = np.array([[4, 7, 2], [5, 9, 0]], dtype="int32")
        >>> history = model.fit(ids, np.array([0, 1]), verbose=0)
        >>> model.predict(ids, verbose=0).shape
        (2, 2)
    """
    known_keywords = one_of([field.name for field in dataclasses.fields(Architecture)])
    for keyword in options:
        require("Each extra keyword", keyword, known_keywords)
    architecture = _make_architecture({"mode": mode, **options})
    vectors = _checked_vectors(embeddings)
    min_classes = 1 if architecture.multi_label else 2
    require("num_classes", num_classes, integer(min_classes))

    num_words, dimensions = vectors.shape
    model = KimCNN(
        words=num_words,
        dimensions=dimensions,
        classes=int(num_classes),
        architecture=dataclasses.asdict(architecture),
        seed=seed,
    )
    vectors[PAD] = 0
    for channel, layer in enumerate(model.embeddings):
        stays_random = mode == "rand" or (channel > 0 and architecture.random_second_channel)
        if stays_random:
            layer.embeddings.value[PAD].assign(vectors[PAD])
        else:
            layer.embeddings.assign(vectors)
    model.compile_default()
    return model


@keras.saving.register_keras_serializable("kimcnn_tf")
class KimCNN(keras.Model):
    """Kim's CNN as a functional Keras model, from word ids to probabilities.

    Calling the model runs the stock layers of `graph.py`. `fit`, `evaluate` and `predict` compute
    the same values by the fast path of `fast.py`. The constructor leaves the weights random and the
    model uncompiled; `build_model` is the usual way to make one.

    Args:
        words: The number of words in the vocabulary, with the padding.
        dimensions: The length of a word vector.
        classes: The number of classes.
        architecture: `mode` and the keywords of `build_model`. Those left out take their defaults.
        seed: Fixes the initial weights and the dropout masks.
        name: The model's name in Keras.
        linear: Whether a bag-of-words branch adds its logits to the CNN's. Its layers "idf" and
            "word_scores" are frozen, and add nothing until they are given weights.
        **kwargs: Passed to `keras.Model`.

    Attributes:
        architecture: The checked settings of the network, as an `Architecture`.
        seed: The seed that was given.
        linear: Whether the model has a bag-of-words branch.
        embeddings: The `Embedding` layer of each channel, with the frozen one first.
        convolutions: The `Conv2D` layer of each width.

    Example:
        >>> from kimcnn_tf.model.network import KimCNN
        >>> model = KimCNN(words=10, dimensions=8, classes=3, architecture={"widths": (2, 3)})
        >>> [layer.name for layer in model.embeddings + model.convolutions]
        ['frozen', 'trained', 'conv_2', 'conv_3']
        >>> model.output_shape
        (None, 3)
    """

    # The arguments' names are keys in saved `.keras` files, so they cannot change.
    def __init__(
        self,
        words: int,
        dimensions: int,
        classes: int,
        architecture: dict[str, Any],
        seed: int | None = None,
        name: str = "kim_cnn",
        linear: bool = False,
        **kwargs: Any,
    ) -> None:
        checked_architecture = _make_architecture(architecture)
        ids, probabilities = build_graph(
            num_words=words,
            dimensions=dimensions,
            num_classes=classes,
            architecture=checked_architecture,
            seed=seed,
            linear=linear,
        )
        super().__init__(inputs=ids, outputs=probabilities, name=name, **kwargs)
        self.architecture = checked_architecture
        self.seed = seed
        self.linear = linear
        _separate_later_strategies()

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

    def compile_default(self) -> None:
        """Compile with Kim's Adadelta, and the loss and the accuracy that suit the labels."""
        if self.architecture.multi_label:
            self.compile(RowAdadelta(), "binary_crossentropy", metrics=["binary_accuracy"])
        else:
            self.compile(RowAdadelta(), "sparse_categorical_crossentropy", metrics=["accuracy"])

    def compile(self, *args: Any, jit_compile: bool | str = "auto", **kwargs: Any) -> None:
        """Compile as Keras does, but use XLA only if `jit_compile` is True."""
        if jit_compile == "auto":
            # On a GPU "auto" means XLA, which cannot compile shapes that depend on the words.
            jit_compile = False
        super().compile(*args, jit_compile=jit_compile, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compile a loaded model. Keras leaves this to any model that overrides `compile`."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        """Update the weights on one batch, and return the metrics so far."""
        ids, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            probabilities = self.forward(ids, training=True)
            loss = self.compute_loss(ids, labels, probabilities, sample_weight, training=True)
            self._track_loss(loss, batch_size=tf.shape(probabilities)[0])
            scaled_loss = self.optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled_loss, self.trainable_weights)
        if self.jit_compile or not isinstance(self.optimizer, RowAdadelta):
            # Make them dense. Given sparse gradients, Keras's optimizers square those of a
            # repeated id one by one, instead of squaring their sum.
            gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        self.optimizer.apply(gradients, self.trainable_weights)
        return self.compute_metrics(ids, labels, probabilities, sample_weight)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        """Evaluate one batch, and return the metrics so far."""
        ids, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        probabilities = self.forward(ids)
        loss = self.compute_loss(ids, labels, probabilities, sample_weight, training=False)
        self._track_loss(loss, batch_size=tf.shape(probabilities)[0])
        return self.compute_metrics(ids, labels, probabilities, sample_weight)

    def predict_step(self, data: Any) -> tf.Tensor:
        """Return the probabilities of one batch."""
        ids, _, _ = keras.utils.unpack_x_y_sample_weight(data)
        return self.forward(ids)

    def forward(self, ids: Any, training: bool = False) -> tf.Tensor:
        """Return what calling the model returns, by the fast path wherever that is exact.

        Args:
            ids: Word ids `[texts, tokens]`, padded on the right with 0.
            training: Whether to apply dropout.

        Returns:
            The probabilities `[texts, num_classes]`.
        """
        if not self._fast_path_is_exact():
            return self(ids, training=training)
        (ids,) = tf.nest.flatten(ids)  # Keras also takes [ids] and {"ids": ids}
        embedding_dropout = None
        if training and self.architecture.embedding_dropout:
            dropout_layer = self.get_layer("embedding_dropout")
            embedding_dropout = functools.partial(dropout_layer, training=True)
        features = sentence_vectors(
            ids, self.embeddings, self.convolutions, self.architecture, embedding_dropout
        )
        if training:
            features = _dropout_across_replicas(self.get_layer("dropout"), features)
        if self.architecture.hidden_layer:
            features = self.get_layer("hidden")(features)
        scores = self.get_layer("scores")(features)
        if not self.linear:
            return scores
        logits = scores + self._linear_logits(ids)
        return self.get_layer("probabilities")(logits)

    def _linear_logits(self, ids: tf.Tensor) -> tf.Tensor:
        """Return the bag-of-words branch's logits, without a matrix of texts by vocabulary."""
        word_ids = tf.ragged.boolean_mask(tf.RaggedTensor.from_tensor(ids), tf.not_equal(ids, PAD))
        idf = tf.convert_to_tensor(self.get_layer("idf").kernel)
        word_scores = tf.convert_to_tensor(self.get_layer("word_scores").kernel)
        return linear_logits(word_ids, idf, word_scores)

    def _fast_path_is_exact(self) -> bool:
        """Return whether the fast path honours the model as it is now, after any user's changes."""
        if self.architecture.encoder != "conv" or self.jit_compile:
            return False
        # The fast path pools before the activation, which is right only if that never decreases.
        monotonic = [keras.activations.get(name) for name in ACTIVATIONS]
        if any(conv.activation not in monotonic for conv in self.convolutions):
            return False
        bypassed_layers = self.embeddings + self.convolutions
        if self.linear:
            branch = [self.get_layer("idf"), self.get_layer("word_scores")]
            if any(layer.activation is not keras.activations.linear for layer in branch):
                return False
            bypassed_layers += branch
        return all(
            layer.dtype_policy.name == "float32"
            and layer.activity_regularizer is None
            and not layer.lora_enabled
            for layer in bypassed_layers
        )

    def _track_loss(self, loss: tf.Tensor, batch_size: tf.Tensor) -> None:
        """Add a batch's loss to the running mean that Keras reports."""
        (tracker,) = (metric for metric in self.metrics if metric.name == "loss")
        # Keras has divided the loss among the replicas.
        num_replicas = tf.distribute.get_strategy().num_replicas_in_sync
        tracker.update_state(loss * num_replicas, sample_weight=batch_size)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, and what a user may have changed in the layers."""
        return {
            "words": self.embeddings[0].input_dim,
            "dimensions": self.embeddings[0].output_dim,
            "classes": self.output_shape[-1],
            "architecture": dataclasses.asdict(self.architecture),
            "seed": self.seed,
            "name": self.name,
            "linear": self.linear,
            "frozen_layers": [layer.name for layer in self.layers if not layer.trainable],
            "activations": [
                keras.activations.serialize(conv.activation) for conv in self.convolutions
            ],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> KimCNN:
        """Rebuild a model from the result of `get_config`."""
        arguments = dict(config)
        frozen_layers = arguments.pop("frozen_layers")
        activations = arguments.pop("activations")
        model = cls(**arguments)
        for conv, activation in zip(model.convolutions, activations, strict=True):
            conv.activation = keras.activations.get(activation)
        for layer in model.layers:
            layer.trainable = layer.name not in frozen_layers
        return model


def _checked_vectors(embeddings: ArrayLike) -> np.ndarray:
    """Return a float32 copy of the embeddings, which must be a matrix of finite numbers."""
    vectors = np.array(embeddings, dtype=np.float32)
    if vectors.ndim != 2 or not vectors.size:
        raise KimCNNError(
            "embeddings must be a matrix with a row for each word, of shape [words, dimensions]; "
            f"got shape {vectors.shape}."
        )
    is_finite = np.isfinite(vectors).all(axis=1)
    if not is_finite.all():
        raise KimCNNError(
            f"embeddings must hold only finite numbers; row {np.argmin(is_finite)} is the first "
            "with NaN or infinity. Replace such rows, for example with zeros."
        )
    return vectors


def _make_architecture(options: dict[str, Any]) -> Architecture:
    """Check the options, and return them as an `Architecture`."""
    # `build_model` and older `.keras` files write "no limit" as Keras does, with None.
    if "max_norm" in options and options["max_norm"] is None:
        options = options | {"max_norm": OFF}
    return Architecture(**options)


def _separate_later_strategies() -> None:
    """Give the next `MirroredStrategy` other collective keys than the current one has.

    Every such strategy numbers its collective ops from the same start, and the process remembers
    each number's shape. So a second strategy, as when a notebook cell is rerun, would fail on its
    first gradient of another shape. TensorFlow has no public way to move that start.
    """
    mirrored = tf.distribute.MirroredStrategy
    is_mirrored = isinstance(tf.distribute.get_strategy(), mirrored)
    if is_mirrored and hasattr(mirrored, "_collective_key_base"):
        mirrored._collective_key_base += 1  # a strategy uses one group key, for all its devices


def _dropout_across_replicas(dropout: keras.layers.Dropout, features: tf.Tensor) -> tf.Tensor:
    """Apply dropout, giving each row the mask it would get if one device held the whole batch."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return dropout(features, training=True)
    batch_sizes = context.all_gather(tf.shape(features)[:1], axis=0)
    first_row = tf.reduce_sum(batch_sizes[: context.replica_id_in_sync_group])
    # The replicas share one seed, and a row's mask depends only on its position. So move this
    # replica's rows to their position in the whole batch.
    shifted = tf.pad(features, [[first_row, 0], [0, 0]])
    return dropout(shifted, training=True)[first_row:]
