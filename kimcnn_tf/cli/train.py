"""Train a model and save it for TF Serving."""

from __future__ import annotations

import argparse
import logging
import shlex
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.analysis.record import FoldScores
from kimcnn_tf.cli import flags, inputs
from kimcnn_tf.config import DEFAULT_RECIPE, resolve
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.rules import require, whole
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.store.layout import REPORT
from kimcnn_tf.store.versions import find_version, prepare

if TYPE_CHECKING:
    from kimcnn_tf.analysis.metrics import Scores
    from kimcnn_tf.training.deliver import Delivery

log = logging.getLogger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    inputs.add_flags(parser)
    flags.add_settings(parser)
    add = parser.add_argument_group("the run").add_argument
    add("--folds", metavar="K", type=int, help="cross-validate, then train on all the rows")
    add("--resume", action="store_true", help="go on from this command's last finished epoch")
    add("--init-from", metavar="MODEL", type=Path, help="continue a saved model on new data")
    add("--distribute", choices=["mirrored", "multi-worker"], help="see docs/scale.md")
    add("--tensorboard", metavar="DIR", type=Path, help="write the learning curves there")


def run(args: argparse.Namespace) -> None:
    _check(args)
    files = inputs.read_files(args, continued=bool(args.init_from))
    start_tensorflow()
    from kimcnn_tf.experiments.folds import cross_validate
    from kimcnn_tf.store.folder import load
    from kimcnn_tf.training.deliver import deliver
    from kimcnn_tf.training.devices import make_strategy
    from kimcnn_tf.training.train import Origin
    from kimcnn_tf.training.transfer import continued_settings

    strategy = make_strategy(args.distribute)
    origin = Origin(args.vectors, load(args.init_from).model if args.init_from else None)
    splits = files or inputs.load_named(args.dataset)
    if origin.parent:
        settings = continued_settings(origin.parent, **flags.choices(args))
    else:
        dataset = None if files else splits.name
        settings = resolve(args.recipe or DEFAULT_RECIPE, dataset, **flags.choices(args))

    base, folds = inputs.base_path(args, splits), None
    if args.folds:
        prepare(base)
        folds = _print_folds(cross_validate(splits, settings, origin, args.folds))
    else:
        splits = splits.with_test(settings.seed)
    options = {"resume": args.resume, "strategy": strategy, "tensorboard": args.tensorboard}
    print_delivery(deliver(splits, settings, origin, base, folds=folds, **options), not folds)


def print_delivery(delivery: Delivery | None, with_scores: bool = True) -> None:
    if delivery is None:
        return
    if with_scores:
        print(f"{delivery.assessment.split.capitalize()} {delivery.assessment.scores.headline}")
    print(f"Saved {delivery.folder}\nReport {delivery.folder / REPORT}")
    log.info("Next: kimcnn predict %s 'a text to label'", shlex.quote(str(delivery.folder.parent)))


def _check(args: argparse.Namespace) -> None:
    """All that can be refused before any data is read."""
    resolve(args.recipe or DEFAULT_RECIPE, **flags.choices(args))
    if args.init_from:
        find_version(args.init_from)
        if args.recipe:
            raise KimCNNError("A continued model keeps its recipe. Drop --recipe or --init-from.")
    if args.folds is not None:
        require("--folds", args.folds, whole(2))
        if args.distribute or args.resume:
            raise KimCNNError("--folds goes with neither --distribute nor --resume. Drop one.")


def _print_folds(results: Iterable[Scores]) -> list[FoldScores]:
    folds = []
    for scores in results:
        folds.append(FoldScores(scores.count, scores.accuracy, scores.macro_f1))
        print(f"Fold {len(folds)} {scores.headline}", flush=True)
    accuracies = [fold.accuracy for fold in folds]
    mean, spread = statistics.mean(accuracies), statistics.stdev(accuracies)
    print(f"Mean accuracy {mean:.2%} ± {spread:.2%} over {len(folds)} folds", flush=True)
    return folds
