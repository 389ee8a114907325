"""Training from class names alone, beside the plain cosine similarity to the names.

Usage: python benchmarks/names.py DATA OUT [--tasks ...] [--runs N]

Each run is kept in OUT and never repeated. The table is of all the runs there, so `--runs 0` only
prints it. `corpora.py` lists the files in DATA. The default teacher reads the bare names.

No label is used but to score. The cosine, the teacher and the student are all scored on the
backlog, and the student on test texts too. A run's number seeds the student and, where the class
sizes are spread, their draw. The teacher's settings were chosen on CLINC150's dev rows, which no
task here uses.
"""

import argparse
import itertools
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import corpora
import numpy as np
from corpora import Rows, Task

from kimcnn_tf import TextClassifier
from kimcnn_tf.config import DEFAULT_TEACHER
from kimcnn_tf.data.class_names import as_class_names
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.distillation.teachers import EncoderTeacher
from kimcnn_tf.distillation.transformer import Transformer
from kimcnn_tf.writing import atomic_write

TASKS = {
    "clinc": "CLINC150",
    "ag_news": "AG News",
    "clinc_spread": "CLINC150, class sizes spread 1 to 10",
    "mr": "MR",
}
SCORES = {
    "cosine": "Cosine, on the backlog",
    "teacher": "Teacher, on the backlog",
    "student": "Student, on the backlog",
    "student_test": "Student, on test texts",
}
AG_NEWS_BACKLOG = 3000  # of its 7,600 published test rows; the others are the test texts
MR_BACKLOG = 2000  # of its 10,662 rows, likewise
SMALLEST_SHARE = 0.1  # of its rows that the smallest class keeps, where sizes are spread


@dataclass(frozen=True, kw_only=True)
class Run:
    """The accuracies of one run, in percent. `SCORES` says what each is."""

    backlog_rows: int
    test_rows: int
    cosine: float
    teacher: float
    student: float
    student_test: float


def load_task(name, folder, seed):
    """Return a task whose training rows are the backlog."""
    if name == "ag_news":
        rows = corpora.read_csv(folder / "ag_news/test.csv.gz", ("title", "description"))
        return split_off_backlog(rows, AG_NEWS_BACKLOG)
    if name == "mr":
        return split_off_backlog(Rows.from_examples(corpora.catalogue("mr").train), MR_BACKLOG)
    task = corpora.clinc150(folder)
    if name == "clinc_spread":
        return Task(train=spread_sizes(task.train, seed), test=spread_sizes(task.test, seed))
    return task


def split_off_backlog(rows, size):
    """Return a fixed random sample as the backlog, and the other rows as the test texts."""
    order = np.random.default_rng(0).permutation(len(rows))
    return Task(train=rows.take(order[:size]), test=rows.take(order[size:]))


def spread_sizes(rows, seed):
    """Keep from a tenth to all of each class's rows. A seed gives each class the same share."""
    rng = np.random.default_rng(seed)
    classes, class_ids = np.unique(rows.labels, return_inverse=True)
    shares = rng.permutation(np.linspace(SMALLEST_SHARE, 1, len(classes)))
    kept = []
    for class_id, share in enumerate(shares):
        shuffled = rng.permutation(np.flatnonzero(class_ids == class_id))
        kept += shuffled[: round(share * len(shuffled))].tolist()
    return rows.take(kept)


def measure(task, seed):
    """Train from the names of a task's classes and from its backlog, and return the run."""
    backlog = task.train
    classes = sorted(set(backlog.labels))
    class_names = as_class_names(classes)

    def backlog_accuracy(class_scores):
        predictions = np.array(classes)[class_scores.argmax(axis=1)]
        return 100 * float(np.mean(predictions == np.array(backlog.labels)))

    encoder = Transformer(DEFAULT_TEACHER)
    cosines = encoder.outputs(backlog.texts) @ encoder.outputs(class_names.phrases(classes)).T
    teacher = EncoderTeacher(encoder, classes, multi_label=False, class_names=class_names)
    pseudo_labels = teacher.fit_predict_proba(Examples.collect([]), backlog.texts)
    student = TextClassifier(seed=seed).fit([], [], classes=classes, unlabelled=backlog.texts)
    return Run(
        backlog_rows=len(backlog),
        test_rows=len(task.test),
        cosine=backlog_accuracy(cosines),
        teacher=backlog_accuracy(pseudo_labels),
        student=100 * student.score(backlog.texts, backlog.labels),
        student_test=100 * student.score(task.test.texts, task.test.labels),
    )


def print_table(folder):
    """Print the means of the runs in a folder as Markdown."""
    header = ["Task", "Backlog", "Test texts", "Runs", *SCORES.values()]
    lines = [header, ["---"] * len(header)]
    for name, title in TASKS.items():
        runs = [Run(**json.loads(path.read_text())) for path in folder.glob(f"{name}-*.json")]
        if not runs:
            continue
        sizes = [f"{runs[0].backlog_rows:,}", f"{runs[0].test_rows:,}", str(len(runs))]
        means = [np.mean([getattr(run, score) for run in runs]) for score in SCORES]
        lines.append([title, *sizes, *(f"{mean:.1f}" for mean in means)])
    for cells in lines:
        print("| " + " | ".join(cells) + " |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("out", type=Path, help="the folder that keeps the runs")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    for seed, name in itertools.product(range(args.runs), args.tasks):
        path = args.out / f"{name}-{seed}.json"
        if path.exists():
            continue
        run = measure(load_task(name, args.data, seed), seed)
        with atomic_write(path) as file:
            file.write(json.dumps(asdict(run)).encode())
        print(f"{path.stem}: {run}", flush=True)
    print_table(args.out)


if __name__ == "__main__":
    main()
