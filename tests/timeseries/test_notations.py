"""Period labels, time ranges and periods across columns, in frames and in files."""

import numpy as np
import pandas as pd
import pytest

from tests.timeseries.factories import (
    build_next_rows,
    expect_error,
    format_next_times,
    get_values,
    make_ramp,
    read_history,
)
from ulmus import read_table
from ulmus.dataframes.parsing import infer_kind
from ulmus.reading import read_raw_table
from ulmus.workflows.series import read_later_file, read_series

QUARTERS = pd.date_range("1995", periods=40, freq="QS")
WEEKS = pd.date_range("2020-06-01", periods=40, freq="W-MON")  # 2020 has a week 53
HOURS = pd.date_range("2024-01-31", periods=40, freq="h")
MONTHS = pd.date_range("1968", periods=40, freq="MS")
# The times, and their format. `start` and `end` are the bounds of a step.
NOTATIONS = [
    *((QUARTERS, f"{{start:{text}}}") for text in ("%YQ%q", "%Y-Q%q", "Q%q %Y", "%Y q%q", "%Y%q")),
    *((QUARTERS, f"{{start:{text}}}") for text in ("%qQ%y", "Q%q-%y", "%qQ %Y", "Quarter %q %Y")),
    *((WEEKS, f"{{start:{text}}}") for text in ("%G%V", "%G-W%V", "%GW%V", "W%V %G", "%G-W%V-1")),
    *((MONTHS, f"{{start:{text}}}") for text in ("%Y%m", "%b-%y", "%d.%m.%y", "%Y%m%d")),
    *((QUARTERS, f"{{start:{text}}}") for text in ("FY%Y Q%q", "Q%q FY%y", "FY%yQ%q", "%Y-T%q")),
    *((QUARTERS, f"{{start:{text}}}") for text in ("%YKW0%q", "%Y kw%q", "KW%q %Y")),
    *((WEEKS, f"{{start:{text}}}") for text in ("%GKW%V", "KW %V/%G")),
    (MONTHS, "{start:%YMM%m}"),
    (pd.date_range("1977", periods=40, freq="YS"), "{start:%YJJ00}"),
    *((WEEKS, f"{{start:{text}}}") for text in ("%G-%V", "%V/%G", "%G.%V")),
    *((MONTHS, f"{{start:{text}}}") for text in ("%m.%Y", "%d/%m/%y", "%m/%d/%Y")),
    (pd.date_range("2018-06-04", periods=40, freq="W-MON"), "{start:%Y%W}"),  # has a week 53
    (pd.date_range("1977", periods=40, freq="YS"), "{start:%Y}/{end:%y}"),  # 2011/12 is no month
    (pd.date_range("1977", periods=40, freq="YS"), "{start:%Y}-{end:%Y}"),
    (WEEKS, "{start:%Y-%m-%d}/{end:%Y-%m-%d}"),
    (WEEKS, "{start:%d/%m/%Y} - {end:%d/%m/%Y}"),
    (HOURS, "{start:%Y-%m-%d %H:%M} - {end:%H:%M}"),
    (HOURS, "{start:%Y-%m-%d %H:%M}-{end:%H:%M}"),
    (HOURS, "{start:%d.%m.%Y %H:%M} - {end:%d.%m.%Y %H:%M}"),
    (HOURS, "{start:%d/%m/%Y %H:%M:%S} \u2013 {end:%d/%m/%Y %H:%M:%S} (CET/CEST)"),
]


@pytest.fixture(params=["frame", "file"])
def read_in_parts(request, tmp_path):
    """Return a function that reads a frame and appends others, in memory or through CSV files."""

    def read_frames(first, *others):
        path = tmp_path / "series.csv"
        is_file = request.param == "file"
        first.to_csv(path, index=False)
        data = read_series(path) if is_file else None
        history = data.history if is_file else read_history(first)
        for frame in others:
            frame.to_csv(path, index=False)
            later = read_later_file(path, history, data.conventions) if is_file else frame
            history, _ = history.append_frame(later)
        return history

    return read_frames


