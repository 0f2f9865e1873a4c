"""Quantile forecasts: their consistency, their calibration by situation, and their loss."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import make_interp_spline
from scipy.special import ndtri

from tests.forecast.factories import concat_series, make_series, make_shop_panel
from ulmus import Forecaster, backtest
from ulmus.forecast.prior.network import PROBABILITIES
from ulmus.forecast.quantiles import compute_scores, evaluate_quantiles
from ulmus.messages import InputError

DECILES = np.arange(1, 10) / 10


def make_mixed_panel(rng):
    arrays = [rng.poisson(0.3, 80), rng.lognormal(size=80), rng.normal(size=80).cumsum(), [4, 5]]
    return concat_series(*(make_series(y, i) for i, y in enumerate(arrays)))


def is_covered(table, level):
    return table["y"].between(table[f"lo_{level}"], table[f"hi_{level}"])


def test_quantile_functions_and_scores_match_linear_interpolation(rng):
    offsets = rng.uniform(0.1, 1, (3, 8, len(PROBABILITIES))).cumsum(axis=2)
    scores = np.linspace(-4, 4, 8)
    expected = [
        [make_interp_spline(ndtri(PROBABILITIES), row[h], k=1)(scores[h]) for h in range(8)]
        for row in offsets
    ]
    assert_allclose(evaluate_quantiles(offsets, scores), expected)
    assert_allclose(compute_scores(offsets, np.array(expected)), np.tile(scores, (3, 1)))


@pytest.mark.parametrize("params", [{}, {"loss": "absolute"}, {"backbone": "linear"}], ids=str)
def test_quantiles_never_cross_and_agree_with_levels(params, rng):
    model = Forecaster(5, **params).fit(make_mixed_panel(rng))
    probabilities = [0.005, 0.025, 0.1, 0.25, 0.3, 0.49, 0.5, 0.51, 0.7, 0.75, 0.9, 0.975, 0.995]
    for cumulative in (False, True):
        table = model.predict([40, 80, 95], quantiles=probabilities, cumulative=cumulative)
        assert (np.diff(table[[f"q_{each}" for each in probabilities]]) >= 0).all()
        bounds = table[["lo_95", "lo_80", "lo_40", "hi_40", "hi_80", "hi_95"]]
        assert_array_equal(table[[f"q_{q}" for q in (0.025, 0.1, 0.3, 0.7, 0.9, 0.975)]], bounds)


def test_median_is_the_forecast_only_under_absolute_loss(rng):
    frame = concat_series(*(make_series(rng.exponential(10, 100), i) for i in range(20)))
    absolute = Forecaster(4, loss="absolute").fit(frame).predict(quantiles=0.5)
    assert_allclose(absolute["q_0.5"], absolute["forecast"], rtol=1e-6)
    squared = Forecaster(4).fit(frame).predict(quantiles=0.5)
    assert squared["q_0.5"].mean() == pytest.approx(10 * np.log(2), abs=1)


@pytest.mark.parametrize("value", [0, 1, 90, np.nan, "0.5", [0.5, None]])
def test_invalid_quantile_is_rejected(value):
    model = Forecaster(2, backbone="linear").fit(make_series(np.arange(30) % 4))
    with pytest.raises(InputError, match=r"quantiles.*probability between 0 and 1"):
        model.predict(quantiles=value)


def test_intervals_are_narrow_at_night(rng):
    hours = np.arange(24 * 40)
    mean = np.where(hours % 24 < 8, 20, 200)
    frame = concat_series(*(make_series(rng.normal(mean, mean / 10), i, "h") for i in range(6)))
    table = backtest(Forecaster(24), frame, n_windows=8, level=80).forecasts()
    table = table.rename(columns={"actual": "y"})
    is_night = table["ds"].dt.hour < 8
    assert_allclose(is_covered(table, 80).groupby(is_night).mean(), 0.8, atol=0.07)
    by_day, by_night = (table["hi_80"] - table["lo_80"]).groupby(is_night).mean()
    assert by_night < by_day / 5


def test_intervals_are_wide_on_promotion_days(rng):
    parts = []
    for item in range(40):
        promotion = (rng.random(228) < 0.15) * 1.0
        sales = rng.uniform(20, 80) * (1 + 1.5 * promotion) * rng.lognormal(0, 0.15, 228)
        parts.append(make_series(sales, item, promotion=promotion))
    frame = concat_series(*parts)
    is_test = frame["ds"] >= frame["ds"].max() - pd.Timedelta(days=27)
    model = Forecaster(28).fit(frame[~is_test], known="promotion")
    table = model.predict([80, 95], future=frame[is_test].drop(columns="y")).merge(frame)
    for level in (80, 95):
        coverage = is_covered(table, level).groupby(table["promotion"]).mean()
        assert_allclose(coverage, level / 100, atol=0.07)


def test_intermittent_demand_has_zero_lower_quantiles_and_a_true_mean(rng):
    frame = concat_series(*(make_series(3 * (rng.random(120) < 0.2), i) for i in range(60)))
    table = Forecaster(7).fit(frame).predict(quantiles=[0.1, 0.95])
    assert (table["q_0.1"] == 0).all()
    assert table["q_0.95"].median() == pytest.approx(3, abs=0.75)
    assert table["forecast"].mean() == pytest.approx(0.6, rel=0.1)


def test_backtest_quantile_loss_matches_reference():
    frame = make_shop_panel(64)
    train = frame[frame["ds"] < frame["ds"].max() - pd.Timedelta(days=3)]
    table = Forecaster(4).fit(train).predict(quantiles=DECILES).merge(frame)
    errors = table[["y"]].to_numpy() - table.filter(like="q_").to_numpy()
    table["loss"] = 2 * np.maximum(DECILES * errors, (DECILES - 1) * errors).mean(axis=1)
    naive_mae = train.groupby("unique_id")["y"].agg(lambda y: y.diff(7).abs().mean())
    expected = (table.groupby("unique_id")["loss"].mean() / naive_mae).mean()
    metrics = backtest(Forecaster(4), frame, n_windows=1).metrics
    assert_allclose(metrics["quantile_loss"], [expected, np.nan], rtol=1e-6)


def test_intervals_are_narrow_with_a_leading_indicator(rng):
    indicator = rng.normal(size=403)
    frame = make_series(100 + 5 * indicator[:-3] + rng.normal(size=400), visits=indicator[3:])
    table = Forecaster(3).fit(frame, past="visits").predict(80)
    assert (table["hi_80"] - table["lo_80"]).between(2, 4.5).all()  # ideally 2.56


def test_quantile_beyond_the_calibrated_range_is_rejected():
    model = Forecaster(2).fit(make_shop_panel(30))
    with pytest.raises(InputError, match="quantiles=1e-15 is beyond the range"):
        model.predict(quantiles=1e-15)


def test_rare_demand_has_a_true_mean(rng):
    """A sale on the last day, as some of these series have, is no new level."""
    values = (rng.random((100, 300)) < 0.02) * (1 + rng.poisson(3, (100, 300)))
    frame = concat_series(*(make_series(y, i) for i, y in enumerate(values)))
    table = Forecaster(14).fit(frame).predict()
    assert table["forecast"].mean() == pytest.approx(values.mean(), rel=0.12)
