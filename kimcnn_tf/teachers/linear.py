"""The parts of a teacher's head: logistic regression, a linear discriminant and label spreading.

Throughout, `vectors` is [num_rows, dimensions], and `y_true` is [num_rows, num_classes] with a 1
for each class that a row has. Label spreading (Zhou et al. 2004) works on a graph of nearest
neighbours. Its vectors have length 1, so a dot product is a cosine.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, sparse

from kimcnn_tf.scoring.calibration import Output, fit_temperature

L2_PENALTIES = (1.0, 0.1, 0.01)  # few classes do best with the first, and many with the last
NUM_FOLDS = 3  # of the cross-validation that chooses the penalty and the temperature
MIN_HEAD_TEMPERATURE = 0.02  # penalised logits of unit vectors are small, and need much sharpening
LBFGS_OPTIONS = {"maxiter": 60, "maxcor": 5, "ftol": 1e-4}  # loose, since a head needs ten fits
SHRINKAGE = 0.1  # of the mean variance is added to the covariance's diagonal, to steady it
MIN_DIVISOR = 1e-6  # keeps an empty class, or vectors that are all alike, from dividing by zero

NEIGHBOR_SHARE = 0.5  # of a text's probabilities come from its neighbours; the paper's alpha
NUM_STEPS = 8  # each step halves the distance from the fixed point
MAX_NEIGHBORS = 10  # few enough that most of them share the text's class
ROWS_PER_NEIGHBOR = 50  # a small graph has fewer neighbours, for the same reason
NEIGHBOR_BLOCK_ROWS = 1000  # similarities are computed for this many rows at once, to bound memory
MIN_VECTOR_NORM = 1e-6  # keeps a vector at the very centre from being divided by zero


@dataclass(frozen=True)
class LinearClassifier:
    """A fitted linear model, whose logits are divided by a temperature to give probabilities."""

    weights: np.ndarray  # [dimensions, num_classes]
    bias: np.ndarray  # [num_classes]
    output: Output
    temperature: float = 1.0

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_rows, num_classes] logits, before the temperature is applied."""
        return vectors @ self.weights + self.bias

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_rows, num_classes] probabilities."""
        return self.output.probabilities(self.logits(vectors) / self.temperature)


def fit_calibrated_regression(
    vectors: np.ndarray, y_true: np.ndarray, output: Output
) -> LinearClassifier:
    """Fit a logistic regression, choosing its penalty and its temperature by cross-validation."""
    temperatures = {}
    losses = {}
    for penalty in L2_PENALTIES:
        logits = _out_of_fold_logits(vectors, y_true, penalty, output)
        fitted = fit_temperature(logits, y_true, output, MIN_HEAD_TEMPERATURE)
        temperatures[penalty], losses[penalty] = fitted
    best = min(losses, key=losses.__getitem__)
    regression = _fit_regression(vectors, y_true, best, output)
    return replace(regression, temperature=temperatures[best])


def _out_of_fold_logits(
    vectors: np.ndarray, y_true: np.ndarray, penalty: float, output: Output
) -> np.ndarray:
    """Return each row's logits from a regression that was fitted to the other folds."""
    # Dealing the rows out in the order of their classes makes the folds stratified.
    rows_by_class = np.argsort(y_true.argmax(axis=1), kind="stable")
    fold_of_row = np.empty(len(vectors), int)
    fold_of_row[rows_by_class] = np.arange(len(vectors)) % NUM_FOLDS

    logits = np.zeros_like(y_true)
    for fold in range(NUM_FOLDS):
        held_out = fold_of_row == fold
        regression = _fit_regression(vectors[~held_out], y_true[~held_out], penalty, output)
        logits[held_out] = regression.logits(vectors[held_out])
    return logits


def _fit_regression(
    vectors: np.ndarray, y_true: np.ndarray, penalty: float, output: Output
) -> LinearClassifier:
    """Fit a logistic regression with an L2 penalty.

    scikit-learn's would drop a class that has no row, which is common in a fold of few labels.
    """
    # A last column of ones makes the bias the last row of the weights.
    features = np.pad(vectors, [(0, 0), (0, 1)], constant_values=1)
    shape = (features.shape[1], y_true.shape[1])

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = parameters.reshape(shape).astype(np.float32)
        logits = features @ weights
        cross_entropy = output.summed_log_loss(logits, y_true)
        loss = cross_entropy + (penalty * parameters) @ parameters / 2
        residuals = output.probabilities(logits) - y_true
        gradient = features.T @ residuals + penalty * weights
        return loss, gradient.ravel().astype(float)

    start = np.zeros(shape).ravel()
    result = optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options=LBFGS_OPTIONS
    )
    weights = result.x.reshape(shape).astype(np.float32)
    return LinearClassifier(weights=weights[:-1], bias=weights[-1], output=output)


def fit_discriminant(
    vectors: np.ndarray, soft_targets: np.ndarray, y_true: np.ndarray
) -> LinearClassifier:
    """Fit a linear discriminant (LDA) to labelled and pseudo-labelled rows together.

    The unlabelled rows show how a class varies, which a few labelled ones cannot.

    Args:
        vectors: [num_labelled + num_unlabelled, dimensions], with the labelled rows first.
        soft_targets: The class probabilities of all those rows.
        y_true: [num_labelled, num_classes], which the temperature is fitted to.
    """
    # Squaring sharpens the targets, so that a row counts mostly for its likeliest class.
    squared = soft_targets**2
    memberships = squared / squared.sum(axis=1, keepdims=True)  # [num_rows, num_classes]
    class_sizes = memberships.sum(axis=0) + MIN_DIVISOR  # [num_classes]
    class_means = memberships.T @ vectors / class_sizes[:, None]  # [num_classes, dimensions]

    # The covariance within a class, which all classes share: [dimensions, dimensions].
    total_scatter = vectors.T @ vectors
    between_class_scatter = (class_means.T * class_sizes) @ class_means
    covariance = (total_scatter - between_class_scatter) / len(vectors)
    dimensions = len(covariance)
    ridge = SHRINKAGE * np.trace(covariance) / dimensions + MIN_DIVISOR
    covariance += ridge * np.eye(dimensions)

    weights = np.linalg.solve(covariance, class_means.T).astype(np.float32)
    bias = np.log(class_sizes) - (class_means * weights.T).sum(axis=1) / 2
    discriminant = LinearClassifier(weights=weights, bias=bias, output=Output.SOFTMAX)

    # The labelled rows were part of the fit, so they may only make it less confident.
    labelled_logits = discriminant.logits(vectors[: len(y_true)])
    temperature, _ = fit_temperature(labelled_logits, y_true, output=Output.SOFTMAX)
    return replace(discriminant, temperature=max(temperature, 1))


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
