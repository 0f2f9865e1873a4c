import csv
import datetime as dt
import io
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

from ulmus.messages import InputError
from ulmus.workflows.writers import iter_csv_chunks, write_table


def round_trip_csv(cell):
    text = b"".join(iter_csv_chunks([pa.table({cell: [cell], "n": [-1.5]})])).decode()
    header, row = csv.reader(io.StringIO(text, newline=""))
    assert (header[0], row[1]) == (row[0], "-1.5")
    return row[0]


@pytest.mark.parametrize("cell", ["=1+1", "@SUM(A1)", "+A1", "-2+3", "\t=1", " =A1"])
def test_csv_escapes_formula(cell):
    assert round_trip_csv(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["-3", "-1.2e-5", "-1,5 %", "+31", "-", 'a "b", c', "x\ny", "é"])
def test_csv_round_trips_other_cells(cell):
    assert round_trip_csv(cell) == cell


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_write_table_accepts_frames_and_iterators(tmp_path, library, suffix, read):
    path = str(tmp_path / f"a.{suffix}")
    write_table(library({"a": [1, 2]}), path)
    assert read(path).to_dict("list") == {"a": [1, 2]}
    write_table((library({"a": [value]}) for value in range(3)), path)
    assert read(path).to_dict("list") == {"a": [0, 1, 2]}


@pytest.mark.parametrize(("name", "code"), [("a.json", "invalid_suffix"), ("a.csv", "no_batches")])
def test_write_table_rejects_unknown_suffix_and_empty_iterator(tmp_path, name, code):
    with pytest.raises(InputError) as raised:
        write_table(iter([]), tmp_path / name)
    assert raised.value.code == code


def round_trip_excel(path, **columns):
    write_table(pa.table(columns), path)
    return (
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )


def test_excel_preserves_text(tmp_path):
    texts = ["=1+1", "{=A1}", "+cmd", "http://example.com", "<r>a</r>", "007", "TRUE", "Côte"]
    rows = round_trip_excel(path := tmp_path / "a.xlsx", **{"=B2": texts})
    assert rows == [["=B2"], *([text] for text in texts)]
    markup = zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert b"</f>" not in markup
    assert b"hyperlink" not in markup


def test_excel_converts_only_lossless_numbers_and_dates(tmp_path):
    rows = round_trip_excel(
        tmp_path / "a.xlsx",
        count=["1.5", ""],
        version=["1.1", "1.10"],
        id=[2**53 + 1, 1],
        forecast=[float("nan"), float("inf")],
        time=["2024-01-31 09:00:00", ""],
    )
    assert rows[1:] == [
        [1.5, "1.1", str(2**53 + 1), "", dt.datetime(2024, 1, 31, 9)],
        ["", "1.10", "1", "inf", ""],
    ]


@pytest.mark.parametrize(
    ("cells", "code"),
    [(pa.nulls(2**20), "excel_size_limit"), (["x" * 2**15], "excel_cell_limit")],
    ids=["rows", "text"],
)
def test_excel_rejects_oversized_table(tmp_path, cells, code):
    with pytest.raises(InputError) as raised:
        write_table(pa.table({"a": cells}), tmp_path / "a.xlsx")
    assert raised.value.code == code
    assert not list(tmp_path.iterdir())
