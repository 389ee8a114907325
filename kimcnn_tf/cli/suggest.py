"""Pick the unlabelled texts that are most worth labelling next."""

from __future__ import annotations

import argparse
from pathlib import Path

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_predictor
from kimcnn_tf.config import SUGGESTIONS


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--input", metavar="FILE", type=Path, required=True, help=flags.INPUT_HELP)
    parser.add_argument(
        "--count",
        metavar="N",
        type=int,
        default=SUGGESTIONS,
        help="how many texts to pick (default: %(default)s)",
    )
    flags.add_formats(parser)
    flags.add_file_options(parser, labelled=False)


def run(args: argparse.Namespace) -> None:
    """Print the suggested texts, the least certain first."""
    predictor = open_predictor(args.model)
    from kimcnn_tf.analysis.suggest import Suggestion, suggest
    from kimcnn_tf.data.files.read import read_rows

    rows = read_rows(args.input, flags.file_options(args))
    numbered_texts = ((row.line, row.text) for row in rows)
    suggestions = suggest(predictor, numbered_texts, args.count)
    output.print_records(Suggestion, suggestions, as_json=args.json, as_csv=args.csv)
