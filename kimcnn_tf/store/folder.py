"""Write and load a version folder. Loading reads JSON and arrays, and runs no stored code.

`export/saved_model.py` writes a folder in three steps: `write_weights`, then the SavedModel, which
refers to the weights' file, and then `complete`.

Matching checksums only show that a folder is as its writer left it. `Model` itself checks the
shapes, on which compiled code relies. `validate` takes a pass over the weights, so it runs once, as
the model loads.
"""

import contextlib
import dataclasses
import json
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kimcnn_tf import __version__
from kimcnn_tf.config import DEFAULT_SOURCES, DEFAULT_VECTORS, MODES, RECIPES
from kimcnn_tf.errors import (
    BOOLEAN,
    POSITIVE,
    PROBABILITY,
    STRING,
    KimCNNError,
    UnavailableError,
    integer,
)
from kimcnn_tf.store import digests, format1
from kimcnn_tf.store.model import (
    Model,
    PositiveClass,
    Table,
    TextProfile,
    Version,
    complete_settings,
    had_out_of_scope,
    widen_fingerprints,
)
from kimcnn_tf.store.tensors import pack, read_tensors, unpack, write_tensors
from kimcnn_tf.store.versions import (
    GRAPH,
    METADATA,
    TABLE,
    VOCABULARY,
    WARMUP,
    WEIGHTS,
    find_version,
)
from kimcnn_tf.text.characters import CharacterTable
from kimcnn_tf.text.reading import Reading

FORMAT_VERSION = 5

# The key in the metadata of each field of `Model` that is stored as plain JSON.
_METADATA_KEYS = {
    "classes": "classes",
    "temperature": "temperature",
    "thresholds": "thresholds",
    "matrix_labels": "matrix_labels",
    "num_spelling_words": "spelt",
    "abstain_threshold": "confidence",
    "linear_bias": "linear_bias",
    "label_map": "label_map",
    "text_columns": "text_columns",
    "profile": "profile",
    "trained_mode": "trained_mode",
    "rejects_out_of_scope": "rejects_out_of_scope",
    "other_class": "other_class",
    "label_columns": "label_columns",
    "positive": "positive",
    "class_shift": "class_shift",
}
# The keys that earlier formats may lack. The fields of `Model` then keep their defaults.
_LATER_KEYS = (
    "linear_bias",
    "label_map",
    "text_columns",
    "profile",
    "trained_mode",
    "rejects_out_of_scope",
    "other_class",
    "label_columns",
    "positive",
    "class_shift",
)
# The key in the weights' file of each field of `CharacterTable`.
_CHARACTER_KEYS = {
    "run_starts": "characters/run_starts",
    "run_kinds": "characters/run_kinds",
    "changed": "characters/changed",
    "bounds": "characters/bounds",
    "normalized": "characters/folded",
    "clitics": "characters/clitics",
}
_TABLE_KEYS = ("table/products", "table/scales")  # formats 2 to 4 have a file with all the rows
_TRAINED_ON_KEY = "trained_on"  # formats 2 to 4 have the fingerprints among the weights
_CHECKSUMMED_FILES = (WEIGHTS, VOCABULARY, GRAPH, WARMUP)
# The metadata's checksum covers neither itself nor the record, which changes no prediction.
_KEYS_OUTSIDE_CHECKSUM = ("record", "checksum")


def write_weights(model: Model, table: Table, folder: Path, quantize: bool) -> None:
    """Write the file of the model's arrays. With `quantize`, the large ones are stored in int8."""
    arrays = pack(model.weights, model.settings, quantize)
    arrays |= dict(zip(_TABLE_KEYS, table.without_rows(), strict=True))
    if model.characters:
        for field, key in _CHARACTER_KEYS.items():
            arrays[key] = getattr(model.characters, field)
    path = folder / WEIGHTS
    path.parent.mkdir()
    write_tensors(path, arrays)


def complete(version: Version, folder: Path, quantized: bool) -> None:
    """Write the vocabulary and the metadata.

    The weights and the SavedModel must be in `folder` already, since the metadata holds their
    checksums.
    """
    _write_json(folder / VOCABULARY, version.model.vocabulary)
    _write_json(folder / METADATA, _build_metadata(version, folder, quantized))


def load(path: Path) -> Version:
    """Load a version folder, or the newest version of a base path.

    Raises:
        KimCNNError: There is no model at `path`, it is damaged, or its format is too new.
    """
    folder = find_version(path)
    metadata = read_metadata(folder)
    with reporting_damage(folder):
        return _read_version(folder, metadata)


def read_metadata(folder: Path) -> dict[str, Any]:
    """Read and verify a version's metadata alone. It raises what `load` does."""
    with reporting_damage(folder):
        metadata = json.loads((folder / METADATA).read_bytes())
        format_version = metadata["format_version"]
        if format_version <= FORMAT_VERSION:
            if format_version != 1 and _metadata_checksum(metadata) != metadata["checksum"]:
                raise ValueError(f"{METADATA} has changed since it was saved")
            return metadata
    raise KimCNNError(
        f"This release of kimcnn-tf reads models up to format {FORMAT_VERSION}; "
        f"{folder} is in format {format_version}. Upgrade kimcnn-tf."
    )


