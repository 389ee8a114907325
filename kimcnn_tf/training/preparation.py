"""From a run's texts to the ids and targets that the network learns from."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from kimcnn_tf.config import OFF, Settings
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.label_map import LabelMap
from kimcnn_tf.data.labels import Label, check_scorable, is_multi_label
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.store.model import Model
from kimcnn_tf.teachers.distiller import PseudoLabels
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import Encoder
from kimcnn_tf.training.embeddings import TrainingVocabulary, build_vocabulary
from kimcnn_tf.training.encoding import EncodedSplits, SoftRows, encode_splits
from kimcnn_tf.training.rehearsal import rehearse, without_rehearsed_texts
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.transfer import map_classes

# With more rows than this, the dev rows add too little to be worth a refit.
MAX_REFIT_ROWS = 50_000


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """All that is settled before the first step of training.

    Attributes:
        splits: The labelled rows, with the dev rows held out.
        dev_was_given: Whether the dev rows are the user's own.
        settings: The run's settings, less those that do not suit its data.
        classes: The label of each output.
        tokenizer: Splits a text as training reads it.
        parent: The model that is continued, with its present classes, if there is one.
        label_map: How older labels are read.
        other_class: The class of the texts that fit no name, if there is one.
        is_rehearsing: Whether made-up texts stand in for some of the parent's classes.
        soft_rows: Those texts, and the teacher's `pseudo_labels`, together.
    """

    splits: Splits
    dev_was_given: bool
    settings: Settings
    classes: tuple[Label, ...]
    tokenizer: Tokenizer
    vocabulary: TrainingVocabulary
    parent: Model | None = None
    label_map: LabelMap = LabelMap()
    other_class: Label | None = None
    is_rehearsing: bool = False
    pseudo_labels: PseudoLabels | None = None
    soft_rows: SoftRows | None = None

    @functools.cached_property
    def encoded(self) -> EncodedSplits:
        """The rows as ids and targets. Training reads only the words of the texts."""
        words = self.vocabulary
        num_spelling_words = words.num_spelling_words_before_refit
        seen = words.words[: words.num_text_words]
        training = Encoder(self.tokenizer, seen, min(num_spelling_words, len(seen)), words.reading)
        whole_texts = Tokenizer.of(self.settings, self.tokenizer.characters)
        new_texts = Encoder(
            whole_texts, words.words_before_refit, num_spelling_words, words.reading
        )
        output = Output.of(self.settings)
        return encode_splits(self.splits, self.soft_rows, training, new_texts, self.classes, output)

    @property
    def is_parents_class(self) -> np.ndarray:
        """Whether the parent has each class, under its present name."""
        return np.array(
            [bool(self.parent and each in self.parent.classes) for each in self.classes]
        )

    @property
    def adds_classes_by_rehearsal(self) -> bool:
        """Whether the rows bring new classes, and have too few texts of most of the old."""
        return self.is_rehearsing and not self.is_parents_class.all() and self.follows_parent

    @property
    def follows_parent(self) -> bool:
        """Whether the dev rows are too few to improve on a parent's branch and calibration."""
        if self.parent is None or (self.dev_was_given and not self.is_rehearsing):
            return False
        return not self.encoded.dev_is_representative


def prepare_data(run: Run) -> tuple[TrainingData, np.ndarray]:
    """Return a run's data, and the embeddings that its network starts from."""
    classes = run.find_classes()
    multi_label = run.settings.multi_label or is_multi_label(run.splits.train.labels)
    if run.splits.test:
        check_scorable(run.splits.test.labels, classes)  # now, not after the training
    dev_was_given = run.splits.dev is not None
    splits = run.splits.with_dev(classes, run.settings.seed)

    pseudo_labels = None
    distiller = without_rehearsed_texts(run, classes, multi_label)
    if distiller:
        pseudo_labels = distiller.pseudo_label(
            splits, classes, Output.SIGMOID if multi_label else Output.SOFTMAX
        )
    settings = effective_settings(
        replace(run.settings, multi_label=multi_label),
        splits,
        dev_was_given=dev_was_given,
        is_student=pseudo_labels is not None,
    )
    rehearsal = rehearse(replace(run, settings=settings), classes, splits.train)
    soft_rows = _join(pseudo_labels, rehearsal)
    if rehearsal:  # offsets would suit the dev rows' mix of classes, which lacks some
        settings = replace(settings, fit_class_offsets=False)

    tokenizer = run.tokenizer
    vocabulary, embeddings = build_vocabulary(
        replace(run, splits=splits, settings=settings),
        tokenizer,
        unlabelled=soft_rows.texts if soft_rows else (),
    )
    data = TrainingData(
        splits=splits,
        dev_was_given=dev_was_given,
        settings=settings,
        classes=tuple(classes),
        parent=map_classes(run.parent, run.label_map) if run.parent else None,
        label_map=run.label_map,
        other_class=run.other_class if run.other_class in classes else None,
        is_rehearsing=rehearsal is not None,
        pseudo_labels=pseudo_labels,
        tokenizer=tokenizer,
        vocabulary=vocabulary,
        soft_rows=soft_rows,
    )
    return data, embeddings


def prepare_for_vocabulary(
    run: Run, vocabulary: TrainingVocabulary, tokenizer: Tokenizer
) -> TrainingData:
    """Return the data of a run whose words and classes are fixed, and that holds no rows out."""
    splits = replace(run.splits, dev=run.splits.dev or Examples.collect([]))
    return TrainingData(
        splits=splits,
        dev_was_given=True,
        settings=effective_settings(run.settings, splits, dev_was_given=True, is_student=False),
        classes=tuple(run.known_classes),
        tokenizer=tokenizer,
        vocabulary=vocabulary,
    )


def _join(pseudo_labels: PseudoLabels | None, rehearsal: SoftRows | None) -> SoftRows | None:
    """Return all the rows that a model labelled."""
    if pseudo_labels is None:
        return rehearsal
    if rehearsal is None:
        return SoftRows(texts=pseudo_labels.texts, targets=pseudo_labels.targets)
    texts = pseudo_labels.texts + rehearsal.texts
    targets = np.concatenate([pseudo_labels.targets, rehearsal.targets])
    order = np.random.default_rng(0).permutation(len(texts))
    return SoftRows(texts=[texts[row] for row in order], targets=targets[order])


def effective_settings(
    settings: Settings, splits: Splits, *, dev_was_given: bool, is_student: bool
) -> Settings:
    """Return the settings that a run really uses: the recipe's, less those that do not apply.

    `config.DATA_DEPENDENT` lists the fields that change here.
    """
    multi_label = settings.multi_label
    num_rows = len(splits.train) + len(splits.dev or ())
    can_refit = bool(splits.dev) and not dev_was_given and num_rows <= MAX_REFIT_ROWS
    # Rows that we held out have training's mix of classes, and offsets would undo class weights.
    can_fit_offsets = dev_was_given and settings.class_weight == OFF and not multi_label
    # Pseudo-labels are soft already, and smoothing would outweigh a rare label's positives.
    can_smooth = not is_student and not multi_label
    return replace(
        settings,
        refit=settings.refit and can_refit,
        fit_class_offsets=settings.fit_class_offsets and can_fit_offsets,
        label_smoothing=settings.label_smoothing if can_smooth else 0.0,
        # An exact match of all labels is too rare an event to rank epochs by, and without
        # labels there is no accuracy.
        monitor="loss" if multi_label or not splits.has_labels else settings.monitor,
    )
