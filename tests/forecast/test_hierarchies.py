"""Hierarchies through the public interface."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import ulmus
from ulmus import Forecaster, backtest
from ulmus.forecast import distributed
from ulmus.messages import InputError

KEYS = ["store", "item"]
GROUPINGS = [[], ["store"], ["category"]]
ARGUMENTS = {"id_col": KEYS, "static": "category", "hierarchy": GROUPINGS}
DAYS = pd.date_range("2024-01-01", periods=147)
HORIZON = 7


def make_sales(seed=0):
    """Return 2 stores of 6 items, from 0.2 to 50 units a day, with promotions."""
    rng = np.random.default_rng(seed)
    rows = pd.MultiIndex.from_product([["north", "south"], range(6), DAYS], names=[*KEYS, "ds"])
    frame = rows.to_frame(index=False)
    frame["category"] = np.where(frame["item"] % 2, "tea", "milk")
    frame["promo"] = (rng.random(len(frame)) < 0.1).astype(int)
    is_weekend = frame["ds"].dt.day_of_week > 4
    means = 0.2 * 3.0 ** frame["item"] * (1 + 0.5 * is_weekend) * (1 + frame["promo"])
    return frame.assign(y=rng.poisson(means).astype(float))


SALES = make_sales()
TRAIN = SALES[SALES["ds"] < DAYS[-HORIZON]]
PLAN = SALES[SALES["ds"] >= DAYS[-HORIZON]].drop(columns="y")


@pytest.fixture(scope="module")
def model():
    return Forecaster(HORIZON).fit(TRAIN, known="promo", **ARGUMENTS)


def select_level(table, grouping):
    is_kept = table[[*KEYS, "category"]].notna()
    return table[(is_kept == is_kept.columns.isin(grouping)).all(axis=1)]


def assert_coherent(table, column="forecast", time=("ds",)):
    bottom = select_level(table, [*KEYS, "category"])
    for grouping in GROUPINGS:
        expected = bottom.groupby([*grouping, *time])[column].sum()
        level = select_level(table, grouping).set_index([*grouping, *time])[column]
        pd.testing.assert_series_equal(level.sort_index(), expected, rtol=1e-12, atol=1e-9)


def test_hierarchy_adds_up_and_stays_non_negative(model):
    table = model.predict(80, quantiles=[0.1, 0.5], future=PLAN)
    assert list(table.columns[:5]) == [*KEYS, "category", "ds", "forecast"]
    assert len(table) == (12 + 1 + 2 + 2) * HORIZON
    assert_coherent(table)
    assert (table["lo_80"] >= 0).all()
    assert table["forecast"].between(table["lo_80"], table["hi_80"]).all()
    np.testing.assert_array_equal(table["q_0.1"], table["lo_80"])
    assert_coherent(model.predict(future=PLAN, cumulative=True))


def test_hierarchy_gives_an_aggregate_its_own_interval(model):
    table = model.predict(80, future=PLAN).eval("width = hi_80 - lo_80")
    total = select_level(table, [])
    summed_width = select_level(table, [*KEYS, "category"]).groupby("ds")["width"].sum()
    poisson_width = 2 * 1.28 * np.sqrt(total["forecast"])
    assert 0.7 < (total["width"] / poisson_width).mean() < 1.7
    assert total["width"].mean() < 0.7 * summed_width.mean()


@pytest.mark.parametrize("components", [False, True])
def test_hierarchy_explanation_adds_up_both_ways(model, components):
    table = model.explain(future=PLAN, components=components)
    parts = table.drop(columns=[*KEYS, "category", "ds", "forecast"])
    np.testing.assert_allclose(parts.sum(axis=1), table["forecast"], atol=1e-9)
    np.testing.assert_allclose(table["forecast"], model.predict(future=PLAN)["forecast"])
    assert_coherent(table, "promo")
    assert table["promo"].max() > 10


def test_hierarchy_fitted_values_cover_all_levels(model):
    table = model.fitted_values(95)
    assert_coherent(table, "actual")
    assert table["actual"].between(table["lo_95"], table["hi_95"]).mean() > 0.9


def test_hierarchy_survives_saving(model, tmp_path):
    model.save(tmp_path / "model.ulmus")
    result = ulmus.load(tmp_path / "model.ulmus").predict(80, future=PLAN)
    pd.testing.assert_frame_equal(result, model.predict(80, future=PLAN))


def test_hierarchy_forecasts_other_series(model):
    table = model.predict(future=PLAN, history=TRAIN[TRAIN["store"] == "south"])
    assert len(table) == (6 + 1 + 1 + 2) * HORIZON
    assert_coherent(table)


def test_hierarchy_update_adds_rows_and_a_store_with_a_past():
    model = Forecaster(HORIZON).fit(TRAIN[TRAIN["store"] == "north"][:-1], **ARGUMENTS)
    table = model.update(SALES).predict()
    assert_coherent(table)
    assert table["ds"].min() == DAYS[-1] + pd.Timedelta(days=1)
    usual_total = SALES.groupby("ds")["y"].sum().mean()
    assert select_level(table, [])["forecast"].mean() == pytest.approx(usual_total, rel=0.1)


def test_hierarchy_has_one_origin_and_zero_for_an_ended_series():
    is_north = TRAIN["store"] == "north"
    is_ended = is_north & (TRAIN["item"] == 5) & (TRAIN["ds"] > DAYS[60])
    is_late = is_north & (TRAIN["item"] == 4) & (TRAIN["ds"] > DAYS[-HORIZON - 3])
    model = Forecaster(HORIZON).fit(TRAIN[~is_ended & ~is_late], missing="unknown", **ARGUMENTS)
    table = model.predict(80)
    assert_coherent(table)
    assert set(table["ds"]) == set(PLAN["ds"])
    north = table[table["store"] == "north"]
    assert not north.loc[north["item"] == 5, ["forecast", "hi_80"]].any(axis=None)
    assert north.loc[north["item"] == 4, "forecast"].mean() == pytest.approx(20.4, rel=0.2)
    assert any("north / 5" in note for note in model.notes_)


@pytest.mark.parametrize("is_launch", [True, False])
def test_hierarchy_does_not_spread_a_launch_or_a_stop_over_other_series(is_launch):
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product([range(30), DAYS], names=["unique_id", "ds"])
    frame = frame.to_frame(index=False).assign(y=rng.poisson(10, 30 * len(DAYS)))
    is_recent = frame["ds"] >= DAYS[-HORIZON - (4 if is_launch else 15)]
    frame = frame[(frame["unique_id"] >= 3) | (is_recent == is_launch)]
    train = frame[frame["ds"] < DAYS[-HORIZON]]
    plain = Forecaster(HORIZON).fit(train).predict()
    tables = (
        Forecaster(HORIZON).fit(train, hierarchy=[[]]).predict(),
        backtest(Forecaster(HORIZON), frame, n_windows=1, hierarchy=[[]]).forecasts(),
    )
    expected = plain.loc[plain["unique_id"] >= 3, "forecast"].mean()
    for table in tables:
        result = table.loc[table["unique_id"] >= 3, "forecast"].mean()
        assert result == pytest.approx(expected, rel=0.015)


def test_hierarchy_totals_a_wide_polars_frame():
    wide = TRAIN.pivot_table("y", "ds", "store", "sum").reset_index()
    table = Forecaster(2).fit(pl.from_pandas(wide), hierarchy=[[]]).predict()
    assert table["series"].to_list() == ["north", "north", "south", "south", None, None]
    forecasts = table["forecast"].to_numpy().reshape(3, 2)
    np.testing.assert_allclose(forecasts[2], forecasts[:2].sum(axis=0))


@pytest.mark.parametrize("retrain", ["never", "update"])
def test_hierarchy_backtest_adds_up_and_does_not_leak(retrain):
    is_launched = (SALES["item"] < 5) | (SALES["ds"] > DAYS[-17])
    frame = SALES[is_launched]
    scrambled = frame.assign(y=frame["y"].mask(frame["ds"] >= DAYS[-14], 1000 - frame["y"]))
    arguments = {"n_windows": 3, "retrain": retrain, "known": "promo", **ARGUMENTS}
    table, other = (
        backtest(Forecaster(HORIZON), each, **arguments).forecasts() for each in (frame, scrambled)
    )
    assert_coherent(table, time=("cutoff", "ds"))
    is_earlier = table["cutoff"] < DAYS[-14]
    columns = ["forecast", "lo_90", "hi_90"]
    pd.testing.assert_frame_equal(table.loc[is_earlier, columns], other.loc[is_earlier, columns])
    assert (table["forecast"] != other["forecast"]).any()


@pytest.mark.parametrize("n_absent", [5, 20])
def test_hierarchy_backtest_does_not_see_whether_a_series_resumes(n_absent):
    start = DAYS[-28]
    is_absent = (SALES["item"] == 5) & (SALES["ds"] >= DAYS[-28 - n_absent])
    frames = (SALES[~is_absent], SALES[~(is_absent & (SALES["ds"] < start))])
    arguments = {"start": start, "step_size": 28, "missing": "unknown", **ARGUMENTS}
    stopped, resumed = (backtest(Forecaster(HORIZON), f, **arguments).forecasts() for f in frames)
    pd.testing.assert_series_equal(stopped["forecast"], resumed["forecast"])
    mean = select_level(stopped, [])["forecast"].mean()
    assert mean == pytest.approx(183 if n_absent == 5 else 61, rel=0.15)


def test_hierarchy_backtest_matches_predict(model):
    table = backtest(model, SALES, n_windows=1, level=80).forecasts()
    expected = model.predict(80, future=PLAN)
    pd.testing.assert_frame_equal(table[expected.columns], expected, rtol=1e-4)


@pytest.mark.parametrize("max_sample_rows", [700, 10**6])
def test_hierarchy_sums_over_dask_partitions(model, max_sample_rows, monkeypatch):
    monkeypatch.setattr(distributed, "MAX_SAMPLE_ROWS", max_sample_rows)
    frame = dd.from_pandas(TRAIN.reset_index(drop=True), chunksize=4 * (len(DAYS) - HORIZON))
    fitted = Forecaster(HORIZON).fit(frame, known="promo", **ARGUMENTS)
    table = fitted.predict(80, future=PLAN).compute()
    assert_coherent(table)
    expected = select_level(model.predict(future=PLAN), [])["forecast"]
    np.testing.assert_allclose(select_level(table, [])["forecast"], expected, rtol=0.05)
    sums = (each.model_.aggregates.history for each in (fitted, model))
    totals = [each.panel.take_series(np.flatnonzero(each.names == "(total)")) for each in sums]
    np.testing.assert_allclose(totals[0].values, totals[1].values)
    np.testing.assert_allclose(totals[0].covariates, totals[1].covariates)


@pytest.mark.parametrize(
    ("hierarchy", "code"),
    [
        ([["region"]], "unknown_hierarchy_column"),
        ([["category"]], "missing_hierarchy_value"),
        ([KEYS], "no_aggregates"),
        (3.5, "invalid_parameter"),
        ([[["store"]]], "invalid_parameter"),
    ],
)
def test_hierarchy_rejects_an_invalid_grouping(model, hierarchy, code):
    frame = TRAIN.assign(category=TRAIN["category"].mask(TRAIN["item"] == 0))
    fitted = model.model_
    with pytest.raises(InputError) as error:
        model.fit(frame, id_col=KEYS, static="category", hierarchy=hierarchy)
    assert error.value.code == code
    assert model.model_ is fitted
