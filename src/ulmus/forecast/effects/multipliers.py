"""Multiplicative effects of known covariates: y = baseline * exp(x (shared_coef + series_coef)).

A covariate that is well above 0, such as a price, enters by the logarithm of its ratio to its
series' mean, so that its coefficient is an elasticity. Any other enters linearly.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ulmus.blocks import Array, map_parallel
from ulmus.forecast import defaults
from ulmus.forecast.effects.multiplier_regression import STRATUM_SIZE, Strata, StratifiedRegression
from ulmus.forecast.effects.sampling import (
    compute_series_means,
    is_non_negative,
    sample_series,
    split_series,
)
from ulmus.forecast.effects.shrinkage import estimate_mean_squares
from ulmus.forecast.scaling import impute_missing, is_binary
from ulmus.timeseries.panel import Panel, concat_ranges

# These are part of the model-file format.
_HINGE_KNOTS = np.array([-1.0, 0.0, 1.0])  # standard deviations
_MAX_Z_SCORE = 8.0
_MAX_LOG_MULTIPLIER = 5.0

_MIN_LOGARITHM_RATIO = 0.2  # of a covariate's low quantile to its series' mean
_MIN_BEND = 0.02  # of the log multiplier, per standard deviation of a covariate
_INITIAL_VARIANCES = (100.0, 1e-4)  # of a linear term, and of a hinge, which is not to replace it


@dataclass(frozen=True)
class CovariateEncoding:
    """How one covariate becomes a feature with a mean near 0."""

    kind: str  # "indicator", "logarithm" or "linear"
    reference: float = 0.0  # an indicator's most frequent value, at which its multiplier is 1
    scale: float = 1.0
    bounds: tuple[float, float] = (-1.0, 1.0)  # of the feature; they limit extrapolation

    @classmethod
    def fit(cls, panel: Panel, column: Array) -> Self:
        if is_binary(column):
            return cls("indicator", float(np.nansum(column) > len(column) / 2))
        means = np.repeat(compute_series_means(panel, column), panel.lengths)
        is_observed = ~np.isnan(column)
        is_positive = np.mean((column > _MIN_LOGARITHM_RATIO * means)[is_observed]) > 0.999
        encoding = cls("logarithm" if is_positive and np.nanmin(column) > 0 else "linear")
        deviations = encoding._compute_deviations(column, means)[is_observed]
        scale = float(deviations.std()) or 1.0
        low, high = np.quantile(deviations / scale, [0.001, 0.999])
        margin = high - low
        bounds = (min(low - margin, -_MAX_Z_SCORE), max(high + margin, _MAX_Z_SCORE))
        return replace(encoding, scale=scale, bounds=(float(bounds[0]), float(bounds[1])))

    def encode_column(self, panel: Panel, column: Array, centres: Array) -> Array:
        """Return the feature (N,). A missing indicator is 0; another value repeats the last."""
        if self.kind == "indicator":
            return np.asarray(np.nan_to_num(column).clip(-1, 2) - self.reference)
        deviations = self._compute_deviations(column, np.repeat(centres, panel.lengths))
        return impute_missing(panel, (deviations / self.scale).clip(*self.bounds), 1)

    def _compute_deviations(self, column: Array, centres: Array) -> Array:
        if self.kind == "linear":
            return np.asarray(column - centres)
        ratios = column / np.where(centres > 0, centres, np.nan)
        return np.asarray(np.log(np.where(ratios > 0, ratios, np.nan)))


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The coefficients of c covariates: the linear terms, then each non-indicator's hinges."""

    encodings: tuple[CovariateEncoding, ...]
    lag: int  # between the observations of a stratum
    shared_coef: Array = field(default_factory=lambda: np.empty(0))  # (q,); the last is a trend's
    series_variances: Array = field(default_factory=lambda: np.empty(0))  # (c,): of `series_coef`
    series_coef: Array = field(default_factory=lambda: np.empty((0, 0)))  # (S, c)
    centres: Array = field(default_factory=lambda: np.empty((0, 0)))  # (S, c): the means

    @classmethod
    def fit(cls, panel: Panel, n_known: int, lag: int) -> Multipliers | None:
        """Return None unless cross-validation prefers multipliers to additive effects."""
        if not n_known:
            return None
        sample = _sample_panel(panel, n_known)
        if not is_non_negative(sample.values):
            return None
        columns = sample.covariates.T[:n_known]
        blank = cls(tuple(CovariateEncoding.fit(sample, column) for column in columns), lag)
        level = np.median(compute_series_means(sample, sample.values))
        is_count = bool(level < defaults.MAX_SMALL_COUNT and not np.nansum(sample.values % 1))
        min_z = defaults.MIN_COUNT_MULTIPLIER_Z if is_count else defaults.MIN_MULTIPLIER_Z
        if not blank._is_better_than_additive(sample, min_z):
            return None
        fitted = blank.refit(panel)
        # A strong bend, as of demand in temperature, comes with interactions that only the additive
        # terms and the phase model can follow.
        return fitted if is_count or not fitted._has_strong_bend else None

    def refit(self, panel: Panel) -> Multipliers:
        """Fit all coefficients, with the same encodings."""
        regression = self._build_regression(_sample_panel(panel, len(self.encodings)))[0]
        shared_coef, _, variances = self._fit_coef(regression)
        fitted = replace(self, shared_coef=shared_coef, series_variances=variances)
        return fitted.fit_series(panel, np.empty(0, int))

    def fit_series(self, panel: Panel, frozen: Array) -> Multipliers:
        """Fit the parameters of each series, except for those whose indices are in `frozen`."""
        coef, centres = np.zeros((2, len(panel), len(self.encodings)))
        if len(frozen):
            coef[frozen], centres[frozen] = self.series_coef[frozen], self.centres[frozen]

        def fit_block(series: Array) -> None:
            regression, _, centres[series] = self._build_regression(panel.take_series(series))
            coef[series] = regression.fit_series_coef(
                self.shared_coef, len(self.encodings), self.series_variances
            )[0]

        unfitted = np.setdiff1d(np.flatnonzero(panel.lengths), frozen)
        map_parallel(fit_block, split_series(panel, unfitted))
        return replace(self, series_coef=coef, centres=centres)

    def iter_logarithms(self, panel: Panel) -> Iterator[Array]:
        """Yield the logarithm (N,) of each covariate's multiplier."""
        hinge_coefs = iter(self._hinge_coef)
        for j, encoding in enumerate(self.encodings):
            feature = encoding.encode_column(panel, panel.covariates[:, j], self.centres[:, j])
            result = np.repeat(self.shared_coef[j] + self.series_coef[:, j], panel.lengths)
            result *= feature
            if encoding.kind != "indicator":
                for knot, coef in zip(_HINGE_KNOTS, next(hinge_coefs), strict=True):
                    result += coef * _compute_hinge(feature, knot) if coef else 0
            yield result

    def predict(self, panel: Panel) -> Array:
        """Return the product (N,) of all multipliers."""
        total = np.zeros(len(panel.values))
        for logarithm in self.iter_logarithms(panel):
            total += logarithm
        return np.asarray(np.exp(total.clip(max=_MAX_LOG_MULTIPLIER, out=total), out=total))

    @property
    def _hinge_coef(self) -> Array:
        return self.shared_coef[len(self.encodings) : -1].reshape(-1, len(_HINGE_KNOTS))

    @property
    def _has_strong_bend(self) -> bool:
        """Whether a hinge changes the slope of a covariate by more than half."""
        is_hinged = [encoding.kind != "indicator" for encoding in self.encodings]
        slopes = np.abs(self.shared_coef[: len(is_hinged)][is_hinged])
        return bool((np.maximum(slopes / 2, _MIN_BEND) < np.abs(self._hinge_coef).T).any())

    def _build_regression(self, panel: Panel) -> tuple[StratifiedRegression, Array, Array]:
        """Return the regression, the fold of each stratum, and the covariates' means (S, c)."""
        strata = Strata.from_panel(panel, self.lag, defaults.MAX_EFFECT_POINTS)
        columns = panel.covariates.T[: len(self.encodings)]
        centres = np.array([compute_series_means(panel, column) for column in columns])
        linear, hinges = [], []
        for encoding, column, centre in zip(self.encodings, columns, centres, strict=True):
            linear.append(encoding.encode_column(panel, column, centre)[strata.indices])
            if encoding.kind != "indicator":
                hinges += [_compute_hinge(linear[-1], knot) for knot in _HINGE_KNOTS]
        # A trend in the target must not be attributed to a trend in a covariate.
        trend = np.broadcast_to(np.linspace(0, 1, STRATUM_SIZE)[:, None], strata.indices.shape)
        amounts = np.maximum(panel.values, 0)
        levels = compute_series_means(panel, amounts)[strata.series]
        targets = np.where(strata.is_real, amounts[strata.indices], 0) / levels
        features = np.array([*linear, *hinges, trend]) * strata.is_real
        regression = StratifiedRegression(
            features, targets, strata.is_real, strata.series, len(panel)
        )
        return regression, strata.folds, centres.T

    def _fit_coef(self, regression: StratifiedRegression) -> tuple[Array, Array, Array]:
        """Return the shared coefficients, the series' deviations and their variances."""
        n_linear = len(self.encodings)
        n_hinged = sum(encoding.kind != "indicator" for encoding in self.encodings)
        sizes = [1] * n_linear + [len(_HINGE_KNOTS)] * n_hinged + [1]
        groups = np.repeat(np.arange(len(sizes)), sizes)
        variances = np.repeat(np.where(np.array(sizes) == 1, *_INITIAL_VARIANCES), sizes)
        shared_coef = regression.fit_shared_coef(groups, variances)
        return shared_coef, *regression.fit_series_coef(shared_coef, n_linear)

    def _is_better_than_additive(self, panel: Panel, min_z: float) -> bool:
        """Compare the held-out errors of both links, and of no effect, on two folds of strata."""
        regression, folds, _ = self._build_regression(panel)
        if np.bincount(folds, minlength=2).min() < defaults.MIN_MULTIPLIER_STRATA:
            return False
        losses = np.empty((3, len(folds)))  # multiplicative, additive, and only the trend
        for is_held_out in (folds == 0, folds == 1):
            for i, has_log_link in enumerate((True, False)):
                linked = replace(regression, has_log_link=has_log_link)
                shared_coef, series_coef, _ = self._fit_coef(linked.take_strata(~is_held_out))
                held_out = linked.take_strata(is_held_out)
                losses[i, is_held_out] = held_out.compute_losses(shared_coef, series_coef)
            shared_coef[:-1] = 0
            losses[2, is_held_out] = held_out.compute_losses(shared_coef, 0 * series_coef)
        usual = estimate_mean_squares(losses[:2].mean(axis=0), regression.series, len(panel))
        losses = np.log1p(
            losses / (defaults.MULTIPLIER_LOSS_LIMIT * usual[regression.series] + 1e-20)
        )
        gains = losses[1:] - losses[0]
        over_additive, over_none = gains.sum(axis=1) / (np.linalg.norm(gains, axis=1) + 1e-20)
        return bool(over_additive > min_z and over_none > defaults.MIN_MULTIPLIER_Z)


def _compute_hinge(feature: Array, knot: float) -> Array:
    """Return a hinge that is 0 at 0, so that the multiplier stays 1 at the mean."""
    return np.maximum(feature - knot, 0) if knot >= 0 else np.minimum(feature - knot, 0)


def _sample_panel(panel: Panel, n_known: int) -> Panel:
    """Return the latest steps of some series, so that the features have a bounded size."""
    max_points = min(defaults.MAX_MULTIPLIER_POINTS, defaults.MAX_MULTIPLIER_CELLS // n_known)
    max_length = max_points // 8
    series = sample_series(panel, max_points, max_length)
    lengths = np.minimum(panel.lengths[series], max_length)
    skipped = panel.lengths[series] - lengths
    rows = concat_ranges(panel.starts[series] + skipped, lengths)
    offsets = np.append(0, lengths.cumsum())
    first_ticks = panel.first_ticks[series] + skipped
    covariates = panel.covariates[rows, :n_known]
    return Panel(panel.values[rows], covariates, offsets, first_ticks, panel.id_hashes[series])
