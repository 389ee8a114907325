"""Pick the texts of a backlog that are most worth labelling."""

from __future__ import annotations

import argparse
from pathlib import Path

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_predictor
from kimcnn_tf.config import SUGGESTIONS


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("--input", metavar="FILE", type=Path, required=True, help=flags.TEXTS)
    add("--count", metavar="N", type=int, default=SUGGESTIONS, help="(default: %(default)s)")
    flags.add_formats(parser)
    flags.add_file_options(parser, labelled=False)


def run(args: argparse.Namespace) -> None:
    predictor = open_predictor(args.model)
    from kimcnn_tf.analysis.suggest import Suggestion, suggest
    from kimcnn_tf.data.files.read import read_rows

    rows = ((row.line, row.text) for row in read_rows(args.input, flags.file_options(args)))
    output.print_records(Suggestion, suggest(predictor, rows, args.count), args.json, args.csv)
