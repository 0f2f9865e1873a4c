import datetime as dt
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ulmus import RVFLClassifier, load

FIT_FLAGS = "--model rvfl --set n_hidden=16 -o m"
FAST_FLAGS = "--horizon 3 --set backbone=linear --set lookback=7 --set continuation=none"


def predict_text(ulmus, text, flags=""):
    Path("new.csv").write_text(text)
    return ulmus(f"predict m new.csv {flags}").table["prediction"].tolist()


def test_conventions_survive_load_and_save(ulmus, houses):
    houses["day"] = pd.date_range("2024-01-01", periods=len(houses))
    houses.loc[:5, "size"] = -200
    houses.to_csv("h.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    ulmus(f"fit h.csv --target PRICE --na=-200 {FIT_FLAGS}")
    load("m").save("m")
    rows = pd.DataFrame({"size": [51.25, None], "district": "01234", "day": "2024-02-01"})
    expected = pytest.approx(load("m").predict(rows))
    text = "Size;DISTRICT;Day\n51,250;01234;01/02/2024\n-200;01234;01/02/2024\n"
    assert predict_text(ulmus, text) == expected
    assert predict_text(ulmus, rows.to_csv(index=False)) == expected
    assert "reading flag,na,-200" in ulmus("inspect m").out


def test_predict_requires_decimal_flag_for_other_dialect(ulmus, houses):
    ulmus(f"fit houses.csv --target price {FIT_FLAGS}")
    Path("new.csv").write_text(text := "size;district\n51,250;01234\n")
    assert "--decimal ','" in ulmus("predict m new.csv", status=2).err
    assert predict_text(ulmus, text, "--decimal ,") == predict_text(
        ulmus, text.replace(",250", ".25")
    )


def test_predict_matches_categories_case_insensitively(ulmus, houses):
    houses.replace({"01234": "north", "56789": "south"}).to_csv("h.csv", index=False)
    ulmus(f"fit h.csv --target price {FIT_FLAGS}")
    north, south = predict_text(ulmus, "size,district\n50,NORTH \n50,South\n")
    assert north - south == pytest.approx(60, abs=8)


def test_headerless_file_may_omit_target(ulmus, fruit):
    fruit[["kind", "a", "b"]].to_csv("f.csv", index=False, header=False)
    assert "--no-header" in ulmus("fit f.csv --target kind", status=2).err
    ulmus(f"fit f.csv --no-header --target column_1 {FIT_FLAGS}")
    assert predict_text(ulmus, "0.7,0.7\n-0.7,0.7\n") == ["apple", "pear"]
    assert predict_text(ulmus, "pear,0.7,0.7\n") == ["apple"]
    Path("new.csv").write_text("0.7\n")
    assert "reads 3, or 2 without" in ulmus("predict m new.csv", status=2).err


def test_forecaster_stores_merged_times_and_na_flag(ulmus, rng):
    times = pd.date_range("2024-01-30", periods=72, freq="h")
    values = rng.uniform(1, 9, len(times)).round(1)
    values[10:15] = -200
    columns = {"Date": times.strftime("%d/%m/%Y"), "Time": times.strftime("%H.%M.%S"), "CO": values}
    pd.DataFrame(columns).to_csv("air.csv", sep=";", decimal=",", index=False)
    assert "--na=-200" in ulmus(f"forecast air.csv {FAST_FLAGS}", status=2).err
    assert "72 points observed" in ulmus(f"forecast air.csv --na= {FAST_FLAGS}").err
    assert "67 points observed" in ulmus(f"forecast air.csv --na=-200 {FAST_FLAGS} --save m").err
    Path("new.csv").write_text(
        "date;time;co\n02/02/2024;00.00.00;-200\n02/02/2024;01.00.00;1,250\n"
    )
    assert "1 new point" in ulmus("update m new.csv").err
    assert load("m").summary()["last_value"].tolist() == [1.25]
    assert ulmus("predict m").table["Date"][0] == "2024-02-02 02:00:00"


@pytest.mark.parametrize(
    "columns",
    [
        lambda day: {"Year": day.year, "Month": day.month_name(), "Day": day.day},
        lambda day: {"date": (day - pd.Timestamp("1899-12-30")).days},
        lambda day: {"time": day.strftime("%Y%m%d")},
        lambda day: {"DS": day, "other": 5},
    ],
)
def test_time_notations_work_in_forecast_and_update(ulmus, week, columns):
    frame = pd.DataFrame({**columns(pd.DatetimeIndex(week["day"])), "Y": week["sales"]})
    frame[:-1].to_csv("a.csv", index=False)
    frame[-1:].to_csv("b.csv", index=False)
    ulmus(f"forecast a.csv {FAST_FLAGS} --save m")
    ulmus("update m b.csv")
    table = ulmus("predict m").table
    assert len(table) == 3
    assert table.iloc[0, 1:].tolist() == ["2024-03-11", pytest.approx(10, abs=1)]


def test_year_and_month_are_not_merged_with_full_timestamp(ulmus, week):
    week.assign(day=week["day"] + pd.Timedelta("9h"), year=2024, month=1).rename(
        columns={"day": "when"}
    ).to_csv("a.csv", index=False)
    assert (
        ulmus(f"forecast a.csv --target sales {FAST_FLAGS}")
        .table["when"][0]
        .startswith("2024-03-11")
    )


def test_integer_hours_are_merged_with_dates(ulmus):
    times = pd.date_range("2024-01-01", periods=48, freq="h")
    pd.DataFrame({"day": times.date, "hr": times.hour + 1, "n": 5}).to_csv("a.csv", index=False)
    assert ulmus(f"forecast a.csv {FAST_FLAGS}").table["day"][0] == "2024-01-03 01:00:00"


def test_forecast_reads_standard_input(ulmus, week, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path("week.csv").read_bytes())))
    assert ulmus(f"forecast - {FAST_FLAGS}").out == ulmus(f"forecast week.csv {FAST_FLAGS}").out


@pytest.mark.parametrize(
    "labels",
    [
        pd.to_datetime(["2024-01-31", "2024-02-29"]),
        pd.to_datetime(["2024-01-31", "2024-07-31"]).tz_localize("Europe/Paris"),
        pd.Index([dt.date(2024, 1, 31), dt.date(2024, 2, 29)]),
        pd.IntervalIndex.from_breaks([0, 2.5, 5]),
        pd.period_range("2024Q1", periods=2, freq="Q"),
        pd.Index([False, True]),
    ],
    ids=["times", "zoned", "days", "intervals", "periods", "booleans"],
)
def test_labels_of_any_type_are_scored_and_updated(ulmus, fruit, labels):
    y = pd.Series(labels[(fruit.pop("kind") == "pear").astype(int)], name="label")
    model = RVFLClassifier(n_hidden=16).fit(fruit, y)
    model.save("m")
    fruit.assign(label=y).to_csv("more.csv", index=False)
    result = ulmus("predict m more.csv")
    assert f"accuracy {model.score(fruit, y):.4g}" in result.err
    assert set(result.table["prediction"]) == set(result.table["label"])
    assert "New classes" not in ulmus("update m more.csv").err
    expected = model.partial_fit(fruit, y).predict_proba(fruit)
    np.testing.assert_allclose(load("m").predict_proba(fruit), expected)
