"""Active learning: choosing the unlabelled texts that are most worth labelling.

The method is Zhdanov's (2019), "Diverse mini-batch active learning". Keep a pool of the texts on
which the model is least certain, cluster their features, and take one text from each cluster.

A multi-label model is certain that no text has a class that it has hardly seen, so that method
would never find one. Up to half of its suggestions are the likeliest texts for its rare classes.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from kimcnn_tf.data.examples import is_trained_on
from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import integer, require
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.digests import warn_of_missing
from kimcnn_tf.store.model import Version
from kimcnn_tf.text.texts import CHUNK_TEXTS, TextRow, to_bytes

# The clustering's time and memory grow with the square of the number of suggestions.
MAX_COUNT = 2000
# The pool has this many texts for each suggestion, so that the clustering has a choice.
POOL_FACTOR = 5
# Even a few suggestions need a pool that is large enough to be varied.
MIN_POOL_SIZE = 100
# The centres need only be roughly right, since each is replaced by its nearest text.
KMEANS_ITERATIONS = 10
# A class with fewer training rows is rare. At most this many texts are suggested for it.
RARE_CLASS_ROWS = 5


@dataclass(frozen=True, order=True)
class Suggestion:
    """A text to label next.

    Attributes:
        line: Where the text is in the input, counted from 1.
        predicted_label: The model's likeliest class for it.
        predicted_score: The probability of that class.
    """

    line: int
    text: str
    predicted_label: Label
    predicted_score: float


@dataclass(frozen=True, order=True)
class Candidate:
    """A text in the pool. Candidates sort by margin, so the least certain comes first."""

    margin: float
    suggestion: Suggestion
    row: TextRow = field(compare=False)  # in the input
    promises: np.ndarray = field(compare=False)  # for each rare class; higher is likelier


def rare_classes(version: Version) -> list[int]:
    """Return the classes of a multi-label model that have few training rows, the rarest first."""
    data = version.record.get("data")
    counts = data.get("class_counts") if isinstance(data, dict) else None
    if not (version.model.settings.multi_label and isinstance(counts, dict)):
        return []
    sizes = [counts.get(str(label)) for label in version.model.classes]
    is_rare = [size in range(RARE_CLASS_ROWS) for size in sizes]
    return sorted(itertools.compress(range(len(sizes)), is_rare), key=lambda i: sizes[i] or 0)


def suggest(
    predictor: Predictor, rows: Iterable[TextRow], count: int, rare: Sequence[int] = ()
) -> list[Candidate]:
    """Choose texts that the model is uncertain about, and that differ from each other.

    Args:
        rows: The input's rows. They are streamed, so memory depends only on `count`.
        count: The most texts to return.
        rare: The classes to search for, as `rare_classes` gives them.

    Returns:
        The suggestions, the least certain first.
    """
    require("count", count, integer(1, MAX_COUNT))
    if predictor.model.trained_on is None:
        warn_of_missing("some suggestions may be labelled already")
    rare = rare[: count // 2]
    size = max(POOL_FACTOR * count, MIN_POOL_SIZE)
    candidates = _best_candidates(predictor, rows, rare, size)
    chosen = _most_promising(
        candidates, per_class=min(count // 2 // max(len(rare), 1), RARE_CLASS_ROWS)
    )
    pool = heapq.nsmallest(size, candidates)
    pool = [candidate for candidate in pool if candidate not in chosen]
    chosen.update(_diverse(predictor, pool, count - len(chosen)))
    return sorted(chosen)


def _diverse(predictor: Predictor, pool: list[Candidate], count: int) -> list[Candidate]:
    """Return `count` candidates that stand for the whole pool."""
    if len(pool) <= count:
        return pool
    features = predictor.embed(candidate.suggestion.text for candidate in pool)
    margins = np.array([candidate.margin for candidate in pool], np.float32)
    uncertainties = 1.001 - margins  # Just over 1, so that no text has a weight of zero.
    return [pool[i] for i in _representatives(features, uncertainties, count)]


def _best_candidates(
    predictor: Predictor, rows: Iterable[TextRow], rare: Sequence[int], size: int
) -> list[Candidate]:
    """Return the `size` least certain texts, the likeliest for each rare class, and some others.

    Texts with the same ids count once.
    """
    rows = iter(rows)
    pool: dict[bytes, Candidate] = {}
    while batch := list(itertools.islice(rows, CHUNK_TEXTS)):
        for word_ids, candidate in _candidates(predictor, batch, rare):
            pool.setdefault(word_ids, candidate)
        if len(pool) > 2 * size:
            kept = _most_promising(list(pool.values()), RARE_CLASS_ROWS)
            kept.update(heapq.nsmallest(size, pool.values()))
            pool = {word_ids: each for word_ids, each in pool.items() if each in kept}
    return list(pool.values())


def _most_promising(candidates: list[Candidate], per_class: int) -> set[Candidate]:
    promises = np.array([candidate.promises for candidate in candidates])
    return {candidates[row] for row in np.argsort(-promises, axis=0)[:per_class].ravel()}


def _candidates(
    predictor: Predictor, rows: list[TextRow], rare: Sequence[int]
) -> Iterator[tuple[bytes, Candidate]]:
    """Yield each text's word ids and its candidate, skipping empty texts and training texts."""
    model = predictor.model
    texts = [to_bytes(row.text) for row in rows]
    probabilities = predictor.probabilities(texts)
    margins = _margins(probabilities, model.thresholds)
    is_labelled = is_trained_on(model.trained_on, texts)
    promises = probabilities[:, list(rare)] + _name_shares(predictor, texts, rare)
    top_classes = model.top_classes(probabilities)
    for i, word_ids in enumerate(predictor.encoder.rows(texts)):
        if len(word_ids) == 0 or is_labelled[i]:
            continue
        suggestion = Suggestion(
            line=rows[i].line,
            text=texts[i].decode(errors="replace"),
            predicted_label=model.classes[top_classes[i]],
            predicted_score=float(probabilities[i, top_classes[i]]),
        )
        candidate = Candidate(
            margin=float(margins[i]),
            suggestion=suggestion,
            row=rows[i],
            promises=promises[i],
        )
        yield word_ids.tobytes(), candidate


