"""A run: everything that a model is trained from, put together from what the user asked for.

The classifier and every command that trains call `prepare_run`, so they all read the same request
in the same way.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from kimcnn_tf.config import (
    DEFAULT_RECIPE,
    DEFAULT_TEACHER,
    MULTILINGUAL_TEACHER,
    OFF,
    Settings,
    continue_settings,
    resolve,
)
from kimcnn_tf.data.class_names import ClassNames
from kimcnn_tf.data.label_map import LabelMap
from kimcnn_tf.data.labels import Label, RowLabels, find_classes, is_multi_label, unseen_labels
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.pretrained.hub import PREFIX
from kimcnn_tf.pretrained.language import detect_language
from kimcnn_tf.pretrained.pieces import Pieces
from kimcnn_tf.pretrained.request import Pretrained
from kimcnn_tf.pretrained.sources import suggesting_corpus
from kimcnn_tf.progress import logger
from kimcnn_tf.store.model import Model
from kimcnn_tf.teachers.distiller import Distiller
from kimcnn_tf.teachers.labellers import FunctionLabeller, make_labeller
from kimcnn_tf.text.texts import Text
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.training.transfer import seen_by

log = logger(__name__)

# A value of --vectors, vectors that are already loaded, or None if the run has none.
VectorSource = str | Pieces | Pretrained | None


LABELS_SHOWN = 5  # in a message, which must stay short


@dataclass(frozen=True, kw_only=True)
class Run:
    """The data, the settings and the other inputs of training.

    Attributes:
        splits: The labelled rows. Training checks the test labels, and learns nothing from them.
        settings: The network, and how to train it.
        vectors: Where the initial word vectors come from.
        label_map: Gives the parent's classes their present names, which the splits have already.
        known_classes: Classes that get an output even if no training row has them.
        other_class: The class of the texts that fit no name, this run's or the parent's.
        distiller: A teacher with unlabelled texts, which it pseudo-labels.
        precision_is_inherited: Whether `settings.precision` is the parent's, and was not asked for.
    """

    splits: Splits
    settings: Settings
    vectors: VectorSource = None
    parent: Model | None = None
    label_map: LabelMap = LabelMap()
    known_classes: Sequence[Label] = ()
    other_class: Label | None = None
    distiller: Distiller | None = None
    precision_is_inherited: bool = False

    @property
    def has_class_names(self) -> bool:
        """Whether the teacher was given the names of the classes."""
        return self.distiller is not None and self.distiller.class_names is not None

    @property
    def splits_words(self) -> bool:
        """Whether the model's words are a transformer's pieces, into which it splits any other."""
        if self.parent:
            return self.parent.reading.splits_words
        settings = self.settings
        names_transformer = isinstance(self.vectors, str) and self.vectors.startswith(PREFIX)
        has_pieces = names_transformer or isinstance(self.vectors, Pieces)
        return has_pieces and settings.allows_pieces and settings.mode != "rand"

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer that training reads with. A continued model keeps its parent's rules."""
        settings = self.settings
        tokenizer = Tokenizer.new(settings.tokenizer, settings.max_tokens, self.splits_words)
        if self.parent:
            return replace(tokenizer, characters=self.parent.characters)
        return tokenizer

    def with_default_vectors(self) -> Self:
        """Return the run with a source of vectors, if it needs one and the user named none.

        A model folder is data, so a parent's source is opened only if it is one of the defaults.
        """
        if self.vectors is not None or self.settings.mode == "rand":
            return self
        if self.parent:
            return replace(self, vectors=self.parent.default_source)
        backlog = self.distiller.backlog if self.distiller else ()
        with suggesting_corpus():
            language = detect_language(self.splits.train.texts, backlog)
        log.info(f"Using the vectors of {language.vectors}, {language.reason}.")
        return replace(self, vectors=language.vectors)

    def find_classes(self) -> list[Label]:
        """Return the classes of the model, in the order of its outputs."""
        known = self.known_classes
        if not known and self.parent:
            known = self.label_map.classes(self.parent.classes)
        return find_classes(self.splits.train.labels, known)


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """What the user asked for, as flags or as arguments.

    Attributes:
        recipe: The settings to start from. None is the default recipe, or the parent's.
        choices: Values for the settings in `config.CHOICES`. None leaves one to the recipe.
        parent_record: The record of the parent's run.
        label_map: Renames, merges and retires classes, after the parent's own map.
        classes: Classes that get an output even if no training row has them.
        class_names: The list of all the classes, for the teacher to learn from. With it, the data
            may have no training rows.
        other: The name of a class for the texts that fit none of `class_names`.
        labeller: A costly model that labels a few texts for the teacher: a name, or a function.
        labeller_name: The name under which a function's answers are stored for later runs.
        teacher: The name of a teacher, or a fitted object.
        unlabelled: Texts for the teacher to pseudo-label.
        hold_out_test: Whether test rows are held out of data that has none.
    """

    recipe: str | None = None
    choices: Mapping[str, Any] = field(default_factory=dict)
    vectors: str | None = None
    parent: Model | None = None
    parent_record: Mapping[str, Any] = field(default_factory=dict)
    label_map: LabelMap = LabelMap()
    classes: Sequence[Label] = ()
    class_names: ClassNames | None = None
    other: Label | None = None
    labeller: Any = None
    labeller_name: str | None = None
    teacher: Any = None
    unlabelled: Iterable[Text] | None = None
    hold_out_test: bool = False


