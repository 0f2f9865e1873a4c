import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.distributions.copula import api as statsmodels

from tests.copulas.factories import ARCHIMEDEAN, make_one_factor_data
from tests.copulas.reference import (
    compute_archimedean_logpdf,
    compute_mixture_logpdf,
    compute_student_logpdf,
    make_equicorrelation,
)
from ulmus.copulas import ClaytonCopula, FrankCopula, GaussianCopula, GumbelCopula, StudentCopula


@pytest.mark.parametrize("d", [2, 3, 4])
@pytest.mark.parametrize("theta", [1.3, 6.0])
@pytest.mark.parametrize("cls", ARCHIMEDEAN)
def test_archimedean_logpdf_matches_statsmodels(cls, theta, d, rng):
    U = rng.uniform(0.01, 0.99, (50, d))
    expected = getattr(statsmodels, cls.__name__)(theta, k_dim=d).logpdf(U)
    assert_allclose(cls(theta, d).logpdf(U), expected, atol=1e-8)


@pytest.mark.parametrize("d", [2, 7])
def test_elliptical_logpdf_matches_statsmodels(d, rng):
    R, U = np.corrcoef(rng.normal(size=(d, 3 * d))), rng.uniform(0.01, 0.99, (50, d))
    expected = statsmodels.GaussianCopula(R, k_dim=d).logpdf(U)
    assert_allclose(GaussianCopula(R).logpdf(U), expected, atol=1e-8)
    expected = statsmodels.StudentTCopula(R, df=3.5, k_dim=d).logpdf(U)
    assert_allclose(StudentCopula(R, 3.5).logpdf(U), expected, atol=1e-8)


@pytest.mark.parametrize(("theta_offset", "d"), [(1e-9, 5), (0.01, 12), (3, 25), (400, 4)])
@pytest.mark.parametrize("cls", ARCHIMEDEAN)
def test_archimedean_logpdf_matches_high_precision_reference(cls, theta_offset, d, rng):
    theta = cls.independent_theta + theta_offset
    copula = cls(theta, d)
    for point in copula.sample(1)[0], rng.random(d):
        expected = compute_archimedean_logpdf(cls.family, theta, point, digits=380)
        assert copula.logpdf([point])[0] == pytest.approx(expected, rel=1e-9, abs=1e-8)


@pytest.mark.parametrize("cls", ARCHIMEDEAN)
def test_archimedean_logpdf_matches_reference_near_boundary(cls):
    point = [1e-100, 1 - 2.0**-53, 0.3]
    expected = compute_archimedean_logpdf(cls.family, 1.5, point, digits=300)
    assert cls(1.5, 3).logpdf([point])[0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("cls", ARCHIMEDEAN)
def test_archimedean_logpdf_matches_reference_in_2000_dimensions(cls):
    copula = cls(2, 2000)
    U = copula.sample(3)
    assert_allclose(copula.logpdf(U), [compute_mixture_logpdf(cls.family, u) for u in U], atol=1e-6)


@pytest.mark.parametrize("df", [2, 4.5, 50])
def test_student_logpdf_matches_reference_in_extreme_tails(df):
    R = make_equicorrelation(2, 0.6)
    U = np.array([[1e-19, 1e-21], [1e-60, 0.4], [1e-250, 1e-280], [0.5, 1 - 1e-15]])
    assert_allclose(StudentCopula(R, df).logpdf(U), compute_student_logpdf(U, R, df), rtol=1e-8)


@pytest.mark.parametrize(
    "copula",
    [cls(cls.independent_theta + x, 3) for cls in ARCHIMEDEAN for x in (1e-300, 1e-14, 1e4, 1e11)]
    + [GaussianCopula(make_equicorrelation(3, 0.999999))]
    + [StudentCopula(make_equicorrelation(3, 0.999999), df) for df in (1, 1e6)],
)
def test_logpdf_is_finite_for_extreme_parameters_and_points(copula):
    edges = [5e-324, 1e-300, 0.5, 1 - 2.0**-53]
    corners = np.stack(np.meshgrid(edges, edges, edges), axis=-1).reshape(-1, 3)
    assert np.isfinite(copula.logpdf(np.vstack([corners, copula.sample(200)]))).all()


@pytest.mark.parametrize(
    "copula",
    [
        *(ClaytonCopula(0, 4), FrankCopula(0, 4), GumbelCopula(1, 4), GaussianCopula(np.eye(4))),
        *(cls(5, dim=1) for cls in ARCHIMEDEAN),
        StudentCopula([[1]], df=3),
    ],
)
def test_logpdf_is_zero_for_independence_or_one_dimension(copula, rng):
    assert_allclose(copula.logpdf(rng.random((20, copula.dim_))), 0, atol=1e-12)


@pytest.mark.parametrize("shrinkage", [0, 0.2])
def test_low_rank_logpdf_matches_dense_matrix(shrinkage, rng):
    X = make_one_factor_data(rng, 30, 300)
    X[:, 0], X[:, 1] = 7, X[:, 2]
    gaussian = GaussianCopula(shrinkage=shrinkage).fit(X)
    student = StudentCopula(shrinkage=shrinkage).fit(X)
    U = np.vstack([gaussian.sample(3), rng.random((3, 300))])
    assert_allclose(gaussian.logpdf(U), GaussianCopula(gaussian.correlation_).logpdf(U), rtol=1e-6)
    expected = compute_student_logpdf(U, student.correlation_, student.df_)
    assert_allclose(student.logpdf(U), expected, rtol=1e-6)
