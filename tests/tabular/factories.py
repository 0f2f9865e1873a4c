"""Synthetic tables, and helpers that work for both classifiers and regressors."""

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

LABELS = np.array(["high", "low", "middle"], dtype=object)


def make_target(model, values):
    """Return `values` for a regressor, and `values` binned into three labels for a classifier."""
    values = np.asarray(values)
    if not is_classifier(model):
        return values
    return LABELS[np.select([values > 0.6, values < -0.6], [0, 1], 2)]


def make_numeric_data(model, n, d=4, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, make_target(model, X[:, 0] + np.sin(1.5 * X[:, 1]) + noise * rng.normal(size=n))


def make_customer_data(model, n, seed=0):
    """Return a frame of mixed types, and a target that depends on age, income and plan."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=n)
    income = rng.normal(size=n)
    plan = rng.integers(3, size=n)
    frame = pd.DataFrame(
        {
            "age": 40 + 10 * age,
            "income": np.round(50_000 + 9_000 * income).astype(int),
            "plan": np.array(["basic", "plus", "prémium"])[plan],
            "member": rng.random(n) < 0.5,
            "joined": pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(700, size=n), "D"),
        }
    )
    return frame, make_target(model, age + 0.5 * income + (plan - 1) + 0.1 * rng.normal(size=n))


def make_product_data(n, seed=0, noise=0.1):
    """Return data in which a product of two inputs explains half of the target's variance."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1.7, 1.7, (n, 3))
    return X, X[:, 0] * X[:, 1] + X[:, 2] + noise * rng.normal(size=n)


def standardise_columns(X):
    """Return the encoding of training columns that have no missing values or outliers."""
    return (X - X.mean(axis=0)) / X.std(axis=0)


def predict_outputs(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def assert_same_predictions(first, second, X, tolerance=1e-8):
    np.testing.assert_allclose(
        predict_outputs(first, X),
        predict_outputs(second, X),
        rtol=0,
        atol=tolerance,
        equal_nan=False,
    )


def make_spending_data(n, seed=0):
    """Return a frame of mixed types, a numeric target, and that target in three bins."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(40, 10, n),
            "visits": np.where(rng.random(n) < 0.1, np.nan, rng.poisson(3, n)),
            "plan": rng.choice(["basic", "plus"], n),
            "day": pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(range(n), "h"),
        }
    )
    spend = (X["age"] + 20 * (X["plan"] == "plus") + rng.normal(size=n)).rename("spend")
    return X, spend, pd.Series(np.array(["low", "mid", "top"])[np.digitize(spend, [42, 58])])
