"""Classifying sentence vectors from the names of the classes, with few labels or none.

Both methods here are a soft k-means that starts at the names. `BalancedPrototypes` is the more
accurate when the classes are of similar sizes, but it splits a dominant class among the small
ones. `AnchoredPrototypes` cannot leave the names, and takes over when the first has strayed.

Throughout, `names` is [num_classes, dimensions], `vectors` has the labelled rows first, and
`y_true` is [num_labelled, num_classes]. The settings were chosen on even and uneven mixes of rows
of CLINC150, AG News and Ohsumed that `benchmarks/names.py` does not use.
"""

import numpy as np
from scipy import special

from kimcnn_tf.model.averaging import BLOCK_ROWS
from kimcnn_tf.teachers.spreading import nearest_neighbors, unit

NUM_ROUNDS = 10  # of k-means, each of which reads all the vectors
SHARPNESS = 20  # multiplies the cosines before the softmax
MIN_CLASS_SIZE = 1e-6  # keeps a class that attracts no text from dividing by zero
# The balanced method has strayed if it gives fewer of the texts the anchored method's class. They
# agree on about 80% where it is far ahead, and on 70% or less where it is behind the plain cosine.
MIN_AGREEMENT = 0.75
MIN_TEXTS_PER_CLASS = 10  # on average; with fewer, balancing fills classes that have no text

# These were chosen on CLINC150's dev rows, with 15 and with 75 of the intents listed.
MIN_FIT = 0.6  # of the median text's fit; a text under it is of no class
STEEPNESS = 30  # of the step from one class to none, in medians
MAX_NODES = 10_000  # the texts among which neighbours are sought, which bounds the time
MIN_MEDIAN = 1e-6


class BalancedPrototypes:
    """A nearest-prototype classifier that favours classes of equal size.

    Each round assigns the texts to the prototypes, and moves each prototype to the mean of its
    texts, of which the class's name stays a part.
    """

    NAME_WEIGHT = 0.25  # of a class's name in its prototype, where the mean of its texts has 1
    BALANCING = 0.5  # the power of its size that a class's probabilities are divided by

    def __init__(self, names: np.ndarray, vectors: np.ndarray, y_true: np.ndarray) -> None:
        num_labelled = len(y_true)
        # Names are unlike texts in style. Centring each set on its own mean removes that.
        names = unit(names - names.mean(axis=0))
        self._centre = vectors.mean(axis=0)
        texts = unit(vectors - self._centre)
        self._prototypes = unit(unit(y_true.T @ texts[:num_labelled]) + names)
        for _ in range(NUM_ROUNDS):
            affinities = self._affinities(texts)
            self._class_sizes = affinities.sum(axis=0) + MIN_CLASS_SIZE
            memberships = self._balance(affinities)
            memberships[:num_labelled] = y_true
            self._prototypes = unit(unit(memberships.T @ texts) + self.NAME_WEIGHT * names)
        self._class_sizes = self._affinities(texts).sum(axis=0) + MIN_CLASS_SIZE

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_vectors, num_classes] probabilities."""
        return self._balance(self._affinities(unit(vectors - self._centre)))

    def _affinities(self, texts: np.ndarray) -> np.ndarray:
        return special.softmax(SHARPNESS * texts @ self._prototypes.T, axis=1)

    def _balance(self, affinities: np.ndarray) -> np.ndarray:
        """Favour the small classes, so that a broad name does not swallow its neighbours.

        This is half a step of Sinkhorn's algorithm. Running that to the end would make the classes
        equally large, which real ones rarely are.
        """
        weighted = affinities / self._class_sizes**self.BALANCING
        return weighted / weighted.sum(axis=1, keepdims=True)


class AnchoredPrototypes:
    """A nearest-prototype classifier for uneven classes, in which the names always have a say.

    Texts in dense regions count for less in a class's mean, and the vectors are centred on the mean
    of those means. So a dominant class neither draws the other prototypes nor sets the centre.
    """

    NUM_ROUNDS = 6
    NAME_WEIGHT = 0.5  # as in `BalancedPrototypes`
    DENSITY_POWER = 0.6  # the power of its density that a text's weight is divided by
    DENSITY_SHARPNESS = 10  # multiplies the cosines between texts
    MAX_DENSITY_ROWS = 3000  # the texts that a density is summed over, which bounds the time

    def __init__(self, names: np.ndarray, vectors: np.ndarray, y_true: np.ndarray) -> None:
        self._names = names
        centred_names = unit(names - names.mean(axis=0))
        weights = self._densities(vectors) ** -self.DENSITY_POWER
        memberships = special.softmax(SHARPNESS * vectors @ names.T, axis=1)
        for _ in range(self.NUM_ROUNDS):
            memberships[: len(y_true)] = y_true
            self._class_sizes = memberships.sum(axis=0) + MIN_CLASS_SIZE
            weighted = (memberships + MIN_CLASS_SIZE) * weights[:, None]
            means = weighted.T @ vectors / weighted.sum(axis=0)[:, None]
            self._centre = means.mean(axis=0)
            self._prototypes = unit(unit(means - self._centre) + self.NAME_WEIGHT * centred_names)
            memberships = self.predict_proba(vectors)

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_vectors, num_classes] probabilities."""
        to_prototypes = unit(vectors - self._centre) @ self._prototypes.T
        cosines = vectors @ self._names.T + to_prototypes
        return special.softmax(SHARPNESS * cosines + np.log(self._class_sizes), axis=1)

    def _densities(self, vectors: np.ndarray) -> np.ndarray:
        """Return a kernel estimate of the density around each vector, from the other vectors."""
        rows = np.random.default_rng(0).permutation(len(vectors))[: self.MAX_DENSITY_ROWS]
        others = vectors[rows]
        densities = []
        for start in range(0, len(vectors), BLOCK_ROWS):
            block = np.arange(start, min(start + BLOCK_ROWS, len(vectors)))
            cosines = vectors[block] @ others.T
            cosines[block[:, None] == rows] = 0
            densities.append(np.exp(self.DENSITY_SHARPNESS * cosines).sum(axis=1))
        return np.concatenate(densities)


