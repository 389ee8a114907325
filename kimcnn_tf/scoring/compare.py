"""Comparing a new model with an old one, on the same labelled texts."""

from dataclasses import dataclass, field, replace

import numpy as np

from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import (
    Label,
    distinct_classes,
    find_class,
    is_multi_label,
    label_key,
    labels_of,
    listed,
    unseen_labels,
)
from kimcnn_tf.progress import logger, quiet
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.gate import (
    Changes,
    ClassHits,
    F1Change,
    Gate,
    OverallScores,
    class_f1_change,
    macro_f1_change,
    micro_f1_change,
)
from kimcnn_tf.scoring.metrics import Decisions, decide
from kimcnn_tf.scoring.operating_points import PrecisionCoverageCurve, PrecisionRecallCurve
from kimcnn_tf.scoring.scores import Scores, score
from kimcnn_tf.store.digests import warn_of_missing

log = logger(__name__)

# Enough fixed and broken texts to see a pattern, and few enough to read.
MAX_EXAMPLES = 20
_TITLES = {"accuracy": "Accuracy", "micro-f1": "Micro-F1", "macro-f1": "Macro-F1"}


@dataclass(frozen=True)
class ChangedPrediction:
    """A text that only one of the two models gets right."""

    text: str
    label: Label | list[Label]
    old: Label | list[Label]
    new: Label | list[Label]


@dataclass(frozen=True)
class ClassRegression:
    """A class whose F1 fell. `support` is the number of texts that truly have it."""

    label: Label
    old_f1: float
    new_f1: float
    support: int


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How a new model differs from an old one. The fields are the keys of `compare --json`.

    Attributes:
        count: The number of different texts that are new to both models. Only those are scored.
        left_out: The number of rows whose texts either model trained on.
        old: The old model's scores, or None if no text is left.
        new: The new model's scores, likewise.
        fixed: The number of texts that only the new model gets right.
        broken: The number of texts that only the old model gets right.
        metric: The score that the gate judges, as the console names it.
        p_value: The result of McNemar's test on those two numbers, or of a z-test of an F1.
        worse: Whether the new model is significantly worse.
        drop: The points of that score that the new model lost. A gain is negative.
        passed: Whether the new model passes the gate.
        failures: Why it does not, in a sentence for each rule that it breaks.
        rows_needed: About how many texts two equally good models need to pass the gate.
        too_few_rows: Whether there are fewer than that.
        worse_classes: The classes whose F1 fell, the greatest fall first.
        new_classes: The classes that only the new model has.
        lost_classes: The classes that only the old model has.
        retired_classes: The old model's classes that the new model's map retires.
        merged_classes: Each group of them that it merges.
        fixed_examples: The fixed texts on which the new model is most confident.
        broken_examples: The broken texts on which the new model is most confident.
    """

    count: int
    left_out: int
    fixed: int
    broken: int
    metric: str
    p_value: float
    worse: bool
    drop: float
    passed: bool
    failures: list[str]
    rows_needed: int
    too_few_rows: bool
    new_classes: list[Label]
    lost_classes: list[Label]
    retired_classes: list[Label]
    merged_classes: list[list[Label]]
    old: OverallScores | None = None
    new: OverallScores | None = None
    worse_classes: list[ClassRegression] = field(default_factory=list)
    fixed_examples: list[ChangedPrediction] = field(default_factory=list)
    broken_examples: list[ChangedPrediction] = field(default_factory=list)


def compare(old: Predictor, new: Predictor, examples: Examples, gate: Gate) -> Comparison:
    """Score two models on the texts that are new to both, and decide whether the new one passes."""
    # In a roll-back it is the old model that has the later map, which is the longer one.
    earlier, later = sorted([old.model.label_map, new.model.label_map], key=len)
    label_map = LabelMap(earlier).then(LabelMap(later))
    own_map = LabelMap(new.model.label_map)
    with quiet():
        old_labels = LabelMap(old.model.label_map).apply(examples).labels
    map_failures = gate.judge_map(own_map, old.model.classes, old_labels)
    examples = label_map.apply(examples)
    rows, num_left_out = _new_to_both(old, new, examples, label_map)
    old_classes = label_map.classes(old.model.classes)
    new_classes = label_map.classes(new.model.classes)
    multi_label = old.model.settings.multi_label or new.model.settings.multi_label
    multi_label = multi_label or is_multi_label(examples.labels)
    if multi_label:  # so that a single-label model is scored in the same way
        rows = replace(rows, labels=[labels_of(row) for row in rows.labels])
    metric = gate.metric or ("micro-f1" if multi_label else "accuracy")
    name = "Exact match" if multi_label and metric == "accuracy" else _TITLES[metric]
    stored = new.model.positive or old.model.positive
    positive = label_map(stored.label) if stored and not gate.metric else None
    if positive is not None:
        name = f"F1 of {positive!r}"

    def verdict(
        changes: Changes, gated: Changes | F1Change, other_failures: list[str]
    ) -> Comparison:
        lost_classes = unseen_labels(old_classes, new_classes)
        failures = map_failures + gate.judge_score(gated, name)
        failures += _judge_lost(lost_classes, examples) + other_failures
        return Comparison(
            count=changes.count,
            left_out=num_left_out,
            fixed=changes.fixed,
            broken=changes.broken,
            metric=name,
            p_value=gated.p_value,
            worse=gated.is_worse,
            drop=gated.drop,
            passed=not failures,
            failures=failures,
            rows_needed=gated.rows_needed(gate.margin),
            too_few_rows=gated.count < gated.rows_needed(gate.margin),
            new_classes=unseen_labels(new_classes, old_classes),
            lost_classes=lost_classes,
            retired_classes=own_map.retired(old.model.classes),
            merged_classes=own_map.merged(old.model.classes),
        )

    if not rows:
        nothing = Changes(count=0, fixed=0, broken=0)
        return verdict(nothing, nothing, [])
    old_decisions = decide(old, rows, label_map)
    new_decisions = decide(new, rows, label_map)
    old_scores = score(old_decisions)
    new_scores = score(new_decisions)
    old_overall = _overall_scores(old, old_decisions, old_scores, label_map)
    new_overall = _overall_scores(new, new_decisions, new_scores, label_map)
    is_fixed = new_decisions.exact_match & ~old_decisions.exact_match
    is_broken = old_decisions.exact_match & ~new_decisions.exact_match
    changes = Changes(count=len(rows), fixed=int(is_fixed.sum()), broken=int(is_broken.sum()))
    gated: Changes | F1Change = changes
    if metric == "micro-f1" and multi_label:  # otherwise it is the accuracy
        gated = micro_f1_change(old_decisions, new_decisions)
    if metric == "macro-f1":
        gated = macro_f1_change(old_decisions, new_decisions)

    if positive is not None:
        gated = class_f1_change(old_decisions, new_decisions, positive)

    failures = gate.judge_classes(_class_hits(old_scores, new_scores), changes)
    failures += gate.judge_abstention(
        old_overall, new_overall, len(rows), old.model.rejects_out_of_scope
    )
    return replace(
        verdict(changes, gated, failures),
        old=old_overall,
        new=new_overall,
        worse_classes=_class_regressions(old_scores, new_scores),
        fixed_examples=_changed_predictions(rows, is_fixed, old_decisions, new_decisions),
        broken_examples=_changed_predictions(rows, is_broken, old_decisions, new_decisions),
    )


def _new_to_both(
    old: Predictor, new: Predictor, examples: Examples, label_map: LabelMap
) -> tuple[Examples, int]:
    """Return one row of each text that neither model trained on, and how many rows either did."""
    models = {"the old model": old.model, "the new model": new.model}
    unknown = [name for name, model in models.items() if model.trained_on is None]
    if unknown:
        warn_of_missing("the verdict holds only if these rows have none", " and ".join(unknown))
    is_seen = label_map.is_trained_on(old.model.trained_on, examples)
    is_seen |= label_map.is_trained_on(new.model.trained_on, examples)
    keys = examples.labelled_keys
    is_seen = np.isin(keys, keys[is_seen])
    if is_seen.any():
        log.warning(
            f"{is_seen.sum():,} of the {len(examples):,} rows are left out, because one of the "
            "models has trained on their texts."
        )
    return examples.take(np.flatnonzero(~is_seen)).distinct(), int(is_seen.sum())


def _judge_lost(lost_classes: list[Label], examples: Examples) -> list[str]:
    """Return a sentence if the new model has lost a class that the rows have."""
    keys = set(map(label_key, distinct_classes(examples.labels)))
    with_rows = [label for label in lost_classes if label_key(label) in keys]
    if not with_rows:
        return []
    return [
        f"The new model has lost {listed(with_rows)}, which the rows have. To rename or retire a "
        "class, train with --map-labels."
    ]


def _class_hits(old: Scores, new: Scores) -> list[ClassHits]:
    """Return how many of each class's texts the two models find."""
    old_recall = {label_key(row.label): row.recall for row in old.per_class}
    return [
        ClassHits(
            label=row.label,
            support=row.support,
            old=round(old_recall.get(label_key(row.label), 0) * row.support),
            new=round(row.recall * row.support),
        )
        for row in new.per_class
        if row.support
    ]


