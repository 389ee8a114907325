"""Continuing a model on data whose words or classes differ."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from kimcnn_tf.analysis.calibration import Calibration
from kimcnn_tf.config import UNKNOWN, Settings, choose
from kimcnn_tf.data.examples import fingerprints
from kimcnn_tf.data.labels import Label
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.store.model import Layer, Model, Weights

log = logger(__name__)

ANCHORS = 5000  # the commonest shared words, by which two sets of vectors are compared
SAME_AXES = 0.5  # their cosine


def continued_settings(parent: Model, recipe: str | None, **choices: Any) -> Settings:
    """The parent's settings, changed by each choice that was made. Its shape stays."""
    if recipe not in (None, parent.settings.recipe):
        raise KimCNNError(
            f"A continued model keeps its recipe, {parent.settings.recipe}; got {recipe}. "
            "Leave the recipe out, or train a new model."
        )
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


def aligned(
    matrix: np.ndarray, vocabulary: Sequence[str], found: Container[str], parent: Model
) -> np.ndarray:
    """The vectors, turned to agree with the parent's where they have other axes.

    Vectors learnt from a corpus always do. `found` holds the words that have a vector.
    """
    words, old_words = np.array(_shared(vocabulary, parent.vocabulary), int)
    kept = [i for i, word in enumerate(words) if vocabulary[word] in found][:ANCHORS]
    new, old = matrix[words[kept]], parent.weights.channels[0][old_words[kept]]
    if np.vdot(new, old) >= SAME_AXES * np.linalg.norm(new) * np.linalg.norm(old):
        return matrix
    log.info("Turning the vectors to agree with the parent's on %d shared words.", len(kept))
    return matrix @ scipy.linalg.orthogonal_procrustes(new, old)[0]


def known_to(parent: Model) -> Callable[[Spool], np.ndarray]:
    """A test of which texts the parent may have trained on. Those are never held out."""
    if (trained_on := parent.trained_on) is not None:
        return lambda texts: np.isin(fingerprints(texts), trained_on)
    # Format 1 has no such list, but a text with a word that was never trained is surely new.
    encoder, trained = parent.encoder(), len(parent.weights.channels[-1])
    settings = parent.settings
    had_all = settings.min_count == 1 and len(parent.vocabulary) < settings.max_words
    lowest = UNKNOWN + had_all  # or else its own texts had unknown words too
    return lambda texts: np.array(
        [((row >= lowest) & (row < trained)).all() for row in encoder.rows(texts)], bool
    )


def kept_calibration(
    parent: Model | None, classes: Sequence[Label], multi_label: bool
) -> Calibration:
    """The parent's, where it has one for the class."""
    old = dict(zip(parent.classes, parent.thresholds or (), strict=False)) if parent else {}
    thresholds = tuple(old.get(label, 0.5) for label in classes) if multi_label else None
    offsets = np.zeros(len(classes), np.float32)
    return Calibration(parent.temperature if parent else 1.0, offsets, thresholds)


def _shared(new: Sequence[Hashable], old: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    """The places, in each, of the items that both hold."""
    place = {item: i for i, item in enumerate(old)}
    kept = [i for i, item in enumerate(new) if item in place]
    return kept, [place[new[i]] for i in kept]
