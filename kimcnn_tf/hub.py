"""A pretrained model's files, from the Hugging Face hub or from a folder.

Only JSON, text and safetensors are fetched: nothing that can hold code.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub

from kimcnn_tf.config import PINNED_REVISIONS
from kimcnn_tf.download import check_reachable
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.progress import logger

log = logger(__name__)

PREFIX = "hf:"
_WEIGHTS = "model.safetensors"
_SMALL = ["*.json", "*.txt", "*.model", f"*/{_WEIGHTS}"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


@dataclass(frozen=True)
class Repository:
    folder: Path
    name: str | None  # on the hub; None for the user's own folder

    @classmethod
    def open(cls, source: str, needed: str) -> Repository:
        """`source` is hf:REPO, hf:REPO@REVISION or hf:FOLDER, and must have the file `needed`."""
        name = source.removeprefix(PREFIX)
        folder = Path(name).expanduser()
        if folder.exists() or name.startswith((".", "/", "~")):
            found = cls(folder, None)
        else:
            name, _, revision = name.partition("@")
            found = cls(_snapshot(name, revision or PINNED_REVISIONS.get(source), needed), name)
        found.file(needed)
        return found

    @functools.cached_property
    def revision(self) -> str:
        """The hub's commit, or a digest of the folder's content."""
        if self.name:
            return self.folder.name
        digest = hashlib.sha256()
        for path in sorted(
            {p for kind in (*_SMALL, "*.safetensors") for p in self.folder.rglob(kind)}
        ):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:40]

    def file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            if not self.name:
                raise UnavailableError(
                    f"The folder {self.folder} has no {name}. Put the model's files there, "
                    "or pass hf:FOLDER with another path."
                )
            with _downloading(self.name, name):
                hub.hf_hub_download(self.name, name, revision=self.revision)
        return self.folder / name

    def weights(self, tensors: tuple[str, ...] = ("",)) -> list[Path]:
        """The files that may hold a tensor whose name ends in one of these."""
        index = self.folder / f"{_WEIGHTS}.index.json"
        if not index.is_file():
            return [self.file(_WEIGHTS)]
        try:
            shards = json.loads(index.read_bytes())["weight_map"]
            names = {Path(file).name for name, file in shards.items() if name.endswith(tensors)}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise KimCNNError(f"{index} is damaged. Delete it and try again.") from error
        return list(map(self.file, sorted(names)))


def _snapshot(name: str, revision: str | None, needed: str) -> Path:
    with contextlib.suppress(ValueError):  # a malformed name is reported below
        if isinstance(cached := hub.try_to_load_from_cache(name, needed, revision=revision), str):
            return Path(cached).parent
    with _downloading(name, needed):
        # The needed file comes last, so that it marks a snapshot that was not interrupted.
        others = [*_OTHER_RUNTIMES, needed]
        hub.snapshot_download(
            name, revision=revision, allow_patterns=_SMALL, ignore_patterns=others
        )
        return Path(hub.hf_hub_download(name, needed, revision=revision)).parent


@contextlib.contextmanager
def _downloading(name: str, file: str) -> Iterator[None]:
    log.warning("Downloading %s of %s from %s, once", file, name, hub.constants.ENDPOINT)
    try:
        if not hub.constants.HF_HUB_OFFLINE:
            check_reachable(f"{hub.constants.ENDPOINT}/api/models/{name}")
        yield
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise UnavailableError(
            f"{file} of {name} cannot be had from the hub ({type(error).__name__}). Check the name "
            "and the network, or put the model's files in a folder and pass hf:FOLDER."
        ) from error
