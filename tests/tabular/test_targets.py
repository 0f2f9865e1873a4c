import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ulmus.tabular.targets import PowerTransform


@given(st.sampled_from([1e-6, 0.5, 1.0]), st.floats(-5, 5), st.floats(0.01, 10), st.floats(1, 99))
def test_power_transform_is_increasing_and_invertible(power, pivot, unit, max_magnitude):
    parameters = np.array([[pivot], [unit], [power], [max_magnitude], [2.0]])
    transform = PowerTransform(*parameters, errors=np.zeros((1, 1)))
    values = pivot + unit * np.linspace(-300, 300, 41)[:, None]  # also beyond max_magnitude
    assert (np.diff(transform(values), axis=0) > 0).all()
    restored = transform.inverse_transform(transform(values))
    np.testing.assert_allclose(restored, values, rtol=1e-9, atol=1e-9)
