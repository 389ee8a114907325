"""safetensors files, mapped into memory so that only the rows in use are read."""

from __future__ import annotations

import json
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

_DTYPES = {"F32": "<f4", "I32": "<i4", "I16": "<i2", "I8": "i1"}


class Place(NamedTuple):
    """Where an array lies in its file."""

    start: int
    end: int
    dtype: np.dtype
    shape: tuple[int, ...]


def write_tensors(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Array by array. The library would build the file in memory, or choose its permissions."""
    names, header, size = {np.dtype(v): k for k, v in _DTYPES.items()}, {}, 0
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)  # keeps each aligned
    for name, array in ordered:
        offsets = [size, size := size + array.nbytes]
        header[name] = {"dtype": names[array.dtype], "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % 64)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, array in ordered:
            file.write(np.ascontiguousarray(array).data)


def places(path: Path) -> dict[str, Place]:
    """The library only gives copies, and both the runtime and the graph need the offsets."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(size, path.stat().st_size)))
    found = {}
    for name, entry in header.items():
        start, end = (8 + size + offset for offset in entry["data_offsets"])
        found[name] = Place(start, end, np.dtype(_DTYPES[entry["dtype"]]), tuple(entry["shape"]))
    return found


def map_tensors(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return {
        name: np.frombuffer(data[start:end], dtype).reshape(shape)
        for name, (start, end, dtype, shape) in places(path).items()
    }
