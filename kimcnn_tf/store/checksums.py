"""SHA-256 checksums, which show whether a version folder has changed since it was saved."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from kimcnn_tf.store.tensors import aligned_empty


def of_files(folder: Path, names: Sequence[str]) -> dict[str, str]:
    """Return the checksum of each named file in `folder`. Raise ValueError if one is missing."""

    def checksum(name: str) -> str:
        path = folder / name
        if not path.is_file():
            raise ValueError(f"{name} is missing")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(checksum, names), strict=True))


def of_json(value: Any) -> str:
    """Return the checksum of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def read_verified(
    folder: Path, names: Sequence[str], expected: Mapping[str, str]
) -> dict[str, memoryview]:
    """Read files into memory, and raise ValueError if one is missing or has changed.

    The checksums are taken of the very bytes that are returned. Those are a private copy, not a
    mapping of the file, so writing over the folder later cannot change or crash a loaded model.

    Args:
        names: The files to read. They are not taken from `expected`, since that comes from the
            folder, and a folder must not choose which files are opened.
        expected: The checksum of each file when it was saved.
    """

    def read(name: str) -> memoryview:
        path = folder / name
        if not path.is_file():
            raise ValueError(f"{name} is missing")
        content = _read_aligned(path)
        if hashlib.sha256(content).hexdigest() != expected[name]:
            raise ValueError(f"{name} has changed since it was saved")
        return content

    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(read, names), strict=True))


def _read_aligned(path: Path) -> memoryview:
    """Return a file's content, read-only, so aligned that its arrays start on cache lines."""
    content = aligned_empty(path.stat().st_size, dtype=np.uint8).data
    with path.open("rb") as file:
        num_read = file.readinto(content)
    return content[:num_read].toreadonly()
