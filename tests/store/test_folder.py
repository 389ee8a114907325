"""Version folders: their numbers, their safety and their format."""

import errno
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import toy

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.export.saved_model import save
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store import digests, folder
from kimcnn_tf.store.model import Version, Weights
from kimcnn_tf.store.tensors import pack, unpack
from kimcnn_tf.store.versions import WEIGHTS, find_version, publish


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
        from kimcnn_tf.store.versions import publish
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


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("factor", [np.nan, 1e25])  # the second overflows only in the products
def test_a_model_that_cannot_answer_is_not_published(saved, tmp_path, factor):
    model = folder.load(saved).model
    arrays = [array * np.float32(factor) for array in model.weights.arrays]
    broken = replace(model, weights=Weights.from_arrays(arrays, model.settings))
    with pytest.raises(KimCNNError, match="not finite"):
        save(Version(broken), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    ["metadata.json", "vocabulary.json", "saved_model.pb", WEIGHTS],
)
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("[]")])
def test_a_damaged_folder(saved, tmp_path, name, damage):
    damage(shutil.copytree(saved, tmp_path / "1") / name)
    with pytest.raises(KimCNNError, match="is damaged"):
        folder.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 6}, "in format 6. Upgrade"),
        ({"format_version": 1}, "is damaged"),
        ({"classes": ["sky", "pets", "Food"]}, "metadata.json has changed"),
        ({"settings": {"activation": "tanh"}}, "metadata.json has changed"),
    ],
)
def test_edited_metadata(saved, tmp_path, change, message):
    path = shutil.copytree(saved, tmp_path / "1") / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(KimCNNError, match=message):
        folder.load(tmp_path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "metadata.json is missing"),
        (lambda path: path.write_text("{"), "it holds invalid JSON"),
        (lambda path: path.write_text("{}"), "the entry 'format_version' is missing"),
        (lambda path: path.write_text("[]"), "its files do not have the expected structure"),
    ],
)
def test_the_message_names_the_damage(saved, tmp_path, damage, cause):
    damage(shutil.copytree(saved, tmp_path / "1") / "metadata.json")
    with pytest.raises(KimCNNError, match=f"not a kimcnn model: {cause}"):
        folder.load(tmp_path)


def test_an_unreadable_file_is_not_called_damaged(saved, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(digests, "_read_aligned", refuse)
    with pytest.raises(KimCNNError, match="Cannot read .*weights.safetensors.* permissions"):
        folder.load(saved)


def test_storage_is_exact_and_int8_is_close():
    model = toy.random_model()
    exact, small = (pack(model.weights, model.settings, quantize) for quantize in (False, True))
    for stored, tolerance in ((exact, 0), (small, 0.01)):
        arrays = unpack(stored, model.settings).arrays
        for found, expected in zip(arrays, model.weights.arrays, strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    assert small["frozen/embeddings"].dtype == small["conv_4/kernel"].dtype == np.int8


def test_the_words_that_training_never_saw_are_stored_once(saved):
    arrays = safetensors.numpy.load_file(saved / WEIGHTS)
    assert len(arrays["frozen/embeddings"]) == len(arrays["trained/embeddings"]) + len(toy.UNSEEN)


def test_a_model_cannot_be_changed(classifier, saved):
    for model in folder.load(saved).model, classifier._version.model:
        with pytest.raises(AttributeError):
            model.classes = ()
        with pytest.raises(ValueError, match="read-only"):
            model.weights.channels[0][2] = 0


def test_compiled_code_gets_no_array_of_the_wrong_shape(saved):
    model, table = folder.load(saved).model, folder.load(saved).table
    with pytest.raises(ValueError, match="do not fit"):
        replace(model, vocabulary=(*model.vocabulary, "more"))
    with pytest.raises(ValueError, match="inconsistent"):
        replace(model.characters, normalized=model.characters.normalized + 2**21)
    for products in Predictor(model, table).table.products[:-1], table.products[:, :-1]:
        with pytest.raises(KimCNNError, match="table does not fit"):
            Predictor(model, table._replace(products=products))


@pytest.mark.parametrize("name", ["copy[1]", "a*b? {c}", "été 模型", os.fsdecode(b"caf\xe9")])
def test_any_folder_name(classifier, tmp_path, name):
    version = classifier.save(tmp_path / name)
    assert TextClassifier.load(version).predict(["a cat"]) == ["pets"]
