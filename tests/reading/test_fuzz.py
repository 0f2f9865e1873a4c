"""Property tests of the number and date parsers: round trips, and random input."""

import datetime as dt
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from ulmus.messages import InputError
from ulmus.reading.cells import AmbiguousCellError
from ulmus.reading.dates import parse_dates
from ulmus.reading.numbers import parse_numbers

FRAGMENTS = [
    *"019 ,.-+/:eE%$()TZQW'\u2212\uff11\u0663²",
    *("12", "31", "000", "2024", "9999", "0000", "Jan", "may", "PM", "UTC", "24:00", "e999", "inf"),
    *("2024-01-31", "1/2/24", " 10:30", ":59.123456789", "+25:00", "+01", "true", "\u017fep"),
]
RANDOM_CELLS = st.lists(
    st.lists(st.sampled_from(FRAGMENTS), max_size=5).map("".join), min_size=1, max_size=4
)
DATE_FORMATS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%d.%m.%Y",
    "%d %b %Y",
    "%A, %B %d, %Y",
    "%d%b%Y",
]


def make_cells(*texts):
    return pa.chunked_array([texts], pa.string())


@given(st.integers(-(10**14), 10**14), st.sampled_from(["", ",", " ", "'"]), st.sampled_from(".,"))
def test_parse_numbers_round_trip(cents, thousands, mark):
    separators = {",": "." if thousands == mark else thousands, ".": mark}
    text = f"{cents / 100:,.2f}".translate(str.maketrans(separators))
    assert parse_numbers(make_cells(text), mark).to_pylist() == [cents / 100]


@given(
    st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2199, 1, 1)),
    st.sampled_from(DATE_FORMATS),
    st.sampled_from([" %H:%M:%S", " %I:%M:%S %p"]),
)
def test_parse_dates_round_trip(time, date_format, time_format):
    parsed = parse_dates(make_cells(time.strftime(date_format + time_format)), day_first=True)
    assert parsed.to_pylist() == [time.replace(microsecond=0)]


@given(RANDOM_CELLS)
@example(["31 \u017fep 2024"])  # a long s matches s where letter case is ignored
def test_parsers_return_one_value_per_random_cell(texts):
    with suppress(AmbiguousCellError):
        assert len(parse_numbers(make_cells(*texts), None)) == len(texts)
    with suppress(AmbiguousCellError):
        assert len(parse_dates(make_cells(*texts))) == len(texts)


@pytest.mark.parametrize("kind", [None, "number", "date"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(texts=RANDOM_CELLS)
def test_read_table_parses_random_cells_or_names_the_file(read_content, kind, texts):
    rows = "".join(f'{row};"{text}"\n' for row, text in enumerate(texts))
    try:
        assert len(read_content(f"n;date\n{rows}", {"header": True}, date=kind)) >= len(texts) - 1
    except InputError as error:
        assert "table.csv" in str(error)
