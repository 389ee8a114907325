"""Opening the model that a command names, and reading the data to evaluate it on."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags
from kimcnn_tf.progress import logger
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.store.versions import find_version

if TYPE_CHECKING:
    from kimcnn_tf.data.examples import Examples
    from kimcnn_tf.runtime.predictor import Predictor
    from kimcnn_tf.store.model import Model, Version

log = logger(__name__)


def open_version(path: Path) -> Version:
    """Load a version folder, or the newest version under a base path."""
    folder = find_version(path)  # Refuse a wrong path before the slow import.
    from kimcnn_tf.store.folder import load

    return load(folder)


def open_predictor(path: Path) -> Predictor:
    """Load a model as `open_version` does, ready to predict."""
    version = open_version(path)
    from kimcnn_tf.runtime.predictor import Predictor

    return Predictor(version.model, version.table)


def read_evaluation_data(args: argparse.Namespace, model: Model) -> Examples:
    """Return all the rows of --data, or the test rows of --dataset."""
    if args.data:
        from kimcnn_tf.data.labels import reading_mode
        from kimcnn_tf.files.read import read_examples

        options = flags.file_options(args, model.text_columns, model.label_columns)
        multi_label = model.settings.multi_label or reading_mode(model.classes)
        return read_examples(args.data, options, multi_label)
    start_tensorflow("A named data set")
    from kimcnn_tf.data.catalogue import load_dataset

    splits = load_dataset(args.dataset)
    if splits.test is None:
        log.info(
            "The data set %s has no test split. Scoring the rows that training holds out with "
            "this model's seed.",
            args.dataset,
        )
    return splits.with_test(model.settings.seed).test or splits.train
