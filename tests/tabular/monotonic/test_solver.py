"""The sign-constrained solver and the ramp products, against direct implementations."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from ulmus.features.trees import ThresholdNodes
from ulmus.ridge import Moments, TrainingBlock
from ulmus.tabular.monotonic import solver
from ulmus.tabular.monotonic.basis import build_tree_basis


@pytest.mark.parametrize("max_steps", [0, 40])
@pytest.mark.parametrize("choices", [(-1, 0, 1), (1,), (0,)])
def test_solver_matches_bounded_least_squares(monkeypatch, choices, max_steps):
    monkeypatch.setattr(solver, "_MAX_PIVOT_STEPS", max_steps)
    rng = np.random.default_rng(0)
    H = rng.normal(size=(50, 12)) + 2 * rng.normal(size=(50, 1))
    Y = rng.normal(size=(50, 2))
    signs, penalties = rng.choice(choices, 12), rng.uniform(0.1, 2, 12)
    moments = Moments.from_block(TrainingBlock(H.copy(), Y, np.ones(50)))
    coef = solver.solve_sign_constrained(moments, penalties, signs, np.zeros((12, 2)))

    matrix = np.vstack([H - H.mean(axis=0), np.diag(np.sqrt(penalties))])
    bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    for actual, y in zip(coef.T, Y.T, strict=True):
        expected = lsq_linear(matrix, np.append(y - y.mean(), np.zeros(12)), bounds, "bvls").x
        np.testing.assert_allclose(actual, expected, atol=1e-8)


def make_basis(seed, signs):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(600, len(signs))).astype(np.float32)
    block = TrainingBlock(inputs, np.sin(2 * inputs).prod(axis=1)[:, None] * 1.0, np.ones(600))
    block = TrainingBlock(inputs, block.targets.astype(float), block.weight)
    nodes = ThresholdNodes.fit(block, 60, rng)
    return build_tree_basis(nodes, np.sort(inputs.T), signs, 0.1 * seed), inputs.astype(float)


def test_ramp_products_match_their_definition():
    basis, inputs = make_basis(1, np.array([1, -1, 0]))
    features = basis.features
    expected = features.compute_ramps(inputs)[:, features.factors].prod(axis=2)
    np.testing.assert_allclose(features(inputs), expected, atol=1e-12)
    coef = np.random.default_rng(0).normal(size=(features.width, 2))
    np.testing.assert_allclose(features.make_predictor(coef)(inputs), expected @ coef, atol=1e-10)
    np.testing.assert_array_equal(features.take_nodes([5, 2])(inputs), features(inputs)[:, [5, 2]])


@pytest.mark.parametrize("seed", range(4))
def test_tree_basis_features_are_monotonic_with_their_signs(seed):
    signs = np.array([1, -1, seed % 2, 0])
    basis, inputs = make_basis(seed, signs)
    for column in np.flatnonzero(signs):
        shifted = inputs + signs[column] * 0.3 * (np.arange(4) == column)
        change = basis.features(shifted) - basis.features(inputs)
        assert (change * basis.signs >= 0).all()
        assert change.any()
        assert not change[:, basis.signs == 0].any()
