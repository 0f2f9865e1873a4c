"""Composite keys, static columns and transaction logs, through the public API."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import ulmus
from ulmus import Forecaster, backtest
from ulmus.forecast import distributed

KEYS = ["store", "item"]


def make_sales(n_days=60):
    days = pd.date_range("2024-01-01", periods=n_days)
    levels = [np.array([1, 2], "int16"), pd.CategoricalIndex(["rice", "tea"]), days]
    frame = pd.MultiIndex.from_product(levels, names=[*KEYS, "ds"]).to_frame(index=False)
    values = np.random.default_rng(0).poisson(frame["store"] * 0.5).astype(float)
    return frame.assign(y=values, size=frame["store"] * 10)


def make_model():
    return Forecaster(3, backbone="linear", continuation=None)


def test_results_have_a_column_for_each_key(tmp_path):
    frame = make_sales()
    is_late = frame["ds"] > "2024-02-25"
    make_model().fit(frame[~is_late], id_col=KEYS, static="size").save(tmp_path / "model.ulmus")
    model = ulmus.load(tmp_path / "model.ulmus").update(frame[is_late].drop(columns="size"))
    result = backtest(model, frame, n_windows=1)
    tables = [model.predict(), model.predict(history=frame), model.explain(), model.summary()]
    for table in [*tables, model.look_alikes(), result.forecasts(), result.metrics_by("id")]:
        assert table.dtypes[:2].to_dict() == frame.dtypes[:2].to_dict()
    assert len(model.predict().drop_duplicates(KEYS)) == 4
    sizes = model.model_.history.attributes["size"].to_column(np.arange(4))
    assert sizes.tolist() == [10, 10, 20, 20]


def test_dask_frame_takes_composite_keys(monkeypatch):
    monkeypatch.setattr(distributed, "MAX_SAMPLE_ROWS", 100)
    frame = make_sales()
    model = make_model().fit(dd.from_pandas(frame, npartitions=2), id_col=KEYS, static="size")
    pd.testing.assert_frame_equal(
        model.predict().compute().reset_index(drop=True),
        model.predict(history=frame),
        check_categorical=False,
    )
    with pytest.raises(ulmus.messages.InputError) as caught:
        make_model().fit(dd.from_pandas(frame, npartitions=3), id_col=KEYS)
    assert caught.value.values["column"] == KEYS


def test_log_gives_the_forecasts_of_the_full_table(tmp_path):
    frame = make_sales().drop(columns="size")
    frame.loc[frame["ds"] == "2024-01-01", "y"] = 1
    log = frame[frame["y"] > 0]
    make_model().fit(log, id_col=KEYS).save(tmp_path / "model.ulmus")
    model = ulmus.load(tmp_path / "model.ulmus")
    expected = make_model().fit(frame, id_col=KEYS)
    for result in (model.predict(), model.predict(history=log)):
        pd.testing.assert_frame_equal(result, expected.predict())
    pd.testing.assert_frame_equal(backtest(model, log).metrics, backtest(expected, frame).metrics)
    assert backtest(model, log, missing="unknown").forecasts()["actual"].min() == 1


@pytest.mark.parametrize("freq", ["D", "W"])
def test_dask_log_ends_at_the_last_time_of_all_partitions(monkeypatch, freq):
    monkeypatch.setattr(distributed, "MAX_SAMPLE_ROWS", 100)
    frame = make_sales(200)
    log = frame[(frame["y"] > 0) & ((frame["store"] == 2) | (frame["ds"] < "2024-05-01"))]
    partitions = dd.concat([dd.from_pandas(rows, 1) for _, rows in log.groupby("store")])
    model = make_model().fit(partitions, id_col=KEYS, target_col="y", freq=freq, duplicates="sum")
    result = model.predict().compute().reset_index(drop=True)
    assert result["ds"].nunique() == 3
    pd.testing.assert_frame_equal(result, model.predict(history=log), check_categorical=False)
