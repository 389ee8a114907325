"""Training from class names, on even and uneven backlogs, beside the plain cosine to the names.

Usage: python benchmarks/names.py DATA OUT [--parts ...] [--tasks ...] [--runs N]

`mixes` scores the teacher on backlogs of several shapes, from the names alone and with a few random
labels. `students` trains whole models, and scores them on test texts. Each run is kept in OUT and
never repeated. `corpora.py` lists the files in DATA.

The settings were chosen on other rows: CLINC150's dev rows, 900 test rows of Ohsumed, and 2,500
rows of AG News that are neither in its backlog nor among its test texts here.
"""

import argparse
import csv
import json
from collections import Counter
from pathlib import Path

import corpora
import numpy as np
from corpora import Rows, Task

from kimcnn_tf import TextClassifier
from kimcnn_tf.config import DEFAULT_TEACHER
from kimcnn_tf.data.arrays import as_class_names
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.teachers.kinds import EncoderTeacher
from kimcnn_tf.teachers.transformer import Transformer
from kimcnn_tf.writing import atomic_write

MIXES = ("as it is", "Zipf", "one class 80%")
TASKS = {
    "clinc": "CLINC150",
    "ag_news": "AG News",
    "ag_news_sports": "AG News, 80% sports",
    "clinc_other": "15 intents and 30% other texts, with `--other`",
    "mr": "MR",
    "mr_labeller": "MR, with `--labeller hf:facebook/bart-large-mnli`",
}
AG_NEWS_BACKLOG = slice(0, 3000)  # of its 7,600 published test rows, shuffled
AG_NEWS_TEST = slice(5500, None)
BACKLOG = slice(0, 2000)  # of MR's rows and of Ohsumed's training rows, shuffled
NUM_DRAWS = 4  # of each uneven mix; in that of 80%, each of the four largest classes has a turn
NUM_LABELS = 40
NUM_INTENTS = 15
OTHER_SHARE = 0.3
OTHER = "other"


def shuffled(rows):
    return rows.take(np.random.default_rng(0).permutation(len(rows)))


def part(rows, where):
    return rows.take(np.arange(len(rows))[where])


def load(name, folder):
    """Return a data set as a task whose training rows are the backlog."""
    if name == "ag_news":
        rows = shuffled(corpora.read_csv(folder / "ag_news/test.csv.gz", ("title", "description")))
        return Task(train=part(rows, AG_NEWS_BACKLOG), test=part(rows, AG_NEWS_TEST))
    if name == "mr":
        rows = shuffled(Rows.from_examples(corpora.catalogue("mr").train))
        return Task(train=part(rows, BACKLOG), test=part(rows, slice(BACKLOG.stop, None)))
    if name == "ohsumed":
        with (folder / "ohsumed/names.csv").open() as file:
            names = dict(csv.reader(file))
        rows = part(shuffled(corpora.ohsumed(folder).train), BACKLOG)
        named = Rows(texts=rows.texts, labels=[names[code] for code in rows.labels])
        return Task(train=named, test=named)
    return corpora.clinc150(folder)


def with_shares(rows, shares, rng):
    """Return as many rows as can be had with these shares of the classes, in a random order."""
    counts = Counter(rows.labels)
    total = min(counts[label] / share for label, share in shares.items())
    kept = []
    for label, share in shares.items():
        of_class = np.flatnonzero(np.array(rows.labels) == label)
        kept += rng.permutation(of_class)[: max(1, round(total * share))].tolist()
    return rows.take(rng.permutation(kept))


def dominated_by(label, rows, rng):
    """Return rows of which 80% have this label. The other classes keep their proportions."""
    counts = Counter(rows.labels)
    others = len(rows) - counts[label]
    shares = {each: 0.2 * count / others for each, count in counts.items()}
    return with_shares(rows, shares | {label: 0.8}, rng)


def draw_mix(rows, mix, draw):
    rng = np.random.default_rng(draw)
    by_size = [label for label, _ in Counter(sorted(rows.labels)).most_common()]
    if mix == "one class 80%":
        return dominated_by(by_size[draw], rows, rng)
    if mix == "Zipf":
        # Where the classes differ in size, the larger ones keep the larger shares.
        is_even = len(by_size) * rows.labels.count(by_size[0]) < 1.2 * len(rows)
        ranked = rng.permutation(by_size).tolist() if is_even else by_size
        return with_shares(rows, {label: 1 / rank for rank, label in enumerate(ranked, 1)}, rng)
    return rows.take(rng.permutation(len(rows)))


