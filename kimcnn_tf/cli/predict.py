"""Label texts with a saved model."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_predictor
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.rules import PROBABILITY, require, whole

if TYPE_CHECKING:
    from kimcnn_tf.analysis.predictions import Prediction
    from kimcnn_tf.data.files.read import TextRow

Results = Iterable[tuple["TextRow", "Prediction"]]


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_texts(parser)
    add = parser.add_argument
    add("--top-k", metavar="K", type=int, help="also give the K likeliest classes")
    add(
        "--threshold",
        metavar="P",
        type=float,
        help="below this score, give no label (default: the model's own)",
    )
    add("--keep-columns", action="store_true", help="pass the input's other columns through")
    flags.add_formats(parser)


def run(args: argparse.Namespace) -> None:
    require("--threshold", args.threshold or 0, PROBABILITY)
    if args.top_k is not None:
        require("--top-k", args.top_k, whole(1))
    if args.keep_columns and not args.input:
        raise KimCNNError("--keep-columns needs a table to take them from. Add --input FILE.")
    batches = flags.text_rows(args, args.keep_columns)
    predictor = open_predictor(args.model)
    from kimcnn_tf.analysis.predictions import predictions

    results = (
        pair
        for rows in batches
        for pair in zip(
            rows,
            predictions(predictor, [row.text for row in rows], args.top_k, args.threshold),
            strict=True,
        )
    )
    if args.json:
        for row, result in results:
            text = {"text": row.text} if args.keep_columns else {}
            output.print_json(_joined(row.others, text | result.as_json()))
    elif args.csv:
        output.print_csv(_joined(row.others, _cells(row.text, result)) for row, result in results)
    else:
        _print_table(results, max(output.width(str(label)) for label in predictor.model.classes))


def _joined(others: Mapping[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    """An input column that is named like one of the answer's gets a prefix."""
    kept = {}
    for name, value in others.items():
        while name in answer or name in kept:
            name = f"input_{name}"
        is_missing = isinstance(value, float) and not math.isfinite(value)  # JSON has no NaN
        kept[name] = None if is_missing else value
    return kept | answer


def _cells(text: str, result: Prediction) -> dict[str, Any]:
    answer = "" if result.label is None else str(result.label)
    cells = {"text": text, "label": answer, "score": f"{result.score:.6f}"}
    if result.labels is not None:
        cells["labels"] = ",".join(map(str, result.labels))
    for rank, (label, score) in enumerate(result.top, 1):
        cells |= {f"label_{rank}": str(label), f"score_{rank}": f"{score:.6f}"}
    return cells


def _print_table(results: Results, label_width: int) -> None:
    for row, result in results:
        label = "?" if result.label is None else str(result.label)
        cells = [output.padded(label, label_width), f"{result.score:.3f}"]
        if result.labels is not None:
            cells.append(f"[{output.labels(result.labels)}]")
        cells += [f"{label} {score:.3f}" for label, score in result.top[1:]]
        cells += map(output.short, [*map(output.cell, row.others.values()), row.text])
        print(output.printable("  ".join(cells)))
