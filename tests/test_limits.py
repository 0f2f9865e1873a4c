"""Exceeding a limit of docs/limits.md raises an error before much memory is allocated."""

import gzip
import json
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import clevercsv  # noqa: F401 (its import is slow while memory is traced)
import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from ulmus import Forecaster, RVFLClassifier, load, read_table
from ulmus.cli import main
from ulmus.messages import InputError
from ulmus.store import model_file, write_model

MINUTES = pd.DataFrame({"ds": pd.date_range("2024", periods=50, freq="min", unit="s"), "y": 1.0})


@contextmanager
def expect_error(*codes, megabytes=50, **expected_values):
    """Require an InputError with one of `codes` and these values, and a low peak allocation."""
    tracemalloc.start()
    try:
        with pytest.raises(InputError) as raised:
            yield raised
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()
    assert raised.value.code in codes
    assert {name: raised.value.values[name] for name in expected_values} == expected_values


@pytest.fixture
def low_memory(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**28))


def test_read_table_limits_column_count(tmp_path):
    (path := tmp_path / "a.csv").write_text(f"{'a,' * 100_000}a\n")
    with expect_error("too_many_columns", count=100_001, limit=100_000):
        read_table(path)


def test_read_table_limits_line_length(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"a" * 2**24, 1) * 100)
    with expect_error("line_too_long", megabytes=300, limit=64):
        read_table(path)


def test_read_table_limits_decompressed_size(tmp_path, low_memory):
    rows = gzip.compress((b"a" * 500 + b",1\n") * 30_000, 1)
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"a,b\n") + rows * 100)
    with expect_error("insufficient_memory", megabytes=300, operation=f"Reading {path}"):
        read_table(path)


def test_read_table_limits_worksheet_extent(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.write("A1", "a")
        worksheet.write("XFD1048576", "b")
    with expect_error("sparse_sheet"):
        read_table(path)


def test_classifier_limits_class_count():
    with expect_error("too_many_classes", n_classes=5001, limit=5000):
        RVFLClassifier().fit(np.zeros((5001, 1)), np.arange(5001))


@pytest.mark.parametrize("parameter", ["horizon", "lookback", "season"])
def test_forecaster_limits_step_parameters(parameter):
    with expect_error("invalid_parameter", parameter=parameter):
        Forecaster(1).set_params(**{parameter: 10**8}).fit(MINUTES)


def test_forecaster_limits_timestamp_gaps():
    frame = MINUTES.copy()
    frame.loc[20, "ds"] = pd.Timestamp("2204-01-01 00:20")
    with expect_error("timestamp_gap") as raised:
        Forecaster(1).fit(frame)
    assert raised.value.values["start"].startswith("2024-01-01 00:49")
    assert raised.value.values["end"].startswith("2204-01-01")


def test_cli_reports_integer_overflow(tmp_path, capsys):
    MINUTES.to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(SystemExit, match="2"):
        main(["forecast", str(path), "--horizon", "1", "--freq", f"{10**20}D"])
    assert "too large" in capsys.readouterr().err


def test_write_model_limits_header_size(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_HEADER_BYTES", 10**6)
    with expect_error("header_too_large", size=pytest.approx(2, abs=0.01), limit=1):
        write_model(tmp_path / "m", ids="x" * 2 * 10**6)
    assert not list(tmp_path.iterdir())


def test_load_limits_file_size(tmp_path, low_memory):
    with (path := tmp_path / "m").open("wb") as file:
        file.truncate(2**29)
    with expect_error("insufficient_memory", operation=f"Loading {path}", required=0.5):
        load(path)


KEYS = st.sampled_from(["record", "array", "scalar", "of", "dtype", "values", "name", "kind"])
STRINGS = st.sampled_from(["Column", "timestamp", "period", "uuid", "<M8[s]", "|O", "<U999999999"])
TREES = st.recursive(
    st.none() | st.integers() | st.floats() | STRINGS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(tree=TREES)
@example(tree={"dtype": "<M8[s],(100000000,)f8", "values": [1, 2]})  # one 800 MB element
@example(tree={"scalar": "uuid", "of": [1]})
def test_load_rejects_malformed_header(tmp_path, tree):
    parts = {"estimator": tree, "model": tree}
    header = {"format": 1, "parts": parts}
    header["checksum"] = model_file._compute_checksum(header, {})
    save_file({}, path := tmp_path / "malformed", {"ulmus": json.dumps(header)})
    with expect_error("invalid_model_file", "no_estimator", path=path):
        load(path)
