"""`UlmusRegressor` under each `loss` other than "squared"."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import ulmus
from tests.tabular.assertions import assert_input_error, assert_round_trip
from ulmus import UlmusRegressor
from ulmus.tabular import Stream, defaults

LINK_LOSSES = ("poisson", "tweedie", "gamma")
LOSSES = (*LINK_LOSSES, "absolute")


def make_model(loss):
    return UlmusRegressor(loss=loss, effort=1)


def generate_rows(loss, n_rows, seed):
    """Return inputs, targets with the distribution of `loss`, and their true means."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (n_rows, 2)), columns=["a", "b"])
    X["segment"] = rng.choice(["private", "commercial"], n_rows)
    mean = np.exp(0.6 * X["a"] + 0.5 * np.sin(2 * X["b"]) - (X["segment"] == "private")).to_numpy()
    if loss == "poisson":
        return X, rng.poisson(mean), mean
    if loss == "tweedie":
        return X, rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean)), mean
    return X, rng.exponential(mean), mean


@cache
def fit_model(loss):
    return make_model(loss).fit(*generate_rows(loss, 4000, 0)[:2])


@pytest.mark.parametrize("loss", LINK_LOSSES)
def test_log_link_estimates_the_mean_in_total_and_by_segment(loss):
    X, y, mean = generate_rows(loss, 4000, 0)
    predicted = fit_model(loss).predict(X)
    assert predicted.sum() == pytest.approx(y.sum(), rel=1e-4)
    for segment in (X["segment"] == "private", X["a"] > 1, X["a"] < -1):
        residuals = (y - predicted)[segment]
        assert abs(residuals.sum()) < 2.5 * np.linalg.norm(residuals)  # in standard errors
    assert np.var(np.log(predicted / mean)) < 0.1 * np.var(np.log(mean))


@pytest.mark.parametrize("loss", LINK_LOSSES)
def test_log_link_is_positive_and_finite_far_from_the_data(loss):
    X = generate_rows(loss, 100, 1)[0].assign(a=np.linspace(-1e12, 1e12, 100))
    assert (fit_model(loss).predict(X) > 0).all()
    assert np.isfinite(fit_model(loss).predict_interval(X)).all()


def test_absolute_loss_estimates_the_median_despite_outliers():
    X, y, mean = generate_rows("absolute", 2500, 0)
    y[:25] = 1e9
    ratios = make_model("absolute").fit(X, y).predict(X) / (np.log(2) * mean)
    assert np.median(ratios) == pytest.approx(1, abs=0.08)
    assert np.median(np.abs(ratios - 1)) < 0.15


@pytest.mark.parametrize("loss", LOSSES)
def test_interval_has_its_coverage(loss):
    X, y, _ = generate_rows(loss, 4000, 1)
    lower, upper = fit_model(loss).predict_interval(X, level=90).T
    tolerance = 3 * np.sqrt(0.9 * 0.1 * (1 / 800 + 1 / len(y)))  # 800 rows are validated
    max_coverage = 0.98 if loss == "poisson" else 0.9 + tolerance  # integer bounds cover more
    assert 0.9 - tolerance < np.mean((lower <= y) & (y <= upper)) < max_coverage


def test_interval_under_log_link_equals_quantiles():
    X = generate_rows("gamma", 50, 1)[0]
    model = fit_model("gamma")
    np.testing.assert_allclose(
        model.predict_interval(X, 80), model.predict_quantiles(X, [0.1, 0.9])
    )


@pytest.mark.parametrize("has_repeats", [False, True])
def test_sample_weight_is_exposure(has_repeats, rng):
    """Exposure depends on an input, on which the rate does not."""
    X = rng.integers(3, size=(4000, 2)) if has_repeats else rng.uniform(0, 2, (4000, 2))
    exposure = rng.uniform(0.5, 1, 4000) * 0.2 * 4.0 ** X[:, 1]
    rate = np.exp(X[:, 0] - 1)
    y = rng.poisson(rate * exposure) / exposure
    predicted = make_model("poisson").fit(X, y, sample_weight=exposure).predict(X)
    assert exposure @ predicted == pytest.approx(exposure @ y, rel=1e-4)
    assert np.abs(np.log(predicted / rate)).mean() < 0.08


