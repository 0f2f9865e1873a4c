"""Generated tables and series for the comparison and search tests."""

import numpy as np
import pandas as pd

COLUMNS = {"id_col": "shop", "time_col": "day", "target_col": "sold"}


def make_quadratic_data(n_rows=90, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n_rows, 2))
    return X, X[:, 0] ** 2 + X[:, 1] + 0.1 * rng.normal(size=n_rows)


def make_daily_sales(n_series=1, n_days=100):
    """Return series with a weekly season, different scales, and ids in descending order."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=n_days)
    sales = 20 + np.arange(n_days) % 7 + rng.normal(size=(n_series, n_days))
    frames = [
        pd.DataFrame({"shop": f"s{9 - i}", "day": days, "sold": (i + 1) * values})
        for i, values in enumerate(sales)
    ]
    return pd.concat(frames, ignore_index=True)
