"""Compare two models on labelled texts. The exit status is 1 if NEW fails the gate."""

from __future__ import annotations

import argparse
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.inputs import open_predictor, read_evaluation_data
from kimcnn_tf.config import METRICS
from kimcnn_tf.errors import POINTS, PROBABILITY, require

if TYPE_CHECKING:
    from kimcnn_tf.data.labels import Label
    from kimcnn_tf.scoring.compare import (
        ChangedPrediction,
        ClassRegression,
        Comparison,
    )
    from kimcnn_tf.scoring.gate import OverallScores

# These keep the result to about one screen. --json has more.
MAX_EXAMPLES_SHOWN = 5
MAX_CLASSES_SHOWN = 10


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=Path, help="the model that is in use")
    parser.add_argument("new", metavar="NEW", type=Path, help="the model that may replace it")
    flags.add_data(parser, required=True)
    parser.add_argument(
        "--metric",
        choices=METRICS,
        type=str.lower,
        help="the score to judge (default: a positive class's F1, or accuracy, or micro-f1)",
    )
    parser.add_argument(
        "--max-drop",
        metavar="POINTS",
        type=float,
        help="fail if the score falls by more than this many percentage points, such as 2 "
        "(default: fail if it falls significantly); the rows must also rule out a drop of 5 "
        "points, or of this many if that is more",
    )
    parser.add_argument(
        "--min-coverage",
        metavar="SHARE",
        type=float,
        help="fail if NEW, under its stored threshold, labels less than this share of the texts, "
        "such as 0.8 (default: half of OLD's share)",
    )
    parser.add_argument(
        "--map-labels",
        metavar="FILE",
        type=Path,
        help="the table that NEW was trained with, to confirm that it should retire those classes",
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(args: argparse.Namespace) -> int:
    """Print the comparison, and return the exit status."""
    _check_flags(args)
    old = open_predictor(args.old)
    new = open_predictor(args.new)
    from kimcnn_tf.files.class_list import read_label_map
    from kimcnn_tf.scoring.compare import compare
    from kimcnn_tf.scoring.gate import Gate

    gate = Gate(
        max_drop=args.max_drop,
        min_coverage=args.min_coverage,
        metric=args.metric,
        label_map=read_label_map(args.map_labels, args.encoding) if args.map_labels else None,
    )
    comparison = compare(old, new, read_evaluation_data(args, new.model), gate)
    # Scripts rely on the status, so return it even if a reader such as `head` closes the pipe.
    with output.ignore_broken_pipe():
        if args.json:
            output.print_json(asdict(comparison))
        else:
            _print_comparison(comparison)
    return int(not comparison.passed)


def _check_flags(args: argparse.Namespace) -> None:
    """Refuse a bad flag before the models are loaded."""
    if args.max_drop is not None:
        require("--max-drop", args.max_drop, POINTS)
    if args.min_coverage is not None:
        require("--min-coverage", args.min_coverage, PROBABILITY)


def _print_comparison(comparison: Comparison) -> None:
    """Print the scores, what changed, and the verdict."""
    if comparison.old is None or comparison.new is None:  # no text is new to both
        print(_verdict(comparison))
        return
    output.print_table(
        [
            [
                f"{comparison.count:,} texts",
                "micro-F1" if comparison.new.accuracy is None else "accuracy",
                "macro-F1",
                "threshold",
                "precision",
                "coverage",
            ],
            ["old", *_score_cells(comparison.old)],
            ["new", *_score_cells(comparison.new)],
        ]
    )
    for name, scores in {"old": comparison.old, "new": comparison.new}.items():
        if scores.positive:
            print(output.printable(f"{name}: {scores.positive.lines[0]}"))
    _print_examples("Broken", comparison.broken_examples)
    _print_examples("Fixed", comparison.fixed_examples)
    _print_regressions(comparison.worse_classes)
    _print_classes("New classes", comparison.new_classes)
    _print_classes("Lost classes", comparison.lost_classes)
    _print_classes("Retired classes", comparison.retired_classes)
    for group in comparison.merged_classes:
        _print_classes("Merged classes", group)
    is_f1 = comparison.metric.startswith(("Macro-F1", "F1")) or (
        comparison.metric == "Micro-F1" and comparison.new.accuracy is None
    )
    test = f"z-test of the {comparison.metric}" if is_f1 else "exact McNemar test"
    print(
        f"\n{comparison.fixed:,} fixed, {comparison.broken:,} broken. "
        f"{_significance(comparison)} ({test}, p = {comparison.p_value:.3g})."
    )
    print(_verdict(comparison))


def _score_cells(scores: OverallScores) -> list[str]:
    """Return one model's row of the table of scores."""
    stored = scores.positive.threshold if scores.positive else scores.threshold
    threshold = "none" if stored is None else f"{stored:.4f}"
    precision = "-" if scores.precision is None else f"{scores.precision:.2%}"
    return [
        f"{scores.micro_f1:.4f}" if scores.accuracy is None else f"{scores.accuracy:.2%}",
        f"{scores.macro_f1:.4f}",
        threshold,
        precision,
        f"{scores.coverage:.2%}",
    ]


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
    """Return whether the new model passed, with the reasons for a failure or for doubt."""
    if not comparison.passed:
        return output.printable(" ".join(["Failed.", *comparison.failures]))
    if comparison.drop > 0:
        name = re.sub("^[AEM]", lambda first: first[0].lower(), comparison.metric)
        return output.printable(f"Passed, but {name} fell by {comparison.drop:.2f} points.")
    return "Passed."


def _significance(comparison: Comparison) -> str:
    from kimcnn_tf.scoring.gate import SIGNIFICANCE

    if comparison.p_value >= SIGNIFICANCE:
        return "The difference may be chance"
    if comparison.worse:
        return "The new model is significantly worse"
    return "The new model is significantly better"
