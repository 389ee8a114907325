"""Nothing in a model folder chooses a file to open, a download or code to run."""

import json
import shutil
from pathlib import Path

import pytest
import toy

from kimcnn_tf import TextClassifier
from kimcnn_tf.training import embeddings

pytestmark = pytest.mark.usefixtures("without_saved_model")


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "base/1")


def edit(version, change):
    metadata = json.loads((version / "metadata.json").read_text())
    change(metadata)
    (version / "metadata.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize("source", ["pickle:trap", "hf:some/repo", "gensim:x", "trap.vec"])
def test_the_recorded_vectors_are_never_opened(kimcnn, copy, data, monkeypatch, source):
    edit(copy, lambda metadata: metadata["record"]["vectors"].update(source=source))
    asked = []
    monkeypatch.setattr(embeddings, "load_vectors", lambda source, *_: asked.append(source))

    assert TextClassifier.load(copy).vectors is None
    if source.startswith("pickle"):  # once is enough for the slower ways in
        printed = kimcnn("train", "--data", data, "--init-from", copy, "--out", copy.parent)
        assert "pass the --vectors that the model was trained with" in printed.err
    assert TextClassifier(init_from=copy).fit(*toy.corpus()).score(*toy.corpus()) > 0.9
    assert not asked


def test_a_checksum_cannot_name_a_file(tmp_path):
    copy = shutil.copytree(Path(__file__).parents[1] / "format_1/1", tmp_path / "1")
    edit(copy, lambda metadata: metadata["sha256"].update({"../../elsewhere": "0"}))
    assert TextClassifier.load(copy).predict(["a cat"]) == ["pets"]
