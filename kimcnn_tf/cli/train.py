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
from kimcnn_tf.cli.models import open_version
from kimcnn_tf.config import DEFAULT_TEACHER, MULTILINGUAL_TEACHER
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger, printable
from kimcnn_tf.rules import integer, require
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.store.versions import find_version, prepare_base_path, report_path

if TYPE_CHECKING:
    from kimcnn_tf.scoring.scores import Scores
    from kimcnn_tf.training.pipeline import RunResult

log = logger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    inputs.add_flags(parser)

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

    group = parser.add_argument_group("the run")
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


def run(args: argparse.Namespace) -> None:
    """Train a model. With --json, the lines for people go to standard error."""
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        result = _train(args)
    if args.json and result and result.folder:
        output.print_json(info.describe(result.folder))


def _train(args: argparse.Namespace) -> RunResult | None:
    """Read the data, then train, evaluate and save a model, and print its scores."""
    _check_flags(args)
    from kimcnn_tf.data.label_map import LabelMap
    from kimcnn_tf.files.class_list import read_label_map

    class_names = inputs.read_classes(args)
    label_map = read_label_map(args.map_labels, args.encoding) if args.map_labels else LabelMap()
    continued = open_version(args.init_from) if args.init_from else None
    parent, parent_record = (continued.model, continued.record) if continued else (None, {})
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
    from kimcnn_tf.training.assessment import EvaluationOptions
    from kimcnn_tf.training.devices import is_chief, make_strategy
    from kimcnn_tf.training.pipeline import train_and_save
    from kimcnn_tf.training.run import prepare_run

    strategy = make_strategy(args.distribute)
    request = replace(
        inputs.run_request(args, hold_out_test=not args.folds),
        parent=parent,
        parent_record=parent_record,
        label_map=label_map,
        class_names=class_names,
        other=args.other,
        labeller=args.labeller,
        teacher=args.teacher,
        unlabelled=unlabelled,
    )
    splits = files or inputs.load_named(args.dataset)
    if args.out and is_chief(strategy):
        prepare_base_path(args.out)  # before the teacher is downloaded
    prepared = prepare_run(splits, request)
    base = inputs.base_path(args, splits, prepared.known_classes)
    if is_chief(strategy):
        prepare_base_path(base)

    fold_numbers = itertools.count(1)

    def print_fold(scores: Scores) -> None:
        print(f"Fold {next(fold_numbers)} {scores.headline}", flush=True)

    result = train_and_save(
        prepared,
        EvaluationOptions(num_folds=args.folds, on_fold=print_fold, out_of_scope=out_of_scope),
        base,
        resume=args.resume,
        strategy=strategy,
        tensorboard=args.tensorboard,
    )
    print_result(result)
    return result


def print_result(result: RunResult | None) -> None:
    """Print a run's scores and where it was saved. A worker other than the chief has none."""
    if result is None or result.folder is None:
        return
    if result.record.folds:
        name = "micro-F1" if result.version.model.settings.multi_label else "accuracy"
        scores = [fold.micro_f1 for fold in result.record.folds]
        mean = statistics.mean(scores)
        deviation = statistics.stdev(scores)
        print(f"Mean {name} {mean:.2%} ± {deviation:.2%} over {len(scores)} folds")
    for line in [*result.headlines, f"Saved {result.folder}"]:
        print(printable(line))
    report = report_path(result.folder)
    if os.access(report, os.R_OK):  # a version is saved even if its report cannot be
        print(printable(f"Report {report}"))
    log.info("Next: kimcnn predict %s 'a text to label'", shlex.quote(str(result.folder.parent)))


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
