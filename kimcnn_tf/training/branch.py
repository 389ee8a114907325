"""Deciding whether a model gets the bag-of-words branch, and how much each of its models counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from kimcnn_tf.config import AUTO, OFF
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.calibration import Output, fit_temperature
from kimcnn_tf.scoring.record import LinearSummary
from kimcnn_tf.store.model import Weights
from kimcnn_tf.training.linear_models import (
    MAX_ROWS_TIMES_CLASSES,
    FittedBranch,
    LinearModels,
    fit_models,
)
from kimcnn_tf.training.preparation import TrainingData
from kimcnn_tf.training.validation import Validator

log = logger(__name__)


# Under "auto", the branch must lower the validation loss by this share of it.
MIN_GAIN = 0.01
# The factors of the SVM, naive Bayes and the regression, where no validation rows can choose them.
DEFAULT_FACTORS = (0.5, 0.2, 0.5)
MEASURED_ROWS = 500  # that show how large a model's logits are
MIN_SIZE = 1e-3
# The least multiples of the default factors for a class that is added beside rehearsed ones.
MIN_NEW_CLASS_SCALE = 0.3
MIN_NEW_LABEL_SCALE = 2.0  # in a multi-label model, whose classes do not compete
# The shares of a continued model's branch that are tried, until one does no harm.
BRANCH_SHARES = (1.0, 0.5, 0.25)
# Words times classes. Beyond this the table would take over 200 MB, and the branch is left out.
MAX_WORD_SCORES = 50_000_000

# How strongly the calibrated models' weights are pulled toward each other, against a loss that is
# summed over the rows. It steadies a blend that rests on very few; a stronger one loses accuracy.
PULL_TOWARD_EQUAL = 1.0
# The CNN's weight never falls below this, since the others are expressed as multiples of it.
MIN_CNN_WEIGHT = 0.1
# A linear model's logits are small, and calibration may have to multiply them by this much.
MIN_LINEAR_TEMPERATURE = 0.02


@dataclass(frozen=True, kw_only=True)
class BranchChoice:
    """Whether a model gets the branch.

    Attributes:
        branch: The branch, or None if it is left out.
        factors: The factor of each linear model, where the CNN's is 1.
        summary: What the run records about the choice, unless the branch was never asked for.
    """

    branch: FittedBranch | None = None
    factors: np.ndarray | None = None
    summary: LinearSummary | None = None


def choose_branch(
    data: TrainingData, cnn: Weights, reference: BranchChoice | None = None, with_dev: bool = False
) -> BranchChoice:
    """Fit the branch, and weigh it against the CNN.

    Args:
        data: The rows, and the setting `linear`.
        reference: An earlier choice to follow, in place of weighing.
        with_dev: Whether the branch learns from the validation rows too. That needs a `reference`.
    """
    if data.settings.linear == OFF or (reference and not reference.branch):
        return BranchChoice()
    obstacle = _find_obstacle(data)
    if obstacle:
        return BranchChoice(summary=LinearSummary(used=False, reason=obstacle))

    rows = data.with_dev if with_dev else data.train
    words = data.vocabulary.words
    models = fit_models(
        rows,
        num_words=len(words),
        vectors=None if data.settings.mode == "rand" else cnn.channels[0],
        inherited=data.task.start.branch(words, data.task.classes),
        seed=data.settings.seed,
    )
    if models.num_rows < len(rows) and not reference:
        log.info(
            f"The linear branch learnt from a sample of {models.num_rows:,} of the {len(rows):,} "
            "training rows, to bound its time."
        )

    factors: np.ndarray | None
    if models.inherited and data.adds_classes_by_rehearsal:
        # Made-up texts teach a linear model far less than the parent's knows, whereas that knows
        # nothing of a new class. So each class takes its scores from one or the other.
        is_old = data.is_parents_class
        factors = np.append(_factors_like_parents(models, data, cnn), 1.0)
        models = replace(models, fitted=[model.only_for(~is_old) for model in models.fitted])
    elif reference:
        factors = reference.factors
    else:
        factors = _choose_factors(models, data, cnn)
        # A model that keeps its parent's temperature must keep a branch of that size too.
        keeps_size = data.follows_parent and models.inherited
        if factors is not None and data.task.start.parent and not keeps_size:
            factors = _without_harm(factors, models, data, cnn)
    if factors is None:
        return BranchChoice(summary=LinearSummary(used=False, reason="no gain"))
    summary = LinearSummary(used=True, rows=models.num_rows, weights=factors.tolist())
    return BranchChoice(branch=models.weighted_sum(factors), factors=factors, summary=summary)


def _factors_like_parents(models: LinearModels, data: TrainingData, cnn: Weights) -> np.ndarray:
    """Return factors that give the fitted models the size of the parent's branch.

    The parent's temperature is kept, and suits only a branch of that size.
    """
    train = data.train
    rows = train.take(np.random.default_rng(0).permutation(len(train))[:MEASURED_ROWS])
    factors = np.array(DEFAULT_FACTORS[: len(models.fitted)])
    *fitted, inherited = models.logits(rows)

    def size(logits: np.ndarray) -> float:
        return max(float(logits[:, data.is_parents_class].std(axis=0).mean()), MIN_SIZE)

    scale = size(inherited) / size(np.stack(fitted, axis=-1) @ factors)
    if not data.task.is_rehearsing:
        return scale * factors
    if rows.output is Output.SIGMOID:
        return max(scale, MIN_NEW_LABEL_SCALE) * factors
    # Made-up texts are easy to tell from real rows, so a new class's scores would bury the old
    # ones. They count only as far as the model depends on its branch.
    cnn_size = size(Validator(rows, data).logits(cnn))
    scale *= size(inherited) / (size(inherited) + cnn_size)
    return max(scale, MIN_NEW_CLASS_SCALE) * factors


def _find_obstacle(data: TrainingData) -> str | None:
    """Return why no branch can be fitted, or None."""
    num_words = len(data.vocabulary.words)
    if num_words * len(data.task.classes) > MAX_WORD_SCORES:
        log.warning(
            f"The linear branch is switched off for its size: {num_words:,} words times "
            f"{len(data.task.classes):,} classes is over {MAX_WORD_SCORES:,}. To have it, lower "
            "--max-words."
        )
        return "size"
    parent = data.task.start.parent
    if (
        parent
        and not parent.weights.linear
        and data.follows_parent
        and data.settings.linear == AUTO
    ):
        return "the parent has none"
    return None


def _choose_factors(models: LinearModels, data: TrainingData, cnn: Weights) -> np.ndarray | None:
    """Return the factor of each linear model, or None if the branch is not worth having."""
    if models.inherited and data.is_parents_class.all() and data.follows_parent:
        log.info("The linear branch is the parent's, since too few rows are new to weigh another.")
        return np.array([0.0] * len(models.fitted) + [1.0])
    if not data.validation or data.follows_parent:
        if not (models.inherited and data.is_parents_class.any()):
            return np.array(DEFAULT_FACTORS[: len(models.fitted)])
        # A parent's branch knows nothing of a new class, and would bury it.
        return np.append(_factors_like_parents(models, data, cnn), 0.0)

    blend = _blend(models, data, cnn)
    gain = 1 - blend.best_loss / blend.cnn_loss
    if data.settings.linear == AUTO and gain < MIN_GAIN:
        log.info("The linear branch adds nothing on the dev rows, so it is left out.")
        return None
    log.info(f"The linear branch is added. It lowers the dev loss by up to {gain:.0%}.")
    return np.array(blend.weights)


def _without_harm(
    factors: np.ndarray, models: LinearModels, data: TrainingData, cnn: Weights
) -> np.ndarray | None:
    """Shrink a continued model's branch until it costs the CNN no accuracy on the dev rows."""
    dev = data.dev
    if not dev:
        return factors
    validator = Validator(dev, data)
    cnn_logits = validator.logits(cnn)
    branch_logits = np.stack(models.logits(dev), axis=-1) @ factors
    alone = validator.count(cnn_logits).micro_f1
    for share in BRANCH_SHARES:
        if validator.count(cnn_logits + share * branch_logits).micro_f1 >= alone:
            return share * factors
    if data.settings.linear != AUTO:
        return 0 * factors
    log.info("The linear branch would lower the accuracy on the dev rows, so it is left out.")
    return None


