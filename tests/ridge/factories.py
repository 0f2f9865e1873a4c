"""Random ridge problems, with methods that solve them in each form."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.ridge.reference import centre_rows, fit_ridge
from ulmus.ridge import Moments, Readout, TrainingBlock, factorise_moments

SHAPES = {"primal": (40, 6), "dual": (12, 30), "cholesky": (40, 6)}  # rows, features
SEEDS = st.integers(0, 2**32 - 1)


class Problem(NamedTuple):
    """Features H (n, p), targets Y (n, k) and weights w (n,)."""

    H: np.ndarray
    Y: np.ndarray
    w: np.ndarray

    def select_rows(self, index):
        return Problem(self.H[index], self.Y[index], self.w[index])

    def to_block(self):
        return TrainingBlock(self.H.copy(), self.Y, self.w)  # moments overwrite the features

    def compute_moments(self, form):
        return (Moments.from_block_dual if form == "dual" else Moments.from_block)(self.to_block())

    def make_solver(self, form, alpha):
        return factorise_moments(self.compute_moments(form), alpha if form == "cholesky" else None)

    def fit_readout(self, form, alpha):
        return Readout.from_factorisation(self.make_solver(form, alpha), alpha)


def make_problem(rng, n, p, k=3):
    """No mean is 0 and no weight is 1, so that an omitted term changes the result."""
    H = rng.normal(size=(n, p)) + rng.normal(0, 3, p)
    Y = H @ rng.normal(size=(p, k)) + rng.normal(5, 1, (n, k))
    return Problem(H, Y, rng.uniform(1, 4, n))


def assert_matches_ridge(readout, problem, atol=1e-8):
    coef, intercept = fit_ridge(*problem, readout.alpha)
    assert_allclose(readout.coef, coef, rtol=0, atol=atol)
    assert_allclose(readout.intercept, intercept, rtol=0, atol=atol)


def assert_moments_match(moments, problem, alphas=(0.0, 0.3)):
    """Compare the total weight, the sums of squares and the fits with the reference."""
    assert_allclose(moments.weight, problem.w.sum())
    assert_allclose(moments.yy, np.square(centre_rows(problem.Y, problem.w)).sum(0), atol=1e-8)
    for alpha in alphas:
        assert_matches_ridge(Readout.from_factorisation(factorise_moments(moments), alpha), problem)
