"""The train command."""

import json
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
import toy

from kimcnn_tf.pretrained import sources

pytestmark = pytest.mark.usefixtures("without_saved_model")

ROOT = Path(__file__).parents[2]


def metadata(version):
    return json.loads((version / "metadata.json").read_text())


def test_train_then_predict_in_fresh_processes(quick, tmp_path):
    trained = toy.python(ROOT / "train.py", "--mode", "multichannel", *quick, cwd=tmp_path)
    assert trained.stdout.splitlines()[:5] == [
        "Test accuracy 100.00%, macro-F1 1.0000 on 38 texts "
        "(95% interval of the accuracy: 90.8% to 100.0%), held out at random",
        "Always answering 'Food' has accuracy 34.21%.",
        "TF-IDF has accuracy 100.00% on the same rows.",
        "Saved saved_models/toy/1",
        "Report saved_models/toy/reports/1.html",
    ]
    for expected in (
        "column 'text'",
        '"pets" has 106',
        "of tokens",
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


def test_without_a_network_the_defaults_still_train(kimcnn, tmp_path, monkeypatch):
    monkeypatch.delenv("KIMCNN_DATA_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sources, "DEFAULT_VECTORS", f"hf:{tmp_path}")
    printed = kimcnn("train", "--epochs", 1, "--maps", 4, "--out", tmp_path / "out")
    assert "200 MR sentences" in printed.err and "instead (corpus)" in printed.err
    record = metadata(tmp_path / "out/1")["record"]
    assert (record["data"]["name"], record["vectors"]["source"]) == ("mr-sample", "corpus")
    assert "rt-polarity.all" in kimcnn("train", "--dataset", "mr", status=2).err


def test_folds_and_tensorboard(kimcnn, quick, tmp_path):
    printed = kimcnn(
        "train", *quick, "--folds", 2, "--out", tmp_path, "--tensorboard", tmp_path / "tb"
    )
    assert "over 2 folds" in printed.out
    record = metadata(tmp_path / "1")["record"]
    first, second = (fold["count"] for fold in record["folds"])
    assert first + second == 390 and abs(first - second) < 10  # copies stay together
    events = tf.compat.v1.train.summary_iterator(str(next((tmp_path / "tb").iterdir())))
    losses = [tf.make_ndarray(v.tensor) for e in events for v in e.summary.value if v.tag == "loss"]
    assert losses == pytest.approx([epoch["loss"] for epoch in record["training"]["history"]])


def test_a_test_file_of_another_task_is_refused_before_training(kimcnn, quick, tmp_path):
    other = toy.write_csv(tmp_path / "other.csv", ["a b", "c d"], [-1, -1])
    printed = kimcnn("train", *quick, "--test", other, "--out", tmp_path, status=2)
    assert "got ['-1']" in printed.err and "epoch" not in printed.err
