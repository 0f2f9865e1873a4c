"""Several regression targets with missing values."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import ulmus
from ulmus import RVFLRegressor, UlmusRegressor
from ulmus.messages import InputError
from ulmus.tabular import missing_targets, regression
from ulmus.tabular.joining import join_models
from ulmus.tabular.quantiles import predict_bounds, predict_quantiles


def make_tasks(n, seed=0):
    """Return X, three complete targets, and a mask of observed values that depends on X."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 5))
    noise = rng.normal(0, 0.1, (3, n))
    y = pd.DataFrame(
        {
            "smooth": 100 * (np.sin(2 * (X[:, 0] + X[:, 1])) + noise[0]),
            "skewed": np.exp(3 * X[:, 2] + X[:, 0] + noise[1]),
            "step": (X[:, 3] > 0) * X[:, 4] + noise[2],
        }
    )
    probabilities = 0.5 + 0.3 * np.sign(X[:, [0, 0, 3]]) * [1, -1, 1]
    return X, y, rng.random((n, 3)) < probabilities


@pytest.fixture(scope="module")
def model():
    X, y, is_observed = make_tasks(700)
    return UlmusRegressor(effort=1).fit(X, y.where(is_observed))


def test_fit_is_as_accurate_as_separate_fits(model):
    X, y, is_observed = make_tasks(700)
    X_test, y_test, _ = make_tasks(2000, seed=1)
    scores = r2_score(y_test, model.predict(X_test), multioutput="raw_values")
    for name, rows, score in zip(y, is_observed.T, scores, strict=True):
        separate = UlmusRegressor(effort=1).fit(X[rows], y[name][rows])
        assert score > separate.score(X_test, y_test[name]) - 0.01


def test_intervals_cover_each_target_where_it_is_observed(model):
    X, y, is_observed = make_tasks(3000, seed=1)
    lower, upper = np.moveaxis(model.predict_interval(X, 80), -1, 0)
    coverage = ((lower <= y) & (y <= upper)).where(is_observed).astype(float).mean()
    assert coverage.between(0.73, 0.9).all()
    assert (lower[:, 1] >= 0).all()
    assert (lower[:, 0] < 0).any()


def test_score_uses_the_observed_values_of_each_target(model):
    X, y, is_observed = make_tasks(300, seed=1)
    pairs = zip(y.to_numpy().T, model.predict(X).T, is_observed.T, strict=True)
    expected = np.mean([r2_score(actual[rows], values[rows]) for actual, values, rows in pairs])
    assert model.score(X, y.where(is_observed).iloc[:, ::-1]) == pytest.approx(expected)


@pytest.mark.parametrize("compact", [False, True])
def test_saved_model_predicts_the_same(model, tmp_path, compact):
    X, y, _ = make_tasks(50, seed=1)
    model.save(tmp_path / "model.ulmus", compact=compact)
    loaded = ulmus.load(tmp_path / "model.ulmus")
    tolerance = 0.01 * compact * y.std().to_numpy()
    assert (np.abs(loaded.predict(X) - model.predict(X)) <= tolerance).all()
    assert loaded.predict_interval(X).shape == (50, 3, 2)
    assert not hasattr(loaded, "partial_fit")


def test_explanation_adds_up_to_one_target(model):
    X, _, _ = make_tasks(5, seed=1)
    np.testing.assert_allclose(model.explain(X, "skewed").sum(axis=1), model.predict(X)[:, 1])


@pytest.mark.parametrize("loss", ["squared", "gamma"])
def test_joined_model_predicts_as_its_parts(monkeypatch, loss):
    parts = []

    def record_parts(models, indices):
        parts.extend(zip(models, indices, strict=True))
        return join_models(models, indices)

    monkeypatch.setattr(missing_targets, "join_models", record_parts)
    monkeypatch.setattr(missing_targets, "_MAX_SEPARATE_TARGETS", 0)
    X, y, is_observed = make_tasks(200)
    y = (y + np.array([1000, 0, 10])).where(is_observed[:, [0, 1, 0]])
    joined = UlmusRegressor(effort=1, loss=loss).fit(X, y).model_
    table = joined.schema.parse_table(X[:40] / 2, "model")
    assert [indices.tolist() for _, indices in parts] == [[0, 2], [1]]
    for part, indices in parts:
        expected = regression.predict_mean(part, table, "cpu")
        actual = regression.predict_mean(joined, table, "cpu")
        np.testing.assert_allclose(actual[:, indices], expected, rtol=1e-8)
        expected = predict_quantiles(part, table, [0.2, 0.9], "cpu")
        actual = predict_quantiles(joined, table, [0.2, 0.9], "cpu")
        np.testing.assert_allclose(actual[:, indices], expected, rtol=1e-8)
        widths = [np.diff(predict_bounds(each, table, 80, "cpu")) for each in (joined, part)]
        assert (widths[0][:, indices] >= widths[1] * (1 - 1e-8)).all()


def test_fit_ignores_rows_without_targets():
    X, y, is_observed = make_tasks(120)
    y, rows = y.where(is_observed), is_observed.any(axis=1)
    X[~rows] = 1e6
    expected = UlmusRegressor(effort=1).fit(X[rows], y[rows]).predict(X[rows])
    np.testing.assert_allclose(UlmusRegressor(effort=1).fit(X, y).predict(X[rows]), expected)


@pytest.mark.parametrize("n_observed", [5, 30])
def test_fit_accepts_a_rare_target_with_categories_and_groups(n_observed):
    X, y, _ = make_tasks(1000)
    y.loc[n_observed:, "step"] = np.nan
    X = pd.DataFrame(X).rename(columns=str).assign(shop=[f"s{i % 90}" for i in range(1000)])
    groups = np.arange(1000) // 2 if n_observed > 5 else None
    model = UlmusRegressor(effort=1).fit(X, y, groups=groups)
    assert r2_score(y["smooth"], model.predict(X)[:, 0]) > 0.95
    assert np.isfinite(model.predict(X)).all()


def test_invalid_calls_raise_their_errors():
    X, y, is_observed = make_tasks(40)
    partial = y.where(is_observed)
    fitted = UlmusRegressor(effort=1).fit(X, y)
    calls = [
        ("too_few_target_rows", lambda: UlmusRegressor().fit(X, y.assign(step=np.nan))),
        ("missing_target", lambda: UlmusRegressor().fit(X, y * np.nan)),
        ("missing_target", lambda: UlmusRegressor().fit(X, partial[["step"]])),
        ("missing_target", lambda: RVFLRegressor().fit(X, partial)),
        ("update_missing_target", lambda: fitted.partial_fit(X, partial)),
        ("update_missing_target", lambda: fitted.forget(X[:9], partial[:9])),
        ("model_not_updatable", lambda: UlmusRegressor(effort=1).partial_fit(X, partial)),
    ]
    for code, call in calls:
        with pytest.raises(InputError) as error:
            call()
        assert error.value.code == code
