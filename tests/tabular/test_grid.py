from itertools import product

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tests.tabular.assertions import assert_input_error
from tests.tabular.factories import make_numeric_data
from tests.tabular.reference import predict_loo
from ulmus import CAWI, ELMClassifier, ELMRegressor, RVFLRegressor
from ulmus.tabular import score_grid

GRID = {"activation": ["tanh", "relu"], "n_hidden": [5, 12, 40], "alpha": [0.01, 10.0]}


def list_grid_points(grid):
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


@pytest.mark.parametrize(
    "model", [ELMRegressor(weights="uniform"), RVFLRegressor(weights=CAWI("gaussian"))], ids=repr
)
@pytest.mark.parametrize("widths", [[5, 12], [5, 40]], ids=["primal", "dual"])
def test_score_grid_equals_loo_refits(model, widths, rng):
    X, y = make_numeric_data(model, 24)
    weight = rng.uniform(0.5, 2, 24)
    y = 100 + 7 * y
    grid = GRID | {"n_hidden": widths}
    expected = []
    for point in list_grid_points(grid):
        fitted = clone(model).set_params(**point).fit(X, y, weight)
        predicted = predict_loo(fitted, X, y, weight, np.arange(24))
        expected.append(np.average((y - predicted) ** 2, weights=weight))
    scores = score_grid(model, X, y, weight, **grid)
    np.testing.assert_allclose(scores, np.reshape(expected, (2, 2, 2)), rtol=1e-8)


def test_score_grid_uses_one_hot_targets_for_classifier():
    model = ELMClassifier(weights="orthogonal")
    X, y = make_numeric_data(model, 60)
    one_hot = np.equal.outer(y, np.unique(y)).astype(float)
    expected = score_grid(ELMRegressor(weights="orthogonal"), X, one_hot, **GRID)
    np.testing.assert_allclose(score_grid(model, X, y, **GRID), expected, rtol=1e-8)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("change", "argument"),
    [
        ({"alpha": []}, r"alpha=\[\]"),
        ({"alpha": ["auto"]}, "alpha='auto'"),
        ({"n_hidden": [0]}, "n_hidden=0"),
        ({"activation": ["step"]}, "activation='step'"),
    ],
)
def test_score_grid_rejects_invalid_grid(change, argument):
    model = ELMRegressor()
    with assert_input_error("invalid_parameter", match=argument):
        score_grid(model, *make_numeric_data(model, 30), **GRID | change)
