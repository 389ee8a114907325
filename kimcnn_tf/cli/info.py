"""Show when and how a model was trained, on what data, and what it scored."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kimcnn_tf.cli import flags, output
from kimcnn_tf.config import DEFAULT_RECIPE, RECIPES, resolve
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.store.versions import find_version, list_versions

NOT_KNOWN = "unknown"
VERSION_COLUMNS = ["Version", "Trained", "Data", "Rows", "Classes", "Score", "Scored on"]
# The parts of a run's record that are passed on as they are.
RECORD_PARTS = (
    "vectors",
    "linear",
    "teacher",
    "scores",
    "folds",
    "split_method",
    "baseline_accuracy",
    "baseline_macro_f1",
    "hand_off",
    "class_shares",
    "calibrated",
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    """Print the description of a saved model."""
    description = describe(find_version(args.model))
    versions = [_summarize_version(folder) for folder in list_versions(args.model)]
    if args.json:
        output.print_json(description | {"versions": versions} if versions else description)
        return
    output.print_table(_summary_rows(description), align_right=False)
    if versions:
        print()
        output.print_table([VERSION_COLUMNS, *map(_version_row, versions)], align_right=False)
    settings = _changed_settings(_as_object(description["settings"]))
    print("\nSettings that differ from the recipe (--json has all)")
    rows = [[output.shorten(name), _show(value)] for name, value in settings.items()]
    output.print_table(rows, align_right=False)


def _changed_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the recipe's name, and the settings that have another value than it gives."""
    name = settings.get("recipe")
    recipe = resolve(name if isinstance(name, str) and name in RECIPES else DEFAULT_RECIPE)
    usual = json.loads(json.dumps(asdict(recipe)))
    changed = {key: value for key, value in settings.items() if value != usual.get(key)}
    return {"recipe": name} | changed


def describe(folder: Path) -> dict[str, Any]:
    """Return the object that `info --json` and `train --json` print, with None for the unknown.

    No checksum covers the record, so any of its values may be missing or of any type.
    """
    from kimcnn_tf.store.folder import read_metadata

    metadata = read_metadata(folder)
    record = _as_object(metadata.get("record"))
    provenance = _as_object(record.get("provenance"))
    package_version = provenance.get("package_version")
    if metadata["format_version"] < 3 and "written_by" in metadata:
        package_version = str(metadata["written_by"]).removeprefix("kimcnn-tf ")
    hashes = {
        "sha256": provenance.get("data_sha256"),
        "unlabelled_sha256": provenance.get("unlabelled_sha256"),
    }
    description = {
        "path": str(folder),
        "date": provenance.get("date"),
        "package_version": package_version,
        "format_version": metadata["format_version"],
        "quantized": metadata.get("quantized"),
        "small": _as_object(metadata.get("settings")).get("small", False),
        "classes": metadata.get("classes"),
        "class_descriptions": provenance.get("class_descriptions"),
        "threshold": metadata.get("confidence"),
        "label_map": metadata.get("label_map"),
        "text_columns": metadata.get("text_columns"),
        "settings": metadata.get("settings"),
        "data": _as_object(record.get("data")) | hashes,
    }
    description |= {name: record.get(name) for name in RECORD_PARTS}
    description["positive"] = None
    if isinstance(positive := metadata.get("positive"), list):
        stored = dict(zip(("label", "threshold"), positive, strict=False))
        description["positive"] = _as_object(record.get("positive")) | stored
    description["agreement"] = _as_object(description["teacher"]).get("agreement")
    if _as_object(description["scores"]).get("split") == "train":
        description["scores"] = None  # a score on the training rows says nothing of new texts
    # JSON has no NaN or infinity.
    return json.loads(json.dumps(description), parse_constant=lambda _: None)


def _summarize_version(folder: Path) -> dict[str, Any]:
    """Return what tells one version from another. A damaged one has only an `error`."""
    summary = {"version": int(folder.name), "path": str(folder)}
    try:
        description = describe(folder)
    except KimCNNError as error:
        return summary | {"error": str(error)}
    names = ("date", "data", "classes", "threshold", "scores")
    summary["multi_label"] = bool(_as_object(description["settings"]).get("multi_label"))
    return summary | {name: description[name] for name in names}


