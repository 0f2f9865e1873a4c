import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, norm, uniform
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tests.copulas.factories import (
    compute_pairwise_taus,
    make_copula_with_half_tau,
    make_one_factor_data,
)
from ulmus.copulas import FAMILIES
from ulmus.features.cawi import CAWI, fit_every_family
from ulmus.messages import InputError


@pytest.fixture
def X(rng):
    return make_one_factor_data(rng, 1000, 4)


@pytest.fixture(scope="module")
def dense_and_low_rank_fits():
    rng = np.random.default_rng(0)
    return fit_every_family(make_one_factor_data(rng, 50, 3)) + fit_every_family(
        make_one_factor_data(rng, 20, 300)
    )


@pytest.mark.parametrize(
    ("marginal", "distribution"), [("uniform", uniform(-1, 2)), ("normal", norm())]
)
@pytest.mark.parametrize("family", FAMILIES)
def test_sample_weights_match_marginal_and_data_tau(family, marginal, distribution, X):
    cawi = CAWI(family, marginal, shrinkage=0).fit(X)
    W = cawi.sample_weights(10_000)
    assert (W.shape, W.dtype, cawi.family_) == ((4, 10_000), np.float64, family)
    assert all(kstest(row, distribution.cdf).pvalue > 1e-3 for row in W)
    fitted_taus = np.broadcast_to(cawi.copula_.tau_, (4, 4))[np.triu_indices(4, 1)]
    assert_allclose(compute_pairwise_taus(W.T), fitted_taus, atol=0.02)
    assert np.median(fitted_taus) == pytest.approx(np.median(compute_pairwise_taus(X)), abs=0.015)


@pytest.mark.parametrize("family", FAMILIES)
def test_auto_family_recovers_generating_family(family):
    assert CAWI().fit(make_copula_with_half_tau(family, 5).sample(1000)).family_ == family


@pytest.mark.parametrize("family", ["auto", "gaussian", "t"])
def test_shrinkage_weakens_correlations(family, X):
    unshrunk, shrunk = (CAWI(family, shrinkage=s).fit(X).copula_.correlation_ for s in (0, 0.5))
    assert_allclose(shrunk, (unshrunk + np.eye(4)) / 2, atol=1e-6)


@given(n_nodes=st.integers(0, 20), n_extra=st.integers(1, 20), seed=st.integers(0, 2**64))
def test_sample_weights_are_nested(dense_and_low_rank_fits, n_nodes, n_extra, seed):
    for cawi in dense_and_low_rank_fits:
        wider = cawi.sample_weights(n_nodes + n_extra, np.random.default_rng(seed))
        assert_allclose(cawi.sample_weights(n_nodes, seed), wider[:, :n_nodes], atol=1e-12)


def test_fit_every_family_equals_separate_fits(X, rng):
    weights = rng.integers(0, 3, len(X))
    for family, batched in zip(FAMILIES, fit_every_family(X, weights), strict=True):
        separate = CAWI(family).fit(X, sample_weight=weights)
        assert (batched.family_, batched.get_params()) == (family, separate.get_params())
        assert_array_equal(batched.sample_weights(5), separate.sample_weights(5))


def test_integer_sample_weight_equals_repeated_rows(X, rng):
    counts = rng.integers(0, 3, len(X))
    weighted = CAWI().fit(X, None, counts)
    repeated = CAWI().fit(np.repeat(X, counts, axis=0))
    assert_array_equal(weighted.sample_weights(5), repeated.sample_weights(5))


def test_cawi_round_trips_through_clone_pickle_and_json(X):
    cawi = CAWI().set_params(family="t", marginal="normal", shrinkage=0.25).fit(X)
    rebuilt = CAWI(**json.loads(json.dumps(cawi.get_params())))
    for copy in clone(cawi).fit(pd.DataFrame(X)), pickle.loads(pickle.dumps(cawi)), rebuilt.fit(X):
        assert_array_equal(copy.sample_weights(5), cawi.sample_weights(5))


@pytest.mark.parametrize(
    ("name", "value"),
    [("family", "joe"), ("family", None), ("marginal", "beta"), ("shrinkage", -0.1)],
)
def test_fit_rejects_invalid_parameter(name, value, X):
    cawi = CAWI("clayton").set_params(**{name: value})
    with pytest.raises(InputError) as error:
        cawi.fit(X)
    assert error.value.code == "invalid_parameter"
    assert error.value.values["argument"].values == {name: value}


def test_sample_weights_requires_fit_and_valid_count(X):
    with pytest.raises(NotFittedError):
        CAWI().sample_weights(3)
    with pytest.raises(InputError) as error:
        CAWI().fit(X).sample_weights(-1)
    assert error.value.values["argument"].values == {"n_nodes": -1}
