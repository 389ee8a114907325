"""Score a saved model on labelled texts."""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.inputs import open_version, read_evaluation_data

if TYPE_CHECKING:
    from kimcnn_tf.scoring.evaluation import Evaluation
    from kimcnn_tf.scoring.scores import Scores

# As many confused pairs as fit on a screen.
MAX_CONFUSIONS_PRINTED = 15
# The columns and lines to assume when the output is not a terminal.
DEFAULT_TERMINAL_SIZE = (100, 24)


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_data(parser, required=True)
    flags.add_positive(parser)
    target = parser.add_mutually_exclusive_group()
    target.add_argument(
        "--precision",
        metavar="P",
        type=float,
        help="find the threshold at which this share of the labels given to new texts should be "
        "correct, such as 0.95; with a positive class, of that class's labels",
    )
    target.add_argument(
        "--recall",
        metavar="R",
        type=float,
        help="find the threshold at which this share of the positive class's texts should get it",
    )
    target.add_argument(
        "--threshold",
        metavar="P",
        type=float,
        help="measure this threshold: the positive class's, or else that for abstaining",
    )
    parser.add_argument(
        "--out-of-scope",
        metavar="FILE",
        type=Path,
        action="append",
        help="texts that belong to no class, on which the model should abstain",
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(args: argparse.Namespace) -> None:
    """Print the scores, and the operating point if there is a threshold."""
    version = open_version(args.model)
    from kimcnn_tf.runtime.predictor import Predictor
    from kimcnn_tf.scoring.evaluation import evaluate
    from kimcnn_tf.scoring.metrics import warn_if_trained_on, with_present_labels

    examples = with_present_labels(version.model, read_evaluation_data(args, version.model))
    predictor = Predictor(version.model, version.table)
    warn_if_trained_on(version.model, examples)
    out_of_scope = None
    if args.out_of_scope:
        out_of_scope = flags.unlabelled_texts(args.out_of_scope, args, version.model.text_columns)
    evaluation = evaluate(
        predictor,
        examples,
        args.precision,
        args.threshold,
        out_of_scope,
        args.positive,
        args.recall,
    )
    if args.json:
        _print_json(evaluation)
        return
    scores = evaluation.scores
    for line in _summary(evaluation, args):
        print(output.printable(line))
    print()
    _print_class_scores(evaluation)
    _print_confusions(scores)


def _print_json(evaluation: Evaluation) -> None:
    """Print one JSON object. The matrix may have millions of cells, so it goes row by row."""
    scores = evaluation.scores
    result = evaluation.as_json(with_matrix=False)
    if scores.confusion_matrix is None:
        output.print_json(result | {"confusion_matrix": None})
        return
    print(json.dumps(result).removesuffix("}"), end=', "confusion_matrix": [')
    for number, row in enumerate(scores.confusion_matrix.json_rows()):
        print(", " if number else "", row, sep="", end="")
    print("]}")


def _summary(evaluation: Evaluation, args: argparse.Namespace) -> list[str]:
    """Return the lines above the tables."""
    lines = [evaluation.scores.headline, *evaluation.scores.remarks]
    if point := evaluation.point:
        lines += [point.headline, *point.shortfalls(args.precision or point.precision or 0)]
    if positive := evaluation.positive:
        lines += positive.lines
    if positive and evaluation.is_chosen:
        flags = ["--positive", str(positive.label), "--threshold", repr(positive.threshold)]
        command = shlex.join(["kimcnn", "export", str(args.model), *flags])
        lines.append(f"These rows chose it, so new ones may score less. To store it: {command}")
    if evaluation.unsupported_reason:
        lines.append(f"No threshold. {evaluation.unsupported_reason}")
    return lines


def _print_class_scores(evaluation: Evaluation) -> None:
    table = [["class", "precision", "recall", "f1", "support", "average precision"]]
    for row in evaluation.scores.per_class:
        figures = [f"{each:.3f}" for each in (row.precision, row.recall, row.f1)]
        table.append([str(row.label), *figures, str(row.support), f"{row.average_precision:.3f}"])
    if evaluation.point:
        table[0] += ["precision at threshold", "recall at threshold"]
        for cells, own in zip(table[1:], evaluation.point.by_class, strict=True):
            cells += ["-" if own.precision is None else f"{own.precision:.3f}", f"{own.recall:.3f}"]
    output.print_table(table)


def _print_confusions(scores: Scores) -> None:
    """Print the confusion matrix if it fits the terminal, and otherwise the most confused pairs."""
    if not scores.confusion_matrix:
        return
    if _matrix_width(scores) <= shutil.get_terminal_size(DEFAULT_TERMINAL_SIZE).columns:
        labels = [row.label for row in scores.per_class]
        matrix = scores.confusion_matrix.to_lists()
        rows = [[label, *row] for label, row in zip(labels, matrix, strict=True)]
        print("\nConfusion matrix: rows are true classes, and columns are predicted classes")
        output.print_table([["", *labels], *rows])
        return
    rows = [
        [pair.true_label, pair.predicted_label, pair.num_texts]
        for pair in scores.confusions(MAX_CONFUSIONS_PRINTED)
    ]
    if rows:
        print("\nThe most confused pairs (--json has the whole matrix)")
        output.print_table([["true", "predicted", "texts"], *rows], align_right=False)


def _matrix_width(scores: Scores) -> int:
    """Return the most terminal columns that the confusion matrix can need."""
    label_widths = [output.display_width(str(row.label)) for row in scores.per_class]
    count_width = len(str(scores.count))
    column_widths = [len(output.COLUMN_GAP) + max(width, count_width) for width in label_widths]
    return max(label_widths) + sum(column_widths)