def _version_row(summary: dict[str, Any]) -> list[str]:
    if "error" in summary:
        return [str(summary["version"]), "cannot be read"] + [""] * (len(VERSION_COLUMNS) - 2)
    scores = _as_object(summary["scores"])
    counts = _as_object(summary["data"].get("rows")).values()
    classes = summary["classes"]
    return [
        str(summary["version"]),
        _show(summary["date"]),
        _show(summary["data"].get("name")),
        _show(sum(count for count in counts if isinstance(count, int))),
        _show(len(classes) if isinstance(classes, list) else None),
        " ".join(reversed(_main_score(scores, summary["multi_label"]))) if scores else NOT_KNOWN,
        f"{_show(scores.get('count'))} {_show(scores.get('split'))} rows" if scores else "",
    ]


def _summary_rows(description: dict[str, Any]) -> list[list[str]]:
    """Return the name and the value of each line above the settings."""
    data = description["data"]
    scores = _as_object(description["scores"])
    teacher = _as_object(description["teacher"])
    split_sizes = _as_object(data.get("rows"))
    threshold = _show(description["threshold"] or "none")
    if positive := description["positive"]:
        threshold = f"{_show(positive.get('label'))} from {_show(positive.get('threshold'), '.4f')}"
    rows = [
        ["Model", description["path"]],
        ["Date", _show(description["date"])],
        ["Package version", _show(description["package_version"])],
        ["Format", _show(description["format_version"])],
        ["Weights", _storage(description)],
        ["Classes", _show(description["classes"])],
        ["Threshold", threshold],
        ["Data", _show(data.get("name"))],
        ["Rows", _show([f"{count} {split}" for split, count in split_sizes.items()] or "none")],
        ["Data hash", _show(data["sha256"])],
    ]
    if teacher:
        rows.append(["Teacher", _show(teacher.get("source"))])
        rows.append(["Unlabelled hash", _show(data["unlabelled_sha256"])])
    if description["agreement"] is not None:
        rows.append(["Agreement with it", _show(description["agreement"], float_format=".2%")])
    if description["linear"]:
        is_used = _as_object(description["linear"]).get("used")
        rows.append(["Linear branch", "used" if is_used else "left out"])
    if description["calibrated"] is False:
        rows.append(["Scores", "not calibrated"])
    if scores:
        rows.append(
            ["Scored on", f"{_show(scores.get('count'))} {_show(scores.get('split'))} rows"]
        )
    if scores and description["split_method"]:
        rows.append(["Those were", _show(description["split_method"])])
    name, value = _main_score(scores, _as_object(description["settings"]).get("multi_label", False))
    rows.append([name[0].upper() + name[1:], value])
    rows.append(["Macro-F1", _show(scores.get("macro_f1"), float_format=".4f")])
    return rows


def _main_score(scores: dict[str, Any], multi_label: bool) -> tuple[str, str]:
    """Return the name and the value of the score that leads."""
    if "exact_match" in scores or multi_label:
        return "micro-F1", _show(scores.get("micro_f1"), float_format=".4f")
    return "accuracy", _show(scores.get("accuracy"), float_format=".2%")


def _storage(description: dict[str, Any]) -> str:
    """Say how the weights are stored."""
    number_type = "quantized to int8" if description["quantized"] else "as trained"
    return f"small (low rank), {number_type}" if description["small"] else number_type


def _as_object(value: Any) -> dict[str, Any]:
    """Return a JSON object as it is, and an empty one for any other value."""
    if isinstance(value, dict):
        return value
    return {}


def _show(value: Any, float_format: str = "") -> str:
    """Return any JSON value as a short text."""
    if value is None:
        return NOT_KNOWN
    if isinstance(value, float):
        return output.shorten(format(value, float_format))
    return output.shorten(output.join_labels(value))
