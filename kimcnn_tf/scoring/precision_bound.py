"""Testing whether labelled rows support a precision, at many thresholds at once.

The lowest threshold at which a sample reaches a precision is one at which the sample was lucky, so
new texts miss that precision about half the time. Here a threshold must beat the precision by a
margin: the lower end of Wilson's interval must reach it. Trying many thresholds gives luck many
chances, so the interval's width is not the usual one. It is found by simulating the whole search on
a model that is borderline at every threshold, which is the max-T method of multiple testing.
"""

import functools
import math

import numpy as np

from kimcnn_tf.errors import UnsupportedTargetError

# How often a borderline model may pass. The promise is 1 run in 10, and the difference is room for
# the simulation's own error.
RISK = 0.08
# Enough to estimate that share to within a point, in a few hundredths of a second.
NUM_SIMULATIONS = 4000
# One threshold for each point of coverage. More would widen the margin, and gain little.
MAX_CANDIDATES = 100


def require_enough_rows(num_rows: int, precision: float) -> None:
    """Refuse so few rows that they could not support a precision even if all were right."""
    if precision == 1:
        raise UnsupportedTargetError(
            "No number of rows can support a precision of 100%. Ask for less, such as 0.99."
        )
    if num_rows < _min_rows(precision):
        raise _too_few_rows(num_rows, precision, f"at least {_min_rows(precision):,}")


def most_supported(num_accepted: np.ndarray, num_correct: np.ndarray, precision: float) -> int:
    """Return the most rows that can be accepted with confidence in a precision.

    Args:
        num_accepted: For each possible threshold, how many rows reach it. The numbers rise, and the
            last is that of all the rows.
        num_correct: For each threshold, how many of those rows are predicted correctly.
        precision: The precision that new texts should get.

    Raises:
        UnsupportedTargetError: If the rows support no threshold. It says how many would be needed.
    """
    num_rows = int(num_accepted[-1])
    require_enough_rows(num_rows, precision)
    if num_correct[-1] == num_rows:  # `_min_rows` is the exact test of this case
        return num_rows

    # The candidates depend on the scores alone. A look at the labels would be one more search.
    sizes = np.linspace(_min_rows(precision), num_rows, MAX_CANDIDATES)
    candidates = np.unique(np.searchsorted(num_accepted, sizes))
    num_accepted = num_accepted[candidates]
    z_scores = _z_scores(num_correct[candidates], num_accepted, precision)
    critical_z = _critical_z(tuple(num_accepted.tolist()), precision)
    if z_scores.max() > critical_z:
        return int(num_accepted[z_scores > critical_z].max())
    if z_scores.max() <= 0:
        raise UnsupportedTargetError(
            f"These {num_rows:,} rows do not support a precision of {precision:.1%}. That needs at "
            f"least {_min_rows(precision):,} rows above a threshold, and the model falls short of "
            "it on every such set. Label more rows, ask for a lower precision, or look for wrong "
            "labels with `kimcnn audit`."
        )
    # At the same precision, a z-score grows with the square root of the number of rows.
    num_needed = math.floor(num_rows * (critical_z / z_scores.max()) ** 2) + 1
    raise _too_few_rows(num_rows, precision, f"roughly {_round_up(num_needed):,} or more")


def _min_rows(precision: float) -> int:
    """Return the length of a run of correct predictions that is too long to put down to luck."""
    return math.ceil(math.log(RISK) / math.log(precision))


def _z_scores(num_correct: np.ndarray, num_accepted: np.ndarray, precision: float) -> np.ndarray:
    """Return by how many standard deviations each count exceeds what the precision would give."""
    expected = num_accepted * precision
    return (num_correct - expected) / np.sqrt(expected * (1 - precision))


@functools.lru_cache(maxsize=16)
def _critical_z(num_accepted: tuple[int, ...], precision: float) -> float:
    """Return the z-score that a borderline model's best threshold exceeds with a chance of RISK."""
    rng = np.random.default_rng(0)  # the same rows always give the same threshold
    num_added = np.diff(num_accepted, prepend=0)
    added_correct = rng.binomial(num_added, precision, size=(NUM_SIMULATIONS, len(num_added)))
    z_scores = _z_scores(added_correct.cumsum(axis=1), np.array(num_accepted), precision)
    return float(np.quantile(z_scores.max(axis=1), 1 - RISK, method="higher"))


def _round_up(number: int) -> int:
    """Round up to two significant digits, which is all that an estimate deserves."""
    unit = 10 ** max(len(str(number)) - 2, 0)
    return math.ceil(number / unit) * unit


def _too_few_rows(num_rows: int, precision: float, needed: str) -> UnsupportedTargetError:
    return UnsupportedTargetError(
        f"{num_rows:,} rows are too few to support a precision of {precision:.1%} on new texts: "
        f"{needed} rows are needed. Label more rows, or ask for a lower precision."
    )
