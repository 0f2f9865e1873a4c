import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ulmus
from tests.tabular.assertions import assert_input_error
from tests.tabular.factories import make_spending_data
from ulmus import ELMRegressor, RVFLClassifier, RVFLRegressor, UlmusClassifier
from ulmus.blocks import watch_progress
from ulmus.tabular import Stream, streaming
from ulmus.tabular.streaming import RowSample

SAMPLE_SIZE = 300


@pytest.fixture(autouse=True, scope="module")
def small_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "MAX_SAMPLE_ROWS", SAMPLE_SIZE)
        yield


def make_stream(size, *tables):
    starts = range(0, len(tables[0]), size)
    return Stream(lambda: ([table[i : i + size] for table in tables] for i in starts), len(starts))


def test_stream_fit_uses_all_rows_for_readout():
    X, spend, _ = make_spending_data(2000)
    weight = np.arange(2000) % 3
    model = RVFLRegressor(30).fit(make_stream(700, X, spend, weight))
    expected = model.empty_copy().partial_fit(X, spend, sample_weight=weight)
    assert model.diagnostics_.total_weight == weight.sum()
    assert model.model_.fit_metadata.effective_sample_size < SAMPLE_SIZE + 20
    assert model.target_names_ == ("spend",)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=1e-8)


@pytest.mark.parametrize("family", ["DeepRVFL", "BLS", "KernelELM", "GrowingRVFL"])
def test_every_network_fits_stream(family):
    X, spend, _ = make_spending_data(500)
    model = getattr(ulmus, f"{family}Regressor")().fit(make_stream(260, X, spend))
    expected = model.empty_copy().partial_fit(X, spend)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=1e-6)


def test_stream_fit_rejects_model_without_exact_updates():
    with assert_input_error("partitions_not_supported", match="loss='huber'"):
        RVFLRegressor(loss="huber").fit(make_stream(50, *make_spending_data(100)[:2]))


def test_stream_within_sample_size_equals_in_memory_fit(rng):
    X = pd.DataFrame(
        {"size": pd.Categorical(rng.integers(4, size=3000)), "on": rng.random(3000) < 0.5}
    )
    labels = rng.random(3000) < 0.2 + 0.2 * X["size"].cat.codes
    streamed = RVFLClassifier(20).fit(make_stream(7 * 99, X, labels))
    in_memory = RVFLClassifier(20)
    assert streamed.columns_ == in_memory.fit(X, labels).columns_
    np.testing.assert_allclose(streamed.predict_proba(X), in_memory.predict_proba(X), atol=1e-8)


@pytest.mark.parametrize("model", [RVFLClassifier(30), UlmusClassifier(effort=1)], ids=repr)
def test_stream_fit_is_invariant_to_sorting_by_class(model):
    X, _, labels = make_spending_data(2000)
    order = np.argsort(labels.to_numpy(), kind="stable")
    shuffled = model.fit(make_stream(900, X, labels)).predict_proba(X)
    model.fit(make_stream(400, X.iloc[order], labels.iloc[order]))
    np.testing.assert_allclose(model.predict_proba(X), shuffled, atol=1e-6)
    assert model.score(*make_spending_data(500, seed=1)[::2]) > 0.7  # the majority class gives 0.42


def test_sample_includes_rare_values_of_last_batch(rng):
    X = pd.DataFrame({"x": rng.normal(size=20_000), "plan": "basic", "flag": 0})
    labels = np.where(X["x"] > 0, "high", "low").astype(object)
    X.loc[19_980:19_989, "plan"] = "gold"
    labels[19_980:19_990] = "golden"
    X.loc[19_990:, "flag"] = 1
    labels[19_990:] = "flagged"
    model = RVFLClassifier(30).fit(make_stream(5000, X, labels))
    X_test = pd.DataFrame({"x": 1.0, "plan": ["basic", "gold", "basic"], "flag": [0, 0, 1]})
    assert model.predict(X_test).tolist() == ["high", "golden", "flagged"]


