"""Time and memory of each operation and command on small, wide and long tables."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyarrow import csv
from sklearn.base import clone

import ulmus
from benchmarks.measurement import (
    N_ROUNDS,
    Job,
    measure_job,
    time_blas_baseline,
    time_call,
    time_interleaved,
)
from benchmarks.reporting import Row, format_duration, format_megabytes, format_number, format_table
from benchmarks.suites import SuiteOptions
from benchmarks.synthetic import RegressionProblem, generate_regression

PAGE = "benchmarks-tables.md"
NEEDS_DATA = False
PACKAGES = ()

SHAPES = [(2_000, 20), (300, 5_000), (100_000, 20), (1_000_000, 20)]
MEMORY_SHAPE = (1_000_000, 20)
CSV_SHAPES = [(2_000, 20), (100_000, 20)]
ADDED_ROWS = 100

MODELS = {
    "fixed": ulmus.ELMRegressor(n_hidden=200, activation="tanh", weights="uniform", alpha=1.0),
    "defaults": ulmus.RVFLRegressor(),
}
CONTAINERS = {"array": lambda problem: problem, "frame": RegressionProblem.to_frames}


def run_suite(options: SuiteOptions) -> Iterator[str]:
    def generate_problems(shapes: list[tuple[int, int]]) -> Iterator[RegressionProblem]:
        return (
            generate_regression(options.scale_rows(n_rows), n_columns)
            for n_rows, n_columns in shapes
        )

    with TemporaryDirectory() as name:
        directory = Path(name)
        rows = [
            row
            for problem in generate_problems(SHAPES)
            for configuration in MODELS
            for row in time_operations(problem, configuration, directory / "model.ulmus")
        ]
        yield format_table("Operations", rows, label_columns=3)
        yield measure_memory(options.scale_rows(MEMORY_SHAPE[0]), MEMORY_SHAPE[1])
        rows = [time_commands(problem, directory) for problem in generate_problems(CSV_SHAPES)]
        yield format_table("Whole commands, start-up included", rows)


def time_operations(problem: RegressionProblem, configuration: str, path: Path) -> Iterator[Row]:
    """Yield one row of timings for array input and one for frame input."""
    inputs = {container: wrap(problem) for container, wrap in CONTAINERS.items()}
    fits = time_interleaved(
        {name: _make_fit_job(configuration, wrapped) for name, wrapped in inputs.items()}
    )
    n_hidden = fits["array"].result.diagnostics_.n_hidden
    blas_seconds = time_blas_baseline(problem, n_hidden)
    for container, fit in fits.items():
        yield {
            "Shape": problem.shape_label,
            "Configuration": configuration,
            "Input": container,
            "Nodes": f"{n_hidden:,}",
            "`fit`": format_duration(fit.seconds),
            "/ BLAS": format_number(fit.seconds / blas_seconds),
            **_time_fitted_model(fit.result, inputs[container], path),
        }


def _make_fit_job(configuration: str, problem: RegressionProblem) -> Job:
    return partial(clone(MODELS[configuration]).fit, problem.X, problem.y)


def _time_fitted_model(model, problem: RegressionProblem, path: Path) -> Row:
    timings = time_interleaved(
        {
            "`predict`": partial(model.predict, problem.X),
            "`save`": partial(model.save, path),
            "`load`": partial(ulmus.load, path),
        }
    )
    # `partial_fit` mutates the model, so each call gets a newly loaded one.
    added = problem.X_test[:ADDED_ROWS], problem.y_test[:ADDED_ROWS]
    updates = (partial(ulmus.load(path).partial_fit, *added) for _ in range(N_ROUNDS))
    timings["`partial_fit`"] = min(map(time_call, updates))
    times = {operation: format_duration(timing.seconds) for operation, timing in timings.items()}
    return times | {"File": format_megabytes(path.stat().st_size)}


def measure_memory(n_rows: int, n_columns: int) -> str:
    rows = []
    for configuration, container in product(MODELS, CONTAINERS):
        peak = measure_job(
            partial(_prepare_fit, n_rows, n_columns, configuration, container)
        ).extra_bytes
        rows.append(
            {
                "Configuration": configuration,
                "Input": container,
                "Extra memory": format_megabytes(peak),
            }
        )
    return format_table(
        f"Peak memory during `fit` on {n_rows:,} x {n_columns:,}", rows, label_columns=2
    )


def _prepare_fit(n_rows: int, n_columns: int, configuration: str, container: str) -> Job:
    return _make_fit_job(
        configuration, CONTAINERS[container](generate_regression(n_rows, n_columns))
    )


def time_commands(problem: RegressionProblem, directory: Path) -> Row:
    source = directory / "table.csv"
    model = directory / "command.ulmus"
    output = directory / "out.csv"
    csv.write_csv(pa.table(problem.to_frames().X.assign(y=problem.y).round(6)), source)
    timings = time_interleaved(
        {
            "`ulmus fit`": partial(_run_ulmus, "fit", source, "--target", "y", "-o", model),
            "`ulmus predict`": partial(_run_ulmus, "predict", model, source, "-o", output),
        }
    )
    times = {command: format_duration(timing.seconds) for command, timing in timings.items()}
    return {
        "Shape": problem.shape_label,
        "CSV file": format_megabytes(source.stat().st_size),
        **times,
    }


def _run_ulmus(*arguments: str | Path) -> None:
    command = [Path(sys.executable).with_name("ulmus"), *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise ChildProcessError(f"`ulmus {arguments[0]}` failed:\n{process.stderr}")
