from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ulmus.features import CAWI
from ulmus.features.initialisers import (
    BASIC_INITIALISERS,
    SCALE_SAMPLE_NODES,
    WeightInitialiser,
    compute_unit_scale,
    rewire_weights,
    select_most_balanced,
)


@pytest.mark.parametrize(
    ("name", "marginal"),
    [
        ("uniform", stats.uniform(-1, 2)),
        ("normal", stats.norm()),
        ("orthogonal", stats.uniform(-1, 2)),  # a coordinate of the unit sphere in three dimensions
    ],
)
def test_initialiser_has_expected_marginal(name, marginal, rng):
    weights = BASIC_INITIALISERS[name].sample_weights(3, 1500, rng)
    assert stats.kstest(weights[0, ::3], marginal.cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", BASIC_INITIALISERS)
@given(d=st.integers(1, 9), n_nodes=st.integers(1, 20), n_extra=st.integers(1, 20))
def test_initialiser_samples_are_nested(name, d, n_nodes, n_extra):
    sample_weights = BASIC_INITIALISERS[name].sample_weights
    narrow = sample_weights(d, n_nodes, np.random.default_rng(1))
    wide = sample_weights(d, n_nodes + n_extra, np.random.default_rng(1))
    assert wide.shape == (d, n_nodes + n_extra)
    assert_allclose(narrow, wide[:, :n_nodes], atol=1e-12)


@pytest.mark.parametrize("n_nodes", [3, 5, 13])
def test_orthogonal_initialiser_returns_orthonormal_blocks(n_nodes, rng):
    weights = BASIC_INITIALISERS["orthogonal"].sample_weights(5, n_nodes, rng)
    for block in np.split(weights, range(5, n_nodes, 5), axis=1):
        assert_allclose(block.T @ block, np.eye(block.shape[1]), atol=1e-12)


def test_copula_initialiser_names_and_samples_its_family(rng):
    cawi = CAWI(family="clayton").fit(rng.normal(size=(50, 3)) + rng.normal(size=(50, 1)))
    initialiser = WeightInitialiser.from_copula(cawi)
    assert initialiser.name == "cawi (clayton)"
    expected = cawi.sample_weights(7, np.random.default_rng(1))
    assert_array_equal(initialiser.sample_weights(3, 7, np.random.default_rng(1)), expected)


@pytest.mark.parametrize("loading", [0, 5], ids=["independent", "dependent"])
@pytest.mark.parametrize("d", [1, 200])
def test_unit_scale_gives_unit_mean_square(d, loading, rng):
    inputs = rng.normal(size=(100, d)) + loading * rng.normal(size=(100, 1))
    weights = rng.normal(size=(d, SCALE_SAMPLE_NODES))
    weights += loading * rng.normal(size=SCALE_SAMPLE_NODES)
    outputs = inputs @ weights * compute_unit_scale(weights, inputs)
    assert np.mean(outputs**2) == pytest.approx(1)


def test_unit_scale_is_one_for_zero_inputs():
    assert compute_unit_scale(np.ones((3, 8)), np.zeros((5, 3))) == 1


def rewire_reference(weights, rng):
    weights = weights.copy()
    for matrix in (weights, weights.T):
        for i in range(1, len(matrix)):
            strengths = matrix[:i].sum(axis=0)
            rates = strengths + abs(strengths.min()) + 1
            order = rng.choice(len(rates), len(rates), replace=False, p=rates / rates.sum())
            matrix[i, order] = sorted(matrix[i])
    return weights


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_rewire_weights_returns_permuted_copy(n_rows, n_columns, seed):
    weights = np.random.default_rng(seed).normal(size=(n_rows, n_columns))
    original = weights.copy()
    rewired = rewire_weights(weights, np.random.default_rng(seed))
    assert rewired.shape == weights.shape
    assert sorted(rewired.ravel()) == sorted(original.ravel())
    assert_array_equal(weights, original)


def test_rewire_weights_matches_reference_distribution(rng):
    weights = np.array([[4.0, -1.0], [1.0, 2.0]])
    n = 2000
    actual, expected = (
        Counter(tuple(rewire(weights, rng).ravel()) for _ in range(n))
        for rewire in (rewire_weights, rewire_reference)
    )
    assert len(expected) == 4
    for permutation in actual | expected:
        assert actual[permutation] / n == pytest.approx(expected[permutation] / n, abs=0.04)


def test_rewire_weights_balances_rows_and_columns(rng):
    weights = rng.normal(size=(200, 100))
    rewired = rewire_weights(weights, rng)
    for axis in (0, 1):
        assert rewired.sum(axis).var() < 0.5 * weights.sum(axis).var()


def test_select_most_balanced_considers_rows_and_columns():
    balanced_rows = np.array([[1.0, -1], [1, -1]])
    balanced = np.array([[2.0, -2], [-2, 2.5]])
    assert select_most_balanced(iter([balanced_rows, balanced, balanced_rows.T])) is balanced
