"""The default model over several seeds, to tell a real change from chance.

Usage: python benchmarks/tasks.py DATA OUT [--tasks ...] [--seeds N]

Each run is kept in OUT and never repeated, so use a new folder after a change to the code. The
table is of all the runs there, so `--seeds 0` only prints it. The seed changes the training, and
never the rows. `corpora.py` lists the files in DATA.
"""

import argparse
import json
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path

import corpora
from corpora import Rows, Task

from kimcnn_tf import TextClassifier

SENTENCES_IN_PARAGRAPH = 8
NEUTRAL = "27"  # GoEmotions's label for no emotion


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A task, with the unlabelled texts that it needs."""

    task: Task
    unlabelled: list | None = None


def trec300(folder):
    """Return TREC with 300 random training rows."""
    splits = corpora.catalogue("trec")
    train = corpora.split(Rows.from_examples(splits.train), train_size=300).train
    return Experiment(task=Task(train=train, test=Rows.from_examples(splits.test)))


def paragraphs(folder):
    """Return paragraphs that are each joined from MR's sentences of one class."""
    sentences = Rows.from_examples(corpora.catalogue("mr").train)
    texts = []
    labels = []
    for label in sorted(set(sentences.labels)):
        pairs = zip(sentences.texts, sentences.labels, strict=True)
        of_class = [text for text, its_label in pairs if its_label == label]
        for end in range(SENTENCES_IN_PARAGRAPH, len(of_class) + 1, SENTENCES_IN_PARAGRAPH):
            texts.append(" ".join(of_class[end - SENTENCES_IN_PARAGRAPH : end]))
            labels.append(label)
    rows = Rows(texts=texts, labels=labels)
    return Experiment(task=corpora.split(rows, test_size=0.1, stratify=labels))


def goemotions(folder):
    """Return all of GoEmotions, which is multi-label."""
    return Experiment(task=corpora.goemotions(folder))


def goemotions800(folder):
    """Return GoEmotions's rows with exactly one emotion, with 800 random training rows."""

    def with_one_emotion(rows):
        has_one = [len(labels) == 1 and labels != [NEUTRAL] for labels in rows.labels]
        kept = rows.take([index for index in range(len(rows)) if has_one[index]])
        return replace(kept, labels=[label for (label,) in kept.labels])

    task = corpora.goemotions(folder)
    train = corpora.split(with_one_emotion(task.train), train_size=800).train
    return Experiment(task=Task(train=train, test=with_one_emotion(task.test)))


def waimai200(folder):
    """Return the Chinese reviews, with 200 random training rows."""
    task = corpora.waimai(folder)
    return Experiment(task=replace(task, train=corpora.split(task.train, train_size=200).train))


def waimai200_teacher(folder):
    """Return the same with the default teacher, which labels the other training texts."""
    task = corpora.waimai(folder)
    parts = corpora.split(task.train, train_size=200)
    return Experiment(task=replace(task, train=parts.train), unlabelled=parts.test.texts)


DEFAULT_TASKS = {"trec300": trec300, "paragraphs": paragraphs, "goemotions": goemotions}
TASKS = DEFAULT_TASKS | {
    "goemotions800": goemotions800,
    "waimai200": waimai200,
    "waimai200_teacher": waimai200_teacher,
}


def measure(experiment, seed):
    """Train and score one model, and return what its result file holds."""
    train = experiment.task.train
    test = experiment.task.test
    start = time.process_time()
    classifier = TextClassifier(seed=seed)
    classifier.fit(train.texts, train.labels, unlabelled=experiment.unlabelled)
    scores = classifier.evaluate(test.texts, test.labels)
    cpu = time.process_time() - start
    return {"accuracy": scores["accuracy"], "macro_f1": scores["macro_f1"], "cpu": cpu}


def mean_and_deviation(shares):
    """Return the mean in percent, with the sample standard deviation if there are several."""
    mean = f"{100 * statistics.mean(shares):.1f}"
    if len(shares) == 1:
        return mean
    return f"{mean} ± {100 * statistics.stdev(shares):.1f}"


def print_table(folder):
    """Print the runs in a folder as Markdown, with a row for each task."""
    print("| Task | Seeds | Accuracy | Macro-F1 | CPU s |\n|---|---|---|---|---|")
    for name in TASKS:
        runs = [json.loads(path.read_text()) for path in folder.glob(f"{name}-*.json")]
        if runs:
            accuracy = mean_and_deviation([run["accuracy"] for run in runs])
            macro_f1 = mean_and_deviation([run["macro_f1"] for run in runs])
            cpu = statistics.mean(run["cpu"] for run in runs)
            print(f"| {name} | {len(runs)} | {accuracy} | {macro_f1} | {cpu:.0f} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("out", type=Path, help="the folder that keeps the runs")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=DEFAULT_TASKS)
    parser.add_argument("--seeds", type=int, default=5, help="the number of seeds, from 0")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.tasks:
        for seed in range(args.seeds):
            path = args.out / f"{name}-{seed}.json"
            if path.exists():
                continue
            result = json.dumps(measure(TASKS[name](args.data), seed))
            path.write_text(result)
            print(f"{path.stem}: {result}", flush=True)
    print_table(args.out)


if __name__ == "__main__":
    main()
