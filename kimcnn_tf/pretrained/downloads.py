"""The cache folder, and downloads that verify their checksum and fail quickly when offline."""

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

TIMEOUT_SECONDS = 12  # a first run tries two hosts, and should give up within half a minute


@dataclass(frozen=True)
class PinnedFile:
    """A published data file, whose content is fixed by its checksum."""

    name: str  # its path inside a data folder
    url: str
    sha256: str


def cache_folder() -> Path:
    """Return the folder of kimcnn's caches, which may not exist yet."""
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root) / "kimcnn"


def downloads_allowed() -> bool:
    """Return whether data sets may be downloaded, which KIMCNN_NO_DOWNLOAD forbids."""
    return os.environ.get("KIMCNN_NO_DOWNLOAD", "") in ("", "0")


def check_reachable(url: str) -> None:
    """Raise a `RequestException` unless the host responds in time, with any status.

    A client's own timeout applies to each address and each retry, which adds up to minutes. So the
    request runs in a thread, which is abandoned after `TIMEOUT_SECONDS`.
    """
    outcome: queue.Queue[Exception | None] = queue.Queue()

    def send_request() -> None:
        try:
            requests.head(url, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            outcome.put(error)
        else:
            outcome.put(None)

    threading.Thread(target=send_request, daemon=True).start()
    try:
        error = outcome.get(timeout=TIMEOUT_SECONDS)
    except queue.Empty:
        raise requests.Timeout(url) from None
    if error is not None:
        raise error


def fetch(file: PinnedFile) -> Path:
    """Return the path of a verified copy: in KIMCNN_DATA_DIR, in the cache, or newly downloaded.

    Raises:
        KimCNNError: If a copy on this machine has the wrong checksum.
        UnavailableError: If there is no copy, and the download is forbidden or fails.
    """
    cached = cache_folder() / "data" / file.name
    candidates = [cached]
    data_folder = os.environ.get("KIMCNN_DATA_DIR")
    if data_folder:
        candidates.insert(0, Path(data_folder) / file.name)
    for path in candidates:
        if path.is_file():
            _verify(file, path)
            return path
    _download(file, cached)
    return cached


def _verify(file: PinnedFile, path: Path) -> None:
    """Refuse a copy whose checksum is not the published file's."""
    if pooch.file_hash(str(path)) != file.sha256:
        raise KimCNNError(
            f"{path} is not the published file: its SHA-256 should be {file.sha256}. "
            f"Delete it, or replace it with {file.url}."
        )


def _download(file: PinnedFile, path: Path) -> None:
    """Download the file to `path`. A failed download leaves nothing there."""
    advice = f"Save {file.url} as {file.name} in a folder, and set KIMCNN_DATA_DIR to that folder."
    if not downloads_allowed():
        raise UnavailableError(f"{file.name} is missing and KIMCNN_NO_DOWNLOAD is set. {advice}")
    log.info("Downloading %s", file.url)
    pooch.get_logger().setLevel(logging.ERROR)
    try:
        check_reachable(file.url)
        pooch.retrieve(
            file.url,
            known_hash=file.sha256,
            fname=path.name,
            path=path.parent,
            downloader=pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS),
        )
    except requests.RequestException as error:
        cause = type(error).__name__
        raise UnavailableError(f"Downloading {file.name} failed ({cause}). {advice}") from error
    except ValueError as error:
        raise UnavailableError(
            f"The download of {file.name} has the wrong checksum. {advice}"
        ) from error
