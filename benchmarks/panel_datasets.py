"""Evaluation protocol for 22 panels: their forecast origins, scaled errors and recorded peers.

As a program, it prints the table of scores, which does not need statsforecast:

    python -m benchmarks.panel_datasets DATA_DIRECTORY [--pretrained NAME] [NAME ...]
"""

import argparse
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import gmean

from benchmarks.reporting import format_number, format_table
from ulmus import Forecaster

KEY_COLUMNS = ["unique_id", "ds"]
SMALL_PANEL_MAX_SERIES = 25
SMALL_PANEL_N_ORIGINS = 4
STATSFORECAST_MAX_HISTORY = 5_000
WARM_UP_SERIES = 2
LEVELS = (80, 95)
PROBABILITIES = tuple(decile / 10 for decile in range(1, 10))
REFERENCE_MODELS = {"Chronos-2": "chronos_2", "0.1.0": "ulmus_0.1.0"}  # as in peers-quantiles.csv

# The panels that statsforecast also runs on; tasks.csv lists the others. Each has a frequency, a
# horizon and season lengths, of which the first scales the errors.
PANEL_SPECS = {
    "m3_quarterly": ("QS", 8, (4,)),
    "m3_monthly": ("MS", 18, (12,)),
    "tourism_monthly": ("MS", 24, (12,)),
    "carparts": ("MS", 12, (12,)),
    "m5_sample": ("D", 28, (7,)),
    "epf_prices": ("h", 24, (24, 168)),
    "m4_hourly": ("h", 48, (24, 168)),
    "vic_elec": ("30min", 48, (48, 336)),
}

