import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone

import ulmus
from ulmus import RVFLClassifier, UlmusClassifier
from ulmus.tabular.rare_classes import TAIL_WIDTHS, compute_tail_terms, sample_stratified_units

NETWORK = RVFLClassifier(32, weights="uniform")


def make_rare_class_data(row_count, fraction, seed, class_count=2):
    """Return X, y and the true probability of the last class, whose mean is about `fraction`."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    rare_logits = 1.2 * X[:, 0] + 0.9 * X[:, 1] + np.log(fraction) - 1.1
    common = softmax(X[:, 2:3] * np.arange(class_count - 1), axis=1)
    probabilities = softmax(np.column_stack([np.log(common), rare_logits]), axis=1)
    y = (rng.random((row_count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    return X, y, probabilities[:, -1]


def assert_calibrated(model, fraction, class_count=2):
    X, _, expected = make_rare_class_data(10_000, fraction, 99, class_count)
    predicted = model.predict_proba(X)[:, -1]
    order = np.argsort(-predicted)
    for rows in (order[:100], order[100:1000], order):
        assert 0.5 < predicted[rows].mean() / expected[rows].mean() < 2


@pytest.mark.parametrize(
    ("model", "row_count", "fraction", "class_count"),
    [
        (NETWORK, 100_000, 0.0005, 2),
        (NETWORK, 20_000, 0.002, 2),
        (NETWORK, 2000, 0.05, 2),
        (NETWORK, 15_000, 0.004, 3),
        (UlmusClassifier(effort=1), 20_000, 0.002, 2),
        (UlmusClassifier(effort=1), 12_000, 0.01, 3),
    ],
)
def test_rare_class_is_calibrated_in_the_tail(model, row_count, fraction, class_count):
    X, y, _ = make_rare_class_data(row_count, fraction, 0, class_count)
    assert_calibrated(clone(model).fit(X, y), fraction, class_count)


def test_rare_class_without_signal_gets_its_fraction(rng):
    X = rng.normal(size=(12_000, 4))
    predicted = clone(NETWORK).fit(X[:10_000], np.arange(10_000) < 30).predict_proba(X[10_000:])
    np.testing.assert_allclose(np.quantile(predicted[:, 1], [0.05, 0.95]), 0.003, rtol=0.4)


def test_calibration_follows_the_class_fraction_through_updates_and_saving(tmp_path):
    X, y, _ = make_rare_class_data(20_000, 0.003, 0)
    model = clone(NETWORK).fit(X, y).partial_fit(X[y == 1], y[y == 1], classes=[-1])
    model.save(tmp_path / "model.ulmus")
    assert_calibrated(ulmus.load(tmp_path / "model.ulmus"), 0.006)


def test_class_that_becomes_common_loses_its_tail_correction():
    model = clone(NETWORK).fit(*make_rare_class_data(5000, 0.005, 0)[:2])
    X, y, _ = make_rare_class_data(20_000, 1.0, 1)
    assert 0.5 < model.partial_fit(X, y).predict_proba(X)[:, 1].mean() / y.mean() < 2
    assert not model.model_.class_calibration.tails.slopes.any()


def test_balanced_classes_have_no_tail_correction(rng):
    model = clone(NETWORK).fit(rng.normal(size=(600, 3)), np.arange(600) % 30)
    assert model.model_.calibration.tails is None


def test_sample_stratified_units_keeps_rare_rows_and_class_weights():
    X, y, _ = make_rare_class_data(20_000, 0.002, 0)
    data = NETWORK._build_dataset(X, y, None)
    indices, weight = sample_stratified_units(data, 2000)
    labels = y[data.unique_rows.unit_rows[indices]]
    assert labels.sum() == y.sum()
    np.testing.assert_allclose(np.bincount(labels, weight), np.bincount(y), rtol=0.06)


def test_compute_tail_terms_matches_formula():
    z = np.linspace(-30, 30, 13)
    expected = [np.sign(z) * width * np.log1p(np.abs(z) / width) for width in TAIL_WIDTHS]
    np.testing.assert_allclose(compute_tail_terms(z), expected)


def test_onnx_export_matches_rare_class_probabilities():
    runtime = pytest.importorskip("onnxruntime")
    from ulmus.integrations.onnx import to_onnx

    X, y, _ = make_rare_class_data(3000, 0.01, 0, class_count=3)
    model = clone(NETWORK).fit(X, y).partial_fit(X[y == 2], y[y == 2], classes=[-1])
    session = runtime.InferenceSession(to_onnx(model).SerializeToString())
    (probabilities,) = session.run(["probabilities"], {"X": X})
    np.testing.assert_allclose(probabilities, model.predict_proba(X), rtol=1e-7)
