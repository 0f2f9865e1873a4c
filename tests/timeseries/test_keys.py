"""Composite keys, static columns and derived series."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.timeseries.factories import build_next_rows, expect_error, get_values, read_history
from ulmus.timeseries.ids import factorise_keys

KEYS = ["store", "item"]


def make_sales(start="2024-01-01", n_days=4, stores=(2, 1), items=("tea", "rice")):
    days = pd.date_range(start, periods=n_days)
    frame = pd.MultiIndex.from_product([stores, items, days], names=[*KEYS, "ds"]).to_frame(False)
    category = frame["item"].map({"tea": "drink", "rice": "grain", "ale": "beer"})
    return frame.assign(y=frame["store"] * 10.0 + frame["item"].str.len(), category=category)


def get_categories(history):
    column = history.attributes["category"].to_column(np.arange(len(history.panel)))
    return column.fillna("null").tolist()


@pytest.mark.parametrize("n_values", [2, 30])
def test_factorise_keys_matches_sorted_tuples(n_values):
    frame = pd.DataFrame(np.random.default_rng(0).integers(n_values, size=(200, 3)))
    ids, series = factorise_keys(frame, [0, 1, 2])
    rows = list(frame.itertuples(index=False, name=None))
    expected = sorted(set(rows))
    assert ids.names.tolist() == [" / ".join(map(str, row)) for row in expected]
    assert [expected[index] for index in series] == rows


def test_composite_names_are_distinct_for_any_text():
    texts = ["", "a", "/", " /", "/ ", " / ", "a / a", '"', '"/"', '" / "', "a/a", '""']
    frame = pd.MultiIndex.from_product([texts, texts]).to_frame(index=False)
    ids, _ = factorise_keys(frame, [0, 1])
    assert len(set(ids.names)) == len(set(ids.compute_hashes())) == len(frame)


def test_one_element_list_is_that_column():
    frame = make_sales(stores=[1], items=["a/b"])
    history = read_history(frame, id=["item"])
    assert (history.columns.id, history.names.tolist()) == ("item", ["a/b"])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("dtypes", [{}, {"store": "int8", "item": "category"}])
def test_result_keys_keep_dtypes(convert, dtypes):
    frame = convert(make_sales().astype(dtypes))
    history, _ = read_history(frame, id=KEYS).append_frame(make_sales(stores=[3], items=["tea"]))
    result = build_next_rows(history, 1)
    assert type(result) is type(frame)
    if isinstance(frame, pa.Table):
        assert result["store"].type == frame["store"].type
        assert pa.types.is_dictionary(result["item"].type) == bool(dtypes)
        result = result.to_pandas()
    else:
        assert [result[key].dtype for key in KEYS] == [frame[key].dtype for key in KEYS]
    assert list(result["store"]) == [1, 1, 2, 2, 3]
    assert list(result["item"]) == ["rice", "tea", "rice", "tea", "tea"]


def test_append_frame_keeps_attribute_codes():
    history = read_history(make_sales(), id=KEYS, static="category")
    later = make_sales("2024-01-05", 1, stores=[0, 2], items=["ale", "tea"])
    updated, has_changed = history.append_frame(later)
    assert not has_changed
    assert list(updated.attributes) == [*KEYS, "category"]
    for name, attribute in history.attributes.items():
        np.testing.assert_array_equal(updated.attributes[name].codes[:4], attribute.codes)
    assert updated.names.tolist()[3:] == ["2 / tea", "0 / ale", "0 / tea", "2 / ale"]
    assert get_categories(updated)[3:] == ["drink", "beer", "drink", "beer"]
    assert get_values(updated, 3) == [23] * 5


def test_null_key_is_rejected():
    frame = make_sales()
    frame.loc[3, "item"] = None
    with expect_error("missing_time_or_id", column="item", row=3):
        read_history(frame, id=KEYS)


def test_future_with_some_keys_applies_to_all_matching_series():
    history = read_history(make_sales().assign(price=1.0), id=KEYS, known="price")
    plan = pd.DataFrame({"item": ["tea", "ale", "rice"], "ds": "2024-01-05", "price": [2, 3, 4]})
    assert history.get_future_covariates(plan, 1).ravel().tolist() == [4, 2, 4, 2]
    with expect_error("missing_future_rows", mentions=["1 / rice"]):
        history.get_future_covariates(plan[:2], 1)
    with expect_error("missing_columns", mentions=KEYS):
        history.get_future_covariates(plan.drop(columns="item"), 1)


def test_read_compatible_rejects_some_of_the_keys():
    with expect_error("missing_columns", mentions=["store"]):
        read_history(make_sales(), id=KEYS).read_compatible(make_sales().drop(columns="store"))


def test_varying_static_value_is_rejected():
    frame = make_sales()
    frame.loc[1, "category"] = "leaf"
    values = {"series": "2 / tea", "column": "category", "first": "drink", "second": "leaf"}
    with expect_error("varying_static_value", **values):
        read_history(frame, id=KEYS, static="category")


def test_static_without_id_is_rejected():
    with expect_error("static_without_id"):
        read_history(make_sales(stores=[1], items=["tea"])[["ds", "y", "store"]], static="store")


def test_update_fills_omits_and_revises_static_values():
    frame = make_sales(stores=[1])
    frame.loc[1:, "category"] = None
    history = read_history(frame, id=KEYS, static="category")
    assert get_categories(history) == ["null", "drink"]
    later = make_sales("2024-01-05", 1, stores=[1])
    history, _ = history.append_frame(later)
    omitted = later.drop(columns="category")
    for each in (history.append_frame(omitted)[0], history.read_compatible(omitted)):
        assert get_categories(each) == ["grain", "drink"]
    with expect_error("missing_static_columns", mentions=["5 / tea", "category"]):
        history.append_frame(omitted.assign(store=5))
    with expect_error("revised_static_value", series="1 / tea", value="grain", stored="drink"):
        history.append_frame(later.assign(category="grain"))
    revised, has_changed = history.append_frame(later.assign(category="grain"), revise=True)
    assert has_changed
    assert get_categories(revised) == ["grain", "grain"]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_with_series_writes_null_keys_and_static_columns(convert):
    history = read_history(convert(make_sales()), id=KEYS, static="category")
    members = {"store": [-1, 2, -1], "item": [-1, -1, -1], "category": [-1, -1, 1]}
    attributes = {n: history.attributes[n].take_series(np.array(members[n])) for n in members}
    sources = np.array([0, 2, 1])
    derived = history.with_series(
        history.panel.take_series(sources),
        sources,
        attributes,
        ["total", "store 2", "drink"],
        history.future_covariates,
        output_static=["category"],
    )
    result = build_next_rows(derived, 1)
    result = result if isinstance(result, pl.DataFrame) else pl.from_pandas(result)
    assert result.columns == [*KEYS, "category", "ds"]
    assert result["store"].dtype == pl.Int64
    assert result.drop("ds").rows() == [(None, None, None), (2, None, None), (None, None, "drink")]
    assert derived.names.tolist() == ["total", "store 2", "drink"]
