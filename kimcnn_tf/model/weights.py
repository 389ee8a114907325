"""A Keras model's weights as the NumPy arrays that are saved, and taking over a script's model."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import keras
import numpy as np

from kimcnn_tf.config import OFF, Declaration, Off, Settings
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.build import compile_as_kim
from kimcnn_tf.model.callbacks import FitSettings
from kimcnn_tf.model.graph import UNTRAINED
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import IDF, WORD_SCORES, Model, Weights, complete_settings
from kimcnn_tf.store.tensors import by_name, unpack

# A network is compared with the runtime on short texts made of this many first words.
_PROBE_WORDS = 200
_PROBE_LENGTH = 9
_MIN_COSINE = 0.7  # between pretrained vectors and what training has made of them
_TOLERANCE = 2e-3  # twice what the runtime's rounding may change a probability by


def get_weights(network: KimCNN, words: np.ndarray | None = None) -> Weights:
    """Return the network's weights as read-only NumPy arrays, for some word ids or for all."""
    variables = _variables_by_name(network)
    tables = [f"{layer.name}/embeddings" for layer in network.embeddings]
    arrays = {}
    if words is not None or network.untrained:
        variables.pop(f"{UNTRAINED}/embeddings", None)
        word_ids = np.arange(network.num_words) if words is None else words
        arrays = dict(zip(tables, map(np.array, network.word_vectors(word_ids)), strict=True))
    arrays |= {name: variable.numpy() for name, variable in variables.items() if name not in arrays}
    if network.linear and words is not None:
        arrays |= {name: arrays[name][words] for name in (IDF, WORD_SCORES)}
    return unpack(arrays, network.architecture)


def set_weights(network: KimCNN, weights: Weights) -> None:
    """Copy the weights into a network of the same shape."""
    if network.linear != (weights.linear is not None):
        raise ValueError("Only one of the network and the weights has a bag-of-words branch.")
    with_all_rows = dataclasses.replace(weights, channels=tuple(weights.vectors()))
    arrays = by_name(with_all_rows, network.architecture)
    arrays[f"{UNTRAINED}/embeddings"] = with_all_rows.channels[-1]
    for name, variable in _variables_by_name(network).items():
        variable.assign(arrays[name][: variable.shape[0]])


def to_keras(model: Model) -> KimCNN:
    """Return a compiled Keras model with the weights of a trained model."""
    architecture = model.settings.architecture
    if architecture.max_norm != OFF:
        # Calibration divided the output weights by the temperature, so their limit follows.
        max_norm = architecture.max_norm / model.temperature
        architecture = dataclasses.replace(architecture, max_norm=max_norm)
    network = KimCNN.create(
        words=len(model.vocabulary),
        dimensions=model.dimensions,
        classes=len(model.classes),
        architecture=dataclasses.asdict(architecture),
        seed=model.settings.seed,
        linear=model.weights.linear is not None,
        vocabulary_digest=words_digest(model.vocabulary),
    )
    set_weights(network, model.weights)
    compile_as_kim(network)
    return network


def _variables_by_name(network: KimCNN) -> dict[str, keras.Variable]:
    """Return the network's variables by the names that they are saved under, LAYER/WEIGHT."""
    return {
        f"{layer.name}/{variable.name}": variable
        for layer in network.layers
        for variable in layer.weights
    }


class WordVectors(np.ndarray):
    """The array of `Vocabulary.embeddings`. A result of another shape forgets the attributes.

    Attributes:
        digest: Identifies the words, so that a model is never used with another vocabulary's ids.
        num_text_words: How many of the first words the texts have. Only those are trained.
    """

    digest: str | None = None
    num_text_words: int | None = None

    @classmethod
    def of(
        cls, vectors: np.ndarray, words: Sequence[str], num_text_words: int | None
    ) -> WordVectors:
        """Return a view of a vocabulary's vectors."""
        view = vectors.view(cls)
        view.digest = words_digest(words)
        view.num_text_words = num_text_words
        return view

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, WordVectors) and source.shape == self.shape:
            self.digest = source.digest
            self.num_text_words = source.num_text_words

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array.shape != self.shape:  # such as a mean, which should be a plain number
            return np.asarray(array)[()]
        return super().__array_wrap__(array, context, return_scalar)


def words_digest(words: Sequence[str]) -> str:
    """Return a hash of the words in the order of their ids."""
    return hashlib.sha256(json.dumps(list(words)).encode()).hexdigest()[:16]


def require_network(
    network: Any, words: Sequence[str], vectors: np.ndarray, num_classes: int
) -> None:
    """Refuse anything but a model from `build_model` for these words and this many classes.

    A model that does not know its words is judged by `vectors`, their pretrained ones.
    """
    num_words = len(words)
    if not isinstance(network, KimCNN):
        raise KimCNNError(
            "The model must come from build_model, or be a clone with the same layers; "
            f"got a {type(network).__name__}."
        )
    its_words = network.num_words
    its_outputs = network.output_shape[-1]
    if its_words != num_words or its_outputs != num_classes:
        raise KimCNNError(
            f"The model has {its_words:,} words and {its_outputs:,} outputs; it needs "
            f"{num_words:,} and {num_classes:,}. Build it for these words and classes."
        )
    if not _has_words(network, words, vectors):
        raise KimCNNError(
            "The model was built for other words, so its ids mean something else here. Use the "
            "Vocabulary that it was built from, which `save` and `load` keep."
        )


