"""The model that a command names, and the rows to score it on. Heavy imports come late."""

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
    folder = find_version(path)
    from kimcnn_tf.store.folder import load

    return load(folder)


def open_predictor(path: Path) -> Predictor:
    version = open_version(path)
    from kimcnn_tf.runtime.predictor import Predictor

    return Predictor(version.model, version.table)


def read_scored(args: argparse.Namespace, model: Model) -> Examples:
    """The rows of --data, or the test rows of --dataset."""
    if args.data:
        from kimcnn_tf.data.files.read import read_examples

        return read_examples(args.data, flags.file_options(args), model.settings.multi_label)
    start_tensorflow("A named data set")
    from kimcnn_tf.data.catalogue import load_dataset

    splits = load_dataset(args.dataset)
    if splits.test is None:
        log.info(
            "Scoring the rows of %s that a run with this model's seed holds out.", args.dataset
        )
    return splits.with_test(model.settings.seed).test or splits.train
