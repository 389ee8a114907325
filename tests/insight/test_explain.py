"""Explanations, against the stock Keras graph."""

import keras
import numpy as np
import toy


def test_contributions_and_the_bias_sum_to_the_stock_graphs_logit(classifier):
    texts = ["we saw the very old pony there", "", "sun sun sun", *toy.corpus(20, seed=4)[0]]
    model = classifier.model_
    head = model.get_layer("scores")
    ids = classifier.encode(texts)
    features = keras.Model(model.input, head.input)
    logits = features(ids).numpy() @ head.kernel.numpy() + head.bias.numpy()
    if model.linear:
        logits += keras.Model(model.input, model.get_layer("word_scores").output)(ids).numpy()
    results = classifier.explain(texts)
    totals = [r["bias"] + sum(p["contribution"] for p in r["phrases"]) for r in results]
    np.testing.assert_allclose(totals, logits.max(axis=1), atol=1e-4)
    assert results[0]["label"] == "pets"
    assert "pony" in results[0]["phrases"][0]["phrase"]
