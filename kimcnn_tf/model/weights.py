"""Moving weights between the Keras model and the model as a value."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.config import OFF
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.store.model import Model, Weights, weight_names


def get_weights(
    network: KimCNN, trained: Sequence[np.ndarray] = (), words: np.ndarray | None = None
) -> Weights:
    """With `trained` in place of the trainable weights, and only these rows of the channels."""
    given = dict(zip(map(id, network.trainable_weights), trained, strict=bool(trained)))

    def array(variable: keras.Variable) -> np.ndarray:
        found = given.get(id(variable))
        if words is None or variable.name != "embeddings":
            return variable.numpy() if found is None else found.view()
        return tf.gather(variable.value, words).numpy() if found is None else found[words]

    return Weights.from_arrays(list(map(array, _variables(network))), network.architecture)


def set_weights(network: KimCNN, weights: Weights) -> None:
    arrays = [*weights.vectors(), *weights.arrays[len(weights.channels) :]]
    for variable, array in zip(_variables(network), arrays, strict=True):
        variable.assign(array)


def to_keras(model: Model) -> KimCNN:
    architecture = model.settings.architecture
    if architecture.max_norm != OFF:
        limit = architecture.max_norm / model.temperature
        architecture = dataclasses.replace(architecture, max_norm=limit)
    sizes = len(model.vocabulary), model.dimensions, len(model.classes)
    network = KimCNN(*sizes, dataclasses.asdict(architecture), model.settings.seed)
    set_weights(network, model.weights)
    network.compile_default()
    return network


def _variables(network: KimCNN) -> list[keras.Variable]:
    by_name = {f"{layer.name}/{v.name}": v for layer in network.layers for v in layer.weights}
    return [by_name[name] for name in weight_names(network.architecture)]
