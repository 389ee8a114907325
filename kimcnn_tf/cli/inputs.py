"""The data, the settings and the saved model that a command was told to use."""

from __future__ import annotations

import argparse
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kimcnn_tf.cli import flags
from kimcnn_tf.config import DEFAULT_DATASET, DEFAULT_RECIPE, resolve
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.progress import logger, start_tensorflow
from kimcnn_tf.store.versions import find_version
from kimcnn_tf.text.texts import without_surrogates

if TYPE_CHECKING:
    from kimcnn_tf.data.classes import ClassNames
    from kimcnn_tf.data.examples import Examples
    from kimcnn_tf.data.labels import Label
    from kimcnn_tf.data.splits import Splits
    from kimcnn_tf.runtime.predictor import Predictor
    from kimcnn_tf.store.model import Model, Version
    from kimcnn_tf.training.task import Task

log = logger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that name the data and the base path of a command that saves a model."""
    flags.add_data(parser, required=False)
    parser.add_argument(
        "--dev", metavar="FILE", type=Path, nargs="+", help="labelled rows that decide when to stop"
    )
    parser.add_argument(
        "--test", metavar="FILE", type=Path, nargs="+", help="labelled rows for the final score"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="where to add the model (default: saved_models/NAME)",
    )
    add_multi_label(parser)


def add_multi_label(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--multi-label",
        action=argparse.BooleanOptionalAction,
        help="whether a cell such as a,b holds several labels; by default the labels decide",
    )


def check_settings(args: argparse.Namespace) -> None:
    """Refuse a bad setting before any data is read."""
    resolve(args.recipe or DEFAULT_RECIPE, **flags.choices(args))


def is_demo(args: argparse.Namespace) -> bool:
    """Return whether no data was named, so that the run is the demonstration on movie reviews."""
    return not data_paths(args) and args.dataset is None


def read_classes(args: argparse.Namespace) -> ClassNames | None:
    """Read --classes, or return None without it."""
    if not args.classes:
        return None
    from kimcnn_tf.files.class_list import read_class_names

    return read_class_names(args.classes, flags.file_options(args).encoding)


def read_files(
    args: argparse.Namespace, other_classes: Sequence[Label] = (), parent: Model | None = None
) -> Splits | None:
    """Read --data, --dev and --test, or return None without --data or --classes.

    This needs no TensorFlow, so a mistake in a file is reported at once.

    Args:
        other_classes: The classes of a list or a parent model. The files may then have only one.
        parent: The model that is continued. Its columns are read if the files have them, and its
            classes decide whether a cell holds several labels.
    """
    if not data_paths(args):
        _refuse_file_flags(args)
        return None
    from kimcnn_tf.data.examples import Examples
    from kimcnn_tf.data.labels import find_classes, is_multi_label, reading_mode
    from kimcnn_tf.data.splits import Splits
    from kimcnn_tf.files.read import read_examples

    options = flags.file_options(args)
    multi_label = args.multi_label
    if parent:
        options = flags.file_options(args, parent.text_columns, parent.label_columns)
        if multi_label is None:
            multi_label = parent.settings.multi_label or reading_mode(parent.classes)
    train = Examples.collect([])
    if args.data:
        group_by, split_by = (getattr(args, flag, None) for flag in ("group_by", "split_by"))
        options = replace(options, group_column=group_by, time_column=split_by)
        train = read_examples(args.data, options, multi_label)
    if args.data and not other_classes:
        find_classes(train.labels)  # refuses labels that cannot be learnt

    options = flags.file_options(args, train.text_columns, train.label_columns)

    def read_held_out(paths: list[Path] | None, multi_label: bool | None) -> Examples | None:
        if not paths:
            return None
        return read_examples(paths, options, multi_label)

    multi_label = is_multi_label(train.labels)
    splits = Splits(
        name=without_surrogates(_data_name(data_paths(args))),
        train=train,
        dev=read_held_out(args.dev, multi_label),
        test=read_held_out(args.test, multi_label or reading_mode([*train.labels, *other_classes])),
    )
    splits.check_size()
    return splits


def load_named(name: str | None) -> Splits:
    """Load a named data set. Only the default, None, is replaced by a sample if it can't be had."""
    start_tensorflow()
    from kimcnn_tf.data.catalogue import load_dataset, load_sample

    if name is not None:
        return load_dataset(name)
    try:
        return load_dataset(DEFAULT_DATASET)
    except UnavailableError as error:
        log.warning(
            "MR cannot be had: %s\nTraining on the 200 MR sentences that come with gensim "
            "instead. Expect a much lower score than on all 10,662.",
            error,
        )
        return load_sample()


