"""Forecaster speed: against statsforecast, for updates and serving, and as the data grows."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import ulmus
from benchmarks.measurement import N_ROUNDS, Job, Timing, measure_job, time_call, time_interleaved
from benchmarks.panel_datasets import (
    PanelDataset,
    forecast_with_statsforecast,
    forecast_with_ulmus,
    load_panel,
)
from benchmarks.reporting import Row, format_duration, format_megabytes, format_number, format_table
from benchmarks.suites import SuiteOptions
from benchmarks.synthetic import generate_seasonal_channels, generate_seasonal_panel

PAGE = "benchmarks-forecasts.md"
NEEDS_DATA = True
PACKAGES = ("statsforecast",)

PEER_MODELS = {"m3_monthly": "AutoETS", "m4_hourly": "MSTL"}
HORIZON = 24
PANEL_SHAPES = [(10_000, 200), (100_000, 200)]  # series, points
WIDE_SHAPES = [(25_000, 4), (250_000, 4), (25_000, 40)]  # points, channels
QUICK_SERIES = 2


def run_suite(options: SuiteOptions) -> Iterator[str]:
    panels = [load_panel(options.data_directory, name) for name in PEER_MODELS]
    if options.quick:
        panels = [panels[0].subsample_series(QUICK_SERIES)]
    yield format_table(
        "Fit and predict", [compare_with_statsforecast(panel) for panel in panels], label_columns=2
    )
    yield format_table("Update, load and predict", [time_operations(panel) for panel in panels])
    panel_shapes = [(QUICK_SERIES, 100)] if options.quick else PANEL_SHAPES
    yield report_scaling("More series", "Series x points", generate_seasonal_panel, panel_shapes)
    wide_shapes = [(100, QUICK_SERIES)] if options.quick else WIDE_SHAPES
    yield report_scaling(
        "Longer series, and more channels",
        "Points x channels",
        generate_seasonal_channels,
        wide_shapes,
    )


def compare_with_statsforecast(panel: PanelDataset) -> Row:
    peer = PEER_MODELS[panel.name]
    methods = {"Ulmus": forecast_with_ulmus, peer: partial(forecast_with_statsforecast, peer)}
    for method in methods.values():  # warm up, so that imports and compilation are not timed
        panel.subsample_series(QUICK_SERIES).run_backtest(method)
    train, test = next(panel.iter_splits())
    future = test.drop(columns="y")
    timings = time_interleaved(
        {name: partial(method, panel, train, future) for name, method in methods.items()}
    )
    return {
        "Dataset": panel.name,
        "Peer": peer,
        "Peer time": format_duration(timings[peer].seconds),
        "Ulmus time": format_duration(timings["Ulmus"].seconds),
        "Speed-up": format_number(timings[peer].seconds / timings["Ulmus"].seconds),
    }


def time_operations(panel: PanelDataset) -> Row:
    train, test = next(panel.iter_splits())
    next_rows = test.groupby("unique_id").head(1)
    fit = time_call(partial(ulmus.Forecaster(panel.horizon).fit, train))
    with TemporaryDirectory() as directory:
        path = Path(directory) / "model.ulmus"
        fit.result.save(path)
        serving = time_interleaved(
            {"load": partial(ulmus.load, path), "predict": fit.result.predict}
        )
        update = min(_time_update(path, next_rows) for _ in range(N_ROUNDS))
        size = path.stat().st_size
    return {
        "Dataset": panel.name,
        "`fit`": format_duration(fit.seconds),
        "`update`, one step": format_duration(update.seconds),
        "/ `fit`": f"{update.seconds / fit.seconds:.2f}",
        **{f"`{name}`": format_duration(timing.seconds) for name, timing in serving.items()},
        "File": format_megabytes(size),
    }


def _time_update(path: Path, next_rows: pd.DataFrame) -> Timing:
    """Time `update` on a newly loaded model, because repeating an update is a no-op."""
    return time_call(partial(ulmus.load(path).update, next_rows))


def report_scaling(
    title: str,
    header: str,
    generate: Callable[[int, int], pd.DataFrame],
    shapes: list[tuple[int, int]],
) -> str:
    usages = [measure_job(partial(_prepare_forecast, generate, shape)) for shape in shapes]
    rows = [
        {
            header: "{:,} x {:,}".format(*shape),
            "Fit and predict": format_duration(usage.seconds),
            "/ first row": format_number(usage.seconds / usages[0].seconds),
            "Peak memory": format_megabytes(usage.peak_bytes),
            "Extra memory": format_megabytes(usage.extra_bytes),
        }
        for shape, usage in zip(shapes, usages, strict=True)
    ]
    return format_table(title, rows)


def _prepare_forecast(generate: Callable[[int, int], pd.DataFrame], shape: tuple[int, int]) -> Job:
    _fit_and_predict(generate_seasonal_channels(600, 1))  # load the JIT-compiled code
    return partial(_fit_and_predict, generate(*shape))


def _fit_and_predict(frame: pd.DataFrame) -> pd.DataFrame:
    return ulmus.Forecaster(HORIZON).fit(frame).predict()
