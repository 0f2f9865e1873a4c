"""Accuracy and CPU time of the ELM family on public datasets, relative to the RVFL.

Every model uses its default parameters and one thread.
"""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from threadpoolctl import threadpool_limits

import ulmus
from benchmarks import table_datasets
from benchmarks.reporting import Row, format_number, format_table
from benchmarks.suites import SuiteOptions

PAGE = "benchmarks-family.md"
NEEDS_DATA = True
PACKAGES = ()

MODEL_NAMES = ("RVFL", "ELM", "DeepRVFL", "BLS", "KernelELM", "GrowingRVFL")
QUICK_MAX_ROWS = 220


def run_suite(options: SuiteOptions) -> Iterator[str]:
    datasets = table_datasets.load_datasets(options.data_directory, ["classification"])
    if options.quick:
        datasets = [dataset for dataset in datasets if len(dataset.y) <= QUICK_MAX_ROWS]
    with threadpool_limits(1):
        scores = {
            name: pd.DataFrame([score_model(name, dataset) for dataset in datasets])
            for name in MODEL_NAMES
        }
    rows = [
        {"Model": f"`{name}`", **format_summary(model_scores, scores["RVFL"])}
        for name, model_scores in scores.items()
    ]
    yield format_table(f"Default parameters, over {len(datasets)} classification datasets", rows)


def score_model(name: str, dataset: table_datasets.TableDataset) -> dict[str, object]:
    """Return the mean error and CPU time per fold. The time includes prediction."""
    model: BaseEstimator = getattr(ulmus, f"{name}Classifier")()
    folds = list(table_datasets.iter_folds(dataset))
    start = time.process_time()
    error = np.mean([table_datasets.score_fold(model, dataset, fold).error for fold in folds])
    return {
        "task": dataset.task,
        "error": error,
        "cpu_seconds": (time.process_time() - start) / len(folds),
    }


def format_summary(scores: pd.DataFrame, rvfl_scores: pd.DataFrame) -> Row:
    """Format one model's scores, with accuracy differences in percentage points."""
    gains = 100 * (rvfl_scores.error - scores.error)
    accuracy = 1 - table_datasets.compute_mean_error(scores, "classification")
    return {
        "Mean accuracy": f"{100 * accuracy:.2f} %",
        "Points over RVFL": f"{gains.mean():+.2f}",
        "Best dataset": f"{gains.max():+.1f}",
        "Worst dataset": f"{gains.min():+.1f}",
        "CPU seconds, all datasets": format_number(scores.cpu_seconds.sum()),
        "/ RVFL": format_number(scores.cpu_seconds.sum() / rvfl_scores.cpu_seconds.sum()),
    }
