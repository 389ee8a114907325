"""The experiments of `kimcnn reproduce`, as data.

They say which models are trained on which data sets, and what accuracy was published, in per cent.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kimcnn_tf.config import DEFAULT_RECIPE, DEFAULT_VECTORS, MODES, OFF, resolve
from kimcnn_tf.rules import integer, require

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
