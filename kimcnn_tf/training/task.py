"""A task: everything that a model is trained from.

The classifier and every command that trains call `make_task`, so they read a request alike.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.config import OFF, Settings, has_target
from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.data.labels import LABELS_SHOWN, Label, check_scorable, find_classes, is_multi_label
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.pretrained.downloads import PREFIX
from kimcnn_tf.pretrained.pieces import Pieces, detect_language
from kimcnn_tf.pretrained.sources import suggesting_corpus
from kimcnn_tf.pretrained.vector_files import Pretrained
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.store.model import find_positive
from kimcnn_tf.teachers.distiller import Distiller, PseudoLabels, TeacherInputs
from kimcnn_tf.text.texts import Text
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.training.warm_start import Start

log = logger(__name__)

# A value of --vectors, vectors that are already loaded, or None if the task has none.
VectorSource = str | Pieces | Pretrained | None
# With more rows than this, the dev rows add too little to be worth a refit.
MAX_REFIT_ROWS = 50_000


class SoftRows(NamedTuple):
    """Texts in random order, with a model's probabilities `[texts, classes]` as their targets."""

    texts: list[str]
    targets: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Task:
    """The data, the settings and the other inputs of training.

    Attributes:
        splits: The labelled rows. Training checks the test labels, and learns nothing from them.
        settings: The network, and how to train it.
        classes: The label of each output.
        vectors: Where the initial word vectors come from.
        start: The parent model, if there is one, and the map of older labels.
        distiller: A teacher with unlabelled texts, which it pseudo-labels.
        other_class: The class of the texts that fit no name, this task's or the parent's.
        out_of_scope: Texts that no class should get, for choosing the abstention threshold.
        num_folds: Cross-validate with this many folds, instead of scoring held-out rows.
        positive: The class that gets a threshold of its own, this task's or the parent's.
        asks_for_threshold: Whether the user chose that class or a target, and not the parent.

    The first steps of `train.train` fill in the others:
        holds_out_dev: Whether the dev rows were taken from the training rows.
        pseudo_labels: What the teacher made of its texts.
        is_rehearsing: Whether made-up texts stand in for some of the parent's classes.
        soft_rows: Those texts and the teacher's, together.
    """

    splits: Splits
    settings: Settings
    classes: Sequence[Label]
    vectors: VectorSource = None
    start: Start = field(default_factory=Start)
    distiller: Distiller | None = None
    other_class: Label | None = None
    out_of_scope: Sequence[Text] = ()
    num_folds: int | None = None
    positive: Label | None = None
    asks_for_threshold: bool = True

    holds_out_dev: bool = False
    pseudo_labels: PseudoLabels | None = None
    is_rehearsing: bool = False
    soft_rows: SoftRows | None = None

    @classmethod
    def of(
        cls, splits: Splits, settings: Settings, known_classes: Sequence[Label] = (), **others: Any
    ) -> Task:
        """Return the task of some rows, whose labels add classes and may make it multi-label."""
        if is_multi_label(splits.train.labels):
            settings = replace(settings, multi_label=True)
        classes = find_classes(splits.train.labels, known_classes)
        return cls(splits=splits, settings=settings, classes=classes, **others)

    @property
    def splits_words(self) -> bool:
        """Whether the model's words are a transformer's pieces, into which it splits any other."""
        if self.start.parent:
            return self.start.reading.splits_words
        names_transformer = isinstance(self.vectors, str) and self.vectors.startswith(PREFIX)
        has_pieces = names_transformer or isinstance(self.vectors, Pieces)
        return has_pieces and self.settings.allows_pieces and self.settings.mode != "rand"

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer that training reads with. A continued model keeps its parent's rules."""
        settings = self.settings
        tokenizer = Tokenizer.new(settings.tokenizer, settings.max_tokens, self.splits_words)
        if self.start.parent:
            return replace(tokenizer, characters=self.start.parent.characters)
        return tokenizer

    def with_default_vectors(self) -> Task:
        """Return the task with a source of vectors, if it needs one and the user named none.

        A model folder is data, so a parent's source is opened only if it is one of the defaults.
        """
        if self.vectors is not None or self.settings.mode == "rand":
            return self
        if self.start.parent:
            return replace(self, vectors=self.start.parent.default_source)
        backlog = self.distiller.backlog if self.distiller else ()
        with suggesting_corpus():
            language = detect_language(self.splits.train.texts, backlog)
        log.info(f"Using the vectors of {language.vectors}, {language.reason}.")
        return replace(self, vectors=language.vectors)

    def with_dev(self) -> Task:
        """Return the task with dev rows, and without the settings that do not suit its data.

        `config.DATA_DEPENDENT` lists the settings that this and the next steps may turn off.
        """
        if self.splits.test:
            check_scorable(self.splits.test.labels, self.classes)  # now, not after the training
        holds_out = self.splits.dev is None
        splits = self.splits.with_dev(self.classes, self.settings.seed)
        settings = self.settings
        num_rows = len(splits.train) + len(splits.dev or ())
        if holds_out and splits.dev and splits.is_separated:  # they are the newest, or whole groups
            settings = replace(settings, refit=True)
        elif not (holds_out and splits.dev and num_rows <= MAX_REFIT_ROWS):
            settings = replace(settings, refit=False)
        # Rows that we held out have training's mix of classes. Offsets would undo the class shift.
        if holds_out or settings.class_weight != OFF:
            settings = replace(settings, fit_class_offsets=False)
        if not splits.has_labels:  # so there is no accuracy
            settings = replace(settings, monitor="loss")
        if settings.multi_label and settings.class_weight != OFF:
            log.warning("class_weight has no effect here, since each class gets its own threshold.")
        if settings.multi_label:
            # Smoothing would outweigh a rare label's positives, and an exact match of all labels
            # is too rare an event to rank epochs by.
            settings = replace(
                settings, fit_class_offsets=False, label_smoothing=0.0, monitor="loss"
            )
        return replace(self, splits=splits, settings=settings, holds_out_dev=holds_out)

    def with_pseudo_labels(self) -> Task:
        """Return the task with the rows that its teacher labels, if it has one."""
        output = Output.of(self.settings)
        labels = self.distiller and self.distiller.pseudo_label(self.splits, self.classes, output)
        if not labels:
            return self
        settings = replace(self.settings, label_smoothing=0.0)  # these targets are soft already
        student = replace(self, settings=settings, pseudo_labels=labels)
        return student.with_soft_rows(SoftRows(texts=labels.texts, targets=labels.targets))

    def with_soft_rows(self, rows: SoftRows) -> Task:
        """Return the task with more rows that a model labelled."""
        if self.soft_rows:
            texts = self.soft_rows.texts + rows.texts
            targets = np.concatenate([self.soft_rows.targets, rows.targets])
            order = np.random.default_rng(0).permutation(len(texts))
            rows = SoftRows(texts=[texts[row] for row in order], targets=targets[order])
        return replace(self, soft_rows=rows)


