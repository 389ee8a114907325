"""Keep the fingerprints of a version's training texts in its base path, for its owner alone.

A short text, such as a PIN, can be found from its fingerprint by trying every value. So neither
the fingerprints nor a digest of them is in the version folder, which goes to servers.

The file is named after the checksum of the version's metadata, which stays when the folder is
renamed and which no other version has. It holds a SHA-256 digest of that checksum and the
fingerprints, and then the fingerprints.
"""

import contextlib
import hashlib
from pathlib import Path

import numpy as np

from kimcnn_tf.progress import logger
from kimcnn_tf.store.versions import FINGERPRINTS, write_private

log = logger(__name__)

_DTYPE = np.dtype("<i8")
_DIGEST_BYTES = hashlib.sha256().digest_size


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
