import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from ulmus.ridge import Moments, TrainingBlock, factorise_moments
from ulmus.ridge.trailing_rows import compute_trailing_residuals

ALPHA = 0.3


@pytest.mark.parametrize("solver_alpha", [ALPHA, None], ids=["cholesky", "spectral"])
@given(st.integers(2, 7), st.integers(1, 7), st.booleans(), st.integers(0, 99))
def test_trailing_residuals_equal_refits(solver_alpha, n, n_rows, removes_whole_row, seed):
    rng = np.random.default_rng(seed)
    n_rows = min(n_rows, n)
    H, Y, weight = rng.normal(size=(n, 9)), rng.normal(size=(n, 2)), rng.uniform(1, 4, n)
    loo_weight = weight if removes_whole_row else np.ones(n)
    expected = []
    for i in range(n - n_rows, n):
        refit = Ridge(ALPHA).fit(H, Y, weight - loo_weight * (np.arange(n) == i))
        expected.append(Y[i] - refit.predict(H[[i]])[0])

    solver = factorise_moments(
        Moments.from_block_dual(TrainingBlock(H.copy(), Y, weight)), solver_alpha
    )
    block = TrainingBlock(H, Y, weight)
    residuals = compute_trailing_residuals(solver, ALPHA, block, loo_weight, n_rows)
    assert_allclose(residuals, expected, atol=1e-9)
