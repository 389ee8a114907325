"""Making pseudo-labels from a teacher and unlabelled texts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kimcnn_tf.config import DEFAULT_TEACHER
from kimcnn_tf.data.class_names import ClassNames
from kimcnn_tf.data.copies import key_hashes
from kimcnn_tf.data.labels import Label
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.distillation.backlog import sample, truncate
from kimcnn_tf.distillation.teachers import ClassifierTeacher, EncoderTeacher, EstimatorTeacher
from kimcnn_tf.distillation.transformer import Transformer, require_teacher_extra
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.hub import PREFIX
from kimcnn_tf.progress import logger
from kimcnn_tf.text.texts import Text, to_bytes

log = logger(__name__)


@dataclass(frozen=True)
class PseudoLabels:
    """Unlabelled texts with a teacher's soft targets, for the student to train on.

    Attributes:
        texts: The texts that the teacher labelled.
        targets: Their class probabilities, [num_texts, num_classes], in the data's class order.
        predict_proba: Gives such probabilities for other texts, so that the teacher can be scored.
        teacher: The teacher's name: hf:REPO, hf:FOLDER, or the class of a fitted estimator.
        revision: The revision of a transformer, or None for an estimator.
    """

    texts: list[str]
    targets: np.ndarray
    predict_proba: Callable[[Sequence[str]], np.ndarray]
    teacher: str
    revision: str | None


@dataclass(frozen=True)
class Distiller:
    """A teacher and the texts that it is to label. One distiller serves every fold of a run.

    Attributes:
        teacher: A `Transformer`, or a fitted estimator with `predict_proba` and `classes_`.
        backlog: The sample of the user's unlabelled texts.
        class_names: The user's list of classes, which a sentence encoder learns from too.
    """

    teacher: Any
    backlog: list[str]
    class_names: ClassNames | None = None

    @classmethod
    def prepare(
        cls,
        teacher: Any,
        unlabelled: Iterable[Text] | None,
        budget: int,
        class_names: ClassNames | None = None,
    ) -> Distiller | None:
        """Check the user's arguments and sample the backlog, so that mistakes show before training.

        Args:
            teacher: hf:REPO, hf:FOLDER, a fitted estimator, or None for the default teacher.
            unlabelled: The unlabelled texts, which are read once.
            budget: The most texts that the teacher may label.
            class_names: The names and descriptions of the classes, if the user listed them.

        Returns:
            The distiller, or None if `unlabelled` is None.
        """
        if teacher is None and unlabelled is None:
            return None
        if teacher is None:
            teacher = DEFAULT_TEACHER

        names_a_transformer = isinstance(teacher, str) and teacher.startswith(PREFIX)
        if names_a_transformer:
            require_teacher_extra()
        elif not (hasattr(teacher, "predict_proba") and hasattr(teacher, "classes_")):
            raise KimCNNError(
                "A teacher must be hf:REPO, hf:FOLDER, or a fitted object with predict_proba and "
                f"classes_; got {teacher!r:.80}. Put hf: before a name, or fit the object first."
            )
        if unlabelled is None:
            log.warning(
                "A teacher has nothing to add without unlabelled texts, so it is not used. "
                "Pass them with --unlabelled FILE, or fit(unlabelled=...)."
            )
            return None

        backlog = sample(unlabelled, budget)
        if names_a_transformer:
            teacher = Transformer(teacher)
        return cls(teacher=teacher, backlog=backlog, class_names=class_names)

    def pseudo_label(
        self, splits: Splits, classes: Sequence[Label], multi_label: bool
    ) -> PseudoLabels | None:
        """Have the teacher label the backlog.

        Nothing leaks from the dev and test sets: the teacher sees the training labels only, and a
        text that is in any split gets no pseudo-label.

        Args:
            splits: The labelled data.
            classes: The classes, in the order that the columns of the soft targets must have.
            multi_label: Whether a text may have several classes.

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
        if isinstance(self.teacher, Transformer):
            return self._label_with_transformer(texts, splits, classes, multi_label)

        estimator = EstimatorTeacher(self.teacher, classes)
        return PseudoLabels(
            texts=texts,
            targets=estimator.predict_proba(texts),
            predict_proba=estimator.predict_proba,
            teacher=type(self.teacher).__name__,
            revision=None,
        )

    def _texts_outside(self, splits: Splits) -> list[str]:
        """Return the texts of the backlog that are in none of the splits."""
        present = [split for split in (splits.train, splits.dev, splits.test) if split is not None]
        labelled = np.concatenate([_keys(split.strings) for split in present])
        is_labelled = np.isin(_keys(self.backlog), labelled)
        return [self.backlog[i] for i in np.flatnonzero(~is_labelled)]

    def _label_with_transformer(
        self, texts: list[str], splits: Splits, classes: Sequence[Label], multi_label: bool
    ) -> PseudoLabels:
        """Label the texts with a fine-tuned classifier, or with a sentence encoder and a head."""
        transformer: Transformer = self.teacher
        log.info(f"Teacher: {transformer.source} is labelling {len(texts):,} texts.")
        teacher: ClassifierTeacher | EncoderTeacher
        if transformer.classes:
            teacher = ClassifierTeacher(transformer, classes, multi_label)
            targets = teacher.predict_proba(texts)
        else:
            teacher = EncoderTeacher(transformer, classes, multi_label, self.class_names)
            targets = teacher.fit_predict_proba(splits.train, texts)
        return PseudoLabels(
            texts=texts,
            targets=targets,
            predict_proba=teacher.predict_proba,
            teacher=transformer.source,
            revision=transformer.repository.revision,
        )


def _keys(texts: Iterable[str]) -> np.ndarray:
    """Hash the texts as the backlog holds them, so that a long text matches its copy."""
    return key_hashes(to_bytes(truncate(text)) for text in texts)
