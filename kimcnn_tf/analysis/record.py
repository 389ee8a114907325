"""What a run records about itself. It is shown and saved, and decides nothing."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class DataSummary:
    name: str
    rows: dict[str, int]  # by split
    class_counts: dict[str, int]
    median_tokens: int
    texts_cut: int
    duplicates: dict[str, int]  # of training texts, by split


@dataclass(frozen=True)
class VectorSummary:
    source: str | None = None
    word_coverage: float = 0.0
    token_coverage: float = 0.0


@dataclass(frozen=True)
class Epoch:
    loss: float
    dev_loss: float | None = None
    dev_accuracy: float | None = None

    @property
    def figures(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class TrainingSummary:
    history: list[Epoch]
    best_epoch: int  # counted from 1
    refit: bool


@dataclass(frozen=True)
class FoldScores:
    count: int
    accuracy: float
    macro_f1: float


@dataclass(frozen=True)
class Trial:
    values: dict[str, Any]  # by setting
    loss: float
    dev_loss: float
    dev_accuracy: float


@dataclass(frozen=True)
class Tuning:
    command: str
    trials: list[Trial]


@dataclass(frozen=True)
class Record:
    data: DataSummary
    vectors: VectorSummary
    training: TrainingSummary
    folds: list[FoldScores] | None = None
    tuning: Tuning | None = None

    def as_json(self) -> dict[str, Any]:
        return {k: v for k, v in dataclasses.asdict(self).items() if v is not None}
