"""Weekly retraining: the manual's weeks, changing classes, rehearsal and drift."""

import csv
import json
import pickle
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import toy

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.files.class_list import read_label_map
from kimcnn_tf.insight.profile import WatchedPredictor
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store import folder
from kimcnn_tf.training.rehearsal import with_rehearsal
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.warm_start import Start, map_classes

pytestmark = pytest.mark.usefixtures("without_saved_model")

QUEUES = {"cards": ["pizza", "soup"], "loans": ["cat", "dog"], "fraud": ["sun", "moon"]}


def write_tickets(name, rows, seed, cues=QUEUES):
    """The cue is in the subject or in the body, and a third column looks more like a text."""
    texts, labels = toy.corpus(rows, seed, cues)
    fillers, _ = toy.corpus(rows, seed + 100, {"": ["there"]})
    with Path(name).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["subject", "body", "text", "label"])
        for i, row in enumerate(zip(texts, fillers, labels, strict=True)):
            writer.writerow([row[i % 2], row[1 - i % 2], "an internal note", row[2]])


def test_four_weeks_by_the_manual(kimcnn, vectors, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write_tickets("week1.csv", 420, seed=1)
    write_tickets("week2.csv", 420, seed=2)
    write_tickets("week3.csv", 200, seed=3, cues={"savings": ["bread", "pony"]})
    write_tickets("week4.csv", 420, seed=4, cues={"loans": ["sun", "moon"], "fraud": ["cat"]})
    write_tickets("gate.csv", 500, seed=5)
    write_tickets("new.csv", 200, seed=6, cues=QUEUES | {"savings": ["bread", "pony"]})
    page = (toy.ROOT / "docs/retraining.md").read_text()
    weeks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)

    def play(week, gate_status=0):
        printed = ""
        for line in week.replace("&&\n", "\n").splitlines():
            program, command, *arguments = shlex.split(line)
            if program != "kimcnn":
                subprocess.run(["bash", "-ec", line], check=True)
                continue
            if command == "train":
                arguments += ["--vectors", vectors, *toy.QUICK_FLAGS]
            status = gate_status if command == "compare" else 0
            printed += kimcnn(command, *arguments, status=status).out
            if status:
                break
        return printed

    def live_scores(name):
        return json.loads(kimcnn("evaluate", "saved_models/live", "--data", name, "--json").out)

    play(weeks[0])
    assert live_scores("gate.csv")["accuracy"] > 0.97
    assert "Passed" in play(weeks[1])
    assert "cover only 1 of the 4 classes: savings" in play(weeks[2])
    scores = live_scores("new.csv")
    recalls = {row["label"]: row["recall"] for row in scores["per_class"]}
    assert list(recalls) == ["fraud", "loans", "payments", "savings"]
    assert min(recalls.values()) > 0.9
    assert "Recall has collapsed" in play(weeks[3], gate_status=1)
    assert not Path("saved_models/live/4").exists()

    assert re.search(r"^3 +20\S+ +week3 +200 +4 ", play(weeks[4]), re.MULTILINE)
    versions = json.loads(kimcnn("info", "saved_models/live", "--json").out)["versions"]
    assert [each["version"] for each in versions] == [1, 2, 3, 4]
    assert versions[3]["date"] == versions[1]["date"]
    assert "cards" in TextClassifier.load("saved_models/live").classes_

    # Every reader takes the model's own columns.
    kimcnn("predict", "saved_models/live", "--input", "gate.csv", "--out", "answers.csv")
    answers = list(csv.DictReader(Path("answers.csv").read_text().splitlines()))
    assert np.mean([row["predicted_label"] == row["label"] for row in answers]) > 0.97
    table = pa.table({"subject": ["a cat", "the"], "body": ["the", "a moon"]})
    labelled = TextClassifier.load("saved_models/live").predict_table(table)
    assert labelled["predicted_label"].to_pylist() == ["loans", "fraud"]
    Path("part.csv").write_text("id,body\n1,we saw a cat\n")
    assert (
        "only some" in kimcnn("predict", "saved_models/live", "--input", "part.csv", status=2).err
    )


