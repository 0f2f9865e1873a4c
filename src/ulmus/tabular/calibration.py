"""Turn a classifier's outputs into probabilities, using out-of-sample predictions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from ulmus.blocks import Array, limit_blas_threads
from ulmus.tabular.evaluation import OutOfSamplePredictions
from ulmus.tabular.rare_classes import (
    TAIL_WIDTHS,
    TailCorrection,
    compute_oversampling,
    compute_tail_terms,
)
from ulmus.tabular.targets import ClassTargets

# This is part of the model-file format.
_LOG_OFFSET = 0.02  # keeps the logarithm finite where an output is 0 or less

# The precisions of the normal priors.
_SLOPE_PRECISIONS = (0.01, 0.25)  # on the linear and logarithmic slopes
_OFFSET_PRECISION = 2.0  # on each class offset
_RARE_OFFSET_PRECISION = 0.05  # a rare class's offset must cancel `_LOG_OFFSET`, so it is large
_TAIL_PRECISIONS = (2.0, 0.5)  # on a rare class's slope for each of `TAIL_WIDTHS`

_MIN_OUTPUT_SCALE = 0.25  # relative to a rare class's fraction; flatter outputs are not amplified


@dataclass(frozen=True, eq=False)
class SoftmaxCalibrator:
    """probabilities = softmax(linear * p + logarithmic * log(max(p, 0) + 0.02) + offsets + tails).

    Least squares on one-hot targets already estimates the probabilities p, so slopes of (0, 1) are
    neutral, and the linear term sharpens p where the classes are separable. All classes have the
    same slopes, so a class that is added later is calibrated too, with an offset of 0.
    """

    linear: float
    logarithmic: float
    offsets: Array  # (k,)
    tails: TailCorrection | None = None  # if any class is rare
    # Classes and factors for their odds, which apply after an exact-match table.
    class_weights: tuple[ClassTargets, Array] | None = None

    @classmethod
    def fit(
        cls,
        predictions: OutOfSamplePredictions,
        classes: ClassTargets,
        means: Array,
        *,
        offsets: bool = False,
    ) -> SoftmaxCalibrator:
        """Maximise the posterior.

        Args:
            predictions: The outputs to calibrate.
            classes: The k classes.
            means: The (k,) mean targets of the readout.
            offsets: Whether every class gets an offset. A rare class always does.
        """
        k = classes.width
        if predictions.effective_sample_size < 2:
            return cls(0.0, 1.0, np.zeros(k))
        class_weight = predictions.weight @ predictions.targets
        is_rare = compute_oversampling(class_weight) > 1
        # Oversampled rows have small weights, but each is still a whole observation.
        counts = predictions.targets.sum(axis=0)
        evidence = np.max(counts[is_rare] / class_weight[is_rare], initial=1)
        predictions = replace(predictions, weight=predictions.weight * evidence)
        deviations = predictions.outputs[:, is_rare].clip(-1, 2) - means[is_rare]
        scales = np.sqrt(np.average(np.square(deviations), axis=0, weights=predictions.weight))
        scales = np.maximum(scales, _MIN_OUTPUT_SCALE * means[is_rare])
        (linear, logarithmic), biases, slopes = _maximise_posterior(
            predictions, is_rare, deviations / scales, has_offset=is_rare | offsets
        )
        tails = None
        if is_rare.any():
            embedding = np.eye(k)[is_rare]
            inverse_scales = (1 / scales) @ embedding
            tails = TailCorrection(
                classes, means, inverse_scales, slopes @ embedding, biases * is_rare
            )
        return cls(float(linear), float(logarithmic), np.where(is_rare, 0, biases), tails)

    def adapt_to_classes(self, classes: ClassTargets, means: Array) -> SoftmaxCalibrator:
        """Return the calibrator for the `classes` and mean targets that updates have left."""
        tails = self.tails and self.tails.adapt_to_classes(classes, means, self._apply_slopes)
        if self.class_weights is None:
            return replace(self, tails=tails)
        fitted_classes, fitted_factors = self.class_weights
        factors = np.ones(classes.width)
        factors[classes.find_indices(fitted_classes.labels)] = fitted_factors
        return replace(self, tails=tails, class_weights=(classes, factors))

    def apply_class_weights(self, probabilities: Array) -> Array:
        if self.class_weights is None:
            return probabilities
        odds = probabilities * self.class_weights[1]
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def compute_logits(self, outputs: Array, class_mask: Array | None = None) -> Array:
        """Return (n, k) logits, which are -inf where `class_mask` is False."""
        logits = self._apply_slopes(outputs) + self.offsets
        if self.tails:
            logits = logits + self.tails(outputs)
        return logits if class_mask is None else np.where(class_mask, logits, -np.inf)

    def compute_probabilities(self, outputs: Array, class_mask: Array) -> Array:
        # The array-API dispatch of `scipy.special.softmax` would slow one-row predictions.
        logits = self.compute_logits(outputs, class_mask)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def _apply_slopes(self, outputs: Array) -> Array:
        return self.linear * outputs + self.logarithmic * _compute_log_term(outputs)


def _maximise_posterior(
    predictions: OutOfSamplePredictions, is_rare: Array, z_scores: Array, *, has_offset: Array
) -> tuple[Array, Array, Array]:
    """Return the two shared slopes, the (k,) offsets, and the (len(TAIL_WIDTHS), r) tail slopes.

    `z_scores` (n, r) are the standardised outputs of the r classes in the mask `is_rare`.
    """
    k = len(is_rare)
    weight = predictions.weight
    total = weight.sum()
    outputs = np.clip(predictions.outputs.T, -1, 2, order="C")
    terms = np.stack([outputs, _compute_log_term(outputs)])  # (2, k, n)
    tail_terms = np.stack(compute_tail_terms(np.ascontiguousarray(z_scores.T)))  # (widths, r, n)
    tail_shape = len(TAIL_WIDTHS), z_scores.shape[1]
    # Label smoothing by one observation, so that having no errors does not imply certainty.
    observed = (total * predictions.targets.T + 1 / k) * (weight / (total + 1))
    offset_precisions = np.where(is_rare, _RARE_OFFSET_PRECISION, _OFFSET_PRECISION)
    tail_precisions = np.repeat(_TAIL_PRECISIONS, tail_shape[1])
    precision = np.concatenate([_SLOPE_PRECISIONS, offset_precisions, tail_precisions])
    prior_mean = np.append([0.0, 1.0], np.zeros(len(precision) - 2))
    # The optimiser's tolerances are absolute, and the loss on a rare class is small per row.
    loss_scale = observed[is_rare].sum() or total

    def split_parameters(x: Array) -> tuple[Array, Array, Array]:
        return x[:2], x[2 : 2 + k], x[2 + k :].reshape(tail_shape)

    def compute_loss_and_gradient(x: Array) -> tuple[float, Array]:
        slopes, offsets, tail_slopes = split_parameters(x)
        logits = slopes[0] * terms[0] + slopes[1] * terms[1] + offsets[:, None]
        logits[is_rare] += np.einsum("trn,tr->rn", tail_terms, tail_slopes)
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        normaliser = odds.sum(axis=0)
        prior_gradient = precision * (x - prior_mean)
        loss = weight @ np.log(normaliser) - np.vdot(logits, observed)
        loss += prior_gradient @ (x - prior_mean) / 2
        excess = odds * (weight / normaliser) - observed
        tail_gradient = np.einsum("trn,rn->tr", tail_terms, excess[is_rare]).ravel()
        gradient = [np.einsum("tkn,kn->t", terms, excess), excess.sum(axis=1), tail_gradient]
        return loss / loss_scale, (np.concatenate(gradient) + prior_gradient) / loss_scale

    bounds: list[tuple[float | None, float | None]] = [(1e-3, None), (0.0, None)]
    bounds += [(None, None) if is_free else (0.0, 0.0) for is_free in has_offset]
    bounds += [(0.0, None)] * len(tail_precisions)
    x = np.append(2.0, prior_mean[1:])
    with limit_blas_threads():
        x = minimize(compute_loss_and_gradient, x, jac=True, method="L-BFGS-B", bounds=bounds).x
    return split_parameters(x)


def _compute_log_term(outputs: Array) -> Array:
    return np.asarray(np.log(np.maximum(outputs, 0) + _LOG_OFFSET))
