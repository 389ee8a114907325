"""The runtime's speed, size and accuracy on five kinds of text, beside fastText.

Usage: python benchmarks/runtime.py DATA OUT

The first run trains the models and keeps them in OUT. Later runs only measure. `corpora.py` lists
the files in DATA. This needs fastText, onnx and onnxruntime.

Each contender lives in its own process, and they take turns, so that noise hits all alike. A ratio
is the median of the rounds' ratios. On Linux, "one core" is enforced by the process's affinity.
"""

import argparse
import functools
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
from pathlib import Path
from unittest import mock

from cleaning import clean

BATCH = 256
ROUNDS = 9
SINGLES = 1000  # the texts that are timed one at a time in each round
COMMANDS = 3
SAMPLE = "a gorgeous movie"

# Each contender's name in a task's folder.
OURS = {"kimcnn": "default", "kimcnn, quantized": "quantized", "kimcnn, small": "small"}
PEERS = {
    "fastText": "raw.bin",
    "fastText, quantized": "raw.ftz",
    "fastText, with cleaning": "cleaned.bin",  # its time includes its tutorial's cleaning
}
ONNX_FILE = "small.onnx"
FASTTEXT_OPTIONS = {
    "mr": {"epoch": 25, "lr": 0.5, "wordNgrams": 2, "dim": 10},
    "ohsumed": {"epoch": 100, "lr": 0.5, "dim": 32},
    "clinc100": {"epoch": 50, "lr": 0.5, "wordNgrams": 2, "dim": 32},
    # Character n-grams are fastText's accurate setting outside English.
    "topics-fin": {"epoch": 50, "lr": 0.5, "dim": 32, "minn": 3, "maxn": 6},
    "topics-deu": {"epoch": 50, "lr": 0.5, "dim": 32, "minn": 3, "maxn": 6},
}
TITLES = {
    "mr": "Sentences",
    "ohsumed": "Documents",
    "clinc100": "Short texts in 150 classes",
    "topics-fin": "Finnish",
    "topics-deu": "German",
}
FASTTEXT_CUTOFF = 100_000  # the words and bigrams that quantizing keeps, as in fastText's example
FASTTEXT_THREADS = 12  # its default; with one thread, training can end in "Encountered NaN"
LABEL_PREFIX = "__label__"


def prepare(name, data, folder):
    """Train the models that `folder` lacks. Return texts to time, and test texts with labels."""
    import accuracy  # here, so that the processes that are measured do not hold its imports

    task = accuracy.load_task(name, data, run=0)
    train_texts = list(map(one_line, task.train.texts))
    test_texts = list(map(one_line, task.test.texts))
    folder.mkdir(parents=True, exist_ok=True)
    train_ours(folder, train_texts, task.train.labels)
    train_peers(folder, train_texts, task.train.labels, FASTTEXT_OPTIONS[name])
    # The test sentences alone would stay in the processor's cache.
    timed_texts = test_texts + ([] if name == "ohsumed" else train_texts)
    random.Random(0).shuffle(timed_texts)
    return timed_texts, test_texts, list(map(str, task.test.labels))


def one_line(text):
    return text.replace("\n", " ")  # fastText refuses a line break


def train_ours(folder, texts, labels):
    from kimcnn_tf import TextClassifier

    if not (folder / "quantized").exists():
        default = TextClassifier(seed=0).fit(texts, labels)
        default.save(folder / "default")
        default.save(folder / "quantized", quantize=True)
    if not (folder / ONNX_FILE).exists():
        small = TextClassifier(small=True, seed=0).fit(texts, labels)
        small.save(folder / "small")
        small.export_onnx(folder / ONNX_FILE)


def train_peers(folder, texts, labels, options):
    import fasttext

    def train(name, lines):
        rows = [f"{LABEL_PREFIX}{y} {line}\n" for line, y in zip(lines, labels, strict=True)]
        random.Random(0).shuffle(rows)
        source = folder / f"{name}.txt"
        source.write_text("".join(rows), "utf-8")
        model = fasttext.train_supervised(
            str(source), thread=FASTTEXT_THREADS, verbose=0, **options
        )
        model.save_model(str(folder / f"{name}.bin"))
        return model

    if not (folder / "raw.ftz").exists():
        train("cleaned", map(clean, texts))
        model = train("raw", texts)
        model.quantize(str(folder / "raw.txt"), cutoff=FASTTEXT_CUTOFF, retrain=True, qnorm=True)
        model.save_model(str(folder / "raw.ftz"))


