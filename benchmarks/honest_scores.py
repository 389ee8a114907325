"""Whether a run's printed figures hold on later rows, on a new group, and for a rare class.

Usage: python benchmarks/honest_scores.py DATA OUT [time] [groups] [rare]

DATA is a folder with issues.csv.gz (NLBSE'24) and tweets-offensive-{train,test}.csv.gz (TweetEval).
Finished runs are kept in OUT, and are not repeated.
"""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd

ISSUE_FLAGS = ["--text-column", "title", "--text-column", "body", "--label-column", "label"]
NUM_OLD_ISSUES = 2000
RARE_SHARE = 0.05


def kimcnn(*arguments):
    command = [sys.executable, "-m", "kimcnn_tf", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def printed_and_true(folder, train, new, flags):
    """Return what `train` says of its model, and what `evaluate` finds on the new rows."""
    result = folder / "result.json"
    if not result.exists():
        folder.mkdir(parents=True, exist_ok=True)
        train.to_csv(folder / "train.csv", index=False)
        new.to_csv(folder / "new.csv", index=False)
        printed = kimcnn("train", "--data", folder / "train.csv", "--out", folder / "model", *flags)
        true = kimcnn("evaluate", folder / "model", "--data", folder / "new.csv")
        result.write_text(json.dumps([printed, true]))
    return json.loads(result.read_text())


def print_accuracies(name, printed, true):
    print(f"| {name} | {printed['scores']['accuracy']:.1%} | {true['accuracy']:.1%} |", flush=True)


def time(data, out):
    """Train on the oldest issues, and score the next thousand."""
    issues = pd.read_csv(data / "issues.csv.gz")
    old, new = issues[:NUM_OLD_ISSUES], issues[NUM_OLD_ISSUES:]
    for name, flags in {"random": [], "by-time": ["--split-by", "created_at"]}.items():
        print_accuracies(name, *printed_and_true(out / name, old, new, ISSUE_FLAGS + flags))


def groups(data, out):
    """Train on four repositories, and score the fifth."""
    issues = pd.read_csv(data / "issues.csv.gz")
    flags = [*ISSUE_FLAGS, "--group-by", "repo"]
    for repo, new in issues.groupby("repo"):
        others = issues[issues.repo != repo]
        print_accuracies(repo, *printed_and_true(out / Path(repo).name, others, new, flags))


def rare(data, out):
    """Thin the offensive tweets to a twentieth, train on 6,000, and score the others."""
    tweets = pd.concat(pd.read_csv(path) for path in sorted(data.glob("tweets-offensive-*.csv.gz")))
    fine, offensive = (tweets[tweets.label == label] for label in ("fine", "offensive"))
    num_rare = round(len(fine) * RARE_SHARE / (1 - RARE_SHARE))
    rows = pd.concat([fine, offensive.sample(num_rare, random_state=0)]).sample(
        frac=1, random_state=0
    )
    runs = {
        "default": [],
        "balanced": ["--class-weight", "balanced"],
        "best-f1": ["--positive", "offensive"],
        "recall": ["--positive", "offensive", "--recall", "0.7"],
    }
    for name, flags in runs.items():
        _, true = printed_and_true(out / name, rows[:6000], rows[6000:], flags)
        own = true["per_class"][1]
        figures = [true["accuracy"], true["macro_f1"], own["precision"], own["recall"]]
        print(
            f"| {name} | " + " | ".join(f"{100 * each:.1f}" for each in figures) + " |", flush=True
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (time, groups, rare)}
    for name in sys.argv[3:] or parts:
        parts[name](Path(sys.argv[1]), Path(sys.argv[2]))
