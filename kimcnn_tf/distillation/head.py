"""Turning a sentence encoder into a teacher: a linear head, corrected by each text's neighbours.

L labelled texts, U unlabelled ones, D dimensions, C classes.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import optimize, sparse, special

from kimcnn_tf.analysis.calibration import fit_temperature

PENALTIES = (1.0, 0.1, 0.01)  # few classes want the first, and many the last
FOLDS, ITERATIONS = 3, 60
NEIGHBORS, SPREAD, STEPS = 10, 0.5, 8  # an answer is this share its neighbours'
GRAPH_ROWS, BLOCK = 25_000, 1000  # neighbours are sought among so many; their cost is quadratic
SHRINKAGE = 0.1
Head = Callable[[np.ndarray], np.ndarray]


def fit_head(vectors: np.ndarray, truth: np.ndarray, multi_label: bool) -> tuple[np.ndarray, Head]:
    """From `vectors` [L + U, D] and `truth` [L, C]: the answers [U, C], and a head for others."""
    centre = vectors.mean(axis=0)

    def normalized(x: np.ndarray) -> np.ndarray:
        """Some encoders keep all their vectors in a narrow cone."""
        return (x - centre) / np.maximum(np.linalg.norm(x - centre, axis=1, keepdims=True), 1e-6)

    labelled, unlabelled = np.split(normalized(vectors), [len(truth)])
    linear = _calibrated(labelled, truth, multi_label)
    answers = []
    for part in np.array_split(unlabelled, -(-len(unlabelled) // GRAPH_ROWS)):
        known = np.concatenate([labelled, part])
        links = _links(known, known)
        spread = own = np.concatenate([truth, linear(part)])
        for _ in range(STEPS):  # label spreading (Zhou et al. 2004)
            spread = (1 - SPREAD) * own + SPREAD * _mean(links + links.T, spread)
            spread[: len(truth)] = truth
        answers.append(spread[len(truth) :])

    refitted = None if multi_label else _discriminant(known, spread, truth)

    def blended(x: np.ndarray, first: np.ndarray) -> np.ndarray:
        return (first + refitted(x)) / 2 if refitted else first

    def head(others: np.ndarray) -> np.ndarray:
        x = normalized(others)
        return blended(x, (1 - SPREAD) * linear(x) + SPREAD * _mean(_links(x, known), spread))

    return blended(unlabelled, np.concatenate(answers)), head


def _discriminant(x: np.ndarray, answers: np.ndarray, truth: np.ndarray) -> Head:
    """Linear discriminant analysis of the head's own answers, whose first rows are the `truth`.

    Unlabelled texts show how a class varies, which a few labelled ones cannot.
    """
    shares = answers**2 / (answers**2).sum(axis=1, keepdims=True)
    sizes = shares.sum(axis=0) + 1e-6
    means = shares.T @ x / sizes[:, None]
    within = (x.T @ x - means.T * sizes @ means) / len(x)
    within += (SHRINKAGE * np.trace(within) / len(within) + 1e-6) * np.eye(len(within))
    weights = np.linalg.solve(within, means.T).astype(np.float32)
    bias = np.log(sizes) - (means * weights.T).sum(axis=1) / 2
    temperature, _ = fit_temperature(x[: len(truth)] @ weights + bias, truth, False)
    return lambda others: special.softmax((others @ weights + bias) / max(temperature, 1), axis=1)


def _calibrated(x: np.ndarray, truth: np.ndarray, multi_label: bool) -> Head:
    """The penalty and the temperature are chosen out of fold."""
    fold = np.empty(len(x), int)
    fold[np.argsort(truth.argmax(axis=1), kind="stable")] = np.arange(len(x)) % FOLDS
    trials = []
    for penalty in PENALTIES:
        logits = np.zeros_like(truth)
        for held in (fold == i for i in range(FOLDS)):
            logits[held] = _regression(x[~held], truth[~held], penalty, multi_label)(x[held])
        trials.append((*fit_temperature(logits, truth, multi_label, coldest=0.02), penalty))
    temperature, _, penalty = min(trials, key=lambda trial: trial[1])
    fitted = _regression(x, truth, penalty, multi_label)
    return lambda others: _probabilities(fitted(others) / temperature, multi_label)


def _regression(x: np.ndarray, truth: np.ndarray, penalty: float, multi_label: bool) -> Head:
    """Logistic regression, giving logits. scikit-learn's cannot keep a class that has no row."""
    x, shape = np.pad(x, [(0, 0), (0, 1)], constant_values=1), (x.shape[1] + 1, truth.shape[1])

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape).astype(np.float32)
        logits = x @ weights
        norms = np.logaddexp(0, logits) if multi_label else special.logsumexp(logits, axis=1)
        loss = (
            norms.sum(dtype=float) - (truth * logits).sum(dtype=float) + penalty * flat @ flat / 2
        )
        gradient = x.T @ (_probabilities(logits, multi_label) - truth) + penalty * weights
        return loss, gradient.ravel().astype(float)

    options = {"maxiter": ITERATIONS, "maxcor": 5, "ftol": 1e-4}
    best = optimize.minimize(
        objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    weights = best.x.reshape(shape).astype(np.float32)
    return lambda others: others @ weights[:-1] + weights[-1]


def _probabilities(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    return special.expit(logits) if multi_label else special.softmax(logits, axis=1)


def _links(x: np.ndarray, known: np.ndarray) -> sparse.csr_array:
    """A row for each of `x`, with a 1 for each of its nearest among `known`."""
    count = int(np.clip(len(known) // 50, 1, NEIGHBORS))
    blocks = (x[start : start + BLOCK] @ known.T for start in range(0, len(x), BLOCK))
    nearest = np.concatenate([block.argpartition(-count)[:, -count:].ravel() for block in blocks])
    parts = np.ones(len(nearest), np.float32), nearest, np.arange(len(x) + 1) * count
    return sparse.csr_array(parts, (len(x), len(known)))


def _mean(links: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    return links @ values / links.sum(axis=1)[:, None]
