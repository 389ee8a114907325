"""The cache folder, and downloads that are checked and that give up early."""

from __future__ import annotations

import logging
import os
import queue
import threading
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests

from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.progress import logger

log = logger(__name__)

TIMEOUT_SECONDS = 12  # a first run asks two hosts, and should know within half a minute


@dataclass(frozen=True)
class PinnedFile:
    name: str  # its path inside a data folder
    url: str
    sha256: str


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kimcnn"


def downloads_allowed() -> bool:
    return os.environ.get("KIMCNN_NO_DOWNLOAD", "") in ("", "0")


def check_reachable(url: str) -> None:
    """Raises a `RequestException` unless the host answers in time, with anything.

    A client's own timeout holds for each address and each retry, which adds up to minutes.
    """
    outcome: queue.Queue[Exception | None] = queue.Queue()

    def ask() -> None:
        try:
            requests.head(url, timeout=TIMEOUT_SECONDS)
            outcome.put(None)
        except requests.RequestException as error:
            outcome.put(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        if error := outcome.get(timeout=TIMEOUT_SECONDS):
            raise error
    except queue.Empty:
        raise requests.Timeout(url) from None


def fetch(file: PinnedFile) -> Path:
    """From KIMCNN_DATA_DIR or the cache, or else from its address."""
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
        check_reachable(file.url)
        pooch.retrieve(file.url, file.sha256, cached.name, cached.parent, downloader=download)
    except requests.RequestException as error:
        cause = type(error).__name__
        raise UnavailableError(f"Downloading {file.name} failed ({cause}). {advice}") from error
    except ValueError as error:
        raise UnavailableError(
            f"The download of {file.name} has the wrong checksum. {advice}"
        ) from error
    return cached
