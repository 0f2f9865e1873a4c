"""Forecasts of aggregated data whose first and last periods are incomplete."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import ulmus
from tests.forecast.factories import concat_series, make_series
from ulmus import Forecaster, backtest
from ulmus.workflows import update_from_file

WEEKLY_SUMS = {"freq": "W", "duplicates": "sum"}


def make_model():
    return Forecaster(2, backbone="linear", lookback=4, continuation=None)


@pytest.fixture
def days(rng):
    """Return 40 whole weeks, whose sums are near 700."""
    return make_series(rng.normal(100, 3, 280))


def test_forecast_does_not_depend_on_where_in_a_period_data_starts_or_ends(days):
    model = make_model().fit(days[7:273], **WEEKLY_SUMS)
    expected = model.predict(80)
    assert_allclose(expected["forecast"], 700, atol=20)
    for rows in (days[1:274], days[6:279]):
        assert_frame_equal(make_model().fit(rows, **WEEKLY_SUMS).predict(80), expected)
        assert_frame_equal(model.predict(80, history=rows), model.predict(80, history=days[7:273]))


def test_open_period_is_completed_across_saved_models(days, tmp_path):
    path = tmp_path / "model.ulmus"
    make_model().fit(days[:275], **WEEKLY_SUMS).save(path)
    for stop in (277, 280):
        assert ulmus.load(path).summary()["last_value"][0] == pytest.approx(
            days["y"][266:273].sum()
        )
        days[stop - 4 : stop].to_csv(tmp_path / "rows.csv", index=False)
        update_from_file(path, tmp_path / "rows.csv", output=path)
    expected = make_model().fit(days[:273], **WEEKLY_SUMS).update(days[273:])
    assert expected.summary()["last_value"][0] == pytest.approx(days["y"][273:].sum())
    assert_allclose(ulmus.load(path).predict()["forecast"], expected.predict()["forecast"])


def test_backtest_does_not_score_the_open_period(days):
    forecasts = backtest(make_model(), days[:275], **WEEKLY_SUMS).forecasts()
    assert forecasts["ds"].max() == days["ds"][272]
    assert_allclose(forecasts["actual"], 700, atol=40)


def test_dask_partitions_exclude_incomplete_periods(days):
    parts = [days[3:275], days[:262].assign(unique_id="b")]
    frame = dd.from_map(pd.DataFrame.copy, parts, meta=parts[0])
    forecasts = make_model().fit(frame, **WEEKLY_SUMS).predict().compute(scheduler="sync")
    expected = make_model().fit(concat_series(*parts), **WEEKLY_SUMS).predict()
    assert_allclose(forecasts["forecast"], expected["forecast"])
    assert np.array_equal(forecasts["ds"], expected["ds"])
