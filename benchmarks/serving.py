"""Serving speed, load time and size of a model trained on MR, beside its peers.

Usage: python benchmarks/serving.py saved_models/mr
"""

import os
import pickle
import sys
import tempfile
import time
from pathlib import Path

# Stock Keras is at its best with oneDNN off.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import peers

# isort: split
import fasttext
import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf import TextClassifier
from kimcnn_tf.data.catalogue import load_dataset
from kimcnn_tf.store.versions import find_version

BATCH, ROUNDS, SINGLES = 256, 7, 500


def served(folder):
    """In a session, as TF Serving runs it."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
    signature = loaded.signature_def["serving_default"]
    outputs = [info.name for info in signature.outputs.values()]
    return session.make_callable(outputs, [signature.inputs["text"].name])


def stock(path):
    model = keras.models.load_model(path)
    traced = tf.function(model, input_signature=[tf.TensorSpec([None, None], tf.int32)])
    return lambda ids: traced(ids).numpy()


def fasttext_with_cleaning(path):
    model = fasttext.load_model(str(path))
    return lambda texts: model.predict([peers.clean(text) for text in texts])


def seconds(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def megabytes(path):
    return sum(p.stat().st_size for p in [path, *path.rglob("*")] if p.is_file()) / 1e6


def main(version, scratch):
    classifier = TextClassifier.load(version)
    splits = load_dataset("mr").with_test(classifier.seed)
    train, test = peers.decoded(splits.train), peers.decoded(splits.test)
    texts = np.random.default_rng(0).permutation(test[0]).tolist()
    raw = [texts[i : i + BATCH] for i in range(0, 4 * BATCH, BATCH)], [[t] for t in texts[:SINGLES]]
    ids = [[classifier.encode(batch) for batch in batches] for batches in raw]

    quantized = classifier.save(scratch / "int8", quantize=True)
    keras.Model(classifier.model_.input, classifier.model_.output).save(scratch / "stock.keras")
    peers.fasttext_model(*train).save_model(str(scratch / "fasttext.bin"))
    (scratch / "tfidf").write_bytes(pickle.dumps(peers.tfidf(*train)))
    contenders = {
        "kimcnn, raw text": (version, served, raw),
        "kimcnn --quantize, raw text": (quantized, served, raw),
        "stock Keras, ids": (scratch / "stock.keras", stock, ids),
        "fastText, with cleaning": (scratch / "fasttext.bin", fasttext_with_cleaning, raw),
        "TF-IDF": (scratch / "tfidf", lambda p: pickle.loads(p.read_bytes()).predict_proba, raw),
    }
    loaded = {name: seconds(load, path) for name, (path, load, _) in contenders.items()}
    rates = {name: [] for name in contenders}
    for _ in range(ROUNDS):  # in turns, so that noise hits all alike
        for name, (_, _, (batches, _)) in contenders.items():
            rates[name] += [BATCH / seconds(loaded[name][1], batch)[0] for batch in batches]

    print("| | Texts/s at 256 | p50 ms at 1 | p99 ms at 1 | Load s | MB |\n" + "|---" * 6 + "|")
    for name, (path, _, (_, singles)) in contenders.items():
        load_time, run = loaded[name]
        p50, p99 = 1000 * np.percentile([seconds(run, one)[0] for one in singles], [50, 99])
        rate = f"{round(np.median(rates[name]), -1):,.0f}"
        print(
            f"| {name} | {rate} | {p50:.2f} | {p99:.2f} | {load_time:.1f} | {megabytes(path):.0f} |"
        )

    gap = np.abs(
        classifier.predict_proba(raw[0][0]) - loaded["stock Keras, ids"][1](ids[0][0])
    ).max()
    print(f"\nLargest difference from the stock graph: {gap:.1e}")
    accuracies = classifier.score(*test), TextClassifier.load(quantized).score(*test)
    print("Held-out accuracy: {:.2%}, quantized {:.2%}".format(*accuracies))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(find_version(Path(sys.argv[1])), Path(folder))
