"""What a model has learnt: the phrases that decided a prediction, and a word's nearest neighbours.

Max-pooling takes each feature from one window of the text, and the output layer is linear. So a
class's logit is exactly its bias plus one contribution from each window that won a feature. A
bag-of-words branch adds one term for each word, which joins the one-token phrases of that word.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.config import MODES, UNKNOWN
from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import STRING, KimCNNError, integer, require
from kimcnn_tf.runtime.predictions import Answers
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.runtime.scorer import token_contributions
from kimcnn_tf.runtime.table import num_maps
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.texts import Text, chunks
from kimcnn_tf.text.vocabulary import TextWords, words_of

HIDDEN_LAYER_CAVEAT = (
    "This model has a hidden layer, so the contributions of its phrases are not exact. They hold "
    "only for the hidden units that each text activates."
)

# Words are compared a block at a time, so that the embeddings are never copied whole.
BLOCK_SIZE = 4096


@dataclass(frozen=True)
class Phrase:
    """A run of tokens, and what it adds to the logit.

    Attributes:
        phrase: The tokens, joined by spaces. It is empty for the windows that hold only padding.
        start: The position of the first token.
        end: The position after the last token.
        contribution: Positive if the phrase speaks for the class, and negative if against it.
    """

    phrase: str
    start: int
    end: int
    contribution: float


@dataclass(frozen=True)
class Explanation:
    """One class's logit for one text, split into phrases. The fields are `explain --json`'s keys.

    Attributes:
        label: The class that is explained.
        logit: Its logit, which is the bias plus the contributions of all the phrases.
        bias: The part of the logit that comes from no phrase.
        exact: False if the model has a hidden layer.
        phrases: The phrases, from the most positive contribution to the most negative.
        corrected: Each misspelt token, and the vocabulary word that it was read as.
        pieces: Each token that was split, and its pieces. A phrase has its tokens whole.
        unknown: The tokens of which the model could read nothing. A number or an id that was read
            as its shape is in none of these three.
    """

    label: Label
    score: float
    logit: float
    bias: float
    exact: bool
    tokens: list[str]
    phrases: list[Phrase]
    corrected: dict[str, str]
    pieces: dict[str, list[str]]
    unknown: list[str]

    @property
    def token_weights(self) -> list[float]:
        """Each token's share of its phrases' contributions, scaled into [-1, 1] for colouring."""
        weights = np.zeros(len(self.tokens))
        for phrase in self.phrases:
            length = max(phrase.end - phrase.start, 1)
            weights[phrase.start : phrase.end] += phrase.contribution / length
        largest = np.abs(weights).max(initial=1e-9)
        return (weights / largest).tolist()


class _Window(NamedTuple):
    """A range of positions, which may reach into the padding, and what it adds to the logit."""

    start: int
    end: int
    contribution: float


def explain(
    predictor: Predictor, texts: Iterable[Text], classes: Iterable[int] | None = None
) -> Iterator[Explanation]:
    """Yield an explanation for each text.

    Args:
        texts: The texts, which are read one batch at a time.
        classes: The index of the class to explain for each text. The default is its label.
    """
    remaining_classes = None if classes is None else iter(classes)
    for batch in chunks(texts):
        class_ids = None
        if remaining_classes is not None:
            class_ids = np.fromiter(remaining_classes, int, count=len(batch))
        yield from _explain_batch(predictor, batch, class_ids)


def explain_labels(predictor: Predictor, texts: Iterable[Text]) -> Iterator[list[Explanation]]:
    """Yield, for each text, an explanation of its likeliest class and of each other label given."""
    model = predictor.model
    for batch in chunks(texts):
        explanations = [[each] for each in _explain_batch(predictor, batch, None)]
        if model.settings.multi_label:
            answers = Answers.of(model, predictor.probabilities(batch))
            is_given = answers.applies & (np.arange(len(model.classes)) != answers.classes[:, None])
            rows, class_ids = is_given.nonzero()
            others = explain(predictor, [batch[row] for row in rows], class_ids.tolist())
            for row, explanation in zip(rows, others, strict=True):
                explanations[row].append(explanation)
        yield from (sorted(each, key=lambda one: -one.score) for each in explanations)


def as_json(explanations: list[Explanation]) -> dict[str, Any]:
    """Return one text's object for `explain --json`: the first explanation, with any others."""
    first, *others = map(asdict, explanations)
    return first | {"other_labels": others} if others else first


def _explain_batch(
    predictor: Predictor, texts: list[Text], class_ids: np.ndarray | None
) -> Iterator[Explanation]:
    """Yield an explanation for each text of one batch."""
    model = predictor.model
    widths = model.settings.window_widths
    encoded = predictor.encoder.encode(texts)
    # `pool` fills this with the start of the window that wins each feature's max-pooling.
    argmax_starts = np.empty((len(texts), len(widths), num_maps(model)), np.int32)
    features = predictor.pool(encoded, argmax_starts)
    probabilities = predictor.scorer.score(features.copy(), encoded, as_probabilities=True)
    logits = predictor.scorer.score(features, encoded)  # this makes features of the pooled sums
    if class_ids is None:
        class_ids = model.top_classes(probabilities)
    slopes, biases = predictor.scorer.linearize(features, class_ids)

    for i, words in enumerate(words_of(predictor.encoder, texts)):
        span = slice(encoded.bounds[i], encoded.bounds[i + 1])
        word_ids = encoded.values[span]
        class_id = class_ids[i]
        if model.settings.encoder == "mean":
            windows = _mean_pooled_windows(predictor, word_ids, slopes[i])
        else:
            windows = _max_pooled_windows(argmax_starts[i], widths, features[i] * slopes[i])
        if model.weights.linear:
            contributions = token_contributions(model.weights.linear, word_ids, class_id)
            windows = itertools.chain(windows, _one_token_windows(contributions))

        yield Explanation(
            label=model.classes[class_id],
            score=float(probabilities[i, class_id]),
            logit=float(logits[i, class_id]),
            bias=float(biases[i]),
            exact=not model.settings.hidden_layer,
            tokens=words.tokens,
            phrases=_merge_into_phrases(windows, words),
            corrected=words.corrected,
            pieces=words.pieces,
            unknown=words.unknown,
        )


