"""Score a saved model on labelled texts."""

from __future__ import annotations

import argparse
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_version, read_scored
from kimcnn_tf.progress import logger

if TYPE_CHECKING:
    from kimcnn_tf.analysis.metrics import Scores

log = logger(__name__)

CONFUSIONS = 15


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_data(parser, required=True)
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--precision",
        metavar="P",
        type=float,
        help="find the threshold at which this share of answers is right",
    )
    add("--threshold", metavar="P", type=float, help="report on this threshold")
    add = parser.add_argument
    add("--out-of-scope", metavar="FILE", type=Path, help="texts that no class should get")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    version = open_version(args.model)
    from kimcnn_tf.analysis.abstention import operating_point
    from kimcnn_tf.analysis.metrics import decide, score, warn_if_trained_on
    from kimcnn_tf.runtime.predictor import Predictor

    examples, predictor = read_scored(args, version.model), Predictor(version.model, version.table)
    warn_if_trained_on(version.model, examples)
    if args.dataset and "folds" in version.record and version.model.trained_on is None:
        log.warning("This model was trained after --folds, on all its rows: it may know these.")
    decisions = decide(predictor, examples)
    outside = flags.other_texts([args.out_of_scope], args) if args.out_of_scope else None
    scores, found = (
        score(decisions),
        operating_point(predictor, decisions, args.precision, args.threshold, outside),
    )
    if args.json:
        output.print_json(asdict(scores) | (asdict(found) if found else {}))
    else:
        print(scores.headline, *([found.headline] if found else []), "", sep="\n")
        _print_classes(scores)


def _print_classes(scores: Scores) -> None:
    rows = [
        [c.label, *(f"{value:.3f}" for value in (c.precision, c.recall, c.f1)), c.support]
        for c in scores.per_class
    ]
    output.print_table([["class", "precision", "recall", "f1", "support"], *rows])
    if not scores.confusion_matrix:
        return
    labels = [c.label for c in scores.per_class]
    widths = [output.width(str(c.label)) for c in scores.per_class]
    needed = max(widths) + sum(2 + max(width, len(str(scores.count))) for width in widths)
    if needed <= shutil.get_terminal_size((100, 24)).columns:
        print("\nConfusion matrix: true classes down, predicted classes across")
        rows = [[label, *row] for label, row in zip(labels, scores.confusion_matrix, strict=True)]
        output.print_table([["", *labels], *rows])
    elif pairs := scores.confusions(CONFUSIONS):
        print("\nThe most confused pairs (--json has the whole matrix)")
        output.print_table([("true", "predicted", "texts"), *pairs], numbers=False)
