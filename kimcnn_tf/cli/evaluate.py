"""Score a saved model on labelled texts."""

from __future__ import annotations

import argparse
import logging
from typing import TYPE_CHECKING, Any

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.startup import open_model
from kimcnn_tf.errors import KimCNNError

if TYPE_CHECKING:
    from kimcnn_tf.data.examples import Examples
    from kimcnn_tf.model.trained import Trained

log = logging.getLogger(__name__)

MAX_MATRIX = 30


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_data(parser, required=True)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    trained = open_model(args.model)
    from kimcnn_tf.analysis.metrics import evaluate
    from kimcnn_tf.data.files.read import read_examples
    from kimcnn_tf.serving.predictor import Predictor

    if args.data:
        examples = read_examples(args.data, flags.file_options(args), trained.settings.multi_label)
    else:
        examples = _test_split(args.dataset, trained)
    scores = evaluate(Predictor(trained), examples)
    (output.print_json if args.json else _print_scores)(scores)


def headline(scores: dict[str, Any]) -> str:
    return (
        f"accuracy {scores['accuracy']:.2%}, macro-F1 {scores['macro_f1']:.4f} "
        f"on {scores['count']:,} texts"
    )


def _test_split(name: str, trained: Trained) -> Examples:
    from kimcnn_tf.data.catalogue import load_dataset

    splits = load_dataset(name)
    if splits.test is None and splits.name == trained.record["data"]["name"]:
        if "folds" in trained.record:
            raise KimCNNError(
                f"A test needs unseen texts; this model was trained on all of {name}, after "
                "--folds. Its cross-validated scores are in its metadata.json."
            )
        log.info("Scoring the rows of %s that this model's run held out.", name)
    return splits.with_test(trained.settings.seed).test or splits.train


def _print_scores(scores: dict[str, Any]) -> None:
    print(headline(scores), end="\n\n")
    names, classes = ("precision", "recall", "f1"), scores["per_class"]
    rows = [[c["label"], *(f"{c[name]:.3f}" for name in names), c["support"]] for c in classes]
    output.print_table([["class", *names, "support"], *rows])
    matrix, labels = scores["confusion_matrix"], [c["label"] for c in classes]
    if matrix and len(labels) > MAX_MATRIX:
        print("\nThe confusion matrix is too wide to print; --json has it.")
    elif matrix:
        print("\nConfusion matrix: true classes down, predicted classes across")
        rows = [[label, *counts] for label, counts in zip(labels, matrix, strict=True)]
        output.print_table([["", *labels], *rows])
