"""Making pseudo-labels from a teacher and unlabelled texts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kimcnn_tf.config import HELD_OUT_SHARE
from kimcnn_tf.data.class_names import ClassNames
from kimcnn_tf.data.copies import key_hashes
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import UNSEEN, Label, RowLabels
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.scoring.record import LabellerSummary, TeacherSummary
from kimcnn_tf.teachers.backlog import truncate
from kimcnn_tf.teachers.kinds import (
    ClassifierTeacher,
    EncoderTeacher,
    EstimatorTeacher,
    estimator_classes,
    is_multi_output,
)
from kimcnn_tf.teachers.labellers import Labeller, ZeroShotLabeller, choose_texts
from kimcnn_tf.teachers.transformer import Transformer
from kimcnn_tf.text.texts import Text, to_bytes

log = logger(__name__)

MAX_AGREEMENT_TEXTS = 2000


@dataclass(frozen=True)
class PseudoLabels:
    """Unlabelled texts with a teacher's soft targets, for the student to train on.

    Attributes:
        texts: The texts that the teacher labelled.
        targets: Their class probabilities, [num_texts, num_classes], in the data's class order.
        predict_proba: Gives such probabilities for other texts, so that the teacher can be scored.
        summary: What the record says of the teacher, before it is scored.
        held_out: Texts that the student never sees, to measure its agreement with the teacher.
    """

    texts: list[str]
    targets: np.ndarray
    predict_proba: Callable[[Sequence[str]], np.ndarray]
    summary: TeacherSummary
    held_out: Sequence[str] = ()


@dataclass(frozen=True)
class Distiller:
    """A teacher and the texts that it is to label. One distiller serves every fold of a run.

    Attributes:
        teacher: A `Transformer`, or a fitted estimator with `predict_proba` and `classes_`.
        backlog: The sample of the user's unlabelled texts.
        class_names: The user's list of classes, which a sentence encoder learns from too.
        labeller: A costly model that labels some of the backlog for a sentence encoder.
        labeller_budget: The most texts that it is asked about.
    """

    teacher: Any
    backlog: list[str]
    class_names: ClassNames | None = None
    labeller: Labeller | None = None
    labeller_budget: int = 0

    @property
    def teachers_classes(self) -> Sequence[Label] | None:
        """The classes of a teacher that is a classifier already, or None for a sentence encoder."""
        if isinstance(self.teacher, Transformer):
            return self.teacher.classes
        return estimator_classes(self.teacher)

    @property
    def teachers_output(self) -> Output:
        """The output of a teacher that is a classifier already."""
        if isinstance(self.teacher, Transformer):
            return self.teacher.output
        says_so = getattr(self.teacher, "multilabel_", False)  # as scikit-learn's wrappers do
        return Output.SIGMOID if says_so or is_multi_output(self.teacher) else Output.SOFTMAX

    def pseudo_label(
        self, splits: Splits, classes: Sequence[Label], output: Output
    ) -> PseudoLabels | None:
        """Have the teacher label the backlog.

        Nothing leaks from the dev and test sets: the teacher sees the training labels only, and a
        text that is in any split gets no pseudo-label.

        Args:
            classes: The classes, in the order that the columns of the soft targets must have.

        Returns:
            The pseudo-labels, or None if every text of the backlog is in a split.
        """
        texts = self._texts_outside(splits)
        if not texts and not splits.train:
            raise KimCNNError(
                "Every unlabelled text is also a dev or test text, so none is left to learn "
                "from. Pass other texts as the unlabelled ones."
            )
        if not texts:
            log.warning(
                "Every unlabelled text is also in the labelled data, so the teacher is not used. "
                "Pass texts that have no label yet."
            )
            return None
        if self.teachers_classes is None:
            return self._label_with_encoder(texts, splits.train, classes, output)

        # Without labels, all that can be measured is how well the student follows its teacher.
        num_held_out = 0 if splits.has_labels else int(HELD_OUT_SHARE * len(texts))
        num_held_out = min(num_held_out, MAX_AGREEMENT_TEXTS)
        teacher: ClassifierTeacher | EstimatorTeacher
        if isinstance(self.teacher, Transformer):
            log.info(f"Teacher: {self.teacher.source} is labelling {len(texts):,} texts.")
            teacher = ClassifierTeacher(self.teacher, classes, output)

        else:
            teacher = EstimatorTeacher(self.teacher, classes)

        return PseudoLabels(
            texts=texts[num_held_out:],
            targets=teacher.predict_proba(texts[num_held_out:]),
            predict_proba=teacher.predict_proba,
            summary=self._summary(len(texts) - num_held_out),
            held_out=texts[:num_held_out],
        )

    def _summary(self, num_texts: int) -> TeacherSummary:
        if not isinstance(self.teacher, Transformer):
            return TeacherSummary(
                source=type(self.teacher).__name__, revision=None, texts=num_texts
            )
        revision = self.teacher.repository.revision
        return TeacherSummary(source=self.teacher.source, revision=revision, texts=num_texts)

    def _texts_outside(self, splits: Splits) -> list[str]:
        """Return the texts of the backlog that are in none of the splits."""
        present = [split for split in (splits.train, splits.dev, splits.test) if split is not None]
        labelled = np.concatenate([_keys(split.strings) for split in present])
        is_labelled = np.isin(_keys(self.backlog), labelled)
        return [self.backlog[i] for i in np.flatnonzero(~is_labelled)]

    def _label_with_encoder(
        self, texts: list[str], train: Examples, classes: Sequence[Label], output: Output
    ) -> PseudoLabels:
        """Label the texts with a sentence encoder and a head, which a labeller may help."""
        encoder: Transformer = self.teacher
        log.info(f"Teacher: {encoder.source} is labelling {len(texts):,} texts.")
        teacher = EncoderTeacher(encoder, classes, output, self.class_names)
        targets = teacher.fit_predict_proba(train, texts)
        summary = None
        if self.labeller:
            answered, summary = self._ask_labeller(self.labeller, texts, classes, targets)
            rows: list[tuple[Text, RowLabels]] = list(zip(train.texts, train.labels, strict=True))
            rows += answered
            targets = teacher.fit_predict_proba(Examples.collect(rows), texts)
        return PseudoLabels(
            texts=texts,
            targets=targets,
            predict_proba=teacher.predict_proba,
            summary=replace(self._summary(len(texts)), labeller=summary),
        )

    def _ask_labeller(
        self, labeller: Labeller, texts: list[str], classes: Sequence[Label], guesses: np.ndarray
    ) -> tuple[list[tuple[str, Label]], LabellerSummary]:
        """Return the texts that the labeller gave a class, each with that class."""
        rows = choose_texts(self.teacher.outputs(texts), self.labeller_budget)
        other = self.class_names.other if self.class_names else None
        if other is not None and isinstance(labeller, ZeroShotLabeller):
            # No sentence describes "none of these", so such texts are left to the teacher.
            column = list(classes).index(other)
            rows = rows[guesses[rows].argmax(axis=1) != column]
            guesses = np.where(np.arange(len(classes)) == column, -np.inf, guesses)
        log.info(f"Labeller: {labeller.name} is asked about {len(rows):,} texts.")
        numbers = labeller.label([texts[row] for row in rows], classes, guesses[rows])
        summary = LabellerSummary(
            source=labeller.name,
            asked=len(rows),
            labelled=int((numbers >= 0).sum()),
            outside_classes=int((numbers == UNSEEN).sum()),
        )
        if not summary.labelled:
            raise KimCNNError(
                f"A labeller must answer with the classes, such as {list(classes[:3])}; none of "
                f"its {summary.asked:,} answers was one. Correct it, or train without it."
            )
        pairs = zip(rows, numbers, strict=True)
        return [(texts[row], classes[number]) for row, number in pairs if number >= 0], summary


def _keys(texts: Iterable[str]) -> np.ndarray:
    """Hash the texts as the backlog holds them, so that a long text matches its copy."""
    return key_hashes(to_bytes(truncate(text)) for text in texts)
