"""A text can be guessed from its fingerprint, so those stay beside the versions, and private."""

import copy
import errno
import gzip
import json
import os
import pickle
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import toy

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.export import saved_model as saving
from kimcnn_tf.store import versions
from kimcnn_tf.store.folder import load, read_metadata
from kimcnn_tf.store.model import Version
from kimcnn_tf.training.warm_start import seen_by

UNKNOWN = "are unknown, so"


@pytest.fixture
def save(monkeypatch):
    """Saves one and the same network with these fingerprints, and with an empty SavedModel."""

    def write_empty_graph(model, folder):
        (folder / versions.WARMUP).parent.mkdir()
        (folder / versions.WARMUP).touch()
        (folder / versions.GRAPH).touch()

    def run(base, fingerprints):
        model = replace(toy.random_model(), trained_on=np.array(fingerprints, np.int64))
        return saving.save(Version(model), base)

    monkeypatch.setattr(saving, "write_saved_model", write_empty_graph)
    return run


@pytest.fixture
def alone(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "alone/1")


def known(version):
    trained_on = load(version).model.trained_on
    return None if trained_on is None else trained_on.tolist()


def private_file(version):
    return version.parent / "fingerprints" / read_metadata(version)["checksum"]


def holds(content, fingerprints):
    """Whether some bytes have the texts' halves of the first fingerprints."""
    halves = (np.array(fingerprints[:4]) >> 32).astype("<i4")
    return all(half.tobytes() in content for half in halves)


def files_that_hold(folder, fingerprints):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if holds(path.read_bytes(), fingerprints)]


def test_only_the_private_file_holds_them(classifier, saved):
    fingerprints = classifier._version.model.trained_on.tolist()
    assert known(saved) == fingerprints
    assert files_that_hold(saved.parent, fingerprints) == [private_file(saved)]


def test_the_file_is_private_and_there_before_the_version(save, tmp_path, monkeypatch):
    def claim(base):
        (staging,) = base.glob(".staging-*")
        assert known(staging) == [1, 2]
        return 1

    monkeypatch.setattr(versions, "_claim_next_number", claim)
    umask = os.umask(0)
    try:
        file = private_file(save(tmp_path, [1, 2]))
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]


@pytest.mark.parametrize(
    ("source", "flags"),
    [(2, []), (3, ["--quantize"]), (4, ["--small"]), (5, ["--threshold", 0.5])],
)
def test_export_carries_them_outside_the_version(kimcnn, saved, save, tmp_path, source, flags):
    old = saved if source == 5 else toy.ROOT / f"tests/format_{source}"
    printed = kimcnn("export", old, *flags, "--out", tmp_path, "--onnx", tmp_path / "model.onnx")
    assert known(tmp_path) == known(old) and UNKNOWN not in printed.err
    assert files_that_hold(tmp_path, known(old)) == [private_file(tmp_path / "1")]


def test_a_version_never_gets_those_of_another(save, tmp_path):
    first, second, empty = (save(tmp_path / "a", each) for each in ([1], [2], []))
    assert [known(each) for each in (first, second, empty)] == [[1], [2], []]
    shutil.rmtree(first)
    assert known(second.rename(first)) == [2]
    shutil.copytree(save(tmp_path / "b", [3]), second)
    assert known(second) is None
    shutil.copy(private_file(first), private_file(second))
    assert known(second) is None


def test_a_linked_version_finds_its_own(save, tmp_path, monkeypatch):
    version = save(tmp_path / "base", [1])
    for link in (tmp_path / "base/live", tmp_path / "outside"):
        link.symlink_to(version)
        assert known(link) == [1]
    monkeypatch.chdir(version)
    assert known(Path()) == [1]
    version.symlink_to(version.rename(tmp_path / "moved"))
    assert known(version) == [1]


def test_a_folder_cannot_name_the_file(save, tmp_path):
    path = save(tmp_path, [1]) / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"checksum": "../elsewhere"}))
    with pytest.raises(KimCNNError, match="metadata.json has changed"):
        load(tmp_path)


@pytest.mark.parametrize("length", [0, 32, 35, 36])
def test_a_file_that_is_cut_short_counts_as_missing(save, tmp_path, length):
    os.truncate(private_file(save(tmp_path, [1, 2])), length)
    assert known(tmp_path) is None


@pytest.mark.parametrize("method", ["stat", "read_bytes"])
def test_another_user_predicts_silently(kimcnn, saved, monkeypatch, method):
    original = getattr(Path, method)

    def refuse(path, **options):
        if path.parent.name == "fingerprints":
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return original(path, **options)

    monkeypatch.setattr(Path, method, refuse)
    printed = kimcnn("predict", saved, "a cat")
    assert "pets" in printed.out and not printed.err
    assert known(saved) is None


def test_a_file_that_cannot_be_written_costs_no_model(save, tmp_path, caplog):
    (tmp_path / "fingerprints").touch()
    assert known(save(tmp_path, [1])) is None
    assert "will not know its training texts" in caplog.text


def test_a_pickle_has_none_but_a_deep_copy_has(classifier):
    old = gzip.decompress((toy.ROOT / "tests/format_4/classifier.pickle.gz").read_bytes())
    for each in (classifier, pickle.loads(old)):
        fingerprints = copy.deepcopy(each)._version.model.trained_on
        assert len(fingerprints) > 300
        assert not holds(pickle.dumps(each), fingerprints)


@pytest.mark.parametrize("command", ["compare", "evaluate", "suggest", "export"])
def test_a_command_says_once_that_they_are_missing(
    kimcnn, saved, alone, data, save, tmp_path, command
):
    new_rows = toy.write_csv(tmp_path / "new.csv", *toy.corpus(seed=9))
    for version, count in ((saved, 0), (alone, 1)):
        flags = {
            "compare": [version, "--data", new_rows],
            "evaluate": ["--data", data],
            "suggest": ["--input", data],
            "export": ["--out", tmp_path / "out"],
        }
        assert kimcnn(command, version, *flags[command]).err.count(UNKNOWN) == count


def test_a_parent_without_them_has_no_row_held_out(kimcnn, alone, quick, tmp_path):
    printed = kimcnn("train", *quick, "--init-from", alone, "--out", tmp_path)
    assert printed.err.count(UNKNOWN) == 1 and "no text is held out" in printed.err
    child = TextClassifier.load(tmp_path)
    assert child._version.record["data"]["rows"]["train"] == 390
    assert child.predict(["a cat"]) == ["pets"]
    assert known(tmp_path) is None  # a part of the list would pass for the whole


def test_the_words_of_a_recent_parent_prove_no_text_new():
    texts = as_examples(["the cat", "the zebra"], ["a", "b"]).texts
    assert seen_by(toy.random_model(mode="static", min_count=1, whole_texts=True))(texts).all()
