"""Ulmus against Prophet on daily series with holidays, over the last year of origins.

    python -m benchmarks.events DATA_DIRECTORY [NAME ...]

Both get the country's holidays, keep their defaults, and return 80 % intervals.
"""

import argparse
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import holidays
import pandas as pd

from benchmarks.panel_datasets import KEY_COLUMNS
from benchmarks.reporting import format_number, format_table
from ulmus import Forecaster

HORIZON = 28
N_ORIGINS = 13
SEASON = 7
LEVEL = 80
WARM_UP_DAYS = 800
DATASETS = {  # the file under series/, and the country
    "germany_power_daily": ("panels/germany_power_daily.parquet", "DE"),
    "m5_sample": ("panels/m5_sample.parquet", "US"),
    "peyton_manning": ("as-found/example_wp_log_peyton_manning.csv", "US"),
}


@dataclass(frozen=True)
class HolidayDataset:
    frame: pd.DataFrame
    country: str
    n_origins: int = N_ORIGINS

    def iter_splits(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Yield the training and test rows of each origin, earliest first."""
        horizons_to_end = (self.frame["ds"].max() - self.frame["ds"]).dt.days // HORIZON
        for origin in reversed(range(self.n_origins)):
            yield self.frame[horizons_to_end > origin], self.frame[horizons_to_end == origin]


type Method = Callable[[HolidayDataset], Iterator[pd.DataFrame]]  # yields frames with `forecast`


def load_dataset(data_directory: Path, name: str) -> HolidayDataset:
    file_name, country = DATASETS[name]
    path = data_directory / "series" / file_name
    if path.suffix == ".csv":
        frame = pd.read_csv(path, parse_dates=["ds"]).assign(unique_id=name)
    else:
        frame = pd.read_parquet(path)
    return HolidayDataset(frame[[*KEY_COLUMNS, "y"]].sort_values(KEY_COLUMNS), country)


def forecast_with_refits(dataset: HolidayDataset) -> Iterator[pd.DataFrame]:
    for train, _ in dataset.iter_splits():
        yield Forecaster(HORIZON, holidays=dataset.country).fit(train).predict(LEVEL)


def forecast_with_updates(dataset: HolidayDataset) -> Iterator[pd.DataFrame]:
    model = Forecaster(HORIZON, holidays=dataset.country)
    for i, (train, _) in enumerate(dataset.iter_splits()):
        yield (model.update(train) if i else model.fit(train)).predict(LEVEL)


def forecast_with_prophet(dataset: HolidayDataset) -> Iterator[pd.DataFrame]:
    from prophet import Prophet

    logging.getLogger("cmdstanpy").disabled = True
    for train, test in dataset.iter_splits():
        for series, rows in test.groupby("unique_id"):
            model = Prophet().add_country_holidays(dataset.country)
            model.fit(train.loc[train["unique_id"] == series, ["ds", "y"]])
            yield rows[KEY_COLUMNS].assign(forecast=model.predict(rows[["ds"]])["yhat"].to_numpy())


METHODS: dict[str, Method] = {
    "Ulmus, `fit` at each origin": forecast_with_refits,
    "Ulmus, one `fit` then `update`": forecast_with_updates,
    "Prophet": forecast_with_prophet,
}


def get_cpu_seconds() -> float:
    """Include child processes, in which Prophet runs Stan."""
    return sum(os.times()[:4])


def score_method(method: Method, dataset: HolidayDataset) -> dict[str, str]:
    """Return the MASE on all days and on holidays, and the time after an untimed warm-up."""
    frame = dataset.frame
    first_series = frame[frame["unique_id"] == frame["unique_id"].iloc[0]]
    list(method(replace(dataset, frame=first_series.tail(WARM_UP_DAYS), n_origins=1)))
    start_time = get_cpu_seconds()
    forecasts = pd.concat(list(method(dataset)))
    cpu_seconds = get_cpu_seconds() - start_time
    splits = list(dataset.iter_splits())
    train = splits[0][0]
    naive_errors = train.groupby("unique_id")["y"].diff(SEASON).abs()
    scales = naive_errors.groupby(train["unique_id"]).mean()
    rows = pd.concat(test for _, test in splits).merge(forecasts, on=KEY_COLUMNS, how="left")
    errors = (rows["y"] - rows["forecast"]).abs() / rows["unique_id"].map(scales).astype(float)
    is_holiday = rows["ds"].map(holidays.country_holidays(dataset.country).__contains__)
    return {
        "MASE": f"{errors.mean(skipna=False):.3f}",
        "MASE on holidays": f"{errors[is_holiday].mean():.3f}",
        "Holiday values": str(is_holiday.sum()),
        "CPU seconds": format_number(cpu_seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare holiday forecasts with Prophet's.")
    parser.add_argument("data_directory", type=Path)
    parser.add_argument(
        "names", nargs="*", choices=DATASETS, metavar="NAME", help="by default, all"
    )
    arguments = parser.parse_args()
    rows = []
    for name in arguments.names or DATASETS:
        dataset = load_dataset(arguments.data_directory, name)
        for label, method in METHODS.items():
            rows.append({"Dataset": name, "Method": label, **score_method(method, dataset)})
    print(format_table(f"{N_ORIGINS} origins, {HORIZON} days ahead", rows, label_columns=2))


if __name__ == "__main__":
    main()