def _max_pooled_windows(
    argmax_starts: np.ndarray, widths: tuple[int, ...], contributions: np.ndarray
) -> Iterator[_Window]:
    """Yield the windows of one text, each with the total contribution of the features that it won.

    Args:
        argmax_starts: [widths, maps], where each feature's window starts.
        contributions: [widths * maps], what each feature adds to the logit.
    """
    by_width = contributions.reshape(argmax_starts.shape)
    for i, width in enumerate(widths):
        # Group by the window's end, since a start in the left padding is negative.
        totals = np.bincount(argmax_starts[i] + width, weights=by_width[i])
        for end in np.flatnonzero(totals).tolist():
            yield _Window(start=end - width, end=end, contribution=float(totals[end]))


def _mean_pooled_windows(
    predictor: Predictor, word_ids: np.ndarray, slopes: np.ndarray
) -> Iterator[_Window]:
    """Return a window for each word of one text, since every word contributes to a mean."""
    table = predictor.table
    # A row for each token of a long text would take much more memory than one for each word.
    words, word_of_token = np.unique(word_ids, return_inverse=True)
    contributions = table.products[words] @ (table.scales * slopes) / max(len(word_ids), 1)
    return _one_token_windows(contributions[word_of_token])


def _one_token_windows(contributions: np.ndarray) -> Iterator[_Window]:
    """Yield a window for each token of one text, given what each adds to the logit."""
    for position, contribution in enumerate(contributions.tolist()):
        yield _Window(start=position, end=position + 1, contribution=contribution)


def _merge_into_phrases(windows: Iterable[_Window], words: TextWords) -> list[Phrase]:
    """Widen the windows to whole tokens, and add up those that then cover the same ones."""
    tokens = words.tokens
    totals: dict[tuple[int, int], float] = defaultdict(float)
    for window in windows:
        if window.contribution == 0:
            continue
        covered = words.token_of_id[max(window.start, 0) : window.end]
        # The windows of padding alone share one empty phrase.
        start, end = (covered[0], covered[-1] + 1) if covered else (0, 0)
        totals[start, end] += window.contribution
    phrases = [
        Phrase(phrase=" ".join(tokens[start:end]), start=start, end=end, contribution=total)
        for (start, end), total in totals.items()
    ]
    return sorted(phrases, key=lambda phrase: phrase.contribution, reverse=True)


def neighbors(model: Model, word: str, top_k: int) -> dict[str, list[tuple[str, float]]]:
    """Find the `top_k` words whose embeddings are nearest to a word's, or to its pieces' sum.

    Returns:
        For each channel's name, (word, cosine similarity) pairs, the nearest first.
    """
    if model.settings.small:
        raise KimCNNError(
            "A small model has no `neighbors`, since it no longer has its word vectors. "
            "Ask a full model."
        )
    require("word", word, STRING)
    require("top_k", top_k, integer(1))
    word_ids = _word_ids(model, word)
    channels = MODES[model.settings.mode]
    is_word = np.array([" " not in each for each in model.vocabulary])  # unlike "<10 digits>"
    nearest_by_channel = {}
    for channel, cosines in zip(channels, _cosines_to(model, word_ids), strict=True):
        ranked_ids = np.argsort(-cosines, kind="stable")
        is_other_word = is_word[ranked_ids] & ~np.isin(ranked_ids, word_ids)
        nearest_ids = ranked_ids[is_other_word][:top_k]
        nearest_by_channel[channel] = [
            (model.vocabulary[i], float(cosines[i])) for i in nearest_ids
        ]
    return nearest_by_channel


def _word_ids(model: Model, word: str) -> np.ndarray:
    """Read a word as the model would, and return its id or those of its pieces."""
    ids = model.encoder().encode([word]).values
    known_ids = ids[ids != UNKNOWN]
    if len(word.split()) != 1 or not len(known_ids):
        raise KimCNNError(
            f"The word must be one word that the model can read; {word!r} is not. Try another word."
        )
    return known_ids


def _cosines_to(model: Model, word_ids: np.ndarray) -> np.ndarray:
    """Return the cosine similarity of every word to the sum of some, as [channels, words]."""
    total = np.sum([_unit_embeddings(model, word_id, 1) for word_id in word_ids], axis=0)
    query = _to_unit_length(total).transpose(0, 2, 1)  # [channels, dimensions, 1]
    blocks = [
        _unit_embeddings(model, start, BLOCK_SIZE) @ query  # [channels, block, 1]
        for start in range(0, len(model.vocabulary), BLOCK_SIZE)
    ]
    return np.concatenate(blocks, axis=1).squeeze(axis=2)


def _unit_embeddings(model: Model, start: int, count: int) -> np.ndarray:
    """Return a range of embeddings scaled to length 1, as [channels, count, dimensions]."""
    return _to_unit_length(np.stack(model.weights.vectors(slice(start, start + count))))


def _to_unit_length(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
    return vectors / np.maximum(lengths, 1e-12)
