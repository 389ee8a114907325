import json
import shlex

import numpy as np
import pytest
import toy

from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.experiments import reproduce
from kimcnn_tf.experiments.markdown import accuracy_table
from kimcnn_tf.experiments.tables import TABLES, Protocol
from kimcnn_tf.store import folder


def test_reproduce_resumes_where_it_stopped(kimcnn, vectors, tmp_path, monkeypatch):
    fits, fit = [], reproduce.train

    def interrupted_once(*args):
        fits.append(args[1].seed)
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


@pytest.mark.parametrize("part", TABLES)
def test_the_rows_of_a_table_all_differ(part, tmp_path):
    runner, rows = reproduce.Runner(tmp_path, Protocol(vectors="file")), TABLES[part].rows
    assert len({(runner._settings(row, "mr"), row.vectors) for row in rows}) == len(rows)


def test_a_cell_shows_its_spread_and_the_published_figure():
    runs = [{"accuracy": 80}, {"accuracy": 82}]
    table = accuracy_table([{"row": "rand", "dataset": "mr", "published": 76.1, "runs": runs}])
    assert "| rand | 81.0 ± 1.4 (76.1) | 81.0 (76.1) |" in table


def test_tune_saves_a_winner_that_its_command_reproduces(kimcnn, data, vectors, tmp_path):
    flags = ["--data", data, "--vectors", vectors, "--epochs", 2, "--widths", 2]
    kimcnn("tune", "--minutes", 0.05, *flags, "--out", tmp_path / "tuned")
    tuned = folder.load(tmp_path / "tuned")
    tuning = tuned.record["tuning"]
    best = min(tuning["trials"], key=lambda trial: trial["dev_loss"])["values"]
    assert best == {
        name: getattr(tuned.model.settings, name) for name in ("maps", "dropout", "learning_rate")
    }

    kimcnn(*shlex.split(tuning["command"])[1:], "--out", tmp_path / "again")
    again = folder.load(tmp_path / "again").model.weights
    for ours, theirs in zip(again.arrays, tuned.model.weights.arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs)
