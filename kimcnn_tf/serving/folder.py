"""Saving and opening a version folder. docs/format.md describes it."""

from __future__ import annotations

import dataclasses
import gc
import hashlib
import json
from pathlib import Path
from typing import Any

import tensorflow as tf

from kimcnn_tf import __version__
from kimcnn_tf.config import Settings
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.trained import Trained
from kimcnn_tf.serving.export import WARMUP_FILE, answers_a_request, read_weights, write_saved_model
from kimcnn_tf.serving.versions import find_version, publish

FORMAT_VERSION = 1
METADATA, VOCABULARY, REPORT = "metadata.json", "vocabulary.json", "report.html"
# Named here, since a folder must not choose the files that are opened.
_CHECKED = (
    *(VOCABULARY, "saved_model.pb", WARMUP_FILE),
    *("variables/variables.index", "variables/variables.data-00000-of-00001"),
)


def save(trained: Trained, base: Path, quantize: bool = False) -> Path:
    """Adds a version to `base` and returns its folder."""

    def write(folder: Path) -> None:
        write_saved_model(trained, folder, quantize)
        gc.collect()  # free its copy of the weights before the check loads another
        if not answers_a_request(folder):
            raise KimCNNError("The model's scores are not finite, so it was not saved. Retrain it.")
        _write_json(folder / VOCABULARY, trained.vocabulary)
        files = sorted(filter(Path.is_file, folder.rglob("*")))
        metadata = {
            "format_version": FORMAT_VERSION,
            "written_by": f"kimcnn-tf {__version__}",
            "quantized": quantize,
            "classes": trained.classes,
            "temperature": trained.temperature,
            "thresholds": trained.thresholds,
            "settings": dataclasses.asdict(trained.settings),
            "record": trained.record,
            "sha256": {path.relative_to(folder).as_posix(): _sha256(path) for path in files},
        }
        _write_json(folder / METADATA, metadata)
        if trained.report:
            (folder / REPORT).write_text(trained.report, "utf-8", errors="replace")

    try:
        return publish(base, write)
    except (OSError, tf.errors.OpError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.message.splitlines()[0]
        raise KimCNNError(
            f"Saving in {base} failed ({cause}). Its older versions are unharmed. "
            "Free some space, or choose another folder."
        ) from error


def load(path: Path) -> Trained:
    """Opens a version folder, or a base path's newest. It reads JSON and arrays, and no code."""
    folder = find_version(path)
    try:
        metadata = json.loads((folder / METADATA).read_bytes())
        version = metadata["format_version"]
        if version <= FORMAT_VERSION:
            return _read(folder, metadata)
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        tf.errors.OpError,
    ) as error:
        raise KimCNNError(
            f"{folder} is damaged or is not a kimcnn model ({type(error).__name__}: {error}). "
            "Copy it again, or use another version."
        ) from error
    raise KimCNNError(
        f"This release reads format {FORMAT_VERSION}; {folder} is in format {version}. "
        "Upgrade kimcnn-tf."
    )


def _read(folder: Path, metadata: dict[str, Any]) -> Trained:
    for name in _CHECKED:
        if not (folder / name).is_file() or _sha256(folder / name) != metadata["sha256"][name]:
            raise ValueError(f"{name} is missing or has changed since it was saved")
    report = folder / REPORT
    has_report = report.is_file() and not report.is_symlink()  # `export` would copy its target
    trained = Trained(
        read_weights(folder),
        json.loads((folder / VOCABULARY).read_bytes()),
        metadata["classes"],
        Settings(**metadata["settings"]),
        float(metadata["temperature"]),
        metadata["thresholds"],
        metadata["record"],
        report.read_text("utf-8", "replace") if has_report else None,
    )
    trained.check()
    return trained


def _write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1), "utf-8")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
