"""Raw texts to probabilities. Nothing changes after `__init__`, so threads and forks share it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.runtime.head import Head
from kimcnn_tf.runtime.kernel import branches, max_pool, mean_pool
from kimcnn_tf.runtime.table import num_maps, precompute_table, table_shape
from kimcnn_tf.store.model import Model, Table
from kimcnn_tf.text.texts import CHUNK_SIZE, CHUNK_TEXTS, Text, chunks
from kimcnn_tf.text.vocabulary import Ids

MAX_THREADS = 4  # beyond this, they would only wait for the GIL and for memory
_NO_WINNERS = np.empty((0, 0, 0), np.int32)


class Predictor:
    def __init__(self, model: Model, table: Table | None = None) -> None:
        self.model, self.table = model, _checked(table, model) if table else precompute_table(model)
        self.encoder = model.encoder()
        self.head = Head(model, self.table.scales)
        settings = model.settings
        widths = settings.window_widths
        self._branches = branches(settings)
        self._stride, self._shape = settings.window_stride, (len(widths), num_maps(model))
        self._sum_type = np.int32 if self.table.products.dtype == np.int16 else np.float32
        self._thresholds = model.thresholds and np.array(model.thresholds, np.float32)
        self._batch([""])  # compiles now, not in a request or in each forked worker

    def probabilities(self, texts: Sequence[Text]) -> np.ndarray:
        """[texts, classes]. Many texts are shared among the cores."""
        if len(texts) <= CHUNK_TEXTS and sum(map(len, texts)) <= CHUNK_SIZE:
            return self._batch(texts)
        # A pool for this call alone, since threads do not survive a fork.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
            return np.concatenate(list(pool.map(self._batch, chunks(texts))))

    def stream(self, texts: Iterable[Text]) -> Iterator[np.ndarray]:
        """Probabilities, a bounded number of texts at a time."""
        return map(self._batch, chunks(texts))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Class numbers [N], or for a multi-label model booleans [N, classes]."""
        if self._thresholds is None:
            return probabilities.argmax(axis=1)
        return probabilities >= self._thresholds

    def features(self, ids: Ids, winners: np.ndarray = _NO_WINNERS) -> np.ndarray:
        """The sentence vectors. `winners` [texts, widths, maps] gets each one's window's start."""
        if self.model.settings.encoder == "mean":
            return self.head.features(mean_pool(*ids, self.table.products))
        count, (widths, size) = len(ids.bounds) - 1, self._shape
        pooled = np.empty((count, widths, size), self._sum_type)
        max_pool(*ids, self.table.products, self._branches, self._stride, pooled, winners)
        return self.head.features(pooled.reshape(count, widths * size))

    def _batch(self, texts: Sequence[Text]) -> np.ndarray:
        features = self.features(self.encoder.encode(texts))
        return self.head.probabilities(self.head.logits(features))


def _checked(table: Table, model: Model) -> Table:
    """Compiled code relies on the shapes, and they come from a file."""
    if (
        table.products.shape != table_shape(model)
        or table.products.dtype not in (np.int16, np.float32)
        or table.scales.shape != model.weights.head[0].kernel.shape[:1]
    ):
        raise KimCNNError(
            "The model is damaged: its table does not fit its weights. Copy it again."
        )
    return table
