import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from ulmus import RVFLClassifier, RVFLRegressor, UlmusClassifier, load, workflows
from ulmus.messages import InputError
from ulmus.reading import raw_table


def make_regressor():
    return RVFLRegressor(n_hidden=16, weights="normal")


def codes(result):
    return [note.code for note in result.notes]


def test_fit_file_returns_model_scores_and_notes_without_printing(houses, capsys, caplog):
    houses.assign(tax=houses["price"] / 5).to_csv("taxed.csv")
    template = make_regressor()
    result = workflows.fit_file("taxed.csv", "price", model=template, drop="country", output="m")
    assert not hasattr(template, "model_")
    assert list(load("m").feature_names_in_) == ["size", "district", "tax"]
    assert result.scores["metric"].tolist() == ["r2", "rmse", "mae"]
    assert {"read_file", "dropped_column", "holdout_split", "saved_file"} <= set(codes(result))
    (warning,) = [note for note in result.notes if note.code == "warning"]
    assert warning.values["reason"].values == {"column": "tax", "target": "price"}
    assert capsys.readouterr() == ("", "")
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_fit_file_defaults_to_self_tuning_model(fruit):
    assert isinstance(workflows.fit_file(Path("fruit.csv"), "kind").model, UlmusClassifier)


def test_notes_are_logged_before_failure(houses, caplog):
    caplog.set_level(logging.INFO, "ulmus")
    with pytest.raises(InputError) as raised:
        workflows.fit_file("houses.csv", "price", drop=["size", "district", "country"])
    assert raised.value.code == "no_inputs"
    assert caplog.records[0].msg.code == "read_file"


def test_result_includes_reader_notes(houses):
    Path("titled.csv").write_text("House prices\n\n" + Path("houses.csv").read_text())
    result = workflows.fit_file("titled.csv", "price", model=make_regressor())
    assert codes(result).index("read_file") > 0


def test_concurrent_workflows_collect_only_their_own_notes(houses, monkeypatch):
    monkeypatch.setattr(raw_table, "_MIN_ROWS_FOR_THREADS", 0)  # parse in the reader's thread pool
    barrier = threading.Barrier(2, timeout=60)

    class SynchronisedRegressor(RVFLRegressor):
        def fit(self, X, y):
            barrier.wait()  # both workflows are now collecting notes
            return super().fit(X, y)

    def fit_with_column(name):
        houses.assign(**{name: np.resize(["red", "red", "RED"], len(houses))}).to_csv(f"{name}.csv")
        return workflows.fit_file(f"{name}.csv", "price", model=SynchronisedRegressor(16))

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(fit_with_column, ["roof", "door"]))
    for name, result in zip(["roof", "door"], results, strict=True):
        merged = [note for note in result.notes if note.code == "spellings_merged"]
        assert [note.values["column"] for note in merged] == [name]
        assert codes(result).count("fitted_model") == 1


def test_errors_name_python_parameters(houses):
    with pytest.raises(InputError, match="passed to drop, time_col"):
        workflows.fit_file("houses.csv", "price", drop="price")
    with pytest.raises(InputError, match="task='classification'"):
        workflows.fit_file("houses.csv", "price", model=make_regressor(), task="classification")


def test_predict_file_returns_or_writes_predictions(houses):
    model = workflows.fit_file("houses.csv", "price", model=make_regressor()).model
    result = workflows.predict_file(model, "houses.csv", level=90)
    assert list(result.predictions) == [*houses, "prediction", "lo_90", "hi_90"]
    np.testing.assert_allclose(result.predictions["prediction"], model.predict(houses))
    assert result.notes[-1].values["scores"]["r2"] == pytest.approx(
        model.score(houses, houses.price)
    )
    assert workflows.predict_file(model, "houses.csv", output="out.csv").predictions is None
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], model.predict(houses))


def test_update_from_file_saves_only_to_output(houses):
    workflows.fit_file("houses.csv", "price", model=make_regressor(), output="m")
    assert workflows.update_from_file("m", "houses.csv").model.diagnostics_.total_weight == 600
    description = workflows.inspect_model("m").description.set_index(["section", "name"])
    assert description["value"]["fit", "total_weight"] == "300"


def test_evaluate_holdout_matches_fit_file(fruit):
    model = RVFLClassifier(n_hidden=16, weights="normal")
    expected = workflows.fit_file("fruit.csv", "kind", model=model).scores
    frame = pl.from_pandas(fruit)
    result = workflows.evaluate_holdout(model, frame.drop("kind"), frame[["kind"]])
    pd.testing.assert_frame_equal(result.scores, expected)
    assert result.confusion.to_numpy().sum() == len(result.actual) == 60
    assert codes(result) == ["holdout_split"]


def test_evaluate_holdout_uses_latest_times(houses):
    y = houses["price"].to_numpy()
    result = workflows.evaluate_holdout(make_regressor(), houses[["size"]], y, times=range(300))
    np.testing.assert_array_equal(result.actual[:, 0], y[240:])


@pytest.mark.parametrize(
    ("n_rows", "times", "code"),
    [(5, None, "too_few_rows"), (20, [1] * 20, "constant_time"), (20, [1], "length_mismatch")],
)
def test_evaluate_holdout_rejects_invalid_split(houses, n_rows, times, code):
    rows = houses.head(n_rows)
    with pytest.raises(InputError) as raised:
        workflows.evaluate_holdout(make_regressor(), rows[["size"]], rows["price"], times=times)
    assert raised.value.code == code


def test_find_leaking_columns_detects_nonlinear_function(houses):
    X = houses.drop(columns="price").assign(tax=np.log(houses["price"]))
    result = workflows.find_leaking_columns(X, houses["price"], task="regression")
    assert result.columns == {"price": ["tax"]}
    assert codes(result) == ["warning"]


def test_workflows_do_not_import_matplotlib():
    script = "import sys; from ulmus.workflows import *; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
