"""Continuing a trained model, the parent, on data whose words or classes may differ."""

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg

from kimcnn_tf.config import DEFAULT_CLASS_THRESHOLD, UNKNOWN
from kimcnn_tf.data.copies import is_trained_on
from kimcnn_tf.data.label_map import LabelMap
from kimcnn_tf.data.labels import Label
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.calibration import Calibration
from kimcnn_tf.store.fingerprints import warn_of_missing
from kimcnn_tf.store.model import Layer, Model, Weights
from kimcnn_tf.training.linear_models import FittedBranch, LinearModel

log = logger(__name__)

# Two sets of vectors are compared on this many of the commonest words that both have.
MAX_ANCHOR_WORDS = 5000
# From this cosine on, the two sets have the same axes and need no rotation.
SAME_AXES_COSINE = 0.5


class _Shared(NamedTuple):
    """The positions of the items that a model and its parent both have."""

    in_child: np.ndarray
    in_parent: np.ndarray


def map_classes(parent: Model, label_map: LabelMap) -> Model:
    """Return the parent with its present classes. A merged one has the mean of its parts."""
    if not label_map:
        return parent
    groups = label_map.groups(parent.classes)
    shares = np.zeros((len(parent.classes), len(groups)), np.float32)
    for column, group in enumerate(groups):
        shares[group, column] = 1 / len(group)

    def mapped(values: tuple[float, ...] | None) -> tuple[float, ...] | None:
        return None if values is None else tuple((np.array(values) @ shares).tolist())

    *hidden, output = parent.weights.head
    output = Layer(kernel=output.kernel @ shares, bias=output.bias @ shares)
    linear = parent.weights.linear
    if linear:
        linear = linear._replace(word_scores=linear.word_scores @ shares)
    return replace(
        parent,
        classes=tuple(label_map.classes(parent.classes)),
        weights=replace(parent.weights, head=(*hidden, output), linear=linear),
        thresholds=mapped(parent.thresholds),
        other_class=None if parent.other_class is None else label_map(parent.other_class),
        linear_bias=mapped(parent.linear_bias),
    )


def network_weights(parent: Model) -> Weights:
    """Return the CNN as it trained: uncalibrated, and without the linear branch or its bias."""
    weights = replace(parent.weights, linear=None).with_scaled_logits(parent.temperature)
    if parent.linear_bias:
        return weights.with_scaled_logits(1, -np.array(parent.linear_bias, np.float32))
    return weights


def inherit_weights(
    fresh: Weights, words: Sequence[str], classes: Sequence[Label], parent: Model
) -> Weights:
    """Return the parent's weights, with `fresh` ones for the words and classes that it lacks."""
    inherited = network_weights(parent)
    shared_words = _shared(words, parent.vocabulary)
    channels = tuple(channel.copy() for channel in fresh.vectors())
    for channel, parent_channel in zip(channels, inherited.vectors(), strict=True):
        channel[shared_words.in_child] = parent_channel[shared_words.in_parent]

    shared_classes = _shared(classes, parent.classes)
    parent_scores = inherited.head[-1]
    scores = Layer(kernel=fresh.head[-1].kernel.copy(), bias=fresh.head[-1].bias.copy())
    scores.kernel[:, shared_classes.in_child] = parent_scores.kernel[:, shared_classes.in_parent]
    scores.bias[shared_classes.in_child] = parent_scores.bias[shared_classes.in_parent]
    return replace(inherited, channels=channels, head=(*inherited.head[:-1], scores))


