"""Reconciliation and aggregation, against dense and row-by-row references."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear
from scipy.sparse import csr_array

from ulmus.forecast import series_blocks
from ulmus.forecast.hierarchy import BaseForecasts, aggregation, reconcile_forecasts
from ulmus.timeseries.panel import Panel


def draw_parents(rng, n_series):
    """Return a total and two crossed levels, with consecutive indices."""
    labels = [np.zeros(n_series), rng.integers(1, 4, n_series), rng.integers(4, 9, n_series)]
    return np.unique(labels, return_inverse=True)[1].reshape(3, n_series)


def draw_problem(seed, lower_bound):
    rng = np.random.default_rng(seed)
    n_series = rng.integers(2, 30)
    parents = draw_parents(rng, n_series)
    matrix = (parents[:, None] == np.arange(parents.max() + 1)[:, None]).any(axis=0).astype(float)
    sizes = rng.lognormal(0, 2, (n_series, 1))
    values = sizes * rng.exponential(1, (n_series, 4))
    deviations = sizes * rng.uniform(0.5, 2, values.shape)
    sums = matrix @ values
    bottom = BaseForecasts(values, deviations, np.full((n_series, 1), lower_bound))
    aggregates = BaseForecasts(
        sums * rng.uniform(0, 1.5, sums.shape),
        np.sqrt(matrix @ deviations**2) * rng.uniform(0.1, 2, sums.shape),
        np.full((len(sums), 1), lower_bound),
    )
    return matrix, bottom, aggregates


def reconcile_densely(matrix, bottom, aggregates):
    """Solve the bounded least-squares problem of each step, over all series."""
    summed = np.sqrt(matrix @ bottom.deviations**2)
    deviations = np.vstack([bottom.deviations, np.minimum(aggregates.deviations, summed) / 2**0.5])
    targets = np.vstack([bottom.values, aggregates.values]) / deviations
    design = np.vstack([np.eye(matrix.shape[1]), matrix])
    bounds = (bottom.lower_bounds[:, 0], np.inf)
    pairs = zip(deviations.T, targets.T, strict=True)
    return np.transpose([lsq_linear(design / d[:, None], t, bounds, "bvls").x for d, t in pairs])


@pytest.mark.parametrize("lower_bound", [0.0, -np.inf])
@pytest.mark.parametrize("seed", range(20))
def test_reconciliation_matches_bounded_least_squares(seed, lower_bound):
    matrix, bottom, aggregates = draw_problem(seed, lower_bound)
    result = reconcile_forecasts(csr_array(matrix), bottom, aggregates)
    expected = reconcile_densely(matrix, bottom, aggregates)
    np.testing.assert_allclose(result, expected, atol=1e-7 * bottom.values.max())
    assert result.min() >= lower_bound


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_reconciliation_does_not_depend_on_the_unit(unit):
    matrix, *levels = draw_problem(0, 0.0)
    scaled = [BaseForecasts(unit * f.values, unit * f.deviations, f.lower_bounds) for f in levels]
    expected = reconcile_forecasts(csr_array(matrix), *levels)
    result = reconcile_forecasts(csr_array(matrix), *scaled) / unit
    np.testing.assert_allclose(result, expected, atol=1e-7 * expected.max())


def test_reconciliation_keeps_cleared_rows_at_zero():
    matrix, bottom, aggregates = draw_problem(1, -np.inf)
    is_cleared = matrix[1] == 1  # a whole aggregate
    result = reconcile_forecasts(csr_array(matrix), bottom.clear_rows(is_cleared), aggregates)
    assert not result[is_cleared].any()
    assert result[~is_cleared].all()


@pytest.mark.parametrize("seed", range(10))
def test_sum_panel_matches_a_loop_over_ticks(seed, monkeypatch):
    monkeypatch.setattr(series_blocks, "POINTS_PER_BLOCK", 40)
    rng = np.random.default_rng(seed)
    n_series, stop = 12, 30
    first_ticks = rng.integers(0, stop, n_series)
    offsets = np.append(0, np.cumsum(stop - first_ticks))
    values = rng.uniform(1, 9, offsets[-1])
    covariates = rng.normal(size=(offsets[-1], 1))
    values[rng.random(len(values)) < 0.2] = np.nan
    covariates[rng.random(len(values)) < 0.2] = np.nan
    panel = Panel(values, covariates, offsets, first_ticks, np.arange(n_series, dtype=np.uint64))
    parents = draw_parents(rng, n_series)
    weights = rng.uniform(1, 5, n_series)
    names = np.arange(parents.max() + 1).astype(str).astype(object)
    result = aggregation.sum_panel(panel, parents, weights, names, season=1)

    expected_values, expected_covariates = [], []
    for aggregate in range(len(names)):
        members = np.flatnonzero((parents == aggregate).any(axis=0))
        assert result.first_ticks[aggregate] == first_ticks[members].min()
        for tick in range(first_ticks[members].min(), stop):
            started = members[first_ticks[members] <= tick]
            rows = offsets[started] + tick - first_ticks[started]
            pasts = [values[offsets[s] : row + 1] for s, row in zip(started, rows, strict=True)]
            total = sum(np.append(0, past[~np.isnan(past)])[-1] for past in pasts)
            observed = np.average(~np.isnan(values[rows]), weights=weights[started])
            expected_values.append(total if observed >= 0.5 else np.nan)
            column = np.ma.masked_invalid(covariates[rows, 0])
            expected_covariates.append(
                np.ma.filled(np.ma.average(column, 0, weights[started]), np.nan)
            )
    np.testing.assert_allclose(result.values, expected_values)
    np.testing.assert_allclose(result.covariates[:, 0], expected_covariates)
