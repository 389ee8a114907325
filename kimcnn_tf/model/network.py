"""The graph as a Keras model whose `fit`, `evaluate` and `predict` take the fast path."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Self

import keras
import tensorflow as tf

from kimcnn_tf.config import DEFAULT_RECIPE, OFF, PAD, UNKNOWN, Off
from kimcnn_tf.export.encoder import Words
from kimcnn_tf.export.tensorflow_arrays import TensorFlowBackend, linear_logits
from kimcnn_tf.model.backbone import Backbone, make_architecture
from kimcnn_tf.model.callbacks import AverageWeights, FitSettings, RecordSettings
from kimcnn_tf.model.graph import build_graph
from kimcnn_tf.model.optimizers import RowAdadelta

# The fast path calls these layers itself, so it honours whatever was changed on them.
_HEAD_LAYERS = ("dropout", "hidden", "scores", "probabilities")


@keras.saving.register_keras_serializable("kimcnn_tf")
class KimCNN(Backbone):
    """Kim's CNN as a functional Keras model, from word ids to probabilities.

    Calling the model runs the stock layers of `graph.py`. `fit`, `evaluate` and `predict` compute
    the same values by the fast path of `fast.py`. `build_model` is the usual way to make one.

    Attributes:
        linear: Whether a bag-of-words branch adds its logits to the CNN's. Its layers "idf" and
            "word_scores" are frozen, and add nothing until they are given weights.
        recipe: The name of the recipe that the model was built with, if any.
        word_dropout: The share of tokens that a training step replaces by the unknown word.
        average_epochs: The span of the moving average of the weights that `fit` validates and
            leaves in the model, or "off".
        vocabulary_digest: Identifies the words that the ids stand for, if they are known.
        fit_settings: What `fit` has trained it with, or None before the first epoch.

    Example:
        >>> from kimcnn_tf.model.network import KimCNN
        >>> model = KimCNN.create(10, dimensions=8, classes=3, architecture={"widths": (2, 3)})
        >>> [layer.name for layer in model.embeddings + model.convolutions]
        ['frozen', 'trained', 'conv_2', 'conv_3']
        >>> model.output_shape
        (None, 3)
    """

    linear: bool
    recipe: str | None
    word_dropout: float
    average_epochs: float | Off
    vocabulary_digest: str | None
    fit_settings: FitSettings | None = None
    _OPTIONS = ("linear", "recipe", "word_dropout", "average_epochs", "vocabulary_digest")
    _CLONED_ATTRIBUTES = (*Backbone._CLONED_ATTRIBUTES, *_OPTIONS)

    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(inputs, outputs, name, **kwargs)
        _separate_later_strategies()

    # The arguments' names are keys in saved `.keras` files, so they cannot change.
    @classmethod
    def create(
        cls,
        words: int,
        dimensions: int,
        classes: int,
        architecture: dict[str, Any],
        seed: int | None = None,
        name: str = "kim_cnn",
        linear: bool = False,
        recipe: str | None = None,
        word_dropout: float = 0.0,
        average_epochs: float | Off = OFF,
        vocabulary_digest: str | None = None,
        trained_words: int | None = None,
        fit_settings: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Build an uncompiled model with random weights. The other arguments are its attributes.

        Args:
            words: The number of words in the vocabulary, with the padding.
            dimensions: The length of a word vector.
            architecture: `mode` and the keywords of `build_model`. Others take their defaults.
            seed: Fixes the initial weights and the dropout masks.
            **kwargs: Passed to `keras.Model`.
        """
        checked_architecture = make_architecture(architecture)
        ids, probabilities = build_graph(
            num_words=words,
            dimensions=dimensions,
            num_classes=classes,
            architecture=checked_architecture,
            seed=seed,
            linear=linear,
            num_trained_words=trained_words,
        )
        model = cls(ids, probabilities, name, **kwargs)
        model.architecture = checked_architecture
        model.seed = seed
        model.linear = linear
        model.recipe = recipe
        model.word_dropout = word_dropout
        model.average_epochs = average_epochs
        model.vocabulary_digest = vocabulary_digest
        model.trained_words = trained_words
        model.fit_settings = FitSettings(**fit_settings) if fit_settings else None
        return model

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

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train as Keras does, record the settings, and average the weights if that is on."""
        callbacks = tf.nest.flatten(getattr(callbacks, "callbacks", callbacks) or [])
        signature = inspect.signature(super().fit)
        given = signature.bind(x, y, batch_size, epochs, verbose, callbacks, *args, **kwargs)
        recording = RecordSettings(given.arguments, callbacks)
        if not any(isinstance(each, AverageWeights) for each in callbacks):
            callbacks = AverageWeights(self.average_epochs).around(callbacks)
        # It goes first, so that a checkpoint at the end of an epoch counts that epoch.
        callbacks = [recording, *callbacks]
        return super().fit(x, y, batch_size, epochs, verbose, callbacks, *args, **kwargs)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        """Update the weights on one batch, and return the metrics so far."""
        ids, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if self.word_dropout:
            ids = tf.nest.map_structure(self._drop_words, ids)
        with tf.GradientTape() as tape:
            probabilities = self.forward(ids, training=True)
            loss = self.compute_loss(ids, labels, probabilities, sample_weight, training=True)
            self._track_loss(loss, batch_size=tf.shape(probabilities)[0])
            scaled_loss = self.optimizer.scale_loss(loss)
        self._apply_gradients(tape.gradient(scaled_loss, self.trainable_weights))
        return self.compute_metrics(ids, labels, probabilities, sample_weight)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        """Evaluate one batch, and return the metrics so far."""
        ids, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        probabilities = self.forward(ids)
        loss = self.compute_loss(ids, labels, probabilities, sample_weight, training=False)
        self._track_loss(loss, batch_size=tf.shape(probabilities)[0])
        return self.compute_metrics(ids, labels, probabilities, sample_weight)

    def predict_step(self, data: Any) -> tf.Tensor:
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
        features = self._fast_features(ids, training)
        if training:
            dropout = functools.partial(self.get_layer("dropout"), training=True)
            features = _as_on_one_device(dropout, features)
        if self.architecture.hidden_layer:
            features = self.get_layer("hidden")(features)
        scores = self.get_layer("scores")(features)
        if not self.linear:
            return scores
        logits = scores + self._linear_logits(ids)
        return self.get_layer("probabilities")(logits)

    def _drop_words(self, ids: tf.Tensor) -> tf.Tensor:
        """Replace some tokens by the unknown word. The seed and the step decide which."""
        seed = tf.stack(
            [tf.constant(self.seed or 0, tf.int64), tf.cast(self.optimizer.iterations, tf.int64)]
        )

        def drop(ids: tf.Tensor) -> tf.Tensor:
            is_dropped = tf.random.stateless_uniform(tf.shape(ids), seed) < self.word_dropout
            return tf.where(is_dropped & tf.not_equal(ids, PAD), tf.cast(UNKNOWN, ids.dtype), ids)

        return _as_on_one_device(drop, ids)

    def _apply_gradients(self, gradients: list[Any]) -> None:
        """Update the trainable weights. Only our own optimizers are given sparse gradients."""
        if self.jit_compile or not isinstance(self.optimizer, RowAdadelta):
            # Keras's would square those of a repeated id one by one, instead of squaring their sum.
            gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        self.optimizer.apply(gradients, self.trainable_weights)

    def _linear_logits(self, ids: tf.Tensor) -> tf.Tensor:
        """Return the bag-of-words branch's logits, without a matrix of texts by vocabulary."""
        places = tf.where(tf.not_equal(ids, PAD))  # [words, 2], a text and a position
        wrap = TensorFlowBackend().wrap
        words = Words.from_texts(
            ids=wrap(tf.cast(tf.gather_nd(ids, places), tf.int64)),
            texts=wrap(places[:, 0]),
            num_texts=wrap(tf.shape(ids)[0]),
        )
        idf = tf.convert_to_tensor(self.get_layer("idf").kernel)
        word_scores = tf.convert_to_tensor(self.get_layer("word_scores").kernel)
        return linear_logits(words, idf, word_scores)

    def _fast_path_is_exact(self) -> bool:
        branch = [self.get_layer("idf"), self.get_layer("word_scores")] if self.linear else []
        is_linear = all(layer.activation is keras.activations.linear for layer in branch)
        return is_linear and not self.jit_compile and super()._fast_path_is_exact()

    def _bypassed_layers(self) -> list[keras.Layer]:
        return [layer for layer in super()._bypassed_layers() if layer.name not in _HEAD_LAYERS]

    def _track_loss(self, loss: tf.Tensor, batch_size: tf.Tensor) -> None:
        """Add a batch's loss to the running mean that Keras reports."""
        (tracker,) = (metric for metric in self.metrics if metric.name == "loss")
        # Keras has divided the loss among the replicas.
        num_replicas = tf.distribute.get_strategy().num_replicas_in_sync
        tracker.update_state(loss * num_replicas, sample_weight=batch_size)

    def get_config(self) -> dict[str, Any]:
        """Return the arguments of `create`, and what a user may have changed in the layers."""
        config = super().get_config()
        config.update({name: getattr(self, name) for name in self._OPTIONS})
        config["classes"] = self.output_shape[-1]
        config["fit_settings"] = asdict(self.fit_settings) if self.fit_settings else None
        return config

    def _start_like(self, original: Backbone) -> None:
        super()._start_like(original)
        self.fit_settings = None  # a clone has not been trained

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Backbone:
        """Rebuild a model from the result of `get_config`, in this release or an earlier one."""
        config.pop("text_words", None)  # format 4 wrote it, and trained every word regardless
        if "fit_settings" not in config and config.get("recipe") == DEFAULT_RECIPE:
            config = config | {"recipe": None}  # format 4 also wrote that for no recipe
        if "layer_attributes" in config:
            return super().from_config(config)
        arguments = dict(config)
        frozen_layers = arguments.pop("frozen_layers")
        activations = arguments.pop("activations")
        model = cls.create(**arguments)
        for conv, activation in zip(model.convolutions, activations, strict=True):
            conv.activation = keras.activations.get(activation)
        for layer in model.layers:
            layer.trainable = layer.name not in frozen_layers
        return model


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


def _as_on_one_device(drop: Callable[[tf.Tensor], tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
    """Apply dropout, giving each row the mask it would get if one device held the whole batch."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return drop(rows)
    batch_sizes = context.all_gather(tf.shape(rows)[:1], axis=0)
    first_row = tf.reduce_sum(batch_sizes[: context.replica_id_in_sync_group])
    # The replicas share one seed, and a row's mask depends only on its position. So move this
    # replica's rows to their position in the whole batch.
    return drop(tf.pad(rows, [[first_row, 0], [0, 0]]))[first_row:]