@pytest.mark.parametrize(("times", "template"), NOTATIONS, ids=[case[1] for case in NOTATIONS])
def test_notation_is_read_at_fit_and_update(read_in_parts, times, template):
    labels = [
        template.replace("%q", str(start.quarter)).format(start=start, end=start + times.freq)
        for start in times
    ]
    frame = make_ramp(labels)
    history = read_in_parts(frame[:35], frame[35:39])
    assert get_values(history) == list(range(39))
    assert build_next_rows(history, 1)["ds"].tolist() == [times[39]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["2023-H1", "2023-H2", "2024-H1", "2024-H2"], "2025-01-01"),
        (["Jul-Sep 2023", "Oct-Dec 2023", "Jan-Mar 2024", "Apr-Jun 2024"], "2024-07-01"),
        ([201451, 201452, 201453, 201501, 201502], "2015-01-18"),  # epidemiological weeks
        (["2009/10", "2010/11", "2011/12"], "2012-01-01"),
        ([100 * year + period for year in (2023, 2024) for period in range(1, 14)], "202501"),
        ([100 * year + month for year in (98, 99, 0, 1) for month in range(1, 13)], "201"),
    ],
)
def test_period_labels_are_consecutive(read_in_parts, labels, expected):
    frame = pd.DataFrame({"period": labels, "units": np.arange(float(len(labels)))})
    history = read_in_parts(frame[:-1], frame[-1:])
    assert get_values(history) == frame["units"].tolist()
    assert format_next_times(history, 1) == [expected]
    assert format_next_times(history.read_compatible(frame[-1:]), 1) == [expected]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["2023KW02", "2023KW03", "2023KW04", "2024KW01", "2024KW02"], "2024-07-01"),
        (["2023KW50", "2023KW51", "2023KW52", "2024KW01", "2024KW02"], "2024-01-15"),
    ],
    ids=["quarters", "weeks"],
)
def test_later_kw_label_has_the_training_meaning(read_in_parts, labels, expected):
    frame = make_ramp(labels)
    assert format_next_times(read_in_parts(frame[:-1], frame[-1:]), 1) == [expected]


def test_ambiguous_kw_labels_are_rejected(read_in_parts):
    with expect_error("ambiguous_period", value="2024KW01", mentions=["2024Q1", "2024-W01"]):
        read_in_parts(make_ramp([f"2024KW0{number}" for number in range(1, 5)]))


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(("n_months", "freq"), [(0, "QS"), (12, "MS")])
def test_dutch_totals_of_shorter_periods_are_skipped(tmp_path, n_months, freq, is_wide):
    parts = [f"MM{month + 1:02}" for month in range(n_months)]
    parts += ["KW01", "KW02", "KW03", "KW04", "JJ00"]
    labels = [f"{year}{part}" for year in (1995, 1996, 1997) for part in parts]
    frame = pd.DataFrame({"Regio": ["Noord", "Zuid"]} | dict.fromkeys(labels, 1.5))
    frame = frame if is_wide else frame.melt("Regio", var_name="Perioden")
    frame.to_csv(path := tmp_path / "series.csv", index=False)
    history = read_series(path).history
    assert get_values(history, 1) == [1.5] * 3 * (n_months or 4)
    assert history.axis.freq.startswith(freq)
    assert format_next_times(history, 1) == ["1998-01-01"] * 2


def test_step_indices_of_the_model_are_not_dates_in_later_data():
    history = read_history(make_ramp(np.arange(202390, 202401)))
    later = make_ramp([202401, 202402, 202403])
    assert format_next_times(history.append_frame(later)[0], 1) == ["202404"]
    assert format_next_times(history.read_compatible(later), 1) == ["202404"]


def test_period_beyond_the_year_is_rejected():
    history = read_history(make_ramp([*range(202301, 202314), *range(202401, 202405)]))
    assert history.count_steps_before(202402).tolist() == [14]
    with expect_error("unparsed_timestamps", value=202414):
        history.append_frame(make_ramp([202414]))


@pytest.mark.parametrize(("name", "n_rows"), [("week", 5), ("period", 20), ("date", 20)])
def test_later_week_number_is_not_a_month(read_in_parts, name, n_rows):
    weeks = pd.date_range(end="2024-01-29", periods=n_rows, freq="W-MON").strftime("%G%V")
    frame = pd.DataFrame({name: weeks.astype(int), "units": np.arange(float(n_rows))})
    history = read_in_parts(frame[:-1], frame[-1:])
    assert format_next_times(history, 1) == ["2024-02-05"]
    assert history.count_steps_before(202403).tolist() == [n_rows - 3]