def _name_shares(predictor: Predictor, texts: list[bytes], rare: Sequence[int]) -> np.ndarray:
    """Return [texts, rare classes]: the share of the words of a class's name that a text has."""
    shares = np.zeros((len(texts), len(rare)))
    if not rare:
        return shares
    tokenizer = predictor.encoder.tokenizer.without_runs
    names = [to_bytes(str(predictor.model.classes[i]).replace("_", " ")) for i in rare]
    name_words = [set(words) for words in tokenizer.split(names)]
    for row, tokens in enumerate(tokenizer.split(texts)):
        shares[row] = [len(name.intersection(tokens)) / max(len(name), 1) for name in name_words]
    return shares


def _margins(probabilities: np.ndarray, thresholds: tuple[float, ...] | None) -> np.ndarray:
    """Return how far each text is from a different prediction.

    That is the gap between its two likeliest classes or, for a multi-label model, the least
    distance from any class's probability to that class's threshold.
    """
    if thresholds:
        return np.abs(probabilities - thresholds).min(axis=1)
    top_two = np.partition(probabilities, -2)[:, -2:]
    return np.ptp(top_two, axis=1)


def _representatives(features: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """Cluster the rows by weighted spherical k-means, and return the row nearest each centre."""
    vectors = _normalize(features - features.mean(axis=0))
    centres = _farthest_first(vectors, weights, count)
    for _ in range(KMEANS_ITERATIONS):
        clusters = (vectors @ centres.T).argmax(axis=1)
        sums = 1e-6 * centres  # An empty cluster keeps its direction.
        np.add.at(sums, clusters, vectors * weights[:, None])
        centres = _normalize(sums)
    nearest_rows: list[int] = []
    for cosines in centres @ vectors.T:
        cosines[nearest_rows] = -np.inf  # No row stands for two clusters.
        nearest_rows.append(int(cosines.argmax()))
    return sorted(nearest_rows)


def _farthest_first(vectors: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return initial centres, each the farthest from those before, so no small group is missed."""
    rows = [0]
    distances = np.full(len(vectors), np.inf, np.float32)
    while len(rows) < count:
        newest_centre = vectors[rows[-1]]
        distances = np.minimum(distances, 1 - vectors @ newest_centre)
        rows.append(int(np.argmax(distances * weights)))
    return vectors[rows]


def _normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
