"""A continued model keeps what its parent was set up for, or says that it does not."""

import argparse
import pickle
from dataclasses import asdict, replace

import pytest
import toy

from kimcnn_tf import TextClassifier
from kimcnn_tf.cli import inputs, train
from kimcnn_tf.config import CHOICES, resolve
from kimcnn_tf.data.arrays import as_class_names, as_examples
from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.store import folder
from kimcnn_tf.store.model import Version
from kimcnn_tf.teachers.distiller import TeacherInputs
from kimcnn_tf.training.task import make_task
from kimcnn_tf.training.warm_start import Start

SETTINGS = {
    **{"mode": "rand", "widths": (2,), "maps": 3, "dropout": 0.1, "max_norm": 2.0, "seed": 7},
    **{"tokenizer": "chars", "max_tokens": 9, "max_words": 99, "min_count": 2, "spelling": "off"},
    **{"learning_rate": 0.5, "batch_size": 7, "epochs": 3, "patience": 2, "linear": "on"},
    **{"class_weight": "balanced", "teacher_budget": 9, "labeller_budget": 8, "precision": 0.8},
    "recall": "off",
}
REFUSED = {"small"}
INHERITED = {
    "positive",
    "recipe",
    "map_labels",
    "other",
    "multi_label",
    "text_column",
    "label_column",
}
NAMED = {"vectors", "out_of_scope", "classes", "unlabelled", "teacher", "labeller"}
OF_ONE_RUN = set(
    """data dataset dev test out init_from folds resume distribute tensorboard json format delimiter
    quoting header sheet label_separator encoding group_by split_by""".split()
)


def parse(*flags):
    parser = argparse.ArgumentParser()
    train.add_flags(parser)
    return parser.parse_args(list(map(str, flags)))


def continued(parent, record=None, label_map=None, **teacher):
    splits = Splits(name="rows", train=as_examples(["a cat", "the sun", "we"], ["a", "b", 3]))
    start = Start(parent, record or {}, label_map or LabelMap())
    return make_task(splits, start=start, teacher=TeacherInputs(**teacher))


def test_every_flag_of_train_has_a_rule():
    assert set(vars(parse())) == {*SETTINGS, *REFUSED, *INHERITED, *NAMED, *OF_ONE_RUN}
    assert set(CHOICES) == {*SETTINGS, *REFUSED}


def test_the_settings_the_recipe_and_the_map_are_inherited():
    parent = toy.random_model(**SETTINGS, recipe="zenrran2018", multi_label=True, whole_texts=True)
    run = continued(replace(parent, label_map=(("old", "a"),)))
    assert asdict(run.settings) == asdict(parent.settings) != asdict(resolve())
    assert run.start.label_map("old") == "a"


def test_the_class_of_other_texts_is_inherited():
    parent = replace(toy.random_model(), other_class=3)
    assert continued(parent, class_names=as_class_names(["a", "b"])).other_class == 3
    assert continued(parent, label_map=LabelMap.of([(3, "rest")])).other_class == "rest"


def test_a_listed_class_keeps_its_parents_spelling():
    run = continued(toy.random_model(), class_names=as_class_names(["A", "B", "3"]))
    assert run.classes == [3, "a", "b"]


def test_a_renamed_class_keeps_its_linear_scores(tmp_path):
    parent = replace(toy.random_model(linear=True), classes=("a", "b", "c"))
    child = TextClassifier(init_from=toy.write_version(parent, tmp_path / "1"), epochs=1)
    child.set_params(map_labels={"a": "z"}).fit(["a cat", "the sun", "we"], ["a", "b", "c"])
    model = child._version.model
    scores = model.weights.linear.word_scores[model.vocabulary.index("cat")]
    old_scores = parent.weights.linear.word_scores[parent.vocabulary.index("cat")]
    assert model.classes == ("b", "c", "z")
    assert scores == pytest.approx(old_scores[[1, 2, 0]])


