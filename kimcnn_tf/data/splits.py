"""Divide labelled texts into stratified splits, with all the copies of a text on one side."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kimcnn_tf.config import HELD_OUT_SHARE, MAX_HELD_OUT
from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.data.examples import Examples, Spool, fingerprints, first_copies, label_hashes
from kimcnn_tf.data.labels import (
    Label,
    RowLabels,
    check_label_cells,
    distinct_classes,
    is_multi_label,
    label_key,
    labels_of,
    unseen_labels,
)
from kimcnn_tf.errors import KimCNNError, integer, require
from kimcnn_tf.progress import logger

log = logger(__name__)

MIN_DEV_TEXTS = 10  # fewer would stop training at random
MIN_SCORED_TEXTS = 30  # a score or a calibration on fewer would be noise
MAX_NEW_SHARE = 0.2  # of the texts that are new to a parent model, the most that are held out
# A text with more than this share of the rows is not held out, since it would decide the score.
MAX_SHARE_OF_ONE_TEXT = 0.02
# Scores differ more between groups or months than between rows, so those need a larger test set.
SEPARATED_TEST_SHARE = 0.2
MAX_GROUPS_LEFT_OUT = 10  # up to this many groups are each left out in turn
MIN_GROUPS_FOR_TEST = 100  # with fewer, one test set would have too few groups
GROUP_FOLDS = 5  # of the cross-validation in between
MAX_HELD_OUT_GROUP_SHARE = 0.4  # of the rows; a group that would take more stays in training
_NO_LABEL_STRATUM = -1  # of the multi-label rows to which no label applies


@dataclass(frozen=True)
class Splits:
    """A data set's training rows, with its dev and test rows if it has any yet.

    Attributes:
        name: What reports call the data set.
        seen_by_parent: When training continues from a parent model, a function that marks the
            texts that the parent trained on. They are never held out, because they would make
            the new model's scores look better than they are.
        is_benchmark: Whether this is a named data set. That is split row by row, whatever its
            copies, so that its figures compare with published ones.
        copies_left_out: How many rows `without_leaks` took out of "dev" and "test".
        holds_out_test: Whether the test rows were taken from the training rows.
    """

    name: str
    train: Examples
    dev: Examples | None = None
    test: Examples | None = None
    seen_by_parent: Callable[[Spool], np.ndarray] | None = None
    is_benchmark: bool = False
    copies_left_out: Mapping[str, int] = field(default_factory=dict)
    holds_out_test: bool = False

    @property
    def is_separated(self) -> bool:
        """Whether rows are held out by their groups or their times, and not at random."""
        return self.train.groups is not None or self.train.times is not None

    @property
    def num_separated_folds(self) -> int:
        """The number of folds that score such rows. One fold is a plain test set."""
        if self.train.times is not None:
            return 1
        num_groups = len(np.unique(self._units()))
        if num_groups <= MAX_GROUPS_LEFT_OUT:
            return max(num_groups, 2)
        return GROUP_FOLDS if num_groups < MIN_GROUPS_FOR_TEST else 1

    @property
    def has_labels(self) -> bool:
        """Whether training has any labelled row. A run from class names may have none."""
        return bool(self.train or self.dev)

    def check_size(self, known: Sequence[Label] = (), multi_label: bool = False) -> None:
        """Refuse multi-label data whose matrix of labels, over all the splits, is too large.

        Args:
            known: Classes that the model will have even if no training row does.
            multi_label: Whether the task is multi-label even if each row has one label.
        """
        if not (multi_label or is_multi_label(self.train.labels)):
            return
        num_rows = sum(len(split) for split in (self.train, self.dev, self.test) if split)
        num_classes = len(distinct_classes([*known, *self.train.labels]))
        check_label_cells(num_rows, num_classes)

    def mapped(self, label_map: LabelMap) -> Splits:
        """Return the splits with their present labels, and without the rows of retired classes."""
        dev = self.dev and label_map.apply(self.dev)
        test = self.test and label_map.apply(self.test)
        return replace(self, train=label_map.apply(self.train), dev=dev or None, test=test or None)

    def without_leaks(
        self, parent_fingerprints: np.ndarray | None = None, label_map: LabelMap | None = None
    ) -> Splits:
        """Return the splits without the user's dev and test rows that are copies of earlier rows.

        For a dev row, those are the training rows and a parent's. For a test row, they are the dev
        rows too. A row with another label than its copy's stays. If too few dev rows are left, they
        count as none, and others are held out.
        """
        if self.is_benchmark:
            return self
        splits = self
        earlier_keys = self.train.labelled_keys
        for name, part in {"dev": self.dev, "test": self.test}.items():
            if not part:
                continue
            is_copy = np.isin(part.labelled_keys, earlier_keys)
            is_copy |= (label_map or LabelMap()).is_trained_on(parent_fingerprints, part)
            earlier_keys = np.append(earlier_keys, part.labelled_keys)
            splits = splits._without_rows(name, part, is_copy)
        return splits

    def with_test(self, seed: int) -> Splits:
        """Return these splits, with a test split held out of the training rows if there is none.

        Data that is too small to spare `MIN_SCORED_TEXTS` gets none. Nor does separated data,
        which is scored by folds so that the saved model learns from every row.
        """
        if self.test is not None or self.is_separated:
            return self
        train, test = self._hold_out(seed, MIN_SCORED_TEXTS)
        return replace(self, train=train, test=test or None, holds_out_test=True)

    def with_dev(self, classes: Sequence[Label], seed: int) -> Splits:
        """Return these splits, with a dev split held out of the training rows if there is none.

        The new split is empty if the training rows are too few. An existing one may have no
        label outside `classes`.
        """
        if self.dev is not None:
            unseen = unseen_labels(self.dev.labels, classes)
            if unseen:
                raise KimCNNError(
                    f"Every dev label must occur in the training data; {unseen[:5]} do not. "
                    "Correct them, or move some of their rows to the training data."
                )
            return self
        if not self.train:  # the run starts from class names
            return replace(self, dev=self.train)

        if self.is_separated:
            train, dev = _split_off(self.train, self._separated_rows(HELD_OUT_SHARE, seed))
            fits = MIN_DEV_TEXTS <= len(dev) <= MAX_HELD_OUT_GROUP_SHARE * len(self.train)
            if fits and not unseen_labels(dev.labels, distinct_classes(train.labels)):
                return replace(self, train=train, dev=dev)
            log.info("Training cannot spare a group or a period, so the dev rows are random.")
        train, dev = self._hold_out(seed, MIN_DEV_TEXTS)
        if not dev:
            which_texts = "texts that are new to the parent" if self.seen_by_parent else "texts"
            log.info(f"There are too few different {which_texts} to hold out dev rows.")
        return replace(self, train=train, dev=dev)

    def count_new_texts(self) -> int:
        """Return how many different training texts could be held out: all but a parent's."""
        return int(np.count_nonzero(self._texts().is_new))

    def fold_rows(self, count: int, seed: int) -> list[np.ndarray]:
        """Return the indices of the training rows in each of `count` folds."""
        if self.is_separated and count == 1:
            return [self._require_rows(self._separated_rows(SEPARATED_TEST_SHARE, seed))]
        if self.train.groups is not None:
            return self._group_folds(count, seed)
        texts = self._texts()
        order = _shuffle_within_strata(texts.strata, seed)
        order = order[texts.is_new[order]]
        if self.seen_by_parent and len(order) < count:
            raise KimCNNError(
                f"Folds score only texts that the parent model never trained on; got {len(order)} "
                f"such texts for {count} folds. Add new rows, or train without a parent."
            )
        if len(order) < min(count, len(self.train)):
            raise KimCNNError(
                f"Each fold needs a text of its own; got {len(order):,} different texts in "
                f"{len(self.train):,} rows, for {count:,} folds. Add texts, or use fewer folds."
            )
        require("folds", count, integer(2, len(order)))
        return [texts.rows_of(order[fold::count]) for fold in range(count)]

    def folds(self, count: int, seed: int) -> Iterator[Splits]:
        """Yield the splits of a cross-validation, with each fold in turn as the test split."""
        for rows in self.fold_rows(count, seed):
            train, test = _split_off(self.train, rows)
            yield replace(self, train=train, test=test, holds_out_test=True)

    def fingerprints(self, with_dev: bool) -> np.ndarray:
        """Return the sorted fingerprints of the training rows, and of the dev rows if asked."""
        parts = [self.train, self.dev] if with_dev and self.dev else [self.train]
        hashes = [fingerprints(part.keys, label_hashes(part.labels)) for part in parts]
        return np.unique(np.concatenate(hashes))

    def _units(self) -> np.ndarray:
        """Return a number for each row, which rows share if they must stay on one side."""
        values = self.train.times if self.train.groups is None else self.train.group_keys
        assert values is not None
        return np.unique(values, return_inverse=True)[1]

    def _separated_rows(self, share: float, seed: int) -> np.ndarray:
        """Return about this share of the rows: the newest, or else those of random groups.

        With both groups and times, they are the groups that began last. No date counts as oldest.
        """
        units = self._units()
        sizes = np.bincount(units)
        order = np.random.default_rng(seed).permutation(len(sizes))
        max_rows = MAX_HELD_OUT_GROUP_SHARE * len(units)
        if self.train.times is None:
            order = order[sizes[order] <= max_rows]
        else:
            starts = np.full(len(sizes), np.inf)
            np.fmin.at(starts, units, self.train.times)
            order = np.argsort(-np.nan_to_num(starts, posinf=-np.inf), kind="stable")
        totals = np.cumsum(sizes[order])
        count = np.searchsorted(totals, min(share * len(units), MAX_HELD_OUT)) + 1
        chosen = order[: min(count, len(sizes) - 1)]
        return self._new_rows(np.isin(units, chosen))

    def _group_folds(self, count: int, seed: int) -> list[np.ndarray]:
        """Deal the groups to the folds, each to the smallest so far, and the largest first."""
        units = self._units()
        sizes = np.bincount(units)
        if len(sizes) < 2:
            raise KimCNNError("Scoring on new groups needs at least two; got one. Leave them out.")
        fold_of_group = np.zeros(len(sizes), int)
        totals = np.zeros(min(count, len(sizes)))
        for group in _shuffle_within_strata(-sizes, seed):
            fold_of_group[group] = totals.argmin()
            totals[fold_of_group[group]] += sizes[group]
        folds = [self._new_rows(fold_of_group[units] == fold) for fold in range(len(totals))]
        self._require_rows(np.concatenate(folds))
        return [rows for rows in folds if len(rows)]

    def _new_rows(self, is_chosen: np.ndarray) -> np.ndarray:
        """Return the chosen rows, but for copies of other texts, and all that a parent knows."""
        keys = self.train.keys
        is_known = ~is_chosen
        if self.seen_by_parent:
            is_parents = self.seen_by_parent(self.train.texts)
            if self.train.groups is not None:  # it has learnt from those rows' whole groups
                units = self._units()
                is_parents = np.isin(units, units[is_parents])
            is_known |= is_parents
        return np.flatnonzero(~np.isin(keys, keys[is_known]))

    def _require_rows(self, rows: np.ndarray) -> np.ndarray:
        if len(rows) < MIN_DEV_TEXTS:
            raise KimCNNError(
                f"Scoring on other groups or on later rows needs {MIN_DEV_TEXTS} texts that "
                f"training and any parent model lack; got {len(rows)}. Add rows of new groups or "
                "dates, or choose another column."
            )
        return rows

    def _without_rows(self, name: str, part: Examples, is_copy: np.ndarray) -> Splits:
        """Return the splits without these rows of the split `name`, and say how many they are."""
        num_copies = int(is_copy.sum())
        if not num_copies:
            return self
        if name == "test" and is_copy.all():
            raise KimCNNError(
                f"Test rows must be new to the model; all {num_copies:,} are copies of texts that "
                "the training or dev rows have. Pass other rows as --test, or leave it out."
            )
        log.warning(
            f"{num_copies:,} of the {len(part):,} {name} rows are left out, because training has "
            "their texts."
        )
        kept = part.take(np.flatnonzero(~is_copy)) or None
        if name == "dev" and kept and self.train and len(kept.distinct()) < MIN_DEV_TEXTS:
            log.warning(f"The other {len(kept):,} are too few for a dev set, and are not used.")
            kept = None
        counted = replace(self, copies_left_out={**self.copies_left_out, name: num_copies})
        return replace(counted, dev=kept) if name == "dev" else replace(counted, test=kept)

    def _texts(self) -> _DistinctTexts:
        """Group the training rows by their texts."""
        keys = np.arange(len(self.train)) if self.is_benchmark else self.train.keys
        firsts = first_copies(keys)
        is_new = np.ones(len(firsts), bool)
        if self.seen_by_parent:
            is_new = ~np.isin(keys[firsts], keys[self.seen_by_parent(self.train.texts)])
        strata = _strata([self.train.labels[row] for row in firsts])
        return _DistinctTexts(row_keys=keys, keys=keys[firsts], strata=strata, is_new=is_new)

    def _hold_out(self, seed: int, min_texts: int) -> tuple[Examples, Examples]:
        """Hold out a stratified share of the texts, or none if that is under `min_texts`.

        Every class keeps at least one training row.

        Returns:
            The training rows and the held-out rows, each in their original order.
        """
        texts = self._texts()
        order = _shuffle_within_strata(texts.strata, seed)
        is_first_of_stratum = np.diff(texts.strata[order], prepend=_NO_LABEL_STRATUM - 1) != 0
        may_leave = texts.is_new & (texts.sizes <= MAX_SHARE_OF_ONE_TEXT * len(self.train))
        candidates = order[~is_first_of_stratum & may_leave[order]]

        num_wanted = min(len(order) * HELD_OUT_SHARE, texts.is_new.sum() * MAX_NEW_SHARE)
        num_held_out = min(round(num_wanted), MAX_HELD_OUT, len(candidates))
        if num_held_out < min_texts:
            num_held_out = 0

        # The candidates are grouped by class, so even steps take each class in proportion.
        positions = (np.arange(num_held_out) + 0.5) * len(candidates) / max(num_held_out, 1)
        train, held_out = _split_off(self.train, texts.rows_of(candidates[positions.astype(int)]))
        return _keep_every_class(self.train, train, held_out)


