"""Runs from class names. The encoder is a fake, which knows the cue words of the toy task."""

import json
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import toy
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.data.arrays import as_class_names
from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.teachers import distiller, kinds
from kimcnn_tf.teachers.linear import unit

pytestmark = pytest.mark.usefixtures("without_saved_model")

NAMES = list(toy.CUES)
BACKLOG, _ = toy.corpus(300, seed=1)
NEW = toy.corpus(90, seed=2)
TOPICS = {word: name for name, words in toy.CUES.items() for word in [*words, name.lower()]}


class FakeEncoder:
    classes = None
    repository = SimpleNamespace(revision="0")

    def __init__(self, source):
        self.source = source

    def outputs(self, texts):
        sums = [sum(map(self.vector, text.lower().split())) for text in texts]
        return unit(np.array(sums, "f4"))

    def vector(self, word):
        rng = np.random.default_rng(zlib.crc32(TOPICS.get(word, word).encode()))
        return rng.normal(0, 1 if word in TOPICS else 0.1, 32)


@pytest.fixture(autouse=True)
def fake_encoder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(distiller, "Transformer", FakeEncoder)
    monkeypatch.setattr(distiller, "require_teacher_extra", lambda: None)


@pytest.fixture
def command(tmp_path, vectors):
    (tmp_path / "classes.txt").write_text("\n".join(NAMES))
    (tmp_path / "backlog.txt").write_text("\n".join(f"{text} <b>\x1b" for text in BACKLOG))
    files = ["--classes", tmp_path / "classes.txt", "--unlabelled", tmp_path / "backlog.txt"]
    return ["train", *files, "--vectors", vectors, *toy.QUICK_FLAGS, "--out", tmp_path]


def student(**options):
    return TextClassifier("rand", **toy.QUICK | {"learning_rate": 0.003} | options)


def test_names_alone_give_a_model_and_claim_no_accuracy(kimcnn, command, tmp_path):
    printed = kimcnn(*command)
    assert TextClassifier.load(tmp_path).score(*NEW) > 0.9
    record = json.loads((tmp_path / "1/metadata.json").read_text())["record"]
    report = (tmp_path / "reports/1.html").read_text()
    assert record["class_shares"] == pytest.approx(dict.fromkeys(NAMES, 1 / 3), abs=0.05)
    assert "scores" not in record and record["teacher"]["accuracy"] is None
    assert all(epoch["dev_accuracy"] is None for epoch in record["training"]["history"])
    for shown in (printed.out + printed.err, report):
        assert "accuracy" not in shown.replace(tmp_path.name, "").lower()
        assert "not calibrated" in shown
    lines = printed.out.splitlines()
    typical_of_sky = lines[1 + next(i for i, line in enumerate(lines) if line.endswith("%  sky"))]
    assert "sun" in typical_of_sky or "moon" in typical_of_sky
    assert "\x1b" not in printed.out and "&lt;b&gt;" in report
    assert "held-out texts that a teacher" in printed.err

    info = json.loads(kimcnn("info", tmp_path, "--json").out)
    assert info["class_descriptions"] == dict.fromkeys(NAMES, "")
    assert info["data"]["sha256"] is None
    assert info["linear"] == record["linear"]
    assert "not calibrated" in kimcnn("info", tmp_path).out


def test_test_rows_give_real_figures(kimcnn, command, tmp_path):
    printed = kimcnn(*command, "--test", toy.write_csv(tmp_path / "test.csv", *NEW)).out
    assert "Test accuracy" in printed and "on the same 90 texts" in printed
    assert "not calibrated" in printed
    assert "Most typical texts" in (tmp_path / "reports/1.html").read_text()


def test_dev_rows_calibrate_and_choose_a_threshold(kimcnn, command, tmp_path):
    dev = toy.write_csv(tmp_path / "dev.csv", *NEW)
    printed = kimcnn(*command, "--dev", dev, "--precision", 0.8).out
    assert "Dev accuracy" in printed and "Stored" in printed
    assert "not calibrated" not in printed


