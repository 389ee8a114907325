import pickle

import numpy as np
import pandas as pd
import pytest
import toy
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.config import CHOICES, RECIPES

pytestmark = pytest.mark.usefixtures("without_saved_model")

TEXTS, LABELS = toy.corpus()
NEW = toy.corpus(60, seed=1)


@pytest.fixture
def fresh(classifier):
    return clone(classifier)


def test_it_learns_and_uses_vectors_of_words_it_never_saw(classifier):
    assert classifier.score(*NEW) == 1
    assert classifier.predict(list(toy.UNSEEN)).tolist() == list(toy.UNSEEN.values())
    assert classifier.predict_proba([]).shape == (0, 3)


def test_top_k_and_abstention(classifier):
    sure, unsure = classifier.classify(["a cat", ""], top_k=2, threshold=0.7)
    assert (sure["label"], unsure["label"], len(unsure["top"])) == ("pets", None, 2)


def test_max_words_bounds_the_whole_vocabulary(fresh):
    assert (
        fresh.set_params(max_words=3, epochs=1).fit(TEXTS, LABELS).model_.weights[0].shape[0] == 5
    )


def test_the_same_seed_gives_the_same_model(classifier, fresh):
    expected = classifier.predict_proba(TEXTS)
    np.testing.assert_array_equal(fresh.fit(TEXTS, LABELS).predict_proba(TEXTS), expected)
    assert not np.allclose(
        fresh.set_params(seed=1).fit(TEXTS, LABELS).predict_proba(TEXTS), expected
    )


def test_loading_and_pickling_keep_everything(classifier, saved):
    expected = classifier.predict_proba(TEXTS)
    for copy in (TextClassifier.load(saved.parent), pickle.loads(pickle.dumps(classifier))):
        np.testing.assert_array_equal(copy.predict_proba(TEXTS), expected)
        np.testing.assert_allclose(copy.model_(copy.encode(TEXTS)), expected, atol=1e-5)
        assert copy.get_params()["maps"] == 8


def test_integer_labels_come_back_as_integers(fresh, tmp_path):
    numbers = pd.Series(LABELS, index=range(999, 999 - len(LABELS), -1)).map(
        {"Food": 10, "pets": -1, "sky": 2}
    )
    fresh.fit(pd.Series(TEXTS, index=numbers.index), numbers).save(tmp_path)
    loaded = TextClassifier.load(tmp_path)
    assert loaded.classes_.tolist() == [-1, 2, 10]
    assert loaded.predict(np.array(["the soup", "a dog"])).tolist() == [10, -1]


def test_scikit_learn_drives_it(fresh):
    assert set(CHOICES) < set(fresh.get_params())
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), fresh)
    texts, labels = toy.corpus(780)  # a smaller half would be cross-validated in turn
    assert cross_val_score(pipeline, texts, labels, cv=2, scoring="roc_auc_ovr").min() > 0.95
    grid = {"learning_rate": [1e-9, 0.02]}
    fresh.set_params(linear="off")  # which would learn the task at any rate
    search = GridSearchCV(fresh, grid, cv=[(np.arange(390), np.arange(390, 450))], refit=False)
    assert search.fit(texts, labels).best_params_ == {"learning_rate": 0.02}


