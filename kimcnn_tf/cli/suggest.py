"""Pick the unlabelled texts that are most worth labelling next."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.inputs import open_version
from kimcnn_tf.config import SUGGESTIONS
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import row_as_json, rows_as_csv
from kimcnn_tf.files.layout import (
    PREDICTED_LABEL,
    PREDICTED_SCORE,
    TEXT_COLUMNS,
    column_key,
    names_beside,
)
from kimcnn_tf.progress import logger
from kimcnn_tf.writing import atomic_write, require_new

if TYPE_CHECKING:
    from kimcnn_tf.insight.suggest import Candidate

log = logger(__name__)

SHEET_SUFFIXES = (".csv", ".jsonl")


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser, may_follow_input=True)
    parser.add_argument(
        "--input", metavar="FILE", type=Path, nargs="+", required=True, help=flags.INPUT_HELP
    )
    parser.add_argument(
        "--count",
        metavar="N",
        type=int,
        default=SUGGESTIONS,
        help="how many texts to pick (default: %(default)s)",
    )
    parser.add_argument(
        "--keep-columns", action="store_true", help="copy the input's other columns to the output"
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        help="write a new .csv or .jsonl file, with an empty label column for a person to fill",
    )
    flags.add_formats(parser)
    flags.add_file_options(parser, labelled=False)


def run(args: argparse.Namespace) -> None:
    """Print the suggested texts, the least certain first, or write them to a labelling sheet."""
    flags.find_model(args)
    if args.out:
        _check_sheet_path(args.out)
    version = open_version(args.model)
    from kimcnn_tf.files.read import read_rows
    from kimcnn_tf.insight.suggest import Suggestion, rare_classes, suggest
    from kimcnn_tf.runtime.predictor import Predictor

    predictor = Predictor(version.model, version.table)
    options = flags.file_options(args, predictor.model.text_columns)
    rows = read_rows(args.input, options, args.keep_columns)
    suggested = suggest(predictor, rows, args.count, rare_classes(version))
    if args.out:
        _write_sheet(args.out, suggested)
        log.info(
            f"Wrote {len(suggested):,} texts to {args.out}. Fill its label column, then add the "
            "file to the --data of `kimcnn train`."
        )
    if args.json or args.csv or not args.out:
        output.print_records(
            Suggestion,
            [each.suggestion for each in suggested],
            as_json=args.json,
            as_csv=args.csv,
            input_columns=[each.row.others for each in suggested],
        )


def _check_sheet_path(path: Path) -> None:
    """Refuse a format that cannot be written, and a file that may hold someone's labels."""
    if path.suffix.lower() not in SHEET_SUFFIXES:
        raise KimCNNError(f"--out must end in .csv or .jsonl; got {path}. Change its suffix.")
    require_new(path)


def _write_sheet(path: Path, suggested: Sequence[Candidate]) -> None:
    """Write the whole labelling sheet, or nothing."""
    if not suggested:
        raise KimCNNError(
            "No text is left to suggest: each is empty, or the model has trained on it. "
            "Give --input other texts."
        )
    text_names = list(dict.fromkeys(name for each in suggested for name, _ in each.row.parts))
    rows = [_sheet_row(each, text_names) for each in suggested]
    if path.suffix.lower() == ".csv":
        content = rows_as_csv(rows, list(rows[0]))
        if not content.isascii():  # without the mark, Excel does not take a file for UTF-8
            content = f"\ufeff{content}"
    else:
        content = "".join(map(row_as_json, rows))
    with atomic_write(path, overwrite=False) as file:
        file.write(content.encode(errors="replace"))


def _sheet_row(candidate: Candidate, text_names: Sequence[str]) -> dict[str, Any]:
    """Return a row of the sheet: its line, the input's other columns, the text and the labels.

    Args:
        text_names: The input's text columns, if it has several. They stay apart in the sheet.
    """
    suggestion = candidate.suggestion
    texts = {"text": suggestion.text}
    labels: dict[str, Any] = {
        "label": "",
        PREDICTED_LABEL: suggestion.predicted_label,
        PREDICTED_SCORE: round(suggestion.predicted_score, 6),
    }
    if text_names:
        # Among several files, one may have its whole text in one column.
        parts = dict(candidate.row.parts) or {text_names[0]: suggestion.text}
        names = names_beside(text_names, ["line", *labels, TEXT_COLUMNS])
        texts = {new: parts.get(old, "") for new, old in zip(names, text_names, strict=True)}
        labels[TEXT_COLUMNS] = names
    cells = {"line": suggestion.line} | texts | labels
    # The reader takes "Label" for "label", so such a column is renamed too.
    row = output.with_input_columns(candidate.row.others, cells, key=column_key)
    return {"line": suggestion.line} | row
