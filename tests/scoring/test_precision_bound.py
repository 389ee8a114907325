"""A threshold that is chosen by the confidence bound keeps its precision on new texts."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from kimcnn_tf import KimCNNError
from kimcnn_tf.scoring.operating_points import most_supported

benchmark = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/threshold.py"))
)


def accept(is_correct, precision):
    """Return how many rows are accepted, given the most confident first."""
    return most_supported(np.arange(1, len(is_correct) + 1), np.cumsum(is_correct), precision)


@pytest.mark.parametrize(
    ("kind", "min_coverage"), [("calibrated", 0.5), ("overconfident", 0.15), ("borderline", 0)]
)
def test_nine_runs_in_ten_keep_the_precision(kind, min_coverage):
    bound = benchmark.simulate(getattr(benchmark, kind)(0.95), 1000, 0.95, num_runs=500)
    assert 0 < bound.missed <= 0.1  # none at all would mean that the simulation sees no miss
    assert bound.coverage > min_coverage


def test_the_least_number_of_rows_is_exact():
    assert accept([True] * 50, 0.95) == 50
    with pytest.raises(KimCNNError, match="at least 50 rows"):
        accept([True] * 49, 0.95)


def test_the_estimate_of_the_rows_needed_is_about_right():
    block = [False] + [True] * 39
    with pytest.raises(KimCNNError, match="too few") as error:
        accept(block * 3, 0.95)
    num_blocks = int(re.search(r"roughly (\d+)", str(error.value))[1]) // len(block)
    assert num_blocks > 3 and accept(block * 2 * num_blocks, 0.95) > 0


def test_two_right_answers_support_nothing():
    with pytest.raises(KimCNNError, match="do not support"):
        accept([True, True] + [False, True] * 50, 0.9)


def test_no_sample_supports_certainty():
    with pytest.raises(KimCNNError, match="100%"):
        accept([True] * 1000, 1)


def test_equal_scores_are_not_split():
    assert most_supported(np.array([200, 400]), np.array([200, 300]), 0.9) == 200
