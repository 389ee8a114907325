"""Fitting the bag-of-words branch, and deciding whether a model gets it.

A maximum keeps one window for each filter, so the CNN cannot add up many weak clues. A linear
model can. Three of them are fitted apart from the CNN, weighed against it on the validation rows,
and summed into one table of word scores.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from kimcnn_tf.analysis.record import LinearSummary
from kimcnn_tf.config import AUTO, DEFAULT_CLASS_THRESHOLD
from kimcnn_tf.progress import logger
from kimcnn_tf.store.model import LinearBranch
from kimcnn_tf.training.batches import balanced_class_weights, mean_class_weights
from kimcnn_tf.training.blending import fit_blend
from kimcnn_tf.training.encoding import EncodedRows
from kimcnn_tf.training.linear_models import (
    LabelledFeatures,
    LinearModel,
    count_matrix,
    fit_naive_bayes,
    fit_svm,
    fit_vector_regression,
    inverse_document_frequencies,
    tfidf_matrix,
)

log = logger(__name__)

# Under "auto", the branch must lower the validation loss by this share of it.
MIN_GAIN = 0.01
# The factors of the SVM, naive Bayes and the regression, where no validation rows can choose them.
DEFAULT_WEIGHTS = (0.5, 0.2, 0.5)

# Words times classes. Beyond this the table would take over 200 MB, and the branch is left out.
MAX_WORD_SCORES = 50_000_000
# The solvers' time follows each of these, so beyond them the branch learns from a sample.
MAX_ROWS = 100_000
MAX_ROWS_TIMES_CLASSES = 5_000_000
MAX_TOKENS = 10_000_000
MAX_TOKENS_TIMES_CLASSES = 300_000_000
# A sample first takes this many rows of each class, so that no rare class is lost.
ROWS_OF_EACH_CLASS = 3


@dataclass(frozen=True, kw_only=True)
class FittedBranch:
    """A branch whose logits are on the scale of the uncalibrated CNN's.

    Attributes:
        idf: The inverse document frequency of each word.
        model: The word scores, and the bias that goes into the output layer.
    """

    idf: np.ndarray
    model: LinearModel

    @property
    def weights(self) -> LinearBranch:
        """The arrays that the model stores."""
        return LinearBranch(idf=self.idf, word_scores=self.model.scores)

    def logits(self, rows: EncodedRows) -> np.ndarray:
        """Return what the branch adds to the logits of these rows."""
        return self.model.logits(_tfidf(rows, self.idf))


@dataclass(frozen=True, kw_only=True)
class InheritedBranch:
    """A parent's branch, laid out for the words and the classes of the model that continues it.

    Attributes:
        branch: It has zeros for the words and the classes that the parent lacks.
        is_new_class: Which of the classes the parent lacks.
    """

    branch: FittedBranch
    is_new_class: np.ndarray


@dataclass(frozen=True, kw_only=True)
class BranchChoice:
    """Whether a model gets the branch.

    Attributes:
        branch: The branch, or None if it is left out.
        weights: The factor of each linear model, if validation rows or the defaults gave them.
        summary: What the run records about the choice, unless the branch was never asked for.
    """

    branch: FittedBranch | None
    weights: tuple[float, ...] | None
    summary: LinearSummary | None


@dataclass(frozen=True, kw_only=True)
class BranchTrainer:
    """Fits the branch of one model.

    Attributes:
        setting: "on", or "auto" to leave the branch out where it adds nothing.
        num_words: The size of the model's whole vocabulary.
        vectors: A pretrained vector for each of those words, or None if they are random.
        balance_classes: Whether a row's weight grows with the rarity of its class.
        seed: Fixes the sample of a large training set.
        inherited: The branch of the model that is continued, if that has one.
    """

    setting: str
    num_words: int
    vectors: np.ndarray | None
    balance_classes: bool
    seed: int
    inherited: InheritedBranch | None

    def choose(
        self, train: EncodedRows, validation: EncodedRows, cnn_logits: np.ndarray
    ) -> BranchChoice:
        """Fit the branch on `train`, and weigh it against the CNN's logits on `validation`."""
        if self._is_too_large(train.num_classes):
            return _left_out("size")
        idf, models = self._fit_models(train)
        scored = np.arange(len(validation))
        max_scored = MAX_ROWS_TIMES_CLASSES // train.num_classes
        if len(scored) > max_scored:
            scored = np.random.default_rng(self.seed).permutation(scored)[:max_scored]
        validation = validation.take(scored)
        features = _tfidf(validation, idf)
        blend = fit_blend(
            cnn_logits[scored],
            [model.logits(features) for model in models],
            validation.target_matrix(),
            validation.multi_label,
        )
        gain = 1 - blend.best_loss / blend.cnn_loss
        if self.setting == AUTO and gain < MIN_GAIN:
            log.info("The linear branch adds nothing on the dev rows, so it is left out.")
            return _left_out("no gain")
        log.info(f"The linear branch is added. It lowers the dev loss by up to {gain:.0%}.")
        return self._chosen(idf, models, blend.weights, train)

    def choose_with_weights(
        self, train: EncodedRows, weights: Sequence[float] | None = None
    ) -> BranchChoice:
        """Fit the branch with the given weights, or with the defaults."""
        if self._is_too_large(train.num_classes):
            return _left_out("size")
        idf, models = self._fit_models(train)
        return self._chosen(idf, models, weights or DEFAULT_WEIGHTS[: len(models)], train)

    def keep_inherited(self, train: EncodedRows) -> BranchChoice:
        """Keep the parent's branch, for want of rows to weigh a new one on.

        Only the classes that the parent lacks get scores from `train`.
        """
        if self.inherited is None:
            if self.setting == AUTO:
                return _left_out("the parent has none")
            return self.choose_with_weights(train)
        if self._is_too_large(train.num_classes):
            return _left_out("size")
        idf, models = self._fit_models(train)
        inherited = models.pop()
        fitted = _weighted_sum(models, DEFAULT_WEIGHTS[: len(models)])
        is_new = self.inherited.is_new_class
        model = LinearModel(
            scores=np.where(is_new, fitted.scores, inherited.scores),
            bias=np.where(is_new, fitted.bias, inherited.bias),
        )
        log.info("The linear branch is the parent's, since too few rows are new to weigh another.")
        summary = LinearSummary(used=True, reason="inherited")
        return BranchChoice(
            branch=FittedBranch(idf=idf, model=model), weights=None, summary=summary
        )

    def refit(self, rows: EncodedRows, choice: BranchChoice) -> FittedBranch | None:
        """Return the chosen branch fitted again, on the training and the validation rows."""
        if choice.weights is None:
            return choice.branch
        idf, models = self._fit_models(rows)
        return FittedBranch(idf=idf, model=_weighted_sum(models, choice.weights))

    def _is_too_large(self, num_classes: int) -> bool:
        """Return whether the table of word scores would be too large, and say so if it would."""
        if self.num_words * num_classes <= MAX_WORD_SCORES:
            return False
        log.warning(
            f"The linear branch is switched off for its size: {self.num_words:,} words times "
            f"{num_classes:,} classes is over {MAX_WORD_SCORES:,}. To have it, lower --max-words."
        )
        return True

    def _fit_models(self, rows: EncodedRows) -> tuple[np.ndarray, list[LinearModel]]:
        """Return the idf, and the SVM, naive Bayes, the regression and the parent's branch.

        The last two are there only if the model has pretrained vectors, and such a parent.
        """
        class_weights = balanced_class_weights(rows.class_counts)
        rows = rows.take(_sample(rows, self.seed))
        counts = count_matrix(rows.packed_ids(), self.num_words)
        idf = inverse_document_frequencies(counts)
        if self.inherited:
            # The parent's scores were learnt with its own idf.
            parent_idf = self.inherited.branch.idf
            idf = np.where(parent_idf > 0, parent_idf, idf)

        labels = _hard_labels(rows)
        weights = rows.weights
        if self.balance_classes:
            weights = weights * mean_class_weights(rows.target_matrix(), class_weights)
        features = LabelledFeatures(
            tfidf=tfidf_matrix(counts, idf),
            labels=labels,
            weights=weights,
            num_classes=rows.num_classes,
        )
        models = [fit_svm(features), fit_naive_bayes(features)]
        if self.vectors is not None:
            models.append(fit_vector_regression(features, self.vectors))
        if self.inherited:
            models.append(self.inherited.branch.model)
        return idf, models

    def _chosen(
        self,
        idf: np.ndarray,
        models: Sequence[LinearModel],
        weights: Sequence[float],
        train: EncodedRows,
    ) -> BranchChoice:
        num_rows = min(_max_rows(train), len(train))
        if num_rows < len(train):
            log.info(
                f"The linear branch learnt from a sample of {num_rows:,} of the {len(train):,} "
                "training rows, to bound its time."
            )
        return BranchChoice(
            branch=FittedBranch(idf=idf, model=_weighted_sum(models, weights)),
            weights=tuple(weights),
            summary=LinearSummary(used=True, rows=num_rows, weights=list(weights)),
        )


