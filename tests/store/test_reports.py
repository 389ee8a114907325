"""A report quotes the user's texts, so it stays beside the versions, for its owner alone."""

import os
import pickle
import stat

import pytest

from kimcnn_tf import TextClassifier
from kimcnn_tf.store.folder import load

pytestmark = pytest.mark.usefixtures("without_saved_model")


def test_a_report_is_created_private_and_beside_the_versions(classifier, tmp_path):
    umask = os.umask(0)
    try:
        classifier.save(tmp_path)
    finally:
        os.umask(umask)
    report = tmp_path / "reports/1.html"
    assert list(tmp_path.rglob("*.html")) == list(report.parent.iterdir()) == [report]
    assert "</html>" in report.read_text()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (report.parent, report)]
    assert modes == [0o700, 0o600]


def test_no_report_is_loaded_or_pickled(classifier, saved):
    assert load(saved).report is None
    pickled = pickle.dumps(classifier)
    assert b"</html>" not in pickled
    assert pickle.loads(pickled).predict(["a cat"]) == ["pets"]
    assert "</html>" in classifier._version.report


def test_a_report_that_cannot_be_written_costs_no_model(kimcnn, quick, tmp_path):
    (tmp_path / "reports").touch()
    printed = kimcnn("train", *quick, "--out", tmp_path)
    assert "writing its report" in printed.err and "Report" not in printed.out
    assert TextClassifier.load(tmp_path).predict(["a cat"]) == ["pets"]
