"""Compare copula-aligned weights with independent weights at the same search budget.

To run a larger study and only print its tables, see `python -m benchmarks.suites.cawi --help`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import cawi_study, table_datasets
from benchmarks.cawi_study import COPULAS, DISTRIBUTIONS, NETWORKS, UNIFORM_REDRAWS, StudyConfig
from benchmarks.reporting import Row, format_number, format_table
from benchmarks.suites import SuiteOptions
from ulmus.study import Comparison

PAGE = "cawi-study.md"
NEEDS_DATA = True
PACKAGES = ()

QUICK_DATASETS = ("ecoli", "glass", "haberman", "hepatitis", "auto-mpg", "energy")
N_SYNTHETIC_DATASETS = 10
KINDS = ("binary", "multiclass", "regression")
SIGNIFICANCE_LEVEL = 0.05
SIGNAL_LABELS = {"means": "group means", "differences": "differences within groups"}


def run_suite(options: SuiteOptions) -> Iterator[str]:
    if options.quick:
        datasets = table_datasets.load_datasets(options.data_directory, names=QUICK_DATASETS)
        return run_study(datasets, StudyConfig(seeds=1, rows=150, widths=(3, 23)), 2)
    return run_study(
        table_datasets.load_datasets(options.data_directory), StudyConfig(), N_SYNTHETIC_DATASETS
    )


def run_study(
    datasets: list[table_datasets.TableDataset], config: StudyConfig, n_synthetic: int
) -> Iterator[str]:
    results = cawi_study.run_grid(datasets, config)
    yield from (report_tuned_scores(results, kind) for kind in KINDS)
    yield report_selection_bias(results)
    yield report_by_width(results)
    yield report_by_dependence(results)
    yield report_synthetic(cawi_study.run_synthetic_grid(config, n_synthetic))
    yield report_conditioning(results)
    yield report_auto_weights(cawi_study.compare_auto_with_uniform(datasets, config))


def select_best(results: pd.DataFrame, by: str = "loo") -> pd.DataFrame:
    """For each dataset, seed and distribution, select the row that minimises column `by`."""
    return results.loc[results.groupby(["dataset", "seed", "distribution"])[by].idxmin()]


def compute_selected_errors(results: pd.DataFrame) -> pd.DataFrame:
    """Return mean test errors (datasets x distributions) of the layers selected by LOO."""
    means = select_best(results).pivot_table("error", "dataset", "distribution")
    return means[[distribution for distribution in DISTRIBUTIONS if distribution in means]]


def report_tuned_scores(results: pd.DataFrame, kind: str) -> str:
    subset = results[results["kind"] == kind]
    rows = []
    score_format, difference_format = (
        ("{:.3f}", "{:+.3f}") if kind == "regression" else ("{:.2f}", "{:+.2f}")
    )
    for network in NETWORKS:
        scores = compute_selected_errors(subset[subset["network"] == network])
        result = Comparison.of_scores(scores if kind == "regression" else 100 * (1 - scores))
        uniform = score_format.format(result.table.at["uniform", "score"])
        friedman = f"{result.friedman_p_value:.2g}"
        cells = _format_differences(result, difference_format.format)
        rows.append({"Network": network, "uniform": uniform, **cells, "Friedman's p": friedman})
    metric = "error (lower is better)" if kind == "regression" else "accuracy in percent"
    n_datasets = subset["dataset"].nunique()
    return format_table(
        f"{n_datasets} {kind} datasets: {metric}, and differences from uniform", rows
    )


def report_selection_bias(results: pd.DataFrame) -> str:
    """Compare the best of five with uniform, selecting by LOO and, as the paper does, by test."""
    classification = results[results["kind"] != "regression"]
    rows = []

    def compute_accuracy(
        subset: pd.DataFrame, distributions: tuple[str, ...], by: str, error: str
    ) -> pd.Series:
        best = select_best(
            subset[subset["distribution"].isin(distributions)].assign(distribution="any"), by
        )
        return 100 * (1 - best.groupby("dataset")[error].mean())

    comparisons = [(network, "five copulas", COPULAS) for network in NETWORKS]
    comparisons.append(("RVFL", "five uniform draws", ("uniform", *UNIFORM_REDRAWS)))
    for network, name, distributions in comparisons:
        subset = classification[classification["network"] == network]
        row = {"Network": network, "Best of": name}
        for method, columns in {"By LOO": ("loo", "error"), "By test": ("best_error",) * 2}.items():
            uniform, candidate = (
                compute_accuracy(subset, names, *columns) for names in (("uniform",), distributions)
            )
            result = Comparison.of_scores(
                pd.DataFrame({"uniform": uniform, "candidate": candidate})
            )
            wins, losses = result.table.loc["candidate", ["wins", "losses"]]
            row[f"{method}: uniform"] = f"{uniform.mean():.2f}"
            row[f"{method}: gain"] = _format_differences(result, "{:+.2f}".format)["candidate"]
            row[f"{method}: wins, losses"] = f"{wins:.0f}, {losses:.0f}"
        rows.append(row)
    return format_table(
        f"Accuracy on {classification['dataset'].nunique()} datasets, by selection method", rows, 2
    )


def report_by_width(results: pd.DataFrame) -> str:
    rows = [
        {"Network": network, "Nodes": str(width), **_format_error_changes(subset)}
        for (network, width), subset in results.groupby(["network", "width"], sort=False)
    ]
    return format_table("Change in error from uniform, by width", rows, label_columns=2)


def report_by_dependence(results: pd.DataFrame) -> str:
    dependence = results.groupby("dataset")["dependence"].mean()
    rows = []
    widths = sorted(set(results["width"]))
    for network, width in ((n, w) for n in ("RVFL", "ELM") for w in widths[1::2] or widths):
        subset = results[(results["network"] == network) & (results["width"] == width)]
        for _, tercile in dependence.groupby(pd.qcut(dependence, 3), observed=True):
            labels = {"Network": network, "Nodes": str(width)}
            labels["Dependence"] = f"{tercile.min():.2f} to {tercile.max():.2f}"
            rows.append(
                labels | _format_error_changes(subset[subset["dataset"].isin(tercile.index)])
            )
    return format_table("Change in error from uniform, by tercile of input dependence", rows, 3)


def report_synthetic(results: pd.DataFrame) -> str:
    rows = [
        {
            "Target depends on": SIGNAL_LABELS[signal],
            "Correlation": f"{correlation:g}",
            **{
                f"{w} nodes": _format_error_changes(group)["gaussian"]
                for w, group in subset.groupby("width")
            },
        }
        for (signal, correlation), subset in results.groupby(["signal", "correlation"], sort=False)
    ]
    return format_table(
        "Synthetic datasets: change in an ELM's error with the Gaussian copula", rows, 2
    )


def report_conditioning(results: pd.DataFrame) -> str:
    width = results["width"].max()
    widest = results[(results["network"] == "ELM") & (results["width"] == width)]
    rows = []
    for nodes, subset in widest.groupby("nodes", sort=False):
        ranks = subset.pivot_table("effective_rank", "dataset", "distribution")
        for distribution, group in subset.groupby("distribution", sort=False):
            median = group.median(numeric_only=True)
            n_above = (ranks[distribution] > ranks["uniform"]).sum()
            rows.append(
                {
                    "Nodes": nodes,
                    "Distribution": distribution,
                    "Effective rank": format_number(median["effective_rank"]),
                    "Datasets above uniform": "" if distribution == "uniform" else str(n_above),
                    "Condition, smallest alpha": f"{median['condition']:.1e}",
                    "Condition, selected alpha": f"{median['condition_selected']:.1e}",
                    "Solver residual": f"{median['residual']:.1e}",
                }
            )
    return format_table(
        f"Hidden matrix of an ELM with {width} nodes: medians", rows, label_columns=2
    )


def report_auto_weights(results: pd.DataFrame) -> str:
    rows = []
    for (network, width), subset in results.groupby(["network", "width"], sort=False):
        row = {"Network": network, "Nodes": f"{width:,}"}
        row["Fits with a copula"] = (
            f"{(subset['distribution'] != 'uniform').sum()} of {len(subset)}"
        )
        row["Better, worse"] = f"{(subset['gain'] > 0).sum()}, {(subset['gain'] < 0).sum()}"
        gains = subset.groupby(["kind", "dataset"])["gain"].mean()
        row["Accuracy, points"] = _format_interval(100 * gains.drop("regression"), "+.2f")
        row["Regression error"] = _format_interval(-gains["regression"], "+.4f")
        rows.append(row)
    return format_table(
        'weights="auto" minus uniform weights, with 95 % intervals', rows, label_columns=2
    )


def _format_error_changes(results: pd.DataFrame) -> Row:
    """Format the geometric mean of each distribution's error relative to uniform weights."""
    logs = np.log(compute_selected_errors(results) + table_datasets.RATIO_OFFSET)
    return _format_differences(Comparison.of_scores(logs), lambda d: f"{100 * np.expm1(d):+.1f} %")


