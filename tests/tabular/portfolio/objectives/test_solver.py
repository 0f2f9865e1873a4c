"""The objectives and their solver, against scikit-learn's deviances and linear models."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from ulmus.features.links import DirectLinks
from ulmus.tabular.dataset import UniqueRows
from ulmus.tabular.portfolio.objectives import solver
from ulmus.tabular.portfolio.objectives.functions import (
    DEVIANCE_POWERS,
    AbsoluteError,
    make_objective,
)

N_ROWS = 400
ALPHA = 5.0


def make_problem(rng):
    X = rng.normal(size=(N_ROWS, 4))
    return X, rng.gamma(2, np.exp(X @ [1, -0.5, 0, 0]) / 2), rng.uniform(0.2, 2, N_ROWS)


def solve_linear(objective, X, y, weight):
    rows = UniqueRows(np.arange(N_ROWS), weight, np.arange(N_ROWS + 1), np.arange(N_ROWS))
    data = SimpleNamespace(encode_inputs=lambda rows, dtype: X[rows.rows])
    blocks = solver.FeatureBlocks(data, DirectLinks(np.arange(4)), rows, "float64")
    instance = solver.Solver(blocks, y)
    return instance.minimise(objective, weight, ALPHA, instance.evaluate_readout(np.zeros(4), 0))


@pytest.mark.parametrize("loss", DEVIANCE_POWERS)
def test_deviance_matches_scikit_learn(loss, rng):
    y = rng.poisson(2, 50) + (loss == "gamma")
    outputs = rng.normal(size=50)
    expected = mean_tweedie_deviance(y, np.exp(outputs), power=DEVIANCE_POWERS[loss])
    assert make_objective(loss).compute_loss(y, outputs).mean() == pytest.approx(expected)


@pytest.mark.parametrize("loss", [*DEVIANCE_POWERS, "absolute"])
def test_score_is_minus_half_the_derivative(loss, rng):
    objective = make_objective(loss)
    y, outputs = rng.gamma(2, 1, 200), rng.normal(size=200)
    difference = objective.compute_loss(y, outputs + 1e-6) - objective.compute_loss(
        y, outputs - 1e-6
    )
    np.testing.assert_allclose(objective.compute_score(y, outputs), difference / -4e-6, atol=1e-5)


@pytest.mark.parametrize("loss", DEVIANCE_POWERS)
def test_solver_matches_generalised_linear_model(loss, rng):
    X, y, weight = make_problem(rng)
    solution = solve_linear(make_objective(loss), X, y, weight)
    reference = TweedieRegressor(power=DEVIANCE_POWERS[loss], alpha=ALPHA / weight.sum(), tol=1e-9)
    reference.fit(X, y, weight)
    np.testing.assert_allclose(solution.coef, reference.coef_, atol=5e-3)
    np.testing.assert_allclose(solution.outputs, X @ solution.coef + solution.intercept, atol=1e-9)


def test_solver_reaches_minimum_of_absolute_error(rng):
    X, y, weight = make_problem(rng)
    objective = AbsoluteError(0.5)

    def compute_objective(parameters):
        coef, intercept = parameters[:-1], parameters[-1]
        return weight @ objective.compute_loss(y, X @ coef + intercept) + ALPHA * coef @ coef

    solution = solve_linear(objective, X, y, weight)
    actual = compute_objective(np.append(solution.coef, solution.intercept))
    assert actual == pytest.approx(minimize(compute_objective, np.zeros(5)).fun, rel=2e-4)


def test_solver_result_is_independent_of_the_feature_cache(rng, monkeypatch):
    problem = make_objective("poisson"), *make_problem(rng)
    expected = solve_linear(*problem)
    monkeypatch.setattr(solver, "get_block_rows", lambda width: 1)
    monkeypatch.setattr(solver, "_MIN_BLOCK_ROWS", 64)
    monkeypatch.setattr(solver, "_MAX_CACHED_BYTES", 100 * 4 * 8)
    np.testing.assert_allclose(solve_linear(*problem).outputs, expected.outputs, atol=1e-6)
