"""Fitting the bag-of-words branch, and choosing whether a model gets it."""

import numpy as np
import pytest
import toy
from scipy import special
from sklearn.feature_extraction.text import TfidfTransformer

from kimcnn_tf import TextClassifier
from kimcnn_tf.data.examples import Spool
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.store import folder
from kimcnn_tf.text.vocabulary import Ids
from kimcnn_tf.training import branch as linear_branch
from kimcnn_tf.training import linear_models as linear_models
from kimcnn_tf.training.branch import fit_blend
from kimcnn_tf.training.rows import EncodedRows

pytestmark = pytest.mark.usefixtures("without_saved_model")

# One filter cannot add clues up.
WEAK_CNN = {"mode": "rand", "maps": 1, "widths": (1,), "epochs": 2, "min_count": 1}


def weak_clues(rows, seed=0, classes="ab"):
    """Texts of 30 words, each of which says only a little about the class."""
    rng = np.random.default_rng(seed)
    labels = [classes[i % len(classes)] for i in range(rows)]
    texts = []
    for label in labels:
        sources = np.where(rng.random(30) < 0.4, label, rng.choice(list("abc"), 30))
        texts.append(" ".join(f"{source}{rng.integers(20)}" for source in sources))
    return texts, labels


def encoded(rows, targets, num_classes):
    return EncodedRows(
        ids=Spool.write(np.array(row, np.int32).tobytes() for row in rows),
        targets=np.array(targets),
        weights=np.ones(len(rows), np.float32),
        num_classes=num_classes,
        output=Output.SIGMOID if np.ndim(targets) == 2 else Output.SOFTMAX,
    )


def fit_branch(rows, num_words, **options):
    models = linear_models.fit_models(rows, num_words=num_words, **options)
    return models.weighted_sum(np.array(linear_branch.DEFAULT_FACTORS[: len(models.fitted)]))


@pytest.fixture(scope="module")
def with_branch(tmp_path_factory):
    return TextClassifier(**WEAK_CNN).fit(*weak_clues(300)).save(tmp_path_factory.mktemp("base"))


def test_the_branch_adds_up_weak_clues(with_branch):
    texts, labels = weak_clues(200, seed=1)
    alone = TextClassifier(**WEAK_CNN, linear="off").fit(*weak_clues(300))
    both = TextClassifier.load(with_branch)
    assert alone.score(texts, labels) < 0.8
    assert both.score(texts, labels) > 0.95
    assert folder.load(with_branch).record["linear"]["used"]
    expected = both.model_(both.encode(texts))
    np.testing.assert_allclose(both.predict_proba(texts), expected, atol=1e-4)


def test_it_is_left_out_where_only_the_order_of_words_counts(kimcnn, tmp_path):
    fillers, _ = toy.corpus(200)
    texts = [f"{order} {filler}" for filler in fillers for order in ("up down", "down up")]
    data = toy.write_csv(tmp_path / "a.csv", texts, ["a", "b"] * 200)
    command = ["train", "--data", data, "--mode", "rand", *toy.QUICK_FLAGS, "--out", tmp_path]
    assert "left out" in kimcnn(*command).err
    assert folder.load(tmp_path).model.weights.linear is None
    kimcnn(*command, "--linear", "on")
    assert folder.load(tmp_path).model.weights.linear is not None


def test_a_multi_label_class_without_rows_is_not_the_likeliest():
    targets = np.eye(9, dtype="f4")[np.arange(80) % 8]
    rows = encoded([[2 + number % 8] for number in range(80)], targets, num_classes=9)
    logits = fit_branch(rows, num_words=11).logits(encoded([[10]], targets[:1], num_classes=9))
    assert logits[0, 8] <= logits[0, :8].min() < 0


def test_multi_label_data():
    def two_labels(seed):
        texts, labels = weak_clues(300, seed, "abc")
        pairs = np.random.default_rng(seed).integers(300, size=(300, 2))
        joined = [f"{texts[i]} {texts[j]}" for i, j in pairs]
        return joined, [{labels[i], labels[j]} for i, j in pairs]

    scores = TextClassifier(**WEAK_CNN).fit(*two_labels(0)).evaluate(*two_labels(1))
    assert scores["macro_f1"] > 0.88  # answering every label scores 0.71


