"""Scores of the forecaster on 22 panels, and its other peers and covariate gains on eight."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd
from scipy.stats import gmean

from benchmarks import panel_datasets
from benchmarks.panel_datasets import (
    LEVELS,
    PanelDataset,
    compute_mase,
    compute_rmsse,
    compute_total_ratio,
    forecast_with_ulmus,
    select_series,
)
from benchmarks.reporting import format_table
from benchmarks.suites import SuiteOptions

PAGE = "benchmarks-forecasts.md"
NEEDS_DATA = True
PACKAGES = ("statsforecast",)

RECORDED_PEERS = {  # column header -> models in the reference file, of which the best counts
    "Seasonal naive": ["seasonal_naive"],
    "Best of statsforecast": ["auto_ets", "auto_theta", "mstl"],
    "Best of mlforecast": ["mlforecast_levels", "mlforecast_differences"],
    "Chronos-2": ["chronos_2"],
}
INTERMITTENT = ("carparts", "m5_sample")
WITH_COVARIATES = ("epf_prices", "vic_elec")
MAX_PEER_SERIES = 100  # statsforecast needs minutes for all series of the larger panels
QUICK_SERIES = {"carparts": 20, "epf_prices": 1}

type BacktestResults = dict[str, pd.DataFrame]  # panel name -> result of `run_backtest`


def run_suite(options: SuiteOptions) -> Iterator[str]:
    panels = _load_panels(options)
    results = {panel.name: panel_datasets.run_quantile_backtest(panel) for panel in panels}
    yield panel_datasets.report_scores(results, options.data_directory)
    panels = [panel for panel in panels if panel.name in panel_datasets.PANEL_SPECS]
    median_results = {panel.name: results[panel.name] for panel in panels}
    yield report_mase(median_results, panel_datasets.read_peer_mase(options.data_directory))
    yield report_covariate_gain(
        [panel for panel in panels if panel.name in WITH_COVARIATES], median_results
    )
    mean_results = {
        panel.name: panel.run_backtest(partial(forecast_with_ulmus, level=LEVELS))
        for panel in panels
    }
    yield report_coverage(mean_results)
    peers = {panel.name: _run_statsforecast(panel) for panel in panels}
    yield report_rmsse(mean_results, peers)
    yield report_totals(mean_results, peers)


def _load_panels(options: SuiteOptions) -> list[PanelDataset]:
    load = partial(panel_datasets.load_panel, options.data_directory)
    if options.quick:
        return [
            replace(load(name).subsample_series(n), n_origins=1) for name, n in QUICK_SERIES.items()
        ]
    return [load(name) for name in panel_datasets.read_panel_specs(options.data_directory)]


def _run_statsforecast(panel: PanelDataset) -> dict[str, pd.DataFrame]:
    subsample = panel if panel.name in INTERMITTENT else panel.subsample_series(MAX_PEER_SERIES)
    models = panel_datasets.list_statsforecast_models(panel)
    return {
        model: subsample.run_backtest(partial(panel_datasets.forecast_with_statsforecast, model))
        for model in models
    }


def report_mase(median_results: BacktestResults, peer_mase: pd.DataFrame) -> str:
    scores = pd.DataFrame(
        {"Ulmus": {name: compute_mase(result) for name, result in median_results.items()}}
    )
    scores = scores.assign(
        **{peer: peer_mase[models].min(axis=1) for peer, models in RECORDED_PEERS.items()}
    )
    scores.loc["Ratio to Chronos-2"] = gmean(scores.div(scores["Chronos-2"], axis=0))
    rows = [{"Dataset": name, **result.map("{:.3f}".format)} for name, result in scores.iterrows()]
    return format_table('MASE, with `loss="absolute"`', rows)


def report_covariate_gain(panels: list[PanelDataset], median_results: BacktestResults) -> str:
    rows = []
    for panel in panels:
        mase_without = compute_mase(median_results[panel.name])
        mase_with = compute_mase(
            panel.run_backtest(partial(forecast_with_ulmus, loss="absolute", use_covariates=True))
        )
        cells = {"Without": f"{mase_without:.3f}", "With": f"{mase_with:.3f}"}
        rows.append(
            {
                "Dataset": panel.name,
                **cells,
                "Change": f"{100 * (mase_with / mase_without - 1):+.1f} %",
            }
        )
    return format_table("MASE with and without known covariates", rows)


def report_coverage(mean_results: BacktestResults) -> str:
    coverage = pd.DataFrame(
        {
            f"{level} % interval": {
                name: 100 * panel_datasets.compute_coverage(result, level)
                for name, result in mean_results.items()
            }
            for level in LEVELS
        }
    )
    coverage.loc["Mean"] = coverage.mean()
    rows = [
        {"Dataset": name, **result.map("{:.1f} %".format)} for name, result in coverage.iterrows()
    ]
    return format_table("Coverage, with the default loss", rows)


def report_rmsse(mean_results: BacktestResults, peers: dict[str, dict[str, pd.DataFrame]]) -> str:
    rows = []
    ratios = []
    for name, models in peers.items():
        best = min(models, key=lambda model: compute_rmsse(models[model]))
        ids = models[best]["unique_id"].unique()
        ulmus_rmsse = compute_rmsse(select_series(mean_results[name], ids))
        peer_rmsse = compute_rmsse(models[best])
        ratios.append(ulmus_rmsse / peer_rmsse)
        rows.append(
            {
                "Dataset": name,
                "Series scored": f"{len(ids):,} of {mean_results[name]['unique_id'].nunique():,}",
                "Ulmus": f"{ulmus_rmsse:.3f}",
                "Best of statsforecast": f"{peer_rmsse:.3f} {best}",
                "Ratio": f"{ratios[-1]:.3f}",
            }
        )
    summary_row = dict.fromkeys(rows[0], "") | {
        "Dataset": "Geometric mean",
        "Ratio": f"{gmean(ratios):.3f}",
    }
    return format_table("RMSSE, with the default loss", [*rows, summary_row])


def report_totals(mean_results: BacktestResults, peers: dict[str, dict[str, pd.DataFrame]]) -> str:
    rows = [
        {
            "Dataset": name,
            "Ulmus": f"{compute_total_ratio(result):.3f}",
            "AutoETS": f"{compute_total_ratio(peers[name]['AutoETS']):.3f}",
        }
        for name, result in mean_results.items()
        if name in INTERMITTENT
    ]
    return format_table("Forecast total / actual total, with the default loss", rows)
