import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.forecast.factories import make_panel, preprocess_panel
from ulmus.forecast.validation import ValidationSet, fit_member_weights


@pytest.mark.parametrize("absolute_loss", [False, True])
def test_member_weights_average_independent_errors_and_drop_poor_member(absolute_loss, rng):
    data = preprocess_panel(make_panel(list(rng.normal(size=(100, 60)))), n_held_out=30)
    validation = ValidationSet.from_data(data, 2, absolute_loss=absolute_loss)
    targets = validation.targets
    forecasts = [targets + rng.normal(0, std, targets.shape) for std in (1, 1.1, 20)]
    weights = fit_member_weights(forecasts, validation, np.ones(3), best_only=False)
    assert_allclose(weights, [0.55, 0.45, 0], atol=0.1)
    weights = fit_member_weights(forecasts[::-1], validation, np.ones(3), best_only=True)
    assert weights.tolist() == [0, 0, 1]
