"""Train a model and save it for TF Serving."""

from __future__ import annotations

import argparse
import itertools
import shlex
import statistics
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, inputs, output
from kimcnn_tf.config import DEFAULT_RECIPE, DEFAULT_TEACHER, resolve
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.rules import require, whole
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.store.filenames import REPORT
from kimcnn_tf.store.versions import find_version, prepare

if TYPE_CHECKING:
    from kimcnn_tf.analysis.metrics import Scores
    from kimcnn_tf.training.deliver import Delivery

log = logger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    inputs.add_flags(parser)
    add = parser.add_argument_group("learning from a teacher").add_argument
    add(
        "--unlabelled",
        metavar="FILE",
        type=Path,
        nargs="+",
        action="extend",
        help="texts for the teacher to label",
    )
    add(
        "--teacher",
        metavar="hf:REPO",
        help=f"an encoder or a classifier (default: {DEFAULT_TEACHER})",
    )
    flags.add_settings(parser)
    add = parser.add_argument_group("the run").add_argument
    add(
        "--out-of-scope",
        metavar="FILE",
        type=Path,
        help="for --precision: texts that no class should get",
    )
    add("--folds", metavar="K", type=int, help="cross-validate, then train on all the rows")
    add("--resume", action="store_true", help="go on from this command's last checkpoint")
    add("--init-from", metavar="MODEL", type=Path, help="continue a saved model on new data")
    add("--distribute", choices=["mirrored", "multi-worker"], help="see docs/scale.md")
    add("--tensorboard", metavar="DIR", type=Path, help="write the learning curves there")


def run(args: argparse.Namespace) -> None:
    _check(args)
    files = inputs.read_files(args, continued=bool(args.init_from))
    out_of_scope = list(flags.other_texts([args.out_of_scope], args)) if args.out_of_scope else ()
    start_tensorflow()
    from kimcnn_tf.distillation.distiller import Distiller
    from kimcnn_tf.store.folder import load
    from kimcnn_tf.training.assess import Checks
    from kimcnn_tf.training.deliver import deliver
    from kimcnn_tf.training.devices import is_chief, make_strategy
    from kimcnn_tf.training.train import Origin
    from kimcnn_tf.training.transfer import continued_settings, known_to

    strategy = make_strategy(args.distribute)
    parent = load(args.init_from).model if args.init_from else None
    splits = files or inputs.load_named(args.dataset)
    if parent:
        settings = continued_settings(parent, args.recipe, **flags.choices(args))
        splits = replace(splits, seen_by_parent=known_to(parent))
    else:
        dataset = None if files else splits.name
        settings = resolve(args.recipe or DEFAULT_RECIPE, dataset, **flags.choices(args))
    if not args.folds:
        splits = splits.with_test(settings.seed)
    base = inputs.base_path(args, splits)
    if is_chief(strategy):
        prepare(base)
    backlog = flags.other_texts(args.unlabelled, args) if args.unlabelled else None
    teaching = Distiller.prepare(args.teacher, backlog, settings.teacher_budget)

    numbers = itertools.count(1)

    def print_fold(scores: Scores) -> None:
        print(f"Fold {next(numbers)} {scores.headline}", flush=True)

    origin, checks = (
        Origin(args.vectors, parent, (), teaching),
        Checks(args.folds, print_fold, out_of_scope),
    )
    options = {"resume": args.resume, "strategy": strategy, "tensorboard": args.tensorboard}
    print_delivery(deliver(splits, settings, origin, checks, base, **options))


def print_delivery(delivery: Delivery | None) -> None:
    if delivery is None:
        return
    if accuracies := [fold.accuracy for fold in delivery.assessment.record.folds or ()]:
        mean, spread = statistics.mean(accuracies), statistics.stdev(accuracies)
        print(f"Mean accuracy {mean:.2%} ± {spread:.2%} over {len(accuracies)} folds")
    folder = delivery.folder
    for line in *delivery.assessment.headlines, f"Saved {folder}", f"Report {folder / REPORT}":
        print(output.printable(line))
    log.info("Next: kimcnn predict %s 'a text to label'", shlex.quote(str(folder.parent)))


def _check(args: argparse.Namespace) -> None:
    """All that can be refused before any data is read."""
    resolve(args.recipe or DEFAULT_RECIPE, **flags.choices(args))
    if args.init_from:
        find_version(args.init_from)
    if args.out_of_scope and args.precision is None and not args.init_from:
        raise KimCNNError("--out-of-scope helps to choose a threshold. Add --precision P.")
    if args.folds is not None:
        require("--folds", args.folds, whole(2))
        if args.distribute or args.resume:
            raise KimCNNError("--folds goes with neither --distribute nor --resume. Drop one.")
