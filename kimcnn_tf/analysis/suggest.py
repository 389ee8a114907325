"""The texts most worth labelling: uncertain, and unlike each other (Zhdanov 2019)."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.data.examples import fingerprints
from kimcnn_tf.data.labels import Label
from kimcnn_tf.rules import require, whole
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.text.texts import CHUNK_TEXTS, Text, chunks, to_bytes

MAX_COUNT = 2000
POOL_FACTOR, MIN_POOL = 5, 100  # the least sure texts, which are then clustered
ITERATIONS = 10


@dataclass(frozen=True, order=True)
class Suggestion:
    line: int
    text: str
    label: Label
    score: float


def suggest(predictor: Predictor, rows: Iterable[tuple[int, Text]], count: int) -> list[Suggestion]:
    """From each text's line and the text, the least sure first. Memory follows `count`."""
    require("count", count, whole(1, MAX_COUNT))
    pool = _least_sure(predictor, rows, max(POOL_FACTOR * count, MIN_POOL))
    if len(pool) <= count:
        return [row for _, row in pool]
    parts = chunks(row.text for _, row in pool)
    vectors = np.concatenate([predictor.features(predictor.encoder.encode(p)) for p in parts])
    doubts = 1.001 - np.array([margin for margin, _ in pool], np.float32)
    return [pool[i][1] for i in sorted(_representatives(vectors, doubts, count))]


def _least_sure(
    predictor: Predictor, rows: Iterable[tuple[int, Text]], size: int
) -> list[tuple[float, Suggestion]]:
    """With their margins. Empty and labelled texts are left out, and those that read alike."""
    model, rows = predictor.model, iter(rows)
    pool: dict[bytes, tuple[float, Suggestion]] = {}
    while batch := list(itertools.islice(rows, CHUNK_TEXTS)):
        texts = [to_bytes(text) for _, text in batch]
        scores = predictor.probabilities(texts)
        if model.thresholds:
            margins = np.abs(scores - model.thresholds).min(axis=1)
        else:
            margins = np.ptp(np.partition(scores, -2)[:, -2:], axis=1)
        is_labelled = np.isin(
            fingerprints(texts), [] if model.trained_on is None else model.trained_on
        )
        for i, ids in enumerate(predictor.encoder.rows(texts)):
            if len(ids) and not is_labelled[i]:
                answer = model.classes[scores[i].argmax()], float(scores[i].max())
                row = Suggestion(batch[i][0], texts[i].decode(errors="replace"), *answer)
                pool.setdefault(ids.tobytes(), (float(margins[i]), row))
        if len(pool) > 2 * size:
            pool = dict(heapq.nsmallest(size, pool.items(), key=lambda item: item[1]))
    return heapq.nsmallest(size, pool.values())


def _representatives(vectors: np.ndarray, weights: np.ndarray, count: int) -> set[int]:
    """The row nearest to each centre of a weighted k-means, by cosine."""
    vectors = _unit(vectors - vectors.mean(axis=0))
    seeds, distances = [0], np.full(len(vectors), 2, np.float32)
    while len(seeds) < count:  # each next the farthest, so that no small group is missed
        distances = np.minimum(distances, 1 - vectors @ vectors[seeds[-1]])
        seeds.append(int(np.argmax(distances * weights)))
    centres = vectors[seeds]
    for _ in range(ITERATIONS):
        sums = 1e-6 * centres
        np.add.at(sums, (vectors @ centres.T).argmax(axis=1), vectors * weights[:, None])
        centres = _unit(sums)
    chosen: list[int] = []
    for cosines in centres @ vectors.T:
        cosines[chosen] = -2
        chosen.append(int(cosines.argmax()))
    return set(chosen)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
