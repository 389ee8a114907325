"""All that is fetched from the network: data files, by checksum, and a pretrained model's files.

A model comes from the Hugging Face hub or from a local folder. Only configs, tokenizer files and
safetensors are downloaded: nothing that can hold code. What is cached, offline use, proxies and
certificates are all left to huggingface_hub.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import logging
import os
import queue
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import pooch
import requests
from huggingface_hub.errors import GatedRepoError
from tqdm import tqdm

from kimcnn_tf.config import PINNED_REVISIONS
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.progress import logger

log = logger(__name__)

TIMEOUT_SECONDS = 12  # a first run tries two hosts, and should give up within half a minute

PREFIX = "hf:"  # marks a source as a model, on the hub or in a folder
_WEIGHTS_FILE = "model.safetensors"
# Downloaded together: configs, tokenizer files, and small modules such as an encoder's last layer.
_SMALL_FILES = ["*.json", "*.txt", "*.model", f"*/{_WEIGHTS_FILE}"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]  # copies of the model that we never run
_REVISION_LENGTH = 40  # a folder's digest is cut to the length of a commit's hash
_FILE_LIST_DIGEST_LENGTH = 12  # enough to tell apart the states of one snapshot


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


@dataclass(frozen=True)
class Repository:
    """The files of a pretrained model. Large ones are downloaded when they are first needed.

    Attributes:
        folder: Where the files are: a snapshot in the hub's cache, or the user's own folder.
        name: The model's name on the hub, or None for the user's own folder.
    """

    folder: Path
    name: str | None

    @classmethod
    def open(cls, source: str) -> Repository:
        """Find a model, and download its small files unless they are cached.

        Args:
            source: hf:REPO, hf:REPO@REVISION or hf:FOLDER.

        Raises:
            UnavailableError: If the files are not cached, and cannot be downloaded.
        """
        location = source.removeprefix(PREFIX)
        folder = Path(location).expanduser()
        if folder.exists() or location.startswith((".", "/", "~")):
            return cls(folder=folder, name=None)
        name, _, revision = location.partition("@")
        with _reporting_failure(name, "The files"):
            # One cached file says nothing about the others, so the hub's client is always asked.
            snapshot = huggingface_hub.snapshot_download(
                name,
                revision=revision or PINNED_REVISIONS.get(source),
                allow_patterns=_SMALL_FILES,
                ignore_patterns=_OTHER_RUNTIMES,
                tqdm_class=_HiddenProgressBar,
            )
        return cls(folder=Path(snapshot), name=name)

    @functools.cached_property
    def revision(self) -> str:
        """The hub's commit hash, or a digest of a local folder's files. Caches are keyed by it."""
        if self.name:
            return self.folder.name  # the hub's cache names a snapshot after its commit
        patterns = [*_SMALL_FILES, "*.safetensors"]
        paths = {path for pattern in patterns for path in self.folder.rglob(pattern)}
        digest = hashlib.sha256()
        for path in sorted(paths):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:_REVISION_LENGTH]

    @property
    def fingerprint(self) -> str:
        """The revision, with a digest of which small files are present.

        Offline, a snapshot can lack files that change what a model computes, such as its pooling.
        What was computed without them must not be taken for the whole model's output.
        """
        paths = {path for pattern in _SMALL_FILES for path in self.folder.rglob(pattern)}
        names = sorted(path.relative_to(self.folder).as_posix() for path in paths)
        digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()
        return f"{self.revision}-{digest[:_FILE_LIST_DIGEST_LENGTH]}"

    def has(self, pattern: str) -> bool:
        """Return whether one of the small files, or a downloaded large one, matches a pattern."""
        return any(path.is_file() for path in self.folder.glob(pattern))

    def file(self, name: str) -> Path:
        """Return the path of one of the model's files, downloading it if needed."""
        path = self.folder / name
        if path.is_file():
            return path
        if not self.name:
            raise UnavailableError(
                f"The folder {self.folder} has no {name}. Put the model's files there, "
                "or pass hf:FOLDER with another path."
            )
        log.warning("Downloading %s of %s. Later runs will use the cached copy.", name, self.name)
        with _reporting_failure(self.name, name):
            huggingface_hub.hf_hub_download(self.name, name, revision=self.revision)
        return path

    def weights(self, endings: tuple[str, ...] = ("",)) -> list[Path]:
        """Return the paths of the model's safetensors files, downloading them if needed.

        Args:
            endings: Of a sharded model, take only the shards that hold a tensor whose name ends
                in one of these. The default matches every name.
        """
        index = self.folder / f"{_WEIGHTS_FILE}.index.json"
        if not index.is_file():
            return [self.file(_WEIGHTS_FILE)]
        shards = set()
        try:
            for tensor, shard in json.loads(index.read_bytes())["weight_map"].items():
                if tensor.endswith(endings):
                    shards.add(Path(shard).name)  # so the index cannot point outside the folder
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise KimCNNError(f"{index} is damaged. Delete it and try again.") from error
        return [self.file(shard) for shard in sorted(shards)]


class _HiddenProgressBar(tqdm):
    """The small files are usually cached, and a bar for them would show in every run."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options.pop("name", None)  # only the hub's own bar takes this
        super().__init__(*args, **options | {"disable": True})


@contextlib.contextmanager
def _reporting_failure(name: str, what: str) -> Iterator[None]:
    """Turn any failure of a download inside the block into an `UnavailableError`."""
    try:
        yield
    except Exception as error:  # the hub's client and its HTTP library share no base class
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise UnavailableError(
                f"{name} is a gated model, and this machine has no access to it. Accept its terms "
                "on its page of the Hugging Face hub, and then run `hf auth login`."
            ) from error
        raise UnavailableError(
            f"{what} of {name} could not be downloaded from the Hugging Face hub "
            f"({_describe_failure(error)}). Check the name and the network, or put "
            "the model's files in a folder and pass hf:FOLDER."
        ) from error


def _describe_failure(error: Exception) -> str:
    """Return the HTTP status behind an error of the hub's client, or else its cause's type."""
    cause: BaseException | None = error
    while cause is not None:
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status is not None:
            return f"HTTP {status}"
        cause = cause.__cause__
    return type(error.__cause__ or error).__name__
