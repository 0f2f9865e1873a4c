"""Fitting large files from the command line, fitting on Dask, and accuracy of ONNX exports."""

import pickle
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.csv
from distributed import Client, LocalCluster

from benchmarks.measurement import measure_command, time_call
from benchmarks.reporting import Row, format_duration, format_megabytes, format_number, format_table
from benchmarks.serving import run_onnx_graph
from benchmarks.suites import SuiteOptions
from benchmarks.synthetic import generate_regression
from ulmus import (
    ELMClassifier,
    ELMRegressor,
    RVFLClassifier,
    RVFLRegressor,
    UlmusRegressor,
    load,
    read_table,
)
from ulmus.integrations.onnx import to_onnx

PAGE = "benchmarks-scale.md"
NEEDS_DATA = True
PACKAGES = ("pyarrow", "dask", "onnxruntime")

N_COLUMNS = 20
MODELS = {"rvfl": RVFLRegressor, "ulmus": UlmusRegressor}
FILES = {  # row count -> (model, file format) pairs
    500_000: [("rvfl", "parquet"), ("rvfl", "csv"), ("ulmus", "parquet")],
    5_000_000: [("rvfl", "parquet")],
}
N_WORKERS = 2
PARTITION_ROWS = 250_000
EXPORTS = {  # file -> (classification target, regression target)
    "titanic.csv": ("survived", "fare"),
    "penguins_raw.csv": ("Species", "Body Mass (g)"),
}


def run_suite(options: SuiteOptions) -> Iterator[str]:
    with TemporaryDirectory() as directory:
        rows = [row for n in FILES for row in fit_files(n, options, Path(directory))]
        yield format_table(
            f"`ulmus fit` on {N_COLUMNS} columns, compared with `fit` on a frame",
            rows,
            label_columns=3,
        )
        yield fit_partitions(options.scale_rows(N_WORKERS * PARTITION_ROWS), Path(directory))
    yield compare_exports(options.data_directory / "tabular" / "as-found")


def fit_files(n_rows: int, options: SuiteOptions, directory: Path) -> Iterator[Row]:
    problem = generate_regression(options.scale_rows(n_rows), N_COLUMNS).to_frames()
    in_memory = {}
    for name, file_format in FILES[n_rows]:
        frame = problem.X.assign(y=problem.y)
        file = directory / f"rows.{file_format}"
        if file_format == "parquet":
            frame.to_parquet(file)
        else:
            pa.csv.write_csv(pa.table(frame), file)
        if name not in in_memory:
            MODELS[name]().fit(problem.X[:2500], problem.y[:2500])  # trigger JIT compilation
            in_memory[name] = time_call(partial(MODELS[name]().fit, problem.X, problem.y))
        arguments = f"-m ulmus fit {file.name} --target y --model {name} -o model.ulmus"
        usage, _ = measure_command([sys.executable, *arguments.split()], directory)
        models = load(directory / "model.ulmus"), in_memory[name].result
        yield {
            "Model": name,
            "File": file_format,
            "Rows": f"{len(frame):,}",
            "Time": format_duration(usage.seconds),
            "Peak memory": format_megabytes(usage.peak_bytes),
            "/ in memory": format_number(usage.seconds / in_memory[name].seconds),
            "Test error": f"{problem.compute_test_error(models[0]):.4f}",
            "Test error, in memory": f"{problem.compute_test_error(models[1]):.4f}",
        }


def fit_partitions(n_rows: int, directory: Path) -> str:
    problem = generate_regression(n_rows, N_COLUMNS).to_frames()
    dd.from_pandas(problem.X.assign(y=problem.y), N_WORKERS).to_parquet(directory / "parts")
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=N_WORKERS, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler
    )
    with cluster, Client(cluster) as client:
        client.run(lambda: repr(RVFLRegressor()))  # import Ulmus on the workers before timing
        frame = dd.read_parquet(directory / "parts")
        timing = time_call(partial(RVFLRegressor().fit, frame.drop(columns="y"), frame["y"]))
    local = timing.result.empty_copy().partial_fit(problem.X, problem.y)
    max_difference = np.abs(
        local.predict(problem.X_test) - timing.result.predict(problem.X_test)
    ).max()
    dtype = local.diagnostics_.dtype
    rows_per_second = n_rows / N_WORKERS / timing.seconds
    row = {
        "Time": format_duration(timing.seconds),
        "Rows per second and worker": format_number(rows_per_second),
        "Moments of a partition": format_megabytes(
            len(pickle.dumps(local.model_.members[0].fitted_readout.moments))
        ),
        f"Largest difference from a local fit, in {dtype}": f"{max_difference:.0e}",
        "Estimate for 10⁹ rows on 100 workers": format_duration(1e9 / 100 / rows_per_second),
    }
    return format_table(
        f"`RVFLRegressor` on {N_WORKERS} Dask workers, {problem.shape_label}",
        [row],
        label_columns=0,
    )


def compare_exports(directory: Path) -> str:
    rows = []
    for file, (class_target, numeric_target) in EXPORTS.items():
        frame = read_table(directory / file)
        for estimator_class in (ELMClassifier, RVFLClassifier, ELMRegressor, RVFLRegressor):
            target = class_target if hasattr(estimator_class, "predict_proba") else numeric_target
            train = frame[::2].dropna(subset=target)
            test = frame[1::2]
            model = estimator_class().fit(train.drop(columns=target), train[target])
            outputs = run_onnx_graph(to_onnx(model), test)
            expected = getattr(model, "predict_proba", model.predict)(test)
            max_difference = np.abs(
                outputs.get("probabilities", outputs["prediction"]) - expected
            ).max()
            rows.append(
                {
                    "File": file,
                    "Model": estimator_class.__name__,
                    "Largest difference": f"{max_difference:.0e}",
                }
            )
    return format_table("onnxruntime compared with Ulmus, on test rows", rows, label_columns=2)
