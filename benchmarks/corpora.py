"""The benchmarks' data sets, as lists of strings.

A data folder holds these files:

    ag_news/test.csv.gz                 title, description, label
    clinc150/{train,dev,test}.csv       text, label
    clinc150/out-of-scope-{dev,test}.txt
    goemotions/{train,test}.tsv         as published
    languages/NAME-{train,test}.csv.gz  text, label; `accuracy.py` has the names
    ohsumed/{train,test}.csv.gz         text, label
    typed/{titles,tweets-emotion}-{train,test}.csv.gz
    waimai/waimai_10k.csv               as published
"""

import csv
import gzip
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import train_test_split


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Texts, each with a label or, in multi-label data, a list of labels."""

    texts: list
    labels: list

    @classmethod
    def from_examples(cls, examples):
        """Return the rows of one of `load_dataset`'s splits."""
        return cls(texts=[text.decode() for text in examples.texts], labels=list(examples.labels))

    @property
    def multi_label(self):
        return isinstance(self.labels[0], list)

    def take(self, indices):
        """Return the rows at these indices."""
        texts = [self.texts[index] for index in indices]
        return Rows(texts=texts, labels=[self.labels[index] for index in indices])

    def without(self, indices):
        """Return all rows but those at these indices."""
        return self.take(np.setdiff1d(np.arange(len(self)), indices))

    def __add__(self, other):
        return Rows(texts=self.texts + other.texts, labels=self.labels + other.labels)

    def __len__(self):
        return len(self.texts)


@dataclass(frozen=True, kw_only=True)
class Task:
    """Rows to train on and rows to score, with the data set's own dev rows if they are used."""

    train: Rows
    test: Rows
    dev: Rows | None = None


def split(rows, seed=0, **options):
    """Divide rows at random. The options are those of scikit-learn's `train_test_split`."""
    train, test = train_test_split(np.arange(len(rows)), random_state=seed, **options)
    return Task(train=rows.take(train), test=rows.take(test))


def balanced_sample(labels, size, seed):
    """Return the indices of `size` random rows, equally many of each class."""
    rng = np.random.default_rng(seed)
    classes, class_ids = np.unique(labels, return_inverse=True)
    indices = []
    for class_id in range(len(classes)):
        shuffled = rng.permutation(np.flatnonzero(class_ids == class_id))
        indices += shuffled[: size // len(classes)].tolist()
    return indices


def read_csv(path, text_columns=("text",)):
    """Return the rows of a CSV file, which may be gzipped, with its text columns joined."""
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rt", encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    texts = [" ".join(record[column] for column in text_columns) for record in records]
    return Rows(texts=texts, labels=[record["label"] for record in records])


def catalogue(name):
    """Return the splits of one of the paper's data sets."""
    from kimcnn_tf.data.catalogue import load_dataset  # here, because it starts TensorFlow

    return load_dataset(name)


def ag_news(folder):
    """Return AG News's 7,600 published test rows, with a fifth of them held out."""
    rows = read_csv(folder / "ag_news/test.csv.gz", text_columns=("title", "description"))
    return split(rows, test_size=0.2, stratify=rows.labels)


def clinc150(folder):
    """Return CLINC150's published splits, without the out-of-scope texts."""
    return Task(
        train=read_csv(folder / "clinc150/train.csv"),
        dev=read_csv(folder / "clinc150/dev.csv"),
        test=read_csv(folder / "clinc150/test.csv"),
    )


def goemotions(folder):
    """Return GoEmotions's published training and test splits, which are multi-label."""

    def read(part):
        with (folder / f"goemotions/{part}.tsv").open(encoding="utf-8", newline="") as file:
            records = list(csv.DictReader(file, ["text", "labels", "id"], dialect="excel-tab"))
        labels = [record["labels"].split(",") for record in records]
        return Rows(texts=[record["text"] for record in records], labels=labels)

    return Task(train=read("train"), test=read("test"))


def ohsumed(folder):
    """Return Ohsumed's abstracts with one class, in their published splits."""
    return published_splits(folder, "ohsumed/")


def published_splits(folder, prefix):
    """Return the rows of PREFIXtrain.csv.gz and PREFIXtest.csv.gz."""
    train = read_csv(folder / f"{prefix}train.csv.gz")
    return Task(train=train, test=read_csv(folder / f"{prefix}test.csv.gz"))


def waimai(folder):
    """Return the Chinese takeaway reviews, with a tenth held out."""
    rows = read_csv(folder / "waimai/waimai_10k.csv", text_columns=("review",))
    return split(rows, test_size=0.1, stratify=rows.labels)
