"""Hold labelled texts, and divide them into stratified training, dev and test splits."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kimcnn_tf.config import HELD_OUT_SHARE, MAX_HELD_OUT, MAX_ROWS
from kimcnn_tf.data.labels import (
    Label,
    RowLabels,
    check_label_cells,
    is_multi_label,
    label_key,
    labels_of,
    unseen_labels,
)
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.rules import integer, require
from kimcnn_tf.text.texts import to_bytes

log = logger(__name__)

RowLine = int | str  # where a row is: 12, or "second.csv:12"

MIN_DEV_ROWS = 10  # fewer would stop training at random
# A score on fewer test rows would be noise, and the rows are better spent on training.
MIN_TEST_ROWS = 30
MAX_NEW_SHARE = 0.2  # of the rows that are new to a parent model, the most that are held out
_NO_LABEL_STRATUM = -1  # of the multi-label rows to which no label applies


@dataclass(frozen=True)
class Examples:
    """Texts with their labels.

    Attributes:
        texts: The texts as UTF-8, kept on disk.
        labels: Each row's label, or its tuple of labels in multi-label data.
        lines: Each row's line number, if the rows came from a file.
        weights: Each row's weight in the loss, if the caller gave weights.
        files: The name of each row's file, if the rows came from several tables.
    """

    texts: Spool
    labels: list[RowLabels]
    lines: np.ndarray | None = None
    weights: np.ndarray | None = None
    files: np.ndarray | None = None

    @classmethod
    def collect(cls, pairs: Iterable[tuple[str | bytes, RowLabels]]) -> Examples:
        """Build examples from (text, label) pairs, writing each text to disk as it arrives."""
        labels: list[RowLabels] = []
        interned: dict[Any, RowLabels] = {}  # one object for each distinct label saves memory

        def texts() -> Iterator[bytes]:
            for text, label in pairs:
                if len(labels) == MAX_ROWS:
                    raise KimCNNError(
                        f"The limit is {MAX_ROWS:,} rows; got more. Use a sample of the data."
                    )
                labels.append(interned.setdefault(label, label))
                yield to_bytes(text)

        return cls(texts=Spool.write(texts()), labels=labels)

    def take(self, rows: np.ndarray) -> Examples:
        """Return the examples at these row indices, without copying their texts."""
        return Examples(
            texts=self.texts.take(rows),
            labels=[self.labels[row] for row in rows],
            lines=None if self.lines is None else self.lines[rows],
            weights=None if self.weights is None else self.weights[rows],
            files=None if self.files is None else self.files[rows],
        )

    def line_of(self, row: int) -> RowLine:
        """Return a row's line number, which among several tables has the form "second.csv:12"."""
        assert self.lines is not None
        if self.files is None:
            return int(self.lines[row])
        return f"{self.files[row]}:{self.lines[row]}"

    @property
    def strings(self) -> list[str]:
        """Return all the texts, decoded and in memory."""
        return [text.decode(errors="replace") for text in self.texts]

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Splits:
    """A data set's training rows, with its dev and test rows if it has any yet.

    Attributes:
        name: What reports call the data set.
        seen_by_parent: When training continues from a parent model, a function that marks the
            texts that the parent trained on. They are never held out, because they would make
            the new model's scores look better than they are.
    """

    name: str
    train: Examples
    dev: Examples | None = None
    test: Examples | None = None
    seen_by_parent: Callable[[Spool], np.ndarray] | None = None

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
        num_classes = len(unseen_labels([*known, *self.train.labels], classes=()))
        check_label_cells(num_rows, num_classes)

    def with_test(self, seed: int) -> Splits:
        """Return these splits, with a test split held out of the training rows if there is none.

        Data that is too small to spare `MIN_TEST_ROWS` gets none.
        """
        if self.test is not None:
            return self
        train, test = hold_out(self.train, seed, MIN_TEST_ROWS, self._seen_by_parent_mask())
        return replace(self, train=train, test=test or None)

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

        train, dev = hold_out(
            self.train, seed, min_rows=MIN_DEV_ROWS, keep_in_train=self._seen_by_parent_mask()
        )
        if not dev:
            which_rows = "rows that are new to the parent" if self.seen_by_parent else "rows"
            log.warning(
                f"Too few {which_rows} to hold out dev data, so the scores will not be "
                "calibrated, and without a teacher the training will not stop early."
            )
        return replace(self, train=train, dev=dev)

    def fold_rows(self, count: int, seed: int) -> list[np.ndarray]:
        """Return the indices of the training rows in each of `count` stratified folds."""
        order = _shuffle_within_strata(_strata(self.train), seed)
        is_new = ~self._seen_by_parent_mask()
        order = order[is_new[order]]
        if self.seen_by_parent and len(order) < count:
            raise KimCNNError(
                f"Folds score only rows that the parent model never trained on; got {len(order)} "
                f"such rows for {count} folds. Add new rows, or train without a parent."
            )
        require("folds", count, integer(2, len(order)))
        return [np.sort(order[fold::count]) for fold in range(count)]

    def folds(self, count: int, seed: int) -> Iterator[Splits]:
        """Return the splits of a cross-validation, with each fold in turn as the test split."""
        return (self._with_test_rows(rows) for rows in self.fold_rows(count, seed))

    def fingerprints(self, with_dev: bool, inherited: np.ndarray | None) -> np.ndarray | None:
        """Return the sorted fingerprints of all the texts that a model has trained on.

        Args:
            with_dev: Whether the model trained on the dev rows too.
            inherited: The fingerprints saved with the parent model, if any.

        Returns:
            None if there is a parent model whose training texts are unknown.
        """
        if self.seen_by_parent and inherited is None:
            return None
        parts = [fingerprints(self.train.texts)]
        if with_dev and self.dev:
            parts.append(fingerprints(self.dev.texts))
        if inherited is not None:
            parts.append(inherited)
        return np.unique(np.concatenate(parts))

    def _with_test_rows(self, rows: np.ndarray) -> Splits:
        train, test = _split_off(self.train, rows)
        return replace(self, train=train, test=test)

    def _seen_by_parent_mask(self) -> np.ndarray:
        """Return, for each training row, whether a parent model trained on its text."""
        if self.seen_by_parent:
            return self.seen_by_parent(self.train.texts)
        return np.zeros(len(self.train), bool)


