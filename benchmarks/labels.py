"""Accuracy against the number of labels, with the other training texts unlabelled.

Usage: python benchmarks/labels.py DATA_FOLDER OUT_FOLDER [clinc150] [mr] [chart]

Each fit is kept in OUT_FOLDER, so a second run goes on. `chart` times the predictors, so run it on
a quiet machine.
"""

import json
import sys
import time
from pathlib import Path

import peers

# isort: split
import corpora
import numpy as np

from kimcnn_tf import TextClassifier
from kimcnn_tf.config import DEFAULT_TEACHER
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.catalogue import load_dataset
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.distillation.distiller import Distiller
from kimcnn_tf.distillation.transformer import Transformer, _encode

# The number of labels, and of runs with that many.
RUNS = {"clinc150": {1500: 3, 450: 1, 4500: 1}, "mr": {500: 3, 100: 1, 2000: 1}}
NAMES = "TF-IDF", "CNN alone", "Teacher", "Student"


def task(name, seed):
    """Return the training texts and labels, and the test texts and labels."""
    if name == "clinc150":
        clinc = corpora.clinc150(DATA)
        return (clinc.train.texts, clinc.train.labels), (clinc.test.texts, clinc.test.labels)
    fold = list(load_dataset("mr").folds(10, seed=0))[seed]
    return peers.decoded(fold.train), peers.decoded(fold.test)


def measure(name, size, seed):
    """Return the test accuracy of each of `NAMES`, with `size` labelled texts."""
    (texts, labels), test = task(name, seed)
    chosen = set(corpora.balanced_sample(labels, size, seed))
    few = [[column[i] for i in sorted(chosen)] for column in (texts, labels)]
    backlog = [text for i, text in enumerate(texts) if i not in chosen]
    student = TextClassifier(seed=seed).fit(*few, unlabelled=backlog)
    # The teacher as the student had it, without the dev rows' labels.
    classes = student.classes_.tolist()
    splits = Splits(name, as_examples(*few)).with_dev(classes, seed)
    lesson = Distiller.prepare(None, backlog, len(backlog)).pseudo_label(splits, classes, False)
    scores = (
        peers.tfidf(*few).score(*test),
        TextClassifier(seed=seed).fit(*few).score(*test),
        np.mean(student.classes_[lesson.predict_proba(test[0]).argmax(axis=1)] == test[1]),
        student.score(*test),
    )
    if (name, size, seed) == ("mr", 500, 0):
        student.save(OUT / "student")
    return dict(zip(NAMES, 100 * np.array(scores), strict=True))


def results(name):
    """Yield each number of labels with its mean accuracies, measuring the runs not yet kept."""
    for size, runs in RUNS[name].items():
        paths = [OUT / f"{name}-{size}-{seed}.json" for seed in range(runs)]
        for seed, path in enumerate(paths):
            if not path.exists():
                path.write_text(json.dumps(measure(name, size, seed)))
        scores = np.array([list(json.loads(path.read_text()).values()) for path in paths])
        print(name, size, *scores.mean(0).round(1), scores[:, -1].round(1), sep=" | ", flush=True)
        yield size, scores.mean(axis=0)


def speeds():
    """Return each predictor's texts a second, from MR's raw strings, in batches of 256."""
    train, _ = task("mr", 0)
    texts = np.random.default_rng(0).permutation(train[0]).tolist()
    quick = {
        "TF-IDF": peers.tfidf(*train).predict,
        "fastText": peers.fasttext_model(*train).predict,
        "CNN": TextClassifier.load(OUT / "student").predict,
    }

    def rate(predict, count):
        began = time.perf_counter()
        for start in range(0, count, 256):
            predict(texts[start : start + 256])
        return count / (time.perf_counter() - began)

    rounds = [[rate(predict, len(texts)) for predict in quick.values()] for _ in range(7)]
    encoder = Transformer(DEFAULT_TEACHER)._model  # called directly, or the cache would be timed
    rates = {"Teacher": rate(lambda batch: _encode(encoder, batch), 512)}
    rates |= zip(quick, np.median(rounds, axis=0), strict=True)
    print(*(f"{name} {rate:,.0f} texts/s" for name, rate in rates.items()), sep=" | ")
    return rates


def chart():
    """Draw accuracy against labels for each task, and the speeds beside them."""
    import matplotlib.pyplot as plt

    figure, (*panels, last) = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
    colours = dict(zip(NAMES, ("#999", "#7fb2e5", "#e08a2e", "#1460b4"), strict=True))
    titles = "CLINC150: 150 intents", "MR: movie reviews"
    for axes, name, title in zip(panels, RUNS, titles, strict=True):
        sizes, scores = zip(*sorted(results(name), key=lambda row: row[0]), strict=True)
        for label, line in zip(NAMES, np.transpose(scores), strict=True):
            axes.plot(sizes, line, "o-", label=label, color=colours[label])
        axes.set(xscale="log", title=title, xlabel="labelled texts", ylabel="test accuracy (%)")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.minorticks_off()
    legend = "TF-IDF", "kimcnn alone", "Transformer (the teacher)", "kimcnn, taught"
    figure.legend(legend, frameon=False, loc="outside lower left", ncols=4)
    rates = speeds()
    names = "Transformer", "TF-IDF", "fastText", "kimcnn"
    bars = last.barh(names, rates.values(), color=["#e08a2e", "#999", "#555", "#1460b4"])
    last.bar_label(bars, [f"{float(f'{rate:.2g}'):,.0f}" for rate in rates.values()], padding=3)
    last.set(title="Texts a second, on 2 cores", xticks=[], xlim=(0, 1.3 * max(rates.values())))
    for axes in *panels, last:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(OUT / "labels.png", dpi=110)


if __name__ == "__main__":
    DATA, OUT = map(Path, sys.argv[1:3])
    OUT.mkdir(parents=True, exist_ok=True)
    for part in sys.argv[3:] or [*RUNS, "chart"]:
        if part == "chart":
            chart()
        else:
            list(results(part))
