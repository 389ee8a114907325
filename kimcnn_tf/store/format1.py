"""Open models of format 1: folders whose weights are a TensorFlow checkpoint, and pickles."""

import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kimcnn_tf.config import AUTO, DEFAULT_VECTORS, OFF, Settings
from kimcnn_tf.progress import start_tensorflow
from kimcnn_tf.store import digests
from kimcnn_tf.store.model import Model, Version
from kimcnn_tf.store.tensors import unpack
from kimcnn_tf.store.versions import GRAPH, VOCABULARY, WARMUP

_CHECKPOINT_FILES = ("variables/variables.index", "variables/variables.data-00000-of-00001")
# In format 1, None meant "auto" for these settings, and "off" for all others.
_NONE_MEANT_AUTO = ("learning_rate", "epochs", "patience")


def read_model(folder: Path, metadata: dict[str, Any]) -> Model:
    """Verify a folder of format 1 and return its model. This needs TensorFlow."""
    names = (VOCABULARY, GRAPH, WARMUP, *_CHECKPOINT_FILES)
    files = digests.read_verified(folder, names, metadata["sha256"])
    vocabulary = json.loads(bytes(files[VOCABULARY]))
    fields = metadata | {"vocabulary": vocabulary}
    return _migrate_model(fields, _read_checkpoint(files))


class Trained:
    """The class that pickles of format 1 name. `unpickle` migrates its attributes."""


# They look for it in a module that is gone.
sys.modules["kimcnn_tf.model.trained"] = sys.modules[__name__]


def unpickle(fields: dict[str, Any]) -> Version:
    """Return a version from the attributes of the `Trained` that a pickled classifier held."""
    plain_fields = fields | {"settings": vars(fields["settings"])}
    model = _migrate_model(plain_fields, fields["weights"])
    return Version(model=model, record=fields["record"], report=fields["report"])


def _migrate_model(fields: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Model:
    """Build a `Model` from the fields and the named weights of format 1."""
    settings = _migrate_settings(fields["settings"])
    record = fields["record"]
    source = record.get("vectors", {}).get("source")
    thresholds = fields["thresholds"]
    if thresholds is not None:
        thresholds = tuple(thresholds)
    return Model(
        vocabulary=tuple(fields["vocabulary"]),
        classes=tuple(fields["classes"]),
        settings=settings,
        weights=unpack(arrays, settings).trimmed(),
        temperature=float(fields["temperature"]),
        thresholds=thresholds,
        matrix_labels=bool(record.get("indicator_matrix")),
        default_source=DEFAULT_VECTORS if source == DEFAULT_VECTORS else None,
    )


def _migrate_settings(stored: dict[str, Any]) -> Settings:
    """Return the settings, with "auto" or "off" in place of each None."""
    values = dict(stored)
    for name, value in stored.items():
        if value is None:
            values[name] = AUTO if name in _NONE_MEANT_AUTO else OFF
    return Settings(**values)


def _read_checkpoint(files: Mapping[str, memoryview]) -> dict[str, np.ndarray]:
    """Return the weights by name. The graph beside them, which is code, is never run."""
    start_tensorflow("Opening a model of format 1, or upgrading it with `kimcnn export`,")
    import tensorflow as tf

    # Read a copy, since TensorFlow takes a path for a pattern, and a folder may be `copy[1]`.
    with tempfile.TemporaryDirectory() as scratch:
        for name in _CHECKPOINT_FILES:
            Path(scratch, Path(name).name).write_bytes(files[name])
        try:
            reader = tf.train.load_checkpoint(f"{scratch}/variables")
            keys = [key for key in reader.get_variable_to_shape_map() if key.startswith("stored")]
            return {_weight_name(key): reader.get_tensor(key) for key in keys}
        except tf.errors.OpError as error:
            raise ValueError("its TensorFlow checkpoint cannot be read") from error


def _weight_name(checkpoint_key: str) -> str:
    """Return the NAME of a key "stored/NAME/...", in which a checkpoint writes "/" as ".S"."""
    escaped_name = checkpoint_key.split("/")[1]
    return escaped_name.replace(".S", "/")
