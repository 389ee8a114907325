"""A model's predictions for labelled texts, and the counts that every score comes from.

Labels are (row, class) pairs, so the same code scores one label for each text, several, or none.
The metrics are written in NumPy because the light install has no scikit-learn. The tests check them
against scikit-learn's.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.data.examples import Examples, effective_count, is_trained_on, sample_copies
from kimcnn_tf.data.labels import Label, check_scorable, encode_labels, is_multi_label
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.digests import warn_of_missing
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.texts import Text

log = logger(__name__)

# Short texts recur by chance, so a smaller overlap with the training data gets no warning.
MAX_TRAINING_OVERLAP = 0.1
# The most wrong classes whose probabilities are kept, over all texts. Beyond that, each text keeps
# only its likeliest, and the others count as 0.
MAX_RIVALS = 2**22


@dataclass(frozen=True)
class LabelPairs:
    """The labels of `num_rows` texts, in the order of the texts and then of the classes.

    Attributes:
        rows: The text that has each label.
        classes: The label's class number.
        scores: The probability that a model gives it, or 1 if no model was asked.
    """

    rows: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    num_rows: int

    @classmethod
    def of(cls, labels: np.ndarray, probabilities: np.ndarray | None = None) -> LabelPairs:
        """Convert class numbers [texts], or a matrix [texts, classes] of yes and no."""
        rows, classes = labels.nonzero() if labels.ndim == 2 else (np.arange(len(labels)), labels)
        scores = np.ones(len(rows)) if probabilities is None else probabilities[rows, classes]
        return cls(rows.astype(np.int32), classes.astype(np.int32), scores, len(labels))

    @classmethod
    def concatenate(cls, parts: Sequence[LabelPairs]) -> LabelPairs:
        """Join the labels of several batches of texts."""
        starts = [0, *itertools.accumulate(part.num_rows for part in parts)]
        parts = parts or [NO_LABELS]
        return cls(
            rows=np.concatenate([part.rows + at for part, at in zip(parts, starts, strict=False)]),
            classes=np.concatenate([part.classes for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            num_rows=starts[-1],
        )

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, pairs: np.ndarray) -> LabelPairs:
        """Return the pairs that a mask or some indices select, for the same texts."""
        return LabelPairs(self.rows[pairs], self.classes[pairs], self.scores[pairs], self.num_rows)

    def take(self, rows: np.ndarray) -> LabelPairs:
        """Return the labels of these different texts, which are numbered anew."""
        new_numbers = np.full(self.num_rows, -1, np.int32)
        new_numbers[rows] = np.arange(len(rows))
        moved = replace(self, rows=new_numbers[self.rows], num_rows=len(rows))
        kept = np.flatnonzero(moved.rows >= 0)
        return moved.select(kept[np.argsort(moved.rows[kept], kind="stable")])

    def of_row(self, row: int) -> np.ndarray:
        """Return the classes of one text."""
        start, end = np.searchsorted(self.rows, np.array([row, row + 1], self.rows.dtype))
        return self.classes[start:end]

    def is_in(self, other: LabelPairs) -> np.ndarray:
        """Return whether the other labels have each of these pairs."""
        own, theirs = (each.rows.astype(np.int64) << 32 | each.classes for each in (self, other))
        return np.append(theirs, -1)[np.searchsorted(theirs, own)] == own


NO_LABELS = LabelPairs.of(np.zeros(0, int))


@dataclass(frozen=True)
class Counts:
    """For each class or each text, how many labels are true, are given, and are both."""

    true: np.ndarray
    given: np.ndarray
    right: np.ndarray

    @classmethod
    def by_class(cls, true: LabelPairs, given: LabelPairs, num_classes: int) -> Counts:
        """Count the labels of each class."""
        classes = (true.classes, given.classes, given.classes[given.is_in(true)])
        return cls(*(np.bincount(each, minlength=num_classes) for each in classes))

    @classmethod
    def by_text(cls, true: LabelPairs, given: LabelPairs) -> Counts:
        """Count the labels of each text."""
        rows = (true.rows, given.rows, given.rows[given.is_in(true)])
        return cls(*(np.bincount(each, minlength=true.num_rows) for each in rows))

    def __getitem__(self, which: np.ndarray) -> Counts:
        return Counts(self.true[which], self.given[which], self.right[which])

    def __sub__(self, other: Counts) -> Counts:
        return Counts(self.true - other.true, self.given - other.given, self.right - other.right)

    @property
    def total(self) -> Counts:
        """The counts summed along their last axis."""
        return Counts(self.true.sum(axis=-1), self.given.sum(axis=-1), self.right.sum(axis=-1))

    @property
    def precision(self) -> np.ndarray:
        return _ratio(self.right, self.given)

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.right, self.true)

    @property
    def f1(self) -> np.ndarray:
        return _ratio(2 * self.right, self.true + self.given)

    @property
    def micro_f1(self) -> float:
        """The F1 of all the labels together. With one label a text, it is the accuracy."""
        return float(self.total.f1)

    @property
    def macro_f1(self) -> float:
        """The mean F1 of these classes."""
        return float(_ratio(self.f1.sum(), len(self.true)))


def share_interval(
    is_success: np.ndarray, keys: np.ndarray, groups: np.ndarray | None = None
) -> tuple[float, float]:
    """Return the 95% interval of the share of successes among rows, which may be of groups."""
    count = independent_count(is_success, keys, groups)
    return wilson_interval(count * float(_ratio(is_success.sum(), len(keys))), count)


def independent_count(is_success: np.ndarray, keys: np.ndarray, groups: np.ndarray | None) -> float:
    """Return how many independent rows would give a share as precise as these rows do.

    Copies count once. Rows of groups count for less the more the groups' shares differ, and the
    fewer the groups are (Korn and Graubard 1998).
    """
    count = effective_count(keys)
    if groups is None or not len(keys):
        return count
    share = is_success.mean()
    residuals = np.bincount(np.unique(groups, return_inverse=True)[1], is_success - share)
    freedom = len(residuals) - 1
    if not freedom or share in (0, 1):  # nothing shows how much the groups differ
        return min(count, effective_count(groups))
    variance = len(residuals) / freedom * float(residuals @ residuals) / len(keys) ** 2
    t_over_z = 1 + 1.21 / freedom + 1.44 / freedom**2  # Student's quantile, by its series
    by_variance = share * (1 - share) / max(variance, 1e-12) / t_over_z**2
    return min(count, max(by_variance, effective_count(groups)))


def wilson_interval(successes: float, count: float, z: float = 1.96) -> tuple[float, float]:
    """Return the low and high ends of Wilson's confidence interval for a proportion.

    Args:
        z: The half-width in standard deviations. The default gives a 95% interval.
    """
    z_squared = z * z
    variance = successes * (count - successes) / max(count, 1)
    centre = successes + z_squared / 2
    spread = z * (variance + z_squared / 4) ** 0.5
    low = max(centre - spread, 0) / (count + z_squared)
    high = min((centre + spread) / (count + z_squared), 1)
    return low, high


def _ratio(numerator: Any, denominator: Any) -> np.ndarray:
    """Divide by a count, with 0 / 0 taken as 0."""
    return numerator / np.maximum(denominator, 1)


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
        groups: A hash of each text's group, if the texts were held out by groups.
    """

    classes: list[Label]
    unseen: Sequence[Label] = ()
    multi_label: bool
    true: LabelPairs
    given: LabelPairs
    rivals: LabelPairs
    top: LabelPairs
    keys: np.ndarray
    groups: np.ndarray | None = None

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
        if parts[0].groups is not None:
            labels["groups"] = np.concatenate([np.asarray(part.groups) for part in parts])
        return replace(parts[0], keys=np.concatenate([part.keys for part in parts]), **labels)

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray) -> Decisions:
        """Return the decisions for these different rows."""
        labels = {name: getattr(self, name).take(rows) for name in _LABEL_FIELDS}
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, keys=self.keys[rows], groups=groups, **labels)

    def interval(self, is_success: np.ndarray, rows: Any = slice(None)) -> tuple[float, float]:
        """Return the 95% interval of a share, given a success or a failure for each of `rows`."""
        groups = None if self.groups is None else self.groups[rows]
        return share_interval(is_success, self.keys[rows], groups)

    def independent(self) -> Decisions:
        """Return one row of each text and, of texts in groups, as many as they are worth."""
        distinct = self.distinct()
        if distinct.groups is None:
            return distinct
        count = independent_count(distinct.exact_match, distinct.keys, distinct.groups)
        return distinct.take(np.random.default_rng(0).permutation(len(distinct))[: round(count)])

    def of_class(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's probability of one class, and whether it truly has that class."""
        scores = np.zeros(len(self))
        for pairs in (self.true, self.rivals):
            own = pairs.select(pairs.classes == number)
            scores[own.rows] = own.scores
        is_true = np.bincount(self.true.rows, self.true.classes == number, len(self)) > 0
        return scores, is_true

    def decided_by(self, model: Model, thresholds: np.ndarray | None = None) -> Decisions:
        """Return these predictions with the labels that the model's `top_classes` gives them.

        Args:
            thresholds: For each text, one to use in place of the positive class's.
        """
        if model.positive is None:
            return self if model.thresholds else replace(self, given=self.top)
        number = self.classes.index(model.positive.label)
        if thresholds is None:
            thresholds = np.full(len(self), model.positive.threshold)
        both = LabelPairs.concatenate([replace(self.true, num_rows=0), self.rivals])
        overriding = np.where(both.scores >= thresholds[both.rows], np.inf, -np.inf)
        decided = np.where(both.classes == number, overriding, both.scores)
        order = np.lexsort((both.classes, -decided, both.rows))
        is_first = np.diff(both.rows[order], prepend=-1) > 0
        return replace(self, given=both.select(order[is_first]))

    @property
    def answers(self) -> LabelPairs:
        """One class for each text: its label or, if multi-label, its likeliest."""
        return self.top if self.multi_label else self.given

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
        """Return the indices of up to `count` texts in `mask`, the most confident first."""
        rows = np.flatnonzero(mask)
        return rows[np.argsort(-self.answers.scores[rows], kind="stable")[:count]]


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
    merged_into = np.zeros(len(predictor.model.classes), int)
    for number, group in enumerate(groups):
        merged_into[group] = number
    batches = []
    rows = slice(0, 0)
    for probabilities in predictor.stream(examples.texts):
        rows = slice(rows.stop, rows.stop + len(probabilities))
        y_pred = predictor.decide(probabilities)
        if groups:
            probabilities = _merge_columns(probabilities, groups)
            y_pred = _merge_columns(y_pred, groups) if y_pred.ndim == 2 else merged_into[y_pred]
        # An unseen label gets a column of zeros: the model never predicts it.
        probabilities = np.pad(probabilities, [(0, 0), (0, len(unseen))])
        keys = examples.keys[rows]
        batches.append(
            Decisions.of(classes, targets[rows], y_pred, probabilities, keys, rivals_per_text)
        )
    return replace(Decisions.concatenate(batches), unseen=unseen, groups=examples.group_keys)


def average_precisions(decisions: Decisions) -> np.ndarray:
    """Return each class's average precision: the mean precision at the scores of its own texts."""
    both = LabelPairs.concatenate([decisions.true, decisions.rivals])
    order = np.lexsort((-both.scores, both.classes))
    classes, scores = both.classes[order], both.scores[order]
    is_true = order < len(decisions.true)
    num_true = np.append(0, np.cumsum(is_true))
    # Texts with equal scores are accepted together.
    ends = np.flatnonzero((np.diff(scores, append=-1) != 0) | (np.diff(classes, append=-1) != 0))
    positions = np.flatnonzero(is_true)
    stops = ends[np.searchsorted(ends, positions)] + 1
    starts = np.searchsorted(classes, classes[positions])
    precisions = (num_true[stops] - num_true[starts]) / (stops - starts)
    totals = np.bincount(classes[positions], precisions, len(decisions.classes))
    return _ratio(totals, decisions.by_class.true)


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


def binomial_tail(count: int, at_least: int, chance: float) -> float:
    """Return the chance of so many successes or more. The light install has no SciPy for this."""
    terms = []
    for k in range(at_least, count + 1):
        log_ways = math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)
        terms.append(math.exp(log_ways + k * math.log(chance) + (count - k) * math.log1p(-chance)))
    return math.fsum(terms)
