"""Migrating format 1: its folders, whose weights are a TensorFlow checkpoint, and its pickles."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kimcnn_tf.config import AUTO, DEFAULT_VECTORS, OFF, Settings
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.store import checksums
from kimcnn_tf.store.filenames import GRAPH, VOCABULARY, WARMUP
from kimcnn_tf.store.model import Model, Version
from kimcnn_tf.store.packing import unpack

_CHECKPOINT = ("variables/variables.index", "variables/variables.data-00000-of-00001")
_NONE_MEANT_AUTO = ("learning_rate", "epochs", "patience")  # elsewhere it meant off


def read(folder: Path, metadata: dict[str, Any]) -> tuple[Model, None]:
    """The model, and the table that this format lacks."""
    checksums.verify(folder, (VOCABULARY, GRAPH, WARMUP, *_CHECKPOINT), metadata["sha256"])
    vocabulary = json.loads((folder / VOCABULARY).read_bytes())
    return _migrate(metadata | {"vocabulary": vocabulary}, _read_checkpoint(folder)), None


def unpickle(fields: dict[str, Any]) -> Version:
    """From the attributes of the `Trained` that a pickled TextClassifier held."""
    model = _migrate(fields | {"settings": vars(fields["settings"])}, fields["weights"])
    return Version(model, fields["record"], fields["report"])


def _migrate(fields: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Model:
    old = fields["settings"]
    words = {k: AUTO if k in _NONE_MEANT_AUTO else OFF for k, v in old.items() if v is None}
    settings, record = Settings(**old | words), fields["record"]
    return Model(
        tuple(fields["vocabulary"]),
        tuple(fields["classes"]),
        settings,
        unpack(arrays, settings).trimmed(),
        temperature=float(fields["temperature"]),
        thresholds=fields["thresholds"] and tuple(fields["thresholds"]),
        matrix_labels=bool(record.get("indicator_matrix")),
        default_vectors=record.get("vectors", {}).get("source") == DEFAULT_VECTORS,
    )


def _read_checkpoint(folder: Path) -> dict[str, np.ndarray]:
    """Reads the variables alone. The graph beside them, which is code, is never run."""
    start_tensorflow("Opening a model of format 1, or upgrading it with `kimcnn export`,")
    import tensorflow as tf

    # From a copy, since TensorFlow takes a path for a pattern, and a folder may be `copy[1]`.
    with tempfile.TemporaryDirectory() as scratch:
        for name in _CHECKPOINT:
            shutil.copy(folder / name, scratch)
        try:
            reader = tf.train.load_checkpoint(f"{scratch}/variables")
            keys = [key for key in reader.get_variable_to_shape_map() if key.startswith("stored")]
            # A checkpoint writes a name's "/" as ".S".
            return {key.split("/")[1].replace(".S", "/"): reader.get_tensor(key) for key in keys}
        except tf.errors.OpError as error:
            raise ValueError("its checkpoint cannot be read") from error