@dataclass(frozen=True, kw_only=True)
class _DistinctTexts:
    """The different texts among some rows, in the order in which they first occur.

    Attributes:
        keys: The key of each text.
        strata: The stratum of each text's first row.
        is_new: Whether no parent model trained on the text.
    """

    row_keys: np.ndarray
    keys: np.ndarray
    strata: np.ndarray
    is_new: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows of each text."""
        sorted_keys, counts = np.unique(self.row_keys, return_counts=True)
        return counts[np.searchsorted(sorted_keys, self.keys)]

    def rows_of(self, texts: np.ndarray) -> np.ndarray:
        """Return the indices of all the rows of these texts, in ascending order."""
        return np.flatnonzero(np.isin(self.row_keys, self.keys[texts]))


def _keep_every_class(
    examples: Examples, train: Examples, held_out: Examples
) -> tuple[Examples, Examples]:
    """Give back the texts that took a class's only rows along, as copies with two labels can."""
    kept_classes = distinct_classes(train.labels)
    lost = {label_key(label) for label in unseen_labels(held_out.labels, kept_classes)}
    if not lost:
        return train, held_out
    has_lost = [not lost.isdisjoint(map(label_key, labels_of(row))) for row in held_out.labels]
    still_held_out = np.setdiff1d(held_out.keys, held_out.keys[has_lost])
    return _split_off(examples, np.flatnonzero(np.isin(examples.keys, still_held_out)))


