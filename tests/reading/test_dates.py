import pandas as pd
import pytest

from tests.reading.assertions import expect_error


@pytest.mark.parametrize(
    ("cells", "times"),
    [
        (["2024-01-31", "2024-02-01T10:30:15.5"], ["2024-01-31", "2024-02-01 10:30:15.5"]),
        (["1990/1/1 0:00", "1990/1/2 13:05"], ["1990-01-01", "1990-01-02 13:05"]),
        (["1949-01", "1949-02"], ["1949-01-01", "1949-02-01"]),
        (["01/02/2024", "31/01/2024"], ["2024-02-01", "2024-01-31"]),
        (["1/2/24", "1/31/24 3:05 PM"], ["2024-01-02", "2024-01-31 15:05"]),
        (["01.02.2024"], ["2024-02-01"]),
        (["31 Jan 2024", "5-Feb-24", "March 3, 2024"], ["2024-01-31", "2024-02-05", "2024-03-03"]),
        (["2024Q1", "2024-Q2", "Q4 2024"], ["2024-01-01", "2024-04-01", "2024-10-01"]),
        (["2024M02", "2024 Mar", "2025-W01"], ["2024-02-01", "2024-03-01", "2024-12-30"]),
        (["3. März 2024", "Mai 2024", "Okt. 2024"], ["2024-03-03", "2024-05-01", "2024-10-01"]),
        (["Dezember 2023", "Januar 2024", "Mrz-24"], ["2023-12-01", "2024-01-01", "2024-03-01"]),
        (["Nov-23", "Dec-23", "Jan-24"], ["2023-11-01", "2023-12-01", "2024-01-01"]),
        (["Mon, 1 Jan 2024 10:00 GMT"], ["2024-01-01 10:00Z"]),
        (["Friday, March 1st, 2024", "02MAR2024"], ["2024-03-01", "2024-03-02"]),
        (["2024年1月31日", "1. 2. 2024 24:00"], ["2024-01-31", "2024-02-02"]),
        (["Jan 2024", "", "02/2024"], ["2024-01-01", None, "2024-02-01"]),
        (["2024-03-31T01:00+01:00", "2024-03-31T01:00Z"], ["2024-03-31 0:00Z", "2024-03-31 1:00Z"]),
    ],
)
def test_dates_are_parsed_in_each_notation(read_column, cells, times):
    assert read_column(*cells).tolist() == [pd.Timestamp(time) for time in times]


def test_ambiguous_day_order_is_rejected(read_column):
    with expect_error("ambiguous_day_order", line=3, value="01/02/2024"):
        read_column("01/01/2024", "01/02/2024")


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-04-29", "2024-04-30", "2024-04-31"],
        ["13/01/2024", "14/01/2024", "01/15/2024"],
        ["2024-04-29 10:00", "2024-04-29 25:00"],
    ],
)
def test_invalid_last_date_is_located(read_column, cells):
    with expect_error("invalid_cell", line=len(cells) + 1, value=cells[-1]) as raised:
        read_column(*cells)
    assert raised.value.values["reason"].values["kind"] == "date"


def test_date_format_option_resolves_an_ambiguous_date(read_column):
    assert read_column("01/02/2024", date_format="%m/%d/%Y")[0] == pd.Timestamp("2024-01-02")
    assert read_column("01/02/2024 9:00", date_format="%d/%m/%Y")[0] == pd.Timestamp(
        "2024-02-01 9:00"
    )
    assert read_column("31012024", date_format="%d%m%Y")[0] == pd.Timestamp("2024-01-31")
    assert read_column("2024", "5871", date_format="%Y").tolist() == [2024, 5871]


@pytest.mark.parametrize(
    "content",
    [
        "Date,Time\n2024-01-31,18:00\n",
        "Time,y,Date\n6:00 PM,1,1/31/2024\n",
        "Date;Time\n31/01/2024;18.00.00\n",
        "Date,start_time,Start Date,Time\n2024-01-31,3:00,2020-01-01,18:00:00\n",
    ],
)
def test_date_and_time_columns_are_merged(read_content, content):
    frame = read_content(content)
    assert frame["Date"][0] == pd.Timestamp("2024-01-31 18:00")
    assert "Time" not in frame


@pytest.mark.parametrize("name", ["Sunrise", "Lap time"])
def test_unrelated_time_column_is_not_merged(read_content, name):
    frame = read_content(f"Date,{name}\n2024-01-31,6:30\n")
    assert frame.iloc[0].tolist() == [pd.Timestamp("2024-01-31"), 6.5]


@pytest.mark.parametrize(
    ("number", "time"),
    [
        ("45322", "2024-01-31"),
        ("45322.04167", "2024-01-31 01:00"),
        ("20240131", "2024-01-31"),
        ("202401", "2024-01-01"),
        ("1706662801", "2024-01-31 01:00:01"),
        ("1706662801500", "2024-01-31 01:00:01.5"),
    ],
)
def test_numeric_dates_require_a_date_column_name(read_content, number, time):
    frame = read_content(
        f"OrderDate,price,Sales to date\n{number},{number},{number}\n,1,{number}\n"
    )
    assert frame.iloc[0].tolist() == [pd.Timestamp(time), float(number), float(number)]
    assert frame["OrderDate"][1] is pd.NaT


def test_steps_and_years_stay_numbers(read_content):
    assert read_content("day,date\n1,2023\n2,2024\n").to_numpy().tolist() == [[1, 2023], [2, 2024]]


def test_day_order_is_detected_from_another_column(read_content):
    assert read_content("a,b\n01/02/2024,31/01/2024\n")["a"][0] == pd.Timestamp("2024-02-01")


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y"])
def test_day_order_is_detected_from_monthly_dates(read_column, date_format):
    months = pd.date_range("2023-01-01", periods=24, freq="MS")
    assert read_column(*months.strftime(date_format)).tolist() == months.tolist()


def test_kw_labels_are_quarters_or_weeks_by_their_values(read_column):
    assert read_column("1995KW04", "1996KW01").dt.month.tolist() == [10, 1]
    assert read_column("1995KW04", "1995KW05").dt.day.tolist() == [23, 30]
    with expect_error("ambiguous_period", line=2, value="1995KW01"):
        read_column("1995KW01", "1996KW01")


def test_dutch_year_among_quarters_is_rejected(read_column):
    with expect_error("invalid_cell", line=4, value="1995JJ00"):
        read_column("1995KW03", "1995KW04", "1995JJ00")
