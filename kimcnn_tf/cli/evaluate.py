"""Score a saved model on labelled texts."""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.inputs import open_version, read_evaluation_data
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.layout import PREDICTED_LABEL, PREDICTED_LABELS, PREDICTED_SCORE
from kimcnn_tf.progress import logger, require_package
from kimcnn_tf.writing import atomic_write

if TYPE_CHECKING:
    from kimcnn_tf.data.examples import Examples
    from kimcnn_tf.scoring.diagnosis import ExplainedConfusion, Slice
    from kimcnn_tf.scoring.evaluation import Evaluation
    from kimcnn_tf.scoring.metrics import Decisions
    from kimcnn_tf.scoring.scores import Scores

log = logger(__name__)

# As many confused pairs as fit on a screen.
MAX_CONFUSIONS_PRINTED = 15
MAX_SLICES_PRINTED = 50
EXPLAINED_CONFUSIONS_PRINTED = 3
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
    parser.add_argument(
        "--by", metavar="COLUMN", help="score each value of this column, or each month of its dates"
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        help="write the mistakes with all their columns, the most confident first, to a .csv or "
        ".jsonl file",
    )
    parser.add_argument("--report", metavar="FILE", type=Path, help="write the report, as HTML")
    flags.add_overwrite(parser)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(args: argparse.Namespace) -> None:
    """Print the scores, and the operating point if there is a threshold."""
    _check_flags(args)
    version = open_version(args.model)
    from kimcnn_tf.runtime.predictor import Predictor
    from kimcnn_tf.scoring.diagnosis import explain_confusions, find_pushes
    from kimcnn_tf.scoring.evaluation import evaluate
    from kimcnn_tf.scoring.metrics import warn_if_trained_on, with_present_labels

    examples = with_present_labels(
        version.model, read_evaluation_data(args, version.model, args.by)
    )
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
    decisions = evaluation.decisions
    explained = []
    if args.report or not args.json:
        explained = explain_confusions(decisions, find_pushes(predictor, examples, decisions))
    slices = evaluation.slices
    if args.out:
        _write_mistakes(examples, decisions, args)
    if args.report:
        from kimcnn_tf.scoring.report import render_evaluation

        name = args.dataset or ", ".join(path.name for path in args.data)
        page = render_evaluation(predictor, name, examples, evaluation, explained)
        with atomic_write(args.report, args.overwrite, private=True) as file:
            file.write(page.encode(errors="replace"))
        log.info(f"Report {args.report}")
    if args.json:
        _print_json(evaluation)
        return
    scores = evaluation.scores
    for line in _summary(evaluation, args):
        print(output.printable(line))
    print()
    _print_class_scores(evaluation)
    _print_slices(slices, args.by, "exact match" if scores.multi_label else "accuracy")
    _print_confusions(scores)
    _print_phrases(explained[:EXPLAINED_CONFUSIONS_PRINTED])


def _check_flags(args: argparse.Namespace) -> None:
    """Refuse a bad flag before the model is loaded."""
    flags.check_table_out(args)
    flags.check_outputs(
        args, args.out, args.report, inputs=[*(args.data or ()), *(args.out_of_scope or ())]
    )
    if args.by and not args.data:
        raise KimCNNError("--by names a column of your own files. Add --data FILE.")
    if args.report and args.report.suffix.lower() not in (".html", ".htm"):
        raise KimCNNError(f"--report must be a file whose name ends in .html; got {args.report}.")
    if args.report:
        require_package("jinja2", "--report")


def _write_mistakes(examples: Examples, decisions: Decisions, args: argparse.Namespace) -> None:
    from kimcnn_tf.files.write_back import Addition, write_rows

    rows = decisions.most_confident(~decisions.exact_match)
    names = [PREDICTED_LABELS if decisions.multi_label else PREDICTED_LABEL, PREDICTED_SCORE]
    additions = (
        Addition(
            line=examples.line_of(row),
            text=examples.texts[row],
            cells=[decisions.names(decisions.given, row), round(score, 6)],
        )
        for row, score in zip(rows.tolist(), decisions.answers.scores[rows].tolist(), strict=True)
    )
    write_rows(args.out, examples, names, additions, args.overwrite)
    log.info(f"Wrote {len(rows):,} mistakes to {args.out}")


def _print_slices(slices: Mapping[str, Slice], column: str, score_name: str) -> None:
    if not slices:
        return
    table = [[column, "texts", score_name, "95% interval", "macro-F1"]]
    for value, own in list(slices.items())[:MAX_SLICES_PRINTED]:
        interval = " to ".join(f"{end:.1%}" for end in own.accuracy_interval)
        figures = [f"{own.count:,}", f"{own.accuracy:.1%}", interval, f"{own.macro_f1:.3f}"]
        table.append([output.shorten(value) or "(empty)", *figures])
    print()
    output.print_table(table)
    if len(slices) > MAX_SLICES_PRINTED:
        print(f"--json has all {len(slices):,} values.")


def _print_phrases(explained: Sequence[ExplainedConfusion]) -> None:
    if explained:
        print("\nThe phrases that pushed texts the wrong way")
    for confusion in explained:
        phrases = ", ".join(f'"{output.shorten(each.phrase)}"' for each in confusion.phrases)
        pair = f"{confusion.true_label} taken for {confusion.predicted_label}"
        print(output.printable(f"{pair} ({confusion.count:,}): {phrases}"))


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
