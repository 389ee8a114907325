"""The manual's way to predict in worker processes."""

from pathlib import Path

import toy

from kimcnn_tf import TextClassifier

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "tests/format_2/1"
EXAMPLE = ROOT / "examples/worker_processes.py"


def test_the_workers_give_each_line_its_label_in_order(tmp_path):
    texts, _ = toy.corpus(rows=2500)
    texts[1] = ""
    file = tmp_path / "texts.txt"
    file.write_text("".join(f"{text}\n" for text in texts))
    printed = toy.python(EXAMPLE, MODEL, file).stdout
    assert printed.splitlines() == TextClassifier.load(MODEL).predict(texts).tolist()
