"""The default and the small model beside tuned TF-IDF and fastText, in English and beyond.

Usage: python benchmarks/accuracy.py DATA OUT [--tasks ...] [--models ...] [--runs N]

Each run is kept in OUT and never repeated. The table is of all the runs there, so `--runs 0` only
prints it. `corpora.py` lists the files in DATA. fastText needs `pip install fasttext`.

A run is one of 10 folds, as in `kimcnn reproduce default`, or else a seed on a fixed test set. For
CLINC150 the seed also draws the labelled rows. Only SST's dev rows are used, since its training
phrases overlap too much to hold some out.

A peer is tuned on held-out rows and then refitted on all rows, and only that last fit is timed.
kimcnn's time is that of the whole of `TextClassifier.fit`, early stopping and report included.

A size is that of kimcnn's whole version folder, or of fastText's file. Quantized fastText is the
tuned model after `quantize`, with the options of fastText's own example.
"""

import argparse
import functools
import itertools
import json
import tempfile
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import corpora
import numpy as np
import tuning
from corpora import Rows, Task
from scipy import special

from kimcnn_tf import TextClassifier
from kimcnn_tf.paper.results import FOLDS, SETS, TITLES
from kimcnn_tf.progress import start_tensorflow
from kimcnn_tf.writing import atomic_write

ENGLISH = TITLES | {
    "ohsumed": "Ohsumed",
    "ag_news": "AG News",
    "clinc3": "CLINC150, 3 labels a class",
    "clinc10": "CLINC150, 10 labels a class",
    "clinc100": "CLINC150, 100 labels a class",
    "goemotions": "GoEmotions, macro-F1",
    "titles": "Stack Overflow titles",
}
LANGUAGES = {
    "topics-deu": "Topics, German",
    "topics-fin": "Topics, Finnish",
    "topics-rus": "Topics, Russian",
    "topics-kor": "Topics, Korean",
    "topics-jpn": "Topics, Japanese",
    "topics-tha": "Topics, Thai",
    "sentiment-german": "Tweets, German",
    "sentiment-spanish": "Tweets, Spanish",
    "sentiment-arabic": "Tweets, Arabic",
}
TASKS = ENGLISH | {"waimai": "waimai"} | LANGUAGES
MEANS = {"Mean of the seven sets": SETS, "Mean of the nine sets": LANGUAGES}
MODELS = {
    "kimcnn": "kimcnn",
    "kimcnn-small": "kimcnn, small",
    "tfidf": "TF-IDF",
    "tfidf-characters": "TF-IDF, with characters",
    "fasttext": "fastText",
    "fasttext-characters": "fastText, with characters",
    "fasttext-quantized": "fastText, quantized",
}
PEERS = {
    "tfidf": tuning.Tfidf,
    "tfidf-characters": tuning.CharacterTfidf,
    "fasttext": tuning.FastText,
    "fasttext-characters": tuning.CharacterFastText,
    "fasttext-quantized": tuning.FastText,
}
FASTTEXT_CUTOFF = 100_000  # the words and bigrams that quantizing keeps
CROSS_VALIDATED = ("mr", "subj", "cr", "mpqa")  # these have no test split
UNSPACED = ("waimai", "topics-jpn", "topics-tha")  # the peers read these by the character
NUM_RESAMPLES = 500  # of the test rows, for the standard error of macro-F1
Z_95 = 1.96  # standard errors on each side of a 95% interval


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A score in percent, with the standard error that comes from the choice of test rows."""

    score: float
    standard_error: float

    def __str__(self):
        return f"{self.score:.1f} ± {Z_95 * self.standard_error:.1f}"


@dataclass(frozen=True, kw_only=True)
class Run(Estimate):
    """One model's result on one fold or seed. `settings` are those that a peer's tuning chose."""

    test_rows: int
    cpu_seconds: float
    wall_seconds: float
    megabytes: float | None = None
    settings: dict = field(default_factory=dict)


class QuantizedFastText(tuning.FastText):
    """fastText after it has pruned its embeddings, retrained them and quantized them."""

    def fit(self, rows):
        super().fit(rows)
        lines = []
        for text, row_labels in zip(rows.texts, rows.labels, strict=True):
            labels = row_labels if rows.multi_label else [row_labels]
            prefix = " ".join(f"__label__{self.classes.index(label)}" for label in labels)
            lines.append(f"{prefix} {self._line(text)}\n")
        np.random.default_rng(0).shuffle(lines)  # fastText reads its file in order
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "train.txt"
            path.write_text("".join(lines), "utf-8")
            self.model.quantize(str(path), cutoff=FASTTEXT_CUTOFF, retrain=True, qnorm=True)

    def logits(self, texts):
        # A quantized model does not give its output matrix, so this goes through `predict`.
        probabilities = np.zeros((len(texts), len(self.classes)))
        for row, text in zip(probabilities, texts, strict=True):
            for probability, name in self.model.f.predict(self._line(text) + "\n", -1, 0, "strict"):
                row[int(name.removeprefix("__label__"))] = probability
        return special.logit(probabilities.clip(max=1))


catalogue = functools.cache(corpora.catalogue)


def load_task(name, folder, run):
    """Return the rows of a task's run."""
    if name in SETS:
        splits = catalogue(name)
        if name in CROSS_VALIDATED:
            splits = next(itertools.islice(splits.folds(FOLDS, seed=0), run, None))
        task = Task(train=Rows.from_examples(splits.train), test=Rows.from_examples(splits.test))
        if splits.dev:
            return replace(task, dev=Rows.from_examples(splits.dev))
        return task
    if name.startswith("clinc"):
        task = corpora.clinc150(folder)
        size = int(name.removeprefix("clinc")) * len(set(task.train.labels))
        chosen = corpora.balanced_sample(task.train.labels, size, seed=run)
        return Task(train=task.train.take(sorted(chosen)), test=task.test)
    if name in LANGUAGES:
        return corpora.published_splits(folder, f"languages/{name}-")
    if name == "titles":
        return corpora.published_splits(folder, "typed/titles-")
    return getattr(corpora, name)(folder)


