"""Scores on new groups and on later rows, and the dates that order them."""

import csv
import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
import toy

from kimcnn_tf import TextClassifier
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.dates import are_dates, months, parse_times
from kimcnn_tf.data.examples import is_trained_on
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.scoring.metrics import share_interval
from kimcnn_tf.store import folder

pytestmark = pytest.mark.usefixtures("without_saved_model")

WORDS = [a + b + c for a in "bdfgklmnps" for b in "aeiou" for c in ("lo", "mi", "nu", "ra")]
FLAGS = "--mode rand --min-count 1 --maps 8 --widths 1 --epochs 3 --learning-rate 0.05".split()
FLAGS += ["--spelling", "off"]  # it would read one shop's words as another's


def splits(count=2000, **columns):
    texts = [f"{WORDS[n % 200]} {WORDS[n // 200]}" if n % 50 else "thanks" for n in range(count)]
    rows = as_examples(texts, ["a", "b", "b"] * (count // 3) + ["a"] * (count % 3))
    return Splits("rows", replace(rows, **columns))


@pytest.mark.parametrize(("num_groups", "num_folds"), [(4, 4), (40, 5), (400, 1)])
def test_a_group_stays_on_one_side_of_every_split(num_groups, num_folds):
    grouped = splits(groups=np.array([str(n % num_groups) for n in range(2000)], object))
    assert grouped.num_separated_folds == num_folds
    for fold in grouped.folds(num_folds, seed=0):
        fold = fold.with_dev(["a", "b"], seed=0)
        # Copies of a text stay together too, so "thanks" is never held out.
        own = fold.train.groups[np.not_equal(fold.train.strings, "thanks")]
        sides = [set(own), set(fold.dev.groups), set(fold.test.groups)]
        assert sum(map(len, sides)) == len(set.union(*sides)) and all(sides)
        assert "thanks" not in fold.dev.strings + fold.test.strings


def test_the_newest_rows_are_held_out_and_a_day_is_not_divided():
    days = np.random.default_rng(0).integers(30, size=2000).astype(float)
    days[1] = np.nan
    [fold] = splits(times=days).folds(1, seed=0)
    older = fold.train.times[np.not_equal(fold.train.strings, "thanks")]
    assert np.nanmax(older) < fold.test.times.min() and 380 < len(fold.test) < 480


def test_a_date_with_most_of_the_rows_is_no_dev_set():
    years = splits(times=np.repeat([2025.0, 2026.0], [200, 1800]))
    assert len(years.with_dev(["a", "b"], seed=0).dev) < 250


def test_a_continued_run_scores_only_the_groups_that_its_parent_lacks(kimcnn, tmp_path):
    def write(name, numbers, shops):
        rows = [
            f"{WORDS[n % 2]} {WORDS[n % 200]} {WORDS[n // 200]},{n % 2},{shops[n % 3]}"
            for n in numbers
        ]
        (tmp_path / name).write_text("\n".join(["text,label,shop", *rows]))
        return tmp_path / name

    old = write("old.csv", range(450), "abb")
    new = write("new.csv", range(1000, 1450), "abc")
    kimcnn("train", "--data", old, *FLAGS, "--out", tmp_path / "model")
    flags = ["--init-from", tmp_path / "model", "--group-by", "shop", "--out", tmp_path / "model"]
    info = json.loads(kimcnn("train", "--data", old, new, *flags, "--json").out)
    assert info["scores"]["count"] == 150 and info["folds"] is None


def test_the_interval_counts_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(8), 200)
    num_covered = np.zeros(2)
    for _ in range(200):
        is_right = rng.random(1600) < rng.beta(14, 6, 8)[groups]
        for column, units in enumerate([None, groups]):
            low, high = share_interval(is_right, np.arange(1600), units)
            num_covered[column] += low < 0.7 < high
    assert num_covered[0] < 120 and num_covered[1] > 180


@pytest.mark.parametrize(
    "cell",
    [
        *["2026-03-25", "2026-03-25T02:00:00+02:00", "2026/3/25", "25.03.2026", "25. 3. 2026"],
        *["25/03/26", "3/25/2026 12:00 AM", "25 Mar 2026", "March 25, 2026", "2026年3月25日"],
        *["Wed, 25 Mar 2026 00:00:00 GMT", "Wed Mar 25 00:00:00 +0000 2026"],
    ],
)
def test_dates_are_read_as_files_spell_them(cell):
    assert are_dates([cell, ""])
    assert parse_times([cell], "it")[0] == datetime(2026, 3, 25, tzinfo=UTC).timestamp()


def test_the_column_says_whether_the_day_comes_first():
    assert np.diff(parse_times(["01/02/2026", "02/01/2026", "13/01/2026"], "it"))[0] < 0
    assert np.diff(parse_times(["01/02/2026", "02/01/2026", "01/13/2026"], "it"))[0] > 0
    assert not are_dates(["1.2.3"]) and not are_dates(["12", "13"])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2026", "03/04/2026"], "its day or its month"),
        (["13/02/2026", "02/13/2026"], "has both"),
        (["24-01-13", "24-01-14"], "its year"),
        (["March 5"], "with a year"),
        (["5. März 2026"], "in English"),
    ],
)
def test_a_date_without_one_reading_is_refused(cells, message):
    with pytest.raises(KimCNNError, match=message):
        parse_times(cells, "it")


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    """Each of three shops has its own words for the classes, and opened after the one before."""
    path = tmp_path_factory.mktemp("shops") / "shops.csv"
    rows = [
        (
            f"{WORDS[2 * (n // 200) + n % 2]} {WORDS[6 + n // 2 % 97]} {WORDS[6 + n // 7]}",
            "ab"[n % 2],
            n // 200,
            f"2026-0{n // 200 + 1}-15",
        )
        for n in range(600)
    ]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label", "shop", "sent on"), *rows])
    return path


@pytest.mark.parametrize(
    ("flags", "method", "is_high"),
    [
        ([], "held out at random", True),
        (["--group-by", "shop"], "each of 3 groups left out in turn", False),
        (["--split-by", "sent on"], "the newest rows", False),
    ],
)
def test_a_run_scores_what_new_texts_will_get(kimcnn, shops, tmp_path, flags, method, is_high):
    printed = kimcnn("train", "--data", shops, "--out", tmp_path, "--json", *FLAGS, *flags)
    info = json.loads(printed.out)
    assert info["split_method"] == method and method in printed.err
    assert (info["scores"]["accuracy"] > 0.8) == is_high
    assert ("--split-by 'sent on'" in printed.err) == (not flags)
    texts = [line.split(",")[0].encode() for line in shops.read_text().splitlines()[1:]]
    assert is_trained_on(folder.load(tmp_path).model.trained_on, texts).all() == bool(flags)


def test_fit_takes_times_and_groups():
    texts, labels = toy.corpus()
    classifier = TextClassifier("rand", epochs=1, maps=2, linear="off")
    times = np.datetime64("2026-01-01") + np.arange(len(texts))
    classifier.fit(texts, labels, dev=(["a cat"] * 40, [labels[0]] * 40), times=times)
    assert classifier._version.record["split_method"] == "the newest rows"
    with pytest.raises(KimCNNError, match="needs at least two"):
        classifier.fit(texts, labels, groups=["one"] * len(texts))


def test_a_month_is_that_of_the_dates_own_zone_and_versions_have_none():
    assert months(["2026-04-01T00:30:00+02:00", ""]) == ["2026-04", ""]
    assert months(["2.4.10", "2.4.11", "2.4.12"]) is None