def measure_teacher(rows, classes):
    """Return the accuracies of the cosine, the names, some labels, and both, on the other rows."""
    class_names = as_class_names(classes)
    encoder = Transformer(DEFAULT_TEACHER)
    labelled = Examples.collect(zip(rows.texts[:NUM_LABELS], rows.labels, strict=False))
    backlog = part(rows, slice(NUM_LABELS, None))

    def teacher(train, names):
        head = EncoderTeacher(encoder, classes, Output.SOFTMAX, names)
        return head.fit_predict_proba(train, backlog.texts)

    scores = [
        encoder.outputs(backlog.texts) @ encoder.outputs(class_names.phrases(classes)).T,
        teacher(Examples.collect([]), class_names),
        teacher(labelled, None),
        teacher(labelled, class_names),
    ]
    predictions = [np.array(classes)[each.argmax(axis=1)] for each in scores]
    return [100 * float(np.mean(each == np.array(backlog.labels))) for each in predictions]


def with_other_texts(rows, intents, rng):
    """Keep the rows of some intents, and add rows of the other intents under one label."""
    is_listed = np.isin(rows.labels, intents)
    count = round(is_listed.sum() * OTHER_SHARE / (1 - OTHER_SHARE))
    others = rng.permutation(np.flatnonzero(~is_listed))[:count]
    kept = rows.take([*np.flatnonzero(is_listed), *others])
    labels = [label if label in intents else OTHER for label in kept.labels]
    return Rows(texts=kept.texts, labels=labels)


def measure_student(name, folder, seed):
    """Train from a task's names and its backlog, and return the accuracy on its test texts."""
    task = load(next(each for each in ("clinc", "ag_news", "mr") if name.startswith(each)), folder)
    splits = (task.train, task.test)
    classes = sorted(set(task.train.labels))
    classifier = TextClassifier(seed=seed)
    rng = np.random.default_rng(seed)
    if name == "ag_news_sports":
        [sports] = [label for label in classes if label.lower() == "sports"]
        splits = [dominated_by(sports, rows, rng) for rows in splits]
    if name == "clinc_other":
        classes = rng.choice(classes, NUM_INTENTS, replace=False).tolist()
        splits = [with_other_texts(rows, classes, rng) for rows in splits]
        classifier.set_params(other=OTHER)
    if name == "mr_labeller":
        classifier.set_params(labeller="hf:facebook/bart-large-mnli")
    backlog, test = splits
    classifier.fit([], [], classes=classes, unlabelled=backlog.texts)
    return 100 * classifier.score(test.texts, test.labels)


def kept(path, measure, *arguments):
    """Return the result that is stored at a path, after measuring it if there is none."""
    if not path.exists():
        result = measure(*arguments)
        with atomic_write(path) as file:
            file.write(json.dumps(result).encode())
    return json.loads(path.read_text())


def print_mixes(args):
    print(f"| Backlog | Mix | Cosine | Names | {NUM_LABELS} labels | Both |\n{'|---' * 6}|")
    for name in ("ag_news", "ohsumed", "clinc"):
        rows = load(name, args.data).train
        classes = sorted(set(rows.labels))
        for number, mix in enumerate(MIXES):
            results = []
            for draw in range(1 if (name, number) == ("clinc", 0) else NUM_DRAWS):
                path = args.out / f"mix-{name}-{number}-{draw}.json"
                results.append(kept(path, measure_teacher, draw_mix(rows, mix, draw), classes))
            means = " | ".join(f"{mean:.1f}" for mean in np.mean(results, axis=0))
            print(f"| {name} | {mix} | {means} |", flush=True)


def print_students(args):
    print("| Task | Runs | Student, on test texts |\n|---|---|---|")
    for name in args.tasks:
        results = [
            kept(args.out / f"student-{name}-{seed}.json", measure_student, name, args.data, seed)
            for seed in range(args.runs)
        ]
        print(f"| {TASKS[name]} | {args.runs} | {np.mean(results):.1f} |", flush=True)


def main():
    parts = {"mixes": print_mixes, "students": print_students}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("out", type=Path, help="the folder that keeps the runs")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.parts:
        parts[name](args)


if __name__ == "__main__":
    main()
