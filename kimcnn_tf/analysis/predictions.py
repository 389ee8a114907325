"""One result for each text: its label and score, and on request its runners-up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from kimcnn_tf.config import PROBABILITY, require, whole
from kimcnn_tf.serving.predictor import Predictor


def predictions(
    predictor: Predictor, texts: Iterable[bytes], top_k: int | None, threshold: float | None
) -> Iterator[dict[str, Any]]:
    """Below `threshold` the label is None."""
    floor, classes = threshold or 0.0, predictor.trained.classes
    require("threshold", floor, PROBABILITY)
    require("top_k", 1 if top_k is None else top_k, whole(1))
    for batch in predictor.stream(texts):
        ranking = (-batch).argsort(axis=1, kind="stable")[:, : top_k or 1].tolist()
        for scores, order, chosen in zip(batch, ranking, predictor.decide(batch), strict=True):
            score = float(scores[order[0]])
            result: dict[str, Any] = {"label": classes[order[0]] if score >= floor else None}
            result["score"] = score
            if predictor.trained.settings.multi_label:
                kept = (chosen & (scores >= floor)).nonzero()[0]
                result["labels"] = [classes[i] for i in kept[(-scores[kept]).argsort()]]
            if top_k:
                result["top"] = [{"label": classes[i], "score": float(scores[i])} for i in order]
            yield result
