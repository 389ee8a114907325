"""Linear models of TF-IDF: those of the bag-of-words branch, and the baseline to beat.

Each of the branch's is linear in a text's TF-IDF vector, so each comes down to a score for each
word and class, and a weighted sum of them is again one such model.

The baseline reads words, word pairs and the runs of four characters in each word. Its classifier is
a linear SVM for each class, whose time grows with tokens times classes. Where that is too much,
each text gets the class whose centroid is nearest (Rocchio's method). Centroids are sparse sums, so
thousands of classes take no longer to fit than two.
"""

import array
import itertools
import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import sklearn
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from threadpoolctl import ThreadpoolController

from kimcnn_tf.config import PAD, UNKNOWN
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import encode_labels
from kimcnn_tf.scoring.metrics import NO_LABELS, LabelPairs
from kimcnn_tf.scoring.record import BaselineSummary
from kimcnn_tf.store.model import LinearBranch, Model
from kimcnn_tf.text.vocabulary import Ids
from kimcnn_tf.training.rows import EncodedRows

# The inverse strength of each model's L2 penalty.
SVM_C = 1.0
REGRESSION_C = 100.0
# What is added to each word's summed TF-IDF in each class.
NAIVE_BAYES_SMOOTHING = 0.1
# Both solvers stop early: the last digits change no prediction, and the time stays bounded.
SVM_TOLERANCE = 0.05
MAX_SVM_ITERATIONS = 100
MAX_REGRESSION_ITERATIONS = 50
# The solvers' time follows each of these, so beyond them the models learn from a sample.
MAX_FITTED_ROWS = 100_000
MAX_ROWS_TIMES_CLASSES = 5_000_000
MAX_FITTED_TOKENS = 10_000_000
MAX_TOKENS_TIMES_CLASSES = 300_000_000
# A sample first takes this many rows of each class, so that no rare class is lost.
ROWS_OF_EACH_CLASS = 3

Solver: TypeAlias = LinearSVC | LogisticRegression | MultinomialNB
Features: TypeAlias = np.ndarray | sparse.csr_matrix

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

_THREADS = ThreadpoolController()


@dataclass(frozen=True, kw_only=True)
class LinearModel:
    """A linear model: `logits = features @ scores + bias`.

    Attributes:
        scores: Each feature's score for each class, [features, classes].
        bias: [classes]
    """

    scores: np.ndarray
    bias: np.ndarray

    def logits(self, features: sparse.csr_matrix) -> np.ndarray:
        """Return the logits [texts, classes]."""
        return features @ self.scores + self.bias

    def only_for(self, is_kept: np.ndarray) -> Self:
        """Return the model with zeros for the classes that are not kept."""
        return replace(self, scores=self.scores * is_kept, bias=self.bias * is_kept)


@dataclass(frozen=True, kw_only=True)
class FittedBranch:
    """A branch whose logits are on the scale of the uncalibrated CNN's.

    Attributes:
        idf: The inverse document frequency of each word.
        model: The word scores, and the bias that goes into the output layer.
    """

    idf: np.ndarray
    model: LinearModel

    @property
    def weights(self) -> LinearBranch:
        """The arrays that the model stores."""
        return LinearBranch(idf=self.idf, word_scores=self.model.scores)

    def logits(self, rows: EncodedRows) -> np.ndarray:
        """Return what the branch adds to the logits of these rows."""
        return self.model.logits(_tfidf(rows, self.idf))


@dataclass(frozen=True, kw_only=True)
class LinearModels:
    """The models that a branch is summed from.

    Attributes:
        idf: The inverse document frequency of each word, which they share.
        fitted: The SVM, naive Bayes and, if the words have pretrained vectors, the regression.
        inherited: The branch of the model that is continued, if that has one. It comes last.
        num_rows: How many rows they learnt from.
    """

    idf: np.ndarray
    fitted: list[LinearModel]
    inherited: LinearModel | None
    num_rows: int

    def logits(self, rows: EncodedRows) -> list[np.ndarray]:
        """Return each model's logits for these rows."""
        features = _tfidf(rows, self.idf)
        return [model.logits(features) for model in self._all]

    def weighted_sum(self, factors: np.ndarray) -> FittedBranch:
        """Sum the models, given each one's factor."""
        scores = np.zeros_like(self.fitted[0].scores)
        bias = np.zeros_like(self.fitted[0].bias)
        for model, factor in zip(self._all, factors.astype(np.float32), strict=True):
            scores += factor * model.scores
            bias += factor * model.bias
        return FittedBranch(idf=self.idf, model=LinearModel(scores=scores, bias=bias))

    @property
    def _all(self) -> list[LinearModel]:
        return [*self.fitted, self.inherited] if self.inherited else self.fitted