def test_classes_are_merged_and_retired(saved, vectors, tmp_path):
    changes = {"Food": "things", "pets": "things", "gone": None}
    rows = toy.corpus(420, seed=7, cues={"sky": ["sun"], "gone": ["cat"], "new": ["kitten"]})
    child = TextClassifier(init_from=saved, vectors=vectors, map_labels=changes).fit(*rows)
    assert child.classes_.tolist() == ["new", "sky", "things"]
    old_rows = toy.corpus(300, seed=8)
    for model in (TextClassifier.load(child.save(tmp_path)), pickle.loads(pickle.dumps(child))):
        assert model.score(*old_rows) > 0.9
    result = child.compare(saved, *old_rows, max_drop=20)
    assert (result["lost_classes"], result["new_classes"]) == ([], ["new"])
    assert result["passed"] and result["old"]["accuracy"] > 0.97


def test_a_new_class_is_not_buried_by_the_parents_branch(vectors, tmp_path):
    parent = TextClassifier(vectors=vectors, linear="on", **toy.QUICK).fit(*toy.corpus())
    texts, labels = toy.corpus(150, seed=9, cues={"kittens": ["cat kitten"]})
    child = TextClassifier(init_from=parent.save(tmp_path), vectors=vectors).fit(texts, labels)
    assert child.score(*toy.corpus(100, seed=10, cues={"kittens": ["cat kitten"]})) > 0.9
    old_texts, _ = toy.corpus(100, seed=11, cues={"sky": toy.CUES["sky"]})
    before, after = (model.predict_proba(old_texts).max(axis=1).mean() for model in (parent, child))
    assert after > before - 0.1
    old, new = (model._version.model for model in (parent, child))
    scores = [
        each.weights.linear.word_scores[each.vocabulary.index("sun"), each.classes.index("sky")]
        for each in (old, new)
    ]
    assert scores[1] == pytest.approx(scores[0], rel=1e-4)


@pytest.mark.parametrize("with_old_rows", [False, True])
def test_scores_hold_when_the_parent_leans_on_its_branch(vectors, tmp_path, with_old_rows):
    barely_trained = toy.QUICK | {"epochs": 1, "learning_rate": 1e-4, "linear": "on"}
    parent = TextClassifier(vectors=vectors, **barely_trained).fit(*toy.corpus())
    # As if its branch were ten times as large, and its temperature too.
    model = parent._version.model
    network = replace(model.weights, linear=None).with_scaled_logits(0.1)
    weights = replace(network, linear=model.weights.linear)
    model = replace(model, weights=weights, temperature=10 * model.temperature)
    parent = TextClassifier._from_version(replace(parent._version, model=model, table=None))
    texts, labels = toy.corpus(400, seed=9, cues={"kittens": ["kitten"]})
    if with_old_rows:
        texts, labels = (new + old for new, old in zip((texts, labels), toy.corpus(), strict=True))
    child = TextClassifier(init_from=parent.save(tmp_path), vectors=vectors).fit(texts, labels)
    old_texts, _ = toy.corpus(100, seed=11)
    before, after = (model.predict_proba(old_texts).max(axis=1).mean() for model in (parent, child))
    assert after > before - 0.15
    assert child.score(*toy.corpus(50, seed=10, cues={"kittens": ["kitten"]})) > 0.9


@pytest.mark.parametrize("tokenizer", ["unicode", "chars"])
def test_a_made_up_text_has_the_scores_of_the_parents_network_as_it_trains(tokenizer):
    network = toy.random_model(tokenizer=tokenizer, label_smoothing=0.0)
    network = replace(network, vocabulary=(*network.vocabulary[:2], *"abcdefghijklmno"))
    branch = toy.random_model(linear=True).weights.linear
    calibrated = replace(network.weights, linear=branch).with_scaled_logits(1 / 4)
    parent = replace(network, weights=calibrated, temperature=4.0)
    splits = Splits(name="texts", train=Examples.collect([("a b", "new")]))
    run = Task.of(
        splits=splits, settings=parent.settings, known_classes=parent.classes, start=Start(parent)
    )
    rows = with_rehearsal(run).soft_rows
    expected = Predictor(network).probabilities(rows.texts)
    columns = [run.classes.index(label) for label in [*parent.classes, "new"]]
    expected = np.pad(expected, [(0, 0), (0, 1)])
    np.testing.assert_allclose(rows.targets[:, columns], expected, atol=1e-5)


def test_a_made_up_text_is_a_new_row_without_its_typical_words(saved):
    parent = folder.load(saved).model
    texts = [" ".join([*toy.FILLER, "kitten"])] * 50
    splits = Splits(name="texts", train=Examples.collect((text, "new") for text in texts))
    run = Task.of(
        splits=splits, settings=parent.settings, known_classes=parent.classes, start=Start(parent)
    )
    made_up = with_rehearsal(run).soft_rows.texts
    assert np.mean(["very old" in text for text in made_up]) > 0.15
    assert not any("kitten" in text for text in made_up)


