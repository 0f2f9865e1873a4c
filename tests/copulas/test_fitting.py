import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from tests.copulas.factories import (
    ARCHIMEDEAN,
    CLASSES,
    compute_pairwise_taus,
    make_copula_with_half_tau,
    make_one_factor_data,
)
from tests.copulas.reference import (
    compute_frank_tau,
    compute_pseudo_observations,
    compute_score_correlation,
    compute_tau_b,
    make_equicorrelation,
)
from ulmus.copulas import (
    FAMILIES,
    ClaytonCopula,
    FrankCopula,
    GaussianCopula,
    StudentCopula,
    choose_copula,
    fit_copulas,
    held_out_scores,
)
from ulmus.copulas.ranks import Ranks
from ulmus.messages import InputError


@st.composite
def draw_tied_rows_and_counts(draw):
    n, d = draw(st.integers(1, 40)), draw(st.integers(1, 5))
    X = draw(arrays(np.int64, (n, d), elements=st.integers(-2, 2), fill=st.nothing()))
    return X, draw(arrays(np.int64, n, elements=st.integers(0, 3)).filter(np.any))


def compute_fingerprint(X, sample_weight=None):
    """Return numbers that depend on every fitted parameter and on the choice of family."""
    draws = [copula.sample(3).ravel() for copula in fit_copulas(X, sample_weight)]
    return np.concatenate([*draws, list(held_out_scores(X, sample_weight).values())])


@given(draw_tied_rows_and_counts())
def test_ranks_and_tau_match_reference(case):
    X, counts = case
    ranks, repeated = Ranks.from_data(X, counts), np.repeat(X, counts, axis=0)
    uniforms = np.repeat(ranks.compute_pseudo_observations(), ranks.weights.astype(int), axis=0)
    assert_allclose(
        sorted(uniforms.tolist()), sorted(compute_pseudo_observations(repeated).tolist())
    )
    assert_allclose(ranks.tau, compute_tau_b(repeated), atol=1e-12)


@given(draw_tied_rows_and_counts())
def test_fit_treats_weights_as_repeated_rows_in_any_order(case):
    X, counts = case
    assert_array_equal(
        compute_fingerprint(X, counts), compute_fingerprint(np.repeat(X, counts, axis=0)[::-1])
    )


@pytest.mark.parametrize(("n", "d"), [(500, 4), (3000, 4), (9000, 4), (700, 2100)])
def test_fit_treats_weights_as_repeated_rows_when_sampling(n, d, rng):
    X, counts = make_one_factor_data(rng, n, d), rng.integers(0, 5, n)
    assert_array_equal(
        compute_fingerprint(X, counts),
        compute_fingerprint(rng.permutation(np.repeat(X, counts, axis=0))),
    )


def test_fit_is_invariant_to_order_and_scale_of_fractional_weights(rng):
    X, weights = make_one_factor_data(rng, 400, 4).round(), rng.random(400)
    assert_allclose(
        compute_fingerprint(X, weights), compute_fingerprint(X[::-1], weights[::-1]), atol=1e-9
    )
    X = make_one_factor_data(rng, 400, 4)
    assert_allclose(compute_fingerprint(X, np.full(400, 1e-300)), compute_fingerprint(X), atol=1e-9)
    huge = GaussianCopula().fit(X, np.full(400, 1e100))
    assert_allclose(huge.correlation_, compute_score_correlation(X), atol=0.01)


def test_fit_is_invariant_to_increasing_transformations(rng):
    X = make_one_factor_data(rng, 2000, 3)
    transformed = np.column_stack([X[:, 0] * 1e4, np.exp(X[:, 1]), X[:, 2] - 100])
    assert_array_equal(compute_fingerprint(X), compute_fingerprint(transformed))


def test_sampled_tau_estimates_weighted_tau(rng):
    X = make_one_factor_data(rng, 30_000, 10).round(1)
    X[:3] = [[-9, 9] * 5, [9, -9] * 5, [0] * 10]
    counts = np.where(X[:, 2] > 0, 3, 1)
    counts[:3] = 10_000  # rows that a uniform sample would miss
    ranks = Ranks.from_data(X, counts)
    assert len(ranks.values) == 4096
    expected = compute_pairwise_taus(np.repeat(X[:, :3], counts, axis=0))
    assert_allclose(ranks.tau[np.triu_indices(3, 1)], expected, atol=0.03)


@pytest.mark.parametrize(("n", "d"), [(100, 5), (10, 40), (20, 300)])
def test_gaussian_fit_uses_correlation_of_normal_scores(n, d, rng):
    X = make_one_factor_data(rng, n, d).round(1)
    expected = 0.75 * compute_score_correlation(X) + 0.25 * np.eye(d)
    assert_allclose(GaussianCopula(shrinkage=0.25).fit(X).correlation_, expected, atol=1e-12)