def _overall_scores(
    predictor: Predictor, decisions: Decisions, scores: Scores, label_map: LabelMap
) -> OverallScores:
    """Return a model's scores, with its precision and coverage under its own threshold."""
    threshold = predictor.model.abstain_threshold if predictor.model.can_abstain else None
    point = PrecisionCoverageCurve(decisions).at(threshold or 0.0)
    positive = None
    if (stored := predictor.model.positive) and (label := label_map(stored.label)) is not None:
        label = find_class(decisions.classes, label, "positive")
        positive = PrecisionRecallCurve(decisions, label).measure(stored.threshold)
    return OverallScores(
        positive=positive,
        accuracy=None if scores.multi_label else scores.accuracy,
        exact_match=scores.accuracy if scores.multi_label else None,
        micro_f1=scores.micro_f1,
        macro_f1=scores.macro_f1,
        threshold=threshold,
        precision=point.precision,
        coverage=point.coverage,
    )


def _class_regressions(old: Scores, new: Scores) -> list[ClassRegression]:
    """Return the classes whose F1 fell, the greatest fall first."""
    old_f1_by_label = {label_key(row.label): row.f1 for row in old.per_class}
    regressions = []
    for row in new.per_class:
        old_f1 = old_f1_by_label.get(label_key(row.label), 0)
        if row.f1 < old_f1:
            regressions.append(
                ClassRegression(label=row.label, old_f1=old_f1, new_f1=row.f1, support=row.support)
            )
    return sorted(regressions, key=lambda regression: regression.new_f1 - regression.old_f1)


def _changed_predictions(
    examples: Examples, mask: np.ndarray, old: Decisions, new: Decisions
) -> list[ChangedPrediction]:
    """Return the texts in `mask` on which the new model is most confident."""
    rows = new.most_confident(mask, MAX_EXAMPLES)
    return [
        ChangedPrediction(
            text=text,
            label=new.names(new.true, row),
            old=old.names(old.given, row),
            new=new.names(new.given, row),
        )
        for row, text in zip(rows, examples.take(rows).strings, strict=True)
    ]
