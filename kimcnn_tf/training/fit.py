"""From labelled texts to a trained, calibrated model."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from kimcnn_tf.config import Settings
from kimcnn_tf.data.examples import MIN_DEV_ROWS, Examples, Splits, hold_out
from kimcnn_tf.data.labels import (
    Label,
    check_scorable,
    encode_labels,
    find_classes,
    is_multi_label,
    unseen_labels,
)
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.network import build_model
from kimcnn_tf.model.trained import Trained, get_weights, scale_output, set_weights
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL, count_words, encode, most_frequent
from kimcnn_tf.training.batches import Encoded
from kimcnn_tf.training.calibration import fit_temperature, fit_thresholds
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.loop import Loop, OnEpoch, Schedule, best_epoch
from kimcnn_tf.training.summary import summarize_data, summarize_vectors
from kimcnn_tf.training.transfer import append_words, inherit
from kimcnn_tf.vectors.matrix import embedding_matrix
from kimcnn_tf.vectors.sources import CORPUS, Pretrained, load_vectors

log = logging.getLogger(__name__)

MAX_REFIT_ROWS = 50_000  # above this, the dev rows add too little to be worth a second fit


@dataclass(frozen=True)
class Fit:
    trained: Trained
    dev: Examples
    before_refit: Trained  # has not trained on `dev`; `trained` itself if there was no refit


def fit(
    splits: Splits,
    settings: Settings,
    vectors: str | Pretrained | None = None,
    *,
    parent: Trained | None = None,
    classes: Sequence[Label] = (),
    strategy: tf.distribute.Strategy | None = None,
    checkpoints: Checkpoints | None = None,
    on_epoch: OnEpoch | None = None,
) -> Fit:
    """Trains on `splits`, from the weights of `parent` if given. Test labels teach it nothing.

    `classes` get an output even if no training row has them.
    """
    strategy = strategy or tf.distribute.get_strategy()
    if is_multi_label(splits.train.labels):
        settings = replace(settings, multi_label=True)
    classes = find_classes(splits.train.labels, parent.classes if parent else classes)
    if splits.test:
        check_scorable(splits.test.labels, classes)  # now, not after the training
    # Held-out rows have training's mix of classes, and offsets would undo class weights.
    offsets_apply = splits.dev and not (settings.class_weight or settings.multi_label)
    run = settings if offsets_apply else replace(settings, fit_class_offsets=False)
    refit = settings.refit and splits.dev is None and len(splits.train) <= MAX_REFIT_ROWS
    splits = _with_dev(splits, classes, settings.seed)
    assert splits.dev is not None

    tokenizer = Tokenizer(settings.tokenizer, settings.max_tokens)
    counts = _count_words(splits, tokenizer, settings)
    words = most_frequent(counts, settings.max_words, settings.min_count)
    vocabulary = list(dict.fromkeys([*(parent.vocabulary if parent else SPECIAL), *words]))
    everything = Encoded(
        Spool.write(ids.tobytes() for ids in encode(_texts(splits), tokenizer, vocabulary)),
        encode_labels(splits.train.labels + splits.dev.labels, classes, settings.multi_label),
        len(classes),
    )
    train, dev = map(everything.take, np.split(np.arange(len(everything)), [len(splits.train)]))
    record = {"data": summarize_data(splits, train, classes, tokenizer)}

    if settings.mode == "rand":
        if vectors is not None:
            log.warning("Mode rand starts from random vectors; those named are not read.")
        vectors = None
    elif not isinstance(vectors, Pretrained):
        texts = splits.train.texts
        spec = vectors or (parent.record["vectors"]["source"] if parent else None)
        vectors = load_vectors(spec, set(words), settings, lambda: tokenizer.split(texts))
    record["vectors"] = summarize_vectors(counts, vectors)
    reserve = _reserve_words(vectors, vocabulary, tokenizer)[: settings.max_words - len(words)]
    matrix = embedding_matrix(vocabulary + reserve, vectors, settings)
    del vectors

    with strategy.scope():
        spec = dataclasses.asdict(settings.architecture)
        model = build_model(matrix[: len(vocabulary)], len(classes), seed=settings.seed, **spec)
    if parent:
        set_weights(model, inherit(get_weights(model), vocabulary, classes, parent))
    if checkpoints:
        checkpoints.open(_fingerprint(everything, settings, model.get_weights()))

    loop, schedule = Loop(model, run, strategy, checkpoints), Schedule.plan(train, settings)
    history = loop.run("epoch", train, dev, schedule, on_epoch)
    epochs = best_epoch(history, settings)
    temperature, offsets, thresholds = _calibrate(loop, dev, settings.multi_label)
    if dev:
        log.info("Epoch %d is the best on the dev rows.", epochs)
    refit = refit and bool(dev)
    record["training"] = {"history": history, "best_epoch": epochs, "refit": refit}

    def snapshot() -> Trained:
        weights = get_weights(model)
        weights["scores/bias"] += offsets
        weights = scale_output(weights, 1 / temperature)
        weights = append_words(weights, matrix[len(vocabulary) :], settings.random_second_channel)
        words = vocabulary + reserve
        return Trained(weights, words, classes, settings, temperature, thresholds, record)

    first = snapshot()
    if refit:
        loop.run("refit", everything, None, replace(schedule, epochs=epochs))
    return Fit(snapshot() if refit else first, splits.dev, first)


def preload(splits: Splits, settings: Settings, spec: str | None) -> str | Pretrained | None:
    """Vectors for many fits on these texts, read once. Each fit looks up only its own words."""
    if settings.mode == "rand" or spec == CORPUS:
        return spec
    tokenizer = Tokenizer(settings.tokenizer, settings.max_tokens)
    words = count_words(_texts(splits, with_test=True), tokenizer)
    loaded = load_vectors(spec, words, settings, lambda: tokenizer.split(splits.train.texts))
    return CORPUS if loaded.source == CORPUS else loaded  # those must not see a test fold


def _with_dev(splits: Splits, classes: list[Label], seed: int) -> Splits:
    if splits.dev is None:
        train, dev = hold_out(splits.train, seed, MIN_DEV_ROWS)
        if not dev:
            log.warning("Too few rows to hold out dev data: no early stopping or calibration.")
        return replace(splits, train=train, dev=dev)
    if unseen := unseen_labels(splits.dev.labels, classes):
        raise KimCNNError(
            f"Every dev label must occur in the training data; {unseen[:5]} do not. "
            "Correct them, or move some of their rows to the training data."
        )
    return splits


def _texts(splits: Splits, with_test: bool = False) -> Iterator[bytes]:
    parts: list[Examples | None] = [splits.train, splits.dev, splits.test if with_test else None]
    return itertools.chain.from_iterable(part.texts for part in parts if part)


def _count_words(splits: Splits, tokenizer: Tokenizer, settings: Settings) -> Counter[str]:
    counts = count_words(_texts(splits, settings.vocabulary_covers_test), tokenizer)
    if not counts:
        raise KimCNNError(
            f"The {settings.tokenizer} tokenizer finds no word in the training texts. "
            "Check the text column, or choose another --tokenizer."
        )
    return counts


def _reserve_words(
    pretrained: Pretrained | None, vocabulary: list[str], tokenizer: Tokenizer
) -> list[str]:
    """Frequent pretrained words outside the vocabulary that the tokenizer can produce."""
    known = set(vocabulary)
    words = [word for word in pretrained.frequent if word not in known] if pretrained else []
    tokens = tokenizer.split(word.encode() for word in words)
    return [word for word, split in zip(words, tokens, strict=True) if split == [word]]


def _calibrate(
    loop: Loop, dev: Encoded, multi_label: bool
) -> tuple[float, np.ndarray | float, list[float] | None]:
    """The temperature, the classes' offsets and their thresholds."""
    if not dev:
        return 1.0, 0.0, [0.5] * dev.classes if multi_label else None
    (logits, offsets), truth = loop.dev_logits(dev), dev.indicators()
    temperature, _ = fit_temperature(logits, truth, multi_label)
    return (
        temperature,
        offsets,
        fit_thresholds(logits / temperature, truth) if multi_label else None,
    )


def _fingerprint(data: Encoded, settings: Settings, weights: list[np.ndarray]) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    digest.update(data.ids.buffer)
    for array in (data.ids.ends, data.targets, *weights):
        digest.update(array.data)
    return digest.hexdigest()[:16]
