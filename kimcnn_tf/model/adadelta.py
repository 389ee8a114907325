"""One step of Adadelta on some rows of an embedding matrix, in a single compiled pass."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.model.aligned import aligned_empty


class AdadeltaStep(NamedTuple):
    """What to subtract from the rows, and their new accumulators. Each is [rows, dimensions]."""

    changes: np.ndarray
    squared_gradients: np.ndarray
    squared_updates: np.ndarray


def adadelta_step(
    gradients: np.ndarray,
    squared_gradients: np.ndarray,
    squared_updates: np.ndarray,
    missed_decay: np.ndarray,
    rate: float,
    *,
    rho: float,
    epsilon: float,
) -> AdadeltaStep:
    """Return the step for some rows, whose accumulators may have missed earlier steps.

    Args:
        gradients: The rows' gradients [rows, dimensions].
        squared_gradients: Their moving average of squared gradients.
        squared_updates: Their moving average of squared updates.
        missed_decay: For each row, `rho` to the power of the number of steps that it missed.
        rate: The learning rate.
        rho: The decay of the moving averages at each step.
        epsilon: Added to both averages under the square root.
    """
    step = AdadeltaStep(
        changes=aligned_empty(*gradients.shape, dtype=gradients.dtype),
        squared_gradients=aligned_empty(*gradients.shape, dtype=gradients.dtype),
        squared_updates=aligned_empty(*gradients.shape, dtype=gradients.dtype),
    )
    # A Python float would make the loop compute in 64 bits.
    number = gradients.dtype.type
    _fill_step(
        gradients=gradients,
        squared_gradients=squared_gradients,
        squared_updates=squared_updates,
        missed_decay=missed_decay,
        rate=number(rate),
        rho=number(rho),
        new_share=number(1 - rho),
        epsilon=number(epsilon),
        step=step,
    )
    return step


@compiled
def _fill_step(
    gradients: np.ndarray,
    squared_gradients: np.ndarray,
    squared_updates: np.ndarray,
    missed_decay: np.ndarray,
    rate: float,
    rho: float,
    new_share: float,
    epsilon: float,
    step: AdadeltaStep,
) -> None:
    """Write the arrays of `step`. `new_share` is `1 - rho`, and `adadelta_step` has the rest."""
    for row, decay in enumerate(missed_decay):
        for i in range(gradients.shape[1]):
            gradient = gradients[row, i]
            mean_gradient = (
                rho * decay * squared_gradients[row, i] + new_share * gradient * gradient
            )
            mean_update = decay * squared_updates[row, i]
            update = gradient * np.sqrt((mean_update + epsilon) / (mean_gradient + epsilon))
            step.changes[row, i] = rate * update
            step.squared_gradients[row, i] = mean_gradient
            step.squared_updates[row, i] = rho * mean_update + new_share * update * update
