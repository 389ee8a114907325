"""Made-up texts that keep a continued model from forgetting the classes that its new rows lack.

A model stores none of its texts, but it knows which words speak for each class. Random sequences of
those are not enough: the network would learn that whatever reads like real language has a new
class. So each made-up text is one of the new rows, in which the words that are typical of the new
rows, and some others, are replaced by an old class's words. The parent labels it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kimcnn_tf.config import PAD, UNKNOWN, Settings
from kimcnn_tf.data.examples import Examples, is_trained_on
from kimcnn_tf.data.labels import UNSEEN, Label, encode_labels, labels_of
from kimcnn_tf.model.low_rank import ZIPF_OFFSET
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.scoring.metrics import given_labels
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.reading import DIGITS_BY_WORD
from kimcnn_tf.text.vocabulary import Ids
from kimcnn_tf.training.task import SoftRows, Task
from kimcnn_tf.training.warm_start import network_weights

log = logger(__name__)

# A class with fewer new rows is rehearsed, unless the rows are mostly the parent's own again.
MIN_ROWS = 10
MIN_SHARE_OF_PARENT = 0.5
MAX_FRAMES = 2000  # the new rows that texts are made from
MIN_FRAME_WORDS = 6  # a shorter row is filled up
MAX_FRAME_WORDS = 40
# A word is typical of the new rows if it is this many times as frequent there as for the parent.
TYPICAL_RATIO = 5
REPLACED_SHARES = (0.1, 0.7)  # the range of the share of a row's other words that is replaced
CLASS_WORD_SHARE = 0.7  # of the replacements; the others are any of the parent's words
MAX_CLASS_WORDS = 10_000  # the parent's commonest words, among which a class's are sought
TEXTS_PER_CLASS = 200
TRIES_PER_TEXT = 5
MIN_PROBABILITY = 0.5  # that the parent must give a text's class
MAX_TEXTS = 30_000


def with_rehearsal(task: Task) -> Task:
    """Return a task with made-up texts for the parent's classes that its rows lack, if any.

    They are made from the training rows, so the dev rows must be held out already.
    """
    parent = task.start.parent
    if parent is None:
        return task
    columns, lacking = _match_outputs(task, parent)
    is_kept = columns != UNSEEN
    if not len(lacking):
        return task
    log.info(
        f"The rows have few or no texts of {len(lacking):,} of the parent's classes. To keep "
        "those, the model rehearses them on made-up texts."
    )
    rng = np.random.default_rng(task.settings.seed)
    predictor = Predictor(parent)
    maker = _TextMaker(predictor, task.splits.train, rng)
    per_class = min(TEXTS_PER_CLASS, MAX_TEXTS // len(lacking))
    made = [maker.make(column, per_class) for column in lacking]
    sequences = rng.permutation(np.concatenate(made))

    probabilities = _network_targets(predictor, _without_padding(sequences), task.settings)
    targets = np.zeros((len(sequences), len(task.classes)), np.float32)
    np.add.at(targets.T, columns[is_kept], probabilities.T[is_kept])
    # Between single characters a space would be a token, which the parent did not score.
    separator = "" if parent.settings.tokenizer == "chars" else " "
    words = _spelt_words(parent)
    texts = [separator.join(words[i] for i in ids if i) for ids in sequences.tolist()]
    # Offsets would suit the dev rows' mix of classes, which lacks some.
    task = replace(
        task, settings=replace(task.settings, fit_class_offsets=False), is_rehearsing=True
    )
    return task.with_soft_rows(SoftRows(texts=texts, targets=np.minimum(targets, 1)))


def _network_targets(predictor: Predictor, ids: Ids, settings: Settings) -> np.ndarray:
    """Return the targets at which the parent's network, as it trains, has nothing to learn.

    They are its probabilities without the linear branch and the calibration, which the new model
    applies again, and without the label smoothing, which the loss does.
    """
    parent = predictor.model
    network = Predictor(replace(parent, weights=network_weights(parent)), predictor.table)
    logits = network.logits(ids)
    output = Output.of(parent.settings)
    probabilities = output.probabilities(logits)
    if output is Output.SIGMOID:
        return probabilities
    sharpened = np.maximum(probabilities - settings.label_smoothing / len(parent.classes), 0)
    return sharpened / sharpened.sum(axis=1, keepdims=True)


class _TextMaker:
    """Makes up texts of a parent's classes from the new rows, as padded sequences of its ids."""

    def __init__(self, predictor: Predictor, rows: Examples, rng: np.random.Generator) -> None:
        parent = predictor.model
        self._predictor = predictor
        self._rng = rng
        num_trained = parent.num_spelling_words or len(parent.weights.channels[-1])
        # No text can spell a number's shape.
        is_spelt = np.array([" " not in word for word in _spelt_words(parent)])
        word_ids = np.flatnonzero(is_spelt[:num_trained])[:MAX_CLASS_WORDS]
        self._word_ids = word_ids if len(word_ids) else np.array([UNKNOWN])
        # The words are in order of frequency, and by Zipf's law that is about 1 / rank.
        self._frequencies = _shares(1 / (np.arange(len(self._word_ids)) + ZIPF_OFFSET))
        self._word_probabilities = predictor.score_ids(_without_padding(self._word_ids[:, None]))

        sample = rows.texts.take(rng.permutation(len(rows))[:MAX_FRAMES])
        self._frames = np.zeros((max(len(sample), 1), MAX_FRAME_WORDS), np.int32)
        self._frames[:, :MIN_FRAME_WORDS] = UNKNOWN
        for frame, ids in zip(self._frames, predictor.encoder.rows(sample), strict=False):
            frame[: len(ids)] = ids[:MAX_FRAME_WORDS]
        counts = np.bincount(self._frames[self._frames != PAD], minlength=len(is_spelt))
        expected = np.zeros(len(counts))
        expected[self._word_ids] = self._frequencies
        self._is_typical = (_shares(counts) > TYPICAL_RATIO * expected) | ~is_spelt

    def make(self, column: int, count: int) -> np.ndarray:
        """Return `count` padded sequences to which the parent gives the class in a column."""
        rng = self._rng
        frames = rng.choice(self._frames, count * TRIES_PER_TEXT)
        shares = rng.uniform(*REPLACED_SHARES, (len(frames), 1))
        is_replaced = self._is_typical[frames] | (rng.random(frames.shape) < shares)
        affinities = self._word_probabilities[:, column].astype(float) ** 2 + np.finfo(float).tiny
        of_class = _shares(self._frequencies * affinities)
        mixed = CLASS_WORD_SHARE * of_class + (1 - CLASS_WORD_SHARE) * self._frequencies
        replacements = rng.choice(self._word_ids, frames.shape, p=mixed)
        sequences = np.where(is_replaced & (frames != PAD), replacements, frames)
        probabilities = self._predictor.score_ids(_without_padding(sequences))[:, column]
        # Those that are likely enough stay in random order. The likeliest would be too easy.
        order = np.argsort(-np.minimum(probabilities, MIN_PROBABILITY), kind="stable")
        return sequences[order[:count]]


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()


