"""Turning probabilities into labels."""

import csv
import json
from dataclasses import replace

import numpy as np
import toy

from kimcnn_tf.analysis.predictions import predictions
from kimcnn_tf.cli import predict as predict_command
from kimcnn_tf.runtime.predictor import Predictor


def test_abstaining_drops_all_of_a_texts_labels_or_none(kimcnn, monkeypatch):
    model = toy.random_model(multi_label=True)
    predictor = Predictor(replace(model, thresholds=(0.3, 0.3, 0.3), abstain_threshold=0.57))
    probabilities = np.array([[0.44, 0.7, 0.1], [0.44, 0.5, 0.1]], np.float32)
    monkeypatch.setattr(predictor, "stream", lambda texts: [probabilities])
    monkeypatch.setattr(predict_command, "open_predictor", lambda path: predictor)
    texts = ["sure", "unsure"]

    results = predictions(predictor, texts, top_k=None, threshold=None)
    assert [(each.label, each.labels) for each in results] == [("b", ["b", "a"]), (None, [])]
    lines = kimcnn("predict", "model", *texts, "--json").out.splitlines()
    assert [json.loads(line)["labels"] for line in lines] == [["b", "a"], []]
    sure, unsure = csv.DictReader(kimcnn("predict", "model", *texts, "--csv").out.splitlines())
    assert "a" in sure["labels"] and not unsure["labels"]
