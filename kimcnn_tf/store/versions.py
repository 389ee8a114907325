"""The layout of a TF Serving base path: its numbered version folders, their files and reports.

A report quotes the user's texts, so it stays out of the version folder, which goes to servers. It
is kept beside the versions, where only its owner can read it.
"""

import contextlib
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.writing import require_local

# The files of a version folder. docs/format.md describes them.
METADATA = "metadata.json"
VOCABULARY = "vocabulary.json"
WEIGHTS = "assets/weights.safetensors"  # an asset, so that the SavedModel needs no copy of its own
TABLE = "table.safetensors"
GRAPH = "saved_model.pb"
WARMUP = "assets.extra/tf_serving_warmup_requests"

# This folder has an empty file for each number ever given, so that none is given twice.
_ISSUED = ".issued"
# A version is written under this prefix. It is not a number, so a server ignores the folder.
_STAGING = ".staging-"
# Nor are the private folders.
_REPORTS = "reports"
FINGERPRINTS = "fingerprints"

# No save takes a day, so a staging folder of that age was left by a killed process.
_ABANDONED_AFTER_SECONDS = 24 * 3600


def find_version(path: Path) -> Path:
    """Return `path` itself if it is a version folder, and otherwise its newest version."""
    require_local(path)
    if _is_version(path):
        return path
    versions = _numbered_entries(path)
    if not versions:
        raise KimCNNError(
            f"{path} holds no model. Give the folder that a model was saved in, such as "
            "saved_models/NAME, or one of its versions, such as saved_models/NAME/1. "
            "To make a model, run `kimcnn train`."
        )
    return versions[max(versions)]


def list_versions(path: Path) -> list[Path]:
    """Return a base path's version folders, the oldest first. A version folder has none."""
    return [folder for _, folder in sorted(_numbered_entries(path).items())]


def prepare_base_path(base: Path) -> None:
    """Create the base path, and check that a version can be added to it.

    Call this before training, so that a wrong path does not cost a whole run.
    """
    require_local(base)
    if _is_version(base):
        raise KimCNNError(
            f"{base} is a version of a model, and a saved version never changes. "
            "Give the folder above it, and the model is saved there as the next version."
        )
    try:
        base.mkdir(parents=True, exist_ok=True)
        _create_staging_folder(base).rmdir()
    except OSError as error:
        raise KimCNNError(
            f"Cannot write in {base} ({error.strerror}). Choose another folder for the model."
        ) from error


def publish(base: Path, write: Callable[[Path], None]) -> Path:
    """Add the next version to a base path atomically, so that nobody sees half of it.

    Args:
        write: A function that writes the version's files into the empty folder that it is given.

    Returns:
        The new version folder.
    """
    prepare_base_path(base)
    _remove_abandoned_staging_folders(base)
    staging = _create_staging_folder(base)
    try:
        write(staging)
        _flush_to_disk(staging)
        number = _claim_next_number(base)
        return staging.rename(base / str(number))
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _is_version(path: Path) -> bool:
    return (path / GRAPH).exists() or (path / VOCABULARY).exists()


def _numbered_entries(folder: Path) -> dict[int, Path]:
    """Return the files and folders in `folder` whose names are numbers, by number."""
    return {
        int(path.name): path
        for path in folder.glob("*")
        if path.name.isascii() and path.name.isdigit()
    }


def _create_staging_folder(base: Path) -> Path:
    staging = base / f"{_STAGING}{uuid.uuid4().hex}"
    staging.mkdir()  # mkdtemp would hide it from a server that runs as another user
    return staging


def _flush_to_disk(folder: Path) -> None:
    """Wait until the folder's files are on disk, so that a power cut cannot leave them empty."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file)


def _claim_next_number(base: Path) -> int:
    """Reserve and return a version number that is higher than any this base path has had."""
    issued = base / _ISSUED
    issued.mkdir(exist_ok=True)
    used = _numbered_entries(base) | _numbered_entries(issued)
    number = max(used, default=0) + 1
    while True:
        try:
            (issued / str(number)).touch(exist_ok=False)
            return number
        except FileExistsError:  # another save has just claimed it
            number += 1


def _remove_abandoned_staging_folders(base: Path) -> None:
    for staging in base.glob(f"{_STAGING}*"):
        with contextlib.suppress(OSError):
            age = time.time() - staging.stat().st_mtime
            if age > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(staging)


def report_path(version_folder: Path) -> Path:
    """Return where a version's report is kept: BASE/reports/3.html for BASE/3."""
    return version_folder.parent / _REPORTS / f"{version_folder.name}.html"


def write_report(report: str, version_folder: Path) -> None:
    """Write a version's report whole, or raise OSError and leave none of it."""
    write_private(report_path(version_folder), report.encode(errors="replace"))


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read, or raise OSError and leave none of it."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    # mkstemp creates the file with mode 0600, so nobody else can open it even for a moment.
    descriptor, name = tempfile.mkstemp(suffix=".partial", dir=path.parent)
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