def without_rehearsed_texts(task: Task) -> Task:
    """Return a task without the unlabelled texts to which a parent gives a rehearsed class.

    A teacher that learns from the rows would give them another class, and undo the rehearsal.
    """
    distiller = task.distiller
    parent = task.start.parent
    if distiller is None or parent is None:
        return task
    has_prototypes = distiller.class_names and Output.of(task.settings) is Output.SOFTMAX
    if has_prototypes or distiller.labeller or distiller.teachers_classes:
        return task
    _, lacking = _match_outputs(task, parent)
    predictor = Predictor(parent)
    given = given_labels(predictor, distiller.backlog)
    is_rehearsed = np.isin(np.arange(given.num_rows), given.rows[np.isin(given.classes, lacking)])
    if is_rehearsed.any():
        log.warning(
            f"{is_rehearsed.sum():,} of the {given.num_rows:,} unlabelled texts are left out, "
            "because the teacher has too few rows of their classes. To use them, pass the old "
            "rows too."
        )
    backlog = [distiller.backlog[i] for i in np.flatnonzero(~is_rehearsed)]
    return replace(task, distiller=replace(distiller, backlog=backlog) if backlog else None)


def _match_outputs(task: Task, parent: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return each parent output's new column (UNSEEN if retired), and the outputs to rehearse."""
    present = [task.start.label_map(label) for label in parent.classes]
    is_kept = np.array([label is not None for label in present])
    columns = np.full(len(present), UNSEEN)
    columns[is_kept] = encode_labels([x for x in present if x is not None], task.classes, False)
    rows = task.splits.train
    if task.holds_out_dev and task.splits.dev:
        rows = Examples.concatenate([rows, task.splits.dev])
    is_rare = _find_rare(parent, rows, task.classes)
    return columns, np.flatnonzero(is_kept & is_rare[columns])


def _find_rare(parent: Model, rows: Examples, classes: Sequence[Label]) -> np.ndarray:
    """Return whether the rows have too few texts of each class to keep it from being forgotten."""
    rows = rows.distinct()
    min_rows = MIN_ROWS
    if parent.trained_on is not None:
        num_old = is_trained_on(parent.trained_on, rows.texts).sum()
        if num_old >= MIN_SHARE_OF_PARENT * max(len(parent.trained_on), 1):
            min_rows = 1
    labels = [label for row in rows.labels for label in labels_of(row)]
    class_ids = encode_labels(labels, classes, as_matrix=False)
    return np.bincount(class_ids, minlength=len(classes)) < min_rows


def _spelt_words(parent: Model) -> list[str]:
    """Return the parent's words as a text spells them."""
    return [DIGITS_BY_WORD.get(word, word) for word in parent.vocabulary]


def _without_padding(sequences: np.ndarray) -> Ids:
    lengths = np.count_nonzero(sequences, axis=1)
    return Ids(
        values=sequences[sequences > 0].astype(np.int32), bounds=np.append(0, np.cumsum(lengths))
    )
