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
from kimcnn_tf.data.labels import Label, encode_labels
from kimcnn_tf.store.model import Model

MAX_ROWS, MAX_CELLS = 50_000, 3_000_000  # rows, and rows times classes; a sample beyond them


def baseline_correct(model: Model, train: Sequence[Examples], test: Examples) -> np.ndarray:
    """Whether it gets each test row right, from words and word pairs as `model` splits them."""
    classes: Sequence[Label] = model.classes
    multi_label, tokenizer = model.settings.multi_label, model.tokenizer
    share = min(MAX_ROWS, MAX_CELLS // len(classes)) / sum(map(len, train))
    rng = np.random.default_rng(0)
    train = [part.take(np.flatnonzero(rng.random(len(part)) < share)) for part in train]
    labels = encode_labels([y for part in train for y in part.labels], classes, multi_label)
    truth = encode_labels(test.labels, classes, multi_label)

    def terms(tokens: list[str]) -> list[str]:
        return ["", *tokens, *map(" ".join, itertools.pairwise(tokens))]  # never none

    words = TfidfVectorizer(analyzer=terms, sublinear_tf=True, min_df=1 + (len(labels) > 10_000))
    features = words.fit_transform(tokenizer.split(x for part in train for x in part.texts))
    linear = OneVsRestClassifier(LinearSVC(tol=0.01, random_state=0))
    with warnings.catch_warnings(action="ignore"):  # about rare classes, which were reported
        chosen = linear.fit(features, labels).predict(words.transform(tokenizer.split(test.texts)))
    return (chosen.reshape(truth.shape) == truth).reshape(len(truth), -1).all(axis=1)
