"""What a run records about itself. It is shown and saved, and decides nothing.

The field names are the keys of `record` in a version's metadata, so they never change.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.scoring.metrics import Counts
from kimcnn_tf.scoring.operating_points import OperatingPoint, PositivePoint
from kimcnn_tf.scoring.scores import Scores


@dataclass(frozen=True, kw_only=True)
class DataSummary:
    """The labelled data.

    Attributes:
        name: The name of the data set or of its file.
        median_tokens: The median length of a training text.
        texts_cut: How many training texts were longer than the limit.
        duplicates: How many of the user's dev and test rows were left out, as copies of others.
    """

    name: str
    rows: dict[str, int]
    class_counts: dict[str, int]
    median_tokens: int
    texts_cut: int
    duplicates: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class VectorSummary:
    """The source of the word vectors, and the shares of the words and tokens that it covers."""

    source: str | None = None
    word_coverage: float = 0.0
    token_coverage: float = 0.0
    revision: str | None = None


@dataclass(frozen=True, kw_only=True)
class Epoch:
    """The scores of one epoch. A multi-label model has F1 scores in place of an accuracy."""

    loss: float
    dev_loss: float | None = None
    dev_accuracy: float | None = None
    dev_micro_f1: float | None = None
    dev_macro_f1: float | None = None

    @classmethod
    def scored(cls, loss: float, dev_loss: float, counts: Counts, output: Output) -> Epoch:
        """Return the scores that suit an output layer, given the counts of each class."""
        if output is Output.SOFTMAX:
            return cls(loss=loss, dev_loss=dev_loss, dev_accuracy=counts.micro_f1)
        f1 = {"dev_micro_f1": counts.micro_f1, "dev_macro_f1": counts.macro_f1}
        return cls(loss=loss, dev_loss=dev_loss, **f1)

    @property
    def figures(self) -> dict[str, float]:
        """The scores that were measured, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, float)}

    def __str__(self) -> str:
        figures = (f"{name} {value:.4f}" for name, value in self.figures.items())
        return ", ".join(figures).replace("_f1", "-F1").replace("_", " ")


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    """The course of the training.

    Attributes:
        best_epoch: The epoch that was kept, counted from 1.
        refit: Whether the model then trained briefly on the dev rows too.
        max_epochs: The limit on the epochs, with "auto" worked out.
        patience: The epochs without an improvement that end training, likewise.
    """

    history: list[Epoch]
    best_epoch: int
    refit: bool
    max_epochs: int
    patience: int


@dataclass(frozen=True, kw_only=True)
class LinearSummary:
    """What became of the bag-of-words branch.

    Attributes:
        used: Whether the model has it.
        reason: Why it was left out, or that it was inherited.
        rows: The number of rows that it was first fitted on, which may be a sample.
        weights: The factors of its linear models, where the CNN's is 1.
    """

    used: bool
    reason: str | None = None
    rows: int | None = None
    weights: list[float] | None = None


@dataclass(frozen=True, kw_only=True)
class FoldScores:
    """The scores on the `count` rows of one fold of a cross-validation."""

    count: int
    accuracy: float | None  # None if multi-label
    micro_f1: float
    macro_f1: float

    @classmethod
    def of(cls, scores: Scores) -> FoldScores:
        accuracy = scores.accuracy if scores.confusion_matrix else None
        f1 = {"micro_f1": scores.micro_f1, "macro_f1": scores.macro_f1}
        return cls(count=scores.count, accuracy=accuracy, **f1)


@dataclass(frozen=True, kw_only=True)
class Trial(Epoch):
    """One fit of a search: the value of each tuned setting, and its best epoch's scores."""

    values: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """A search for settings: its trials, and the command that trains its winner again."""

    command: str
    trials: list[Trial]


@dataclass(frozen=True, kw_only=True)
class LabellerSummary:
    """Of the texts that a labeller was `asked` about, how many got a class or another answer."""

    source: str
    asked: int
    labelled: int
    outside_classes: int


