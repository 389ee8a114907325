"""The product's text handling, for a script that calls `model.fit` itself."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from kimcnn_tf.classifier import StrPath, TextClassifier
from kimcnn_tf.config import DEFAULT_CLASS_THRESHOLD, resolve
from kimcnn_tf.data.arrays import as_classes, as_texts
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.model.adoption import require_network, require_same_scores
from kimcnn_tf.model.weights import get_weights
from kimcnn_tf.store.model import Model, Version
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import Encoder
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.vocabulary import build_vocabulary

# The settings that bear on the words. The others are `build_model`'s, or the script's own.
_CHOICES = {"tokenizer", "max_tokens", "max_words", "min_count", "spelling", "seed"}


class Vocabulary:
    """The words of some texts and the commonest pretrained ones, with their vectors.

    It gives your own `model.fit` the tokenizer and the vectors of `kimcnn train`, and turns the
    trained model into a classifier of raw texts.

    Args:
        texts: The training texts.
        vectors: A file of word vectors, "hf:REPO", "gensim:NAME", or "corpus" to learn them from
            the texts. By default, they are downloaded from the model hub.
        **choices: `tokenizer`, `max_tokens`, `max_words`, `min_count`, `spelling` and `seed`, as
            for `TextClassifier`.

    Attributes:
        words: The word of each id.
        embeddings: The vector of each word, `[words, dimensions]`, for `build_model`.

    Example:
        >>> import numpy as np
        >>> from kimcnn_tf import Vocabulary, build_model
        >>> texts = ["a good film", "a bad film"] * 20
        >>> vocabulary = Vocabulary(texts, vectors="corpus", min_count=1)
        >>> model = build_model(vocabulary.embeddings, num_classes=2, maps=4, seed=0)
        >>> labels = np.array([0, 1] * 20)
        >>> history = model.fit(vocabulary.encode(texts), labels, epochs=20, verbose=0)
        >>> vocabulary.classifier(model, ["good", "bad"]).predict(["a bad film"]).tolist()
        ['bad']
    """

    def __init__(self, texts: Any, vectors: StrPath | None = None, **choices: Any) -> None:
        for name in choices:
            if name not in _CHOICES:
                raise TypeError(f"Vocabulary got an unexpected keyword argument {name!r}")
        # Static mode has one channel, which is all that `embeddings` needs.
        self._settings = resolve(mode="static", **choices)
        tokenizer = Tokenizer.new(self._settings.tokenizer, self._settings.max_tokens)
        rows = Examples.collect((text, "") for text in as_texts(texts))
        run = Run(
            splits=Splits(name="texts", train=rows),
            settings=self._settings,
            vectors=None if vectors is None else os.fspath(vectors),
        )
        vocabulary, seen_embeddings = build_vocabulary(run, tokenizer)
        self.words = vocabulary.words
        self.embeddings = np.concatenate([seen_embeddings, *vocabulary.unseen_embeddings])
        self._num_spelling_words = vocabulary.num_spelling_words
        self._default_vectors = vocabulary.has_default_vectors
        self._encoder = Encoder(tokenizer, self.words, self._num_spelling_words)

    def __getstate__(self) -> dict[str, Any]:
        """Return what to pickle. Of the encoder, that is only its character table."""
        state = dict(self.__dict__)
        state["characters"] = state.pop("_encoder").tokenizer.characters
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled vocabulary, and index its words again."""
        state = dict(state)
        if "_encoder" in state:  # an earlier release pickled its whole encoder
            state["characters"] = state.pop("_encoder").tokenizer.characters
            state["_num_spelling_words"] = state.pop("_spelt")
        characters = state.pop("characters")
        self.__dict__.update(state)
        tokenizer = Tokenizer(
            name=self._settings.tokenizer,
            max_tokens=self._settings.max_tokens,
            characters=characters,
            keeps_end=self._settings.whole_texts,
        )
        self._encoder = Encoder(tokenizer, self.words, self._num_spelling_words)

    def encode(self, texts: Any) -> np.ndarray:
        """Turn texts into the ids that the model takes.

        Args:
            texts: A list, array or column of strings.

        Returns:
            int32 ids `[texts, tokens]`, padded with 0 on the right.
        """
        return self._encoder.padded(as_texts(texts))

    def classifier(self, model: Any, classes: Any) -> TextClassifier:
        """Turn a trained Keras model into a classifier of raw texts.

        Args:
            model: A model from `build_model(self.embeddings, ...)`.
            classes: The label of each output, in order.

        Returns:
            A fitted classifier, whose `save` writes a TF Serving version. It is not calibrated.
        """
        labels = as_classes(classes)
        require_network(model, len(self.words), len(labels))
        settings = replace(self._settings, **asdict(model.architecture))
        trained = Model(
            vocabulary=self.words,
            classes=labels,
            settings=settings,
            weights=get_weights(model).trimmed(),
            characters=self._encoder.tokenizer.characters,
            thresholds=(DEFAULT_CLASS_THRESHOLD,) * len(labels) if settings.multi_label else None,
            default_vectors=self._default_vectors,
            num_spelling_words=self._num_spelling_words,
        )
        require_same_scores(trained, model)
        return TextClassifier._from_version(Version(model=trained))