def _has_words(network: KimCNN, words: Sequence[str], vectors: np.ndarray) -> bool:
    if network.vocabulary_digest:
        return network.vocabulary_digest == words_digest(words)
    own = network.embeddings[0].embeddings
    if network.architecture.mode == "rand" or own.shape != vectors.shape:
        return True  # nothing can tell
    # The commonest words differ most between two vocabularies of one source, and matter most.
    own = np.asarray(own[:_PROBE_WORDS])
    theirs = np.asarray(vectors[:_PROBE_WORDS])
    return bool(np.vdot(own, theirs) >= _MIN_COSINE * np.linalg.norm(own) * np.linalg.norm(theirs))


def require_same_scores(model: Model, network: KimCNN) -> None:
    """Refuse a Keras model that computes something else than its weights, `model`'s, say."""
    starts = range(0, _PROBE_WORDS, _PROBE_LENGTH)
    texts = [" ".join(model.vocabulary[start : start + _PROBE_LENGTH]) for start in starts]
    predictor = Predictor(model)
    with _in_float32(network):
        expected = network(predictor.encoder.padded(texts))
    if not np.allclose(predictor.probabilities(texts), expected, atol=_TOLERANCE):
        raise KimCNNError(
            "The model's weights alone do not give its scores: a layer was changed after "
            "build_model, or a weight is not finite. Use build_model's keywords instead."
        )


@contextlib.contextmanager
def _in_float32(network: KimCNN) -> Iterator[None]:
    """Switch mixed precision off for a while. Its rounding would hide a small change to a layer."""
    mixed = [
        (layer, layer.dtype_policy)
        for layer in (network, *network.layers)
        if layer.dtype_policy.name in ("mixed_bfloat16", "mixed_float16")
    ]
    try:
        for layer, _ in mixed:
            layer.dtype_policy = "float32"
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy


def settings_that_ran(network: KimCNN) -> dict[str, Any]:
    """Return the settings that a script's model decides, by name, with None for the unknown."""
    values = _layer_settings(network) | asdict(network.fit_settings or FitSettings())
    values |= {"recipe": network.recipe, "seed": network.seed, "refit": False}
    # Keras allows values that `Settings` does not, such as a patience of 0.
    for field in fields(Settings):
        if field.name in values and not field.metadata[Declaration].rule.holds(values[field.name]):
            values[field.name] = None
    return values


def _layer_settings(network: KimCNN) -> dict[str, Any]:
    """Return the architecture, with the rates and the limit that the layers have now."""
    values = asdict(network.architecture)
    values["dropout"] = network.get_layer("dropout").rate
    if network.architecture.embedding_dropout:
        values["embedding_dropout"] = network.get_layer("embedding_dropout").rate
    values["max_norm"] = _max_norm(network)
    return values


def _max_norm(network: KimCNN) -> float | Off | None:
    """Return the limit on each class's output weights, or None for another kind of constraint."""
    weights = network.get_layer("scores").weights
    (constraint,) = (weight.constraint for weight in weights if weight.name == "kernel")
    if constraint is None:
        return OFF
    if type(constraint) is keras.constraints.MaxNorm and constraint.axis == 0:
        return constraint.max_value
    return None


def _settings_after(model: Model, network: KimCNN) -> dict[str, Any]:
    """Return the settings that are true both of a model's training and of a script's after it."""
    values = model.known_settings() | _layer_settings(network)
    # `to_keras` divides the norm limit by the temperature, which stays as it is.
    limit = values["max_norm"]
    own_limit = model.settings.max_norm
    are_numbers = isinstance(limit, float) and own_limit != OFF
    if are_numbers and math.isclose(limit, float(own_limit) / model.temperature):
        values["max_norm"] = model.known_settings()["max_norm"]
    if has_same_weights(model, network):
        return values
    before = FitSettings(**{field.name: values[field.name] for field in fields(FitSettings)})
    if before.learning_rate is not None:
        before = replace(before, learning_rate=model.settings.rate)
    shared = before.shared_with(network.fit_settings or FitSettings())
    return values | asdict(shared) | {"epochs": None}


def with_network(model: Model, network: Any) -> Model:
    """Return `model` with the architecture and the weights of a Keras model."""
    if model.settings.small:
        raise KimCNNError(
            "A small model's `model_` cannot be replaced, since its weights are rounded. "
            "Change a full model, and save that with small=True."
        )
    require_network(network, model.vocabulary, model.weights.channels[0], len(model.classes))
    if network.architecture.multi_label != model.settings.multi_label:
        raise KimCNNError(
            "The model and the classifier must both be multi-label, or neither; only one is. "
            "Build the model with the classifier's `multi_label`."
        )
    settings, unknown_settings = complete_settings(_settings_after(model, network))
    is_newly_built = network.initial_vectors is not None  # and so not a copy from `to_keras`
    adopted = replace(
        model,
        settings=settings,
        unknown_settings=unknown_settings,
        weights=get_weights(network).trimmed(),
        profile=None,  # its scores were those of the old weights
        quantized_format=None,  # the new weights are not rounded
        linear_bias=model.linear_bias if network.linear else None,
        class_shift=None if is_newly_built else model.class_shift,
    )
    require_same_scores(adopted, network)
    return adopted


def has_same_weights(model: Model, network: KimCNN) -> bool:
    """Return whether a Keras model has the weights of `model`."""
    ours = model.weights.trimmed()
    theirs = get_weights(network).trimmed()
    our_arrays = [*ours.arrays, *(ours.linear or ())]
    their_arrays = [*theirs.arrays, *(theirs.linear or ())]
    if len(our_arrays) != len(their_arrays):
        return False
    return all(map(np.array_equal, our_arrays, their_arrays))