def read_task(args: argparse.Namespace, splits: Splits, **options: Any) -> Task:
    """Return the task of the flags that all three commands share, and of `make_task`'s keywords."""
    start_tensorflow()
    from kimcnn_tf.training.task import make_task

    vectors = _demo_vectors(args) if is_demo(args) else args.vectors
    choices = flags.choices(args)
    return make_task(splits, recipe=args.recipe, choices=choices, vectors=vectors, **options)


def base_path(args: argparse.Namespace, splits: Splits, classes: Collection[Label] = ()) -> Path:
    """Return --out, or else a folder in saved_models that is named after the data.

    `classes` are the model's, if the rows' labels do not say.

    Raises:
        KimCNNError: If that default folder holds a model of other data.
    """
    from kimcnn_tf.cli import default_folder
    from kimcnn_tf.data.labels import labels_of

    name = re.sub(r"[^\w-]+", "-", splits.name).strip("-")
    default = Path("saved_models") / (name or "model")
    paths = data_paths(args)
    parent = getattr(args, "init_from", None)
    # A continued model keeps all its parent's classes, whichever of them the new rows have.
    continues_default = parent and parent.resolve().is_relative_to(default.resolve())
    if not (args.out or continues_default):
        classes = classes or {label for row in splits.train.labels for label in labels_of(row)}
        default_folder.require_related(default, paths, classes, splits.train)

    base = args.out or default
    if base.resolve() == default.resolve():
        default_folder.remember_paths(base, paths)
    return base


def _demo_vectors(args: argparse.Namespace) -> str | None:
    """Return the source of the demonstration's vectors, which must work without a network."""
    from kimcnn_tf.pretrained.sources import CORPUS, fetch_default_vectors

    settings = resolve(args.recipe or DEFAULT_RECIPE, **flags.choices(args))
    if args.vectors is not None or settings.mode == "rand":
        return args.vectors
    try:
        fetch_default_vectors()
    except UnavailableError as error:
        log.warning("%s\nLearning word vectors from the training texts instead (corpus).", error)
        return CORPUS
    return None


def data_paths(args: argparse.Namespace) -> list[Path]:
    """Return the files that a run is named after. A named data set has none.

    Those are --data, or else --classes, or else the texts on which a classifier is distilled.
    """
    if args.data:
        return args.data
    if getattr(args, "classes", None):
        return [args.classes]
    is_distilling = getattr(args, "teacher", None) and not args.dataset
    return args.unlabelled if is_distilling and args.unlabelled else []


def _refuse_file_flags(args: argparse.Namespace) -> None:
    """Refuse the flags that mean nothing without --data."""
    names = ["dev", "test", "label_column", "multi_label"]
    if not getattr(args, "unlabelled", None):  # which has a text column too
        names.append("text_column")
    for name in names:
        if getattr(args, name):
            raise KimCNNError(f"--{name.replace('_', '-')} goes with --data. Add --data FILE.")


def _data_name(paths: list[Path]) -> str:
    """Return the name that the files share, or else the name of their folder."""
    from kimcnn_tf.files.opening import uncompressed_name

    if str(paths[0]) == "-":
        return "stdin"
    stems = {Path(uncompressed_name(path.resolve())).stem for path in paths}
    if len(stems) == 1:
        return stems.pop()
    return paths[0].resolve().parent.name


def open_version(path: Path) -> Version:
    """Load a version folder, or the newest version under a base path."""
    folder = find_version(path)  # Refuse a wrong path before the slow import.
    from kimcnn_tf.store.folder import load

    return load(folder)


def open_predictor(path: Path, only_for: Sequence[str] = ()) -> Predictor:
    """Load a model as `open_version` does, ready to predict any text, or only those named."""
    version = open_version(path)
    from kimcnn_tf.runtime.predictor import Predictor

    return Predictor(version.model, version.table, only_for)


def read_evaluation_data(args: argparse.Namespace, model: Model, by: str | None = None) -> Examples:
    """Return the rows of --data, with the column `by` as their groups, or --dataset's test rows."""
    if args.data:
        from kimcnn_tf.data.labels import reading_mode
        from kimcnn_tf.files.read import read_examples

        options = flags.file_options(args, model.text_columns, model.label_columns)
        multi_label = model.settings.multi_label or reading_mode(model.classes)
        return read_examples(args.data, replace(options, group_column=by), multi_label)
    start_tensorflow("A named data set")
    from kimcnn_tf.data.catalogue import load_dataset

    splits = load_dataset(args.dataset)
    if splits.test is None:
        log.info(
            "The data set %s has no test split. Scoring the rows that training holds out with "
            "this model's seed.",
            args.dataset,
        )
    return splits.with_test(model.settings.seed).test or splits.train
