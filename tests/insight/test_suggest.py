"""Choosing the texts to label next."""

import json

import numpy as np
import toy

OUT_OF_SCOPE = [" ".join(toy.FILLER[i : i + 3]) for i in range(8)]


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def test_suggestions_are_uncertain_and_unlike_each_other(kimcnn, classifier, saved, tmp_path):
    torn = [f"{filler} {pair}" for pair in ("cat sun", "soup moon") for filler in toy.FILLER]
    texts = toy.corpus(100, seed=7)[0] + ["the " * n for n in range(1, 60)] + torn
    (tmp_path / "a.txt").write_text("\n".join(texts))
    found = json_lines(
        kimcnn("suggest", saved, "--input", tmp_path / "a.txt", "--count", 4, "--json")
    )
    assert found == classifier.suggest(texts, 4)
    assert all(texts[row["line"] - 1] == row["text"] for row in found)
    scores = classifier.predict_proba(texts).max(axis=1)
    assert np.mean([row["predicted_score"] for row in found]) < np.mean(scores[:100]) - 0.1
    assert sum(set(row["text"].split()) == {"the"} for row in found) == 1


def test_a_multi_label_model_makes_suggestions(multi_label_classifier):
    assert len(multi_label_classifier.suggest(OUT_OF_SCOPE, 3)) == 3
