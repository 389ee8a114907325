"""Noticing that a version folder has changed since it was saved."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def of_files(folder: Path, names: Sequence[str]) -> dict[str, str]:
    def sha256(name: str) -> str:
        if not (folder / name).is_file():
            raise ValueError(f"{name} is missing")
        with (folder / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(sha256, names), strict=True))


def of_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def verify(folder: Path, names: Sequence[str], expected: Mapping[str, str]) -> None:
    """The caller names the files, since a folder must not choose what is opened."""
    for name, found in of_files(folder, names).items():
        if found != expected[name]:
            raise ValueError(f"{name} has changed since it was saved")
