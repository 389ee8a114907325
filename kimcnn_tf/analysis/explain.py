"""The phrases that decided a prediction.

Max-pooling takes each feature from one window, and the output layer is linear. So a class's logit
is its bias plus one term for each winning window, exactly.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.data.labels import Label
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.runtime.table import num_maps
from kimcnn_tf.text.texts import Text, chunks

INEXACT = (
    "This model has a hidden layer, so its phrases are not exact: they add up to the logit only "
    "for the hidden units that this text turns on."
)
Terms = Iterable[tuple[int, int, float]]  # each window's start, end and contribution


@dataclass(frozen=True)
class Phrase:
    phrase: str  # empty for the window of padding alone
    start: int
    end: int
    contribution: float


@dataclass(frozen=True)
class Explanation:
    label: Label
    score: float
    logit: float
    bias: float
    exact: bool
    tokens: list[str]
    phrases: list[Phrase]  # the strongest first
    corrected: dict[str, str]  # each misspelt token, and the word that it was read as
    unknown: list[str]

    @property
    def token_weights(self) -> list[float]:
        """Each phrase's term shared among its tokens, scaled into [-1, 1], for colouring."""
        weights = np.zeros(len(self.tokens))
        for p in self.phrases:
            weights[p.start : p.end] += p.contribution / max(p.end - p.start, 1)
        return (weights / max(np.abs(weights).max(initial=0), 1e-9)).tolist()


def explain(
    predictor: Predictor, texts: Iterable[Text], classes: Iterable[int] | None = None
) -> Iterator[Explanation]:
    """For each text, the terms of one class's logit: the likeliest, unless `classes` says."""
    model, head = predictor.model, predictor.head
    widths = model.settings.window_widths
    asked = None if classes is None else iter(classes)
    for chunk in chunks(texts):
        ids = predictor.encoder.encode(chunk)
        winners = np.empty((len(chunk), len(widths), num_maps(model)), np.int32)
        features = predictor.features(ids, winners)
        logits = head.logits(features)
        scores = head.probabilities(logits)
        chosen = scores.argmax(axis=1) if asked is None else np.fromiter(asked, int, len(chunk))
        slopes, biases = head.linear(features, chosen)

        typed = predictor.encoder.encode(chunk, correct=False).values
        for i, tokens in enumerate(predictor.encoder.tokenizer.split(chunk)):
            span = slice(ids.bounds[i], ids.bounds[i + 1])
            row = ids.values[span]
            read = {tokens[t]: row[t] for t in np.flatnonzero(typed[span] == UNKNOWN)}
            if model.settings.encoder == "mean":
                terms = _word_terms(predictor, row, slopes[i])
            else:
                terms = _window_terms(winners[i], widths, features[i] * slopes[i])
            yield Explanation(
                label=model.classes[chosen[i]],
                score=float(scores[i, chosen[i]]),
                logit=float(logits[i, chosen[i]]),
                bias=float(biases[i]),
                exact=not model.settings.hidden_layer,
                tokens=tokens,
                phrases=_phrases(terms, tokens),
                corrected={k: model.vocabulary[v] for k, v in read.items() if v != UNKNOWN},
                unknown=[token for token, word in read.items() if word == UNKNOWN],
            )


def _window_terms(winners: np.ndarray, widths: tuple[int, ...], products: np.ndarray) -> Terms:
    for starts, width, terms in zip(winners, widths, products.reshape(winners.shape), strict=True):
        totals = np.bincount(starts + width, terms)  # by the window's end
        yield from ((end - width, end, total) for end, total in enumerate(totals.tolist()))


def _word_terms(predictor: Predictor, ids: np.ndarray, slopes: np.ndarray) -> Terms:
    """Under a mean, every word has a term."""
    products, scales = predictor.table
    terms = products[ids] @ (scales * slopes) / max(len(ids), 1)
    return ((i, i + 1, term) for i, term in enumerate(terms.tolist()))


def _phrases(terms: Terms, tokens: list[str]) -> list[Phrase]:
    totals: dict[tuple[int, int], float] = defaultdict(float)
    for start, end, term in terms:
        start, end = max(start, 0), min(end, len(tokens))
        if term:
            totals[(start, end) if start < end else (0, 0)] += term
    ranked = sorted(totals.items(), key=lambda item: -item[1])
    return [Phrase(" ".join(tokens[start:end]), start, end, term) for (start, end), term in ranked]
