"""From a task's texts to the ids and targets that the network learns from."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.config import HELD_OUT_SHARE, Settings
from kimcnn_tf.data.examples import Examples, Spool
from kimcnn_tf.data.labels import encode_labels, listed
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.scoring.record import DataSummary, RunRecord
from kimcnn_tf.text.texts import Text
from kimcnn_tf.training.embeddings import TrainingVocabulary
from kimcnn_tf.training.rows import EncodedRows
from kimcnn_tf.training.task import Task

log = logger(__name__)

# A few dev rows would stop a student at random, so pseudo-labelled rows fill them up to this many.
MIN_VALIDATION_ROWS = 500
# Fewer dev rows would calibrate a continued model worse than its parent's calibration does.
MIN_REPRESENTATIVE_ROWS = 50
# The refit shows each validation row once for each epoch that was kept, up to this many times.
MAX_REFIT_REPEATS = 10
# It mixes in this many training rows for each of those, so that the network forgets nothing.
REFIT_TRAINING_ROWS = 2
# A class with fewer training rows gets a warning.
SMALL_CLASS_ROWS = 5
MAX_CLASSES_LOGGED = 12


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """A task's rows as ids and targets, and the parts of them that each stage uses.

    `rows` holds, in turn: the labelled training rows, the soft rows to train on, the soft rows that
    are held out, the dev rows as training reads them, and the different dev texts as prediction
    reads them. The test rows are left alone.
    """

    task: Task
    vocabulary: TrainingVocabulary
    rows: EncodedRows
    num_train: int
    num_held_out: int
    num_dev: int

    @classmethod
    def encode(cls, task: Task, vocabulary: TrainingVocabulary) -> TrainingData:
        """Encode the rows of a task that has its dev rows and its soft rows."""
        train = task.splits.train
        dev = task.splits.dev or train.take(np.arange(0))
        scored = dev.distinct()
        soft_texts = task.soft_rows.texts if task.soft_rows else []
        texts = itertools.chain[Text](train.texts, soft_texts, dev.texts)
        id_rows = itertools.chain(
            vocabulary.training_encoder().rows(texts),
            vocabulary.encoder_before_refit(task.settings).rows(scored.texts),
        )
        ids = Spool.write(row.tobytes() for row in id_rows)

        # Soft targets need a column for each class, and so the true labels beside them do too.
        output = Output.of(task.settings)
        as_matrix = output is Output.SIGMOID or task.soft_rows is not None
        targets = encode_labels(train.labels + dev.labels + scored.labels, task.classes, as_matrix)
        if task.soft_rows:
            before, after = np.split(targets, [len(train)])
            targets = np.concatenate([before, task.soft_rows.targets, after], dtype=np.float16)
        weights = [_row_weights(train), np.ones(len(soft_texts)), *map(_row_weights, [dev, scored])]
        rows = EncodedRows(
            ids=ids,
            targets=targets,
            weights=np.concatenate(weights, dtype=np.float32),
            num_classes=len(task.classes),
            output=output,
        )
        num_missing = max(MIN_VALIDATION_ROWS - len(scored), 0)
        num_held_out = min(num_missing, int(HELD_OUT_SHARE * len(soft_texts)))
        return cls(
            task=task,
            vocabulary=vocabulary,
            rows=rows,
            num_train=len(train) + len(soft_texts) - num_held_out,
            num_held_out=num_held_out,
            num_dev=len(scored),
        )

    @property
    def settings(self) -> Settings:
        return self.task.settings

    @property
    def is_parents_class(self) -> np.ndarray:
        """Whether the parent has each class, under its present name."""
        inherited = set(self.task.start.classes)
        return np.array([label in inherited for label in self.task.classes])

    @property
    def follows_parent(self) -> bool:
        """Whether the dev rows are too few to improve on a parent's branch and calibration."""
        task = self.task
        if not (task.start.parent and (task.holds_out_dev or task.is_rehearsing)):
            return False
        counts = self.dev.class_counts
        has_most_classes = 2 * int(np.count_nonzero(counts)) > len(counts)
        return self.num_dev < MIN_REPRESENTATIVE_ROWS or not has_most_classes

    @property
    def adds_classes_by_rehearsal(self) -> bool:
        """Whether the rows bring new classes, and have too few texts of most of the old."""
        return self.task.is_rehearsing and not self.is_parents_class.all() and self.follows_parent

    @property
    def with_dev(self) -> EncodedRows:
        """All the rows as training reads them, for the refit."""
        return self.rows.take(np.arange(self._dev_start))

    @property
    def labelled(self) -> EncodedRows:
        """The training rows whose labels came from the user."""
        return self.rows.take(np.arange(len(self.task.splits.train)))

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