def test_names_go_with_data_of_one_class_and_with_folds(kimcnn, command, tmp_path):
    labelled = toy.corpus(12, cues={"food": toy.CUES["Food"]})
    kimcnn(*command, "--data", toy.write_csv(tmp_path / "few.csv", *labelled), "--folds", 2)
    fitted = TextClassifier.load(tmp_path)
    assert fitted.classes_.tolist() == NAMES and fitted.score(*NEW) > 0.9


def test_a_model_is_continued_from_names(kimcnn, command, saved):
    described = json.loads(kimcnn(*command, "--init-from", saved, "--json").out)
    assert described["scores"] is None and described["calibrated"] is False
    assert set(described["class_shares"]) == set(NAMES)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_teacher_does_not_bury_the_classes_that_the_new_rows_lack(
    multi_label, vectors, tmp_path, caplog
):
    def rows(texts, labels):
        return texts, [[label] for label in labels] if multi_label else labels

    TextClassifier(vectors=vectors, **toy.QUICK).fit(*rows(*toy.corpus())).save(tmp_path)
    cars = {"cars": ["truck", "engine"]}
    continued = TextClassifier(init_from=tmp_path, vectors=vectors).fit(
        *rows(*toy.corpus(60, seed=3, cues=cars)),
        dev=rows(*toy.corpus(30, seed=4, cues=cars)),
        unlabelled=BACKLOG,
    )
    assert continued.score(*rows(*NEW)) > 0.8
    assert "unlabelled texts are left out" in caplog.text


def test_a_map_of_labels_applies_to_the_list_of_classes(kimcnn, command, tmp_path):
    (tmp_path / "map.csv").write_text("old,new\npets,cat\n")
    printed = kimcnn(*command, "--map-labels", tmp_path / "map.csv")
    assert "mapped labels" not in printed.err
    fitted = TextClassifier.load(tmp_path)
    assert fitted.classes_.tolist() == ["Food", "cat", "sky"] and fitted.score(*NEW) > 0.9

    names = as_class_names({"a": "one", "b": "two", "c": "", "d": ""}).with_other("e")
    mapped = names.mapped(LabelMap.of([("b", "a"), ("c", None), ("e", "rest")]))
    assert (mapped.descriptions, mapped.other) == ({"a": "one; two", "d": "", "rest": ""}, "rest")


def test_vectors_are_learnt_from_the_unlabelled_texts():
    classifier = TextClassifier(vectors="corpus", **toy.QUICK)
    assert classifier.fit([], [], classes=NAMES, unlabelled=BACKLOG).score(*NEW) > 0.9


def test_descriptions_teach_where_names_say_nothing():
    classes = {7: "pizza soup", 8: "cat", 9: "moon"}
    fitted = student().fit([], [], classes=classes, unlabelled=iter(BACKLOG))
    assert fitted.score(NEW[0], [7 + NAMES.index(label) for label in NEW[1]]) > 0.9


def test_a_class_without_rows_is_learnt_beside_one_that_has_them():
    labelled = toy.corpus(40, cues={"Food": toy.CUES["Food"]})
    assert student().fit(*labelled, classes=NAMES, unlabelled=BACKLOG).score(*NEW) > 0.9


def test_a_fitted_teacher_needs_only_the_same_classes():
    teacher = make_pipeline(CountVectorizer(), LogisticRegression(C=100)).fit(*toy.corpus())
    taught = student(teacher=teacher)
    assert taught.fit([], [], classes=NAMES, unlabelled=BACKLOG).score(*NEW) > 0.9
    with pytest.raises(KimCNNError, match="choose a sentence encoder"):
        taught.fit([], [], classes=["up", "down"], unlabelled=BACKLOG)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--multi-label"], "Multi-label data needs labels"),
        (["--folds", 3], "--folds needs labelled rows"),
        (["--precision", 0.9], "--dev FILE"),
        (["--dataset", "mr"], "not with --dataset"),
    ],
)
def test_what_needs_labels_is_refused(kimcnn, command, flags, message):
    assert message in kimcnn(*command, *flags, status=2).err


