"""Hierarchies: accuracy and time beside MinT on AutoETS, and scaling to 30,000 series."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.measurement import Job, measure_job
from benchmarks.panel_datasets import load_panel
from benchmarks.reporting import format_duration, format_megabytes, format_table
from benchmarks.suites import SuiteOptions
from ulmus import Forecaster

NEEDS_DATA = True
PACKAGES = ("statsforecast", "hierarchicalforecast")
PAGE = "benchmarks-forecasts.md"

KEYS = ["concession", "type", "drug"]
GROUPINGS = [[], ["concession"], ["type"], ["drug"], ["concession", "type"]]
LEVELS = [*GROUPINGS, KEYS]
HORIZON = SEASON = 12
N_STORES = 10
N_DAYS = 730
SERIES_COUNTS = (3_000, 30_000)


def run_suite(options: SuiteOptions) -> Iterator[str]:
    yield report_accuracy(options)
    yield report_scaling(options)


def report_accuracy(options: SuiteOptions) -> str:
    panel = load_panel(options.data_directory, "pbs_monthly")
    frame = panel.subsample_series(12 if options.quick else len(panel.ids)).frame
    frame[KEYS] = frame.pop("unique_id").str.split(" / ", expand=True)
    cutoff = np.sort(frame["ds"].unique())[-HORIZON]
    train = frame[frame["ds"] < cutoff]
    actual = sum_levels(frame)
    changes = actual[actual["ds"] < cutoff].groupby("unique_id")["y"].diff(SEASON).abs()
    naive_mae = changes.groupby(actual["unique_id"]).mean().replace(0, np.nan)
    methods: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
        "Ulmus, reconciled": forecast_reconciled,
        "Ulmus, not reconciled": forecast_unreconciled,
        "AutoETS with MinT (shrinkage)": forecast_with_mint,
    }
    rows = []
    for name, method in methods.items():
        method(train[train["drug"].isin(train["drug"].unique()[:2])])  # imports and compilation
        start = time.process_time()
        forecasts = method(train)
        seconds = time.process_time() - start
        scored = actual.merge(forecasts, on=["unique_id", "ds"], validate="1:1")
        errors = (scored["forecast"] - scored["y"]).abs() / scored["unique_id"].map(naive_mae)
        mase = errors.groupby(scored["level"], sort=False).mean()
        mase["Mean"] = mase.mean()
        cells = mase.map("{:.3f}".format).to_dict()
        rows.append({"Method": name, **cells, "CPU time": format_duration(seconds)})
    return format_table("MASE by level on pbs_monthly, over its last 12 months", rows)


def sum_levels(frame: pd.DataFrame) -> pd.DataFrame:
    sums = [frame.groupby([*keys, "ds"], as_index=False)["y"].sum() for keys in LEVELS]
    names = (", ".join(keys) or "total" for keys in LEVELS)
    rows = pd.concat([part.assign(level=name) for part, name in zip(sums, names, strict=True)])
    return add_ids(rows.reset_index(drop=True))


def add_ids(frame: pd.DataFrame) -> pd.DataFrame:
    ids = frame[KEYS[0]].str.cat(frame[KEYS[1:]], sep="/", na_rep="")
    return frame.drop(columns=KEYS).assign(unique_id=ids)


def forecast_reconciled(train: pd.DataFrame) -> pd.DataFrame:
    return add_ids(Forecaster(HORIZON).fit(train, id_col=KEYS, hierarchy=GROUPINGS).predict())


def forecast_unreconciled(train: pd.DataFrame) -> pd.DataFrame:
    """Fit one model to the bottom series and one to the aggregates, as a hierarchy does."""
    rows = sum_levels(train)
    parts = rows.groupby(rows.pop("level") == ", ".join(KEYS))
    return pd.concat(Forecaster(HORIZON).fit(part).predict() for _, part in parts)


def forecast_with_mint(train: pd.DataFrame) -> pd.DataFrame:
    from hierarchicalforecast.core import HierarchicalReconciliation
    from hierarchicalforecast.methods import MinTrace
    from hierarchicalforecast.utils import aggregate
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    spec = [["all", *keys] for keys in LEVELS]
    rows, summing_matrix, tags = aggregate(train.assign(all="all"), spec)
    engine = StatsForecast([AutoETS(SEASON)], freq="MS")
    base = engine.forecast(df=rows, h=HORIZON, fitted=True)
    reconciler = HierarchicalReconciliation([MinTrace("mint_shrink")])
    result = reconciler.reconcile(base, tags, summing_matrix, engine.forecast_fitted_values())
    ids = {}
    for keys, names in zip(LEVELS, tags.values(), strict=True):
        for name in names:
            values = dict(zip(keys, name.split("/")[1:], strict=True))
            ids[name] = "/".join(values.get(key, "") for key in KEYS)
    result = result.assign(unique_id=result["unique_id"].map(ids), forecast=result.iloc[:, -1])
    return result[["unique_id", "ds", "forecast"]]


def report_scaling(options: SuiteOptions) -> str:
    rows = []
    for n_series in SERIES_COUNTS:
        n_series //= 100 if options.quick else 1
        usage = measure_job(partial(prepare_sales_job, n_series))
        rows.append(
            {
                "Series": f"{n_series:,}",
                "Fit and predict": format_duration(usage.seconds),
                "Peak memory": format_megabytes(usage.peak_bytes),
                "Of which the frame and imports": format_megabytes(usage.bytes_before),
            }
        )
    return format_table(f"{N_DAYS} days of generated sales, with store and grand totals", rows)


def prepare_sales_job(n_series: int) -> Job:
    def forecast_sales(frame: pd.DataFrame) -> None:
        model = Forecaster(28).fit(frame, id_col=["store", "item"], hierarchy=[[], ["store"]])
        model.predict(80)

    forecast_sales(generate_sales(2 * N_STORES))  # loads the compiled code
    return partial(forecast_sales, generate_sales(n_series))


def generate_sales(n_series: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    days = pd.date_range("2023-01-01", periods=N_DAYS)
    means = rng.lognormal(1, 1, (n_series, 1)) * (1 + 0.4 * (days.day_of_week > 4))
    items, stores = np.divmod(np.arange(n_series).repeat(N_DAYS), N_STORES)
    columns = {"store": stores, "item": items, "ds": np.tile(days, n_series)}
    return pd.DataFrame(columns | {"y": rng.poisson(means).ravel()}, copy=False)
