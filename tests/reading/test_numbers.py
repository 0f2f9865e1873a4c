import numpy as np
import pytest

from tests.reading.assertions import expect_error


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e3", "+2", ".5", " 7 "], [1000, 2, 0.5, 7]),
        (["1,234.5", "1,200", "12,34,567"], [1234.5, 1200, 1234567]),
        (["1.234,5", "1.200", "0,5"], [1234.5, 1200, 0.5]),
        (["1\xa0234,5", "2"], [1234.5, 2]),
        (["\u22123", "(4.5)", "6-"], [-3, -4.5, -6]),
        (["$1,200.50", "-$3", "$-4"], [1200.5, -3, -4]),
        (["12 %", "7.5%"], [12, 7.5]),
        (["1700000001", "999999999999999"], [1700000001, 999999999999999]),
        (["1", "", "NA", "n/a", "?", "-", "#DIV/0!", "NaN"], [1] + [np.nan] * 7),
        (["", "NA"], [np.nan, np.nan]),
        (["R$ 5", "R$ 7"], [5, 7]),
        (["5,5 EUR", "7 EUR"], [5.5, 7]),
        (["\uff12\uff12", "3"], [22, 3]),
        (["1:30", "", "26:00:36"], [1.5, np.nan, 26.01]),
        (["TRUE", "false"], [True, False]),
    ],
)
def test_numbers_are_parsed_in_each_notation(read_column, cells, expected):
    np.testing.assert_array_equal(read_column(*cells).to_numpy(), expected)


def test_decimal_mark_is_detected_from_other_columns(read_content):
    assert read_content("a;b\n1.200;0,5\n3;2\n")["a"].tolist() == [1200, 3]
    assert read_content("a;b\n1.200;0.5\n3;2\n")["a"].tolist() == [1.2, 3]
    assert read_content('a,b\n"1,200",0.5\n3,2\n')["a"].tolist() == [1200, 3]
    assert read_content("a,b\n1.200,5\n3,2\n")["a"].tolist() == [1.2, 3]


@pytest.mark.parametrize(("cell", "delimiter"), [("1,200", ","), ("1,200", ";"), ("1.200", ";")])
def test_ambiguous_decimal_mark_is_rejected(read_column, cell, delimiter):
    with expect_error("ambiguous_decimal", line=3, value=cell, column="x"):
        read_column("5", cell, delimiter=delimiter)


def test_decimal_option_resolves_an_ambiguous_number(read_column):
    assert [read_column("1,200", decimal=mark)[0] for mark in ".,"] == [1200, 1.2]


def test_late_fraction_among_integers_is_kept(read_column):
    assert read_column(*range(200), 0.5).iloc[-1] == 0.5


def test_numeric_na_matches_in_any_notation(read_column):
    cells = read_column("1,5", "-200", "-200,0", "x", delimiter=";", na=[-200, "x"])
    np.testing.assert_array_equal(cells, [1.5, np.nan, np.nan, np.nan])
