"""Seconds for an epoch of the default recipe on MR and on Ohsumed, beside another checkout.

Usage: python benchmarks/epoch.py DATA [CHECKOUT] [--epochs N]

An epoch includes the average of the weights and the scoring of the dev rows. Each checkout trains
in its own process, and they take turns epoch by epoch, so that noise hits both alike. The first
epoch, which traces the graph, is not counted. `corpora.py` lists the files in DATA.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent.parent
TASKS = {"mr": "MR", "ohsumed": "Ohsumed"}


def train(checkout, task, folder, epochs, connection):
    """Train with a checkout's code. Wait for a message before each epoch, and send its seconds."""
    sys.path.insert(0, str(checkout))
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # as the command does
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import corpora
    import keras

    from kimcnn_tf import TextClassifier

    class TakingTurns(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            connection.recv()
            self.start = time.perf_counter()

        def on_epoch_end(self, epoch, logs=None):
            connection.send(time.perf_counter() - self.start)

    if task == "mr":
        rows = corpora.Rows.from_examples(corpora.catalogue("mr").train)
    else:
        rows = corpora.ohsumed(folder).train
    # One more epoch is allowed than is run, so that the process waits until it is ended.
    classifier = TextClassifier(epochs=epochs + 1, patience=epochs + 1)
    classifier.fit(rows.texts, rows.labels, callbacks=[TakingTurns()])


def time_epochs(checkouts, task, folder, epochs):
    """Return, for each checkout, the seconds of its epochs after the first."""
    context = multiprocessing.get_context("spawn")
    connections = {}
    for checkout in checkouts:
        connections[checkout], other_end = context.Pipe()
        arguments = (checkout, task, folder, epochs + 1, other_end)
        context.Process(target=train, args=arguments, daemon=True).start()
        other_end.close()

    seconds = {checkout: [] for checkout in checkouts}
    for _ in range(epochs + 1):
        for checkout, connection in connections.items():
            connection.send("start")
            seconds[checkout].append(connection.recv())
    for process in multiprocessing.active_children():
        process.kill()
    return {checkout: times[1:] for checkout, times in seconds.items()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("checkouts", type=Path, nargs="*", help="other checkouts")
    parser.add_argument("--epochs", type=int, default=7)
    args = parser.parse_args()

    print("| Data | Checkout | Median s | Range | Times this one's |\n|---|---|---|---|---|")
    for task, title in TASKS.items():
        seconds = time_epochs([HERE, *args.checkouts], task, args.data, args.epochs)
        for checkout, times in seconds.items():
            name = "this" if checkout == HERE else checkout.name
            median = statistics.median(times)
            spread = f"{min(times):.2f}–{max(times):.2f}"
            ratio = median / statistics.median(seconds[HERE])
            print(f"| {title} | {name} | {median:.2f} | {spread} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
