"""The decorator that compiles the package's inner loops with Numba, and its cache.

Numba's own cache notices a change only in a function's own file, although the machine code also
holds the constants and functions that it imports. It raises an error if a file is damaged or
cannot be written. Here the cache only ever saves time: whatever is in doubt is compiled again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from kimcnn_tf import __version__

Function = TypeVar("Function", bound=Callable)

PACKAGE = Path(__file__).parent
# The files from which compiled code may import a constant or a function. A test checks the list.
COMPILED_SOURCES = ("compiled.py", "config.py", "prefetch.py", "runtime/*.py", "text/*.py")


def compiled(function: Function) -> Function:
    """Compile a function on its first call, and cache the machine code for later processes.

    The compiled function releases the GIL and starts no thread. It checks no index, so its caller
    must check any array that comes from a file.
    """
    dispatcher: Any = numba.njit(
        function,
        nogil=True,
        error_model="numpy",  # a division is not checked for zero
        # "reassoc" lets a sum run in vector registers, and "contract" fuses its products.
        fastmath={"reassoc", "contract"},
    )
    # Numba raises this if neither the install nor the user's cache folder can be written to.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


@functools.cache
def _sources_digest() -> str:
    """Return a hash of the release's number and of all of `COMPILED_SOURCES`."""
    digest = hashlib.sha256(__version__.encode())
    for pattern in COMPILED_SOURCES:
        for path in sorted(PACKAGE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


class _Cache(FunctionCache):
    """One function's cache, which is valid for one state of the sources and never raises."""

    def __init__(self, function: Callable) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(
            cache_path=self.cache_path,
            filename_base=self._impl.filename_base,
            source_stamp=(self._impl.locator.get_source_stamp(), _sources_digest()),
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached code, or None if it must be compiled."""
        with contextlib.suppress(Exception):  # unpickling a damaged file can raise anything
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        """Store the code, unless the disk is full or read-only."""
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


class _CheckedFiles(IndexDataCacheFile):
    """An index and its files of machine code, each with a checksum.

    Numba writes the index first, and reuses the files' names. After a failed write, or two at
    once, the index can therefore name old code or another signature's. The checksum shows that.
    """

    def save(self, key: Any, data: Any) -> None:
        """Store the code for one signature."""
        content = self._dump(data)
        super().save(key, (self._checksum(key, content), content))

    def load(self, key: Any) -> Any:
        """Return the code for one signature, or None if it is missing or not what was stored."""
        entry = super().load(key)
        if entry is None:
            return None
        checksum, content = entry
        if checksum != self._checksum(key, content):
            return None
        return pickle.loads(content)

    def _checksum(self, key: Any, content: bytes) -> str:
        identity = repr((numba.__version__, self._source_stamp, key))
        return hashlib.sha256(identity.encode() + content).hexdigest()

    def _load_index(self) -> dict:
        """Read the index. A damaged one counts as empty, so that the next save replaces it."""
        with contextlib.suppress(Exception):
            return super()._load_index()
        return {}
