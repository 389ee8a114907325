"""TF-IDF under a linear model: what a model must beat to be worth shipping.

It reads words, word pairs and the runs of four characters in each word. The classifier is a linear
SVM for each class, whose time grows with tokens times classes. Where that is too much, each text
gets the class whose centroid is nearest (Rocchio's method). Centroids are sparse sums, so thousands
of classes take no longer to fit than two.
"""

import array
import itertools
import math
from collections.abc import Iterable

import numpy as np
import sklearn
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import pairwise_distances_argmin

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import encode_labels
from kimcnn_tf.scoring.metrics import NO_LABELS, LabelPairs
from kimcnn_tf.scoring.record import BaselineSummary
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.vocabulary import Ids
from kimcnn_tf.training.linear_models import (
    LabelledFeatures,
    count_matrix,
    fit_svm,
    inverse_document_frequencies,
    sample_rows,
    tfidf_matrix,
)

SVM = "linear SVM"
CENTROIDS = "nearest centroid"

# On held-out training rows of seven sets, runs of 2 to 5 did no better, and took twice as long.
RUN_LENGTH = 4
MAX_BASELINE_TOKENS = 2_000_000  # in the training rows, which bounds the memory
MAX_SVM_WORK = 50_000_000  # tokens times classes, which bounds the SVMs' time
MAX_SVM_WEIGHTS = 20_000_000  # terms times classes; the rarest terms are left out
MAX_SVM_CLASSES = 1000  # each class is a fit of its own, however few the tokens
MIN_SAMPLE_PER_CLASS = 100  # rather than an SVM on a thinner sample, use centroids of all rows
NUM_ROWS_MEASURED = 1000  # enough to estimate the mean length of a text
DISTANCE_MEGABYTES = 64  # for one block of distances between texts and centroids


def run_baseline(
    model: Model, train: Examples, test: Examples
) -> tuple[BaselineSummary, LabelPairs]:
    """Fit the baseline on `train`, as `model` tokenizes it, and predict `test`."""
    num_classes = len(model.classes)
    targets = encode_labels(train.labels, model.classes, as_matrix=model.thresholds is not None)
    tokenizer = model.tokenizer.without_runs
    measured = train.texts.take(
        np.random.default_rng(0).permutation(len(train))[:NUM_ROWS_MEASURED]
    )
    mean_tokens = np.mean([len(tokens) for tokens in tokenizer.split(measured)])
    classifier, max_rows = _choose_classifier(len(train), num_classes, float(mean_tokens))
    if classifier == CENTROIDS and targets.ndim == 2:  # a nearest centroid is only one label
        return BaselineSummary(classifier=None, rows=0, available_rows=len(train)), NO_LABELS

    rows = sample_rows(LabelPairs.of(targets), max_rows)
    summary = BaselineSummary(classifier=classifier, rows=len(rows), available_rows=len(train))
    kinds = _count_terms(tokenizer.split(itertools.chain(train.texts.take(rows), test.texts)))
    max_terms = MAX_SVM_WEIGHTS // num_classes // len(kinds) if classifier == SVM else None
    tfidf = sparse.hstack([_tfidf(counts, len(rows), max_terms) for counts in kinds], "csr")
    x_train, x_test = tfidf[: len(rows)], tfidf[len(rows) :]
    if classifier == CENTROIDS:
        return summary, LabelPairs.of(_nearest_centroid(x_train, targets[rows], x_test))
    features = LabelledFeatures(
        tfidf=x_train, labels=targets[rows], weights=np.ones(len(rows)), num_classes=num_classes
    )
    if targets.ndim == 2:  # unweighted, an SVM would hardly ever give a rare label
        return summary, LabelPairs.of(fit_svm(features, "balanced").logits(x_test) > 0)
    return summary, LabelPairs.of(fit_svm(features).logits(x_test).argmax(axis=1))


def _choose_classifier(num_rows: int, num_classes: int, mean_tokens: float) -> tuple[str, int]:
    """Return the classifier that data of this size can afford, and the number of its rows."""
    mean_tokens = max(mean_tokens, 1)
    max_rows = min(num_rows, int(MAX_BASELINE_TOKENS / mean_tokens))
    svm_rows = min(max_rows, int(MAX_SVM_WORK / mean_tokens / num_classes))
    enough_rows = min(max_rows, MIN_SAMPLE_PER_CLASS * num_classes)
    if num_classes <= MAX_SVM_CLASSES and svm_rows >= enough_rows:
        return SVM, svm_rows
    return CENTROIDS, max_rows


def _count_terms(texts: Iterable[list[str]]) -> list[sparse.csr_matrix]:
    """Count each text's words and word pairs, and apart from those its runs of characters."""
    start = " start "  # gives even an empty text a word and a run
    numbers: dict[str, int] = {}
    values = array.array("q")
    bounds = [0]
    for tokens in texts:
        values.extend(numbers.setdefault(token, len(numbers)) for token in (start, *tokens))
        bounds.append(len(values))
    ids = Ids(values=np.asarray(values), bounds=np.array(bounds))
    words = count_matrix(ids, len(numbers))
    pairs, pair_ids = np.unique(ids.values << 32 | np.roll(ids.values, -1), return_inverse=True)
    word_pairs = count_matrix(ids._replace(values=pair_ids), len(pairs))
    runs = CountVectorizer(
        analyzer="char_wb", ngram_range=(RUN_LENGTH, RUN_LENGTH), lowercase=False, dtype=np.float32
    )
    return [sparse.hstack([words, word_pairs], "csr"), words @ runs.fit_transform(numbers)]


def _tfidf(counts: sparse.csr_matrix, num_train: int, max_terms: int | None) -> sparse.csr_matrix:
    """Return one of the two halves of the texts' vectors, with the training texts' terms."""
    frequencies = counts[:num_train].getnnz(axis=0)
    commonest = np.argsort(-frequencies, kind="stable")[: np.count_nonzero(frequencies)]
    counts = counts[:, np.sort(commonest[:max_terms])]
    return tfidf_matrix(counts, inverse_document_frequencies(counts[:num_train])) / math.sqrt(2)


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
