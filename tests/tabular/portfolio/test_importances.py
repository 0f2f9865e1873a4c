import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from ulmus import UlmusClassifier, UlmusRegressor


def make_columns(rng, row_count):
    """Return three numeric columns for the signal, followed by three columns of noise."""
    X = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["a", "b", "c", "noise"])
    for count in (40, 300):
        X[f"noise{count}"] = [f"c{code}" for code in rng.integers(count, size=row_count)]
    return X


@pytest.mark.parametrize(("seed", "intercept"), [(0, 0.0), (1, -2.0), (2, -3.0)])
def test_noise_columns_get_little_importance_beside_weak_signals(seed, intercept):
    rng = np.random.default_rng(seed)
    X = make_columns(rng, 2500)
    y = rng.random(len(X)) < expit(intercept + 0.7 * X["a"] + 0.5 * X["b"])
    importances = UlmusClassifier(effort=1).fit(X, y).feature_importances_
    assert importances[2:].max() < min(importances[:2].min(), 0.05)


def test_weak_interaction_and_category_keep_their_importance(rng):
    X = make_columns(rng, 2000)
    X["group"] = rng.choice(list("pqrstu"), len(X))
    y = 0.7 * X["a"] * X["b"] + (X["group"] < "s") + 1.5 * rng.normal(size=len(X))
    importances = pd.Series(UlmusRegressor(effort=1).fit(X, y).feature_importances_, X.columns)
    assert importances[["a", "b", "group"]].min() > 0.2
    assert importances.drop(["a", "b", "group"]).sum() < 0.1