def _row_weights(examples: Examples) -> np.ndarray:
    if examples.weights is None:
        return np.ones(len(examples), np.float32)
    return examples.weights


def start_record(data: TrainingData) -> RunRecord:
    """Log the sizes of the splits, the classes and the texts, and start the record with them."""
    splits = data.task.splits
    classes = data.task.classes
    tokenizer = data.vocabulary.tokenizer
    held_out = {"dev": splits.dev, "test": splits.test}
    rows = {"train": len(splits.train)}
    rows |= {name: len(part) for name, part in held_out.items() if part}
    sizes = ", ".join(f"{count:,} {name}" for name, count in rows.items())
    log.info("Data: %s (%s)", splits.name, sizes)

    labelled = data.labelled
    class_counts = dict(zip(map(str, classes), labelled.class_counts.tolist(), strict=True))
    if labelled:
        _log_classes(class_counts, set(map(str, data.task.start.classes)))
        lengths = labelled.lengths
        texts = splits.train.texts
        is_cut = (lengths == tokenizer.max_tokens) | (
            texts.ends - texts.starts > tokenizer.limit.max_bytes
        )
    elif not data.task.pseudo_labels:  # a script gave only its dev rows
        lengths = data.dev.lengths
        is_cut = np.zeros(0)
    else:
        log.info(
            f"No training row has a label, so the teacher labels the {len(classes):,} classes."
        )
        lengths = data.train.lengths
        is_cut = lengths == tokenizer.max_tokens
    _log_lengths(lengths, int(is_cut.sum()), tokenizer.max_tokens)
    summary = DataSummary(
        name=splits.name,
        rows=rows,
        class_counts=class_counts,
        median_tokens=int(np.median(lengths)),
        texts_cut=int(is_cut.sum()),
        duplicates=dict(splits.copies_left_out),
    )
    return RunRecord(data=summary, vectors=data.vocabulary.summary)


def _log_classes(class_counts: dict[str, int], inherited: set[str]) -> None:
    # Names are quoted, since a class may be called 21.
    described = {name: f'"{name}" has {count:,}' for name, count in class_counts.items()}
    largest_first = [described[name] for name, _ in Counter(class_counts).most_common()]
    log.info(
        "Training rows of the %d classes: %s",
        len(class_counts),
        listed(largest_first, MAX_CLASSES_LOGGED),
    )
    new_counts = {name: count for name, count in class_counts.items() if name not in inherited}
    small = [described[name] for name, count in new_counts.items() if count < SMALL_CLASS_ROWS]
    if small:
        log.warning(
            f"Some classes have fewer than {SMALL_CLASS_ROWS} training rows: "
            f"{listed(small, MAX_CLASSES_LOGGED)}. Such a class is hard to learn, and may be "
            "missing from the dev and test rows."
        )


def _log_lengths(lengths: np.ndarray, num_cut: int, max_tokens: int) -> None:
    log.info(f"Tokens in a text: median {int(np.median(lengths)):,}, longest {lengths.max():,}")
    num_empty = np.count_nonzero(lengths == 0)
    if num_empty:
        log.info(f"Training texts without any token: {num_empty:,}")
    if num_cut:
        log.info(
            f"Texts of which training reads only the first and the last {max_tokens // 2:,} "
            f"tokens: {num_cut:,}. To read more of each, raise --max-tokens."
        )
