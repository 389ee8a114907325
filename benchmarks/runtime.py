"""The runtime's speed on sentences and on documents, beside fastText.

Usage: python benchmarks/runtime.py [MODEL] [--documents DATA MODEL QUANTIZED]
       python benchmarks/runtime.py --branch MODEL DATA

MODEL was trained on MR. With --documents, the two models were trained on Ohsumed, and DATA is the
folder of its train.csv.gz and test.csv.gz. With --branch, any model that has a bag-of-words branch
is timed with and without it, on the texts of the file DATA.

Each contender lives in its own process, and they take turns, so that noise hits all alike. A ratio
is the median of the rounds' ratios. On Linux, "one core" is enforced by the process's affinity.
"""

import argparse
import csv
import functools
import gzip
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from cleaning import clean

BATCH = 256
ROUNDS = 7
SINGLES = 1000  # the texts that are timed one at a time in each round
COMMANDS = 5
BRANCH_ROUNDS = 21  # the difference is small, so it needs more rounds to stand out from noise


@dataclass(frozen=True)
class Contender:
    """A kimcnn model's folder, or a fastText model's file."""

    model: Path
    cleans: bool = False  # whether fastText's time includes its tutorial's cleaning


@functools.cache
def predict_function(contender):
    """Load a contender, once in its process."""
    if contender.model.is_dir():
        from kimcnn_tf import TextClassifier

        return TextClassifier.load(contender.model).predict
    import fasttext

    predict = fasttext.load_model(str(contender.model)).predict
    if contender.cleans:
        return lambda texts: predict(list(map(clean, texts)))
    return predict


def train_fasttext(path, texts, labels, **options):
    """Train fastText and save it at `path`, unless that file exists."""
    import fasttext

    if path.exists():
        return
    lines = [f"__label__{label} {text}\n" for text, label in zip(texts, labels, strict=True)]
    random.Random(0).shuffle(lines)
    source = path.with_suffix(".txt")
    source.write_text("".join(lines), "utf-8")
    fasttext.train_supervised(str(source), thread=1, verbose=0, **options).save_model(str(path))


@contextmanager
def one_core():
    """Keep this process to one thread, and to one core where the system allows that."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, KIMCNN_NUM_THREADS="1"))
        if hasattr(os, "sched_setaffinity"):
            cores = os.sched_getaffinity(0)
            os.sched_setaffinity(0, {min(cores)})
            stack.callback(os.sched_setaffinity, 0, cores)
        yield


def seconds(predict, texts, clock=time.process_time):
    start = clock()
    predict(texts)
    return clock() - start


def measure_sentences(contender, texts):
    """Return texts a second in batches and in one call, and microseconds for one text."""
    predict = predict_function(contender)
    with one_core():
        batched = sum(seconds(predict, texts[i : i + BATCH]) for i in range(0, len(texts), BATCH))
        singles = [seconds(predict, [text], time.perf_counter) for text in texts[:SINGLES]]
    whole = seconds(predict, texts, time.perf_counter)
    return {
        f"Texts/s in batches of {BATCH}, one core": len(texts) / batched,
        "Texts/s in one call, all cores": len(texts) / whole,
        "One text, µs": 1e6 * statistics.median(singles),
    }


def measure_documents(contender, texts):
    """Return the texts that one core scores in a CPU second."""
    predict = predict_function(contender)
    with one_core():
        return {"Texts/s, one core": len(texts) / seconds(predict, texts)}


def measure_command(contender):
    """Return the time and the peak memory of one `kimcnn predict`."""
    words = [sys.executable, "-m", "kimcnn_tf", "predict", contender.model, "a gorgeous movie"]
    start = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {
        "To the first answer, ms": 1e3 * (time.perf_counter() - start),
        "CPU ms": 1e3 * (usage.ru_utime + usage.ru_stime),
        "Peak MB": usage.ru_maxrss * 1024 / 1e6,
    }


def accuracy(contender, texts, labels):
    """Return the percentage of texts that a kimcnn model labels correctly."""
    return 100 * (predict_function(contender)(texts) == labels).mean()


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def compare(contenders, reference, measure, *arguments, num_rounds=ROUNDS):
    """Print a table of each contender's medians, with their ratios to those of `reference`."""
    with ExitStack() as stack:
        pools = {name: stack.enter_context(new_process()) for name in contenders}
        rounds = [
            {
                name: pools[name].submit(measure, contender, *arguments).result()
                for name, contender in contenders.items()
            }
            for _ in range(num_rounds + 1)
        ][1:]  # the first round fills the caches
    columns = list(rounds[0][reference])
    print(f"\n| Ratios are to {reference} | {' | '.join(columns)} |")
    print("|---" * (len(columns) + 1) + "|")
    for name in contenders:
        cells = []
        for column in columns:
            value = statistics.median(r[name][column] for r in rounds)
            ratio = statistics.median(r[name][column] / r[reference][column] for r in rounds)
            cells.append(f"{value:,.0f} ({ratio:.2f})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def compare_sentences(folder, model):
    """Time MR's sentences, and the command, beside fastText."""
    from kimcnn_tf.data.catalogue import load_dataset

    data = load_dataset("mr").train
    texts = [text.decode() for text in data.texts]
    peer = folder / "fasttext-mr.bin"
    train_fasttext(peer, map(clean, texts), data.labels, epoch=25, lr=0.5, wordNgrams=2, dim=10)
    random.Random(0).shuffle(texts)

    ours = {"kimcnn": Contender(model=model)}
    peers = {
        "fastText": Contender(model=peer),
        "fastText, with cleaning": Contender(model=peer, cleans=True),
    }
    compare(ours | peers, "fastText", measure_sentences, texts)
    compare(ours, "kimcnn", measure_command, num_rounds=COMMANDS)


def read_documents(path):
    """Return a gzipped CSV file's texts, each on one line as fastText needs, and its labels."""
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [row["text"].replace("\n", " ") for row in rows], [row["label"] for row in rows]


def compare_documents(folder, data, model, quantized):
    """Time Ohsumed's test texts beside fastText, and give the two models' accuracy."""
    peer = folder / "fasttext-documents.bin"
    train_fasttext(peer, *read_documents(data / "train.csv.gz"), dim=32)
    texts, labels = read_documents(data / "test.csv.gz")
    ours = {
        "kimcnn": Contender(model=model),
        "kimcnn, quantized": Contender(model=quantized),
    }
    compare(ours | {"fastText": Contender(model=peer)}, "fastText", measure_documents, texts)
    print()
    for name, contender in ours.items():
        print(f"Accuracy of {name}: {accuracy(contender, texts, labels):.2f}")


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


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("--documents", nargs=3, type=Path)
    parser.add_argument("--branch", nargs=2, type=Path)
    parser.add_argument("--keep", type=Path, help="a folder that keeps fastText's models for reuse")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        if args.model:
            compare_sentences(folder, args.model)
        if args.documents:
            compare_documents(folder, *args.documents)
        if args.branch:
            compare_branch(*args.branch)


if __name__ == "__main__":
    main()
