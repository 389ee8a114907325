"""Turn a model's probabilities into a label and a score for each text.

The exports store the thresholds in float32, as the probabilities are. A client that compares them,
whether in float32 or in float64, then decides exactly as `predictions` does.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import integer, require
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.texts import Text


class Prediction(NamedTuple):
    """The result for one text.

    Attributes:
        label: The likeliest class unless a positive one decides, or None if the model abstains.
        score: The probability of that class.
        labels: Every class that reaches both its own threshold and that for abstaining, the
            likeliest first. It is None unless multi-label.
        top: The `top_k` likeliest classes with their probabilities, if they were asked for.
        scores: Every class's probability, likewise.
    """

    label: Label | None
    score: float
    labels: list[Label] | None
    top: list[tuple[Label, float]]
    scores: dict[Label, float] | None

    def as_json(self) -> dict[str, Any]:
        """Return the object that `predict --json` prints, without the keys that do not apply."""
        result: dict[str, Any] = {"label": self.label, "score": self.score}
        if self.labels is not None:
            result["labels"] = self.labels
        if self.top:
            result["top"] = [{"label": label, "score": score} for label, score in self.top]
        if self.scores:
            result["scores"] = self.scores
        return result


class Answers(NamedTuple):
    """What a model answers for a batch of texts, under its thresholds.

    Attributes:
        classes: The number of each text's class, [texts].
        scores: Its probability.
        has_label: Whether the model gives it, and does not abstain.
        applies: For a multi-label model, whether each class is given, [texts, classes].
    """

    classes: np.ndarray
    scores: np.ndarray
    has_label: np.ndarray
    applies: np.ndarray | None

    @classmethod
    def of(cls, model: Model, probabilities: np.ndarray) -> Self:
        """Decide the probabilities [texts, classes]."""
        classes = model.top_classes(probabilities)
        scores = probabilities[np.arange(len(classes)), classes]
        applies = None
        if model.thresholds:
            applies = probabilities >= np.array(class_thresholds(model), np.float32)
        return cls(classes, scores, scores >= abstain_threshold(model), applies)


def predictions(
    predictor: Predictor,
    texts: Iterable[Text],
    top_k: int | None,
    threshold: float | None,
    with_scores: bool = False,
) -> Iterator[Prediction]:
    """Yield a prediction for each text, in order.

    Args:
        texts: The texts, which are read one batch at a time.
        top_k: How many of the likeliest classes to list, or None for no list.
        threshold: One to use in place of the model's own.
        with_scores: Whether to give every class's probability.
    """
    model = predictor.model.with_threshold(threshold)
    if top_k is not None:
        require("top_k", top_k, integer(1))
    classes = model.classes
    for batch in predictor.stream(texts):
        answers = Answers.of(model, batch)
        rows = zip(*(column.tolist() for column in answers[:3]), strict=True)
        for row, (number, score, has_label) in enumerate(rows):
            labels = None
            if answers.applies is not None:
                class_ids = np.flatnonzero(answers.applies[row])
                labels = [classes[i] for i in class_ids[np.argsort(-batch[row, class_ids])]]
            ranking = np.argsort(-batch[row], kind="stable")[:top_k] if top_k else ()
            yield Prediction(
                label=classes[number] if has_label else None,
                score=score,
                labels=labels,
                top=[(classes[i], float(batch[row, i])) for i in ranking],
                scores=dict(zip(classes, batch[row].tolist(), strict=True))
                if with_scores
                else None,
            )


def lowest_float32(threshold: float) -> float:
    """Return the lowest float32 score that reaches a threshold."""
    nearest = np.float32(threshold)
    if float(nearest) >= threshold:
        return float(nearest)
    return float(np.nextafter(nearest, np.float32(1)))


def abstain_threshold(model: Model) -> float:
    """Return the lowest float32 score at which the model gives a label."""
    return lowest_float32(model.abstain_threshold or 0.0)


def class_thresholds(model: Model) -> list[float]:
    """Return the lowest float32 score at which a multi-label model selects each class."""
    own = np.array(model.thresholds, np.float32)
    return np.maximum(own, abstain_threshold(model)).tolist()