Prototypes = BalancedPrototypes | AnchoredPrototypes


def fit_prototypes(names: np.ndarray, vectors: np.ndarray, y_true: np.ndarray) -> Prototypes:
    """Return balanced prototypes, or anchored ones where the balanced have strayed."""
    anchored = AnchoredPrototypes(names, vectors, y_true)
    if len(vectors) < MIN_TEXTS_PER_CLASS * len(names):
        return anchored
    balanced = BalancedPrototypes(names, vectors, y_true)
    anchored_classes = anchored.predict_proba(vectors).argmax(axis=1)
    balanced_classes = balanced.predict_proba(vectors).argmax(axis=1)
    agreement = np.mean(anchored_classes == balanced_classes)
    return balanced if agreement >= MIN_AGREEMENT else anchored


class WithOther:
    """Prototypes that give a text to one more class when it is far from the core of every class.

    A class's core is the mean of the better half of its texts, since the other half may be texts of
    no class. The limit follows the median text, so most of the texts must belong to a named class.

    Args:
        prototypes: Fitted to the named classes.
        names: The vector of each of those names, [num_named, dimensions].
        vectors: The texts that they were fitted to.
        column: The place of the added class among all the classes.
    """

    def __init__(
        self, prototypes: Prototypes, names: np.ndarray, vectors: np.ndarray, column: int
    ) -> None:
        self._prototypes = prototypes
        self._column = column
        assigned = prototypes.predict_proba(vectors).argmax(axis=1)
        self._centre = vectors.mean(axis=0)
        texts = unit(vectors - self._centre)
        names = unit(names - names.mean(axis=0))
        cores = [_core(name, texts[assigned == number]) for number, name in enumerate(names)]
        self._cores = unit(np.array(cores))
        self._nodes = texts[np.random.default_rng(0).permutation(len(vectors))[:MAX_NODES]]
        self._median_fit = max(float(np.median(self._fits(self._nodes))), MIN_MEDIAN)

    def predict_proba(self, vectors: np.ndarray) -> np.ndarray:
        """Return [num_vectors, num_named + 1] probabilities."""
        fits = self._fits(unit(vectors - self._centre))
        other = special.expit(STEEPNESS * (MIN_FIT - fits / self._median_fit))
        named = self._prototypes.predict_proba(vectors) * (1 - other[:, None])
        return np.insert(named, self._column, other, axis=1)

    def _fits(self, vectors: np.ndarray) -> np.ndarray:
        """Return each text's cosine to the nearest core, averaged with that of its neighbours."""
        own = (vectors @ self._cores.T).max(axis=1)
        of_nodes = (self._nodes @ self._cores.T).max(axis=1)
        adjacency = nearest_neighbors(vectors, self._nodes)
        return (own + adjacency @ of_nodes / adjacency.sum(axis=1)) / 2


def _core(name: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return the mean of the half of a class's texts that is nearest to their mean and its name."""
    if not len(members):
        return name
    [mean] = unit(members.mean(axis=0, keepdims=True))
    closeness = members @ (mean + name)
    return members[closeness >= np.median(closeness)].mean(axis=0)
