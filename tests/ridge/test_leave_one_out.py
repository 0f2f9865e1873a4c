import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.ridge.factories import SEEDS, SHAPES, make_problem
from tests.ridge.reference import compute_loo_residuals


def assert_matches_refits(problem, form, alpha, loo_weight):
    residuals = (
        problem.make_solver(form, alpha)
        .prepare_loo(problem.to_block(), loo_weight)
        .compute_residuals(alpha)
    )
    expected = compute_loo_residuals(*problem, alpha, loo_weight)
    assert_allclose(residuals, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("alpha", [0.0, 1e-9, 1e-3, 1.0, 1e5])
@pytest.mark.parametrize("form", SHAPES)
def test_loo_residuals_match_refits(form, alpha, rng):
    problem = make_problem(rng, *SHAPES[form])
    assert_matches_refits(problem, form, alpha, problem.w)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("form", SHAPES)
def test_loo_residuals_for_unit_weight_match_refits(form, alpha, rng):
    problem = make_problem(rng, *SHAPES[form])
    assert_matches_refits(problem, form, alpha, np.ones_like(problem.w))


@given(SEEDS, st.integers(2, 10), st.integers(1, 12), st.floats(0.05, 100))
def test_loo_residuals_match_refits_for_any_shape(seed, n, p, alpha):
    problem = make_problem(np.random.default_rng(seed), n, p)
    for form in SHAPES if n <= p else ["primal", "cholesky"]:
        assert_matches_refits(problem, form, alpha, problem.w)


@pytest.mark.parametrize("form", ["primal", "cholesky"])
def test_loo_residuals_of_partial_block_match_refits(form, rng):
    problem = make_problem(rng, 40, 6)
    block = problem.select_rows(slice(5, 9))
    residuals = (
        problem.make_solver(form, 1.0).prepare_loo(block.to_block(), block.w).compute_residuals(1.0)
    )
    assert_allclose(residuals, compute_loo_residuals(*problem, 1.0, problem.w)[5:9], atol=1e-8)


@pytest.mark.parametrize("k", [2, 400])  # 400 targets split the alphas into batches
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_loo_squared_errors_match_residuals_at_each_alpha(form, k, rng):
    problem, alphas = make_problem(rng, *SHAPES[form], k), np.geomspace(1e-3, 1e3, 250)
    loo = problem.make_solver(form, None).prepare_loo(problem.to_block(), problem.w)
    expected = [np.square(loo.compute_residuals(alpha)).sum(axis=1) for alpha in alphas]
    assert_allclose(loo.compute_squared_errors(alphas).T, expected, rtol=1e-8)


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize(("n", "p", "rank"), [(7, 6, 6), (30, 6, 4), (12, 30, 4), (12, 30, 30)])
def test_loo_residuals_with_unit_leverage_match_refits(form, n, p, rank, rng):
    problem = make_problem(rng, n, p)
    problem.H[2:, rank:] = 0
    problem.H[:] = problem.H @ np.linalg.qr(rng.normal(size=(p, p)))[0]
    assert_matches_refits(problem, form, 0.0, problem.w)
    errors = (
        problem.make_solver(form, None)
        .prepare_loo(problem.to_block(), problem.w)
        .compute_squared_errors(np.arange(2.0))
    )
    for alpha in (0, 1):
        expected = compute_loo_residuals(*problem, alpha, problem.w)
        assert_allclose(errors[:, alpha], np.square(expected).sum(axis=1), rtol=1e-7)
