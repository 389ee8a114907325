import numpy as np

from kimcnn_tf.teachers.heads import BalancedPrototypes, LabelHead, NamedHead
from kimcnn_tf.teachers.linear import unit

NUM_CLASSES = 12
ONE_HOT = np.eye(NUM_CLASSES, dtype="f4")


def task(sizes, name_noise=1.2):
    """Clusters of texts, and names that are noisy and lie in another region than the texts."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(NUM_CLASSES, 48))
    labels = rng.permutation(np.repeat(np.arange(NUM_CLASSES), sizes))
    vectors = centres[labels] + rng.normal(0, 1.3, (len(labels), 48))
    names = centres + rng.normal(0, name_noise, centres.shape) + rng.normal(0, 2, 48)
    return unit(names).astype("f4"), unit(vectors).astype("f4"), labels


def accuracy(scores, labels):
    return np.mean(scores.argmax(axis=1) == labels)


def test_prototypes_beat_the_cosine_and_keep_unequal_classes_unequal():
    sizes = np.linspace(15, 150, NUM_CLASSES).astype(int)
    names, vectors, labels = task(sizes)
    head = NamedHead(names)
    probabilities = head.fit_predict_proba(vectors, ONE_HOT[:0])
    cosines = vectors @ names.T / np.linalg.norm(names, axis=1)
    assert accuracy(probabilities, labels) > 0.95 > 0.9 > accuracy(cosines, labels)
    counts = np.bincount(probabilities.argmax(axis=1))
    assert counts[NUM_CLASSES // 2 :].sum() > 2 * counts[: NUM_CLASSES // 2].sum()
    assert np.allclose(head.predict_proba(vectors[:3]), probabilities[:3], atol=1e-4)


def test_classes_without_labels_are_not_crowded_out():
    names, vectors, labels = task(80)
    labelled = np.flatnonzero(labels < NUM_CLASSES // 2)[:200]
    both = np.concatenate([vectors[labelled], vectors])
    y_true = ONE_HOT[labels[labelled]]
    probabilities = NamedHead(names).fit_predict_proba(both, y_true)
    assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-4)
    assert accuracy(probabilities, labels) > 0.9
    assert accuracy(LabelHead().fit_predict_proba(both, y_true), labels) < 0.6


def test_labels_outweigh_misleading_names():
    names, vectors, labels = task(80, name_noise=0)
    swapped = np.roll(names, 1, axis=0)
    probabilities = NamedHead(swapped).fit_predict_proba(vectors, ONE_HOT[labels[:300]])
    assert accuracy(probabilities, labels[300:]) > 0.9


def test_a_few_labels_outweigh_misleading_names_too():
    names, vectors, labels = task([800] + [20] * (NUM_CLASSES - 1), name_noise=0)
    y_true = ONE_HOT[labels[:40]]
    without_names = LabelHead().fit_predict_proba(vectors, y_true)
    with_names = NamedHead(np.roll(names, 1, axis=0)).fit_predict_proba(vectors, y_true)
    assert accuracy(with_names, labels[40:]) > accuracy(without_names, labels[40:]) - 0.03


def test_a_dominant_class_is_not_split_among_the_others():
    names, vectors, labels = task([1800] + [10] * (NUM_CLASSES - 1))
    cosine = accuracy(vectors @ names.T, labels)
    balanced = BalancedPrototypes(names, vectors, ONE_HOT[:0]).predict_proba(vectors)
    probabilities = NamedHead(names).fit_predict_proba(vectors, ONE_HOT[:0])
    assert accuracy(probabilities, labels) > cosine - 0.02 > accuracy(balanced, labels)


def test_texts_of_no_class_go_to_the_other_class_with_labels_or_without():
    names, vectors, labels = task(60, name_noise=0.5)
    strays = unit(np.random.default_rng(1).normal(size=(300, 48))).astype("f4")
    vectors = np.concatenate([vectors, strays])
    labels = np.concatenate([labels + 1, np.zeros(len(strays), int)])
    order = np.random.default_rng(2).permutation(len(labels))
    for num_labels in (0, 30):
        y_true = np.eye(NUM_CLASSES + 1, dtype="f4")[labels[order[:num_labels]]]
        probabilities = NamedHead(names, other=0).fit_predict_proba(vectors[order], y_true)
        assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-4)
        assert accuracy(probabilities, labels[order[num_labels:]]) > 0.8  # 0.71 without the class


def test_the_other_class_survives_labels_that_outweigh_the_names():
    """A zero-shot labeller never answers with that class, so the head has no row of it."""
    names, vectors, labels = task(60, name_noise=3)
    strays = unit(np.random.default_rng(1).normal(size=(300, 48))).astype("f4")
    y_true = np.eye(NUM_CLASSES + 1, dtype="f4")[labels[:100] + 1]
    rows = np.concatenate([vectors, strays])
    probabilities = NamedHead(names, other=0).fit_predict_proba(rows, y_true)
    assert accuracy(probabilities[: -len(strays)], labels[100:] + 1) > 0.9
    assert accuracy(probabilities[-len(strays) :], 0) > 0.5


def test_one_label_is_enough_beside_the_names():
    names, vectors, labels = task(80)
    probabilities = NamedHead(names).fit_predict_proba(vectors, ONE_HOT[labels[:1]])
    assert accuracy(probabilities, labels[1:]) > 0.9
