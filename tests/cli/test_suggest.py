"""The labelling sheet that `suggest --out` writes, and its way back into training."""

import csv
import json

import pytest
import toy

from kimcnn_tf.data.files.layout import FileOptions
from kimcnn_tf.data.files.read import read_examples

TEXTS = [
    "=cat + sun",
    "'=soup dog",
    "'moon' pizza",
    "-5 old bread",
    '@pony said "the, sun"\nthere',
    "café cat moon",
    "'-1 we saw",
]


@pytest.fixture
def backlog(tmp_path):
    rows = [{"id": f"-t{i}", "Label": "old", "body": text} for i, text in enumerate(TEXTS)]
    path = tmp_path / "backlog.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return ["--input", path, "--text-column", "body", "--keep-columns"]


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_filled_csv_sheet_gives_back_the_exact_texts(kimcnn, saved, backlog, data, tmp_path):
    sheet = tmp_path / "sheet.csv"
    assert kimcnn("suggest", saved, *backlog, "--out", sheet).out == ""
    assert sheet.read_bytes().startswith(b"\xef\xbb\xbf")
    rows = read_csv(sheet)
    assert list(rows[0]) == "line id input_Label text label predicted_label predicted_score".split()
    assert all(row["id"] == f"'-t{int(row['line']) - 1}" for row in rows)
    assert all(row["label"] == "" and row["predicted_label"] in toy.CUES for row in rows)
    assert not any(row["text"].startswith(("=", "-", "@")) for row in rows)

    with sheet.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"label": "sky"} for row in rows)
    examples = read_examples([data, sheet], FileOptions())
    assert sorted(examples.strings[390:]) == sorted(TEXTS)
    assert examples.labels[390:] == ["sky"] * len(TEXTS)


def test_a_json_lines_sheet_needs_no_guards(kimcnn, saved, backlog, tmp_path):
    sheet = tmp_path / "sheet.jsonl"
    kimcnn("suggest", saved, *backlog, "--out", sheet)
    content = sheet.read_text("utf-8")
    sheet.write_text(content.replace('"label": ""', '"label": "sky"'), "utf-8")
    assert sorted(read_examples([sheet], FileOptions()).strings) == sorted(TEXTS)


def test_printed_suggestions_keep_columns_too(kimcnn, saved, backlog):
    first = json.loads(kimcnn("suggest", saved, *backlog, "--json").out.splitlines()[0])
    assert first["id"] == f"-t{first['line'] - 1}"
    assert kimcnn("suggest", saved, *backlog, "--csv").out.startswith("id,Label,line,text,label,")
    assert kimcnn("suggest", saved, *backlog).out.split()[:3] == ["id", "Label", "line"]


def test_a_sheet_is_new_and_whole_or_absent(kimcnn, saved, backlog, tmp_path):
    sheet = tmp_path / "out/sheet.csv"
    sheet.parent.mkdir()
    broken = tmp_path / "broken.jsonl"
    broken.write_text('{"text": "a cat"}\n' * 2000 + "{")
    kimcnn("suggest", saved, "--input", broken, "--out", sheet, status=2)
    refused = kimcnn("suggest", saved, *backlog, "--out", sheet.with_suffix(".xlsx"), status=2)
    assert ".csv or .jsonl" in refused.err
    assert list(sheet.parent.iterdir()) == []

    sheet.write_text("a day's work")
    assert "exists" in kimcnn("suggest", saved, *backlog, "--out", sheet, status=2).err
    assert sheet.read_text() == "a day's work"


def test_a_list_of_files_is_one_backlog(kimcnn, saved, tmp_path):
    files = [tmp_path / "jan.csv", tmp_path / "feb.csv"]
    for file, text in zip(files, ("a new kitten", "some new pasta"), strict=True):
        file.write_text(f"id,text\n1,{text}\n")
    printed = kimcnn("suggest", "--input", *files, saved).out
    assert "a new kitten" in printed and "some new pasta" in printed
