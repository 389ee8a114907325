"""Unrelated files of one name do not become versions of each other."""

import shutil
from pathlib import Path

import pytest
import toy

from kimcnn_tf.cli import inputs
from kimcnn_tf.errors import KimCNNError

pytestmark = pytest.mark.usefixtures("without_saved_model")

BASE = Path("saved_models/train")
OLD = toy.corpus()
OTHER_TEXTS = [f"{text} again" for text in OLD[0]], OLD[1]
OTHER_CLASSES = OLD[0], [label if label == "sky" else f"no {label}" for label in OLD[1]]
GROWN = OLD[0] + [f"{'so ' * i}cat" for i in range(3000)], OLD[1] + ["pets"] * 3000
ONE_TEXT_REPEATED = OLD[0][:3] * 130 + OTHER_TEXTS[0], OLD[1] * 2


@pytest.fixture
def accepts(kimcnn, saved, tmp_path, monkeypatch):
    """Tells whether a run gets as far as training, where a/train.csv has given the first model."""

    choose_base_path = inputs.base_path

    def stop(*arguments):
        choose_base_path(*arguments)
        raise KimCNNError("accepted")

    def run(folder, rows, *flags, command="train"):
        Path(folder).mkdir(exist_ok=True)
        data = toy.write_csv(Path(folder, "train.csv"), *rows)
        message = kimcnn(command, "--data", data, *flags, status=2).err.splitlines()[-1]
        assert "accepted" in message or "--out DIR" in message
        return "accepted" in message

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inputs, "base_path", stop)
    assert run("a", OLD)
    shutil.copytree(saved, BASE / "1")
    shutil.copytree(saved.parent / "fingerprints", BASE / "fingerprints")
    return run


@pytest.mark.parametrize("command", ["train", "tune"])
def test_other_data_is_refused(accepts, command):
    for _ in range(2):  # a refused run is not remembered
        assert not accepts("b", OTHER_TEXTS, command=command)
    assert not accepts("b", ONE_TEXT_REPEATED, command=command)
    assert not accepts("a", OTHER_CLASSES, command=command)


def test_the_same_file_may_have_all_new_texts(accepts, tmp_path):
    assert accepts(tmp_path / "a", OTHER_TEXTS)


@pytest.mark.parametrize("rows", [OLD, GROWN])
def test_the_same_texts_may_be_in_another_file(accepts, rows):
    assert accepts("b", rows)


def test_naming_the_folder_is_enough(accepts):
    assert accepts("b", OTHER_CLASSES, "--init-from", BASE / "1")
    assert accepts("c", OTHER_CLASSES, "--out", BASE)
    assert not accepts("a", OTHER_TEXTS)  # the folder is now that of c/train.csv


def test_a_model_that_has_lost_its_fingerprints_needs_the_same_file(accepts):
    shutil.rmtree(BASE / "fingerprints")
    assert not accepts("b", OTHER_TEXTS)
    assert accepts("a", OTHER_TEXTS)


def test_an_old_model_that_does_not_know_its_texts_is_judged_by_its_classes(accepts):
    toy.write_version(toy.random_model(), BASE / "2")
    assert not accepts("a", OLD)
    assert accepts("b", (OLD[0], ["A", "b", "3"] * 130))


def test_a_damaged_version_blocks_nothing(accepts):
    (BASE / "1/vocabulary.json").write_text("[")
    assert accepts("b", OTHER_CLASSES)
