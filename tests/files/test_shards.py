"""Folders of shards, and folders of documents."""

import bz2
import gzip
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import to_json
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples, read_rows, read_unlabelled

pytestmark = pytest.mark.usefixtures("without_saved_model")

ROWS = [
    ("the sun is out today", "sky"),
    ("my cat sleeps all day", "pets"),
    ("a full moon, and some stars", "sky"),
    ("the dog wants a walk", "pets"),
    ("rain", "sky"),
]
TEXTS = [text for text, _ in ROWS]
LONG_SHARD = "".join(f'"{text}",{label}\n' for text, label in ROWS[:-1])


@pytest.fixture
def folder(tmp_path):
    """Writes files, given by name, into one folder. A dict of columns is written as Parquet."""

    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, dict):
                pyarrow.parquet.write_table(pyarrow.table(content), path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write


def pairs(*paths, **options):
    examples = read_examples(paths, FileOptions(**options))
    return list(zip(examples.strings, examples.labels, strict=True))


def texts(path, **options):
    return [row.text for row in read_rows(path, FileOptions(**options))]


@pytest.mark.parametrize("header", ["", "text,label\n"])
@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("", bytes), ("-c000.csv", bytes), (".gz", gzip.compress), (".csv.bz2", bz2.compress)],
)
def test_text_shards_are_one_table(folder, caplog, header, suffix, compress):
    bodies = ["", LONG_SHARD, "rain,sky\n"]
    shards = {
        f"part-0000{number}{suffix}": compress((header + body).encode())
        for number, body in enumerate(bodies)
    }
    path = folder(shards | {"_SUCCESS": "", ".part-00000.crc": b"\xff", "part-00003": ""})
    assert pairs(path) == ROWS
    assert pairs(*sorted(path.glob("part-*"))) == ROWS
    assert texts(path, format="csv") == TEXTS
    assert texts(sorted(path.glob("part-*")), format="csv") == TEXTS
    assert "adds none" not in caplog.text


@pytest.mark.parametrize(
    ("name", "shard"),
    [
        ("part-00000", "{}\n".format),
        ("part-00000.csv", "text\n{}\n".format),
        ("part-00000.json", '{{"text": "{}"}}\n'.format),
        ("part-0.parquet", lambda text: {"text": [text]}),
    ],
)
def test_folders_give_columns(folder, name, shard):
    path = folder(
        {
            f"label=a%2Fb/day=01/{name}": shard("well, the sun is out"),
            f"label=test/day=02/{name}": shard("my cat sleeps"),
            f"label=train/day=__HIVE_DEFAULT_PARTITION__/{name}": shard("it left at six"),
        }
    )
    expected = [("well, the sun is out", "a/b"), ("my cat sleeps", "test")]
    assert pairs(path) == [*expected, ("it left at six", "train")]
    assert pairs(*sorted(path.iterdir())[:2]) == expected
    assert [label for _, label in pairs(path, label_column=["day"])] == ["01", "02"]
    rows = list(read_rows(path, FileOptions(), keep_columns=True))
    assert [row.line for row in rows] == [1, 2, 3]
    assert rows[0].others == {"label": "a/b", "day": "01"}


@pytest.mark.parametrize("quote", ['\\"', '""'])
def test_a_shard_of_one_row_keeps_its_quotes(folder, quote):
    plain = "".join(f"{text},{label}\n" for text, label in ROWS if "," not in text)
    path = folder({"part-00000": plain, "part-00001": f'"say {quote}hi, you{quote} now",sky\n'})
    assert pairs(path)[-1] == ('say "hi, you" now', "sky")


def test_a_folder_is_the_label_only_if_it_is_so_named(folder):
    path = folder({"day=1/part-00000.parquet": {"text": TEXTS}})
    with pytest.raises(KimCNNError, match="No column is left for the labels"):
        pairs(path)


def test_a_column_that_only_a_later_shard_has_is_kept(folder):
    path = folder({"0.parquet": {"text": ["a"]}, "1.parquet": {"text": ["b"], "id": [7]}})
    rows = read_rows(path, FileOptions(), keep_columns=True)
    assert [to_json(row.others["id"]) for row in rows] == ["null", "7"]


