"""The commands that look into a saved model: evaluate, explain and neighbors."""

import json

import pytest
import toy

pytestmark = pytest.mark.usefixtures("without_saved_model")


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def flipped(labels, rows):
    classes = list(toy.CUES)
    return [classes[classes.index(y) - 1] if i in rows else y for i, y in enumerate(labels)]


def metadata(version):
    return json.loads((version / "metadata.json").read_text())


def test_evaluating_a_named_set_uses_the_rows_held_out(kimcnn, real_data, tmp_path):
    flags = "--mode rand --maps 2 --widths 1 --epochs 1 --batch-size 500 --seed 3".split()
    kimcnn("train", "--dataset", "cr", "--out", tmp_path, *flags)
    (scores,) = json_lines(kimcnn("evaluate", tmp_path, "--dataset", "cr", "--json"))
    assert scores["per_class"] == metadata(tmp_path / "1")["record"]["scores"]["per_class"]


def test_evaluate_explain_and_neighbors(kimcnn, saved, data):
    (scores,) = json_lines(kimcnn("evaluate", saved, "--data", data, "--json"))
    assert (scores["count"], scores["accuracy"], scores["macro_f1"]) == (390, 1, 1)
    assert "pets     0   130    0" in kimcnn("evaluate", saved, "--data", data).out
    assert "pony" in kimcnn("explain", saved, "the old pony").out.splitlines()[1]
    assert kimcnn("neighbors", saved, "sun").out.splitlines()[1].count("moon") == 2


def test_many_classes_show_as_confused_pairs(kimcnn, saved, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    texts, labels = toy.corpus()
    data = toy.write_csv(tmp_path / "a.csv", texts, flipped(labels, [0, 3]))
    lines = kimcnn("evaluate", saved, "--data", data).out.splitlines()
    assert ["sky", "Food", "2"] in map(str.split, lines)
