import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.ridge.factories import SEEDS, SHAPES, Problem, assert_matches_ridge, make_problem
from ulmus.ridge import Readout, factorise_moments


@pytest.mark.parametrize("alpha", [1e-4, 1.0, 1e4])
@pytest.mark.parametrize("k", [1, 50])
@pytest.mark.parametrize("form", SHAPES)
def test_factorisation_matches_reference(form, k, alpha, rng):
    problem = make_problem(rng, *SHAPES[form], k)
    solver = problem.make_solver(form, alpha)
    assert type(solver).__name__.lower() == f"{form}factorisation"
    assert_matches_ridge(Readout.from_factorisation(solver, alpha), problem)


@given(SEEDS, st.integers(1, 15), st.integers(1, 15), st.integers(1, 4), st.floats(0.01, 100))
def test_factorisation_matches_reference_for_any_shape(seed, n, p, k, alpha):
    problem = make_problem(np.random.default_rng(seed), n, p, k)
    for form in SHAPES if n <= p else ["primal", "cholesky"]:
        assert_matches_ridge(problem.fit_readout(form, alpha), problem)


@pytest.mark.parametrize("shape", [(40, 6), (12, 30)])
@pytest.mark.parametrize("form", SHAPES)
def test_factorisation_gives_minimum_norm_solution_at_zero_alpha(form, shape, rng):
    problem = make_problem(rng, *shape)
    problem.H[:, 1], problem.H[:, 2] = problem.H[:, 0], 7.0
    problem.H[1] = problem.H[0]  # with other targets, so that no fit is exact
    assert_matches_ridge(problem.fit_readout(form, 0.0), problem)


@pytest.mark.parametrize("form", SHAPES)
def test_factorisation_treats_weights_as_repeated_rows(form, rng):
    H, Y, _ = make_problem(rng, *SHAPES[form])
    counts = rng.integers(1, 3, len(H))
    repeated = Problem(H, Y, np.ones(len(H))).select_rows(np.repeat(np.arange(len(H)), counts))
    weighted = Problem(H, Y, counts.astype(float))
    assert_allclose(
        weighted.fit_readout(form, 2.0).coef, repeated.fit_readout(form, 2.0).coef, atol=1e-10
    )


@pytest.mark.parametrize("form", SHAPES)
def test_factorisation_coef_ignores_large_offsets(form, rng):
    H, Y, w = problem = make_problem(rng, *SHAPES[form])
    shifted = Problem(H + 1e6, Y - 1e6, w)
    assert_allclose(
        shifted.fit_readout(form, 1.0).coef, problem.fit_readout(form, 1.0).coef, atol=1e-8
    )


@pytest.mark.parametrize("form", SHAPES)
def test_factorisation_predicts_constant_target_exactly(form, rng):
    problem = make_problem(rng, *SHAPES[form])
    problem.Y[:, 0] = 0.1
    assert_array_equal(problem.fit_readout(form, 1.0)(problem.H)[:, 0], 0.1)


@pytest.mark.parametrize("form", SHAPES)
def test_factorisation_ignores_constant_features_at_zero_alpha(form, rng):
    problem = make_problem(rng, *SHAPES[form])
    problem.H[:] = problem.H[0].copy()
    assert_allclose(problem.fit_readout(form, 0.0).coef, 0, atol=1e-8)


@pytest.mark.parametrize("form", ["primal", "cholesky"])
def test_factorisation_of_float32_features_matches_reference(form, rng):
    problem = make_problem(rng, 500, 6)
    float32_problem = problem._replace(H=problem.H.astype(np.float32))
    assert_matches_ridge(float32_problem.fit_readout(form, 1.0), problem, atol=1e-3)


def test_factorise_moments_avoids_cholesky_for_negligible_alpha(rng):
    problem = make_problem(rng, 12, 30)
    assert_allclose(
        problem.fit_readout("cholesky", 1e-14).coef, problem.fit_readout("dual", 0.0).coef
    )


def test_cholesky_does_not_modify_moments(rng):
    moments = make_problem(rng, 40, 6).compute_moments("primal")
    before = moments.scatter.xx.copy(), moments.scatter.xy.copy()
    Readout.from_factorisation(factorise_moments(moments, 1.0), 1.0)
    assert_array_equal(moments.scatter.xx, before[0])
    assert_array_equal(moments.scatter.xy, before[1])


def test_cholesky_bounds_min_eigenvalue_from_above(rng):
    problem = make_problem(rng, 25, 20)
    exact = problem.make_solver("primal", 0.01).get_min_eigenvalue(0.01)
    assert (
        0.999 * exact < problem.make_solver("cholesky", 0.01).get_min_eigenvalue(0.01) < 3 * exact
    )
