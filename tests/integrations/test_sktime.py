"""`make test` runs these in an environment that has sktime; elsewhere they are skipped."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ulmus import Forecaster
from ulmus.messages import InputError

pytest.importorskip("sktime")

from sktime.forecasting.base import ForecastingHorizon
from sktime.utils.estimator_checks import check_estimator

from ulmus.integrations.sktime import UlmusForecaster

DAYS = pd.date_range("2024-01-01", periods=90)
STEPS = [1, 2, 3]


@pytest.fixture
def sales(rng):
    index = pd.MultiIndex.from_product([["north", "south"], DAYS], names=["store", "day"])
    price = rng.uniform(1, 2, len(index))
    sold = 50 - 10 * price + index.get_level_values("day").day_of_week + rng.normal(size=len(index))
    return pd.DataFrame({"sold": sold, "price": price}, index)


def select_days(frame, start, stop):
    return frame[frame.index.get_level_values("day").isin(DAYS[start:stop])]


def fit_native_forecaster(frame, **columns):
    names = {"id_col": "store", "time_col": "day", "target_col": "sold"}
    return Forecaster(3).fit(frame.reset_index(), **names, **columns)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("estimator", "checks"),
    [(UlmusForecaster, None), (UlmusForecaster(), "test_fit_does_not_overwrite_hyper_params")],
    ids=["all checks", "default ensemble on each scenario"],
)
def test_adapter_passes_the_sktime_estimator_checks(estimator, checks):
    results = check_estimator(estimator, tests_to_run=checks, verbose=False)
    assert results
    assert {name: result for name, result in results.items() if result != "PASSED"} == {}


def test_adapter_matches_the_native_forecaster_on_a_panel_with_covariates(sales):
    past = select_days(sales, 0, 80)
    future = select_days(sales, 80, 83)[["price"]]
    expected = fit_native_forecaster(past, known=["price"]).predict(80, future=future.reset_index())
    model = UlmusForecaster().fit(past[["sold"]], X=past[["price"]], fh=STEPS)
    forecast = model.predict(X=future)
    assert forecast.index.equals(future.index)
    assert_allclose(forecast["sold"], expected["forecast"], rtol=1e-4)
    bounds = model.predict_interval(X=future, coverage=0.8)
    assert_allclose(bounds, expected[["lo_80", "hi_80"]], rtol=1e-4)


def test_predict_quantiles_matches_the_native_forecaster(sales):
    probabilities = [0.1, 0.5, 0.95]
    expected = fit_native_forecaster(sales).predict(quantiles=probabilities).filter(like="q_")
    model = UlmusForecaster().fit(sales[["sold"]], fh=STEPS)
    assert_allclose(model.predict_quantiles(alpha=probabilities), expected, rtol=1e-4)


def test_adapter_has_the_parameters_of_the_native_forecaster():
    expected = Forecaster(3, pretrained="owner/model").get_params()
    assert UlmusForecaster(pretrained="owner/model").get_params() | {"horizon": 3} == expected


@pytest.mark.parametrize("update_params", [True, False])
def test_update_moves_the_origin_and_fits_only_if_requested(sales, update_params):
    y = sales[["sold"]]
    model = UlmusForecaster().fit(select_days(y, 0, 80), fh=STEPS)
    native = fit_native_forecaster(select_days(y, 0, 80))
    model.update(select_days(y, 80, 85), update_params=update_params)
    if update_params:
        expected = native.update(select_days(y, 80, 85).reset_index()).predict()
    else:
        expected = native.predict(history=select_days(y, 0, 85).reset_index())
    assert model.predict().index.equals(select_days(y, 85, 88).index)
    assert_allclose(model.predict()["sold"], expected["forecast"], rtol=1e-4)


def test_update_fits_the_rows_of_an_earlier_deferred_update(sales):
    y = sales[["sold"]]
    deferred, direct = (UlmusForecaster().fit(select_days(y, 0, 80), fh=STEPS) for _ in range(2))
    deferred.update(select_days(y, 80, 83), update_params=False).update(select_days(y, 83, 85))
    assert_allclose(deferred.predict(), direct.update(select_days(y, 80, 85)).predict())


def test_predict_requires_a_relative_horizon_if_series_ends_differ(sales):
    y = sales[["sold"]].drop([("north", day) for day in DAYS[-5:]])
    forecast = UlmusForecaster().fit(y, fh=[2]).predict()
    assert list(forecast.index) == [("north", DAYS[-4]), ("south", DAYS[-1] + 2 * DAYS.freq)]
    absolute = ForecastingHorizon(DAYS[-1:] + DAYS.freq, is_relative=False)
    with pytest.raises(InputError) as raised:
        UlmusForecaster().fit(y, fh=absolute).predict()
    assert raised.value.code == "fh_out_of_range"


def test_predict_preserves_a_period_index():
    months = pd.period_range("2020-01", periods=51, freq="M")
    y = pd.Series(np.arange(48.0) % 12, months[:48])
    assert UlmusForecaster().fit(y, fh=STEPS).predict().index.equals(months[48:])


def test_predict_interval_warns_above_the_highest_calibrated_level(rng):
    model = UlmusForecaster().fit(pd.Series(rng.normal(size=30)), fh=STEPS)
    with pytest.warns(UserWarning, match="too few held-out points for a 99.9 % interval"):
        assert np.isfinite(model.predict_interval(coverage=0.999)).all(axis=None)


def test_adapter_applies_events(rng):
    dates = DAYS[[10, 35, 60, 81]]
    y = pd.Series(rng.normal(100, 2, len(DAYS)) + 100 * DAYS.isin(dates), DAYS)
    model = UlmusForecaster(events=pd.DataFrame({"name": "fair", "date": dates}))
    assert_allclose(model.fit(y[:80], fh=STEPS).predict(), [100, 200, 100], atol=15)


def test_adapter_never_counts_absent_times_as_zero(rng):
    counts = pd.Series(rng.poisson(0.7, 300), dtype=float)
    model = UlmusForecaster().fit(counts[counts > 0], fh=STEPS)
    assert model.forecaster_.model_.history.missing == "unknown"
    assert (model.predict() > 1).all()
