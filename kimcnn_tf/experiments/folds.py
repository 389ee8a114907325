"""Cross-validation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kimcnn_tf.analysis.metrics import Scores, evaluate
from kimcnn_tf.config import Settings
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.training.train import Origin, train
from kimcnn_tf.training.words import preload


def cross_validate(
    splits: Splits, settings: Settings, origin: Origin, folds: int
) -> Iterator[Scores]:
    """The scores of each fold, from a model trained on the others."""
    if splits.test is not None:
        raise KimCNNError(
            f"--folds is for data without a test split; {splits.name} has one. Drop it."
        )
    parts = splits.folds(folds, settings.seed)
    origin = replace(origin, vectors=preload(splits, settings, origin.vectors, origin.parent))
    for part in parts:
        assert part.test is not None
        yield evaluate(Predictor(train(part, settings, origin).model), part.test)
