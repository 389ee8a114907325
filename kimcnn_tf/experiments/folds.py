"""Cross-validation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kimcnn_tf.analysis.metrics import evaluate
from kimcnn_tf.config import Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.model.trained import Trained
from kimcnn_tf.serving.predictor import Predictor
from kimcnn_tf.training.fit import fit
from kimcnn_tf.training.prepare import preload


def cross_validate(
    splits: Splits, settings: Settings, spec: str | None, folds: int, parent: Trained | None = None
) -> Iterator[dict[str, Any]]:
    """The scores of each fold, from a model trained on the others."""
    parts = splits.folds(folds, settings.seed)
    vectors = preload(splits, settings, spec)
    for part in parts:
        assert part.test is not None
        yield evaluate(Predictor(fit(part, settings, vectors, parent=parent).trained), part.test)