@pytest.mark.parametrize("form", ["lists", "matrix"])
def test_multi_label(fresh, form, tmp_path):
    more, others = toy.corpus(seed=2)
    order = np.random.default_rng(0).permutation(240)
    texts = TEXTS + [f"{TEXTS[i]} {more[j]}" for i, j in enumerate(order)]
    labels = [[y] for y in LABELS] + [{LABELS[i], others[j]} for i, j in enumerate(order)]
    labels = MultiLabelBinarizer().fit_transform(labels).tolist() if form == "matrix" else labels
    loaded = TextClassifier.load(fresh.set_params(epochs=8).fit(texts, labels).save(tmp_path))
    expected = {"lists": [["Food", "sky"], ["pets"]], "matrix": [[1, 0, 1], [0, 1, 0]]}[form]
    assert loaded.predict(["the soup we saw the sun", "a dog"]).tolist() == expected
    scores = loaded.evaluate(texts, labels)
    assert scores["macro_f1"] > 0.9
    if form == "matrix":
        theirs = metrics.f1_score(labels, loaded.predict(texts), average="micro")
        assert scores["micro_f1"] == pytest.approx(theirs)


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name != "default"])
def test_every_recipe_learns_and_explains_itself(fresh, recipe):
    rate = None if recipe == "kim2014" else 0.02
    fresh.set_params(recipe=recipe, learning_rate=rate, epochs=8).fit(TEXTS, LABELS)
    assert fresh.score(*NEW) > 0.9
    for result in fresh.explain(["the old cat", ""]):
        terms = sum(phrase["contribution"] for phrase in result["phrases"])
        assert result["bias"] + terms == pytest.approx(result["logit"], abs=1e-4)
        assert result["exact"] == (recipe not in ("zenrran2018", "pooling"))


def test_a_matrix_of_labels_must_suit_the_model(classifier, fresh, saved):
    matrix = np.eye(3, dtype=int)
    with pytest.raises(
        KimCNNError, match="classes 0 to 2; the model has 3 classes, such as .'Food'"
    ):
        classifier.score(TEXTS[:3], matrix)
    with pytest.raises(KimCNNError, match="classes 0 to 1; the model has 3"):
        fresh.fit(TEXTS[:3], matrix, dev=(TEXTS[:3], matrix[:, :2]))
    with pytest.raises(KimCNNError, match="classes 0 to 2"):
        fresh.set_params(init_from=saved).fit(TEXTS[:3], matrix)


def test_chinese_needs_no_flag(fresh):
    texts, labels = toy.corpus(cues={"好": ["很好吃", "美味"], "差": ["太难吃", "恶心"]})
    assert fresh.set_params(mode="rand").fit(texts, labels).predict(
        ["真是美味啊", "好恶心"]
    ).tolist() == ["好", "差"]


def test_a_handful_of_rows_is_enough_to_run(fresh):
    fresh.set_params(epochs=30).fit(["cat", "sun", "dog"], ["pets", "sky", "pets"])
    assert fresh.predict(["moon", "pony"]).tolist() == ["sky", "pets"]


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ("one text", ["a"], "must be a list"),
        (["a", None], ["x", "y"], "None at position 1"),
        (["a", "b"], ["x", np.nan], "nan at position 1"),
        (["a", "b"], ["x"], "2 texts and 1 labels"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), ["x"], "one column"),
        (["", " "], ["x", "y"], "finds no word"),
    ],
)
def test_bad_input(fresh, texts, labels, message):
    with pytest.raises(KimCNNError, match=message):
        fresh.fit(texts, labels)
    with pytest.raises(NotFittedError):
        fresh.predict(["a"])


def test_classes_are_the_values_of_y_as_scikit_learn_expects(fresh, caplog):
    labels = [y.upper() if i % 5 == 0 else y for i, y in enumerate(LABELS)]
    weights = [y != "sky" for y in labels]
    fresh.fit(TEXTS, labels, sample_weight=weights)
    assert "differ only in letter case" in caplog.text
    assert fresh.classes_.tolist() == np.unique(labels).tolist()
    assert fresh.score(TEXTS, labels) == metrics.accuracy_score(labels, fresh.predict(TEXTS))


def test_a_fine_tuned_keras_model_is_saved_once_it_is_assigned(saved, tmp_path):
    loaded = TextClassifier.load(saved)
    tuned = loaded.model_
    bias = tuned.get_layer("scores").bias
    bias.assign(bias + np.float32([0, 0, 50]))
    with pytest.raises(KimCNNError, match="classifier.model_ = classifier.model_"):
        loaded.save(tmp_path)

    loaded.model_ = tuned
    for classifier in loaded, TextClassifier.load(loaded.save(tmp_path)):
        assert classifier.predict(["a cat", "soup"]).tolist() == ["sky", "sky"]
    with pytest.raises(KimCNNError, match="must come from build_model"):
        loaded.model_ = object()
