"""No rows are lost to concurrent updates, and no data is overwritten, left behind or quoted."""

import errno
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from xlsxwriter.packager import Packager

from ulmus import Forecaster, RVFLRegressor, load, report, workflows
from ulmus.messages import InputError

THREAD_COUNT = 4


@pytest.fixture
def frame(rng, tmp_path):
    frame = pd.DataFrame({"x": rng.normal(size=120), "y": rng.normal(size=120)})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return frame


def run_simultaneously(function):
    barrier = threading.Barrier(THREAD_COUNT, timeout=30)

    def run_after_barrier(index):
        barrier.wait()
        function(index)

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        list(pool.map(run_after_barrier, range(THREAD_COUNT)))


def test_concurrent_partial_fits_keep_all_rows(frame):
    model = RVFLRegressor(100).fit(frame[["x"]], frame["y"])
    run_simultaneously(lambda index: model.partial_fit(frame[["x"]] + index, frame["y"]))
    assert model.diagnostics_.total_weight == len(frame) * (1 + THREAD_COUNT)


def test_concurrent_forecaster_updates_keep_all_series(frame):
    series = frame[["y"]].assign(ds=np.arange(len(frame)))
    model = Forecaster(2, lookback=8, backbone="linear").fit(series.assign(unique_id=-1))
    run_simultaneously(lambda index: model.update(series.assign(unique_id=index)))
    assert len(model.summary()) == 1 + THREAD_COUNT


def test_concurrent_file_updates_keep_all_rows(frame, tmp_path):
    path = tmp_path / "model.ulmus"
    RVFLRegressor(16).fit(frame[["x"]], frame["y"]).save(path)
    run_simultaneously(
        lambda _: workflows.update_from_file(path, tmp_path / "rows.csv", output=path)
    )
    assert load(path).diagnostics_.total_weight == len(frame) * (1 + THREAD_COUNT)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.ulmus", "rows.csv"]


def test_model_output_replaces_only_a_model_file(frame, tmp_path):
    model = RVFLRegressor(16).fit(frame[["x"]], frame["y"])
    path = tmp_path / "thesis.txt"
    path.write_text("Chapter 1")
    with pytest.raises(InputError) as raised:
        workflows.update_from_file(model, tmp_path / "rows.csv", output=path)
    assert (raised.value.code, path.read_text()) == ("output_not_model", "Chapter 1")
    model.save(path)
    workflows.update_from_file(model, tmp_path / "rows.csv", output=path)
    assert load(path).diagnostics_.total_weight == 2 * len(frame)


def test_excel_output_on_full_disk_leaves_no_file(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(Packager, "_write_styles_file", raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        workflows.write_table(pa.table({"name": ["Ada"]}), tmp_path / "out.xlsx")
    assert list(tmp_path.iterdir()) == []


def test_report_quotes_labels_but_no_ids_or_free_text(frame, tmp_path):
    index = np.arange(len(frame))
    X = frame[["x"]].assign(
        plan=np.where(index % 2, "premium", "basic"),
        customer=[f"secret{i % 30}" for i in index],
        email=[f"secret{i % 4}@example.org" for i in index],
        comment=[f"secret {i if i > 60 else i % 3}" for i in index],
    )
    model = RVFLRegressor(16).fit(X, frame["y"])
    report.table_report(model, X, frame["y"], path=tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert "premium" in text
    assert "secret" not in text
