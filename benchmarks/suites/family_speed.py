"""Time incremental BLS updates against a refit, and the kernel ELM against scikit-learn."""

import copy
import time
from collections.abc import Iterator
from functools import partial

from sklearn.base import BaseEstimator, clone
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from benchmarks.measurement import Job, measure_job, time_interleaved
from benchmarks.reporting import format_duration, format_megabytes, format_number, format_table
from benchmarks.suites import SuiteOptions
from benchmarks.synthetic import generate_regression
from ulmus import BLSRegressor, KernelELMRegressor

PAGE = "benchmarks-family.md"
NEEDS_DATA = False
PACKAGES = ()

N_COLUMNS = 50
FEATURE_NODES = 128
PEER = "Nystroem + RidgeCV, RBF"


def run_suite(options: SuiteOptions) -> Iterator[str]:
    yield compare_growth(options.scale_rows(50_000), 200 if options.quick else 2_000)
    yield compare_kernels(options.scale_rows(100_000), 64 if options.quick else 1_024)


def compare_growth(n_rows: int, n_nodes: int) -> str:
    problem = generate_regression(n_rows + n_rows // 10, N_COLUMNS)
    n_added_nodes = n_nodes // 10
    initial_rows, added_rows = (
        (problem.X[rows], problem.y[rows]) for rows in (slice(n_rows), slice(n_rows, None))
    )
    model = BLSRegressor(n_nodes - FEATURE_NODES, weights="uniform").fit(*initial_rows)
    refit_model = clone(model).set_params(alpha=model.diagnostics_.alpha)
    wider_model = clone(refit_model).set_params(
        n_enhancement=refit_model.n_enhancement + n_added_nodes
    )
    steps = {
        f"{n_added_nodes} more nodes": (
            lambda: copy.copy(model).grow(*initial_rows, n_enhancement=n_added_nodes),
            lambda: wider_model.fit(*initial_rows),
        ),
        f"{n_rows // 10:,} more rows": (
            lambda: copy.copy(model).partial_fit(*added_rows),
            lambda: refit_model.fit(problem.X, problem.y),
        ),
    }
    rows = []
    for step, jobs in steps.items():
        grown, refit = time_interleaved(dict(zip(("growth", "refit"), jobs, strict=True))).values()
        rows.append(
            {
                "Step": step,
                "Growth": format_duration(grown.seconds),
                "Refit": format_duration(refit.seconds),
                "Speed-up": format_number(refit.seconds / grown.seconds),
                "Test error, grown": f"{problem.compute_test_error(grown.result):.4f}",
                "Test error, refitted": f"{problem.compute_test_error(refit.result):.4f}",
            }
        )
    return format_table(f"BLS with {n_nodes:,} nodes on {n_rows:,} x {N_COLUMNS}", rows)


def make_kernel_models(n_landmarks: int) -> dict[str, BaseEstimator]:
    features = Nystroem(gamma=0.5 / N_COLUMNS, n_components=n_landmarks, random_state=0)
    return {
        "`KernelELM`, defaults": KernelELMRegressor(n_landmarks),
        "`KernelELM`, RBF": KernelELMRegressor(n_landmarks, kernel="rbf", gamma=features.gamma),
        PEER: make_pipeline(features, RidgeCV()),
    }


def prepare_default_kernel_fit(n_rows: int, n_landmarks: int) -> Job:
    problem = generate_regression(n_rows, N_COLUMNS)
    return partial(KernelELMRegressor(n_landmarks).fit, problem.X, problem.y)


def measure_cpu_seconds(job: Job) -> float:
    with threadpool_limits(1):
        start = time.process_time()
        job()
        return time.process_time() - start


def compare_kernels(n_rows: int, n_landmarks: int) -> str:
    problem = generate_regression(n_rows, N_COLUMNS)
    models = make_kernel_models(n_landmarks)
    seconds = {
        name: measure_cpu_seconds(partial(model.fit, problem.X, problem.y))
        for name, model in models.items()
    }
    rows = [
        {
            "Model": name,
            "Fit, one thread": format_duration(seconds[name]),
            "Speed-up": format_number(seconds[PEER] / seconds[name]),
            "Test error": f"{problem.compute_test_error(model):.4f}",
        }
        for name, model in models.items()
    ]
    peak = format_megabytes(
        measure_job(partial(prepare_default_kernel_fit, n_rows, n_landmarks)).peak_bytes
    )
    table = format_table(f"{n_landmarks:,} landmarks on {problem.shape_label}", rows)
    return f"{table}\n\nThe peak memory of a process that fits the default `KernelELM` is {peak}."
