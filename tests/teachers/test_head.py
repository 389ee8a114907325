"""The teacher's head on synthetic vectors. Each of its steps has data that only it gets right."""

import numpy as np
import pytest

from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.teachers import heads, linear
from kimcnn_tf.teachers.heads import LabelHead


def one_hot(labels, num_classes):
    return np.eye(num_classes, dtype=np.float32)[labels]


def accuracy(probabilities, labels):
    return np.mean(probabilities.argmax(axis=1) == labels)


def clusters(num_rows, num_classes, noise):
    """Return vectors scattered around one axis for each class, and their labels."""
    rng = np.random.default_rng(0)
    labels = np.arange(num_rows) % num_classes
    vectors = np.eye(16)[labels] + rng.normal(size=(num_rows, 16)) * noise
    return vectors.astype(np.float32), labels


def test_label_spreading_separates_classes_that_no_line_can():
    # Eight tight clusters on a circle, of alternating classes.
    rng = np.random.default_rng(0)
    cluster = np.arange(600) % 8
    angles = cluster * np.pi / 4 + rng.normal(0, 0.05, 600)
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    labels = cluster % 2

    model = LabelHead()
    soft_targets = model.fit_predict_proba(vectors[:400], one_hot(labels[:160], 2))

    assert accuracy(soft_targets, labels[160:400]) > 0.95
    assert accuracy(model.predict_proba(vectors[400:]), labels[400:]) > 0.95


def test_the_discriminant_learns_from_unlabelled_vectors_which_directions_are_noise():
    noise = np.repeat([0.1, 0.7], [4, 12])  # the classes differ only along the quiet axes
    vectors, labels = clusters(1200, num_classes=4, noise=noise)

    model = LabelHead()
    soft_targets = model.fit_predict_proba(vectors[:800], one_hot(labels[:20], 4))

    assert accuracy(soft_targets, labels[20:800]) > 0.92
    assert accuracy(model.predict_proba(vectors[800:]), labels[800:]) > 0.92


@pytest.mark.parametrize("output", Output)
def test_calibration_keeps_the_head_from_being_sure_of_random_labels(output):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(400, 16)).astype(np.float32)
    y_true = one_hot(rng.permutation(60) % 2, 2)

    soft_targets = LabelHead(output).fit_predict_proba(vectors, y_true)

    assert np.abs(soft_targets - 0.5).mean() < 0.18


def test_a_backlog_over_several_graphs_keeps_its_order(monkeypatch):
    monkeypatch.setattr(heads, "MAX_GRAPH_ROWS", 70)
    monkeypatch.setattr(linear, "NEIGHBOR_BLOCK_ROWS", 30)
    vectors, labels = clusters(215, num_classes=3, noise=0.1)

    soft_targets = LabelHead().fit_predict_proba(vectors, one_hot(labels[:12], 3))

    assert accuracy(soft_targets, labels[12:]) == 1
    np.testing.assert_allclose(soft_targets.sum(axis=1), 1, rtol=1e-5)


def test_a_class_without_a_labelled_row_keeps_its_column():
    vectors, labels = clusters(100, num_classes=2, noise=0.1)

    soft_targets = LabelHead().fit_predict_proba(vectors, one_hot(labels[:12], 3))

    assert soft_targets.shape == (88, 3)
    assert accuracy(soft_targets, labels[12:]) == 1
