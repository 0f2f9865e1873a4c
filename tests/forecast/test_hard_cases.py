"""Inputs that forecasting libraries often mishandle.

The cases about leakage, updates, backtests and model files are in the files for those subjects.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from tests.forecast.factories import (
    concat_series,
    make_date,
    make_future_covariates,
    make_noisy_pattern,
    make_series,
    make_shop_panel,
    make_weekly_pattern,
    select_series,
)
from ulmus import Forecaster, backtest
from ulmus.messages import InputError

WEEKLY = make_series(make_weekly_pattern())
WEEKLY_VARIANTS = {
    "complete": WEEKLY,
    "two days absent": WEEKLY.drop([30, 65]),
    "missing values": WEEKLY.assign(y=WEEKLY["y"].mask(WEEKLY.index.isin([3, 30, 64, 69]))),
    "shuffled": WEEKLY.sample(frac=1, random_state=0),
    "duplicate row": concat_series(WEEKLY, WEEKLY[40:41]),
}


def fit_predict(frame, horizon=3, level=None):
    return Forecaster(horizon).fit(frame).predict(level)


@pytest.mark.parametrize("variant", WEEKLY_VARIANTS)
def test_forecast_continues_weekly_pattern_at_expected_dates(variant):
    table = fit_predict(WEEKLY_VARIANTS[variant])
    assert table["ds"].tolist() == [make_date(70), make_date(71), make_date(72)]
    assert_allclose(table["forecast"], [10, 20, 30], atol=0.1)


def test_backtest_does_not_score_imputed_points():
    result = backtest(Forecaster(7), make_series(make_noisy_pattern(70)).drop([65]), n_windows=1)
    table = result.forecasts()
    assert table.loc[table["actual"].isna(), "ds"].tolist() == [make_date(65)]
    assert_allclose(result.metrics["mae"][0], (table["forecast"] - table["actual"]).abs().mean())


def test_fit_does_not_train_on_imputed_points(rng):
    """A NaN after a peak is imputed as the peak, but every observation after a peak is 0."""
    values = np.concatenate(
        [
            [10, np.nan if rng.random() < 0.6 else 0, *np.zeros(rng.integers(4, 9))]
            for _ in range(80)
        ]
    )
    model = Forecaster(2, backbone="linear", lookback=2, season=1, continuation=None)
    assert model.fit(make_series([*values, 10])).predict()["forecast"][0] < 1


def test_fit_rejects_conflicting_duplicates_unless_combined():
    frame = concat_series(WEEKLY, WEEKLY[69:].assign(y=5.0))
    with pytest.raises(InputError, match=r"2024-03-10.*duplicates") as raised:
        Forecaster(3).fit(frame)
    assert raised.value.code == "conflicting_rows"
    assert Forecaster(3).fit(frame, duplicates="sum").summary()["last_value"][0] == 75


@pytest.mark.parametrize("zoned", [True, False], ids=["zoned", "naive"])
@pytest.mark.parametrize("last", ["2024-04-02", "2024-10-29", "2024-03-30", "2024-10-26"])
def test_forecast_keeps_daily_pattern_across_dst(last, zoned):
    hours = pd.date_range(end=f"{last} 20:00", periods=24 * 12, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"ds": hours if zoned else hours.tz_localize(None), "y": hours.hour * 10})
    table = fit_predict(frame, 24)
    assert table["ds"].dtype == frame["ds"].dtype
    assert (concat_series(frame[-1:], table)["ds"].diff()[1:] == pd.Timedelta("1h")).all()
    assert_allclose(table["forecast"], table["ds"].dt.hour * 10, atol=1)


@pytest.mark.parametrize(
    ("freq", "start"),
    [
        ("MS", "2018-01-01"),
        ("ME", "2018-01-31"),
        ("QE", "2000-03-31"),
        ("YS", "1950-01-01"),
        ("W-MON", "2022-01-03"),
        ("D", "2024-01-01 09:00"),
        ("D", pd.Timestamp("2024-01-21 09:00", tz="Europe/Berlin")),
        ("D", pd.Timestamp("2024-09-01 09:00", tz="Europe/Berlin")),
        ("B", "2024-01-04"),
    ],
    ids=str,
)
def test_forecast_keeps_frequency_anchor(freq, start):
    frame = make_series(make_noisy_pattern(74), freq=freq, start=start)
    assert fit_predict(frame[:70], 4)["ds"].tolist() == frame["ds"][70:].tolist()


@pytest.mark.parametrize("value", [7, 0])
def test_forecast_of_constant_is_constant(value):
    table = fit_predict(make_series(np.full(70, value)), level=80)
    assert (table[["forecast", "lo_80", "hi_80"]] == value).all(axis=None)


def test_forecast_keeps_small_variation_of_large_integers():
    frame = WEEKLY.assign(y=10**9 + make_weekly_pattern().astype(int))
    assert_allclose(fit_predict(frame)["forecast"] - 10**9, [10, 20, 30], atol=0.1)


@pytest.mark.parametrize("cumulative", [False, True])
def test_forecast_of_non_negative_series_is_non_negative(cumulative):
    falling = np.arange(70, 0, -1)
    frame = concat_series(make_series(falling), make_series(falling - 2, "signed"))
    table = Forecaster(10).fit(frame).predict(90, cumulative=cumulative)
    assert (select_series(table, "a")[["forecast", "lo_90", "hi_90"]] >= 0).all(axis=None)
    assert (select_series(table, "signed")["forecast"] < -1).all()


def test_short_series_gets_fallback_and_does_not_affect_others():
    model = Forecaster(3).fit(concat_series(make_shop_panel(), make_series([5, 6, 5], "new")))
    table, methods = model.predict(80), model.summary()["method"]
    assert select_series(table, "new")["forecast"].between(5, 6).all()
    assert methods.str.contains("simple").tolist() == [False, False, False, True]
    assert_frame_equal(table[:9], fit_predict(make_shop_panel(), level=80))


def test_forecast_is_scale_equivariant():
    model, frame = Forecaster(3).fit(make_shop_panel()), make_shop_panel()
    scaled = model.predict(80, history=frame.assign(y=100 * frame["y"]))
    assert_allclose(scaled.iloc[:, 2:], 100 * model.predict(80).iloc[:, 2:], rtol=1e-6)


@pytest.fixture(scope="module")
def promoted():
    promotion = (np.random.default_rng(1).random(140) < 0.15) * 1.0
    frame = make_series(make_noisy_pattern(140) + 50 * promotion, promotion=promotion)
    return Forecaster(5).fit(frame, known="promotion"), make_future_covariates(
        frame, 5, promotion=[0, 0, 1, 0, 0]
    )


def test_future_covariate_affects_only_its_step(promoted):
    model, future = promoted
    baseline = model.predict(future=future.assign(promotion=0))["forecast"]
    assert_allclose(baseline, [10, 20, 30, 40, 50], atol=2)
    assert_allclose(model.predict(future=future)["forecast"] - baseline, [0, 0, 50, 0, 0], atol=1.5)


def test_future_covariates_accept_any_order(promoted):
    model, future = promoted
    reordered = future.iloc[[2, 4, 0, 3, 1], ::-1]
    assert_frame_equal(model.predict(future=reordered), model.predict(future=future))


def test_predict_rejects_missing_future_covariates(promoted):
    model, future = promoted
    cases = {"missing_future_rows": None, "missing_columns": future.drop(columns="promotion")}
    for code, incomplete in cases.items():
        with pytest.raises(InputError, match="'promotion'") as raised:
            model.predict(future=incomplete)
        assert raised.value.code == code


def test_predict_rejects_future_covariates_for_other_dates_or_ids(promoted):
    model, future = promoted
    for other in (
        future.assign(unique_id="b"),
        future.assign(ds=future["ds"] + pd.Timedelta("1D")),
    ):
        with pytest.raises(InputError, match="'a' at 2024-05-20") as raised:
            model.predict(future=other)
        assert raised.value.code == "missing_future_rows"


def test_backtest_ignores_undeclared_columns():
    frame = make_series(make_noisy_pattern())
    baseline, with_leak = (
        backtest(Forecaster(3), f) for f in (frame, frame.assign(x=3 * frame["y"]))
    )
    assert_frame_equal(with_leak.forecasts(), baseline.forecasts())


def test_intervals_reach_nominal_coverage_on_noise(rng):
    frame = concat_series(*(make_series(rng.normal(50, 1 + i % 5, 72), i) for i in range(150)))
    assert 0.87 <= backtest(Forecaster(12), frame, n_windows=1).metrics["coverage"][0] <= 0.93


def test_predict_rejects_level_with_too_few_errors():
    with pytest.raises(InputError) as raised:
        fit_predict(make_series(make_noisy_pattern(40)), level=99.9)
    assert raised.value.code == "level_too_high"
    assert raised.value.values["level"] == 99.9
    assert raised.value.values["n_required"] == 99


def test_fit_drops_zeros_before_first_known_covariate(rng):
    price = np.r_[np.full(60, np.nan), np.full(40, 2.0)]
    frame = make_series(np.r_[np.zeros(60), rng.normal(20, 1, 40)], price=price)
    model = Forecaster(3).fit(frame, known="price")
    future = make_future_covariates(frame, 3, price=2.0)
    trimmed = Forecaster(3).fit(frame[60:], known="price")
    assert_frame_equal(model.predict(future=future), trimmed.predict(future=future))
    assert any("zeros" in note and "'a'" in note for note in model.notes_)


def test_intervals_of_all_zero_series_have_positive_width(rng):
    sales = rng.poisson(0.7, (20, 48))
    sales[0, -12:] = sales[1] = 0
    table = fit_predict(
        concat_series(*(make_series(y, i, "MS") for i, y in enumerate(sales))), 6, 90
    )
    assert (table["hi_90"] > table["lo_90"]).all()


def test_forecast_starts_at_end_of_each_series():
    frame = concat_series(
        make_series(make_weekly_pattern(), start="2021-01-01"),
        make_series(make_weekly_pattern(72), "b"),
    )
    table = fit_predict(frame, 2)
    assert table["ds"].astype(str).tolist() == [
        "2021-03-12",
        "2021-03-13",
        "2024-03-13",
        "2024-03-14",
    ]
    assert_allclose(table["forecast"], [10, 20, 30, 40], atol=0.1)
    scored = backtest(Forecaster(2), frame, n_windows=1).forecasts()
    assert scored["cutoff"].astype(str).unique().tolist() == ["2021-03-09", "2024-03-10"]
    assert_allclose(scored["forecast"], [60, 70, 10, 20], atol=0.1)
