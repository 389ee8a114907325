"""Where a model errs and why: its scores by a column's values, and the phrases that mislead it.

A text's logits are exactly the sums of its phrases' contributions. So a phrase pushes a text the
wrong way by what it adds to the predicted class, less what it adds to the true one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kimcnn_tf.data.dates import months
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.insight.explain import explain
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.metrics import Counts, Decisions

MAX_SLICES = 10_000
NUM_CONFUSIONS = 5
PHRASES_PER_CONFUSION = 5
# The texts of each confusion that are explained. More would add time, and hardly change the sums.
MAX_EXPLAINED_TEXTS = 100
MAX_EXPLAINED_BYTES = 100_000
EXAMPLE_TOKENS = 8  # on each side of a phrase


@dataclass(frozen=True, kw_only=True)
class Slice:
    """The scores of the rows that share a value. The fields are keys of `evaluate --by --json`.

    Attributes:
        accuracy: The share of the texts that get their label, or exactly their set of labels.
        macro_f1: The mean F1 of the classes that these rows have or get.
    """

    count: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    micro_f1: float
    macro_f1: float


def score_slices(decisions: Decisions, cells: Sequence[str]) -> dict[str, Slice]:
    """Return the scores of each value, the worst first, or of each month of dates, in order."""
    by_month = months(cells)
    is_dated = by_month is not None
    numbers: dict[str, int] = {}
    values = by_month or cells
    slice_of_row = np.array([numbers.setdefault(value, len(numbers)) for value in values])
    if len(numbers) > MAX_SLICES:
        raise KimCNNError(
            f"Scores are given for up to {MAX_SLICES:,} values; got {len(numbers):,}. "
            "Choose a column whose values repeat."
        )
    # Each pair of a slice and a class is counted as a class of its own.
    true, given = decisions.true, decisions.given
    codes = [
        slice_of_row[each.rows] * len(decisions.classes) + each.classes for each in (true, given)
    ]
    pairs = np.unique(np.concatenate(codes))
    true, given = (
        replace(labels, classes=np.searchsorted(pairs, own))
        for labels, own in zip((true, given), codes, strict=True)
    )
    counts = Counts.by_class(true, given, len(pairs))
    bounds = np.searchsorted(pairs, np.arange(len(numbers) + 1) * len(decisions.classes))

    is_right = decisions.exact_match
    ends = np.cumsum(np.bincount(slice_of_row))
    rows_by_slice = np.split(np.argsort(slice_of_row, kind="stable"), ends[:-1])
    slices = {}
    for (value, number), rows in zip(numbers.items(), rows_by_slice, strict=True):
        own = counts[np.arange(bounds[number], bounds[number + 1])]
        slices[value] = Slice(
            count=len(rows),
            accuracy=float(is_right[rows].mean()),
            accuracy_interval=decisions.interval(is_right[rows], rows),
            micro_f1=own.micro_f1,
            macro_f1=own.macro_f1,
        )
    if is_dated:
        return dict(sorted(slices.items()))
    return dict(sorted(slices.items(), key=lambda item: (item[1].micro_f1, -item[1].count)))


class Push(NamedTuple):
    """How far one phrase moved one text from its true class to the predicted one, in logits."""

    true_label: Label
    predicted_label: Label
    phrase: str
    amount: float
    tokens: list[str]  # of the whole text
    span: tuple[int, int]  # of the phrase's first place among them

    @property
    def example(self) -> str:
        """The phrase with the tokens around it."""
        start, end = self.span
        return " ".join(self.tokens[max(start - EXAMPLE_TOKENS, 0) : end + EXAMPLE_TOKENS])


@dataclass(frozen=True, kw_only=True)
class MisleadingPhrase:
    """A phrase, with its `push` summed over the `texts` of a confusion that have it."""

    phrase: str
    push: float
    texts: int
    example: str


@dataclass(frozen=True, kw_only=True)
class ExplainedConfusion:
    """The phrases that pushed a sample of the `count` texts of one class to another."""

    true_label: Label
    predicted_label: Label
    count: int
    phrases: list[MisleadingPhrase]


def find_pushes(predictor: Predictor, examples: Examples, decisions: Decisions) -> Iterator[Push]:
    """Yield the push of each phrase, in a sample of the texts of the commonest confusions."""
    classes = predictor.model.classes
    for (true, predicted), rows in _commonest_confusions(decisions).items():
        if true >= len(classes):  # the model lacks that class, so no phrase is to blame
            continue
        texts = examples.texts.take(
            np.random.default_rng(0).permutation(rows)[:MAX_EXPLAINED_TEXTS]
        )
        count = np.searchsorted(np.cumsum(texts.ends - texts.starts), MAX_EXPLAINED_BYTES) + 1
        texts = texts.take(np.arange(len(texts))[:count])
        both = (explain(predictor, texts, [number] * len(texts)) for number in (predicted, true))
        for wrong, right in zip(*both, strict=True):
            amounts: dict[str, float] = defaultdict(float)
            spans = {}
            for sign, explanation in [(-1, right), (1, wrong)]:
                for each in explanation.phrases:
                    amounts[each.phrase] += sign * each.contribution
                    spans[each.phrase] = each.start, each.end
            amounts.pop("", None)  # of the padding
            for phrase, amount in amounts.items():
                yield Push(right.label, wrong.label, phrase, amount, wrong.tokens, spans[phrase])


def explain_confusions(decisions: Decisions, pushes: Iterable[Push]) -> list[ExplainedConfusion]:
    """Return the commonest confusions, each with the phrases whose pushes add up to the most."""
    grouped: dict[tuple[Label, Label], dict[str, list[Push]]] = defaultdict(dict)
    for push in pushes:
        grouped[push.true_label, push.predicted_label].setdefault(push.phrase, []).append(push)
    confusions = []
    for (true, predicted), rows in _commonest_confusions(decisions).items():
        true_label, predicted_label = decisions.classes[true], decisions.classes[predicted]
        by_phrase = grouped[true_label, predicted_label]
        totals = {phrase: sum(each.amount for each in own) for phrase, own in by_phrase.items()}
        phrases = [
            MisleadingPhrase(
                phrase=phrase,
                push=total,
                texts=len(by_phrase[phrase]),
                example=max(by_phrase[phrase], key=lambda each: each.amount).example,
            )
            for phrase, total in Counter(totals).most_common(PHRASES_PER_CONFUSION)
            if total > 0
        ]
        confusions.append(
            ExplainedConfusion(
                true_label=true_label,
                predicted_label=predicted_label,
                count=len(rows),
                phrases=phrases,
            )
        )
    return [each for each in confusions if each.phrases]


def _commonest_confusions(decisions: Decisions) -> dict[tuple[int, int], np.ndarray]:
    """Return the rows of each pair of a true and another predicted class, the commonest first."""
    if decisions.multi_label:
        return {}
    true, given = decisions.true.classes, decisions.given.classes
    is_wrong = true != given
    pairs = Counter(zip(true[is_wrong].tolist(), given[is_wrong].tolist(), strict=True))
    return {
        pair: np.flatnonzero((true == pair[0]) & (given == pair[1]))
        for pair, _ in pairs.most_common(NUM_CONFUSIONS)
    }
