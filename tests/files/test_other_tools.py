"""Files in the shapes that spreadsheets, pandas, Hugging Face, surveys and mail programs give."""

import csv
import json
import zipfile
from email.message import EmailMessage
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples, read_rows

pytestmark = pytest.mark.usefixtures("without_saved_model")

MODEL = Path(__file__).parents[1] / "format_2"
ROWS = [
    ("the sun is out today", "sky"),
    ("a full moon over the café", "sky"),
    ("my cat sleeps all day", "pets"),
    ("the dog wants a walk", "pets"),
]
TEXTS = [text for text, _ in ROWS]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])


def read(path, **options):
    found = read_examples([path], FileOptions(**options))
    return list(zip(found.strings, found.labels, strict=True))


def texts(path, **options):
    return [row.text for row in read_rows(path, FileOptions(**options))]


def workbook(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def test_a_merged_label_counts_in_each_of_its_rows(tmp_path):
    rows = [["A title"], ["text", "label"], *ROWS, ["nobody labelled this one"]]
    assert read(workbook(tmp_path / "a.xlsx", rows, ["A1:B1", "B3:B4", "B5:B6"])) == ROWS


def test_merged_headers_and_tall_rows_add_no_examples(tmp_path):
    rows = [["when", None, "text", "label"], ["day", "hour"]]
    rows += [[1, 9, *row] for row in ROWS]
    rows.insert(3, [])
    path = workbook(tmp_path / "a.xlsx", rows, ["A1:B1", "C1:C2", "D1:D2", "C3:C4", "D3:D4"])
    assert read(path) == ROWS


NAMES = {"names": ["sky", "pets"], "_type": "ClassLabel"}


@pytest.mark.parametrize("feature", [NAMES, {"feature": NAMES, "_type": "List"}, [NAMES]])
def test_hugging_face_class_names(tmp_path, feature):
    ids = [0, 0, 1, 1, -1]
    labels = ids if feature is NAMES else [[each] for each in ids]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    table = pa.table({"text": [*TEXTS, "a hidden label"], "label": labels}, metadata=metadata)
    pq.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ROWS


def test_qualtrics_headers_are_not_rows(tmp_path, kimcnn):
    headers = [["ResponseId", "Q1", "Q2"], ["Response ID", "What did you see?", "Which topic?"]]
    import_ids = [json.dumps({"ImportId": name}) for name in headers[0]]
    answers = [[f"R_{number}", *row] for number, row in enumerate(ROWS)]
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([*headers, [" "], import_ids, *answers])
    for path in (tmp_path / "a.csv", workbook(tmp_path / "a.xlsx", headers + answers)):
        assert read(path) == ROWS
        assert texts(path) == TEXTS
    kimcnn("predict", MODEL, "--input", tmp_path / "a.csv", "--out", tmp_path / "b.csv")
    assert list(pd.read_csv(tmp_path / "b.csv").Q1) == TEXTS


def test_mail_is_its_subject_and_body(tmp_path):
    styles = [
        {"cte": "base64"},
        {"cte": "quoted-printable", "charset": "latin-1"},
        {"subtype": "html"},
        {},
    ]
    for number, ((text, label), style) in enumerate(zip(ROWS, styles, strict=True)):
        message = EmailMessage()
        message["Subject"] = "Très vite"
        if "subtype" in style:
            text = "<style>p {}</style><p>my <b>c</b>at</p>sleeps&nbsp;all<br>day"
        message.set_content(text, **style)
        message.add_attachment("not this", filename="notes.txt")
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{number}.eml").write_bytes(bytes(message))
    expected = [(f"Très vite\n{text}", label) for text, label in ROWS]
    assert sorted(read(tmp_path)) == sorted(expected)
    assert texts(tmp_path / "sky") == [text for text, _ in expected[:2]]
    assert texts(tmp_path / "sky/1.eml") == [f"Très vite\n{TEXTS[1]}"]
    for path in (tmp_path / "sky", tmp_path / "sky/1.eml"):
        with pytest.raises(KimCNNError, match="takes its label from its folder"):
            read(path)


def test_no_part_of_a_mail_is_lost(tmp_path):
    empty_plain = EmailMessage()
    empty_plain.set_content("\n")
    empty_plain.add_alternative("<![ endif]><p>a cat</p>", subtype="html")
    around_picture = EmailMessage()
    around_picture.set_content("Hello,")
    around_picture.add_attachment(b"x", "image", "png", disposition="inline")
    around_picture.add_attachment("a dog", disposition="inline")
    thai = b"Content-Type: text/plain; charset=windows-874\n\n" + "แมว".encode("cp874")
    for number, message in enumerate([empty_plain, around_picture, thai]):
        (tmp_path / f"{number}.eml").write_bytes(bytes(message))
    assert texts(tmp_path) == ["a cat", "Hello,\na dog", "แมว"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
def test_a_zipped_table(tmp_path, name):
    frame = FRAME.rename(columns={"text": "message"})
    writers = {"a.csv": frame.to_csv, "a.parquet": frame.to_parquet, "a.xlsx": frame.to_excel}
    writers[name](tmp_path / name, index=False)
    path = tmp_path / "archive.ZIP"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / name, f"data/{name}")
        archive.writestr(f"__MACOSX/data/._{name}", "")
    assert read(path) == ROWS
    assert texts(path) == TEXTS
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("test.csv", "")
    with pytest.raises(KimCNNError, match=r"must hold one file.*test\.csv"):
        read(path)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_pandas_json(tmp_path, orient, indent):
    FRAME.set_axis([7, 2, 30, 4]).to_json(tmp_path / "a.json", orient=orient, indent=indent)
    assert read(tmp_path / "a.json") == ROWS
    rows = read_rows(tmp_path / "a.json", FileOptions(), keep_columns=True)
    assert [int(row.others["index"]) for row in rows] == [7, 2, 30, 4]


def test_one_nested_record_is_not_a_data_frame(tmp_path):
    (tmp_path / "a.json").write_text('{"data": {"text": "a cat", "id": 1}}')
    assert texts(tmp_path / "a.json") == ["a cat"]
    (tmp_path / "a.json").write_text('{"text": {"0": "a cat", "1": "a dog"}, "id": {"1": 7}}')
    assert texts(tmp_path / "a.json") == ["a cat", "a dog"]
    FRAME.set_axis(list("abcd")).to_json(tmp_path / "a.json")
    assert read(tmp_path / "a.json") == ROWS


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["[1, 0, 1]", "[0, 1, 0]", "[0, 0, 0]", ""], [("0", "2"), ("1",), (), ()]),
        (["[1. 0.]", "[0. 1.]", "[1. 0.]", "[0. 1.]"], ["0", "1", "0", "1"]),
        (["[True, False]", "[False, False]"] * 2, [("0",), ()] * 2),
        (["[0]", "[0, 1]", "[1]", "[0]"], [("0",), ("0", "1"), ("1",), ("0",)]),
    ],
)
def test_lists_of_zeros_and_ones(tmp_path, cells, labels):
    FRAME.assign(label=cells).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv") == list(zip(TEXTS, labels, strict=True))


@pytest.mark.parametrize("comma", [", ", " , ", "; ", ",\t"])
def test_a_comma_after_a_fasttext_label(tmp_path, comma):
    path = tmp_path / "a.txt"
    path.write_text("".join(f"__label__{label}{comma}{text}\n" for text, label in ROWS), "utf-8")
    assert read(path) == ROWS
    path.write_text(f"__label__a,__label__b{comma}one, two\n")
    assert read(path) == [("one, two", ("a", "b"))]
