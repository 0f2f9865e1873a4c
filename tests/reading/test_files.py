import datetime
import gzip
import subprocess
import sys
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.reading.assertions import expect_error
from ulmus.messages import InputError

CLEAN = "city,price,count\nZürich,1.5,3\nCôte d'Azur,-2.25,40\nMünchen,3,5\n"
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = {
    "city": ["Zürich", "Côte d'Azur", "München"],
    "price": [1.5, -2.25, 3],
    "count": [3, 40, 5],
}
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "no-break space": CLEAN.replace(" ", "\xa0"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "all quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "spaces": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",40", ', "40"'),
    "empty rows": f"\n{HEADER}\n\n,,\n  \n{BODY},,\n\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "trailing delimiters": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "title": f"Prices, spring\n\n{CLEAN}",
    "padded title": f"Prices,,\n,,\n{CLEAN}",
    "metadata rows": f"Exported,today,\nBy,me,\n{CLEAN}",
    "separator line": f"sep=,\n{CLEAN}",
    "gzip": gzip.compress(CLEAN.encode("cp1252"), mtime=0),
    "utf-32": CLEAN.encode("utf-32"),
    "DOS end of file": f"{CLEAN}\x1a",
    "code fence": f"```csv\n{CLEAN}```\n",
    "units": f"{HEADER}\n,EUR,-\n{BODY}",
    "group labels": f"Place,Values,\n{CLEAN}",
    "repeated header": CLEAN.replace("München", f"{HEADER}\nMünchen"),
    "remark right below": f"{CLEAN}Source: a survey\n",
    "footnote with commas": f"{CLEAN}\nAsked in May, June, July, August\n",
    "total": f"{CLEAN}Total,2.25,48\n",
    "total and footnote": f"{CLEAN}Total,2.25,48\n\nSource: a survey\n",
}


def make_parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_table_gives_the_clean_table_for_each_variant(read_content, variant):
    assert read_content(VARIANTS[variant]).to_dict("list") == EXPECTED


def test_read_table_notes_each_skipped_row(read_content, get_notes):
    read_content(f"Prices\n{CLEAN}Total,2.25,48\n\nSource: a survey\n")
    assert [note["line"] for note in get_notes("title_skipped")] == [2]
    assert [note["line"] for note in get_notes("footer_skipped")] == [6, 8]


@pytest.mark.parametrize(
    ("content", "code", "values"),
    [
        ("", "empty_file", {}),
        ("\n \n", "empty_file", {}),
        ("".encode("utf-16"), "empty_file", {}),
        ("a,b\n", "no_rows", {}),
        ("a,b\n1,2\n3,4,5\n6,7\n", "ragged_row", {"line": 3, "width": 2, "count": 3}),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "ragged_row", {"line": 4, "width": 3, "count": 2}),
        ('a,b\n1,x\n2,"y\n3,z\n', "unclosed_quote", {"line": 3}),
        ('a,b\n1,x\n2,"cut off', "unclosed_quote", {"line": 3}),
        ('a,b\n"x\ny",1\n\nz,2\nw,oops\n', "invalid_cell", {"line": 6, "value": "oops"}),
        ("Title\n\na,b\nx,1\n\nz,2\nw,oops\n", "invalid_cell", {"line": 7, "value": "oops"}),
        ("5.1,3.5,4.4,rose\n4.9,3.0,1.4,iris\n", "ambiguous_header", {"line": 1}),
        ("2024-01-01,5\n2024-01-02,7\n", "ambiguous_header", {"line": 1}),
        ("rose,1.5,2.5\niris,3.5,0.5\n", "ambiguous_header", {"line": 1}),
        (b"PK\x03\x04...", "corrupt_workbook", {}),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "corrupt_gzip", {}),
        (b"PAR1 and no more", "corrupt_parquet", {}),
    ],
)
def test_read_table_rejects_an_invalid_or_ambiguous_file(read_content, content, code, values):
    with expect_error(code, **values):
        read_content(content)


@pytest.mark.parametrize(("content", "name"), [('[{"a": 1}]', "JSON"), (b"%PDF-1.7", "a document")])
def test_read_table_names_an_unsupported_format(read_content, content, name):
    with expect_error("unsupported_format") as raised:
        read_content(content)
    assert raised.value.values["reason"].startswith(name)


def test_read_table_suggests_the_closest_name_for_a_missing_column(read_content):
    with expect_error("missing_column", missing="'prise'", hint="Did you mean 'price'? "):
        read_content(CLEAN, prise="number")


def test_read_table_locates_an_invalid_cell_in_a_large_file(read_content):
    with expect_error("invalid_cell", line=60_002, value="3 kg"):
        read_content("a,b\n" + "1,2.5\n" * 60_000 + "1,3 kg\n1,2\n")


@pytest.mark.parametrize(
    ("name", "value"),
    [("encoding", "base64"), ("decimal", ";"), ("date_format", "dd/mm/yyyy"), ("header", 0)],
)
def test_read_table_names_an_invalid_option(read_content, name, value):
    with expect_error("invalid_parameter", parameter=name):
        read_content(CLEAN, {name: value})


def test_column_names_match_in_any_case_but_only_once(read_content):
    assert read_content("Unit Price,b\n1,2\n", unit_price="text")["Unit Price"][0] == "1"
    with expect_error("missing_column", missing="'A'"):
        read_content("a,b\n1,2\n", a="text", A="text")


def test_parquet_columns_keep_their_types(read_content):
    frame = read_content(
        make_parquet(
            code=["12"],
            price=[Decimal("1.5")],
            day=[datetime.date(2024, 1, 2)],
            group=pa.array(["7"]).dictionary_encode(),
            __index_level_0__=[5],
        )
    )
    expected = {"code": "12", "price": 1.5, "day": pd.Timestamp("2024-01-02"), "group": "7"}
    assert frame.to_dict("records") == [expected]


def test_parquet_columns_convert_to_the_requested_kinds(read_content):
    frame = read_content(make_parquet(code=[12], price=["1.5"]), code="text", price="number")
    assert frame.to_dict("records") == [{"code": "12", "price": 1.5}]


def test_parquet_columns_apply_na(read_content):
    content = make_parquet(n=[1, -200], x=pa.array([-999.9, 2], pa.float32()))
    assert read_content(content, {"na": [-200, -999.9]}).isna().to_numpy().tolist() == [
        [0, 1],
        [1, 0],
    ]


def test_parquet_nested_column_is_rejected(read_content):
    with expect_error("unsupported_column_type", column="tags") as raised:
        read_content(make_parquet(tags=[[1, 2]]))
    assert raised.value.values["dtype"].startswith("list")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text('a1 ,;"\n\r.-/:é', max_size=40))
def test_read_table_returns_rows_or_names_the_file_for_any_text(read_content, text):
    try:
        assert len(read_content(text))
    except InputError as error:
        assert "table.csv" in str(error)


def test_import_loads_no_format_library():
    libraries = {
        "charset_normalizer",
        "clevercsv",
        "pyarrow.csv",
        "pyarrow.parquet",
        "python_calamine",
        "xlrd",
    }
    command = [sys.executable, "-c", "import sys, ulmus.reading; print(*sys.modules)"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert libraries.isdisjoint(modules)