def test_student_fit_derives_correlation_from_tau(rng):
    X = make_one_factor_data(rng, 100, 5).round(1)
    expected = 0.75 * np.sin(np.pi / 2 * compute_tau_b(X)) + 0.25 * np.eye(5)
    assert_allclose(StudentCopula(shrinkage=0.25).fit(X).correlation_, expected, atol=1e-12)


@pytest.mark.parametrize("df", [2.5, 6])
def test_student_fit_recovers_df(df):
    U = StudentCopula(make_equicorrelation(8, 0.4), df).sample(3000)
    assert StudentCopula().fit(U).df_ == pytest.approx(df, rel=0.2)


@pytest.mark.parametrize("cls", ARCHIMEDEAN)
def test_archimedean_fit_matches_median_tau_of_varying_columns(cls, rng):
    X = make_one_factor_data(rng, 100, 4).round(1)
    copula = cls().fit(np.hstack([X, np.ones((100, 6))]))
    assert copula.tau_ == pytest.approx(np.median(compute_pairwise_taus(X)), abs=1e-10)
    assert cls().fit(X[:, [0, 0]]).tau_ == pytest.approx(0.99)
    assert cls().fit(X[:, [0, 0]] * [1, -1]).theta_ == cls.independent_theta


@pytest.mark.parametrize("theta", [0.01, 0.099, 0.101, 3, 400])
def test_frank_tau_matches_debye_integral(theta):
    assert FrankCopula(theta).tau_ == pytest.approx(compute_frank_tau(theta), rel=1e-8)


EDGE_CASES = {
    "one row": lambda X: X[:1],
    "two rows": lambda X: X[:2],
    "one column": lambda X: X[:, :1],
    "one value": lambda X: X[:1, :1],
    "more columns than rows": lambda X: X.T,
    "wide and constant": lambda X: np.ones((3, 400)),
    "wide and repeated": lambda X: np.tile(X, 60),
    "constant": lambda X: 0 * X,
    "one varying column": lambda X: X * [1, 0, 0, 0, 0],
    "repeated and negated": lambda X: X[:, [0, 0, 0, 1]] * [1, 1, -1, 1],
    "booleans": lambda X: X > 0,
    "one-hot": lambda X: np.eye(5, dtype=np.uint8)[X.argmax(axis=1)],
    "huge": lambda X: X * 1e307,
    "float32 lists": lambda X: X.astype(np.float32).tolist(),
}


@pytest.mark.parametrize("case", EDGE_CASES)
def test_fit_gives_valid_copula_for_edge_cases(case, rng):
    X = EDGE_CASES[case](make_one_factor_data(rng, 60, 5))
    before, d = np.array(X), np.shape(X)[1]
    copulas = [*fit_copulas(X), choose_copula(X)]
    for copula in copulas:
        U = copula.sample(400)
        assert U.shape == (400, d)
        assert_allclose(U.std(axis=0), np.sqrt(1 / 12), atol=0.04)
        assert np.isfinite(copula.logpdf(U[:10])).all()
    for elliptical in copulas[:2]:
        assert_allclose(np.diag(elliptical.correlation_), 1)
        assert np.linalg.eigvalsh(elliptical.correlation_)[0] > 0
    assert_array_equal(X, before)


@pytest.mark.parametrize("cls", [GaussianCopula, StudentCopula])
def test_elliptical_fit_handles_constant_and_duplicate_columns(cls, rng):
    X = rng.normal(size=(50, 1)) * [1, 2, 0]
    expected = [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    assert_allclose(cls().fit(X, rng.random(50)).correlation_, expected, atol=1e-5)


def test_fit_on_wide_data_allocates_no_square_matrix(rng):
    X = make_one_factor_data(rng, 60, 5000)
    tracemalloc.start()
    try:
        copulas = fit_copulas(X)
        for copula in copulas[:3]:
            copula.logpdf(copula.sample(5))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5000**2  # an eighth of the matrix
    assert copulas[2].tau_ == pytest.approx(np.median(compute_pairwise_taus(X[:, :25])), abs=0.05)


def test_fit_copulas_matches_separate_fits(rng):
    X = make_one_factor_data(rng, 300, 4)
    for copula, cls in zip(fit_copulas(X), CLASSES, strict=True):
        assert_array_equal(copula.sample(5), cls().fit(X).sample(5))


@pytest.mark.parametrize("family", FAMILIES)
def test_fit_replaces_given_parameters(family, rng):
    X, copula = make_one_factor_data(rng, 100, 4), make_copula_with_half_tau(family, 2)
    assert_array_equal(copula.fit(X).sample(5), type(copula)().fit(X).sample(5))


def test_failed_fit_preserves_parameters():
    copula = ClaytonCopula(2, 3)
    with pytest.raises(InputError) as raised:
        copula.fit([[np.nan]])
    assert raised.value.code == "invalid_element"
    assert (copula.theta_, copula.dim_) == (2, 3)
