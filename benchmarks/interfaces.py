"""Each interface's speed and memory on short, long and hard texts. Linux only.

Usage: python benchmarks/interfaces.py DATA OUT

The first run trains a default model for each language and keeps it in OUT. `corpora.py` lists the
files in DATA. Each interface runs in a process of its own, and is timed in CPU seconds. The hard
inputs go to the English model, and the last columns give their cost for each byte as a multiple of
that of the English sentences.
"""

import base64
import csv
import multiprocessing
import os
import random
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import corpora

FILES = {
    "English": "typed/tweets-emotion-train.csv.gz",
    "Finnish": "languages/topics-fin-train.csv.gz",
    "Japanese": "languages/topics-jpn-train.csv.gz",
}
TRAINING_ROWS = 700
NUM_BYTES = 1_000_000  # of each input
SENTENCES_IN_A_LONG_TEXT = 30
BATCH_BYTES = 30_000
HARD = ("Base64", "No spaces", "Hashes")


def prose(sentences, joined):
    """Return a megabyte of texts, each of so many random sentences."""
    rng = random.Random(0)
    texts, size = [], 0
    while size < NUM_BYTES:
        texts.append(" ".join(rng.sample(sentences, joined)))
        size += len(texts[-1].encode())
    return texts


def hard_inputs():
    rng = random.Random(0)
    lines = (
        f"GET /{rng.randbytes(20).hex()} from {rng.randbytes(16).hex()}" for _ in range(12_000)
    )
    return {
        "Base64": [base64.b64encode(rng.randbytes(750)).decode() for _ in range(1000)],
        "No spaces": ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=NUM_BYTES))],
        "Hashes": list(lines),
    }


def in_batches(function):
    """Return a function that gives `function` the texts in requests of a usual size."""

    def run(texts):
        size = max(len(texts) * BATCH_BYTES // NUM_BYTES, 1)
        for start in range(0, len(texts), size):
            function(texts[start : start + size])

    return run


def python(folder):
    from kimcnn_tf import TextClassifier

    return in_batches(TextClassifier.load(folder).predict)


def explain(folder):
    from kimcnn_tf import TextClassifier

    return in_batches(TextClassifier.load(folder).explain)


def command(folder):
    """Run `predict` in this process. Its time to load the model is subtracted later."""
    from kimcnn_tf.cli.main import main

    def run(texts):
        with (folder / "in.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["id", "text"], *enumerate(texts)])
        with Path(os.devnull).open("w") as null, redirect_stdout(null), redirect_stderr(null):
            status = main(["predict", str(folder), "--input", str(folder / "in.csv")])
        assert status == 0

    return run


def tables(folder):
    import pyarrow as pa

    from kimcnn_tf import TextClassifier

    classifier = TextClassifier.load(folder)
    return lambda texts: classifier.predict_table(pa.table({"text": texts}))


def saved_model(folder):
    import serving

    return in_batches(serving.served(str(folder / "1"))["serving_default"])


def onnx(folder):
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)

    def predict(texts):
        utf8 = np.array([text.encode() for text in texts]).view(np.uint8)
        session.run(None, {"utf8": utf8.reshape(len(texts), -1)})

    return in_batches(predict)


INTERFACES = {
    "Python": python,
    "`predict --input`": command,
    "`predict_table`": tables,
    "SavedModel": saved_model,
    "ONNX": onnx,
    "`explain`": explain,
}


def cpu_seconds(run, texts):
    start = time.process_time()
    run(texts)
    return time.process_time() - start


def measure(name, out, inputs):
    """Return the CPU seconds for each megabyte of each input, and the peak megabytes."""
    costs = {}
    for language, own_inputs in inputs.items():
        run = INTERFACES[name](out / language)
        run(["a text to warm up with"])
        fixed = min(cpu_seconds(run, ["a"]) for _ in range(2))
        for kind, texts in own_inputs.items():
            megabytes = sum(len(text.encode()) for text in texts) / 1e6
            repeats = 10 if name == "`predict --input`" else 1  # to stand out from the loading
            costs[language, kind] = (
                (cpu_seconds(run, texts * repeats) - fixed) / megabytes / repeats
            )
    return costs, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def train(rows, folder):
    from kimcnn_tf import TextClassifier

    classifier = TextClassifier().fit(rows.texts[:TRAINING_ROWS], rows.labels[:TRAINING_ROWS])
    classifier.save(folder)
    classifier.export_onnx(folder / "model.onnx")


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(data, out):
    inputs = {}
    for language, name in FILES.items():
        rows = corpora.read_csv(data / name)
        if not (out / language / "model.onnx").exists():
            in_new_process(train, rows, out / language)
        long_texts = prose(rows.texts, SENTENCES_IN_A_LONG_TEXT)
        inputs[language] = {"short": prose(rows.texts, 1), "long": long_texts}
    kinds = [(language, kind) for language in inputs for kind in inputs[language]]
    inputs["English"] |= hard_inputs()
    print("| MB/s | " + " | ".join([*map(", ".join, kinds), *HARD, "Peak MB"]) + " |")
    print("|---" * (len(kinds) + len(HARD) + 2) + "|")
    for name in INTERFACES:
        costs, peak = in_new_process(measure, name, out, inputs)
        cells = [f"{1 / costs[kind]:.3g}" for kind in kinds]
        cells += [f"{costs['English', kind] / costs['English', 'short']:.1f}×" for kind in HARD]
        print(f"| {name} | {' | '.join(cells)} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
