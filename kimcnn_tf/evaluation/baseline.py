"""TF-IDF under a linear model: what a model must beat to be worth shipping."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import encode_labels
from kimcnn_tf.store.model import Model

# Beyond this many rows, or rows times classes, the baseline trains on a sample.
MAX_ROWS = 50_000
MAX_CELLS = 3_000_000
# With more rows than this, terms that occur in only one are dropped.
MANY_ROWS = 10_000


def baseline_correct(model: Model, train: Sequence[Examples], test: Examples) -> np.ndarray:
    """Fit the baseline on `train`, and return whether it gets each row of `test` right.

    It reads words and word pairs, as `model` tokenizes them.
    """
    multi_label = model.settings.multi_label
    tokenizer = model.tokenizer
    share = min(MAX_ROWS, MAX_CELLS // len(model.classes)) / sum(map(len, train))
    rng = np.random.default_rng(0)
    train = [part.take(np.flatnonzero(rng.random(len(part)) < share)) for part in train]
    labels = [label for part in train for label in part.labels]
    y_train = encode_labels(labels, model.classes, multi_label)
    y_true = encode_labels(test.labels, model.classes, multi_label)

    min_df = 2 if len(labels) > MANY_ROWS else 1
    vectorizer = TfidfVectorizer(analyzer=_terms, sublinear_tf=True, min_df=min_df)
    x_train = vectorizer.fit_transform(tokenizer.split(t for part in train for t in part.texts))
    x_test = vectorizer.transform(tokenizer.split(test.texts))
    classifier = OneVsRestClassifier(LinearSVC(tol=0.01, random_state=0))
    with warnings.catch_warnings(action="ignore"):  # about rare classes, which were reported
        y_pred = classifier.fit(x_train, y_train).predict(x_test)
    matches = y_pred.reshape(y_true.shape) == y_true
    return matches.reshape(len(y_true), -1).all(axis=1)


def _terms(tokens: list[str]) -> list[str]:
    pairs = map(" ".join, itertools.pairwise(tokens))
    return ["", *tokens, *pairs]  # the empty term keeps the vocabulary from being empty
