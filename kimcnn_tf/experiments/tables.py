"""The tables that `kimcnn reproduce` fills, as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kimcnn_tf.config import DEFAULT_RECIPE, DEFAULT_VECTORS, MODES, OFF, resolve
from kimcnn_tf.experiments import published
from kimcnn_tf.rules import require, whole

FOLDS = 10


@dataclass(frozen=True)
class Protocol:
    vectors: str = DEFAULT_VECTORS
    folds: int = FOLDS  # how many of the ten are run
    seeds: int = 1  # runs on a set with a fixed test split
    patience: int | None = None  # of the published recipes; None keeps their own
    epochs: int | None = None
    vector_std: float | None = None  # rescales a stand-in for the published vectors

    def __post_init__(self) -> None:
        require("--folds", self.folds, whole(1, FOLDS))
        require("--seeds", self.seeds, whole(1))
        resolve(epochs=self.epochs, patience=self.patience, vector_std=self.vector_std)


@dataclass(frozen=True)
class Row:
    name: str
    recipe: str
    choices: Mapping[str, Any] = field(default_factory=dict)
    published: Mapping[str, float] = field(default_factory=dict)
    vectors: str | None = None  # None takes the command's


@dataclass(frozen=True)
class Table:
    title: str
    sets: tuple[str, ...]
    rows: tuple[Row, ...]


def _ablation(name: str, vectors: str | None = None, **choices: Any) -> Row:
    return Row(name, "kim2014", {"mode": "non-static", **choices}, vectors=vectors)


def _rung(name: str, recipe: str, **choices: Any) -> Row:
    return Row(name, recipe, choices, published.ZENRRAN.get(name, {}))


TABLES = {
    "paper": Table(
        "Kim (2014)",
        published.SETS,
        tuple(Row(mode, "kim2014", {"mode": mode}, published.KIM[mode]) for mode in MODES),
    ),
    "ablations": Table(
        "Ablations of the non-static model",
        published.ABLATION_SETS,
        (
            _ablation("as in the paper"),
            _ablation("no dropout", dropout=0.0),
            _ablation("no norm limit", max_norm=OFF),
            _ablation("variance-matched unknown words", missing_vectors="matched"),
            _ablation("Adagrad", optimizer="adagrad"),
            _ablation("the default vectors", DEFAULT_VECTORS),
            _ablation("corpus vectors", "corpus"),
        ),
    ),
    "ladder": Table(
        "From a linear model to zenRRan's multi-channel CNN",
        published.LADDER_SETS,
        (
            _rung("linear", "linear"),
            _rung("pooling", "pooling"),
            _rung("CNN", "zenrran2018", mode="non-static"),
            _rung("multi-channel CNN", "zenrran2018"),
        ),
    ),
    "default": Table(
        "The default recipe and vectors, beside the paper's best mode on each set",
        published.SETS,
        (Row("default", DEFAULT_RECIPE, {}, published.KIM_BEST, DEFAULT_VECTORS),),
    ),
}
PARTS = (*TABLES, "neighbors")