def _strata(row_labels: Sequence[RowLabels]) -> np.ndarray:
    """Return each row's stratum: the rank of its rarest class, where 0 is the rarest of all."""
    row_counts = Counter(row_labels)
    class_sizes: Counter[str] = Counter()
    for row, count in row_counts.items():
        for key in {label_key(label) for label in labels_of(row)}:
            class_sizes[key] += count
    rarest_first = sorted(class_sizes, key=lambda key: (class_sizes[key], key))
    rank_by_key = {key: rank for rank, key in enumerate(rarest_first)}

    stratum_of = {}
    for row in row_counts:
        ranks = [rank_by_key[label_key(label)] for label in labels_of(row)]
        stratum_of[row] = min(ranks, default=_NO_LABEL_STRATUM)
    return np.array([stratum_of[row] for row in row_labels], dtype=int)


def _shuffle_within_strata(strata: np.ndarray, seed: int) -> np.ndarray:
    """Return the indices, grouped by stratum and in random order within each."""
    tie_breaker = np.random.default_rng(seed).permutation(len(strata))
    return np.lexsort((tie_breaker, strata))


def _split_off(examples: Examples, rows: np.ndarray) -> tuple[Examples, Examples]:
    """Return the examples without the sorted `rows`, and then those rows alone."""
    return examples.take(np.delete(np.arange(len(examples)), rows)), examples.take(rows)
