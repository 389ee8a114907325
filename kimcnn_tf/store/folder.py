"""Writing and opening a version folder, as JSON and arrays. Nothing in it is ever run."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from kimcnn_tf import __version__
from kimcnn_tf.config import Settings
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.store import checksums, format1
from kimcnn_tf.store.filenames import GRAPH, METADATA, REPORT, TABLE, VOCABULARY, WARMUP, WEIGHTS
from kimcnn_tf.store.model import Model, Table, Version
from kimcnn_tf.store.packing import pack, unpack
from kimcnn_tf.store.tensors import map_tensors, write_tensors
from kimcnn_tf.store.versions import find_version
from kimcnn_tf.text.characters import CharacterTable

FORMAT_VERSION = 2
_CHARACTERS, _TRAINED_ON = "characters/", "trained_on"
_UNCHECKED = ("record", "checksum")
# The fields of a model that are plain JSON, by their keys in the metadata.
_PLAIN = {
    "classes": "classes",
    "temperature": "temperature",
    "thresholds": "thresholds",
    "matrix_labels": "matrix_labels",
    "default_vectors": "default_vectors",
    "spelt": "num_spelling_words",
    "confidence": "abstain_threshold",
}


def write_weights(model: Model, folder: Path, quantize: bool) -> None:
    arrays = pack(model.weights, model.settings, quantize)
    if model.characters:
        arrays |= {_CHARACTERS + name: array for name, array in vars(model.characters).items()}
    if model.trained_on is not None:
        arrays[_TRAINED_ON] = model.trained_on
    (folder / WEIGHTS).parent.mkdir()
    write_tensors(folder / WEIGHTS, arrays)


def complete(version: Version, folder: Path, quantized: bool) -> None:
    """Writes the rest, once the weights and the SavedModel are there."""
    model = version.model
    _write_json(folder / VOCABULARY, model.vocabulary)
    if not quantized:
        assert version.table
        write_tensors(folder / TABLE, version.table._asdict())
    checked = {
        "format_version": FORMAT_VERSION,
        "written_by": f"kimcnn-tf {__version__}",
        "quantized": quantized,
        **{key: getattr(model, name) for key, name in _PLAIN.items()},
        "settings": dataclasses.asdict(model.settings),
        "sha256": checksums.of_files(folder, _files(quantized)),
    }
    unchecked = {"checksum": checksums.of_json(checked), "record": version.record}
    _write_json(folder / METADATA, checked | unchecked)
    if version.report:
        (folder / REPORT).write_text(version.report, "utf-8", errors="replace")


def load(path: Path) -> Version:
    """Opens a version folder, or a base path's newest."""
    folder = find_version(path)
    try:
        metadata = json.loads((folder / METADATA).read_bytes())
        if (number := metadata["format_version"]) <= FORMAT_VERSION:
            model, table = (format1.read if number == 1 else _read)(folder, metadata)
            return Version(model, dict(metadata["record"]), _read_report(folder / REPORT), table)
    except UnavailableError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise KimCNNError(
            f"{folder} is damaged or is not a kimcnn model ({type(error).__name__}: {error}). "
            "Copy it again, or use another version."
        ) from error
    raise KimCNNError(
        f"This release reads format {FORMAT_VERSION}; {folder} is in format {number}. "
        "Upgrade kimcnn-tf."
    )


def _read(folder: Path, metadata: dict[str, Any]) -> tuple[Model, Table | None]:
    checked = {key: value for key, value in metadata.items() if key not in _UNCHECKED}
    if checksums.of_json(checked) != metadata["checksum"]:
        raise ValueError(f"{METADATA} has changed since it was saved")
    checksums.verify(folder, _files(metadata["quantized"]), metadata["sha256"])

    settings, arrays = Settings(**metadata["settings"]), map_tensors(folder / WEIGHTS)
    rules = {k.removeprefix(_CHARACTERS): v for k, v in arrays.items() if k.startswith(_CHARACTERS)}
    plain: dict[str, Any] = {name: metadata[key] for key, name in _PLAIN.items()}
    plain |= {name: tuple(value) for name, value in plain.items() if isinstance(value, list)}
    model = Model(
        vocabulary=tuple(json.loads((folder / VOCABULARY).read_bytes())),
        settings=settings,
        weights=unpack(arrays, settings),
        characters=CharacterTable(**rules) if rules else None,
        trained_on=arrays.get(_TRAINED_ON),
        **plain,
    )
    return model, None if metadata["quantized"] else Table(**map_tensors(folder / TABLE))


def _files(quantized: bool) -> list[str]:
    # A quantized folder is meant to be small, so its table is worked out as it loads.
    return [WEIGHTS, VOCABULARY, GRAPH, WARMUP, *([] if quantized else [TABLE])]


def _read_report(path: Path) -> str | None:
    is_own = path.is_file() and not path.is_symlink()  # `export` would copy a link's target
    return path.read_text("utf-8", "replace") if is_own else None


def _write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1), "utf-8")