# (panel, training rows, future rows without `y`) -> frame of KEY_COLUMNS and `forecast`
type ForecastMethod = Callable[[PanelDataset, pd.DataFrame, pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class PanelDataset:
    name: str
    frame: pd.DataFrame
    n_origins: int
    freq: str | None  # only statsforecast needs it
    horizon: int
    seasons: tuple[int, ...]

    @property
    def ids(self) -> np.ndarray:
        return np.asarray(self.frame["unique_id"].unique())

    def subsample_series(self, max_series: int) -> Self:
        """Keep at most `max_series` series, evenly spaced in the order of their ids."""
        ids = self.ids
        kept = ids[np.linspace(0, len(ids) - 1, min(max_series, len(ids))).astype(int)]
        return replace(self, frame=select_series(self.frame, kept))

    def iter_splits(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Yield the training and test rows of each origin, latest first."""
        horizons_to_end = self.frame.groupby("unique_id").cumcount(ascending=False) // self.horizon
        for origin in range(self.n_origins):
            yield self.frame[horizons_to_end > origin], self.frame[horizons_to_end == origin]

    def run_backtest(self, method: ForecastMethod) -> pd.DataFrame:
        """Return the test rows with their forecasts, naive errors, `origin` and `cpu_seconds`."""
        results = []
        for origin, (train, test) in enumerate(self.iter_splits()):
            future = test.drop(columns="y")
            start_time = time.process_time()
            forecasts = method(self, train, future)
            cpu_seconds = time.process_time() - start_time
            rows = test[[*KEY_COLUMNS, "y"]].merge(
                forecasts, on=KEY_COLUMNS, how="left", validate="1:1"
            )
            if n_missing := rows["forecast"].isna().sum():
                raise ValueError(f"{n_missing} test rows of {self.name} have no forecast.")
            naive_errors = _compute_naive_errors(train, self.seasons[0])
            rows = rows.join(naive_errors, on="unique_id")
            results.append(rows.assign(origin=origin, cpu_seconds=cpu_seconds))
        return pd.concat(results, ignore_index=True)


def read_panel_specs(data_directory: Path | str) -> dict[str, tuple]:
    """Return `PANEL_SPECS`, followed by the panels of tasks.csv."""
    tasks = pd.read_csv(Path(data_directory) / "series" / "panels" / "tasks.csv")
    return PANEL_SPECS | {
        row.name: (None, row.horizon, (row.season,)) for row in tasks.itertuples()
    }


def load_panel(data_directory: Path | str, name: str) -> PanelDataset:
    path = Path(data_directory) / "series" / "panels" / f"{name}.parquet"
    frame = pd.read_parquet(path).sort_values(KEY_COLUMNS)
    is_small = frame["unique_id"].nunique() <= SMALL_PANEL_MAX_SERIES
    spec = PANEL_SPECS.get(name) or read_panel_specs(data_directory)[name]
    return PanelDataset(name, frame, SMALL_PANEL_N_ORIGINS if is_small else 1, *spec)


def read_peer_mase(data_directory: Path | str) -> pd.DataFrame:
    """Read the peers' recorded MASE: one row per dataset and one column per model."""
    scores = pd.read_csv(Path(data_directory).resolve().parent / "reference" / "peers-series.csv")
    return scores.pivot(index="set", columns="model", values="mase")


def run_quantile_backtest(panel: PanelDataset, pretrained: str | None = None) -> pd.DataFrame:
    """Backtest `loss="absolute"` with intervals and quantiles, after an untimed warm-up."""
    method = partial(
        forecast_with_ulmus,
        loss="absolute",
        level=LEVELS,
        quantiles=PROBABILITIES,
        pretrained=pretrained,
    )
    replace(panel.subsample_series(WARM_UP_SERIES), n_origins=1).run_backtest(method)
    return panel.run_backtest(method)


def report_scores(results: Mapping[str, pd.DataFrame], data_directory: Path | str) -> str:
    """Tabulate the results of `run_quantile_backtest`, with their ratios to the recorded scores."""
    path = Path(data_directory).resolve().parent / "reference" / "peers-quantiles.csv"
    recorded = pd.read_csv(path, index_col=["model", "set"])
    columns = {}

    def add_column(header: str, values: pd.Series, average: Callable, formatter: Callable) -> None:
        columns[header] = [*map(formatter, values), formatter(average(values))]

    def compute_scores(metric: Callable[[pd.DataFrame], float]) -> pd.Series:
        return pd.Series({name: metric(result) for name, result in results.items()})

    metrics = {"MASE": ("mase", compute_mase), "QL": ("quantile_loss", compute_quantile_loss)}
    for header, (key, metric) in metrics.items():
        scores = compute_scores(metric)
        add_column(header, scores, gmean, "{:.3f}".format)
        for peer, model in REFERENCE_MODELS.items():
            ratios = scores / recorded.loc[model].loc[scores.index, key]
            add_column(f"{header} / {peer}", ratios, gmean, "{:.3f}".format)
    for level in LEVELS:
        coverage = 100 * compute_scores(partial(compute_coverage, level=level))
        add_column(f"{level} % coverage", coverage, np.mean, "{:.1f} %".format)
    add_column("CPU seconds", compute_scores(compute_cpu_seconds), gmean, format_number)
    table = pd.DataFrame({"Dataset": [*results, "Geometric mean (coverage: mean)"], **columns})
    title = 'MASE, quantile loss (QL), coverage and time per origin, with `loss="absolute"`'
    return format_table(title, table.to_dict("records"))


def forecast_with_ulmus(
    panel: PanelDataset,
    train: pd.DataFrame,
    future: pd.DataFrame,
    *,
    use_covariates: bool = False,
    level: Any = None,
    quantiles: Any = None,
    **parameters: Any,
) -> pd.DataFrame:
    known = list(future.columns.drop(KEY_COLUMNS)) if use_covariates else []
    model = Forecaster(panel.horizon, **parameters)
    model.fit(train[[*KEY_COLUMNS, "y", *known]], known=known)
    return model.predict(level, quantiles=quantiles, future=future if known else None)


def list_statsforecast_models(panel: PanelDataset) -> tuple[str, ...]:
    return ("MSTL",) if len(panel.seasons) > 1 else ("AutoETS", "AutoTheta")


def forecast_with_statsforecast(
    model_name: str, panel: PanelDataset, train: pd.DataFrame, future: pd.DataFrame
) -> pd.DataFrame:
    """Use `StatsForecast.forecast`, which stores no models and is faster than fit and predict."""
    # Imported here, so that it adds nothing to the processes whose memory is measured.
    from statsforecast import StatsForecast, models

    season_length = list(panel.seasons) if model_name == "MSTL" else panel.seasons[0]
    model = getattr(models, model_name)(season_length, alias="forecast")
    history = train[[*KEY_COLUMNS, "y"]].groupby("unique_id").tail(STATSFORECAST_MAX_HISTORY)
    # For a small panel, starting a process pool takes longer than the fits.
    n_jobs = -1 if len(panel.ids) > SMALL_PANEL_MAX_SERIES else 1
    engine = StatsForecast([model], freq=panel.freq, n_jobs=n_jobs)
    return engine.forecast(df=history, h=panel.horizon)


def select_series(frame: pd.DataFrame, ids: Collection) -> pd.DataFrame:
    return frame[frame["unique_id"].isin(ids)]


def compute_mase(results: pd.DataFrame) -> float:
    errors = (results["forecast"] - results["y"]).abs()
    return _average_scaled_losses(results, errors, "naive_mae").mean()


def compute_quantile_loss(results: pd.DataFrame) -> float:
    """Return twice the mean pinball loss over `PROBABILITIES`, scaled as MASE is."""
    probabilities = np.array(PROBABILITIES)
    errors = results[["y"]].to_numpy() - results[[f"q_{p:g}" for p in PROBABILITIES]].to_numpy()
    losses = 2 * np.maximum(probabilities * errors, (probabilities - 1) * errors).mean(axis=1)
    return _average_scaled_losses(results, losses, "naive_mae").mean()


def compute_cpu_seconds(results: pd.DataFrame) -> float:
    """Return the CPU time of one fit and prediction, as a mean over the origins."""
    return results.groupby("origin")["cpu_seconds"].first().mean()


def compute_rmsse(results: pd.DataFrame) -> float:
    errors = (results["forecast"] - results["y"]) ** 2
    return np.sqrt(_average_scaled_losses(results, errors, "naive_mse")).mean()


def compute_total_ratio(results: pd.DataFrame) -> float:
    return results["forecast"].sum() / results["y"].sum()


def compute_coverage(results: pd.DataFrame, level: int) -> float:
    return results["y"].between(results[f"lo_{level}"], results[f"hi_{level}"]).mean()


def _compute_naive_errors(train: pd.DataFrame, season: int) -> pd.DataFrame:
    differences = train.groupby("unique_id")["y"].diff(season)
    errors = pd.DataFrame({"naive_mae": differences.abs(), "naive_mse": differences**2})
    return errors.groupby(train["unique_id"]).mean()


def _average_scaled_losses(
    results: pd.DataFrame, losses: ArrayLike, scale_column: str
) -> pd.Series:
    """Return one mean per origin and series, skipping series whose naive error is 0."""
    rows = results.assign(loss=losses)[results[scale_column] > 0]
    return (rows["loss"] / rows[scale_column]).groupby([rows["origin"], rows["unique_id"]]).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the forecaster's scores on the panels.")
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a panel; by default, all")
    parser.add_argument("--pretrained", metavar="NAME", help="the parameter of Forecaster")
    arguments = parser.parse_intermixed_args()
    specs = read_panel_specs(arguments.data_directory)
    if unknown := [name for name in arguments.names if name not in specs]:
        parser.error(f"Unknown panels: {', '.join(unknown)}. Expected any of {', '.join(specs)}.")
    results = {}
    for name in arguments.names or specs:
        panel = load_panel(arguments.data_directory, name)
        results[name] = run_quantile_backtest(panel, arguments.pretrained)
        print(f"{name}: MASE {compute_mase(results[name]):.3f}", file=sys.stderr)
    print(report_scores(results, arguments.data_directory))


if __name__ == "__main__":
    main()
