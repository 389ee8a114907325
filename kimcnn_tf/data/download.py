"""Pinned files: found in KIMCNN_DATA_DIR or the cache, or else downloaded and checked."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pooch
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
            if pooch.file_hash(str(path)) != file.sha256:
                raise KimCNNError(
                    f"{path} is not the published file: its SHA-256 should be {file.sha256}. "
                    f"Replace it with {file.url}, or pass your own texts with --data."
                )
            return path

    advice = f"Save {file.url} as {file.name} in the folder that KIMCNN_DATA_DIR names."
    if not downloads_allowed():
        raise UnavailableError(f"{file.name} is missing and KIMCNN_NO_DOWNLOAD is set. {advice}")
    log.info("Downloading %s", file.url)
    pooch.get_logger().setLevel(logging.ERROR)
    download = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
    try:
        pooch.retrieve(file.url, file.sha256, cached.name, cached.parent, downloader=download)
    except requests.RequestException as error:
        cause = type(error).__name__
        raise UnavailableError(f"Downloading {file.name} failed ({cause}). {advice}") from error
    except ValueError as error:
        raise UnavailableError(
            f"The download of {file.name} has the wrong checksum. {advice}"
        ) from error
    return cached
