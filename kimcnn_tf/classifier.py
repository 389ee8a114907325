"""Raw text in, labels out, by scikit-learn's conventions."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kimcnn_tf.analysis import metrics
from kimcnn_tf.analysis.assess import assess
from kimcnn_tf.analysis.explain import explain
from kimcnn_tf.analysis.neighbors import neighbors
from kimcnn_tf.analysis.predictions import predictions
from kimcnn_tf.config import CHOICES, DEFAULT_RECIPE, NEIGHBORS, require, resolve
from kimcnn_tf.data.arrays import as_examples, as_texts, indicator_matrix
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.trained import Trained
from kimcnn_tf.progress import show_progress
from kimcnn_tf.serving import folder
from kimcnn_tf.serving.predictor import Predictor
from kimcnn_tf.text.vocabulary import encode
from kimcnn_tf.training.fit import fit
from kimcnn_tf.training.transfer import continued_settings

StrPath = str | os.PathLike[str]


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Kim's CNN as a scikit-learn classifier of raw texts.

    The arguments are the flags of `kimcnn train`, and None takes the recipe's value.
    docs/training.md describes them.
    """

    def __init__(
        self,
        mode: str | None = None,
        *,
        recipe: str = DEFAULT_RECIPE,
        vectors: StrPath | None = None,
        epochs: int | None = None,
        seed: int | None = None,
        widths: Sequence[int] | None = None,
        maps: int | None = None,
        dropout: float | None = None,
        max_norm: float | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        patience: int | None = None,
        class_weight: str | None = None,
        tokenizer: str | None = None,
        max_tokens: int | None = None,
        max_words: int | None = None,
        min_count: int | None = None,
        init_from: StrPath | None = None,
        verbose: bool = False,
    ) -> None:
        self.mode = mode
        self.recipe = recipe
        self.vectors = vectors
        self.epochs = epochs
        self.seed = seed
        self.widths = widths
        self.maps = maps
        self.dropout = dropout
        self.max_norm = max_norm
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.patience = patience
        self.class_weight = class_weight
        self.tokenizer = tokenizer
        self.max_tokens = max_tokens
        self.max_words = max_words
        self.min_count = min_count
        self.init_from = init_from
        self.verbose = verbose

    def fit(self, texts: Any, labels: Any, dev: tuple[Any, Any] | None = None) -> Self:
        """Trains, stopping early on `dev`, a pair of texts and labels, or on rows it holds out.

        A list of labels for each text, or a matrix of 0 and 1, makes the task multi-label.
        """
        choices = {name: getattr(self, name) for name in CHOICES}
        parent = None if self.init_from is None else folder.load(Path(self.init_from))
        settings = (
            continued_settings(parent, **choices) if parent else resolve(self.recipe, **choices)
        )
        if dev is not None and len(dev) != 2:
            raise KimCNNError(f"dev must be a pair (texts, labels); got {len(dev)} items.")
        vectors = None if self.vectors is None else os.fspath(self.vectors)
        matrix = indicator_matrix(labels)
        columns = [] if matrix is None else list(range(matrix.shape[1]))
        train = as_examples(texts, labels, parent.classes if parent else None)
        splits = Splits("texts", train, None if dev is None else as_examples(*dev, columns or None))
        with show_progress() if self.verbose else contextlib.nullcontext():
            trained = assess(fit(splits, settings, vectors, parent=parent, classes=columns), splits)
        trained.record["indicator_matrix"] = bool(columns)
        return self._adopt(trained)

    def predict(self, texts: Any) -> np.ndarray:
        """For each text a label, a list of labels or a row of 0 and 1, as `fit` was given."""
        chosen = self._predictor.decide(self.predict_proba(texts))
        if chosen.ndim == 1:
            return self.classes_[chosen]
        if self._trained.record.get("indicator_matrix"):
            return chosen.astype(int)
        return np.fromiter((self.classes_[row].tolist() for row in chosen), object, len(chosen))

    def predict_proba(self, texts: Any) -> np.ndarray:
        """Calibrated probabilities [texts, classes], in the order of `classes_`."""
        return self._predictor.probabilities(as_texts(texts))

    def classify(
        self, texts: Any, top_k: int | None = None, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """What `kimcnn predict --json` prints. Below `threshold` the label is None."""
        return list(predictions(self._predictor, as_texts(texts), top_k, threshold))

    def score(self, texts: Any, labels: Any, sample_weight: Any = None) -> float:
        """Accuracy. A multi-label text is right only if all its labels are."""
        right = metrics.correct(self._predictor, as_examples(texts, labels, self._trained.classes))
        return float(np.average(right, weights=sample_weight))

    def evaluate(self, texts: Any, labels: Any) -> dict[str, Any]:
        """What `kimcnn evaluate --json` prints."""
        return metrics.evaluate(self._predictor, as_examples(texts, labels, self._trained.classes))

    def explain(self, texts: Any) -> list[dict[str, Any]]:
        """What `kimcnn explain --json` prints: the phrases behind each prediction."""
        return list(explain(self._predictor, as_texts(texts)))

    def neighbors(self, word: str, top_k: int = NEIGHBORS) -> dict[str, list[tuple[str, float]]]:
        """The nearest words in each channel, with their cosines."""
        check_is_fitted(self)
        require("word", word, ("a string", lambda value: isinstance(value, str)))
        return neighbors(self._trained, word, top_k)

    def encode(self, texts: Any) -> np.ndarray:
        """The padded ids [texts, tokens] that `model_` takes."""
        check_is_fitted(self)
        rows = list(encode(as_texts(texts), self._trained.tokenizer, self._trained.vocabulary))
        return keras.utils.pad_sequences(rows, max([1, *map(len, rows)]), padding="post")

    def save(self, path: StrPath, quantize: bool = False) -> Path:
        """Adds a version to the TF Serving base path `path`, and returns its folder."""
        check_is_fitted(self)
        return folder.save(self._trained, Path(path), quantize)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Opens a version folder, or the newest version of a base path."""
        trained = folder.load(Path(path))
        choices = {name: getattr(trained.settings, name) for name in CHOICES}
        return cls(recipe=trained.settings.recipe, **choices)._adopt(trained)

    @functools.cached_property
    def model_(self) -> keras.Model:
        """A copy of the trained network as a compiled Keras model. `predict` does not use it."""
        check_is_fitted(self)
        return self._trained.to_keras()

    @functools.cached_property
    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return Predictor(self._trained)

    def _adopt(self, trained: Trained) -> Self:
        self.__dict__ = self.__getstate__()  # without the graphs of an earlier fit
        self._trained = trained
        mixed = len({isinstance(label, str) for label in trained.classes}) > 1
        self.classes_ = np.array(trained.classes, dtype=object if mixed else None)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in self.__dict__.items() if k not in ("model_", "_predictor")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label = True
        return tags
