"""`ulmus demo`: a classifier and a forecaster on generated data."""

import numpy as np
import pandas as pd

from ulmus import Forecaster, UlmusClassifier, backtest
from ulmus.cli.console import print_table
from ulmus.cli.messages import print_message
from ulmus.workflows.fitting import fit_and_score
from ulmus.workflows.series_notes import log_forecaster
from ulmus.workflows.training_data import TrainingData

_CUSTOMER_COUNT = 2000
_DAY_COUNT = 400


def print_demo() -> None:
    print_message(f"Who will cancel? {_CUSTOMER_COUNT:,} customers, with text and missing values.")
    scores = fit_and_score(UlmusClassifier(), _generate_customers()).scores
    print_message("")
    print_message(f"What will sell next week? {_DAY_COUNT} days of sales, with missing days.")
    scores = pd.concat([scores, _forecast_sales(_generate_sales())], ignore_index=True)
    print_message("")
    print_table(scores)
    print_message("The data was generated. With your own files:")
    print_message("  ulmus fit customers.csv --target cancels -o model.ulmus")
    print_message("  ulmus predict model.ulmus new_customers.csv --proba")
    print_message("  ulmus forecast sales.csv --horizon 7 --level 90 --plot sales.png")


def _forecast_sales(sales: pd.DataFrame) -> pd.DataFrame:
    """Print a forecast of one week, and return its backtest scores."""
    model = Forecaster(7).fit(sales)
    log_forecaster(model, include_history=True)
    for _, day, forecast, low, high in model.predict(level=90).itertuples(index=False):
        print_message(f"  {day:%a %Y-%m-%d}  {forecast:4.0f}  90 % interval {low:.0f}-{high:.0f}")
    names = ["mae", "wape"]
    scores, baseline = backtest(model, sales, n_windows=8).metrics[names].to_numpy()
    print_message("Held out the last 8 weeks. The baseline repeats the previous week.")
    return pd.DataFrame({"target": "sales", "metric": names, "model": scores, "baseline": baseline})


def _generate_customers() -> TrainingData:
    """Generate a U-shaped effect of usage on cancellation, which a linear model cannot fit."""
    n = _CUSTOMER_COUNT
    rng = np.random.default_rng(0)
    plan = rng.choice(["monthly", "yearly", "family"], n)
    hours = rng.uniform(0, 40, n).round(1)
    complaints = rng.poisson(1.0, n)
    age = np.where(rng.random(n) < 0.1, np.nan, rng.integers(18, 80, n))
    risk = ((hours - 20) / 6) ** 2 + complaints + 2 * (plan == "monthly") + rng.normal(size=n)
    inputs = pd.DataFrame({"plan": plan, "hours": hours, "complaints": complaints, "age": age})
    targets = pd.DataFrame({"cancels": np.where(risk > 6, "yes", "no")})
    return TrainingData(inputs, targets, "classification")


def _generate_sales() -> pd.DataFrame:
    days = pd.date_range(end="2025-06-29", periods=_DAY_COUNT)
    weekday_factors = np.array([0.8, 0.85, 0.9, 1.0, 1.25, 1.5, 0.7])[days.dayofweek]
    sales = np.random.default_rng(0).poisson(np.linspace(120, 200, _DAY_COUNT) * weekday_factors)
    return pd.DataFrame({"day": days, "sales": sales}).drop(index=[40, 41, 200])