def test_a_few_new_rows_keep_the_parents_branch_and_add_their_class(with_branch):
    texts, labels = weak_clues(200, seed=1)
    parent = TextClassifier.load(with_branch)
    unmoved = TextClassifier(init_from=with_branch, learning_rate=1e-12, epochs=1)
    unmoved.fit(*weak_clues(20, seed=2, classes="aaab"))
    np.testing.assert_allclose(unmoved.predict_proba(texts), parent.predict_proba(texts), atol=1e-4)

    child = TextClassifier(init_from=with_branch).fit(*weak_clues(90, seed=2, classes="abc"))
    assert child.score(*weak_clues(150, seed=3, classes="abc")) > 0.8


def test_the_features_are_scikit_learns_tfidf():
    ids = Ids(values=np.array([2, 2, 2, 3, 1, 0, 3, 4], np.int32), bounds=np.array([0, 6, 6, 8]))
    counts = linear_models.count_matrix(ids, 6)
    ours = linear_models.tfidf_matrix(counts, linear_models.inverse_document_frequencies(counts))
    theirs = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    np.testing.assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-6)


def test_a_word_that_training_never_saw_is_scored_by_its_vector():
    vectors = np.array([[0, 0], [0, 0], [1, 0], [0, 1], [0.1, 3], [2, 0.2]], np.float32)
    branch = fit_branch(encoded([[2], [3]], [0, 1], 2), 6, vectors=vectors)
    assert branch.logits(encoded([[4], [5]], [0, 0], 2)).argmax(axis=1).tolist() == [1, 0]


def test_a_blend_finds_the_model_that_knows():
    rng = np.random.default_rng(0)
    cnn, useful, noise = rng.normal(size=(3, 3000, 4)).astype(np.float32)
    probabilities = special.softmax(cnn + 2 * useful, axis=1)
    y_true = rng.multinomial(1, probabilities.astype(float) * 0.9999).astype(np.float32)
    blend = fit_blend(cnn, [useful, noise], y_true, output=Output.SOFTMAX)
    assert blend.weights == pytest.approx((2, 0), abs=0.25)
    assert blend.best_loss < 0.7 * blend.cnn_loss


def test_large_data_is_sampled_without_losing_a_class(monkeypatch):
    monkeypatch.setattr(linear_models, "MAX_FITTED_ROWS", 20)
    rows = encoded([[2]] * 999 + [[3]], [0] * 999 + [1], 2)
    assert linear_models.fit_models(rows, num_words=4).num_rows == 20
    assert fit_branch(rows, 4).model.scores[3].argmax() == 1


def test_a_large_table_switches_it_off(monkeypatch, caplog):
    monkeypatch.setattr(linear_branch, "MAX_WORD_SCORES", 100)
    classifier = TextClassifier(**WEAK_CNN).fit(*weak_clues(300))
    assert not classifier.model_.linear
    assert "switched off for its size" in caplog.text


def test_the_word_decides_a_text_of_one_word():
    # Each text has one cue among common words, of which the second class has far more.
    rng = np.random.default_rng(0)
    vectors = rng.normal(0, 0.1, (44, 8)).astype(np.float32)
    vectors[2:4, 0] = [1, -1]  # the two cues
    vectors[4:, 1] = 1  # the common words
    labels = np.arange(60) % 2
    rows = [[2 + label, *rng.choice(range(4, 44), 4 + 30 * label)] for label in labels]
    counts = linear_models.count_matrix(encoded(rows, labels, 2).packed_ids(), len(vectors))
    features = linear_models.LabelledFeatures(
        tfidf=linear_models.tfidf_matrix(counts, np.ones(len(vectors), np.float32)),
        labels=labels,
        weights=np.ones(len(labels)),
        num_classes=2,
    )
    model = linear_models.fit_vector_regression(features, vectors)
    assert (model.scores[2:4] + model.bias).argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_sample_has_a_row_of_each_class_even_beyond_its_bound(monkeypatch, multi_label):
    monkeypatch.setattr(linear_models, "MAX_FITTED_ROWS", 10)
    classes = np.arange(150) % 30
    targets = classes
    if multi_label:  # the first class is on every row
        targets = np.eye(30, dtype=np.uint8)[classes] | np.eye(30, dtype=np.uint8)[0]
    scores = fit_branch(encoded([[2 + each] for each in classes], targets, 30), 32).model.scores
    assert scores[3:].argmax(axis=1).tolist() == list(range(1, 30))
