"""The product's text handling, for a script that calls `model.fit` itself."""

import json
import os
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.classifier import StrPath, TextClassifier
from kimcnn_tf.config import (
    DEFAULT_RECIPE,
    DEFAULT_VECTORS,
    OFF,
    Settings,
    resolve,
)
from kimcnn_tf.data.arrays import as_classes, as_examples, as_pair, as_texts, indicator_matrix
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label, unseen_labels
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.text_layer import WordIds
from kimcnn_tf.model.weights import (
    WordVectors,
    get_weights,
    require_network,
    require_same_scores,
    settings_that_ran,
)
from kimcnn_tf.scoring.record import VectorSummary
from kimcnn_tf.store import digests
from kimcnn_tf.store.folder import FORMAT_VERSION, read_default_source, reporting_damage
from kimcnn_tf.store.model import Model, Version, Weights, complete_settings, default_thresholds
from kimcnn_tf.store.tensors import read_tensors, write_tensors
from kimcnn_tf.text.reading import Reading
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import Encoder
from kimcnn_tf.training.embeddings import TrainingVocabulary, build_vocabulary
from kimcnn_tf.training.preparation import TrainingData, start_record
from kimcnn_tf.training.run import assess
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.train import add_branch_and_calibrate
from kimcnn_tf.writing import atomic_write, require_local

WORDS_FILE = "words.json"
EMBEDDINGS_FILE = "embeddings.safetensors"
# The settings that bear on the words. The others are `build_model`'s, or the script's own.
_CHOICES = {"tokenizer", "max_tokens", "max_words", "min_count", "spelling", "seed"}

# A vocabulary that format 4 pickled looks for its `VectorSummary` under the module's old name.
sys.modules["kimcnn_tf.analysis.record"] = sys.modules[VectorSummary.__module__]


