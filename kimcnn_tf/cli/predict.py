"""Label texts with a saved model."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.inputs import open_version
from kimcnn_tf.errors import PROBABILITY, KimCNNError, integer, require
from kimcnn_tf.files.layout import CLASS_SCORE, PREDICTED_LABEL, PREDICTED_LABELS, PREDICTED_SCORE
from kimcnn_tf.progress import logger, require_package
from kimcnn_tf.text.texts import TextRow

if TYPE_CHECKING:
    from kimcnn_tf.runtime.predictions import Prediction
    from kimcnn_tf.runtime.predictor import Predictor

log = logger(__name__)

OUT_SUFFIXES = (".csv", ".jsonl", ".parquet")


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser, may_follow_input=True)
    flags.add_texts(parser)
    more = parser.add_mutually_exclusive_group()
    more.add_argument(
        "--top-k", metavar="K", type=int, help="also list the K likeliest classes, with scores"
    )
    more.add_argument("--scores", action="store_true", help="also give every class's probability")
    parser.add_argument(
        "--threshold",
        metavar="P",
        type=float,
        help="abstain when the score is below this; or, if the model has a positive class, give "
        "that label from this score on (default: the threshold stored in the model, if any)",
    )
    parser.add_argument(
        "--keep-columns", action="store_true", help="copy the input's other columns to the output"
    )
    flags.add_formats(parser)
    parser.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        help="write every column of the input, and then the predictions, to a .csv, .jsonl or "
        ".parquet file",
    )
    flags.add_overwrite(parser)
    parser.add_argument(
        "--raw-cells",
        action="store_true",
        help="in a CSV file from --out, put no apostrophe before a cell that a spreadsheet would "
        "run as a formula",
    )


def run(args: argparse.Namespace) -> None:
    """Print a prediction for each text, as soon as its batch is done, or write them to --out."""
    flags.find_model(args)
    _check_flags(args)
    version = open_version(args.model)
    from kimcnn_tf.insight.profile import WatchedPredictor
    from kimcnn_tf.runtime.predictor import Predictor

    if args.texts:  # too few to tell whether they are like the model's own
        _print_predictions(Predictor(version.model, version.table, only_for=args.texts), args)
        return
    predictor = WatchedPredictor(version.model, version.table)
    if args.out:
        _write_table(predictor, args)
    else:
        _print_predictions(predictor, args)
    drift = predictor.describe_drift()
    if drift and args.input:
        log.warning(drift)


def _print_predictions(predictor: Predictor, args: argparse.Namespace) -> None:
    batches = flags.text_batches(args, predictor.model.text_columns, args.keep_columns)
    results = (_predict_rows(predictor, rows, args) for rows in batches)
    if args.csv:
        output.print_csv([_csv_row(*result) for result in batch] for batch in results)
        return
    label_width = max(output.display_width(str(label)) for label in predictor.model.classes)
    for row, prediction in itertools.chain.from_iterable(results):
        if args.json:
            text = {"text": row.text} if args.keep_columns else {}
            output.print_json_row(row.others, text | prediction.as_json())
        else:
            print(_table_line(row, prediction, label_width))


def _check_flags(args: argparse.Namespace) -> None:
    """Refuse a bad flag before the model is loaded."""
    if args.threshold is not None:
        require("--threshold", args.threshold, PROBABILITY)
    if args.top_k is not None:
        require("--top-k", args.top_k, integer(1))
    if args.keep_columns and not args.input:
        raise KimCNNError("--keep-columns needs a table to copy columns from. Add --input FILE.")
    if args.out:
        _check_out(args)
    elif args.raw_cells:
        raise KimCNNError("--raw-cells applies only to a file. Add --out FILE.csv.")
    flags.check_outputs(args, args.out, inputs=args.input or ())
    flags.require_texts(args)


def _check_out(args: argparse.Namespace) -> None:
    """Refuse an --out that cannot be written, or a flag that does not go with it."""
    if args.texts or not args.input:
        raise KimCNNError("--out needs a table to add predictions to. Give --input, and no texts.")
    for flag, value in {"--json": args.json, "--csv": args.csv, "--top-k": args.top_k}.items():
        if value:
            raise KimCNNError(f"{flag} is for printed output. Leave out either it or --out.")
    if args.out.suffix.lower() not in OUT_SUFFIXES or args.out.is_dir():
        raise KimCNNError(
            f"--out must be a file whose name ends in one of {', '.join(OUT_SUFFIXES)}; "
            f"got {args.out}."
        )
    require_package("pyarrow", "--out")


def _write_table(predictor: Predictor, args: argparse.Namespace) -> None:
    """Write the input's rows with their predictions to --out."""
    from kimcnn_tf.files.predict_file import predict_to_file

    num_rows = predict_to_file(
        predictor,
        args.input,
        flags.file_options(args, predictor.model.text_columns),
        args.out,
        threshold=args.threshold,
        guard=not args.raw_cells,
        overwrite=args.overwrite,
        with_scores=args.scores,
    )
    log.info(f"Wrote {num_rows:,} rows to {args.out}")


def _predict_rows(
    predictor: Predictor, rows: list[TextRow], args: argparse.Namespace
) -> Iterator[tuple[TextRow, Prediction]]:
    """Return each input row with its prediction."""
    from kimcnn_tf.runtime.predictions import predictions

    texts = [row.text for row in rows]
    results = predictions(predictor, texts, args.top_k, args.threshold, args.scores)
    return zip(rows, results, strict=True)


def _csv_row(row: TextRow, prediction: Prediction) -> dict[str, Any]:
    """Return what --csv prints for one text. The label is empty if the model abstains."""
    cells = {"text": row.text, PREDICTED_LABEL: "", PREDICTED_SCORE: f"{prediction.score:.6f}"}
    if prediction.label is not None:
        cells[PREDICTED_LABEL] = str(prediction.label)
    if prediction.labels is not None:
        cells[PREDICTED_LABELS] = ",".join(map(str, prediction.labels))
    for rank, (label, score) in enumerate(prediction.top, 1):
        cells[f"label_{rank}"] = str(label)
        cells[f"score_{rank}"] = f"{score:.6f}"
    for label, score in (prediction.scores or {}).items():
        cells[CLASS_SCORE.format(label)] = f"{score:.6f}"
    return output.with_input_columns(row.others, cells)


def _table_line(row: TextRow, prediction: Prediction, label_width: int) -> str:
    """Return what is printed for one text by default. The label is "?" if the model abstains."""
    label = "?" if prediction.label is None else str(prediction.label)
    cells = [output.pad(label, label_width), f"{prediction.score:.3f}"]
    if prediction.labels is not None:
        cells.append(f"[{output.join_labels(prediction.labels)}]")
    runners_up = prediction.top[1:]
    if prediction.label is not None:  # a positive class need not be the likeliest
        runners_up = [each for each in prediction.top if each[0] != prediction.label]
    others = prediction.scores.items() if prediction.scores else runners_up
    cells += [f"{other} {score:.3f}" for other, score in others]
    cells += [output.table_cell(name, value) for name, value in row.others.items()]
    cells.append(output.shorten(row.text))
    return output.printable(output.COLUMN_GAP.join(cells))
