"""The rows of a run as token ids and targets.

This is where a teacher's pseudo-labels and a parent's rehearsal enter: they become training rows
with soft targets.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kimcnn_tf.config import HELD_OUT_SHARE, PAD
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label, encode_labels
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.text.vocabulary import Encoder, Ids

# A few dev rows would stop a student at random, so pseudo-labelled rows fill them up to this many.
MIN_VALIDATION_ROWS = 500
# Fewer dev rows would calibrate a continued model worse than its parent's calibration does.
MIN_REPRESENTATIVE_ROWS = 50
# The refit shows each validation row once for each epoch that was kept, up to this many times.
MAX_REFIT_REPEATS = 10
# It mixes in this many training rows for each of those, so that the network forgets nothing.
REFIT_TRAINING_ROWS = 2
_BYTES_PER_ID = 4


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


@dataclass(frozen=True, kw_only=True)
class EncodedSplits:
    """All the rows of a run, and the parts that its stages use.

    `rows` holds, in turn: the labelled training rows, the pseudo-labelled training rows, the
    pseudo-labelled rows that are held out, the dev rows as training reads them, and the different
    dev texts as prediction reads them.
    """

    rows: EncodedRows
    num_labelled: int
    num_train: int
    num_held_out: int
    num_dev: int

    @property
    def with_dev(self) -> EncodedRows:
        """All the rows as training reads them, for the refit."""
        return self.rows.take(np.arange(self._dev_start))

    @property
    def labelled(self) -> EncodedRows:
        """The training rows whose labels came from the user."""
        return self.rows.take(np.arange(self.num_labelled))

    @property
    def train(self) -> EncodedRows:
        """The rows that the network is fitted on: labelled and pseudo-labelled."""
        return self.rows.take(np.arange(self.num_train))

    @property
    def validation(self) -> EncodedRows:
        """The rows that decide when to stop: the dev rows, and held-out pseudo-labelled ones."""
        held_out = np.arange(self.num_train, self.num_train + self.num_held_out)
        return self.rows.take(np.append(held_out, np.arange(self._dev_start, len(self.rows))))

    @property
    def dev(self) -> EncodedRows:
        """The held-out rows whose labels came from the user. Calibration uses only these."""
        return self.rows.take(np.arange(self._dev_start, len(self.rows)))

    @property
    def dev_is_representative(self) -> bool:
        """Whether the dev rows are many enough, and have most of the classes."""
        counts = self.dev.class_counts
        has_most_classes = 2 * int(np.count_nonzero(counts)) > len(counts)
        return self.num_dev >= MIN_REPRESENTATIVE_ROWS and has_most_classes

    def refit_rows(self, epochs: int, seed: int) -> EncodedRows:
        """Return the rows of the refit: the validation rows repeated, among training rows."""
        validation = np.arange(self.num_train, self._dev_start)
        repeated = np.tile(validation, min(epochs, MAX_REFIT_REPEATS))
        shuffled = np.random.default_rng(seed).permutation(self.num_train)
        training = np.resize(shuffled, REFIT_TRAINING_ROWS * len(repeated))
        return self.rows.take(np.append(repeated, training))

    @property
    def _dev_start(self) -> int:
        return len(self.rows) - self.num_dev


class SoftRows(NamedTuple):
    """Texts in random order, with a model's probabilities `[texts, classes]` as their targets."""

    texts: list[str]
    targets: np.ndarray


def encode_splits(
    splits: Splits,
    soft_rows: SoftRows | None,
    training: Encoder,
    new_texts: Encoder,
    classes: Sequence[Label],
    output: Output,
) -> EncodedSplits:
    """Encode the training, pseudo-labelled and dev rows. The test rows are left alone.

    The encoder `training` cuts a long text, and gives only ids that can be trained. `new_texts`
    reads a text as the finished model will.
    """
    train = splits.train
    dev = splits.dev or train.take(np.arange(0))
    unlabelled = soft_rows.texts if soft_rows else []

    texts = itertools.chain[str | bytes](train.texts, unlabelled, dev.texts)
    scored = dev.distinct()
    id_rows = itertools.chain(training.rows(texts), new_texts.rows(scored.texts))
    ids = Spool.write(row.tobytes() for row in id_rows)

    # Soft targets need a column for each class, and so the true labels beside them do too.
    as_matrix = output is Output.SIGMOID or soft_rows is not None
    targets = encode_labels(train.labels + dev.labels + scored.labels, classes, as_matrix)
    if soft_rows:
        train_targets, dev_targets = np.split(targets, [len(train)])
        targets = np.concatenate([train_targets, soft_rows.targets, dev_targets], dtype=np.float16)
    weights = np.concatenate(
        [_row_weights(train), np.ones(len(unlabelled)), _row_weights(dev), _row_weights(scored)],
        dtype=np.float32,
    )

    missing_rows = max(MIN_VALIDATION_ROWS - len(scored), 0)
    num_held_out = min(missing_rows, int(HELD_OUT_SHARE * len(unlabelled)))
    rows = EncodedRows(
        ids=ids, targets=targets, weights=weights, num_classes=len(classes), output=output
    )
    return EncodedSplits(
        rows=rows,
        num_labelled=len(train),
        num_train=len(train) + len(unlabelled) - num_held_out,
        num_held_out=num_held_out,
        num_dev=len(scored),
    )


def _row_weights(examples: Examples) -> np.ndarray:
    if examples.weights is None:
        return np.ones(len(examples), np.float32)
    return examples.weights