def inherit_branch(
    words: Sequence[str], classes: Sequence[Label], parent: Model
) -> FittedBranch | None:
    """Return the parent's linear branch for these words and classes, as before calibration.

    It has zeros for the words and the classes that the parent lacks.
    """
    linear = parent.weights.linear
    if linear is None:
        return None
    shared_words = _shared(words, parent.vocabulary)
    shared_classes = _shared(classes, parent.classes)
    idf = np.zeros(len(words), np.float32)
    idf[shared_words.in_child] = linear.idf[shared_words.in_parent]
    scores = np.zeros((len(words), len(classes)), np.float32)
    parent_scores = linear.word_scores[np.ix_(shared_words.in_parent, shared_classes.in_parent)]
    scores[np.ix_(shared_words.in_child, shared_classes.in_child)] = parent_scores
    scores *= parent.temperature
    bias = np.zeros(len(classes), np.float32)
    if parent.linear_bias:
        bias[shared_classes.in_child] = np.take(parent.linear_bias, shared_classes.in_parent)
    return FittedBranch(idf=idf, model=LinearModel(scores=scores, bias=bias))


def align_with_parent(
    embeddings: np.ndarray, words: Sequence[str], pretrained: Container[str], parent: Model
) -> np.ndarray:
    """Rotate the vectors to agree with the parent's, if they have other axes.

    Vectors that are learnt from a corpus always do.

    Args:
        words: The words, the commonest first.
        pretrained: The words whose vectors are not random.
    """
    shared = _shared(words, parent.vocabulary)
    anchors = [i for i, word_id in enumerate(shared.in_child) if words[word_id] in pretrained]
    anchors = anchors[:MAX_ANCHOR_WORDS]
    new = embeddings[shared.in_child[anchors]]
    old = parent.weights.channels[0][shared.in_parent[anchors]]
    if np.vdot(new, old) >= SAME_AXES_COSINE * np.linalg.norm(new) * np.linalg.norm(old):
        return embeddings
    log.info("Rotating the vectors to agree with the parent's on %d shared words.", len(anchors))
    rotation, _ = scipy.linalg.orthogonal_procrustes(new, old)
    return embeddings @ rotation


def seen_by(parent: Model) -> Callable[[Spool], np.ndarray]:
    """Return a test of which texts the parent may have trained on. Those are never held out."""
    trained_on = parent.trained_on
    if trained_on is not None:
        return lambda texts: is_trained_on(trained_on, texts)

    # Since format 4, which brought `whole_texts`, no setting keeps every word.
    settings = parent.settings
    kept_every_word = (
        not settings.whole_texts
        and settings.min_count == 1
        and len(parent.vocabulary) < settings.max_words
    )
    held_out = "only texts with a new word are" if kept_every_word else "no text is"
    warn_of_missing(
        f"{held_out} held out, and any dev or test rows that you give may be among them",
        "the parent model",
    )
    if not kept_every_word:
        return lambda texts: np.ones(len(texts), bool)

    # A text with a word that was never trained is new.
    encoder = parent.encoder()
    num_trained_words = len(parent.weights.channels[-1])

    def has_only_trained_words(texts: Spool) -> np.ndarray:
        rows = encoder.rows(texts)
        is_trained = (((ids > UNKNOWN) & (ids < num_trained_words)).all() for ids in rows)
        return np.fromiter(is_trained, bool)

    return has_only_trained_words


def inherit_calibration(
    parent: Model | None, classes: Sequence[Label], multi_label: bool
) -> Calibration:
    """Return the parent's calibration, or one that changes nothing where it has none."""
    temperature = 1.0
    parent_thresholds: dict[Label, float] = {}
    if parent:
        temperature = parent.temperature
        parent_thresholds = dict(zip(parent.classes, parent.thresholds or (), strict=False))
    thresholds = None
    if multi_label:
        thresholds = tuple(parent_thresholds.get(c, DEFAULT_CLASS_THRESHOLD) for c in classes)
    offsets = np.zeros(len(classes), np.float32)
    return Calibration(temperature=temperature, offsets=offsets, thresholds=thresholds)


def _shared(child_items: Sequence[Hashable], parent_items: Sequence[Hashable]) -> _Shared:
    parent_position = {item: i for i, item in enumerate(parent_items)}
    in_child = [i for i, item in enumerate(child_items) if item in parent_position]
    in_parent = [parent_position[child_items[i]] for i in in_child]
    return _Shared(in_child=np.array(in_child, int), in_parent=np.array(in_parent, int))
