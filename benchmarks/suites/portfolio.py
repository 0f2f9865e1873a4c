"""Stress tests of the self-tuning models: irrelevant columns, intervals and large inputs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import table_datasets
from benchmarks.measurement import Job, measure_job, time_call
from benchmarks.reporting import format_duration, format_megabytes, format_table
from benchmarks.suites import SuiteOptions
from benchmarks.synthetic import generate_regression
from benchmarks.table_datasets import TableDataset
from ulmus import UlmusClassifier, UlmusRegressor

PAGE = "benchmarks-tables.md"
NEEDS_DATA = True
PACKAGES = ()

MODELS = {"classification": UlmusClassifier(), "regression": UlmusRegressor()}
N_NOISE_COLUMNS = 20


def run_suite(options: SuiteOptions) -> Iterator[str]:
    datasets = table_datasets.load_datasets(options.data_directory)
    if options.quick:
        datasets = [dataset for dataset in datasets if len(dataset.y) <= 400]
    yield report_irrelevant_columns(datasets)
    yield report_coverage([dataset for dataset in datasets if dataset.task == "regression"])
    yield report_large_inputs(options)


def report_irrelevant_columns(datasets: list[TableDataset]) -> str:
    baseline = table_datasets.score_datasets(MODELS, datasets)
    rows = []
    for name, add_columns in {
        f"{N_NOISE_COLUMNS} columns of noise": add_noise_columns,
        "An id": add_id_column,
    }.items():
        ratios = table_datasets.compute_mean_ratios(
            table_datasets.score_datasets(MODELS, map(add_columns, datasets)), baseline
        )
        rows.append(
            {
                "Added": name,
                "Error ratio": f"{ratios['error']:.3f}",
                "Log loss ratio": f"{ratios['log_loss']:.3f}",
            }
        )
    return format_table(
        "Irrelevant columns; ratios are relative to the same model without them", rows
    )


def add_noise_columns(dataset: TableDataset) -> TableDataset:
    noise = np.random.default_rng(0).normal(size=(len(dataset.y), N_NOISE_COLUMNS))
    return replace(
        dataset, X=dataset.X.join(pd.DataFrame(noise, dataset.X.index).add_prefix("extra"))
    )


def add_id_column(dataset: TableDataset) -> TableDataset:
    """Add shuffled row numbers, under a column name that does not suggest an id."""
    return replace(
        dataset, X=dataset.X.assign(extra=np.random.default_rng(0).permutation(len(dataset.y)))
    )


def report_coverage(datasets: list[TableDataset]) -> str:
    coverage = 100 * np.array(
        [
            np.mean(list(map(_compute_fold_coverage, table_datasets.iter_folds(dataset))))
            for dataset in datasets
        ]
    )
    row = {"Mean": coverage.mean(), "Lowest": coverage.min(), "Highest": coverage.max()}
    title = f"Coverage of 90 % intervals over {len(datasets)} regression datasets"
    return format_table(
        title, [{name: f"{value:.1f} %" for name, value in row.items()}], label_columns=0
    )


def _compute_fold_coverage(fold: table_datasets.Fold) -> float:
    low, high = UlmusRegressor().fit(fold.X_train, fold.y_train).predict_interval(fold.X_test).T
    return float(np.mean((low <= fold.y_test) & (fold.y_test <= high)))


def report_large_inputs(options: SuiteOptions) -> str:
    shapes = [(100_000, 20, 0), (1_000_000, 20, 0), (10_000, 5_000, 100)]
    rows = []
    for n_rows, n_columns, n_classes in shapes:
        prepare = partial(_prepare_fit, options.scale_rows(n_rows), n_columns, n_classes)
        usage = measure_job(prepare)
        rows.append(
            {
                "Shape": f"{options.scale_rows(n_rows):,} x {n_columns:,}",
                "Target": f"{n_classes} classes" if n_classes else "numeric",
                "`fit`": format_duration(usage.seconds),
                "Peak memory": format_megabytes(usage.peak_bytes),
                "Memory before `fit`": format_megabytes(usage.bytes_before),
            }
        )
    problem = generate_regression(options.scale_rows(100_000), 20)
    model = UlmusRegressor().fit(problem.X, problem.y)
    seconds = format_duration(time_call(lambda: model.predict(problem.X)).seconds)
    fit_table = format_table("Large inputs", rows, label_columns=2)
    return f"{fit_table}\n\nPredicting {problem.shape_label} takes {seconds}."


def _prepare_fit(n_rows: int, n_columns: int, n_classes: int) -> Job:
    problem = generate_regression(n_rows, n_columns)
    model = UlmusClassifier() if n_classes else UlmusRegressor()
    y = pd.qcut(problem.y, n_classes, labels=False) if n_classes else problem.y
    # Load the JIT-compiled code before measuring.
    UlmusRegressor(effort=2).fit(problem.X[:2100, :3], problem.y[:2100])
    return lambda: model.fit(problem.X, y)
