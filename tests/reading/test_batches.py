import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.reading.assertions import expect_error
from ulmus.reading import Conventions, read_batches, read_table

BATCH_BYTES = 4096


@pytest.fixture
def sales(rng):
    n_rows = 1500
    return pd.DataFrame(
        {
            "day": pd.date_range("2024-01-25", periods=n_rows, freq="h", unit="us"),
            "city": rng.choice(["Zürich", "Côte, d'Azur", "Köln"], n_rows),
            "price": np.r_[rng.integers(1, 9, n_rows - 1), 2.5],
        }
    )


def to_csv(frame, **options):
    return frame.to_csv(index=False, **options)


SERIALISERS = {
    "clean": lambda f: to_csv(f).encode(),
    "gzip": lambda f: gzip.compress(to_csv(f).encode()),
    "utf-16": lambda f: to_csv(f, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "cr": lambda f: to_csv(f, lineterminator="\r").encode(),
    "German": lambda f: to_csv(f, sep=";", decimal=",", date_format="%d/%m/%Y %H:%M").encode(
        "cp1252"
    ),
    "title and footer": lambda f: f"Sales\n\n{to_csv(f)}Total,,9\n\nSource: us\n".replace(
        "\n", ",\n"
    ).encode(),
    "line breaks": lambda f: to_csv(f.assign(note='a\n"b"\n\nc')).encode(),
    "late accents": lambda f: to_csv(f.assign(city=["Bern"] * 1499 + ["Zürich"])).encode("cp1252"),
    "date and time": lambda f: to_csv(f.assign(day=f.day.dt.date, time=f.day.dt.time)).encode(),
    "parquet": lambda f: f.to_parquet(row_group_size=400),
}


def concat_batches(batches):
    return pa.Table.from_batches(list(batches)).to_pandas()


@pytest.mark.parametrize("variant", SERIALISERS)
def test_read_batches_matches_read_table_on_every_pass(tmp_path, sales, variant):
    (path := tmp_path / "sales").write_bytes(SERIALISERS[variant](sales))
    batches = read_batches(path, batch_bytes=BATCH_BYTES)
    expected = read_table(path)
    assert expected[["day", "price"]].equals(sales[["day", "price"]])
    assert max(map(len, batches)) < len(sales) / 3
    pd.testing.assert_frame_equal(concat_batches(batches), expected)


def test_read_batches_concatenates_a_directory_of_mixed_dialects(tmp_path, sales):
    sales[:500].to_csv(tmp_path / "1.csv", index=False)
    sales[500:900].iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "2.csv.gz", sep=";")
    sales[:0].to_csv(tmp_path / "3.csv", index=False)
    sales[900:].to_parquet(tmp_path / "4.parquet")
    (tmp_path / "_SUCCESS").touch()
    pd.testing.assert_frame_equal(
        concat_batches(read_batches(tmp_path, batch_bytes=BATCH_BYTES)), sales
    )


def test_read_batches_adds_partition_directories_as_columns(tmp_path, sales):
    sales.to_parquet(tmp_path, partition_cols=["city"])
    counts = concat_batches(read_batches(tmp_path))["city"].value_counts()
    assert counts.to_dict() == sales["city"].value_counts().to_dict()


@pytest.mark.parametrize(
    ("row", "code", "values"),
    [
        ("31/01/2024,x,3 kg", "invalid_cell", {"value": "3 kg", "column": "n"}),
        ("31/01/2024,x,1,2", "ragged_row", {"width": 3, "count": 4}),
        ("31/01/2024,x", "ragged_row", {"width": 3, "count": 2}),
        ('31/01/2024,"x,1', "unclosed_quote", {}),
        ("01/31/2024,x,1", "invalid_cell", {"value": "01/31/2024", "column": "day"}),
    ],
)
def test_read_batches_locates_an_invalid_row_in_a_later_batch(tmp_path, row, code, values):
    rows = "01/02/2024,x,1\n" * 2000
    (path := tmp_path / "a.csv").write_text(f'day,a,n\n31/01/2024,"x\ny",1\n{rows}{row}\n{rows}')
    batches = read_batches(path, batch_bytes=BATCH_BYTES)
    with expect_error(code, location=f"{path}, line 2004", **values):
        list(batches)


def test_first_batch_determines_the_format_of_later_batches(tmp_path):
    head = "31/01/2024;0,5;007;male\n" * 300
    later = "01/02/2024;1,250;12;MALE\n" * 900
    (path := tmp_path / "a.csv").write_text(f"day;x;code;sex\n{head}{later}")
    last = concat_batches(read_batches(path, batch_bytes=BATCH_BYTES)).iloc[-1]
    assert last.tolist() == [pd.Timestamp("2024-02-01"), 1.25, "12", "male"]


def test_select_does_not_parse_other_columns(tmp_path):
    (path := tmp_path / "a.csv").write_text("1,2\n" * 3000 + "-9,oops\n")
    batches = read_batches(path, Conventions(na=("-9",), header=False), batch_bytes=BATCH_BYTES)
    values = concat_batches(batches.select({"column_1": "number"}))["column_1"]
    assert (values.sum(), values.isna().sum()) == (3000, 1)


def test_read_batches_memory_is_bounded_by_the_batch_size(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n" + "1234.5,text\n" * 400_000)
    initial_bytes = pa.total_allocated_bytes()
    batches = read_batches(path, batch_bytes=2**16)
    assert (
        max(pa.total_allocated_bytes() - initial_bytes for _ in batches) < path.stat().st_size / 4
    )


def test_read_batches_rejects_a_pipe_and_an_empty_directory(tmp_path):
    with expect_error("pipe_in_batches"):
        read_batches("-")
    with expect_error("no_files"):
        read_batches(tmp_path)
