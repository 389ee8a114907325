"""Continuing a trained model, the parent, on data whose words or classes may differ."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from kimcnn_tf.config import (
    DEFAULT_RECIPE,
    DEFAULT_TEACHER,
    MULTILINGUAL_TEACHER,
    UNKNOWN,
    Settings,
    continue_settings,
    resolve,
)
from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.data.examples import Spool, is_trained_on
from kimcnn_tf.data.labels import LABELS_SHOWN, Label, distinct_classes, find_class, unseen_labels
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.weights import get_weights, set_weights
from kimcnn_tf.pretrained.sources import embedding_matrix
from kimcnn_tf.pretrained.vector_files import Pretrained
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.calibration import Calibration
from kimcnn_tf.store import folder
from kimcnn_tf.store.digests import warn_of_missing
from kimcnn_tf.store.model import Layer, Model, Weights, default_thresholds
from kimcnn_tf.teachers.distiller import TeacherInputs
from kimcnn_tf.text.reading import Reading
from kimcnn_tf.training.linear_models import FittedBranch, LinearModel

log = logger(__name__)

# Two sets of vectors are compared on this many of the commonest words that both have.
MAX_ANCHOR_WORDS = 5000
# From this cosine on, the two sets have the same axes and need no rotation.
SAME_AXES_COSINE = 0.5


@dataclass(frozen=True)
class Start:
    """What a run starts from. Without a parent, each method gives what a fresh run has.

    Attributes:
        parent: The model that is continued, as it was saved.
        record: The record of the parent's run.
        new_labels: The user's map, which renames, merges and retires classes after the parent's.
    """

    parent: Model | None = None
    record: Mapping[str, Any] = field(default_factory=dict)
    new_labels: LabelMap = LabelMap()

    @classmethod
    def load(cls, path: Path | None, new_labels: LabelMap) -> Start:
        """Open the parent at a path, if there is one."""
        if path is None:
            return cls(new_labels=new_labels)
        version = folder.load(path)
        return cls(parent=version.model, record=version.record, new_labels=new_labels)

    @functools.cached_property
    def label_map(self) -> LabelMap:
        """The map that gives any older label its present name."""
        return LabelMap(self.parent.label_map if self.parent else ()).then(self.new_labels)

    @functools.cached_property
    def renamed(self) -> Model | None:
        """The parent with its present classes."""
        return map_classes(self.parent, self.label_map) if self.parent else None

    @property
    def classes(self) -> Sequence[Label]:
        """The parent's classes, by their present names."""
        return self.renamed.classes if self.renamed else ()

    @property
    def other_class(self) -> Label | None:
        """The present name of the parent's class for the texts that fit no name."""
        parent = self.parent
        if parent is None or parent.other_class is None:
            return None
        is_merged = any(
            parent.other_class in each for each in self.label_map.merged(parent.classes)
        )
        return None if is_merged else self.label_map(parent.other_class)

    @property
    def positive(self) -> Label | None:
        """The present name of the parent's positive class, unless it has none or retires it."""
        return self.renamed.positive.label if self.renamed and self.renamed.positive else None

    @property
    def words(self) -> Sequence[str]:
        """The parent's vocabulary."""
        return self.parent.vocabulary if self.parent else ()

    @property
    def spelling_words(self) -> Sequence[str]:
        """Those of its words that a typo may be corrected to."""
        return self.words[: self.parent.num_spelling_words] if self.parent else ()

    @property
    def trained_words(self) -> Sequence[str]:
        """Those that its last channel has a row for."""
        return self.words[: len(self.parent.weights.channels[-1])] if self.parent else ()

    @property
    def reading(self) -> Reading:
        """How the parent reads a token that it lacks."""
        return self.parent.reading if self.parent else Reading()

    def settings(self, recipe: str | None, choices: Mapping[str, Any], splits: Splits) -> Settings:
        """Return the recipe's settings, or else the parent's, changed by the user's choices."""
        if self.parent is None:
            dataset = splits.name if splits.is_benchmark else None
            return resolve(recipe or DEFAULT_RECIPE, dataset, **choices)
        settings = continue_settings(self.parent.settings, recipe, **choices)
        if _reads_less_than_a_fresh_model(self.parent):
            log.warning(
                "The parent reads whole words only, as models did before format 5. A fresh run "
                "would read more of the texts."
            )
        return settings

    def teacher_inputs(self, inputs: TeacherInputs, splits: Splits) -> TeacherInputs:
        """Return the inputs with the classes' present names, and warn of what does not fit."""
        _name_what_is_not_inherited(self.record, inputs)
        names = inputs.class_names
        if old_labels := [old for old, _ in self.new_labels.entries]:
            in_use = distinct_classes(splits.train.labels) + (names.labels if names else [])
            in_use += self.parent.classes if self.parent else ()
            if unused := unseen_labels(old_labels, in_use)[:LABELS_SHOWN]:  # may be misspelt
                log.warning(f"No training row or parent has these mapped labels: {unused}")
        if names is None:
            return inputs
        if names.other is None and self.other_class is not None:
            names = names.with_other(self.other_class)
        # A class keeps its parent's spelling, and so its weights.
        spellings = LabelMap(tuple((label, label) for label in self.classes))
        for label_map in filter(None, [self.label_map, spellings]):
            names = names.mapped(label_map)
        return replace(inputs, class_names=names)

    def without_leaks(self, splits: Splits) -> Splits:
        """Return splits that score on no text that training has, or that the parent had."""
        if self.parent is None:
            return splits.without_leaks()
        splits = replace(splits, seen_by_parent=seen_by(self.parent))
        return splits.without_leaks(self.parent.trained_on, self.label_map)

    def embeddings(
        self, words: Sequence[str], pretrained: Pretrained | None, settings: Settings
    ) -> np.ndarray:
        """Return a vector for each word, the commonest first, in the parent's space."""
        dimensions = self.parent.dimensions if self.parent else settings.dimensions
        embeddings = embedding_matrix(words, pretrained, dimensions, settings)
        if self.parent is None or pretrained is None:
            return embeddings
        if embeddings.shape[1] != dimensions:
            raise KimCNNError(
                f"A continued model needs vectors of {dimensions} dimensions; got "
                f"{embeddings.shape[1]}. Pass the vectors that it was trained with."
            )
        # Vectors that are learnt from a corpus have other axes each time.
        shared = _shared(words, self.words)
        anchors = [i for i, word in enumerate(shared.in_child) if words[word] in pretrained.vectors]
        new = embeddings[shared.in_child[anchors[:MAX_ANCHOR_WORDS]]]
        old = self.parent.weights.channels[0][shared.in_parent[anchors[:MAX_ANCHOR_WORDS]]]
        if np.vdot(new, old) >= SAME_AXES_COSINE * np.linalg.norm(new) * np.linalg.norm(old):
            return embeddings
        log.info("Rotating the vectors to agree with the parent's on %d shared words.", len(new))
        rotation, _ = scipy.linalg.orthogonal_procrustes(new, old)
        return embeddings @ rotation

    def set_weights(self, network: KimCNN, words: Sequence[str], classes: Sequence[Label]) -> None:
        """Give a new network the parent's weights, but for the words and classes that it lacks."""
        if self.renamed is None:
            return
        fresh = get_weights(network)
        inherited = network_weights(self.renamed)
        shared_words = _shared(words, self.words)
        channels = tuple(channel.copy() for channel in fresh.vectors())
        for channel, parent_channel in zip(channels, inherited.vectors(), strict=True):
            channel[shared_words.in_child] = parent_channel[shared_words.in_parent]

        in_child, in_parent = _shared(classes, self.classes)
        *hidden, parent_scores = inherited.head
        scores = Layer(kernel=fresh.head[-1].kernel.copy(), bias=fresh.head[-1].bias.copy())
        scores.kernel[:, in_child] = parent_scores.kernel[:, in_parent]
        scores.bias[in_child] = parent_scores.bias[in_parent]
        set_weights(network, replace(inherited, channels=channels, head=(*hidden, scores)))

    def branch(self, words: Sequence[str], classes: Sequence[Label]) -> FittedBranch | None:
        """Return the parent's linear branch for these words and classes, as before calibration.

        It has zeros for the words and the classes that the parent lacks.
        """
        parent = self.renamed
        if parent is None or (linear := parent.weights.linear) is None:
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

    def calibration(self, settings: Settings, classes: Sequence[Label]) -> Calibration:
        """Return the parent's calibration, or one that changes nothing where it has none."""
        parent = self.renamed
        thresholds = default_thresholds(settings, len(classes))
        if thresholds and parent and parent.thresholds:
            inherited = dict(zip(parent.classes, parent.thresholds, strict=True))
            thresholds = tuple(map(inherited.get, classes, thresholds))
        temperature = parent.temperature if parent else 1.0
        offsets = np.zeros(len(classes), np.float32)
        return Calibration(temperature=temperature, offsets=offsets, thresholds=thresholds)

    def completed(self, model: Model) -> Model:
        """Return a new model with the map of labels, and with what it keeps of its parent."""
        model = replace(model, label_map=self.label_map.entries)
        parent = self.parent
        if parent is None:
            return model
        trained_on = None  # not known, if the parent's texts are not
        if parent.trained_on is not None and model.trained_on is not None:
            trained_on = np.union1d(model.trained_on, parent.trained_on)
        return replace(
            model,
            trained_on=trained_on,
            text_columns=model.text_columns or parent.text_columns,
            label_columns=model.label_columns or parent.label_columns,
            abstain_threshold=parent.abstain_threshold,
            rejects_out_of_scope=parent.rejects_out_of_scope,
            profile=parent.profile,
            positive=self.renamed.positive if self.renamed and not model.thresholds else None,
        )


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

    positive = None
    if parent.positive and (label := label_map(parent.positive.label)) is not None:
        label = find_class(label_map.classes(parent.classes), label, "positive")
        positive = parent.positive._replace(label=label)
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
        class_shift=mapped(parent.class_shift),
        positive=positive,
    )


