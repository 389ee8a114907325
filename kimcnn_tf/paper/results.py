"""The experiments of `kimcnn reproduce` as data, and their results with 95% intervals.

An experiment says which models are trained on which data sets, and what accuracy was published, in
per cent. The results' field names are keys in the JSON files.
"""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from kimcnn_tf.config import DEFAULT_RECIPE, DEFAULT_VECTORS, MODES, OFF, resolve
from kimcnn_tf.errors import KimCNNError, integer, require
from kimcnn_tf.writing import atomic_write

# The data sets, in the order of Kim's table 2.
TITLES = {
    "mr": "MR",
    "sst1": "SST-1",
    "sst2": "SST-2",
    "subj": "Subj",
    "trec": "TREC",
    "cr": "CR",
    "mpqa": "MPQA",
}
SETS = tuple(TITLES)
LADDER_SETS = ("trec", "subj", "mr", "cr", "mpqa")  # those that zenRRan reports
ABLATION_SETS = ("mr", "sst2")  # one is cross-validated, and one has a fixed test split
NEIGHBOR_WORDS = ("bad", "good", "n't", "!", ",")  # the words of Kim's table 3

FOLDS = 10  # the paper cross-validates a data set that has no test split in this many folds
ABLATION_BASELINE = "as in the paper"  # the row that the ablations are compared with

Z_95 = 1.96  # a 95% interval reaches this many standard errors to each side

# For each word and then each channel, pairs of a neighbour and its cosine similarity.
Neighbors: TypeAlias = dict[str, dict[str, list[tuple[str, float]]]]


def _by_model_and_dataset(
    datasets: tuple[str, ...], rows: Mapping[str, tuple[float, ...]]
) -> dict[str, dict[str, float]]:
    """Key each model's row of accuracies by the names of the data sets."""
    return {model: dict(zip(datasets, row, strict=True)) for model, row in rows.items()}


# Kim (2014), table 2, with the GoogleNews vectors.
KIM = _by_model_and_dataset(
    datasets=SETS,
    rows={
        "rand": (76.1, 45.0, 82.7, 89.6, 91.2, 79.8, 83.4),
        "static": (81.0, 45.5, 86.8, 93.0, 92.8, 84.7, 89.6),
        "non-static": (81.5, 48.0, 87.2, 93.4, 93.6, 84.3, 89.5),
        "multichannel": (81.1, 47.4, 88.1, 93.2, 92.2, 85.0, 89.4),
    },
)
# The best of those four modes on each data set.
KIM_BEST = {dataset: max(row[dataset] for row in KIM.values()) for dataset in SETS}

# github.com/zenRRan/Sentiment-Analysis (2018): one split, with GloVe in 100 dimensions.
ZENRRAN = _by_model_and_dataset(
    datasets=LADDER_SETS,
    rows={
        "pooling": (76.12, 92.10, 75.92, 79.03, 85.97),
        "CNN": (91.40, 93.20, 77.05, 83.60, 88.34),
        "multi-channel CNN": (89.20, 93.40, 78.56, 81.45, 88.06),
    },
)


@dataclass(frozen=True)
class Protocol:
    """How the experiments are run, such as with fewer folds or other vectors than the paper's.

    Attributes:
        vectors: The source of word vectors, for every row that names none of its own.
        folds: How many of the ten folds are run, on a data set without a test split.
        multichannel_folds: Replaces `folds` for the paper's multichannel mode, unless None.
        seeds: How many runs are made on a data set with a test split.
        patience: Replaces the early-stopping patience of the published recipes, unless None.
        epochs: Replaces every recipe's limit on epochs, unless None.
        vector_std: Rescales the vectors of the published recipes to this standard deviation,
            unless None. It suits vectors that stand in for the paper's.
    """

    vectors: str = DEFAULT_VECTORS
    folds: int = FOLDS
    seeds: int = 1
    patience: int | None = None
    epochs: int | None = None
    vector_std: float | None = None
    multichannel_folds: int | None = None

    def __post_init__(self) -> None:
        require("--folds", self.folds, integer(1, FOLDS))
        if self.multichannel_folds is not None:
            require("--multichannel-folds", self.multichannel_folds, integer(1, FOLDS))
        require("--seeds", self.seeds, integer(1))
        # Called only to check the three values, before any model is trained.
        resolve(epochs=self.epochs, patience=self.patience, vector_std=self.vector_std)

    def folds_of(self, row: Variant) -> int:
        """Return how many folds are run for a row."""
        if row.name == "multichannel" and self.multichannel_folds:
            return self.multichannel_folds
        return self.folds


@dataclass(frozen=True)
class Variant:
    """One model in a table.

    Attributes:
        recipe: The recipe that its settings start from.
        choices: The settings that differ from the recipe's.
        published: The published accuracy on each data set that has one, in per cent.
        vectors: Its source of word vectors, or None for the protocol's.
    """

    name: str
    recipe: str
    choices: Mapping[str, Any] = field(default_factory=dict)
    published: Mapping[str, float] = field(default_factory=dict)
    vectors: str | None = None


@dataclass(frozen=True)
class Experiment:
    """An experiment, in which the model of each row is trained on each of the data `sets`."""

    title: str
    sets: tuple[str, ...]
    rows: tuple[Variant, ...]


def _paper_row(mode: str) -> Variant:
    """Return the row of one of the paper's four modes."""
    return Variant(name=mode, recipe="kim2014", choices={"mode": mode}, published=KIM[mode])


def _ablation_row(name: str, vectors: str | None = None, **choices: Any) -> Variant:
    """Return the paper's non-static model, with other vectors or other settings."""
    return Variant(
        name=name, recipe="kim2014", choices={"mode": "non-static", **choices}, vectors=vectors
    )


def _ladder_row(name: str, recipe: str, **choices: Any) -> Variant:
    """Return a model with zenRRan's accuracies, if there are any under that name."""
    return Variant(name=name, recipe=recipe, choices=choices, published=ZENRRAN.get(name, {}))


EXPERIMENTS = {
    "paper": Experiment(
        title="Kim (2014)",
        sets=SETS,
        rows=tuple(_paper_row(mode) for mode in MODES),
    ),
    "ablations": Experiment(
        title="Ablations of the non-static model",
        sets=ABLATION_SETS,
        rows=(
            _ablation_row(ABLATION_BASELINE),
            _ablation_row("no dropout", dropout=0.0),
            _ablation_row("no norm limit", max_norm=OFF),
            _ablation_row("variance-matched unknown words", missing_vectors="matched"),
            _ablation_row("Adagrad", optimizer="adagrad"),
            _ablation_row("the default vectors", vectors=DEFAULT_VECTORS),
            _ablation_row("corpus vectors", vectors="corpus"),
        ),
    ),
    # Each model of the ladder adds something to the one before it.
    "ladder": Experiment(
        title="From a linear model to zenRRan's multi-channel CNN",
        sets=LADDER_SETS,
        rows=(
            _ladder_row("linear", recipe="linear"),
            _ladder_row("pooling", recipe="pooling"),
            _ladder_row("CNN", recipe="zenrran2018", mode="non-static"),
            _ladder_row("multi-channel CNN", recipe="zenrran2018"),
        ),
    ),
    "default": Experiment(
        title="The default recipe and vectors, beside the paper's best mode on each set",
        sets=SETS,
        rows=(
            Variant(
                name="default",
                recipe=DEFAULT_RECIPE,
                published=KIM_BEST,
                vectors=DEFAULT_VECTORS,
            ),
        ),
    ),
}
PARTS = (*EXPERIMENTS, "neighbors")  # what the command can run: the tables, and the nearest words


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
