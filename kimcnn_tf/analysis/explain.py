"""The phrases that decided a prediction.

Max-pooling takes each feature from one window, and the output layer is linear. So a class's logit
is its bias plus one term for each winning window, exactly.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from kimcnn_tf.model.trained import Weights
from kimcnn_tf.model.windows import winners
from kimcnn_tf.serving.graph import Branch
from kimcnn_tf.serving.predictor import Predictor

INEXACT = (
    "This model has a hidden layer, so its phrases are not exact: they add up to the logit only "
    "for the hidden units that this text turns on."
)
Span = tuple[int, int]


def explain(
    predictor: Predictor, texts: Iterable[bytes], classes: Iterable[int] | None = None
) -> Iterator[dict[str, Any]]:
    """For each text, the terms of one class's logit: the likeliest, unless `classes` says."""
    trained, graph = predictor.trained, predictor.graph
    asked = iter(classes) if classes is not None else None
    for chunk in trained.tokenizer.chunks(texts):
        branches = graph.branches(chunk)
        vectors = tf.concat([branch.features for branch in branches], 1)
        logits = graph.logits(vectors)
        probabilities = graph.activate(logits).numpy()
        chosen = [next(asked) if asked else int(row.argmax()) for row in probabilities]
        slopes, biases = _linear_head(trained.weights, vectors.numpy(), chosen)

        tokens = [[token.decode() for token in row] for row in trained.tokenizer(chunk).to_list()]
        terms: list[dict[Span, float]] = [defaultdict(float) for _ in tokens]
        for branch, slope in zip(branches, np.split(slopes, len(branches), axis=1), strict=True):
            for text, start, end, term in _window_terms(branch, slope, graph.spec.encoder):
                start, end = max(start, 0), min(end, len(tokens[text]))
                terms[text][(start, end) if start < end else (0, 0)] += term

        for i, (words, c) in enumerate(zip(tokens, chosen, strict=True)):
            ranked = sorted(terms[i].items(), key=lambda item: -item[1])
            yield {
                "label": trained.classes[c],
                "score": float(probabilities[i, c]),
                "logit": float(np.asarray(logits)[i, c]),
                "bias": float(biases[i]),
                "exact": not trained.settings.hidden_layer,
                "tokens": words,
                "phrases": [
                    {"phrase": " ".join(words[a:b]), "start": a, "end": b, "contribution": term}
                    for (a, b), term in ranked
                ],
            }


def token_weights(explanation: dict[str, Any]) -> list[float]:
    """Each phrase's term shared among its tokens, scaled into [-1, 1], for colouring."""
    weights = np.zeros(len(explanation["tokens"]))
    for phrase in explanation["phrases"]:
        start, end = phrase["start"], phrase["end"]
        weights[start:end] += phrase["contribution"] / max(end - start, 1)
    return (weights / max(np.abs(weights).max(initial=0), 1e-9)).tolist()


def _linear_head(
    weights: Weights, vectors: np.ndarray, classes: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes [B, features] and biases [B] that give each text's logit from its vector."""
    slopes, biases = weights["scores/kernel"].T[classes], weights["scores/bias"][classes]
    if "hidden/kernel" not in weights:
        return slopes, biases
    kernel, bias = weights["hidden/kernel"], weights["hidden/bias"]
    active = slopes * (vectors @ kernel + bias > 0)
    return active @ kernel.T, biases + active @ bias


def _window_terms(
    branch: Branch, slopes: np.ndarray, encoder: str
) -> Iterator[tuple[int, int, int, float]]:
    """Text, start, end and term of each window that has a term."""
    windows = branch.windows
    text, start = windows.text.numpy(), windows.start.numpy()
    if encoder == "mean":
        words = np.maximum(np.bincount(text) - 1, 1)  # a text's last window is padding
        terms = (branch.values.numpy() * slopes[text]).sum(axis=1) / words[text]
    else:
        best = winners(branch.values, tf.math.segment_max(branch.values, text), windows).numpy()
        terms = np.bincount(best.ravel(), (branch.features.numpy() * slopes).ravel(), len(text))
    live = np.flatnonzero(terms)
    columns = text[live], start[live], start[live] + windows.rows.shape[1], terms[live]
    return zip(*(column.tolist() for column in columns), strict=True)
