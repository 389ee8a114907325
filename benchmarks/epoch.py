"""Seconds for an epoch of the default recipe on MR and on Ohsumed.

Usage: python benchmarks/epoch.py DATA [--epochs N]

An epoch includes the average of the weights and the scoring of the dev rows. The first epoch, which
traces the graph, is not counted. `corpora.py` lists the files in DATA.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import corpora


def time_epochs(rows, epochs):
    """Train on the rows, and return the seconds of as many epochs after the first."""
    import keras  # here, because TensorFlow reads its environment as it is imported

    from kimcnn_tf import TextClassifier

    seconds = []

    class Timer(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.start = time.perf_counter()

        def on_epoch_end(self, epoch, logs=None):
            seconds.append(time.perf_counter() - self.start)

    classifier = TextClassifier(epochs=epochs + 1, patience=epochs + 1)
    classifier.fit(rows.texts, rows.labels, callbacks=[Timer()])
    return seconds[1 : epochs + 1]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--epochs", type=int, default=7)
    args = parser.parse_args()
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # as the command does
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    tasks = {
        "MR": corpora.Rows.from_examples(corpora.catalogue("mr").train),
        "Ohsumed": corpora.ohsumed(args.data).train,
    }
    print("| Data | Median s | Range |\n|---|---|---|")
    for title, rows in tasks.items():
        seconds = time_epochs(rows, args.epochs)
        spread = f"{min(seconds):.2f}–{max(seconds):.2f}"
        print(f"| {title} | {statistics.median(seconds):.2f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
