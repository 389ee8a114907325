"""What a user gives a teacher, and the checks that show a mistake in it before any training."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from kimcnn_tf.config import Settings
from kimcnn_tf.data.class_names import ClassNames
from kimcnn_tf.data.labels import (
    LABELS_SHOWN,
    Label,
    distinct_classes,
    is_multi_label,
    unseen_labels,
)
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.pretrained.hub import PREFIX
from kimcnn_tf.pretrained.language import detect_language
from kimcnn_tf.progress import logger
from kimcnn_tf.teachers.backlog import sample
from kimcnn_tf.teachers.distiller import Distiller
from kimcnn_tf.teachers.labellers import FunctionLabeller, make_labeller
from kimcnn_tf.teachers.loading import require_teacher_extra
from kimcnn_tf.teachers.transformer import Transformer
from kimcnn_tf.text.texts import Text

log = logger(__name__)


@dataclass(frozen=True, kw_only=True)
class TeacherInputs:
    """The flags or arguments that ask for pseudo-labels. A run may have none of them.

    Attributes:
        unlabelled: The texts to pseudo-label, which are read once.
        teacher: hf:REPO, hf:FOLDER, a fitted estimator, or None to choose by the language.
        class_names: The list of all the classes, for the teacher to learn from. With it, the data
            may have no training rows.
        other: The name of a class for the texts that fit none of `class_names`.
        labeller: A costly model that labels a few texts for the teacher: a name, or a function.
        labeller_name: The name under which a function's answers are stored for later runs.
    """

    unlabelled: Iterable[Text] | None = None
    teacher: Any = None
    class_names: ClassNames | None = None
    other: Label | None = None
    labeller: Any = None
    labeller_name: str | None = None

    def with_other_listed(self, splits: Splits) -> Self:
        """Return the inputs with the class of other texts among the names."""
        if self.other is None:
            return self
        if self.class_names is None:
            raise KimCNNError(
                "The class of other texts is for those that fit no listed name; got no list. Add "
                "--classes FILE, or fit(classes=...)."
            )
        if is_multi_label(splits.train.labels):
            raise KimCNNError("A multi-label text of no class simply gets no label. Drop --other.")
        return replace(self, class_names=self.class_names.with_other(self.other))

    def check_names(
        self, splits: Splits, settings: Settings, parent_classes: Sequence[Label]
    ) -> None:
        """Refuse a list of classes that disagrees with the labels, or cannot stand in for them."""
        if self.class_names is None:
            return
        listed = self.class_names.labels
        labels = splits.train.labels + (splits.dev.labels if splits.dev else [])
        for owner, own in {"data": labels, "parent model": parent_classes}.items():
            if unlisted := unseen_labels(own, listed):
                raise KimCNNError(
                    f"The list of classes must have every label of the {owner}; it lacks "
                    f"{unlisted[:LABELS_SHOWN]}. Add them to the list, or correct their spelling."
                )

        with_rows = [*distinct_classes(splits.train.labels), *parent_classes]
        without_rows = unseen_labels(listed, with_rows) if splits.train else listed
        multi_label = settings.multi_label or is_multi_label(labels)
        if multi_label and not splits.train:
            raise KimCNNError(
                "Multi-label data needs some labels, since names alone give each text one class; "
                "got none. Label some texts, and train on those."
            )
        if multi_label and without_rows:
            log.warning(
                f"No training row has {without_rows[:LABELS_SHOWN]}, so the model will hardly give "
                "those classes. `kimcnn suggest` looks for their texts."
            )
        elif self.unlabelled is None:
            if without_rows:
                raise KimCNNError(
                    "A class without labelled rows is learnt from unlabelled texts; got none for "
                    f"{without_rows[:LABELS_SHOWN]}. Pass them with --unlabelled FILE, or "
                    "fit(unlabelled=...)."
                )
            log.warning("The class names add nothing without unlabelled texts. Pass some.")

    def distiller(self, splits: Splits, settings: Settings) -> Distiller | None:
        """Open the teacher and sample the unlabelled texts. Without those, return None."""
        distiller = self._with_teacher(splits.train.texts, settings.teacher_budget)
        if not (splits.train or self.class_names):
            distiller = _with_teachers_classes(distiller)
        if self.labeller is not None:
            distiller = self._with_labeller(distiller, splits, settings)
        if distiller:
            _require_something_to_learn_from(distiller, splits)
        return distiller

    def _with_teacher(self, labelled: Sequence[Text], budget: int) -> Distiller | None:
        teacher = self.teacher
        if teacher is None and self.unlabelled is None:
            return None
        names_a_transformer = isinstance(teacher, str) and teacher.startswith(PREFIX)
        if teacher is None or names_a_transformer:
            require_teacher_extra()
        elif not (hasattr(teacher, "predict_proba") and hasattr(teacher, "classes_")):
            raise KimCNNError(
                "A teacher must be hf:REPO, hf:FOLDER, or a fitted object with predict_proba and "
                f"classes_; got {teacher!r:.80}. Put hf: before a name, or fit the object first."
            )
        if self.unlabelled is None:
            log.warning(
                "A teacher has nothing to add without unlabelled texts, so it is not used. "
                "Pass them with --unlabelled FILE, or fit(unlabelled=...)."
            )
            return None

        backlog = sample(self.unlabelled, budget)
        if teacher is None or names_a_transformer:
            teacher = Transformer(teacher or _default_teacher(labelled, backlog))
        return Distiller(teacher=teacher, backlog=backlog, class_names=self.class_names)

    def _with_labeller(
        self, distiller: Distiller | None, splits: Splits, settings: Settings
    ) -> Distiller:
        if distiller is None or distiller.teachers_classes:
            raise KimCNNError(
                "A labeller labels some of the unlabelled texts for a sentence encoder. Pass "
                "--unlabelled FILE, and no teacher that is a classifier already."
            )
        if settings.multi_label or is_multi_label(splits.train.labels):
            raise KimCNNError(
                "A labeller gives each text one class; got multi-label data. Drop it."
            )
        names = distiller.class_names or ClassNames(descriptions={})
        labeller = make_labeller(self.labeller, names, self.labeller_name)
        return replace(distiller, labeller=labeller, labeller_budget=settings.labeller_budget)


def _with_teachers_classes(distiller: Distiller | None) -> Distiller:
    """Return the distiller of a run without labels or names, whose teacher must have classes."""
    classes = distiller.teachers_classes if distiller else None
    if distiller is None or not classes:
        raise KimCNNError(
            "Training needs labelled rows, a list of classes, or a teacher that is a classifier "
            "with unlabelled texts; got none of those. Add --data FILE or --classes FILE."
        )
    return replace(distiller, class_names=ClassNames.collect((label, "") for label in classes))


def _require_something_to_learn_from(distiller: Distiller, splits: Splits) -> None:
    """Refuse class names that are only codes, if nothing else says what the classes are."""
    names = distiller.class_names
    has_labels = splits.train or isinstance(distiller.labeller, FunctionLabeller)
    if names and not (names.are_meaningful or has_labels or distiller.teachers_classes):
        raise KimCNNError(
            "Without labels, the names must say what the classes are about; got "
            f"{names.labels[:LABELS_SHOWN]}. Add a column of descriptions, or some labelled rows."
        )


def _default_teacher(labelled: Sequence[Text], backlog: Sequence[str]) -> str:
    """Return the teacher for the language of the texts."""
    try:
        language = detect_language(labelled, backlog)
    except UnavailableError as error:
        raise UnavailableError(
            f"{error} They tell which teacher suits the texts, so --teacher does without them."
        ) from error
    log.info(f"Using the teacher {language.teacher}, {language.reason}.")
    return language.teacher