@dataclass(frozen=True, kw_only=True)
class LabelledFeatures:
    """The rows that the linear models learn from.

    Attributes:
        tfidf: The TF-IDF vector of each text, [texts, words].
        labels: Class numbers [texts], or booleans [texts, classes] if multi-label.
        weights: Each text's weight in the loss.
        num_classes: The number of classes, some of which may have no row.
    """

    tfidf: sparse.csr_matrix
    labels: np.ndarray
    weights: np.ndarray
    num_classes: int


def fit_models(
    rows: EncodedRows,
    *,
    num_words: int,
    vectors: np.ndarray | None = None,
    inherited: FittedBranch | None = None,
    seed: int = 0,
) -> LinearModels:
    """Fit the linear models on the rows, or on as many as the solvers can afford.

    Args:
        num_words: The size of the model's whole vocabulary.
        vectors: A pretrained vector for each of those words, or None if they are random.
        inherited: The branch of the model that is continued, for these words and classes.
        seed: Fixes the sample of a large training set.
    """
    rows = rows.take(sample_rows(LabelPairs.of(rows.hard_labels), _max_rows(rows), seed))
    counts = count_matrix(rows.packed_ids(), num_words)
    idf = inverse_document_frequencies(counts)
    idf[[PAD, UNKNOWN]] = 0
    if inherited:
        # The parent's scores were learnt with its own idf.
        idf = np.where(inherited.idf > 0, inherited.idf, idf)

    features = LabelledFeatures(
        tfidf=tfidf_matrix(counts, idf),
        labels=rows.hard_labels,
        weights=rows.weights,
        num_classes=rows.num_classes,
    )
    fitted = [fit_svm(features), fit_naive_bayes(features)]
    if vectors is not None:
        fitted.append(fit_vector_regression(features, vectors))
    return LinearModels(
        idf=idf, fitted=fitted, inherited=inherited.model if inherited else None, num_rows=len(rows)
    )


def count_matrix(ids: Ids, num_words: int) -> sparse.csr_matrix:
    """Return how often each word occurs in each text, [texts, words]."""
    shape = (len(ids.bounds) - 1, num_words)
    ones = np.ones(len(ids.values), np.float32)
    counts = sparse.csr_matrix((ones, ids.values, ids.bounds), shape=shape, copy=True)
    counts.sum_duplicates()
    return counts


def inverse_document_frequencies(counts: sparse.csr_matrix) -> np.ndarray:
    """Return each word's smoothed idf, as scikit-learn defines it."""
    num_texts, num_words = counts.shape
    frequencies = np.bincount(counts.indices, minlength=num_words)
    idf = 1 + np.log((1 + num_texts) / (1 + frequencies))
    return idf.astype(np.float32)


def tfidf_matrix(counts: sparse.csr_matrix, idf: np.ndarray) -> sparse.csr_matrix:
    """Return the TF-IDF vectors, of length 1. The logarithm keeps repeats from taking over."""
    tfidf = counts.copy()
    tfidf.data = (1 + np.log(tfidf.data)) * idf[tfidf.indices]
    return normalize(tfidf, copy=False)


def fit_svm(rows: LabelledFeatures, class_weight: str | None = None) -> LinearModel:
    """Fit a linear SVM, which is at its best on long texts."""
    svm = LinearSVC(
        C=SVM_C,
        tol=SVM_TOLERANCE,
        max_iter=MAX_SVM_ITERATIONS,
        dual=True,
        class_weight=class_weight,
        random_state=0,
    )
    return _fit_on_seen_words(svm, rows)


def fit_naive_bayes(rows: LabelledFeatures) -> LinearModel:
    """Fit multinomial naive Bayes, which is at its best on short texts (Wang and Manning 2012)."""
    return _fit_on_seen_words(MultinomialNB(alpha=NAIVE_BAYES_SMOOTHING), rows)


def fit_vector_regression(rows: LabelledFeatures, vectors: np.ndarray) -> LinearModel:
    """Fit a logistic regression on the TF-IDF-weighted sum of a text's unit word vectors.

    That gives scores to every word with a vector, even one that no training text holds.
    """
    norms = np.sqrt(np.einsum("wd,wd->w", vectors, vectors))
    to_unit = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    text_vectors = rows.tfidf @ sparse.diags(to_unit) @ vectors
    # An intercept is not penalized, so it grows to cancel the common words of a typical text, and
    # then decides a text of two words. Only a multi-label class needs one, to be rare.
    estimator = LogisticRegression(
        C=REGRESSION_C, max_iter=MAX_REGRESSION_ITERATIONS, fit_intercept=rows.labels.ndim == 2
    )
    regression = _fit(estimator, text_vectors, rows)
    scores = vectors @ regression.scores
    scores *= to_unit[:, None]
    return LinearModel(scores=scores, bias=regression.bias)


