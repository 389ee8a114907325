"""Pinned files: found in KIMCNN_DATA_DIR or the cache, or else downloaded and checked."""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import requests

from kimcnn_tf.errors import KimCNNError, UnavailableError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class PinnedFile:
    name: str  # its path inside a data folder
    url: str
    sha256: str


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kimcnn"


def downloads_allowed() -> bool:
    return os.environ.get("KIMCNN_NO_DOWNLOAD", "") in ("", "0")


def fetch(file: PinnedFile) -> Path:
    cached = cache_folder() / "data" / file.name
    folder = os.environ.get("KIMCNN_DATA_DIR")
    for path in [Path(folder) / file.name, cached] if folder else [cached]:
        if path.is_file():
            if hashlib.sha256(path.read_bytes()).hexdigest() != file.sha256:
                raise KimCNNError(
                    f"{path} is not the published file: its SHA-256 should be {file.sha256}. "
                    f"Replace it with {file.url}, or pass your own texts with --data."
                )
            return path

    advice = f"Save {file.url} as {file.name} in the folder that KIMCNN_DATA_DIR names."
    if not downloads_allowed():
        raise UnavailableError(f"{file.name} is missing and KIMCNN_NO_DOWNLOAD is set. {advice}")
    log.info("Downloading %s", file.url)
    try:
        response = requests.get(file.url, timeout=TIMEOUT_SECONDS)
        response.raise_for_status()
    except requests.RequestException as error:
        cause = type(error).__name__
        raise UnavailableError(f"Downloading {file.name} failed ({cause}). {advice}") from error
    if hashlib.sha256(response.content).hexdigest() != file.sha256:
        raise UnavailableError(f"The download of {file.name} has the wrong checksum. {advice}")

    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
        partial = Path(scratch) / cached.name
        partial.write_bytes(response.content)
        partial.replace(cached)
    return cached
