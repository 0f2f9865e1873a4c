import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.ridge.factories import SHAPES, assert_matches_ridge, make_problem
from tests.ridge.reference import (
    compute_degrees_of_freedom,
    compute_gcv_error,
    compute_loo_residuals,
)
from ulmus.ridge import (
    TrainingBlock,
    compute_gcv_errors,
    eigendecompose_moments,
    fit_ridge_loo,
    make_alpha_grid,
    select_alpha,
)

FORMS = ["primal", "dual"]


@pytest.mark.parametrize("form", FORMS)
def test_compute_gcv_errors_matches_reference(form, rng):
    problem, alphas = make_problem(rng, *SHAPES[form]), np.geomspace(0.1, 1e5, 7)
    errors = compute_gcv_errors(
        eigendecompose_moments(problem.compute_moments(form)), alphas, len(problem.H)
    )
    assert_allclose(errors, [compute_gcv_error(*problem, alpha) for alpha in alphas], rtol=1e-8)


@pytest.mark.parametrize("form", FORMS)
def test_make_alpha_grid_spans_unregularised_to_constant_fit(form, rng):
    H, _, w = problem = make_problem(rng, *SHAPES[form])
    grid = make_alpha_grid(eigendecompose_moments(problem.compute_moments(form)))
    max_dof, first_dof, last_dof = (
        compute_degrees_of_freedom(H, w, a) for a in (0, grid[0], grid[-1])
    )
    assert (np.diff(grid) > 0).all()
    assert first_dof > max_dof - 0.01
    assert last_dof < 1 + 0.05 * max_dof


def test_make_alpha_grid_is_stable_under_rounding(rng):
    problem = make_problem(rng, 40, 6)
    perturbed = problem._replace(H=problem.H * (1 + 1e-9))
    assert_array_equal(
        *(
            make_alpha_grid(eigendecompose_moments(p.compute_moments("primal")))
            for p in (problem, perturbed)
        )
    )


@pytest.mark.parametrize("form", FORMS)
def test_make_alpha_grid_has_one_alpha_for_one_row(form, rng):
    assert_array_equal(
        make_alpha_grid(eigendecompose_moments(make_problem(rng, 1, 3).compute_moments(form))),
        [1.0],
    )


@pytest.mark.parametrize(
    ("errors", "expected"),
    [([3, 1, 2], 1), ([1, 2, 3], 0.1), ([1, 2, 1.00001], 10), ([0, 0, 0], 1)],
    ids=["interior minimum", "boundary minimum", "near tie", "constant targets"],
)
def test_select_alpha_returns_largest_near_minimum(errors, expected):
    assert select_alpha(np.array([0.1, 1, 10]), np.array(errors, float)) == expected


@pytest.mark.parametrize("tolerance", [0, 0.1, 0.5])
@pytest.mark.parametrize("step", [1, -1], ids=["ascending", "descending"])
def test_select_alpha_matches_reference(tolerance, step, rng):
    alphas, errors = np.geomspace(0.01, 100, 20)[::step], rng.uniform(1, 2, 20)
    threshold = min(errors) * (1 + tolerance)
    expected = max(alpha for alpha, error in zip(alphas, errors, strict=True) if error <= threshold)
    assert select_alpha(alphas, errors, tolerance) == expected


@pytest.mark.parametrize("alphas", [None, np.geomspace(0.01, 1e3, 11)], ids=["default", "given"])
def test_fit_ridge_loo_matches_refits(alphas, rng):
    problem = make_problem(rng, 20, 6)
    grid = (
        make_alpha_grid(eigendecompose_moments(problem.compute_moments("primal")))
        if alphas is None
        else alphas
    )
    expected = {alpha: compute_loo_residuals(*problem, alpha, problem.w) for alpha in grid}
    expected_alpha = min(grid, key=lambda alpha: problem.w @ np.square(expected[alpha]).sum(axis=1))

    readout, residuals = fit_ridge_loo(problem.to_block(), alphas, tolerance=0)

    assert readout.alpha == expected_alpha
    assert_matches_ridge(readout, problem)
    assert_allclose(residuals, expected[expected_alpha], rtol=0, atol=1e-8)


def test_fit_ridge_loo_does_not_modify_block(rng):
    problem = make_problem(rng, 20, 6)
    block = TrainingBlock(*(array.copy() for array in problem))
    fit_ridge_loo(block)
    for actual, expected in zip(
        (block.features, block.targets, block.weight), problem, strict=True
    ):
        assert_array_equal(actual, expected)
