"""The batched effects against direct implementations, which solve one regression at a time."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.forecast.factories import concat_series, make_series
from ulmus.forecast import defaults
from ulmus.forecast.effects import Effects, ExogenousFeatures
from ulmus.forecast.effects.features import TimePoints
from ulmus.forecast.effects.regression import DifferenceRegression
from ulmus.forecast.effects.selection import screen_terms, select_alphas
from ulmus.forecast.scaling import Scaling
from ulmus.timeseries import ColumnRoles, History
from ulmus.timeseries.panel import Windows

LAG = 24


def make_hourly_frame(lengths, n_covariates, seed=0):
    """Return series with linear, V-shaped and time-of-day effects of the last three covariates."""
    rng = np.random.default_rng(seed)
    frames = []
    for i, n in enumerate(lengths):
        x = rng.normal(size=(n_covariates, n))
        daily = np.sin(2 * np.pi * np.arange(n) / 24)
        y = 5 * daily + rng.normal(1, 1) * x[-1] + np.abs(x[-2]) + x[-3] * daily
        y += rng.standard_t(3, n) / 2
        y[rng.integers(n - 1, size=n // 50)] = np.nan
        frames.append(make_series(y, f"s{i}", "h", **{f"x{j}": v for j, v in enumerate(x)}))
    return concat_series(*frames)


def read_frame(frame):
    """Return the arguments of `Effects.fit`, without the lag."""
    history = History.from_frame(frame, ColumnRoles(None, None, None, list(frame.columns[3:]), ()))
    features = ExogenousFeatures.from_history(history, history.panel, 7)
    return features, history.panel, Scaling.fit(history.panel, LAG)


def build_regression(features, panel, scaling):
    terms = features.build_terms(panel, scaling)
    return DifferenceRegression.from_panel(panel, scaling, terms, LAG, limit_outliers=True)


def compute_term_features(term, panel, points):
    return term.compute_features(TimePoints.from_windows(panel, points)).T


def solve_reference(x, y, weights, widths, alphas):
    """Solve the weighted ridge regression with an intercept, as an augmented least squares."""
    x = np.sqrt(weights)[:, None] * (x - np.average(x, axis=0, weights=weights))
    y = np.sqrt(weights) * (y - np.average(y, weights=weights))
    scales = [part.max() for part in np.split(np.square(x).sum(axis=0), np.cumsum(widths)[:-1])]
    penalties = np.repeat(alphas * scales, widths)
    is_kept = np.isfinite(penalties)
    augmented = np.vstack([x[:, is_kept], np.diag(np.sqrt(penalties[is_kept]))])
    coef = np.zeros(len(penalties))
    coef[is_kept] = np.linalg.lstsq(augmented, np.append(y, np.zeros(is_kept.sum())))[0]
    return coef


def build_reference_rows(regression, points, base_coef=None):
    """Return the differenced features and targets of `points`, and their Huber weights."""
    panel = regression.panel
    lagged = Windows(points.series, points.origins - LAG)
    current_x, lagged_x = (
        np.hstack([compute_term_features(term, panel, windows) for term in regression.terms])
        for windows in (points, lagged)
    )
    x = current_x - lagged_x
    scaling = Scaling.fit(panel, LAG)
    values = scaling.standardise_values(panel)
    y = values[points.get_value_indices(panel)] - values[lagged.get_value_indices(panel)]
    y = y if base_coef is None else y - x @ base_coef
    weights = prior = np.maximum(np.abs(y) / (20 * scaling.naive_mae[points.series]), 1) ** -2
    alphas = np.full(len(regression.terms), defaults.HUBER_PILOT_ALPHA)
    for _ in range(2):
        errors = np.abs(y - x @ solve_reference(x, y, weights, regression.widths, alphas))
        weights = prior / np.maximum(errors / np.average(errors, weights=prior), 1)
    return x, y, weights


def select_reference_alphas(regression, samples, base_coef=None):
    """Run coordinate descent with a full solve for every term, alpha, fold and sample."""
    splits = []
    for start, size in zip(samples.starts, samples.sizes, strict=True):
        points = samples.points[start : start + size]
        order = np.argsort(points.get_ticks(regression.panel), kind="stable")
        fold_rows = np.array_split(order, defaults.EFFECT_FOLDS)
        folds = [build_reference_rows(regression, points[rows], base_coef) for rows in fold_rows]
        for fold in folds:
            others = (other for other in folds if other is not fold)
            splits.append((list(map(np.concatenate, zip(*others, strict=True))), fold))

    def compute_error(alphas):
        return sum(
            weights @ np.square(y - x @ solve_reference(*train, regression.widths, alphas))
            for train, (x, y, weights) in splits
        )

    n_seasons = sum(weights.sum() for _, (_, _, weights) in splits) / LAG
    min_gains = np.clip(regression.widths / (2 * n_seasons + 1), *defaults.EFFECT_GAIN_BOUNDS)
    alphas = defaults.EFFECT_ALPHAS[[-1 if term.is_default else 0 for term in regression.terms]]
    for j in [*range(len(alphas))] * 2:
        is_term = np.arange(len(alphas)) == j
        trials = [np.where(is_term, alpha, alphas) for alpha in defaults.EFFECT_ALPHAS]
        best = min(trials, key=compute_error)
        if compute_error(best) < compute_error(alphas) * (1 - min_gains[j]):
            alphas = best
    return alphas


@pytest.mark.parametrize("seed", range(3))
def test_select_alphas_matches_reference(seed):
    regression = build_regression(*read_frame(make_hourly_frame([260, 150], 3, seed)))
    pooled = regression.sample_pooled_points()
    alphas, shared_coef = select_alphas(regression, pooled)
    assert_array_equal(alphas, select_reference_alphas(regression, pooled))
    assert len(set(alphas)) > 2
    samples = regression.get_series_points(np.array([1, 0]))
    alphas, _ = select_alphas(regression, samples, shared_coef)
    assert_array_equal(alphas, select_reference_alphas(regression, samples, shared_coef))


def test_refit_matches_reference_for_each_series():
    frame = make_hourly_frame([9000, 150, 400, 60, 210], 3)
    frame.loc[9100, "y"] = 1e3
    features, panel, scaling = read_frame(frame)
    regression = build_regression(features, panel, scaling)
    alphas = np.array([[1e-5, 0.3, np.inf] * 3, [2.0, np.inf, 0.03] * 3])
    effects = Effects(features, LAG, alphas, np.empty(0), np.empty((0, 0))).refit(panel, scaling)
    points = regression.sample_pooled_points().points
    shared_coef = solve_reference(
        *build_reference_rows(regression, points), regression.widths, alphas[0]
    )
    assert_allclose(effects.shared_coef, shared_coef, atol=1e-10)
    for series in (0, 1, 2, 4):
        rows = build_reference_rows(regression, points[points.series == series], shared_coef)
        expected = solve_reference(*rows, regression.widths, alphas[1])
        assert_allclose(effects.series_coef[series], expected, atol=1e-10)
    assert not effects.series_coef[3].any()  # it has too few observations
    x = np.hstack([compute_term_features(term, panel, points) for term in regression.terms])
    expected = np.vecdot(x, shared_coef + effects.series_coef[points.series])
    assert_allclose(sum(effects.predict(panel, scaling, points).values()), expected, atol=1e-10)


def test_screening_keeps_nonlinear_effects_among_many_covariates():
    regression = build_regression(*read_frame(make_hourly_frame([1500], 30)))
    is_candidate = screen_terms(regression, regression.sample_pooled_points()).reshape(30, 3)
    assert is_candidate[:, 0].all()
    assert is_candidate[-2, 1]  # the hinges of the V-shaped effect
    assert is_candidate[-3, 2]  # the time-of-day effect
    assert is_candidate[:, 1:].sum() == defaults.SCREENED_TERM_BOUNDS[0]


def test_screening_admits_more_terms_if_many_effects_are_nonlinear(rng):
    x = rng.normal(size=(20, 2000))
    y = np.abs(x[8:]).sum(axis=0) + rng.normal(size=2000)
    frame = make_series(y, freq="h", **{f"x{j}": column for j, column in enumerate(x)})
    regression = build_regression(*read_frame(frame))
    is_candidate = screen_terms(regression, regression.sample_pooled_points()).reshape(20, 3)
    assert is_candidate[8:, 1].all()


def test_constant_and_duplicated_covariates_leave_the_effect_unchanged(rng):
    price = rng.normal(size=300)
    frame = make_series(3 * price, price=price, copy=price, constant=2.0, trend=np.arange(300.0))
    features, panel, scaling = read_frame(frame)
    points = Windows.from_ranges(np.zeros(1, int), panel.lengths)
    effects = Effects.fit(features, panel, scaling, LAG).predict(panel, scaling, points)
    assert_allclose(sum(effects.values()), scaling.standardise_values(panel), atol=1e-3)


@pytest.mark.parametrize("limit_outliers", [False, True])
def test_anomalies_match_reference(rng, limit_outliers):
    arrays = [rng.standard_t(1.5, n) for n in (7500, 300, 800)]
    arrays[0][rng.integers(1, 7000, 300)] = np.nan
    frame = concat_series(*(make_series(y, f"s{i}") for i, y in enumerate(arrays)))
    features, panel, scaling = read_frame(frame)
    term = replace(features, limit_outliers=limit_outliers).build_terms(panel, scaling)[-1]
    values = scaling.standardise_values(panel)
    points = Windows.from_ranges(np.zeros(3, int), panel.lengths)[::17]
    expected = []
    for series, origin in zip(points.series, points.origins, strict=True):
        y = values[panel.offsets[series] :]
        for lags in ([364, 728, 1099], [365, 730, 1096]):
            excess = np.full(3, np.nan)
            for k, t in enumerate(origin - np.array(lags)):
                if t >= 21:
                    excess[k] = y[t] - y[[t - 21, t - 14, t + 14, t + 21]].mean()
            n_observed = np.isfinite(excess).sum()
            excess = np.nan_to_num(excess)
            limit = 6 * scaling.naive_mae[series] if limit_outliers else np.inf
            repeated = 2 * np.median(excess)
            excess = excess.clip(min(repeated, -limit), max(repeated, limit))
            common = min(excess[:2], key=abs) if excess[0] * excess[1] > 0 else 0
            expected += [excess.sum() / (n_observed + 0.5), common]
    assert_allclose(compute_term_features(term, panel, points).ravel(), expected, atol=1e-12)


def test_calendar_features_are_equal_with_and_without_a_lookup_table(rng):
    first = make_series(rng.normal(size=600), "a")
    distant = make_series(rng.normal(size=600), "b", start="2090-01-01")
    points = Windows.from_ranges(np.zeros(1, int), np.array([600]))
    results = []
    for frame in (first, concat_series(first, distant)):
        features, panel, scaling = read_frame(frame)
        terms = features.build_terms(panel, scaling)
        results.append(np.hstack([compute_term_features(term, panel, points) for term in terms]))
    assert_array_equal(*results)