def make_task(
    splits: Splits,
    *,
    recipe: str | None = None,
    choices: Mapping[str, Any] | None = None,
    vectors: str | None = None,
    start: Start | None = None,
    teacher: TeacherInputs | None = None,
    classes: Sequence[Label] = (),
    hold_out_test: bool = False,
    positive: Label | None = None,
) -> Task:
    """Resolve the settings, split the data and sample the unlabelled texts. Nothing is trained.

    Args:
        recipe: The settings to start from. None is the default recipe, or the parent's.
        choices: Values for the settings in `config.CHOICES`. None leaves one to the recipe.
        classes: Classes that get an output even if no training row has them.
        hold_out_test: Whether test rows are held out of data that has none.
        positive: The name of the positive class. By default, the parent's.
    """
    start = start or Start()
    choices = choices or {}
    settings = start.settings(recipe, choices, splits)
    teacher = start.teacher_inputs((teacher or TeacherInputs()).with_other_listed(splits), splits)
    names = teacher.class_names
    known_classes = names.labels if names else start.label_map.classes(classes) or start.classes

    splits = splits.mapped(start.label_map)
    teacher.check_names(splits, settings, start.classes)
    splits.check_size([*known_classes, *start.classes], settings.multi_label)
    splits = start.without_leaks(splits)
    if hold_out_test and splits.train:
        splits = splits.with_test(settings.seed)

    distiller = teacher.distiller(splits, settings)
    if distiller and not (splits.train or names):
        known_classes = _teachers_classes(distiller, start.label_map)
        settings = replace(settings, multi_label=distiller.teachers_output is Output.SIGMOID)
    task = Task.of(
        splits,
        settings,
        known_classes,
        vectors=vectors,
        start=start,
        distiller=distiller,
        other_class=names.other if names else start.other_class,
    )
    return _with_positive(task, positive, has_target(choices)).with_default_vectors()


def _with_positive(task: Task, name: Label | None, has_own_target: bool) -> Task:
    """Return the task with the positive class that the user named, or else with the parent's."""
    start = task.start
    inherited = None if task.settings.multi_label else start.positive
    positive = inherited if name is None else find_positive(task.classes, name, task.settings)
    is_lost = positive is None and bool(start.parent and start.parent.positive)
    if is_lost:
        log.warning("The parent's positive class does not suit this task, so it is dropped.")
    settings = task.settings
    if (is_lost or positive != inherited) and not has_own_target:  # it was for something else
        settings = settings.without_target
    asks = has_own_target or positive != inherited
    return replace(task, settings=settings, positive=positive, asks_for_threshold=asks)


def _teachers_classes(distiller: Distiller, label_map: LabelMap) -> Sequence[Label]:
    classes = distiller.teachers_classes or ()
    if label_map.classes(classes) != list(classes):
        raise KimCNNError(
            f"A map of labels cannot change a teacher's classes, {classes[:LABELS_SHOWN]}. "
            "Distil it first, and then pass --map-labels with --init-from."
        )
    return classes
