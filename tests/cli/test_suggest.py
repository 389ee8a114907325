"""The labelling sheet that `suggest --out` writes, and its way back into training."""

import csv
import json
from dataclasses import replace

import pytest
import toy

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples
from kimcnn_tf.store.folder import load

pytestmark = pytest.mark.usefixtures("without_saved_model")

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
    columns = "id Label line text predicted_label predicted_score".split()
    assert list(first) == columns
    assert kimcnn("suggest", saved, *backlog, "--csv").out.splitlines()[0] == ",".join(columns)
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


@pytest.mark.parametrize("command", ["suggest --csv", "suggest --json", "predict --csv"])
def test_printed_guesses_are_not_taken_for_labels(kimcnn, saved, backlog, tmp_path, command):
    printed = tmp_path / ("a.csv" if "csv" in command else "a.jsonl")
    printed.write_text(kimcnn(*command.split(), saved, *backlog[:-1]).out, "utf-8")
    with pytest.raises(KimCNNError, match="only a model's guesses"):
        read_examples([printed], FileOptions())


def filled_sheet(kimcnn, folder, columns, suffix):
    """Return a table with these text columns, and a filled sheet from a model that reads them."""
    old = folder / "old.csv"
    rows = [["a note", *["the cat", "=sun"][: len(columns)], "pets"]]
    rows += [["other notes", *["old moon", ""][: len(columns)], "sky"]]
    with old.open("w", newline="") as file:
        csv.writer(file).writerows([["comment", *columns, "topic"], *rows])
    model = toy.write_version(replace(toy.random_model(), text_columns=columns), folder / "1")
    sheet = folder / f"sheet.{suffix}"
    kimcnn("suggest", model, "--input", old, "--keep-columns", "--out", sheet)
    if suffix == "jsonl":
        sheet.write_text(sheet.read_text().replace('"label": ""', '"label": "sky"'))
        return old, sheet
    rows = read_csv(sheet)
    with sheet.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *((row | {"label": "sky"}).values() for row in rows)])
    return old, sheet


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    "columns", [("subject", "body"), ("title", "text"), ("speaker", "line"), ("body",)], ids=str
)
def test_a_sheet_keeps_the_models_text_columns(kimcnn, tmp_path, columns, suffix):
    old, sheet = filled_sheet(kimcnn, tmp_path, columns, suffix)
    continued = FileOptions(usual_text_columns=columns)
    texts = read_examples([old], continued).strings
    numbered = FileOptions(text_column=["2", "3"][: len(columns)])
    for options in (continued, FileOptions(text_column=columns), numbered):
        for files in ([old, sheet], [sheet, old]):
            examples = read_examples(files, options)
            assert examples.text_columns == columns
            assert sorted(examples.strings) == sorted(texts * 2)
    assert read_examples([sheet], continued).text_columns == columns
    assert sorted(read_examples([sheet], FileOptions()).strings) == sorted(texts)


def test_the_next_model_reads_the_files_that_its_parent_read(kimcnn, vectors, tmp_path):
    old, sheet = filled_sheet(kimcnn, tmp_path, ("subject", "body"), "csv")
    assert {row["subject"] for row in read_csv(sheet)} == {"the cat", "old moon"}
    with old.open("a", newline="") as file:
        rows = zip(*toy.corpus(60), strict=True)
        csv.writer(file).writerows(["", "we saw", text, label] for text, label in rows)
    flags = ["--text-column", "subject", "--text-column", "body", "--vectors", vectors]
    kimcnn("train", "--data", sheet, old, *flags, *toy.QUICK_FLAGS, "--out", tmp_path / "next")
    assert load(tmp_path / "next").model.text_columns == ("subject", "body")
    kimcnn("predict", tmp_path / "next", "--input", old)
