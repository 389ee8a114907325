"""List the labels that are probably wrong, the most doubtful first."""

from __future__ import annotations

import argparse

from kimcnn_tf.cli import flags, inputs, output
from kimcnn_tf.config import DEFAULT_RECIPE, QUICK_FOLDS, resolve
from kimcnn_tf.progress import logger
from kimcnn_tf.rules import require, whole
from kimcnn_tf.startup import start_tensorflow

log = logger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser, required=True)
    inputs.add_multi_label(parser)
    add = parser.add_argument
    add(
        "--folds",
        metavar="K",
        type=int,
        default=QUICK_FOLDS,
        help="models to train (default: %(default)s)",
    )
    flags.add_formats(parser)
    flags.add_settings(parser)
    parser.set_defaults(dev=None, test=None)


def run(args: argparse.Namespace) -> None:
    require("--folds", args.folds, whole(2))
    settings = resolve(args.recipe or DEFAULT_RECIPE, args.dataset, **flags.choices(args))
    files = inputs.read_files(args)
    start_tensorflow()
    from kimcnn_tf.experiments.audit import LabelIssue, audit
    from kimcnn_tf.training.train import Origin

    splits = files or inputs.load_named(args.dataset)
    doubts = audit(splits, settings, Origin(args.vectors), args.folds)
    conflicts = sum(bool(doubt.conflicts) for doubt in doubts)
    log.info(
        f"{len(doubts):,} of {len(splits.train):,} rows are doubtful. {conflicts:,} have a text "
        "that also occurs with another label (conflicts)."
    )
    output.print_records(LabelIssue, doubts, args.json, args.csv)
