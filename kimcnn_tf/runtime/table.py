"""Precompute the product of every word's embedding with every filter.

A filter's value on a window is a sum of dot products, one for each token in the window:

    value = embedding[token 0] · kernel[0] + embedding[token 1] · kernel[1] + ...

Once the weights are fixed, each term depends only on the word and on its *offset* in the window.
So all the terms can be computed once, in a table with a row for each word. A token then costs one
addition for each filter and offset, and no multiplication.

A row consists of *slots*, each with one column for each feature map. A slot belongs to one width
and one offset, and the slots are grouped into *stages*. Stage `s` has the terms for the windows
that end `s` tokens after the word, widest filter first. With the widths 2 and 3, a row is:

    stage    0  0    1  1    2
    width    3  2    3  2    3
    offset   2  1    1  0    0

In this order, `kernel.max_pool` can add a whole stage to its sums in one contiguous loop.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kimcnn_tf.config import PAD
from kimcnn_tf.store.model import Model, Table

BLOCK = 4096  # the words that are multiplied at a time, which bounds the temporary arrays
# Memory traffic limits the speed, and int16 halves it. A table of up to this size gains too
# little from that, and stays in float32.
SMALL_BYTES = 4_000_000
# int16 is used only if its rounding adds at most this standard deviation to every logit.
MAX_LOGIT_NOISE = 2e-4
_INT16_MAX = 32767


def slots(widths: Sequence[int]) -> list[tuple[int, int]]:
    """Return each slot of a row as a pair: its width's index in `widths`, and its offset."""
    widest_first = np.argsort(widths)[::-1].tolist()
    pairs = []
    for stage in range(max(widths)):
        for branch in widest_first:
            offset = widths[branch] - 1 - stage
            if offset >= 0:
                pairs.append((branch, offset))
    return pairs


def table_shape(model: Model) -> tuple[int, int]:
    """Return the shape of the model's table: [words, slots * maps]."""
    num_slots = sum(model.settings.window_widths)
    return len(model.vocabulary), num_slots * num_maps(model)


def num_maps(model: Model) -> int:
    """Return the number of features of each width.

    In a model without filters, the features are the dimensions of all the channels' embeddings.
    """
    num_features = len(model.weights.head[0].kernel)
    return num_features // len(model.settings.window_widths)


def precompute_table(model: Model) -> Table:
    """Compute the model's read-only table, in int16 where that is both faster and harmless."""
    num_words = len(model.vocabulary)
    slot_branches = np.array([branch for branch, _ in slots(model.settings.window_widths)])
    products = _compute_products(model).reshape(num_words, len(slot_branches), -1)

    scales = _int16_scales(products, slot_branches)
    if products.nbytes > SMALL_BYTES and _logit_noise(model, scales) <= MAX_LOGIT_NOISE:
        divisors = np.where(scales == 0, 1, scales)
        products /= divisors[slot_branches]
        products = np.rint(products, out=products).astype(np.int16)
    else:
        scales = np.ones_like(scales)

    table = Table(products=products.reshape(num_words, -1), scales=scales.flatten())
    table.products.flags.writeable = False
    table.scales.flags.writeable = False
    return table


def _compute_products(model: Model) -> np.ndarray:
    """Return the table in float32, [words, slots * maps]."""
    weights = model.weights
    products = np.empty(table_shape(model), np.float32)
    if weights.filters:
        filter_matrix = _filter_matrix(model)
        for start in range(0, len(products), BLOCK):
            rows = slice(start, start + BLOCK)
            embeddings = np.hstack(weights.vectors(rows))  # [block, channels * dimensions]
            np.matmul(embeddings, filter_matrix, out=products[rows])
    else:  # the embeddings themselves are pooled
        products[:] = np.stack(weights.vectors(), axis=-1).reshape(products.shape)
    products[PAD] = 0
    return products


def _filter_matrix(model: Model) -> np.ndarray:
    """Return all the filters as one matrix, [channels * dimensions, slots * maps]."""
    slot_kernels = [
        model.weights.filters[branch].kernel[offset]
        for branch, offset in slots(model.settings.window_widths)
    ]
    kernels = np.concatenate(slot_kernels, axis=-1)  # [dimensions, channels, slots * maps]
    return kernels.transpose(1, 0, 2).reshape(-1, kernels.shape[-1])


def _int16_scales(products: np.ndarray, slot_branches: np.ndarray) -> np.ndarray:
    """Return the scale [widths, maps] at which each filter's products just fit in int16.

    A filter's offsets share one scale, since their products are added as integers.

    Args:
        products: [words, slots, maps].
        slot_branches: [slots], the index of each slot's width.
    """
    # `np.abs` would copy the whole table.
    slot_peaks = np.maximum(products.max(axis=0), -products.min(axis=0))  # [slots, maps]
    filter_peaks = [
        slot_peaks[slot_branches == branch].max(axis=0) for branch in np.unique(slot_branches)
    ]
    return np.array(filter_peaks) / _INT16_MAX


def _logit_noise(model: Model, scales: np.ndarray) -> float:
    """Estimate the greatest standard deviation that rounding to int16 would add to a logit."""
    # Rounding moves a product by up to half its scale, which has a variance of scale² / 12.
    # A window adds up as many products as it is wide.
    widths = np.array(model.settings.window_widths)
    variances = (scales**2 / 12 * widths[:, None]).ravel()
    for layer in model.weights.head:
        variances = variances @ layer.kernel**2
    return float(np.sqrt(variances.max()))
