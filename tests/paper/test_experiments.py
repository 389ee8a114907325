import json

import pytest
import toy

from kimcnn_tf.config import resolve
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.paper import reproduce
from kimcnn_tf.paper.results import EXPERIMENTS, Protocol

pytestmark = pytest.mark.usefixtures("without_saved_model")


def test_reproduce_resumes_where_it_stopped(kimcnn, vectors, tmp_path, monkeypatch):
    fits, fit = [], reproduce.train

    def interrupted_once(*args):
        fits.append(args[0].settings.seed)
        if len(fits) == 2:
            raise KeyboardInterrupt
        return fit(*args)

    monkeypatch.setattr(reproduce, "load_dataset", lambda n: Splits(n, as_examples(*toy.corpus())))
    monkeypatch.setattr(reproduce, "train", interrupted_once)
    command = "reproduce paper --datasets mr --modes static --folds 2 --epochs 6".split()
    command += ["--vectors", vectors, "--out", tmp_path]
    kimcnn(*command, status=130)
    printed = kimcnn(*command)
    assert fits == [0, 1, 1]
    (cell,) = json.loads((tmp_path / "paper.json").read_text())["results"]
    assert (cell["published"], len(cell["runs"])) == (81.0, 2)
    assert min(run["accuracy"] for run in cell["runs"]) > 90
    assert (tmp_path / "paper.md").read_text().strip() == printed.out.strip()
    page = (tmp_path / "published.md").read_text()
    assert "--folds 2 --epochs 6 --datasets mr --modes static\n" in page


@pytest.mark.parametrize("part", [part for part in EXPERIMENTS if len(EXPERIMENTS[part].rows) > 1])
def test_the_rows_of_a_table_all_differ(part, tmp_path):
    runner, rows = reproduce.Runner(tmp_path, Protocol(vectors="file")), EXPERIMENTS[part].rows
    assert len({(runner._settings(row, "mr"), row.vectors) for row in rows}) == len(rows)


def test_the_multichannel_mode_may_have_more_folds():
    protocol = Protocol(folds=3, multichannel_folds=10)
    assert [protocol.folds_of(row) for row in EXPERIMENTS["paper"].rows] == [3, 3, 3, 10]


def test_only_the_papers_vocabulary_covers_its_test_texts(tmp_path):
    runner = reproduce.Runner(tmp_path, Protocol())
    for part, table in EXPERIMENTS.items():
        covers = {runner._settings(row, "mr").vocabulary_covers_test for row in table.rows}
        assert covers == {part in ("paper", "ablations")}


def test_a_fit_is_run_again_when_the_code_or_the_vectors_change(tmp_path, monkeypatch):
    def cell(answer):
        runner = reproduce.Runner(tmp_path, Protocol())
        return runner._cached("mr", resolve(), str(tmp_path / "v"), lambda: answer)

    (tmp_path / "v").write_text("a 1")
    assert (cell(1), cell(2)) == (1, 1)
    (tmp_path / "v").write_text("a 2")
    assert cell(3) == 3
    monkeypatch.setattr(reproduce, "_code_digest", lambda: "other")
    assert cell(4) == 4
