"""Compare outputs with recorded ones."""

import numpy as np

from tests.models.outputs import encode_outputs


def assert_outputs_match(outputs, expected, tolerance):
    """Check every recorded output: floats to `tolerance` times their scale, the rest exactly."""
    actual = encode_outputs(outputs)
    assert expected, "No output is recorded."
    assert set(expected) - set(actual) == set()
    for key, values in expected.items():
        if values and isinstance(values[0], float):
            scale = np.max(np.abs(values), where=np.isfinite(values), initial=1.0)
            np.testing.assert_allclose(
                actual[key], values, rtol=0, atol=tolerance * scale, err_msg=key, strict=True
            )
        else:
            assert actual[key] == values, f"{key}: expected {values}, got {actual[key]}"
