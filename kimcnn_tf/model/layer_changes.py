"""Carrying what a user changed on a model's layers through a `.keras` file.

Our models rebuild their layers from a few settings, which know nothing of such changes.
"""

from __future__ import annotations

from typing import Any

import keras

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


def describe_layers(model: keras.Model) -> list[dict[str, Any]]:
    """Return a config of the changeable attributes of each layer, and of each of its weights."""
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
        if description["lora"]:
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
