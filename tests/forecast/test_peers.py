"""New series borrow the pattern of the series that share a key or a static value."""

import numpy as np
import pandas as pd
import pytest

from ulmus import Forecaster, backtest
from ulmus.forecast.peers.selection import _compute_others_mean

DAYS = pd.date_range("2024-01-01", periods=154)
HORIZON = 14
ORIGIN = DAYS[-HORIZON]
PATTERNS = {
    "beer": np.array([1, 1, 1, 1, 3, 6, 1]) / 2,
    "coffee": np.array([4, 4, 4, 4, 3, 1, 1]) / 3,
}
N_ITEMS = 40
FIRST_NEW_ITEM = 28


def make_sales(n_days=4, uplift=1.0):
    """Return the training rows, and the later rows with their true `mean`."""
    rng = np.random.default_rng(0)
    parts = []
    for item in range(N_ITEMS):
        category = list(PATTERNS)[item % 2]
        promo = rng.random(len(DAYS)) < 0.15
        mean = rng.uniform(8, 40) * PATTERNS[category][DAYS.day_of_week] * uplift**promo
        rows = pd.DataFrame({"unique_id": item, "ds": DAYS, "mean": mean, "promo": promo})
        rows = rows.assign(y=rng.poisson(mean), category=category, colour=rng.integers(3))
        parts.append(rows if item < FIRST_NEW_ITEM else rows[-HORIZON - n_days :])
    frame = pd.concat(parts)
    return frame[frame["ds"] < ORIGIN], frame[frame["ds"] >= ORIGIN]


def select_new_rows(forecasts, test):
    return forecasts.merge(test[test["unique_id"] >= FIRST_NEW_ITEM])


def compute_wape(rows):
    return (rows["forecast"] - rows["mean"]).abs().sum() / rows["mean"].sum()


@pytest.mark.parametrize("n_days", [1, 4])
def test_new_item_takes_the_pattern_and_noise_of_its_category(n_days):
    train, test = make_sales(n_days)
    model = Forecaster(HORIZON).fit(train, static=["colour", "category"])
    rows = select_new_rows(model.predict(80), test)
    assert compute_wape(rows) < 0.35 / np.sqrt(n_days)
    assert 0.68 < rows["y"].between(rows["lo_80"], rows["hi_80"]).mean() < 0.93
    methods = model.summary().set_index("unique_id")["method"]
    assert (methods.str.startswith("from peers") == (methods.index >= FIRST_NEW_ITEM)).all()


def test_static_column_changes_only_the_new_items():
    train, test = make_sales()
    plain, borrowed = (Forecaster(HORIZON).fit(train, static=s).predict() for s in ([], "category"))
    is_old = plain["unique_id"] < FIRST_NEW_ITEM
    pd.testing.assert_frame_equal(plain[is_old], borrowed[is_old])
    assert compute_wape(select_new_rows(plain, test)) > 0.4


def test_new_item_keeps_its_own_promotions():
    train, test = make_sales(uplift=3.0)
    model = Forecaster(HORIZON).fit(train, static="category", known="promo")
    rows = select_new_rows(model.predict(future=test.drop(columns="y")), test)
    assert rows.groupby("promo").apply(compute_wape).max() < 0.2
    parts = select_new_rows(
        model.explain(future=test.drop(columns="y")).rename(columns={"promo": "effect"}), test
    )
    promoted = parts[parts["promo"]]
    assert promoted["effect"].sum() / promoted["forecast"].sum() == pytest.approx(2 / 3, abs=0.04)


def test_new_item_borrows_despite_returns():
    train, test = make_sales()
    train = train.assign(y=train["y"].mask(train["ds"] == DAYS[20], -1))
    model = Forecaster(HORIZON).fit(train, static="category")
    assert compute_wape(select_new_rows(model.predict(), test)) < 0.175


def test_new_item_is_closed_with_its_own_store():
    train, test = make_sales()
    dates = DAYS[[10, 50, 90, 120, -3]]
    train = train.assign(store=train["unique_id"] // 2 % 2)
    train["y"] *= ~(train["ds"].isin(dates) & (train["store"] == 0))
    model = Forecaster(HORIZON, events={"name": ["stocktaking"] * 5, "date": dates})
    table = model.fit(train, static=["category", "store"]).predict()
    rows = select_new_rows(table, test[test["ds"] == dates[-1]])
    is_closed = rows["unique_id"] // 2 % 2 == 0
    assert rows.loc[is_closed, "forecast"].max() < 1e-9
    assert compute_wape(rows[~is_closed]) < 0.2


def test_running_total_of_a_new_item_allows_for_its_uncertain_level():
    train, test = make_sales(n_days=2)
    table = Forecaster(HORIZON).fit(train, static="category").predict(90, cumulative=True)
    rows = select_new_rows(table, test.assign(y=test.groupby("unique_id")["y"].cumsum()))
    assert rows["y"].between(rows["lo_90"], rows["hi_90"]).mean() > 0.8


def test_new_item_borrows_from_the_fitted_series_when_passed_alone():
    train, test = make_sales()
    is_new = train["unique_id"] >= FIRST_NEW_ITEM
    model = Forecaster(HORIZON).fit(train[~is_new], static="category")
    assert compute_wape(select_new_rows(model.predict(history=train[is_new]), test)) < 0.175
    assert compute_wape(select_new_rows(model.update(train).predict(), test)) < 0.175


def test_new_item_borrows_by_a_key_in_a_backtest_without_a_leak():
    frame = pd.concat(make_sales())
    scrambled = frame.assign(y=frame["y"].mask(frame["ds"] >= ORIGIN, 999.5 - frame["y"]))
    arguments = {"start": ORIGIN, "id_col": ["unique_id", "category"], "target_col": "y"}
    table, other = (
        backtest(Forecaster(HORIZON), f, **arguments).forecasts() for f in (frame, scrambled)
    )
    assert compute_wape(select_new_rows(table, frame)) < 0.175
    pd.testing.assert_frame_equal(table.drop(columns="actual"), other.drop(columns="actual"))


def test_new_category_borrows_from_all_series_and_a_signed_series_does_not():
    train, _ = make_sales()
    train = train[(train["category"] == "beer") | (train["unique_id"] > FIRST_NEW_ITEM)].copy()
    train.loc[train["unique_id"] == N_ITEMS - 1, "y"] *= -1
    table = Forecaster(HORIZON).fit(train, static="category").predict()
    forecasts = table.pivot(index="ds", columns="unique_id", values="forecast")
    assert forecasts[FIRST_NEW_ITEM + 1].idxmax().day_name() == "Saturday"
    assert np.ptp(forecasts[N_ITEMS - 1]) < 1


@pytest.mark.parametrize("seed", range(5))
def test_mean_of_the_others_matches_a_loop(seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((9, 5)) < 0.3, np.nan, rng.random((9, 5)))
    weights, labels = rng.uniform(1, 5, 9), rng.integers(0, 4, 9)
    expected = np.full(values.shape, np.nan)
    for row, step in np.ndindex(values.shape):
        others = (labels == labels[row]) & (np.arange(9) != row) & ~np.isnan(values[:, step])
        if others.any():
            expected[row, step] = np.average(values[others, step], weights=weights[others])
    np.testing.assert_allclose(_compute_others_mean(values, weights, labels), expected)
