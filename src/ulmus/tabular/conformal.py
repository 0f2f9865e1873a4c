"""Conformal prediction intervals of a regressor, calibrated on out-of-sample predictions."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from ulmus.blocks import Array, ceil_div, checks
from ulmus.features.base import FeatureMap, make_predictor
from ulmus.features.kernels import LaplaceNodes
from ulmus.features.links import DirectLinks, Joined
from ulmus.messages import InputError
from ulmus.ridge import TrainingBlock, fit_ridge_loo
from ulmus.tabular.evaluation import OutOfSamplePredictions
from ulmus.tabular.residual_quantiles import ResidualQuantiles

# These two are part of the model-file format.
_MIN_RELATIVE_SCALE = 0.05  # the floor on a predicted absolute residual, relative to the mean
_RELATIVE_SCALE_OFFSET = 0.1  # added after that floor; shrinks intervals towards equal widths

_MAX_STORED_ERRORS = 4096  # limits the highest `level` of an interval

# The fit of `ResidualScaleModel`.
_MIN_SCALE_ROWS = 50  # with fewer, intervals have a constant width
_MAX_SCALE_FEATURES = 128  # kernel landmarks, and also direct links
_SCALE_CLIP_QUANTILE = 0.98  # of the absolute residuals, so that one outlier widens no region
_SCALE_LINK_GAIN = 0.1  # multiplies the direct links, which regularises them more strongly
_SCALE_ALPHAS = 10.0 ** np.arange(-0.5, 4, 0.5)


@dataclass(frozen=True, eq=False)
class ResidualScaleModel:
    """A ridge model of the absolute residual at each input, relative to its mean."""

    features: FeatureMap
    coef: Array  # (p, k)
    intercept: Array  # (k,)

    def __call__(self, inputs: Array) -> Array:
        outputs = make_predictor(self.features, self.coef)(inputs) + self.intercept
        return np.asarray(floor_scales(outputs))


@dataclass(frozen=True, eq=False)
class BoundsModel:
    """A model of the lower and upper bounds of the residual at each input."""

    features: FeatureMap
    coef: Array  # (p, 2k): the lower bounds, then the upper bounds
    intercept: Array  # (2k,)

    def __call__(self, inputs: Array) -> Array:
        """Return the bounds with shape (n, 2, k), so that blocks of rows can be concatenated."""
        values = make_predictor(self.features, self.coef)(inputs) + self.intercept
        return np.asarray(values.reshape(len(inputs), 2, len(self.intercept) // 2))

    def predict_bounds(self, inputs: Array) -> Array:
        """Return the bounds with shape (2, n, k), to unpack as `lower, upper`."""
        return self(inputs).swapaxes(0, 1)


@dataclass(frozen=True, eq=False)
class ConformalCalibrator:
    """Jackknife intervals: the prediction, plus or minus a quantile of the out-of-sample errors."""

    errors: Array  # (n, k): absolute residuals, sorted and equally likely
    scale_model: ResidualScaleModel | None = None  # if set, `errors` are multiples of its output
    bounds_model: BoundsModel | None = None  # if set, `errors` are signed distances to its bounds
    input_range: Array | None = None  # (2, m): see `tabular.extrapolation`
    running_shift: Array | None = None  # (k,): see `tabular.regression`
    distributions: tuple[ResidualQuantiles, ...] = ()  # one per target; see `tabular.quantiles`

    @classmethod
    def fit(cls, predictions: OutOfSamplePredictions, scales: Array | None = None) -> Self:
        """Calibrate on the residuals of `predictions`, as multiples of the (m, k) `scales`."""
        scales = np.ones_like(predictions.outputs) if scales is None else scales
        scales = scales / predictions.interval_inflation
        weight = predictions.weight
        errors = np.abs(predictions.residuals) / scales
        calibrator = cls.from_errors(errors, weight, predictions.effective_sample_size)
        if not len(calibrator.errors):
            return calibrator
        columns = zip(predictions.outputs.T, predictions.targets.T, scales.T, strict=True)
        distributions = tuple(
            ResidualQuantiles.fit(*column, weight, predictions.input_codes) for column in columns
        )
        return replace(calibrator, distributions=distributions)

    @classmethod
    def from_errors(cls, errors: Array, weight: Array, sample_size: float) -> Self:
        """Summarise weighted (m, k) `errors` by one quantile per independent observation."""
        n = int(min(sample_size, _MAX_STORED_ERRORS)) if sample_size >= 2 else 0
        positions = (np.arange(n) + 0.5) / n * weight.sum()
        quantiles = np.empty((n, errors.shape[1]))
        for j, column in enumerate(errors.T):
            order = np.argsort(column)
            quantiles[:, j] = column[order[np.searchsorted(np.cumsum(weight[order]), positions)]]
        return cls(quantiles)

    def add_noise(self, variance: Array) -> ConformalCalibrator:
        """Widen the intervals for an additional, independent normal error of (k,) `variance`."""
        n = len(self.errors)
        noise = ndtri((1 + (np.arange(n)[:, None] + 0.5) / n) / 2) * np.sqrt(variance)
        errors = self.errors + noise if self.bounds_model else np.hypot(self.errors, noise)
        return replace(self, errors=errors, distributions=())

    def mark_integer_targets(self, values: Array) -> ConformalCalibrator:
        """Flag each distribution whose column of the (n, k) training `values` is all integers."""
        flags = (~(np.abs(values - np.rint(values)) > 0).any(axis=0)).tolist()  # NaN is missing
        marked = (replace(each, is_integer=flags[j]) for j, each in enumerate(self.distributions))
        return replace(self, distributions=tuple(marked))

    def get_quantile(self, level: float) -> Array:
        """Return the (k,) error quantile that gives a coverage of `level` percent."""
        level = checks.check_level(level)
        n = len(self.errors)
        if (rank := self._compute_rank(level / 100)) > n:
            raise InputError(
                "too_few_errors",
                "{@level=} needs {required:,} out-of-sample errors, and the model has {n_errors:,}"
                ". Use {max_level:g} or less{alternative}.",
                level=level,
                required=ceil(level / (100 - level) - 1e-9),
                n_errors=n,
                max_level=1000 * n // (n + 1) / 10,
                alternative=", or fit on more rows" if n < _MAX_STORED_ERRORS else "",
            )
        return np.asarray(self.errors[rank - 1])

    def extrapolate_quantile(self, tail: float) -> Array:
        """Like `get_quantile`, for a probability of `tail` beyond each bound, however small."""
        n = len(self.errors)
        if (rank := self._compute_rank(1 - 2 * tail)) <= n:
            return np.asarray(self.errors[max(rank, 1) - 1])
        growth = ndtri(tail) / ndtri(0.5 / (n + 1)) - 1  # as in a normal distribution
        return np.asarray(self.errors[-1] + growth * np.abs(self.errors[-1]))

    def _compute_rank(self, coverage: float) -> int:
        """Return the least r for which P(new error <= errors[r - 1]) = r / (n + 1) suffices."""
        return ceil(coverage * (len(self.errors) + 1) - 1e-9)


def fit_local_conformal(
    predictions: OutOfSamplePredictions, inputs: Array, metric: FeatureMap
) -> ConformalCalibrator:
    """Fit intervals whose width follows a `ResidualScaleModel`.

    That is a kernel model on the encoded `inputs` of `predictions`, with distances measured after
    the map `metric`. The residuals are divided by its leave-one-out outputs, and then calibrated.
    """
    weight = predictions.weight / predictions.weight.mean()
    scales = np.abs(predictions.residuals)
    scales = np.minimum(scales, np.quantile(scales, _SCALE_CLIP_QUANTILE, axis=0))
    mean_scale = np.average(scales, axis=0, weights=weight)
    if len(inputs) < _MIN_SCALE_ROWS or not mean_scale.all():
        return ConformalCalibrator.fit(predictions)
    scales /= mean_scale
    landmarks = inputs[:: ceil_div(len(inputs), _MAX_SCALE_FEATURES)]
    # The scale may depend on a column that the mean does not, and that `metric` therefore drops.
    links = DirectLinks(_select_correlated_inputs(inputs, scales), _SCALE_LINK_GAIN)
    features = Joined((LaplaceNodes.from_landmarks(metric, landmarks), links))
    block = TrainingBlock(features(inputs), scales, weight)
    readout, loo_residuals = fit_ridge_loo(block, _SCALE_ALPHAS, 0, predictions.groups)
    calibrator = ConformalCalibrator.fit(predictions, floor_scales(scales - loo_residuals))
    scale_model = ResidualScaleModel(features, readout.coef, readout.intercept)
    return replace(calibrator, scale_model=scale_model)


def floor_scales(scales: Any) -> Any:
    """Bound the outputs of a `ResidualScaleModel` from below. ONNX export traces this code."""
    return np.maximum(scales, _MIN_RELATIVE_SCALE) + _RELATIVE_SCALE_OFFSET


def _select_correlated_inputs(inputs: Array, scales: Array) -> Array:
    """Return all columns or, if there are many, those significantly correlated with `scales`."""
    if (d := inputs.shape[1]) <= _MAX_SCALE_FEATURES:
        return np.arange(d)
    x = inputs - inputs.mean(axis=0)
    y = scales - scales.mean(axis=0)
    z_scores = (np.abs(x.T @ y) / np.sqrt(np.square(x).T @ np.square(y) + 1e-12)).max(axis=1)
    best = np.argsort(-z_scores)[:_MAX_SCALE_FEATURES]
    # A multiple-testing threshold: chance correlations would make leave-one-out optimistic.
    return np.asarray(np.sort(best[z_scores[best] > np.sqrt(2 * np.log(4 * d * y.shape[1]))]))
