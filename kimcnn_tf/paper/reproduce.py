"""Running the published experiments. Each finished fit is saved, and not run again."""

import functools
import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from kimcnn_tf.config import DEFAULT_RECIPE, Settings, resolve
from kimcnn_tf.data.catalogue import load_dataset
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.insight.explain import neighbors
from kimcnn_tf.paper.results import (
    FOLDS,
    NEIGHBOR_WORDS,
    Accuracies,
    Experiment,
    FitResult,
    NeighborResults,
    Protocol,
    TableCell,
    Variant,
)
from kimcnn_tf.pretrained.downloads import PREFIX, Repository
from kimcnn_tf.progress import logger
from kimcnn_tf.training.embeddings import with_loaded_vectors
from kimcnn_tf.training.held_out import predict_held_out
from kimcnn_tf.training.task import Task, VectorSource
from kimcnn_tf.training.train import train
from kimcnn_tf.writing import atomic_write

log = logger(__name__)

NUM_NEIGHBORS = 4  # as in the paper's table 3
# These packages only read files and show results, so a change in them keeps the saved fits.
_PACKAGES_WITHOUT_EFFECT = ("cli", "files")


class Runner:
    """Runs the fits of the published tables, and keeps each result in `folder`."""

    def __init__(self, folder: Path, protocol: Protocol) -> None:
        self.folder = folder / "cells"
        self.protocol = protocol
        self.folder.mkdir(parents=True, exist_ok=True)
        self._load_dataset = functools.cache(load_dataset)
        self._vectors_digest = functools.cache(_vectors_digest)

    def table(self, table: Experiment, sets: Sequence[str], rows: Sequence[Variant]) -> Accuracies:
        """Return one cell for each row and data set, with all its runs."""
        cells = [
            TableCell(
                row=row.name,
                dataset=dataset,
                published=row.published.get(dataset),
                folds=self._load_dataset(dataset).test is None,
                runs=list(self._runs(row, dataset)),
            )
            for dataset in table.sets
            for row in rows
            if dataset in sets
        ]
        return Accuracies(protocol=self.protocol, results=cells)

    def neighbors(self) -> NeighborResults:
        """Return the nearest words in the two channels after training on SST-2."""
        settings = self._settings(Variant(name="multichannel", recipe="kim2014"), "sst2")

        def measure() -> dict[str, Any]:
            splits = self._load_dataset("sst2")
            task = Task.of(splits, settings, vectors=self.protocol.vectors)
            model = train(task).model
            return {word: neighbors(model, word, NUM_NEIGHBORS) for word in NEIGHBOR_WORDS}

        words = self._cached("neighbors", settings, self.protocol.vectors, measure)
        return NeighborResults(protocol=self.protocol, results=words)

    def _settings(self, row: Variant, dataset: str) -> Settings:
        choices: dict[str, Any] = {"epochs": self.protocol.epochs, **row.choices}
        if row.recipe != DEFAULT_RECIPE:
            choices["reserve_words"] = 0  # a published recipe has only its data's words
            choices["patience"] = self.protocol.patience
            choices["vector_std"] = self.protocol.vector_std
        return resolve(row.recipe, dataset, **choices)

    def _runs(self, row: Variant, dataset: str) -> Iterator[FitResult]:
        """Yield the result of each seed on a fixed test split, or else of each fold."""
        splits = self._load_dataset(dataset)
        settings = self._settings(row, dataset)
        source = row.vectors or self.protocol.vectors
        whole = Task.of(splits, settings, vectors=source)
        # Loaded only if some fit is not saved yet.
        vectors = functools.cache(lambda: with_loaded_vectors(whole).vectors)
        if splits.test:
            parts: Iterator[Splits] = itertools.repeat(splits, self.protocol.seeds)
        else:
            all_folds = splits.folds(FOLDS, settings.seed)
            parts = itertools.islice(all_folds, self.protocol.folds_of(row))
        for number, part in enumerate(parts):
            seeded = replace(settings, seed=number)
            measure = functools.partial(_fit_and_score, part, seeded, vectors)
            saved = self._cached(dataset, seeded, source, measure)
            del saved["history"]  # it stays in the fit's own file
            run = FitResult(**saved)
            log.info("%s, %s, run %d: %.1f", row.name, dataset, number + 1, run.accuracy)
            yield run

    def _cached(
        self, name: str, settings: Settings, vectors: str, measure: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        """Return a saved result, after measuring it if there is none.

        A result is filed under all that decides it, so tables share their common cells.
        """
        inputs = [asdict(settings), self._vectors_digest(vectors), _code_digest()]
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]
        path = self.folder / f"{name}-{key}.json"
        if not path.is_file():
            result = json.dumps(measure()).encode()
            with atomic_write(path) as file:
                file.write(result)
        return json.loads(path.read_bytes())


def _fit_and_score(
    splits: Splits, settings: Settings, load_vectors: Callable[[], VectorSource]
) -> dict[str, Any]:
    """Train one model, and return its test accuracy and its history."""
    assert splits.test is not None
    task = Task.of(splits, settings, vectors=load_vectors())
    start = time.perf_counter()
    result = train(task)
    seconds = time.perf_counter() - start
    decisions = predict_held_out([result]).decisions
    fit = FitResult(
        seconds=round(seconds, 1),
        count=len(splits.test),
        accuracy=100 * float(decisions.exact_match.mean()),
        best_epoch=result.best_epoch,
    )
    return asdict(fit) | {"history": [epoch.figures for epoch in result.history]}


def _vectors_digest(vectors: str) -> str:
    """Identify vectors by their content, since a name can come to mean other vectors."""
    if vectors.startswith(PREFIX):
        return Repository.open(vectors).revision
    path = Path(vectors.removeprefix("pickle:")).expanduser()
    if not path.is_file():
        return vectors
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _code_digest() -> str:
    """Return a digest of the source files that can change a result."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        if path.parent.name not in _PACKAGES_WITHOUT_EFFECT:
            digest.update(path.read_bytes())
    return digest.hexdigest()