def timed(function):
    """Call a function, and return the CPU seconds and the wall seconds that it took."""
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    function()
    return time.process_time() - cpu_start, time.perf_counter() - wall_start


def saved_megabytes(save):
    """Call a function that saves a model at a path, and return the size of what it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        save(str(Path(folder) / "model"))
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        return sum(path.stat().st_size for path in files if path.suffix != ".html") / 1e6


def measure(model, task, characters, seed):
    """Train one of `MODELS` on a task, and return its run."""
    if model not in PEERS:
        start_tensorflow()  # before the clock starts
        classifier = TextClassifier(small=model == "kimcnn-small", seed=seed)
        dev = (task.dev.texts, task.dev.labels) if task.dev else None
        cpu, wall = timed(lambda: classifier.fit(task.train.texts, task.train.labels, dev))
        predictions = classifier.predict(task.test.texts)
        megabytes = saved_megabytes(classifier.save)
        settings = {}
    else:
        choice = tuning.tune(PEERS[model], task, characters, seed)
        all_rows = task.train + task.dev if task.dev else task.train
        peer = choice.peer
        if model == "fasttext-quantized":
            peer = QuantizedFastText(**asdict(peer))
        cpu, wall = timed(lambda: peer.fit(all_rows))
        predictions = tuning.predict(peer, task.test.texts, choice.thresholds)
        megabytes = None if model.startswith("tfidf") else saved_megabytes(peer.model.save_model)
        settings = asdict(peer)

    metric = macro_f1 if task.test.multi_label else accuracy
    estimate = metric(task.test, predictions)
    return Run(
        score=estimate.score,
        standard_error=estimate.standard_error,
        test_rows=len(task.test),
        cpu_seconds=cpu,
        wall_seconds=wall,
        megabytes=megabytes,
        settings=settings,
    )


def accuracy(rows, predictions):
    """Return the accuracy, with its binomial standard error."""
    share = float(np.mean(np.array(predictions) == np.array(rows.labels)))
    variance = share * (1 - share) / len(rows)
    return Estimate(score=100 * share, standard_error=100 * variance**0.5)


def macro_f1(rows, predictions):
    """Return the macro-F1 of lists of labels, with its bootstrap standard error."""
    classes = tuning.classes_of(rows)
    y_true = tuning.indicators(rows.labels, classes).astype(float)
    y_pred = tuning.indicators(predictions, classes).astype(float)

    def weighted_score(row_weights):
        true_positives = row_weights @ (y_true * y_pred)
        f1 = 2 * true_positives / np.maximum(row_weights @ (y_true + y_pred), 1)
        return 100 * f1.mean(axis=-1)

    uniform = np.full(len(rows), 1 / len(rows))
    resamples = np.random.default_rng(0).multinomial(len(rows), uniform, NUM_RESAMPLES)
    return Estimate(
        score=float(weighted_score(np.ones(len(rows)))),
        standard_error=float(weighted_score(resamples).std()),
    )


def mean_of(estimates, same_rows):
    """Return the mean of some estimates. Its error shrinks only if they are of different rows."""
    errors = [estimate.standard_error for estimate in estimates]
    standard_error = np.mean(errors) if same_rows else np.linalg.norm(errors) / len(errors)
    score = np.mean([estimate.score for estimate in estimates])
    return Estimate(score=score, standard_error=standard_error)


def print_table(folder):
    """Print the runs in a folder as Markdown."""
    lines = {name: [title] for name, title in TASKS.items()} | {title: [title] for title in MEANS}
    header = ["Task"]
    for model, model_title in MODELS.items():
        header += [model_title, "CPU s", "MB"]
        estimates = {}
        for name in TASKS:
            paths = folder.glob(f"{name}-{model}-[0-9].json")
            runs = [Run(**json.loads(path.read_text())) for path in paths]
            if not runs:
                lines[name] += ["", "", ""]
                continue
            estimate = mean_of(runs, same_rows=name not in CROSS_VALIDATED)
            seconds = np.mean([run.cpu_seconds for run in runs])
            sizes = [run.megabytes for run in runs if run.megabytes]
            size = f"{np.mean(sizes):.1f}" if sizes else ""
            lines[name] += [f"{estimate} ({len(runs)})", f"{seconds:.1f}", size]
            estimates[name] = estimate
        for title, names in MEANS.items():
            mean = ""
            if estimates.keys() >= set(names):
                mean = str(mean_of([estimates[name] for name in names], same_rows=False))
            lines[title] += [mean, "", ""]

    for cells in [header, ["---"] * len(header), *lines.values()]:
        print("| " + " | ".join(cells) + " |")
    print("\nScores have a 95% interval for the choice of test rows, and the number of runs.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("out", type=Path, help="the folder that keeps the runs")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--runs", type=int, choices=range(FOLDS + 1), default=3)
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    for number, name, model in itertools.product(range(args.runs), args.tasks, args.models):
        path = args.out / f"{name}-{model}-{number}.json"
        if path.exists():
            continue
        task = load_task(name, args.data, number)
        run = measure(model, task, characters=name in UNSPACED, seed=number)
        with atomic_write(path) as file:
            file.write(json.dumps(asdict(run)).encode())
        print(f"{path.stem}: {run} in {run.cpu_seconds:.1f} CPU s {run.settings}", flush=True)
    print_table(args.out)


if __name__ == "__main__":
    main()