@functools.cache
def predict_function(path):
    """Load a contender, once in its process."""
    if path.is_dir():
        from kimcnn_tf import TextClassifier

        return TextClassifier.load(path).predict
    import fasttext

    predict = fasttext.load_model(str(path)).predict
    if path.stem == "cleaned":
        return lambda texts: predict(list(map(clean, texts)))
    return predict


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


def seconds(function, argument, clock=time.perf_counter):
    start = clock()
    function(argument)
    return clock() - start


def measure_speed(path, texts):
    """Return the texts a CPU second in batches, a second in one call, and one text's time."""
    predict = predict_function(path)
    batches = [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
    with one_core():
        batched = sum(seconds(predict, batch, time.process_time) for batch in batches)
        singles = [seconds(predict, [text]) for text in texts[:SINGLES]]
    return {
        "batched": len(texts) / batched,
        "whole": len(texts) / seconds(predict, texts),
        "single": 1e6 * statistics.median(singles),
    }


def measure_accuracy(path, texts, labels):
    """Return the percentage of texts that a contender labels correctly."""
    predicted = predict_function(path)(texts)
    if path.is_file():
        predicted = [names[0].removeprefix(LABEL_PREFIX) for names in predicted[0]]
    return 100 * statistics.mean(str(a) == b for a, b in zip(predicted, labels, strict=True))


def measure_command(path, environment=None):
    """Return the CPU seconds and the peak megabytes of one `kimcnn predict`."""
    words = [sys.executable, "-m", "kimcnn_tf", "predict", path, SAMPLE]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def measure_onnx(path):
    """Return the median seconds that onnxruntime takes to load a file."""
    from onnxruntime import InferenceSession

    return statistics.median(seconds(InferenceSession, path) for _ in range(COMMANDS))


def megabytes(path):
    """Return the size of a file, or of a model's version folder."""
    files = [path] if path.is_file() else (path / "1").rglob("*")
    return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def print_comparison(folder, timed_texts, test_texts, test_labels):
    """Print each contender's speed, size and accuracy on one task."""
    paths = {name: folder / file for name, file in (OURS | PEERS).items()}
    with ExitStack() as stack:
        pools = {name: stack.enter_context(new_process()) for name in paths}

        def in_turn(measure, *arguments):
            return {
                name: pools[name].submit(measure, path, *arguments).result()
                for name, path in paths.items()
            }

        accuracies = in_turn(measure_accuracy, test_texts, test_labels)  # this fills the caches
        rounds = [in_turn(measure_speed, timed_texts) for _ in range(ROUNDS)]

    speeds = "Texts/s, one core | Times fastText | Texts/s, all cores | One text, µs"
    print(f"| | {speeds} | MB | Accuracy |\n{'|---' * 7}|")
    for name, path in paths.items():
        batched, whole, single = (
            statistics.median(each[name][figure] for each in rounds)
            for figure in ("batched", "whole", "single")
        )
        ratio = statistics.median(r[name]["batched"] / r["fastText"]["batched"] for r in rounds)
        print(
            f"| {name} | {round(batched, -2):,.0f} | {ratio:.2f} | {round(whole, -2):,.0f} "
            f"| {single:.1f} | {megabytes(path):.1f} | {accuracies[name]:.1f} |",
            flush=True,
        )


def print_start(folder):
    """Print what the whole of `kimcnn predict` costs, and the same for loading the ONNX file."""
    print("| | CPU seconds | Peak MB |\n|---|---|---|")
    for name, file in OURS.items():
        runs = [measure_command(folder / file) for _ in range(COMMANDS)]
        cpu, peak = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {cpu:.1f} | {peak:.0f} |")
    with tempfile.TemporaryDirectory() as empty:
        cpu, peak = measure_command(folder / "small", os.environ | {"NUMBA_CACHE_DIR": empty})
    print(f"| kimcnn, small, with nothing compiled yet | {cpu:.1f} | {peak:.0f} |")
    path = folder / ONNX_FILE
    print(f"\nONNX: {megabytes(path):.1f} MB, loaded in {measure_onnx(path):.2f} s.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("out", type=Path, help="the folder that keeps the models")
    args = parser.parse_args()
    with new_process() as pool:
        tasks = {n: pool.submit(prepare, n, args.data, args.out / n).result() for n in TITLES}
    for name, title in TITLES.items():
        print(f"\n{title}\n")
        print_comparison(args.out / name, *tasks[name])
    print("\nStarting\n")
    print_start(args.out / "mr")


if __name__ == "__main__":
    main()
