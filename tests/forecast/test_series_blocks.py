"""A large panel gives the same forecasts in blocks of series as it does whole."""

import numpy as np
import pandas as pd
import pytest

from ulmus import Forecaster
from ulmus.forecast import series_blocks

DAYS = pd.date_range("2022-01-01", periods=737)
HORIZON = 7


@pytest.fixture
def split_panels(monkeypatch):
    def apply_limits():
        monkeypatch.setattr(series_blocks, "MAX_UNSPLIT_POINTS", 3_000)
        monkeypatch.setattr(series_blocks, "MIN_SAMPLED_SERIES", 2)
        monkeypatch.setattr(series_blocks, "POINTS_PER_BLOCK", 2_000)

    return apply_limits


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    parts = []
    for item in range(12):
        promo = rng.random(len(DAYS)) < 0.1
        mean = rng.uniform(20, 90) * (1 + promo) * (1 + 0.3 * np.sin(DAYS.day_of_year / 58 + item))
        mean = np.where((DAYS.month == 12) & (DAYS.day == 25), 0, mean)
        rows = pd.DataFrame({"unique_id": item, "ds": DAYS, "promo": promo, "mean": mean})
        rows["y"] = np.where(rng.random(len(DAYS)) < 0.02 * (item < 2), np.nan, rng.poisson(mean))
        parts.append(rows[600 * (item == 5) :])
    frame = pd.concat(parts)
    return frame[frame["ds"] < DAYS[-HORIZON]], frame[frame["ds"] >= DAYS[-HORIZON]]


def test_blocks_give_the_forecasts_of_the_whole_panel(sales, split_panels):
    train, test = sales
    model = Forecaster(HORIZON, holidays="US").fit(train, known="promo")
    preprocessor = model.model_.model.preprocessor
    assert preprocessor.effects
    assert preprocessor.multipliers
    assert preprocessor.events.is_closed.any()
    expected = [model.predict(80, future=test, history=each) for each in (None, train)]
    split_panels()
    for history, table in zip((None, train), expected, strict=True):
        result = model.predict(80, future=test, history=history)
        pd.testing.assert_frame_equal(result, table, rtol=1e-5)


def test_fit_on_a_sample_forecasts_and_updates_every_series(sales, split_panels):
    train, test = sales
    split_panels()
    model = Forecaster(HORIZON, holidays="US").fit(train[train["ds"] < DAYS[-9]], known="promo")
    rows = model.update(train).predict(future=test).merge(test)
    assert len(rows) == 12 * HORIZON
    assert (rows["forecast"] / rows["mean"] - 1).abs().mean() < 0.06
