"""Tables and forecasts accept the same values."""

import decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.timeseries.factories import (
    expect_error,
    format_next_times,
    get_values,
    make_ramp,
    read_history,
)
from ulmus.dataframes.parsing import MISSING_VALUE_TOKENS, infer_kind, parse_dates, parse_numbers
from ulmus.tabular import Column

DAYS = pd.date_range("2024-01-25", periods=30)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(f" {token.upper()} ", np.nan) for token in MISSING_VALUE_TOKENS],
        (None, np.nan),
        ("True", 1),
        ("false", 0),
        (" 2.5 ", 2.5),
        ("+1E3", 1000),
        ("0.30000000000000004", 0.1 + 0.2),
        (decimal.Decimal("1.5"), 1.5),
        (pd.Timedelta("1min"), 60),
    ],
)
def test_numbers_have_same_value_in_tables_and_forecasts(value, expected):
    column = pd.Series(["7", value, "9"], dtype=object)
    panel = read_history(make_ramp(DAYS[:3]).assign(y=column, x=column), known="x").panel
    for actual in (parse_numbers(column, "x"), panel.values, panel.covariates[:, 0]):
        assert_array_equal(actual, [7, expected, 9])


@pytest.mark.parametrize("value", ["1_000", "1,5", "3 kg", "2024-01-31", 1j])
def test_invalid_numbers_are_rejected_in_tables_and_forecasts(value):
    column = pd.Series(["7", value, "9"], dtype=object)
    with expect_error("unparsed_numbers", column="y", value=value, rows="row 1"):
        parse_numbers(column, "y")
    with expect_error("unparsed_numbers", column="y", value=value):
        read_history(make_ramp(DAYS[:3]).assign(y=column))


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%Y/%m/%d", "%Y/%m/%d %H:%M", "%Y%m%d"])
def test_dates_have_same_value_in_tables_and_forecasts(date_format):
    column = pd.Series(DAYS.strftime(date_format))
    assert parse_dates(column, "ds").tolist() == DAYS.tolist()
    assert_array_equal(read_history(make_ramp(column)).get_timestamps(0, np.arange(30)), DAYS)


def test_parse_dates_rejects_numbers():
    with expect_error("unparsed_dates", value=20240131):
        parse_dates(pd.Series([20240131]), "day")


@pytest.mark.parametrize("separator", ["", " "])
def test_mixed_offsets_give_utc_in_tables_and_local_time_in_forecasts(separator):
    column = pd.Series([f"2024-03-30 09:00{separator}+01:00", f"2024-03-31 09:00{separator}+02:00"])
    assert parse_dates(column, "ds").dt.hour.tolist() == [8, 7]
    assert format_next_times(read_history(make_ramp(column)), 1) == ["2024-04-01 09:00:00"]


def test_missing_token_in_date_column_is_missing_in_tables_and_forecasts():
    frame = pd.DataFrame({"ds": ["2024-01-01", "NA", "2024-01-02"], "y": ["1", "n/a", "2"]})
    assert parse_dates(frame["ds"], "ds").isna().tolist() == [False, True, False]
    history = read_history(frame)
    assert get_values(history) == [1, 2]
    assert [note.code for note in history.notes] == ["blank_rows"]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (DAYS.strftime("%Y/%m/%d"), "date"),
        (["2024/1/5", "2024-1-6", "NA"], "date"),
        ([*DAYS.strftime("%Y-%m-%d"), "soon"], "date"),
        ([*DAYS.strftime("%Y/%m/%d"), "soon"], "text"),
        (["1234/56/78", "2345/67/89"], "text"),
        (["2010/11", "2011/12"], "text"),
        (["2024-01", "2024-02"], "text"),
        (DAYS.strftime("%Y%m%d"), "text"),
    ],
)
def test_infer_kind_recognises_only_complete_valid_dates(values, kind):
    assert infer_kind(pd.Series(values), "x") == kind


def test_column_saved_as_text_stays_text():
    column = Column("day", "text")
    assert column.parse(pd.Series(["2024/01/31"])).categories.tolist() == ["", "2024/01/31"]


def test_forecast_keeps_tokens_as_ids_and_categories():
    frame = make_ramp(DAYS[:2]).assign(unique_id="NA", open=["true", "false"])
    history = read_history(frame, known="open")
    assert history.names.tolist() == ["NA"]
    assert history.panel.covariates.tolist() == [[0, 1], [1, 0]]
