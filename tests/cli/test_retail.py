"""Composite keys, hierarchies, transaction logs, events and anomalies, through files."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from python_calamine import CalamineWorkbook

from ulmus import Forecaster, load, workflows
from ulmus.messages import InputError

DAYS = pd.date_range("2024-01-01", periods=84)
SMALL_MODEL = "--horizon 2 --backbone linear --set lookback=7 --set continuation=none"
KEYS = "--id store --id item --target units"
EVENT_DAYS = pd.to_datetime(["2024-01-10", "2024-02-07", "2024-03-06"])


def make_sales(stores=("007", "NA"), items=(9, 10), days=DAYS):
    """Return a weekly pattern, which is 10 higher in each further series."""
    index = pd.MultiIndex.from_product([stores, items, days], names=["store", "item", "day"])
    sales = index.to_frame(index=False)
    series = np.arange(len(sales)) // len(days)
    return sales.assign(units=10 * (1 + series) + sales["day"].dt.day_of_week)


def read_text_table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def make_receipts(rng, resolution, row_count=2000):
    hours = 24 * rng.integers(0, 60, row_count) + rng.uniform(9, 18, row_count)
    times = (DAYS[0] + pd.to_timedelta(hours, "h")).floor(resolution)
    items = rng.choice(["tea", "rice"], row_count)
    return pd.DataFrame({"time": times, "item": items, "units": rng.integers(1, 4, row_count)})


@pytest.fixture
def sales(ulmus):
    frame = make_sales()
    frame["category"] = frame["item"].map({9: "1.10", 10: "1.1"})
    frame.to_csv("sales.csv", index=False)
    return frame


@pytest.fixture
def fairs(ulmus, rng):
    """Write fairs.csv, with day-first dates: 100 units a day, and 200 on `EVENT_DAYS`."""
    units = rng.normal(100, 2, len(DAYS)) + 100 * DAYS.isin(EVENT_DAYS)
    frame = pd.DataFrame({"day": DAYS, "units": units.round(1)})
    frame.to_csv("fairs.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    pd.DataFrame({"name": "fair", "date": EVENT_DAYS}).to_csv("events.csv", index=False)
    return frame


def test_forecast_matches_api_for_hierarchy(ulmus, sales):
    levels = "--hierarchy total --hierarchy STORE,Category"
    flags = f"--id Store --id ITEM --static CATEGORY {levels} {SMALL_MODEL}"
    result = ulmus(f"forecast sales.csv {flags} -o out.csv --save m")
    model = Forecaster(2, backbone="linear", lookback=7, continuation=None)
    groupings = [[], ["store", "category"]]
    model.fit(sales, id_col=["store", "item"], static="category", hierarchy=groupings)
    table = read_text_table("out.csv")
    assert list(table.columns) == ["store", "item", "category", "day", "forecast"]
    assert_allclose(table["forecast"].astype(float), model.predict()["forecast"])
    assert table.iloc[[0, 6, 8, 10], :4].to_numpy().tolist() == [
        ["007", "9", "1.10", "2024-03-25"],
        ["NA", "10", "1.1", "2024-03-25"],
        ["", "", "", "2024-03-25"],
        ["007", "", "1.10", "2024-03-25"],
    ]
    assert "5 aggregates: the total, 4 by 'store' and 'category'" in result.err
    rows = ulmus("inspect m").out.splitlines()
    expected = ["column,store,id", "column,item,id", "column,category,static"]
    assert {*expected, "hierarchy,total,1 series"} <= set(rows)


def test_outputs_keep_integer_keys_beside_empty_cells(ulmus, sales, monkeypatch):
    ulmus(f"forecast sales.csv {KEYS} --hierarchy store {SMALL_MODEL} --save m -o out.parquet")
    items = pq.read_table("out.parquet")["item"]
    assert (items.type, items.null_count) == (pa.int64(), 4)
    ulmus("predict m -o out.xlsx")
    workbook = CalamineWorkbook.from_path("out.xlsx")
    rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert [rows[1][:2], rows[-1][:2]] == [["007", 9], ["NA", ""]]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = ulmus("predict m").out.splitlines()
    assert lines[2].split()[:3] == ["007", "9", "2024-03-25"]
    assert lines[-1].split()[:2] == ["NA", "2024-03-26"]


def test_backtest_writes_keys_and_times_of_all_levels(ulmus, sales):
    ulmus(f"backtest sales.csv {KEYS} --hierarchy total {SMALL_MODEL} --windows 1 -o out.csv")
    table = read_text_table("out.csv")
    assert table.iloc[-1, :4].tolist() == ["", "", "2024-03-24", "2024-03-22"]
    assert float(table["actual"].iloc[-1]) == sales.loc[sales["day"] == DAYS[-1], "units"].sum()


@pytest.mark.parametrize(
    ("stores", "later_store"),
    [(("007", "7"), "7"), (("1.1", "1.10"), "1.10"), (("NA", "north"), "NA"), ((3, 12), 12)],
)
def test_update_matches_keys_as_written(ulmus, stores, later_store):
    make_sales(stores, days=DAYS[:-1]).to_csv("sales.csv", index=False)
    ulmus(f"forecast sales.csv {KEYS} --hierarchy store {SMALL_MODEL} --save m")
    later = make_sales([later_store], days=DAYS[-1:]).rename(columns=str.upper)
    later.to_csv("later.csv", index=False, sep=";", encoding="utf-8-sig")
    assert "Added 2 new points and 0 new series" in ulmus("update m later.csv").err
    assert load("m").summary()["store"].unique().tolist() == list(stores)


def test_missing_key_error_names_line(ulmus):
    make_sales(("north", "")).to_csv("sales.csv", index=False)
    assert "line 170" in ulmus(f"forecast sales.csv {KEYS} --horizon 2", status=2).err


def test_update_restores_leading_zeros_of_parquet_integers(ulmus):
    make_sales(("007", "008"), days=DAYS[:-1]).to_csv("sales.csv", index=False)
    ulmus(f"forecast sales.csv {KEYS} {SMALL_MODEL} --save m")
    make_sales((7, 8), days=DAYS[-1:]).to_parquet("later.parquet")
    assert "Added 4 new points and 0 new series" in ulmus("update m later.parquet").err


def test_update_reads_static_column_of_new_series(ulmus, sales):
    ulmus(
        f"forecast sales.csv {KEYS} --static category --hierarchy category {SMALL_MODEL} --save m"
    )
    later = make_sales(["007"], [11], DAYS[-3:])
    later.to_csv("later.csv", index=False)
    assert "'category'" in ulmus("update m later.csv", status=2).err
    later.assign(Category="1.10").to_csv("later.csv", index=False)
    ulmus("update m later.csv")
    ulmus("predict m -o out.csv")
    table = read_text_table("out.csv")
    assert set(table.loc[table["item"] == "11", "category"]) == {"1.10"}


def test_future_file_with_one_key_applies_to_all_stores(ulmus, rng):
    sales = make_sales(items=("1.1", "1.10"))
    sales["promo"] = rng.integers(0, 2, len(sales))
    sales.assign(units=sales["units"] + 50 * sales["promo"]).to_csv("sales.csv", index=False)
    plan = make_sales(["all"], ("1.1", "1.10"), DAYS[-2:] + pd.Timedelta(days=2))
    plan.assign(promo=[0, 0, 1, 1])[["item", "day", "promo"]].to_csv("plan.csv", index=False)
    result = ulmus(f"forecast sales.csv {KEYS} --known promo --future plan.csv {SMALL_MODEL}")
    assert_allclose(result.table["forecast"], [10, 11, 70, 71, 30, 31, 90, 91], atol=4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("total", ()),
        ("total,", ("Total",)),
        ("city, state", ("City, State",)),
        ('total,"city, state"', ("Total", "City, State")),
        (["total"], ("Total",)),
    ],
)
def test_read_series_parses_groupings(ulmus, text, expected):
    sales = make_sales().rename(columns={"store": "City, State"})
    sales.assign(Total=sales["item"] % 2).to_csv("sales.csv", index=False)
    keys = ["City, State", "item"]
    data = workflows.read_series("sales.csv", id_col=keys, static="total", hierarchy=[text])
    assert data.arguments["hierarchy"] == (expected,)
    assert ("total_column" in [note.code for note in data.notes]) == (expected == ())


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("shop", "missing_column"),
        ("category", "unknown_hierarchy_column"),
        ("store,item", "no_aggregates"),
        (",", "empty_grouping"),
    ],
)
def test_read_series_rejects_invalid_grouping(sales, text, code):
    with pytest.raises(InputError) as raised:
        workflows.read_series(
            "sales.csv", id_col=["store", "item"], target_col="units", hierarchy=text
        )
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("resolution", "row_count", "given", "expected"),
    [
        ("D", 2000, "", "--duplicates sum"),
        ("s", 2000, "", "--freq D --duplicates sum"),
        ("s", 2000, "--freq D", "--duplicates sum"),
        ("s", 2000, "--duplicates sum", "--freq D"),
        ("min", 2000, "", "--freq D --duplicates sum"),
        ("min", 2000, "--duplicates sum", "--freq D"),
    ],
)
def test_log_error_names_flags_that_fix_it(ulmus, rng, resolution, row_count, given, expected):
    make_receipts(rng, resolution, row_count).to_csv("log.csv", index=False)
    command = f"forecast log.csv --id item {SMALL_MODEL} {given}"
    assert f"add {expected}" in ulmus(command, status=2).err
    table = ulmus(f"{command} {expected}").table
    assert set(table["time"]) == {"2024-03-01", "2024-03-02"}
    assert table["forecast"].mean() == pytest.approx(row_count / 60, rel=0.25)


def test_conflict_error_names_omitted_key(ulmus, sales):
    result = ulmus("forecast sales.csv --id store --target units --horizon 2", status=2)
    assert "pass --id store --id item." in result.err


def test_notes_separate_rows_from_implied_zeros(ulmus, rng):
    sales = make_sales()
    sales["units"] = rng.poisson(0.7, len(sales)) + sales["day"].isin(DAYS[[0, -1]])
    log = sales[sales["units"] > 0]
    log.to_csv("log.csv", index=False)
    command = f"forecast log.csv {KEYS} {SMALL_MODEL}"
    zero_count = len(sales) - len(log)
    notes = ulmus(f"{command} --save m").err
    assert f"{len(log)} points observed, {zero_count} absent and counted as 0" in notes
    assert f"{zero_count} missing" in ulmus(f"{command} --missing unknown").err
    description = ulmus("inspect m").out
    assert f"history,observed,{len(log)}\n" in description
    assert "--missing unknown" in description
    Path("later.csv").write_text("store,item,day,units\nNA,9,2024-03-27,1\n")
    assert "Added 1 new point and 0 new series" in ulmus("update m later.csv").err


def test_events_file_takes_day_order_of_data(ulmus, fairs):
    Path("ambiguous.csv").write_text("Name;Date\nfair;10/01/2024\nfair;07/02/2024\n", "utf-8-sig")
    ulmus(f"forecast fairs.csv {SMALL_MODEL} --events ambiguous.csv --save m")
    assert load("m").events["date"] == ("2024-01-10", "2024-02-07")
    fairs.to_csv("iso.csv", index=False)
    command = f"forecast iso.csv {SMALL_MODEL} --events ambiguous.csv --save iso"
    assert "--date-format '%d/%m/%Y'" in ulmus(command, status=2).err
    ulmus(f"{command} --date-format %d/%m/%Y")
    assert load("iso").events == load("m").events


def test_events_flag_adds_dates_to_saved_model(ulmus, fairs):
    ulmus(f"forecast fairs.csv {SMALL_MODEL} --events events.csv --save m")
    Path("next.csv").write_text("name,date\nFair,2024-03-26 00:30+02:00\n")
    forecasts = ulmus("predict m --events next.csv").table["forecast"]
    assert_allclose(forecasts, [100, 200], atol=15)
    assert_allclose(ulmus("predict m").table["forecast"], [100, 100], atol=15)
    ulmus("update m --events next.csv")
    assert_allclose(ulmus("predict m").table["forecast"], forecasts)
    assert 'event,fair,"4 dates, up to 2024-03-26"' in ulmus("inspect m").out


def test_failed_update_and_predict_leave_events_unchanged(fairs):
    model = Forecaster(2, backbone="linear", lookback=7, continuation=None)
    model = workflows.forecast_file("fairs.csv", model, events="events.csv").model
    expected = dict(vars(model))
    Path("next.csv").write_text("name,date,Days Before\nfair,2024-03-26,\n")
    Path("later.csv").write_text("day,units\n2024-03-24,5\n")
    workflows.predict_file(model, events="next.csv")
    with pytest.raises(InputError) as raised:
        workflows.update_from_file(model, "later.csv", events="next.csv")
    assert raised.value.code == "revised_value"
    assert vars(model) == expected


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("event,date\nfair,2024-01-10\n", "missing_column"),
        ("name,date,day_before\nfair,2024-01-10,1\n", "invalid_event_columns"),
        ("name,date\nfair,2024-01-10\nfair,\n", "missing_event_value"),
        ("name,date\nfair,2024-01-10\nfair,soon\n", "invalid_cell"),
        ("name,date\nfair,2014-01-10\n", "events_out_of_range"),
    ],
)
def test_forecast_file_rejects_invalid_events(fairs, text, code):
    Path("invalid.csv").write_text(text)
    with pytest.raises(InputError) as raised:
        workflows.forecast_file("fairs.csv", Forecaster(2), events="invalid.csv")
    assert raised.value.code == code


def test_events_flag_needs_model_with_events(ulmus, fairs):
    ulmus(f"forecast fairs.csv {SMALL_MODEL} --holidays US --save m")
    assert load("m").holidays == "US"
    with pytest.raises(InputError) as raised:
        workflows.predict_file("m", events="events.csv")
    assert raised.value.code == "events_need_fit"


def test_anomalies_lists_spikes_that_no_event_explains(ulmus, fairs):
    fairs.loc[50, "units"] = 20
    fairs.to_csv("fairs.csv", index=False)
    table = ulmus("anomalies fairs.csv --level 99.9 --plot anomalies.png").table
    assert list(table.columns) == ["series", "day", "actual", "forecast", "lo_99.9", "hi_99.9"]
    assert {"2024-02-07", "2024-02-20", "2024-03-06"} <= set(table["day"])
    assert Path("anomalies.png").stat().st_size
    table = ulmus("anomalies fairs.csv --level 99.9 --events events.csv").table
    assert list(table["day"]) == ["2024-02-20"]


def test_anomalies_writes_header_if_there_are_none(ulmus, sales):
    ulmus(f"anomalies sales.csv {KEYS} --hierarchy total -o none.xlsx")
    assert (
        ulmus(f"anomalies sales.csv {KEYS}").out == "store,item,day,actual,forecast,lo_99,hi_99\n"
    )
