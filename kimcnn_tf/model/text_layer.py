"""The export's tokenizer as a Keras layer."""

from __future__ import annotations

import json
from typing import Any

import keras
import tensorflow as tf

from kimcnn_tf.config import PAD
from kimcnn_tf.export.tensorflow_arrays import GraphEncoder
from kimcnn_tf.text.vocabulary import Encoder


@keras.saving.register_keras_serializable("kimcnn_tf")
class WordIds(keras.layers.Layer):
    """Turns strings `[texts]` into int32 ids `[texts, tokens]`, padded with 0 on the right.

    A single string gives `[tokens]`. `Vocabulary.layer` makes this layer.

    Args:
        **kwargs: Passed to `keras.layers.Layer`.
    """

    def __init__(self, encoder: Encoder, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False
        self._encoder = encoder
        self._graph_encoder = GraphEncoder(encoder)
        with tf.init_scope():
            self._graph_encoder(tf.constant([""]))  # makes the hash tables
        # Keras's export initializes only the tables that a layer has as attributes.
        self._tables = list(self._graph_encoder.backend.tables.values())
        self.built = True

    def __call__(self, texts: Any, **kwargs: Any) -> Any:
        """Call the layer. Keras alone would refuse a list or an array of strings."""
        if not isinstance(texts, keras.KerasTensor):
            texts = tf.convert_to_tensor(texts, tf.string)
        return super().__call__(texts, **kwargs)

    def call(self, texts: tf.Tensor) -> tf.Tensor:
        rank = texts.shape.rank
        vector = tf.squeeze(texts, axis=1) if rank == 2 else tf.reshape(texts, [-1])
        ids = self._graph_encoder(vector)
        if rank == 0:
            return ids.values
        width = tf.reduce_max(tf.concat([ids.row_lengths(), [1]], axis=0))
        return ids.to_tensor(PAD, shape=tf.stack([ids.nrows(), width]))

    def compute_output_spec(self, texts: keras.KerasTensor) -> keras.KerasTensor:
        """Return the symbolic ids, whose number of tokens differs from batch to batch."""
        return keras.KerasTensor((*texts.shape[:1], None), "int32")

    def get_config(self) -> dict[str, Any]:
        """Return the words and the tokenizer's rules, as one string that Keras need not walk."""
        return super().get_config() | {"encoder": json.dumps(self._encoder.as_json())}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> WordIds:
        """Rebuild a layer from the result of `get_config`."""
        return cls(**config | {"encoder": Encoder.from_json(json.loads(config["encoder"]))})
