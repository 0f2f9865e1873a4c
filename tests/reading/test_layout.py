import pytest


def test_total_label_is_data_if_it_recurs(read_content):
    assert len(read_content("brand,price\nTotal,1\nShell,2\nTotal,3\n")) == 3


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("a,a,a_2\n1,2,3\n", ["a", "a_3", "a_2"]),
        (",a\n0,5\n1,6\n", ["column_1", "a"]),
        ("a,,c\nx,1,y\nz,2,w\n", ["a", "column_2", "c"]),
        ("country,2019,2020\nPeru,7,5\n", ["country", "2019", "2020"]),
        ("0,1,2\n7,5,6\n", ["0", "1", "2"]),
        ("age,5,10,20\n1,7,5,6\n", ["age", "5", "10", "20"]),
        ("y\n1\n2\n", ["y"]),
    ],
)
def test_header_gives_unique_names(read_content, content, names):
    assert list(read_content(content)) == names


def test_short_rows_may_omit_a_column_that_is_always_empty(read_content):
    assert read_content("a,b,c\n1,2,\n3,4\n")["b"].tolist() == [2, 4]


def test_header_option_overrides_detection(read_content):
    assert read_content("a,1\nb,2\n", {"header": False}).to_dict("list") == {
        "column_1": ["a", "b"],
        "column_2": [1, 2],
    }
    assert list(read_content("7,3\n1,2\n", {"header": True})) == ["7", "3"]


def test_row_equal_to_a_numeric_header_is_data(read_content):
    assert len(read_content("0,1\n1,1\n0,1\n")) == 2


def test_first_row_of_words_in_text_columns_is_data(read_content):
    assert len(read_content("age,size\nchild,small\n18-25,2XL\nadult,large\n26-35,3XL\n")) == 4


def test_first_row_of_missing_values_is_data(read_content):
    assert len(read_content("a,b\nNA,NA\n1,2\n3,4\n5,6\n")) == 4


def test_second_label_row_is_the_header_unless_it_holds_units(read_content):
    rows = "2024-01-01,1\n2024-01-02,2\n2024-01-03,3\n"
    assert list(read_content(f"When,What\nday,sales\n{rows}")) == ["day", "sales"]
    assert list(read_content(f"day,sales\n(local),kg\n{rows}")) == ["day", "sales"]


@pytest.mark.parametrize(
    ("metadata", "names"),
    [
        ("Title,GDP\nCDID,AB\nUnit,%\nRelease date,14-05-2024\nNotes,\n", ["date", "GDP"]),
        (",GDP\nUnit,$ million\nCollection month,3\nSeries ID,A23\n", ["date", "GDP"]),
        ("Titel,BIP\nEinheit,Mio.\nStand,Mai\nYear,Value\n", ["Year", "Value"]),
    ],
)
@pytest.mark.parametrize(
    "legend", ["", "\nSpecial value,\n:,not available\nFlags:,\np,provisional\n", "____\nA note\n"]
)
def test_statistical_office_layout_is_read(read_content, metadata, names, legend):
    rows = "2019,1.5\n2020,:\n2021,..\n2022,2\n2023,3\n2024,4.5 p\n"
    frame = read_content(metadata + rows + legend)
    assert list(frame) == names
    assert frame.iloc[:, 0].tolist() == list(range(2019, 2025))
    assert frame.iloc[:, 1].fillna(0).tolist() == [1.5, 0, 0, 2, 3, 4.5]


def test_data_that_resembles_metadata_or_a_legend_is_kept(read_content):
    assert len(read_content("film,n\nAlien,1\nHeat,2\n1917,3\n2012,4\n", film="text")) == 4
    assert len(read_content("code,name\nde,German\n\nfr,French\nit,Italian\n")) == 3
