import pandas as pd
import pytest

from ulmus.reading import Conventions, read_raw_table
from ulmus.workflows.series import read_later_file, read_series


@pytest.fixture
def sales(rng):
    """Return rows with groups of unequal size, so that a margin's mean is weighted."""
    levels = {
        "month": pd.period_range("2024-01", periods=8, freq="M").astype(str),
        "region": ["North", "South", "West"],
        "item": ["tea", "rice", "salt"],
    }
    frame = pd.DataFrame({name: rng.choice(values, 600) for name, values in levels.items()})
    return frame.assign(amount=rng.lognormal(size=600).round(2))


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}], ids=["point", "comma"])
@pytest.mark.parametrize("aggfunc", ["sum", "mean", "median", "count", "max"])
@pytest.mark.parametrize(
    ("index", "columns"),
    [
        ("region", "item"),
        (["region", "month"], "item"),
        ("month", None),
        (["region", "item"], None),
    ],
)
def test_margins_are_skipped(read_content, sales, index, columns, aggfunc, dialect):
    actual, expected = (
        read_content(
            sales.pivot_table("amount", index, columns, aggfunc, margins=flag).to_csv(**dialect)
        )
        for flag in (True, False)
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("All,x,7|N,a,3|S,b,4", [3, 4]),
        ("N,a,1|N,b,2|N,All,3|S,a,4|S,b,5|S,All,9", [1, 2, 4, 5]),
        ("N,a,1|S,b,5|All,c,3", [1, 5]),
        ("Kids,a,10|Adults,b,30|All,c,12", [10, 30, 12]),
        ("Kids,a,10|Adults,b,30|All,,90", [10, 30, 90]),
        ("All,a,5|None,a,2|Some,b,9|All,b,11", [5, 2, 9, 11]),
        ("2023,F,1|2023,M,2|2023,All,3|2024,F,4|2024,M,5|2024,All,9", [1, 2, 3, 4, 5, 9]),
        ("2024,F,4|2024,M,5|2024,All,9", [4, 5, 9]),
    ],
    ids=["first", "subtotals", "mean", "in range", "no sum", "recurring", "series", "one date"],
)
def test_row_named_all_is_skipped_only_if_it_aggregates(read_content, rows, expected):
    assert read_content("k,item,n\n" + rows.replace("|", "\n"))["n"].tolist() == expected


@pytest.mark.parametrize("rows", ["a,1,2,3|b,4,5,9", "a,1,2,30|b,4,5,70|All,5,7,100"])
def test_column_named_all_is_kept_unless_it_is_a_margin(read_content, rows):
    assert read_content("k,F,M,All\n" + rows.replace("|", "\n")).shape == (2, 4)


def test_margin_column_is_kept_for_a_model_that_may_use_it(tmp_path):
    (path := tmp_path / "a.csv").write_text("k,F,M,All\na,1,2,3\nb,4,5,9\n")
    stored = read_raw_table(path).get_detected_conventions()
    path.write_text("k,F,M,All\na,1,2,3\nb,4,5,9\nAll,5,7,12\n")
    assert "All" not in read_raw_table(path)
    assert "All" in read_raw_table(path, stored)
    assert "All" in read_raw_table(path, Conventions(first_year=1969))


@pytest.mark.parametrize(("index", "columns"), [("month", "region"), ("region", "month")])
def test_margins_are_not_series(tmp_path, sales, index, columns):
    path = tmp_path / "pivot.csv"
    sales.pivot_table("amount", index, columns, "sum", margins=True).to_csv(path)
    data = read_series(path)
    assert list(data.history.names) == ["North", "South", "West"]
    assert data.history.panel.values.sum() == pytest.approx(sales["amount"].sum())
    assert read_later_file(path, data.history, data.conventions).shape == data.frame.shape