@pytest.mark.parametrize(
    ("labels", "classes", "unlabelled", "message"),
    [
        ([], NAMES, None, "learnt from unlabelled texts"),
        (["Food", "pets"], NAMES, None, r"none for \['sky'\]"),
        ([], ["sky", "Sky "], BACKLOG, "must all differ"),
        ([], ["sky"], BACKLOG, "at least 2 classes"),
        ([], "classes.txt", BACKLOG, "must be a list"),
        ([], {"a": 1, "b": 2}, BACKLOG, "description must be a string"),
        (["Food", "cars"], NAMES, BACKLOG, r"lacks \['cars'\]"),
        ([], None, BACKLOG, "There must be texts"),
    ],
)
def test_a_mistake_gets_one_clear_error(labels, classes, unlabelled, message):
    with pytest.raises(KimCNNError, match=message):
        student().fit(BACKLOG[: len(labels)], labels, classes=classes, unlabelled=unlabelled)


CODES = dict(zip(NAMES, ["Q01", "Q02", "Q03"], strict=True))


def topic_of(text):
    return next(TOPICS[word] for word in text.lower().split() if word in TOPICS)


def test_names_that_are_codes_are_refused_without_labels():
    with pytest.raises(KimCNNError, match="must say what the classes are about"):
        student().fit([], [], classes=list(CODES.values()), unlabelled=BACKLOG)


def test_other_takes_the_texts_that_fit_no_name(kimcnn, command, tmp_path):
    strays = [f"odd{i % 7} thing{i % 11} item{i % 13}" for i in range(100)]
    (tmp_path / "backlog.txt").write_text("\n".join(BACKLOG + strays))
    kimcnn(*command, "--other", "none")
    classifier = TextClassifier.load(tmp_path)
    assert list(classifier.predict(["odd1 thing5 item2", "odd3 thing0 item0"])) == ["none"] * 2
    assert classifier.score(*NEW) > 0.85


def test_a_labeller_is_paid_once_and_its_stray_answers_are_left_out(tmp_path):
    asked = []
    stop = [True]

    def ask(texts):
        if len(asked) == 20 and stop.pop():
            stop.append(False)
            raise KeyboardInterrupt
        asked.extend(texts)
        return ["no idea", None, *(CODES[topic_of(text)].lower() for text in texts[2:])]

    def fit():
        classifier = student(labeller=ask, labeller_name="first", labeller_budget=40)
        return classifier.fit([], [], classes=list(CODES.values()), unlabelled=BACKLOG)

    with pytest.raises(KeyboardInterrupt):
        fit()
    classifier = fit()
    assert 30 < len(asked) == len(set(asked)) <= 40
    assert classifier.score(NEW[0], [CODES[label] for label in NEW[1]]) > 0.9
    classifier.save(tmp_path / "model")
    record = json.loads((tmp_path / "model/1/metadata.json").read_text())["record"]
    assert "scores" not in record
    assert record["teacher"]["labeller"]["outside_classes"] == 4
    assert record["teacher"]["labeller"]["labelled"] == len(asked) - 8


def test_answers_are_stored_only_under_a_name(tmp_path):
    def label_with(answer, name=None):
        labeller = kinds.FunctionLabeller(lambda texts: [NAMES[answer]], name)
        return labeller.label(["a text"], NAMES, guesses=None).item()

    assert [label_with(0), label_with(1)] == [0, 1]
    assert not list(tmp_path.rglob("*.sqlite"))
    assert [label_with(0, "old"), label_with(1, "new"), label_with(2, "old")] == [0, 1, 0]
    assert label_with(2) == 2


