import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.ridge.reference import minimise_on_simplex
from ulmus.ridge import fit_ensemble_weights, solve_simplex_least_squares


@pytest.fixture
def residuals(rng):
    return rng.normal(size=(5, 40)) + np.outer([1, 1, 3, 0.5, 2], rng.normal(size=40))


def test_solve_simplex_least_squares_matches_reference(residuals):
    expected = minimise_on_simplex(lambda weights: np.mean((weights @ residuals) ** 2), 5)
    assert_allclose(solve_simplex_least_squares(residuals @ residuals.T / 40), expected, atol=1e-5)


@pytest.mark.parametrize("prior_strength", [0, 0.1, 10])
def test_fit_ensemble_weights_matches_reference(prior_strength, residuals, rng):
    prior = rng.dirichlet(np.ones(5))

    def compute_objective(weights):
        penalty = prior_strength * np.sum((weights - prior) ** 2)
        return np.mean((weights @ residuals) ** 2) + penalty

    gram = residuals @ residuals.T / 40
    weights = fit_ensemble_weights(gram, prior=7 * prior, prior_strength=prior_strength)
    assert_allclose(weights, minimise_on_simplex(compute_objective, 5), atol=1e-5)


@pytest.mark.parametrize(
    ("min_weight", "expected"),
    [(0, [0.6, 0.3, 0.1]), (0.2, [2 / 3, 1 / 3, 0]), (0.9, [1, 0, 0])],
    ids=["no pruning", "renormalised", "largest weight kept"],
)
def test_fit_ensemble_weights_prunes_below_min_weight(min_weight, expected):
    gram = np.diag([1.0, 2.0, 6.0])  # uncorrelated residuals give inverse-variance weights
    weights = fit_ensemble_weights(gram, prior=np.ones(3), prior_strength=0, min_weight=min_weight)
    assert_allclose(weights, expected)
