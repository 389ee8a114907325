"""The predict command."""

import csv
import io
import json
from dataclasses import replace

import pytest
import toy
from sklearn.base import clone

pytestmark = pytest.mark.usefixtures("without_saved_model")


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def test_predict_top_k_and_abstention(kimcnn, saved):
    sure, unsure = json_lines(
        kimcnn("predict", saved, "--json", "a cat", "", "--top-k", 9, "--threshold", 0.7)
    )
    assert (sure["label"], unsure["label"]) == ("pets", None)
    scores = [entry["score"] for entry in sure["top"]]
    assert scores == sorted(scores, reverse=True) and sum(scores) == pytest.approx(1)


def test_predictions_keep_their_order_across_batches(kimcnn, saved, tmp_path):
    texts, labels = toy.corpus(1500, seed=1)
    printed = kimcnn(
        "predict", saved, "--input", toy.write_csv(tmp_path / "a.csv", texts, labels), "--csv"
    )
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert [row["text"] for row in rows] == texts
    assert [row["predicted_label"] for row in rows] == labels


def test_predict_keeps_the_other_columns(kimcnn, saved, tmp_path):
    (tmp_path / "a.csv").write_text("ticket,text,label\n007,a cat,=x\n")
    printed = kimcnn("predict", saved, "--input", tmp_path / "a.csv", "--keep-columns", "--csv")
    (row,) = csv.DictReader(io.StringIO(printed.out))
    assert (row["ticket"], row["label"], row["predicted_label"]) == ("007", "'=x", "pets")
    (tmp_path / "a.jsonl").write_text('{"id": 7, "text": "a cat"}')
    command = "predict", saved, "--input", tmp_path / "a.jsonl", "--keep-columns", "--json"
    assert json_lines(kimcnn(*command))[0]["id"] == 7


def test_text_stays_text(kimcnn, saved):
    assert "'=cmd()," in kimcnn("predict", saved, "=cmd()", "--csv").out
    table = kimcnn("predict", saved, "a\n\x1b[2J cat").out
    assert "\x1b" not in table and table.count("\n") == 1


def test_labels_keep_their_spelling_in_csv(kimcnn, classifier, tmp_path):
    texts, labels = toy.corpus()
    clone(classifier).fit(texts, [label == "pets" for label in labels]).save(tmp_path)
    assert "cat,True," in kimcnn("predict", tmp_path, "cat", "--csv").out


def test_a_repeated_flag_adds_files(kimcnn, saved, data, tmp_path):
    more = toy.write_csv(tmp_path / "more.csv", ["my own cat"], ["pets"])
    assert len(kimcnn("predict", saved, "--input", more, "--input", data).out.splitlines()) == 391
    [scores] = json_lines(kimcnn("evaluate", saved, "--data", more, "--data", data, "--json"))
    assert scores["count"] == 391
    twice = ["--out", tmp_path / "a.csv", "--out", tmp_path / "b.csv"]
    assert "takes one file" in kimcnn("predict", saved, "--input", data, *twice, status=2).err


@pytest.mark.parametrize("flags", [[], ["--out", "scored.csv"]])
def test_a_later_file_with_another_text_column_is_reported(
    kimcnn, saved, flags, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name, column in {"a.csv": "text", "b.csv": "text", "c.csv": "message"}.items():
        (tmp_path / name).write_text(f"id,{column}\n1,we saw a cat\n")
    printed = kimcnn("predict", saved, "--input", "a.csv", "b.csv", "c.csv", *flags)
    assert "texts in different columns: 'message', 'text'" in printed.err
    assert "b.csv" not in printed.err


def test_an_empty_first_file_is_not_another_layout(kimcnn, saved, tmp_path):
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    files[0].write_text("")
    files[1].write_text("id,text\n1,we saw a cat\n")
    assert "another column" not in kimcnn("predict", saved, "--input", *files).err


def test_top_k_prints_the_classes_that_tie(kimcnn, tmp_path):
    model = toy.random_model()
    version = toy.write_version(
        replace(model, weights=model.weights.with_scaled_logits(0)), tmp_path / "1"
    )
    assert kimcnn("predict", version, "a cat", "--top-k", 3).out.count("0.333") == 3
