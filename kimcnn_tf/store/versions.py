"""The numbered folders of a TF Serving base path."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.store.filenames import GRAPH, VOCABULARY

_ISSUED = ".issued"  # an empty file for each number ever given, so that none is given twice
_STAGING = ".staging-"  # not a number, so a server ignores it
_ABANDONED_AFTER_SECONDS = 24 * 3600


def find_version(path: Path) -> Path:
    """`path` itself if it is a version folder, and otherwise its newest version."""
    if _is_version(path):
        return path
    numbers = _numbered(path)
    if not numbers:
        raise KimCNNError(
            f"A model is a base path or one of its numbered folders; {path} holds no model. "
            "Check the path, or run `kimcnn train`."
        )
    return numbers[max(numbers)]


def prepare(base: Path) -> None:
    """Fails now, not after the training, if no version could be added to `base`."""
    if _is_version(base):
        raise KimCNNError(f"New versions go in a base path; {base} is a version. Use its parent.")
    try:
        base.mkdir(parents=True, exist_ok=True)
        _new_staging(base).rmdir()
    except OSError as error:
        raise KimCNNError(
            f"Cannot write in {base} ({error.strerror}). Choose another folder."
        ) from error


def publish(base: Path, write: Callable[[Path], None]) -> Path:
    """Has `write` fill a hidden folder, which then becomes the next version in one step."""
    prepare(base)
    _remove_abandoned(base)
    staging = _new_staging(base)
    try:
        write(staging)
        for path in filter(Path.is_file, staging.rglob("*")):
            with path.open("r+b") as file:
                os.fsync(file)
        return staging.rename(base / str(_issue_number(base)))
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _is_version(path: Path) -> bool:
    return (path / GRAPH).exists() or (path / VOCABULARY).exists()


def _numbered(folder: Path) -> dict[int, Path]:
    return {int(p.name): p for p in folder.glob("*") if p.name.isascii() and p.name.isdigit()}


def _new_staging(base: Path) -> Path:
    staging = base / f"{_STAGING}{uuid.uuid4().hex}"
    staging.mkdir()  # mkdtemp would hide it from a server that runs as another user
    return staging


def _issue_number(base: Path) -> int:
    issued = base / _ISSUED
    issued.mkdir(exist_ok=True)
    for number in itertools.count(max([0, *_numbered(base), *_numbered(issued)]) + 1):
        with contextlib.suppress(FileExistsError):  # another export has just taken it
            (issued / str(number)).touch(exist_ok=False)
            break
    return number


def _remove_abandoned(base: Path) -> None:
    for staging in base.glob(f"{_STAGING}*"):
        with contextlib.suppress(OSError):
            if time.time() - staging.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(staging)
