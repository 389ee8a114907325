"""The runtime's speed on a model trained on MR, beside fastText and an earlier checkout.

Usage: python benchmarks/runtime.py MODEL [CHECKOUT ITS_MODEL]
       python benchmarks/runtime.py --branch MODEL DATA

Each contender lives in its own process, and they take turns, so that noise hits all alike.

With --branch, any model that has a bag-of-words branch is timed with and without it, on the texts
of the file DATA.
"""

import functools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

BATCH, ROUNDS, SINGLES, COMMANDS = 256, 7, 1000, 5
BRANCH_ROUNDS = 21  # the difference is small, so it needs more rounds to stand out from noise
HERE = Path(__file__).parent.parent


def prepare(scratch):
    """In a process of its own, since it imports TensorFlow."""
    import numpy as np
    import peers

    from kimcnn_tf.data.catalogue import load_dataset

    splits = load_dataset("mr").with_test(seed=0)
    peers.fasttext_model(*peers.decoded(splits.train)).save_model(f"{scratch}/fasttext.bin")
    texts = np.random.default_rng(0).permutation(peers.decoded(load_dataset("mr").train)[0])
    Path(scratch, "texts.json").write_text(json.dumps(texts.tolist()))


@functools.cache
def contender(kind, path, checkout):
    if kind == "kimcnn":
        sys.path.insert(0, str(checkout))
        from kimcnn_tf import TextClassifier

        return TextClassifier.load(path).predict
    import fasttext
    from cleaning import clean

    predict = fasttext.load_model(path).predict
    return predict if kind == "raw" else lambda texts: predict(list(map(clean, texts)))


def measure(scratch, *which):
    """Texts a second in batches and all at once, and microseconds for one text."""
    predict, texts = contender(*which), json.loads(Path(scratch, "texts.json").read_text())

    def seconds(batch):
        start = time.perf_counter()
        predict(batch)
        return time.perf_counter() - start

    batched = sum(seconds(texts[i : i + BATCH]) for i in range(0, len(texts), BATCH))
    single = statistics.median(seconds([text]) for text in texts[:SINGLES])
    return len(texts) / batched, len(texts) / seconds(texts), 1e6 * single


def command(model, checkout):
    """The seconds and the peak megabytes of one `kimcnn predict`."""
    words = [sys.executable, "-m", "kimcnn_tf", "predict", model, "a gorgeous, witty movie"]
    start = time.perf_counter()
    with subprocess.Popen(words, cwd=checkout, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def medians(rounds, name):
    return [statistics.median(values) for values in zip(*(r[name] for r in rounds), strict=True)]


def main(scratch, model, checkout=None, its_model=None):
    def process():
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    with process() as pool:
        pool.submit(prepare, scratch).result()
    ours = {"kimcnn": (Path(model).resolve(), HERE)}
    if checkout:
        ours["kimcnn, the other checkout"] = Path(its_model).resolve(), checkout
    contenders = {name: ("kimcnn", *where) for name, where in ours.items()}
    for name, kind in (("fastText", "raw"), ("fastText, with cleaning", "clean")):
        contenders[name] = kind, f"{scratch}/fasttext.bin", None

    pools = {name: process() for name in contenders}
    rounds = [
        {
            name: pools[name].submit(measure, scratch, *it).result()
            for name, it in contenders.items()
        }
        for _ in range(ROUNDS)
    ]
    print("| | Texts/s in batches of 256 | Texts/s in one call | One text, µs |\n|---|---|---|---|")
    for name in contenders:
        batched, whole, single = medians(rounds, name)
        print(f"| {name} | {round(batched, -2):,.0f} | {round(whole, -2):,.0f} | {single:.0f} |")

    rounds = [{name: command(*it) for name, it in ours.items()} for _ in range(COMMANDS + 1)][1:]
    print("\n| `kimcnn predict` | Seconds | Peak MB |\n|---|---|---|")
    for name in ours:
        print("| {} | {:.2f} | {:.0f} |".format(name, *medians(rounds, name)))


def compare_branch(model_path, data_path):
    """Print the CPU time of a prediction with and without the model's bag-of-words branch."""
    from kimcnn_tf.data.files.layout import FileOptions
    from kimcnn_tf.data.files.read import read_rows
    from kimcnn_tf.runtime.predictor import Predictor
    from kimcnn_tf.store.folder import load

    version = load(Path(model_path))
    model = version.model
    if model.weights.linear is None:
        sys.exit(f"{model_path} has no bag-of-words branch. Train it with --linear on.")
    with_branch = Predictor(model, version.table)
    cnn = replace(model, weights=replace(model.weights, linear=None))
    without_branch = Predictor(cnn, with_branch.table)
    texts = [row.text for row in read_rows(Path(data_path), FileOptions())]

    def microseconds(predictor, batch_size):
        start = time.process_time()
        for first in range(0, len(texts), batch_size):
            predictor.probabilities(texts[first : first + batch_size])
        return 1e6 * (time.process_time() - start) / len(texts)

    print("| Texts in a call | CPU µs a text, without the branch | With it | Ratio |")
    print("|---|---|---|---|")
    for batch_size in (BATCH, 1):
        before = []
        after = []
        for _ in range(BRANCH_ROUNDS):
            before.append(microseconds(without_branch, batch_size))
            after.append(microseconds(with_branch, batch_size))
        ratio = statistics.median(b / a for a, b in zip(before, after, strict=True))
        print(
            f"| {batch_size} | {statistics.median(before):.0f} "
            f"| {statistics.median(after):.0f} | {ratio:.2f} |"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--branch"]:
        compare_branch(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(folder, *sys.argv[1:])
