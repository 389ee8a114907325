"""Typos, the hand-off, the audit and suggestions, on CLINC150.

Usage: python benchmarks/intents.py DATA_FOLDER [typos] [handoff] [audit] [suggest]

The small task is a random 29 of the intents, with 27 training rows each.
"""

import sys
from pathlib import Path

import peers

# isort: split
import numpy as np
from sklearn.metrics import roc_auc_score

from kimcnn_tf import TextClassifier

INTENTS, ROWS, SEEDS = 29, 783, range(3)


def take(columns, rows):
    return [[column[i] for i in rows] for column in columns]


def outside(part):
    return (DATA / f"clinc150/out-of-scope-{part}.txt").read_text("utf-8").splitlines()


def small_task(seed, rows=ROWS):
    """The labelled rows, the other training rows, and the test rows."""
    parts = [peers.clinc(DATA, part) for part in ("train", "test")]
    intents = np.random.default_rng(seed).choice(sorted(set(parts[0][1])), INTENTS, replace=False)
    train, test = (take(part, np.flatnonzero(np.isin(part[1], intents))) for part in parts)
    chosen = peers.balanced_sample(train[1], rows, seed)
    return take(train, chosen), take(train, np.setdiff1d(range(len(train[0])), chosen)), test


def mistyped(text, rng):
    """A swapped or dropped letter in a third of the words, of those with three letters or more."""
    words = text.split()
    for i, word in enumerate(words):
        if len(word) >= 3 and rng.random() < 1 / 3:
            j = rng.integers(len(word) - 1)
            words[i] = word[:j] + word[j + 1] + word[j] * (rng.random() < 0.5) + word[j + 2 :]
    return " ".join(words)


def typos(seed):
    train, _, (texts, labels) = small_task(seed)
    rng, found = np.random.default_rng(seed), {}
    slips = [mistyped(text, rng) for text in texts]
    for spelling in "on", "off":
        model = TextClassifier(spelling=spelling, seed=seed).fit(*train)
        scores = model.predict_proba(texts + outside("test")).max(axis=1)
        found[f"{spelling}: clean"] = 100 * model.score(texts, labels)
        found[f"{spelling}: typos"] = 100 * model.score(slips, labels)
        found[f"{spelling}: AUROC"] = roc_auc_score(np.arange(len(scores)) < len(texts), scores)
    return found


def handoff(seed):
    """All 150 intents. The test rows get the dev rows' share of out-of-scope texts."""
    train, dev, test = (peers.clinc(DATA, part) for part in ("train", "dev", "test"))
    model = TextClassifier(precision=0.95, seed=seed).fit(*train, dev, out_of_scope=outside("dev"))
    count = len(test[0]) * len(outside("dev")) // len(dev[0])
    strangers = np.random.default_rng(seed).choice(outside("test"), count, replace=False)
    found = model.evaluate(*test, out_of_scope=strangers)
    return {name: 100 * found[name] for name in ("accuracy", "precision", "coverage")}


def audit(seed):
    (texts, labels), rng = small_task(seed)[0], np.random.default_rng(seed)
    classes, flipped = set(labels), rng.choice(ROWS, ROWS // 20, replace=False)
    for row in flipped:
        labels[row] = rng.choice(sorted(classes - {labels[row]}))
    doubts = TextClassifier(seed=seed).audit(texts, labels)[: len(flipped)]
    return {"flips in the top 5%": 100 * np.mean([d["line"] - 1 in flipped for d in doubts])}


def suggest(seed):
    """From 5 labels an intent, 150 more."""
    few, backlog, test = small_task(seed, 5 * INTENTS)
    model = TextClassifier(seed=seed).fit(*few)
    picks = {
        "suggested": [row["line"] - 1 for row in model.suggest(backlog[0], 150)],
        "random": np.random.default_rng(seed).choice(len(backlog[0]), 150, replace=False),
    }
    found = {"before": 100 * model.score(*test)}
    for name, rows in picks.items():
        more = (old + new for old, new in zip(few, take(backlog, rows), strict=True))
        found[name] = 100 * TextClassifier(seed=seed).fit(*more).score(*test)
    return found


if __name__ == "__main__":
    DATA, parts = Path(sys.argv[1]), {f.__name__: f for f in (typos, handoff, audit, suggest)}
    for part in sys.argv[2:] or parts:
        runs = list(map(parts[part], SEEDS))
        for name in runs[0]:
            values = np.array([run[name] for run in runs])
            print(f"{part} | {name} | {values.mean():.3f} | {values.round(3)}", flush=True)