def test_stream_update_adds_classes_from_any_batch():
    X, _, labels = make_spending_data(900)
    labels[400:420] = "zero"
    labels[880:] = "absent"
    model = RVFLClassifier(30).fit(X[:300], labels[:300])
    expected = model.empty_copy().partial_fit(X, labels)
    model.partial_fit(make_stream(200, X[300:], labels[300:]))
    assert model.classes_.tolist() == ["absent", "low", "mid", "top", "zero"]
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-8)


@given(st.integers(0, 99), st.integers(150, 900))
def test_row_sample_is_invariant_to_order_and_partitioning(seed, size):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"a": rng.integers(200, size=900), "b": rng.integers(40, size=900).astype(str)}
    )
    X = X.iloc[rng.integers(900, size=900)]
    whole = RowSample.from_rows(X, np.ones(900))
    batches = make_stream(size, X.iloc[rng.permutation(900)])
    combined = batches.map_sum(lambda rows: RowSample.from_rows(rows, np.ones(len(rows))), "")
    assert combined.rows.to_numpy().tolist() == whole.rows.to_numpy().tolist()
    counts = X.value_counts()
    assert combined.total_weight.tolist() == [
        counts[row] for row in combined.rows.itertuples(index=False)
    ]
    assert SAMPLE_SIZE <= len(combined.keys) < len(counts)
    assert set(combined.rows["b"]) == set(X["b"])


def test_row_sample_stays_small_for_wide_sparse_table(rng):
    pixels = pd.DataFrame(rng.integers(256, size=(5000, 40)) * (rng.random((5000, 40)) < 0.1))
    assert len(RowSample.from_rows(pixels, np.ones(5000)).keys) < 2 * SAMPLE_SIZE


def test_stream_accepts_bytes_labels_and_list_cells():
    X, _, labels = make_spending_data(600)
    X = X.assign(tags=[[i % 2] for i in range(600)])
    model = RVFLClassifier(10).fit(make_stream(250, X, labels.map(lambda s: b"\xff" + s.encode())))
    assert model.classes_.tolist() == [b"\xfflow", b"\xffmid", b"\xfftop"]
    assert model.columns_[-1].levels == ("[0]", "[1]")


def test_stream_of_arrays_keeps_target_shape(rng):
    X = rng.normal(size=(1000, 3))
    model = ELMRegressor(40).fit(make_stream(300, X, X[:, :2]))
    assert not hasattr(model, "feature_names_in_")
    assert model.predict(X).shape == (1000, 2)
    assert model.score(X, X[:, :2]) > 0.95


def test_invalid_row_error_names_batch_and_keeps_model():
    X, spend, _ = make_spending_data(1000)
    model = RVFLRegressor(10).fit(X, spend)
    before = model.model_
    X.loc[907, "age"] = np.inf
    for method in (model.fit, model.partial_fit):
        with assert_input_error("infinite_value", match="batch 3: .*'age'.* row 7"):
            method(make_stream(300, X, spend))
    assert model.model_ is before


def test_stream_rejects_single_use_iterator():
    X, spend, _ = make_spending_data(1000)
    iterator = iter(make_stream(300, X, spend).batches())
    with assert_input_error("stream_not_callable", type_name="generator"):
        Stream(iterator)
    with assert_input_error("empty_partitions"):
        RVFLRegressor(10).fit(Stream(lambda: iterator))


def test_stream_fit_reports_progress_of_each_pass():
    X, spend, _ = make_spending_data(1000)
    events = []
    with watch_progress(lambda *step: events.append(step)):
        RVFLRegressor(10).fit(make_stream(500, X, spend))
    assert events[:2] == [("Sampling", 1, 2), ("Sampling", 2, 2)]
    assert events[-2:] == [("Fitting", 1, 2), ("Fitting", 2, 2)]