def test_maps_follow_each_other():
    first = LabelMap.of([("a", "c"), ("B", "c"), ("c", "c"), ("x", None), ("case", "Case")])
    assert [first(label) for label in ["A", "b", "x", "case", 7]] == ["c", "c", None, "Case", 7]
    both = first.then(LabelMap.of([("c", "a"), ("x", "x")]))
    assert [both(label) for label in "abcx"] == ["a", "a", "a", "x"]


@pytest.mark.parametrize("second", [("b", "a"), ("A", "c"), ("B", "c"), ("b", None), ("c", "a")])
def test_a_map_with_two_readings_is_refused(second):
    with pytest.raises(KimCNNError, match="both a new name|only once"):
        LabelMap.of([("a", "b"), second])


def test_the_gate_judges_a_map(kimcnn, saved, tmp_path):
    def candidate(name, entries):
        label_map = LabelMap.of(entries)
        mapped = map_classes(folder.load(saved).model, label_map)
        return toy.write_version(replace(mapped, label_map=label_map.entries), tmp_path / name)

    gate = ["--data", toy.write_csv(tmp_path / "gate.csv", *toy.corpus(600, seed=12))]
    retiring = candidate("1", [("sky", None)])
    assert "retires sky, which 33%" in kimcnn("compare", saved, retiring, *gate, status=1).out
    for content, status in {"old,new\nsky,\n": 0, "old,new\npets,\n": 1}.items():
        (tmp_path / "map.csv").write_text(content)
        flags = ["--map-labels", tmp_path / "map.csv"]
        printed = kimcnn("compare", saved, retiring, *gate, *flags, status=status)
        assert "Retired classes: sky" in printed.out
    merging = candidate("2", [("sky", "pets")])
    result = json.loads(kimcnn("compare", saved, merging, *gate, "--json", "--max-drop", 50).out)
    assert (result["merged_classes"], result["retired_classes"]) == ([["pets", "sky"]], [])


def test_a_merge_does_not_respell_the_class_that_stays():
    assert LabelMap.of([("pets", "food")]).classes(["Food", "pets", "sky"]) == ["Food", "sky"]
    assert LabelMap.of([("3", "2")]).classes([1, 2, 3]) == [1, 2]  # as a file gives the map
    assert LabelMap.of([("Food", "food")]).classes(["Food", "sky"]) == ["food", "sky"]


@pytest.mark.parametrize(
    "content",
    ["old,new\na,b\nc,\n", "Our map\n\nNew;Old\r\nb;a\r\n;c\r\n", "old\tnew\na\tb\nc\t\n"],
)
def test_a_file_of_labels_is_read(tmp_path, content):
    (tmp_path / "map.csv").write_text(content)
    assert read_label_map(tmp_path / "map.csv", "utf-8").entries == (("a", "b"), ("c", None))


@pytest.mark.parametrize("content", ["a,b\nc,d\n", "old,new\na,b\n,c\n"])
def test_a_doubtful_file_of_labels_is_refused(tmp_path, content):
    (tmp_path / "map.csv").write_text(content)
    with pytest.raises(KimCNNError, match="old"):
        read_label_map(tmp_path / "map.csv", "utf-8")


@pytest.mark.parametrize("out", [[], ["--out", "answers.csv"]])
def test_predict_notices_texts_that_have_changed(kimcnn, saved, monkeypatch, tmp_path, out):
    monkeypatch.chdir(tmp_path)
    texts, labels = toy.corpus(100, seed=11)

    def last_line(texts):
        Path("answers.csv").unlink(missing_ok=True)
        data = toy.write_csv(tmp_path / "in.csv", texts, labels)
        return kimcnn("predict", saved, "--input", data, *out).err.splitlines()[-1]

    assert "unlike" not in last_line(texts)
    assert "a typical one has" in last_line([f"{text} we like the very old" for text in texts])
    assert "words are unknown" in last_line(["wir sahen eine Katze"] * 100)
    assert "mean score" in last_line(["we saw the very old"] * 100)


def test_samples_of_its_own_texts_raise_no_alarm(saved):
    version = folder.load(saved)
    alarms = 0
    for seed in range(40):
        predictor = WatchedPredictor(version.model, version.table)
        predictor.probabilities(toy.corpus([10, 30, 300, 2000][seed % 4], seed + 20)[0])
        alarms += predictor.describe_drift() is not None
    assert alarms <= 2
