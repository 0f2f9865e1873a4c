"""The default forecaster on the KUP-BI paper's six datasets, against published results."""

from collections.abc import Iterator
from unittest.mock import patch

import pandas as pd

from benchmarks.horizon_datasets import DATASET_SPECS, HorizonDataset, get_errors, load_dataset
from benchmarks.measurement import measure_baseline_time, time_call
from benchmarks.reporting import format_duration, format_number, format_table
from benchmarks.suites import SuiteOptions
from ulmus.forecast.fitting import FittedForecaster

PAGE = "benchmarks-forecasts.md"
NEEDS_DATA = True
PACKAGES = ()

# Mean MSE over the four horizons, in the order of DATASET_SPECS.
PUBLISHED_MSE = {
    "DLinear with KUP-BI": ("0.425", "0.394", "0.358", "0.266", "2.292", "0.313"),
    "PatchTST with KUP-BI": ("0.409", "0.326", "0.350", "0.255", "1.496", "0.371"),
    "Best on all test windows": (
        *("0.397 TimeBase", "0.335 FITS", "0.342 PDF"),
        *("0.247 TimeBridge", "1.633 xPatch", "0.292 DLinear"),
    ),
}


def run_suite(options: SuiteOptions) -> Iterator[str]:
    baseline_seconds = measure_baseline_time(options)
    illness = load_dataset(options.data_directory, "Illness")
    score_horizon(illness, illness.spec.horizons[0])  # load the JIT-compiled code before timing
    datasets = (
        [illness]
        if options.quick
        else (load_dataset(options.data_directory, name) for name in DATASET_SPECS)
    )
    scores = pd.DataFrame(
        score_horizon(dataset, horizon)
        for dataset in datasets
        for horizon in dataset.spec.horizons[: 1 if options.quick else None]
    )
    yield report_means(scores)
    yield report_by_horizon(scores, baseline_seconds)


def score_horizon(dataset: HorizonDataset, horizon: int) -> dict:
    """Backtest one horizon. The fit is patched to time it, since `Backtest` has no fit time."""
    fit = FittedForecaster.fit
    fit_timings = []

    def time_fit(*arguments, **keywords):
        fit_timings.append(time_call(lambda: fit(*arguments, **keywords)))
        return fit_timings[-1].result

    with patch.object(FittedForecaster, "fit", time_fit):
        result = dataset.run_backtest(dataset.make_forecaster(horizon))
    return {
        "dataset": dataset.name,
        "horizon": horizon,
        "fit_seconds": fit_timings[0].seconds,
        **get_errors(result),
    }


def report_means(scores: pd.DataFrame) -> str:
    published = pd.DataFrame(PUBLISHED_MSE, index=list(DATASET_SPECS))
    rows = [
        {
            "Dataset": name,
            "Ulmus, MAE": f"{dataset_scores['mae'].mean():.3f}",
            "Ulmus, MSE": f"{dataset_scores['mse'].mean():.3f}",
            **published.loc[name],
        }
        for name, dataset_scores in scores.groupby("dataset", sort=False)
    ]
    return format_table("Means over the horizons; the published figures are MSE", rows)


def report_by_horizon(scores: pd.DataFrame, baseline_seconds: float) -> str:
    rows = [
        {
            "Dataset": row.dataset,
            "Horizon": str(row.horizon),
            "MSE": f"{row.mse:.3f}",
            "MAE": f"{row.mae:.3f}",
            "Fit": format_duration(row.fit_seconds),
            "/ baseline time": format_number(row.fit_seconds / baseline_seconds),
        }
        for row in scores.itertuples()
    ]
    return format_table(
        f"By horizon; the baseline time was {format_duration(baseline_seconds)}", rows
    )
