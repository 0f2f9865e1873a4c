from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from ulmus.features.kernels import LaplaceNodes, compute_squared_distances
from ulmus.features.links import DirectLinks


@pytest.mark.parametrize("kernel", ["laplace", "city-block", "matern"])
@given(st.integers(1, 6), st.integers(2, 30), st.integers(0, 99))
def test_laplace_feature_products_equal_nystrom_kernel(kernel, d, m, seed):
    city_block, matern = kernel == "city-block", kernel == "matern"
    rng = np.random.default_rng(seed)
    landmarks = rng.normal(size=(m, d))
    X = rng.normal(size=(7, d))
    nodes = LaplaceNodes.from_landmarks(DirectLinks(np.arange(d)), landmarks, matern=matern)
    nodes = replace(nodes, city_block=city_block)

    def compute_kernel(A, B):
        distance = cdist(A, B, "cityblock" if city_block else "euclidean") / nodes.bandwidth
        r = np.hypot(distance, 0 if city_block else 2e-3)
        return (1 + r if matern else 1) * np.exp(-r)

    inverse = np.linalg.inv(compute_kernel(landmarks, landmarks) + 1e-3 * np.eye(m))
    expected = compute_kernel(X, landmarks) @ inverse @ compute_kernel(landmarks, X)
    assert_allclose(nodes(X) @ nodes(X).T, expected, atol=1e-5)
    coef = rng.normal(size=(m, 2))
    assert_allclose(nodes.make_predictor(coef)(X), nodes(X) @ coef, atol=1e-10)
    assert_allclose(nodes(X.astype(np.float32)), nodes(X), atol=5e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [1, 30, 700])
def test_squared_distance_to_self_is_exactly_zero(d, dtype, rng):
    points = (3 + rng.normal(size=(200, d))).astype(dtype)
    squares = compute_squared_distances(points, points)
    assert not squares.diagonal().any()
    assert_allclose(squares, cdist(points, points) ** 2, atol=3000 * d * np.finfo(dtype).eps)
