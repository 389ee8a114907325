"""The results of `kimcnn reproduce`, their files, and their 95% intervals.

The field names are keys in the JSON files.
"""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeAlias

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.paper.definitions import EXPERIMENTS, Protocol
from kimcnn_tf.writing import atomic_write

Z_95 = 1.96  # a 95% interval reaches this many standard errors to each side

# For each word and then each channel, pairs of a neighbour and its cosine similarity.
Neighbors: TypeAlias = dict[str, dict[str, list[tuple[str, float]]]]


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """An accuracy or a difference of two, in per cent.

    Attributes:
        margin: Half the width of its 95% interval.
    """

    mean: float
    margin: float
    published: float | None = None

    @property
    def low(self) -> float:
        return self.mean - self.margin

    @property
    def high(self) -> float:
        return self.mean + self.margin

    def minus(self, other: Estimate) -> Estimate:
        """Return the difference. Its interval treats the two as independent, so it errs wide."""
        return Estimate(mean=self.mean - other.mean, margin=math.hypot(self.margin, other.margin))

    def __str__(self) -> str:
        text = f"{self.mean:.1f} ± {self.margin:.1f}"
        if self.published:
            text += f" ({self.published:.1f})"
        return text


@dataclass(frozen=True, kw_only=True)
class FitResult:
    """One fold or seed: its training time, its number of test texts, and its accuracy on them."""

    seconds: float
    count: int
    accuracy: float
    best_epoch: int


@dataclass(frozen=True, kw_only=True)
class TableCell:
    """One model's runs on one data set.

    Attributes:
        row: The model's name in its table.
        folds: Whether the runs are folds of a cross-validation, rather than seeds.
    """

    row: str
    dataset: str
    published: float | None
    folds: bool
    runs: list[FitResult]

    @property
    def estimate(self) -> Estimate:
        """The mean of the runs, with a margin for the sampling of test texts and for the runs."""
        accuracies = [run.accuracy for run in self.runs]
        test_sizes = [run.count for run in self.runs]
        mean = statistics.mean(accuracies)
        variance_per_text = mean * (100 - mean)
        variance_of_runs = 0.0
        if len(accuracies) > 1:
            variance_of_runs = statistics.variance(accuracies) / len(accuracies)

        if self.folds:
            # Each fold has its own test texts, so the spread of the runs includes their sampling.
            variance = max(variance_per_text / sum(test_sizes), variance_of_runs)
        else:
            # Every seed is scored on the same test texts, so the two sources of error add up.
            variance = variance_per_text / test_sizes[0] + variance_of_runs
        return Estimate(mean=mean, margin=Z_95 * math.sqrt(variance), published=self.published)


@dataclass(frozen=True, kw_only=True)
class Accuracies:
    """The cells of one table, and how they were run."""

    protocol: Protocol
    results: list[TableCell]

    @property
    def rows(self) -> list[str]:
        """The models' names, in the table's order."""
        return list(dict.fromkeys(cell.row for cell in self.results))

    @property
    def datasets(self) -> list[str]:
        """The data sets' names, in the table's order."""
        return list(dict.fromkeys(cell.dataset for cell in self.results))

    def cells(self, row: str) -> list[TableCell]:
        """Return a model's cell on each data set."""
        return [cell for cell in self.results if cell.row == row]

    def mean(self, row: str) -> Estimate:
        """Return a model's mean over the data sets."""
        return _mean_over_datasets([cell.estimate for cell in self.cells(row)])


@dataclass(frozen=True, kw_only=True)
class NeighborResults:
    """The nearest words, and how their model was trained."""

    protocol: Protocol
    results: Neighbors


PartResults: TypeAlias = Accuracies | NeighborResults


def write_part(folder: Path, part: str, results: PartResults) -> None:
    """Write a part's results as JSON."""
    with atomic_write(folder / f"{part}.json") as file:
        file.write(json.dumps(asdict(results), indent=1).encode())


def read_part(folder: Path, part: str) -> PartResults | None:
    """Return the results that `write_part` wrote, or None if the part has not been run."""
    path = folder / f"{part}.json"
    if not path.is_file():
        return None
    try:
        saved = json.loads(path.read_bytes())
        protocol = Protocol(**saved["protocol"])
        if part not in EXPERIMENTS:
            return NeighborResults(protocol=protocol, results=saved["results"])
        cells = []
        for cell in saved["results"]:
            runs = [FitResult(**run) for run in cell.pop("runs")]
            cells.append(TableCell(**cell, runs=runs))
        return Accuracies(protocol=protocol, results=cells)
    except (ValueError, KeyError, TypeError) as error:
        raise KimCNNError(
            f"{path} must hold results of `kimcnn reproduce`; reading it gave {error!r}. "
            f"Run the part `{part}` again, or move the file away."
        ) from error


def _mean_over_datasets(estimates: Sequence[Estimate]) -> Estimate:
    """Average independent estimates. The published mean needs a figure for every data set."""
    known = [estimate.published for estimate in estimates if estimate.published]
    published = None
    if len(known) == len(estimates):
        published = statistics.mean(known)
    margins = [estimate.margin for estimate in estimates]
    return Estimate(
        mean=statistics.mean(estimate.mean for estimate in estimates),
        margin=math.hypot(*margins) / len(estimates),
        published=published,
    )
