"""Make pseudo-labels from a teacher and unlabelled texts.

`TeacherInputs` is what the user gives, and it shows a mistake before any training. `Distiller` does
the work.
"""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kimcnn_tf.config import HELD_OUT_SHARE, Settings
from kimcnn_tf.data.classes import ClassNames
from kimcnn_tf.data.examples import Examples, key_hashes, text_key
from kimcnn_tf.data.labels import (
    LABELS_SHOWN,
    UNSEEN,
    Label,
    RowLabels,
    distinct_classes,
    is_multi_label,
    unseen_labels,
)
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.pretrained.downloads import PREFIX
from kimcnn_tf.pretrained.pieces import detect_language
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.scoring.record import LabellerSummary, TeacherSummary
from kimcnn_tf.teachers.kinds import (
    ClassifierTeacher,
    EncoderTeacher,
    EstimatorTeacher,
    FunctionLabeller,
    Labeller,
    ZeroShotLabeller,
    choose_texts,
    estimator_classes,
    is_multi_output,
    make_labeller,
)
from kimcnn_tf.teachers.loading import require_teacher_extra
from kimcnn_tf.teachers.transformer import Transformer, truncate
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


def sample(texts: Iterable[Text], budget: int) -> list[str]:
    """Return up to `budget` distinct, truncated texts, holding no more than that in memory.

    The sample is the texts with the greatest digests. So the order of the backlog does not matter,
    and a run with a larger budget or a longer backlog can reuse the teacher's cached outputs.

    Raises:
        KimCNNError: If there is no text, or every text is blank.
    """
    heap: list[tuple[bytes, str]] = []  # of digests, each with its text
    digests_in_heap: set[bytes] = set()
    num_texts = 0
    for text in _non_blank(texts):
        num_texts += 1
        digest = hashlib.blake2b(text_key(to_bytes(text)), digest_size=8).digest()
        if digest in digests_in_heap:
            continue
        heapq.heappush(heap, (digest, text))
        digests_in_heap.add(digest)
        if len(heap) > budget:
            smallest, _ = heapq.heappop(heap)
            digests_in_heap.remove(smallest)
    if not heap:
        raise KimCNNError(
            "A teacher needs unlabelled texts, but got none that is not blank. Check the file of "
            "--unlabelled, or the list passed to fit(unlabelled=...)."
        )

    message = f"Unlabelled texts: read {num_texts:,}, and kept {len(heap):,} distinct ones."
    if len(heap) == budget and num_texts > budget:
        message += " Raise --teacher-budget to keep more."
    log.info(message)
    return [text for _, text in sorted(heap)]


def _non_blank(texts: Iterable[Text]) -> Iterator[str]:
    """Yield each text that is not blank, decoded and truncated."""
    for text in texts:
        if isinstance(text, bytes):
            text = text.decode(errors="replace")
        text = truncate(text)
        if text:
            yield text
