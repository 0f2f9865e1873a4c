"""The fitted effects: their selection, refitting and prediction."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ulmus.blocks import Array, map_blocks
from ulmus.forecast import defaults
from ulmus.forecast.effects.features import ExogenousFeatures, Term, TimePoints
from ulmus.forecast.effects.regression import DifferenceRegression
from ulmus.forecast.effects.selection import select_alphas
from ulmus.forecast.scaling import Scaling
from ulmus.timeseries.panel import Panel, Windows

_POINTS_PER_BLOCK = 2**14


@dataclass(frozen=True, eq=False)
class Effects:
    """The fitted coefficients of the q exogenous features whose terms are kept."""

    features: ExogenousFeatures
    lag: int
    alphas: Array  # (2, terms): for `shared_coef` and `series_coef`; infinite for a dropped term
    shared_coef: Array  # (q,)
    series_coef: Array  # (S, q)

    @classmethod
    def fit(
        cls, features: ExogenousFeatures, panel: Panel, scaling: Scaling, lag: int
    ) -> Effects | None:
        """Select each term's alphas by cross-validation. Return None if no term is kept."""
        terms = features.build_terms(panel, scaling)
        if not terms:
            return None
        regression = DifferenceRegression.from_panel(
            panel, scaling, terms, lag, limit_outliers=features.limit_outliers
        )
        pooled = regression.sample_pooled_points()
        if len(pooled.points) < 2 * defaults.EFFECT_FOLDS:
            return None
        alphas = np.full((2, len(terms)), np.inf)
        alphas[0], shared_coef = select_alphas(regression, pooled)
        long_series = _find_long_series(panel, scaling)
        if len(long_series) and scaling.is_pooled.sum() > 1:  # one series needs only `shared_coef`
            order = np.argsort(panel.id_hashes[long_series])[: defaults.MAX_EFFECT_TUNING_SERIES]
            samples = regression.get_series_points(long_series[order])
            alphas[1], _ = select_alphas(regression, samples, shared_coef)
        if np.isinf(alphas).all():
            return None
        effects = cls(features, lag, alphas, np.empty(0), np.empty((0, 0)))
        return effects._fit_coef(regression.select_terms(effects._is_kept), long_series)

    def refit(self, panel: Panel, scaling: Scaling) -> Effects:
        """Fit all coefficients with the selected alphas."""
        regression = self._build_regression(panel, scaling)
        return self._fit_coef(regression, _find_long_series(panel, scaling))

    def fit_series_coef(self, panel: Panel, scaling: Scaling, frozen: Array) -> Effects:
        """Fit `series_coef`, except for the series whose indices are in `frozen`."""
        coef = np.zeros((len(panel), len(self.shared_coef)))
        coef[frozen] = self.series_coef[frozen] if len(frozen) else 0
        unfitted = np.setdiff1d(_find_long_series(panel, scaling), frozen)
        if len(unfitted) and self._has_series_terms:
            regression = self._build_regression(panel, scaling)
            coef[unfitted] = self._solve_series_coef(regression, unfitted, self.shared_coef)
        return replace(self, series_coef=coef)

    def predict(self, panel: Panel, scaling: Scaling, points: Windows) -> dict[str, Array]:
        """Return the standardised effect (n,) of each source at these points."""
        terms = self._build_kept_terms(panel, scaling)
        effects = {term.source: np.zeros(len(points)) for term in terms}
        boundaries = np.cumsum([term.width for term in terms])[:-1]
        coefs = np.split((self.shared_coef + self.series_coef).T.copy(), boundaries)
        is_shared = np.isinf(self.alphas[1, self._is_kept])

        def predict_block(rows: slice) -> None:
            block = TimePoints.from_windows(panel, points[rows])
            for j, (term, coef) in enumerate(zip(terms, coefs, strict=True)):
                point_coef = coef[:, :1] if is_shared[j] else coef.take(points.series[rows], axis=1)
                effects[term.source][rows] += (term.compute_features(block) * point_coef).sum(
                    axis=0
                )

        list(map_blocks(predict_block, len(points), _POINTS_PER_BLOCK))
        return effects

    @property
    def _is_kept(self) -> Array:
        return np.asarray(np.isfinite(self.alphas).any(axis=0))

    @property
    def _has_series_terms(self) -> bool:
        return bool(np.isfinite(self.alphas[1]).any())

    def _fit_coef(self, regression: DifferenceRegression, long_series: Array) -> Effects:
        pooled = regression.sample_pooled_points()
        shared_coef = regression.fit_coef(pooled, self.alphas[0, self._is_kept])[0]
        series_coef = np.zeros((len(regression.panel), len(shared_coef)))
        if self._has_series_terms:
            series_coef[long_series] = self._solve_series_coef(regression, long_series, shared_coef)
        return replace(self, shared_coef=shared_coef, series_coef=series_coef)

    def _solve_series_coef(
        self, regression: DifferenceRegression, series: Array, shared_coef: Array
    ) -> Array:
        groups = regression.get_series_points(series)
        return regression.fit_coef(groups, self.alphas[1, self._is_kept], shared_coef)

    def _build_kept_terms(self, panel: Panel, scaling: Scaling) -> list[Term]:
        return list(compress(self.features.build_terms(panel, scaling), self._is_kept))

    def _build_regression(self, panel: Panel, scaling: Scaling) -> DifferenceRegression:
        terms = self._build_kept_terms(panel, scaling)
        return DifferenceRegression.from_panel(
            panel, scaling, terms, self.lag, limit_outliers=self.features.limit_outliers
        )


def _find_long_series(panel: Panel, scaling: Scaling) -> Array:
    n_observed = panel.sum_by_series(~np.isnan(panel.values))
    return np.flatnonzero(scaling.is_pooled & (n_observed >= defaults.MIN_SERIES_EFFECT_POINTS))
