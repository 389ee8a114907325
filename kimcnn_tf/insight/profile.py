"""What a model makes of unlabelled texts: whether they have drifted, and what each class gets.

Without labels nothing can measure the accuracy. But another language, an appended disclaimer or a
wrong column all show in the length, in the scores, or in the share of unknown words. A word counts
as unknown here even if the model can read its pieces.

Each class's share of the texts, with its typical ones, shows a poorly named class: one that is
empty, that is far too large, or whose typical texts are about something else.
"""

import math
import textwrap
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.data.labels import Label
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model, Table, TextProfile
from kimcnn_tf.text.characters import Utf8Texts
from kimcnn_tf.text.texts import Text, chunks
from kimcnn_tf.text.vocabulary import Encoder, count_words

MIN_WATCHED_TEXTS = 10  # the mean of fewer is not close to normal
STANDARD_ERRORS = 3.5  # a smaller difference may be chance, in one of three measures
# A smaller difference does not matter, however many texts show it.
MIN_RISE_IN_UNKNOWN = 0.1
MIN_LENGTH_RATIO = 1.4
MIN_FALL_IN_SCORE = 0.1
# Measuring reads a text a second time. So after the first chunks of texts, only a few are measured.
FIRST_CHUNKS = 8
CHUNK_STEP = 32

TYPICAL_TEXTS = 5  # of each class; enough to see its topic
CONSOLE_TEXTS = 2  # of those, so that many classes still fit a few screens
CONSOLE_WIDTH = 90  # characters of a text, so that it takes one line


def measure_profile(predictor: Predictor, texts: Iterable[Text], scores: np.ndarray) -> TextProfile:
    """Return the profile of some held-out texts, given the top score of each."""
    parts = [_describe_words(predictor.encoder, chunk) for chunk in chunks(texts)]
    measures = np.column_stack([np.concatenate(parts), scores])
    return TextProfile(
        num_texts=len(measures),
        means=tuple(measures.mean(axis=0).tolist()),
        variances=tuple(measures.var(axis=0).tolist()),
    )


class WatchedPredictor(Predictor):
    """A predictor that also sums up the texts that it scores."""

    def __init__(self, model: Model, table: Table | None = None) -> None:
        self._lock = threading.Lock()
        self._reset()
        super().__init__(model, table)
        self._reset()  # it has scored a sample text

    def _score_chunk(self, texts: Sequence[Text]) -> np.ndarray:
        probabilities = super()._score_chunk(texts)
        self._watch(lambda: texts, probabilities)
        return probabilities

    def _score_utf8(self, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        probabilities = super()._score_utf8(data, offsets)
        self._watch(Utf8Texts(data, offsets).to_list, probabilities)
        return probabilities

    def _watch(self, get_texts: Callable[[], Sequence[Text]], probabilities: np.ndarray) -> None:
        """Add a chunk of texts to the sums, if it is one of those that are measured."""
        with self._lock:
            self._num_chunks += 1
            if self._num_chunks > FIRST_CHUNKS and self._num_chunks % CHUNK_STEP:
                return
            described = _describe_words(self.encoder, get_texts())
            measures = np.column_stack([described, probabilities.max(axis=1)])
            measures = measures[described[:, 1] > 0]  # an empty cell is no text
            self._count += len(measures)
            self._sums += measures.sum(axis=0)
            self._squares += np.square(measures).sum(axis=0)

    def describe_drift(self) -> str | None:
        """Return one line on how the texts so far differ from the model's own, if they do."""
        own = self.model.profile
        if own is None or self._count < MIN_WATCHED_TEXTS:
            return None
        means = self._sums / self._count
        variances = np.maximum(self._squares / self._count - means**2, own.variances)
        errors = np.sqrt(variances / self._count + np.array(own.variances) / own.num_texts)
        is_clear = np.abs(means - own.means) > STANDARD_ERRORS * errors
        unknown, length, score = np.where(is_clear, means, own.means)
        own_unknown, own_length, own_score = own.means

        signs = []
        if unknown - own_unknown > MIN_RISE_IN_UNKNOWN:
            signs.append(f"{unknown:.0%} of their words are unknown (its own: {own_unknown:.0%})")
        if abs(length - own_length) > math.log(MIN_LENGTH_RATIO):
            typical = f"{math.expm1(length):,.0f} tokens (its own: {math.expm1(own_length):,.0f})"
            signs.append(f"a typical one has {typical}")
        if own_score - score > MIN_FALL_IN_SCORE:
            signs.append(f"their mean score is {score:.2f} (its own: {own_score:.2f})")
        if not signs:
            return None
        return (
            f"These texts are unlike the model's own, so it may be far less accurate on them: "
            f"{'; '.join(signs)}. Label a sample, and run `kimcnn evaluate`."
        )

    def _reset(self) -> None:
        self._num_chunks = 0
        self._count = 0
        self._sums = np.zeros(3)
        self._squares = np.zeros(3)


def _describe_words(encoder: Encoder, texts: Sequence[Text]) -> np.ndarray:
    """Return each text's share of unknown tokens and `log(1 + tokens)`, as [texts, 2]."""
    lengths, num_unknown = count_words(encoder, texts)
    return np.column_stack([num_unknown / np.maximum(lengths, 1), np.log1p(lengths)])


@dataclass(frozen=True, kw_only=True)
class ClassOverview:
    """The texts that a model gives to one class.

    Attributes:
        share: The share of all the texts that it gets.
        typical_texts: Those of its texts that have the highest scores, the highest first.
    """

    label: Label
    share: float
    typical_texts: list[str]

    @property
    def lines(self) -> list[str]:
        """The class's share and its first typical texts, for the console."""
        lines = [f"{self.share:6.1%}  {self.label}"]
        for text in self.typical_texts[:CONSOLE_TEXTS]:
            lines.append(textwrap.indent(_one_line(text), " " * 10))
        return lines


def summarize_classes(predictor: Predictor, texts: Sequence[str]) -> list[ClassOverview]:
    """Return an overview of every class of a single-label model, the largest first."""
    probabilities = predictor.probabilities(list(texts))
    y_pred = probabilities.argmax(axis=1)
    surest_first = np.argsort(-probabilities.max(axis=1), kind="stable")
    classes = []
    for class_id, label in enumerate(predictor.model.classes):
        rows = surest_first[y_pred[surest_first] == class_id]
        typical_texts = [texts[row] for row in rows[:TYPICAL_TEXTS]]
        classes.append(
            ClassOverview(label=label, share=len(rows) / len(texts), typical_texts=typical_texts)
        )
    return sorted(classes, key=lambda each: -each.share)


def _one_line(text: str) -> str:
    """Return the start of a text. `textwrap.shorten` would drop all of one without spaces."""
    line = " ".join(text.split())
    if len(line) > CONSOLE_WIDTH:
        return line[: CONSOLE_WIDTH - 1] + "…"
    return line