@contextlib.contextmanager
def reporting_damage(folder: Path, kind: str = "model") -> Iterator[None]:
    """Turn whatever a damaged folder raises into one clear error."""
    try:
        yield
    except UnavailableError:
        raise
    except PermissionError as error:
        raise KimCNNError(
            f"Cannot read {error.filename} ({error.strerror}). Check the folder's permissions."
        ) from error
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        OverflowError,
    ) as error:
        raise KimCNNError(
            f"{folder} is damaged or is not a kimcnn {kind}: {_describe_damage(error)}. "
            f"Copy the whole folder again, or use another version of the {kind}."
        ) from error


def _build_metadata(version: Version, folder: Path, quantized: bool) -> dict[str, Any]:
    """Return the content of metadata.json, for a folder that holds its other files already."""
    metadata: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "written_by": f"kimcnn-tf {__version__}",
        # Other texts can give the same weights, and the checksum must tell their versions apart.
        "id": uuid.uuid4().hex,
        "quantized": quantized,
    }
    for field, key in _METADATA_KEYS.items():
        metadata[key] = getattr(version.model, field)
    metadata["default_source"] = version.model.default_source
    metadata["reading"] = dataclasses.asdict(version.model.reading)
    metadata["settings"] = version.model.known_settings()
    metadata["sha256"] = digests.of_files(folder, _CHECKSUMMED_FILES)
    metadata["checksum"] = _metadata_checksum(metadata)
    metadata["record"] = version.record
    return metadata


def _read_version(folder: Path, metadata: dict[str, Any]) -> Version:
    """Verify and read a folder in any format that this release knows."""
    table = None
    if metadata["format_version"] == 1:
        model = format1.read_model(folder, metadata)
    else:
        has_table_file = metadata["format_version"] <= 4 and not metadata["quantized"]
        names = [*_CHECKSUMMED_FILES, TABLE] if has_table_file else _CHECKSUMMED_FILES
        files = digests.read_verified(folder, names, metadata["sha256"])
        model = _read_model(files, metadata)
        if model.trained_on is None:
            trained_on = digests.read(folder, metadata["checksum"])
            model = dataclasses.replace(model, trained_on=trained_on)
        if has_table_file:
            table = Table(**read_tensors(files[TABLE]))
        elif metadata["format_version"] > 4:
            arrays = read_tensors(files[WEIGHTS])
            table = Table(*(arrays[key].copy() for key in _TABLE_KEYS))
    validate(model, table)
    return Version(model=model, record=dict(metadata["record"]), table=table)


def _read_model(files: Mapping[str, memoryview], metadata: dict[str, Any]) -> Model:
    """Read the model of a folder in format 2 or later. Format 2 has no bag-of-words branch."""
    settings, unknown_settings = complete_settings(metadata["settings"])
    arrays = read_tensors(files[WEIGHTS])
    json_fields = {
        field: _as_tuple(metadata[key])
        for field, key in _METADATA_KEYS.items()
        if key in metadata or key not in _LATER_KEYS
    }
    if json_fields.get("profile") is not None:
        json_fields["profile"] = TextProfile(*json_fields["profile"])
    if json_fields.get("positive") is not None:
        json_fields["positive"] = PositiveClass(*json_fields["positive"])
    json_fields.setdefault("rejects_out_of_scope", had_out_of_scope(metadata["record"]))
    if "reading" in metadata:
        json_fields["reading"] = Reading.from_json(metadata["reading"])
    return Model(
        vocabulary=_as_tuple(json.loads(bytes(files[VOCABULARY]))),
        settings=settings,
        unknown_settings=unknown_settings,
        weights=unpack(arrays, settings),
        characters=_read_character_table(arrays),
        trained_on=widen_fingerprints(arrays.get(_TRAINED_ON_KEY)),
        quantized_format=metadata["format_version"] if metadata["quantized"] else None,
        default_source=read_default_source(metadata),
        **json_fields,
    )


def read_default_source(metadata: Mapping[str, Any]) -> str | None:
    """Return which default source the vectors came from. A folder may name no other."""
    if metadata["format_version"] <= 4:  # there was one default
        return DEFAULT_VECTORS if metadata["default_vectors"] else None
    if metadata["default_source"] not in (None, *DEFAULT_SOURCES):
        raise ValueError("its default_source is not one of the defaults")
    return metadata["default_source"]


def _as_tuple(value: Any) -> Any:
    """Turn lists back into tuples, which JSON lacks. Anything else is left to `validate`."""
    if not isinstance(value, list):
        return value
    return tuple(_as_tuple(item) if isinstance(item, list) else item for item in value)


