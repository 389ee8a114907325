"""Broken characters, stray quotes, slips and oversized data are dealt with where they enter."""

import json
import re
from pathlib import Path

import pytest

from kimcnn_tf.data.arrays import as_class_names, as_examples
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.class_list import read_class_names
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples, read_unlabelled
from kimcnn_tf.teachers.distiller import sample

pytestmark = pytest.mark.usefixtures("without_saved_model")

MODEL = Path(__file__).parent.parent / "format_2"
CUT = "cut \ud83d"  # the first half of an emoji


def test_surrogates_in_files_become_question_marks(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text(json.dumps({"text": f"😀 {CUT}", "label": CUT}))
    found = read_examples([path], FileOptions())
    assert (found.strings, found.labels) == (["😀 cut ?"], ["cut ?"])
    path.write_text(json.dumps([CUT, "whole"]))
    assert read_class_names(path, "utf-8").labels == ["cut ?", "whole"]
    path = tmp_path / "a.tsv"
    path.write_text(f"text\tlabel\nsome words\t{json.dumps([CUT, '😀'])}\n")
    assert read_examples([path], FileOptions()).labels == [("cut ?", "😀")]


def test_surrogates_from_python():
    assert sample([CUT], 5) == ["cut ?"]
    assert as_class_names({"a": CUT, "b": None}).phrases(["a"]) == ["a: cut ?"]
    for label in (CUT, [CUT], b"\xff"):
        with pytest.raises(KimCNNError, match=r"valid Unicode.*position 1"):
            as_examples(["one", "two"], ["a", label])
    with pytest.raises(KimCNNError, match="valid Unicode"):
        as_class_names(["a", CUT])


def test_a_kept_column_with_surrogates_keeps_its_values(tmp_path, kimcnn):
    path = tmp_path / "a.jsonl"
    path.write_text(json.dumps({"text": CUT, CUT: CUT}))
    kimcnn("predict", MODEL, "--input", path, "--out", tmp_path / "b.jsonl")
    assert json.loads((tmp_path / "b.jsonl").read_text())["cut ?"] == "cut ?"
    assert "cut" in kimcnn("explain", MODEL, CUT).out


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "text,body\nan old title,red cat\nnew title,big dog\n", {}),
        ("a.txt", "1\tred cat\n2\tbig dog\n", {}),
        ("a.txt", "1~red cat\n2~big dog\n", {"delimiter": "~", "header": False}),
        ("a.txt", "red cat\nbig dog\n", {}),
        ("a.csv", "text,id\nred cat,1\nbig dog,2\n", {}),
    ],
)
def test_a_column_number_applies_to_a_second_file_that_has_texts_there(
    tmp_path, name, content, options
):
    (tmp_path / name).write_text(content)
    options = FileOptions(text_column=["2"], label_column=["3"], **options)
    assert list(read_unlabelled(tmp_path / name, options)) == ["red cat", "big dog"]


def test_the_multi_label_limit_counts_all_the_rows(tmp_path, kimcnn, monkeypatch):
    monkeypatch.setattr("kimcnn_tf.data.labels.MAX_LABEL_CELLS", 199)
    (tmp_path / "a.csv").write_text("text,label\n" + "some words,\"['a', 'b']\"\n" * 100)
    assert "got 100 by 2" in kimcnn("train", "--data", tmp_path / "a.csv", status=2).err


@pytest.mark.parametrize("command", ["predict", "explain"])
def test_a_file_name_as_a_text_is_pointed_out(tmp_path, kimcnn, command):
    (tmp_path / "backlog").write_text("a cat\n")
    for name in (tmp_path / "backlog", "missing.csv"):
        assert re.search("Classifying the name .* --input", kimcnn(command, MODEL, name).err)
    assert "--input" not in kimcnn(command, MODEL, "a cat " * 1000, "I lost a.csv").err


@pytest.mark.parametrize("command", ["predict", "explain", "suggest", "evaluate"])
def test_errors_recommend_only_the_commands_own_flags(tmp_path, kimcnn, command):
    contents = {
        "wide.csv": "title,body\nred cat,big dog\nold sun,new moon\n",
        "splits/train.csv": "text,label\n",
        "splits/test.csv": "text,label\n",
        "classes/train.txt": "text,label\n",
        "classes/test.txt": "text,label\n",
    }
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    accepted = set(re.findall(r"--[a-z-]+", kimcnn(command, "--help-all").out))
    flag = "--data" if command == "evaluate" else "--input"
    for name in ("wide.csv", "splits", "classes"):
        error = kimcnn(command, MODEL, flag, tmp_path / name, status=2).err
        assert set(re.findall(r"--[a-z-]+", error)) <= accepted
