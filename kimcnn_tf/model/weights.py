"""The Keras model's weights as NumPy arrays: the `Weights` that are saved, and word vectors."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from kimcnn_tf.config import OFF
from kimcnn_tf.model.build import compile_as_kim
from kimcnn_tf.model.graph import UNTRAINED
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.store.model import IDF, WORD_SCORES, Model, Weights
from kimcnn_tf.store.tensors import pack, unpack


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
    arrays = pack(with_all_rows, network.architecture, quantize=False)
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
