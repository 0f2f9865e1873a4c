"""Fit, grid search and prediction times of Ulmus, other ELM packages and scikit-learn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone

from benchmarks import elm_peers
from benchmarks.measurement import Timing, fit_blas_baseline, time_interleaved
from benchmarks.reporting import format_duration, format_number, format_table
from benchmarks.suites import SuiteOptions
from benchmarks.synthetic import RegressionProblem, generate_regression
from ulmus import ELMRegressor
from ulmus.tabular import score_grid

PAGE = "benchmarks-tables.md"
NEEDS_DATA = False
PACKAGES = ("scikit-elm", "hpelm", "pyrcn")

# Idle BLAS threads spin for a while, and would take the cores from the next library.
PAUSE_SECONDS = 0.1

# The grid of the CAWI paper.
ALPHAS = np.logspace(-6, 6, 13).tolist()
WIDTHS = list(range(3, 204, 20))
ACTIVATIONS = ["sigmoid", "sine", "tribas", "radbas", "tanh", "relu", "selu"]


@dataclass(frozen=True)
class Implementation:
    name: str
    adapter: Callable[..., Any]
    dtype: str = "float64"
    alpha: float | str | list[float] = 1.0

    @property
    def label(self) -> str:
        return f"{self.name} ({self.dtype})"


def fit_ulmus(X, y, n_hidden, alpha, weights="uniform") -> ELMRegressor:
    model = ELMRegressor(n_hidden=n_hidden, activation="tanh", weights=weights, alpha=alpha)
    return model.fit(X, y)


BLAS_BASELINE = Implementation("BLAS baseline", fit_blas_baseline, "float32")
FIXED = Implementation("Ulmus, fixed", fit_ulmus)
TUNED = Implementation("Ulmus, tuned", partial(fit_ulmus, weights="cawi"), alpha="auto")
IMPLEMENTATIONS = [
    BLAS_BASELINE,
    FIXED,
    TUNED,
    Implementation("scikit-elm", elm_peers.fit_scikit_elm),
    Implementation("hpelm", elm_peers.fit_hpelm),
    Implementation("hpelm, one thread pool", elm_peers.fit_hpelm_single_pool),
    Implementation("pyrcn", elm_peers.fit_pyrcn),
    Implementation("RBFSampler + Ridge", elm_peers.fit_rbf_ridge),
    Implementation("RBFSampler + RidgeCV", elm_peers.fit_rbf_ridge_cv, alpha=ALPHAS),
    Implementation("Ulmus, fixed", fit_ulmus, "float32"),
    Implementation("scikit-elm", elm_peers.fit_scikit_elm, "float32"),
    Implementation("hpelm", elm_peers.fit_hpelm, "float32"),
    Implementation("hpelm, one thread pool", elm_peers.fit_hpelm_single_pool, "float32"),
    Implementation("RBFSampler + Ridge", elm_peers.fit_rbf_ridge, "float32"),
]


def run_suite(options: SuiteOptions) -> Iterator[str]:
    large = generate_regression(options.scale_rows(100_000), 50)
    small = generate_regression(options.scale_rows(2_000), 20)
    yield compare_fits(large, n_hidden=128 if options.quick else 1_024)
    yield compare_fits(small, n_hidden=200)
    yield compare_grids(small, WIDTHS[:2] if options.quick else WIDTHS)


def compare_fits(problem: RegressionProblem, n_hidden: int) -> str:
    """Time each implementation's fit, and its prediction of one row."""
    inputs = {}
    fit_jobs = {}
    for entry in IMPLEMENTATIONS:
        converted = inputs[entry.label] = problem.astype(entry.dtype)
        fit_jobs[entry.label] = partial(
            entry.adapter, converted.X, converted.y, n_hidden, entry.alpha
        )
    fits = time_interleaved(fit_jobs, PAUSE_SECONDS)
    predict_jobs = {
        label: partial(fit.result.predict, inputs[label].X_test[:1]) for label, fit in fits.items()
    }
    predictions = time_interleaved(predict_jobs)
    rows = [
        {
            "Model": label,
            "Fit": format_duration(fit.seconds),
            "/ BLAS": _format_ratio(fit, fits[BLAS_BASELINE.label]),
            "/ fixed": _format_ratio(fit, fits[FIXED.label]),
            "/ tuned": _format_ratio(fit, fits[TUNED.label]),
            "Test error": f"{inputs[label].compute_test_error(fit.result):.3f}",
            "Predict one row": format_duration(predictions[label].seconds),
        }
        for label, fit in fits.items()
    ]
    return format_table(f"{problem.shape_label} with {n_hidden:,} nodes", rows)


def compare_grids(problem: RegressionProblem, widths: list[int]) -> str:
    model = ELMRegressor(weights="uniform")
    grid = {"activation": ACTIVATIONS, "n_hidden": widths, "alpha": ALPHAS}
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]

    def refit_each_point() -> None:
        for point in points:
            clone(model).set_params(**point).fit(problem.X, problem.y)

    score_whole_grid = partial(score_grid, model, problem.X, problem.y, **grid)
    timings = time_interleaved(
        {"`score_grid`": score_whole_grid, "Refitting each point": refit_each_point}
    )
    rows = [
        {
            "Method": method,
            "Time": format_duration(timing.seconds),
            "/ `score_grid`": _format_ratio(timing, timings["`score_grid`"]),
        }
        for method, timing in timings.items()
    ]
    return format_table(
        f"The CAWI paper's grid of {len(points):,} points on {problem.shape_label}", rows
    )


def _format_ratio(timing: Timing, baseline: Timing) -> str:
    return format_number(timing.seconds / baseline.seconds)
