"""What the benchmarks share: the data, and the other classifiers."""

import csv
import tempfile
from pathlib import Path

import numpy as np
from cleaning import clean

from kimcnn_tf.startup import start_tensorflow

start_tensorflow()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402
from sklearn.feature_extraction.text import TfidfVectorizer  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

from kimcnn_tf.data.catalogue import load_dataset  # noqa: E402
from kimcnn_tf.text.tokenizer import Tokenizer  # noqa: E402
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder, count_words  # noqa: E402
from kimcnn_tf.training.batches import without_autotuning  # noqa: E402


def decoded(examples):
    return [text.decode() for text in examples.texts], examples.labels


def clinc(folder, part):
    with (folder / f"clinc150/{part}.csv").open(encoding="utf-8", newline="") as file:
        return [list(column[1:]) for column in zip(*csv.reader(file), strict=True)]


def balanced_sample(labels, size, seed):
    """The numbers of `size` rows, equally many of each class."""
    rng, (classes, numbers) = np.random.default_rng(seed), np.unique(labels, return_inverse=True)
    rows = (rng.permutation(np.flatnonzero(numbers == c)) for c in range(len(classes)))
    return np.concatenate([each[: size // len(classes)] for each in rows]).tolist()


def mr_ids():
    """All of MR, shuffled, as ids padded to its longest text; its labels; its vocabulary."""
    data, tokenizer = load_dataset("mr").train, Tokenizer.new("kim2014", 100)
    data = data.take(np.random.default_rng(0).permutation(len(data)))
    vocabulary = [*SPECIAL_WORDS, *count_words(data.texts, tokenizer)]
    ids = Encoder(tokenizer, vocabulary).padded(data.texts)
    return ids, np.unique(data.labels, return_inverse=True)[1], vocabulary


def batches(ids, labels, size=50):
    rows = tf.data.Dataset.from_tensor_slices((ids.astype("int32"), labels))
    return without_autotuning(rows.shuffle(len(ids), seed=0).batch(size).prefetch(2))


def stock_keras(model):
    """The same layers in a plain keras.Model, with Keras's Adadelta at Kim's settings."""
    stock = keras.Model(model.input, model.output)
    optimizer = keras.optimizers.Adadelta(1.0, epsilon=1e-6)
    stock.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return stock


def tfidf(texts, labels):
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[^\w\s]")
    return make_pipeline(words, LogisticRegression(C=10, max_iter=1000)).fit(texts, labels)


def fasttext_model(texts, labels):
    import fasttext

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "train.txt"
        lines = [f"__label__{y} {clean(x)}\n" for x, y in zip(texts, labels, strict=True)]
        path.write_text("".join(np.random.default_rng(0).permutation(lines)), "utf-8")
        return fasttext.train_supervised(
            str(path), epoch=25, lr=0.5, wordNgrams=2, dim=10, thread=2, verbose=0
        )
