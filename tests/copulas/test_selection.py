import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.copulas.factories import make_copula_with_half_tau, make_one_factor_data
from ulmus.copulas import FAMILIES, choose_copula, held_out_scores


@pytest.mark.parametrize(("n", "d"), [(3000, 2), (600, 6), (6000, 100)])
@pytest.mark.parametrize("family", FAMILIES)
def test_choose_copula_recovers_family(family, n, d):
    U = make_copula_with_half_tau(family, d).sample(n, random_state=3)
    chosen = choose_copula(U)
    assert chosen.family == family
    assert_array_equal(chosen.sample(3), type(chosen)().fit(U).sample(3))


@pytest.mark.parametrize("family", FAMILIES)
def test_choose_copula_recovers_family_despite_ties(family):
    U = make_copula_with_half_tau(family, 6).sample(3000, random_state=4)
    assert choose_copula(np.floor(100 * U)).family == family
    # Coarse bins remove the tails that distinguish families, but preserve tau.
    assert np.min(choose_copula(np.floor(10 * U)).tau_) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("family", FAMILIES)
def test_held_out_score_of_true_family_matches_mean_log_density(family):
    copula = make_copula_with_half_tau(family, 4)
    U = copula.sample(3000)
    assert held_out_scores(U)[family] == pytest.approx(copula.logpdf(U).mean(), abs=0.12)


@pytest.mark.parametrize(("d", "probability"), [(3, 0.5), (30, 0.5), (30, 0.03)])
def test_held_out_scores_are_near_zero_for_independent_binary_columns(d, probability, rng):
    scores = held_out_scores(rng.random((3000, d)) < probability)
    assert abs(max(scores.values())) < 0.02


def test_choose_copula_selects_gaussian_for_negative_one_hot_dependence(rng):
    X = np.hstack([np.eye(k)[rng.integers(k, size=2000)] for k in (2, 3, 4, 5)])
    assert choose_copula(X).family == "gaussian"
    assert held_out_scores(X)["gaussian"] > 0.3


def test_held_out_scores_detect_dependence_in_few_distinct_rows(rng):
    assert min(held_out_scores(make_one_factor_data(rng, 5000, 3) > 0).values()) > 0.03


def test_held_out_scores_exclude_copies_of_training_rows(rng):
    X = rng.normal(size=(60, 50))
    assert max(held_out_scores(X, rng.integers(1, 6, 60)).values()) < 0.5


def test_choose_copula_selects_gaussian_for_too_few_rows(rng):
    X = make_one_factor_data(rng, 8, 3)
    assert held_out_scores(X) == dict.fromkeys(FAMILIES, 0)
    assert choose_copula(X).family == "gaussian"
