import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri
from scipy.stats import kstest

from tests.copulas.factories import (
    ARCHIMEDEAN,
    compute_pairwise_taus,
    make_copula_with_half_tau,
    make_one_factor_data,
)
from ulmus.copulas import FAMILIES, GaussianCopula


def assert_uniform(U):
    assert 0 < U.min() <= U.max() < 1
    assert all(kstest(column, "uniform").pvalue > 1e-3 for column in U.T)


@pytest.mark.parametrize("family", FAMILIES)
def test_sample_has_uniform_marginals_and_expected_tau(family):
    copula = make_copula_with_half_tau(family, 3)
    U = copula.sample(10_000, random_state=1)
    assert_uniform(U)
    assert np.min(copula.tau_) == pytest.approx(0.5, abs=1e-4)
    assert_allclose(compute_pairwise_taus(U), 0.5, atol=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_sample_matches_density(family):
    copula = make_copula_with_half_tau(family, 2)
    grid = (np.arange(200) + 0.5) / 200
    density = np.exp(copula.logpdf(np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)))
    expected = density.reshape(5, 40, 5, 40).mean(axis=(1, 3)) / 25
    counts = np.histogram2d(*copula.sample(100_000).T, bins=5, range=[(0, 1), (0, 1)])[0]
    assert_allclose(counts / 100_000, expected, atol=0.003)


@pytest.mark.parametrize("theta_offset", [0, 1e-12, 0.2, 50, 1e4, 1e11])
@pytest.mark.parametrize("cls", ARCHIMEDEAN)
def test_sample_is_valid_at_extreme_theta(cls, theta_offset):
    copula = cls(cls.independent_theta + theta_offset)
    U = copula.sample(5000, random_state=2)
    assert_uniform(U)
    assert compute_pairwise_taus(U)[0] == pytest.approx(
        copula.tau_, abs=0.04 * (1 - copula.tau_) + 2e-3
    )


def test_low_rank_sample_has_fitted_correlation(rng):
    copula = GaussianCopula(shrinkage=0.3).fit(make_one_factor_data(rng, 20, 300))
    Z = ndtri(copula.sample(5000))
    assert_allclose(Z.T @ Z / len(Z), copula.correlation_, atol=0.08)


@pytest.mark.parametrize("family", FAMILIES)
def test_sample_is_determined_by_random_state(family):
    copula, generator = make_copula_with_half_tau(family, 3), np.random.default_rng(5)
    global_state = np.random.get_state()[1:3]  # noqa: NPY002
    assert_array_equal(copula.sample(4, 5), copula.sample(4, generator))
    assert (copula.sample(4, 5) != copula.sample(4, generator)).all()
    assert (copula.sample(4, 5) != copula.sample(4, 6)).all()
    assert (copula.sample(4, None) != copula.sample(4, None)).all()
    assert copula.sample(0).shape == (0, 3)
    np.testing.assert_equal(np.random.get_state()[1:3], global_state)  # noqa: NPY002
