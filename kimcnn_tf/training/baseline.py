"""TF-IDF under a linear model: what a model must beat to be worth shipping.

The classifier is a linear SVM for each class, whose time grows with tokens times classes. Where
that is too much, each text gets the class whose centroid is nearest (Rocchio's method). Centroids
are sparse sums, so thousands of classes take no longer to fit than two.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import sklearn
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import pairwise_distances_argmin
from sklearn.svm import LinearSVC

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import encode_labels
from kimcnn_tf.scoring.metrics import NO_LABELS, Counts, LabelPairs
from kimcnn_tf.scoring.record import BaselineSummary
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.tokenizer import Tokenizer

SVM = "linear SVM"
CENTROIDS = "nearest centroid"

MAX_TOKENS = 5_000_000  # in the training rows, which bounds the memory
MAX_SVM_WORK = 100_000_000  # tokens times classes, which bounds the SVMs' time
MAX_SVM_CLASSES = 1000  # each class is a fit of its own, however few the tokens
MIN_SAMPLE_PER_CLASS = 100  # rather than an SVM on a thinner sample, use centroids of all rows
NUM_ROWS_MEASURED = 1000  # enough to estimate the mean length of a text
TUNING_SHARE = 0.2  # of the training rows, held out to choose between words and word pairs
NUM_HASH_BUCKETS = 2**22  # so many that few terms share one
DISTANCE_MEGABYTES = 64  # for one block of distances between texts and centroids


@dataclass(frozen=True, kw_only=True)
class _Counts:
    """Some rows' term counts, with their targets as `encode_labels` gives them."""

    terms: sparse.csr_matrix
    targets: np.ndarray

    def take(self, rows: np.ndarray) -> _Counts:
        return _Counts(terms=self.terms[rows], targets=self.targets[rows])


def run_baseline(
    model: Model, train: Examples, test: Examples
) -> tuple[BaselineSummary, LabelPairs]:
    """Fit the baseline on `train`, as `model` tokenizes it, and predict `test`.

    Held-out training rows decide whether it reads word pairs as well as words. If it has to use a
    sample, that has a row of every class.
    """
    multi_label = model.settings.multi_label
    targets = encode_labels(train.labels, model.classes, multi_label)
    required_rows, other_rows = _one_row_of_each_class(targets)
    order = np.concatenate([required_rows, other_rows])

    tokenizer = model.tokenizer.without_runs
    measured_texts = train.texts.take(np.sort(order[-NUM_ROWS_MEASURED:]))
    mean_tokens = np.mean([len(tokens) for tokens in tokenizer.split(measured_texts)])
    classifier, num_rows = _choose_classifier(len(targets), len(model.classes), float(mean_tokens))
    if classifier == CENTROIDS and multi_label:  # a nearest centroid is only one label
        skipped = BaselineSummary(classifier=None, rows=0, available_rows=len(targets))
        return skipped, NO_LABELS

    rows = np.sort(order[: max(num_rows, len(required_rows))])
    words, pairs = _count_terms(tokenizer, train.texts.take(rows))
    with_words = _Counts(terms=words, targets=targets[rows])
    with_pairs = _Counts(terms=words + pairs, targets=targets[rows])

    spare_rows = other_rows[: len(rows) - len(required_rows)]
    keys = train.keys
    held_out_keys = keys[spare_rows[: round(TUNING_SHARE * len(rows))]]
    is_held_out = np.isin(keys[rows], np.setdiff1d(held_out_keys, keys[required_rows]))
    words_score = _score_held_out(classifier, with_words, is_held_out)
    word_pairs = _score_held_out(classifier, with_pairs, is_held_out) > words_score

    test_terms, test_pairs = _count_terms(tokenizer, test.texts)
    training = with_words
    if word_pairs:
        training = with_pairs
        test_terms = test_terms + test_pairs
    y_pred = _fit_and_predict(classifier, training, test_terms)
    summary = BaselineSummary(
        classifier=classifier, word_pairs=word_pairs, rows=len(rows), available_rows=len(targets)
    )
    return summary, LabelPairs.of(y_pred)


