"""Intervals after a change of volatility, after missing values, and from few errors."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.forecast.factories import concat_series, make_panel, make_series, preprocess_panel
from ulmus import Forecaster
from ulmus.forecast.intervals import Intervals
from ulmus.forecast.volatility import compute_error_scales
from ulmus.messages import InputError
from ulmus.timeseries.panel import Windows

NAIVE_MAE = 2 / np.sqrt(np.pi)  # of standard normal noise
# The level and the standard deviation, before and after a change
CHANGES = {
    "launch": ((0, 0), (20, 4)),
    "large launch": ((0, 0), (1e6, 100)),
    "volatility": ((500, 1), (500, 10)),
    "level and volatility": ((100, 3), (1000, 30)),
}


def draw_changed_series(rng, name, n_before, n_after):
    before, after = CHANGES[name]
    return np.append(rng.normal(*before, n_before), rng.normal(*after, n_after))


def compute_last_scales(arrays, season=7):
    """Return the scale at the end of each series, for a forecast of its last week's mean."""
    data = preprocess_panel(make_panel(arrays), season)
    forecasts = np.array([[np.nanmean(values[-7:])] * 7 for values in arrays])
    return compute_error_scales(data, Windows.from_lengths(data.panel.lengths), forecasts)[:, 0]


def compute_coverage(table, actual, level=80):
    return np.mean((table[f"lo_{level}"] <= actual) & (actual <= table[f"hi_{level}"]))


@pytest.mark.parametrize("season", [1, 7])
@pytest.mark.parametrize("n_after", [10, 20, 60])
@pytest.mark.parametrize("name", CHANGES)
def test_scale_is_that_of_the_noise_since_a_change(name, n_after, season, rng):
    arrays = [draw_changed_series(rng, name, n, n_after) for n in rng.integers(100, 400, 30)]
    ratios = compute_last_scales(arrays, season) / (NAIVE_MAE * CHANGES[name][1][1])
    assert 0.8 < np.median(ratios) < 2.5


def test_scale_of_stationary_series_matches_reference(rng):
    values = np.resize([0.0, 3, 1], 60) + rng.uniform(size=60)
    values[[20, 50, 51]] = np.nan
    data = preprocess_panel(make_panel([values]), 3)
    origins = np.array([30, 55, 60, 40])  # a descending origin restarts the filter
    expected = []
    for origin in origins:
        changes = np.abs(values[3:origin] - values[: origin - 3])
        n_recent = np.isfinite(changes[-12:]).sum()
        long_run = np.nanmean(np.abs(values[3:] - values[:-3]))
        expected.append((np.nansum(changes[-12:]) + 16 * long_run) / (n_recent + 16))
    scales = compute_error_scales(data, Windows(np.zeros(4, int), origins), np.zeros((4, 1)))
    assert_allclose(scales[:, 0], expected)


def test_scale_covers_a_forecast_that_ignores_a_launch(rng):
    data = preprocess_panel(make_panel([draw_changed_series(rng, "launch", 100, 10)]), 7)
    assert compute_error_scales(data, Windows.from_lengths(np.array([110])), np.zeros((1, 7))) > 20


@pytest.mark.parametrize("name", ["launch", "volatility"])
def test_intervals_cover_after_a_change(name, rng):
    coverages, widths = [], []
    for n_after in (12, 16, 20, 25, 30, 45):
        values = draw_changed_series(rng, name, 150, n_after + 14)
        table = Forecaster(14).fit(make_series(values[:-14])).predict(80)
        coverages.append(compute_coverage(table, values[-14:]))
        widths.append((table["hi_80"] - table["lo_80"]).mean() / (2.56 * CHANGES[name][1][1]))
    assert np.mean(coverages) > 0.7
    assert min(widths) > 0.6
    assert np.median(widths) < 2


@pytest.mark.parametrize("n_after", [1, 3, 6])
def test_launch_within_the_validation_steps_has_intervals(n_after, rng):
    values = draw_changed_series(rng, "launch", 100, n_after + 7)
    table = Forecaster(7).fit(make_series(values[:-7])).predict(95)
    assert compute_coverage(table, values[-7:], 95) > 0.8


def test_intervals_cover_after_trailing_missing_values(rng):
    values = 100 + rng.normal(size=(200, 63)).cumsum(axis=1)
    history = values[:, :60].copy()
    history[:100, -3:] = np.nan
    frame = concat_series(*(make_series(y, i, "YS", "1950") for i, y in enumerate(history)))
    table = Forecaster(3).fit(frame).predict(80)
    for rows in (slice(0, 300), slice(300, 600)):
        coverage = compute_coverage(table[rows], values[:, 60:].ravel()[rows])
        assert coverage == pytest.approx(0.8, abs=0.08)


def test_count_trailing_missing():
    data = preprocess_panel(make_panel([np.array([1, np.nan, np.nan, 2, np.nan])]))
    windows = Windows.from_ranges(np.array([1]), np.array([6]))
    assert data.count_trailing_missing(windows).tolist() == [0, 1, 2, 0, 1]


def test_extrapolated_intervals_cover_normal_errors(rng):
    fits = [Intervals.fit(rng.normal(size=(12, 1)), 12, 0.3, symmetric=True) for _ in range(200)]
    for level in (95, 99):
        bounds = np.array([intervals.get_offsets(level, 1)[1, 0] for intervals in fits])
        miscoverage = 200 * stats.norm.sf(bounds).mean()
        assert (100 - level) / 4 < miscoverage < 1.3 * (100 - level)
    assert replace(fits[0], n_points=0).highest_level == 0
    with pytest.raises(InputError, match="validation points: 19 or more") as raised:
        fits[0].get_offsets(99.5, 1)
    assert raised.value.code == "level_too_high"


@pytest.mark.parametrize(("length", "freq"), [(36, "MS"), (24, "MS"), (12, "QS")])
def test_short_series_has_nested_intervals_up_to_95_percent(length, freq, rng):
    model = Forecaster(4).fit(make_series(rng.normal(100, 5, length), freq=freq))
    for cumulative in (False, True):
        table = model.predict([80, 95], cumulative=cumulative)
        assert (np.diff(table[["lo_95", "lo_80", "forecast", "hi_80", "hi_95"]]) > 0).all()


@pytest.mark.parametrize("factor", [0, 0.1, 10])
@pytest.mark.parametrize("age", [2, 3, 4])
def test_interval_covers_both_outcomes_of_a_recent_departure(age, factor, rng):
    values = rng.normal(100, 5, 120)
    values[-age:] *= factor
    last = Forecaster(7).fit(make_series(values)).predict(80).iloc[-1]
    assert last["lo_80"] <= min(100, 100 * factor) * 1.1
    assert last["hi_80"] >= max(100, 100 * factor) * 0.9


def test_interval_is_narrow_again_long_after_a_level_shift(rng):
    values = rng.normal(100, 5, 120) + 200 * (np.arange(120) >= 80)
    assert (Forecaster(7).fit(make_series(values)).predict(95)["lo_95"] > 270).all()
