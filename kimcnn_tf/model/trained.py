"""A trained network, with all that is needed to use it on raw text."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from kimcnn_tf.config import MODES, Settings
from kimcnn_tf.data.labels import Label
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.text.tokenizer import Tokenizer

Weights = dict[str, np.ndarray]  # by "layer/weight", such as "conv_3/kernel"


@dataclass(frozen=True)
class Trained:
    weights: Weights
    vocabulary: list[str]
    classes: list[Label]
    settings: Settings
    # The output layer in `weights` is already divided by this, so every user of it is calibrated.
    temperature: float = 1.0
    thresholds: list[float] | None = None  # one for each class of a multi-label model
    record: dict[str, Any] = field(default_factory=dict)  # data, vectors, history and scores
    report: str | None = None  # HTML

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.settings.tokenizer, self.settings.max_tokens)

    def check(self) -> None:
        """Raises ValueError unless the classes and the settings fit the weights."""
        spec = self.settings
        layers = {*MODES[spec.mode], "scores", *["hidden"] * spec.hidden_layer}
        layers |= {f"conv_{width}" for width in spec.widths if spec.encoder == "conv"}
        outputs = len(self.weights["scores/bias"])
        if (
            layers != {name.partition("/")[0] for name in self.weights}
            or len(self.classes) != outputs
            or len(self.thresholds or ()) != outputs * spec.multi_label
        ):
            raise ValueError("its classes or settings do not fit its weights")

    def to_keras(self) -> KimCNN:
        spec = dataclasses.asdict(self.settings.architecture)
        spec["max_norm"] = spec["max_norm"] and spec["max_norm"] / self.temperature
        table = next(v for name, v in self.weights.items() if name.endswith("/embeddings"))
        words, dimensions = table.shape
        model = KimCNN(words, dimensions, len(self.classes), spec, self.settings.seed)
        set_weights(model, self.weights)
        model.compile_default()
        return model


def named_variables(model: keras.Model) -> dict[str, keras.Variable]:
    return {f"{layer.name}/{v.name}": v for layer in model.layers for v in layer.weights}


def get_weights(model: keras.Model) -> Weights:
    return {name: variable.numpy() for name, variable in named_variables(model).items()}


def set_weights(model: keras.Model, weights: Mapping[str, np.ndarray]) -> None:
    for name, variable in named_variables(model).items():
        variable.assign(weights[name])


def scale_output(weights: Weights, factor: float) -> Weights:
    return {k: v * np.float32(factor) if k.startswith("scores/") else v for k, v in weights.items()}
