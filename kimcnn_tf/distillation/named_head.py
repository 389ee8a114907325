"""Combining what the class names say with what the labels say."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from kimcnn_tf.distillation.head import Head
from kimcnn_tf.distillation.linear import NUM_FOLDS
from kimcnn_tf.distillation.other import WithOther
from kimcnn_tf.distillation.prototypes import Prototypes, fit_prototypes

# The candidates for the number of labels with which a class follows its prototype and the head
# equally. With 0, the head alone decides.
HALF_TRUST_ROWS = (0, 3, 10, 30)
LABEL_NOISE = 0.02  # bounds what one wrong label can count against a candidate
# The candidates are compared on this many rows at most, since that takes a fit for each fold.
MAX_TRIAL_LABELS = 1000
MAX_TRIAL_BACKLOG = 3000


@dataclass(frozen=True)
class _Opinions:
    """Two sets of [num_texts, num_classes] probabilities for the same texts."""

    from_names: np.ndarray
    from_labels: np.ndarray

    def blends(self, label_counts: np.ndarray) -> list[np.ndarray]:
        """Return the probabilities under each of `HALF_TRUST_ROWS`.

        Each class hands the head a share of its probability that grows with its number of labels.
        """
        blends = []
        for rows in HALF_TRUST_ROWS:
            trust = label_counts / (label_counts + rows) if rows else np.ones_like(label_counts)
            handed_over = self.from_names @ trust
            blends.append(self.from_names * (1 - trust) + handed_over[:, None] * self.from_labels)
        return blends


class NamedHead:
    """A head that knows the class names, and trusts them as far as the labels bear them out.

    Prototypes classify from the names, and a `Head` from the labels. Several blends of the two are
    averaged, each weighted by the likelihood that it gives to labels that it was not fitted to.

    Args:
        names: The vector of each class's name, [num_named, dimensions].
        other: The column of one more class, for the texts that fit no name.
    """

    _prototypes: Prototypes | WithOther
    _label_counts: np.ndarray  # [num_classes]
    _weights: np.ndarray  # one for each of HALF_TRUST_ROWS

    def __init__(self, names: np.ndarray, other: int | None = None) -> None:
        self._names = names
        self._other = other
        self._head = Head(multi_label=False)

    def fit_predict_proba(self, vectors: np.ndarray, y_true: np.ndarray) -> np.ndarray:
        """Fit, and return the unlabelled vectors' probabilities, as `Head` does."""
        self._label_counts = y_true.sum(axis=0)
        if not len(y_true):
            self._fit_prototypes(vectors, y_true)
            return self._prototypes.predict_proba(vectors)
        self._weights = self._weigh_blends(vectors, y_true)
        return self._average(self._fit_both(vectors, y_true))

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_vectors, num_classes] probabilities for vectors that are new to the head."""
        from_names = self._prototypes.predict_proba(vectors)
        if not self._label_counts.any():
            return from_names
        from_labels = self._head.predict_proba(vectors)
        return self._average(_Opinions(from_names=from_names, from_labels=from_labels))

    def _named_columns(self, y_true: np.ndarray) -> list[int]:
        return [column for column in range(y_true.shape[1]) if column != self._other]

    def _fit_prototypes(self, vectors: np.ndarray, y_true: np.ndarray) -> None:
        named = fit_prototypes(self._names, vectors, y_true[:, self._named_columns(y_true)])
        self._prototypes = named
        if self._other is not None:
            self._prototypes = WithOther(named, self._names, vectors, self._other)

    def _fit_both(self, vectors: np.ndarray, y_true: np.ndarray) -> _Opinions:
        """Fit the prototypes and the head, and return what they say of the unlabelled vectors."""
        self._fit_prototypes(vectors, y_true)
        # For the head, each name is one more labelled row, moved to where the texts lie.
        name_rows = self._names - self._names.mean(axis=0) + vectors.mean(axis=0)
        name_labels = np.eye(y_true.shape[1], dtype=np.float32)[self._named_columns(y_true)]
        from_labels = self._head.fit_predict_proba(
            np.concatenate([name_rows, vectors]), np.concatenate([name_labels, y_true])
        )
        from_names = self._prototypes.predict_proba(vectors[len(y_true) :])
        return _Opinions(from_names=from_names, from_labels=from_labels)

    def _weigh_blends(self, vectors: np.ndarray, y_true: np.ndarray) -> np.ndarray:
        """Return the posterior probability of each blend, by cross-validation on the labels."""
        backlog = vectors[len(y_true) :]
        backlog = backlog[np.random.default_rng(0).permutation(len(backlog))[:MAX_TRIAL_BACKLOG]]
        y_true = y_true[:MAX_TRIAL_LABELS]
        labelled = vectors[: len(y_true)]
        log_likelihoods = np.zeros(len(HALF_TRUST_ROWS))
        for fold in range(min(NUM_FOLDS, len(y_true))):
            held_out = np.arange(len(y_true)) % NUM_FOLDS == fold
            rows = np.concatenate([labelled[~held_out], labelled[held_out], backlog])
            opinions = self._fit_both(rows, y_true[~held_out])
            for number, blend in enumerate(opinions.blends(y_true.sum(axis=0))):
                of_labels = (blend[: held_out.sum()] * y_true[held_out]).sum(axis=1)
                log_likelihoods[number] += np.log(of_labels + LABEL_NOISE / blend.shape[1]).sum()
        return special.softmax(log_likelihoods)

    def _average(self, opinions: _Opinions) -> np.ndarray:
        blends = opinions.blends(self._label_counts)
        return np.average(blends, axis=0, weights=self._weights).astype(np.float32)
