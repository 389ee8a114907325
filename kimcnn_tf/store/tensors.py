"""Named arrays: packing `Weights` into them, in float32 or int8, and their safetensors files.

A file is the length of its header, then the header, which is JSON, and then the arrays' bytes.

The safetensors library is not used for two reasons. In writing, it either builds the file in
memory or chooses the file's permissions. In reading, it copies each array again, and it
does not give the positions that the SavedModel needs.
"""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kimcnn_tf.config import Architecture
from kimcnn_tf.store.model import IDF, WORD_SCORES, LinearBranch, Weights, weight_names

_DTYPES: dict[str, np.dtype] = {
    "F32": np.dtype("<f4"),
    "I32": np.dtype("<i4"),
    "I16": np.dtype("<i2"),
    "I8": np.dtype("i1"),
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_LENGTH_BYTES = 8  # the header's length is a little-endian 64-bit number
# A cache line. TensorFlow also copies any NumPy array whose address is not a multiple of this.
ALIGNMENT = 64

SCALE_SUFFIX = "/scale"  # added to the name of an int8 array, this names its scales
_INT8_MAX = np.float32(127)
# The trained channel may be stored under this name, as its difference from the frozen one.
CHANGES = "trained/changes"
_TRAINED = "trained/embeddings"
MIN_ROUNDED_BYTES = 2_000_000  # a smaller matrix stays in float32
# Every scale of `rounded` is a multiple of this. Sums of its values are then exact in float32.
_SCALE_UNIT = np.float32(2**-20)


class TensorLocation(NamedTuple):
    """Where an array lies in its file.

    Attributes:
        start: The offset of its first byte from the start of the file.
        end: The offset just past its last byte.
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


def locate_tensors(content: memoryview) -> dict[str, TensorLocation]:
    """Read the header of a file's content, and return where each of its arrays lies."""
    data_start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    header = json.loads(bytes(content[_LENGTH_BYTES:data_start]))
    locations = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        locations[name] = TensorLocation(
            start=data_start + start,
            end=data_start + end,
            dtype=_DTYPES[entry["dtype"]],
            shape=tuple(entry["shape"]),
        )
    return locations


def read_tensors(content: memoryview) -> dict[str, np.ndarray]:
    """Return the arrays in a file's content by name, as views of it."""
    return {
        name: np.frombuffer(content[at.start : at.end], at.dtype).reshape(at.shape)
        for name, at in locate_tensors(content).items()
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
    padding = -(_LENGTH_BYTES + len(header)) % ALIGNMENT
    return header + b" " * padding


def by_name(weights: Weights, architecture: Architecture) -> dict[str, np.ndarray]:
    """Return the float32 weights by their Keras names."""
    arrays = dict(zip(weight_names(architecture), weights.arrays, strict=True))
    if weights.linear:
        arrays[IDF] = weights.linear.idf
        arrays[WORD_SCORES] = weights.linear.word_scores
    return arrays


def pack(weights: Weights, architecture: Architecture, quantize: bool) -> dict[str, np.ndarray]:
    """Return the arrays that a file stores of the weights.

    With `quantize`, the embeddings, the convolutions' kernels and the words' scores are rounded to
    int8, and each gets an array of float32 scales. The other weights are small, and stay exact.
    Without it, nothing is lost: only a matrix that is `rounded` already is stored in int8.
    """
    arrays = by_name(weights, architecture)
    if not quantize:
        return _pack_exactly(arrays, weights)
    for name, array in list(arrays.items()):
        is_convolution_kernel = array.ndim == 4
        if name.endswith("/embeddings") or is_convolution_kernel or name == WORD_SCORES:
            # Axis 1 runs along a word's vector or its scores. With a scale for each word, a few
            # decisive words do not round the many weak ones to zero.
            scales = np.abs(array).max(axis=1, keepdims=True) / _INT8_MAX
            divisors = np.where(scales == 0, 1, scales)
            arrays[name] = np.round(array / divisors).astype(np.int8)
            arrays[name + SCALE_SUFFIX] = scales
    return arrays


def _pack_exactly(arrays: dict[str, np.ndarray], weights: Weights) -> dict[str, np.ndarray]:
    """Put int8 and scales in place of each large matrix that they give back exactly."""
    frozen, *trained = weights.channels
    if not _is_rounded(frozen):
        return arrays
    matrices = {next(iter(arrays)): frozen}
    if trained and _is_rounded(changes := trained[0] - frozen[: len(trained[0])], any_size=True):
        matrices[CHANGES] = changes
        del arrays[_TRAINED]
    if weights.linear and _is_rounded(weights.linear.word_scores):
        matrices[WORD_SCORES] = weights.linear.word_scores
    for name, matrix in matrices.items():
        arrays[name], arrays[name + SCALE_SUFFIX] = _to_int8(matrix)
    return arrays


def rounded(matrix: np.ndarray, any_size: bool = False) -> np.ndarray:
    """Return a large matrix with each row rounded to 255 levels. Doing so again changes nothing."""
    if matrix.nbytes < MIN_ROUNDED_BYTES and not any_size:
        return matrix
    integers, scales = _to_int8(matrix)
    return integers * scales


def rounded_for_storage(weights: Weights) -> Weights:
    """Return weights that take a quarter of the space, if their word vectors are `rounded`.

    The trained channel is rounded as its difference from the frozen one, which is far finer.
    """
    frozen, *trained = weights.channels
    if not _is_rounded(frozen):
        return weights
    starts = [frozen[: len(each)] for each in trained]
    trained = [
        at + rounded(each - at, any_size=True) for each, at in zip(trained, starts, strict=True)
    ]
    linear = weights.linear and weights.linear._replace(
        word_scores=rounded(weights.linear.word_scores)
    )
    return replace(weights, channels=(frozen, *trained), linear=linear)


def _is_rounded(matrix: np.ndarray, any_size: bool = False) -> bool:
    if matrix.nbytes < MIN_ROUNDED_BYTES and not any_size:
        return False
    blocks = np.array_split(matrix, len(matrix) // 1024 + 1)
    return all(np.array_equal(rounded(block, any_size=True), block) for block in blocks)


def _to_int8(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return integers and a scale for each row. A row's largest value becomes ±127."""
    peaks = np.maximum(matrix.max(axis=1, keepdims=True), -matrix.min(axis=1, keepdims=True))
    units = np.maximum(np.floor(peaks / _SCALE_UNIT / _INT8_MAX), 1)
    mantissas, exponents = np.frexp(units)  # with 16 bits, a product with an int8 is exact too
    scales = np.ldexp(np.floor(mantissas * 2**16), exponents - 16) * _SCALE_UNIT
    levels = np.rint(matrix / scales)
    return np.clip(levels, -_INT8_MAX, _INT8_MAX, out=levels).astype(np.int8), scales


def unpack(stored: Mapping[str, np.ndarray], architecture: Architecture) -> Weights:
    """Return the float32 weights of arrays that `pack` made."""

    def read(name: str) -> np.ndarray:
        if name + SCALE_SUFFIX in stored:
            return stored[name] * stored[name + SCALE_SUFFIX]
        return stored[name]

    arrays: list[np.ndarray] = []
    for name in weight_names(architecture):
        if name == _TRAINED and CHANGES in stored:
            arrays.append(read(CHANGES))
            arrays[1] += arrays[0][: len(arrays[1])]
        else:
            arrays.append(read(name))
    weights = Weights.from_arrays(arrays, architecture)
    if IDF in stored or WORD_SCORES in stored:
        return replace(weights, linear=LinearBranch(idf=read(IDF), word_scores=read(WORD_SCORES)))
    return weights


def aligned_empty(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return an uninitialized array whose address is a multiple of `ALIGNMENT`."""
    return _aligned(np.empty, shape, dtype)


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return such an array of zeros. Its pages take no memory until they are written."""
    return _aligned(np.zeros, shape, dtype)


def _aligned(
    allocate: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: DTypeLike
) -> np.ndarray:
    num_bytes = np.dtype(dtype).itemsize * math.prod(shape)
    memory = allocate(num_bytes + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + num_bytes].view(dtype).reshape(shape)
