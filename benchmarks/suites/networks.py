"""KUP-BI with the paper's four networks: tables of the recorded runs, and one timed run."""

from collections.abc import Iterator
from itertools import chain, product

import numpy as np
import pandas as pd

from benchmarks.horizon_datasets import DATASET_SPECS
from benchmarks.network_runs import (
    ARMS,
    CLOSED_FORMS,
    N_SEEDS,
    NETWORKS,
    RATE_FACTORS,
    list_rate_search_runs,
    list_study_runs,
    look_up_runs,
    read_results,
)
from benchmarks.reporting import Row, format_duration, format_number, format_table
from benchmarks.suites import SuiteOptions
from benchmarks.suites.continuation import report_whole_process
from benchmarks.suites.horizons import PUBLISHED_MSE

PAGE = "benchmarks-networks.md"
NEEDS_DATA = True
PACKAGES = ("torch",)

ARM_NAMES = dict(zip(ARMS, ("Without", "KUP-BI", "`causal=False`"), strict=True))
type RunGroups = list[tuple[dict[str, str], pd.DataFrame]]  # (labels, runs) per dataset and network


def run_suite(options: SuiteOptions) -> Iterator[str]:
    results = read_results()
    arm_groups = group_complete_runs("arms", results)
    all_horizon_groups = [
        (labels, runs) for labels, runs in arm_groups if _has_all_horizons(labels, runs)
    ]
    yield format_table(
        "MSE, mean of four horizons",
        [format_mean_errors(*group) for group in all_horizon_groups],
        label_columns=2,
    )
    yield format_table(
        "Time of a run", [format_costs(*group) for group in arm_groups], label_columns=3
    )
    yield format_table(
        "MSE / MAE by horizon",
        [row for group in arm_groups for row in format_horizon_errors(*group)],
        3,
    )
    closed_form_groups = group_complete_runs("closed_form", results)
    yield format_table(
        "Effect of `closed_form`",
        [row for group in closed_form_groups for row in format_closed_form_results(*group)],
        3,
    )
    yield format_table(
        "Validation loss on Illness by learning rate", list(format_rate_search(results))
    )
    experiments = {
        "Ulmus, DLinear, closed-form start": ["start"],
        "Ulmus, DLinear, gradient descent only": ["none"],
    }
    yield report_whole_process(options, "Illness" if options.quick else "ETTh1", experiments)


def group_complete_runs(study: str, results: pd.DataFrame) -> RunGroups:
    """Group the runs by dataset and network. Drop a seed and horizon that lacks any variant."""
    groups = []
    for dataset, network in product(DATASET_SPECS, NETWORKS):
        planned_runs = (
            list_study_runs(study, results, dataset, network, seed) for seed in range(N_SEEDS)
        )
        rows = look_up_runs(results, chain.from_iterable(planned_runs))
        rows = rows.groupby(["seed", "horizon"]).filter(
            lambda variants: variants["mse"].notna().all()
        )
        if len(rows):
            groups.append(({"Dataset": dataset, "Network": network}, rows))
    return groups


def _has_all_horizons(labels: dict[str, str], runs: pd.DataFrame) -> bool:
    """Return whether every recorded seed has all horizons."""
    return (
        runs.groupby("seed")["horizon"].nunique() == len(DATASET_SPECS[labels["Dataset"]].horizons)
    ).all()


def format_mean_errors(labels: dict[str, str], runs: pd.DataFrame) -> Row:
    errors = runs.pivot_table("mse", index="seed", columns="arm")
    published = PUBLISHED_MSE.get(f"{labels['Network']} with KUP-BI", [""] * len(DATASET_SPECS))
    return labels | {
        "Seeds": str(len(errors)),
        **{name: _format_mean_and_std(errors[arm]) for arm, name in ARM_NAMES.items()},
        "Published": published[list(DATASET_SPECS).index(labels["Dataset"])],
        "Change, KUP-BI": _format_change(errors["causal"], errors["plain"]),
        "Change, `causal=False`": _format_change(errors["paper"], errors["plain"]),
    }


def _format_change(errors: pd.Series, baseline: pd.Series) -> str:
    change = errors.mean() - baseline.mean()
    spread = np.hypot(errors.std(), baseline.std())
    verdict = "within spread" if abs(change) <= spread else "gain" if change < 0 else "loss"
    percentage = f"{100 * change / baseline.mean():+.1f} %"
    return f"{percentage}, {verdict}" if len(baseline) > 1 else percentage


def format_horizon_errors(labels: dict[str, str], runs: pd.DataFrame) -> Iterator[Row]:
    for horizon, rows in runs.groupby("horizon"):
        scores = rows.groupby("arm")[["mse", "mae"]].mean()
        cells = {
            name: "{:.3f} / {:.3f}".format(*scores.loc[arm]) for arm, name in ARM_NAMES.items()
        }
        yield labels | {"Horizon": str(horizon)} | cells


def format_closed_form_results(labels: dict[str, str], runs: pd.DataFrame) -> Iterator[Row]:
    for mode in CLOSED_FORMS:
        rows = runs[runs["closed_form"] == mode]
        yield labels | {
            "`closed_form`": mode,
            "Validation loss": _format_mean_and_std(rows["validation_loss"]),
            "Test MSE": _format_mean_and_std(rows["mse"]),
            "Best epoch": f"{rows['best_epoch'].mean():.1f}",
            "Epochs run": f"{rows['epochs_run'].mean():.1f}",
            "Seconds": format_number(rows["seconds"].mean()),
        }


def format_costs(labels: dict[str, str], runs: pd.DataFrame) -> Row:
    means = runs.groupby("arm")[["seconds", "epochs_run"]].mean()
    cells = {
        name: f"{format_duration(means['seconds'][arm])}, {means['epochs_run'][arm]:.1f} epochs"
        for arm, name in ARM_NAMES.items()
    }
    seconds_per_epoch = means["seconds"] / means["epochs_run"]
    added = f"{100 * (seconds_per_epoch['causal'] / seconds_per_epoch['plain'] - 1):+.0f} %"
    return (
        labels
        | {"Hardware": "; ".join(runs["hardware"].unique())}
        | cells
        | {"Added per epoch": added}
    )


def format_rate_search(results: pd.DataFrame) -> Iterator[Row]:
    for network in NETWORKS:
        search_results = look_up_runs(results, list_rate_search_runs(network))
        losses = search_results.set_index("rate_factor")["validation_loss"]
        yield {"Network": network} | {
            f"Default x {factor}": format_number(losses[factor]) for factor in RATE_FACTORS
        }


def _format_mean_and_std(values: pd.Series) -> str:
    mean = f"{values.mean():.3f}"
    return f"{mean} ± {values.std():.3f}" if len(values) > 1 else mean
