"""Typos, the hand-off, the audit and suggestions, on CLINC150.

Usage: python benchmarks/intents.py DATA_FOLDER [typos] [handoff] [audit] [suggest]

The small task is a random 29 of the intents, with 27 training rows each.
"""

import sys
from pathlib import Path

import corpora
import numpy as np
from sklearn.metrics import roc_auc_score

from kimcnn_tf import TextClassifier

NUM_INTENTS = 29
NUM_ROWS = 27 * NUM_INTENTS
NUM_SEEDS = 3
NUM_SUGGESTIONS = 150


def out_of_scope(folder, part):
    return (folder / f"clinc150/out-of-scope-{part}.txt").read_text("utf-8").splitlines()


def small_task(folder, seed, num_rows=NUM_ROWS):
    """Return the labelled rows, the other training rows, and the test rows."""
    task = corpora.clinc150(folder)
    rng = np.random.default_rng(seed)
    intents = rng.choice(sorted(set(task.train.labels)), NUM_INTENTS, replace=False)
    train = task.train.take(np.flatnonzero(np.isin(task.train.labels, intents)))
    test = task.test.take(np.flatnonzero(np.isin(task.test.labels, intents)))
    chosen = corpora.balanced_sample(train.labels, num_rows, seed)
    return train.take(chosen), train.without(chosen), test


def mistyped(text, rng):
    """Swap or drop a letter in a third of the words that have three letters or more."""
    words = text.split()
    for index, word in enumerate(words):
        if len(word) >= 3 and rng.random() < 1 / 3:
            position = rng.integers(len(word) - 1)
            middle = word[position + 1]
            if rng.random() < 0.5:
                middle += word[position]
            words[index] = word[:position] + middle + word[position + 2 :]
    return " ".join(words)


def typos(folder, seed):
    """Measure accuracy with and without typos, and how well scores tell out-of-scope texts."""
    train, _, test = small_task(folder, seed)
    rng = np.random.default_rng(seed)
    with_typos = [mistyped(text, rng) for text in test.texts]
    figures = {}
    for spelling in "on", "off":
        model = TextClassifier(spelling=spelling, seed=seed).fit(train.texts, train.labels)
        scores = model.predict_proba(test.texts + out_of_scope(folder, "test")).max(axis=1)
        is_in_scope = np.arange(len(scores)) < len(test)
        figures[f"{spelling}: clean"] = 100 * model.score(test.texts, test.labels)
        figures[f"{spelling}: typos"] = 100 * model.score(with_typos, test.labels)
        figures[f"{spelling}: AUROC"] = roc_auc_score(is_in_scope, scores)
    return figures


def handoff(folder, seed):
    """Measure abstention on all 150 intents, with the dev rows' share of out-of-scope texts."""
    task = corpora.clinc150(folder)
    dev_outside = out_of_scope(folder, "dev")
    model = TextClassifier(precision=0.95, seed=seed)
    dev = (task.dev.texts, task.dev.labels)
    model.fit(task.train.texts, task.train.labels, dev, out_of_scope=dev_outside)
    count = len(task.test) * len(dev_outside) // len(task.dev)
    rng = np.random.default_rng(seed)
    test_outside = rng.choice(out_of_scope(folder, "test"), count, replace=False)
    scores = model.evaluate(task.test.texts, task.test.labels, out_of_scope=test_outside)
    return {name: 100 * scores[name] for name in ("accuracy", "precision", "coverage")}


def audit(folder, seed):
    """Make 5% of the labels wrong, and count the wrong and the clean rows that are listed."""
    train, _, _ = small_task(folder, seed)
    rng = np.random.default_rng(seed)
    labels = list(train.labels)
    classes = set(labels)
    flipped = rng.choice(NUM_ROWS, NUM_ROWS // 20, replace=False)
    for row in flipped:
        labels[row] = rng.choice(sorted(classes - {labels[row]}))
    listed = [issue["line"] - 1 for issue in TextClassifier(seed=seed).audit(train.texts, labels)]
    is_flipped = np.isin(listed, flipped)
    return {
        "per cent of the flips listed": 100 * is_flipped.sum() / len(flipped),
        "clean rows listed": (~is_flipped).sum(),
    }


def suggest(folder, seed):
    """Start from 5 labels an intent, and compare labelling suggested texts with random ones."""
    few, backlog, test = small_task(folder, seed, 5 * NUM_INTENTS)
    model = TextClassifier(seed=seed).fit(few.texts, few.labels)
    picks = {
        "suggested": [row["line"] - 1 for row in model.suggest(backlog.texts, NUM_SUGGESTIONS)],
        "random": np.random.default_rng(seed).choice(len(backlog), NUM_SUGGESTIONS, replace=False),
    }
    figures = {"before": 100 * model.score(test.texts, test.labels)}
    for name, indices in picks.items():
        more = few + backlog.take(indices)
        retrained = TextClassifier(seed=seed).fit(more.texts, more.labels)
        figures[name] = 100 * retrained.score(test.texts, test.labels)
    return figures


PARTS = {"typos": typos, "handoff": handoff, "audit": audit, "suggest": suggest}


def main():
    folder = Path(sys.argv[1])
    for part in sys.argv[2:] or PARTS:
        runs = [PARTS[part](folder, seed) for seed in range(NUM_SEEDS)]
        for name in runs[0]:
            values = np.array([run[name] for run in runs])
            print(f"{part} | {name} | {values.mean():.3f} | {values.round(3)}", flush=True)


if __name__ == "__main__":
    main()