def test_the_folds_of_a_run_ask_about_a_text_once(tmp_path):
    asked = []

    def ask(texts):
        asked.extend(texts)
        return list(map(topic_of, texts))

    classifier = student(labeller=ask, labeller_budget=20, precision=0.6)
    classifier.fit(*toy.corpus(90), unlabelled=BACKLOG)
    assert 10 < len(asked) == len(set(asked))
    assert not list(tmp_path.rglob("labeller-*"))


@pytest.mark.parametrize(("labeller", "name"), [("hf:nli", "mine"), (len, ""), (len, 2)])
def test_a_name_is_a_string_for_a_function(labeller, name):
    with pytest.raises(KimCNNError, match="labeller_name must"):
        kinds.make_labeller(labeller, as_class_names(NAMES), name)


class FakeInference(FakeEncoder):
    classes = ("contradiction", "ENTAILMENT")
    asked = []

    def outputs(self, texts, hypothesis):
        bias = 5 * ("sky" in hypothesis)
        if texts == kinds.CONTENT_FREE_TEXTS:
            return np.array([[0, bias]] * len(texts))
        self.asked.extend(texts)
        fits = [topic_of(text).lower() in hypothesis.lower() for text in texts]
        return np.array([[0, bias + fit] for fit in fits])


def test_a_zero_shot_labellers_favourite_class_does_not_take_every_text():
    labeller = kinds.ZeroShotLabeller(FakeInference("hf:nli"), as_class_names(NAMES))
    texts, labels = toy.corpus(30)
    numbers = labeller.label(texts, NAMES, guesses=np.zeros((30, 3)))
    assert [NAMES[number] for number in numbers] == labels


def test_a_zero_shot_labeller_is_asked_about_the_likeliest_classes(kimcnn, command, monkeypatch):
    pairs = []
    monkeypatch.setattr(FakeInference, "asked", pairs)
    monkeypatch.setattr(kinds, "Transformer", FakeInference)
    monkeypatch.setattr(kinds, "MAX_HYPOTHESES", 2)
    printed = kimcnn(*command, "--labeller", "hf:nli", "--labeller-budget", 20)
    assert len(pairs) == 2 * len(set(pairs)) > 0
    assert "model-labelled by hf:nli" in printed.out
    assert "ccuracy" not in printed.out


def test_a_zero_shot_labeller_knows_the_parents_classes_that_the_rows_lack(saved, monkeypatch):
    monkeypatch.setattr(kinds, "Transformer", FakeInference)
    rows = toy.corpus(60, seed=3, cues={name: toy.CUES[name] for name in NAMES[:2]})
    classifier = TextClassifier(init_from=saved, labeller="hf:nli", labeller_budget=20, epochs=1)
    assert classifier.fit(*rows, unlabelled=BACKLOG).classes_.tolist() == NAMES


def test_a_classifier_is_distilled_from_texts_alone(kimcnn, command, monkeypatch, tmp_path):
    class FakeClassifier(FakeEncoder):
        classes = NAMES
        output = Output.SOFTMAX

        def outputs(self, texts):
            return np.array([[5.0 * (topic_of(text) == name) for name in NAMES] for text in texts])

    monkeypatch.setattr(distiller, "Transformer", FakeClassifier)
    distil = ["train", *command[3:], "--teacher", "hf:tuned"]
    printed = kimcnn(*distil)
    assert "Agreement with the teacher" in printed.out
    assert "accuracy" not in (printed.out + printed.err).lower()
    assert "names of its classes" not in (tmp_path / "reports/1.html").read_text()
    assert TextClassifier.load(tmp_path).score(*NEW) > 0.9
    assert json.loads(kimcnn(*distil, "--json").out)["agreement"] > 0.8
    kimcnn("export", tmp_path, "--small")  # whose agreement is not measured
    assert json.loads(kimcnn("info", tmp_path, "--json").out)["agreement"] is None

    (tmp_path / "map.csv").write_text("old,new\npets,animals\n")
    refused = kimcnn(*distil, "--map-labels", tmp_path / "map.csv", status=2)
    assert "cannot change a teacher's classes" in refused.err
