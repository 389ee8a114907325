"""A file as people save it gives the clean file's rows, or a message that names the cause."""

import csv
import gzip
import io
import itertools
import json

import numpy as np
import pandas as pd
import pytest

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples, read_rows

ROWS = [
    ("Très bon, really", "01"),
    ('He said "no"; twice', "NA"),
    ("two\nlines here", "01"),
    ("odd\u2028break and \x85 more", "NA"),
    ("null", "01"),
    ("007", "NA"),
]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])


def table(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


CLEAN = table([("text", "label"), *ROWS])


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def read_texts(path, options):
    return (row.text for row in read_rows(path, options))


def read(*paths, multi_label=None, **options):
    found = read_examples(paths, FileOptions(**options), multi_label)
    return [(text.decode(), label) for text, label in zip(found.texts, found.labels, strict=True)]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("header", [[("text", "label")], [], [("Kommentar", "Art")]])
def test_separators_and_headers(write, separator, header):
    assert read(write(table(header + ROWS, separator))) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        "Export of March\n\n" + CLEAN + "\n,\n",
        "Export,,\nMade on,Monday\n" + CLEAN,
        "sep=,\n" + CLEAN,
        "Details,\n" + CLEAN,
        CLEAN.replace("text,label", " TEXT , Label "),
        CLEAN.replace("\r\n", "\r"),
        CLEAN + "text,label\n",
        table([("label", "text"), *(row[::-1] for row in ROWS)], quoting=csv.QUOTE_ALL),
        table([("", "Review", "stars"), *((i, *row) for i, row in enumerate(ROWS))]),
        table([(*row, "") for row in ROWS]),
    ],
)
def test_untidy_tables(write, content):
    assert read(write(content)) == ROWS


@pytest.mark.parametrize("seed", range(20))
def test_random_texts_survive_a_round_trip(write, seed):
    rng = np.random.default_rng(seed)
    pieces = [*",;|\"\n'é好", "so ", "it is ", "well"]
    rows = [("x" + "".join(rng.choice(pieces, 8)), "ab"[i % 2]) for i in range(30)]
    assert read(write(table([("text", "label"), *rows], ",;\t|"[seed % 4]))) == rows


def test_other_formats(write, tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_excel(tmp_path / "a.XLSX", startrow=2, startcol=1, engine="openpyxl")
    lines = FRAME.to_json(orient="records", lines=True, force_ascii=False)
    paths = [
        write(lines, "a.jsonl"),
        write(lines, "a"),
        write(gzip.compress(CLEAN.encode()), "zipped"),
    ]
    for path in [tmp_path / "a.parquet", tmp_path / "a.XLSX", *paths]:
        assert read(path) == ROWS
        assert list(read_texts(path, FileOptions())) == [text for text, _ in ROWS]


def test_a_cover_sheet_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Exported on Monday": []}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Rows", index=False)
    assert read(tmp_path / "a.xlsx") == ROWS


