"""The gate, continued models, and the notice of changed texts.

Usage: python benchmarks/retraining.py DATA [simulation] [gate] [rehearsal] [drift]

`simulation` trains nothing. The other parts use CLINC150 and NLU++. `corpora.py` and
`multi_label.py` list the files in DATA.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import corpora
import multi_label
import numpy as np
from corpora import Rows, Task

from kimcnn_tf import TextClassifier
from kimcnn_tf.insight.profile import WatchedPredictor
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.gate import Changes, ClassHits, Gate

NUM_GATES = 1000
NUM_SEEDS = 3
# CLINC150's intents about cars and meals. The first three are added to the others.
RELATED = """oil_change_when tire_change restaurant_reservation oil_change_how tire_pressure gas mpg
    gas_type jump_start last_maintenance schedule_maintenance accept_reservations cancel_reservation
    confirm_reservation restaurant_reviews restaurant_suggestion meal_suggestion how_busy""".split()
DISCLAIMER = " This message is confidential. If you are not its recipient, please delete it."


def passes(classes, old_right, new_right):
    """Return whether a new model passes, given each text's class and which models get it right."""
    changes = Changes(
        count=len(classes),
        fixed=int((new_right & ~old_right).sum()),
        broken=int((old_right & ~new_right).sum()),
    )
    counts = [np.bincount(classes, weights).astype(int) for weights in (None, old_right, new_right)]
    hits = [
        ClassHits(label=label, support=support, old=old, new=new)
        for label, (support, old, new) in enumerate(zip(*counts, strict=True))
        if support
    ]
    return not (Gate().judge_score(changes, "Accuracy") or Gate().judge_classes(hits, changes))


def simulation(data):
    """Print how often a model passes that fixes 4% of the texts, and breaks 4% or 11%."""
    rng = np.random.default_rng(0)
    sizes = (20, 40, 100, 200, 500, 2000)
    print("| The new model | Classes | " + " | ".join(f"{size:,} rows" for size in sizes) + " |")
    for name, drop in {"Equal": 0, "7 points worse": 0.07}.items():
        for num_classes in (5, 150):
            rates = []
            for size in sizes:
                draws = rng.random((NUM_GATES, size))
                old_right = draws < 0.88
                new_right = (draws > 0.04 + drop) & (draws < 0.92)
                classes = rng.integers(num_classes, size=draws.shape)
                rates.append(np.mean(list(map(passes, classes, old_right, new_right))))
            print(
                f"| {name} | {num_classes} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |"
            )


def gate(data):
    """Print how often real models with 20 labels a class pass, against another seed's."""
    task = corpora.clinc150(data)
    rows = task.train.take(corpora.balanced_sample(task.train.labels, 3000, seed=0))
    fewer = task.train.take(corpora.balanced_sample(task.train.labels, 1050, seed=0))
    _, classes = np.unique(task.test.labels, return_inverse=True)

    def right(rows, seed):
        classifier = TextClassifier(seed=seed).fit(rows.texts, rows.labels)
        return classifier.predict(task.test.texts) == np.array(task.test.labels)

    old = right(rows, seed=0)
    rng = np.random.default_rng(0)
    for name, new in {"Another seed": right(rows, 1), "7 labels a class": right(fewer, 1)}.items():
        for size in (40, 100, 500):
            samples = (rng.choice(len(old), size, replace=False) for _ in range(NUM_GATES))
            rate = np.mean([passes(classes[each], old[each], new[each]) for each in samples])
            drop = 100 * (old.mean() - new.mean())
            print(f"{name}, {drop:.1f} points worse, {size} rows: {rate:.1%}")


def of_classes(rows, classes):
    return rows.take([row for row, label in enumerate(rows.labels) if label in classes])


def rehearsal_tasks(data):
    """Yield each case's name, the old classes' rows, and the new classes' rows."""
    clinc = corpora.clinc150(data)

    def task_of(classes):
        return Task(train=of_classes(clinc.train, classes), test=of_classes(clinc.test, classes))

    intents = np.random.default_rng(0).permutation(sorted(set(clinc.train.labels)))
    yield "Any intents", task_of(set(intents[:20])), task_of(set(intents[20:23]))
    yield "Related intents", task_of(set(RELATED[3:])), task_of(set(RELATED[:3]))

    def as_lists(rows):
        return Rows(texts=rows.texts, labels=[[label] for label in rows.labels])

    train, test = (multi_label.read(data / f"nlupp/{part}.jsonl") for part in ("train", "test"))
    old = Task(
        train=Rows(texts=train[0], labels=train[1]), test=Rows(texts=test[0], labels=test[1])
    )
    new = task_of(set(intents[23:27]))
    yield "NLU++", old, Task(train=as_lists(new.train), test=as_lists(new.test))


def rehearsal(data):
    """Print the micro-F1 on old and on new classes, after continuing on the new ones' rows."""
    print("| Old classes | Model | Old | New |\n|---|---|---|---|")
    for name, old, new in rehearsal_tasks(data):
        models = {"The parent": TextClassifier().fit(old.train.texts, old.train.labels)}
        with tempfile.TemporaryDirectory() as base:
            parent = models["The parent"].save(base)
            for kind, rows in {
                "The new rows": new.train,
                "All rows": old.train + new.train,
            }.items():
                models[kind] = TextClassifier(init_from=parent).fit(rows.texts, rows.labels)
        for kind, model in models.items():
            tests = [old.test] if kind == "The parent" else [old.test, new.test]
            scores = [model.evaluate(rows.texts, rows.labels)["micro_f1"] for rows in tests]
            cells = [f"{100 * score:.1f}" for score in scores]
            print("|", " | ".join([name, kind, *cells]), "|", flush=True)


def drift(data):
    """Print how often `predict` notices samples of changed and unchanged texts, and its cost."""
    task = corpora.clinc150(data)
    rows = task.train.take(corpora.balanced_sample(task.train.labels, 3000, seed=0))
    model = TextClassifier().fit(rows.texts, rows.labels)._version.model
    plain = Predictor(model)
    watched = WatchedPredictor(model, plain.table)
    kinds = {
        "Its test texts": task.test.texts,
        "With a disclaimer": [text + DISCLAIMER for text in task.test.texts],
        "Chinese reviews": corpora.waimai(data).test.texts,
    }
    rng = np.random.default_rng(0)
    for name, texts in kinds.items():
        for size in (20, 100, 1000):
            noticed = []
            for _ in range(200):
                watched._reset()
                watched.probabilities(rng.choice(texts, size, replace=False).tolist())
                noticed.append(watched.describe_drift() is not None)
            print(f"{name}, {size} texts: noticed in {np.mean(noticed):.1%}")

    def seconds(predictor):
        start = time.process_time()
        list(predictor.stream(task.test.texts * 20))
        return time.process_time() - start

    ratio = statistics.median(seconds(watched) / seconds(plain) for _ in range(9))
    print(f"Scoring 90,000 texts takes {ratio:.3f} times as long as without the watch")


PARTS = {part.__name__: part for part in (simulation, gate, rehearsal, drift)}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
