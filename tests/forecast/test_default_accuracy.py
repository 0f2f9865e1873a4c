"""The accuracy and calibration of the default parameters on typical business series."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.forecast.factories import (
    concat_series,
    make_future_covariates,
    make_noisy_pattern,
    make_series,
    make_shop_panel,
    make_weekly_pattern,
    select_series,
)
from ulmus import Forecaster, backtest

GENERATORS = {
    "seasonal": lambda rng, n: make_weekly_pattern(n) + rng.normal(size=n),
    "walk": lambda rng, n: rng.normal(size=n).cumsum(),
    "constant": lambda rng, n: np.full(n, rng.choice([0.0, 7.0, -0.1])),
    "intermittent": lambda rng, n: rng.poisson(0.2, n) * 3.0,
}
SERIES_SPECS = st.tuples(
    st.sampled_from(list(GENERATORS)), st.integers(1, 50), st.sampled_from([0, 0.3])
)


def forecast_values(values, horizon=7, freq="D", **params):
    frame = make_series(values, freq=freq, start="1980-01-01")
    return Forecaster(horizon, **params).fit(frame).predict()["forecast"].to_numpy()


@given(
    st.lists(SERIES_SPECS, max_size=4),
    st.sampled_from([1, 4, 30]),
    st.sampled_from(["squared", "absolute"]),
    st.integers(0, 1000),
)
def test_small_panel_gets_finite_forecasts_and_ordered_bounds(specs, horizon, loss, seed):
    rng, frames = np.random.default_rng(seed), [make_series(make_noisy_pattern(45, seed), "long")]
    for i, (kind, n, missing_fraction) in enumerate(specs):
        frame = make_series(GENERATORS[kind](rng, n), f"{kind} {i}")
        frames.append(frame[(rng.random(n) >= missing_fraction) | (frame.index == 0)])
    model = Forecaster(horizon, loss=loss).fit(concat_series(*frames))
    for cumulative in (False, True):
        table = model.predict([50, 80], cumulative=cumulative)
        ordered = table[["lo_80", "lo_50", "forecast", "hi_50", "hi_80"]].to_numpy()
        assert ordered.shape == (len(frames) * horizon, 5)
        assert np.isfinite(ordered).all()
        assert (np.diff(ordered) >= 0).all()


@pytest.mark.parametrize("n", [3, 5, 6, 8, 13, 25, 40])
def test_forecast_stays_near_level_when_horizon_exceeds_history(n, rng):
    assert_allclose(forecast_values(rng.normal(100, 2, n), 48, "MS"), 100, atol=20)


@pytest.mark.parametrize("n", [8, 15, 40])
def test_forecast_continues_yearly_trend(n):
    assert_allclose(
        forecast_values(100 + 2 * np.arange(n), 3, "YS"), 100 + 2 * (n + np.arange(3)), atol=3
    )


@pytest.mark.parametrize("n", [12, 14, 21])
def test_forecast_uses_season_once_repeated(n):
    assert_allclose(
        forecast_values(make_weekly_pattern(n)), make_weekly_pattern(n + 7)[n:], atol=15
    )


def test_forecast_supports_horizon_of_one():
    assert_allclose(forecast_values(make_noisy_pattern(72), 1), [30], atol=2)


def test_forecast_follows_season_without_validation():
    assert_allclose(
        forecast_values(make_noisy_pattern(70), validation=0), make_weekly_pattern(7), atol=8
    )


@pytest.mark.parametrize("unit", [1e-200, 1e-12, 1e15, 1e200])
def test_forecast_is_equivariant_to_extreme_units(unit):
    unscaled, scaled = (
        Forecaster(3).fit(make_series(make_noisy_pattern() * u)).predict(80) for u in (1, unit)
    )
    assert_allclose(scaled.iloc[:, 2:] / unit, unscaled.iloc[:, 2:], rtol=1e-5)


@pytest.mark.parametrize("age", [100, 30, 10, 5])
def test_forecast_follows_level_shift(age):
    values = make_noisy_pattern(196) + 200 * (np.arange(196) >= 196 - age)
    assert_allclose(forecast_values(values), 200 + make_weekly_pattern(7), atol=70)


@pytest.mark.parametrize("age", [100, 30, 5])
def test_forecast_is_robust_to_single_outlier(age):
    values = make_noisy_pattern(196)
    values[-age] = 10_000
    assert_allclose(forecast_values(values), make_weekly_pattern(7), atol=30)


@pytest.mark.parametrize("seed", range(4))
def test_mostly_missing_series_keeps_frequency_and_pattern(seed):
    frame = make_series(make_noisy_pattern(210))
    model = Forecaster(7).fit(frame.sample(frac=0.2, random_state=seed))
    table = model.predict()
    assert model.summary()["frequency"][0] == "D"
    assert np.abs(table["forecast"] - 10 * (table["ds"].dt.day_of_week + 1)).mean() < 12


@pytest.mark.parametrize(
    "values",
    [
        np.r_[make_noisy_pattern(130), np.full(68, np.nan), make_noisy_pattern(2)],
        np.r_[np.zeros(60), make_noisy_pattern(20)],
    ],
    ids=["missing near the end", "leading zeros"],
)
def test_intervals_exist_despite_missing_or_constant_spans(values):
    table = Forecaster(3).fit(make_series(values)).predict(80)
    assert (table["lo_80"] < table["hi_80"]).all()


def test_interval_of_single_point_series_has_positive_width():
    table = select_series(
        Forecaster(3).fit(concat_series(make_shop_panel(), make_series([400], "new"))).predict(80),
        "new",
    )
    assert (table["forecast"] == 400).all()
    assert table["lo_80"].between(200, 399).all()
    assert table["hi_80"].between(401, 600).all()


def test_loss_selects_mean_or_median(rng):
    frame = concat_series(*(make_series(rng.exponential(10, 100), i) for i in range(20)))
    for loss, expected in {"squared": 10, "absolute": 10 * np.log(2)}.items():
        table = Forecaster(4, loss=loss).fit(frame).predict()
        assert table["forecast"].mean() == pytest.approx(expected, abs=1.4)


def test_cumulative_intervals_are_calibrated(rng):
    values = rng.normal(50, 3, (150, 58))
    model = Forecaster(8).fit(
        concat_series(*(make_series(y[:50], i) for i, y in enumerate(values)))
    )
    steps, totals = model.predict(80), model.predict(80, cumulative=True)
    assert_allclose(totals["forecast"], steps.groupby("unique_id")["forecast"].cumsum())
    actual = pd.Series(values[:, 50:].cumsum(axis=1).ravel())
    assert 0.72 < actual.between(totals["lo_80"], totals["hi_80"]).mean() < 0.88


def test_random_walk_intervals_cover_at_each_step(rng):
    frame = concat_series(
        *(make_series(rng.normal(size=60).cumsum() * (1 + i % 9), i) for i in range(500))
    )
    result = backtest(Forecaster(6), frame, n_windows=2, level=80)
    assert_allclose(result.metrics_by("step")["coverage"][:6], 0.8, atol=0.09)


def test_intervals_cover_short_series_fitted_alone(rng):
    covered = []
    for values in 100 + rng.normal(size=(150, 47)).cumsum(axis=1):
        table = Forecaster(7).fit(make_series(values[:40])).predict(80)
        covered += [(table["lo_80"] <= values[40:]) & (values[40:] <= table["hi_80"])]
    assert np.mean(covered) == pytest.approx(0.8, abs=0.06)


def test_intervals_reflect_volatility_before_validation(rng):
    """The series have the same changes over the validation steps and their lookback."""
    calm_steps, widths = rng.normal(size=150), []
    volatile_steps = calm_steps.copy()
    volatile_steps[[25, 45, 65, 85]] = 15, -15, 15, -15
    for steps in (calm_steps, volatile_steps):
        table = Forecaster(12).fit(make_series(500 + steps.cumsum())).predict(95)
        widths.append((table["hi_95"] - table["lo_95"]).mean())
    assert widths[1] > 1.5 * widths[0]


def test_forecast_of_short_random_walk_is_near_naive_accuracy(rng):
    errors = []
    for values in 100 + rng.normal(size=(25, 72)).cumsum(axis=1):
        forecast = Forecaster(12).fit(make_series(values[:60], freq="MS")).predict()["forecast"]
        errors.append([np.abs(each - values[60:]).mean() for each in (forecast, values[59])])
    model_mae, naive_mae = np.mean(errors, axis=0)
    assert model_mae < 1.15 * naive_mae


def test_forecast_continues_exponentially_growing_season(rng):
    values = np.resize(rng.uniform(80, 120, 12), 84) * 1.015 ** np.arange(84)
    frame = make_series(values[:72] * rng.normal(1, 0.01, 72), freq="MS")
    assert_allclose(Forecaster(12).fit(frame).predict()["forecast"], values[72:], rtol=0.04)


def test_forecast_stays_in_range_after_constant_prefix():
    for values in np.random.default_rng(0).normal(9, 1, (12, 26)):
        values[:19] = 3
        table = Forecaster(12).fit(make_series(values, freq="YS")).predict()
        assert table["forecast"].between(3, 15).all()


def test_holiday_effect_is_fitted_and_explained():
    holidays = pytest.importorskip("holidays").US()
    frame = make_series(100 + make_noisy_pattern(546), start="2023-01-02")
    frame["y"] -= [60 * (time in holidays) for time in frame["ds"]]
    table = Forecaster(7, holidays="US").fit(frame).explain()
    dip = -60 * (table["ds"] == "2024-07-04")
    assert dip.any()
    assert_allclose(table["calendar"], dip, atol=4)
    assert_allclose(table["forecast"], 100 + make_weekly_pattern(7) + dip, atol=4)


def test_nonlinear_covariate_effect_is_fitted(rng):
    temperature = rng.uniform(0, 30, 300)
    frame = make_series(
        make_noisy_pattern(300) + 3 * np.abs(temperature - 15), temperature=temperature
    )
    table = (
        Forecaster(3)
        .fit(frame, known="temperature")
        .predict(future=make_future_covariates(frame, 3, temperature=[3, 15, 27]))
    )
    assert_allclose(
        table["forecast"], make_weekly_pattern(303)[300:] + np.array([36, 0, 36]), atol=4
    )


def test_season_is_detected_on_integer_axis():
    frame = pd.DataFrame({"ds": np.arange(70), "y": make_noisy_pattern(70)})
    table = Forecaster(3).fit(frame).predict()
    assert table["ds"].tolist() == [70, 71, 72]
    assert_allclose(table["forecast"], [10, 20, 30], atol=2)