def test_hidden_sheets_and_error_cells_are_not_data(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.concat([FRAME] * 5).to_excel(book, sheet_name="Old", index=False)
        FRAME.to_excel(book, sheet_name="New", index=False)
        book.sheets["New"].append(["a failed look-up", "#N/A"])
        book.sheets["Old"].sheet_state = "hidden"
    assert read(tmp_path / "a.xlsx") == ROWS


def test_nested_fields_are_columns(write):
    frame = pd.DataFrame({"data": [{"text": t, "id": 1} for t, _ in ROWS], "label": FRAME.label})
    lines = frame.to_json(orient="records", lines=True)
    for path in write(lines, "a.jsonl"), write(frame.to_parquet(), "a.parquet"):
        assert read(path) == read(path, text_column=["data.text"]) == ROWS


def test_whole_numbers_with_a_point(write):
    lines = '{"text": "a b", "label": 1.0}\n{"text": "c d", "label": 1}'
    assert read(write(lines, "a.jsonl")) == [("a b", "1"), ("c d", "1")]


def test_labels_that_start_late(write):
    assert read(write("text,label\n" + "a b,\n" * 1100 + "c d,x\n")) == [("c d", "x")]


def test_a_tsv_without_quoting_loses_no_row(write):
    rows = [
        ('"Open quote', "a"),
        ("plain one", "b"),
        ('closing quote"', "a"),
        ('"Hi" he said', "b"),
    ]
    assert read(write("".join(f"{t}\t{y}\n" for t, y in rows), "a.tsv")) == rows


def test_fasttext(write):
    path = write("__label__a good, one\n\nbad one __label__b\n", "a.txt")
    assert read(path) == [("good, one", "a"), ("bad one", "b")]


def test_a_folder_or_a_file_for_each_class(write, tmp_path):
    expected = [("bad one", "neg"), ("good one", "pos")]
    for text, label in expected:
        for name in (f"folders/{label}/1.txt", f"files/{label}.txt", f"suffixes/r.{label}"):
            write(text + "\n", name)
    write(b"\xff", "folders/pos/.DS_Store")
    for name in ("folders", "files", "suffixes"):
        assert read(tmp_path / name) == expected
    assert read(tmp_path / "suffixes/r.neg", tmp_path / "suffixes/r.pos") == expected
    with pytest.raises(KimCNNError, match="is a folder"):
        read(tmp_path)


def test_skipped_rows_are_counted(write, caplog):
    assert read(write("text,label\na b,x\n,y\nc d,\n\ne f\n")) == [("a b", "x")]
    assert "empty text: 1 (first: line 3)" in caplog.text
    assert "empty label: 2 (first: line 4)" in caplog.text
    assert "empty rows skipped: 1" in caplog.text
    assert "too few cells, which a line break may have split: 1" in caplog.text


def test_ambiguous_columns_are_listed_and_can_be_named(write):
    path = write("title,body,topic,sentiment\na b,c d,x,p\ne f,g h,y,n\n")
    with pytest.raises(KimCNNError, match="'title'.*'sentiment'.*--text-column"):
        read(path)
    assert read(path, text_column=["BODY"], label_column=["4"]) == [("c d", "p"), ("g h", "n")]
    with pytest.raises(KimCNNError, match="--label-column must be"):
        read(path, text_column=["body"], label_column=["stars"])


def test_a_class_named_like_a_column_is_no_header(write):
    rows = [("is it open", "question"), ("very nice", "praise"), ("where is it", "question")]
    assert read(write(table(rows + [("well done", "praise")])))[:3] == rows


def test_encodings(write):
    path = write("text,label\nok then,a\ncafé noir,b\n".encode("cp1252"))
    with pytest.raises(KimCNNError, match="line 3, is not utf-8 text.*--encoding"):
        read(path)
    assert read(path, encoding="cp1252")[1] == ("café noir", "b")
    assert read(write(CLEAN.encode("utf-16")), encoding="utf-16") == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no row with both"),
        ("a.json", "[]", "no row with both"),
        ("a.csv", "text,label\na b,x\nc, d,y\ne f,x\n", "line 3: every row must have 2 cells"),
        ("a.csv", 'text,label\na b,x\n"c, d,y\ne f,x\n', "line 3: a quoted cell"),
        ("a.csv", "just some text\nand more\n", "No column is left for the labels"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text"\n', "line 2"),
        ("a.csv", "text,label,\na b,x,\nwell, cut,y\nc d,y,\n", "line 3: every row must have 2"),
        ("a.csv", 'text,labels\na,"[0, 1, 0]"\nb,"[1, 0]"', "must be equally long"),
        ("a.jsonl", '{"text": "a", "labels": [[0, 1, "x"]]}', "'labels' holds nested"),
        ("a.xlsx", "text,label", "not an xlsx"),
        ("a.parquet", "text,label", "not Parquet"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-20], "Cannot read"),
    ],
)
def test_broken_files(write, name, content, message):
    with pytest.raises(KimCNNError, match=message):
        read(write(content, name))


@pytest.mark.parametrize("both", ["a,b", "a; b", "a|b", "['a', 'b']"])
def test_several_labels_in_a_cell(write, both):
    path = write(table([("text", "label"), ("x y", "a"), ("y z", "b"), ("z x", both)]))
    assert [label for _, label in read(path)] == [("a",), ("b",), ("a", "b")]
    assert read(path, multi_label=False)[2][1] == ("a,b" if "[" in both else both)


