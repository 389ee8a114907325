"""Moving weights between models whose words or classes differ."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kimcnn_tf.config import Settings
from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.trained import Trained, Weights, scale_output


def continued_settings(parent: Trained, **choices: Any) -> Settings:
    """The parent's settings, changed by each choice that is not None. Its shape stays."""
    settings = replace(parent.settings, **{k: v for k, v in choices.items() if v is not None})
    for name in ("mode", "widths", "maps", "tokenizer"):
        old, new = getattr(parent.settings, name), getattr(settings, name)
        if old != new:
            raise KimCNNError(
                f"A continued model keeps its {name}, {old}; got {new}. "
                "Leave that setting out, or train a new model."
            )
    return settings


def inherit(
    fresh: Weights, vocabulary: Sequence[str], classes: Sequence[Label], parent: Trained
) -> Weights:
    """The parent's weights, with `fresh` ones for the words and classes that it lacks."""
    old = scale_output(parent.weights, parent.temperature)  # as they were before calibration
    words, old_words = _shared(vocabulary, parent.vocabulary)
    outputs, old_outputs = _shared(classes, parent.classes)
    weights = {name: array.copy() for name, array in fresh.items()}
    for name, array in weights.items():
        if name.endswith("/embeddings"):
            if array.shape[1] != old[name].shape[1]:
                raise KimCNNError(
                    f"A continued model needs vectors of {old[name].shape[1]} dimensions; got "
                    f"{array.shape[1]}. Pass the vectors that it was trained with."
                )
            array[words] = old[name][old_words]
        elif name.startswith("scores/"):
            array[..., outputs] = old[name][..., old_outputs]
        else:
            array[...] = old[name]
    return weights


def append_words(weights: Weights, vectors: np.ndarray, random_second_channel: bool) -> Weights:
    """Adds rows for words that training never saw."""
    weights = dict(weights)
    channels = [name for name in weights if name.endswith("/embeddings")]
    for name in channels:
        # A channel that began at random has no use for pretrained vectors.
        unrelated = random_second_channel and name != channels[0]
        rows = np.zeros_like(vectors) if unrelated else vectors
        weights[name] = np.concatenate([weights[name], rows])
    return weights


def _shared(new: Sequence[Hashable], old: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    """The places, in each, of the items that both hold."""
    place = {item: i for i, item in enumerate(old)}
    kept = [i for i, item in enumerate(new) if item in place]
    return kept, [place[new[i]] for i in kept]
