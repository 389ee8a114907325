"""Made-up texts that keep a continued model from forgetting the classes that its new rows lack.

A model stores none of its texts. But it scores random sequences of its own words, and those that it
gives to a class with most confidence are enough to keep that class.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.data.copies import is_trained_on
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import UNSEEN, Label, encode_labels, labels_of
from kimcnn_tf.distillation.distiller import Distiller
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.shapes import DIGITS_BY_WORD
from kimcnn_tf.text.vocabulary import Ids
from kimcnn_tf.training.encoding import SoftRows
from kimcnn_tf.training.run import Run

log = logger(__name__)

# A class with fewer new rows is rehearsed, unless the rows are mostly the parent's own again.
MIN_ROWS = 10
MIN_SHARE_OF_PARENT = 0.5
MIN_WORDS = 4  # of a sequence
MAX_WORDS = 12
MIN_SEQUENCES = 60_000
SEQUENCES_PER_CLASS = 1000
MAX_SCORES = 50_000_000  # sequences times classes, which bounds the time and the memory
# Of a class's best sequences, half are kept at random, which makes them more varied.
TEXTS_PER_CLASS = 100
MAX_TEXTS = 50_000
CHUNK_SEQUENCES = 2000


def rehearse(run: Run, classes: Sequence[Label]) -> SoftRows | None:
    """Return made-up texts for the parent's classes that the rows lack, or None if they lack none.

    The targets have a column for each of `classes`, which are the new model's.
    """
    parent = run.parent
    if parent is None:
        return None
    columns, lacking = _match_outputs(run, parent, classes)
    is_kept = columns != UNSEEN
    if not len(lacking):
        return None
    log.info(
        f"The rows have few or no texts of {len(lacking):,} of the parent's classes. To keep "
        "those, the model rehearses them on made-up texts."
    )
    rng = np.random.default_rng(run.settings.seed)
    predictor = Predictor(parent)
    count = max(MIN_SEQUENCES, SEQUENCES_PER_CLASS * len(lacking))
    sequences = _draw_sequences(parent, min(count, MAX_SCORES // len(parent.classes)), rng)
    chunks = np.array_split(sequences, len(sequences) // CHUNK_SEQUENCES + 1)
    probabilities = np.concatenate([predictor.score_ids(_without_padding(each)) for each in chunks])

    per_class = min(TEXTS_PER_CLASS, MAX_TEXTS // len(lacking))
    best = [np.argsort(-probabilities[:, column])[: 2 * per_class] for column in lacking]
    kept = rng.permutation(np.concatenate([rng.permutation(each)[:per_class] for each in best]))
    targets = np.zeros((len(kept), len(classes)), np.float32)
    np.add.at(targets.T, columns[is_kept], probabilities[kept].T[is_kept])
    # Between single characters a space would be a token, which the parent did not score.
    separator = "" if parent.settings.tokenizer == "chars" else " "
    words = _spelt_words(parent)
    texts = [separator.join(words[i] for i in ids if i) for ids in sequences[kept].tolist()]
    return SoftRows(texts=texts, targets=np.minimum(targets, 1))


def without_rehearsed_texts(
    run: Run, classes: Sequence[Label], multi_label: bool
) -> Distiller | None:
    """Return the run's distiller, without the texts to which a parent gives a rehearsed class.

    A teacher that learns from the rows would give them another class, and undo the rehearsal.
    """
    distiller = run.distiller
    if distiller is None or run.parent is None:
        return distiller
    has_prototypes = distiller.class_names and not multi_label
    if has_prototypes or distiller.labeller or distiller.teachers_classes:
        return distiller
    _, lacking = _match_outputs(run, run.parent, classes)
    predictor = Predictor(run.parent)
    y_pred = predictor.decide(predictor.probabilities(distiller.backlog))
    is_rehearsed = np.isin(y_pred, lacking) if y_pred.ndim == 1 else y_pred[:, lacking].any(axis=1)
    if is_rehearsed.any():
        log.warning(
            f"{is_rehearsed.sum():,} of the {len(y_pred):,} unlabelled texts are left out, because "
            "the teacher has too few rows of their classes. To use them, pass the old rows too."
        )
    backlog = [distiller.backlog[i] for i in np.flatnonzero(~is_rehearsed)]
    return replace(distiller, backlog=backlog) if backlog else None


def _match_outputs(
    run: Run, parent: Model, classes: Sequence[Label]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each parent output's new column (UNSEEN if retired), and the outputs to rehearse."""
    present = [run.label_map(label) for label in parent.classes]
    is_kept = np.array([label is not None for label in present])
    columns = np.full(len(present), UNSEEN)
    columns[is_kept] = encode_labels([x for x in present if x is not None], classes, False)
    is_rare = _find_rare(parent, run.splits.train, classes)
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
    class_ids = encode_labels(labels, classes, multi_label=False)
    return np.bincount(class_ids, minlength=len(classes)) < min_rows


def _draw_sequences(parent: Model, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return random sequences of the parent's training words, [count, MAX_WORDS], padded with 0."""
    num_trained = parent.num_spelling_words or len(parent.weights.channels[-1])
    # No text can spell a number's shape.
    words = _spelt_words(parent)
    word_ids = [i for i in range(UNKNOWN + 1, num_trained) if " " not in words[i]]
    word_ids = word_ids or [UNKNOWN]
    # The words are in order of frequency, and by Zipf's law that is about 1 / rank.
    frequencies = 1 / np.arange(1, len(word_ids) + 1)
    sequences = rng.choice(word_ids, (count, MAX_WORDS), p=frequencies / frequencies.sum())
    lengths = rng.integers(MIN_WORDS, MAX_WORDS + 1, count)
    return np.where(np.arange(MAX_WORDS) < lengths[:, None], sequences, 0).astype(np.int32)


def _spelt_words(parent: Model) -> list[str]:
    """Return the parent's words as a text spells them."""
    return [DIGITS_BY_WORD.get(word, word) for word in parent.vocabulary]


def _without_padding(sequences: np.ndarray) -> Ids:
    lengths = np.count_nonzero(sequences, axis=1)
    return Ids(values=sequences[sequences > 0], bounds=np.append(0, np.cumsum(lengths)))
