"""Batched reading, with the size threshold lowered to 20 kB and batches of about 300 rows."""

import errno
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ulmus import load
from ulmus.tabular import streaming
from ulmus.workflows import prediction_columns, table_files, writers

FIT_FLAGS = "--target kind --model rvfl --set n_hidden=40 --set weights=uniform"
ROW_COUNT = 3000


@pytest.fixture(autouse=True)
def reduce_size_limits(monkeypatch):
    monkeypatch.setattr(table_files, "_MAX_IN_MEMORY_BYTES", 20_000)
    monkeypatch.setattr(table_files, "DEFAULT_BATCH_BYTES", 8192)
    monkeypatch.setattr(streaming, "MAX_SAMPLE_ROWS", 400)


@pytest.fixture
def large(ulmus, rng):
    """Also written to large.csv and large.parquet. The kind is 0 or 1, by the sign of a product."""
    a, b = rng.uniform(-1, 1, (2, ROW_COUNT)).round(6)
    frame = pd.DataFrame(
        {"a": a, "b": b, "town": rng.choice(["Ede", "Epe"], ROW_COUNT), "kind": a * b > 0}
    )
    frame = frame.astype({"kind": int})
    frame.to_csv("large.csv", index=False)
    frame.to_parquet("large.parquet", row_group_size=700)
    return frame


@pytest.mark.parametrize("name", ["large.csv", "large.parquet"])
def test_fit_selects_on_sample_and_solves_on_all_rows(ulmus, large, name):
    result = ulmus(f"fit {name} {FIT_FLAGS} -o large.ulmus")
    assert "has 3,000 rows, and is read in batches" in result.err
    assert "Solved again on all 3,000 rows" in result.err
    assert result.table["model"][0] > 0.85
    model = load("large.ulmus")
    assert model.model_.fit_metadata.weight < 420
    reference = model.empty_copy().partial_fit(large, large["kind"])
    np.testing.assert_allclose(
        model.predict_proba(large), reference.predict_proba(large), atol=1e-8
    )


def test_fit_is_independent_of_row_order(ulmus, large):
    large.sort_values("kind").to_csv("sorted.csv", index=False)
    shuffled, ordered = (
        ulmus(f"fit {n}.csv {FIT_FLAGS} -o {n}.ulmus") for n in ("large", "sorted")
    )
    assert ordered.out == shuffled.out
    probabilities = [load(f"{name}.ulmus").predict_proba(large) for name in ("large", "sorted")]
    np.testing.assert_allclose(*probabilities, atol=1e-8)


def test_fit_includes_values_of_last_batch(ulmus, large):
    large = large.assign(kind=np.where(large["kind"], "yes", "no"), late=large["a"][2000:] + 5)
    large.loc[ROW_COUNT - 30 :, ["town", "kind"]] = "Urk", "rare"
    large.to_csv("late.csv", index=False)
    ulmus(f"fit late.csv {FIT_FLAGS} -o late.ulmus")
    model = load("late.ulmus")
    assert model.classes_.tolist() == ["no", "rare", "yes"]
    assert [column.kind for column in model.columns_] == ["number", "number", "text", "number"]
    assert model.predict(large[-50:-45].assign(town="Urk")).tolist() == ["rare"] * 5


def test_directory_columns_may_differ_in_order_and_type(ulmus, large):
    Path("parts/year=2024").mkdir(parents=True)
    Path("parts/year=2025").mkdir()
    large[:1000].assign(b=None).to_parquet("parts/year=2024/0.parquet")
    large[1000:].iloc[:, ::-1].astype({"town": "category"}).to_parquet("parts/year=2025/0.parquet")
    ulmus(f"fit parts {FIT_FLAGS} -o parts.ulmus")
    table = ulmus("predict parts.ulmus parts").table
    assert table["a"].tolist() == large["a"].tolist()
    assert table["year"].value_counts().to_dict() == {2024: 1000, 2025: 2000}
    assert (table["prediction"] == large["kind"])[1000:].mean() > 0.85
    assert "its directory is an input" in ulmus("predict parts.ulmus parts -o parts/x.csv", 2).err
    large.rename(columns={"a": "z"}).to_parquet("parts/year=2025/1.parquet")
    assert "1.parquet has the column 'z'" in ulmus(f"fit parts {FIT_FLAGS}", 2).err


