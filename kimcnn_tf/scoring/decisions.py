"""A model's predictions for labelled texts, from which all its scores are computed."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kimcnn_tf.data.copies import is_trained_on, sample_copies
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.label_map import LabelMap
from kimcnn_tf.data.labels import Label, check_scorable, encode_labels, is_multi_label
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.metrics import Counts, LabelPairs
from kimcnn_tf.store.fingerprints import warn_of_missing
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.texts import Text

log = logger(__name__)

# Short texts recur by chance, so a smaller overlap with the training data gets no warning.
MAX_TRAINING_OVERLAP = 0.1
# The most wrong classes whose probabilities are kept, over all texts. Beyond that, each text keeps
# only its likeliest, and the others count as 0.
MAX_RIVALS = 2**22


@dataclass(frozen=True, kw_only=True)
class Decisions:
    """A model's predictions for N texts, beside their true labels.

    Attributes:
        classes: The model's classes, followed by `unseen`.
        unseen: The labels in the data that are not among the model's classes.
        multi_label: Whether the texts are scored on sets of labels.
        true: The labels that the texts have.
        given: Those that the model gives, before any abstaining.
        rivals: The classes that the texts lack, up to `MAX_RIVALS`.
        top: Each text's likeliest class.
        keys: A hash of each text, which its copies share, [N].
    """

    classes: list[Label]
    unseen: Sequence[Label] = ()
    multi_label: bool
    true: LabelPairs
    given: LabelPairs
    rivals: LabelPairs
    top: LabelPairs
    keys: np.ndarray

    @classmethod
    def of(
        cls,
        classes: list[Label],
        y_true: np.ndarray,
        y_pred: np.ndarray,
        probabilities: np.ndarray,
        keys: np.ndarray,
        rivals_per_text: int = MAX_RIVALS,
    ) -> Decisions:
        """Pair up a batch's labels, each in a form that `LabelPairs.of` takes."""
        true = LabelPairs.of(y_true, probabilities)
        is_rival = np.ones(probabilities.shape, bool)
        if rivals_per_text < len(classes):
            unlikely = np.argpartition(probabilities, -rivals_per_text)[:, :-rivals_per_text]
            np.put_along_axis(is_rival, unlikely, False, axis=1)
        is_rival[true.rows, true.classes] = False
        return cls(
            classes=classes,
            multi_label=y_true.ndim == 2,
            true=true,
            given=LabelPairs.of(y_pred, probabilities),
            rivals=LabelPairs.of(is_rival, probabilities),
            top=LabelPairs.of(probabilities.argmax(axis=1), probabilities),
            keys=keys,
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Decisions]) -> Decisions:
        """Join the decisions of several batches or folds, which must have the same classes."""
        labels: dict[str, Any] = {
            name: LabelPairs.concatenate([getattr(part, name) for part in parts])
            for name in _LABEL_FIELDS
        }
        return replace(parts[0], keys=np.concatenate([part.keys for part in parts]), **labels)

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray) -> Decisions:
        """Return the decisions for these different rows."""
        labels = {name: getattr(self, name).take(rows) for name in _LABEL_FIELDS}
        return replace(self, keys=self.keys[rows], **labels)

    def distinct(self) -> Decisions:
        """Return the decisions for one row of each different text."""
        return self.take(sample_copies(self.keys))

    @functools.cached_property
    def by_class(self) -> Counts:
        return Counts.by_class(self.true, self.given, len(self.classes))

    @functools.cached_property
    def by_text(self) -> Counts:
        return Counts.by_text(self.true, self.given)

    @property
    def exact_match(self) -> np.ndarray:
        """Whether each text gets exactly its label, or its set of labels."""
        counts = self.by_text
        return (counts.right == counts.true) & (counts.right == counts.given)

    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities and the true labels, each as [N, classes]."""
        probabilities = np.zeros((len(self), len(self.classes)), np.float32)
        for pairs in (self.true, self.rivals):
            probabilities[pairs.rows, pairs.classes] = pairs.scores
        y_true = np.zeros(probabilities.shape, np.uint8)
        y_true[self.true.rows, self.true.classes] = 1
        return probabilities, y_true

    def names(self, labels: LabelPairs, row: int) -> Label | list[Label]:
        """Return a text's label in `true` or `given`, or if multi-label the list of them."""
        names = [self.classes[number] for number in labels.of_row(row)]
        return names if self.multi_label else names[0]

    def most_confident(self, mask: np.ndarray, count: int | None = None) -> np.ndarray:
        """Return the indices of up to `count` texts in `mask`, the highest top score first."""
        rows = np.flatnonzero(mask)
        return rows[np.argsort(-self.top.scores[rows], kind="stable")[:count]]


