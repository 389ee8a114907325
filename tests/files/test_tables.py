"""Several tables as one, and the sheets that `suggest --out` writes."""

import json

import pytest
import toy

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples

FIRST = "message;topic\nthe sun is out;sky\nmy cat sleeps;pets\n"
FIRST_ROWS = [("the sun is out", "sky"), ("my cat sleeps", "pets")]
SHEET = (
    "line,topic,text,label,predicted_label,predicted_score\n"
    "7,old,a café dog,pets,sky,0.4\n"
    "9,old,a full moon,,sky,0.5\n"
)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Writes files, given by name, and reads them as one."""
    monkeypatch.chdir(tmp_path)

    def write_and_read(files, multi_label=None, **options):
        for name, content in files.items():
            (tmp_path / name).write_text(content, "utf-8")
        paths = [(tmp_path / name).relative_to(tmp_path) for name in files]
        return read_examples(paths, FileOptions(**options), multi_label)

    return write_and_read


def pairs(examples):
    return list(zip(examples.strings, examples.labels, strict=True))


def test_each_table_has_its_own_layout_and_lines(read, caplog):
    third = '{"label": "pets", "text": "a pony"}\n'
    examples = read({"a.csv": FIRST, "b.csv": SHEET, "c.jsonl": third})
    assert pairs(examples) == [*FIRST_ROWS, ("a café dog", "pets"), ("a pony", "pets")]
    lines = [examples.line_of(row) for row in range(4)]
    assert lines == ["a.csv:2", "a.csv:3", "b.csv:2", "c.jsonl:1"]
    assert "b.csv: rows skipped for an empty label: 1 (first: line 3)" in caplog.text
    assert read({"a.csv": FIRST}).line_of(1) == 3


def test_flags_describe_the_users_tables_and_not_a_sheet(read):
    flags = {"text_column": ["message"], "label_column": ["topic"]}
    examples = read(
        {"a.csv": FIRST, "b.csv": f"\ufeff{SHEET}"}, delimiter=";", encoding="cp1252", **flags
    )
    assert pairs(examples) == [*FIRST_ROWS, ("a café dog", "pets")]
    plain = "text,label\na pony,pets\n"
    assert pairs(read({"a.csv": FIRST, "b.csv": plain}, **flags))[-1] == ("a pony", "pets")
    with pytest.raises(KimCNNError, match="got 'topc'"):
        read({"a.csv": plain, "b.csv": plain}, label_column=["topc"])


def test_a_guess_is_never_taken_for_a_label(read, caplog):
    unfilled = SHEET.replace(",pets,", ",,")
    assert pairs(read({"a.csv": FIRST, "b.csv": unfilled})) == FIRST_ROWS
    assert "b.csv has no row with both" in caplog.text
    with pytest.raises(KimCNNError, match="no row with both"):
        read({"b.csv": unfilled})
    guesses = "text,predicted_label\n" + "a cat,pets\nthe sun,sky\n" * 3
    with pytest.raises(KimCNNError, match="only a model's guesses"):
        read({"b.csv": guesses})
    assert len(read({"b.csv": guesses}, label_column=["predicted_label"])) == 6


def test_an_empty_cell_of_a_multi_label_sheet_is_skipped(read):
    first = 'text,label\ncat and sun,"pets,sky"\nnothing much,\n'
    examples = read({"a.csv": first, "b.csv": SHEET + "4,old,no class,[],sky,0.1\n"}, True)
    assert examples.labels == [("pets", "sky"), (), ("pets",), ()]
    assert "a full moon" not in examples.strings


def test_only_a_sheet_loses_its_apostrophes(read):
    examples = read({"a.csv": "text,label\n'=a b,x\n", "b.csv": SHEET + "4,,'=a b,'-x,sky,0.1\n"})
    assert pairs(examples)[::2] == [("'=a b", "x"), ("=a b", "-x")]


def test_tables_do_not_mix_with_files_of_classes(read, tmp_path):
    plain = "good, and long\nfine, I think\n"
    assert set(read({"pos.txt": plain, "neg.txt": plain}).labels) == {"pos", "neg"}
    with pytest.raises(KimCNNError, match=r"pos\.txt is not plainly a table"):
        read({"a.csv": FIRST, "pos.txt": plain})
    with pytest.raises(KimCNNError, match="twice"):
        read_examples([tmp_path / "a.csv"] * 2, FileOptions())


def test_a_folder_of_shards(tmp_path):
    for name, content in {"0.csv": FIRST, "1.csv": FIRST, "_SUCCESS": ""}.items():
        (tmp_path / name).write_text(content)
    assert pairs(read_examples([tmp_path], FileOptions())) == FIRST_ROWS * 2
    (tmp_path / "0.csv").rename(tmp_path / "train.csv")
    (tmp_path / "1.csv").rename(tmp_path / "test.csv")
    with pytest.raises(KimCNNError, match="look like splits"):
        read_examples([tmp_path], FileOptions())


def test_audit_names_the_file_of_each_line(kimcnn, quick, data, tmp_path):
    texts, _ = toy.corpus()
    second = toy.write_csv(tmp_path / "second.csv", texts[:1], ["sky"])
    printed = kimcnn("audit", *quick, "--data", second, "--folds", 2, "--json")
    issues = {issue["line"]: issue for issue in map(json.loads, printed.out.splitlines())}
    assert f"{data}:2" in issues[f"{second}:2"]["conflicts"]


@pytest.mark.parametrize("columns", [("subject", "body"), ("title", "text")])
def test_a_sheet_of_joined_texts_leaves_a_model_its_columns(read, columns):
    examples = read({"b.csv": SHEET}, usual_text_columns=columns)
    assert pairs(examples) == [("a café dog", "pets")]
    assert examples.text_columns == columns


def test_a_sheet_that_lost_a_text_column_is_refused(read):
    row = {"line": 1, "body": "a cat", "label": "pets", "predicted_label": "sky"}
    with pytest.raises(KimCNNError, match="must list columns that it has"):
        read({"b.jsonl": json.dumps(row | {"text_columns": ["subject", "body"]})})
