"""Containers, column types, row order and units of X."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

from tests.tabular.assertions import assert_input_error
from tests.tabular.factories import (
    assert_same_predictions,
    make_customer_data,
    make_numeric_data,
    predict_outputs,
)
from ulmus import RVFLClassifier, RVFLRegressor

LIBRARIES = {
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "nullable pandas": lambda frame: frame.convert_dtypes(),
    "pandas on arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda frame: frame.astype(object),
}
STEPS = np.arange(120) % 4
DAYS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(40 * STEPS, "D"))
COLUMNS = {
    "category": ("text", pd.Categorical(STEPS)),
    "interval": ("text", pd.cut(STEPS, 4)),
    "time of day": ("text", [datetime.time(step) for step in STEPS]),
    "lists": ("text", [[int(step)] for step in STEPS]),
    "decimal": ("number", [Decimal(int(step)) / 4 for step in STEPS]),
    "duration": ("number", pd.to_timedelta(STEPS, "h")),
    "sparse": ("number", pd.arrays.SparseArray(STEPS)),
    "huge": ("number", STEPS * 1e300),
    "tiny": ("number", STEPS * 1e-300),
    "measurements as text": ("number", (STEPS + np.linspace(0, 0.01, 120)).astype(str)),
    "python dates": ("date", DAYS.dt.date),
    "months": ("date", DAYS.dt.to_period("M")),
    "dates as text": ("date", DAYS.astype(str)),
    "dates with a missing-value token": ("date", DAYS.astype(str).mask(STEPS == 0, "n/a")),
}


def make_regressor():
    return RVFLRegressor(n_hidden=16, weights="uniform")


@pytest.mark.parametrize("library", LIBRARIES)
def test_frame_libraries_agree(library, rng):
    X, y = make_customer_data(make_regressor(), 150)
    X["visited"] = (X["joined"] + pd.Timedelta(hours=9)).dt.tz_localize("Europe/Paris")
    for name in ("age", "plan", "visited"):
        X[name] = X[name].mask(rng.random(150) < 0.1)
    other = LIBRARIES[library](X)
    pandas_model = make_regressor().fit(X, y)
    other_model = make_regressor().fit(other, y)
    assert list(other_model.feature_names_in_) == list(X.columns)
    np.testing.assert_allclose(pandas_model.predict(other), pandas_model.predict(X), atol=1e-8)
    if library != "objects":  # an object column of timestamps with offsets is read in UTC
        assert other_model.columns_ == pandas_model.columns_
        assert_same_predictions(other_model, pandas_model, X)


@pytest.mark.parametrize(
    ("frame", "series"), [(pl.from_pandas, pl.Series), (pa.table, lambda y: pa.chunked_array([y]))]
)
def test_target_libraries_agree(family_model, frame, series):
    X, y = make_customer_data(family_model, 80)
    assert_same_predictions(
        clone(family_model).fit(frame(X), series(y.tolist())), family_model.fit(X, y), X
    )


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, np.asfortranarray, np.ndarray.tolist, sparse.csr_array, pl.DataFrame]
)
def test_numeric_containers_agree(convert):
    X, y = make_numeric_data(make_regressor(), 80)
    assert_same_predictions(make_regressor().fit(convert(X), y), make_regressor().fit(X, y), X)


@pytest.mark.parametrize("name", COLUMNS)
def test_column_kind_is_inferred(name):
    kind, values = COLUMNS[name]
    X = pd.DataFrame({"column": values})
    model = make_regressor().set_params(alpha=0.01).fit(X, STEPS)
    assert model.columns_[0].kind == kind
    np.testing.assert_allclose(model.predict(X[:4]), STEPS[:4], atol=0.1)


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Int128, pl.Float32, pl.Decimal(9, 2)])
def test_polars_numbers_with_nulls_match_pandas(dtype):
    column = pl.Series(STEPS).scatter(5, None)
    X = pd.DataFrame({"n": column.to_numpy()})
    assert_same_predictions(
        make_regressor().fit(pl.DataFrame({"n": column.cast(dtype)}), STEPS),
        make_regressor().fit(X, STEPS),
        X,
    )


def test_masked_values_are_missing():
    X, y = make_numeric_data(make_regressor(), 80)
    masked = np.ma.masked_greater(X, 1.5)
    assert_same_predictions(
        make_regressor().fit(masked, y), make_regressor().fit(masked.filled(np.nan), y), X
    )


@pytest.mark.parametrize(("at_fit", "at_predict"), [([0, 1, 2], [2, 0, 1]), ([2, 0, 1], [0, 1, 2])])
def test_integer_column_names_match_by_name(at_fit, at_predict):
    X, y = make_numeric_data(make_regressor(), 80, d=3)
    X = pd.DataFrame(X)
    model = make_regressor().fit(X[at_fit], y)
    np.testing.assert_allclose(model.predict(X[at_predict]), model.predict(X[at_fit]), atol=1e-12)


def test_arrow_index_column_is_ignored():
    X, y = make_customer_data(make_regressor(), 100)
    model = make_regressor().fit(pa.table(X.iloc[np.argsort(y)]), np.sort(y))
    assert [c.name for c in model.columns_ if c.ignored] == ["__index_level_0__"]


@pytest.mark.parametrize("codes", [["01234", "00077", "5", "060"], ["1.50", "2.0", "2.10", "x"]])
def test_categories_match_after_conversion_to_numbers(codes):
    model = make_regressor().fit(pd.DataFrame({"code": np.array(codes)[STEPS]}), STEPS)
    X_test = pd.DataFrame({"code": [float(code) for code in codes[:3]]})
    np.testing.assert_allclose(model.predict(X_test), [0, 1, 2], atol=0.1)


def test_predict_is_invariant_to_time_zone():
    times = pd.Series(pd.date_range("2024-03-01", periods=300, freq="5h", tz="Europe/Paris"))
    model = make_regressor().fit(times.to_frame("at"), np.cos(times.dt.hour / 24 * 2 * np.pi))
    tokyo_times = times.dt.tz_convert("Asia/Tokyo").to_frame("at")
    np.testing.assert_allclose(
        model.predict(tokyo_times), np.cos(times.dt.hour / 24 * 2 * np.pi), atol=0.01
    )


def test_invalid_date_error_names_column_and_row():
    days = pd.date_range("2024-01-01", periods=120).astype(str).tolist()
    days[7] = "soon"
    with assert_input_error("unparsed_dates", column="due", value="soon", rows="row 7"):
        make_regressor().fit(pd.DataFrame({"due": days}), STEPS)


def test_predict_accepts_one_row_and_no_rows(model):
    X, y = make_customer_data(model, 80)
    batch = predict_outputs(model.fit(X, y), X)
    np.testing.assert_allclose(predict_outputs(model, X[5:6]), batch[5:6], atol=1e-10)
    assert predict_outputs(model, X[:0]).shape == batch[:0].shape


@pytest.mark.parametrize("n", [30, 200])
def test_fit_is_invariant_to_row_order(model, n, rng):
    X, y = make_customer_data(model, n)
    rows = rng.integers(n, size=n)  # with duplicates
    sorted_fit = clone(model).fit(X.iloc[np.sort(rows)], y[np.sort(rows)])
    assert_same_predictions(model.fit(X.iloc[rows], y[rows]), sorted_fit, X)


def test_sampled_fit_is_invariant_to_row_order(network):
    X, y = make_numeric_data(network, 6000)
    assert_same_predictions(clone(network).fit(X[::-1], y[::-1]), network.fit(X, y), X[:100])


ROWS = st.lists(
    st.tuples(
        st.none() | st.floats(-1e6, 1e6).map(lambda x: round(x, 3)),
        st.sampled_from([None, "", "a", "b", "01"]),
        st.booleans(),
        st.integers(0, 2),
    ),
    min_size=1,
    max_size=25,
)


@given(ROWS, st.data())
def test_classifier_is_invariant_to_row_order_on_any_small_table(rows, data):
    def fit_rows(rows):
        frame = pd.DataFrame(rows, columns=["number", "text", "flag", "y"])
        return RVFLClassifier(n_hidden=8).fit(frame.drop(columns="y"), frame["y"]), frame

    model, frame = fit_rows(rows)
    np.testing.assert_allclose(model.predict_proba(frame).sum(axis=1), 1)
    assert_same_predictions(
        fit_rows(data.draw(st.permutations(rows)))[0], model, frame, tolerance=1e-6
    )


@given(st.integers(-30, 30), st.floats(-1e3, 1e3))
def test_fit_is_invariant_to_input_units(exponent, shift):
    X, y = make_numeric_data(make_regressor(), 60)
    other = (X + shift) * 10.0**exponent
    np.testing.assert_allclose(
        make_regressor().fit(other, y).predict(other),
        make_regressor().fit(X, y).predict(X),
        atol=1e-6,
    )
