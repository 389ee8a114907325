"""Turn raw texts into probabilities, on several cores. The package's docstring has the steps."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.runtime.scorer import Scorer
from kimcnn_tf.runtime.table import (
    branches,
    fill_table,
    follows_weights,
    max_pool,
    mean_pool,
    num_maps,
    precompute_table,
    table_shape,
)
from kimcnn_tf.runtime.unrolled import UnrolledPooling, can_unroll
from kimcnn_tf.store.model import Model, Table
from kimcnn_tf.text.texts import CHUNK_SIZE, CHUNK_TEXTS, Text, chunks
from kimcnn_tf.text.vocabulary import Ids

Chunk = TypeVar("Chunk")

_NO_WINNERS = np.empty((0, 0, 0), np.int32)  # tells `max_pool` not to record the best windows

NUM_THREADS_VARIABLE = "KIMCNN_NUM_THREADS"
MAX_DEFAULT_THREADS = 8  # the threads share the GIL and the memory bus, so more are opt-in
CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


class Predictor:
    """Scores texts with a trained model.

    Nothing changes after `__init__`, so threads and forked processes can share one predictor.

    Args:
        model: The trained model.
        table: Its precomputed table, or what was saved of that. The rest is computed here.
        only_for: The only texts that will be scored, so that only their words' rows are computed.

    Attributes:
        model: The trained model.
        table: The products of every word's embedding with every filter.
        encoder: Turns texts into word ids.
        scorer: Turns pooled sums into features, logits and probabilities.
    """

    def __init__(
        self, model: Model, table: Table | None = None, only_for: Sequence[Text] = ()
    ) -> None:
        self.model = model
        self.encoder = model.encoder()
        if table is None:
            table = precompute_table(model)
        else:
            _check_table(table, model)
        if not len(table.products):
            words = np.unique(self.encoder.encode(only_for).values) if only_for else None
            table = fill_table(model, table, words)
        self.table = table

        self._branches = branches(model.settings)
        self._unrolled: UnrolledPooling | None = None
        if can_unroll(model.settings, table.products):
            self._unrolled = UnrolledPooling(model.settings, table.products)
        self.scorer = Scorer(model, table.scales)
        self._thresholds: np.ndarray | None = None
        if model.thresholds:
            self._thresholds = np.array(model.thresholds, np.float32)
        # This compiles the rest of a prediction, so that no request or forked worker waits for it.
        self._score_chunk([""])

    def probabilities(self, texts: Sequence[Text]) -> np.ndarray:
        """Return the probabilities [texts, classes]. A large input is shared among the cores."""
        if len(texts) == 1 or (len(texts) <= CHUNK_TEXTS and sum(map(len, texts)) <= CHUNK_SIZE):
            return self._score_chunk(texts)
        return _score_in_threads(self._score_chunk, chunks(texts))

    def probabilities_utf8(self, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return what `probabilities` does, for texts that lie in one buffer, as Arrow's do.

        Args:
            data: The UTF-8 bytes of the texts, as uint8.
            offsets: [texts + 1], int64. Text `i` is `data[offsets[i] : offsets[i + 1]]`.
        """
        score = functools.partial(self._score_utf8, data)
        if len(offsets) - 1 <= CHUNK_TEXTS and offsets[-1] - offsets[0] <= CHUNK_SIZE:
            return score(offsets)
        return _score_in_threads(score, _chunk_offsets(offsets))

    def stream(self, texts: Iterable[Text]) -> Iterator[np.ndarray]:
        """Yield the probabilities of one chunk of texts at a time, so that memory stays bounded."""
        return map(self._score_chunk, chunks(texts))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Turn probabilities [texts, classes] into predicted classes.

        Returns:
            The index of each text's class, [texts]. For a multi-label model, whether each class
            reaches its threshold, [texts, classes].
        """
        if self._thresholds is None:
            return self.model.top_classes(probabilities)
        return probabilities >= self._thresholds

    def features(self, ids: Ids) -> np.ndarray:
        """Return the texts' feature vectors, [texts, features], which the dense layers classify."""
        features = self.pool(ids)
        self.scorer.score(features, ids)
        return features

    def embed(self, texts: Iterable[Text]) -> np.ndarray:
        """Return the `features` of raw texts."""
        batches = list(chunks(texts)) or [[]]
        return np.concatenate([self.features(self.encoder.encode(batch)) for batch in batches])

    def logits(self, ids: Ids) -> np.ndarray:
        """Return the logits [texts, classes]: the CNN's, plus the bag-of-words branch's."""
        return self.scorer.score(self.pool(ids), ids)

    def score_ids(self, ids: Ids) -> np.ndarray:
        """Return the probabilities [texts, classes] of encoded texts."""
        return self.scorer.score(self.pool(ids), ids, as_probabilities=True)

    def pool(self, ids: Ids, winners: np.ndarray = _NO_WINNERS) -> np.ndarray:
        """Return the texts' pooled sums, [texts, features] in float32.

        Args:
            ids: The encoded texts.
            winners: An int32 array [texts, widths, maps]. If given, it receives the position at
                which each filter's best window starts. Mean pooling leaves it as it is.
        """
        if self._unrolled and winners is _NO_WINNERS:
            return self._unrolled.pool(ids.values, ids.bounds)
        products = self.table.products
        if self.model.settings.encoder == "mean":
            return mean_pool(ids.values, ids.bounds, products)
        num_texts = len(ids.bounds) - 1
        sum_dtype = np.float32 if products.dtype == np.float32 else np.int32
        pooled = np.empty((num_texts, len(self._branches), num_maps(self.model)), sum_dtype)
        stride = self.model.settings.window_stride
        max_pool(ids.values, ids.bounds, products, self._branches, stride, pooled, winners)
        return pooled.reshape(num_texts, len(self.table.scales)).astype(np.float32)

    def _score_chunk(self, texts: Sequence[Text]) -> np.ndarray:
        """Return the probabilities [texts, classes], computed in the calling thread."""
        if len(texts) == 1:
            return self.score_ids(self.encoder.encode_one(texts[0]))
        return self.score_ids(self.encoder.encode(texts))

    def _score_utf8(self, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the same for texts that lie in one buffer."""
        return self.score_ids(self.encoder.encode_utf8(data, offsets))


def _chunk_offsets(offsets: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the offsets of each chunk of texts. The chunks end where those of `chunks` do."""
    start = 0
    while start < len(offsets) - 1:
        longest = offsets[start : start + CHUNK_TEXTS + 1]
        last = int(np.searchsorted(longest, longest[0] + CHUNK_SIZE))
        chunk = longest[: max(last, 1) + 1]
        yield chunk
        start += len(chunk) - 1


def _score_in_threads(score: Callable[[Chunk], np.ndarray], parts: Iterable[Chunk]) -> np.ndarray:
    """Score the chunks on the cores that may be used, and join the results in order."""
    num_workers = num_threads()
    if num_workers == 1:
        return np.concatenate([score(part) for part in parts])
    # Each call has its own pool, since threads do not survive a fork.
    with ThreadPoolExecutor(num_workers) as pool:
        return np.concatenate(list(pool.map(score, parts)))


def _check_table(table: Table, model: Model) -> None:
    """Refuse a stored table that is not this model's. Compiled code indexes it without checks."""
    num_features = len(model.weights.head[0].kernel)
    if (
        table.products.shape not in (table_shape(model), (0, table_shape(model)[1]))
        or table.products.dtype not in (np.int8, np.int16, np.float32)
        or table.scales.shape != (num_features,)
        or (len(table.products) and not follows_weights(table, model))
    ):
        raise KimCNNError(
            "The model is damaged: its precomputed table does not fit its weights. "
            "Copy the whole folder again, or compute the table anew with `kimcnn export`."
        )


def num_threads() -> int:
    """Return the number in KIMCNN_NUM_THREADS, or else that of the cores that may be used."""
    value = os.environ.get(NUM_THREADS_VARIABLE, "").strip()
    if not value:
        return min(usable_cores(), MAX_DEFAULT_THREADS)
    if not value.isdecimal() or int(value) < 1:
        raise KimCNNError(
            f"{NUM_THREADS_VARIABLE} must be a whole number of at least 1; got {value!r}. "
            "Correct it, or unset it to use the cores that are available."
        )
    return int(value)


def usable_cores() -> int:
    """Return the number of cores that the process's affinity and its CPU quotas allow."""
    num_cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):  # macOS and Windows lack it
        num_cores = len(os.sched_getaffinity(0))
    if num_cores == 1:  # reading the quotas takes as long as ten documents do
        return 1
    return min([num_cores, *_cpu_quotas()])


def _cpu_quotas() -> list[int]:
    """Return the limits of the process's control groups, such as Docker's `--cpus`, in cores."""
    # Version 2 of cgroups has "QUOTA PERIOD" in one file, and version 1 has a file for each.
    limits = [_read(folder / "cpu.max").split() for folder in _cgroup_folders()]
    version_1 = CGROUP_ROOT / "cpu"
    limits.append([_read(version_1 / "cpu.cfs_quota_us"), _read(version_1 / "cpu.cfs_period_us")])
    # Without a limit, the quota is "max" or -1.
    return [
        math.ceil(int(quota) / int(period))
        for quota, period in filter(None, limits)
        if quota.isdecimal()
    ]


def _cgroup_folders() -> list[Path]:
    """Return the folders of the process's version 2 control group and of the groups above it."""
    group = Path()
    for line in _read(OWN_CGROUPS).splitlines():
        if line.startswith("0::/"):
            group = Path(line.removeprefix("0::/"))
    return [CGROUP_ROOT / folder for folder in (group, *group.parents)]


def _read(path: Path) -> str:
    """Return a system file's text, which is empty if this system does not have or show it."""
    try:
        return path.read_text("utf-8", errors="replace").strip()
    except OSError:
        return ""