def network_weights(parent: Model) -> Weights:
    """Return the CNN as it trained: without calibration, the linear branch or a class shift."""
    weights = replace(parent.weights, linear=None).with_scaled_logits(parent.temperature)
    for added in filter(None, [parent.linear_bias, parent.class_shift]):
        weights = weights.with_scaled_logits(1, -np.array(added, np.float32))
    return weights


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


def _shared(child_items: Sequence[Hashable], parent_items: Sequence[Hashable]) -> _Shared:
    parent_position = {item: i for i, item in enumerate(parent_items)}
    in_child = [i for i, item in enumerate(child_items) if item in parent_position]
    in_parent = [parent_position[child_items[i]] for i in in_child]
    return _Shared(in_child=np.array(in_child, int), in_parent=np.array(in_parent, int))


def _reads_less_than_a_fresh_model(parent: Model) -> bool:
    """Return whether a model of the default recipe is from before format 5, or continues one."""
    settings = parent.settings
    could_split = settings.allows_pieces and parent.default_source
    lacks_pieces = could_split and not parent.reading.splits_words
    return settings.recipe == DEFAULT_RECIPE and bool(lacks_pieces or not parent.reading.one_edit)


def _name_what_is_not_inherited(record: Mapping[str, Any], inputs: TeacherInputs) -> None:
    """Warn of the inputs that the parent had and this run lacks. A model stores none of them."""
    teacher, provenance = (record.get(key) for key in ("teacher", "provenance"))
    teacher = teacher if isinstance(teacher, dict) else {}
    had_names = isinstance(provenance, dict) and provenance.get("class_descriptions")
    had_own_teacher = teacher and teacher.get("source") not in (
        DEFAULT_TEACHER,
        MULTILINGUAL_TEACHER,
    )
    is_lacking = {
        "--classes": had_names and inputs.class_names is None,
        "--unlabelled": teacher and inputs.unlabelled is None,
        "--teacher": had_own_teacher and inputs.teacher is None,
        "--labeller": teacher.get("labeller") and inputs.labeller is None,
    }
    if flags := [flag for flag, lacking in is_lacking.items() if lacking]:
        log.warning(
            f"A continued model does not inherit its parent's {', '.join(flags)}. It keeps what "
            "the parent learnt, and you may pass the same again."
        )
