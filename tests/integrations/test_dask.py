"""Most tests use Dask's threaded scheduler. Those with `client` start workers on loopback."""

import os
import pickle
import signal
from datetime import date

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from tests.forecast.factories import (
    STORE_COLUMNS,
    concat_series,
    make_future_covariates,
    make_noisy_pattern,
    make_series,
    make_store_sales,
)
from tests.reading.assertions import expect_error
from tests.tabular.factories import make_spending_data
from ulmus import ELMRegressor, Forecaster, RVFLClassifier, RVFLRegressor, UlmusRegressor, load
from ulmus.blocks.partitions import DaskPartitions
from ulmus.forecast import distributed as forecast_distributed
from ulmus.tabular import Stream, streaming


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(streaming, "MAX_SAMPLE_ROWS", 300)
    monkeypatch.setattr(forecast_distributed, "MAX_SAMPLE_ROWS", 400)


def partition_by_series(frame, n_partitions):
    partition_index = pd.factorize(frame["unique_id"])[0] % n_partitions
    return dd.from_map(lambda i: frame[partition_index == i], range(n_partitions), meta=frame[:0])


def compute_sorted(table):
    (table,) = dask.compute(table)
    return table.astype({"unique_id": object}).sort_values(["unique_id", "ds"], ignore_index=True)


@pytest.mark.parametrize("labels", [("no", "yes"), (date(2024, 1, 1), date(2025, 1, 1)), (3, 7)])
def test_lazy_labels_are_written_to_parquet(labels, rng, tmp_path):
    X = pd.DataFrame(rng.normal(size=(60, 2)), columns=["chunks", "shape"])  # like attributes
    frame = dd.from_pandas(X, 3)
    model = RVFLClassifier(8).fit(X, [labels[int(x > 0)] for x in X["chunks"]])
    frame[["chunks"]].assign(label=model.predict(frame)).to_parquet(tmp_path)
    assert pd.read_parquet(tmp_path)["label"].tolist() == model.predict(X).tolist()


def test_classifier_fits_and_lazily_predicts_a_filtered_parquet_frame(tmp_path):
    X, _, labels = make_spending_data(1200)
    dd.from_pandas(X.assign(band=labels, row=range(1200)), 6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path).query("row >= 200")  # the first partition is empty
    inputs = frame[list(X)]
    X = X[200:]
    labels = labels[200:]
    model = RVFLClassifier(30).fit(inputs, frame["band"])
    local = model.empty_copy().partial_fit(X, labels)
    probabilities = model.predict_proba(inputs)
    assert isinstance(probabilities, dd.DataFrame)
    np.testing.assert_allclose(probabilities.compute(), local.predict_proba(X), atol=1e-8)
    predictions = frame.assign(prediction=model.predict(inputs))["prediction"].compute()
    assert predictions.tolist() == list(local.predict(X))
    assert model.score(inputs, frame["band"]) == local.score(X, labels)


@pytest.mark.parametrize("model", [ELMRegressor(30), UlmusRegressor(effort=1)], ids=repr)
def test_regressor_accepts_arrays_with_misaligned_chunks(rng, model):
    X = rng.normal(size=(1000, 4))
    weight = rng.uniform(0, 2, 1000)
    y = np.sin(X[:, :2]) + 0.1 * rng.normal(size=(1000, 2))
    inputs = da.from_array(X, (110, 3))
    targets = da.from_array(y, (400, 1))
    model.fit(inputs, targets, sample_weight=weight)
    local = model.empty_copy().partial_fit(X, y, sample_weight=weight)
    bounds = model.predict_interval(inputs, level=80)
    assert bounds.shape == (1000, 2, 2)
    np.testing.assert_allclose(bounds.compute(), local.predict_interval(X, 80), atol=1e-6)
    assert model.score(inputs, targets) == pytest.approx(local.score(X, y))


def test_predict_interval_of_a_frame_with_several_targets_is_an_array():
    X, spend, _ = make_spending_data(100)
    model = ELMRegressor(10).fit(X, np.column_stack([spend, -spend]))
    bounds = model.predict_interval(dd.from_pandas(X, 3))
    np.testing.assert_allclose(bounds.compute(), model.predict_interval(X))


def test_partition_result_size_is_independent_of_its_row_count(rng, monkeypatch):
    sizes = []
    map_sum = DaskPartitions.map_sum

    def record_sizes(partitions, function, label):
        sizes.append(
            max(
                len(pickle.dumps(result))
                for result in dask.compute(*partitions.map_delayed(function))
            )
        )
        return map_sum(partitions, function, label)

    monkeypatch.setattr(DaskPartitions, "map_sum", record_sizes)
    for n in (1000, 20_000):
        X = da.from_array(rng.normal(size=(2 * n, 4)), (n, 4))
        ELMRegressor(30).fit(X, X[:, 0] * X[:, 1])
    assert len(sizes) == 4
    assert sizes[2:] == pytest.approx(sizes[:2], rel=0.02)


