"""What the data looks like, worked out and shown before training starts."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from kimcnn_tf.analysis.record import DataSummary, VectorSummary
from kimcnn_tf.config import DEFAULT_VECTORS, MULTILINGUAL_VECTORS
from kimcnn_tf.data.examples import Examples, Splits
from kimcnn_tf.data.labels import Label
from kimcnn_tf.progress import logger
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.training.batches import Encoded
from kimcnn_tf.vectors.sources import CORPUS, Pretrained

log = logger(__name__)

LOW_COVERAGE = 0.7
SMALL_CLASS = 5
CLASSES_SHOWN = 12


def summarize_data(
    splits: Splits, train: Encoded, classes: Sequence[Label], tokenizer: Tokenizer
) -> DataSummary:
    parts = {"train": splits.train, "dev": splits.dev, "test": splits.test}
    rows = {name: len(part) for name, part in parts.items() if part}
    log.info("Data: %s (%s)", splits.name, ", ".join(f"{n:,} {name}" for name, n in rows.items()))

    counts = dict(zip(map(str, classes), train.class_counts.tolist(), strict=True))
    log.info("Classes: %s", _listed([f"{k} {n:,}" for k, n in Counter(counts).most_common()]))
    if small := [name for name, count in counts.items() if count < SMALL_CLASS]:
        log.warning(
            "Classes with under %d training rows: %s. Each keeps a row for training, so it may "
            "be absent from the held-out rows.",
            SMALL_CLASS,
            _listed(small),
        )

    lengths, texts = train.lengths, splits.train.texts
    too_long = (lengths == tokenizer.max_tokens) | (texts.ends - texts.starts > tokenizer.max_bytes)
    median, longest, cut = int(np.median(lengths)), int(lengths.max()), int(too_long.sum())
    log.log(
        logging.WARNING if cut else logging.INFO,
        f"Tokens in a text: median {median:,}, longest {longest:,}; {(lengths == 0).sum():,} texts "
        f"are empty and {cut:,} are cut at {tokenizer.max_tokens:,} (--max-tokens)",
    )

    seen = _hashes(splits.train)
    held_out = {name: part for name, part in parts.items() if part and name != "train"}
    repeated = {name: int(np.isin(_hashes(part), seen).sum()) for name, part in held_out.items()}
    if repeated:
        found = ", ".join(f"{count:,} in {name}" for name, count in repeated.items())
        log.info("Duplicates of training texts: %s", found)
    return DataSummary(splits.name, rows, counts, median, cut, repeated)


def summarize_vectors(counts: Counter[str], pretrained: Pretrained | None) -> VectorSummary:
    if pretrained is None:
        log.info("Vectors: random, for %s words", f"{len(counts):,}")
        return VectorSummary()
    # Any source covers punctuation, which would hide a language that it lacks.
    counts = Counter({w: n for w, n in counts.items() if any(map(str.isalpha, w))}) or counts
    covered = [count for word, count in counts.items() if word in pretrained.vectors]
    words, tokens = len(covered) / len(counts), sum(covered) / counts.total()
    log.info(
        f"Vectors: {pretrained.source}; coverage {words:.1%} of {len(counts):,} words, "
        f"{tokens:.1%} of tokens"
    )
    if tokens < LOW_COVERAGE:
        whose = "The default English" if pretrained.source == DEFAULT_VECTORS else "These"
        other = CORPUS if pretrained.source == MULTILINGUAL_VECTORS else MULTILINGUAL_VECTORS
        log.warning(
            f"{whose} vectors cover only {tokens:.0%} of the tokens. "
            f"For other languages, try --vectors {other}"
        )
    return VectorSummary(pretrained.source, words, tokens, pretrained.revision)


def _hashes(examples: Examples) -> np.ndarray:
    return np.fromiter((hash(text.strip().lower()) for text in examples.texts), np.int64)


def _listed(items: Sequence[str]) -> str:
    more = len(items) - CLASSES_SHOWN
    return ", ".join(items[:CLASSES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