def test_a_comma_in_a_class_name_is_not_a_list(write):
    assert read(write('text,label\nx y,"Arts, crafts"\ny z,Sport\n'))[0][1] == "Arts, crafts"


def test_json_lists_and_numbers(write):
    lines = [{"text": "x", "labels": [1, 2]}, {"text": "y", "labels": []}]
    path = write("\n".join(map(json.dumps, lines)), "a.jsonl")
    assert read(path) == [("x", ("1", "2")), ("y", ())]


def test_each_row_to_predict_gives_one_text(write):
    options = FileOptions()
    assert list(read_texts(write('a, b\n\n"c\n', "a.txt"), options)) == ["a, b", "", '"c']
    assert len(list(read_texts(write("Text, call or email me\na, b\n", "a.txt"), options))) == 2
    assert list(read_texts(write("text\na, b\nc, d\n"), options)) == ["a, b", "c, d"]
    assert list(read_texts(write("id,text\n1,\n2,b\n"), options)) == ["", "b"]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (
            "Hello, where is it\nrefund me\nOk, will do\n",
            ["Hello, where is it", "refund me", "Ok, will do"],
        ),
        ("id,feedback\n1,very good\n2,so bad\n", ["very good", "so bad"]),
        ("Kommentar\nok\nok\nok\nok\n", ["ok"] * 4),
        ("text\na b\n\nc d\n\n", ["a b", "", "c d"]),
        ("text\na b\nText\n", ["a b", "Text"]),
        ('{"text": "a b"}\n{"text": "text"}\n', ["a b", "text"]),
        ("0,\n1,a b\n2,c d\n3,e f\n", ["", "a b", "c d", "e f"]),
        ("ref,feedback\nA1,very good\nA2,so bad\n", ["very good", "so bad"]),
    ],
)
def test_predictions_line_up_with_the_rows(write, content, texts):
    assert list(read_texts(write(content), FileOptions())) == texts


def test_a_named_lone_column_keeps_its_commas(write):
    path = write("Notes\na, b\nc, d\n")
    assert list(read_texts(path, FileOptions(text_column=["notes"]))) == ["a, b", "c, d"]


@pytest.mark.parametrize(
    "header",
    [
        "text,spam",
        "text,label,Please tell us anything else you want",
        "0,1",
    ],
)
def test_headers_that_resemble_data(write, header):
    rows = [("win a prize", "spam"), ("text", "ham"), ("see you", "ham"), ("buy it", "spam")]
    assert read(write(f"{header}\n{table(rows)}")) == rows


def test_files_joined_with_their_byte_order_marks(write):
    assert read(write(("\ufeff" + CLEAN) * 2)) == ROWS * 2


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["a;b", "a", "b;c", "a;c", ""], [("a", "b"), ("a",), ("b", "c"), ("a", "c"), ()]),
        (["[0 3]", "[2]"], [("0", "3"), ("2",)]),
        (["['a']", "[]", "['b']"], ["a", "b"]),
        (["['a', 'b, c']", '{"it\'s"}'], [("a", "b, c"), ("it's",)]),
        (["['a' 'b']", "(np.str_('a'),)", '["\\u00e9"]'], [("a", "b"), ("a",), ("é",)]),
        (["[urgent]", "later"], ["[urgent]", "later"]),
        (["a", "b"] * 200 + ["a,b"], ["a", "b"] * 200 + ["a,b"]),
    ],
)
def test_what_label_cells_mean(write, cells, labels):
    path = write(table([("text", "label"), *(("some text", cell) for cell in cells)]))
    assert [label for _, label in read(path)] == labels


def test_splits_are_not_classes(write):
    with pytest.raises(KimCNNError, match="Pass them separately"):
        read(write("a b", "train.txt"), write("c d", "test.txt"))


def test_texts_are_read_as_they_are_needed(write):
    path = write(b"text,id\n" + b"a b,1\n" * 50_000 + b"\xff")
    assert list(itertools.islice(read_texts(path, FileOptions()), 2)) == ["a b", "a b"]
