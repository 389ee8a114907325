"""Compile what a prediction needs into Numba's cache, without a model. The Dockerfile runs this.

Only the pooling of a large table depends on a model's shape, so that is compiled for the shapes of
the default and the small model. Add your own to SHAPES.
"""

import itertools

import numpy as np

from kimcnn_tf.config import resolve
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.runtime.unrolled import UnrolledPooling
from kimcnn_tf.store.model import Model, Weights, weight_shapes
from kimcnn_tf.text.characters import current_table
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS

SHAPES = [resolve(), resolve(small=True)]  # such as resolve(widths=(2, 3), maps=50)


def blank_model():
    """Return a model of one word, whose weights are zeros."""
    settings = resolve()
    words = (*SPECIAL_WORDS, "word")
    shapes = weight_shapes(settings, num_words=len(words), dimensions=1, num_classes=2)
    arrays = [np.zeros(shape, np.float32) for shape in shapes.values()]
    return Model(
        vocabulary=words,
        classes=("no", "yes"),
        settings=settings,
        weights=Weights.from_arrays(arrays, settings),
        characters=current_table(),
        num_spelling_words=len(words),
    )


Predictor(blank_model())
for settings, dtype in itertools.product(SHAPES, (np.int8, np.int16)):
    row = np.zeros((1, sum(settings.widths) * settings.maps), dtype)
    UnrolledPooling(settings, row)
    if dtype == np.int16:  # a table without headroom is added up in a wider type
        UnrolledPooling(settings, row + np.iinfo(dtype).max)
