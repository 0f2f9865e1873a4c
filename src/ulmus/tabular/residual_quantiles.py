"""The conditional distribution of a regressor's residuals, estimated on out-of-sample predictions.

A target is modelled as output + scale * r, or as exactly its minimum with some probability, such
as the zeros of a count. That probability and the quantiles of r are tabulated at a few knots along
the output, and interpolated between them, so spread, skew and mass can all vary with the output.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ulmus.blocks import Array
from ulmus.tabular.link import MIN_LOG

# The normal scores of the tabulated probabilities. They are part of the model-file format.
_MAX_SCORE = 40.0  # beyond the score of any float64 probability
_SCORES = np.concatenate([[-_MAX_SCORE], np.linspace(-4, 4, 33), [_MAX_SCORE]])

_MAX_KNOTS = 12
_ROWS_PER_SQUARED_KNOT = 22  # n rows get sqrt(n / this) knots
_POOLED_ROWS = 40  # the weight, in rows, of all residuals in the distribution at each knot
_SPREAD_PRIOR_ROWS = 2  # the same for the mean absolute residual at each knot
_CLIP_FRACTION = 0.05  # of the residuals in each tail, when their centre and spread are estimated
_MIN_RELATIVE_SPREAD = 1e-12  # of their range
_MIN_MASS_ROWS = 8  # with fewer validation rows at the minimum, it has no point mass,
_MIN_MASS_FRACTION = 0.01  # nor with a smaller fraction of them
_MIN_CONDITIONAL_PROBABILITY = 0.02  # times the mass; bounds a knot whose quantile is the minimum
_TINY = 1e-300  # replaces 0 as a divisor


@dataclass(frozen=True, eq=False)
class ResidualQuantiles:
    """The distribution of one target, in the units of its output."""

    knots: Array  # (m,): ascending outputs
    residuals: Array  # (m, len(_SCORES)): quantiles of r, given that the target is above `minimum`
    mass: Array  # (m,): the probability of `minimum`
    minimum: float | None  # None if it has no point mass
    is_integer: bool = False  # whether every training value of the target is

    @classmethod
    def fit(
        cls,
        outputs: Array,
        targets: Array,
        scales: Array,
        weight: Array,
        input_codes: Array | None = None,
    ) -> ResidualQuantiles:
        """Fit to (n,) validation rows, whose `weight` sums to their effective sample size.

        Rows with equal `input_codes` share their knots. Their leave-one-out outputs fall as their
        own targets rise, so ranking those would sort them by residual.
        """
        locations = outputs
        if input_codes is not None:
            means = np.bincount(input_codes, weight * outputs) / np.bincount(input_codes, weight)
            locations = means[input_codes]
        membership = _compute_knot_membership(locations, weight)
        knots = np.maximum.accumulate(membership @ outputs / membership.sum(axis=1))
        is_above = targets > targets.min()
        min_weight = max(_MIN_MASS_ROWS, _MIN_MASS_FRACTION * weight.sum())
        is_log_zero = targets.min() == MIN_LOG  # even one would distort the residuals
        has_mass = (is_log_zero or weight @ ~is_above >= min_weight) and is_above.any()
        is_above |= not has_mass
        mass = membership @ ~is_above / membership.sum(axis=1)
        residuals = ((targets - outputs) / scales)[is_above]
        table = _tabulate_quantiles(residuals, membership[:, is_above])
        return cls(knots, table, mass, float(targets.min()) if has_mass else None)

    def compute_quantile(self, outputs: Array, scales: Array, probability: float) -> Array:
        """Return the (n,) quantiles, with -inf where the quantile is `minimum`."""
        conditional = np.maximum(probability - self.mass, 0) / np.maximum(1 - self.mass, _TINY)
        scores = ndtri(np.maximum(conditional, _MIN_CONDITIONAL_PROBABILITY * self.mass))
        pairs = zip(scores, self.residuals, strict=True)
        at_knots = [np.interp(score, _SCORES, row) for score, row in pairs]
        quantiles = outputs + scales * np.interp(outputs, self.knots, at_knots)
        return np.where(probability <= self.compute_mass(outputs), -np.inf, quantiles)

    def compute_mass(self, outputs: Array) -> Array:
        """Return the (n,) probabilities that the target equals `minimum`."""
        return np.asarray(np.interp(outputs, self.knots, self.mass))


def _compute_knot_membership(outputs: Array, weight: Array) -> Array:
    """Return (m, n) weights that divide each row between the two knots nearest to it in rank."""
    n_knots = int(np.clip(np.sqrt(weight.sum() / _ROWS_PER_SQUARED_KNOT), 1, _MAX_KNOTS))
    inverse = np.unique(outputs, return_inverse=True)[1]  # equal outputs get equal ranks
    totals = np.bincount(inverse, weight)
    ranks = ((np.cumsum(totals) - totals / 2) / totals.sum())[inverse]
    distances = np.abs((n_knots - 1) * ranks - np.arange(n_knots)[:, None])
    membership = weight * np.maximum(1 - distances, 0)
    return np.asarray(membership[membership.any(axis=1)])


def _tabulate_quantiles(residuals: Array, membership: Array) -> Array:
    """Return the quantiles at each knot, shrunk towards those of all rows at the knot's spread."""
    weight = membership.sum(axis=0)
    pooled_weight = weight / weight.sum()
    local_weight = membership + _SPREAD_PRIOR_ROWS * pooled_weight
    local_weight /= local_weight.sum(axis=1, keepdims=True)
    clipped = residuals.clip(*np.quantile(residuals, [_CLIP_FRACTION, 1 - _CLIP_FRACTION]))
    centres = local_weight @ clipped
    row_centres = centres @ membership / weight
    spreads = local_weight @ np.abs(clipped - row_centres)
    spreads += _MIN_RELATIVE_SPREAD * np.ptp(residuals) + _TINY
    standardised = (residuals - row_centres) / (spreads @ (membership / weight))
    order = np.argsort(standardised)
    mixtures = (membership + min(_POOLED_ROWS, weight.sum()) * pooled_weight)[:, order]
    table = np.array([_interpolate_quantiles(standardised[order], row) for row in mixtures])
    return np.asarray(centres[:, None] + spreads[:, None] * table)


def _interpolate_quantiles(values: Array, weight: Array) -> Array:
    """Return the quantiles of the ascending `values` at `_SCORES`, with normal tails."""
    scores = ndtri((np.cumsum(weight) - weight / 2 + 0.5) / (weight.sum() + 1))
    slope = (values[-1] - values[0]) / max(scores[-1] - scores[0], 1)
    return np.asarray(
        np.interp(_SCORES, scores, values) + slope * (_SCORES - _SCORES.clip(scores[0], scores[-1]))
    )
