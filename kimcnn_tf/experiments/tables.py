"""The experiments of `kimcnn reproduce`, as data: which models are trained on which data sets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kimcnn_tf.config import DEFAULT_RECIPE, DEFAULT_VECTORS, MODES, OFF, resolve
from kimcnn_tf.experiments import published
from kimcnn_tf.rules import integer, require

FOLDS = 10  # the paper cross-validates a data set that has no test split in this many folds
ABLATION_BASELINE = "as in the paper"  # the row that the ablations are compared with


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

    def folds_of(self, row: Row) -> int:
        """Return how many folds are run for a row."""
        if row.name == "multichannel" and self.multichannel_folds:
            return self.multichannel_folds
        return self.folds


@dataclass(frozen=True)
class Row:
    """One model in a table.

    Attributes:
        name: The row's heading.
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
class Table:
    """An experiment, in which the model of each row is trained on each of the data `sets`."""

    title: str
    sets: tuple[str, ...]
    rows: tuple[Row, ...]


def _paper_row(mode: str) -> Row:
    """Return the row of one of the paper's four modes."""
    return Row(name=mode, recipe="kim2014", choices={"mode": mode}, published=published.KIM[mode])


def _ablation_row(name: str, vectors: str | None = None, **choices: Any) -> Row:
    """Return the paper's non-static model, with other vectors or other settings."""
    return Row(
        name=name, recipe="kim2014", choices={"mode": "non-static", **choices}, vectors=vectors
    )


def _ladder_row(name: str, recipe: str, **choices: Any) -> Row:
    """Return a model with zenRRan's accuracies, if there are any under that name."""
    return Row(name=name, recipe=recipe, choices=choices, published=published.ZENRRAN.get(name, {}))


TABLES = {
    "paper": Table(
        title="Kim (2014)",
        sets=published.SETS,
        rows=tuple(_paper_row(mode) for mode in MODES),
    ),
    "ablations": Table(
        title="Ablations of the non-static model",
        sets=published.ABLATION_SETS,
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
    "ladder": Table(
        title="From a linear model to zenRRan's multi-channel CNN",
        sets=published.LADDER_SETS,
        rows=(
            _ladder_row("linear", recipe="linear"),
            _ladder_row("pooling", recipe="pooling"),
            _ladder_row("CNN", recipe="zenrran2018", mode="non-static"),
            _ladder_row("multi-channel CNN", recipe="zenrran2018"),
        ),
    ),
    "default": Table(
        title="The default recipe and vectors, beside the paper's best mode on each set",
        sets=published.SETS,
        rows=(
            Row(
                name="default",
                recipe=DEFAULT_RECIPE,
                published=published.KIM_BEST,
                vectors=DEFAULT_VECTORS,
            ),
        ),
    ),
}
PARTS = (*TABLES, "neighbors")  # what the command can run: the tables, and the nearest words
