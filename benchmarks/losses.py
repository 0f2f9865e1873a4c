"""Ulmus against LightGBM with the same objective, on counts and amounts with many zeros.

    python -m benchmarks.losses DATA_DIRECTORY [NAME ...]

Both keep their defaults. LightGBM fits one model for each quantile, and Ulmus takes all three
from one squared-loss fit.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

from benchmarks.reporting import describe_machine, format_number, format_table
from benchmarks.table_datasets import Fold, TableDataset, iter_folds, load_datasets
from ulmus import UlmusRegressor

DEVIANCE_POWERS = {"poisson": 1.0, "tweedie": 1.5}
PROBABILITIES = (0.1, 0.5, 0.9)
OBJECTIVES = (*DEVIANCE_POWERS, "quantile")

type Method = Callable[[str, Fold], np.ndarray]  # an objective's predictions for the test rows


def predict_with_ulmus(objective: str, fold: Fold) -> np.ndarray:
    if objective == "quantile":
        model = UlmusRegressor().fit(fold.X_train, fold.y_train)
        return model.predict_quantiles(fold.X_test, PROBABILITIES)
    return UlmusRegressor(loss=objective).fit(fold.X_train, fold.y_train).predict(fold.X_test)


def predict_with_lightgbm(objective: str, fold: Fold) -> np.ndarray:
    from lightgbm import LGBMRegressor

    X = pd.concat([fold.X_train, fold.X_test])
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    n_train = len(fold.y_train)

    def fit_and_predict(**parameters: float) -> np.ndarray:
        model = LGBMRegressor(objective=objective, verbose=-1, n_jobs=1, **parameters)
        return model.fit(X.iloc[:n_train], fold.y_train).predict(X.iloc[n_train:])

    if objective == "quantile":
        return np.column_stack([fit_and_predict(alpha=p) for p in PROBABILITIES])
    return fit_and_predict()


def score_method(method: Method, dataset: TableDataset) -> tuple[dict[str, float], pd.Series]:
    """Return each loss over the test rows of all folds, and each objective's CPU time per fold."""
    folds = list(iter_folds(dataset))
    actual = np.concatenate([fold.y_test for fold in folds])
    predicted, seconds = {}, {}
    for objective in OBJECTIVES:
        start_time = time.process_time()
        predicted[objective] = np.concatenate(list(map(partial(method, objective), folds)))
        seconds[objective] = (time.process_time() - start_time) / len(folds)
    losses = {
        name.title(): mean_tweedie_deviance(actual, predicted[name], power=power)
        for name, power in DEVIANCE_POWERS.items()
    }
    for probability, values in zip(PROBABILITIES, predicted["quantile"].T, strict=True):
        losses[f"Quantile {probability}"] = mean_pinball_loss(actual, values, alpha=probability)
    return losses, pd.Series(seconds)


def compare_methods(datasets: list[TableDataset]) -> list[str]:
    """Return the table of loss ratios, and the table of times."""
    methods = predict_with_ulmus, predict_with_lightgbm
    for method in methods:  # an untimed warm-up, which loads and compiles code
        method("quantile", next(iter_folds(datasets[0])))
    ratios, times = {}, []
    for dataset in datasets:
        (ours, our_time), (theirs, their_time) = (score_method(m, dataset) for m in methods)
        ratios[dataset.name] = pd.Series(ours) / pd.Series(theirs)
        cells = our_time.map(format_number) + " / " + their_time.map(format_number)
        times.append({"Dataset": dataset.name, **cells.rename(str.title)})
    table = pd.DataFrame(ratios).T
    table.loc["Geometric mean"] = np.exp(np.log(table).mean())
    rows = [{"Dataset": name, **row.map("{:.3f}".format)} for name, row in table.iterrows()]
    return [
        format_table("Loss of Ulmus / loss of LightGBM", rows),
        format_table("CPU seconds to fit and predict, Ulmus / LightGBM", times),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare losses and quantiles with LightGBM's.")
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    arguments = parser.parse_args()
    datasets = load_datasets(arguments.data_directory, ["counts"], arguments.names or None)
    print(*compare_methods(datasets), describe_machine(["lightgbm"]), sep="\n\n")


if __name__ == "__main__":
    main()
