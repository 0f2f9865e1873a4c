"""Reading the training frame: column roles, values, covariates and the extent of each series."""

import numpy as np
import pandas as pd
import pytest

from tests.timeseries.factories import (
    expect_error,
    format_next_times,
    get_values,
    make_ramp,
    make_shops,
    make_weekly_pattern,
    read_history,
)
from ulmus.store import has_same_encoding
from ulmus.timeseries import ColumnRoles, History
from ulmus.timeseries.ids import SeriesIds


@pytest.mark.parametrize("ids", [["a", "b"], [1, 2], pd.Categorical(["a", "b"], ["b", "a"])])
def test_from_frame_infers_long_layout(ids):
    base = make_shops()
    frame = pd.DataFrame({"sold": base["y"].astype(int), "shop": 0, "when": base["ds"]})
    frame["shop"] = pd.Series(ids).repeat(6).array
    for data in (frame, frame.set_index(["shop", "when"])["sold"]):
        history = read_history(data[::-1])
        assert history.columns == ColumnRoles("when", "sold", "shop")
        assert get_values(history, 1) == list(range(101, 107))


def test_wide_frame_keeps_column_order_and_repeats_covariates():
    frame = pd.DataFrame({"z": [1, 2], "a": [None, 4], "note": ["x", "y"], "heat": [8, 9]})
    history = read_history(frame.set_axis(pd.date_range("2024", periods=2)), known="heat")
    assert history.names.tolist() == ["z", "a"]
    assert history.panel.values.tolist() == [1, 2, 4]
    assert history.panel.covariates.tolist() == [[8], [9], [9]]
    (note,) = history.notes
    assert (note.code, note.values["names"]) == ("ignored_columns", "'note'")


@pytest.mark.parametrize(
    "data",
    [
        make_shops(),
        make_weekly_pattern().set_index("ds")["y"].rename_axis(None),
        pd.Series([1, 2, 3]),
    ],
)
def test_inferred_roles_read_same_frame_again(data):
    history = read_history(data)
    assert has_same_encoding(History.from_frame(data, history.columns).panel, history.panel)


def test_from_frame_ignores_columns_without_role():
    frame = make_shops().assign(leak=lambda f: 3 * f["y"])
    assert has_same_encoding(
        read_history(frame).panel, read_history(make_shops().drop(columns="price")).panel
    )


def test_id_hashes_depend_only_on_id():
    both = read_history(make_shops())
    alone = read_history(make_shops()[6:])
    assert both.panel.id_hashes.dtype == np.uint64
    assert both.panel.id_hashes[0] != both.panel.id_hashes[1] == alone.panel.id_hashes[0]


def test_id_hashes_keep_values_of_model_file_format():
    expected = [13950350942979735504, 16908809132758853863, 639464881952108352]
    assert SeriesIds.from_names(["a", "é", "7"]).compute_hashes().tolist() == expected
    for number in (7, 7.0):
        assert SeriesIds.from_names([number]).compute_hashes().tolist() == expected[2:]


def test_large_integer_values_keep_precision():
    values = [10**9, 10**9 + 10]
    assert get_values(read_history(make_ramp([0, 1]).assign(y=values))) == values


def test_identical_rows_are_deduplicated():
    frame = make_weekly_pattern().assign(weekday=lambda f: f["ds"].dt.day_name())
    assert get_values(read_history(pd.concat([frame, frame]))) == frame["y"].tolist()


@pytest.mark.parametrize(("rule", "expected"), [("sum", 12), ("mean", 4), ("last", 10)])
def test_conflicting_rows_require_duplicates_rule(rule, expected):
    frame = pd.concat([make_shops(), make_shops()[:1], make_shops()[:1].assign(y=10)])
    with expect_error(
        "conflicting_rows",
        detail="(1 and 10)",
        location="'a' at 2024-01-01",
        mentions=["duplicates"],
    ):
        read_history(frame)
    assert get_values(read_history(frame, duplicates=rule))[:2] == [expected, 2]


def test_series_have_individual_ends():
    months = pd.date_range("2000", periods=60, freq="MS")
    wide = pd.DataFrame({"a": 1.0, "b": np.where(months.year < 2003, 2.0, np.nan)}, months)
    long = wide.rename_axis("ds").melt(ignore_index=False).dropna()
    for frame in (wide, long):
        assert format_next_times(read_history(frame), 1) == ["2005-01-01", "2003-01-01"]


def test_few_trailing_missing_values_are_kept():
    frame = make_weekly_pattern()
    frame.loc[68:, "y"] = np.nan
    history = read_history(frame)
    assert get_values(history)[-3:] == [50, None, None]
    assert format_next_times(history, 1) == ["2024-03-11"]


def test_empty_series_is_skipped_with_note():
    history = read_history(make_shops().assign(y=[np.nan] * 6 + [1] * 6))
    assert history.names.tolist() == ["b"]
    (note,) = history.notes
    assert (note.code, note.values["names"]) == ("skipped_series", "'a'")


