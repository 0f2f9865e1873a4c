"""Accuracy and cost of KUP-BI's continuation with a closed-form linear model."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

from benchmarks.horizon_datasets import DatasetSpec, HorizonDataset, get_errors, load_dataset
from benchmarks.measurement import Job, measure_baseline_time, measure_command, measure_job
from benchmarks.reporting import Row, format_duration, format_megabytes, format_number, format_table
from benchmarks.retrieval_experiments import (
    LEVEL,
    IntervalScaling,
    ResidualCorrection,
    WindowResults,
    evaluate_interval_scaling,
    evaluate_residual_correction,
)
from benchmarks.suites import SuiteOptions
from benchmarks.synthetic import generate_regime_shifts
from ulmus import KUPBI
from ulmus.forecast import ContinuationLibrary

PAGE = "benchmarks-forecasts.md"
NEEDS_DATA = True
PACKAGES = ()


class ShuffledKUPBI(KUPBI):
    """A control that randomly permutes the values within each proxy.

    Permuting across windows would leak: a window could get a later proxy that holds its targets.
    """

    def pull(self, signal, lags, neighbours, horizon):
        proxies = lags + super().pull(signal, lags, neighbours, horizon)
        return np.random.default_rng(0).permuted(proxies, axis=1) - lags


BASE_CONTINUATION = KUPBI(top_k=3, temperature=0.05, main_weight=0.75)
VARIANTS = {
    "None": None,
    "`causal=False`": clone(BASE_CONTINUATION).set_params(causal=False),
    "Causal": BASE_CONTINUATION,
}
CONTROLS = {
    "Causal, shuffled proxy": ShuffledKUPBI(**BASE_CONTINUATION.get_params()),
    "Causal, `gate=0.5`": clone(BASE_CONTINUATION).set_params(gate=0.5),
}
SENSITIVITY_GRID = {
    "top_k": (1, 5, 7, 9),
    "temperature": (0.01, 1, 10),
    "main_weight": (0.15, 0.95),
}
REGIMES_SHAPE = (10_000, 3)
OFFICIAL_RUN = {
    "Program": "Official, DLinear",
    "MSE": "0.3858",
    "MAE": "0.4068",
    "Time": "58.9 s",
    "/ baseline time": "76",
    "Peak memory": "3,309 MB",
}


def run_suite(options: SuiteOptions) -> Iterator[str]:
    names = ["Illness"] if options.quick else ["ETTh1", "Illness"]
    datasets = [load_dataset(options.data_directory, name) for name in names]
    datasets += [] if options.quick else [make_regimes_dataset()]
    scores = score_variants(VARIANTS | CONTROLS, datasets)
    yield _format_scores("MSE / MAE by continuation", "Continuation", scores)
    yield report_sensitivity(datasets, scores["Causal"], quick=options.quick)
    yield report_costs(
        options.data_directory,
        names[0],
        {"Causal": BASE_CONTINUATION} if options.quick else VARIANTS,
    )
    yield from report_retrieval_experiments(datasets)
    yield compare_with_official_proxies(options.data_directory)
    yield report_whole_process(options, names[0], {"Ulmus, linear": []})


def make_regimes_dataset() -> HorizonDataset:
    return HorizonDataset.from_frame(
        "Regimes", DatasetSpec(filename=""), generate_regime_shifts(*REGIMES_SHAPE)
    )


def score_variants(
    variants: Mapping[str, KUPBI | None], datasets: list[HorizonDataset]
) -> dict[str, dict[str, str]]:
    def score_variant(dataset: HorizonDataset, continuation: KUPBI | None) -> str:
        return "{:.4f} / {:.4f}".format(
            *get_errors(dataset.run_backtest(dataset.make_linear_forecaster(continuation)))
        )

    return {
        label: {dataset.name: score_variant(dataset, continuation) for dataset in datasets}
        for label, continuation in variants.items()
    }


def report_sensitivity(
    datasets: list[HorizonDataset], base_scores: dict[str, str], *, quick: bool
) -> str:
    scores = {}
    for name, values in SENSITIVITY_GRID.items():
        base = getattr(BASE_CONTINUATION, name)
        for value in sorted([base, *values[: 1 if quick else None]]):
            label = f"`{name}={value}`"
            variant = clone(BASE_CONTINUATION).set_params(**{name: value})
            if value == base:
                scores[label] = base_scores
            else:
                scores |= score_variants({label: variant}, datasets)
    return _format_scores("MSE / MAE as one parameter varies", "Parameter", scores)


def _format_scores(title: str, header: str, scores: dict[str, dict[str, str]]) -> str:
    return format_table(title, [{header: label, **cells} for label, cells in scores.items()])


def report_costs(data_directory: Path, name: str, variants: Mapping[str, KUPBI | None]) -> str:
    usages = {
        label: measure_job(partial(_prepare_backtest, data_directory, name, continuation))
        for label, continuation in variants.items()
    }
    baseline = next(iter(usages.values()))
    rows = [
        {
            "Continuation": label,
            "Time": format_duration(usage.seconds),
            "Added time": f"{usage.seconds - baseline.seconds:+.2f} s",
            "Extra memory": format_megabytes(usage.extra_bytes),
            "Added memory": f"{(usage.extra_bytes - baseline.extra_bytes) / 1e6:+,.0f} MB",
        }
        for label, usage in usages.items()
    ]
    return format_table(f"Cost of one backtest on {name}", rows)


def _prepare_backtest(data_directory: Path, name: str, continuation: KUPBI | None) -> Job:
    warm_up_dataset = load_dataset(data_directory, "Illness")
    dataset = load_dataset(data_directory, name)
    # Load the JIT-compiled code before measuring.
    warm_up_dataset.run_backtest(warm_up_dataset.make_linear_forecaster(continuation))
    return partial(dataset.run_backtest, dataset.make_linear_forecaster(continuation))


def report_retrieval_experiments(datasets: list[HorizonDataset]) -> Iterator[str]:
    corrections = []
    scalings = []
    for dataset in datasets:
        results = WindowResults.from_dataset(dataset)
        baseline_mse = np.mean(results.residuals[:, results.test] ** 2)
        baseline = evaluate_interval_scaling(results, powers=(0.0,))
        variants = {"Retrieved": results, "Random": results.randomise_neighbours()}
        for label, variant in variants.items():
            labels = {"Dataset": dataset.name, "Neighbours": label}
            correction = evaluate_residual_correction(variant)
            corrections.append(labels | _format_correction(correction, baseline_mse))
            scalings.append(labels | _format_scaling(evaluate_interval_scaling(variant), baseline))
    yield format_table(
        "Correcting the forecast with the neighbours' residuals", corrections, label_columns=2
    )
    yield format_table(
        f"Scaling {LEVEL} % intervals by the neighbours' spread", scalings, label_columns=2
    )


def _format_correction(result: ResidualCorrection, baseline_mse: float) -> Row:
    return {
        "`top_k`": str(result.top_k),
        "Strength": f"{result.strength:.2f}",
        "MSE": _format_with_change(result.mse, baseline_mse),
    }


def _format_scaling(result: IntervalScaling, baseline: IntervalScaling) -> Row:
    return {
        "Power": f"{result.power:g}",
        "Pinball loss": _format_with_change(result.pinball_loss, baseline.pinball_loss),
        "Coverage": f"{100 * result.coverage:.1f} % (from {100 * baseline.coverage:.1f})",
        "Width at equal coverage": _format_with_change(
            result.width_at_level, baseline.width_at_level
        ),
    }


def _format_with_change(value: float, baseline: float) -> str:
    return f"{value:.4f} ({100 * (value / baseline - 1):+.1f} %)"


def compare_with_official_proxies(data_directory: Path) -> str:
    reference = pd.read_csv(data_directory.resolve().parent / "reference" / "kupbi-proxy-ETTh1.csv")
    official = reference.pivot(index="window_start", columns="step", values="proxy")
    ett = load_dataset(data_directory, "ETTh1")
    series = ett.frame[["OT"]].to_numpy()
    lookback = official.shape[1]
    library = ContinuationLibrary(series[: ett.validation_start], lookback, horizon=96)
    windows = np.array([series[start : start + lookback] for start in official.index])
    result = library.proxy(windows, top_k=3, temperature=0.05)[..., 0]
    max_difference = np.abs(result - official.to_numpy()).max()
    return (
        f"On {len(windows)} windows of ETTh1, "
        f"the proxies are within {max_difference:.1e} of the official ones."
    )


def report_whole_process(
    options: SuiteOptions, name: str, experiments: Mapping[str, list[str]]
) -> str:
    """Run each experiment in a new process. `experiments` has its further arguments, by label."""
    baseline_seconds = measure_baseline_time(options)
    data_directory = str(options.data_directory.resolve())
    command = [sys.executable, "-m", "benchmarks.horizon_datasets", data_directory, name]
    rows = [
        _measure_experiment(program, [*command, *arguments], baseline_seconds)
        for program, arguments in experiments.items()
    ]
    rows += [] if options.quick else [OFFICIAL_RUN]
    return format_table(f"A whole process on {name}, with KUP-BI", rows)


def _measure_experiment(program: str, command: list[str], baseline_seconds: float) -> Row:
    usage, output = measure_command(command, Path(__file__).parents[2])
    mse, mae = map(float, output.split())
    return {
        "Program": program,
        "MSE": f"{mse:.4f}",
        "MAE": f"{mae:.4f}",
        "Time": format_duration(usage.seconds),
        "/ baseline time": format_number(usage.seconds / baseline_seconds),
        "Peak memory": format_megabytes(usage.peak_bytes),
    }