def fingerprints(texts: Iterable[bytes]) -> np.ndarray:
    """Return an int32 hash of each text, which ignores its spacing and its ASCII letter case."""
    normalized = (b" ".join(text.lower().split()) for text in texts)
    hashes = np.fromiter(map(zlib.crc32, normalized), np.uint32)
    return hashes.view(np.int32)


def content_hash(rows: Iterable[tuple[bytes, RowLabels]]) -> str:
    """Return a SHA-256 hash of (text, labels) pairs that does not depend on their order."""
    total = 0  # a sum, unlike a sort, needs no memory
    for text, labels in rows:
        names = sorted(map(str, labels_of(labels)))
        digest = hashlib.sha256(json.dumps(names).encode() + text).digest()
        total += int.from_bytes(digest)
    return hashlib.sha256(str(total).encode()).hexdigest()


def is_among(codes: np.ndarray, sorted_codes: np.ndarray) -> np.ndarray:
    """Return which fingerprints are among the sorted ones, by binary search.

    `np.isin` would sort those again at every call, and a model may hold millions.
    """
    if not len(sorted_codes):
        return np.zeros(len(codes), bool)
    positions = np.searchsorted(sorted_codes, codes)
    return sorted_codes.take(positions, mode="clip") == codes


def hold_out(
    examples: Examples, seed: int, min_rows: int = 1, keep_in_train: np.ndarray | None = None
) -> tuple[Examples, Examples]:
    """Hold out a stratified share of the rows, leaving every class at least one training row.

    Args:
        examples: The rows to divide.
        seed: Seeds the choice of rows.
        min_rows: If fewer rows than this would be held out, none are.
        keep_in_train: A mask of the rows that may not be held out.

    Returns:
        The training rows and the held-out rows, each in their original order.
    """
    if keep_in_train is None:
        keep_in_train = np.zeros(len(examples), bool)
    strata = _strata(examples)
    order = _shuffle_within_strata(strata, seed)
    is_first_of_stratum = np.diff(strata[order], prepend=_NO_LABEL_STRATUM - 1) != 0
    candidates = order[~is_first_of_stratum & ~keep_in_train[order]]

    num_new_rows = np.count_nonzero(~keep_in_train)
    num_wanted = round(min(len(examples) * HELD_OUT_SHARE, num_new_rows * MAX_NEW_SHARE))
    num_held_out = min(num_wanted, MAX_HELD_OUT, len(candidates))
    if num_held_out < min_rows:
        num_held_out = 0

    # The candidates are grouped by class, so even steps take each class in proportion.
    positions = (np.arange(num_held_out) + 0.5) * len(candidates) / max(num_held_out, 1)
    return _split_off(examples, candidates[positions.astype(int)])


def _strata(examples: Examples) -> np.ndarray:
    """Return each row's stratum: the rank of its rarest class, where 0 is the rarest of all."""
    row_counts = Counter(examples.labels)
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
    return np.array([stratum_of[row] for row in examples.labels], dtype=int)


def _shuffle_within_strata(strata: np.ndarray, seed: int) -> np.ndarray:
    """Return the row indices, grouped by stratum and in random order within each."""
    tie_breaker = np.random.default_rng(seed).permutation(len(strata))
    return np.lexsort((tie_breaker, strata))


def _split_off(examples: Examples, rows: np.ndarray) -> tuple[Examples, Examples]:
    """Return the examples without `rows`, and then `rows` alone."""
    other_rows = np.setdiff1d(np.arange(len(examples)), rows)
    return examples.take(other_rows), examples.take(np.sort(rows))
