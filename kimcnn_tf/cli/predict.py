"""Label texts with a saved model."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_predictor
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.rules import PROBABILITY, integer, require

if TYPE_CHECKING:
    from kimcnn_tf.analysis.predictions import Prediction
    from kimcnn_tf.data.files.read import TextRow
    from kimcnn_tf.runtime.predictor import Predictor


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_texts(parser)
    parser.add_argument(
        "--top-k", metavar="K", type=int, help="also list the K likeliest classes, with scores"
    )
    parser.add_argument(
        "--threshold",
        metavar="P",
        type=float,
        help="abstain, giving no label, when the score is below this "
        "(default: the threshold stored in the model, if any)",
    )
    parser.add_argument(
        "--keep-columns", action="store_true", help="copy the input's other columns to the output"
    )
    flags.add_formats(parser)


def run(args: argparse.Namespace) -> None:
    """Print a prediction for each text, as soon as its batch is done."""
    _check_flags(args)
    batches = flags.text_batches(args, args.keep_columns)
    predictor = open_predictor(args.model)
    results = _predict_rows(predictor, batches, args.top_k, args.threshold)
    if args.json:
        for row, prediction in results:
            output.print_json(_json_object(row, prediction, with_text=args.keep_columns))
    elif args.csv:
        output.print_csv(_csv_row(row, prediction) for row, prediction in results)
    else:
        label_width = max(output.display_width(str(label)) for label in predictor.model.classes)
        for row, prediction in results:
            print(_table_line(row, prediction, label_width))


def _check_flags(args: argparse.Namespace) -> None:
    """Refuse a bad flag before the model is loaded."""
    if args.threshold is not None:
        require("--threshold", args.threshold, PROBABILITY)
    if args.top_k is not None:
        require("--top-k", args.top_k, integer(1))
    if args.keep_columns and not args.input:
        raise KimCNNError("--keep-columns needs a table to copy columns from. Add --input FILE.")


def _predict_rows(
    predictor: Predictor,
    batches: Iterable[list[TextRow]],
    top_k: int | None,
    threshold: float | None,
) -> Iterator[tuple[TextRow, Prediction]]:
    """Yield each input row with its prediction."""
    from kimcnn_tf.analysis.predictions import predictions

    for rows in batches:
        texts = [row.text for row in rows]
        yield from zip(rows, predictions(predictor, texts, top_k, threshold), strict=True)


def _json_object(row: TextRow, prediction: Prediction, with_text: bool) -> dict[str, Any]:
    """Return what --json prints for one text."""
    result = prediction.as_json()
    if with_text:
        result = {"text": row.text, **result}
    return output.with_input_columns(row.others, result)


def _csv_row(row: TextRow, prediction: Prediction) -> dict[str, Any]:
    """Return what --csv prints for one text. The label is empty if the model abstains."""
    cells = {"text": row.text, "label": "", "score": f"{prediction.score:.6f}"}
    if prediction.label is not None:
        cells["label"] = str(prediction.label)
    if prediction.labels is not None:
        cells["labels"] = ",".join(map(str, prediction.labels))
    for rank, (label, score) in enumerate(prediction.top, 1):
        cells[f"label_{rank}"] = str(label)
        cells[f"score_{rank}"] = f"{score:.6f}"
    return output.with_input_columns(row.others, cells)


def _table_line(row: TextRow, prediction: Prediction, label_width: int) -> str:
    """Return what is printed for one text by default. The label is "?" if the model abstains."""
    label = "?" if prediction.label is None else str(prediction.label)
    cells = [output.pad(label, label_width), f"{prediction.score:.3f}"]
    if prediction.labels is not None:
        cells.append(f"[{output.join_labels(prediction.labels)}]")
    runners_up = prediction.top[1:]
    cells += [f"{runner_up} {score:.3f}" for runner_up, score in runners_up]
    cells += [output.table_cell(name, value) for name, value in row.others.items()]
    cells.append(output.shorten(row.text))
    return output.printable(output.COLUMN_GAP.join(cells))