def test_sample_weight_of_two_equals_duplicated_row():
    X, y, _ = generate_rows("tweedie", 120, 0)
    weight = np.arange(120) % 3
    rows = np.repeat(np.arange(120), weight)
    expected = make_model("tweedie").fit(X.iloc[rows], y[rows]).predict(X)
    actual = make_model("tweedie").fit(X, y, sample_weight=weight).predict(X)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_several_targets_are_each_fitted(rng):
    X = rng.normal(size=(1000, 2))
    means = np.exp(0.7 * X) * [1, 300]
    model = make_model("poisson").fit(X, rng.poisson(means))
    assert (np.abs(np.log(model.predict(X) / means)).mean(axis=0) < [0.15, 0.05]).all()
    assert model.predict_quantiles(X, [0.1, 0.5, 0.9]).shape == (1000, 2, 3)


def test_category_that_determines_the_inputs_gets_its_effect(rng):
    codes = rng.integers(300, size=6000)
    means = np.exp(rng.normal(size=300))[codes]
    X = pd.DataFrame({"postcode": [f"p{code}" for code in codes]})
    predicted = make_model("poisson").fit(X, rng.poisson(means)).predict(X)
    assert np.corrcoef(predicted, means)[0, 1] > 0.97


def test_validation_score_holds_out_whole_groups(rng):
    groups = np.repeat(np.arange(80), 10)
    X = rng.normal(size=(80, 5))[groups] + 0.01 * rng.normal(size=(800, 5))
    y = rng.poisson(rng.gamma(4, 5, 80)[groups])
    assert make_model("poisson").fit(X, y).diagnostics_.loo_score > 0.5
    assert make_model("poisson").fit(X, y, groups=groups).diagnostics_.loo_score < 0.1


def test_rows_outside_the_sample_are_fitted(monkeypatch):
    config = replace(defaults.EFFORT_CONFIGS[1], max_sample_rows=300)
    monkeypatch.setitem(defaults.EFFORT_CONFIGS, 1, config)
    X, y, mean = generate_rows("poisson", 6000, 0)
    predicted = make_model("poisson").fit(X, y).predict(X)
    assert predicted.sum() == pytest.approx(y.sum(), rel=1e-4)
    assert np.abs(np.log(predicted / mean)).mean() < 0.15


@pytest.mark.parametrize("loss", ["gamma", "absolute"])
@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_predictions_scale_with_the_target(loss, factor):
    X, y, _ = generate_rows(loss, 40, 0)
    expected = make_model(loss).fit(X, y).predict(X)
    actual = make_model(loss).fit(X, factor * y).predict(X) / factor
    np.testing.assert_allclose(actual, expected, atol=0.05 * expected.mean())


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_rows", [1, 2, 30])
def test_constant_target_is_predicted(loss, n_rows, rng):
    X = rng.normal(size=(n_rows, 2))
    np.testing.assert_allclose(make_model(loss).fit(X, np.full(n_rows, 3)).predict(X), 3)


@pytest.mark.parametrize(("loss", "value"), [("poisson", -2), ("tweedie", -0.5), ("gamma", 0)])
def test_invalid_target_is_rejected(loss, value, rng):
    X, y = rng.normal(size=(20, 2)), np.ones(20)
    y[7] = value
    with assert_input_error("invalid_target_for_loss", value=value, row=7, loss=loss):
        make_model(loss).fit(X, y)
    make_model(loss).fit(X, y, sample_weight=y > 0)


def test_all_zero_target_is_rejected(rng):
    with assert_input_error("all_zero_target"):
        make_model("poisson").fit(rng.normal(size=(20, 2)), np.zeros(20))


def test_unknown_loss_is_rejected(rng):
    with assert_input_error("invalid_parameter", match="poisson"):
        make_model("poison").fit(rng.normal(size=(20, 2)), np.ones(20))


@pytest.mark.parametrize("loss", LOSSES)
def test_updates_and_streams_are_unavailable(loss):
    for method in ("partial_fit", "forget", "merge", "empty_copy"):
        assert not hasattr(fit_model(loss), method)
    with assert_input_error("partitions_not_supported", match=loss):
        make_model(loss).fit(Stream(lambda: [generate_rows(loss, 20, 0)[:2]]))


@pytest.mark.parametrize("loss", ["tweedie", "absolute"])
def test_model_files_and_explanations_match_predictions(loss, tmp_path):
    model = fit_model(loss)
    X = generate_rows(loss, 10, 1)[0]
    assert_round_trip(model, X, tmp_path)
    model.save(tmp_path / "compact.ulmus", compact=True)
    compact = ulmus.load(tmp_path / "compact.ulmus")
    np.testing.assert_allclose(compact.predict(X), model.predict(X), rtol=0.02, atol=0.01)
    expected = model.predict_quantiles(X, [0.9])
    np.testing.assert_allclose(compact.predict_quantiles(X, [0.9]), expected, rtol=0.03)
    np.testing.assert_allclose(model.explain(X).sum(axis=1), model.predict(X), atol=1e-6)
