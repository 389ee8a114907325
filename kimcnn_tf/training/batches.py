"""tf.data batches from token ids that are cached on disk."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from kimcnn_tf.config import OFF, PAD, UNKNOWN, Settings
from kimcnn_tf.data.spool import Spool


@dataclass(frozen=True)
class Encoded:
    ids: Spool  # int32
    targets: np.ndarray  # [N] class numbers, or [N, classes] from 0 to 1
    classes: int
    multi_label: bool
    weights: np.ndarray  # [N]

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> Encoded:
        ids, targets, weights = self.ids.take(rows), self.targets[rows], self.weights[rows]
        return replace(self, ids=ids, targets=targets, weights=weights)

    @property
    def lengths(self) -> np.ndarray:
        return (self.ids.ends - self.ids.starts) // 4

    @property
    def class_counts(self) -> np.ndarray:
        if self.targets.ndim == 2:
            return self.targets.sum(axis=0, dtype=np.float64).round().astype(np.int64)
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


class Plan:
    """The batches of each epoch, in an order that only the seed and the epoch decide.

    The whole index is shuffled, not a buffer of rows, so the order of the file does not matter.
    """

    def __init__(self, data: Encoded, settings: Settings) -> None:
        self.data, self.settings = data, settings
        self.steps = math.ceil(len(data) / settings.batch_size)
        self._class_weights = np.ones(data.classes, np.float32)
        if settings.class_weight != OFF:
            counts = data.class_counts
            self._class_weights = counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))

    def batches(self, epoch: int, skipped: int = 0) -> tf.data.Dataset:
        """(ids, targets, weights)"""
        rng = np.random.default_rng([self.settings.seed, epoch])
        order = rng.permutation(len(self.data))
        size, source = self.settings.batch_size, tf.data.Dataset.from_tensor_slices
        seeds = source(rng.integers(2**62, size=self.steps)[skipped:])
        batches = tf.data.Dataset.zip(source(order[skipped * size :]).batch(size), seeds)
        return without_autotuning(batches.map(self._load_tensors).prefetch(4))

    @tf.autograph.experimental.do_not_convert
    def _load_tensors(self, rows: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        tensors = tf.numpy_function(self._load, [rows, seed], [tf.int32, tf.float32, tf.float32])
        shapes = [None, None], [None, self.data.classes], [None]
        return tuple(map(tf.ensure_shape, tensors, shapes))

    def _load(self, rows: np.ndarray, seed: np.ndarray) -> tuple[np.ndarray, ...]:
        batch = self.data.take(rows)
        ids, targets = batch.padded(), batch.indicators()
        dropped = np.random.default_rng(seed).random(ids.shape) < self.settings.word_dropout
        ids[dropped & (ids != PAD)] = UNKNOWN
        labels = targets.sum(axis=1)
        weights = np.where(labels > 0, targets @ self._class_weights / np.maximum(labels, 1e-9), 1)
        return ids, targets, (weights * batch.weights).astype(np.float32)


def without_autotuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Closing an iterator can wait out the autotuner's sleep, which may double a short epoch."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)
