"""Classifying sentence vectors from the names of the classes, with few labels or none."""

from __future__ import annotations

import numpy as np
from scipy import special

from kimcnn_tf.distillation.head import MIN_NORM, Head

NUM_ROUNDS = 10  # of k-means, each of which reads all the vectors
# The next three were chosen on CLINC150's dev set, with equal and with unequal classes.
SHARPNESS = 20  # multiplies the cosines before the softmax
NAME_WEIGHT = 0.25  # of a class's name in its prototype, where the mean of its texts has 1
BALANCING = 0.5  # the power of its size that a class's probabilities are divided by
# With this many labels, a class follows the head and its prototype equally. Fewer would gain about
# half a point with random labels, but those from `suggest` are atypical, and mislead the head.
HALF_TRUST_ROWS = 10
MIN_CLASS_SIZE = 1e-6  # keeps a class that attracts no text from dividing by zero


class Prototypes:
    """A nearest-prototype classifier, fitted by a soft k-means that starts at the class names.

    Each round assigns the texts to the prototypes, and moves each prototype to the mean of its
    texts. A class's name stays part of its prototype, so that it cannot drift to another topic.

    Args:
        names: The vector of each class's name, [num_classes, dimensions].
    """

    _centre: np.ndarray
    _prototypes: np.ndarray
    _class_sizes: np.ndarray

    def __init__(self, names: np.ndarray) -> None:
        # Names are unlike texts in style. Centring each set on its own mean removes that.
        self._names = _unit(names - names.mean(axis=0))

    def fit(self, vectors: np.ndarray, y_true: np.ndarray) -> None:
        """Fit the prototypes. The arguments are those of `Head.fit_predict_proba`."""
        num_labelled = len(y_true)
        self._centre = vectors.mean(axis=0)
        texts = _unit(vectors - self._centre)
        self._prototypes = _unit(_unit(y_true.T @ texts[:num_labelled]) + self._names)
        for _ in range(NUM_ROUNDS):
            affinities = self._affinities(texts)
            self._class_sizes = affinities.sum(axis=0) + MIN_CLASS_SIZE
            memberships = self._balance(affinities)
            memberships[:num_labelled] = y_true
            self._prototypes = _unit(_unit(memberships.T @ texts) + NAME_WEIGHT * self._names)
        self._class_sizes = self._affinities(texts).sum(axis=0) + MIN_CLASS_SIZE

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_vectors, num_classes] probabilities."""
        return self._balance(self._affinities(_unit(vectors - self._centre)))

    def _affinities(self, texts: np.ndarray) -> np.ndarray:
        return special.softmax(SHARPNESS * texts @ self._prototypes.T, axis=1)

    def _balance(self, affinities: np.ndarray) -> np.ndarray:
        """Favour the small classes, so that a broad name does not swallow its neighbours.

        This is half a step of Sinkhorn's algorithm. Running that to the end would make the classes
        equally large, which real ones rarely are.
        """
        weighted = affinities / self._class_sizes**BALANCING
        return weighted / weighted.sum(axis=1, keepdims=True)


class NamedHead:
    """A head that knows the class names, and relies on them less as a class gains labels.

    The prototypes give each text its probabilities. Each class then hands a share of its
    probability, which grows with its number of labels, to a `Head` that is fitted to the labels.
    A class without labels keeps all of its own, since that head would hardly ever choose it.

    Args:
        names: The vector of each class's name, [num_classes, dimensions].
    """

    _trust: np.ndarray  # [num_classes], the share that each class hands to the head

    def __init__(self, names: np.ndarray) -> None:
        self._names = names
        self._prototypes = Prototypes(names)
        self._head = Head(multi_label=False)

    def fit_predict_proba(self, vectors: np.ndarray, y_true: np.ndarray) -> np.ndarray:
        """Fit, and return the unlabelled vectors' probabilities, as `Head` does."""
        self._prototypes.fit(vectors, y_true)
        from_names = self._prototypes.predict_proba(vectors[len(y_true) :])
        label_counts = y_true.sum(axis=0)
        self._trust = label_counts / (label_counts + HALF_TRUST_ROWS)
        if not self._trust.any():
            return from_names

        # Each name is one more labelled row, moved to where the texts lie.
        name_rows = self._names - self._names.mean(axis=0) + vectors.mean(axis=0)
        name_labels = np.eye(len(name_rows), dtype=np.float32)
        from_labels = self._head.fit_predict_proba(
            np.concatenate([name_rows, vectors]), np.concatenate([name_labels, y_true])
        )
        return self._blend(from_names, from_labels)

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_vectors, num_classes] probabilities for vectors that are new to the head."""
        from_names = self._prototypes.predict_proba(vectors)
        if not self._trust.any():
            return from_names
        return self._blend(from_names, self._head.predict_proba(vectors))

    def _blend(self, from_names: np.ndarray, from_labels: np.ndarray) -> np.ndarray:
        handed_over = from_names @ self._trust
        return from_names * (1 - self._trust) + handed_over[:, None] * from_labels


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A row of zeros stays as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), MIN_NORM)
