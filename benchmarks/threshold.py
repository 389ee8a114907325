"""How often a chosen threshold keeps its precision on new texts, and what coverage that costs.

Usage: python benchmarks/threshold.py

No model is trained. Each simulated text has a score and a known chance of being labelled correctly,
so the true precision of any threshold is known.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.scoring.metrics import Decisions
from kimcnn_tf.scoring.operating_points import PrecisionCoverageCurve, PrecisionRecallCurve

NUM_RUNS = 1000
NUM_TEXTS = 100_000
ROW_COUNTS = (40, 300, 1000, 3000)
RARE_ROW_COUNTS = (300, 1000, 4000, 10_000)
PRECISIONS = (0.9, 0.95, 0.97)


@dataclass(frozen=True)
class Population:
    """All the texts that a model could meet, from the lowest score to the highest."""

    scores: np.ndarray
    chance_correct: np.ndarray


@dataclass(frozen=True)
class Result:
    """Shares of the runs that stored a threshold and that missed with it, and the mean coverage."""

    stored: float
    missed: float
    coverage: float


def calibrated(precision):
    """Return texts whose score is their chance of being right. The accuracy is 86%."""
    chances = np.sort(np.random.default_rng(0).beta(3, 0.5, NUM_TEXTS))
    return Population(scores=chances, chance_correct=chances)


def overconfident(precision):
    """Return texts whose scores are too high and noisy, and wrong 2% of the time at their surest.

    Raising the scores alone would change nothing, since only their order matters.
    """
    chances = calibrated(precision).chance_correct
    noise = np.random.default_rng(1).lognormal(size=NUM_TEXTS)
    scores = 1 / (1 + noise * (1 - chances) ** 2)
    order = np.argsort(scores)
    return Population(scores=scores[order], chance_correct=0.98 * chances[order])


def borderline(precision):
    """Return the hardest case: every threshold falls just short, so any that is stored misses."""
    return Population(
        scores=np.linspace(0, 1, NUM_TEXTS), chance_correct=np.full(NUM_TEXTS, precision - 1e-4)
    )


def sample_curve(population, num_rows, rng):
    """Draw labelled rows, and return their curve of precision against coverage."""
    rows = rng.choice(NUM_TEXTS, num_rows, replace=False)
    is_wrong = rng.random(num_rows) >= population.chance_correct[rows]
    scores = population.scores[rows]
    probabilities = np.column_stack([scores, 1 - scores])
    y_pred = np.zeros(num_rows, int)
    decisions = Decisions.of([0, 1], is_wrong.astype(int), y_pred, probabilities, keys=rows)
    return PrecisionCoverageCurve(decisions)


def simulate(population, num_rows, precision, num_runs=NUM_RUNS):
    """Choose a threshold on each of many samples, and measure it on the whole population.

    A run that stores no threshold has a coverage of 0.
    """
    rng = np.random.default_rng(num_rows)
    coverages = []
    num_missed = 0
    for _ in range(num_runs):
        try:
            point = sample_curve(population, num_rows, rng).for_supported_precision(precision)
        except KimCNNError:
            continue
        accepted = population.chance_correct[np.searchsorted(population.scores, point.threshold) :]
        coverages.append(len(accepted) / NUM_TEXTS)
        num_missed += accepted.mean() < precision
    return Result(
        stored=len(coverages) / num_runs,
        missed=num_missed / num_runs,
        coverage=sum(coverages) / num_runs,
    )


def simulate_rare_class(num_rows, precision=None, recall=None, num_runs=NUM_RUNS):
    """Do what `simulate` does for a positive class that 5% of the texts have.

    The result's coverage is the mean of the figure that was not asked for.
    """
    chances = np.sort(np.random.default_rng(0).beta(0.03, 0.57, NUM_TEXTS))
    rng = np.random.default_rng(num_rows)
    others = []
    num_missed = 0
    for _ in range(num_runs):
        rows = rng.choice(NUM_TEXTS, num_rows, replace=False)
        y_true = (rng.random(num_rows) < chances[rows]).astype(int)
        probabilities = np.column_stack([1 - chances[rows], chances[rows]])
        decisions = Decisions.of([0, 1], y_true, probabilities.argmax(1), probabilities, keys=rows)
        try:
            threshold = PrecisionRecallCurve(decisions, 1).choose_threshold(precision, recall)
        except KimCNNError:
            continue
        accepted = chances[np.searchsorted(chances, threshold) :]
        true_precision, true_recall = accepted.mean(), accepted.sum() / chances.sum()
        others.append(true_recall if precision else true_precision)
        num_missed += true_precision < precision if precision else true_recall < recall
    return Result(len(others) / num_runs, num_missed / num_runs, sum(others) / num_runs)


def main():
    """Print a Markdown table of percentages."""
    print("| Scores | Precision | Rows | Stores one | Misses | Coverage |")
    print("|---|---|---|---|---|---|")
    cases = [(kind, precision) for kind in (calibrated, overconfident) for precision in PRECISIONS]
    for kind, precision in [*cases, (borderline, 0.95)]:
        population = kind(precision)
        for num_rows in ROW_COUNTS:
            result = simulate(population, num_rows, precision)
            print(
                f"| {kind.__name__.capitalize()} | {precision:.0%} | {num_rows:,} "
                f"| {100 * result.stored:.0f} | {100 * result.missed:.1f} "
                f"| {100 * result.coverage:.0f} |"
            )
    print("\n| A rare class's | Rows | Stores one | Misses | The other figure |")
    print("|---|---|---|---|---|")
    for name, target in itertools.product(["precision", "recall"], [0.8, 0.9]):
        for num_rows in RARE_ROW_COUNTS:
            result = simulate_rare_class(num_rows, **{name: target})
            print(
                f"| {name} {target:.0%} | {num_rows:,} | {100 * result.stored:.0f} "
                f"| {100 * result.missed:.1f} | {100 * result.coverage:.0f} |"
            )


if __name__ == "__main__":
    main()
