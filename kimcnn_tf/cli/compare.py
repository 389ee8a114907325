"""Compare two models on labelled texts. Exits with 1 if NEW is significantly worse."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_predictor, read_scored

if TYPE_CHECKING:
    from kimcnn_tf.analysis.compare import Comparison

SHOWN = 5


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=Path, help="the model in use")
    parser.add_argument("new", metavar="NEW", type=Path, help="the candidate")
    flags.add_data(parser, required=True)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    old, new = open_predictor(args.old), open_predictor(args.new)
    from kimcnn_tf.analysis.compare import compare

    result = compare(old, new, read_scored(args, new.model))
    # The status is a gate, so it must outlive a reader such as `head`.
    with output.until_closed():
        if args.json:
            output.print_json(asdict(result))
        else:
            _print(result)
    return int(result.worse)


def _print(result: Comparison) -> None:
    from kimcnn_tf.analysis.compare import SIGNIFICANCE

    models = {"old": result.old, "new": result.new}
    rows = [[name, f"{it.accuracy:.2%}", f"{it.macro_f1:.4f}"] for name, it in models.items()]
    output.print_table([[f"{result.count:,} texts", "accuracy", "macro-F1"], *rows])
    for title, changes in ("Broken", result.broken_examples), ("Fixed", result.fixed_examples):
        if changes:
            print(f"\n{title}")
            rows = [
                [*map(output.labels, (c.label, c.old, c.new)), output.short(c.text)]
                for c in changes[:SHOWN]
            ]
            output.print_table([["true", "old", "new", "text"], *rows], numbers=False)
    if declines := result.worse_classes:
        print(f"\nClasses that got worse: {len(declines):,}")
        rows = [
            [str(d.label), f"{d.old_f1:.3f}", f"{d.new_f1:.3f}", str(d.support)]
            for d in declines[: 2 * SHOWN]
        ]
        output.print_table([["class", "old f1", "new f1", "support"], *rows])
    for title, labels in ("New", result.new_classes), ("Lost", result.lost_classes):
        if labels:
            print(f"\n{title} classes: {output.printable(output.labels(labels))}")
    verdict = "The difference may be chance"
    if result.p_value < SIGNIFICANCE:
        verdict = f"The new model is significantly {'worse' if result.worse else 'better'}"
    print(
        f"\n{result.fixed:,} fixed, {result.broken:,} broken. "
        f"{verdict} (exact McNemar test, p = {result.p_value:.3g})."
    )
