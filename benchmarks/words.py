"""The default model on words as people type them: stretched, joined, numbered or disguised.

Usage: python benchmarks/words.py DATA WORDS

WORDS has a folder for each case, with train.csv and test.csv. It also has hashtags.csv, which a
model of TweetEval's emotions is scored on, and short-replies.csv, which is scored on itself.
`corpora.py` lists the files in DATA.
"""

import sys
from pathlib import Path

import corpora
from corpora import Task, read_csv

from kimcnn_tf import TextClassifier


def tasks(data, words):
    """Yield each case's name and its rows."""
    for folder in sorted(filter(Path.is_dir, words.iterdir())):
        train = read_csv(folder / "train.csv")
        yield folder.name, Task(train=train, test=read_csv(folder / "test.csv"))
    emotions = corpora.published_splits(data, "typed/tweets-emotion-").train
    yield "hashtags", Task(train=emotions, test=read_csv(words / "hashtags.csv"))
    replies = read_csv(words / "short-replies.csv")
    yield "short-replies", Task(train=replies, test=replies)


if __name__ == "__main__":
    print("| Case | Test rows | Accuracy |\n|---|---|---|")
    for name, task in tasks(*map(Path, sys.argv[1:3])):
        classifier = TextClassifier().fit(task.train.texts, task.train.labels)
        accuracy = classifier.score(task.test.texts, task.test.labels)
        print(f"| {name} | {len(task.test)} | {100 * accuracy:.1f} |", flush=True)
