"""The default settings on data as users have it: what a run says, and what is true on new texts.

Usage: python benchmarks/rough.py DATA OUT [--cases ...]

Each case runs the command on files that are made from real texts. Its line is kept in OUT, and is
never repeated. `corpora.py` lists the files in DATA.
"""

import argparse
import csv
import http.server
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import corpora
import numpy as np
from corpora import Rows

from kimcnn_tf import TextClassifier

FILLER_WORDS = 1100
NUM_INTENTS = 30


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *zip(rows.texts, rows.labels, strict=True)])
    return path


def train(scratch, rows, *flags, environment=None):
    """Run `kimcnn train` on some rows, and return the finished process."""
    command = [sys.executable, "-m", "kimcnn_tf", "train", "--json", "--out", scratch / "model"]
    command += ["--data", write(scratch / "train.csv", rows), *flags]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)


def reviews(data, count):
    """Return some of MR's sentences to train on, and all the others."""
    lines = (data / "rt-polarity.all").read_bytes().decode("latin-1").strip().split("\n")
    rows = Rows(texts=[line[2:] for line in lines], labels=[line[0] for line in lines])
    return corpora.split(rows, train_size=count)


def intents(data):
    """Return the training and test rows of some of CLINC150's intents."""
    task = corpora.clinc150(data)
    chosen = set(
        np.random.default_rng(0).choice(sorted(set(task.train.labels)), NUM_INTENTS, False)
    )

    def of_chosen(rows):
        return rows.take([i for i, label in enumerate(rows.labels) if label in chosen])

    return corpora.Task(train=of_chosen(task.train), test=of_chosen(task.test))


def said_and_true(scratch, process, test):
    """Return a run's own accuracy, and its model's on new texts."""
    scores = json.loads(process.stdout)["scores"]
    low, high = scores["accuracy_interval"]
    true = TextClassifier.load(scratch / "model").score(test.texts, test.labels)
    return f"Accuracy {scores['accuracy']:.0%} ({low:.0%} to {high:.0%})", f"{true:.0%}"


def copies(data, scratch):
    """Each of 2,000 reviews occurs three times; `--precision 0.9`"""
    task = reviews(data, 2000)
    process = train(scratch, task.train + task.train + task.train, "--precision", 0.9)
    said, true = said_and_true(scratch, process, task.test)
    claimed = json.loads(process.stdout)["hand_off"]["precision"]
    reached = TextClassifier.load(scratch / "model").evaluate(task.test.texts, task.test.labels)
    return f"{said}, precision {claimed:.0%}", f"{true} and {reached['precision']:.0%}"


def references(data, scratch):
    """The copies of 1,000 reviews differ by a reference number"""
    task = reviews(data, 1000)
    rows = task.train + task.train + task.train
    numbers = np.random.default_rng(0).integers(10**4, 10**6, len(rows))
    texts = [f"{text} Ref #{number}" for text, number in zip(rows.texts, numbers, strict=True)]
    return said_and_true(scratch, train(scratch, replace(rows, texts=texts)), task.test)


def numbers(data, scratch):
    """Phone numbers against order ids, 200 rows"""
    rng = np.random.default_rng(0)

    def draw(count):
        labels = rng.choice(["phone", "order"], count).tolist()
        ids = {
            "phone": lambda: rng.integers(10**9, 10**10),
            "order": lambda: f"K{rng.integers(10**5, 10**6)}",
        }
        templates = rng.choice(["{}", "try {}", "mine is {}"], count)
        texts = [text.format(ids[label]()) for text, label in zip(templates, labels, strict=True)]
        return Rows(texts=texts, labels=labels)

    return said_and_true(scratch, train(scratch, draw(200)), draw(500))


def few_rows(data, scratch):
    """80 reviews"""
    task = reviews(data, 80)
    said, true = said_and_true(scratch, train(scratch, task.train), task.test)
    classifier = TextClassifier.load(scratch / "model")
    scores = classifier.predict_proba(task.test.texts).max(axis=1)
    return said, f"{true}, at a mean score of {scores.mean():.0%}"


def long_tickets(data, scratch):
    """Requests in 30 classes, before or after 1,100 words of filler"""
    task = intents(data)
    filler = " ".join(reviews(data, 10).test.texts).split()
    rng = np.random.default_rng(0)

    def padded(rows):
        texts = []
        for text in rows.texts:
            start = rng.integers(len(filler) - FILLER_WORDS)
            parts = [text, " ".join(filler[start : start + FILLER_WORDS])]
            texts.append("\n".join(rng.permutation(parts)))
        return replace(rows, texts=texts)

    test = write(scratch / "test.csv", padded(task.test))
    rows = padded(corpora.split(task.train, train_size=1500).train)
    run = json.loads(train(scratch, rows, "--test", test).stdout)
    scores = f"{run['scores']['accuracy']:.0%}; TF-IDF gets {run['baseline_accuracy']:.0%}"
    return "Reads the whole text", scores


def cards(data, scratch):
    """Each of 1,800 tickets holds a card number and a made-up name"""
    rows = corpora.split(intents(data).train, train_size=1800).train
    rng = np.random.default_rng(0)
    secrets = [
        (f"4{rng.integers(10**14, 10**15)}", "".join(rng.choice(list("bcdfgaeiou"), 9)))
        for _ in rows.texts
    ]
    texts = [
        f"{text} card {c} - {name}" for text, (c, name) in zip(rows.texts, secrets, strict=True)
    ]
    version = Path(json.loads(train(scratch, replace(rows, texts=texts)).stdout)["path"])
    content = b"".join(path.read_bytes() for path in version.rglob("*") if path.is_file())
    stored = set(re.findall(rb"4\d{15}|[a-z]{9}", content))
    found = [
        sum(secret.encode() in stored for secret in kind) for kind in zip(*secrets, strict=True)
    ]
    return "Saves a version", f"It holds {found[0]} cards and {found[1]} names"


def refusal(scratch, process):
    num_versions = len(list(scratch.glob("model/[0-9]*")))
    return f"Exits with status {process.returncode}", f"{num_versions} versions"


def precision(data, scratch):
    """`--precision 0.99` on 200 rows"""
    return refusal(scratch, train(scratch, reviews(data, 200).train, "--precision", 0.99))


def hub_down(data, scratch):
    """The hub answers 503"""

    class Unavailable(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass  # a line for each request would break the table

    with http.server.HTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(scratch)}
        process = train(scratch, reviews(data, 500).train, environment=os.environ | hub)
        server.shutdown()
    return refusal(scratch, process)


CASES = {
    case.__name__: case
    for case in (copies, references, numbers, few_rows, long_tickets, cards, precision, hub_down)
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("out", type=Path, help="the folder that keeps the results")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    print("| Situation | The run | On new texts, or on disk |\n|---|---|---|")
    for name in args.cases:
        path = args.out / f"rough-{name}.txt"
        if not path.exists():
            with tempfile.TemporaryDirectory() as scratch:
                cells = CASES[name](args.data, Path(scratch))
            path.write_text(f"| {' | '.join([CASES[name].__doc__, *cells])} |")
        print(path.read_text(), flush=True)


if __name__ == "__main__":
    main()