class Vocabulary:
    """The words of some texts and the commonest pretrained ones, with their vectors.

    It gives your own `model.fit` the tokenizer and the vectors of `kimcnn train`, and turns the
    trained model into a classifier of raw texts.

    Args:
        texts: The training texts.
        vectors: A file of word vectors, "hf:REPO", "gensim:NAME", or "corpus" to learn them from
            the texts. By default, the model hub's for the language of the texts.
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

    # The pickles of earlier releases lack these.
    _reading = Reading()
    _default_source: str | None = None
    _num_text_words: int | None = None
    _summary = VectorSummary()

    def __init__(self, texts: Any, vectors: StrPath | None = None, **choices: Any) -> None:
        for name in choices:
            if name not in _CHOICES:
                raise TypeError(f"Vocabulary got an unexpected keyword argument {name!r}")
        # Static mode has one channel, which is all that `embeddings` needs.
        self._settings = resolve(mode="static", **choices)
        rows = Examples.collect((text, "") for text in as_texts(texts))
        task = Task(
            splits=Splits(name="texts", train=rows),
            settings=self._settings,
            classes=(),
            vectors=None if vectors is None else os.fspath(vectors),
        )
        vocabulary, embeddings = build_vocabulary(task.with_default_vectors())
        self.words = vocabulary.words
        self._num_text_words = vocabulary.num_text_words
        self.embeddings = WordVectors.of(embeddings, self.words, self._num_text_words)
        self._summary = vocabulary.summary
        self._num_spelling_words = vocabulary.num_spelling_words
        self._reading = vocabulary.reading
        self._default_source = vocabulary.default_source
        self._encoder = Encoder(
            vocabulary.tokenizer, self.words, self._num_spelling_words, self._reading
        )

    def __getstate__(self) -> dict[str, Any]:
        """Return what to pickle. Of the encoder, that is only its character table."""
        state = dict(self.__dict__)
        state["characters"] = state.pop("_encoder").tokenizer.characters
        state["embeddings"] = np.asarray(self.embeddings)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled vocabulary, and index its words again."""
        state = dict(state)
        if "_encoder" in state:  # an earlier release pickled its whole encoder
            state["characters"] = state.pop("_encoder").tokenizer.characters
            state["_num_spelling_words"] = state.pop("_spelt")
        if state.pop("_default_vectors", False):
            state["_default_source"] = DEFAULT_VECTORS
        characters = state.pop("characters")
        self.__dict__.update(state)
        self.embeddings = WordVectors.of(self.embeddings, self.words, self._num_text_words)
        tokenizer = Tokenizer(
            name=self._settings.tokenizer,
            max_tokens=self._settings.max_tokens,
            characters=characters,
            keeps_end=self._settings.whole_texts,
        )
        self._encoder = Encoder(tokenizer, self.words, self._num_spelling_words, self._reading)

    def encode(self, texts: Any) -> np.ndarray:
        """Turn texts into the ids that the model takes.

        Args:
            texts: A list, array or column of strings.

        Returns:
            int32 ids `[texts, tokens]`, padded with 0 on the right.
        """
        if tf.is_symbolic_tensor(texts) or keras.backend.is_keras_tensor(texts):
            raise KimCNNError(
                "encode needs the texts themselves; got a symbolic tensor. In Dataset.map or "
                "inside a model, use `vocabulary.layer()`."
            )
        return self._encoder.padded(as_texts(texts))

    def layer(self) -> WordIds:
        """Make a Keras layer that does what `encode` does, in the export's TensorFlow operations.

        Returns:
            A layer from strings `[texts]` to ids `[texts, tokens]`, for `Dataset.map` or a model.
        """
        return WordIds(self._encoder)

    def classifier(
        self,
        model: Any,
        classes: Any,
        train: tuple[Any, Any] | None = None,
        dev: tuple[Any, Any] | None = None,
    ) -> TextClassifier:
        """Turn a trained Keras model into a classifier of raw texts, as `kimcnn train` does.

        Args:
            model: A model from `build_model(self.embeddings, ...)`.
            classes: The label of each output, in order.
            train: The texts that it was trained on, and their labels by name. The linear branch
                is fitted on them.
            dev: Other texts and their labels. They weigh the branch, and calibrate and score the
                model.

        Returns:
            A fitted classifier, whose `save` writes a TF Serving version. Without `dev` it is not
            calibrated.
        """
        labels = as_classes(classes)
        require_network(model, self.words, self.embeddings, len(labels))
        if model.linear and (train is not None or dev is not None):
            raise KimCNNError(
                "`train` and `dev` add a linear branch, so the model must have none; got a "
                "classifier's model with one. Assign it to that classifier's `model_` instead."
            )
        settings, unknown_settings = complete_settings(self._settings_of(model))
        weights = get_weights(model)
        network = Model(
            vocabulary=self.words,
            classes=labels,
            settings=settings,
            unknown_settings=unknown_settings,
            weights=weights.trimmed(),
            characters=self._encoder.tokenizer.characters,
            thresholds=default_thresholds(settings, len(labels)),
            default_source=self._default_source,
            reading=self._reading,
            num_spelling_words=self._num_spelling_words,
        )
        require_same_scores(network, model)
        if train is None and dev is None:
            return TextClassifier._from_version(Version(model=network))

        splits = Splits(
            name="texts",
            train=_labelled_rows("train", train, labels) or Examples.collect([]),
            dev=_labelled_rows("dev", dev, labels),
        )
        recipe = resolve(model.recipe or DEFAULT_RECIPE)
        if train is not None:
            settings = replace(settings, linear=recipe.linear)
        if dev is not None:
            settings = replace(settings, fit_class_offsets=recipe.fit_class_offsets)
        task = Task(splits=splits.without_leaks(), settings=settings, classes=labels)
        return TextClassifier._from_version(self._finish(task, weights, unknown_settings))

    def save(self, path: StrPath) -> Path:
        """Write the vocabulary to a folder, as JSON and safetensors.

        Args:
            path: The folder, which is made if need be. A vocabulary that is there is replaced.

        Returns:
            The folder.
        """
        folder = Path(path)
        with atomic_write(folder / EMBEDDINGS_FILE) as file:
            write_tensors(Path(file.name), {"embeddings": np.asarray(self.embeddings, np.float32)})
        description = {
            "format_version": FORMAT_VERSION,
            "sha256": digests.of_files(folder, [EMBEDDINGS_FILE]),
            "settings": asdict(self._settings),
            "vectors": asdict(self._summary),
            "default_source": self._default_source,
            "num_text_words": self._num_text_words,
            "encoder": self._encoder.as_json(),
        }
        description["checksum"] = digests.of_json(description)
        with atomic_write(folder / WORDS_FILE) as file:
            file.write(json.dumps(description).encode())
        return folder

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Open a saved vocabulary. No code is run.

        Args:
            path: The folder that `save` wrote.

        Returns:
            A vocabulary with the same words, ids and vectors.
        """
        folder = Path(path)
        require_local(folder)
        vocabulary = cls.__new__(cls)
        with reporting_damage(folder, "vocabulary"):
            description = json.loads((folder / WORDS_FILE).read_bytes())
            if description["format_version"] > FORMAT_VERSION:
                raise ValueError("it has a later format, which needs a later kimcnn-tf")
            if description.pop("checksum") != digests.of_json(description):
                raise ValueError(f"{WORDS_FILE} has changed since it was saved")
            files = digests.read_verified(folder, [EMBEDDINGS_FILE], description["sha256"])
            vocabulary._restore(description, read_tensors(files[EMBEDDINGS_FILE])["embeddings"])
        return vocabulary

    def _restore(self, description: dict[str, Any], embeddings: np.ndarray) -> None:
        self._encoder = Encoder.from_json(description["encoder"])
        self._settings = Settings(**description["settings"])
        self._summary = VectorSummary(**description["vectors"])
        self._default_source = read_default_source(description)
        self._reading = self._encoder.reading
        self._num_text_words = description["num_text_words"]
        self._num_spelling_words = self._encoder.num_spelling_words
        self.words = tuple(self._encoder.words)
        if embeddings.ndim != 2 or len(embeddings) != len(self.words):
            raise ValueError("its vectors do not fit its words")
        self.embeddings = WordVectors.of(embeddings.copy(), self.words, self._num_text_words)

    def _settings_of(self, model: Any) -> dict[str, Any]:
        """Return the settings of these words and of a model's training, or None if unknown."""
        unfinished = {"linear": "on" if model.linear else OFF, "fit_class_offsets": False}
        return asdict(self._settings) | unfinished | settings_that_ran(model)

    def _finish(self, task: Task, weights: Weights, unknown_settings: tuple[str, ...]) -> Version:
        """Return the version with its linear branch, its calibration, its record and its report."""
        vocabulary = TrainingVocabulary(
            tokenizer=self._encoder.tokenizer,
            words=self.words,
            num_text_words=len(self.words),
            num_trained_words=len(self.words),
            num_spelling_words=self._num_spelling_words,
            num_training_words=len(self.words),
            hidden=frozenset(),
            reading=self._reading,
            default_source=self._default_source,
            summary=self._summary,
        )
        splits = replace(task.splits, dev=task.splits.dev or Examples.collect([]))  # none held out
        data = TrainingData.encode(replace(task, splits=splits).with_dev(), vocabulary)
        trained = add_branch_and_calibrate(data, weights, start_record(data))
        # `data` has the settings with which the command would have trained on these rows.
        settings = replace(task.settings, fit_class_offsets=data.settings.fit_class_offsets)
        model = replace(trained.model, settings=settings, unknown_settings=unknown_settings)
        version = assess(task, replace(trained, model=model)).version
        model = replace(version.model, weights=version.model.weights.trimmed())
        if not task.splits.train:
            model = replace(model, trained_on=None)
        return replace(version, model=model)


def _labelled_rows(
    name: str, pair: tuple[Any, Any] | None, classes: tuple[Label, ...]
) -> Examples | None:
    """Check a pair of texts and labels, which must all be among `classes`."""
    if pair is None:
        return None
    texts, labels = as_pair(pair, name)
    matrix = indicator_matrix(labels)
    if matrix is not None and matrix.shape[1] == len(classes):
        labels = [[classes[column] for column in np.flatnonzero(row)] for row in matrix]
    rows = as_examples(texts, labels)
    unseen = unseen_labels(rows.labels, classes)
    if unseen:
        raise KimCNNError(
            f"The labels of {name} must be the names of the classes, such as {list(classes[:3])}; "
            f"got {unseen[:3]}. Pass the names, and not their numbers."
        )
    return rows
