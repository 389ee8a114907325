"""A pretrained model's files, from the Hugging Face hub or from a local folder.

Only configs, tokenizer files and safetensors are downloaded: nothing that can hold code.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub

from kimcnn_tf.config import PINNED_REVISIONS
from kimcnn_tf.download import check_reachable
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.progress import logger

log = logger(__name__)

PREFIX = "hf:"  # marks a source as a model, on the hub or in a folder
_WEIGHTS_FILE = "model.safetensors"
# Downloaded together: configs, tokenizer files, and small modules such as an encoder's last layer.
_SMALL_FILES = ["*.json", "*.txt", "*.model", f"*/{_WEIGHTS_FILE}"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]  # copies of the model that we never run
_REVISION_LENGTH = 40  # a folder's digest is cut to the length of a commit's hash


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
    def open(cls, source: str, needed: str) -> Repository:
        """Find a model, and download its small files unless they are cached.

        Args:
            source: hf:REPO, hf:REPO@REVISION or hf:FOLDER.
            needed: The name of a file that the model must have.

        Raises:
            UnavailableError: If that file is missing, or cannot be downloaded.
        """
        location = source.removeprefix(PREFIX)
        folder = Path(location).expanduser()
        if folder.exists() or location.startswith((".", "/", "~")):
            repository = cls(folder=folder, name=None)
        else:
            name, _, revision = location.partition("@")
            snapshot = _snapshot(name, revision or PINNED_REVISIONS.get(source), needed)
            repository = cls(folder=snapshot, name=name)
        repository.file(needed)  # raises if it is missing
        return repository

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
        with _downloading(self.name, name):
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


def _snapshot(name: str, revision: str | None, needed: str) -> Path:
    """Return the model's folder in the hub's cache. The network is used only if it is not there."""
    with contextlib.suppress(ValueError):  # a malformed name is reported below
        cached = huggingface_hub.try_to_load_from_cache(name, needed, revision=revision)
        if isinstance(cached, str):
            return Path(cached).parent
    with _downloading(name, needed):
        # The needed file comes last, so that it marks a snapshot that was not interrupted.
        huggingface_hub.snapshot_download(
            name,
            revision=revision,
            allow_patterns=_SMALL_FILES,
            ignore_patterns=[*_OTHER_RUNTIMES, needed],
        )
        return Path(huggingface_hub.hf_hub_download(name, needed, revision=revision)).parent


@contextlib.contextmanager
def _downloading(name: str, file: str) -> Iterator[None]:
    """Announce a download, and turn any failure inside the block into an `UnavailableError`."""
    endpoint = huggingface_hub.constants.ENDPOINT
    log.warning(
        "Downloading %s of %s from %s. Later runs will use the cached copy.", file, name, endpoint
    )
    try:
        if not huggingface_hub.constants.HF_HUB_OFFLINE:
            check_reachable(f"{endpoint}/api/models/{name}")
        yield
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise UnavailableError(
            f"{file} of {name} could not be downloaded from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, or put the model's files "
            "in a folder and pass hf:FOLDER."
        ) from error
