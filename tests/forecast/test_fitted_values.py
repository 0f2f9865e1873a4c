from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ulmus
from tests.forecast.factories import (
    STORE_COLUMNS,
    concat_series,
    make_date,
    make_panel,
    make_series,
    make_store_sales,
    make_weekly_pattern,
)
from ulmus import Forecaster
from ulmus.forecast.cross_fitting import OneStepForecasts
from ulmus.forecast.fitted_values import compute_fitted_values, find_anomalies
from ulmus.forecast.members.local import SeasonalNaive
from ulmus.forecast.members.pretrained import PretrainedModel

N = 400
STEPS = np.arange(N)
WEEK = make_weekly_pattern(N)
GENERATORS = {
    "noise": lambda rng: 100 + rng.normal(size=N),
    "trend": lambda rng: 100 + STEPS + WEEK + rng.normal(size=N),
    "proportional": lambda rng: WEEK * np.exp(STEPS / 200 + rng.normal(0, 0.05, N)),
    "volatile": lambda rng: 100 + rng.normal(size=N) * np.exp(np.sin(STEPS / 40)),
    "walk": lambda rng: 100 + rng.normal(size=N).cumsum(),
    "counts": lambda rng: rng.poisson(WEEK / 4),
    "closed": lambda rng: rng.poisson(60 * (STEPS % 7 > 0)),
    "intermittent": lambda rng: (rng.random(N) < 0.15) * (1 + rng.poisson(4, N)),
}


def tabulate_fitted_values(model, *levels):
    fitted = model.model_
    return fitted.history.build_series_frame(*compute_fitted_values(fitted, list(levels)))


def find_anomalous_days(model, level=99):
    table = model.model_.history.build_series_frame(*find_anomalies(model.model_, level))
    return (table["ds"] - make_date(0)).dt.days.tolist()


@pytest.fixture(scope="module")
def clean_table():
    rng = np.random.default_rng(0)
    frames = [
        make_series(generate(rng), f"{kind} {i}")
        for kind, generate in GENERATORS.items()
        for i in range(3)
    ]
    table = tabulate_fitted_values(Forecaster(7).fit(concat_series(*frames)), 95, 99)
    return table.set_index(table["unique_id"].str.split().str[0])


@pytest.mark.parametrize("kind", GENERATORS)
def test_fitted_values_false_alarm_rate_is_nominal(clean_table, kind):
    table = clean_table.loc[kind]
    rates = [
        1 - table["actual"].between(table[f"lo_{x}"], table[f"hi_{x}"]).mean() for x in (95, 99)
    ]
    assert 0.015 < rates[0] < 0.065
    assert rates[1] < 0.02


def test_fitted_values_residuals_are_no_smaller_than_noise(clean_table):
    table = clean_table.loc["noise"]
    assert 1 < (table["actual"] - table["forecast"]).std() / table["actual"].std() < 1.1


def test_fitted_values_intervals_are_nested(clean_table):
    assert (np.diff(clean_table[["lo_99", "lo_95", "forecast", "hi_95", "hi_99"]]) >= 0).all()


@pytest.mark.parametrize("backbone", ["auto", "linear", "rvfl", "recursive"])
def test_one_step_forecast_does_not_depend_on_own_value(backbone):
    frame = make_store_sales(120)
    fitted = Forecaster(3, backbone=backbone).fit(frame, target_col="y", **STORE_COLUMNS).model_
    panel = fitted.history.panel
    expected = OneStepForecasts.from_model(fitted.model, panel).forecasts
    for step in (20, 60, 118):
        changed = replace(panel, values=panel.values + 3 * (np.arange(120) == step))
        forecasts = OneStepForecasts.from_model(fitted.model, changed).forecasts
        assert forecasts[step] == expected[step]
        assert forecasts[step + 1] != expected[step + 1]


def test_one_step_forecasts_match_member_without_pretrained():
    values = np.random.default_rng(0).uniform(9, 10, 100)
    fitted = Forecaster(3).fit(make_series(values)).model_
    members = (SeasonalNaive(7), PretrainedModel("never loaded", 3, absolute_loss=False))
    model = replace(fitted.model, members=members, weights=np.array([0.4, 0.6]))
    forecasts = OneStepForecasts.from_model(model, fitted.history.panel).forecasts
    np.testing.assert_allclose(forecasts, np.append(np.full(7, np.nan), values[:-7]))


def test_one_step_forecasts_of_large_panel_use_largest_weights():
    fitted = Forecaster(3).fit(make_series(make_weekly_pattern())).model_
    members = (SeasonalNaive(2), SeasonalNaive(7), SeasonalNaive(1))
    model = replace(fitted.model, members=members, weights=np.array([0.2, 0.45, 0.35]))
    values = np.random.default_rng(0).uniform(9, 10, 100_001)
    forecasts = OneStepForecasts.from_model(model, make_panel([values])).forecasts
    np.testing.assert_allclose(forecasts[7:], (0.45 * values[:-7] + 0.35 * values[6:-1]) / 0.8)


def test_fitted_values_do_not_fit_one_off_covariate_to_its_own_day():
    is_event = (STEPS == 250) * 1.0
    frame = make_series(GENERATORS["noise"](np.random.default_rng(0)) + 8 * is_event, x=is_event)
    table = tabulate_fitted_values(Forecaster(7).fit(frame, target_col="y", known=["x"]))
    assert table.set_index("ds").loc[make_date(250), "forecast"] == pytest.approx(100, abs=1.5)


@pytest.mark.parametrize("kind", ["noise", "trend", "walk"])
def test_find_anomalies_finds_disturbances_without_echo(kind):
    values = GENERATORS[kind](np.random.default_rng(1))
    values[[50, 120, 170]] += [9, -9, 1e6]
    values[230:235] = 0
    values[320:] += 25
    days = find_anomalous_days(Forecaster(7).fit(make_series(values)), 99.99)
    assert [day for day in days if day not in (321, 322)] == [50, 120, 170, *range(230, 235), 320]


@pytest.mark.parametrize("pattern", [0 * WEEK, 5 + 0 * WEEK, WEEK, 2.0 * STEPS])
def test_find_anomalies_flags_only_spike_in_noiseless_series(pattern):
    values = (pattern + 100 * (STEPS == 90))[:140]
    assert find_anomalous_days(Forecaster(7).fit(make_series(values))) == [90]


def test_fitted_values_omit_warm_up_and_missing_values():
    values = GENERATORS["noise"](np.random.default_rng(0))[:80]
    values[40:45] = np.nan
    frame = concat_series(make_series(values), make_series([1.0], "b"), make_series([1, 2], "c"))
    table = tabulate_fitted_values(Forecaster(7, season=7).fit(frame), 95)
    assert list(table) == ["unique_id", "ds", "actual", "forecast", "lo_95", "hi_95"]
    expected = frame.drop(index=[*range(7), 80, 81]).dropna().reset_index(drop=True)
    pd.testing.assert_frame_equal(
        table.iloc[:, :3], expected.rename(columns={"y": "actual"}), check_dtype=False
    )
    assert table.notna().all(axis=None)


@pytest.mark.parametrize("name", ["forecast-covariates", "forecast-zone", "network-dlinear"])
def test_fitted_values_work_for_format_1_models(name):
    if name.startswith("network"):
        pytest.importorskip("torch")
    model = ulmus.load(Path(__file__).parents[1] / "models" / "format-1" / f"{name}.ulmus")
    table = tabulate_fitted_values(model, 95)
    assert 0.9 < table["actual"].between(table["lo_95"], table["hi_95"]).mean() < 1
