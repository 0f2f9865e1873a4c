"""`monotonic=` holds exactly, and costs little accuracy where the constraints are true."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier

import ulmus
from ulmus import UlmusClassifier, UlmusRegressor
from ulmus.messages import InputError

SIGNS = {"price": -1, "size": 1}


def make_sales(n, seed=0):
    """Return a frame and a score that violates `SIGNS` for part of the rows."""
    rng = np.random.default_rng(seed)
    price = rng.lognormal(size=n)
    X = pd.DataFrame(
        {
            "price": np.where(rng.random(n) < 0.05, np.nan, price),
            "size": rng.integers(0, 6, n),
            "season": rng.normal(size=n),
            "shop": rng.choice(list("abcdefghijklmnopqrstuvwxyz"), n),
        }
    )
    score = np.sin(2 * price) - np.log(price) * (X["season"] > 0) + np.cos(X["size"]) * X["season"]
    return X, (score + X["size"] / 3 + 0.3 * rng.normal(size=n)).to_numpy()


def predict_values(model, X):
    return model.predict_proba(X)[:, 1] if is_classifier(model) else model.predict(X)


def assert_monotonic(model, X, column, sign, grid):
    rows = X.loc[X.index.repeat(len(grid))].assign(**{column: np.tile(grid, len(X))})
    order = np.random.default_rng(0).permutation(len(rows))
    values = predict_values(model, rows.iloc[order])[np.argsort(order)]
    values = values.reshape(len(X), len(grid), -1)
    assert (sign * np.diff(values, axis=1) >= 0).all()
    assert (values[:, 0] != values[:, -1]).any()


def assert_signs_hold(model):
    X, _ = make_sales(25, seed=1)
    grid = np.concatenate([[-1e30, -1e3], np.linspace(-2, 12, 57), [1e2, 1e6, 1e30]])
    for column, sign in SIGNS.items():
        assert_monotonic(model, X, column, sign, grid)
        assert_monotonic(model, X, column, sign, grid.astype(np.float32))


def make_estimator(estimator=UlmusRegressor, **parameters):
    return estimator(**{"monotonic": SIGNS, "effort": 1} | parameters)


@pytest.mark.parametrize(
    ("loss", "transform"),
    [
        ("squared", lambda score: score),
        ("squared", lambda score: np.maximum(score, 0)),
        ("squared", lambda score: np.exp(1.5 * score)),
        ("squared", lambda score: np.column_stack([score, np.exp(score)])),
        ("squared", lambda s: np.column_stack([s, np.where(np.arange(len(s)) % 2, s, np.nan)])),
        ("absolute", lambda score: score),
        ("poisson", lambda score: np.floor(np.exp(score))),
        ("tweedie", lambda score: np.maximum(np.column_stack([score, score - 1]), 0)),
        ("gamma", np.exp),
    ],
)
def test_regressor_is_exactly_monotonic(loss, transform):
    X, score = make_sales(300)
    model = make_estimator(loss=loss).fit(X, transform(score))
    assert_signs_hold(model)
    assert np.isfinite(model.predict_interval(X[:5], 80)).all()


@pytest.mark.parametrize(("threshold", "class_weight"), [(1, None), (3, "balanced")])
def test_classifier_is_exactly_monotonic_in_the_last_class(threshold, class_weight):
    X, score = make_sales(400)
    y = np.where(score > threshold, "yes", "no")
    assert_signs_hold(make_estimator(UlmusClassifier, class_weight=class_weight).fit(X, y))


def test_regressor_is_monotonic_with_float32_moments_and_groups():
    X, score = make_sales(2500)
    assert_signs_hold(make_estimator().fit(X, score, groups=np.arange(len(X)) // 5))


def test_regressor_is_monotonic_at_repeated_training_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.integers(0, 5, 2000), "site": rng.integers(0, 3, 2000)})
    y = X["dose"] - 3 * (X["dose"] == 3) + rng.integers(0, 2, 2000)
    model = make_estimator(monotonic={"dose": 1}).fit(X, y)
    assert_monotonic(model, X[:20], "dose", 1, np.arange(5))


def test_regressor_is_monotonic_in_a_date():
    days = pd.date_range("2024-01-01", periods=300)
    X = pd.DataFrame({"day": days})
    model = make_estimator(monotonic={"day": 1}).fit(X, np.arange(300) + 40 * days.day_of_week)
    assert_monotonic(model, X[:1], "day", 1, pd.date_range("2023-12-01", periods=400))


@pytest.mark.parametrize("estimator", [UlmusRegressor, UlmusClassifier])
def test_prediction_is_identical_in_any_batch(estimator):
    X, score = make_sales(300)
    model = make_estimator(estimator).fit(X, score > 1)
    singly = [predict_values(model, X[i : i + 1])[0] for i in range(0, 300, 13)]
    np.testing.assert_array_equal(singly, predict_values(model, X)[::13])


def test_regressor_learns_an_interaction_with_the_constrained_column():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 3))
    mean = -X[:, 0] * (X[:, 1] > 0) * 2  # the best additive model has an R^2 of 0.5
    model = make_estimator(monotonic={0: -1}).fit(X[:1000], mean[:1000] + rng.normal(0, 0.1, 1000))
    assert model.score(X[1000:], mean[1000:]) > 0.96
    assert model.feature_importances_[2] < 0.05


def test_classifier_probabilities_are_more_accurate_than_monotonic_boosting():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 3))
    expected = expit(4 * X[:, 0] * (X[:, 1] > 0) + X[:, 2])
    y = rng.random(3000) < expected
    model = make_estimator(UlmusClassifier, monotonic={0: 1})
    boosting = HistGradientBoostingClassifier(monotonic_cst=[1, 0, 0])
    error, boosting_error = (
        np.abs(predict_values(each.fit(X[:2000], y[:2000]), X[2000:]) - expected[2000:]).mean()
        for each in (model, boosting)
    )
    assert error < 0.8 * boosting_error


@pytest.mark.parametrize("n_rows", [1, 2, 5])
@pytest.mark.parametrize("estimator", [UlmusRegressor, UlmusClassifier])
def test_fit_accepts_few_rows_and_constant_columns(estimator, n_rows):
    X = np.column_stack([np.arange(n_rows), np.ones(n_rows)])
    model = make_estimator(estimator, monotonic={0: 1, 1: -1}).fit(X, np.arange(n_rows) % 2)
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("compact", [False, True])
def test_saved_model_keeps_its_constraints(tmp_path, compact):
    X, score = make_sales(300)
    model = make_estimator(monotonic={"price": -1, 1: 1}).fit(X, score)
    model.save(tmp_path / "model.ulmus", compact=compact)
    loaded = ulmus.load(tmp_path / "model.ulmus")
    assert loaded.monotonic == model.monotonic
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=0.01 * compact)
    assert_signs_hold(loaded)


def test_explanation_adds_up_to_the_prediction():
    X, score = make_sales(200)
    model = make_estimator().fit(X, score)
    np.testing.assert_allclose(model.explain(X[:9]).sum(axis=1), model.predict(X[:9]), atol=1e-6)


def test_model_has_no_update_methods():
    X, score = make_sales(60)
    model = make_estimator()
    assert not hasattr(model, "partial_fit")
    model.fit(X, score).set_params(monotonic=None)
    assert not any(hasattr(model, name) for name in ("partial_fit", "forget", "merge"))
    with pytest.raises(InputError) as error:
        clone(model).fit(X, score).merge(model)
    assert error.value.code == "model_not_updatable"


def test_zero_signs_give_the_unconstrained_model():
    X, score = make_sales(60)
    model = make_estimator(monotonic={"price": 0, "shop": 0}).fit(X, score)
    np.testing.assert_array_equal(
        model.predict(X), UlmusRegressor(effort=1).fit(X, score).predict(X)
    )
    assert hasattr(model, "partial_fit")


@pytest.mark.parametrize(
    ("monotonic", "code"),
    [
        ({"shop": 1}, "monotonic_text_column"),
        ({"prize": 1}, "unknown_monotonic_column"),
        ({4: 1}, "unknown_monotonic_column"),
        ({"price": 2}, "invalid_monotonic_sign"),
        ({"price": "up"}, "invalid_monotonic_sign"),
        ({"price": 1, 0: -1}, "conflicting_monotonic_signs"),
        (["price"], "invalid_parameter"),
    ],
)
def test_fit_rejects_invalid_constraints(monotonic, code):
    with pytest.raises(InputError) as error:
        make_estimator(monotonic=monotonic).fit(*make_sales(60))
    assert error.value.code == code


def test_classifier_rejects_three_classes():
    with pytest.raises(InputError) as error:
        make_estimator(UlmusClassifier).fit(make_sales(60)[0], np.arange(60) % 3)
    assert error.value.code == "monotonic_multiclass"


def test_monotonic_rejects_a_column_that_is_ignored_as_an_id():
    X = pd.DataFrame({"index": np.arange(60), "size": np.arange(60) % 7})
    with pytest.raises(InputError) as error:
        UlmusRegressor(effort=1, monotonic={"index": 1}).fit(X, X["index"] + X["size"])
    assert error.value.code == "monotonic_id_column"
