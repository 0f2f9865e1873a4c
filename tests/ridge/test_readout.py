from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

from tests.ridge.factories import SHAPES, make_problem
from tests.ridge.reference import compute_condition_number, compute_degrees_of_freedom, fit_ridge
from ulmus.ridge import Readout, clip_residuals, factorise_moments, refine_readout


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-8), (np.float32, 1e-4)])
def test_readout_predicts_in_float64(dtype, atol, rng):
    problem, new_features = make_problem(rng, 40, 6), rng.normal(size=(5, 6))
    coef, intercept = fit_ridge(*problem, 1.0)
    outputs = problem.fit_readout("primal", 1.0)(new_features.astype(dtype))
    assert_allclose(outputs, new_features @ coef + intercept, atol=atol, strict=True)


@pytest.mark.parametrize("alpha", [0.01, 50.0])
@pytest.mark.parametrize("form", SHAPES)
def test_readout_diagnostics_match_reference(form, alpha, rng):
    H, _, w = problem = make_problem(rng, *SHAPES[form])
    readout = problem.fit_readout(form, alpha)
    assert readout.condition_number == pytest.approx(compute_condition_number(H, w, alpha))
    assert readout.degrees_of_freedom == pytest.approx(compute_degrees_of_freedom(H, w, alpha))
    assert readout.solver_residual < 1e-12


@pytest.mark.parametrize("form", SHAPES)
def test_readout_of_singular_system_reports_rank_and_infinite_condition(form, rng):
    readout = make_problem(rng, 12, 30).fit_readout(form, 0.0)
    assert readout.condition_number == np.inf
    assert readout.degrees_of_freedom == 12


@pytest.mark.parametrize("form", SHAPES)
def test_solver_residual_measures_coefficient_error(form, rng):
    readout = make_problem(rng, *SHAPES[form]).fit_readout(form, 1.0)
    assert replace(readout, coef=1.25 * readout.coef).solver_residual == pytest.approx(0.25)


def test_solver_residual_is_zero_for_constant_targets(rng):
    problem = make_problem(rng, 40, 6)._replace(Y=np.full((40, 1), 0.3))
    assert problem.fit_readout("primal", 1.0).solver_residual == 0


def test_expand_targets_predicts_zero_for_new_targets(rng):
    problem = make_problem(rng, 40, 6, k=2)
    readout = problem.fit_readout("primal", 1.0)
    outputs = readout.expand_targets(np.array([2, 0]), 3)(problem.H)
    assert_allclose(outputs[:, [2, 0]], readout(problem.H))
    assert not outputs[:, 1].any()


def split_into_blocks(problem):
    parts = np.array_split(np.arange(len(problem.H)), 3)
    return [problem.select_rows(rows).to_block() for rows in parts]


def compute_least_absolute_error(H, y, w):
    """Solve a linear programme in which each residual is a difference of non-negative parts."""
    n, p = H.shape
    equations = np.hstack([H, np.ones((n, 1)), np.eye(n), -np.eye(n)])
    bounds = [(None, None)] * (p + 1) + [(0, None)] * (2 * n)
    return linprog(np.r_[np.zeros(p + 1), w, w], A_eq=equations, b_eq=y, bounds=bounds).fun


def test_clip_residuals_bounds_each_target_and_zeroes_nan():
    residuals = np.array([[np.nan, 5.0], [-3.0, -1.5]])
    assert_array_equal(clip_residuals(residuals.copy(), None), [[0, 5], [-3, -1.5]])
    assert_array_equal(clip_residuals(residuals, np.array([1.0, 2.0])), [[0, 2], [-1, -1.5]])


def test_refine_readout_converges_to_fit_on_observed_targets(rng):
    problem = make_problem(rng, 80, 4)
    is_observed = rng.random(problem.Y.shape) > 0.25
    initial = problem._replace(Y=problem.Y * is_observed).fit_readout("primal", 0.5)
    incomplete = problem._replace(Y=np.where(is_observed, problem.Y, np.nan))
    readout, bounds = refine_readout(
        initial, split_into_blocks(incomplete), absolute=False, n_iterations=60
    )
    assert bounds is None
    for k, rows in enumerate(is_observed.T):
        coef, intercept = fit_ridge(*problem.select_rows(rows), 0.5)
        assert_allclose(readout.coef[:, k], coef[:, k], atol=1e-7)
        assert_allclose(readout.intercept[k], intercept[k], atol=1e-7)


@pytest.mark.parametrize(("options", "tolerance"), [({}, 0.06), ({"n_iterations": 400}, 1e-3)])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_refine_readout_approaches_least_absolute_error(missing_fraction, options, tolerance, rng):
    problem = make_problem(rng, 150, 3, k=2)
    problem.Y[:] += rng.exponential(3, problem.Y.shape) ** 1.5
    initial = problem.fit_readout("primal", 1e-6)
    problem.Y[rng.random(problem.Y.shape) < missing_fraction] = np.nan
    readout, _ = refine_readout(initial, split_into_blocks(problem), absolute=True, **options)
    for k, rows in enumerate(~np.isnan(problem.Y.T)):
        H, Y, w = problem.select_rows(rows)
        initial_error, refined_error = (w @ np.abs(Y - fit(H))[:, k] for fit in (initial, readout))
        min_error = compute_least_absolute_error(H, Y[:, k], w)
        assert refined_error < (1 + tolerance) * min_error < initial_error


def test_refine_readout_returns_moments_that_reproduce_it(rng):
    problem = make_problem(rng, 60, 4)
    readout, _ = refine_readout(
        problem.fit_readout("primal", 0.5), split_into_blocks(problem), absolute=True
    )
    refitted = Readout.from_factorisation(factorise_moments(readout.moments), 0.5)
    assert_allclose(refitted(problem.H), readout(problem.H))
