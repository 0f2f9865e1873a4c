import datetime as dt
import json
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.reading.assertions import expect_error
from ulmus.reading import read_batches, read_table


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes columns as Parquet, or as CSV if the name says so."""

    def write_file(name, **columns):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".csv"):
            pd.DataFrame(columns).to_csv(path, index=False)
        else:
            pq.write_table(pa.table(columns), path)
        return path

    return write_file


def read_columns(path):
    return pa.Table.from_batches(read_batches(path)).to_pydict()


def write_commit(root, version, *actions):
    (root / "_delta_log").mkdir(exist_ok=True)
    (root / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_every_file_is_read_or_named_in_a_note(tmp_path, write_file, get_notes):
    for value, name in enumerate(["000000_0", "a.snappy", "b.csv", "_old.csv"]):
        write_file(name, x=[value], y=[1])
    pd.DataFrame({"x": [4], "y": [1]}).to_excel(tmp_path / "c.xlsx", index=False)
    (tmp_path / "d.dat").write_text("x,y\n5,1\n")
    (tmp_path / "README.md").write_text("# Sales")
    assert read_columns(tmp_path)["x"] == [0, 1, 2, 4, 5]
    assert [note["names"] for note in get_notes("files_skipped")] == ["'README.md', '_old.csv'"]
    (tmp_path / "e.json").write_text('{"x": 6}')
    with expect_error("unsupported_format"):
        read_columns(tmp_path)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["01", "12"], [1, 12]),
        (["0.5", "2"], [0.5, 2]),
        (["01234", "98765"], ["01234", "98765"]),
        (["7", "A%2FB"], ["7", "A/B"]),
        (["2024-01-31", "__HIVE_DEFAULT_PARTITION__"], [dt.datetime(2024, 1, 31), None]),
        (["", "5"], [None, 5]),
    ],
)
def test_partition_is_typed_from_all_files(tmp_path, write_file, suffix, texts, expected):
    for text in texts:
        write_file(f"_key={text}/part.{suffix}", x=[1.5])
    assert read_columns(tmp_path)["_key"] == expected


def test_typed_partition_matches_known_text_categories(tmp_path, write_file):
    write_file("month=01/day=2024-01-31/a", x=[1])
    kinds = {"month": "text", "day": "text"}
    frame = read_batches(tmp_path).head.to_pandas(kinds, {"month": ["01", "12"]})
    assert frame.to_numpy().tolist() == [["01", "2024-01-31"]]


def test_parquet_schemas_are_unified(tmp_path, write_file):
    write_file("1", n=pa.array([1], pa.int32()), late=pa.nulls(1))
    write_file("2", n=[2.5], late=[0.5], added=["a"])
    write_file("3", N=[3])
    expected = {"n": [1, 2.5, 3], "late": [None, 0.5, None], "added": [None, "a", None]}
    assert read_columns(tmp_path) == expected
    write_file("4", renamed=[4])
    with expect_error("inconsistent_columns", column="renamed"):
        read_columns(tmp_path)


def test_delta_log_selects_the_current_files(tmp_path, write_file):
    for value, name in enumerate(["k=1/a", "k=1/b", "k=2/c d", "k=2/uncommitted"]):
        write_file(name, x=[value])
    additions = [{"path": "k=1/a"}, {"path": "k=1/b"}]
    write_file(f"_delta_log/{10:020}.checkpoint.parquet", add=additions)
    write_commit(tmp_path, 11, {"remove": {"path": "k=1/a"}}, {"add": {"path": "k=2/c%20d"}})
    assert read_columns(tmp_path) == {"x": [1, 2], "k": [1, 2]}
    assert read_columns(tmp_path / "k=1") == {"x": [1]}


@pytest.mark.parametrize(
    ("version", "action"),
    [
        (0, {"add": {"path": "a", "deletionVector": {"cardinality": 1}}}),
        (0, {"add": {"path": "absent"}}),
        (0, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}),
        (3, {"add": {"path": "a"}}),
    ],
)
def test_delta_table_that_cannot_be_replayed_is_rejected(tmp_path, write_file, version, action):
    write_file("a", x=[1])
    write_commit(tmp_path, version, action)
    with expect_error("unsupported_table"):
        read_columns(tmp_path)


def test_int96_timestamps_do_not_wrap_around(tmp_path):
    times = [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31)]
    pq.write_table(pa.table({"t": times}), tmp_path / "a", use_deprecated_int96_timestamps=True)
    assert read_columns(tmp_path)["t"] == read_table(tmp_path / "a")["t"].tolist() == times


@pytest.mark.parametrize("arrow_type", [pa.decimal128(38, 0), pa.int64()])
def test_long_ids_stay_distinct(write_file, arrow_type):
    ids = [10**18 + 1, 10**18 + 2]
    path = write_file("a", id=pa.array(ids, arrow_type), price=[Decimal("1.5"), Decimal(2)])
    assert read_columns(path) == {"id": list(map(str, ids)), "price": [1.5, 2]}
    assert read_table(path)["id"].nunique() == 2


def test_durations_are_seconds_in_any_unit(tmp_path, write_file):
    write_file("a", length=pa.array([1500], pa.duration("ms")))
    path = write_file("b", length=pa.array([7, None], pa.duration("s")))
    assert read_columns(tmp_path)["length"] == [1.5, 7, None]
    assert read_table(path)["length"][0] == 7


@pytest.mark.parametrize("make_index", [pd.date_range, pd.period_range])
def test_unnamed_index_of_dates_is_the_first_column(tmp_path, make_index):
    pd.DataFrame({"y": [1, 2]}, make_index("2024-01-01", periods=2)).to_parquet(tmp_path / "a")
    expected = {"column_1": [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 2)], "y": [1, 2]}
    assert read_table(tmp_path / "a").to_dict("list") == expected
