"""What a run records about itself. It is shown and saved, and decides nothing."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from kimcnn_tf.analysis.abstention import OperatingPoint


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
    revision: str | None = None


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
    max_epochs: int
    patience: int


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
class TeacherSummary:
    source: str
    revision: str | None
    texts: int  # that it labelled
    # Both on the same held-out rows, if there are any.
    rows: int = 0
    accuracy: float | None = None
    student_accuracy: float | None = None


@dataclass(frozen=True)
class Record:
    data: DataSummary
    vectors: VectorSummary
    training: TrainingSummary
    folds: list[FoldScores] | None = None
    tuning: Tuning | None = None
    teacher: TeacherSummary | None = None
    baseline_accuracy: float | None = None  # TF-IDF's, on the rows that were scored
    hand_off: OperatingPoint | None = None  # on the rows that chose the threshold

    def as_json(self) -> dict[str, Any]:
        return {k: v for k, v in dataclasses.asdict(self).items() if v is not None}
