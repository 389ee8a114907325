"""A class for the texts that fit none of the names."""

from __future__ import annotations

import numpy as np
from scipy import special

from kimcnn_tf.distillation.prototypes import Prototypes
from kimcnn_tf.distillation.spreading import nearest_neighbors, unit

# These were chosen on CLINC150's dev rows, with 15 and with 75 of the intents listed.
MIN_FIT = 0.6  # of the median text's fit; a text under it is of no class
STEEPNESS = 30  # of the step from one class to none, in medians
MAX_NODES = 10_000  # the texts among which neighbours are sought, which bounds the time
MIN_MEDIAN = 1e-6


class WithOther:
    """Prototypes that give a text to one more class when it is far from the core of every class.

    A class's core is the mean of the better half of its texts, since the other half may be texts of
    no class. The limit follows the median text, so most of the texts must belong to a named class.

    Args:
        prototypes: Fitted to the named classes.
        names: The vector of each of those names, [num_named, dimensions].
        vectors: The texts that they were fitted to.
        column: The place of the added class among all the classes.
    """

    def __init__(
        self, prototypes: Prototypes, names: np.ndarray, vectors: np.ndarray, column: int
    ) -> None:
        self._prototypes = prototypes
        self._column = column
        assigned = prototypes.predict_proba(vectors).argmax(axis=1)
        self._centre = vectors.mean(axis=0)
        texts = unit(vectors - self._centre)
        names = unit(names - names.mean(axis=0))
        cores = [_core(name, texts[assigned == number]) for number, name in enumerate(names)]
        self._cores = unit(np.array(cores))
        self._nodes = texts[np.random.default_rng(0).permutation(len(vectors))[:MAX_NODES]]
        self._median_fit = max(float(np.median(self._fits(self._nodes))), MIN_MEDIAN)

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_vectors, num_named + 1] probabilities."""
        fits = self._fits(unit(vectors - self._centre))
        other = special.expit(STEEPNESS * (MIN_FIT - fits / self._median_fit))
        named = self._prototypes.predict_proba(vectors) * (1 - other[:, None])
        return np.insert(named, self._column, other, axis=1)

    def _fits(self, vectors: np.ndarray) -> np.ndarray:
        """Return each text's cosine to the nearest core, averaged with that of its neighbours."""
        own = (vectors @ self._cores.T).max(axis=1)
        of_nodes = (self._nodes @ self._cores.T).max(axis=1)
        adjacency = nearest_neighbors(vectors, self._nodes)
        return (own + adjacency @ of_nodes / adjacency.sum(axis=1)) / 2


def _core(name: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return the mean of the half of a class's texts that is nearest to their mean and its name."""
    if not len(members):
        return name
    [mean] = unit(members.mean(axis=0, keepdims=True))
    closeness = members @ (mean + name)
    return members[closeness >= np.median(closeness)].mean(axis=0)
