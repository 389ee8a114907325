"""One result for each text: its label and score, and on request its runners-up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kimcnn_tf.data.labels import Label
from kimcnn_tf.rules import PROBABILITY, require, whole
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.text.texts import Text


class Prediction(NamedTuple):
    label: Label | None  # None below the threshold
    score: float
    labels: list[Label] | None  # of a multi-label model
    top: list[tuple[Label, float]]

    def as_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {"label": self.label, "score": self.score}
        if self.labels is not None:
            result["labels"] = self.labels
        if self.top:
            result["top"] = [{"label": label, "score": score} for label, score in self.top]
        return result


def predictions(
    predictor: Predictor, texts: Iterable[Text], top_k: int | None, threshold: float | None
) -> Iterator[Prediction]:
    floor = (predictor.model.abstain_threshold or 0.0) if threshold is None else threshold
    classes = predictor.model.classes
    require("threshold", floor, PROBABILITY)
    require("top_k", 1 if top_k is None else top_k, whole(1))
    for batch in predictor.stream(texts):
        ranking = (-batch).argsort(axis=1, kind="stable")[:, : top_k or 1].tolist()
        for scores, order, chosen in zip(batch, ranking, predictor.decide(batch), strict=True):
            score, labels = float(scores[order[0]]), None
            if predictor.model.settings.multi_label:
                kept = (chosen & (scores >= floor)).nonzero()[0]
                labels = [classes[i] for i in kept[(-scores[kept]).argsort()]]
            top = [(classes[i], float(scores[i])) for i in order] if top_k else []
            yield Prediction(classes[order[0]] if score >= floor else None, score, labels, top)
