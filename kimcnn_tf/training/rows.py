"""The rows of a run as ids, and which of them each step of the run takes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.config import HELD_OUT_SHARE
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.data.labels import Label, encode_labels
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.distillation.distiller import PseudoLabels
from kimcnn_tf.text.vocabulary import Encoder
from kimcnn_tf.training.batches import Encoded

# A few dev rows would stop a student at random, so some of its teacher's answers join them.
WATCHED_ROWS = 500
TYPICAL_ROWS = 50
REFIT_PASSES, REFIT_OTHERS = 10, 2


@dataclass(frozen=True)
class Rows:
    """In `all`, these come in turn: training, taught, taught but held out, and dev rows."""

    all: Encoded
    ends: tuple[int, ...]  # of the first three

    @classmethod
    def of(
        cls,
        splits: Splits,
        lesson: PseudoLabels | None,
        encoder: Encoder,
        classes: Sequence[Label],
        multi_label: bool,
    ) -> Rows:
        train, dev = splits.train, splits.dev or splits.train.take(np.arange(0))
        taught = lesson.texts if lesson else []
        texts = itertools.chain[str | bytes](train.texts, taught, dev.texts)
        ids = Spool.write(row.tobytes() for row in encoder.rows(texts))
        targets = encode_labels(train.labels + dev.labels, classes, multi_label or bool(lesson))
        if lesson:
            parts = [targets[: len(train)], lesson.targets, targets[len(train) :]]
            targets = np.concatenate(parts, dtype=np.float16)
        weights = np.ones(len(ids), np.float32)
        for part, start in (train, 0), (dev, len(ids) - len(dev)):
            if part.weights is not None:
                weights[start : start + len(part)] = part.weights
        held = min(max(WATCHED_ROWS - len(dev), 0), int(HELD_OUT_SHARE * len(taught)))
        ends = len(train), len(train) + len(taught) - held, len(train) + len(taught)
        return cls(Encoded(ids, targets, len(classes), multi_label, weights), ends)

    @property
    def labelled(self) -> Encoded:
        return self.all.take(np.arange(self.ends[0]))

    @property
    def fitted(self) -> Encoded:
        return self.all.take(np.arange(self.ends[1]))

    @property
    def watched(self) -> Encoded:
        """These decide when to stop."""
        return self.all.take(np.arange(self.ends[1], len(self.all)))

    @property
    def dev(self) -> Encoded:
        return self.all.take(np.arange(self.ends[2], len(self.all)))

    @property
    def dev_is_typical(self) -> bool:
        counts = self.dev.class_counts
        return len(self.dev) >= TYPICAL_ROWS and 2 * int(np.count_nonzero(counts)) > len(counts)

    def for_refit(self, epochs: int, seed: int) -> Encoded:
        """The watched rows once for each epoch, among others so that those are not forgotten."""
        repeated = np.tile(np.arange(self.ends[1], len(self.all)), min(epochs, REFIT_PASSES))
        others = np.random.default_rng(seed).permutation(self.ends[1])
        return self.all.take(np.append(repeated, np.resize(others, REFIT_OTHERS * len(repeated))))
