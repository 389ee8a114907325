"""Turning probabilities into labels."""

import csv
import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import toy

from kimcnn_tf.export.saved_model import save
from kimcnn_tf.files.tables import predict_table
from kimcnn_tf.runtime.predictions import predictions
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.folder import load
from kimcnn_tf.store.model import Version


def test_the_threshold_applies_to_each_label(kimcnn, monkeypatch, tmp_path):
    model = toy.random_model(multi_label=True)
    model = replace(model, thresholds=(0.3, 0.3, 0.3), abstain_threshold=0.57)
    folder = toy.write_version(model, tmp_path / "1")
    probabilities = np.array([[0.6, 0.7, 0.44], [0.44, 0.5, 0.1]], np.float32)
    monkeypatch.setattr(Predictor, "stream", lambda *_: [probabilities])
    monkeypatch.setattr(Predictor, "probabilities_utf8", lambda *_: probabilities)
    predictor = Predictor(load(folder).model)
    texts = ["sure", "unsure"]

    results = predictions(predictor, texts, top_k=None, threshold=None)
    assert [(each.label, each.labels) for each in results] == [("b", ["b", "a"]), (None, [])]
    lines = kimcnn("predict", folder, *texts, "--json").out.splitlines()
    assert [json.loads(line)["labels"] for line in lines] == [["b", "a"], []]
    sure, unsure = csv.DictReader(kimcnn("predict", folder, *texts, "--csv").out.splitlines())
    assert "a" in sure["predicted_labels"] and not unsure["predicted_labels"]
    table = predict_table(predictor, pa.table({"text": texts}), None, None)
    assert table["predicted_labels"].to_pylist() == [["b", "a"], []]


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_export_decides_as_python_does_at_a_threshold(tmp_path, multi_label):
    def serve(model):
        signatures = tf.saved_model.load(str(save(Version(model), tmp_path))).signatures
        return signatures["serving_default"](text=tf.constant(texts))

    model = toy.random_model(multi_label=multi_label)
    texts = toy.corpus(20)[0]
    scores = serve(model)["score"].numpy()
    # The nearest float32 to this threshold is one text's score, which does not reach it.
    model = replace(model, abstain_threshold=float(np.sort(scores)[10]) + 1e-12)
    answer = serve(model)
    expected = toy.predictions_from(model, answer["probabilities"].numpy())
    assert answer["confident"].numpy().tolist() == [each.label is not None for each in expected]
    assert answer["confident"].numpy().sum() == 9
    if multi_label:
        selected = [[label in each.labels for label in model.classes] for each in expected]
        assert answer["selected"].numpy().tolist() == selected
