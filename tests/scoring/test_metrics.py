"""The metrics, against scikit-learn's."""

import numpy as np
import pytest
import toy
from sklearn import metrics

from kimcnn_tf import KimCNNError


def test_scores_equal_scikit_learns_with_an_unseen_label(classifier, caplog):
    texts, labels = toy.corpus(90, seed=3)
    labels[:20] = np.random.default_rng(0).choice(["Food", "sky", "unseen"], 20).tolist()
    predicted = classifier.predict(texts)
    scores = classifier.evaluate(texts, [label.replace("Food", " FOOD") for label in labels])
    assert scores["count"] == 90
    assert scores["accuracy"] == metrics.accuracy_score(labels, predicted) < 1
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(labels, predicted, average="macro"))
    assert scores["confusion_matrix"] == metrics.confusion_matrix(labels, predicted).tolist()
    theirs = metrics.precision_recall_fscore_support(labels, predicted, zero_division=0)
    for name, values in zip(("precision", "recall", "f1", "support"), theirs, strict=True):
        assert [row[name] for row in scores["per_class"]] == pytest.approx(values)
    assert "count as errors: ['unseen']" in caplog.text
    with pytest.raises(KimCNNError, match="must be the model's"):
        classifier.evaluate(["a", "b"], [0, 1])
