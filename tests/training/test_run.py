"""Every command reads the same flags as the same run."""

import pytest
import toy

from kimcnn_tf import KimCNNError
from kimcnn_tf.cli import inputs
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.training import task

pytestmark = pytest.mark.usefixtures("without_saved_model")


@pytest.mark.parametrize("command", ["train", "audit", "tune"])
def test_the_papers_recipe_keeps_letter_case_on_trec(kimcnn, command, tmp_path, monkeypatch):
    make_task = task.make_task

    def report_tokenizer(splits, **options):
        raise KimCNNError(make_task(splits, **options).settings.tokenizer)

    monkeypatch.chdir(tmp_path)
    trec = Splits("trec", as_examples(*toy.corpus()), is_benchmark=True)
    monkeypatch.setattr(inputs, "load_named", lambda _: trec)
    monkeypatch.setattr(task, "make_task", report_tokenizer)
    printed = kimcnn(command, "--dataset", "TREC", "--recipe", "kim2014", status=2)
    assert "kim2014-cased" in printed.err
