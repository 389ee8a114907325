"""Continuing a model on data whose words or classes differ."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from kimcnn_tf.config import Settings, choose
from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.store.model import Layer, Model, Weights


def continued_settings(parent: Model, **choices: Any) -> Settings:
    """The parent's settings, changed by each choice that was made. Its shape stays."""
    settings = choose(parent.settings, **choices)
    for name in ("mode", "widths", "maps", "tokenizer"):
        old, new = getattr(parent.settings, name), getattr(settings, name)
        if old != new:
            raise KimCNNError(
                f"A continued model keeps its {name}, {old}; got {new}. "
                "Leave that setting out, or train a new model."
            )
    return settings


def inherit(
    fresh: Weights, vocabulary: Sequence[str], classes: Sequence[Label], parent: Model
) -> Weights:
    """The parent's weights, with `fresh` ones for the words and classes that it lacks."""
    old = parent.weights.with_scores(parent.temperature)  # as they were before calibration
    channels, scores = [c.copy() for c in fresh.channels], [a.copy() for a in fresh.head[-1]]
    words, old_words = _shared(vocabulary, parent.vocabulary)
    for channel, old_channel in zip(channels, old.vectors(), strict=True):
        channel[words] = old_channel[old_words]
    outputs, old_outputs = _shared(classes, parent.classes)
    for array, old_array in zip(scores, old.head[-1], strict=True):
        array[..., outputs] = old_array[..., old_outputs]
    return Weights(tuple(channels), old.filters, (*old.head[:-1], Layer(*scores)))


def _shared(new: Sequence[Hashable], old: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    """The places, in each, of the items that both hold."""
    place = {item: i for i, item in enumerate(old)}
    kept = [i for i, item in enumerate(new) if item in place]
    return kept, [place[new[i]] for i in kept]
