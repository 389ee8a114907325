"""Turn a model's probabilities into a label and a score for each text.

The exports store the thresholds in float32, as the probabilities are. A client that compares them,
whether in float32 or in float64, then decides exactly as `predictions` does.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import PROBABILITY, integer, require
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.texts import Text


class Prediction(NamedTuple):
    """The result for one text.

    Attributes:
        label: The likeliest class, or None if the model abstains.
        score: The probability of the likeliest class.
        labels: Every class that reaches both its own threshold and that for abstaining, the
            likeliest first. It is None unless multi-label.
        top: The `top_k` likeliest classes with their probabilities, if they were asked for.
    """

    label: Label | None
    score: float
    labels: list[Label] | None
    top: list[tuple[Label, float]]

    def as_json(self) -> dict[str, Any]:
        """Return the object that `predict --json` prints, without the keys that do not apply."""
        result: dict[str, Any] = {"label": self.label, "score": self.score}
        if self.labels is not None:
            result["labels"] = self.labels
        if self.top:
            result["top"] = [{"label": label, "score": score} for label, score in self.top]
        return result


def predictions(
    predictor: Predictor, texts: Iterable[Text], top_k: int | None, threshold: float | None
) -> Iterator[Prediction]:
    """Yield a prediction for each text, in order.

    Args:
        texts: The texts, which are read one batch at a time.
        top_k: How many of the likeliest classes to list, or None for no list.
        threshold: Abstain when the top score is below this. None means the model's own threshold.
    """
    if threshold is None:
        threshold = predictor.model.abstain_threshold or 0.0
    require("threshold", threshold, PROBABILITY)
    if top_k is not None:
        require("top_k", top_k, integer(1))
    classes = predictor.model.classes
    for batch in predictor.stream(texts):
        rankings = np.argsort(-batch, axis=1, kind="stable")[:, : top_k or 1].tolist()
        y_pred = predictor.decide(batch)
        for probabilities, ranking, predicted in zip(batch, rankings, y_pred, strict=True):
            top_class = ranking[0]
            top_score = float(probabilities[top_class])
            label = classes[top_class] if top_score >= threshold else None
            labels = None
            if predictor.model.settings.multi_label:
                class_ids = np.flatnonzero(predicted & (probabilities >= np.float64(threshold)))
                order = np.argsort(-probabilities[class_ids])
                labels = [classes[i] for i in class_ids[order]]
            top = []
            if top_k:
                top = [(classes[i], float(probabilities[i])) for i in ranking]
            yield Prediction(label=label, score=top_score, labels=labels, top=top)


def abstain_threshold(model: Model) -> float:
    """Return the lowest float32 score at which the model gives a label."""
    exact = model.abstain_threshold or 0.0
    nearest = np.float32(exact)
    if float(nearest) >= exact:
        return float(nearest)
    return float(np.nextafter(nearest, np.float32(1)))


def class_thresholds(model: Model) -> list[float]:
    """Return the lowest float32 score at which a multi-label model selects each class."""
    own = np.array(model.thresholds, np.float32)
    return np.maximum(own, abstain_threshold(model)).tolist()
