"""Labelled texts, and their division into training, dev and test rows."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kimcnn_tf.config import HELD_OUT_SHARE, MAX_HELD_OUT, MAX_ROWS
from kimcnn_tf.data.labels import Label, RowLabels, label_key, members, unseen_labels
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.rules import require, whole
from kimcnn_tf.text.texts import to_bytes

log = logger(__name__)

MIN_DEV_ROWS = 10  # fewer would stop training at random
MAX_NEW_SHARE = 0.2  # of the rows that are new to a parent model, the most that are held out


@dataclass(frozen=True)
class Examples:
    texts: Spool  # UTF-8
    labels: list[RowLabels]
    lines: np.ndarray | None = None  # of each row in its file
    weights: np.ndarray | None = None  # of each row in the loss

    @classmethod
    def collect(cls, pairs: Iterable[tuple[str | bytes, RowLabels]]) -> Examples:
        labels: list[RowLabels] = []
        shared: dict[Any, RowLabels] = {}  # one object for each distinct label

        def texts() -> Iterator[bytes]:
            for text, label in pairs:
                if len(labels) == MAX_ROWS:
                    raise KimCNNError(f"The limit is {MAX_ROWS:,} rows; got more. Use a sample.")
                labels.append(shared.setdefault(label, label))
                yield to_bytes(text)

        return cls(Spool.write(texts()), labels)

    def take(self, rows: np.ndarray) -> Examples:
        extras = (None if each is None else each[rows] for each in (self.lines, self.weights))
        return Examples(self.texts.take(rows), [self.labels[row] for row in rows], *extras)

    @property
    def strings(self) -> list[str]:
        return [text.decode(errors="replace") for text in self.texts]

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Splits:
    name: str
    train: Examples
    dev: Examples | None = None
    test: Examples | None = None
    # Which texts a parent model has trained on. Held out, they would flatter the new model.
    seen_by_parent: Callable[[Spool], np.ndarray] | None = None

    def with_test(self, seed: int) -> Splits:
        """These splits, with a test split held out of the training rows if there is none."""
        if self.test is not None:
            return self
        train, test = hold_out(self.train, seed, known=self._known())
        return replace(self, train=train, test=test or None)

    def with_dev(self, classes: Sequence[Label], seed: int) -> Splits:
        """Likewise with a dev split, which is empty if the training rows are too few."""
        if self.dev is None:
            train, dev = hold_out(self.train, seed, MIN_DEV_ROWS, self._known())
            if not dev:
                which = "rows that are new to the parent" if self.seen_by_parent else "rows"
                log.warning(
                    f"Too few {which} to hold out dev data: no early stopping or calibration."
                )
            return replace(self, train=train, dev=dev)
        if unseen := unseen_labels(self.dev.labels, classes):
            raise KimCNNError(
                f"Every dev label must occur in the training data; {unseen[:5]} do not. "
                "Correct them, or move some of their rows to the training data."
            )
        return self

    def fold_rows(self, count: int, seed: int) -> list[np.ndarray]:
        """The numbers of the training rows in each stratified fold."""
        order, _ = _by_class(self.train, seed)
        order = order[~self._known()[order]]
        if self.seen_by_parent and len(order) < count:
            raise KimCNNError(
                f"Folds score only rows that the parent model never trained on; got {len(order)}. "
                "Add new rows, or train without a parent."
            )
        require("folds", count, whole(2, len(order)))
        return [np.sort(order[fold::count]) for fold in range(count)]

    def folds(self, count: int, seed: int) -> Iterator[Splits]:
        """Each fold in turn as the test split."""
        pairs = (_divide(self.train, rows) for rows in self.fold_rows(count, seed))
        return (replace(self, train=train, test=test) for train, test in pairs)

    def fingerprints(self, with_dev: bool, inherited: np.ndarray | None) -> np.ndarray | None:
        """Of the texts that a model has trained on. None if its parent's are not known."""
        if self.seen_by_parent and inherited is None:
            return None
        parts = [fingerprints(p.texts) for p in (self.train, self.dev if with_dev else None) if p]
        return np.unique(np.concatenate(parts if inherited is None else [*parts, inherited]))

    def _known(self) -> np.ndarray:
        return (
            self.seen_by_parent(self.train.texts)
            if self.seen_by_parent
            else np.zeros(len(self.train), bool)
        )


def fingerprints(texts: Iterable[bytes]) -> np.ndarray:
    """An int32 for each text, whatever its spacing and its ASCII letter case."""
    codes = (zlib.crc32(b" ".join(text.lower().split())) for text in texts)
    return np.fromiter(codes, np.uint32).view(np.int32)


def hold_out(
    examples: Examples, seed: int, at_least: int = 1, known: np.ndarray | None = None
) -> tuple[Examples, Examples]:
    """A stratified share of the rows, or none if that is under `at_least`, after the rest.

    Every class keeps at least one row in the rest, which also has the `known` rows.
    """
    order, is_first = _by_class(examples, seed)
    known = np.zeros(len(order), bool) if known is None else known
    spare = order[~is_first & ~known[order]]
    count = min(len(examples) * HELD_OUT_SHARE, np.count_nonzero(~known) * MAX_NEW_SHARE)
    count = min(round(count), MAX_HELD_OUT, len(spare))
    count = count if count >= at_least else 0
    places = (np.arange(count) + 0.5) * len(spare) / max(count, 1)
    return _divide(examples, spare[places.astype(int)])


def _by_class(examples: Examples, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows grouped by class and shuffled within it, and which of them open a class."""
    answers = Counter(examples.labels)
    sizes: Counter[str] = Counter()
    for answer, count in answers.items():
        sizes.update(dict.fromkeys(map(label_key, members(answer)), count))
    # A row with several labels goes with its rarest.
    rank = {key: i for i, key in enumerate(sorted(sizes, key=lambda key: (sizes[key], key)))}
    stratum = {a: min((rank[label_key(m)] for m in members(a)), default=-1) for a in answers}
    strata = np.array([stratum[answer] for answer in examples.labels], dtype=int)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(strata)), strata))
    return order, np.diff(strata[order], prepend=-2) != 0


def _divide(examples: Examples, chosen: np.ndarray) -> tuple[Examples, Examples]:
    rest = np.setdiff1d(np.arange(len(examples)), chosen)
    return examples.take(rest), examples.take(np.sort(chosen))