def _left_out(reason: str) -> BranchChoice:
    return BranchChoice(branch=None, weights=None, summary=LinearSummary(used=False, reason=reason))


def _tfidf(rows: EncodedRows, idf: np.ndarray) -> sparse.csr_matrix:
    return tfidf_matrix(count_matrix(rows.packed_ids(), len(idf)), idf)


def _hard_labels(rows: EncodedRows) -> np.ndarray:
    """Return labels that scikit-learn takes. A teacher's soft targets are rounded."""
    if rows.multi_label:
        return rows.targets >= DEFAULT_CLASS_THRESHOLD
    if rows.targets.ndim == 2:
        return rows.targets.argmax(axis=1)
    return rows.targets


def _weighted_sum(models: Sequence[LinearModel], weights: Sequence[float]) -> LinearModel:
    scores = np.zeros_like(models[0].scores)
    bias = np.zeros_like(models[0].bias)
    for model, weight in zip(models, weights, strict=True):
        scores += np.float32(weight) * model.scores
        bias += np.float32(weight) * model.bias
    return LinearModel(scores=scores, bias=bias)


def _max_rows(rows: EncodedRows) -> int:
    """Return how many rows like these the solvers can afford."""
    max_tokens = min(MAX_TOKENS, MAX_TOKENS_TIMES_CLASSES // rows.num_classes)
    mean_length = max(float(rows.lengths.mean()), 1.0)
    return min(MAX_ROWS, MAX_ROWS_TIMES_CLASSES // rows.num_classes, int(max_tokens / mean_length))


def _sample(rows: EncodedRows, seed: int) -> np.ndarray:
    """Return the numbers of the rows to learn from: all of them, or as many as can be afforded."""
    max_rows = _max_rows(rows)
    if len(rows) <= max_rows:
        return np.arange(len(rows))
    shuffled = np.random.default_rng(seed).permutation(len(rows))
    classes = rows.targets if rows.targets.ndim == 1 else rows.targets.argmax(axis=1)
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    sorted_classes = classes[by_class]
    rank_in_class = np.empty(len(rows), int)
    rank_in_class[by_class] = np.arange(len(rows)) - np.searchsorted(sorted_classes, sorted_classes)
    priority = np.minimum(rank_in_class[shuffled], ROWS_OF_EACH_CLASS)
    return np.sort(shuffled[np.argsort(priority, kind="stable")[:max_rows]])
