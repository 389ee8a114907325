"""Train a model and save it for TF Serving."""

from __future__ import annotations

import argparse
import logging
import shlex
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kimcnn_tf.cli import flags, inputs
from kimcnn_tf.cli.evaluate import headline
from kimcnn_tf.cli.startup import open_model, start_tensorflow
from kimcnn_tf.config import DEFAULT_RECIPE, Settings, require, resolve, whole
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.serving.versions import find_version, prepare

if TYPE_CHECKING:
    from kimcnn_tf.data.examples import Splits
    from kimcnn_tf.model.trained import Trained

log = logging.getLogger(__name__)

CHECKPOINTS = ".checkpoints"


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
    files = inputs.read_files(args)
    start_tensorflow()
    from kimcnn_tf.training.devices import make_strategy, reporting_lost_workers
    from kimcnn_tf.training.transfer import continued_settings

    strategy = make_strategy(args.distribute)
    parent = open_model(args.init_from) if args.init_from else None
    splits = files or inputs.load_named(args.dataset)
    if parent:
        settings = continued_settings(parent, **flags.choices(args))
    else:
        settings = resolve(args.recipe or DEFAULT_RECIPE, splits.name, **flags.choices(args))

    record = {}
    if args.folds:
        prepare(inputs.base_path(args, splits))
        record["folds"] = _cross_validate(args, splits, settings, parent)
    else:
        splits = splits.with_test(settings.seed)
    with reporting_lost_workers(strategy):
        train_and_save(args, splits, settings, record, parent, strategy)


def train_and_save(
    args: argparse.Namespace,
    splits: Splits,
    settings: Settings,
    record: dict[str, Any],
    parent: Trained | None = None,
    strategy: Any = None,
) -> None:
    from kimcnn_tf.analysis.assess import assess
    from kimcnn_tf.serving.folder import REPORT, save
    from kimcnn_tf.training.checkpoint import Checkpoints
    from kimcnn_tf.training.devices import is_chief, make_strategy
    from kimcnn_tf.training.fit import fit
    from kimcnn_tf.training.tensorboard import log_to

    strategy = strategy or make_strategy(None)
    base, chief = inputs.base_path(args, splits), is_chief(strategy)
    if chief:
        prepare(base)
    checkpoints = Checkpoints(base / CHECKPOINTS, args.resume, strategy)
    try:
        result = fit(
            splits,
            settings,
            args.vectors,
            parent=parent,
            strategy=strategy,
            checkpoints=checkpoints,
            on_epoch=log_to(args.tensorboard) if args.tensorboard and chief else None,
        )
        if not chief:
            return
        result.trained.record.update(record)
        trained = assess(result, splits)
        folder = save(trained, base)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("To go on, run `kimcnn train` as before, with --resume.") from None
    checkpoints.discard()

    scores = trained.record["scores"]
    if not args.folds:
        print(f"{scores['split'].capitalize()} {headline(scores)}")
    print(f"Saved {folder}\nReport {folder / REPORT}")
    log.info("Next: kimcnn predict %s 'a text to label'", shlex.quote(str(base)))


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


def _cross_validate(
    args: argparse.Namespace, splits: Splits, settings: Settings, parent: Trained | None
) -> list[dict[str, float]]:
    from kimcnn_tf.experiments.folds import cross_validate

    if splits.test is not None:
        raise KimCNNError(
            f"--folds is for data without a test split; {splits.name} has one. Drop it."
        )
    folds = []
    for scores in cross_validate(splits, settings, args.vectors, args.folds, parent):
        folds.append({name: scores[name] for name in ("count", "accuracy", "macro_f1")})
        print(f"Fold {len(folds)} {headline(scores)}", flush=True)
    accuracies = [fold["accuracy"] for fold in folds]
    mean, spread = statistics.mean(accuracies), statistics.stdev(accuracies)
    print(f"Mean accuracy {mean:.2%} ± {spread:.2%} over {len(folds)} folds", flush=True)
    return folds
