"""With default settings, a run's figures hold on new texts, and its model holds no one's data."""

import json
import pickle
import re

import numpy as np
import pytest
import toy

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.config import UNKNOWN, resolve
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.store import folder
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.train import prepare_data

pytestmark = pytest.mark.usefixtures("without_saved_model")

RAND = ["--mode", "rand", *toy.QUICK_FLAGS]


def noise(rows, seed=0):
    """Texts whose labels can only be memorised."""
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abcdefgh"), 5)) for _ in range(300)]
    return [" ".join(rng.choice(words, 8)) for _ in range(rows)], list(rng.choice(["a", "b"], rows))


def train(kimcnn, tmp_path, rows, *flags):
    data = toy.write_csv(tmp_path / "rows.csv", *rows)
    return json.loads(kimcnn("train", "--data", data, *flags, "--out", tmp_path, "--json").out)


def test_copies_with_other_references_do_not_raise_the_score(kimcnn, tmp_path):
    texts, labels = noise(400)
    copies = [f"{text} (ref {1000 + i})" for i, text in enumerate(texts * 3)]
    scores = train(kimcnn, tmp_path, (copies, labels * 3), *RAND)["scores"]
    assert (scores["split"], scores["count"]) == ("test", 120)
    assert scores["accuracy"] < 0.75
    low, high = scores["accuracy_interval"]
    assert high - low > 0.27  # that of 40 texts; 120 would give 0.18


def test_the_users_test_rows_are_scored_without_those_of_training(kimcnn, quick, tmp_path):
    texts, labels = toy.corpus()
    new_texts = [f"{text} kitten" for text in texts[:9]]
    shouted = [f"{text.upper()}!" for text in texts[:20]]
    test = toy.write_csv(tmp_path / "test.csv", new_texts + shouted, labels[:9] + labels[:20])
    printed = kimcnn("train", *quick, "--test", test, "--out", tmp_path).out
    assert "on 9 texts" in printed
    assert "leaves out 20 test rows" in printed
    refused = kimcnn("train", *quick, "--test", quick[1], "--out", tmp_path, status=2)
    assert "are copies" in refused.err


def test_dev_texts_are_read_as_new_ones(vectors):
    texts, labels = toy.corpus()
    dev = as_examples(["zebra kitten piza"] * 3 + ["a zebra", "the zebra"], ["pets"] * 5)
    settings = resolve(min_count=1)
    splits = Splits("toy", as_examples(texts, labels), dev)
    data, _ = prepare_data(Task.of(splits=splits, settings=settings, vectors=str(vectors)))
    words = data.vocabulary.words
    assert "zebra" not in words
    read = data.dev.padded_ids()
    assert read[0].tolist() == [UNKNOWN, words.index("kitten"), words.index("pizza")]
    assert len(read) == 3


def test_held_out_words_join_the_model_only_with_the_refit(vectors):
    texts, labels = toy.corpus()
    rng = np.random.default_rng(0)
    rare = ["".join(rng.choice(list("qxzjkv"), 12)) for _ in texts]
    rows = as_examples([f"{text} {word}" for text, word in zip(texts, rare, strict=True)], labels)
    run = Task.of(splits=Splits("toy", rows), settings=resolve(min_count=1), vectors=str(vectors))
    data, _ = prepare_data(run)
    assert set(rare) < set(data.vocabulary.words)
    assert (data.dev.padded_ids() == UNKNOWN).sum(axis=1).tolist() == [1] * len(
        data.task.splits.dev
    )
    assert UNKNOWN not in data.with_dev.padded_ids()


def test_few_rows_are_scored_and_calibrated_out_of_fold(kimcnn, tmp_path):
    run = train(kimcnn, tmp_path, noise(80), *RAND, "--min-count", 1, "--epochs", 15)
    assert (run["scores"]["split"], run["scores"]["count"]) == ("out-of-fold", 80)
    assert run["scores"]["accuracy"] < 0.7
    new_texts = noise(300)[0][80:]
    assert TextClassifier.load(tmp_path).predict_proba(new_texts).max(axis=1).mean() < 0.7