def test_week_53_of_a_52_week_year_is_rejected():
    with expect_error("unparsed_timestamps", value=202253):
        read_history(make_ramp([202251, 202252, 202253, 202301]))


@pytest.mark.parametrize("start", [1, 85, 1990, 20241, 200000, 200040, 20240125])
def test_step_indices_stay_integers(start):
    assert format_next_times(read_history(make_ramp(start + np.arange(30))), 1) == [str(start + 30)]


def test_ambiguous_day_order_is_rejected_in_a_frame():
    with expect_error("ambiguous_day_order", value="01/02/2024"):
        read_history(make_ramp(["01/01/2024", "01/02/2024"]))


def test_negative_utc_offset_is_not_a_range():
    times = pd.date_range("2024-01-01", periods=30, freq="h").strftime("%Y-%m-%d %H:%M-05:00")
    assert format_next_times(read_history(make_ramp(times)), 1) == ["2024-01-02 06:00:00-05:00"]


def test_column_of_time_ranges_is_joined_to_the_dates(tmp_path):
    ranges = [f"{time:%H:%M} - {time + HOURS.freq:%H:%M}" for time in HOURS]
    pd.DataFrame({"Date": HOURS.date, "Time": ranges, "load": 1.0}).to_csv(tmp_path / "load.csv")
    history = read_series(tmp_path / "load.csv").history
    assert format_next_times(history, 1) == ["2024-02-01 16:00:00"]


@pytest.mark.parametrize("date_format", [None, "%b-%y"])
@pytest.mark.parametrize(
    ("first", "last"), [(1949, 1960), (1960, 1979), (1928, 2024), (1999, 2001), (2020, 2055)]
)
def test_two_digit_years_stay_consecutive(tmp_path, first, last, date_format):
    months = pd.date_range(str(first), str(last), freq="MS")
    make_ramp(months.strftime("%b-%y")).to_csv(tmp_path / "months.csv", index=False)
    frame = read_table(tmp_path / "months.csv", date_format=date_format)
    assert frame["ds"].tolist() == months.tolist()


def test_later_two_digit_year_is_in_the_century_of_its_column(tmp_path):
    path = tmp_path / "people.csv"
    births = pd.date_range("1925-01-13", "2005", freq="400D")
    frame = pd.DataFrame({"born": births, "joined": pd.Timestamp("2026-01-13")})
    frame.to_csv(path, index=False, date_format="%d/%m/%y")
    conventions = read_raw_table(path).get_detected_conventions()
    path.write_text("born,joined\n13/01/30,13/01/30\n")
    later = read_raw_table(path, conventions).to_pandas({"born": "date", "joined": "date"})
    assert [time.year for time in later.iloc[0]] == [1930, 2030]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (list(range(2000, 2012)), "2012"),
        ([f"{year} [YR{year}]" for year in range(2000, 2012)], "2012"),
        (list(MONTHS[:12].strftime("%Y-%m")), "1969-01-01"),
        (list(MONTHS[:12].strftime("%b-%y")), "1969-01-01"),
        (list(QUARTERS[:12].to_period().astype(str)), "1998-01-01"),
        (list(HOURS[:12]), "2024-01-31 12:00:00"),
    ],
)
def test_periods_across_columns_are_read_at_fit_and_update(read_in_parts, labels, expected):
    frame = pd.DataFrame(np.arange(24).reshape(2, 12), columns=labels)
    frame.insert(0, "unit", "kg")
    frame.insert(1, "country", ["A", "B"])
    history = read_in_parts(frame.iloc[:, :-1], frame.iloc[:, [0, 1, -1]])
    assert history.names.tolist() == ["A", "B"]
    assert history.panel.values.tolist() == list(range(24))
    assert format_next_times(history, 1) == [expected] * 2


