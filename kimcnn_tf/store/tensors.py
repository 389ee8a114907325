"""Write safetensors files, and map them into memory so that only the rows in use are read.

A file is the length of its header, then the header, which is JSON, and then the arrays' bytes.

The safetensors library is not used for two reasons. In writing, it either builds the file in
memory or chooses the file's permissions. In reading, it gives only copies, whereas the runtime
and the SavedModel need each array's position in the file.
"""

from __future__ import annotations

import json
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

_DTYPES: dict[str, np.dtype] = {
    "F32": np.dtype("<f4"),
    "I32": np.dtype("<i4"),
    "I16": np.dtype("<i2"),
    "I8": np.dtype("i1"),
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_LENGTH_BYTES = 8  # the header's length is a little-endian 64-bit number
_ALIGNMENT = 64  # the first array starts on a cache line


class Place(NamedTuple):
    """Where an array lies in its file.

    Attributes:
        start: The offset of its first byte from the start of the file.
        end: The offset just past its last byte.
        dtype: The type of its items.
        shape: Its shape.
    """

    start: int
    end: int
    dtype: np.dtype
    shape: tuple[int, ...]


def write_tensors(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write named arrays to a safetensors file, one at a time."""
    # With the widest items first, each array starts at a multiple of its item size.
    names = sorted(arrays, key=lambda name: -arrays[name].itemsize)
    header = _encode_header({name: arrays[name] for name in names})
    with path.open("wb") as file:
        file.write(len(header).to_bytes(_LENGTH_BYTES, "little"))
        file.write(header)
        for name in names:
            file.write(np.ascontiguousarray(arrays[name]).data)


def places(path: Path) -> dict[str, Place]:
    """Read a file's header, and return where each of its arrays lies."""
    with path.open("rb") as file:
        header_length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        # A damaged file may claim a header that is larger than memory.
        header = json.loads(file.read(min(header_length, path.stat().st_size)))
    data_start = _LENGTH_BYTES + header_length
    found = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        found[name] = Place(
            start=data_start + start,
            end=data_start + end,
            dtype=_DTYPES[entry["dtype"]],
            shape=tuple(entry["shape"]),
        )
    return found


def map_tensors(path: Path) -> dict[str, np.ndarray]:
    """Return a file's arrays by name, as read-only views of the file mapped into memory."""
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return {
        name: np.frombuffer(content[place.start : place.end], place.dtype).reshape(place.shape)
        for name, place in places(path).items()
    }


def _encode_header(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return the header for arrays that are written in this order, padded with spaces."""
    entries = {}
    start = 0
    for name, array in arrays.items():
        end = start + array.nbytes
        entries[name] = {
            "dtype": _DTYPE_NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": [start, end],
        }
        start = end
    header = json.dumps(entries).encode()
    padding = -(_LENGTH_BYTES + len(header)) % _ALIGNMENT
    return header + b" " * padding