def test_an_earlier_pickle_knows_that_out_of_scope_texts_chose_its_threshold():
    version = Version(model=toy.random_model(), record={"hand_off": {"out_of_scope": 300}})
    del vars(version.model)["rejects_out_of_scope"]
    assert pickle.loads(pickle.dumps(version)).model.rejects_out_of_scope


def test_the_columns_and_the_meaning_of_a_comma_are_inherited(tmp_path):
    path = tmp_path / "week2.csv"
    path.write_text(
        "text,body,label,queue\n" + 'note,a cat,x,"a,b"\nmemo,a sun,y,b\nnote,we,x,a\n' * 9
    )
    first = inputs.read_files(
        parse(
            "--data", path, "--text-column", "body", "--label-column", "queue", "--no-multi-label"
        )
    ).train
    parent = replace(
        toy.random_model(),
        classes=("a,b", "a", "b"),
        text_columns=first.text_columns,
        label_columns=first.label_columns,
    )
    rows = inputs.read_files(parse("--data", path), parent.classes, parent).train
    assert (rows.strings[:2], rows.labels[:2]) == (["a cat", "a sun"], ["a,b", "b"])


def test_what_is_not_inherited_is_named(caplog):
    record = {
        "teacher": {"source": "hf:some/teacher", "labeller": {"source": "hf:some/labeller"}},
        "provenance": {"class_descriptions": {"a": ""}},
    }
    continued(toy.random_model(), record={})
    assert "inherit" not in caplog.text
    continued(toy.random_model(), record=record)
    assert "--classes, --unlabelled, --teacher, --labeller" in caplog.text


@pytest.fixture(scope="module")
def guarded(classifier, tmp_path_factory):
    """A version whose threshold was chosen with out-of-scope texts."""
    model = classifier._version.model
    settings = replace(model.settings, precision=0.8)
    model = replace(model, settings=settings, abstain_threshold=0.61, rejects_out_of_scope=True)
    return toy.write_version(model, tmp_path_factory.mktemp("guarded") / "1")


def test_a_threshold_is_kept_without_the_texts_that_chose_it(guarded, vectors, caplog):
    child = TextClassifier(init_from=guarded, vectors=vectors, epochs=1)
    model = child.fit(*toy.corpus(seed=3), dev=toy.corpus(1500, seed=4))._version.model
    assert (model.abstain_threshold, model.rejects_out_of_scope) == (0.61, True)
    assert "pass --out-of-scope" in caplog.text


@pytest.mark.parametrize("threshold", [0.0, 0.2])
def test_the_gate_takes_a_threshold_of_nothing_as_dropped(kimcnn, guarded, tmp_path, threshold):
    model = replace(folder.load(guarded).model, abstain_threshold=threshold)
    candidate = toy.write_version(model, tmp_path / "1")
    gate = toy.write_csv(tmp_path / "gate.csv", *toy.corpus(500, seed=5))
    assert "no threshold" in kimcnn("compare", guarded, candidate, "--data", gate, status=1).out


def test_a_positive_class_that_no_longer_fits_takes_its_target_along():
    parent = toy.random_model(whole_texts=True).with_threshold(0.2, "a")
    parent = replace(parent, settings=replace(parent.settings, recall=0.9))
    kept = continued(parent)
    assert (kept.positive, kept.settings.recall, kept.asks_for_threshold) == ("a", 0.9, False)
    retired = continued(parent, label_map=LabelMap.of([("a", None)]))
    rows = Splits(name="rows", train=as_examples(["a cat", "the sun"], [["a", "b"], [3]]))
    for task in retired, make_task(rows, start=Start(parent)):
        assert (task.positive, task.settings.recall) == (None, "off")
    # These are the arguments of a loaded classifier.
    choices = {"precision": "off", "recall": "off"}
    task = make_task(kept.splits, start=Start(parent), positive="a", choices=choices)
    assert not task.asks_for_threshold
