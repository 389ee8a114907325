"""The product's text handling, for a script that calls `model.fit` itself."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from kimcnn_tf.classifier import StrPath, TextClassifier
from kimcnn_tf.config import DEFAULT_VECTORS, OFF, resolve
from kimcnn_tf.data.arrays import as_classes, as_texts
from kimcnn_tf.data.examples import Examples, Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.weights import get_weights
from kimcnn_tf.store.model import Model, Version
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import Encoder
from kimcnn_tf.training.words import choose_words

_CHOICES = {"tokenizer", "max_tokens", "max_words", "min_count", "spelling", "seed"}


class Vocabulary:
    """The words of some texts and the commonest pretrained ones, with their vectors.

    Args:
        texts: the training texts.
        vectors: a file of word vectors, "hf:REPO", "gensim:NAME" or "corpus".
        **choices: `tokenizer`, `max_tokens`, `max_words`, `min_count`, `spelling` and `seed`, as
            for `TextClassifier`.

    Attributes:
        words: the word of each id.
        embeddings: `[words, dimensions]`, for `build_model`.
    """

    def __init__(self, texts: Any, vectors: StrPath | None = None, **choices: Any) -> None:
        for name in choices.keys() - _CHOICES:
            raise TypeError(f"Vocabulary got an unexpected keyword argument {name!r}")
        self._settings = settings = resolve(mode="static", **choices)
        tokenizer = Tokenizer.new(settings.tokenizer, settings.max_tokens)
        splits = Splits("texts", Examples.collect((text, "") for text in as_texts(texts)))
        source = None if vectors is None else os.fspath(vectors)
        words, matrix = choose_words(splits, (), tokenizer, settings, source, None)
        self.words = (*words.seen, *words.unseen)
        self.embeddings = np.concatenate([matrix, *words.unseen_rows])
        self._spelt = 0 if settings.spelling == OFF else words.trained
        self._default_vectors = words.summary.source == DEFAULT_VECTORS
        self._encoder = Encoder(tokenizer, self.words, self._spelt)

    def encode(self, texts: Any) -> np.ndarray:
        """Padded int32 ids `[texts, tokens]`."""
        return self._encoder.padded(as_texts(texts))

    def classifier(self, model: Any, classes: Any) -> TextClassifier:
        """The trained `model` as a classifier of raw texts, whose `save` writes a version.

        Args:
            model: from `build_model(self.embeddings, ...)`.
            classes: the label of each output, in order.
        """
        if not isinstance(model, KimCNN):
            raise KimCNNError(
                f"The model must come from build_model; got a {type(model).__name__}."
            )
        labels = as_classes(classes)
        sizes = model.embeddings[0].input_dim, model.output_shape[-1]
        if sizes != (len(self.words), len(labels)):
            raise KimCNNError(
                f"The model has {sizes[0]:,} words and {sizes[1]:,} outputs; got "
                f"{len(self.words):,} and {len(labels):,}. Build it from this `embeddings`."
            )
        settings = replace(self._settings, **asdict(model.architecture))
        value = Model(
            self.words,
            labels,
            settings,
            get_weights(model).trimmed(),
            self._encoder.tokenizer.characters,
            thresholds=(0.5,) * len(labels) if settings.multi_label else None,
            default_vectors=self._default_vectors,
            num_spelling_words=self._spelt,
        )
        classifier = TextClassifier._of(Version(value))
        texts = [" ".join(self.words[i : i + 9]) for i in range(2, 200, 9)]
        if not np.allclose(classifier.predict_proba(texts), model(self.encode(texts)), atol=1e-3):
            raise KimCNNError(
                "The model's weights alone do not give its scores: a layer was changed after "
                "build_model, or a weight is not finite. Use build_model's keywords instead."
            )
        return classifier
