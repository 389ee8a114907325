"""The labelled texts lack some cue words. Only pseudo-labels can teach them to the student."""

import importlib.util
import json

import numpy as np
import pytest
import toy
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.errors import UnavailableError
from kimcnn_tf.teachers.heads import LabelHead
from kimcnn_tf.teachers.kinds import EstimatorTeacher
from kimcnn_tf.teachers.transformer import Transformer

pytestmark = pytest.mark.usefixtures("without_saved_model")

ENCODER = "hf:sentence-transformers/all-MiniLM-L6-v2"
FEW_CUES = {label: words[:1] for label, words in toy.CUES.items()}
FEW = toy.corpus(60, cues=FEW_CUES)
DEV = toy.corpus(60, seed=4)  # spares a run on FEW its cross-validation
NEW_CUES = {label: words[1:] for label, words in toy.CUES.items()}
BACKLOG, _ = toy.corpus(300, seed=1)
NEW = toy.corpus(90, seed=2, cues=NEW_CUES)


def student(**options):
    return TextClassifier("rand", **toy.QUICK | {"learning_rate": 0.003} | options)


@pytest.fixture(scope="module")
def teacher():
    return make_pipeline(CountVectorizer(), LogisticRegression(C=100)).fit(*toy.corpus(seed=3))


@pytest.fixture(scope="module")
def encoder():
    try:
        return Transformer(ENCODER)
    except UnavailableError:
        pytest.skip("needs the teacher extra and the model hub")


def test_a_fitted_object_teaches_what_the_labels_lack(teacher):
    assert student().fit(*FEW, DEV).score(*NEW) < 0.7
    taught = clone(student(teacher=teacher)).fit(*FEW, DEV, unlabelled=iter(BACKLOG))
    assert taught.score(*NEW) > 0.9


def test_a_multi_label_teacher():
    def task(texts, labels):
        pairs = [f"{a} {b}" for a, b in zip(texts[::2], texts[1::2], strict=True)]
        both = zip(labels[::2], labels[1::2], strict=True)
        return pairs, np.array([[c in pair for c in toy.CUES] for pair in both], int)

    teacher = make_pipeline(CountVectorizer(), OneVsRestClassifier(LogisticRegression(C=100)))
    teacher.fit(*task(*toy.corpus(400, seed=3)))
    backlog = task(*toy.corpus(900, seed=1))[0]
    taught = student(teacher=teacher).fit(*task(*FEW), task(*DEV), unlabelled=backlog)
    assert taught.score(*task(*NEW)) > 0.8


def test_an_output_that_never_saw_its_class_teaches_none():
    forest = make_pipeline(CountVectorizer(), RandomForestClassifier(5, bootstrap=False))
    forest.fit(["cat", "sun"], [[1, 0, 0], [0, 1, 0]])
    assert EstimatorTeacher(forest, [0, 1, 2]).predict_proba(["cat"]).tolist() == [[1, 0, 0]]


def test_the_real_encoder_teaches_and_is_not_asked_twice(kimcnn, encoder, tmp_path, monkeypatch):
    (tmp_path / "backlog.txt").write_text("\n".join(BACKLOG))
    command = ["train", "--data", toy.write_csv(tmp_path / "few.csv", *FEW), "--mode", "rand"]
    command += ["--test", toy.write_csv(tmp_path / "new.csv", *NEW), *toy.QUICK_FLAGS]
    command += ["--dev", toy.write_csv(tmp_path / "dev.csv", *DEV)]
    command += ["--teacher", ENCODER, "--unlabelled", tmp_path / "backlog.txt"]
    command += ["--learning-rate", 0.003, "--out", tmp_path]
    first = kimcnn(*command).out
    assert "Teacher " in first and "on the same 89 texts" in first  # DEV has the other
    assert TextClassifier.load(tmp_path).score(*NEW) > 0.8
    record = json.loads((tmp_path / "1/metadata.json").read_text())["record"]["teacher"]
    assert (record["source"], len(record["revision"])) == (ENCODER, 40)
    assert ENCODER in (tmp_path / "reports/1.html").read_text()

    monkeypatch.setattr(Transformer, "_fill_cache", lambda *_: pytest.fail("not cached"))
    assert kimcnn(*command).out.splitlines()[:3] == first.splitlines()[:3]


def test_the_teacher_sees_no_held_out_label(kimcnn, encoder, tmp_path, monkeypatch):
    sizes = []
    fit_predict_proba = LabelHead.fit_predict_proba

    def count_labels(head, vectors, y_true):
        sizes.append(len(y_true))
        return fit_predict_proba(head, vectors, y_true)

    monkeypatch.setattr(LabelHead, "fit_predict_proba", count_labels)
    (tmp_path / "backlog.txt").write_text("\n".join(NEW[0]))
    rows = list(dict(zip(*toy.corpus(500), strict=True)).items())[:400]  # without copies
    data = toy.write_csv(tmp_path / "a.csv", *zip(*rows, strict=True))
    flags = ["--teacher", ENCODER, "--unlabelled", tmp_path / "backlog.txt", *toy.QUICK_FLAGS]
    kimcnn("train", "--data", data, "--mode", "rand", "--folds", 2, *flags, "--out", tmp_path)
    assert sizes == [360, 180, 180]


def test_a_fine_tuned_classifier_teaches_if_its_classes_match(encoder, tmp_path):
    import torch
    import transformers

    names, source = dict(enumerate(["SKY", "food", "pets"])), encoder.repository.folder
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source, id2label=names)
    with torch.no_grad():
        model.classifier.weight.zero_()
        model.classifier.bias.copy_(torch.tensor([9.0, 0, 0]))
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(tmp_path)
    taught = student(teacher=f"hf:{tmp_path}")
    assert np.mean(taught.fit(*FEW, unlabelled=NEW[0]).predict(NEW[0]) == "sky") > 0.9
    with pytest.raises(KimCNNError, match="classes must be the data's"):
        taught.fit(FEW[0], [f"not {label}" for label in FEW[1]], unlabelled=NEW[0])


def test_only_a_teacher_that_does_harm_or_has_no_texts_is_pointed_out(caplog):
    texts, labels = toy.corpus()
    perfect = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels)
    student(teacher=perfect).fit(texts, labels, unlabelled=BACKLOG[:30])
    assert "The teacher is" not in caplog.text  # although its student equals it
    poor = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, sorted(labels))
    student(teacher=poor).fit(texts, labels, unlabelled=BACKLOG[:30])
    assert "clearly less accurate than TF-IDF" in caplog.text
    student(teacher=poor).fit(texts, labels)
    assert "nothing to add" in caplog.text


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "tensorflow" or None)
    with pytest.raises(KimCNNError, match=r'pip install "\.\[teacher\]"'):
        student(teacher="hf:any").fit(*toy.corpus(), unlabelled=["a text"])