def prepare_run(splits: Splits, request: RunRequest) -> Run:
    """Resolve the settings, split the data and sample the unlabelled texts. Nothing is trained."""
    parent = request.parent
    if parent:
        settings = continue_settings(parent.settings, request.recipe, **request.choices)
        splits = replace(splits, seen_by_parent=seen_by(parent))
        _name_what_is_not_inherited(request)
    else:
        dataset = splits.name if splits.is_benchmark else None
        settings = resolve(request.recipe or DEFAULT_RECIPE, dataset, **request.choices)
    label_map = LabelMap(parent.label_map if parent else ()).then(request.label_map)
    classes = request.classes
    parent_classes: Sequence[Label] = parent.classes if parent else ()
    class_names = _class_names(request, splits, label_map)
    if label_map:
        listed = class_names.labels if class_names else []
        _warn_of_unused_entries(request.label_map, [*splits.train.labels, *parent_classes, *listed])
        class_names = class_names.mapped(label_map) if class_names else None
        splits = splits.mapped(label_map)
        classes = label_map.classes(classes)
        parent_classes = label_map.classes(parent_classes)
    if class_names and parent:  # a class keeps its parent's spelling, and so its weights
        class_names = class_names.mapped(LabelMap(tuple((each, each) for each in parent_classes)))
    if class_names:
        _check_class_names(class_names, splits, settings, request, parent_classes)
        classes = class_names.labels
    splits.check_size([*classes, *parent_classes], bool(settings.multi_label))
    splits = splits.without_leaks(parent.trained_on if parent else None, label_map)
    if request.hold_out_test and splits.train:
        splits = splits.with_test(settings.seed)
    distiller = Distiller.prepare(
        request.teacher,
        request.unlabelled,
        settings.teacher_budget,
        class_names,
        splits.train.texts,
    )
    if not (splits.train or class_names):
        distiller = _with_teachers_classes(distiller)
        classes = distiller.teachers_classes or ()
        if label_map.classes(classes) != list(classes):
            raise KimCNNError(
                f"A map of labels cannot change a teacher's classes, {classes[:LABELS_SHOWN]}. "
                "Distil it first, and then pass --map-labels with --init-from."
            )
        settings = replace(settings, multi_label=distiller.teacher_is_multi_label)
        _require_labels_for_precision(splits, settings)
    if request.labeller is not None:
        distiller = _with_labeller(distiller, request, splits, settings)
    if distiller:
        _require_something_to_learn_from(distiller, splits)
    if parent and _reads_less_than_a_fresh_model(parent):
        log.warning(
            "The parent reads whole words only, as models did before format 5. A fresh run would "
            "read more of the texts."
        )
    run = Run(
        splits=splits,
        settings=settings,
        vectors=request.vectors,
        parent=parent,
        label_map=label_map,
        known_classes=classes,
        other_class=class_names.other if class_names else _inherited_other(parent, label_map),
        distiller=distiller,
        precision_is_inherited=bool(parent) and request.choices.get("precision") is None,
    )
    return run.with_default_vectors()


def _reads_less_than_a_fresh_model(parent: Model) -> bool:
    """Return whether a model of the default recipe is from before format 5, or continues one."""
    settings = parent.settings
    could_split = settings.allows_pieces and parent.default_source
    lacks_pieces = could_split and not parent.reading.splits_words
    return settings.recipe == DEFAULT_RECIPE and bool(lacks_pieces or not parent.reading.one_edit)


def _inherited_other(parent: Model | None, label_map: LabelMap) -> Label | None:
    """Return the present name of a parent's class for the texts that fit no name."""
    if parent is None or parent.other_class is None:
        return None
    is_merged = any(parent.other_class in group for group in label_map.merged(parent.classes))
    return None if is_merged else label_map(parent.other_class)


def _name_what_is_not_inherited(request: RunRequest) -> None:
    """Warn of the inputs that the parent had and this run lacks. A model stores none of them."""
    teacher, provenance = (request.parent_record.get(key) for key in ("teacher", "provenance"))
    teacher = teacher if isinstance(teacher, dict) else {}
    had_names = isinstance(provenance, dict) and provenance.get("class_descriptions")
    had_own_teacher = teacher and teacher.get("source") not in (
        DEFAULT_TEACHER,
        MULTILINGUAL_TEACHER,
    )
    is_lacking = {
        "--classes": had_names and request.class_names is None,
        "--unlabelled": teacher and request.unlabelled is None,
        "--teacher": had_own_teacher and request.teacher is None,
        "--labeller": teacher.get("labeller") and request.labeller is None,
    }
    if flags := [flag for flag, lacking in is_lacking.items() if lacking]:
        log.warning(
            f"A continued model does not inherit its parent's {', '.join(flags)}. It keeps what "
            "the parent learnt, and you may pass the same again."
        )


