"""Small frames whose expected forecasts are known."""

import numpy as np
import pandas as pd

from ulmus.forecast.preprocessing import SeriesPreprocessor
from ulmus.forecast.scaling import Scaling
from ulmus.timeseries.panel import Panel


def make_series(values, name="a", freq="D", start="2024-01-01", **covariates):
    times = pd.date_range(start, periods=len(values), freq=freq)
    columns = {"unique_id": name, "ds": times, "y": np.asarray(values, float)}
    return pd.DataFrame(columns | covariates)


def concat_series(*frames):
    return pd.concat(frames, ignore_index=True)


def make_weekly_pattern(n=70):
    """Return 10, 20, ..., 70, repeated."""
    return np.resize(np.arange(10.0, 80, 10), n)


def make_noisy_pattern(n=100, seed=0):
    return make_weekly_pattern(n) + np.random.default_rng(seed).normal(size=n)


def make_shop_panel(n=100):
    """Return three noisy weekly series, at scales 1, 2 and 3."""
    return concat_series(
        *(make_series((i + 1) * make_noisy_pattern(n, i), name) for i, name in enumerate("abc"))
    )


def make_store_sales(n=140, name="a", seed=0):
    """Return sales with coefficients 50 on promotion, -5 on price and 4 on yesterday's visits."""
    rng = np.random.default_rng(seed)
    promotion, price = (rng.random(n) < 0.15) * 1.0, rng.normal(10, 1, n)
    visits = rng.normal(size=n + 1)
    sales = 100 + make_noisy_pattern(n, seed + 1) + 50 * promotion - 5 * price + 4 * visits[:-1]
    return make_series(sales, name, promotion=promotion, price=price, visits=visits[1:])


STORE_COLUMNS = {"known": ["promotion", "price"], "past": ["visits"]}


def make_future_covariates(frame, horizon, **covariates):
    """Return the known covariates of the days that follow a frame of one series."""
    days = pd.date_range(frame["ds"].max(), periods=horizon + 1)[1:]
    return pd.DataFrame({"unique_id": frame["unique_id"].iloc[0], "ds": days, **covariates})


def make_date(index):
    return pd.Timestamp("2024-01-01") + pd.Timedelta(days=index)


def select_before_day(frame, index):
    return frame[frame["ds"] < make_date(index)]


def select_series(table, name):
    return table[table["unique_id"] == name]


def preprocess_panel(panel, season=1, n_held_out=0):
    train_lengths = panel.lengths - n_held_out
    scaling = Scaling.fit(panel, season)
    return SeriesPreprocessor(season, 0, scaling, None, train_lengths).transform(panel)


def preprocess_history(forecaster):
    """Return the fitted history as the forecaster's members read it."""
    return forecaster.model_.model.preprocessor.transform(forecaster.model_.history.panel)


def make_panel(arrays):
    """Return a panel whose series all start at tick 0."""
    values, offsets = np.concatenate(arrays), np.cumsum([0, *map(len, arrays)])
    id_hashes = np.random.default_rng(0).integers(2**63, size=len(arrays)).astype(np.uint64)
    return Panel(values, np.empty((len(values), 0)), offsets, np.zeros(len(arrays), int), id_hashes)
