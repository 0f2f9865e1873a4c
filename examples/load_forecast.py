"""Forecast hourly load a day ahead with an ELM tuned by Harris hawks optimisation (ELM-HHO).

    pip install "ulmus[search]"
    python examples/load_forecast.py [FILE --time COLUMN --target COLUMN]

Without a file it generates a year of synthetic load. The last four weeks are the test set.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.stats import loguniform, randint
from sklearn.model_selection import TimeSeriesSplit

from ulmus import ELMRegressor, HeuristicSearchCV, HiddenWeights, read_table

DAY = 24
WEEK = 168
TEST_HOURS = 4 * WEEK
MAX_HOURS = 52 * WEEK


def generate_load(n_hours: int = MAX_HOURS) -> pd.Series:
    rng = np.random.default_rng(0)
    hours = pd.date_range("2025-01-06", periods=n_hours, freq="h")
    weather = pd.Series(rng.normal(size=n_hours)).ewm(span=2 * WEEK, adjust=False).mean()
    peaks = np.exp(-((hours.hour - 8) ** 2) / 6) + 1.4 * np.exp(-((hours.hour - 18) ** 2) / 10)
    base_load = 3000 + 1200 * peaks * np.where(hours.day_of_week < 5, 1, 0.5)
    return pd.Series(base_load * np.exp(weather.to_numpy() + rng.normal(0, 0.015, n_hours)), hours)


def build_lag_features(load: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
    """Return one row per hour, with only the features that were known 24 hours earlier."""
    angle = 2 * np.pi * load.index.hour / DAY
    X = pd.DataFrame({f"{lag} hours before": load.shift(lag) for lag in (DAY, 2 * DAY, WEEK)})
    X["level"] = load.rolling(DAY).mean().shift(DAY)
    X["hour sin"] = np.sin(angle)
    X["hour cos"] = np.cos(angle)
    X["weekend"] = load.index.day_of_week >= 5
    X["after weekend"] = load.index.day_of_week % 6 == 0
    is_complete = X.notna().all(axis=1) & load.notna()
    return X[is_complete], load[is_complete]


def compute_test_errors(load: pd.Series, n_iter: int) -> pd.Series:
    """Return the mean absolute error of each model on the test weeks."""
    X, y = build_lag_features(load[-MAX_HOURS:])
    folds = TimeSeriesSplit(2, test_size=TEST_HOURS, gap=DAY)
    small_elm = ELMRegressor(12, activation="tanh", weights="uniform", alpha=0.1)

    def make_hawks_search(space: dict) -> HeuristicSearchCV:
        scoring = "neg_mean_absolute_error"
        return HeuristicSearchCV(
            small_elm, space, method="hawks", n_iter=n_iter, cv=folds, scoring=scoring
        )

    hyperparameters = {
        "n_hidden": randint(8, 200),
        "scale": loguniform(0.1, 3),
        "alpha": loguniform(1e-3, 1e3),
    }
    models = {
        "ELM, 12 random nodes": small_elm,
        "ELM-HHO, weights of 12 nodes": make_hawks_search({"weights": HiddenWeights(12)}),
        "ELM-HHO, hyperparameters": make_hawks_search(hyperparameters),
        "ELM, defaults": ELMRegressor(),
    }
    train = slice(-TEST_HOURS - DAY)
    test = slice(-TEST_HOURS, None)
    forecasts = {"Same hour last week": X[f"{WEEK} hours before"][test]}
    forecasts |= {
        name: model.fit(X[train], y[train]).predict(X[test]) for name, model in models.items()
    }
    return pd.DataFrame(forecasts).sub(y[test], axis=0).abs().mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help="one series, at hourly or finer resolution")
    parser.add_argument("--time", default="ds")
    parser.add_argument("--target", default="y")
    parser.add_argument("--candidates", type=int, default=100, help="candidates per search")
    arguments = parser.parse_args()
    load = generate_load()
    if arguments.file:
        load = (
            read_table(arguments.file)
            .set_index(arguments.time)[arguments.target]
            .resample("h")
            .mean()
        )
    print("Mean absolute error over the last four weeks")
    print(compute_test_errors(load, arguments.candidates).to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
