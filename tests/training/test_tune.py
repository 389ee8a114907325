import shlex

import numpy as np
import pytest

from kimcnn_tf.store import folder
from kimcnn_tf.training import tune

pytestmark = pytest.mark.usefixtures("without_saved_model")


def test_tune_saves_a_winner_that_its_command_reproduces(
    kimcnn, data, vectors, tmp_path, monkeypatch
):
    monkeypatch.setattr(tune, "MAX_TRIALS", 3)
    flags = ["--data", data, "--vectors", vectors, "--epochs", 2, "--widths", 2]
    kimcnn("tune", "--minutes", 5, *flags, "--out", tmp_path / "tuned")
    tuned = folder.load(tmp_path / "tuned")
    tuning = tuned.record["tuning"]
    assert len(tuning["trials"]) == 3 and tuning["trials"][0]["dev_loss"] > min(
        t["dev_loss"] for t in tuning["trials"]
    )
    best = min(tuning["trials"], key=lambda trial: trial["dev_loss"])["values"]
    assert best == {
        name: getattr(tuned.model.settings, name) for name in ("maps", "dropout", "learning_rate")
    }

    kimcnn(*shlex.split(tuning["command"])[1:], "--out", tmp_path / "again")
    again = folder.load(tmp_path / "again").model.weights
    for ours, theirs in zip(again.arrays, tuned.model.weights.arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs)