_LABEL_FIELDS = ("true", "given", "rivals", "top")


def decide(
    predictor: Predictor, examples: Examples, label_map: LabelMap | None = None
) -> Decisions:
    """Predict labelled texts, a batch at a time.

    Args:
        label_map: Gives the model's classes the names that the labels have, if it is older.
    """
    multi_label = predictor.model.settings.multi_label or is_multi_label(examples.labels)
    known, groups = _mapped_classes(predictor.model, label_map)
    unseen = check_scorable(examples.labels, known)
    classes = [*known, *unseen]
    targets = encode_labels(examples.labels, classes, as_matrix=multi_label)
    rivals_per_text = max(MAX_RIVALS // len(examples), 2)
    batches = []
    rows = slice(0, 0)
    for probabilities in predictor.stream(examples.texts):
        rows = slice(rows.stop, rows.stop + len(probabilities))
        y_pred = predictor.decide(probabilities)
        if groups:
            probabilities = _merge_columns(probabilities, groups)
            y_pred = _merge_columns(y_pred, groups) if y_pred.ndim == 2 else probabilities.argmax(1)
        # An unseen label gets a column of zeros: the model never predicts it.
        probabilities = np.pad(probabilities, [(0, 0), (0, len(unseen))])
        keys = examples.keys[rows]
        batches.append(
            Decisions.of(classes, targets[rows], y_pred, probabilities, keys, rivals_per_text)
        )
    return replace(Decisions.concatenate(batches), unseen=unseen)


def given_labels(predictor: Predictor, texts: Iterable[Text]) -> LabelPairs:
    """Return the labels that a model gives to texts that have none, before any abstaining."""
    batches = [LabelPairs.of(predictor.decide(each), each) for each in predictor.stream(texts)]
    return LabelPairs.concatenate(batches)


def _mapped_classes(
    model: Model, label_map: LabelMap | None
) -> tuple[list[Label], list[list[int]]]:
    """Return a model's classes by their present names, and any outputs that each is merged from."""
    if not label_map:
        return list(model.classes), []
    classes = label_map.classes(model.classes)
    groups = label_map.groups(model.classes)
    if not model.settings.multi_label:  # a text can still get a retired class, which is wrong
        retired = [i for i, label in enumerate(model.classes) if label_map(label) is None]
        classes += [model.classes[i] for i in retired]
        groups += [[i] for i in retired]
    return classes, groups


def _merge_columns(values: np.ndarray, groups: list[list[int]]) -> np.ndarray:
    return np.stack([values[:, group].max(axis=1) for group in groups], axis=1)


def with_present_labels(model: Model, examples: Examples) -> Examples:
    """Return labelled rows as a model's map of labels reads them."""
    mapped = LabelMap(model.label_map).apply(examples)
    if not mapped:
        raise KimCNNError("Every row has a class that the model has retired. Pass other rows.")
    return mapped


def warn_if_trained_on(model: Model, examples: Examples) -> None:
    """Warn if many of the texts were in the model's training data, or if that is unknown."""
    if model.trained_on is None:
        warn_of_missing("the scores are too high if these rows have any")
    num_seen = int(is_trained_on(model.trained_on, examples.texts).sum())
    if num_seen > MAX_TRAINING_OVERLAP * len(examples):
        log.warning(
            f"The model has trained on {num_seen:,} of these {len(examples):,} texts, so expect "
            "lower accuracy on new texts."
        )
