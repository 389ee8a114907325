"""With thousands of classes, scoring and calibration hold no more than they must."""

import json
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

from kimcnn_tf.data.examples import fingerprints, is_trained_on, key_hashes
from kimcnn_tf.scoring import calibration
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.scoring.scores import ConfusionMatrix


def noisy_logits(num_texts, num_classes):
    rng = np.random.default_rng(0)
    y_true = rng.integers(num_classes, size=num_texts)
    logits = rng.standard_normal((num_texts, num_classes), np.float32)
    logits[np.arange(num_texts), y_true] += 2
    return logits, y_true


def test_blocks_give_what_one_pass_gives(monkeypatch):
    logits, y_true = noisy_logits(500, 7)
    one_hot = np.eye(7, dtype=np.uint8)[y_true]

    def fits(single_label):
        return np.hstack(
            [
                calibration.fit_temperature(logits, single_label, output=Output.SOFTMAX),
                calibration.fit_temperature(logits, one_hot, output=Output.SIGMOID),
                calibration.fit_offsets(logits, single_label),
                calibration.fit_thresholds(logits, one_hot),
            ]
        )

    whole = fits(one_hot)
    monkeypatch.setattr(calibration, "BLOCK_CELLS", 7 * 130)
    assert fits(y_true) == pytest.approx(whole, abs=2e-3)


def test_calibration_copies_no_more_than_a_block(monkeypatch):
    monkeypatch.setattr(calibration, "BLOCK_CELLS", 10_000)
    logits, y_true = noisy_logits(2000, 500)
    tracemalloc.start()
    calibration.fit_temperature(logits, y_true, output=Output.SOFTMAX)
    calibration.fit_offsets(logits, y_true)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < logits.nbytes / 2


def test_the_sparse_confusion_matrix_is_scikit_learns():
    y_true, y_pred = np.random.default_rng(0).integers(9, size=(2, 40))
    matrix = ConfusionMatrix.count(y_true, y_pred, 10)
    expected = metrics.confusion_matrix(y_true, y_pred, labels=range(10)).tolist()
    assert matrix.to_lists() == expected
    assert [json.loads(row) for row in matrix.json_rows()] == expected


@pytest.mark.parametrize("known", [[], [2, 9, 14]])
def test_fingerprints_are_found_by_binary_search(known):
    texts = [b"text %d" % number for number in range(18)]
    stored = np.sort(fingerprints(key_hashes(texts))[known])
    assert np.flatnonzero(is_trained_on(stored, texts)).tolist() == known