def _tfidf(rows: EncodedRows, idf: np.ndarray) -> sparse.csr_matrix:
    return tfidf_matrix(count_matrix(rows.packed_ids(), len(idf)), idf)


def _max_rows(rows: EncodedRows) -> int:
    """Return how many rows like these the solvers can afford."""
    max_tokens = min(MAX_FITTED_TOKENS, MAX_TOKENS_TIMES_CLASSES // rows.num_classes)
    mean_length = max(float(rows.lengths.mean()), 1.0)
    return min(
        MAX_FITTED_ROWS, MAX_ROWS_TIMES_CLASSES // rows.num_classes, int(max_tokens / mean_length)
    )


def sample_rows(labels: LabelPairs, max_rows: int, seed: int = 0) -> np.ndarray:
    """Return the numbers of the rows to learn from: all of them, or as many as can be afforded.

    Every class gets a row, even where that exceeds the bound.
    """
    if labels.num_rows <= max_rows:
        return np.arange(labels.num_rows)
    shuffled = np.random.default_rng(seed).permutation(labels.num_rows)
    labels = labels.take(shuffled)
    by_class = labels.select(np.argsort(labels.classes, kind="stable"))
    rank_in_class = np.arange(len(by_class)) - np.searchsorted(by_class.classes, by_class.classes)
    priority = np.full(labels.num_rows, ROWS_OF_EACH_CLASS)
    np.minimum.at(priority, by_class.rows, rank_in_class)
    num_rows = max(max_rows, np.count_nonzero(priority == 0))
    return np.sort(shuffled[np.argsort(priority, kind="stable")[:num_rows]])


def _fit_on_seen_words(estimator: Solver, rows: LabelledFeatures) -> LinearModel:
    """Fit an estimator on the words of the training texts. Every other word scores 0."""
    word_ids = np.union1d(rows.tfidf.indices, [UNKNOWN])  # never none
    fitted = _fit(estimator, rows.tfidf[:, word_ids], rows)
    scores = np.zeros((rows.tfidf.shape[1], rows.num_classes), np.float32)
    scores[word_ids] = fitted.scores
    return LinearModel(scores=scores, bias=fitted.bias)


def _fit(estimator: Solver, features: Features, rows: LabelledFeatures) -> LinearModel:
    """Fit an estimator, and return its coefficients with a column for every class."""
    scores = np.zeros((features.shape[1], rows.num_classes), np.float32)
    bias = np.zeros(rows.num_classes, np.float32)
    if rows.labels.ndim == 2:
        is_learnable = rows.labels.any(axis=0) & ~rows.labels.all(axis=0)
        for column in np.flatnonzero(is_learnable):
            binary = _fit_classes(estimator, features, rows.labels[:, column], rows.weights)
            scores[:, column] = binary.scores[:, 1] - binary.scores[:, 0]
            bias[column] = binary.bias[1] - binary.bias[0]
        bias[~rows.labels.any(axis=0)] = bias.min()  # at 0, it would be likelier than the others
        return LinearModel(scores=scores, bias=bias)

    classes_with_rows = np.unique(rows.labels)
    if len(classes_with_rows) > 1:
        fitted = _fit_classes(estimator, features, rows.labels, rows.weights)
        bias[:] = fitted.bias.min()  # a class without rows is as unlikely as the rarest
        scores[:, classes_with_rows] = fitted.scores
        bias[classes_with_rows] = fitted.bias
    return LinearModel(scores=scores, bias=bias)


def _fit_classes(
    estimator: Solver, features: Features, labels: np.ndarray, weights: np.ndarray
) -> LinearModel:
    """Fit an estimator, and return a column for each distinct label, in sorted order."""
    # These products are small, and BLAS's threads would mostly wait for each other.
    with warnings.catch_warnings(), _THREADS.limit(limits=1):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        estimator.fit(features, labels, sample_weight=weights)
    if isinstance(estimator, MultinomialNB):
        scores = estimator.feature_log_prob_.T
        bias = estimator.class_log_prior_
    elif len(estimator.classes_) == 2:
        # With two classes scikit-learn keeps only the difference between their logits.
        scores = estimator.coef_.T * [0, 1]
        bias = estimator.intercept_ * [0, 1]
    else:
        scores = estimator.coef_.T
        bias = estimator.intercept_
    # What all classes share changes no probability. Without it, a score is for or against.
    return LinearModel(scores=scores - scores.mean(axis=1, keepdims=True), bias=bias - bias.mean())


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
    tfidf = sparse.hstack([_half_vectors(counts, len(rows), max_terms) for counts in kinds], "csr")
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


def _half_vectors(
    counts: sparse.csr_matrix, num_train: int, max_terms: int | None
) -> sparse.csr_matrix:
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