def _one_row_of_each_class(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of a random row of each class, and of the other rows in random order."""
    shuffled = np.random.default_rng(0).permutation(len(targets))
    if targets.ndim == 1:
        _, firsts = np.unique(targets[shuffled], return_index=True)
    else:
        firsts = np.unique(targets[shuffled].argmax(axis=0))
    return shuffled[firsts], np.delete(shuffled, firsts)


def _choose_classifier(num_rows: int, num_classes: int, mean_tokens: float) -> tuple[str, int]:
    """Return the classifier that data of this size can afford, and the number of its rows."""
    mean_tokens = max(mean_tokens, 1)
    max_rows = min(num_rows, int(MAX_TOKENS / mean_tokens))
    svm_rows = min(max_rows, int(MAX_SVM_WORK / mean_tokens / num_classes))
    enough_rows = min(max_rows, MIN_SAMPLE_PER_CLASS * num_classes)
    if num_classes <= MAX_SVM_CLASSES and svm_rows >= enough_rows:
        return SVM, svm_rows
    return CENTROIDS, max_rows


def _count_terms(
    tokenizer: Tokenizer, texts: Iterable[bytes]
) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Return the hashed counts of each text's words, and of its word pairs."""

    def words_then_pairs() -> Iterable[Iterable[str]]:
        for tokens in tokenizer.split(texts):
            yield ["", *tokens]  # the empty term gives even an empty text a feature
            yield map(" ".join, itertools.pairwise(tokens))

    hasher = FeatureHasher(NUM_HASH_BUCKETS, input_type="string", alternate_sign=False)
    counts = sparse.csr_matrix(hasher.transform(words_then_pairs()))
    return counts[0::2], counts[1::2]


def _score_held_out(classifier: str, counts: _Counts, is_held_out: np.ndarray) -> float:
    """Return the micro-F1, on the held-out rows, of a classifier of the other rows."""
    if not is_held_out.any():
        return 0
    y_pred = _fit_and_predict(classifier, counts.take(~is_held_out), counts.terms[is_held_out])
    return Counts.by_text(
        LabelPairs.of(counts.targets[is_held_out]), LabelPairs.of(y_pred)
    ).micro_f1


def _fit_and_predict(classifier: str, train: _Counts, test_terms: sparse.csr_matrix) -> np.ndarray:
    """Fit a classifier on `train`, and return its predictions in the form of the targets."""
    seen_terms = np.flatnonzero(train.terms.getnnz(axis=0))
    tfidf = TfidfTransformer(sublinear_tf=True)
    x_train = tfidf.fit_transform(train.terms[:, seen_terms])
    x_test = tfidf.transform(test_terms[:, seen_terms])
    if classifier == CENTROIDS:
        return _nearest_centroid(x_train, train.targets, x_test)
    if train.targets.ndim == 1:
        return _highest_margin(x_train, train.targets, x_test)
    # Unweighted, an SVM would hardly ever give a rare class.
    columns = [_margins(x_train, column, x_test, "balanced") > 0 for column in train.targets.T]
    return np.column_stack(columns)


def _nearest_centroid(
    x_train: sparse.csr_matrix, y_train: np.ndarray, x_test: sparse.csr_matrix
) -> np.ndarray:
    """Return the class whose centroid is nearest to each test row, by cosine distance."""
    # scikit-learn's NearestCentroid would hold a dense [classes, terms] matrix.
    classes, class_of_row = np.unique(y_train, return_inverse=True)
    rows = np.arange(len(y_train))
    membership = sparse.csr_matrix((np.ones(len(rows)), (class_of_row, rows)))
    with sklearn.config_context(working_memory=DISTANCE_MEGABYTES):
        nearest = pairwise_distances_argmin(x_test, membership @ x_train, metric="cosine")
    return classes[nearest]


def _highest_margin(
    x_train: sparse.csr_matrix, y_train: np.ndarray, x_test: sparse.csr_matrix
) -> np.ndarray:
    """Return the class whose one-against-the-rest SVM gives each test row the highest margin."""
    classes = np.unique(y_train)
    if len(classes) == 2:  # the two SVMs would mirror each other
        is_second = _margins(x_train, y_train == classes[1], x_test) > 0
        return classes[is_second.astype(int)]

    # One class at a time, so that no [classes, terms] matrix is ever held.
    y_pred = np.zeros(x_test.shape[0], int)
    highest = np.full(x_test.shape[0], -np.inf)
    for class_id in classes:
        margins = _margins(x_train, y_train == class_id, x_test)
        y_pred[margins > highest] = class_id
        highest = np.maximum(highest, margins)
    return y_pred


def _margins(
    x_train: sparse.csr_matrix,
    is_positive: np.ndarray,
    x_test: sparse.csr_matrix,
    class_weight: str | None = None,
) -> np.ndarray:
    """Fit one binary SVM, and return its margin for each test row."""
    if is_positive.all():
        return np.ones(x_test.shape[0])
    if not is_positive.any():
        return -np.ones(x_test.shape[0])
    # The tolerance is liblinear's own default.
    svm = LinearSVC(dual=True, tol=0.1, class_weight=class_weight, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return svm.fit(x_train, is_positive).decision_function(x_test)
