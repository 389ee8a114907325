"""Making the Keras models from word vectors: `build_model` and `build_encoder`."""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from kimcnn_tf.config import Architecture, Settings, resolve
from kimcnn_tf.errors import KimCNNError, integer, one_of, require
from kimcnn_tf.model.backbone import KimEncoder, make_architecture
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.optimizers import RowAdadelta, make_optimizer

_KEYWORDS = [field.name for field in dataclasses.fields(Architecture)]
# These shape only the layers after the pooling, which an encoder does not have.
_HEAD_KEYWORDS = ("dropout", "hidden_layer", "max_norm", "multi_label")


def build_model(
    embeddings: ArrayLike,
    num_classes: int = 2,
    mode: str | None = None,
    *,
    recipe: str | None = None,
    seed: int | None = None,
    **options: Any,
) -> KimCNN:
    """Build Kim's (2014) CNN from word vectors, compiled and ready for `fit`.

    The defaults are the paper's, unless you name a `recipe`. To train on raw texts instead of ids,
    use `TextClassifier`.

    Args:
        embeddings: The word vectors, of shape `[num_words, dimensions]`. Row 0 belongs to the
            padding, and counts as zeros. With a `Vocabulary`'s own, only the words of its texts are
            trained, which makes every optimizer's step cheaper.
        num_classes: The number of outputs. Labels are integers from 0 to `num_classes - 1`.
        mode: How the vectors are used. "static" keeps them frozen, "non-static" trains them, and
            "multichannel", the default, has one frozen and one trained copy. "rand" uses only their
            shape, and trains random vectors.
        recipe: "default" gives the network, the optimizer and the loss of `kimcnn train`. `fit`
            then drops words (to id 1) and averages the weights, as the command does.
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
        Adadelta or the recipe's optimizer, cross-entropy and accuracy.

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
    settings = _settings(recipe, mode, options, _KEYWORDS)
    trained_words = getattr(embeddings, "num_text_words", None)
    model = build_network(embeddings, num_classes, settings, seed, trained_words)
    model.recipe = recipe
    model.initial_vectors = np.asarray(embeddings)
    if recipe is None:
        compile_as_kim(model)
    else:
        compile_by_settings(model, settings)
    return model


def build_encoder(
    embeddings: ArrayLike,
    mode: str | None = None,
    *,
    recipe: str | None = None,
    seed: int | None = None,
    **options: Any,
) -> KimEncoder:
    """Build the network up to its pooled features, to be used inside any Keras model.

    Args:
        embeddings: The word vectors, as for `build_model`.
        mode: How the vectors are used, as for `build_model`.
        recipe: The name of a recipe to take the filters' widths and the like from.
        seed: Fixes the initial weights and the dropout masks.
        **options: The keywords of `build_model`, except `dropout`, `hidden_layer`, `max_norm` and
            `multi_label`.

    Returns:
        A functional Keras model from int32 ids `[texts, tokens]` to features
        `[texts, widths * maps]`. It has no dropout after them, and is not compiled.

    Example:
        >>> import keras
        >>> import numpy as np
        >>> from kimcnn_tf import build_encoder
        >>> encoder = build_encoder(np.ones((10, 8)), widths=(2, 3), maps=4)
        >>> ids = keras.Input((None,), dtype="int32")
        >>> keras.Model(ids, keras.layers.Dense(1)(encoder(ids))).output_shape
        (None, 1)
    """
    keywords = [name for name in _KEYWORDS if name not in _HEAD_KEYWORDS]
    settings = _settings(recipe, mode, options, keywords)
    vectors = _checked_vectors(embeddings)
    encoder = KimEncoder.create(
        words=len(vectors),
        dimensions=vectors.shape[1],
        architecture=dataclasses.asdict(settings.architecture),
        seed=seed,
        trained_words=getattr(embeddings, "num_text_words", None),
    )
    encoder.start_from(vectors)
    encoder.initial_vectors = np.asarray(embeddings)
    return encoder


def build_network(
    embeddings: ArrayLike,
    num_classes: int,
    settings: Settings,
    seed: int | None,
    trained_words: int | None,
) -> KimCNN:
    """Return the network of some settings, not yet compiled."""
    vectors = _checked_vectors(embeddings)
    require("num_classes", num_classes, integer(1 if settings.multi_label else 2))
    model = KimCNN.create(
        words=len(vectors),
        dimensions=vectors.shape[1],
        classes=int(num_classes),
        architecture=dataclasses.asdict(settings.architecture),
        seed=seed,
        recipe=settings.recipe,
        word_dropout=settings.word_dropout,
        average_epochs=settings.average_epochs,
        vocabulary_digest=getattr(embeddings, "digest", None),
        trained_words=trained_words,
    )
    model.start_from(vectors)
    return model


def compile_by_settings(model: KimCNN, settings: Settings) -> None:
    """Compile with the optimizer and the loss that the settings name."""
    model.compile(make_optimizer(settings), make_loss(settings), metrics=[_accuracy(model)])


def compile_as_kim(model: KimCNN) -> None:
    """Compile with Kim's Adadelta, and the loss and the accuracy that suit the labels."""
    multi_label = model.architecture.multi_label
    loss = "binary_crossentropy" if multi_label else "sparse_categorical_crossentropy"
    model.compile(RowAdadelta(), loss, metrics=[_accuracy(model)])


def _accuracy(model: KimCNN) -> str:
    return "binary_accuracy" if model.architecture.multi_label else "accuracy"


def _settings(
    recipe: str | None, mode: str | None, options: dict[str, Any], keywords: list[str]
) -> Settings:
    """Return a recipe's settings, or else the paper's, with a caller's architecture."""
    for keyword in options:
        require("Each extra keyword", keyword, one_of(keywords))
    settings = Settings() if recipe is None else resolve(recipe, mode=mode)
    chosen = options if mode is None else options | {"mode": mode}
    architecture = make_architecture(dataclasses.asdict(settings.architecture) | chosen)
    return dataclasses.replace(settings, **dataclasses.asdict(architecture))


def _checked_vectors(embeddings: ArrayLike) -> np.ndarray:
    """Return the embeddings in float32, which must be a matrix of finite numbers."""
    vectors = np.asarray(embeddings, dtype=np.float32)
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


@keras.saving.register_keras_serializable("kimcnn_tf")
class Crossentropy(keras.losses.CategoricalCrossentropy):
    """Keras's categorical cross-entropy, which also takes class numbers.

    Keras's own loss for those has no label smoothing.
    """

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        """Return each text's loss."""
        if y_true.shape.rank == 1 or y_true.shape[-1] == 1:
            class_numbers = tf.cast(tf.reshape(y_true, [-1]), tf.int32)
            num_classes = y_pred.shape[-1]
            # `tf.one_hot` would give zeros for a number that is no class, and this fails on it.
            is_valid = tf.reduce_all((class_numbers >= 0) & (class_numbers < num_classes))
            tf.debugging.Assert(is_valid, [f"Labels must be from 0 to {num_classes - 1}."])
            y_true = tf.one_hot(class_numbers, num_classes, dtype=y_pred.dtype)
        return super().call(y_true, y_pred)


def make_loss(settings: Settings) -> keras.losses.Loss:
    """Return the loss for class numbers or soft targets, or for multi-label rows of 0 and 1."""
    if settings.multi_label:
        return keras.losses.BinaryCrossentropy()
    return Crossentropy(label_smoothing=settings.label_smoothing)
