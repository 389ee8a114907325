"""List the labels that are probably wrong, the most doubtful first."""

import argparse
from pathlib import Path

from kimcnn_tf.cli import flags, inputs, output
from kimcnn_tf.config import QUICK_FOLDS
from kimcnn_tf.errors import integer, require
from kimcnn_tf.progress import logger

log = logger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser, required=True)
    inputs.add_multi_label(parser)
    parser.add_argument(
        "--folds",
        metavar="K",
        type=int,
        default=QUICK_FOLDS,
        help="the number of models to train (default: %(default)s)",
    )
    flags.add_formats(parser)
    parser.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        help="write the whole table with suggested_label and doubt, to a .csv or .jsonl file in "
        "which you can correct the labels",
    )
    flags.add_overwrite(parser)
    flags.add_settings(parser)
    parser.set_defaults(dev=None, test=None)


def run(args: argparse.Namespace) -> None:
    """Cross-validate on the data, and print the rows whose labels are in doubt."""
    require("--folds", args.folds, integer(2))
    inputs.check_settings(args)
    flags.check_table_out(args)
    flags.check_outputs(args, args.out, inputs=args.data or ())
    from kimcnn_tf.files.write_back import Addition, check_one_table, write_audited

    splits = inputs.read_files(args) or inputs.load_named(args.dataset)
    if args.out:
        check_one_table(splits.train, args.out)
    task = inputs.read_task(args, splits)
    from kimcnn_tf.training.held_out import LabelIssue, audit

    issues = audit(task, args.folds)
    num_conflicts = sum(bool(issue.conflicts) for issue in issues)
    log.info(
        f"{len(issues):,} of {len(splits.train):,} rows are doubtful. {num_conflicts:,} have a "
        "text that also occurs with another label, in the rows listed under conflicts."
    )
    if args.out:
        doubtful = (
            Addition(
                line=each.line,
                text=each.text.encode(),
                cells=[each.suggested, round(each.score, 3)],
            )
            for each in issues
        )
        write_audited(args.out, splits.train, doubtful, args.overwrite)
        log.info(
            f"Wrote {args.out}. Correct its labels, and train on it with no flags but the columns'."
        )
    output.print_records(LabelIssue, issues, args.json, args.csv)