def test_parquet_asks_for_pyarrow(folder, monkeypatch):
    path = folder({"part-00000.parquet": {"text": TEXTS}})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(KimCNNError, match="pip install pyarrow"):
        texts(path)


def test_one_split_from_hugging_face(folder, caplog):
    shards = {
        f"data/train-0000{number}-of-00005.parquet": {"text": [text], "label": [label]}
        for number, (text, label) in enumerate(ROWS)
    }
    assert pairs(folder(shards | {"README.md": "a card", "dataset_infos.json": "{}"})) == ROWS
    assert "not shards: 1 (first: dataset_infos.json)" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["data/train-00000-of-00001.csv", "data/extra-00000-of-00001.csv"], "look like splits"),
        (["train/part-00000", "test/part-00000"], "look like splits"),
        (["split=train/part-00000", "split=test/part-00000"], "look like splits"),
        (["pos/part-00000", "neg/part-00000"], "classes or separate tables"),
        (["part-00000", "other.csv"], "may or may not"),
        (["part-00000.snappy"], "gzip or bzip2"),
        (["part-00000", "_delta_log/0.json"], "Delta table"),
    ],
)
def test_ambiguous_folders_are_refused(folder, names, message):
    path = folder(dict.fromkeys(names, LONG_SHARD))
    for read in (pairs, texts):
        with pytest.raises(KimCNNError, match=message):
            read(path)


@pytest.mark.parametrize(
    "shards", [("text,label\nrain,sky\n", LONG_SHARD), ("text,label\n" + LONG_SHARD, "rain,sky\n")]
)
def test_a_header_in_the_first_shard_alone_is_refused(folder, shards):
    path = folder({"part-00000.csv": shards[0], "part-00001.csv": shards[1]})
    for read in (pairs, texts):
        with pytest.raises(KimCNNError, match="all shards have a header"):
            read(path)


def test_each_document_is_one_text(folder, caplog):
    path = folder({"a.png": b"\x89PNG\xff", "b.txt": "Hi,\n\nrain\n", "c/d": "", ".hidden": "x"})
    rows = list(read_rows(path, FileOptions()))
    assert [row.text for row in rows] == ["Hi,\n\nrain\n", ""]
    assert [Path(row.others["path"]) for row in rows] == [path / "b.txt", path / "c/d"]
    assert "cannot be read as utf-8 text: 1" in caplog.text
    assert "README files skipped: 1" in caplog.text
    assert list(read_unlabelled(path, FileOptions(format="csv"))) == ["Hi,\n\nrain\n", ""]
    (path / "a.png").unlink()
    assert texts(path, format="lines") == ["Hi,", "", "rain"]
    with pytest.raises(KimCNNError, match="either documents or"):
        texts(folder({"e.csv": LONG_SHARD}))


def test_class_folders_are_not_taken_for_shards(folder):
    path = folder(
        {"pets/123456_1.txt": "a cat", "label=sky/1.txt": "rain", "a.parquet": {"text": ["b"]}}
    )
    assert pairs(path) == [("rain", "sky"), ("a cat", "pets")]
    with pytest.raises(KimCNNError, match="either documents or"):
        texts(path)


def test_a_folder_with_no_document_is_refused(tmp_path):
    with pytest.raises(KimCNNError, match="no document"):
        texts(tmp_path)


@pytest.mark.parametrize(
    "command",
    "predict,predict --json,predict --csv,explain,explain --json,suggest,suggest --json".split(","),
)
def test_commands_name_each_document(kimcnn, folder, command):
    names = [f"{'long-' * 20}{number}.txt" for number in range(2)]
    path = folder({name: f"Hello,\n\n{text}\n" for name, text in zip(names, TEXTS, strict=False)})
    model = Path(__file__).parents[1] / "format_2"
    printed = kimcnn(*command.split(), model, "--input", path).out
    assert [printed.count(name) for name in names] == [1, 1]