def _read_character_table(arrays: Mapping[str, np.ndarray]) -> CharacterTable | None:
    """Return the default tokenizer's rules, or None for a model with another tokenizer."""
    if not any(key in arrays for key in _CHARACTER_KEYS.values()):
        return None
    return CharacterTable(**{field: arrays[key] for field, key in _CHARACTER_KEYS.items()})


def _metadata_checksum(metadata: dict[str, Any]) -> str:
    covered = {key: value for key, value in metadata.items() if key not in _KEYS_OUTSIDE_CHECKSUM}
    return digests.of_json(covered)


def _describe_damage(error: Exception) -> str:
    """Say what an error in loading means for the folder, as a clause for the user."""
    if isinstance(error, FileNotFoundError) and error.filename:
        return f"{Path(error.filename).name} is missing"
    if isinstance(error, json.JSONDecodeError):
        return f"it holds invalid JSON ({error})"
    if isinstance(error, KeyError):
        return f"the entry {error} is missing"
    if isinstance(error, ValueError | OSError):
        return str(error).rstrip(".")
    return f"its files do not have the expected structure ({error})"


def _write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1), "utf-8")


def validate(model: Model, table: Table | None) -> None:
    """Raise ValueError, with a clause that names the fault, unless every value makes sense."""
    num_classes = len(model.classes)
    is_valid_field = {
        "list of classes": _is_tuple_of(model.classes, _is_label),
        "vocabulary": _is_tuple_of(model.vocabulary, lambda word: isinstance(word, str)),
        "recipe": model.settings.recipe in RECIPES,
        "trained_mode": model.trained_mode in (tuple(MODES) if model.settings.small else (None,)),
        "temperature": POSITIVE.holds(model.temperature),
        "list of thresholds": model.thresholds is None
        or _is_tuple_of(model.thresholds, PROBABILITY.holds),
        "threshold for abstaining": model.abstain_threshold is None
        or PROBABILITY.holds(model.abstain_threshold),
        "matrix_labels": BOOLEAN.holds(model.matrix_labels),
        "number of words for spelling": integer(0, len(model.vocabulary)).holds(
            model.num_spelling_words
        ),
        "linear_bias": _is_bias(model.linear_bias, num_classes),
        "class_shift": _is_bias(model.class_shift, num_classes),
        "positive class": model.positive is None
        or (
            model.positive.label in model.classes
            and PROBABILITY.holds(model.positive.threshold)
            and not (model.thresholds or model.abstain_threshold)
        ),
        "map of labels": _is_tuple_of(model.label_map, _is_map_entry),
        "list of text columns": _is_tuple_of(model.text_columns, STRING.holds),
        "list of label columns": _is_tuple_of(model.label_columns, STRING.holds),
        "rejects_out_of_scope": BOOLEAN.holds(model.rejects_out_of_scope),
        "other_class": model.other_class in (None, *model.classes),
        "profile": model.profile is None or _is_profile(model.profile),
        "list of training texts": model.trained_on is None or _is_sorted_list(model.trained_on),
    }
    for field, is_valid in is_valid_field.items():
        if not is_valid:
            raise ValueError(f"its {field} has a wrong type or value")
    if len(set(model.classes)) < num_classes:
        raise ValueError("one of its classes occurs twice")
    if num_classes < (1 if model.settings.multi_label else 2):
        raise ValueError("it has too few classes")

    arrays = [*model.weights.arrays, *(model.weights.linear or ()), *(table or ())]
    for array in arrays:
        if array.dtype.kind == "f" and not _all_finite(array):
            raise ValueError("one of its weights is NaN or infinite")


def _is_tuple_of(values: Any, is_valid: Callable[[Any], bool]) -> bool:
    return isinstance(values, tuple) and all(map(is_valid, values))


def _is_bias(values: Any, num_classes: int) -> bool:
    return values is None or (_is_tuple_of(values, _is_finite) and len(values) == num_classes)


def _is_label(value: Any) -> bool:
    return isinstance(value, str) or _is_finite(value)


def _is_map_entry(entry: Any) -> bool:
    if not isinstance(entry, tuple) or len(entry) != 2:
        return False
    old, new = entry
    return _is_label(old) and (new is None or _is_label(new))


def _is_profile(profile: TextProfile) -> bool:
    are_measures = [
        _is_tuple_of(values, _is_finite) and len(values) == 3 and min(values) >= 0
        for values in (profile.means, profile.variances)
    ]
    return integer(1).holds(profile.num_texts) and all(are_measures)


def _is_finite(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _is_sorted_list(array: np.ndarray) -> bool:
    return array.ndim == 1 and array.dtype == np.int64 and bool((array[:-1] <= array[1:]).all())


def _all_finite(array: np.ndarray) -> bool:
    """Return whether every number is finite. NaN spreads to both ends, so no copy is needed."""
    return bool(np.isfinite(array.min(initial=0)) and np.isfinite(array.max(initial=0)))
