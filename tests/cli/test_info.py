"""`info`, and `train --json`, which prints the same object."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import toy

from kimcnn_tf import __version__
from kimcnn_tf.data.examples import content_hash

pytestmark = pytest.mark.usefixtures("without_saved_model")

TESTS = Path(__file__).parents[1]


def test_train_prints_one_object_even_with_folds(kimcnn, vectors, saved, tmp_path):
    texts, labels = toy.corpus()
    toy_hash = content_hash(zip(map(str.encode, texts), labels, strict=True))
    labels[0] = "sky"  # a mistake, for the report to list
    first = toy.write_csv(tmp_path / "first.csv", texts[100:], labels[100:])
    second = toy.write_csv(tmp_path / "second.csv", texts[:100], labels[:100])
    flags = ["--data", first, second, "--folds", 2, "--vectors", vectors, *toy.QUICK_FLAGS]
    printed = kimcnn("train", *flags, "--json", "--out", tmp_path / "out")
    trained = json.loads(printed.out)
    assert trained == json.loads(kimcnn("info", tmp_path / "out/1", "--json").out)
    assert "Fold 2" in printed.err
    assert datetime.now(UTC) - datetime.fromisoformat(trained["date"]) < timedelta(hours=1)
    assert trained["package_version"] == __version__
    assert trained["settings"]["maps"] == 8
    assert trained["scores"]["count"] == len(texts)
    assert len(trained["folds"]) == 2
    assert trained["data"]["sha256"] == content_hash(
        zip(map(str.encode, texts), labels, strict=True)
    )
    assert toy_hash in kimcnn("info", saved).out  # trained from Python, with a dev split
    assert f"({second}:2)" in (tmp_path / "out/reports/1.html").read_text()


def test_the_hash_tells_any_two_sets_of_rows_apart():
    row = (b"a cat", "pets")
    variants = [[row], [row, row], [(b"a cat", "sky")], [(b"a dog", "pets")], [row] * 3, []]
    assert len(set(map(content_hash, variants))) == len(variants)


def test_released_formats_need_only_the_light_install():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "scipy", "sklearn", "pyarrow"]))
from kimcnn_tf.cli.main import main
for name in ("format_1", "format_2"):
    assert main(["info", {str(TESTS)!r} + "/" + name]) == 0
"""
    lines = [" ".join(line.split()) for line in toy.python("-c", script).stdout.splitlines()]
    for line in ("Date unknown", "Data hash unknown", "Package version 0.1.0", "Accuracy 100.00%"):
        assert lines.count(line) == 2


@pytest.mark.parametrize(
    "record",
    [
        None,
        [1],
        {"scores": {"split": "train", "accuracy": 1.0}},
        {"data": 3, "scores": "x", "provenance": [], "teacher": 1},
        {"scores": {"accuracy": float("nan"), "macro_f1": [{}], "count": "9" * 10_000}},
        {"provenance": {"date": "\x1b[2J\nAccuracy 1\ud800"}, "data": {"rows": {"\x9b": None}}},
    ],
)
def test_the_record_is_untrusted(kimcnn, tmp_path, record):
    metadata = json.loads((TESTS / "format_2/1/metadata.json").read_text())
    folder = shutil.copytree(TESTS / "format_2/1", tmp_path / "1")
    (folder / "metadata.json").write_text(json.dumps(metadata | {"record": record}))
    lines = kimcnn("info", folder).out.split("\n")
    assert all(line.isprintable() and len(line) < 300 for line in lines)
    assert [line.split() for line in lines if line.startswith("Acc")] == [["Accuracy", "unknown"]]
    described = json.loads(kimcnn("info", folder, "--json").out, parse_constant=pytest.fail)
    assert described["classes"] == ["Food", "pets", "sky"]

    (folder / "metadata.json").write_text(json.dumps(metadata | {"classes": ["other"]}))
    assert "has changed" in kimcnn("info", folder, status=2).err


def test_only_the_settings_that_differ_from_the_recipe_are_printed(kimcnn, saved):
    names = [line.split()[0] for line in kimcnn("info", saved).out.splitlines() if line]
    assert "maps" in names and "recipe" in names and "dropout" not in names
