"""MR as Keras reads it, and the other classifiers with fixed settings, for comparisons."""

import tempfile
from pathlib import Path

import numpy as np
from cleaning import clean

from kimcnn_tf.progress import start_tensorflow

start_tensorflow()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402
from sklearn.feature_extraction.text import TfidfVectorizer  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

from kimcnn_tf.data.catalogue import load_dataset  # noqa: E402
from kimcnn_tf.text.tokenizer import Tokenizer  # noqa: E402
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder  # noqa: E402
from kimcnn_tf.training.rows import without_autotuning  # noqa: E402


def decoded(examples):
    """Return a split's texts as strings, and its labels."""
    return [text.decode() for text in examples.texts], examples.labels


def mr_ids():
    """Return all of MR, shuffled: its padded word ids, its class ids and its vocabulary."""
    data = load_dataset("mr").train
    tokenizer = Tokenizer.new("kim2014", 100)
    data = data.take(np.random.default_rng(0).permutation(len(data)))
    words = dict.fromkeys(word for tokens in tokenizer.split(data.texts) for word in tokens)
    vocabulary = [*SPECIAL_WORDS, *words]
    ids = Encoder(tokenizer, vocabulary).padded(data.texts)
    _, class_ids = np.unique(data.labels, return_inverse=True)
    return ids, class_ids, vocabulary


def batches(ids, labels, size=50):
    """Return a shuffled `tf.data.Dataset` of batches."""
    rows = tf.data.Dataset.from_tensor_slices((ids.astype("int32"), labels))
    return without_autotuning(rows.shuffle(len(ids), seed=0).batch(size).prefetch(2))


def stock_keras(model):
    """Return the same layers in a plain keras.Model, with Keras's Adadelta at Kim's settings."""
    stock = keras.Model(model.input, model.output)
    optimizer = keras.optimizers.Adadelta(1.0, epsilon=1e-6)
    stock.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return stock


def tfidf(texts, labels):
    """Fit a logistic regression on the TF-IDF of words and word pairs."""
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[^\w\s]")
    return make_pipeline(words, LogisticRegression(C=10, max_iter=1000)).fit(texts, labels)


def fasttext_model(texts, labels):
    """Train fastText with bigrams and its tutorial's 25 epochs."""
    import fasttext

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "train.txt"
        lines = [f"__label__{y} {clean(x)}\n" for x, y in zip(texts, labels, strict=True)]
        path.write_text("".join(np.random.default_rng(0).permutation(lines)), "utf-8")
        return fasttext.train_supervised(
            str(path), epoch=25, lr=0.5, wordNgrams=2, dim=10, thread=2, verbose=0
        )
