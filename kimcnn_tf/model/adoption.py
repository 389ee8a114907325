"""Taking over the weights of a Keras model that a script has trained."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.weights import get_weights, words_digest
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model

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
        raise KimCNNError(f"The model must come from build_model; got a {type(network).__name__}.")
    its_words = network.embeddings[0].input_dim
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
    expected = network(predictor.encoder.padded(texts))
    if not np.allclose(predictor.probabilities(texts), expected, atol=_TOLERANCE):
        raise KimCNNError(
            "The model's weights alone do not give its scores: a layer was changed after "
            "build_model, or a weight is not finite. Use build_model's keywords instead."
        )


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
    # `to_keras` scales the norm limit with the temperature, which stays as it is.
    architecture = replace(network.architecture, max_norm=model.settings.max_norm)
    adopted = replace(
        model,
        settings=replace(model.settings, **asdict(architecture)),
        weights=get_weights(network).trimmed(),
        profile=None,  # its scores were those of the old weights
        quantized_format=None,  # the new weights are not rounded
        linear_bias=model.linear_bias if network.linear else None,
    )
    require_same_scores(adopted, network)
    return adopted


def has_same_weights(model: Model, network: KimCNN) -> bool:
    """Return whether a Keras model that was made from `model` still has its weights."""
    ours = model.weights.trimmed()
    theirs = get_weights(network).trimmed()
    pairs = zip(
        [*ours.arrays, *(ours.linear or ())], [*theirs.arrays, *(theirs.linear or ())], strict=True
    )
    return all(np.array_equal(our, their) for our, their in pairs)
