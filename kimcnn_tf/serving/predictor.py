"""The serving graph, run in this process."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from kimcnn_tf.model.trained import Trained
from kimcnn_tf.serving.graph import TextGraph, fold, window_spec
from kimcnn_tf.serving.storage import is_folded


class Predictor:
    def __init__(self, trained: Trained) -> None:
        self.trained = trained
        spec = window_spec(trained.settings.architecture)
        weights = {name: tf.constant(array) for name, array in trained.weights.items()}
        tables = [tf.Variable(fold(weights, spec, width)) for width in spec.widths]
        small = {name: tensor for name, tensor in weights.items() if not is_folded(name)}
        self.graph = TextGraph(trained, tables, small)
        traced = tf.function(self.graph.probabilities, autograph=False)
        self._run = traced.get_concrete_function(tf.TensorSpec([None], tf.string))

    def stream(self, texts: Iterable[bytes]) -> Iterator[np.ndarray]:
        """Probabilities [texts, classes], a bounded number of texts at a time."""
        return (self._run(chunk).numpy() for chunk in self.trained.tokenizer.chunks(texts))

    def probabilities(self, texts: Iterable[bytes]) -> np.ndarray:
        none = np.zeros((0, len(self.trained.classes)), np.float32)
        return np.concatenate([none, *self.stream(texts)])

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Class numbers [N], or for a multi-label model booleans [N, classes]."""
        if self.trained.thresholds is None:
            return probabilities.argmax(axis=1)
        return probabilities >= np.array(self.trained.thresholds, np.float32)