@pytest.mark.parametrize(
    ("name", "read"),
    [("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet)],
    ids=["csv", "parquet"],
)
def test_predict_writes_in_batches(ulmus, large, monkeypatch, name, read):
    monkeypatch.setattr(prediction_columns, "_MAX_SCORED_ROWS", 1000)
    ulmus(f"fit large.parquet {FIT_FLAGS} -o large.ulmus")
    notes = ulmus(f"predict large.ulmus large.parquet --proba -o {name}").err
    assert "Read 3,000 rows" in notes
    assert "on 1,000 rows, drawn at random: accuracy 0.9" in notes
    np.testing.assert_allclose(
        read(name)["proba_1"], load("large.ulmus").predict_proba(large)[:, 1]
    )


def test_update_streams_large_file(ulmus, large):
    large[:200].to_csv("small.csv", index=False)
    ulmus(f"fit small.csv {FIT_FLAGS} -o model.ulmus")
    large.loc[ROW_COUNT - 3 :, "kind"] = 7
    reference = load("model.ulmus").partial_fit(large[400:], large["kind"][400:])
    large.assign(kind=large["kind"].where(large.index >= 400)).to_csv("more.csv", index=False)
    notes = ulmus("update model.ulmus more.csv").err
    assert all(part in notes for part in ("Dropped 400 rows", "Added 2,600", "New classes: 7."))
    np.testing.assert_allclose(
        load("model.ulmus").predict_proba(large), reference.predict_proba(large)
    )


@pytest.mark.parametrize(("name", "cell", "location"), [
    ("bad.csv", "oops", "bad.csv, line 2779"),
    ("bad.parquet", np.inf, "bad.parquet, row 2778"),
])  # fmt: skip
def test_invalid_row_is_located_and_no_file_changes(ulmus, large, tmp_path, name, cell, location):
    ulmus(f"fit large.csv {FIT_FLAGS} -o model.ulmus")
    bad = large.assign(a=[cell if i == 2777 else a for i, a in enumerate(large["a"])])
    bad.to_csv(name, index=False) if name == "bad.csv" else bad.to_parquet(name)
    before = read_files(tmp_path)
    for line in (
        f"fit {name} {FIT_FLAGS} -o model.ulmus",
        f"update model.ulmus {name}",
        f"predict model.ulmus {name} -o large.csv",
    ):
        assert location in ulmus(line, status=2).err
    assert read_files(tmp_path) == before


def read_files(directory):
    return {file: file.read_bytes() for file in directory.iterdir()}


def raise_disk_full():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(("interrupt", "status"), [
    (raise_disk_full, 2),
    (lambda: signal.raise_signal(signal.SIGINT), 130),
    (lambda: signal.raise_signal(signal.SIGTERM), 143),
])  # fmt: skip
def test_interruption_preserves_existing_output(
    ulmus, large, tmp_path, monkeypatch, interrupt, status
):
    ulmus(f"fit large.csv {FIT_FLAGS} -o model.ulmus")
    Path("out.csv").write_text("old")
    before = set(tmp_path.iterdir())
    iter_chunks = writers.iter_csv_chunks

    def iter_failing_chunks(tables):
        for i, chunk in enumerate(iter_chunks(tables)):
            yield interrupt() if i == 3 else chunk

    monkeypatch.setattr(writers, "iter_csv_chunks", iter_failing_chunks)
    ulmus("predict model.ulmus large.csv -o out.csv", status)
    assert (set(tmp_path.iterdir()), Path("out.csv").read_text()) == (before, "old")


def test_model_without_partial_fit_reads_whole_file(ulmus, large):
    line = "fit large.csv --target a --model rvfl --set n_hidden=10 --set loss=huber -o model.ulmus"
    assert "Fitted RVFLRegressor on 3,000 rows" in ulmus(line).err
