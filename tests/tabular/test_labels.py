"""Multi-label classification."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, logit

import ulmus
from ulmus import RVFLClassifier, UlmusClassifier
from ulmus.messages import InputError


def make_labels(n, seed=0):
    """Return X, three labels of which the last is rare, and their true probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    probabilities = expit(np.column_stack([3 * X[:, 0], 2 * X[:, 1] * X[:, 2], 2 * X[:, 3] - 5]))
    return X, (rng.random((n, 3)) < probabilities).astype(int), probabilities


@pytest.mark.parametrize("missing_fraction", [0, 0.6])
def test_probabilities_are_calibrated_for_each_label(missing_fraction):
    X, y, _ = make_labels(3000)
    is_missing = (np.random.default_rng(2).random(y.shape) < missing_fraction) & (X[:, [0]] > 0)
    model = UlmusClassifier(effort=1).fit(X, np.where(is_missing, np.nan, y))
    X, _, expected = make_labels(3000, seed=1)
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.mean(axis=0), expected.mean(axis=0), rtol=0.3)
    assert (np.abs(probabilities - expected).mean(axis=0) < [0.05, 0.08, 0.025]).all()
    np.testing.assert_array_equal(model.predict(X), probabilities > 0.5)


@pytest.mark.parametrize(
    "convert", [sparse.csr_array, lambda y: y == 1, lambda y: pd.DataFrame(y).astype("boolean")]
)
def test_fit_accepts_any_matrix_type(convert):
    X, y, _ = make_labels(80)
    expected = UlmusClassifier(effort=1).fit(X, y).predict_proba(X)
    actual = UlmusClassifier(effort=1).fit(X, convert(y)).predict_proba(X)
    np.testing.assert_array_equal(actual, expected)


def test_constant_label_is_predicted():
    X, y, _ = make_labels(100)
    y[:, 1:] = [0, 1]
    assert (UlmusClassifier(effort=1).fit(X, y).predict(X)[:, 1:] == [0, 1]).all()


def test_score_ignores_missing_labels():
    X, y, _ = make_labels(100)
    model = UlmusClassifier(effort=1).fit(X, y)
    actual = model.predict(X[:4]).astype(float)
    actual[0, 0] = 1 - actual[0, 0]
    actual[1, 0] = actual[2] = np.nan
    assert model.score(X[:4], actual) == pytest.approx(2 / 3)


def test_updates_of_complete_labels_are_exact():
    X, y, _ = make_labels(300)
    model = UlmusClassifier(effort=1).fit(X[:200], y[:200])
    before = model.predict_proba(X)
    other = model.empty_copy().partial_fit(X[200:], y[200:])
    merged = model.empty_copy().merge(model).merge(other)
    after = model.partial_fit(X[200:], y[200:]).predict_proba(X)
    assert np.abs(after - before).max() > 0.01
    np.testing.assert_allclose(merged.predict_proba(X), after, atol=1e-6)
    np.testing.assert_allclose(model.forget(X[200:], y[200:]).predict_proba(X), before, atol=1e-6)


@pytest.mark.parametrize("compact", [False, True])
def test_saved_model_predicts_and_explains(tmp_path, compact):
    X, y, _ = make_labels(200)
    y = pd.DataFrame(y, columns=["a", "b", "c"], dtype=float)
    y.loc[:50, "b"] = np.nan
    model = UlmusClassifier(effort=1).fit(X, y)
    model.save(tmp_path / "model.ulmus", compact=compact)
    loaded = ulmus.load(tmp_path / "model.ulmus")
    probabilities = loaded.predict_proba(X)
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=0.01 * compact)
    assert loaded.target_names_ == ("a", "b", "c")
    explanation = loaded.explain(X[:5], "a")
    np.testing.assert_allclose(explanation.sum(axis=1), logit(probabilities[:5, 0]), atol=1e-6)


def test_invalid_calls_raise_their_errors():
    X, y, _ = make_labels(40)
    binary = UlmusClassifier(effort=1).fit(X, y[:, 0])
    multilabel = UlmusClassifier(effort=1).fit(X, y)
    calls = [
        ("multiple_label_columns", lambda: UlmusClassifier().fit(X, 2 * y)),
        ("multiple_label_columns", lambda: RVFLClassifier().fit(X, y)),
        ("multilabel_parameter", lambda: UlmusClassifier(monotonic={0: 1}).fit(X, y)),
        ("multilabel_parameter", lambda: UlmusClassifier(class_weight="balanced").fit(X, y)),
        ("target_mismatch", lambda: binary.partial_fit(X, y)),
        ("target_mismatch", lambda: binary.score(X, y)),
        ("target_mismatch", lambda: multilabel.partial_fit(X, y[:, 0])),
        ("target_mismatch", lambda: multilabel.score(X, y[:, 0])),
    ]
    for code, call in calls:
        with pytest.raises(InputError) as error:
            call()
        assert error.value.code == code
