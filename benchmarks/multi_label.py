"""Multi-label intents (NLU++, banking), beside a balanced TF-IDF model.

Usage: python benchmarks/multi_label.py DATA OUT [--runs N]

DATA has nlupp/train.jsonl and nlupp/test.jsonl. A run's number draws its 200 rows and seeds the
model. Each run is kept in OUT and never repeated.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from names import kept
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer

from kimcnn_tf import TextClassifier

SIZES = {"200": 200, "all": None}


def read(path):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    return [row["text"] for row in rows], [row["label"] for row in rows]


def balanced_tfidf():
    """Return a balanced logistic regression for each class, on word and character n-grams."""
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    regression = LogisticRegression(C=10, class_weight="balanced", solver="liblinear")
    return make_pipeline(features, OneVsRestClassifier(regression))


def measure(folder, size, seed):
    """Return the micro-F1 and the macro-F1 of kimcnn, and then of TF-IDF, in percent."""
    all_texts, all_labels = read(folder / "nlupp/train.jsonl")
    test_texts, test_labels = read(folder / "nlupp/test.jsonl")
    binarizer = MultiLabelBinarizer().fit(all_labels + test_labels)
    rows = np.random.default_rng(seed).permutation(len(all_texts))[:size]
    texts = [all_texts[row] for row in rows]
    labels = [all_labels[row] for row in rows]

    classifier = TextClassifier(seed=seed).fit(texts, labels)
    ours = binarizer.transform([each["labels"] for each in classifier.classify(test_texts)])
    theirs = balanced_tfidf().fit(texts, binarizer.transform(labels)).predict(test_texts)
    y_true = binarizer.transform(test_labels)
    return [
        100 * f1_score(y_true, y_pred, average=average, zero_division=0)
        for y_pred in (ours, theirs)
        for average in ("micro", "macro")
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("out", type=Path, help="the folder that keeps the runs")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    print(f"| Labels | Micro-F1 | Macro-F1 | TF-IDF's micro-F1 | Its macro-F1 |\n{'|---' * 5}|")
    for name, size in SIZES.items():
        results = [
            kept(args.out / f"nlupp-{name}-{seed}.json", measure, args.data, size, seed)
            for seed in range(args.runs)
        ]
        means = " | ".join(f"{mean:.1f}" for mean in np.mean(results, axis=0))
        print(f"| {name} | {means} |", flush=True)


if __name__ == "__main__":
    main()