@dataclass(frozen=True, kw_only=True)
class TeacherSummary:
    """The teacher that a model was distilled from.

    Attributes:
        revision: Its commit on the hub, or a digest of its folder.
        texts: How many texts it pseudo-labelled.
        rows: On how many held-out rows the teacher and the student were both scored.
        accuracy: The teacher's accuracy on those rows, or its micro-F1 if multi-label.
        student_accuracy: The student's.
        worse_than_baseline: Whether the teacher is significantly less accurate than TF-IDF, which
            learnt from the labelled rows alone.
        labeller: The model whose labels the teacher spread, if there was one.
        agreement: The share of held-out unlabelled texts on which the student gives the teacher's
            answer. It is no accuracy, since the teacher may be wrong.
        agreement_texts: The number of those texts.
    """

    source: str
    revision: str | None
    texts: int
    rows: int = 0
    accuracy: float | None = None
    student_accuracy: float | None = None
    worse_than_baseline: bool = False
    labeller: LabellerSummary | None = None
    agreement: float | None = None
    agreement_texts: int = 0


@dataclass(frozen=True, kw_only=True)
class BaselineSummary:
    """How the TF-IDF baseline was fitted. In a cross-validation, it describes the first fold.

    Attributes:
        classifier: "linear SVM" or "nearest centroid". None if the baseline was skipped for size.
        rows: The number of rows that it trained on.
        available_rows: The number of rows that the model trained on.
    """

    classifier: str | None
    rows: int
    available_rows: int

    @property
    def description(self) -> str:
        """A sentence for the log and the report."""
        if self.classifier is None:
            return (
                f"The TF-IDF baseline was skipped: {self.available_rows:,} multi-label rows with "
                "this many classes would take too long."
            )
        rows = f"all {self.rows:,} rows"
        if self.rows < self.available_rows:
            rows = (
                f"a sample of {self.rows:,} of the {self.available_rows:,} rows, with every class"
            )
        return (
            f"The TF-IDF baseline is a {self.classifier} model of words, word pairs and "
            f"characters, fitted on {rows}."
        )


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What tells one run from another.

    Attributes:
        date: When the training ended, in ISO 8601 and UTC.
        package_version: The release of kimcnn-tf that trained the model.
        data_sha256: The `content_hash` of the labelled rows of all the splits, if there are any.
        unlabelled_sha256: That of the texts that a teacher pseudo-labelled, if one did.
        class_descriptions: Each listed class's description, in a run that had such a list.
    """

    date: str
    package_version: str
    data_sha256: str | None
    unlabelled_sha256: str | None
    class_descriptions: dict[str, str] | None


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """All that a run records.

    Attributes:
        training: The course of the training, unless a user's script ran it.
        split: Which rows were scored: "test", "out-of-fold", "dev" or "train".
        split_method: How those were chosen, in words.
        scores: The model's scores on those rows. Both are None if no row had a label.
        baseline_accuracy: TF-IDF's accuracy on the scored rows, or its micro-F1 if multi-label.
        baseline_macro_f1: Its macro-F1.
        baseline: How TF-IDF was fitted, or that it was skipped for size.
        beats_chance: Whether the predictions on held-out rows are significantly better than chance.
        hand_off: The abstention threshold, as measured on the rows that chose it.
        positive: The positive class's threshold, as measured on the scored rows.
        class_shares: In a run from class names, each class's share of the unlabelled texts.
        calibrated: Whether there were labelled rows to calibrate the scores on.
    """

    data: DataSummary
    vectors: VectorSummary
    training: TrainingSummary | None = None
    linear: LinearSummary | None = None
    split: str | None = None
    split_method: str | None = None
    scores: Scores | None = None
    folds: list[FoldScores] | None = None
    tuning: Tuning | None = None
    teacher: TeacherSummary | None = None
    baseline_accuracy: float | None = None
    baseline_macro_f1: float | None = None
    baseline: BaselineSummary | None = None
    beats_chance: bool | None = None
    hand_off: OperatingPoint | None = None
    positive: PositivePoint | None = None
    provenance: Provenance | None = None
    class_shares: dict[str, float] | None = None
    calibrated: bool | None = None

    def as_json(self) -> dict[str, Any]:
        """Return the parts that this run has, as plain JSON values."""
        parts = dataclasses.asdict(dataclasses.replace(self, split=None, scores=None))
        if self.scores:
            parts["scores"] = {"split": self.split, **self.scores.as_json(with_matrix=False)}
        return {name: part for name, part in parts.items() if part is not None}
