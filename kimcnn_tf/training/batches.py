"""Shuffled tf.data batches, from token ids that are kept on disk."""

import math

import numpy as np
import tensorflow as tf

from kimcnn_tf.training.encoding import EncodedRows

PREFETCHED_BATCHES = 4


class BatchSampler:
    """Makes the batches of each epoch, in an order that only the seed and the epoch decide.

    All the row numbers are shuffled, not a buffer of rows, so the order of the file does not
    matter, and a resumed run gets the batches that it would have got.

    Args:
        balance_classes: Whether a row's weight grows with the rarity of its class.

    Attributes:
        steps_per_epoch: The number of batches in one pass over the rows.
    """

    def __init__(
        self,
        rows: EncodedRows,
        *,
        batch_size: int,
        seed: int,
        balance_classes: bool,
    ) -> None:
        self.steps_per_epoch = math.ceil(len(rows) / batch_size)
        self._rows = rows
        self._batch_size = batch_size
        self._seed = seed
        self._class_weights = np.ones(rows.num_classes, np.float32)
        if balance_classes:
            self._class_weights = balanced_class_weights(rows.class_counts)

    def batches(self, epoch: int, first_step: int = 0) -> tf.data.Dataset:
        """Return an epoch's batches of (ids, targets, weights), from `first_step` on."""
        rng = np.random.default_rng([self._seed, epoch])
        order = rng.permutation(len(self._rows))[first_step * self._batch_size :]
        steps = tf.data.Dataset.from_tensor_slices(order).batch(self._batch_size)
        return without_autotuning(steps.map(self._load_tensors).prefetch(PREFETCHED_BATCHES))

    @tf.autograph.experimental.do_not_convert
    def _load_tensors(self, row_numbers: tf.Tensor) -> tuple[tf.Tensor, ...]:
        ids, targets, weights = tf.numpy_function(
            self._load, [row_numbers], [tf.int32, tf.float32, tf.float32]
        )
        return (
            tf.ensure_shape(ids, [None, None]),
            tf.ensure_shape(targets, [None, self._rows.num_classes]),
            tf.ensure_shape(weights, [None]),
        )

    def _load(self, row_numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        """Read one batch, and weigh its rows."""
        batch = self._rows.take(row_numbers)
        ids = batch.padded_ids()
        targets = batch.target_matrix()
        weights = mean_class_weights(targets, self._class_weights) * batch.weights
        return ids, targets, weights.astype(np.float32)


def balanced_class_weights(class_counts: np.ndarray) -> np.ndarray:
    """Return weights under which every class that has rows counts equally in the loss."""
    return class_counts.sum() / (np.count_nonzero(class_counts) * np.maximum(class_counts, 1))


def mean_class_weights(targets: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """Return the mean weight of each row's classes, or 1 for a row without any."""
    num_labels = targets.sum(axis=1)
    means = targets @ class_weights / np.maximum(num_labels, 1e-9)
    return np.where(num_labels > 0, means, 1)


def without_autotuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Turn tf.data's autotuner off.

    Closing an iterator can wait out the autotuner's sleep, which may double a short epoch.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)
