"""The default recipe on tasks unlike the paper's, beside TF-IDF.

Usage: python benchmarks/tasks.py FOLDER

FOLDER holds goemotions/train.tsv, goemotions/test.tsv and waimai/waimai_10k.csv, as published.
"""

import csv
import sys
from pathlib import Path

import peers

# isort: split
from sklearn.model_selection import train_test_split

from kimcnn_tf import TextClassifier
from kimcnn_tf.config import MULTILINGUAL_VECTORS
from kimcnn_tf.data.catalogue import load_dataset

MULTILINGUAL_TEACHER = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NEUTRAL = "27"  # GoEmotions's label for no emotion


def rows(path, **dialect):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, **dialect))


def pairs(examples):
    return list(zip(*peers.decoded(examples), strict=True))


def columns(data):
    return [row[0] for row in data], [row[1] for row in data]


def sample(data, size):
    return train_test_split(data, train_size=size, random_state=0)[0]


def hold_out(data):
    return train_test_split(data, test_size=0.1, stratify=columns(data)[1], random_state=0)


def paragraphs(data, size=8):
    for label in sorted(set(columns(data)[1])):
        texts = [text for text, its_label in data if its_label == label]
        for start in range(0, len(texts) - size + 1, size):
            yield " ".join(texts[start : start + size]), label


def report(name, train, test, baseline=True, unlabelled=None, **options):
    models = {"default": TextClassifier(**options).fit(*columns(train), unlabelled=unlabelled)}
    if baseline:
        models["TF-IDF"] = peers.tfidf(*columns(train))
    scores = (f"{key} {100 * model.score(*columns(test)):.1f}" for key, model in models.items())
    print(name, len(train), len(test), *scores, sep=" | ", flush=True)


def report_multi_label(name, train, test):
    train, test = ([(row[0], row[1].split(",")) for row in part] for part in (train, test))
    macro_f1 = TextClassifier().fit(*columns(train)).evaluate(*columns(test))["macro_f1"]
    score = f"macro-F1 {100 * macro_f1:.1f}"
    print(name, len(train), len(test), score, sep=" | ", flush=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    trec = load_dataset("trec")
    emotions = [
        rows(folder / f"goemotions/{part}.tsv", dialect="excel-tab") for part in ("train", "test")
    ]
    single = [[row for row in part if row[1].isdigit() and row[1] != NEUTRAL] for part in emotions]
    waimai = hold_out([row[::-1] for row in rows(folder / "waimai/waimai_10k.csv")[1:]])

    report("TREC, a sample", sample(pairs(trec.train), 300), pairs(trec.test))
    report("GoEmotions, a sample", sample(single[0], 800), single[1])
    report("Paragraphs", *hold_out(list(paragraphs(pairs(load_dataset("mr").train)))))
    report_multi_label("GoEmotions", *emotions)
    report("waimai", *waimai, baseline=False)
    report("waimai, multilingual", *waimai, baseline=False, vectors=MULTILINGUAL_VECTORS)
    few, rest = train_test_split(waimai[0], train_size=200, random_state=0)
    options = {"baseline": False, "vectors": MULTILINGUAL_VECTORS}
    report("waimai, a sample", few, waimai[1], **options)
    options |= {"teacher": MULTILINGUAL_TEACHER, "unlabelled": columns(rest)[0]}
    report("waimai, a sample, taught", few, waimai[1], **options)
