"""Accuracy against training time on MR's held-out tenth, as a chart.

Usage: python benchmarks/tradeoff.py CHART.png

The two `build_model` curves have a point for each epoch. They run in processes of their own,
because stock Keras is at its best with oneDNN off.
"""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

EPOCHS = 3


def measure(name):
    if name == "stock Keras":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import numpy as np
    import peers

    from kimcnn_tf import TextClassifier, build_model
    from kimcnn_tf.data.catalogue import load_dataset

    splits = load_dataset("mr").with_test(seed=0)
    train, (texts, labels) = peers.decoded(splits.train), peers.decoded(splits.test)
    start = time.perf_counter()
    if name == "fastText":
        model, seconds = peers.fasttext_model(*train), time.perf_counter() - start
        predicted = [
            row[0][len("__label__") :] for row in model.predict(list(map(peers.clean, texts)))[0]
        ]
        return [(seconds, np.mean(np.array(predicted) == labels))]
    if name in ("TF-IDF", "kimcnn, default recipe"):
        model = peers.tfidf(*train) if name == "TF-IDF" else TextClassifier().fit(*train)
        return [(time.perf_counter() - start, model.score(texts, labels))]

    # Only its vocabulary and its frozen, pretrained channel are used.
    source = TextClassifier("static", recipe="kim2014", epochs=1, maps=1).fit(*train)
    ids, y = source.encode(train[0]), np.searchsorted(source.classes_, train[1])
    test_ids, test_y = source.encode(texts), np.searchsorted(source.classes_, labels)
    used, places = np.unique(np.append(ids, test_ids), return_inverse=True)
    ids, test_ids = (
        places[: ids.size].reshape(ids.shape),
        places[ids.size :].reshape(test_ids.shape),
    )
    model = build_model(source.model_.get_layer("frozen").get_weights()[0][used], seed=0)
    trainer = peers.stock_keras(model) if name == "stock Keras" else model
    points, seconds = [], 0
    for _ in range(EPOCHS):
        start = time.perf_counter()
        trainer.fit(peers.batches(ids, y), shuffle=False, verbose=0)
        seconds += time.perf_counter() - start
        points.append((seconds, np.mean(model.predict(test_ids, verbose=0).argmax(1) == test_y)))
    return points


if __name__ == "__main__":
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for name in (
        "fastText",
        "TF-IDF",
        "stock Keras",
        "kimcnn, build_model",
        "kimcnn, default recipe",
    ):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, accuracy = zip(*pool.submit(measure, name).result(), strict=True)
        print(
            name,
            *(f"{s:.1f} s {a:.1%};" for s, a in zip(seconds, accuracy, strict=True)),
            flush=True,
        )
        axes.plot(seconds, [100 * a for a in accuracy], "o-", label=name)
    axes.set(xscale="log", xlabel="training time (s)", ylabel="accuracy on 1,066 MR sentences (%)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(sys.argv[1], dpi=110)
