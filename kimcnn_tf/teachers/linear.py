"""The two linear classifiers in a teacher's head: logistic regression and a linear discriminant.

Throughout, `vectors` is [num_rows, dimensions], and `y_true` is [num_rows, num_classes] with a 1
for each class that a row has.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from kimcnn_tf.scoring.calibration import Output, fit_temperature

L2_PENALTIES = (1.0, 0.1, 0.01)  # few classes do best with the first, and many with the last
NUM_FOLDS = 3  # of the cross-validation that chooses the penalty and the temperature
MIN_HEAD_TEMPERATURE = 0.02  # penalised logits of unit vectors are small, and need much sharpening
LBFGS_OPTIONS = {"maxiter": 60, "maxcor": 5, "ftol": 1e-4}  # loose, since a head needs ten fits
SHRINKAGE = 0.1  # of the mean variance is added to the covariance's diagonal, to steady it
MIN_DIVISOR = 1e-6  # keeps an empty class, or vectors that are all alike, from dividing by zero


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
