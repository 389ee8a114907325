"""A model's answers on rows that it has not seen, beside its teacher's and the baseline's."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from kimcnn_tf.analysis.abstention import top_scores
from kimcnn_tf.analysis.metrics import Decisions, decide
from kimcnn_tf.config import Settings
from kimcnn_tf.data.examples import Examples, Splits
from kimcnn_tf.distillation.distiller import PseudoLabels
from kimcnn_tf.progress import progress_bar, quiet
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.texts import Text
from kimcnn_tf.training.baseline import baseline_correct
from kimcnn_tf.training.train import Origin, train
from kimcnn_tf.training.words import preload

MAX_TEACHER_ROWS = 5000


@dataclass(frozen=True)
class Exam:
    examples: Examples
    decisions: Decisions
    outside: np.ndarray  # the scores of out-of-scope texts
    baseline: np.ndarray  # whether TF-IDF is right on each row; empty if it was not asked
    pairs: np.ndarray  # [some rows, 2] whether the teacher and the student are

    @classmethod
    def sit(
        cls,
        predictor: Predictor,
        examples: Examples,
        out_of_scope: Sequence[Text] = (),
        lesson: PseudoLabels | None = None,
        trained_on: Sequence[Examples] = (),
    ) -> Exam:
        """The baseline learns from `trained_on`."""
        decisions = decide(predictor, examples)
        baseline, pairs = np.zeros(0, bool), np.zeros((0, 2), bool)
        if trained_on:
            baseline = baseline_correct(predictor.model, trained_on, examples)
        if lesson:
            rows = np.random.default_rng(0).permutation(len(examples))[:MAX_TEACHER_ROWS]
            answers, truth = (
                lesson.predict_proba(examples.take(rows).strings),
                decisions.y_true[rows],
            )
            if truth.ndim == 1:
                right = answers.argmax(axis=1) == truth
            else:
                answers = np.pad(answers, [(0, 0), (0, len(decisions.unseen))])
                right = ((answers >= 0.5) == truth).all(axis=1)
            pairs = np.stack([right, decisions.exact_match[rows]], axis=1)
        return cls(examples, decisions, top_scores(predictor, out_of_scope), baseline, pairs)


def cross_validate(
    splits: Splits,
    settings: Settings,
    origin: Origin,
    folds: int,
    out_of_scope: Sequence[Text] = (),
    on_fold: Callable[[Exam], None] | None = None,
    temperature: float | None = None,
) -> Exam:
    """Each training row, answered by a model trained on the other folds.

    With `on_fold`, each fold's exam is reported, and has the teacher's and the baseline's answers.
    A `temperature` replaces each fold's own, so that their scores suit a model that has it.
    """
    rows, parent = splits.fold_rows(folds, settings.seed), origin.parent
    backlog = origin.teaching.backlog if origin.teaching else ()
    origin = replace(
        origin,
        vectors=preload(splits, settings, origin.vectors, parent, backlog),
        classes=origin.classes_for(splits),
    )
    exams = []
    with progress_bar("Folds", folds, "fold") as bar:
        for number, part in enumerate(splits.folds(folds, settings.seed)):
            with quiet(), quiet("kimcnn_tf.data"):
                outcome = train(part, settings, origin)
            assert part.test
            rivals = (outcome.lesson, [part.train]) if on_fold else (None, [])
            exams.append(
                Exam.sit(
                    Predictor(_at(outcome.model, temperature)),
                    part.test,
                    out_of_scope[number::folds],
                    *rivals,
                )
            )
            del outcome
            gc.collect()  # traced functions form cycles, which hold the network
            if on_fold:
                with bar.external_write_mode():
                    on_fold(exams[-1])
            bar.update()
    return Exam(
        splits.train.take(np.concatenate(rows)),
        Decisions.concatenate([exam.decisions for exam in exams]),
        *(
            np.concatenate([getattr(e, name) for e in exams])
            for name in ("outside", "baseline", "pairs")
        ),
    )


def _at(model: Model, temperature: float | None) -> Model:
    """The same decisions, with other scores."""
    if temperature is None:
        return model
    factor, thresholds = model.temperature / temperature, model.thresholds
    thresholds = thresholds and tuple(special.expit(special.logit(thresholds) * factor))
    weights = model.weights.with_scores(factor)
    return replace(model, weights=weights, temperature=temperature, thresholds=thresholds)