def _class_names(request: RunRequest, splits: Splits, label_map: LabelMap) -> ClassNames | None:
    if request.other is None:
        inherited = _inherited_other(request.parent, label_map)
        if request.class_names and inherited is not None:
            return request.class_names.with_other(inherited)
        return request.class_names
    if request.class_names is None:
        raise KimCNNError(
            "The class of other texts is for those that fit no listed name; got no list. Add "
            "--classes FILE, or fit(classes=...)."
        )
    if request.choices.get("multi_label") or is_multi_label(splits.train.labels):
        raise KimCNNError("A multi-label text of no class simply gets no label. Drop --other.")
    return request.class_names.with_other(request.other)


def _with_teachers_classes(distiller: Distiller | None) -> Distiller:
    """Return the distiller of a run without labels or names, whose teacher must have classes."""
    classes = distiller.teachers_classes if distiller else None
    if distiller is None or not classes:
        raise KimCNNError(
            "Training needs labelled rows, a list of classes, or a teacher that is a classifier "
            "with unlabelled texts; got none of those. Add --data FILE or --classes FILE."
        )
    return replace(distiller, class_names=ClassNames.collect((label, "") for label in classes))


def _with_labeller(
    distiller: Distiller | None, request: RunRequest, splits: Splits, settings: Settings
) -> Distiller:
    if distiller is None or distiller.teachers_classes:
        raise KimCNNError(
            "A labeller labels some of the unlabelled texts for a sentence encoder. Pass "
            "--unlabelled FILE, and no teacher that is a classifier already."
        )
    if settings.multi_label or is_multi_label(splits.train.labels):
        raise KimCNNError("A labeller gives each text one class; got multi-label data. Drop it.")
    names = distiller.class_names or ClassNames(descriptions={})
    labeller = make_labeller(request.labeller, names, request.labeller_name)
    return replace(distiller, labeller=labeller, labeller_budget=settings.labeller_budget)


def _require_something_to_learn_from(distiller: Distiller, splits: Splits) -> None:
    """Refuse class names that are only codes, if nothing else says what the classes are."""
    names = distiller.class_names
    has_labels = splits.train or isinstance(distiller.labeller, FunctionLabeller)
    if names and not (names.are_meaningful or has_labels or distiller.teachers_classes):
        raise KimCNNError(
            "Without labels, the names must say what the classes are about; got "
            f"{names.labels[:LABELS_SHOWN]}. Add a column of descriptions, or some labelled rows."
        )


def _warn_of_unused_entries(label_map: LabelMap, labels: Sequence[RowLabels]) -> None:
    """Warn of old labels that nothing has, since one may be misspelt."""
    old_labels = [old for old, _ in label_map.entries]
    unused = unseen_labels(old_labels, unseen_labels(labels, classes=()))
    if unused:
        log.warning(f"No training row or parent has these mapped labels: {unused[:LABELS_SHOWN]}")


def _check_class_names(
    class_names: ClassNames,
    splits: Splits,
    settings: Settings,
    request: RunRequest,
    parent_classes: Sequence[Label],
) -> None:
    """Refuse a list of classes that disagrees with the labels, or that cannot stand in for them."""
    dev_labels = splits.dev.labels if splits.dev else []
    labels_by_owner = {"data": splits.train.labels + dev_labels, "parent model": parent_classes}
    for owner, labels in labels_by_owner.items():
        unlisted = unseen_labels(labels, class_names.labels)
        if unlisted:
            raise KimCNNError(
                f"The list of classes must have every label of the {owner}; it lacks "
                f"{unlisted[:LABELS_SHOWN]}. Add them to the list, or correct their spelling."
            )

    with_rows = [*unseen_labels(splits.train.labels, classes=()), *parent_classes]
    without_rows = unseen_labels(class_names.labels, with_rows)
    if not splits.train:
        without_rows = class_names.labels
    multi_label = settings.multi_label or is_multi_label(splits.train.labels + dev_labels)
    if multi_label and not splits.train:
        raise KimCNNError(
            "Multi-label data needs some labels, since names alone give each text one class; got "
            "none. Label some texts, and train on those."
        )
    if multi_label and without_rows:
        log.warning(
            f"No training row has {without_rows[:LABELS_SHOWN]}, so the model will hardly give "
            "those classes. `kimcnn suggest` looks for their texts."
        )
    elif request.unlabelled is None:
        if without_rows:
            raise KimCNNError(
                "A class without labelled rows is learnt from unlabelled texts; got none for "
                f"{without_rows[:LABELS_SHOWN]}. Pass them with --unlabelled FILE, or "
                "fit(unlabelled=...)."
            )
        log.warning("The class names add nothing without unlabelled texts. Pass some to use them.")
    _require_labels_for_precision(splits, settings)


def _require_labels_for_precision(splits: Splits, settings: Settings) -> None:
    if settings.precision != OFF and not splits.has_labels:
        raise KimCNNError(
            "A threshold for a precision is chosen on labelled rows; got none. Pass some with "
            "--dev FILE or fit(dev=...), or leave the precision out."
        )
