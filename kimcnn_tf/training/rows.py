"""Training rows as token ids, which are kept on disk, and their shuffled tf.data batches."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.config import PAD, Settings
from kimcnn_tf.data.examples import Spool
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.text.vocabulary import Ids

_BYTES_PER_ID = 4

PREFETCHED_BATCHES = 4


@dataclass(frozen=True, kw_only=True)
class EncodedRows:
    """N texts as token ids, with what the network should learn from each.

    Attributes:
        ids: The int32 ids of each text, kept on disk.
        targets: Class numbers `[N]`, or a number from 0 to 1 for each class `[N, classes]`.
        weights: Each row's weight in the loss `[N]`.
    """

    ids: Spool
    targets: np.ndarray
    weights: np.ndarray
    num_classes: int
    output: Output

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> EncodedRows:
        """Return the rows with these numbers, in this order."""
        return replace(
            self, ids=self.ids.take(rows), targets=self.targets[rows], weights=self.weights[rows]
        )

    @property
    def lengths(self) -> np.ndarray:
        """The number of tokens in each text."""
        return (self.ids.ends - self.ids.starts) // _BYTES_PER_ID

    @property
    def class_counts(self) -> np.ndarray:
        """The number of rows of each class."""
        if self.targets.ndim == 2:
            return self.targets.sum(axis=0, dtype=np.float64).round().astype(np.int64)
        return np.bincount(self.targets, minlength=self.num_classes)

    @property
    def hard_labels(self) -> np.ndarray:
        """Class numbers `[N]`, or booleans `[N, classes]` if multi-label. Soft ones are rounded."""
        if self.targets.ndim == 1:
            return self.targets
        return self.output.labels(self.targets)

    def target_matrix(self) -> np.ndarray:
        """Return the targets as float32 `[N, classes]`, with class numbers made one-hot."""
        if self.targets.ndim == 2:
            return self.targets.astype(np.float32)
        return (self.targets[:, None] == np.arange(self.num_classes)).astype(np.float32)

    def packed_ids(self) -> Ids:
        """Return the ids of all the texts end to end, as the runtime takes them."""
        values = np.frombuffer(b"".join(self.ids), np.int32)
        return Ids(values=values, bounds=np.append(0, np.cumsum(self.lengths)))

    def padded_ids(self) -> np.ndarray:
        """Return the ids as `[N, tokens]`, padded on the right, as the Keras model takes them."""
        lengths = self.lengths
        is_token = np.arange(lengths.max(initial=1)) < lengths[:, None]
        ids = np.full(is_token.shape, PAD, np.int32)
        ids[is_token] = np.frombuffer(b"".join(self.ids), np.int32)
        return ids


class Batches(keras.callbacks.Callback):
    """Makes the batches of each epoch, in an order that only the seed and the epoch decide.

    All the row numbers are shuffled, not a buffer of rows, so the order of the file does not
    matter, and a resumed run gets the batches that it would have got. It is a callback in order to
    learn the epoch.

    Args:
        settings: Give the size of a batch and the seed.
        num_replicas: Each batch is filled up, so that it can be shared evenly among so many.

    Attributes:
        steps_per_epoch: The number of batches in one pass over the rows.
    """

    def __init__(self, rows: EncodedRows, settings: Settings, num_replicas: int = 1) -> None:
        super().__init__()
        self.steps_per_epoch = math.ceil(len(rows) / settings.batch_size)
        self._rows = rows
        self._settings = settings
        self._num_replicas = num_replicas
        self.on_epoch_begin(0)

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        rng = np.random.default_rng([self._settings.seed, epoch])
        self._order = rng.permutation(len(self._rows))

    def dataset(self, first_step: int = 0) -> tf.data.Dataset:
        """Return the current epoch's batches of (ids, targets, weights), from `first_step` on."""
        steps = tf.data.Dataset.range(first_step, self.steps_per_epoch)
        return without_autotuning(steps.map(self._load_tensors).prefetch(PREFETCHED_BATCHES))

    @tf.autograph.experimental.do_not_convert
    def _load_tensors(self, step: tf.Tensor) -> tuple[tf.Tensor, ...]:
        ids, targets, weights = tf.numpy_function(
            self._load, [step], [tf.int32, tf.float32, tf.float32]
        )
        return (
            tf.ensure_shape(ids, [None, None]),
            tf.ensure_shape(targets, [None, self._rows.num_classes]),
            tf.ensure_shape(weights, [None]),
        )

    def _load(self, step: int) -> tuple[np.ndarray, ...]:
        """Read one batch."""
        size = self._settings.batch_size
        batch = self._rows.take(self._order[step * size : (step + 1) * size])
        ids = batch.padded_ids()
        targets = batch.target_matrix()
        weights = batch.weights
        # Keras averages the replicas' mean losses, which is the batch's mean only for equal shares.
        # So empty rows fill them up, and the others weigh more to make up for those.
        if num_empty := -len(batch) % self._num_replicas:
            ids = np.pad(ids, [(0, num_empty), (0, 0)])
            targets = np.pad(targets, [(0, num_empty), (0, 0)])
            weights = np.pad(weights * len(ids) / len(batch), (0, num_empty))
        return ids, targets, weights.astype(np.float32)


def without_autotuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Turn tf.data's autotuner off.

    Closing an iterator can wait out the autotuner's sleep, which may double a short epoch.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)
