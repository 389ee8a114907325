"""A model is checked once as it loads, and nothing changes it afterwards."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.store import digests
from kimcnn_tf.store.tensors import write_tensors
from kimcnn_tf.store.versions import (
    METADATA,
    TABLE,
    VOCABULARY,
    WEIGHTS,
    find_version,
    prepare_base_path,
)
from kimcnn_tf.writing import atomic_write

pytestmark = pytest.mark.usefixtures("without_saved_model")

TEXTS = ["the cat", "some very old soup", "we saw the moon"]


@pytest.fixture
def version(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "format_2/1", tmp_path / "1")


def seal(version, **changes):
    """Change the metadata, and make all the checksums match again."""
    metadata = json.loads((version / METADATA).read_text()) | changes
    metadata["sha256"] = digests.of_files(version, list(metadata["sha256"]))
    covered = {key: value for key, value in metadata.items() if key not in ("record", "checksum")}
    (version / METADATA).write_text(json.dumps(metadata | {"checksum": digests.of_json(covered)}))


def change_array(version, file, name, change):
    arrays = safetensors.numpy.load_file(version / file)
    write_tensors(version / file, arrays | {name: change(arrays[name])})
    seal(version)


def test_writing_over_the_files_changes_no_answer(version):
    seal(version)
    loaded = TextClassifier.load(version)
    expected = loaded.predict_proba(TEXTS), loaded.neighbors("cat")
    for name in WEIGHTS, TABLE:
        with (version / name).open("r+b") as file:  # in place, as cp does
            file.write(bytes((version / name).stat().st_size))
    np.testing.assert_array_equal(loaded.predict_proba(TEXTS), expected[0])
    assert loaded.neighbors("cat") == expected[1]


@pytest.mark.parametrize(
    "change",
    [
        {"classes": ["a", "a", "b"]},
        {"classes": "abc"},
        {"classes": ["a", None, "b"]},
        {"classes": ["a", ["b"], "c"]},
        {"temperature": "1"},
        {"temperature": 0},
        {"temperature": float("nan")},
        {"confidence": "high"},
        {"confidence": 7},
        {"spelt": 2.5},
        {"spelt": -1},
        {"matrix_labels": "no"},
        {"format_version": 5, "default_source": "hf:some/model"},
        {"reading": {"split_shapes": ["<no shape>"]}},
        {"thresholds": 0},
    ],
    ids=str,
)
def test_a_field_of_the_wrong_type_or_value(version, change):
    seal(version, **change)
    with pytest.raises(KimCNNError, match="is damaged"):
        TextClassifier.load(version)


def test_a_word_that_is_no_string(version):
    words = json.loads((version / VOCABULARY).read_text())
    (version / VOCABULARY).write_text(json.dumps([*words[:-1], 7]))
    seal(version)
    with pytest.raises(KimCNNError, match="its vocabulary"):
        TextClassifier.load(version)


@pytest.mark.parametrize(
    ("file", "name"), [(WEIGHTS, "scores/bias"), (WEIGHTS, "frozen/embeddings"), (TABLE, "scales")]
)
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_weight_that_is_not_finite(version, file, name, value):
    def spoil_last(array):
        array.flat[-1] = value
        return array

    change_array(version, file, name, spoil_last)
    with pytest.raises(KimCNNError, match="NaN or infinite"):
        TextClassifier.load(version)


@pytest.mark.parametrize(
    "use", [find_version, prepare_base_path, lambda p: atomic_write(p).__enter__()]
)
def test_an_address_is_not_taken_for_a_folder(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KimCNNError, match="got gs://bucket/model. Use a local folder"):
        use(Path("gs://bucket/model"))
    assert not list(tmp_path.iterdir())


def test_a_table_that_no_longer_follows_the_weights_is_refused_and_computed_anew(kimcnn, version):
    change_array(version, WEIGHTS, "conv_1/kernel", np.negative)
    with pytest.raises(KimCNNError, match="table does not fit its weights.*kimcnn export"):
        TextClassifier.load(version)
    kimcnn("export", version)
    exported = TextClassifier.load(version.with_name("2"))
    expected = exported.model_(exported.encode(TEXTS))
    np.testing.assert_allclose(exported.predict_proba(TEXTS), expected, atol=1e-5)
