import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ulmus.blocks.linalg import compute_cholesky, invert_triangular, multiply_transposed_triangular


@given(st.integers(0, 12), st.integers(0, 5), st.sampled_from("CF"), st.integers(0, 99))
def test_triangular_routines_match_numpy(p, n, order, seed):
    rng = np.random.default_rng(seed)
    square_root, rows = rng.normal(size=(p, p)), np.array(rng.normal(size=(n, p)), order=order)
    matrix = np.array(square_root @ square_root.T, order=order)
    factor = compute_cholesky(matrix, 0.5)
    np.testing.assert_array_equal(matrix, square_root @ square_root.T)
    np.testing.assert_allclose(factor, np.linalg.cholesky(matrix + 0.5 * np.eye(p)), atol=1e-12)
    np.testing.assert_allclose(invert_triangular(factor) @ factor, np.eye(p), atol=1e-12)
    for dtype in (np.float32, np.float64):
        product = multiply_transposed_triangular(rows.astype(dtype), factor)
        assert product.dtype == dtype
        np.testing.assert_allclose(product, rows @ factor.T, atol=200 * np.finfo(dtype).eps)


def test_compute_cholesky_returns_none_for_indefinite_matrix():
    assert compute_cholesky(np.array([[1.0, 2.0], [2.0, 1.0]])) is None
