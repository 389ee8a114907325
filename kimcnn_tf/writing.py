"""Writing a local file atomically, so that a failure never leaves half of one."""

from __future__ import annotations

import contextlib
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from kimcnn_tf.errors import KimCNNError


def require_local(path: Path) -> None:
    """Refuse an address such as gs://bucket/model, which `Path` takes for a folder named `gs:`."""
    # A scheme has two letters or more, unlike a drive.
    if path.parts and re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]+:", path.parts[0]):
        address = f"{path.parts[0]}//{'/'.join(path.parts[1:])}"
        raise KimCNNError(
            f"Only local paths can be used; got {address}. Use a local folder, and copy to or "
            "from that address with its own tool, such as `gcloud storage cp` or `aws s3 cp`."
        )


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary binary file that replaces `path` in one step when the block ends.

    Missing folders are created. If anything fails, `path` stays as it was.

    Raises:
        KimCNNError: If the file cannot be written.
    """
    require_local(path)
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
        temporary.replace(path)
    except OSError as error:
        raise KimCNNError(
            f"Writing {path} failed ({error.strerror or error}). "
            "Free some space, or choose another folder that you can write to."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
