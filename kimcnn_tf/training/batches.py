"""tf.data batches from token ids that are cached on disk."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from kimcnn_tf.config import OFF, PAD, UNKNOWN, Settings
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label, encode_labels
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.text.vocabulary import Encoder

PADDED_CELLS = 100_000  # the most in a batch that is only scored


@dataclass(frozen=True)
class Encoded:
    ids: Spool  # int32
    targets: np.ndarray  # [N] class numbers, or [N, classes] of 0 and 1
    classes: int

    @classmethod
    def of(
        cls,
        parts: Sequence[Examples | None],
        encoder: Encoder,
        classes: Sequence[Label],
        multi_label: bool,
    ) -> Encoded:
        """The rows of all the parts, in order."""
        texts = (text for part in parts if part for text in part.texts)
        labels = [label for part in parts if part for label in part.labels]
        ids = Spool.write(row.tobytes() for row in encoder.rows(texts))
        return cls(ids, encode_labels(labels, classes, multi_label), len(classes))

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> Encoded:
        return Encoded(self.ids.take(rows), self.targets[rows], self.classes)

    @property
    def lengths(self) -> np.ndarray:
        return (self.ids.ends - self.ids.starts) // 4

    @property
    def class_counts(self) -> np.ndarray:
        if self.targets.ndim == 2:
            return self.targets.sum(axis=0, dtype=np.int64)
        return np.bincount(self.targets, minlength=self.classes)

    def indicators(self) -> np.ndarray:
        """The targets as float [N, classes]."""
        if self.targets.ndim == 2:
            return self.targets.astype(np.float32)
        return (self.targets[:, None] == np.arange(self.classes)).astype(np.float32)

    def padded(self) -> np.ndarray:
        lengths = self.lengths
        is_word = np.arange(lengths.max(initial=1)) < lengths[:, None]
        ids = np.full(is_word.shape, PAD, np.int32)
        ids[is_word] = np.frombuffer(b"".join(self.ids), np.int32)
        return ids

    def in_order(self) -> list[Encoded]:
        """Consecutive parts of a size that is safe to score at once."""
        size = int(np.clip(PADDED_CELLS // self.lengths.max(initial=1), 1, 512))
        parts = np.array_split(np.arange(len(self)), math.ceil(len(self) / size))
        return [self.take(rows) for rows in parts]


def epoch_batches(data: Encoded, settings: Settings, epoch: int) -> tf.data.Dataset:
    """(ids, targets, weights) in an order that only the seed and the epoch decide.

    The whole index is shuffled, not a buffer of rows, so the order of the file does not matter.
    """
    rng = np.random.default_rng([settings.seed, epoch])
    class_weights = _class_weights(data, settings)

    def load(rows: np.ndarray, seed: np.ndarray) -> tuple[np.ndarray, ...]:
        batch = data.take(rows)
        ids, targets = batch.padded(), batch.indicators()
        dropped = np.random.default_rng(seed).random(ids.shape) < settings.word_dropout
        ids[dropped & (ids != PAD)] = UNKNOWN
        labels = targets.sum(axis=1)
        weights = np.where(labels > 0, targets @ class_weights / np.maximum(labels, 1), 1)
        return ids, targets, weights.astype(np.float32)

    def load_tensors(rows: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        tensors = tf.numpy_function(load, [rows, seed], [tf.int32, tf.float32, tf.float32])
        shapes = [None, None], [None, data.classes], [None]
        return tuple(map(tf.ensure_shape, tensors, shapes))

    rows = tf.data.Dataset.from_tensor_slices(rng.permutation(len(data)))
    seeds = tf.data.Dataset.from_tensor_slices(rng.integers(2**62, size=steps(data, settings)))
    batches = tf.data.Dataset.zip(rows.batch(settings.batch_size), seeds).map(load_tensors)
    return without_autotuning(batches.prefetch(4))


def without_autotuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Closing an iterator can wait out the autotuner's sleep, which may double a short epoch."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def steps(data: Encoded, settings: Settings) -> int:
    return math.ceil(len(data) / settings.batch_size)


def _class_weights(data: Encoded, settings: Settings) -> np.ndarray:
    if settings.class_weight == OFF:
        return np.ones(data.classes, np.float32)
    counts = data.class_counts
    return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