def test_numbers_are_read_by_their_shape(kimcnn, tmp_path):
    def numbers(count, seed):
        rng = np.random.default_rng(seed)
        ids = [
            f"{rng.integers(10**9, 10**10)}" if i % 2 else f"B{rng.integers(10**5, 10**6)}"
            for i in range(count)
        ]
        texts = [rng.choice(["{}", "try {}", "it was {}"]).format(each) for each in ids]
        return texts, ["order", "phone"] * (count // 2)

    assert train(kimcnn, tmp_path, numbers(400, 0), *RAND)["scores"]["count"] == 40
    assert TextClassifier.load(tmp_path).score(*numbers(100, 1)) == 1


@pytest.mark.parametrize("source", ["file", "corpus"])
def test_a_model_holds_no_long_number_and_no_rare_word(vectors, tmp_path, source):
    texts, labels = toy.corpus()
    texts[:9] = [f"{text} card 4111111111111111" for text in texts[:9]]
    texts[9:11] = [f"{text} okonkwo" for text in texts[9:11]]
    texts[11:14] = [f"{text} parcel" for text in texts[11:14]]
    texts[14] += " kitten"
    texts += [f"a cat for brandvold, ref {number}" for number in range(1000, 1005)]
    labels += ["pets"] * 5
    options = {"vectors": vectors if source == "file" else source, **toy.QUICK}
    classifier = TextClassifier(**options).fit(texts, labels)
    version = classifier.save(tmp_path)
    stored = [path.read_bytes() for path in version.rglob("*") if path.is_file()]
    for content in [*stored, pickle.dumps(classifier)]:
        assert not re.search(b"4111111111111111|okonkwo|brandvold", content)
    words = folder.load(version).model.vocabulary
    assert ("parcel" in words) == (source == "corpus")
    assert ("kitten" in words) == (source == "file")

    if source == "file":
        words = TextClassifier(min_count=1, **options).fit(texts, labels)._version.model.vocabulary
        assert {"okonkwo", "brandvold"} < set(words)
        assert "4111111111111111" not in words


def test_a_model_that_continues_an_old_one_is_private_too(tmp_path):
    old = toy.ROOT / "tests/format_3"
    assert "5551234567" in folder.load(old).model.vocabulary
    texts, labels = toy.corpus(seed=1)
    texts[0] += " okonkwo"
    model = TextClassifier(init_from=old).fit(texts, labels)._version.model
    assert not {"5551234567", "okonkwo"} & set(model.vocabulary)
    assert model.settings.whole_texts
    assert TextClassifier.load(old).min_count == "auto"


def test_a_cue_at_the_end_of_a_long_text_is_learnt(vectors):
    def tickets(seed):
        texts, labels = toy.corpus(seed=seed)
        return ["the very old " * 20 + text for text in texts], labels

    classifier = TextClassifier(vectors=vectors, max_tokens=20, **toy.QUICK).fit(*tickets(0))
    assert classifier.score(*tickets(1)) > 0.95


def test_a_precision_that_the_count_rules_out_is_refused_before_training(kimcnn, tmp_path):
    texts, labels = noise(100)
    data = toy.write_csv(tmp_path / "rows.csv", texts * 3, labels * 3)
    out = tmp_path / "out"
    printed = kimcnn("train", "--data", data, *RAND, "--precision", 0.99, "--out", out, status=2)
    assert "at least 252" in printed.err
    assert "Kept epoch" not in printed.err


def test_a_model_that_misses_its_precision_is_kept_and_not_published(kimcnn, tmp_path):
    data = toy.write_csv(tmp_path / "rows.csv", *noise(120))
    out = tmp_path / "out"
    printed = kimcnn("train", "--data", data, *RAND, "--precision", 0.9, "--out", out, status=2)
    assert not (out / "1").exists()
    kimcnn(*printed.err.rpartition("run: kimcnn ")[2].split())
    assert folder.load(out / "1").model.abstain_threshold is None

    classifier = TextClassifier(mode="rand", precision=0.9, **toy.QUICK)
    with pytest.raises(KimCNNError, match="precision of 90") as raised:
        classifier.fit(*noise(120))
    assert not hasattr(classifier, "classes_")
    assert raised.value.classifier.classes_.tolist() == ["a", "b"]


def test_real_intents_are_learnt(hub, real_data, kimcnn, tmp_path):
    def rows(name, step):
        lines = (real_data / f"clinc150/{name}.csv").read_text().splitlines()
        intents = sorted({line.rpartition(",")[2] for line in lines[1:]})[:20]
        kept = [line for line in lines[1:] if line.rpartition(",")[2] in intents]
        (tmp_path / name).with_suffix(".csv").write_text("\n".join([lines[0], *kept[::step]]))
        return tmp_path / f"{name}.csv"

    flags = ["--data", rows("train", 5), "--test", rows("test", 1), "--max-words", 8000]
    run = json.loads(kimcnn("train", *flags, "--out", tmp_path, "--json").out)
    assert run["scores"]["count"] > 590
    assert run["scores"]["accuracy"] > max(0.92, run["baseline_accuracy"])