@pytest.mark.parametrize("shops", [[], ["a", "b"]])
@pytest.mark.parametrize("parts", [list(MONTHS[:12].strftime("%b")), ["Q1", "Q2", "Q3", "Q4"]])
def test_row_for_each_year_continues_its_series(read_in_parts, parts, shops):
    frame = pd.DataFrame(np.arange(3.0 * len(parts)).reshape(3, -1), columns=parts)
    frame = frame.assign(Year=[2021, 2022, 2023], Annual=99)
    frame.loc[2, parts[len(parts) // 2 :]] = np.nan
    frame = frame.merge(pd.DataFrame({"shop": shops}), how="cross") if shops else frame
    history = read_in_parts(frame[frame["Year"] < 2023], frame[frame["Year"] == 2023])
    assert get_values(history) == list(range(5 * len(parts) // 2))
    assert format_next_times(history, 1) == ["2023-07-01"] * max(len(shops), 1)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("Year,Quarter,n|2023,Q3,0|,Q4,1|2024,Q1,2|2024,Q2,3", "2024-07-01"),
        ("Year,Week,n|2023,51,0|2023,52,1|2024,1,2|2024,2,3", "2024-01-15"),
        ("Year,Period,n|2023,M11,0|2023,M12,1|2024,M01,2|2024,M02,3", "2024-03-01"),
        ("t,n|2023,9|2023 Q4,9|2023 OCT,0|2023 NOV,1|2023 DEC,2|2024 JAN,3", "2024-02-01"),
        ("t,n|2023 Q2,0|2023 Q3,1|2023 Q4,2|2023,9|2024 Q1,3", "2024-04-01"),
        ("k,Jan 2024,Feb 2024,Mar 2024,Q1 2024,Apr 2024|a,0,1,2,9,3", "2024-05-01"),
        ("k,2020,2021,2022,2023|a,0,1,2 e,3 p", "2024"),
        (
            "date,Hours,n" + "".join(f"|2024-01-01,0{h} - 0{h + 1},{h}" for h in range(4)),
            "2024-01-01 04:00:00",
        ),
    ],
)
def test_layout_of_a_statistical_office_is_one_series(tmp_path, rows, expected):
    (path := tmp_path / "series.csv").write_text(rows.replace("|", "\n"))
    data = read_series(path)
    history, _ = data.history.append_frame(read_later_file(path, data.history, data.conventions))
    assert history.panel.values.tolist() == [0, 1, 2, 3]
    assert format_next_times(history, 1) == [expected]


def test_rows_of_period_columns_are_identified_by_index_or_several_columns():
    frame = pd.DataFrame(np.eye(3), list("abc"), [202401, 202402, 202403])
    assert read_history(frame).names.tolist() == list("abc")
    frame = frame.reset_index(drop=True).assign(shop=list("xxy"), item=list("pqp"))
    assert read_history(frame).names.tolist() == ["x / p", "x / q", "y / p"]


def test_series_named_like_years_stay_columns(read_in_parts):
    frame = pd.DataFrame({"booked": WEEKS, "2001": 1.0, "2002": 2.0, "2003": 3.0})
    assert read_in_parts(frame).names.tolist() == ["2001", "2002", "2003"]


def test_codes_with_the_shape_of_dates_are_text(rng):
    codes = [f"{a}-{b}-{c}" for a, b, c in rng.integers([1000, 13, 10], [9999, 99, 99], (40, 3))]
    assert infer_kind(pd.Series(codes), "code") == "text"
    frame = pd.DataFrame({"code": codes, "booked": WEEKS, "units": 1.0})
    assert read_history(frame).time_name == "booked"


def test_description_that_rarely_repeats_is_not_an_id():
    memos = [f"invoice {index % 50}" for index in range(80)]
    frame = pd.DataFrame({"booked": WEEKS.repeat(2), "memo": memos, "amount": 1.0})
    assert get_values(read_history(frame, duplicates="sum")) == [2] * 40


@pytest.mark.parametrize(
    ("trained", "expected"), [("none", [[1, 0], [0, 1], [0, 1]]), (None, [[1], [0], [0]])]
)
def test_unseen_category_is_encoded_as_the_baseline(trained, expected, caplog):
    frame = make_ramp(WEEKS[:10]).assign(promo=["coupon"] * 2 + [trained] * 8)
    future = pd.DataFrame({"ds": WEEKS[10:13], "promo": ["Coupon ", "new", None]})
    covariates = read_history(frame, known="promo").get_future_covariates(future, 3)
    assert covariates[0].tolist() == expected
    assert [record.msg.values["label"] for record in caplog.records] == ["new"]
