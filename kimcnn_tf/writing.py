"""Writing a local file atomically, so that a failure never leaves half of one."""

import contextlib
import os
import re
import shutil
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


def require_new(path: Path, advice: str = "Choose another name, or remove it.") -> None:
    """Refuse to replace a file, which may hold someone's work."""
    if os.path.lexists(path):
        raise KimCNNError(f"The output must be a new file; {path} exists. {advice}")


@contextlib.contextmanager
def atomic_write(path: Path, overwrite: bool = True, private: bool = False) -> Iterator[IO[bytes]]:
    """Open a temporary binary file that replaces `path` in one step when the block ends.

    Missing folders are created. If anything fails, `path` stays as it was. A file that is replaced
    keeps its permissions, unless it is `private` and so only its owner may read it.

    Raises:
        KimCNNError: If the file cannot be written, or exists without `overwrite`.
    """
    require_local(path)
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch(0o600 if private else 0o666)
        with temporary.open("wb") as file:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if not private:
                    shutil.copymode(path, temporary)
                    os.chown(temporary, -1, path.stat().st_gid)
            yield file
        if not overwrite:  # it may have appeared during a long run
            require_new(path)
        temporary.replace(path)
    except OSError as error:
        raise KimCNNError(
            f"Writing {path} failed ({error.strerror or error}). "
            "Free some space, or choose another folder that you can write to."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
