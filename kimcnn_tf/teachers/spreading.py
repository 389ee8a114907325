"""Label spreading (Zhou et al. 2004) over a graph of nearest neighbours.

All vectors here have length 1, so a dot product is a cosine.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

NEIGHBOR_SHARE = 0.5  # of a text's probabilities come from its neighbours; the paper's alpha
NUM_STEPS = 8  # each step halves the distance from the fixed point
MAX_NEIGHBORS = 10  # few enough that most of them share the text's class
ROWS_PER_NEIGHBOR = 50  # a small graph has fewer neighbours, for the same reason
NEIGHBOR_BLOCK_ROWS = 1000  # similarities are computed for this many rows at once, to bound memory
MIN_VECTOR_NORM = 1e-6  # keeps a vector at the very centre from being divided by zero


@dataclass(frozen=True)
class LabelGraph:
    """Vectors with their probabilities after label spreading. The labelled rows come first."""

    vectors: np.ndarray  # [num_nodes, dimensions]
    probabilities: np.ndarray  # [num_nodes, num_classes]

    def spread_to(self, vectors: np.ndarray, initial: np.ndarray) -> np.ndarray:
        """Mix the `initial` probabilities of new vectors with those of their nearest nodes."""
        adjacency = nearest_neighbors(vectors, self.vectors)
        return _mix_with_neighbors(initial, adjacency, self.probabilities)


def spread_labels(
    labelled: np.ndarray, y_true: np.ndarray, unlabelled: np.ndarray, initial: np.ndarray
) -> LabelGraph:
    """Repeatedly mix each unlabelled vector's initial probabilities with its neighbours'.

    Args:
        labelled: [num_labelled, dimensions].
        y_true: [num_labelled, num_classes]. These rows keep their labels at every step.
        unlabelled: [num_unlabelled, dimensions].
        initial: [num_unlabelled, num_classes], a classifier's probabilities.
    """
    vectors = np.concatenate([labelled, unlabelled])
    directed = nearest_neighbors(vectors, vectors)
    adjacency = directed + directed.T

    start = np.concatenate([y_true, initial])
    probabilities = start
    for _ in range(NUM_STEPS):
        probabilities = _mix_with_neighbors(start, adjacency, probabilities)
        probabilities[: len(y_true)] = y_true
    return LabelGraph(vectors=vectors, probabilities=probabilities)


def _mix_with_neighbors(
    initial: np.ndarray, adjacency: sparse.csr_array, node_probabilities: np.ndarray
) -> np.ndarray:
    """Return a weighted mean of each row of `initial` and the mean of that row's neighbours."""
    degrees = adjacency.sum(axis=1)
    neighbor_mean = adjacency @ node_probabilities / degrees[:, None]
    return (1 - NEIGHBOR_SHARE) * initial + NEIGHBOR_SHARE * neighbor_mean


def nearest_neighbors(queries: np.ndarray, nodes: np.ndarray) -> sparse.csr_array:
    """Return [num_queries, num_nodes], with a 1 for each of a query's nearest nodes."""
    num_neighbors = int(np.clip(len(nodes) // ROWS_PER_NEIGHBOR, 1, MAX_NEIGHBORS))
    nearest = []
    for start in range(0, len(queries), NEIGHBOR_BLOCK_ROWS):
        similarities = queries[start : start + NEIGHBOR_BLOCK_ROWS] @ nodes.T
        nearest.append(similarities.argpartition(-num_neighbors)[:, -num_neighbors:].ravel())

    columns = np.concatenate(nearest)
    ones = np.ones(len(columns), np.float32)
    row_starts = np.arange(len(queries) + 1) * num_neighbors
    return sparse.csr_array((ones, columns, row_starts), shape=(len(queries), len(nodes)))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A row of zeros stays as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), MIN_VECTOR_NORM)