def _format_differences(result: Comparison, format_difference) -> Row:
    """Format each difference from the first model, with an asterisk if it is significant."""
    return {
        distribution: format_difference(row["difference"])
        + (r" \*" if row["p_value"] < SIGNIFICANCE_LEVEL else "")
        for distribution, row in result.table[1:].iterrows()
    }


def _format_interval(gains: pd.Series, format_spec: str) -> str:
    """Format the mean of `gains` with its 95 % Student-t confidence interval."""
    low, high = stats.ttest_1samp(gains, 0).confidence_interval(0.95)
    return f"{gains.mean():{format_spec}} ({low:{format_spec}} to {high:{format_spec}})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suites.cawi")
    parser.add_argument("--data", type=Path, required=True, help="the directory of public datasets")
    for field in fields(StudyConfig):
        default = field.default
        value_type, nargs = (type(default[0]), "+") if isinstance(default, tuple) else (int, None)
        parser.add_argument(
            f"--{field.name}",
            type=value_type,
            nargs=nargs,
            default=default,
            help=f"default: {default}",
        )
    arguments = vars(parser.parse_args())
    for block in run_study(
        table_datasets.load_datasets(arguments.pop("data")),
        StudyConfig(**arguments),
        N_SYNTHETIC_DATASETS,
    ):
        print(block, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
