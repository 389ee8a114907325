import html.parser

import keras
import numpy as np
import pytest
import toy
from scipy import special
from sklearn import metrics
from sklearn.base import clone

from kimcnn_tf import KimCNNError
from kimcnn_tf.analysis.calibration import fit_offsets, fit_temperature, fit_thresholds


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


def test_contributions_and_the_bias_sum_to_the_stock_graphs_logit(classifier):
    texts = ["we saw the very old pony there", "", "sun sun sun", *toy.corpus(20, seed=4)[0]]
    model, head = classifier.model_, classifier.model_.layers[-1]
    features = keras.Model(model.input, head.input)
    logits = features(classifier.encode(texts)).numpy() @ head.kernel.numpy() + head.bias.numpy()
    results = classifier.explain(texts)
    totals = [r["bias"] + sum(p["contribution"] for p in r["phrases"]) for r in results]
    np.testing.assert_allclose(totals, logits.max(axis=1), atol=1e-4)
    assert results[0]["label"] == "pets"
    assert "pony" in results[0]["phrases"][0]["phrase"]


def test_neighbors(classifier):
    found = classifier.neighbors("Cat", top_k=3)
    assert {word for word, _ in found["frozen"]} == {"dog", "pony", "kitten"}
    assert found["frozen"] != found["trained"]
    with pytest.raises(KimCNNError, match="'zebra' is not"):
        classifier.neighbors("zebra")


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 3))
    truth = rng.multinomial(1, special.softmax(logits, axis=1))
    assert fit_temperature(3 * logits, truth, False)[0] == pytest.approx(3, rel=0.1)


def test_offsets_undo_a_shift_towards_one_class():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 3))
    truth = rng.multinomial(1, special.softmax(logits, axis=1))
    assert fit_offsets(2 * logits + [3, 0, 0], truth) == pytest.approx([-2, 1, 1], abs=0.2)


def test_each_threshold_separates_its_class():
    probabilities = np.tile(np.linspace(0.01, 0.99, 200)[:, None], 2)
    assert fit_thresholds(special.logit(probabilities), probabilities >= [0.2, 0.7]) == [0.2, 0.7]


def test_the_report_is_self_contained_and_text_stays_text(classifier, tmp_path):
    attack = '<script>alert(1)</script><img src="x">'
    texts, labels = toy.corpus(cues={attack: ["cat"], "{{ 7 * 7 }}": ["sun"]})
    dev = [f"cat {attack}", *texts[:20]], ["{{ 7 * 7 }}", *labels[:20]]
    page = (clone(classifier).fit(texts, labels, dev).save(tmp_path) / "report.html").read_text()

    tags, text = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), text.append
    parser.feed(page)
    assert {"svg", "table", "mark"} <= {name for name, _ in tags}
    assert not {"script", "img", "link"} & {name for name, _ in tags}
    assert attack in text and "{{ 7 * 7 }}" in text
