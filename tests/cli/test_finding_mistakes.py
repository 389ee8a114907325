"""`evaluate --by`, `--out` and `--report`, and `audit --out`."""

import csv
import json
import stat

import numpy as np
import pytest
import toy
from sklearn import metrics

from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples
from kimcnn_tf.scoring.diagnosis import explain_confusions, find_pushes
from kimcnn_tf.scoring.metrics import Decisions, decide
from kimcnn_tf.scoring.scores import measure_reliability

WRONG = (5, 17, 29, 41)


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The toy texts over two lines each. A few labels of the shop `<b>` are wrong."""
    texts, labels = toy.corpus()
    labels = [labels[n + 1] if n in WRONG else label for n, label in enumerate(labels)]
    path = tmp_path_factory.mktemp("table") / "rows.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "shop", "sent", "text", "Art"])
        for n, (text, label) in enumerate(zip(texts, labels, strict=True)):
            shop = "<b>" if n % 2 else "=café"
            writer.writerow([n, shop, f"{13 + n % 9}/0{3 - n % 3}/2026", f"{text}\n-", label])
    return path


def test_scores_by_value_and_by_month(kimcnn, classifier, saved, table):
    rows = read(table)
    command = ["evaluate", saved, "--data", table, "--label-column", "Art"]
    by_shop = json.loads(kimcnn(*command, "--by", "shop", "--json").out)["by"]
    assert list(by_shop) == ["<b>", "=café"]
    texts, labels, shops = ([row[name] for row in rows] for name in ("text", "Art", "shop"))
    predicted = classifier.predict(texts[1::2])
    assert by_shop["<b>"]["count"] == len(predicted)
    assert by_shop["<b>"]["accuracy"] == metrics.accuracy_score(labels[1::2], predicted) < 1
    macro_f1 = metrics.f1_score(labels[1::2], predicted, average="macro")
    assert by_shop["<b>"]["macro_f1"] == pytest.approx(macro_f1)
    assert json.loads(json.dumps(classifier.evaluate(texts, labels, by=shops)["by"])) == by_shop
    printed = kimcnn(*command, "--by", "sent").out
    assert printed.index("2026-01") < printed.index("2026-02") < printed.index("2026-03")


def test_the_mistakes_and_the_report_are_written(kimcnn, classifier, saved, table, tmp_path):
    out, report = tmp_path / "wrong.csv", tmp_path / "report.html"
    command = ["evaluate", saved, "--data", table, "--label-column", "Art", "--by", "shop"]
    command += ["--out", out, "--report", report]
    assert "taken for" in kimcnn(*command).out
    rows = read(table)
    predicted = classifier.predict([row["text"] for row in rows])
    expected = {row["id"] for row, own in zip(rows, predicted, strict=True) if own != row["Art"]}
    mistakes = read(out)
    assert {row["id"] for row in mistakes} == expected >= set(map(str, WRONG))
    assert list(mistakes[0]) == [*rows[0], "predicted_label", "predicted_score"]
    scores = [float(row["predicted_score"]) for row in mistakes]
    assert scores == sorted(scores, reverse=True)
    page = report.read_text()
    assert "&lt;b&gt;" in page and "pushed texts the wrong way" in page and "(row 7)" in page
    assert stat.S_IMODE(report.stat().st_mode) == 0o600
    assert "--overwrite" in kimcnn(*command, status=2).err
    kimcnn(*command, "--overwrite")


def test_the_pushes_are_exact_and_name_the_misleading_phrase(classifier):
    predictor = classifier._fitted_predictor()
    texts = ["we like the cat", "the cat is here", "a cat"]
    examples = as_examples(texts, ["sky"] * 3)
    decisions = decide(predictor, examples)
    pushes = list(find_pushes(predictor, examples, decisions))
    [confusion] = explain_confusions(decisions, pushes)
    assert (confusion.true_label, confusion.predicted_label, confusion.count) == ("sky", "pets", 3)
    top = confusion.phrases[0]
    assert (top.phrase, top.texts) == ("cat", 3) and top.example in texts
    assert top.push == pytest.approx(sum(each.amount for each in pushes if each.phrase == "cat"))


@pytest.mark.parametrize(("count", "is_off"), [(50, False), (5000, True)])
def test_scores_are_too_high_only_beyond_chance(count, is_off):
    y_true = (np.arange(count) % 10 > 7).astype(int)
    probabilities = np.tile([0.85, 0.15], (count, 1))
    decisions = Decisions.of([0, 1], y_true, 0 * y_true, probabilities, np.arange(count))
    assert measure_reliability(decisions).is_off == is_off


def test_an_audited_table_is_corrected_and_read_as_it_is(kimcnn, vectors, table, tmp_path):
    out = tmp_path / "audited.csv"
    flags = ["--label-column", "Art", "--vectors", vectors, *toy.QUICK_FLAGS, "--linear", "off"]
    printed = kimcnn("audit", "--data", table, *flags, "--out", out, "--json").out
    lines = {json.loads(line)["line"] for line in printed.splitlines()}
    assert lines >= {n + 2 for n in WRONG}
    rows = read(out)
    assert [row["id"] for row in rows] == [row["id"] for row in read(table)]
    assert {int(row["id"]) + 2 for row in rows if row["doubt"]} == lines
    assert rows[0]["shop"] == "'=café" and out.read_bytes().startswith(b"\xef\xbb\xbf")
    with out.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["text", "Art", "suggested_label", "doubt"], "", "ignore")
        writer.writeheader()
        for n, row in enumerate(rows):
            writer.writerow(row | {"Art": row["suggested_label"]} if n in WRONG else row)
    corrected = read_examples([out], FileOptions())
    assert corrected.labels == list(toy.corpus()[1])
    assert corrected.strings == [row["text"] for row in read(table)]
