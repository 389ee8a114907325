"""Taking over the weights of a Keras model that a script has trained."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import keras
import numpy as np

from kimcnn_tf.config import OFF, Declaration, Off, Settings
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.fit_settings import FitSettings
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.weights import get_weights, words_digest
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model, complete_settings

# A network is compared with the runtime on short texts made of this many first words.
_PROBE_WORDS = 200
_PROBE_LENGTH = 9
_MIN_COSINE = 0.7  # between pretrained vectors and what training has made of them
_TOLERANCE = 2e-3  # twice what the runtime's rounding may change a probability by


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
    adopted = replace(
        model,
        settings=settings,
        unknown_settings=unknown_settings,
        weights=get_weights(network).trimmed(),
        profile=None,  # its scores were those of the old weights
        quantized_format=None,  # the new weights are not rounded
        linear_bias=model.linear_bias if network.linear else None,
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
