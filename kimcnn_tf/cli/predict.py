"""Label texts with a saved model."""

from __future__ import annotations

import argparse
import csv
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_predictor
from kimcnn_tf.rules import PROBABILITY, require, whole

if TYPE_CHECKING:
    from kimcnn_tf.analysis.predictions import Prediction

Results = Iterable[tuple[str, "Prediction"]]
TEXT_SHOWN = 100


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_texts(parser)
    add = parser.add_argument
    add("--top-k", metavar="K", type=int, help="also give the K likeliest classes")
    add("--threshold", metavar="P", type=float, default=0.0, help="below this score, give no label")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON Lines")
    add("--csv", action="store_true", help="print CSV")


def run(args: argparse.Namespace) -> None:
    require("--threshold", args.threshold, PROBABILITY)
    if args.top_k is not None:
        require("--top-k", args.top_k, whole(1))
    batches = flags.texts(args)
    predictor = open_predictor(args.model)
    from kimcnn_tf.analysis.predictions import predictions

    results = (
        pair
        for texts in batches
        for pair in zip(
            texts, predictions(predictor, texts, args.top_k, args.threshold), strict=True
        )
    )
    if args.json:
        for _, result in results:
            output.print_json(result.as_json())
    elif args.csv:
        _print_csv(results)
    else:
        _print_table(results, max(output.width(str(label)) for label in predictor.model.classes))


def _print_csv(results: Results) -> None:
    writer = csv.writer(sys.stdout)
    for number, (text, result) in enumerate(results):
        cells = {"text": text, "label": _label(result, ""), "score": f"{result.score:.6f}"}
        if result.labels is not None:
            cells["labels"] = ",".join(map(str, result.labels))
        for rank, (label, score) in enumerate(result.top, 1):
            cells |= {f"label_{rank}": str(label), f"score_{rank}": f"{score:.6f}"}
        if number == 0:
            writer.writerow(cells)
        writer.writerow(map(output.spreadsheet_cell, cells.values()))


def _print_table(results: Results, label_width: int) -> None:
    for text, result in results:
        cells = [output.padded(_label(result, "?"), label_width), f"{result.score:.3f}"]
        if result.labels is not None:
            cells.append(f"[{', '.join(map(str, result.labels))}]")
        cells += [f"{label} {score:.3f}" for label, score in result.top[1:]]
        cells.append(text if len(text) <= TEXT_SHOWN else f"{text[:TEXT_SHOWN]}…")
        print(output.printable("  ".join(cells)))


def _label(result: Prediction, abstained: str) -> str:
    return abstained if result.label is None else str(result.label)
