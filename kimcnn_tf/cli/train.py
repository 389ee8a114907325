"""Train a model and save it for TF Serving."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import shlex
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, info, inputs, output
from kimcnn_tf.cli.inputs import open_version
from kimcnn_tf.config import DEFAULT_TEACHER, MULTILINGUAL_TEACHER
from kimcnn_tf.errors import KimCNNError, integer, require
from kimcnn_tf.progress import logger, printable, start_tensorflow
from kimcnn_tf.store.versions import find_version, prepare_base_path, report_path

if TYPE_CHECKING:
    import tensorflow as tf

    from kimcnn_tf.scoring.record import Tuning
    from kimcnn_tf.training.run import Outcome
    from kimcnn_tf.training.task import Task

log = logger(__name__)

CHECKPOINT_FOLDER = ".checkpoints"
# A base path inside the user's, for a model that lacks the threshold that was asked for.
UNPUBLISHED_FOLDER = "unpublished"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--data FILE [FILE ...]] [--out DIR] [flags]"
    inputs.add_flags(parser)

    group = parser.add_argument_group("the run")
    flags.add_positive(group)
    group.add_argument(
        "--group-by",
        metavar="COLUMN",
        help="score on groups, such as customers or threads, that training has not seen",
    )
    group.add_argument(
        "--split-by", metavar="COLUMN", help="score on the newest rows, by this column of dates"
    )
    group.add_argument(
        "--out-of-scope",
        metavar="FILE",
        type=Path,
        action="append",
        help="texts that no class should get, to help --precision choose its threshold",
    )
    group.add_argument(
        "--folds", metavar="K", type=int, help="score by cross-validation, and train on all rows"
    )
    group.add_argument(
        "--resume", action="store_true", help="go on from this command's last checkpoint"
    )
    group.add_argument(
        "--init-from", metavar="MODEL", type=Path, help="continue a saved model on new data"
    )
    group.add_argument(
        "--map-labels",
        metavar="FILE",
        type=Path,
        help="a table of old and new labels, which renames or merges classes in the rows and in "
        "the model of --init-from; an empty new label retires the class",
    )
    group.add_argument(
        "--distribute",
        choices=["mirrored", "multi-worker"],
        help="train on this machine's devices, or on the machines that TF_CONFIG names",
    )
    group.add_argument(
        "--tensorboard", metavar="DIR", type=Path, help="write the learning curves there"
    )
    group.add_argument(
        "--json", action="store_true", help="print only the object of `kimcnn info --json`"
    )

    teacher = parser.add_argument_group("distilling from a teacher")
    teacher.add_argument(
        "--classes",
        metavar="FILE",
        type=Path,
        help="the classes, a name on each line or a table of label and description; with "
        "--unlabelled, no labelled rows are needed",
    )
    teacher.add_argument(
        "--unlabelled",
        metavar="FILE",
        type=Path,
        nargs="+",
        action="extend",
        help="texts for the teacher to pseudo-label",
    )
    teacher.add_argument(
        "--teacher",
        metavar="hf:REPO",
        help=f"a sentence encoder or a fine-tuned classifier, which needs only --unlabelled "
        f"(default: {DEFAULT_TEACHER} for English texts, and {MULTILINGUAL_TEACHER} for others)",
    )
    teacher.add_argument(
        "--other", metavar="NAME", help="add a class for the texts that fit none of --classes"
    )
    teacher.add_argument(
        "--labeller",
        metavar="hf:MODEL",
        help="a zero-shot (NLI) model that labels a few hundred texts for the teacher to spread",
    )
    flags.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    """Train a model. With --json, the lines for people go to standard error."""
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        folder = _train(args)
    if args.json and folder:
        output.print_json(info.describe(folder))


def _train(args: argparse.Namespace) -> Path | None:
    """Read the data, then train, evaluate and save a model, and print its scores."""
    _check_flags(args)
    from kimcnn_tf.data.classes import LabelMap
    from kimcnn_tf.files.class_list import read_label_map

    class_names = inputs.read_classes(args)
    label_map = read_label_map(args.map_labels, args.encoding) if args.map_labels else LabelMap()
    continued = open_version(args.init_from) if args.init_from else None
    parent, record = (continued.model, continued.record) if continued else (None, {})
    del continued  # its table is large, and of no use here
    text_columns = parent.text_columns if parent else ()
    other_classes = [
        *(parent.classes if parent else ()),
        *(class_names.labels if class_names else ()),
    ]
    files = inputs.read_files(args, other_classes, parent)
    if files and files.train:
        text_columns = files.train.text_columns
    out_of_scope = []
    if args.out_of_scope:
        out_of_scope = list(flags.unlabelled_texts(args.out_of_scope, args, text_columns))
    unlabelled = None
    if args.unlabelled:
        unlabelled = flags.unlabelled_texts(args.unlabelled, args, text_columns)

    start_tensorflow()
    from kimcnn_tf.teachers.distiller import TeacherInputs
    from kimcnn_tf.training.devices import is_chief, make_strategy
    from kimcnn_tf.training.warm_start import Start

    strategy = make_strategy(args.distribute)
    teacher = TeacherInputs(
        unlabelled=unlabelled,
        teacher=args.teacher,
        class_names=class_names,
        other=args.other,
        labeller=args.labeller,
    )
    splits = files or inputs.load_named(args.dataset)
    if args.out and is_chief(strategy):
        prepare_base_path(args.out)  # before the teacher is downloaded
    start = Start(parent=parent, record=record, new_labels=label_map)
    task = inputs.read_task(
        args,
        splits,
        start=start,
        teacher=teacher,
        hold_out_test=not args.folds,
        positive=args.positive,
    )
    task = replace(task, num_folds=args.folds, out_of_scope=out_of_scope)
    base = inputs.base_path(args, splits, task.classes)
    if is_chief(strategy):
        prepare_base_path(base)
    return train_and_save(task, base, strategy, args.resume, args.tensorboard)


def train_and_save(
    task: Task,
    base: Path,
    strategy: tf.distribute.Strategy | None = None,
    resume: bool = False,
    tensorboard: Path | None = None,
    tuning: Tuning | None = None,
) -> Path | None:
    """Run a task, add its version to `base`, and print the result. Only the chief has a folder."""
    from kimcnn_tf.export.saved_model import save
    from kimcnn_tf.training.checkpoint import Checkpoints
    from kimcnn_tf.training.devices import is_chief, make_strategy, reporting_lost_workers
    from kimcnn_tf.training.fitting import LearningCurves
    from kimcnn_tf.training.run import checked, run_task
    from kimcnn_tf.training.train import train

    strategy = strategy or make_strategy(None)
    checkpoints = Checkpoints(base / CHECKPOINT_FOLDER, resume)
    numbers = itertools.count(1)
    try:
        with reporting_lost_workers(strategy):
            if not is_chief(strategy):
                train(checked(task), strategy=strategy, checkpoints=checkpoints)
                return None
            outcome = run_task(
                task,
                strategy=strategy,
                # Folds and trials would be run again, so there is no resuming them.
                checkpoints=None if task.num_folds or tuning else checkpoints,
                callbacks=[LearningCurves(tensorboard)] if tensorboard else [],
                on_fold=lambda scores: print(f"Fold {next(numbers)} {scores.headline}", flush=True),
            )
        if outcome.divergence:
            checkpoints.discard()
            raise KimCNNError(f"{outcome.divergence} No version was added. Lower --learning-rate.")
        version = outcome.version
        if tuning:
            version = replace(version, record=replace(outcome.record, tuning=tuning).as_json())
        destination = base / UNPUBLISHED_FOLDER if outcome.unsupported_target else base
        folder = save(version, destination, table=version.table)
    except KeyboardInterrupt:
        advice = "To go on, run `kimcnn train` as before, with --resume."
        raise KeyboardInterrupt(advice if checkpoints.exists else "") from None
    checkpoints.discard()
    if outcome.unsupported_target:
        export = ["kimcnn", "export", str(folder), "--out", str(base)]
        raise KimCNNError(
            f"{outcome.unsupported_target} No version was added. The trained model, which "
            f"has no threshold, is in {folder}. To publish it anyway, run: {shlex.join(export)}"
        )
    _print_outcome(outcome, folder)
    return folder


def _print_outcome(outcome: Outcome, folder: Path) -> None:
    record = outcome.record
    if record.folds and record.scores:
        scores = [fold.micro_f1 for fold in record.folds]
        spread = f"{statistics.mean(scores):.2%} ± {statistics.stdev(scores):.2%}"
        print(f"Mean {record.scores.name} {spread} over {len(scores)} folds")
    for line in [*outcome.headlines, f"Saved {folder}"]:
        print(printable(line))
    report = report_path(folder)
    if os.access(report, os.R_OK):  # a version is saved even if its report cannot be
        print(printable(f"Report {report}"))
    log.info("Next: kimcnn predict %s 'a text to label'", shlex.quote(str(folder.parent)))


def _check_flags(args: argparse.Namespace) -> None:
    """Refuse all that can be refused before any data is read."""
    inputs.check_settings(args)
    if inputs.is_demo(args):
        _check_flags_without_data(args)
    if inputs.data_paths(args) and not args.data:
        _check_flags_without_labels(args)
    if args.init_from:
        find_version(args.init_from)
    if args.out_of_scope and args.precision is None and not args.init_from:
        raise KimCNNError("--out-of-scope helps to choose a threshold. Add --precision P.")
    if args.recall is not None and args.positive is None and not args.init_from:
        raise KimCNNError("--recall is that of one class. Name it with --positive CLASS.")
    if (args.group_by or args.split_by) and not args.data:
        raise KimCNNError("--group-by and --split-by name a column of --data. Add --data FILE.")
    if args.folds is not None:
        require("--folds", args.folds, integer(2))
        if args.distribute or args.resume:
            raise KimCNNError("--folds goes with neither --distribute nor --resume. Drop one.")


def _check_flags_without_data(args: argparse.Namespace) -> None:
    """Refuse the flags that are meant for the user's own task, and not for the movie reviews."""
    teacher_flags = ("unlabelled", "teacher", "labeller", "other")
    for name in (*teacher_flags, "init_from", "map_labels", "out_of_scope"):
        if getattr(args, name) is not None:
            raise KimCNNError(
                f"--{name.replace('_', '-')} needs data to train on; got none. "
                "Add --data FILE, --classes FILE or --dataset NAME."
            )


def _check_flags_without_labels(args: argparse.Namespace) -> None:
    """Refuse what a run from class names alone cannot do."""
    if args.dataset:
        raise KimCNNError("--classes goes with your own files, not with --dataset. Drop one.")
    if args.multi_label:
        raise KimCNNError(
            "Multi-label data needs labels, since names alone give each text one class. "
            "Label some texts, and pass them with --data FILE."
        )
    if args.folds:
        raise KimCNNError(
            "--folds needs labelled rows. Add --data FILE, or score with --test FILE."
        )
