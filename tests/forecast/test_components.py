import numpy as np
import pandas as pd
import pytest

from tests.forecast.factories import make_future_covariates, make_series
from ulmus import Forecaster
from ulmus.forecast.components import compute_components
from ulmus.forecast.prediction import PredictionContext

WEEK = np.array([-10.0, -6, -4, 0, 5, 20, -5])


def explain_components(model, future=None):
    columns = compute_components(PredictionContext.from_fitted(model.model_, None, future))
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()})


@pytest.mark.parametrize("horizon", [1, 3, 28])
def test_compute_components_recovers_generated_parts(horizon):
    rng = np.random.default_rng(horizon)
    steps = np.arange(280 + horizon)
    trend, seasonal = 100 + 0.2 * steps, WEEK[steps % 7]
    promotion = (rng.random(len(steps)) < 0.15) * 1.0
    promotion[-1] = 1
    values = trend + seasonal + 30 * promotion + rng.normal(size=len(steps))
    frame = make_series(values, promotion=promotion)[:-horizon]
    model = Forecaster(horizon).fit(frame, target_col="y", known=["promotion"])
    future = make_future_covariates(frame, horizon, promotion=promotion[-horizon:])
    table = explain_components(model, future)
    assert list(table) == ["trend", "seasonal", "remainder", "promotion", "forecast"]
    np.testing.assert_allclose(table["forecast"], model.predict(future=future)["forecast"])
    np.testing.assert_allclose(table.iloc[:, :-1].sum(axis=1), table["forecast"])
    expected = np.array([trend, seasonal, 0 * trend, 30 * promotion]).T[-horizon:]
    np.testing.assert_allclose(table.iloc[:, :-1], expected, atol=2)


def test_compute_components_centres_even_season():
    steps = np.arange(132)
    trend, seasonal = 50 + steps, 10 * np.sin(2 * np.pi * steps / 12)
    table = explain_components(Forecaster(12).fit(make_series((trend + seasonal)[:120], freq="MS")))
    np.testing.assert_allclose(table["trend"], trend[120:], atol=0.3)
    np.testing.assert_allclose(table["seasonal"], seasonal[120:], atol=0.3)


def test_compute_components_of_nonseasonal_series_are_trend():
    table = explain_components(Forecaster(2).fit(pd.Series([1.0, 3.0, 2.0, 4.0, 3.0])))
    np.testing.assert_allclose(table["trend"], table["forecast"])


def test_compute_components_keeps_colliding_names_distinct():
    rng = np.random.default_rng(0)
    names = ["trend", "trend_effect", "forecast"]
    covariates = dict(zip(names, (rng.random((3, 140)) < 0.2) * 1.0, strict=True))
    values = 100 + rng.normal(size=140) + np.array([10, 20, 30]) @ list(covariates.values())
    frame = make_series(values, **covariates)
    model = Forecaster(1).fit(frame, target_col="y", known=names)
    table = explain_components(model, make_future_covariates(frame, 1, **dict.fromkeys(names, 1.0)))
    assert table.columns.is_unique
    np.testing.assert_allclose(table.iloc[0], [100, 0, 0, 10, 20, 30, 160], atol=1.5)