def test_table_estimator_rejects_invalid_dask_input():
    X, spend, _ = make_spending_data(600)
    model = RVFLRegressor(10).fit(X, spend)
    frame = dd.from_pandas(X, 3)
    with expect_error("partition_mismatch", n_partitions=3, parameter="y"):
        model.fit(frame, dd.from_pandas(spend, 2))
    with expect_error("missing_columns", columns="'age'"):
        model.predict(frame.drop(columns="age"))
    with expect_error("lazy_input"):
        model.forget(frame, spend)
    spend[407] = np.nan
    with expect_error("missing_target", partition="partition 2", column="spend", rows="row 7"):
        model.fit(frame, dd.from_pandas(spend, 3))


def test_forecaster_on_a_small_dask_panel_matches_the_local_fit():
    frame = concat_series(
        *(make_series((i + 1) * make_noisy_pattern(60, i), f"s{i}") for i in range(5))
    )
    local = Forecaster(7).fit(frame)
    distributed = Forecaster(7).fit(partition_by_series(frame, 6))
    assert isinstance(distributed.predict(), dd.DataFrame)
    pd.testing.assert_frame_equal(
        compute_sorted(distributed.predict(80)), compute_sorted(local.predict(80))
    )


def assert_panel_fit_matches_update(frame, future=None, **columns):
    """Compare with a local fit on the sampled series that is then updated with the others."""
    model = Forecaster(7, backbone="rvfl", continuation=None)
    distributed = model.fit(partition_by_series(frame, 3), **columns).predict(future=future)
    sampled = frame["unique_id"].isin(model.model_.history.names)
    assert 0 < sampled.mean() < 0.6
    local = model.fit(frame[sampled], **columns)
    before = compute_sorted(local.predict(future=future, history=frame))
    expected = compute_sorted(local.update(frame[~sampled]).predict(future=future))
    assert np.abs(before["forecast"] - expected["forecast"]).max() > 0.01
    pd.testing.assert_frame_equal(compute_sorted(distributed), expected, rtol=0, atol=1e-6)


def test_forecaster_fits_every_series_of_a_panel_with_covariates_and_gaps():
    stores = [make_store_sales(name=f"s{i}", seed=2 * i) for i in range(7)]
    future = concat_series(
        *(make_future_covariates(store, 7, promotion=0.0, price=10.0) for store in stores)
    )
    assert_panel_fit_matches_update(
        concat_series(*stores).drop(index=[50, 333, 700, 900]), future, **STORE_COLUMNS
    )


def test_forecaster_rejects_invalid_dask_input(tmp_path):
    frame = concat_series(*(make_series(make_noisy_pattern(60, i), f"s{i}") for i in range(3)))
    model = Forecaster(7, backbone="linear", continuation=None)
    with expect_error("series_in_several_partitions", series="s1"):
        model.fit(dd.from_pandas(frame, 2))
    with expect_error("missing_id_column", column="unique_id"):
        model.fit(dd.from_pandas(frame.drop(columns="unique_id"), 2))
    panel = dd.from_pandas(frame.set_index("unique_id"), 2)
    model.fit(panel).save(tmp_path / "panel.ulmus")
    loaded = load(tmp_path / "panel.ulmus")
    for call in (loaded.predict, loaded.summary, lambda: model.update(frame)):
        with expect_error("history_not_stored"):
            call()
    pd.testing.assert_frame_equal(
        compute_sorted(loaded.predict(history=panel)), compute_sorted(model.predict())
    )


@pytest.fixture(scope="module")
def client():
    # Without an explicit address, the scheduler's status page listens on every interface.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler
    )
    with cluster, Client(cluster) as cluster_client:
        yield cluster_client


def test_cluster_fit_matches_the_local_fit_after_a_worker_is_killed(client, tmp_path):
    X, spend, _ = make_spending_data(1200)
    local = RVFLRegressor(30).fit(Stream(lambda: [(X, spend)]))

    def read_partition(start):
        """Kill the first worker that reads the last partition, which loses its results."""
        if start == 1100 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return X.assign(spend=spend)[start : start + 100]

    frame = dd.from_map(read_partition, range(0, 1200, 100), meta=X.assign(spend=spend)[:0])
    model = local.empty_copy().partial_fit(frame[list(X)], frame["spend"])
    assert int((tmp_path / "killed").read_text()) != os.getpid()
    assert model.diagnostics_.total_weight == 1200
    np.testing.assert_allclose(model.predict(frame).compute(), local.predict(X), rtol=0, atol=1e-6)


def test_cluster_fits_an_unfitted_table_estimator(client, rng):
    X = rng.normal(size=(250, 3))
    model = ELMRegressor(20).fit(da.from_array(X, (50, 3)), X[:, 0] ** 2)
    np.testing.assert_allclose(model.predict(X), model.fit(X, X[:, 0] ** 2).predict(X), atol=1e-6)


def test_cluster_fits_a_panel(client):
    assert_panel_fit_matches_update(
        concat_series(
            *(make_series((i + 1) * make_noisy_pattern(100, i), f"s{i}") for i in range(9))
        )
    )
