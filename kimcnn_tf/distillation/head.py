"""The head that turns a sentence encoder's vectors into class probabilities."""

from __future__ import annotations

import math

import numpy as np

from kimcnn_tf.distillation.linear import (
    LinearClassifier,
    fit_calibrated_regression,
    fit_discriminant,
)
from kimcnn_tf.distillation.spreading import LabelGraph, spread_labels, unit

MAX_GRAPH_ROWS = 25_000  # unlabelled texts in one graph, since finding neighbours is quadratic


class Head:
    """A semi-supervised classifier of sentence vectors, for when labels are few.

    It is fitted in three steps:

    1. A calibrated logistic regression on the labelled vectors gives each unlabelled vector its
       first probabilities.
    2. Label spreading moves those toward the probabilities of the vector's nearest neighbours.
    3. A linear discriminant is fitted to the result, and the two are averaged. It assumes one
       class for each text, so a multi-label task goes without it.
    """

    _centre: np.ndarray
    _regression: LinearClassifier
    _graph: LabelGraph
    _discriminant: LinearClassifier | None

    def __init__(self, multi_label: bool) -> None:
        self.multi_label = multi_label

    def fit_predict_proba(self, vectors: np.ndarray, y_true: np.ndarray) -> np.ndarray:
        """Fit the head, and return the probabilities of the unlabelled vectors.

        Args:
            vectors: [num_labelled + num_unlabelled, dimensions], with the labelled rows first.
            y_true: [num_labelled, num_classes], with a 1 for each class that a text has.

        Returns:
            [num_unlabelled, num_classes] probabilities.
        """
        num_labelled = len(y_true)
        self._centre = vectors.mean(axis=0)
        normalized = self._normalize(vectors)
        labelled = normalized[:num_labelled]
        unlabelled = normalized[num_labelled:]

        self._regression = fit_calibrated_regression(labelled, y_true, self.multi_label)

        # A large backlog is split over several graphs, each of which has all the labelled rows.
        # The last graph is kept, for the discriminant and for new texts.
        num_graphs = math.ceil(len(unlabelled) / MAX_GRAPH_ROWS)
        spread = []
        for chunk in np.array_split(unlabelled, num_graphs):
            self._graph = spread_labels(
                labelled=labelled,
                y_true=y_true,
                unlabelled=chunk,
                initial=self._regression.predict_proba(chunk),
            )
            spread.append(self._graph.probabilities[num_labelled:])

        self._discriminant = None
        if not self.multi_label:
            self._discriminant = fit_discriminant(
                self._graph.vectors, self._graph.probabilities, y_true
            )
        return self._average_with_discriminant(unlabelled, np.concatenate(spread))

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_vectors, num_classes] probabilities for vectors that are new to the head."""
        normalized = self._normalize(vectors)
        initial = self._regression.predict_proba(normalized)
        spread = self._graph.spread_to(normalized, initial)
        return self._average_with_discriminant(normalized, spread)

    def _normalize(self, vectors: np.ndarray) -> np.ndarray:
        """Centre the vectors, which may all lie in a narrow cone, and scale them to length 1."""
        return unit(vectors - self._centre)

    def _average_with_discriminant(self, vectors: np.ndarray, spread: np.ndarray) -> np.ndarray:
        if self._discriminant is None:
            return spread
        return (spread + self._discriminant.predict_proba(vectors)) / 2
