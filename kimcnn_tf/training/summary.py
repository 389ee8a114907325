"""What the data looks like, worked out and shown before training starts."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.record import DataSummary, RunRecord
from kimcnn_tf.training.preparation import TrainingData

log = logger(__name__)

# A class with fewer training rows gets a warning.
SMALL_CLASS_ROWS = 5
MAX_CLASSES_SHOWN = 12


def start_record(data: TrainingData) -> RunRecord:
    """Log the sizes of the splits, the classes and the texts, and start the record with them."""
    splits = data.splits
    classes = data.classes
    tokenizer = data.tokenizer
    held_out = {"dev": splits.dev, "test": splits.test}
    rows = {"train": len(splits.train)}
    rows |= {name: len(part) for name, part in held_out.items() if part}
    sizes = ", ".join(f"{count:,} {name}" for name, count in rows.items())
    log.info("Data: %s (%s)", splits.name, sizes)

    labelled = data.encoded.labelled
    class_counts = dict(zip(map(str, classes), labelled.class_counts.tolist(), strict=True))
    if labelled:
        _log_classes(class_counts, set(map(str, data.parent.classes if data.parent else ())))
        lengths = labelled.lengths
        texts = splits.train.texts
        is_cut = (lengths == tokenizer.max_tokens) | (
            texts.ends - texts.starts > tokenizer.limit.max_bytes
        )
    elif not data.pseudo_labels:  # a script gave only its dev rows
        lengths = data.encoded.dev.lengths
        is_cut = np.zeros(0)
    else:
        log.info(
            f"No training row has a label, so the teacher labels the {len(classes):,} classes."
        )
        lengths = data.encoded.train.lengths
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
    log.info("Training rows of the %d classes: %s", len(class_counts), _listed(largest_first))
    new_counts = {name: count for name, count in class_counts.items() if name not in inherited}
    small = [described[name] for name, count in new_counts.items() if count < SMALL_CLASS_ROWS]
    if small:
        log.warning(
            f"Some classes have fewer than {SMALL_CLASS_ROWS} training rows: {_listed(small)}. "
            "Such a class is hard to learn, and may be missing from the dev and test rows."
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


def _listed(items: Sequence[str]) -> str:
    shown = ", ".join(items[:MAX_CLASSES_SHOWN])
    if len(items) > MAX_CLASSES_SHOWN:
        return f"{shown}, and {len(items) - MAX_CLASSES_SHOWN:,} more classes"
    return shown
