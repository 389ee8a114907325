"""The heads that turn a sentence encoder's vectors into class probabilities.

`LabelHead` learns from labels. `NamedHead` combines that with what the class names say.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.teachers.linear import (
    NUM_FOLDS,
    LinearClassifier,
    fit_calibrated_regression,
    fit_discriminant,
)
from kimcnn_tf.teachers.prototypes import Prototypes, WithOther, fit_prototypes
from kimcnn_tf.teachers.spreading import LabelGraph, spread_labels, unit

MAX_GRAPH_ROWS = 25_000  # unlabelled texts in one graph, since finding neighbours is quadratic

# The candidates for the number of labels with which a class follows its prototype and the head
# equally. With 0, the head alone decides.
HALF_TRUST_ROWS = (0, 3, 10, 30)
# A further candidate ignores the names. Cross-validation cannot see what that costs the classes
# without a label, so it starts behind.
LOG_PRIORS = (*(0.0 for _ in HALF_TRUST_ROWS), -3.0)
LABEL_NOISE = 0.02  # bounds what one wrong label can count against a candidate
# The candidates are compared on this many rows at most, since that takes a fit for each fold.
MAX_TRIAL_LABELS = 1000
MAX_TRIAL_BACKLOG = 3000


class LabelHead:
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

    def __init__(self, output: Output = Output.SOFTMAX) -> None:
        self.output = output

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

        self._regression = fit_calibrated_regression(labelled, y_true, self.output)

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
        if self.output is Output.SOFTMAX:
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


@dataclass(frozen=True)
class _Opinions:
    """Three sets of [num_texts, num_classes] probabilities for the same texts."""

    from_names: np.ndarray
    from_both: np.ndarray
    from_labels: np.ndarray

    def blends(self, label_counts: np.ndarray, other: int | None) -> list[np.ndarray]:
        """Return the probabilities under each of `HALF_TRUST_ROWS`, and then without the names.

        Each class hands a head a share of its probability that grows with its number of labels.
        """
        candidates = [(rows, self.from_both) for rows in HALF_TRUST_ROWS] + [(0, self.from_labels)]
        blends = []
        for rows, from_head in candidates:
            trust = label_counts / (label_counts + rows) if rows else np.ones_like(label_counts)
            if other is not None and not label_counts[other]:
                trust[other] = 0  # a head has no row of this class, not even a name
            handed_over = self.from_names @ trust
            blends.append(self.from_names * (1 - trust) + handed_over[:, None] * from_head)
        return blends


class NamedHead:
    """A head that knows the class names, and trusts them as far as the labels bear them out.

    Prototypes classify from the names, one `LabelHead` from the labels, and another from both.
    Several blends of them are averaged, each weighted by the likelihood that it gives to labels
    that it was not fitted to.

    Args:
        names: The vector of each class's name, [num_named, dimensions].
        other: The column of one more class, for the texts that fit no name.
    """

    _prototypes: Prototypes | WithOther
    _label_counts: np.ndarray  # [num_classes]
    _weights: np.ndarray  # one for each blend

    def __init__(self, names: np.ndarray, other: int | None = None) -> None:
        self._names = names
        self._other = other
        self._head_of_both = LabelHead()
        self._head_of_labels = LabelHead()

    def fit_predict_proba(self, vectors: np.ndarray, y_true: np.ndarray) -> np.ndarray:
        """Fit, and return the unlabelled vectors' probabilities, as `LabelHead` does."""
        self._label_counts = y_true.sum(axis=0)
        if not len(y_true):
            self._fit_prototypes(vectors, y_true)
            return self._prototypes.predict_proba(vectors)
        self._weights = self._weigh_blends(vectors, y_true)
        return self._average(self._fit_all(vectors, y_true))

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_vectors, num_classes] probabilities for vectors that are new to the head."""
        from_names = self._prototypes.predict_proba(vectors)
        if not self._label_counts.any():
            return from_names
        opinions = _Opinions(
            from_names=from_names,
            from_both=self._head_of_both.predict_proba(vectors),
            from_labels=self._head_of_labels.predict_proba(vectors),
        )
        return self._average(opinions)

    def _named_columns(self, y_true: np.ndarray) -> list[int]:
        return [column for column in range(y_true.shape[1]) if column != self._other]

    def _fit_prototypes(self, vectors: np.ndarray, y_true: np.ndarray) -> None:
        named = fit_prototypes(self._names, vectors, y_true[:, self._named_columns(y_true)])
        self._prototypes = named
        if self._other is not None:
            self._prototypes = WithOther(named, self._names, vectors, self._other)

    def _fit_all(self, vectors: np.ndarray, y_true: np.ndarray) -> _Opinions:
        """Fit the prototypes and the heads, and return what they say of the unlabelled ones."""
        self._fit_prototypes(vectors, y_true)
        # For one head, each name is one more labelled row, moved to where the texts lie.
        name_rows = self._names - self._names.mean(axis=0) + vectors.mean(axis=0)
        name_labels = np.eye(y_true.shape[1], dtype=np.float32)[self._named_columns(y_true)]
        from_both = self._head_of_both.fit_predict_proba(
            np.concatenate([name_rows, vectors]), np.concatenate([name_labels, y_true])
        )
        from_names = self._prototypes.predict_proba(vectors[len(y_true) :])
        from_labels = self._head_of_labels.fit_predict_proba(vectors, y_true)
        return _Opinions(from_names=from_names, from_both=from_both, from_labels=from_labels)

    def _weigh_blends(self, vectors: np.ndarray, y_true: np.ndarray) -> np.ndarray:
        """Return the posterior probability of each blend, by cross-validation on the labels."""
        backlog = vectors[len(y_true) :]
        backlog = backlog[np.random.default_rng(0).permutation(len(backlog))[:MAX_TRIAL_BACKLOG]]
        y_true = y_true[:MAX_TRIAL_LABELS]
        labelled = vectors[: len(y_true)]
        log_posteriors = np.array(LOG_PRIORS)
        for fold in range(min(NUM_FOLDS, len(y_true))):
            held_out = np.arange(len(y_true)) % NUM_FOLDS == fold
            rows = np.concatenate([labelled[~held_out], labelled[held_out], backlog])
            opinions = self._fit_all(rows, y_true[~held_out])
            for number, blend in enumerate(opinions.blends(y_true.sum(axis=0), self._other)):
                of_labels = (blend[: held_out.sum()] * y_true[held_out]).sum(axis=1)
                log_posteriors[number] += np.log(of_labels + LABEL_NOISE / blend.shape[1]).sum()
        return special.softmax(log_posteriors)

    def _average(self, opinions: _Opinions) -> np.ndarray:
        blends = opinions.blends(self._label_counts, self._other)
        return np.average(blends, axis=0, weights=self._weights).astype(np.float32)
