"""Accuracy against the number of labels, with the other training texts unlabelled.

Usage: python benchmarks/labels.py DATA OUT [clinc150] [mr] [chart]

Each run is kept in OUT and never repeated. `chart` draws OUT/labels.png and times the predictors
for it, so run it on a quiet machine. `corpora.py` lists the files in DATA.
"""

import json
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import peers

# isort: split
import accuracy
import corpora
import numpy as np

from kimcnn_tf import TextClassifier
from kimcnn_tf.config import DEFAULT_TEACHER, resolve
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.teachers.distiller import TeacherInputs
from kimcnn_tf.teachers.transformer import Transformer
from kimcnn_tf.writing import atomic_write

TITLES = {"clinc150": "CLINC150: 150 intents", "mr": "MR: movie reviews"}
NUM_LABELS = {"clinc150": (450, 1500, 4500), "mr": (100, 500, 2000)}
SEED = 0
LEGEND = {
    "tfidf": "TF-IDF",
    "alone": "kimcnn alone",
    "teacher": "Transformer (the teacher)",
    "student": "kimcnn with the teacher",
}
COLOURS = {"tfidf": "#999", "alone": "#7fb2e5", "teacher": "#e08a2e", "student": "#1460b4"}
BATCH = 256
ROUNDS = 7


@dataclass(frozen=True, kw_only=True)
class Run:
    """The test accuracies of one run, in percent. `LEGEND` says what each is."""

    tfidf: float
    alone: float
    teacher: float
    student: float


def load_task(name, folder):
    """Return all of CLINC150, or the first fold of MR."""
    if name == "clinc150":
        return corpora.clinc150(folder)
    return accuracy.load_task("mr", folder, run=0)


def measure(task, num_labels):
    """Train each model on some of a task's labels, and return the run and the student."""
    chosen = sorted(corpora.balanced_sample(task.train.labels, num_labels, SEED))
    few = task.train.take(chosen)
    backlog = task.train.without(chosen).texts
    test = task.test
    tfidf = peers.tfidf(few.texts, few.labels)
    alone = TextClassifier(seed=SEED).fit(few.texts, few.labels)
    student = TextClassifier(seed=SEED).fit(few.texts, few.labels, unlabelled=backlog)

    # The teacher as the student had it, without the dev rows' labels.
    classes = student.classes_.tolist()
    splits = Splits("few", as_examples(few.texts, few.labels)).with_dev(classes, SEED)
    distiller = TeacherInputs(unlabelled=backlog).distiller(splits, resolve())
    teacher = distiller.pseudo_label(splits, classes, Output.SOFTMAX)
    teacher_labels = student.classes_[teacher.predict_proba(test.texts).argmax(axis=1)]

    run = Run(
        tfidf=100 * tfidf.score(test.texts, test.labels),
        alone=100 * alone.score(test.texts, test.labels),
        teacher=100 * float(np.mean(teacher_labels == test.labels)),
        student=100 * student.score(test.texts, test.labels),
    )
    return run, student


def kept_run(name, num_labels, data, out):
    """Return a task's run with this many labels, after making it if it is not yet kept."""
    path = out / f"{name}-{num_labels}-{SEED}.json"
    if not path.exists():
        run, student = measure(load_task(name, data), num_labels)
        if name == "mr" and not (out / "student").exists():
            student.save(out / "student")  # for the chart's speeds
        with atomic_write(path) as file:
            file.write(json.dumps(asdict(run)).encode())
    return Run(**json.loads(path.read_text()))


def print_rows(name, data, out):
    """Print a task's rows of the Markdown table."""
    for num_labels in NUM_LABELS[name]:
        scores = asdict(kept_run(name, num_labels, data, out))
        cells = " | ".join(f"{score:.1f}" for score in scores.values())
        print(f"| {name} | {num_labels:,} | {cells} |", flush=True)


def texts_per_second(predict, texts):
    start = time.perf_counter()
    for first in range(0, len(texts), BATCH):
        predict(texts[first : first + BATCH])
    return len(texts) / (time.perf_counter() - start)


def measure_speeds(data, out):
    """Return each predictor's texts a second, from MR's raw strings, in batches."""
    train = load_task("mr", data).train
    texts = np.random.default_rng(0).permutation(train.texts).tolist()
    predictors = {
        "TF-IDF": peers.tfidf(train.texts, train.labels).predict,
        "fastText": peers.fasttext_model(train.texts, train.labels).predict,
        "kimcnn": TextClassifier.load(out / "student").predict,
    }
    rounds = [
        {name: texts_per_second(predict, texts) for name, predict in predictors.items()}
        for _ in range(ROUNDS)
    ]
    encoder = Transformer(DEFAULT_TEACHER)._model  # called directly, or the cache would be timed
    rates = {"Transformer": texts_per_second(encoder, texts[:512])}
    for name in predictors:
        rates[name] = np.median([one_round[name] for one_round in rounds])
    print(" | ".join(f"{name} {rate:,.0f} texts/s" for name, rate in rates.items()))
    return rates


def draw_accuracies(axes, name, data, out):
    """Draw a line for each model, against the number of labels."""
    sizes = NUM_LABELS[name]
    runs = [kept_run(name, num_labels, data, out) for num_labels in sizes]
    for model, colour in COLOURS.items():
        axes.plot(sizes, [getattr(run, model) for run in runs], "o-", color=colour)
    axes.set(xscale="log", title=TITLES[name], xlabel="labelled texts", ylabel="test accuracy (%)")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()


def draw_speeds(axes, rates):
    """Draw a bar for each predictor, with its speed to two significant digits."""
    colours = [COLOURS["teacher"], COLOURS["tfidf"], "#555", COLOURS["student"]]
    bars = axes.barh(rates.keys(), rates.values(), color=colours)
    rounded = [float(f"{rate:.2g}") for rate in rates.values()]
    axes.bar_label(bars, [f"{rate:,.0f}" for rate in rounded], padding=3)
    axes.set(title=f"Texts a second, in batches of {BATCH}", xticks=[])
    axes.set_xlim(0, 1.3 * max(rounded))


def chart(data, out):
    """Draw accuracy against labels for each task, and the speeds beside them."""
    import matplotlib.pyplot as plt

    figure, panels = plt.subplot_mosaic(
        [[*NUM_LABELS, "speed"]], figsize=(10, 3.6), layout="constrained"
    )
    for name in NUM_LABELS:
        draw_accuracies(panels[name], name, data, out)
    figure.legend(LEGEND.values(), frameon=False, loc="outside lower left", ncols=len(LEGEND))
    draw_speeds(panels["speed"], measure_speeds(data, out))
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out / "labels.png", dpi=110)


def main():
    data = Path(sys.argv[1])
    out = Path(sys.argv[2])
    out.mkdir(parents=True, exist_ok=True)
    for part in sys.argv[3:] or [*NUM_LABELS, "chart"]:
        if part == "chart":
            chart(data, out)
        else:
            print_rows(part, data, out)


if __name__ == "__main__":
    main()
