"""The gate's rules, on counts."""

import numpy as np
import pytest
from scipy import stats

from kimcnn_tf.scoring.gate import Changes, ClassHits, Gate, OverallScores


def pass_rate(count, fixed, broken, gate=None):
    draws = np.random.default_rng(0).multinomial(count, [fixed, broken, 1 - fixed - broken], 1000)
    changes = [Changes(count=count, fixed=f, broken=b) for f, b, _ in draws.tolist()]
    return np.mean([not (gate or Gate()).judge_score(each, "Accuracy") for each in changes])


@pytest.mark.parametrize("count", [5, 20, 40, 100, 500])
@pytest.mark.parametrize("fixed", [0, 0.03, 0.1])
def test_a_model_seven_points_worse_seldom_passes(count, fixed):
    assert pass_rate(count, fixed, fixed + 0.07) < 0.05


def test_an_equal_model_passes_on_the_rows_that_are_asked_for():
    assert pass_rate(500, 0.05, 0.05) > 0.9
    needed = Changes(count=100, fixed=5, broken=5).rows_needed(5)
    assert 0.85 < pass_rate(needed, 0.05, 0.05) < 0.95


def test_only_a_larger_max_drop_changes_the_margin():
    same = Changes(count=40, fixed=0, broken=0)
    assert "about 172 are needed" in Gate().judge_score(same, "Accuracy")[0]
    assert not Gate(max_drop=10).judge_score(same, "Accuracy")
    assert not Gate(max_drop=0).judge_score(Changes(count=200, fixed=1, broken=1), "Accuracy")
    assert Gate(max_drop=0).judge_score(Changes(count=2000, fixed=1, broken=2), "Accuracy")
    assert (
        "significant" in Gate().judge_score(Changes(count=2000, fixed=0, broken=9), "Accuracy")[0]
    )


def test_mcnemars_test():
    assert Changes(count=20, fixed=0, broken=0).p_value == 1
    assert Changes(count=20, fixed=7, broken=7).p_value == 1
    expected = stats.binomtest(3, 12).pvalue
    assert Changes(count=20, fixed=3, broken=9).p_value == pytest.approx(expected)


def test_a_collapsed_class_fails_and_a_chance_one_does_not():
    def failures(old, new, num_others):
        hits = [ClassHits(label="fraud", support=old, old=old, new=new)]
        hits += [ClassHits(label=i, support=9, old=8, new=8) for i in range(num_others)]
        return Gate().judge_classes(hits, Changes(count=500, fixed=3, broken=old - new))

    assert "fraud (100% to 0%)" in failures(5, 0, num_others=149)[0]
    assert failures(10, 3, num_others=4)
    assert not failures(3, 0, num_others=149)
    assert not failures(100, 60, num_others=4)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ((None, 0.9, 1), (0.99, 1, 0.0035), "Coverage fell"),
        ((None, 0.9, 1), (0.8, 0.97, 0.7), None),
        ((0.8, 0.97, 0.8), (0.1, 0.88, 0.99), "Under the stored thresholds"),
        ((0.8, 0.97, 0.8), (0.8, 0.95, 0.8), None),
        ((0.8, 0.97, 0.8), (None, 0.96, 1), "has no threshold"),
        ((0.8, 0.97, 0.8), (None, 0.97, 1), None),
    ],
)
def test_the_stored_thresholds(old, new, reason):
    failures = Gate().judge_abstention(
        OverallScores(0.9, None, 0.9, 0.9, *old), OverallScores(0.9, None, 0.9, 0.9, *new), 500
    )
    assert len(failures) == bool(reason)
    assert all(reason in failure for failure in failures)
