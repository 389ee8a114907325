"""A version's checksums, which show whether it has changed, and its training texts' fingerprints.

A short text, such as a PIN, can be found from its fingerprint by trying every value. So neither
the fingerprints nor a digest of them is in the version folder, which goes to servers.

Their file is named after the checksum of the version's metadata, which stays when the folder is
renamed and which no other version has. It holds a SHA-256 digest of that checksum and the
fingerprints, and then the fingerprints.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from kimcnn_tf.progress import logger
from kimcnn_tf.store.tensors import aligned_empty
from kimcnn_tf.store.versions import FINGERPRINTS, write_private

log = logger(__name__)

_DTYPE = np.dtype("<i8")
_DIGEST_BYTES = hashlib.sha256().digest_size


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


def write(trained_on: np.ndarray, base: Path, checksum: str) -> None:
    """Write the fingerprints of the version with this checksum, or raise OSError."""
    content = trained_on.astype(_DTYPE).tobytes()
    write_private(base / FINGERPRINTS / checksum, _digest(checksum, content) + content)


def read(version_folder: Path, checksum: str) -> np.ndarray | None:
    """Return a version's fingerprints, or None if they are missing, unreadable or damaged.

    Args:
        checksum: That of the version's metadata. It must have been verified, so that it is
            hexadecimal and the folder cannot choose a path with it.
    """
    # If the version is a symbolic link, its base path may be at either end.
    for base in (version_folder.parent, version_folder.resolve().parent):
        path = base / FINGERPRINTS / checksum
        with contextlib.suppress(OSError):
            stored = path.read_bytes() if path.is_file() else b""
            content = stored[_DIGEST_BYTES:]
            if stored[:_DIGEST_BYTES] == _digest(checksum, content):
                return np.frombuffer(content, _DTYPE)
    return None


def warn_of_missing(consequence: str, owner: str = "the model") -> None:
    """Say in one line that a model's training texts are unknown, and what follows from that."""
    log.warning(
        f"The training texts of {owner} are unknown, so {consequence}. Their fingerprints stay in "
        "the base path, for its owner alone, and `kimcnn export` carries them to another."
    )


def _digest(checksum: str, content: bytes) -> bytes:
    return hashlib.sha256(checksum.encode() + content).digest()
