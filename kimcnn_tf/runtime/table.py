"""Folding the filters into the word vectors.

With fixed weights, every `vector(word) · filter[offset]` can be worked out once. A token then
costs one addition for each filter and offset, and no multiplication.

A word's row holds its products with the last offset of every filter, widest filter first; then
with the last but one of every filter that has one; and so on. So each stage is one run of
numbers that adds to the start of one vector of sums.

V words, D dimensions, C channels, F maps.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kimcnn_tf.config import PAD
from kimcnn_tf.store.model import Model, Table

BLOCK = 4096  # words at a time
# int16 halves the memory traffic, which is what limits the speed. It is used where that matters,
# and where it adds less noise to a logit than this standard deviation.
SMALL_BYTES, MAX_NOISE = 4_000_000, 2e-4


def slots(widths: Sequence[int]) -> list[tuple[int, int]]:
    """For each run of F columns, its filter's place among the widths, and its offset."""
    order = np.argsort(widths)[::-1].tolist()
    return [(k, widths[k] - 1 - r) for r in range(max(widths)) for k in order if widths[k] > r]


def table_shape(model: Model) -> tuple[int, int]:
    return len(model.vocabulary), sum(model.settings.window_widths) * num_maps(model)


def num_maps(model: Model) -> int:
    """The features of each width. Without filters, they are a word's own numbers."""
    return len(model.weights.head[0].kernel) // len(model.settings.window_widths)


def precompute_table(model: Model) -> Table:
    widths = model.settings.window_widths
    branch = np.array([k for k, _ in slots(widths)])
    products = _products(model).reshape(len(model.vocabulary), len(branch), -1)

    peaks = np.maximum(products.max(axis=0), -products.min(axis=0))  # [slots, F]
    scales = np.array([peaks[branch == k].max(axis=0) for k in range(len(widths))]) / 32767
    if products.nbytes > SMALL_BYTES and _logit_noise(model, scales) <= MAX_NOISE:
        products /= np.where(scales, scales, 1)[branch]
        products = np.rint(products, out=products).astype(np.int16)
    else:
        scales = np.ones_like(scales)
    table = Table(products.reshape(len(products), -1), scales.flatten())
    for array in table:
        array.flags.writeable = False
    return table


def _products(model: Model) -> np.ndarray:
    weights, order = model.weights, slots(model.settings.window_widths)
    products = np.empty(table_shape(model), np.float32)
    if not weights.filters:
        products[:] = np.stack(weights.vectors(), -1).reshape(products.shape)
    else:
        filters = np.concatenate([weights.filters[k].kernel[offset] for k, offset in order], -1)
        filters = filters.transpose(1, 0, 2).reshape(-1, products.shape[1])  # [C * D, slots * F]
        for start in range(0, len(products), BLOCK):
            rows = slice(start, start + BLOCK)
            np.matmul(np.hstack(weights.vectors(rows)), filters, out=products[rows])
    products[PAD] = 0
    return products


def _logit_noise(model: Model, scales: np.ndarray) -> float:
    """Each product is rounded by up to half its scale, which has a variance of scale² / 12."""
    variance = (scales**2 / 12 * np.array(model.settings.window_widths)[:, None]).ravel()
    for layer in model.weights.head:
        variance = variance @ layer.kernel**2
    return float(np.sqrt(variance.max()))