def _blend(models: LinearModels, data: TrainingData, cnn: Weights) -> Blend:
    """Weigh the models against the CNN on the validation rows, or on a sample of them."""
    rows = data.validation
    max_rows = MAX_ROWS_TIMES_CLASSES // rows.num_classes
    if len(rows) > max_rows:
        shuffled = np.random.default_rng(data.settings.seed).permutation(len(rows))
        rows = rows.take(shuffled[:max_rows])
    cnn_logits = Validator(rows, data).logits(cnn)
    return fit_blend(cnn_logits, models.logits(rows), rows.target_matrix(), rows.output)


@dataclass(frozen=True, kw_only=True)
class Blend:
    """How linear models are added to the CNN.

    Attributes:
        weights: The factor of each linear model's logits, where that of the CNN's is 1.
        cnn_loss: The log loss of the calibrated CNN alone.
        best_loss: The least log loss that any weights reach on the same rows.
    """

    weights: tuple[float, ...]
    cnn_loss: float
    best_loss: float


def fit_blend(
    cnn_logits: np.ndarray,
    linear_logits: Sequence[np.ndarray],
    y_true: np.ndarray,
    output: Output,
) -> Blend:
    """Calibrate each model, and find the weighted sum with the least log loss.

    Args:
        cnn_logits: The CNN's logits on held-out rows, [rows, classes].
        linear_logits: Each linear model's, likewise.
        y_true: The rows' targets, likewise.
    """
    cnn_temperature, cnn_loss = fit_temperature(cnn_logits, y_true, output)
    temperatures = [cnn_temperature]
    for logits in linear_logits:
        temperature, _ = fit_temperature(logits, y_true, output, MIN_LINEAR_TEMPERATURE)
        temperatures.append(temperature)
    calibrated = np.stack([cnn_logits, *linear_logits], axis=-1) / np.array(
        temperatures, np.float32
    )
    targets = output.smoothed(y_true, len(y_true))

    unpulled = _best_weights(calibrated, targets, output, pull=0.0)
    pulled = _best_weights(calibrated, targets, output, pull=PULL_TOWARD_EQUAL)
    factors = pulled / temperatures
    return Blend(
        weights=tuple((factors[1:] / factors[0]).tolist()),
        cnn_loss=cnn_loss,
        best_loss=output.log_loss(calibrated @ unpulled, targets),
    )


def _best_weights(
    logits: np.ndarray, targets: np.ndarray, output: Output, pull: float
) -> np.ndarray:
    """Return a weight for each model, from their `logits` [rows, classes, models]."""

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blended = logits @ weights
        probabilities = output.probabilities(blended)
        deviations = weights - weights.mean()
        loss = output.summed_log_loss(blended, targets)
        gradient = np.tensordot(probabilities - targets, logits, axes=2)
        return loss + pull * (deviations @ deviations) / 2, gradient + pull * deviations

    num_models = logits.shape[-1]
    best = optimize.minimize(
        loss_and_gradient,
        x0=np.full(num_models, 1 / num_models),
        jac=True,
        bounds=[(MIN_CNN_WEIGHT, None)] + [(0, None)] * (num_models - 1),
        options={"maxiter": 30, "ftol": 1e-5},
    )
    return best.x
