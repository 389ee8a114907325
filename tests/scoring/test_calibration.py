"""Fitting the temperature, the offsets and the decision thresholds."""

import numpy as np
import pytest
from scipy import special

from kimcnn_tf.scoring.calibration import Output, fit_offsets, fit_temperature, fit_thresholds


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 3))
    y_true = rng.multinomial(1, special.softmax(logits, axis=1))
    assert fit_temperature(3 * logits, y_true, Output.SOFTMAX)[0] == pytest.approx(3, rel=0.1)


def test_offsets_undo_a_shift_towards_one_class():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 3))
    y_true = rng.multinomial(1, special.softmax(logits, axis=1))
    assert fit_offsets(2 * logits + [3, 0, 0], y_true) == pytest.approx([-2, 1, 1], abs=0.2)


def test_each_threshold_separates_its_class():
    probabilities = np.tile(np.linspace(0.01, 0.99, 2000)[:, None], 2)
    thresholds = fit_thresholds(special.logit(probabilities), probabilities >= [0.2, 0.7])
    assert thresholds == pytest.approx([0.2, 0.7], abs=0.02)
