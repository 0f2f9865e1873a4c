"""The floor at 0 of a non-negative target, and the score of a regressor."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit

import ulmus
from tests.tabular.assertions import assert_input_error
from ulmus import BLSRegressor, RVFLRegressor
from ulmus.tabular import Stream, streaming
from ulmus.tabular.regression import compute_floor_shift


def make_claims(rng, n_rows=500):
    """Return a target that is mostly 0, for which a ridge readout has many negative outputs."""
    X = rng.normal(size=(n_rows, 3))
    return X, (rng.random(n_rows) < expit(2.5 * X[:, 0] - 3)) * rng.gamma(2, 500, n_rows)


def test_nonnegative_target_has_floor_and_keeps_its_sum(regressor, rng):
    X, y = make_claims(rng)
    regressor.fit(X, y)
    assert regressor.predict(X).sum() == pytest.approx(y.sum(), rel=0.03)
    assert regressor.predict(3 * X).min() >= 0
    assert regressor.predict_interval(3 * X).min() == 0


@pytest.mark.parametrize(
    "options",
    [{"loss": "absolute"}, {"loss": "huber"}, {"loss": "quartic"}, {"intervals": "network"}],
    ids=str,
)
def test_floor_holds_for_every_option(options, rng):
    X, y = make_claims(rng, 200)
    model = RVFLRegressor(8, **options).fit(X, y)
    assert model.predict(3 * X).min() >= 0
    assert model.predict_interval(3 * X).min() >= 0


def test_floor_applies_to_each_target_separately(rng, tmp_path):
    X, y = make_claims(rng)
    RVFLRegressor(16).fit(X, np.column_stack([y, X[:, 1]])).save(tmp_path / "model.ulmus")
    claims, signed = ulmus.load(tmp_path / "model.ulmus").predict(X).T
    assert claims.min() == 0
    np.testing.assert_allclose(signed, X[:, 1], atol=0.5)


def test_floor_ignores_rows_of_zero_weight(rng):
    X, y = make_claims(rng)
    y[0] = -1
    assert RVFLRegressor(16).fit(X, y, np.arange(len(y)) > 0).predict(X).min() == 0


def test_floor_follows_the_current_training_rows(rng):
    X, y = make_claims(rng)
    model = RVFLRegressor(16).fit(X, y)
    expected = model.predict(X)
    refunds = X[:3], np.full(3, -5.0)
    other = model.empty_copy().partial_fit(*refunds)
    assert other.predict(X) == pytest.approx(-5)
    updated = model.partial_fit(*refunds).predict(X)
    assert updated.min() < 0
    np.testing.assert_allclose(model.forget(*refunds).predict(X), expected, atol=1e-6)
    np.testing.assert_allclose(model.merge(other).predict(X), updated, atol=1e-6)


@pytest.mark.parametrize("n_batches", [1, 10])
@pytest.mark.parametrize("use_merge", [False, True])
def test_floor_keeps_sum_after_large_updates(use_merge, n_batches, rng):
    X = rng.normal(size=(2200, 4))
    y = np.exp(1.5 * X[:, 0] + 0.3 * rng.normal(size=2200))
    model = RVFLRegressor(64).fit(X[:200], y[:200])
    expected = model.predict(X)
    updated = model.empty_copy() if use_merge else model
    for rows in np.split(np.arange(200, 2200), n_batches):
        updated.partial_fit(X[rows], y[rows])
    if use_merge:
        model.merge(updated)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.03)
    np.testing.assert_allclose(model.forget(X[200:], y[200:]).predict(X), expected, atol=1e-6)


def test_floor_keeps_sum_after_an_update_from_a_sorted_stream(rng):
    X = rng.normal(size=(12_200, 4))
    y = np.exp(1.5 * X[:, 0] + 0.3 * rng.normal(size=12_200))
    batches = np.split(200 + np.argsort(y[200:]), [100, 7000, 11_000])
    model = RVFLRegressor(16).fit(X[:200], y[:200])
    model.partial_fit(Stream(lambda: ((X[rows], y[rows]) for rows in batches)))
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.03)


@pytest.mark.parametrize("last_target", [0, -1])
def test_floor_of_stream_depends_on_all_batches(last_target, rng, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_SAMPLE_ROWS", 200)
    X, y = make_claims(rng)
    y[-1] = last_target
    stream = Stream(lambda: zip(np.split(X, 5), np.split(y, 5), strict=True))
    assert np.sign(RVFLRegressor(16).fit(stream).predict(X).min()) == last_target


def test_grow_and_prune_keep_floor_and_adaptive_intervals(rng):
    X = rng.normal(size=(300, 2))
    y = np.exp(X[:, 0] + 0.3 * rng.normal(size=300))
    model = BLSRegressor(16, n_groups=1, intervals="network").fit(X, y)
    for change in (lambda: model.grow(X, y, n_enhancement=4), lambda: model.prune(40)):
        lower, upper = change().predict_interval(X, 80).T
        assert lower.min() >= 0
        assert np.ptp((upper - lower)[lower > 0]) > 0.1
        assert model.predict_interval([[30, 0]], 80)[0, 1] > 5 * y.max()


@pytest.mark.parametrize("fraction", [0.1, 0.9, 1.5])
def test_compute_floor_shift_matches_root_finding(fraction, rng):
    values = rng.normal(size=50)
    weight = rng.uniform(0.1, 3, 50)
    total = fraction * weight @ np.maximum(values, 0)
    expected = brentq(lambda shift: weight @ np.maximum(values - shift, 0) - total, -9, 9)
    assert compute_floor_shift(values, weight, total) == pytest.approx(max(expected, 0))


def test_score_matches_targets_by_name(rng):
    X = rng.normal(size=(100, 2))
    y = pd.DataFrame({"a": X[:, 0], "b": 100 * X[:, 1]})
    model = RVFLRegressor(16).fit(X, y)
    assert model.score(X, y[["b", "a"]]) == model.score(X, y.to_numpy()) > 0.9
    with assert_input_error("target_mismatch"):
        model.score(X, y.rename(columns={"b": "c"}))
