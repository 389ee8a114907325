"""SHA-256 checksums, which show whether a version folder has changed since it was saved."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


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


def verify(folder: Path, names: Sequence[str], expected: Mapping[str, str]) -> None:
    """Raise ValueError if one of the named files is missing or has changed.

    Args:
        folder: A version folder.
        names: The files to check. They are not taken from `expected`, since that comes from the
            folder, and a folder must not choose which files are opened.
        expected: The checksum of each file when it was saved.
    """
    for name, checksum in of_files(folder, names).items():
        if checksum != expected[name]:
            raise ValueError(f"{name} has changed since it was saved")
