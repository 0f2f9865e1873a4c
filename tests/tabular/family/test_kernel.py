import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import KernelCenterer

from tests.tabular.assertions import assert_round_trip
from tests.tabular.factories import assert_same_predictions, make_product_data
from tests.tabular.family.factories import standardise_inputs
from tests.tabular.reference import predict_ridge
from ulmus import KernelELMRegressor

KERNELS = {
    "rbf": lambda r: np.exp(-0.7 * r**2),
    "laplace": lambda r: np.exp(-0.7 * r),
    "matern": lambda r: (1 + 0.7 * r) * np.exp(-0.7 * r),
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_exact_model_matches_kernel_ridge_on_centred_kernel(kernel):
    X, y = make_product_data(120)
    X_test, _ = make_product_data(50, seed=1)
    K, K_test = (
        KERNELS[kernel](cdist(standardise_inputs(X, rows), standardise_inputs(X, X)))
        for rows in (X, X_test)
    )
    centerer = KernelCenterer().fit(K)
    oracle = KernelRidge(0.1, kernel="precomputed").fit(centerer.transform(K), y - y.mean())
    model = KernelELMRegressor("all", kernel=kernel, gamma=0.7, alpha=0.1).fit(X, y)
    expected = oracle.predict(centerer.transform(K_test)) + y.mean()
    np.testing.assert_allclose(model.predict(X_test), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_landmark_model_matches_nystrom_approximation(kernel, tmp_path):
    X, y = make_product_data(200)
    model = KernelELMRegressor(20, kernel=kernel, gamma=0.7, alpha=0.1).fit(X, y)
    landmarks = model.model_.members[0].features.landmarks
    assert (cdist(landmarks, standardise_inputs(X, X)).min(axis=1) < 1e-12).sum() == 20
    values, vectors = np.linalg.eigh(KERNELS[kernel](cdist(landmarks, landmarks)))
    H = KERNELS[kernel](cdist(standardise_inputs(X, X), landmarks)) @ vectors / np.sqrt(values)
    np.testing.assert_allclose(
        model.predict(X), predict_ridge(H, y, np.ones(200), 0.1, H), atol=5e-3
    )
    assert_round_trip(model, X, tmp_path)


@pytest.mark.parametrize("n_landmarks", [20, "all"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_forget_of_landmark_rows_matches_refit(kernel, n_landmarks):
    X, y = make_product_data(90)
    model = KernelELMRegressor(n_landmarks, kernel=kernel, alpha=0.1).fit(X, y)
    refit = model.forget(X[:37], y[:37]).empty_copy().partial_fit(X[37:], y[37:])
    assert_same_predictions(model, refit, X, tolerance=1e-7)


def test_auto_gamma_increases_with_target_frequency():
    X = make_product_data(300)[0][:, :2]
    low_frequency, high_frequency = (
        KernelELMRegressor(kernel="rbf").fit(
            X, np.sin(frequency * X[:, 0]) + 0.2 * make_product_data(300, 1)[1]
        )
        for frequency in (0.5, 5)
    )
    assert (
        high_frequency.model_.members[0].features.gamma
        > 2 * low_frequency.model_.members[0].features.gamma
    )
