"""The compact file, one-row predictions and ONNX graphs of the default models, beside LightGBM."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
from sklearn.base import is_classifier

import ulmus
from benchmarks.measurement import time_interleaved
from benchmarks.reporting import Row, format_duration, format_megabytes, format_table
from benchmarks.serving import run_onnx_graph
from benchmarks.suites import SuiteOptions
from benchmarks.synthetic import generate_regression
from ulmus.integrations.onnx import to_onnx

PAGE = "serving.md"
NEEDS_DATA = True
PACKAGES = ("lightgbm", "onnxruntime")

GENERATED_COLUMNS = 13
TRAINING_ROWS = {
    "large/nyc-flights": 300_000,
    "generated": 300_000,
    "regression/california-housing": 5_000,
    "regression/diamonds": 5_000,
    "regression/ames": 2_000,
    "classification/adult": 5_000,
    "classification/letter": 5_000,
    "large/fine-food-reviews": 4_000,
}
MAX_TEST_ROWS = 5_000
ONNX_ROWS = 1_000


@dataclass(frozen=True)
class ServingCase:
    """An Ulmus model and a LightGBM model with default parameters, and their test rows."""

    name: str
    model: Any
    peer: Any
    X: pd.DataFrame
    y: pd.Series


def run_suite(options: SuiteOptions) -> Iterator[str]:
    yield from report_cases(fit_case(name, options) for name in TRAINING_ROWS)


def report_cases(cases: Iterator[ServingCase]) -> Iterator[str]:
    file_rows, latency_rows = [], []
    with TemporaryDirectory() as directory:
        for case in cases:
            file_rows.append(measure_files(case, Path(directory)))
            latency_rows.append(measure_latency(case, ulmus.load(Path(directory, "compact"))))
    yield format_table("Files", file_rows)
    yield format_table("One row", latency_rows)


def fit_case(name: str, options: SuiteOptions) -> ServingCase:
    n_rows = options.scale_rows(TRAINING_ROWS[name])
    if name == "generated":
        problem = generate_regression(n_rows + MAX_TEST_ROWS, GENERATED_COLUMNS)
        X, y = pd.DataFrame(problem.X).add_prefix("x"), pd.Series(problem.y.ravel())
    else:
        X = pd.read_parquet(options.data_directory / "tabular" / f"{name}.parquet")
        X = X.sample(frac=1, random_state=0)
        y = X.pop("target")
    if y.dtype.kind == "f":
        model, peer = ulmus.UlmusRegressor(), lightgbm.LGBMRegressor(verbose=-1)
    else:
        model, peer = ulmus.UlmusClassifier(), lightgbm.LGBMClassifier(verbose=-1)
    model.fit(X[:n_rows], y[:n_rows])
    peer.fit(convert_for_peer(X[:n_rows]), y[:n_rows])
    test = slice(n_rows, n_rows + MAX_TEST_ROWS)
    label = f"{Path(name).name}, {n_rows:,} x {X.shape[1]}"
    return ServingCase(label, model, peer, X[test], y[test])


def convert_for_peer(X: pd.DataFrame) -> pd.DataFrame:
    """Convert text to categories and dates to integers, as LightGBM requires."""
    dtypes = {"O": "category", "M": "int64"}
    return X.astype({name: dtypes[t.kind] for name, t in X.dtypes.items() if t.kind in dtypes})


def predict_outputs(model: Any, X: Any) -> np.ndarray:
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def measure_files(case: ServingCase, directory: Path) -> Row:
    case.model.save(directory / "full")
    case.model.save(directory / "compact", compact=True)
    case.peer.booster_.save_model(directory / "peer")
    timings = time_interleaved(
        {
            "compact": partial(ulmus.load, directory / "compact"),
            "peer": partial(lightgbm.Booster, model_file=directory / "peer"),
        }
    )
    compact = timings["compact"].result
    targets = case.y.to_numpy()
    targets = targets[:, None] == compact.classes_ if is_classifier(compact) else targets
    errors = [np.linalg.norm(predict_outputs(m, case.X) - targets) for m in (compact, case.model)]
    return {
        "Training table": case.name,
        "Full": format_megabytes((directory / "full").stat().st_size),
        "Compact": format_megabytes((directory / "compact").stat().st_size),
        "LightGBM": format_megabytes((directory / "peer").stat().st_size),
        "Load": format_duration(timings["compact"].seconds),
        "Load / LightGBM": f"{timings['compact'].seconds / timings['peer'].seconds:.2f}",
        "Error / full": f"{errors[0] / errors[1]:.4f}",
        "ONNX difference": compare_graph(compact, case.X[:ONNX_ROWS]),
    }


def compare_graph(model: Any, X: pd.DataFrame) -> str:
    """Return the largest difference in a probability, or in standard deviations of predictions."""
    if any(column.has_ngrams for column in model.columns_):
        return "free text"
    outputs = run_onnx_graph(to_onnx(model), X)
    expected = predict_outputs(model, X)
    difference = np.abs(outputs.get("probabilities", outputs["prediction"]) - expected).max()
    return f"{difference / (1 if is_classifier(model) else expected.std()):.0e}"


def measure_latency(case: ServingCase, model: Any) -> Row:
    row = case.X[:1]
    peer_row = convert_for_peer(row)
    tables = {"pandas": row, "polars": pl.from_pandas(row), "Array": row.to_numpy()}
    jobs = {name: partial(predict_outputs, model, table) for name, table in tables.items()}
    jobs["LightGBM"] = partial(predict_outputs, case.peer, peer_row)
    jobs["Its Booster"] = partial(case.peer.booster_.predict, peer_row)
    seconds = {name: timing.seconds for name, timing in time_interleaved(jobs).items()}
    return {
        "Training table": case.name,
        **{name: format_duration(value) for name, value in seconds.items()},
        "pandas / LightGBM": f"{seconds['pandas'] / seconds['LightGBM']:.2f}",
    }
