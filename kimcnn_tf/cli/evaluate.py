"""Score a saved model on labelled texts."""

from __future__ import annotations

import argparse
import logging
from dataclasses import asdict
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_version
from kimcnn_tf.startup import start_tensorflow

if TYPE_CHECKING:
    from kimcnn_tf.analysis.metrics import Scores
    from kimcnn_tf.data.examples import Examples
    from kimcnn_tf.store.model import Version

log = logging.getLogger(__name__)

MAX_MATRIX = 30


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_data(parser, required=True)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    version = open_version(args.model)
    from kimcnn_tf.analysis.metrics import evaluate
    from kimcnn_tf.data.files.read import read_examples
    from kimcnn_tf.runtime.predictor import Predictor

    if args.data:
        multi_label = version.model.settings.multi_label
        examples = read_examples(args.data, flags.file_options(args), multi_label)
    else:
        examples = _test_split(args.dataset, version)
    scores = evaluate(Predictor(version.model, version.table), examples)
    if args.json:
        output.print_json(asdict(scores))
    else:
        _print_scores(scores)


def _test_split(name: str, version: Version) -> Examples:
    start_tensorflow("A named data set")
    from kimcnn_tf.data.catalogue import load_dataset

    splits = load_dataset(name)
    if splits.test is None:
        log.info("Scoring the rows of %s that a run with this model's seed holds out.", name)
        if "folds" in version.record:
            log.warning("This model was trained after --folds, on all its rows: it may know these.")
    return splits.with_test(version.model.settings.seed).test or splits.train


def _print_scores(scores: Scores) -> None:
    print(scores.headline, end="\n\n")
    rows = [
        [c.label, *(f"{value:.3f}" for value in (c.precision, c.recall, c.f1)), c.support]
        for c in scores.per_class
    ]
    output.print_table([["class", "precision", "recall", "f1", "support"], *rows])
    matrix, labels = scores.confusion_matrix, [c.label for c in scores.per_class]
    if matrix and len(labels) > MAX_MATRIX:
        print("\nThe confusion matrix is too wide to print; --json has it.")
    elif matrix:
        print("\nConfusion matrix: true classes down, predicted classes across")
        rows = [[label, *counts] for label, counts in zip(labels, matrix, strict=True)]
        output.print_table([["", *labels], *rows])
