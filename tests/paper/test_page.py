import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kimcnn_tf.paper import page
from kimcnn_tf.paper.page import PAGE, PICTURE, write_page
from kimcnn_tf.paper.results import (
    EXPERIMENTS,
    Accuracies,
    Estimate,
    FitResult,
    Protocol,
    TableCell,
    write_part,
)

MANUAL = Path(__file__).parents[2] / "docs/published"


def cell(row="rand", accuracy=80, published=76.1, folds=True, best_epoch=3):
    runs = [FitResult(seconds=1, count=800, accuracy=accuracy, best_epoch=best_epoch)] * 2
    return TableCell(row=row, dataset="mr", published=published, folds=folds, runs=runs)


def table(*cells):
    return Accuracies(protocol=Protocol(), results=list(cells))


def test_a_cell_shows_its_interval_and_the_published_figure():
    assert "| rand | 80.0 ± 2.0 (76.1) |" in page.accuracy_table(table(cell(folds=True)))
    assert "| rand | 80.0 ± 2.8 (76.1) |" in page.accuracy_table(table(cell(folds=False)))


def test_only_several_data_sets_have_a_mean():
    assert page.accuracy_table(table(cell())).startswith("|  | MR | Runs |\n|---|---|---|\n")
    both = page.accuracy_table(table(cell(), replace(cell(accuracy=90), dataset="cr")))
    assert "| CR | Mean | Runs |" in both
    assert "| 85.0 ± " in both


def test_only_a_gap_beyond_the_interval_is_named():
    cells = [cell("rand"), cell("static", published=81.5), cell("non-static", published=82.5)]
    text = page.standing(table(*cells))
    assert "lower one in 2 of the 3" in text
    assert "**Behind:** non-static on MR (-2.5)." in text
    assert "**Ahead:** rand on MR (+3.9)." in text


@pytest.mark.parametrize(
    ("row", "change", "margin", "extra_epochs", "verdict"),
    [
        ("no dropout", -2.5, 1, 0, page.HOLDS),
        ("no dropout", -0.5, 1, 0, page.FAILS),
        ("no dropout", -1, 2, 0, page.UNSETTLED),
        ("variance-matched unknown words", 0.3, 1, 0, page.UNSETTLED),
        ("Adagrad", 0.3, 1, 2, page.HOLDS),
        ("Adagrad", 0.3, 1, -2, page.FAILS),
        ("Adagrad", -3, 1, 2, page.FAILS),
        ("corpus vectors", -5, 1, 0, page.HOLDS),
    ],
)
def test_a_verdict_follows_the_interval(row, change, margin, extra_epochs, verdict):
    estimate = Estimate(mean=change, margin=margin)
    assert page.CLAIMS[row].verdict(estimate, extra_epochs) == verdict


def test_each_claim_belongs_to_an_ablation_and_is_compared_with_the_first_row():
    assert set(page.CLAIMS) < {row.name for row in EXPERIMENTS["ablations"].rows}
    ablations = table(cell("as in the paper"), cell("no dropout", accuracy=76, best_epoch=1))
    expected = "| no dropout | -4.0 ± 2.9 | -2.0 | Dropout adds 2 to 4%. | Holds |"
    assert page.claim_table(ablations).endswith(expected)


def test_the_picture_places_our_figure_on_its_axis(tmp_path):
    write_part(tmp_path, "paper", table(cell()))
    write_page(tmp_path)
    picture = ElementTree.parse(tmp_path / PICTURE)
    _legend, ours, _mean = picture.iterfind(".//{*}circle")
    assert float(ours.get("cx")) == pytest.approx(160 * (80 - 76) / (82 - 76), abs=0.1)


def test_missing_or_damaged_results_are_named(kimcnn, tmp_path):
    command = ("reproduce", "--page-only", "--out", tmp_path)
    assert "has none" in kimcnn(*command, status=2).err
    (tmp_path / "ladder.json").write_text("{}")
    assert "ladder.json must hold results" in kimcnn(*command, status=2).err


def test_the_manuals_page_is_what_the_command_writes(kimcnn, tmp_path):
    folder = shutil.copytree(MANUAL, tmp_path / "out", ignore=shutil.ignore_patterns("published.*"))
    kimcnn("reproduce", "--page-only", "--out", folder)
    for name in (PAGE, PICTURE):
        assert (folder / name).read_bytes() == (MANUAL / name).read_bytes()
