from contextlib import contextmanager

import pytest

from ulmus.messages import InputError


@contextmanager
def expect_error(code, line=None, **expected_values):
    """Expect an `InputError` with this code, at this line, that has at least these values."""
    with pytest.raises(InputError) as raised:
        yield raised
    error = raised.value
    assert error.code == code
    assert {name: error.values[name] for name in expected_values} == expected_values
    if line is not None:
        assert error.values["location"].endswith(f", line {line}")