def test_leading_zeros_before_known_covariate_are_dropped():
    frame = make_ramp(range(5)).assign(y=[0, 0, 0, 2, 0], price=[None, None, 1, 1, None])
    history = read_history(frame, known="price")
    assert get_values(history) == [0, 2, 0]
    (note,) = history.notes
    assert (note.code, note.values["names"]) == ("trimmed_leading_zeros", "'y'")
    assert history.append_frame(frame)[1] is False
    assert get_values(read_history(frame, past="price")) == [0, 0, 0, 2, 0]
    assert get_values(read_history(frame.assign(price=np.nan), known="price")) == [0, 0, 0, 2, 0]
    assert get_values(read_history(frame.assign(y=[0, 3, 0, 2, 0]), known="price")) == [3, 0, 2, 0]


def test_text_and_boolean_covariates_are_encoded():
    frame = make_ramp(range(3)).assign(event=["fair", None, "derby"], closed=[True, None, False])
    history = read_history(frame, past="closed", known="event")
    assert (history.known_sources, history.past_sources) == (("event", "event"), ("closed",))
    np.testing.assert_array_equal(history.panel.covariates, [[0, 1, 1], [0, 0, np.nan], [1, 0, 0]])


def test_covariate_categories_are_capped():
    history = read_history(
        make_ramp(range(99)).assign(x=[f"category {i}" for i in range(99)]), known="x"
    )
    assert len(history.known_sources) == 16


@pytest.mark.parametrize(
    "data", [make_shops(), make_weekly_pattern().set_index("ds").assign(price=1.0, z=2.0)]
)
def test_from_frame_neither_modifies_nor_aliases_data(data):
    before = data.copy()
    panel = read_history(data, known="price").panel
    panel.values[:] = panel.covariates[:] = -1
    pd.testing.assert_frame_equal(data, before)


def make_shops_with(column, value):
    """Return the shops with `value` in the row of series b at 2024-01-02."""
    frame = make_shops().astype({column: float if isinstance(value, float) else object})
    frame.loc[7, column] = value
    return frame


def make_wide_shop_with(column, value):
    return make_shops_with(column, value)[6:].rename(columns={"ds": "t"}).drop(columns="unique_id")


@pytest.mark.parametrize(
    ("data", "known", "code", "values"),
    [
        (make_shops_with("y", np.inf), None, "infinite_value", {"column": "y"}),
        (make_shops_with("y", "many"), None, "unparsed_numbers", {"column": "y", "value": "many"}),
        (
            make_shops_with("price", "free"),
            "price",
            "unparsed_numbers",
            {"column": "price", "value": "free"},
        ),
        (
            make_wide_shop_with("y", "many"),
            None,
            "unparsed_numbers",
            {"column": "y", "value": "many"},
        ),
        (make_wide_shop_with("price", -np.inf), None, "infinite_value", {"column": "price"}),
    ],
)
def test_from_frame_locates_invalid_number(data, known, code, values):
    subject = "series 'b'" if "unique_id" in data else "the row"
    with expect_error(code, rows=f"{subject} at 2024-01-02", **values):
        read_history(data, known=known)


@pytest.mark.parametrize(
    ("data", "code", "values"),
    [
        (make_shops_with("ds", "soon"), "unparsed_timestamps", {"column": "ds", "value": "soon"}),
        (make_shops_with("ds", None), "missing_time_or_id", {"row": 7, "column": "ds"}),
        (make_shops_with("ds", "NA"), "missing_time_or_id", {"row": 7, "column": "ds"}),
        (
            make_shops_with("unique_id", None),
            "missing_time_or_id",
            {"row": 7, "column": "unique_id"},
        ),
        (make_shops().drop(columns="ds"), "no_time_column", {"mentions": ["time_col"]}),
        (
            make_shops().rename(columns={"y": "sold"}),
            "ambiguous_target_column",
            {"names": "'sold', 'price'", "mentions": ["target_col"]},
        ),
        (make_shops().assign(y=np.nan), "no_values", {"names": "'a', 'b'"}),
        (make_shops()[:0], "no_rows", {}),
        (make_shops(1), "unknown_frequency", {"mentions": ["freq="]}),
        (
            make_shops().rename(columns={"unique_id": "hour"}),
            "split_time_columns",
            {"id_col": "hour"},
        ),
        (make_ramp(pd.date_range("2024", periods=3, freq="ns")), "submicrosecond_times", {}),
        (make_ramp([0.5, 1.0]), "fractional_time", {"value": 0.5}),
        (np.arange(3), "unsupported_data_type", {"mentions": ["pandas.Series"]}),
    ],
)
def test_from_frame_rejects_invalid_data(data, code, values):
    with expect_error(code, **values):
        read_history(data)


@pytest.mark.parametrize(
    ("arguments", "code", "values"),
    [
        ({"known": "cost"}, "missing_columns", {"names": "'cost'"}),
        ({"target": "y", "known": "y"}, "conflicting_column_roles", {"column": "y"}),
        ({"time": ["unique_id", "price"]}, "invalid_parameter", {"parameter": "time_col"}),
        ({"duplicates": "max"}, "invalid_parameter", {"mentions": ["duplicates='max'"]}),
    ],
)
def test_from_frame_rejects_invalid_parameter(arguments, code, values):
    with expect_error(code, **values):
        read_history(make_shops(), **arguments)
