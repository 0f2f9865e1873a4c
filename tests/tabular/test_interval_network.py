import numpy as np
import pytest

from tests.tabular.assertions import assert_round_trip
from tests.tabular.factories import assert_same_predictions, standardise_columns
from ulmus import IntervalNetwork, RVFLRegressor


def make_heteroscedastic_data(n, seed):
    """Return data with right-skewed errors whose scale grows with the first column."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 2))
    return X, X[:, 1] + (0.1 + X[:, 0]) * (rng.exponential(size=n) - 1)


@pytest.mark.parametrize("adversarial", [False, True])
def test_interval_network_covers_heteroscedastic_errors(adversarial, tmp_path):
    intervals = IntervalNetwork(n_hidden=16, adversarial=adversarial)
    model = RVFLRegressor(8, intervals=intervals).fit(*make_heteroscedastic_data(3000, 0))
    constant = RVFLRegressor(8).fit(*make_heteroscedastic_data(3000, 0))
    X_test, y_test = make_heteroscedastic_data(6000, 1)
    is_noisy = X_test[:, 0] > 0.7

    def compute_coverage(model, rows, level=90):
        lower, upper = model.predict_interval(X_test[rows], level).T
        return np.mean((lower <= y_test[rows]) & (y_test[rows] <= upper))

    assert compute_coverage(constant, is_noisy) < 0.82
    assert compute_coverage(model, is_noisy) == pytest.approx(0.9, abs=0.04)
    for level in (50, 90):
        assert compute_coverage(model, slice(None), level) == pytest.approx(level / 100, abs=0.035)
    below, above = np.abs(model.predict_interval(X_test) - model.predict(X_test)[:, None]).mean(
        axis=0
    )
    assert above > 1.5 * below
    assert_same_predictions(model, constant, X_test, tolerance=0)
    loaded = assert_round_trip(model, X_test, tmp_path)
    np.testing.assert_allclose(loaded.predict_interval(X_test), model.predict_interval(X_test))


def test_adversarial_training_widens_bounds_of_every_target():
    X, y = make_heteroscedastic_data(400, 0)
    Y = np.column_stack([y, -100 * y])

    def compute_mean_widths(adversarial):
        intervals = IntervalNetwork(n_hidden=8, adversarial=adversarial)
        model = RVFLRegressor(8, intervals=intervals).fit(X, Y)
        assert model.predict_interval(X).shape == (400, 2, 2)
        lower, upper = model.model_.calibration.bounds_model.predict_bounds(standardise_columns(X))
        return (upper - lower).mean(axis=0)

    assert (compute_mean_widths(True) > 1.05 * compute_mean_widths(False)).all()
