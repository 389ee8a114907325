"""Version folders: their numbers, their safety and their format."""

import errno
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import toy

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.serving import folder
from kimcnn_tf.serving.storage import pack, unpack
from kimcnn_tf.serving.versions import find_version, publish

FORMAT_1 = Path(__file__).parent / "format_1"


def write(staging):
    (staging / "saved_model.pb").write_text("graph")


def visible(base):
    return sorted(path.name for path in base.iterdir() if not path.name.startswith("."))


def test_numbers_are_never_reused(tmp_path):
    for _ in range(10):
        newest = publish(tmp_path, write)
    assert find_version(tmp_path) == find_version(newest) == tmp_path / "10"
    shutil.rmtree(newest)
    assert publish(tmp_path, write).name == "11"


def test_exports_at_once_get_a_number_each(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(lambda _: publish(tmp_path, write), range(40)))
    assert sorted(int(version.name) for version in versions) == list(range(1, 41))


def test_a_kill_leaves_no_half_version(tmp_path):
    publish(tmp_path, write)
    script = """if True:
        import os, pathlib, sys
        from kimcnn_tf.serving.versions import publish
        publish(pathlib.Path(sys.argv[1]), lambda p: ((p / "saved_model.pb").touch(), os._exit(9)))
    """
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    assert visible(tmp_path) == ["1"]
    assert publish(tmp_path, write).name == "2"


def test_a_full_disk_leaves_no_half_version(classifier, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(folder, "_write_json", full)
    with pytest.raises(KimCNNError, match="No space left"):
        classifier.save(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_model_that_cannot_answer_is_not_published(saved, tmp_path):
    trained = folder.load(saved)
    weights = {**trained.weights, "scores/bias": np.full(3, np.nan, "float32")}
    with pytest.raises(KimCNNError, match="not finite"):
        folder.save(replace(trained, weights=weights), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    ["metadata.json", "vocabulary.json", "saved_model.pb", "variables/variables.index"],
)
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("[]")])
def test_a_damaged_folder(saved, tmp_path, name, damage):
    damage(shutil.copytree(saved, tmp_path / "1") / name)
    with pytest.raises(KimCNNError, match="is damaged"):
        folder.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "in format 2. Upgrade"),
        ({"classes": ["a", "b"]}, "do not fit its weights"),
        ({"settings": {"activation": "os.system"}}, "activation must be one of"),
    ],
)
def test_edited_metadata(saved, tmp_path, change, message):
    path = shutil.copytree(saved, tmp_path / "1") / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(KimCNNError, match=message):
        folder.load(tmp_path)


def test_storage_is_exact_and_int8_is_a_quarter_of_it():
    rng = np.random.default_rng(0)
    frozen = rng.normal(size=(100, 300)).astype("float32")
    weights = {"frozen/embeddings": frozen, "trained/embeddings": frozen.copy()}
    weights["trained/embeddings"][:40] += 0.1
    weights["conv_3/kernel"] = rng.normal(size=(3, 300, 2, 10)).astype("float32")
    exact, small = pack(weights, quantize=False), pack(weights, quantize=True)
    assert len(exact["trained/embeddings"]) == 40
    for name, array in weights.items():
        np.testing.assert_array_equal(unpack(exact)[name], array)
        np.testing.assert_allclose(unpack(small)[name], array, atol=0.02)
    assert sum(a.nbytes for a in small.values()) < 0.26 * sum(a.nbytes for a in exact.values())


def test_a_model_saved_in_format_1_opens_whole(tmp_path):
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    texts, scores = expected["texts"], expected["probabilities"]
    loaded = TextClassifier.load(FORMAT_1)
    assert loaded.predict(texts).tolist() == expected["labels"]
    np.testing.assert_allclose(loaded.predict_proba(texts), scores, atol=1e-5)
    np.testing.assert_allclose(loaded.model_(loaded.encode(texts)), scores, atol=1e-5)
    for version in (FORMAT_1 / "1", loaded.save(tmp_path)):
        served = tf.saved_model.load(str(version))
        answer = served.signatures["serving_default"](text=tf.constant(texts))
        np.testing.assert_allclose(answer["probabilities"], scores, atol=1e-5)
    assert loaded.score(*toy.corpus(seed=5)) > 0.95
