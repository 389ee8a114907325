import csv
import io
import json
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
import toy
from sklearn.base import clone

from kimcnn_tf.vectors import sources

ROOT = Path(__file__).parents[2]


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def metadata(version):
    return json.loads((version / "metadata.json").read_text())


def test_train_then_predict_in_fresh_processes(quick, tmp_path):
    trained = toy.python(ROOT / "train.py", "--mode", "multichannel", *quick, cwd=tmp_path)
    assert trained.stdout.splitlines()[:2] == [
        "Test accuracy 100.00%, macro-F1 1.0000 on 24 texts",
        "Saved saved_models/toy/1",
    ]
    for expected in (
        "column 'text'",
        "Classes: ",
        "Duplicates",
        "coverage",
        "Next: kimcnn predict",
    ):
        assert expected in trained.stderr
    assert "WARNING" not in trained.stderr and "tensorflow" not in trained.stderr.lower()

    shutil.move(tmp_path / "saved_models/toy/1", tmp_path / "moved")
    command = "-m", "kimcnn_tf", "predict", tmp_path / "moved", "--input", "-", "--json"
    predicted = toy.python(*command, input="a cat\n\nthe sun\n")
    assert [json.loads(line)["label"] for line in predicted.stdout.splitlines()][::2] == [
        "pets",
        "sky",
    ]
    assert predicted.stderr == ""


def test_help_imports_nothing_heavy():
    result = toy.python("-X", "importtime", ROOT / "train.py", "--help")
    assert "--mode" in result.stdout
    assert not {"numpy", "tensorflow", "keras"} & set(result.stderr.split())


def test_without_a_network_the_defaults_still_train(kimcnn, tmp_path, monkeypatch):
    monkeypatch.delenv("KIMCNN_DATA_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sources, "DEFAULT_VECTORS", f"hf:{tmp_path}")
    printed = kimcnn("train", "--epochs", 1, "--maps", 4, "--out", tmp_path / "out")
    assert "200 MR sentences" in printed.err and "instead (corpus)" in printed.err
    record = metadata(tmp_path / "out/1")["record"]
    assert (record["data"]["name"], record["vectors"]["source"]) == ("mr-sample", "corpus")
    assert "rt-polarity.all" in kimcnn("train", "--dataset", "mr", status=2).err


def test_evaluating_a_named_set_uses_the_rows_held_out(kimcnn, real_data, tmp_path):
    flags = "--mode rand --maps 2 --widths 1 --epochs 1 --batch-size 500 --seed 3".split()
    kimcnn("train", "--dataset", "cr", "--out", tmp_path, *flags)
    (scores,) = json_lines(kimcnn("evaluate", tmp_path, "--dataset", "cr", "--json"))
    assert scores["per_class"] == metadata(tmp_path / "1")["record"]["scores"]["per_class"]


def test_folds_and_tensorboard(kimcnn, quick, tmp_path):
    printed = kimcnn(
        "train", *quick, "--folds", 2, "--out", tmp_path, "--tensorboard", tmp_path / "tb"
    )
    assert "over 2 folds" in printed.out
    record = metadata(tmp_path / "1")["record"]
    assert [fold["count"] for fold in record["folds"]] == [120, 120]
    events = tf.compat.v1.train.summary_iterator(str(next((tmp_path / "tb").iterdir())))
    losses = [tf.make_ndarray(v.tensor) for e in events for v in e.summary.value if v.tag == "loss"]
    assert losses == pytest.approx([epoch["loss"] for epoch in record["training"]["history"]])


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
    assert [(row["text"], row["label"]) for row in rows] == list(zip(texts, labels, strict=True))


def test_text_stays_text(kimcnn, saved):
    assert "'=cmd()," in kimcnn("predict", saved, "=cmd()", "--csv").out
    table = kimcnn("predict", saved, "a\n\x1b[2J cat").out
    assert "\x1b" not in table and table.count("\n") == 1


def test_evaluate_explain_and_neighbors(kimcnn, saved, data):
    (scores,) = json_lines(kimcnn("evaluate", saved, "--data", data, "--json"))
    assert (scores["count"], scores["accuracy"], scores["macro_f1"]) == (240, 1, 1)
    assert "pets     0    80    0" in kimcnn("evaluate", saved, "--data", data).out
    assert "pony" in kimcnn("explain", saved, "the old pony").out.splitlines()[1]
    assert kimcnn("neighbors", saved, "sun").out.splitlines()[1].count("moon") == 2


def test_export_adds_a_quantized_version(kimcnn, saved, data, tmp_path):
    shutil.copytree(saved, tmp_path / "1")
    kimcnn("export", tmp_path, "--quantize")
    assert metadata(tmp_path / "2")["quantized"]
    assert json_lines(kimcnn("evaluate", tmp_path, "--data", data, "--json"))[0]["accuracy"] == 1


def test_a_test_file_of_another_task_is_refused_before_training(kimcnn, quick, tmp_path):
    other = toy.write_csv(tmp_path / "other.csv", ["a b", "c d"], [-1, -1])
    printed = kimcnn("train", *quick, "--test", other, "--out", tmp_path, status=2)
    assert "got ['-1']" in printed.err and "epoch" not in printed.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --mode both", "invalid choice: 'both'"),
        ("train --epochs 0", "epochs must be a whole number of 1 or more; got 0"),
        ("train --max-tokens 100001", "from 1 to 100,000"),
        ("train --data nowhere.csv", "Cannot read nowhere.csv"),
        ("train --dev DATA", "--dev goes with --data"),
        ("train --data DATA --vectors nowhere.bin", "no file 'nowhere.bin'"),
        ("train --data DATA --out DATA", "Cannot write in"),
        ("train --data DATA --out MODEL", "is a version"),
        ("train --data DATA --test DATA --folds 2", "has one"),
        ("train --data DATA --distribute multi-worker", "TF_CONFIG"),
        ("train --data DATA --init-from MODEL --maps 3", "keeps its maps"),
        ("predict nowhere text", "holds no model"),
        ("predict MODEL", "either texts or --input"),
        ("predict MODEL text --top-k 0", "--top-k must be"),
        ("reproduce everything", "PART must be one of"),
    ],
)
def test_a_mistake_gets_one_message(kimcnn, saved, data, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    words = [{"MODEL": saved, "DATA": data}.get(word, word) for word in command.split()]
    printed = kimcnn(*words, status=2)
    assert message in printed.err.splitlines()[-1]
    assert printed.err.count("error:") == 1 and not printed.out


def test_labels_keep_their_spelling_in_csv(kimcnn, classifier, tmp_path):
    texts, labels = toy.corpus()
    clone(classifier).fit(texts, [label == "pets" for label in labels]).save(tmp_path)
    assert "cat,True," in kimcnn("predict", tmp_path, "cat", "--csv").out
