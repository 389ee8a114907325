"""Running the published experiments. Each finished fit is saved, and not run again."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from kimcnn_tf.analysis.metrics import evaluate
from kimcnn_tf.analysis.neighbors import neighbors
from kimcnn_tf.config import DEFAULT_RECIPE, Settings, resolve
from kimcnn_tf.data.catalogue import load_dataset
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.experiments.published import NEIGHBOR_WORDS
from kimcnn_tf.experiments.tables import FOLDS, Protocol, Row, Table
from kimcnn_tf.hub import PREFIX, Repository
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.training.train import Origin, train
from kimcnn_tf.training.words import preload
from kimcnn_tf.writing import replacing

log = logger(__name__)


class Runner:
    def __init__(self, folder: Path, protocol: Protocol) -> None:
        self.folder, self.protocol = folder / "cells", protocol
        self.folder.mkdir(parents=True, exist_ok=True)
        self._dataset = functools.cache(load_dataset)
        self._identity = functools.cache(_identity)

    def table(self, table: Table, sets: Sequence[str], rows: Sequence[Row]) -> list[dict[str, Any]]:
        """One entry for each row and data set, with all its runs."""
        return [
            {
                "row": row.name,
                "dataset": name,
                "published": row.published.get(name),
                "folds": self._dataset(name).test is None,
                "runs": list(self._runs(row, name)),
            }
            for name in table.sets
            for row in rows
            if name in sets
        ]

    def neighbors(self) -> dict[str, Any]:
        """The nearest words in the two channels after training on SST-2."""
        settings = self._settings(Row("multichannel", "kim2014"), "sst2")

        def measure() -> dict[str, Any]:
            model = train(self._dataset("sst2"), settings, Origin(self.protocol.vectors)).model
            return {word: neighbors(model, word, 4) for word in NEIGHBOR_WORDS}

        return self._saved("neighbors", settings, self.protocol.vectors, measure)

    def _settings(self, row: Row, name: str) -> Settings:
        protocol = self.protocol
        published: dict[str, Any] = {}
        if row.recipe != DEFAULT_RECIPE:
            published = {"reserve_words": 0}  # a published recipe has only its data's words
            published |= {"patience": protocol.patience, "vector_std": protocol.vector_std}
        return resolve(row.recipe, name, epochs=protocol.epochs, **published, **row.choices)

    def _runs(self, row: Row, name: str) -> Iterator[dict[str, Any]]:
        splits, settings = self._dataset(name), self._settings(row, name)
        source = row.vectors or self.protocol.vectors
        vectors = functools.cache(lambda: preload(splits, settings, source))

        def measure(part: Splits, settings: Settings) -> dict[str, Any]:
            loaded, start = vectors(), time.perf_counter()
            outcome = train(part, settings, Origin(loaded))
            assert part.test is not None
            return {
                "seconds": round(time.perf_counter() - start, 1),
                "count": len(part.test),
                "accuracy": 100 * evaluate(Predictor(outcome.model), part.test).accuracy,
                "best_epoch": outcome.record.training.best_epoch,
                "history": [epoch.figures for epoch in outcome.record.training.history],
            }

        if splits.test:
            parts: Iterator[Splits] = itertools.repeat(splits, self.protocol.seeds)
        else:
            parts = itertools.islice(splits.folds(FOLDS, settings.seed), self.protocol.folds)
        for number, part in enumerate(parts):
            seeded = replace(settings, seed=number)
            run = self._saved(name, seeded, source, functools.partial(measure, part, seeded))
            log.info("%s, %s, run %d: %.1f", row.name, name, number + 1, run["accuracy"])
            yield {key: value for key, value in run.items() if key != "history"}

    def _saved(
        self, name: str, settings: Settings, vectors: str, measure: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        """A result is filed under all that decides it, so tables share their common cells."""
        question = json.dumps([asdict(settings), self._identity(vectors), _code()], sort_keys=True)
        path = self.folder / f"{name}-{hashlib.sha256(question.encode()).hexdigest()[:16]}.json"
        if not path.is_file():
            result = json.dumps(measure()).encode()
            with replacing(path) as file:
                file.write(result)
        return json.loads(path.read_bytes())


def _identity(vectors: str) -> str:
    """A name can come to mean other vectors. Their content cannot."""
    if vectors.startswith(PREFIX):
        return Repository.open(vectors, "tokenizer.json").revision
    if not (path := Path(vectors.removeprefix("pickle:")).expanduser()).is_file():
        return vectors
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _code() -> str:
    """A digest of the package, without the parts that only read files and show results."""
    root = Path(__file__).parent.parent
    paths = [
        p for p in sorted(root.rglob("*.py")) if p.parent.name not in ("cli", "files", "serving")
    ]
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()
