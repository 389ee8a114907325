"""The heads that turn a sentence encoder's vectors into class probabilities.

`LabelHead` learns from labels. `NamedHead` combines that with what the class names say.
It asks two kinds of prototypes, which need few labels or none.

Both kinds are a soft k-means that starts at the names. `BalancedPrototypes` is the more
accurate when the classes are of similar sizes, but it splits a dominant class among the small
ones. `AnchoredPrototypes` cannot leave the names, and takes over when the first has strayed.

Throughout, `names` is [num_classes, dimensions], `vectors` has the labelled rows first, and
`y_true` is [num_labelled, num_classes]. The settings were chosen on even and uneven mixes of rows
of CLINC150, AG News and Ohsumed that `benchmarks/names.py` does not use.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.teachers.linear import (
    NEIGHBOR_BLOCK_ROWS,
    NUM_FOLDS,
    LabelGraph,
    LinearClassifier,
    fit_calibrated_regression,
    fit_discriminant,
    nearest_neighbors,
    spread_labels,
    unit,
)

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
        for start in range(0, len(vectors), NEIGHBOR_BLOCK_ROWS):
            block = np.arange(start, min(start + NEIGHBOR_BLOCK_ROWS, len(vectors)))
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
