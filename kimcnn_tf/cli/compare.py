"""Compare two models on labelled texts. The exit status is 1 if NEW is significantly worse."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_predictor, read_evaluation_data

if TYPE_CHECKING:
    from kimcnn_tf.analysis.compare import ChangedPrediction, ClassRegression, Comparison
    from kimcnn_tf.data.labels import Label

# These keep the result to about one screen. --json has more.
MAX_EXAMPLES_SHOWN = 5
MAX_CLASSES_SHOWN = 10


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=Path, help="the model that is in use")
    parser.add_argument("new", metavar="NEW", type=Path, help="the model that may replace it")
    flags.add_data(parser, required=True)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(args: argparse.Namespace) -> int:
    """Print the comparison, and return the exit status."""
    old = open_predictor(args.old)
    new = open_predictor(args.new)
    from kimcnn_tf.analysis.compare import compare

    comparison = compare(old, new, read_evaluation_data(args, new.model))
    # Scripts rely on the status, so return it even if a reader such as `head` closes the pipe.
    with output.ignore_broken_pipe():
        if args.json:
            output.print_json(asdict(comparison))
        else:
            _print_comparison(comparison)
    return int(comparison.worse)


def _print_comparison(comparison: Comparison) -> None:
    """Print the scores, what changed, and the verdict."""
    output.print_table(
        [
            [f"{comparison.count:,} texts", "accuracy", "macro-F1"],
            ["old", f"{comparison.old.accuracy:.2%}", f"{comparison.old.macro_f1:.4f}"],
            ["new", f"{comparison.new.accuracy:.2%}", f"{comparison.new.macro_f1:.4f}"],
        ]
    )
    _print_examples("Broken", comparison.broken_examples)
    _print_examples("Fixed", comparison.fixed_examples)
    _print_regressions(comparison.worse_classes)
    _print_classes("New classes", comparison.new_classes)
    _print_classes("Lost classes", comparison.lost_classes)
    print(
        f"\n{comparison.fixed:,} fixed, {comparison.broken:,} broken. "
        f"{_verdict(comparison)} (exact McNemar test, p = {comparison.p_value:.3g})."
    )


def _print_examples(title: str, changes: list[ChangedPrediction]) -> None:
    """Print the first few texts whose prediction changed, if there are any."""
    if not changes:
        return
    rows = [["true", "old", "new", "text"]]
    for change in changes[:MAX_EXAMPLES_SHOWN]:
        labels = [output.join_labels(label) for label in (change.label, change.old, change.new)]
        rows.append([*labels, output.shorten(change.text)])
    print(f"\n{title}")
    output.print_table(rows, align_right=False)


def _print_regressions(regressions: list[ClassRegression]) -> None:
    """Print the classes whose F1 fell most, if there are any."""
    if not regressions:
        return
    rows = [["class", "old f1", "new f1", "support"]]
    for row in regressions[:MAX_CLASSES_SHOWN]:
        rows.append([str(row.label), f"{row.old_f1:.3f}", f"{row.new_f1:.3f}", str(row.support)])
    print(f"\nClasses that got worse ({len(regressions):,} in all)")
    output.print_table(rows)


def _print_classes(title: str, classes: list[Label]) -> None:
    if classes:
        print(f"\n{title}: {output.printable(output.join_labels(classes))}")


def _verdict(comparison: Comparison) -> str:
    from kimcnn_tf.analysis.compare import SIGNIFICANCE

    if comparison.p_value >= SIGNIFICANCE:
        return "The difference may be chance"
    if comparison.worse:
        return "The new model is significantly worse"
    return "The new model is significantly better"
