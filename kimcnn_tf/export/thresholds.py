"""A model's thresholds as every export stores them.

Probabilities are float32, and so is each of these values. A client that compares them, whether in
float32 or in float64, then decides exactly as `runtime/predictions.py` does.
"""

import numpy as np

from kimcnn_tf.store.model import Model


def abstain_threshold(model: Model) -> float:
    """Return the lowest float32 score at which the model gives a label."""
    exact = model.abstain_threshold or 0.0
    nearest = np.float32(exact)
    if float(nearest) >= exact:
        return float(nearest)
    return float(np.nextafter(nearest, np.float32(1)))


def class_thresholds(model: Model) -> list[float]:
    """Return the lowest float32 score at which a multi-label model selects each class."""
    own = np.array(model.thresholds, np.float32)
    return np.maximum(own, abstain_threshold(model)).tolist()
