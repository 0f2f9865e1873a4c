"""Evaluation protocol for long horizons: the KUP-BI paper's six datasets, splits and scaling.

This module imports no peer, so it also runs in the development environment:

    dataset = load_dataset(data_directory, "ETTh1")
    get_errors(dataset.run_backtest(dataset.make_forecaster(96)))

The suites measure one whole experiment by running this module as a script:

    python -m benchmarks.horizon_datasets DATA_DIRECTORY DATASET [CLOSED_FORM]
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ulmus import KUPBI
from ulmus.forecast import Backtest, Forecaster, backtest

ETT_HOURLY_SPLIT_ENDS = (8_640, 11_520, 14_400)  # training, validation, test
ETT_QUARTER_HOURLY_SPLIT_ENDS = tuple(4 * end for end in ETT_HOURLY_SPLIT_ENDS)


@dataclass(frozen=True)
class DatasetSpec:
    filename: str
    split_ends: tuple[int, ...] | None = None  # None splits 70/10/20 %
    horizons: tuple[int, ...] = (96, 192, 336, 720)
    lookback: int = 336  # as in the paper's linear model


DATASET_SPECS = {
    "ETTh1": DatasetSpec("ETTh1.csv", ETT_HOURLY_SPLIT_ENDS),
    "ETTh2": DatasetSpec("ETTh2.csv", ETT_HOURLY_SPLIT_ENDS),
    "ETTm1": DatasetSpec("ETTm1.parquet", ETT_QUARTER_HOURLY_SPLIT_ENDS),
    "ETTm2": DatasetSpec("ETTm2.parquet", ETT_QUARTER_HOURLY_SPLIT_ENDS),
    "Illness": DatasetSpec("national_illness.csv", horizons=(24, 36, 48, 60), lookback=104),
    "Exchange": DatasetSpec("exchange_rate.csv"),
}


@dataclass(frozen=True)
class HorizonDataset:
    name: str
    spec: DatasetSpec
    frame: pd.DataFrame  # `date`, and the channels standardised with the training split
    validation_start: int
    test_start: int

    @classmethod
    def from_frame(cls, name: str, spec: DatasetSpec, raw: pd.DataFrame) -> Self:
        n_rows = len(raw)
        default_ends = (int(0.7 * n_rows), n_rows - int(0.2 * n_rows), n_rows)
        validation_start, test_start, end = spec.split_ends or default_ends
        channels = raw.drop(columns="date")[:end]
        training = channels[:validation_start]
        frame = (channels - training.mean()) / training.std(ddof=0)
        frame["date"] = pd.to_datetime(raw["date"][:end])
        return cls(name, spec, frame, validation_start, test_start)

    def make_forecaster(self, horizon: int, **parameters: Any) -> Forecaster:
        validation = self.test_start - self.validation_start
        return Forecaster(horizon, validation=validation, fit_validation=False, **parameters)

    def make_linear_forecaster(self, continuation: KUPBI | None) -> Forecaster:
        """Return the model of the paper's ablation studies, at the shortest horizon."""
        return self.make_forecaster(
            self.spec.horizons[0],
            lookback=self.spec.lookback,
            backbone="linear",
            continuation=continuation,
        )

    def run_backtest(self, model: Forecaster) -> Backtest:
        return backtest(model, self.frame, start=self.frame["date"][self.test_start], step_size=1)


def load_dataset(data_directory: Path | str, name: str) -> HorizonDataset:
    path = Path(data_directory) / "series" / DATASET_SPECS[name].filename
    raw = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    return HorizonDataset.from_frame(name, DATASET_SPECS[name], raw)


def get_errors(result: Backtest) -> pd.Series:
    """Return the `mse` and `mae` of Ulmus in a backtest."""
    return result.metrics.set_index("model").loc["ulmus", ["mse", "mae"]]


def main(data_directory: str, name: str, closed_form: str | None = None) -> None:
    """Print the MSE and MAE of the linear backbone, or of DLinear if `closed_form` is given."""
    dataset = load_dataset(data_directory, name)
    model = dataset.make_linear_forecaster(KUPBI())
    if closed_form:
        from ulmus.deep import DLinear  # The linear run must not pay for importing PyTorch.

        mode = None if closed_form == "none" else closed_form
        model.set_params(backbone=DLinear(closed_form=mode, progress=False))
    print(*get_errors(dataset.run_backtest(model)))


if __name__ == "__main__":
    main(*sys.argv[1:])
